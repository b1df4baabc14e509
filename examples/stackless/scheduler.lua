-- Tasks that pass control straight to one another, and are cancelled by an error.
local stackless = require "moonwake.stackless"

local ready = {}

local function spawn(body)
  local task = coroutine.create(body)
  ready[#ready + 1] = task
  return task
end

-- Runs the next task in this one's place, without going back to the main program.
local function pause()
  ready[#ready + 1] = coroutine.running()
  local next_task = table.remove(ready, 1)
  if next_task ~= coroutine.running() then stackless.switch(next_task) end
end

local function worker(name, steps)
  return function()
    for step = 1, steps do
      print(name, step)
      pause()
    end
  end
end

spawn(worker("tea", 2))
spawn(worker("toast", 3))
local sleeper = spawn(function() print("sleeper", select(2, pcall(coroutine.yield))) end)

while #ready > 0 do assert(coroutine.resume(table.remove(ready, 1))) end
stackless.throw(sleeper, "cancelled")
