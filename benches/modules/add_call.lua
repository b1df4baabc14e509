-- Calls a C function that adds two integers. It needs tests/c/probe.c, compiled, on `package.cpath`.

local add, sum = require "probe".add, 0
for n = 1, tonumber(arg[1]) or 30000000 do sum = add(sum, n) end
print(sum)
