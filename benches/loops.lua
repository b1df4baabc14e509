-- Hot loops. Each function does `n` iterations.

function integers(n)
  local hash = 0
  for i = 1, n do hash = (hash * 31 + i) % 1000003 end
  return hash
end

function floats(n)
  local x, y = 0.0, 0.0
  for _ = 1, n do x, y = x * x - y * y - 0.5, 2 * x * y + 0.5 end
  return x
end

local items = {}
for i = 1, 1024 do items[i] = i end

function arrays(n)
  for i = 1, n do items[i % 1024 + 1] = items[(i * 7) % 1024 + 1] + 1 end
end

function branches(n)
  local sum = 0
  for i = 1, n do
    if i % 3 == 0 then sum = sum + 1 elseif i % 5 == 0 then sum = sum - 2 else sum = sum ~ i end
  end
  return sum
end

local Point = {}
Point.__index = Point
local function point(x, y) return setmetatable({ x = x, y = y }, Point) end
function Point.__add(a, b) return point(a.x + b.x, a.y + b.y) end

function objects(n)
  local sum = point(0, 0)
  for i = 1, n do sum = sum + point(i, 1) end
  return sum.x
end

function closures(n)
  local sum = 0
  for i = 1, n do
    local function add(x) return x + i end
    sum = add(sum) & 0xffff
  end
  return sum
end

function coroutines(n)
  local sum = 0
  for value in coroutine.wrap(function() for i = 1, n do coroutine.yield(i) end end) do
    sum = sum + value
  end
  return sum
end
