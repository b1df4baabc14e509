-- Evaluates short expressions with LPeg, which calls Lua for each number and operator.

local lpeg = require "lpeg"
local P, R, S, V, C, Cf, Cg = lpeg.P, lpeg.R, lpeg.S, lpeg.V, lpeg.C, lpeg.Cf, lpeg.Cg

local function apply(a, operator, b)
  if operator == "+" then return a + b elseif operator == "-" then return a - b end
  return a * b
end

local expression = P {
  Cf(V "product" * Cg(C(S "+-") * V "product") ^ 0, apply),
  product = Cf(V "factor" * Cg(C "*" * V "factor") ^ 0, apply),
  factor = R "09" ^ 1 / tonumber + "(" * V(1) * ")",
}

local total = 0
for n = 1, tonumber(arg[1]) or 400000 do total = total + expression:match("(" .. n .. "+2)*3-4*(5+6*7)") end
print(total)
