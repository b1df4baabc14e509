-- Compiled code walks the fields of any record itself, stores for rawset, and compares characters
-- and slices without a call. Each case shows it tables and strings that it has not seen.
local N = 2400

local function case(name, step)
  local sum = 0
  for i = 1, N do sum = (sum * 3 + step(i)) % 1000003 end
  print(name, sum)
end
local function size(v) return math.type(v) == "integer" and v or type(v) == "string" and #v or 1 end

local function record(inline, later)
  local fields = {}
  for n = 1, inline do fields[n] = ("i%s = %d"):format(("x"):rep(n), n) end
  local t = load("return { " .. table.concat(fields, ", ") .. " }")()
  for n = 1, later do load(("(...).l%s = 'v%d'"):format(("y"):rep(n), n))(t) end
  return t
end
local records = { record(3, 0), record(0, 3), record(2, 2), record(12, 0), record(1, 17), record(0, 0) }
local function add(t) records[#records + 1] = t return t end
add(record(4, 4)).ixx = nil
add(record(2, 1))[1] = 7
add(record(2, 1))[0] = 8
add(record(2, 1))[2.5] = 9
setmetatable({}, add(record(3, 1)))
for n = 1, 40 do records[#records - 5]["key" .. n] = n end
local function pick(i) return records[i < N / 2 and i // 200 + 1 or i % #records + 1] end

case("pairs", function(i)
  local sum = 0
  for k, v in pairs(pick(i)) do sum = sum + size(k) * size(v) end
  return sum
end)
case("stores during a traversal", function(i)
  local t, sum = { a = i, b = 2, c = 3, d = 4 }, 0
  for k, v in pairs(t) do
    t[k] = i % 5 > 0 and v + 1 or nil
    sum = sum + v + (t.a and 0 or 1) * (k == "a" and 1 or 0)
  end
  t.b = t.b and i
  for _, v in pairs(t) do sum = sum + v end
  return sum
end)
case("next", function(i)
  local t, sum = pick(i), 0
  local k, v = next(t, nil)
  while k do
    sum = sum + size(k) * size(v)
    k, v = next(t, k)
  end
  local key = i == N - 9 and "absent" or "only"
  return sum + select("#", next({ only = 1 }, nil)) + select("#", pcall(next, { only = 1 }, key))
end)

local calls = 0
local loud = { __newindex = function() calls = calls + 1 end }
local keys = { "name", 1, 2, 0, 5000, 0.5, 3.0, true, loud, ("long"):rep(20) }
case("rawset", function(i)
  local t, key = setmetatable({ name = i % 7 > 0 and 1 or nil }, loud), keys[i // 150 % #keys + 1]
  rawset(rawset(t, key, i), "other", i % 3 > 0 and 2 or nil)
  t.absent = 1
  local is_stored = pcall(rawset, t, i == N - 5 and 0 / 0 or i ~= N - 3 and 1 or nil, 1)
  return t[key] + (t.other or 0) + calls + (is_stored and 1 or 0)
end)
local Class = { get = function() return 1 end }
Class.__index = Class
local object = setmetatable({}, Class)
case("rawset of a method", function(i)
  rawset(i > N - 50 and Class or {}, "get", function() return i end)
  return object:get()
end)

local bytes = {}
for n = 0, 255 do bytes[n + 1] = string.char(n) end
bytes = table.concat(bytes)
local odd = { "", "a", "aa", "z", "zz", "\0", "m\0" }
case("characters", function(i)
  local c = i > N - 300 and odd[i % #odd + 1] or bytes:sub(i % 260, i % 260)
  return (c >= "a" and 1 or 0) + (c <= "z" and 2 or 0) + ("m" < c and 4 or 0) + (c < "\200" and 8 or 0)
    + (c == string.char(i % 256) and 16 or 0) + #(c:match("^%a") or "") + #(c .. c)
end)
local text = "the quick brown fox jumps over the lazy dog, and the quick brown fox is gone"
local words = { "the quick brown", "the", "", "quick brown fox", text, text:sub(1, 41), "t" }
case("slices", function(i)
  local word, at = words[i // 100 % #words + 1], i % 3 * 2 + 1
  return (text:sub(at, at + #word - 1) == word and 1 or 0) + (word == text:sub(1, i % 45) and 2 or 0)
    + (text:sub(1, 4) .. text:sub(at, 15) == "the quick brown" and 4 or 0)
    + (text:sub(1, i % 9) == text:sub(50, 49 + i % 5) and 8 or 0)
end)
