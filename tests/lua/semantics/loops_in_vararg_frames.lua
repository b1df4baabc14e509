-- One compiled loop serves frames with any number of varargs, which must survive each way out of it.
local function relay() while true do coroutine.yield(debug.traceback():len() > 0 and 1) end end
local function inner(i) if i % 50 == 0 then return (select(2, debug.getlocal(2, -1))) or 0 end return 1 end

local function walk(mode, ...)
  local sum, step = 0, coroutine.wrap(relay)
  for i = 1, 200 do
    sum = sum + inner(i)
    if mode == 1 then sum = sum + step() end
    if mode == 2 and i == 170 then error(sum, 0) end
    if mode == 3 and i == 180 then return sum, "early" end
    if mode == 4 and i % 60 == 0 then coroutine.yield() collectgarbage() end
    if mode == 5 and i == 190 then return walk(0, sum) end
  end
  for _ = 1, 20 do sum = sum + select("#", ...) end
  return sum, select("#", ...), (select(-1, false, ...))
end

for mode = 0, 5 do
  for _, count in ipairs { 0, 3, 1, 500, 24, 25, 0 } do
    local values = {}
    for i = 1, count do values[i] = i * 7 end
    local run, results = coroutine.wrap(pcall), nil
    results = { run(walk, mode, table.unpack(values)) }
    while #results == 0 do results = { run() } end
    print(mode, count, table.unpack(results))
  end
end
