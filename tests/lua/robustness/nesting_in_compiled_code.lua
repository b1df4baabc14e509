-- Recursion through builtins stops at the same depth however hot it is.
local depth, deepest = 0, 0
local function through(call)
  local function recurse()
    depth = depth + 1
    deepest = math.max(deepest, depth)
    call(recurse)
  end
  local depths = {}
  for _ = 1, 40 do
    depth, deepest = 0, 0
    pcall(recurse)
    depths[deepest] = true
  end
  local first = next(depths)
  return first > 150 and first < 200 and next(depths, first) == nil
end
print("pcall", through(function(f) assert(pcall(f)) end))
print("gsub", through(function(f) string.gsub("x", "x", f) end))
print("tostring", through(function(f) tostring(setmetatable({}, { __tostring = f })) end))

local function loop() assert(pcall(loop)) end
print(select(2, xpcall(loop, loop)):match("error in error handling"))
