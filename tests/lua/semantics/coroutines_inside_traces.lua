-- Coroutines that hot loops resume: every way in and out of them, taken late.
local create, resume, yield, wrap = coroutine.create, coroutine.resume, coroutine.yield, coroutine.wrap
local hash = 0
local function note(...)
  for i = 1, select("#", ...) do
    local v = select(i, ...)
    hash = (hash * 31 + (math.type(v) and v or #tostring(type(v) == "table" and v[1] or v))) % 1000000007
  end
end
local function report(name) print(name, hash); hash = 0 end

local echo = create(function(...)
  local kept = { ... }
  while true do kept = { yield(#kept, table.unpack(kept)) } end
end)
for i = 1, 900 do note(resume(echo, table.unpack({ i, 2.0 // 1 | 0, "x" }, 1, i // 250))) end
report("counts")

local function walk(depth, ...)
  if depth == 0 then return yield(select("#", ...)) end
  local left = walk(depth - 1, depth, ...)
  if depth % 2 == 0 then return walk(depth - 1, left) end
  return left + walk(depth - 1)
end
for i = 1, 200 do
  local co = create(walk)
  local ok, v = resume(co, i % 6)
  while coroutine.status(co) == "suspended" do note(ok, v); ok, v = resume(co, v + i) end
  note(ok, v, resume(co))
end
report("recursion")

for i = 1, 900 do
  local co = create(function(n)
    local _ <close> = setmetatable({}, { __close = function(_, err) note(err) end })
    note(pcall(function() if yield(n) % 7 == 0 and n > 500 then error({ n }) end return n end))
    if n > 700 and n % 5 == 0 then error("late", 0) end
    return yield(coroutine.isyieldable(), coroutine.status(coroutine.running()))
  end)
  note(resume(co, i)); note(resume(co, i))
  if i % 3 == 0 then note(coroutine.close(co)) else note(resume(co, 1, 2)) end
  note(coroutine.status(co))
end
report("errors")

local lazy = setmetatable({}, {
  __index = function(_, k) return yield(k) end,
  __lt = function() return yield(0) % 2 == 0 end,
  __concat = function() return yield(1) end,
})
local outer
local inner = wrap(function()
  for i = 1, math.huge do note(lazy[i], lazy < lazy, 1 .. lazy .. 2, coroutine.status(outer)) end
end)
outer = create(function(n) while true do n = yield(inner(n), select(2, resume(outer))) end end)
for i = 1, 1500 do note(resume(outer, i)) end
report("metamethods")

local sources = {}
for i = 1, 9 do
  sources[i] = wrap(load(("local y = ... return function() for n = 1, 150 do y({ n * %d }) end end"):format(i))(yield))
end
for i = 1, 1400 do
  local ok, v = pcall(sources[i % 9 + 1])
  note(ok, v)
  if i % 200 == 0 then collectgarbage() end
end
report("many")
