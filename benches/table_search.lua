-- Searches for the sequences of table operations that are slowest, or largest, beside lua5.4.
--
--   moonwake benches/table_search.lua [TRIES [SEED]]
--
-- `LUA54` names the reference. Half of the tries are random, and the others change one of the worst
-- so far. Those are then run at ten times the size, where a cost that is not linear shows.
-- With `run SIZE STEP...` it runs one sequence, and prints its seconds and megabytes.
local USUAL_SIZE = 100000

local kinds = {
  int = "i", float = "i + 0.5", flag = "i % 3 == 0", object = "objects[i % 64 + 1]",
  mixed = "i % 2 == 0 and i or i + 0.5",
}

-- Each has `n` steps or so. It works on `t`, whose keys in use are about `low` to `high`.
local operations = {
  up = "for i = high + 1, high + n do t[i] = VALUE end high = high + n",
  down = "for i = low - 1, low - n, -1 do t[i] = VALUE end low = low - n",
  from_zero = "for i = 0, n do t[i] = VALUE end low, high = math.min(low, 0), math.max(high, n)",
  backwards = "for i = high + n, high + 1, -1 do t[i] = VALUE end high = high + n",
  stride2 = "for i = high + 2, high + n, 2 do t[i] = VALUE end high = high + n",
  stride5 = "for i = high + 5, high + n, 5 do t[i] = VALUE end high = high + n",
  shuffled = "for i = 1, n do t[high + 1 + i * 7919 % n] = VALUE end high = high + n",
  scattered = "for i = 1, n do t[i * 2654435761 % (1 << 32)] = VALUE end",
  jump = "low = high + 10 * n high = low - 1",
  overwrite = "for i = low, math.min(high, low + n) do t[i] = VALUE end",
  queue = "for i = 1, 3 * n do high = high + 1 t[high] = VALUE t[low] = nil low = low + 1 end",
  reverse_queue = "for i = 1, 3 * n do low = low - 1 t[low] = VALUE t[high] = nil high = high - 1 end",
  both_ends = "for i = 1, n // 2 do low, high = low - 1, high + 1 t[low] = VALUE t[high] = VALUE end",
  toggle_first = "for i = 1, n do t[low] = nil t[low] = VALUE t[low - 1] = VALUE t[low - 1] = nil end",
  toggle_last = "for i = 1, n do t[high + 1] = VALUE t[high + 3] = VALUE t[high + 1] = nil t[high + 3] = nil end",
  toggle_kind = "for i = 1, n do t[low] = 0.5 t[low] = 1 t[low] = VALUE end",
  pop = "for i = 1, math.min(n, high - low - 9) do t[high] = nil high = high - 1 end",
  shift = "for i = 1, math.min(n, high - low - 9) do t[low] = nil low = low + 1 end",
  thin = "for i = low, math.min(high, low + 4 * n) do if i % 50 ~= 0 then t[i] = nil end end",
  halve = "for i = low, math.min(high, low + 4 * n), 2 do t[i] = nil end",
  clear = "for k in pairs(t) do t[k] = nil end low, high = 1, 0",
  brief_ids = "for i = high + 2, high + n do t[i] = VALUE t[i - 5] = nil end high = high + n",
  names = "for i = 1, n // 2 do t['k' .. i] = VALUE end",
  brief_names = "for i = 1, n // 2 do t['b' .. i] = VALUE t['b' .. i - 9] = nil end",
  object_keys = "for i = 1, n // 2 do t[{}] = VALUE end",
  read = "for _ = 1, 3 do for i = low, low + n do if t[i] then sum = sum + 1 end end end",
  length = "for i = 1, n do sum = sum + #t % 2 t[high] = VALUE end",
  traverse = "for i = 1, 8 do t[high + 2 * i] = VALUE for _ in pairs(t) do sum = sum + 1 end end",
  peek = "for i = 1, 20 do t[high + 2] = next(t) and VALUE or nil end",
  small_tables = "for _ = 1, n // 8 do local s = {} for i = low % 3, low % 3 + 7 do s[i] = VALUE end kept[#kept + 1] = s end",
  collect = "collectgarbage()",
}

local function run(size, ...)
  local lines = { "local n, t, low, high, sum, objects, kept = ..., {}, 1, 0, 0, {}, {}", "for i = 1, 64 do objects[i] = {} end" }
  for _, step in ipairs { ... } do
    local operation, kind = step:match("(.+):(.+)")
    lines[#lines + 1] = operations[operation]:gsub("VALUE", function() return "(" .. kinds[kind] .. ")" end)
  end
  assert(load(table.concat(lines, "\n")))(math.tointeger(size))
  local status = io.open("/proc/self/status")
  print(os.clock(), status and status:read("a"):match("VmHWM:%s*(%d+)") / 1024 or collectgarbage("count") / 1024)
end

if arg[1] == "run" then return run(table.unpack(arg, 2)) end

local function sorted_keys(set)
  local keys = {}
  for key in pairs(set) do keys[#keys + 1] = key end
  table.sort(keys)
  return keys
end
local operation_names, kind_names = sorted_keys(operations), sorted_keys(kinds)
local function pick(list) return list[math.random(#list)] end
local function random_step() return pick(operation_names) .. ":" .. pick(kind_names) end

local own = -1
while arg[own - 1] do own = own - 1 end

-- A ratio counts only what exceeds a process's fixed costs, which the JIT has more of.
local function measure(steps, size)
  local figures = {}
  for i, program in ipairs { arg[own], os.getenv("LUA54") or "lua5.4" } do
    local pipe = io.popen(("ulimit -t 20; '%s' '%s' run %d %s"):format(program, arg[0], size, table.concat(steps, " ")))
    figures[i] = { pipe:read("n") or 20, pipe:read("n") or 0 }
    pipe:close()
  end
  local time, memory = figures[1][1] / (figures[2][1] + 0.05), figures[1][2] / (figures[2][2] + 15)
  -- A reference that has run out of time has not told its memory.
  if figures[2][2] == 0 then memory = 0 end
  return { steps = steps, time = time, memory = memory, badness = math.max(time, memory / 2) }
end

local tries, results = tonumber(arg[1]) or 200, {}
math.randomseed(tonumber(arg[2]) or 1)
for try = 1, tries do
  local steps = {}
  if try <= tries // 2 or try == 1 then
    for i = 1, math.random(2, 6) do steps[i] = random_step() end
  else
    steps = { table.unpack(results[math.random(math.min(6, #results))].steps) }
    steps[math.random(math.min(#steps + 1, 8))] = random_step()
  end
  results[#results + 1] = measure(steps, USUAL_SIZE)
  table.sort(results, function(a, b) return a.badness > b.badness end)
end

print("time  memory | ten times the size | steps")
for rank = 1, math.min(8, #results) do
  local usual = results[rank]
  local large = measure(usual.steps, 10 * USUAL_SIZE)
  print(("%4.2f  %6.2f | %8.2f  %8.2f | %s"):format(usual.time, usual.memory, large.time, large.memory, table.concat(usual.steps, " ")))
end
