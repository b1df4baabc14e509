-- What every generated program starts with. Its arguments are a number of rounds, and optionally how
-- long to pause now and then for a compiler on another thread.
local rounds, pause = tonumber(arg[1]) or 1, arg[2]
local log, logged, at, LAST = {}, 0, 1, 36
local function note(v) logged = logged + 1 log[logged] = v end

-- A list with a value for each iteration. They take turns, `span` iterations each.
local function schedule(span, ...)
  local list, count = {}, select("#", ...)
  for i = 1, LAST do list[i] = select((i - 1) // span % count + 1, ...) end
  return list
end

local function int(v) return math.type(v) == "integer" and v or 3 end
local function num(v)
  if type(v) == "table" then v = rawget(v, "x") end
  return type(v) == "number" and v or 1
end
local function printable(v) return (type(v) == "string" or type(v) == "number" and v == v) and v or "?" end
local function finite(v) v = num(v) return v == v and v or 0 end
local function note_key(_, key) note(key) end
local has_hints, hints = pcall(require, "moonwake.hints")
if not has_hints then
  local function same(v) return v end
  hints = { promote = same, position = same, pure = same, freeze = same }
end
local FROZEN = hints.freeze { 3, 1, 4.5, "t", 2, x = 5, y = false }
local described = hints.pure(function(a, b) return type(a) .. tostring(math.type(b)), a == b end)
local halved = hints.pure(function(n) return n // 2 end)
local small_half = hints.pure(function(n) if n > 1 then return n // 2 elseif n > 0 then return nil end end)
-- Green data and its walkers. `RING` recurses, so its calls come to families.
local function branch(l, r) return hints.freeze { l, r, size = 2 } end
local TREE = branch(branch(FROZEN, 1), hints.freeze { 2, 3.5, branch("t", 4), 5, 6, 7, 8, 9 })
local RING = { 1 }
RING[2] = hints.freeze { RING, 2.5 }
hints.freeze(RING)
local function walk(n, depth, visit)
  if type(n) ~= "table" then return num((visit(n))) end
  local sum = 0
  if depth > 0 then for i = 1, #n do sum = sum + walk(n[i], depth - 1, visit) end end
  return sum
end
local function leftmost(n, x)
  n = hints.promote(n)
  if type(n) ~= "table" then return num(n) + num(x) end
  for _, child in ipairs(n) do if child ~= RING then return leftmost(child, x) + 1 end end
  return 0
end
-- Functions of a byte, which become tables.
local function is_word(c) return c >= 97 and c <= 122 or c >= 65 and c <= 90 or c == 95 end
local function digit(c) if c > 47 and c < 58 then return c - 48 elseif c < 4 then return 300 // c end end
local function class(c) return c:match "%a" or c >= "0" and c <= "9" and "digit" end
local function first(...) return (...) end
local function pass(...) return ... end
local function spread(n, ...) if n & 1 == 0 then return ... end return n, ... end
local function total(...) local sum = 0 for n = 1, select("#", ...) do sum = sum + num((select(n, ...))) end return sum end
local function chain(n, o) if n <= 0 then return o end return chain(n - 1, { x = o.x, y = n, link = o }) end
local function grow(n, v) if n <= 0 then return { x = v, y = n } end local o = grow(n - 1, v) return { x = o.y + n, y = o.x } end
local function touch(n, o, p) if n <= 0 then o.x = num(p.y) + 1 return p end local r = touch(n - 1, p, o) o.y = n return r end
local function is_border(t, n) return (n == 0 or rawget(t, n) ~= nil) and rawget(t, n + 1) == nil end
local function rest(v) if coroutine.isyieldable() then return coroutine.yield(v) or 2 end return 1 end
local function descend(n, f, ...) if n == 0 then return f(...) end return num(descend(n - 1, f, ...)) + 1 end
local function restarted(body)
  local thread = coroutine.create(body)
  return function(...)
    if coroutine.status(thread) == "dead" then coroutine.close(thread) thread = coroutine.create(body) end
    return select(2, coroutine.resume(thread, ...))
  end
end
local function drain(body)
  local thread = coroutine.create(body)
  for n = 1, at % 7 + 1 do
    local _, value = coroutine.resume(thread, n)
    note(value)
    if coroutine.status(thread) == "dead" then break end
  end
  note(select(2, coroutine.close(thread)) or false)
end
local function flags(n) local t = {} for i = 1, n do t[i] = i % 3 == 0 end return t end
local function ranged(from, to, step, v, t) t = t or {} for i = from, to, step do rawset(t, i, v) end return t end
-- Gives a table so many computed names that it becomes a dictionary.
local function widened(t) for i = 1, 26 do rawset(t, "name" .. i, i) end return t end
local function upto(n, i) if i < n then return i + 1, i * 0.5 end end
local function line() return debug.getinfo(2, "l").currentline end
local function caller() local info = debug.getinfo(3, "lS") return info and info.what .. info.currentline end
local function find_local(name)
  for n = 1, 200 do
    local found, value = debug.getlocal(3, n)
    if found == name then return n, value elseif not found then return end
  end
end
local function peek(name) local _, value = find_local(name) return value end
local function poke(name, value) local n = find_local(name) if n then debug.setlocal(2, n, value) end end

local A = { z = 1 } A.__index = A
local B = setmetatable({ z = 2.5 }, A) B.__index = B
local C = { __index = function(_, key) if key == "z" then return 3 end return rawget(A, key) end }
local D = { __index = B, __newindex = function(t, key, v) note(key) rawset(t, key, v) end }
local function new(x, y, class) return setmetatable({ x = x, y = y }, class) end
-- Objects with a metatable each, and one with its own method.
local Base = { z = 4, get = function(self, n) return n - num(self.y) end, set = function(self) return self end }
local function heir(x, y, class) return setmetatable({ x = x, y = y }, { __index = class }) end
local Single = { lone = 1, x = 2, y = 0.5, get = function(self, n) return num(self.x) * n end }
local LONG = ("0123456789"):rep(21)
function A:get(n) return self.x + n end
function A:set(n) self.y = n return self end
function B:get(n) return self.y - n end
for _, class in ipairs { A, B, C, D } do
  class.__add = function(a, b) return new(num(a) + num(b), 1, class) end
  class.__sub = function(a, b) return num(a) - num(b) end
  class.__mul, class.__div, class.__mod, class.__idiv = class.__sub, class.__sub, class.__sub, class.__sub
  class.__unm, class.__band, class.__shl, class.__bnot = num, num, num, num
  class.__concat = function(a, b) return type(a) .. #type(b) end
  class.__lt = function(a, b) return num(a) < num(b) end
  class.__le = function(a, b) return num(a) <= num(b) and 0 or nil end
  class.__len = function(a) return int(a.y) end
  class.__call = function(a, n, ...) return num(a) * num(n), ... end
  class.__close = function(a, e) note(a.x) note(e) end
end
D.__eq = function(a, b) return num(a) == num(b) end
local function proxy(list)
  local function length() return #list end
  return setmetatable({}, { __index = list, __newindex = list, __len = length })
end
-- An object that has `method` for every operator, and one whose methods all yield where they can.
local function every(method)
  return setmetatable({}, {
    __add = method, __sub = method, __mul = method, __div = method, __idiv = method, __mod = method,
    __band = method, __shr = method, __bxor = method, __unm = method, __bnot = method, __len = method,
    __eq = method, __lt = method, __le = method, __concat = method,
  })
end
local Resting = getmetatable(every(function(a, b) return rest(num(a) + num(b)) end))
Resting.__newindex, Resting.__call, Resting.__close = Resting.__add, Resting.__add, Resting.__add
function Resting.__pairs(o) return upto, int(rest(o.x)) % 3, 0 end
local function resting(x) return setmetatable({ x = x }, Resting) end
G1, G2, Config = 1, 2.5, { x = 1, y = 2 }
function Global(n) return n end

-- Runs `loop(from)` until it has done each iteration, and prints what was noted.
local function run(is_coroutine, is_made, loop)
  if not is_made then note(loop) loop = type end
  local function resume(from)
    local thread = coroutine.create(loop)
    repeat
      local ok, value = coroutine.resume(thread, from)
      if not ok then coroutine.close(thread) return ok, value end
      note(value)
    until coroutine.status(thread) == "dead"
  end
  for round = 1, rounds do
    at = 0
    while at < LAST do
      at = at + 1
      if is_coroutine then note(select(2, resume(at))) else note((select(2, pcall(loop, at)))) end
    end
    if pause and round % 8 == 0 then os.execute("sleep " .. pause) end
  end
  -- A hook keeps the printing in the interpreter.
  debug.sethook(type, "", 1 << 30)
  local ids, count = {}, 0
  local function show(v, depth)
    if type(v) == "string" then return ("%q"):format(v) end
    if math.type(v) == "float" then return v ~= v and "nan" or ("%a"):format(v) end
    if type(v) == "function" or type(v) == "thread" then return type(v) end
    if type(v) ~= "table" then return tostring(v) end
    if ids[v] or depth == 0 then return ids[v] or "table" end
    count = count + 1
    ids[v] = "#" .. count
    local parts = { ids[v], getmetatable(v) and "meta" or "plain" }
    for _, key in ipairs { "x", "y", "z", "w", "link", 0, 1, 2, 3, 4, 5, 6, 9 } do
      if rawget(v, key) ~= nil then parts[#parts + 1] = key .. "=" .. show(rawget(v, key), depth - 1) end
    end
    return "{" .. table.concat(parts, " ") .. "}"
  end
  for n = 1, logged do io.write(show(log[n], 4), "\n") end
end

-- Likewise until the program's schedules are made.
debug.sethook(type, "", 1 << 30)
local OBJECTS = schedule(3, { x = 1, y = 2 }, new(1.5, 2, B), { y = 0, x = 5 })
local FUNCTIONS, LISTS = schedule(4, num, total, first), schedule(2, { 1 }, { 0.5, 2.5 }, {})
local ANYS = schedule(2, 1, "x", false, nil, 1.0)
