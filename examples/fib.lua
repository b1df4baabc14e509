-- Computes a Fibonacci number by plain recursion. The size is its index.
--
-- In the trace (--dump=opt): there is no loop, so the trace starts at the function's entry. The
-- upvalue `fib` is never assigned, so it is a constant and the calls need no guard on their target.
--
-- quick size: 25

local index = tonumber(arg[1]) or 35

local function fib(n)
  if n < 2 then
    return n
  end
  return fib(n - 1) + fib(n - 2)
end

print(string.format("fib(%d) = %d", index, fib(index)))
