-- shrink.lua SEED GOOD BAD prints the least part of a generated program on which two commands differ.
local seed, good, bad = tonumber(arg[1]), arg[2], arg[3]
assert(seed and bad, "usage: shrink.lua SEED GOOD_COMMAND BAD_COMMAND")
local path = os.tmpname()

local function run(command)
  local pipe = assert(io.popen(("timeout 10 %s -e 'print(dofile(%q))' 2>&1"):format(command, path)))
  return pipe:read("a"), pipe:close()
end

local function differs(lines)
  local source = table.concat(lines, "\n")
  if not load(source) then return false end
  assert(assert(io.open(path, "w")):write(source)):close()
  local expected, succeeded = run(good)
  return succeeded and run(bad) ~= expected
end

local lines = {}
for line in dofile(arg[0]:gsub("shrink", "generate"))(seed):gmatch("[^\n]+") do lines[#lines + 1] = line end
assert(differs(lines), "the commands agree on this seed")
repeat
  local before = #lines
  for _, size in ipairs { 16, 8, 6, 5, 4, 3, 2, 1 } do
    for first = #lines - size, 1, -1 do
      local rest = table.move(lines, first + size, #lines, first, table.move(lines, 1, first - 1, 1, {}))
      if #rest < #lines and differs(rest) then lines = rest end
    end
  end
until #lines == before
os.remove(path)
print(table.concat(lines, "\n"))
