-- Whatever a lookup through classes has relied on changes, one thing at a time, between calls.
local function class(parent)
  local c = setmetatable({}, { __index = parent })
  c.__index = c
  return c
end
local function constant(n) return function() return n end end
local function widened(t) for i = 1, 40 do t["name" .. i] = i end return t end

for _, prepare in ipairs { function(t) return t end, widened } do
  local Base, Other = prepare {}, { get = constant(7) }
  local Middle = prepare(class(Base))
  local Leaf = class(Middle)
  Base.get = constant(1)
  local objects = { setmetatable({}, Leaf), setmetatable({ x = 1 }, Leaf), setmetatable(prepare { y = 1 }, Leaf) }
  local changes = {
    function() end,
    function() Base.get = constant(2) end,
    function() Middle.get = constant(3) end,
    function() rawset(Leaf, "get", constant(4)) end,
    function() objects[2].get = constant(50) end,
    function() Leaf.get, objects[2].get = nil, nil end,
    function() Middle.get = nil end,
    function() getmetatable(Middle).__index = Other end,
    function() setmetatable(Leaf, { __index = Base }) end,
    function() for i = 1, 300 do Base.get = constant(i) end end,
    function() Base.get = constant(8) collectgarbage() end,
    function() Leaf.__index = function() return constant(9) end end,
    function() Leaf.__index = Other end,
    function() setmetatable(objects[1], prepare { __index = Base }) end,
    function() Other.get = nil end,
  }
  local sums = {}
  for _, change in ipairs(changes) do
    change()
    local sum = 0
    for i = 1, 90 do
      local o = objects[i % 3 + 1]
      sum = sum + (o.get and o:get() or 0)
    end
    sums[#sums + 1] = sum // 30
  end
  print(table.concat(sums, " "))
end

-- `select` of `...` gives the same with and without a copy.
local function pick(n, ...) local ok, v = pcall(function(...) return (select(n, ...)) end, ...) return ok and v end
print(pick(1), pick(2, "a", "b"), pick(3, "a", "b"), pick(-1, "a", "b"), pick(-3, "a", "b"), pick(0, "a"))
print(pick("#"), pick("#", nil, nil), pick(2.0, "a", "b"), pick("2", "a", "b"), pick(math.mininteger, "a"), pick(math.maxinteger, "a"))

-- An anchored pattern may fail on its first bytes, unless they are optional or it is malformed there.
for _, pattern in ipairs { "^ab", "^ax", "^ax?b", "^ax*b", "^ax-b", "^ax+b", "^a)", "^x)", "^abc$", "^abcd", "^", "b^", "abcabc" } do
  print(pattern, pcall(string.find, "abc", pattern))
end
local long = ("0123456789"):rep(7)
print((long .. "x"):match(long .. "(.)") , (long:sub(1, -2) .. "yx"):match("^" .. long .. "."))
