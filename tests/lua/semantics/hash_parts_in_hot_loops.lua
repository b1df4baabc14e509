-- Appending beside a hash part, and walking one, while keys come and go.
local function digest(t)
  local count, sum = 0, 0
  for k, v in pairs(t) do count, sum = count + 1, sum + (math.type(k) and k or 1) * v end
  return count .. ":" .. sum
end

-- Key 0 is hashed and does not hinder the array. A key ahead of the array joins it when reached.
for _, ahead in ipairs { -5, 7, 40, 41, 1000 } do
  local t, lengths
  for round = 1, 60 do
    t, lengths = { [0] = 1 }, 0
    if round > 50 then t[ahead] = 2 end
    for i = 1, 40 do
      if t[i] == nil then t[i] = i end
      lengths = lengths + (t[#t + 1] == nil and 1 or 1000)
    end
  end
  print(ahead, lengths, digest(t))
end

-- A cleared key ahead of the array must not come back.
local t = { [0] = 0 }
for i = 1, 300 do
  t[i + 1] = -1
  t[i + 1] = nil
  t[i] = i
end
print(#t, t[301], digest(t))

-- Entries that are cleared before, during and after the walk, with the collector burying keys.
for round = 1, 4 do
  local set, keys = {}, {}
  for i = 1, 400 do
    keys[i] = i % 3 == 0 and {} or i % 3 == 1 and -i or ("key"):rep(20) .. i
    set[keys[i]] = i
  end
  for i = 1, 400, round + 1 do set[keys[i]], keys[i] = nil, false end
  collectgarbage()
  local seen = 0
  for k, v in pairs(set) do
    assert(keys[v] == k)
    seen = seen + v
    set[k] = v % 2 == 0 and v + 1 or nil
    if v % 97 == 0 then collectgarbage() end
  end
  print(seen, digest(set))
end
