-- Things that compiled code assumes, holds or hides, and that a program can still change or see.
-- This passes on Lua 5.4.8 too.
local N = 300

local function collect() collectgarbage() collectgarbage() end

local function is_freed(make)
  local weak = setmetatable({}, { __mode = "v" })
  ;(function() weak[1] = make() end)()
  collect()
  return weak[1] == nil
end

assert(is_freed(function()
  local object = { x = 1 }
  local function get() return object.x end
  for _ = 1, N do get() end
  return object
end), "a constant upvalue")

assert(is_freed(function()
  local class = { method = type }
  class.__index = class
  local object = setmetatable({}, class)
  for _ = 1, N do object:method() end
  return class
end), "a class")

assert(is_freed(function()
  local object = {}
  local generator = coroutine.wrap(function() while true do coroutine.yield(object) end end)
  for _ = 1, N do generator() end
  return object
end), "a value of an inlined coroutine")

do -- A weak entry that was a constant clears.
  Weak = setmetatable({}, { __mode = "v" })
  do local one = 1 function Weak.get() return one end end
  local calls = 0
  for i = 1, N do
    if Weak.get then calls = calls + Weak.get() end
    if i == 100 then collect() end
  end
  assert(calls == 100)
end

do -- A metatable gains `__gc` and `__mode` late.
  local finalizing, weakening, finalized, kept = {}, {}, 0, {}
  for i = 1, N do
    if i == N - 9 then
      finalizing.__gc, weakening.__mode = function() finalized = finalized + 1 end, "v"
    end
    setmetatable({}, finalizing)
    kept[i] = setmetatable({ {} }, weakening)
  end
  collect()
  assert(finalized == 10 and kept[N][1] == nil)
end

do -- Metamethods come and go within each iteration.
  local calls = 0
  local function count() calls = calls + 1 end
  local metatable = { __newindex = count, __index = count }
  for _ = 1, N do
    local object = setmetatable({}, metatable)
    metatable.__newindex, metatable.__index = nil, nil
    object[1.5] = object.missing
    metatable.__newindex, metatable.__index = count, count
    object[2.5] = 1
    table.move({ 1 }, 1, 1, 7, object)
    table.unpack(object, 3, 4)
  end
  assert(calls == 4 * N)
end

do -- A builtin stops needing its metamethod.
  local metatable = { __pairs = function() return next, { 1 } end }
  local list, keys = setmetatable({ 1, 2, 3 }, metatable), 0
  for i = 1, N do
    if i == 201 then metatable.__pairs = nil end
    for _ in pairs(list) do keys = keys + 1 end
  end
  assert(keys == 200 + 3 * 100)
end

do -- Strings get other methods.
  local sum = 0
  for i = 1, N do
    if i == 201 then getmetatable("").__index = { len = function() return 7 end } end
    sum = sum + ("ab"):len()
  end
  getmetatable("").__index = string
  assert(sum == 2 * 200 + 7 * 100)
end

do -- An inlined coroutine is inspected, changed and hooked between its turns.
  local thread = coroutine.create(function()
    local value = 1
    while true do coroutine.yield(value, coroutine.status((coroutine.running()))) end
  end)
  local sum, lines = 0, 0
  for i = 1, N do
    local _, value, status = coroutine.resume(thread)
    assert(status == "running" and coroutine.status(thread) == "suspended")
    sum = sum + value
    if i == 200 then assert(debug.setlocal(thread, 1, 1, 0.5) == "value") end
    if i == N - 5 then debug.sethook(thread, function() lines = lines + 1 end, "l") end
  end
  assert(sum == 250 and lines == 5)
end

for _ = 1, N do -- No yield crosses an inlined `sort`.
  assert(not coroutine.resume(coroutine.create(function()
    table.sort({ 1, 2 }, function() coroutine.yield() end)
  end)))
end

for i = 1, N do -- A message handler sees the locals of an inlined frame.
  local function fail() local secret = i error({}) end
  local _, seen = xpcall(fail, function() return select(2, debug.getlocal(3, 1)) end)
  assert(seen == i)
end

print("ok")
