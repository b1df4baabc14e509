-- Makes, composes and calls new closures in every round. The size is the number of rounds.
--
-- In the trace (--dump=opt): the closures and the cells of their captured variables are virtual,
-- and the calls are inlined. What remains is a few integer operations and no allocation.
--
-- quick size: 12000

local rounds = tonumber(arg[1]) or 1000000

local function adder(amount)
  return function(x) return x + amount end
end

local function scaler(factor)
  return function(x) return x * factor end
end

local function compose(first, second)
  return function(x) return second(first(x)) end
end

-- Two closures that share one variable.
local function accumulator(sum)
  local function add(x) sum = sum + x end
  local function result() return sum end
  return add, result
end

local checksum = 0
for round = 1, rounds do
  local transform = compose(adder(round), scaler(3))
  local add, result = accumulator(checksum)
  add(transform(1))
  add(transform(round % 7))
  checksum = result() % 1000000007
end
print(string.format("checksum: %d", checksum))
