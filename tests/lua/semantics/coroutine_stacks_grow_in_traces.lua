-- Coroutines that a hot loop resumes outgrow their stacks, change their varargs and nest deeply.
local create, resume, wrap, yield, status =
  coroutine.create, coroutine.resume, coroutine.wrap, coroutine.yield, coroutine.status
local function mix(a, b) return (a * 31 + b) % 1000003 end

local function walk(depth, ...)
  if depth == 0 then return select("#", ...) end
  local a, b, c, d = { depth }, depth * 2, depth * 3, tostring(depth)
  yield(depth)
  if depth % 4 == 0 then return walk(depth - 1, depth, ...) end
  local ok, below = true, 0
  if depth % 5 == 0 then ok, below = pcall(walk, depth - 1) else below = walk(depth - 1, ...) end
  yield(below + a[1] + b + c + #d)
  return below + 1
end
local sum = 0
for n = 1, 3000 do
  local co = create(walk)
  local _, value = resume(co, n % 37, n)
  while status(co) ~= "dead" do
    sum = mix(sum, value)
    _, value = resume(co)
  end
  sum = mix(sum, value)
end
print(sum)

local seen = {}
local outer
local inner = wrap(function() while true do yield(status(outer) .. status((coroutine.running()))) end end)
outer = create(function() while true do yield(inner() .. status(outer)) end end)
for _ = 1, 5000 do
  local _, text = resume(outer)
  seen[text .. status(outer)] = true
end
print(next(seen), next(seen, (next(seen))))

local function nest(depth)
  local ok, deepest = resume(create(nest), depth + 1)
  return ok and deepest or depth
end
local depths = {}
for _ = 1, 300 do depths[nest(0)] = true end
print(next(depths) > 150, next(depths, (next(depths))))

local hooked, lines = create(function() while true do yield() end end), 0
for n = 1, 6000 do
  if n == 5000 then debug.sethook(hooked, function() lines = lines + 1 end, "c") end
  resume(hooked)
end
print(lines)

local echo = wrap(yield)
print(echo(1))
local total = 0
for n = 1, 3000 do
  local co = n % 100 == 0 and wrap(yield) or wrap(function(v) return (yield(v)) end)
  total = total + co(n) + co(1)
end
print(total)
