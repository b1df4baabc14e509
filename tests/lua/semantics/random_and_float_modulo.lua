-- Compiled code draws the same numbers as the reference, also around calls that fail.
math.randomseed(42)
local sum, failures = 0, 0
for i = 1, 3000 do
  math.random()
  sum = sum + math.random() + math.random(i) + math.random(-i, 7.0) + math.random(i % 5) % 9
  failures = failures + (pcall(math.random, i % 400, 390) and 0 or 1)
end
print(string.format("%a", sum), failures, math.random(math.mininteger, math.maxinteger))

-- A quotient that rounds up to a whole number must not show in the remainder.
local values = { 0.1, 0.3, 1 / 3, 0.7, 1.0, 1 - 2 ^ -53, 3.0, 1e15, 2 ^ 52, 2 ^ 53 + 2, 1e300, 5e-324, 1e-308 }
local differences = 0
for _, a in ipairs(values) do
  for _, b in ipairs(values) do
    for n = 1, 60 do
      for _, x in ipairs { a * n, b * n, b * n * (1 - 2 ^ -53), b * 2 ^ n + a } do
        local ours, exact = x % b, math.fmod(x, b)
        if x < math.huge and (ours ~= exact or 1 / ours ~= 1 / exact) then differences = differences + 1 end
      end
    end
  end
end
print(differences, 5.5 % math.huge, -5.5 % 2, 5.5 % -2, -0.0 % 2)

-- The same with constant divisors, for which traces need fewer guards.
differences = 0
for n = 0, 400 do
  for _, x in ipairs { n + 0.0, n * 0.37, -n * 0.37, -0.0, 1e7 * n - 2 ^ -30, 2 ^ (n / 4) * 3, 2 ^ 53 - n, 1 / 0 } do
    for i, rest in ipairs { x % 1, x % 2 ^ 32, x % 1e7, x % 3, x % (1 / 0) } do
      local exact = math.fmod(x, ({ 1.0, 2 ^ 32, 1e7, 3.0, 1 / 0 })[i])
      local want = exact < 0 and exact + ({ 1.0, 2 ^ 32, 1e7, 3.0, 1 / 0 })[i] or exact
      if not (rest == want and 1 / rest == 1 / want or rest ~= rest and want ~= want) then
        differences = differences + 1
      end
    end
  end
end
print(differences)
