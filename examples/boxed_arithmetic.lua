-- Does arithmetic on numbers that are wrapped in objects. The size is the number of rounds.
--
-- In the trace (--dump=opt): the loop makes seven objects a round and allocates none. Even `total`
-- and `counter`, which live from one round to the next, cross the jump as bare integers.
--
-- quick size: 7000

local rounds = tonumber(arg[1]) or 500000

local Box = {}
Box.__index = Box

local function box(value)
  return setmetatable({ value = value }, Box)
end

function Box:add(other) return box(self.value + other.value) end
function Box:remainder(other) return box(self.value % other.value) end
function Box:is_positive() return self.value > 0 end

local modulus = box(1000000007)
local total, counter = box(0), box(rounds)
while counter:is_positive() do
  total = total:add(counter):add(box(100)):remainder(modulus)
  counter = counter:add(box(-1)):remainder(modulus)
end
print(string.format("total: %d", total.value))
