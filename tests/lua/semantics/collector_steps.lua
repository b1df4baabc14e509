-- Major collections in small steps, while hot loops move objects about in long tables.
collectgarbage "incremental"
local N, seed = 600, 1
local function random(n) seed = seed * 48271 % 2147483647 return seed % n + 1 end
local function node(id) return { id = id, name = "n" .. id % 700, box = { id } } end
local function check(n) assert(n.name == "n" .. n.id % 700 and n.box[1] == n.id) return n.id end

local list, map, queue, words = {}, {}, {}, {}
local notes, cache = setmetatable({}, { __mode = "k" }), setmetatable({}, { __mode = "v" })
for i = 1, N do list[i], map["k" .. i], queue[i], words[i] = node(i), node(-i), node(i), ("w"):rep(41) .. i end
local keeper = coroutine.wrap(function(held)
  while true do held = coroutine.yield(held) end
end)
local finalized, made, cycles, sum = 0, 0, 0, 0
local Handle = { __gc = function(self) check(self[1]) finalized = finalized + 1 end }

for round = 1, 400 do
  for _ = 1, 20 do
    local i, key = random(N), "k" .. random(N)
    list[i], map[key] = map[key], list[i]
    list[random(N)] = keeper(node(round * 100 + i))
    notes[list[i]], cache[i] = node(i), list[i]
    local old = list[random(N)]
    old["extra" .. round % 5] = round
    sum = sum + check(old) + check(map[key])
  end
  queue[N + 1] = node(round)
  sum = sum + check(table.remove(queue, 1))
  words[random(N)] = ("w"):rep(41) .. round
  if round % 40 == 0 then table.sort(words) end
  setmetatable({ node(round) }, Handle)
  made = made + 1
  if collectgarbage "step" then cycles = cycles + 1 end
end

for key, note in pairs(notes) do check(key) check(note) end
for _, value in pairs(cache) do check(value) end
for i = 1, N do sum = sum + check(list[i]) + check(map["k" .. i]) + check(queue[i]) + #words[i]:match "^w+(%d+)$" end
collectgarbage()
print(sum, cycles > 3, finalized == made)
