-- Counts the ways to place queens so that none attacks another. The size is the board's width.
--
-- In the trace (--dump=opt): a loop inside a recursive function, whose three tests go either way.
-- Look for the bridges that grow from those guards and jump back to the loop.
--
-- quick size: 9

local size = tonumber(arg[1]) or 12

local function falses(count)
  local list = {}
  for index = 1, count do
    list[index] = false
  end
  return list
end

local columns, rising, falling = falses(size), falses(2 * size), falses(2 * size)
local placed, first = {}, nil

local function solutions(row)
  if row > size then
    first = first or table.concat(placed, " ")
    return 1
  end
  local count = 0
  for column = 1, size do
    local up, down = row + column, row - column + size
    if not (columns[column] or rising[up] or falling[down]) then
      placed[row] = column
      columns[column], rising[up], falling[down] = true, true, true
      count = count + solutions(row + 1)
      columns[column], rising[up], falling[down] = false, false, false
    end
  end
  return count
end

print(string.format("%d solutions for %d queens", solutions(1), size))
print("the first: " .. (first or "none"))
