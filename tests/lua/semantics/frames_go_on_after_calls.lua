-- Frames that are suspended or unwound at a call go on rightly, with results or with an error.
local function mix(a, b) return (a * 31 + b) % 1000003 end

local function worker(seed, ...)
  local state, record = seed, { total = 0 }
  for round = 1, 25000 do
    local ok, value = pcall(function()
      local message = coroutine.yield(state)
      if message % 11 == 0 then error(message // 11, 0) end
      return message % 13 == 0 and message + 0.5 or message
    end)
    record.total = record.total + value
    for _ = 1, 3 do state = mix(state, math.floor(value)) end
    if not ok then state = mix(state, select("#", ...)) end
    if round % 5000 == 0 then record = { round, total = record.total } collectgarbage() end
    state = state + #debug.getinfo(1, "S").what
  end
  return record.total
end

-- Looking at the coroutines keeps the scheduler leaving compiled code too.
local workers = { coroutine.create(worker), coroutine.create(worker), coroutine.create(worker) }
local outcome = 0
for n, co in ipairs(workers) do coroutine.resume(co, n, table.unpack({ 1, 2 }, 1, n - 1)) end
for round = 1, 25000 do
  for _, co in ipairs(workers) do
    local depth = debug.getinfo(co, 1, "l").currentline
    local _, value = coroutine.resume(co, round)
    outcome = mix(outcome, math.floor(value) + depth)
  end
end
print(outcome, coroutine.status(workers[1]))

local function descend(n)
  if n == 0 then return coroutine.yield(0) end
  local below = descend(n - 1)
  for k = 1, n % 3 do below = mix(below, k) end
  return below
end
for _ = 1, 3 do
  local deep = coroutine.wrap(descend)
  print(deep(50000), deep(7))
end

local function counter(limit)
  local n = 0
  return function() n = n + 1 return n <= limit and debug.getinfo(1, "l").currentline + n or nil end
end
local sum = 0
for value in counter(50000) do
  for _ = 1, 2 do sum = mix(sum, value) end
end
print(sum)
