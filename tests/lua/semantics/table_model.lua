-- Random sequences of table operations, against a model that only ever has string keys.
-- Each seed loads the operations anew, so that they are compiled for the tables of that seed.
-- Arguments: how many seeds, and the first.
local source = [[
local seed = ...
local function random(n)
  seed = (seed * 1103515245 + 12345) % 2147483648
  return (seed >> 8) % n
end
local function pick(list) return list[random(#list) + 1] end

local t, model, keys, count = {}, {}, {}, 0
local function name(k)
  return math.type(k) == "float" and math.tointeger(k) and "number" .. math.tointeger(k) or type(k) .. tostring(k)
end
local function same(a, b) return a == b and math.type(a) == math.type(b) end
local function expect(k, v)
  local n = name(k)
  count = count + (v ~= nil and 1 or 0) - (model[n] ~= nil and 1 or 0)
  model[n], keys[n] = v, v ~= nil and k or nil
end
local function check(k) assert(same(t[k], model[name(k)]), "a key has the wrong value") end
local function border()
  local n = #t
  assert((n == 0 or model[name(n)] ~= nil) and model[name(n + 1)] == nil, "the length is no border")
  return n
end
local function check_all()
  local seen, found = {}, 0
  for k, v in pairs(t) do
    assert(same(v, model[name(k)]) and not seen[name(k)], "pairs gives a wrong or repeated key")
    seen[name(k)], found = true, found + 1
  end
  assert(found == count, "pairs skips a key")
  assert((next(t) == nil) == (count == 0), "next is wrong about emptiness")
  for _, k in next, keys do check(k) end
  border()
end

local objects = {}
for i = 1, 40 do objects[i] = {} end
local kinds = {
  function(i) return i end,
  function(i) return i + 0.5 end,
  function(i) return i % 3 == 0 end,
  function(i) return objects[i % 40 + 1] end,
  function(i) return i % 2 == 0 and i or i / 2 end,
  function() return nil end,
}
local usual = kinds[random(4) + 1]
local function kind() return random(3) > 0 and usual or pick(kinds) end
local function size() return pick { 1, 3, 9, 20, 70, 150 } end
local low, high = 1, 0
local function start()
  return pick { 0, 1, 1, 1, low, low - 1, high, high + 1, high + 2, random(60), -random(30), 1000, math.maxinteger - 200 }
end
local function widen(a, b) low, high = math.min(a, b), math.max(a, b) end
local other_keys = {
  function(i) return "k" .. i end,
  function(i) return objects[i % 40 + 1] end,
  function(i) return i + 0.25 end,
  function(i) return i + 0.0 end,
  function(i) return i * 7919 % 1009 - 100 end,
  function(i) return ("long"):rep(11) .. i end,
  function(i) return i % 2 == 0 end,
}

local operations = {
  function() -- Upwards, perhaps in strides.
    local from, step, value = start(), pick { 1, 1, 1, 2, 3, 7 }, kind()
    local to = from + math.min(size() * step, 199)
    for k = from, to, step do t[k] = value(k) expect(k, value(k)) end
    if from < 1 << 40 then widen(from, to) end
  end,
  function() -- Downwards.
    local to, value = start(), kind()
    for k = to + size(), to, -pick { 1, 1, 2 } do t[k] = value(k) expect(k, value(k)) end
  end,
  function() -- Over what is there.
    local value = pick(kinds)
    for k = low, math.min(high, low + 300) do t[k] = value(k) expect(k, value(k)) check(k + 1) end
  end,
  function() -- A queue, which may run dry.
    local value, pushes = kind(), random(3)
    for _ = 1, size() do
      for _ = 1, pushes do high = high + 1 t[high] = value(high) expect(high, value(high)) end
      if low <= high then check(low) t[low] = nil expect(low, nil) low = low + 1 end
    end
  end,
  function() -- Both ends.
    local value = kind()
    for _ = 1, size() do
      local choice = random(4)
      if choice == 0 then low = low - 1 t[low] = value(low) expect(low, value(low))
      elseif choice == 1 then high = high + 1 t[high] = value(high) expect(high, value(high))
      elseif choice == 2 then t[low] = nil expect(low, nil) low = low + 1
      else t[high] = nil expect(high, nil) high = high - 1 end
    end
  end,
  function() -- A stack.
    local value, pushes = kind(), random(2) == 0
    for i = 1, size() do
      local n = border()
      if pushes and n < 1 << 40 then t[#t + 1] = value(i) expect(n + 1, value(i))
      elseif n > 0 then assert(same(table.remove(t), model[name(n)])) expect(n, nil) end
    end
  end,
  function() -- Out of order.
    local from, n, value = start(), size(), kind()
    for _ = 1, 2 * n do
      local k = from + random(n)
      check(k)
      t[k] = value(k) expect(k, value(k))
    end
  end,
  function() -- Other keys, which come and go.
    local key, n, value = pick(other_keys), size(), kind()
    for i = 1, 2 * n do
      local k = key(random(n))
      if t[k] and random(2) == 0 then t[k] = nil expect(k, nil) else t[k] = value(i) expect(k, value(i)) end
      check(key(random(n)))
      if i % 16 == 0 then assert((next(t) == nil) == (count == 0)) end
    end
  end,
  function() -- Literal names.
    local value = kind()
    for i = 1, 4 do
      t.x, t.y = value(i), value(i + 1) expect("x", value(i)) expect("y", value(i + 1))
      assert(same(t.k1, model.stringk1) and same(t.x, model.stringx))
    end
  end,
  function() -- Changes during a traversal, with a loop or with calls of next.
    local value, keep, before, visits = pick(kinds), pick { 0, 2, 12 }, count, 0
    local collects = random(4) == 0
    local function visit(k)
      visits = visits + 1
      local v = keep > 0 and visits % keep == 0 and value(visits) or nil
      t[k] = v expect(k, v)
      if collects and visits == before - 1 then collectgarbage() end
    end
    if random(2) == 0 then
      for k in pairs(t) do visit(k) end
    else
      local k = next(t)
      while k ~= nil do visit(k) k = next(t, k) end
    end
    assert(visits == before, "a traversal loses its way")
  end,
  function() -- Draining.
    for _ = 1, size() do
      local k = next(t)
      if k ~= nil then check(k) t[k] = nil expect(k, nil) end
    end
  end,
  function() -- Shifting.
    for i = 1, 3 do
      local n = border()
      if n > 0 and n < 400 then
        local at = random(n) + 1
        if random(2) == 0 then
          table.insert(t, at, usual(i))
          for k = n, at, -1 do expect(k + 1, model[name(k)]) end
          expect(at, usual(i))
        else
          table.remove(t, at)
          for k = at, n - 1 do expect(k, model[name(k + 1)]) end
          expect(n, nil)
        end
      end
    end
  end,
  function() -- Moving.
    local from, to, n, copy = low + random(5), low + random(9) - 2, size(), {}
    for i = 0, n - 1 do copy["at" .. i] = model[name(from + i)] end
    table.move(t, from, from + n - 1, to)
    for i = 0, n - 1 do expect(to + i, copy["at" .. i]) end
  end,
  function() -- Sorting.
    local n, sum = border(), 0
    for k = 1, n do
      if math.type(model[name(k)]) ~= "integer" then return end
      sum = sum + model[name(k)]
    end
    table.sort(t)
    for k = 1, n do assert(k == 1 or t[k - 1] <= t[k]) sum = sum - t[k] expect(k, t[k]) end
    assert(sum == 0)
  end,
  function() -- Starting over with a constructor.
    local a, b, c = kind()(1), kind()(2), kind()(3)
    model, keys, count, low, high = {}, {}, 0, 1, 3
    local choice = random(3)
    if choice == 0 then t = { a, b, c }
    elseif choice == 1 then t = { [0] = c, a, b, c } expect(0, c) low = 0
    else t = { x = a, [5] = b, table.unpack({ a, b, c }, 1, 3) } expect("x", a) expect(5, b) end
    expect(1, a) expect(2, b) expect(3, c)
  end,
}

-- A few operations meet each other more often than all would.
local chosen = { operations[1] }
for i = 2, 5 do chosen[i] = pick(operations) end
for _ = 1, 30 do
  pick(chosen)()
  if random(3) == 0 then check_all() end
end
check_all()
]]

local seeds, first = tonumber(arg[1]) or 5, tonumber(arg[2]) or 1
for seed = first, first + seeds - 1 do
  local ok, message = pcall(assert(load(source, "=operations")), seed * 7919)
  if not ok then print(seed, message) end
end
print("done")
