-- C functions in hot loops: whatever they do, the loop must see it.

local c = require "probe"
local ROUNDS = 600

local function sum_of(term)
  local sum = 0
  for n = 1, ROUNDS do sum = sum + term(n) end
  return sum
end

print("results", sum_of(function(n) return c.add(n, 1) + select("#", c.range(n % 70)) end))

scale = 1
print("a global", sum_of(function(n)
  if n % 250 == 0 then c.setglobal("scale", n) else c.setglobal("other", n) end
  return scale
end))

local Class = {}
Class.__index = Class
function Class:size() return 1 end
local object = setmetatable({ field = 0 }, Class)
print("a method", sum_of(function(n)
  c.setfield(n == 400 and Class or {}, "size", function() return 1000 end)
  return object:size()
end))

print("fields and items", sum_of(function(n)
  local list = { 1, field = 2 }
  local before = list[1] + list.field + object.field
  c.rawseti(list, 1, n + 0.5)
  c.setfield(list, "field", n)
  c.rawset(object, "field", n)
  return before + list[1] + list.field + object.field
end))

local metatables = { { __len = function() return 1 end }, { __len = function() return 100 end } }
local userdata = c.userdata(0, 1)
print("metatables", sum_of(function(n)
  c.setmetatable(userdata, metatables[n // 7 % 2 + 1])
  if n % 290 == 1 then c.setmetatable(true, metatables[n % 4 // 2 + 1]) end
  return #userdata + #true
end))

local constant = 1
local function get_constant() return constant end
print("an upvalue", sum_of(function(n)
  c.setupvalue(get_constant, n == 450 and 1 or 2, 50)
  return get_constant()
end))

print("a local", sum_of(function(n)
  local value = 1
  c.setlocal(1, n % 3 == 0 and 2 or 90, n)
  return value
end))

local total = 0
print("calls of Lua", sum_of(function(n)
  local pair = { n, total }
  c.call(n % 5 == 0 and function() total = total + pair[1] end or c.nothing, 0)
  return total - pair[2], c.call(function() return n end, -1)
end))

print("errors", sum_of(function(n)
  local ok, err = pcall(c.check, "integer", n % 4 == 0 and {} or n)
  return ok and err or #err
end))

local generator = coroutine.wrap(function()
  for n = 1, math.huge do
    c.yield(c.add(n, 0), 1)
    coroutine.yield(select(2, c.running()) and 0 or n)
    c.callk(0, coroutine.yield, -n, 0)
  end
end)
print("yields", sum_of(function() return generator() end))

print("fresh coroutines", sum_of(function(n)
  return coroutine.wrap(function() return c.add(n, c.isyieldable() and 1 or 0) end)()
end))

local kept = {}
print("objects", sum_of(function(n)
  kept[n % 10] = c.userdata(4000, 1)
  c.setuservalue(kept[n % 10], 1, { c.concat("item ", n) })
  return #c.getuservalue(kept[n // 2 % 10] or kept[n % 10], 1)[1]
end))

-- A callback that has code of its own, and often leaves it.
local function erratic(n)
  if n % 97 == 0 then collectgarbage("step") end
  if n % 89 == 0 then pcall(c.fail, "it") end
  if n % 83 == 0 then return c.call(function() return n + 1 end, 1) end
  return c.add(n, 1)
end
print("callbacks", c.iterate(erratic, 0, 3 * ROUNDS))
print("a late error", pcall(c.iterate, function(n) return n < ROUNDS and n + 1 or error(n) end, 0, 2 * ROUNDS))
print("late yields", coroutine.wrap(c.iterate)(function(n) return n < ROUNDS and n + 1 or coroutine.yield(n) end, 0, 2 * ROUNDS))
print("calls that end in C", c.iterate(function(n) return c.call(math.abs, c.isyieldable() or n + 1, 1) end, 0, 50 * ROUNDS))
