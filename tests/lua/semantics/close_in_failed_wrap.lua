-- A wrapped coroutine that fails is closed, and its variables cannot yield meanwhile. Under a pcall they can.
local function closer(log)
  return setmetatable({}, { __close = function()
    log[#log + 1] = tostring(coroutine.isyieldable())
    log[#log + 1] = tostring((pcall(coroutine.yield, "paused")))
  end })
end
local function failing(log)
  local _ <close> = closer(log)
  error("failed", 0)
end
local counts = {}
for i = 1, 3000 do
  local log = {}
  local run = coroutine.wrap(i % 2 == 0 and failing or function() return pcall(failing, log) end)
  local ok, value = pcall(run, log)
  local line = ("%s %s %s"):format(ok, value:match("%a+$"), table.concat(log, ","))
  counts[i % 2 + 1], counts[line] = line, (counts[line] or 0) + 1
end
for _, line in ipairs(counts) do print(line, counts[line]) end
