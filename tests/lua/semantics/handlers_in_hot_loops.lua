-- Message handlers see the same stack, and errors end the same way, however often they happen.
local function fail(n)
  if n % 3 == 0 then error("plain " .. n % 2) end
  if n % 5 == 0 then error({ code = n }, 2, "extra") end
  if n % 7 == 0 then error() end
  return n
end
local function through(n) return (fail(n)) end
local function name(e) return type(e) == "table" and "table" or tostring(e):gsub("^.-:", "") end
local handlers = {
  function(e) return name(e), "dropped" end,
  function(e) return name(e) .. debug.getinfo(2, "f").func:tostring() end,
  function(e) return name(e) .. debug.getinfo(3, "l").currentline end,
  function(e) return select(2, pcall(error, name(e), 4)):gsub("^.-:", "") end,
  function(e) if e == "again" then return "twice" end error("again", 0) end,
  function() return coroutine.isyieldable() end,
  function() end,
  type,
}
debug.setmetatable(print, { __index = { tostring = function(f) return tostring(f == error) end } })

local function tally(run)
  local counts, lines = {}, {}
  for n = 1, 3000 do
    local ok, value, more = run(n)
    local key = ok and "ok" or tostring(value) .. tostring(more)
    counts[key] = (counts[key] or 0) + 1
  end
  for key, count in pairs(counts) do lines[#lines + 1] = key .. "=" .. count end
  table.sort(lines)
  print(table.concat(lines, " "))
end

for _, handler in ipairs(handlers) do
  local loop = load([[local handler, through, tally = ...
    tally(function(n) return xpcall(through, handler, n) end)
    local failures, last = 0
    for n = 1, 3000 do
      local ok, value = xpcall(through, handler, n)
      if not ok then failures, last = failures + 1, value end
    end
    print(failures, last)]], "=loop")
  loop(handler, through, tally)
  coroutine.wrap(loop)(handler, through, tally)
end

local direct = 0
for n = 1, 3000 do direct = direct + select(2, xpcall(error, function(e) return e * 2 end, n)) end
print(direct)
