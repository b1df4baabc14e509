-- Builds and walks many short-lived trees beside a long-lived one. The size is the greatest depth.
--
-- In the trace (--dump=opt): these nodes do escape, so `build` allocates them, inline. Both
-- recursive functions are traced from their entries and call their own compiled code.
--
-- quick size: 9

local max_depth = tonumber(arg[1]) or 14

local function build(depth)
  if depth == 0 then
    return { left = false, right = false }
  end
  return { left = build(depth - 1), right = build(depth - 1) }
end

local function count(node)
  if node.left then
    return 1 + count(node.left) + count(node.right)
  end
  return 1
end

local survivor = build(max_depth)
for depth = 4, max_depth, 2 do
  local trees, nodes = math.floor(2 ^ (max_depth - depth + 4)), 0
  for _ = 1, trees do
    nodes = nodes + count(build(depth))
  end
  print(string.format("%6d trees of depth %2d: %d nodes", trees, depth, nodes))
end
print(string.format("the survivor has %d nodes", count(survivor)))
