-- How the collector's time grows with the live heap. For heaps of several shapes, and at two sizes
-- of which one is ten times the other, it times a full collection, and building the heap with all
-- the collections and page faults that this causes.
--
--   moonwake benches/collector.lua [objects in the smaller heap] [shape]

local small, only = math.tointeger(tonumber(arg[1] or 500000)), arg[2]

local function tree(size)
  if size == 0 then return nil end
  local left = (size - 1) // 2
  return { left = tree(left), right = tree(size - 1 - left) }
end

local function array(size)
  local items = {}
  for i = 1, size do items[i] = { id = i } end
  return items
end

local function weak(mode) return setmetatable({}, { __mode = mode }) end

local shapes = {
  { "tree", tree },
  { "list", function(size)
    local head
    for i = 1, size do head = { value = i, next = head } end
    return head
  end },
  { "array", array },
  { "hash part", function(size)
    local entries = {}
    for i = 1, size do entries[i * 7919] = { id = i } end
    return entries
  end },
  { "strings", function(size)
    local items = {}
    for i = 1, size do items[i] = "item " .. i end
    return items
  end },
  { "closures", function(size)
    local items = {}
    for i = 1, size do items[i] = function() return i end end
    return items
  end },
  { "coroutines", function(size)
    local items = {}
    for i = 1, size // 10 do
      items[i] = coroutine.wrap(function(held) coroutine.yield() return held end)
      items[i] {}
    end
    return items
  end },
  { "finalizers", function(size)
    local items, class = {}, { __gc = function() end }
    for i = 1, size do items[i] = setmetatable({}, class) end
    return items
  end },
  { "weak values", function(size)
    local strong, cache = array(size), weak "v"
    for i = 1, size do cache[i] = strong[i] end
    return { strong, cache }
  end },
  { "weak keys", function(size)
    local keys, notes = array(size // 2), weak "k"
    for i = 1, #keys do notes[keys[i]] = { of = keys[i] } end
    return { keys, notes }
  end },
  -- Each key is only reached through another's entry, and the chain zigzags through the table.
  { "ephemerons", function(size)
    local keys, links = array(size // 2), weak "k"
    for first = 1, 2 do
      for i = first, #keys - 1, 2 do links[keys[i]] = keys[i + 1] end
    end
    return { keys[1], links }
  end },
}

local function timed(action, argument)
  local started = os.clock()
  local result = action(argument)
  return os.clock() - started, result
end

-- The least of several times, for building and for one collection.
local function measure(build, size)
  local building, collecting = math.huge, math.huge
  for _ = 1, 3 do
    collectgarbage() collectgarbage()
    local seconds, heap = timed(build, size)
    building = math.min(building, seconds)
    for _ = 1, 3 do collecting = math.min(collecting, (timed(collectgarbage, "collect"))) end
    assert(heap)
  end
  return building * 1000, collecting * 1000
end

print(("%-12s %25s %25s"):format("", "full collection, ms", "building, ms"))
for _, shape in ipairs(shapes) do
  local name, build = table.unpack(shape)
  if name == (only or name) then
    local built, collected = measure(build, small)
    local built_large, collected_large = measure(build, 10 * small)
    print(("%-12s %8.1f %8.1f %6.1fx %8.1f %8.1f %6.1fx"):format(
      name, collected, collected_large, collected_large / collected, built, built_large, built_large / built))
  end
end
