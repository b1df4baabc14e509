-- Large chunks, whose constant fields are packed, and dumps of single functions.
local function show(value)
  if type(value) ~= "table" then return math.type(value) == "float" and ("%a"):format(value) or tostring(value) end
  local parts = {}
  for k, v in pairs(value) do parts[#parts + 1] = show(k) .. "=" .. show(v) end
  table.sort(parts)
  return "{" .. table.concat(parts, ",") .. "}"
end

local state = 1
local function random(n) state = state * 48271 % 2147483647 return state % n + 1 end
local scalars = {
  "0", "246", "247", "-1", "math.mininteger", "0x7fffffffffffffff", "-0x8000000000000000", "1.5", "-0.0", "1e308",
  "2^53", "true", "false", "''", "'a\\0b'", "K", "('x'):rep(2)", "nil", "...", "v", "(7)", "false or {1}", "not {2}",
  "'" .. ("long"):rep(20) .. "'", "[[two\nlines]]", "(function() return {3, 4} end)()",
}
local keys = { "a=", "b=", "name=", "['a']=", "[-5]=", "[100.0]=", "[0.5]=", "[true]=", "[K]=", "[v]=", "__index=" }
local function constructor(depth)
  local fields = {}
  for i = 1, random(7) - 1 do
    local value = depth > 0 and random(3) == 1 and constructor(depth - 1) or scalars[random(random(#scalars))]
    fields[i] = (random(3) == 1 and keys[random(#keys)] or "") .. value .. (random(8) == 1 and ",\n" or ",")
  end
  return "{" .. table.concat(fields) .. "}"
end

-- The same text, as a small chunk and as a large one.
local padding, differences = " --" .. ("."):rep(40000), 0
local function outcome(source)
  local chunk, lines = assert(load(source, "=data")), {}
  debug.sethook(function(_, line)
    if debug.getinfo(2, "S").source == "=data" then lines[line] = true end
  end, "l")
  local value = chunk(8, 9)
  debug.sethook()
  return show(value) .. show(lines) .. show(chunk(8, 9))
end
for _ = 1, 300 do
  local source = "local K <const>, v = 'k', 'vee' local K <const> = 'k'\nreturn " .. constructor(3)
  if outcome(source) ~= outcome(source .. padding) then differences = differences + 1 print(source) end
end
print("differences", differences)

local all = {}
for i = 1, 300 do all[i] = constructor(3) end
local source = "local K <const> = 'k' local v = 'vee' return {" .. table.concat(all, ",\n") .. "}"
print("huge", show(load(source .. padding:rep(30))(8, 9)) == show(load("return function(...) " .. source .. " end")()(8, 9)))

local numbers = {}
for i = 1, 20000 do numbers[i] = i * i % 1000 - 300 .. (i % 7000 == 0 and "\n" or "") end
local make = load("return {" .. table.concat(numbers, ",") .. "}, {{x = 1}}")
local list, first = make()
local sum = 0
for i, n in ipairs(list) do sum = sum + i * n end
first[1].x = 2
print(#list, sum, select(2, make())[1].x)

local module = assert(load([[
local SCALE <const> = 2.5
local NOTHING <const> = nil
local NAME <const> = "moon"
local count, M = 0, {}
function M.plain(a, b) return a + b end
function M
  :method
  (n, ...)
  count = (count or 0) + 1
  local function inner() return SCALE * n, NAME, NOTHING end
  return self, count, select("#", ...), inner()
end
function M.fails() error("here") end
function M.maker() return function(x) return x * SCALE end end
return M]] .. padding, "=module"))()
local function copy(f, strip)
  local dump = string.dump(f, strip)
  assert(#dump < 1000)
  local new = assert(load(dump, "copy", "b"))
  for i = 1, 255 do
    local name = debug.getupvalue(f, i)
    if not name then break end
    debug.setupvalue(new, i, name == "_ENV" and _G or nil)
  end
  return new
end
print(copy(module.plain)(3, 4), copy(module.plain, true)(5, 6))
print(copy(copy(module.method))("self", 2, nil, nil))
local info = debug.getinfo(copy(module.method), "Su")
print(info.source, info.linedefined, info.lastlinedefined, info.nups, info.nparams, info.isvararg)
print(pcall(copy(module.fails)))
print(copy(copy(module.maker)())(4))
