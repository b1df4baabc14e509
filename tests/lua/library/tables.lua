-- The table functions, on plain lists and through metamethods.
local show = dofile("../show.lua")
-- Runs `f` on a proxy for `list`, and returns the list and the results.
function through(list, f, ...)
  local proxy = setmetatable({}, { __index = list, __newindex = list, __len = function() return #list end })
  return list, f(proxy, ...)
end
function plainly(list, f, ...) return list, f(list, ...) end
for _, way in ipairs { "plainly", "through" } do
  show.each((([==[
WAY({ 1, 2 }, table.insert, 3)
WAY({ 1, 2 }, table.insert, 1, "a")
WAY({ 1.5, 2.5 }, table.insert, 3, 0)
WAY({ 1, 2 }, table.insert, 4, 0)
WAY({ 1, 2 }, table.insert, 0, 0)
WAY({ 1, 2 }, table.insert, "x", 0)
WAY({}, table.insert)
WAY({}, table.insert, 1, 2, 3)
WAY({ 1, 2, 3 }, table.remove)
WAY({ 1, 2, 3 }, table.remove, 1)
WAY({ 1, 2, 3 }, table.remove, 4)
WAY({ 1, 2, 3 }, table.remove, 5)
WAY({ [0] = "zero" }, table.remove)
WAY({ "a", 2, 3.5 }, table.concat, ", ")
WAY({ "a", "b", "c" }, table.concat, 0, 2)
WAY({ "a" }, table.concat, "", 1, 2)
WAY({ "a", true }, table.concat)
WAY({ "a" }, table.concat, {})
WAY({ 1, 2, 3 }, table.unpack)
WAY({ 1, 2, 3 }, table.unpack, -1, 1)
WAY({ 1, 2, 3 }, table.unpack, 3, 2)
WAY({}, table.unpack, 1, 1e7)
WAY({}, table.unpack, math.maxinteger, math.maxinteger)
WAY({ 1, 2, 3, 4 }, table.move, 1, 3, 2)[1]
(WAY({ 1, 2, 3, 4 }, table.move, 2, 4, 1))
(WAY({ "a", "b" }, table.move, 1, 2, -1))
WAY({ 1, 2, 3 }, table.move, 2, 3, 1, { 7, 8, 9 })
WAY({}, table.move, 0, math.maxinteger, 1)
WAY({}, table.move, 1, 2, math.maxinteger)
WAY({}, table.move, 1, 2, 1, 5)
WAY({ 3, 1, 2.5, -1 }, table.sort)
WAY({ "b", "a\0b", "a", "" }, table.sort)
WAY({ 1, 2, 3, 4, 5 }, table.sort, function(a, b) return a > b end)
WAY({ 1, 2, 3, 4, 5 }, table.sort, function() return true end)
WAY({ 1, "a" }, table.sort)
WAY({ {}, {} }, table.sort)
WAY({ 2, 1 }, table.sort, 5)
WAY({ 1 }, table.sort, 5)
WAY({ 2, 1 }, table.sort, coroutine.yield)
]==]):gsub("WAY", way)))
end
show.each [==[
table.insert()
table.insert(nil, 1)
table.remove("text")
table.concat(5)
table.sort()
table.unpack()
table.unpack("abc", 1, 2)
table.move(nil, 1, 2, 3)
table.pack(), table.pack(nil, 2, nil)
table.insert(setmetatable({}, { __len = function() return "x" end }), 1)
table.sort(setmetatable({}, { __len = function() return 1 << 40 end }))
table.remove(setmetatable({}, { __index = function() return "absent" end }))
table.concat(setmetatable({ "a", nil, "c" }, { __index = function() return "-" end }))
]==]

-- Items that are equal end up where the reference puts them.
math.randomseed(1)
for size = 1, 150 do
  local list = {}
  for n = 1, size do list[n] = math.random(size // 3 + 1) * 1000 + n end
  show.try(plainly, list, table.sort, function(a, b) return a // 1000 < b // 1000 end)
end
show.digest("ties")

-- An order that adapts itself to make quicksort slow still gives a sorted list.
local size, rank, fixed, candidate = 2000, {}, 0, nil
local list = {}
for n = 1, size do list[n], rank[n] = n, size end
table.sort(list, function(a, b)
  if rank[a] == size and rank[b] == size then
    rank[a == candidate and a or b], fixed = fixed, fixed + 1
  end
  candidate = rank[a] == size and a or rank[b] == size and b or candidate
  return rank[a] < rank[b]
end)
local seen = { [list[1]] = true }
for n = 2, size do
  assert(rank[list[n - 1]] <= rank[list[n]] and not seen[list[n]])
  seen[list[n]] = true
end

local items = { 1, 2, 2.5, "a", false }
for _ = 1, show.rounds // 10 do
  local list, kinds = {}, math.random(#items)
  for _ = 1, 20 do
    local position, item = math.random(#list + 1), items[math.random(kinds)]
    local choice = math.random(4)
    if choice <= 2 then
      show.try(plainly, list, table.insert, position, item)
    elseif choice == 3 then
      show.try(plainly, list, table.remove, position)
    else
      show.try(plainly, list, table.move, math.random(#list + 1), #list, position)
    end
  end
end
show.digest("edits")
