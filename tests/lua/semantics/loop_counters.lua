-- The variable of a numeric loop is a copy of its counter, which may start anywhere.
local function sum(from, to)
  local total = 0
  for i = 1 + from, to do total = total + i % 7 + i // 3 + (("abcdef"):byte(i) or 0) end
  return total
end
print(sum(0, 300), sum(-300, 300), sum(-9, -2))

local total = 0
for i = 1, 300 do
  ::again::
  i = i * 3
  if i < 1000 then goto again end
  total = total + i % 11
  i = -i
  total = total + i % 11
end
print(total)

local getters = {}
for i = 0, 299 do
  getters[#getters + 1] = function() i = i - 400 return i % 7 end
  total = total + getters[#getters]()
end
print(total, getters[1](), getters[300]())
