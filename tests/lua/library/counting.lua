-- Count hooks. Instructions differ between VMs, so this compares only one count with another.
local function work()
  local function step(list, i) list[#list + 1] = i % 7 return tostring(i) end
  local list = {}
  for i = 1, 3000 do
    step(list, i)
    if i % 10 == 0 then pcall(string.rep) end
  end
end
local function events(mask, count)
  local counted = 0
  debug.sethook(function(event) if event == "count" then counted = counted + 1 end end, mask, count)
  work()
  debug.sethook()
  return counted
end
local stepped = events("r", 500)
print(stepped > 50, math.abs(events("", 500) / stepped - 1) < 0.3)

-- A hook ends a loop without calls, one that only fails, and one that was compiled before.
local function spin(n) local sum = 0 for i = 1, n do sum = sum + i end return sum end
spin(200000)
for _, endless in ipairs {
  function() while true do end end,
  function() while true do local _ <close> = nil select(2, xpcall(error, type)) end end,
  function() spin(math.maxinteger) end,
} do
  local thread = coroutine.create(endless)
  debug.sethook(thread, function() if debug.getinfo(2, "f").func ~= error then error("too long", 0) end end, "", 1009)
  print(coroutine.resume(thread))
end

-- Each coroutine has its own count, and a hook may replace itself.
local inner, seen = coroutine.wrap(function() while true do coroutine.yield(spin(1000)) end end), {}
debug.sethook(function()
  seen[#seen + 1] = coroutine.isyieldable()
  debug.sethook(function() seen[#seen + 1] = "second" debug.sethook() end, "", 2000)
end, "", 2000)
for _ = 1, 100 do inner() end
print(#seen)
spin(10000)
print(table.unpack(seen))
