-- Dividends that are small and positive for long, and then are not.
local function sums(last, step)
  local ring, quotients = 0, 0
  for i = 1, last do
    local n = i < 2000 and 3 or (i - 2000) * step
    ring = (ring + n) % 1009
    quotients = quotients + (ring + n) // 7 + n % 10
  end
  return ring, quotients
end
for _, step in ipairs { 0, 1, -1, math.maxinteger, math.mininteger } do print(sums(4000, step)) end

local sum = 0
for base = 3, -3, -1 do
  for i = 1, 2000 do sum = sum + (base + 7) % 5 + base % 3 + (i + base) % math.maxinteger end
end
print(sum)

for _, edge in ipairs { 0, 6, 7, 13, 14, -1 } do
  local rest
  for i = 1, 2000 do rest = ((i < 2000 and 1 or edge) + 0) % 7 end
  io.write(rest, " ")
end
print()

-- Around the size up to which a remainder takes only two multiplications.
for bits = 42, 46 do
  local rests = 0
  for i = -2000, 2000 do rests = rests ~ (i < 0 and -i or (1 << bits) + i - 1000) % 1000003 * i end
  print(rests)
end
