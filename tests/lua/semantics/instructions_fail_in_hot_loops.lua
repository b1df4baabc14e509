-- Instructions that fail, and are caught, while their operands keep changing.
local named = setmetatable({}, { __name = "Named" })
local values = { 1, 0, 2.5, "text", "7", true, false, print, {}, named, coroutine.create(print), n = 12 }
local operations = {
  function(a) return a.field end,
  function(a) return a:method() end,
  function(a, b) a[b] = nil return 0 end,
  function(a) local holder = { a_name_that_makes_the_message_a_long_string = a }
    return holder.a_name_that_makes_the_message_a_long_string.x end,
  function(a) return a ~= print and a(1, 2) end,
  function(a, b) return a + b end,
  function(a, b) return a // b end,
  function(a, b) return a % b end,
  function(a, b) return a & b end,
  function(a) return -a end,
  function(a) return #a end,
  function(a, b) return a < b end,
  function(a, b) return a >= b end,
  function(a, b) return a .. b end,
  function(a, b) return a .. b .. "!" end,
  function(a, b) return assert(a, b) and 0 end,
  function(a) return assert(a) and 0 end,
}
local function describe(v) return type(v) == "string" and v or type(v) end
local function handler(e) return describe(e) .. " at " .. debug.getinfo(2, "l").currentline end

for _, operation in ipairs(operations) do
  local counts, seen = {}, {}
  local function note(ok, result)
    local key = ok and "ok" or describe(result):gsub("^.-:%d+: ", "")
    if not counts[key] then seen[#seen + 1] = key end
    counts[key] = (counts[key] or 0) + 1
  end
  -- Each has a loop of its own, which inlines it.
  load [[local operation, values, note, handler = ...
    for round = 1, 576 do
      local a, b = values[round // 4 % values.n + 1], values[round // 48 + 1]
      note(pcall(operation, a, b))
      note(xpcall(operation, type, a, b))
      if round % 97 == 0 then note(xpcall(operation, handler, a, b)) end
    end]](operation, values, note, handler)
  local sum = 0
  for _, key in ipairs(seen) do
    for i = 1, #key do sum = (sum * 31 + key:byte(i) * counts[key]) % 1000003 end
  end
  print(#seen, counts.ok, sum, seen[#seen])
end

-- A type's metatable, and a table's name, come and go behind the trace.
local function get(v) return v.x end
local function add(v) return v + 1 end
local plain, last = {}, nil
for round = 1, 400 do
  if round == 100 then debug.setmetatable(nil, { __index = { x = "from nil" } }) end
  if round == 200 then debug.setmetatable(nil, nil) end
  if round == 300 then setmetatable(plain, { __name = "Late" }) end
  local now = select(2, pcall(get)) .. " | " .. select(2, pcall(add, plain))
  if now ~= last then print(round, now) end
  last = now
end

-- Open values outlast the closing of variables, also where that fails or yields.
local closed = 0
local class = { __close = function(self)
  closed = closed + 1
  if self.n % 50 == 0 then error(self.n, 0) elseif self.n % 7 == 0 then coroutine.yield() end
end }
local function leave(n, ...)
  local a <close> = setmetatable({ n = n }, class)
  local b <close> = n % 3 == 0 and setmetatable({ n = 1 }, class)
  return n, ...
end
local function total(ok, ...)
  local sum = select("#", ...)
  for i = 1, sum do sum = sum + (select(i, ...) or 0) end
  return ok and sum or -sum
end
local walk, sum = coroutine.wrap(function()
  local sum = 0
  for n = 1, 600 do sum = sum + total(pcall(leave, n, table.unpack({ 1, nil, 3, 4 }, 1, n % 5))) end
  return sum
end), nil
repeat sum = walk() until sum
print(sum, closed)

-- There may be more of them than a new coroutine's stack has room for.
local yielding = setmetatable({}, { __close = function() coroutine.yield() end })
local function keep(...) local _ <close> = yielding return ... end
local kept = 0
for n = 1, 300 do
  local co = coroutine.wrap(function() return total(true, keep(table.unpack({}, 1, n // 30 + 7))) end)
  co()
  kept = kept + co()
end
print(kept)

-- Whether a coroutine may yield, as the main one and others share a function.
local function may_yield() return coroutine.isyieldable() and 1 or 0 end
local inner, yes = coroutine.wrap(function()
  while true do coroutine.yield(may_yield() + #("x"):gsub(".", function() return ("y"):rep(may_yield()) end)) end
end), 0
for _ = 1, 300 do yes = yes + may_yield() * 1000 + inner() end
print(yes)

-- One call site whose builtin sometimes has to call back.
local shown = setmetatable({}, { __tostring = function() return "shown" end })
local replacements, length = { "-", string.upper, { b = "B" }, function() end }, 0
for round = 1, 400 do
  length = length + #("abc"):gsub("b", replacements[round // 30 % 4 + 1])
  length = length + #("%s %s"):format(round, round // 20 % 2 == 0 and shown or true)
end
print(length)

-- Builtins as the metamethods of comparisons and of a longer concatenation.
local plain = { __eq = rawequal, __lt = rawget, __le = function(a, b) return a == b end, __concat = type }
local pair, truths = { setmetatable({}, plain), setmetatable({}, plain) }, 0
for round = 1, 600 do
  local a, b = pair[1], pair[round % 2 + 1]
  a[b] = round % 7 > 2 or nil
  if round == 500 then plain.__lt, plain.__eq = math.abs, rawlen end
  local ok, is_less = pcall(function() return a < b end)
  local _, is_equal = pcall(function() return a == b end)
  truths = truths + (ok and (is_less and 1 or 10) or 100) + (is_equal == true and 1000 or 0) + #("<" .. a .. b)
end
print(truths)

-- One call site with many callees, some of which take varargs.
local callees, count = {}, 0
for n = 0, 11 do
  local params = ("a, b, c, d, "):sub(1, n % 4 * 3) .. (n % 3 > 0 and "..." or "_")
  local body = n % 3 > 0 and "select('#', ...) * 10 + (... or 0)" or "0"
  callees[n + 1] = load(("return function(%s) return (a or 5) + (c or 7) + %s end"):format(params, body))()
end
for round = 1, 2400 do
  local callee = callees[round % 12 + 1]
  count = count + callee() + callee(1, 2) + callee(1, 2, round > 2000 and 0.5 or 3, 4, 5)
end
print(count)
