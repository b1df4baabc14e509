-- programs.lua [FIRST [LAST]] prints the result of the generated program for each seed.
local generate = dofile("../generate.lua")
local first, last = tonumber(arg[1] or 1), tonumber(arg[2] or arg[1] or 50)
for seed = first, last do
  local globals = setmetatable({}, { __index = _G })
  for name, value in pairs(seed % 2 == 0 and _G or {}) do globals[name] = value end
  local program = assert(load(generate(seed), "=program", "t", globals))
  print(seed, select(2, pcall(program)))
end
