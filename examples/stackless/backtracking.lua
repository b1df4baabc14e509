-- Search by cloning: `choose` returns once for each alternative.
local stackless = require "moonwake.stackless"

local function choose(low, high) return coroutine.yield(low, high) end

local function explore(search, ...)
  local _, low, high = assert(coroutine.resume(search, ...))
  if coroutine.status(search) == "dead" then return end
  for choice = low, high do explore(stackless.clone(search), choice) end
end

explore(coroutine.create(function()
  local c = choose(1, 20)
  local a = choose(1, c)
  local b = choose(a, c)
  if a * a + b * b == c * c then print(a, b, c) end
end))
