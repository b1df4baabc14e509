-- Draws the Mandelbrot set. The size is the width of the grid that is sampled.
--
-- In the trace (--dump=opt): the innermost loop is only float arithmetic, an integer counter and
-- two guards. It has no tag checks and touches no memory.
--
-- quick size: 100

local size = tonumber(arg[1]) or 800
local LIMIT, COLUMNS, ROWS = 100, 64, 24
local SHADES = " .:-=+*#%@"

local function escape_time(cr, ci)
  local zr, zi = 0.0, 0.0
  for count = 0, LIMIT - 1 do
    local rr, ii = zr * zr, zi * zi
    if rr + ii > 4.0 then
      return count
    end
    zr, zi = rr - ii + cr, 2.0 * zr * zi + ci
  end
  return LIMIT
end

local function sample(u, v)
  return escape_time(2.8 * u - 2.1, 2.4 * v - 1.2)
end

for row = 0, ROWS do
  local line = {}
  for column = 1, COLUMNS do
    local count = sample(column / COLUMNS, row / ROWS)
    local shade = math.floor(math.sqrt(count / LIMIT) * (#SHADES - 1)) + 1
    line[column] = SHADES:sub(shade, shade)
  end
  print(table.concat(line))
end

local inside, iterations = 0, 0
for y = 0, size - 1 do
  for x = 0, size - 1 do
    local count = sample(x / size, y / size)
    iterations = iterations + count
    if count == LIMIT then
      inside = inside + 1
    end
  end
end
print(string.format("%d of %d points inside, %d iterations", inside, size * size, iterations))
