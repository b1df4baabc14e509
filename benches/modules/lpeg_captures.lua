-- Parses a table of comma-separated values with LPeg, into lists of strings.

local lpeg = require "lpeg"
local P, S, C, Cs, Ct = lpeg.P, lpeg.S, lpeg.C, lpeg.Cs, lpeg.Ct

local field = '"' * Cs((P '""' / '"' + (1 - P '"')) ^ 0) * '"' + C((1 - S ',\n') ^ 0)
local sheet = Ct((Ct(field * ("," * field) ^ 0) * "\n") ^ 0)

local lines = {}
for n = 1, 2000 do lines[n] = ('%d,name %d,"a ""quoted"" text, number %d",%f\n'):format(n, n, n, n / 7) end
local text, total = table.concat(lines), 0
for _ = 1, tonumber(arg[1]) or 400 do total = total + #sheet:match(text) end
print(total)
