-- A long array of booleans is stored compactly, until anything else comes into it.
local function text(t, n)
  local parts = {}
  for i = 1, n do parts[i] = t[i] == true and "T" or t[i] == false and "f" or tostring(t[i]) end
  return table.concat(parts)
end

local function flags(n)
  local t = {}
  for i = 1, n do t[i] = i % 3 == 0 end
  return t
end

local changes = {
  function(t) t[5] = 1 end,
  function(t) t[#t + 1] = "x" t[#t + 1] = true end,
  function(t) t[7] = nil end,
  function(t) for i = #t, 3, -1 do t[i] = nil end t[3] = 0.5 end,
  function(t) while #t > 0 do table.remove(t) end table.sort(t) t[1] = 4 end,
  function(t) table.insert(t, 2, true) table.remove(t, 9) table.move(t, 1, 10, 4) end,
  function(t) for i, v in ipairs(t) do t[i] = not v end end,
  function(t) for k, v in pairs(t) do t[k] = v and t[k % #t + 1] end end,
  function(t) local n = #t t[n + 2] = true t[n + 1] = false end,
  function(t) for i = 1, #t do t[i] = ({ true, false, t[1], 3 })[i // 12 + 1] or false end end,
  function(t) t[1], t[2], t[3] = select(3, table.unpack(t, 1, 6)) end,
  function(t) t[1] = pcall(table.sort, t) t[2] = pcall(table.concat, t) end,
  function(t) setmetatable(t, { __index = function() return "i" end, __newindex = rawset })[4] = nil end,
}
for _, change in ipairs(changes) do
  for _, n in ipairs { 16, 17, 32, 40 } do
    local first
    for _ = 1, 12 do
      local t = flags(n)
      change(t)
      first = first or text(t, n + 3)
      assert(text(t, n + 3) == first)
    end
    print(first)
  end
end
