-- Calls a C function that does nothing. It needs tests/c/probe.c, compiled, on `package.cpath`.

local nothing = require "probe".nothing
for _ = 1, tonumber(arg[1]) or 50000000 do nothing() end
