-- Multiplies two square matrices of floats. The size is their width.
--
-- In the trace (--dump=opt): the rows hold only floats, so their items are loaded without a tag
-- check. Both rows' storage is found before the innermost loop, which keeps only bounds guards.
--
-- quick size: 75

local size = tonumber(arg[1]) or 340

local function matrix(entry)
  local rows = {}
  for i = 1, size do
    local row = {}
    for j = 1, size do
      row[j] = entry(i, j)
    end
    rows[i] = row
  end
  return rows
end

local function multiply(a, b)
  local columns = matrix(function(i, j) return b[j][i] end)
  return matrix(function(i, j)
    local row, column, sum = a[i], columns[j], 0.0
    for k = 1, size do
      sum = sum + row[k] * column[k]
    end
    return sum
  end)
end

local product = multiply(
  matrix(function(i, j) return 1 / (i + j - 1) end),
  matrix(function(i, j) return (i * j % 11) / 4 end)
)
local diagonal = 0.0
for i = 1, size do
  diagonal = diagonal + product[i][i]
end
print(string.format("sum of the diagonal: %.9f", diagonal))
