-- The operations of moonwake.stackless, cold and hot.
local stackless = require "moonwake.stackless"
local create, resume, yield, status = coroutine.create, coroutine.resume, coroutine.yield, coroutine.status

local function nest(n) if n == 0 then return (stackless.depth()) end return nest(n - 1) + 0 end
print("depth", nest(10) - nest(0), coroutine.wrap(nest)(0))

local function sum(n) if n == 0 then return yield("bottom") end return n + sum(n - 1) end
print("limit", stackless.limit(), stackless.limit(500), stackless.limit())
print(select(2, resume(create(sum), 1000)):match("stack overflow"))
stackless.limit(400000)
local deep = coroutine.wrap(sum)
print(deep(300000), deep(7))
print(pcall(stackless.limit, 1))

local ping, pong
ping = create(function(n) while n < 1000 do n = stackless.switch(pong, n + 1) end return "ping", n end)
pong = create(function(n) while true do n = stackless.switch(ping, n + 1) end end)
print("switch", resume(ping, 0))
print(status(ping), status(pong), pcall(stackless.switch, pong))
print(resume(create(function() stackless.switch(ping) end)))

local guarded = create(function()
  local _ <close> = setmetatable({}, { __close = function() print("closed") end })
  while true do
    local ok, err = pcall(yield)
    if not ok then yield("caught " .. err) end
  end
end)
resume(guarded)
print("throw", stackless.throw(guarded, "first"))
print(stackless.throw(guarded, "second"))
print(coroutine.close(guarded))
print(stackless.throw(guarded, "third"))
print(stackless.throw(create(print), "unborn"))

local counter = create(function(log)
  for i = 1, math.huge do log[#log + 1] = i; yield(i, #log) end
end)
local log = {}
for _ = 1, 500 do resume(counter, log) end
local twin = stackless.clone(counter)
print("clone", resume(counter))
print(resume(counter))
print(resume(twin))
print(pcall(stackless.clone, coroutine.running()))

local lazy = setmetatable({}, { __index = function(_, key) return yield(key) end })
local worker = create(function(base, ...)
  local total = base
  local function add(n) total = total + n end
  for _, key in ipairs { ... } do add(select(2, pcall(function() return lazy[key] end))) end
  return total, select("#", ...)
end)
print("frames", resume(worker, 100, "a", "b"))
local frames = stackless.frames(worker)
print(#frames, frames[1].values[1], frames[1].values[2](), frames[1].varargs.n, frames[2].func == pcall)
local rebuilt = stackless.build(frames)
print(resume(rebuilt, 1))
print(resume(rebuilt, 20))
print(resume(stackless.build(stackless.frames(create(math.max))), 3, 9))

for _, damage in ipairs {
  function(f) f[1] = 3 end,
  function(f) f[2].func = print end,
  function(f) f[1].point = 1 << 40 end,
  function(f) f[1].point = 0 end,
  function(f) f[3].values.n = 1000 end,
  function(f) f[3].varargs = { 1 } end,
} do
  local copy = stackless.frames(worker)
  damage(copy)
  print(pcall(stackless.build, copy))
end

-- Whatever is put at any point of any frame, the worst that happens is an error.
local outcomes = 0
for frame = 1, #frames do
  for point = 0, 40 do
    for _, junk in ipairs { false, 3, "text", {}, frames[1].values[2] } do
      local copy = stackless.frames(worker)
      copy[frame].point = point
      for i = 1, copy[frame].values.n do copy[frame].values[i] = junk end
      local ok, co = pcall(stackless.build, copy)
      if ok then resume(co, 1); outcomes = outcomes + 1 end
    end
  end
end
print("survived", outcomes > 0)
