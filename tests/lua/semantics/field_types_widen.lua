-- Compiled code relies on the types of fields, on methods that one object has, and on metatables
-- that only name a class. Each case breaks that in another way, once the code is hot.
local N, LATE = 3000, 2500

local function case(name, step)
  local sum = 0
  for i = 1, N do sum = sum + step(i) end
  print(name, sum)
end
local function size(v) return type(v) == "number" and v or type(v) == "string" and #v or v and 1 or 0 end

local writers = {
  function(t, k, v) t[k] = v end,
  rawset,
  function(t, k, v) load("local t, v = ... t." .. k .. " = v")(t, v) end,
  function(t, k, v) coroutine.wrap(function() setmetatable({}, { __newindex = t })[k] = v end)() end,
}
for w, write in ipairs(writers) do
  for n, value in ipairs { 0.5, "text", false, {}, print } do
    local key = "f" .. w .. "_" .. n
    local run = load(([[local write, value, size, LATE = ...
      local o = { %s = 1, text%s = "abc" }
      return function(i)
        local before = o.%s
        if i == LATE then write(o, "%s", value) write(o, "text%s", nil) end
        return size(before) + size(o.%s) + size(o.text%s)
      end]]):gsub("%%s", key), "=case")
    case(key, run(write, value, size, LATE))
  end
end

local function point(a) return { pa = a, pb = "b" } end
case("constructor", function(i) return size(point(i == LATE and "late" or i).pa) end)
case("nil in a constructor", function(i)
  local function make(v) return { nothing = v, other = 1 } end
  return size(make(i < LATE and "s" or nil).nothing)
end)

local grown = { first = "one" }
grown.second = 2
local young = { first = "two" }
case("a type that widens before a key is added", function(i)
  if i == LATE then young.first = 7 young.second = 3 grown = young end
  return size(grown.first) + grown.second
end)

local Class = {}
Class.__index = Class
local classed = setmetatable({ member = "abc" }, Class)
case("a type that widens without the metatable", function(i)
  if i == LATE then classed = setmetatable({ member = 9 }, Class) end
  return size(classed.member)
end)

local many = {}
for n = 1, 4 do many[n] = load(("return { common = 'x', only%d = 1 }"):format(n))() end
local watched = many[3]
case("a store at a site of many shapes", function(i)
  many[i % 4 + 1].common = i > LATE and 2 or "y"
  return size(watched.common)
end)

local kept = {}
local weak = setmetatable({ held = kept }, { __mode = "v" })
case("a weak value", function(i)
  if i == LATE then kept = nil collectgarbage() collectgarbage() end
  return size(weak.held)
end)

local seen = { early = "a", later = "b" }
local function peek(i)
  for n = 1, i == LATE and 10 or 0 do
    local _, value = debug.getlocal(2, n)
    if type(value) == "table" and rawget(value, "early") then seen = value end
  end
  return seen.later or "unfinished"
end
local function build(i) local t = { early = "c", later = peek(i) } return t end
case("a table that is still being made", function(i) return #build(i).later end)

local function counter(step)
  local o = { count = 0 }
  function o:advance() self.count = self.count + step return self.count end
  return o
end
local function advance(o) return o:advance() end
local current = counter(1)
case("a second object with its own method", function(i)
  if i == LATE then current = counter(100) end
  return advance(current)
end)
local single = { act = function() return 1 end, unique = true }
local function act(o) return o.act() end
case("a method that is replaced", function(i)
  if i == LATE then single.act = function() return 50 end end
  return act(single)
end)

local changes = {
  function(meta) meta.__index = { get = function() return 20 end } end,
  function(meta) rawset(meta, "__index", function() return function() return 30 end end) end,
  function(meta) meta.__len = function() return 40 end end,
  function(meta) meta.__newindex = function(t, k) rawset(t, k, 50) end end,
  function(meta) meta.__index.get = function() return 60 end end,
  function(meta) setmetatable(meta, meta) meta.__index = { get = function() return 70 end } end,
  function(meta) setmetatable({}, meta) for n = 1, 40 do meta["key" .. n] = n end meta.__len = rawlen end,
}
for n, change in ipairs(changes) do
  local run = load([[local change, LATE = ...
    local Base = { get = function() return 1 end }
    local Derived = setmetatable({ new = print }, { __index = Base })
    local function new(class) return setmetatable({ value = 1 }, { __index = class }) end
    local a, b, c = new(Base), new(Base), new(Derived)
    return function(i)
      if i == LATE then change(getmetatable(a)) elseif i == LATE + 99 then change(getmetatable(Derived)) end
      local fresh = new(Base)
      if i == LATE + 199 then change(getmetatable(fresh)) end
      a.added = 2
      local added = a.added
      a.added = nil
      return a:get() + #a + added + b:get() + c:get() + #Derived + fresh:get() + #fresh
    end]], "=case")
  case("forwarder " .. n, run(change, LATE))
end

do
  local Base = { get = function() return 1 end }
  local function second(_, t) return t end
  local function forwarder() return second(nil, { __index = Base }) end
  local function join(t, meta) return setmetatable(t, meta) end
  local own
  case("a forwarder that is its own metatable", function(i)
    local t = forwarder()
    t = join(t, i == LATE and t or forwarder())
    own = i <= LATE and t or own
    if i == LATE + 9 then own.__index = { get = function() return 80 end } end
    return own:get()
  end)
end

case("a table that the library makes", function(i)
  local t = {}
  t.n = 0.5
  return (i == LATE and table.pack(1, nil) or t).n
end)
