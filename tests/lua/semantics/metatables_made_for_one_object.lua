-- Each object has a metatable of its own, whether or not compiled code has made that.
local Class, Other = {}, {}
function Class:get() return self.x end
function Other:get() return -self.x end
local function new(x) return setmetatable({ x = x }, { __index = Class }) end
local function many()
  local objects = {}
  for i = 1, 3000 do objects[i] = new(i) end
  return objects
end
local function total(objects)
  local sum = 0
  for _, object in ipairs(objects) do sum = sum + object:get() end
  return sum
end

for _, ask in ipairs { getmetatable, debug.getmetatable, function(o) return select(2, pcall(getmetatable, o)) end } do
  local objects, seen, distinct, stable = many(), {}, 0, 0
  for _, object in ipairs(objects) do
    local metatable = ask(object)
    if not seen[metatable] then seen[metatable], distinct = true, distinct + 1 end
    if metatable == getmetatable(object) and next(metatable) == "__index" then stable = stable + 1 end
  end
  print(distinct, stable, total(objects))
end

local same = 0
for i = 1, 3000 do
  local a, b = new(i), new(i)
  if getmetatable(a) == getmetatable(b) or getmetatable(a) ~= getmetatable(a) then same = same + 1 end
end
print(same)

-- Objects that become classes.
local objects = many()
for i = 2991, 3000 do
  objects[i].__index = objects[i]
  local heir, sum = setmetatable({}, objects[i]), 0
  for _ = 1, 300 do sum = sum + heir:get() + (getmetatable(objects[i]) == getmetatable(objects[i - 1]) and 1 or 0) end
  io.write(sum, " ")
end
print()

-- A table that only sometimes comes from the constructor, or that its call keeps.
local shared, kept, count = { __index = Class }, {}, 0
local function keeping(object, metatable) kept[object.x] = metatable return setmetatable(object, metatable) end
for i = 1, 3000 do
  local a = setmetatable({ x = i }, i % 2 == 0 and shared or { __index = Class })
  local b = keeping({ x = i }, { __index = Class })
  count = count + (getmetatable(a) == shared and 1 or 0) + (getmetatable(b) == kept[i] and 1000 or 0)
end
print(count)

objects = many()
collectgarbage()
getmetatable(objects[2999]).__index = Other
getmetatable(objects[3000]).__len = function() return 5 end
print(total(objects), #objects[3000], #objects[2998], total(many()))
