-- Counts primes with the sieve of Eratosthenes, twenty times over. The size is the upper limit.
--
-- In the trace (--dump=opt): the table's storage and length are loaded once, before the loop that
-- strikes out multiples. Its body is a bounds guard and a store.
--
-- quick size: 10000

local limit = tonumber(arg[1]) or 800000

local function sieve()
  local is_prime = {}
  for n = 1, limit do
    is_prime[n] = true
  end
  local count, largest = 0, 0
  for n = 2, limit do
    if is_prime[n] then
      count, largest = count + 1, n
      for multiple = n * n, limit, n do
        is_prime[multiple] = false
      end
    end
  end
  return count, largest
end

local count, largest
for _ = 1, 20 do
  count, largest = sieve()
end
print(string.format("%d primes up to %d, the largest is %d", count, limit, largest))
