-- A game loop beside a large heap. It prints the live megabytes, the total time, and the longest
-- frames. Enough frames run for the heap to be collected at least once, whatever its size.
--
--   moonwake benches/pauses.lua [thousands of entities]

local regions = math.tointeger(tonumber(arg[1] or 1000))
local world, seed, recent = {}, 1, {}
local function random(n) seed = seed * 16807 % 2147483647 return seed % n + 1 end
local function entity(id) return { id = id, health = 100, at = { x = id, y = 2 }, name = "e" .. id } end
for region = 1, regions do
  world[region] = {}
  for i = 1, 1000 do world[region][i] = entity(region * 1000 + i) end
end
collectgarbage()
local live = collectgarbage "count" / 1024

local times, start = {}, os.clock()
for frame = 1, 6 * regions do
  local before = os.clock()
  for k = 1, 300 do
    local region, i = world[random(regions)], random(1000)
    region[i].at = { x = region[i].at.x + 1, y = frame }
    if k % 2 == 0 then region[i] = entity(frame * 300 + k) end
  end
  local sprites = {}
  for k = 1, 1000 do sprites[k] = { k, frame } end
  recent[frame % 8 + 1] = sprites
  times[frame] = (os.clock() - before) * 1000
end
local total = os.clock() - start
table.sort(times)
print(("%.0f MB live, %.2f s in all; frames: median %.2f ms, 99.9%% under %.1f ms, worst %.1f ms"):format(
  live, total, times[math.ceil(#times / 2)], times[math.ceil(#times * 0.999)], times[#times]))
