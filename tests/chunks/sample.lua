-- The source of the stored chunks. Neither it nor they may ever change: they stand for users' files.
-- It has whatever could tempt a compiler to number functions or upvalues differently.
local LIMIT <const>, FOLDED <const> = 3, 6 * 7
local NAME <const> = "moon"
local first, second, unused = 1, 2, function() end
if false then (function() return second end)() end
while nil do local function never() return first end end

local function outer(a, ...)
  local function nested() return function() return a, second end end
  return nested
end

local function inner(n, ...)
  if false then return unused end
  second, first = (second or 0) + n, (first or 0) - n
  local function both() return LIMIT, outer end
  return string.format("%s %d %d %d %d", NAME, first, second, FOLDED, select("#", ...))
end

if ... == "inner" then return inner end
local sum = 0
for i = 1, 1000 do
  if i % LIMIT == 0 then goto continue end
  sum = sum + i // 2
  ::continue::
end
print(inner(sum, ...), "\0\xff\u{20ac}" == "\0\255€", select(2, pcall(function() error("here") end)))
