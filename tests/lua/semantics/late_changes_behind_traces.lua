-- What traces assume of userdata, of whole types and of coroutines holds until it changes.
local file = io.tmpfile()
local original = getmetatable(file)
local sum = 0
debug.setmetatable(file, { __index = { weight = 1 } })
for i = 1, 4000 do
  if i == 3000 then debug.setmetatable(file, { __index = { weight = 100 } }) end
  sum = sum + file.weight
end
debug.setmetatable(file, original)
file:close()
print("userdata", sum)

sum = 0
debug.setmetatable(true, { __len = function() return 1 end })
for i = 1, 4000 do
  if i == 3000 then debug.setmetatable(true, { __len = function() return 100 end }) end
  sum = sum + #(i > 0)
end
debug.setmetatable(true, nil)
print("type", sum)

-- A recursive generator may yield, but not from inside a comparator.
local function descend(n, yields)
  if n > 0 then descend(n - 1, yields) elseif yields then coroutine.yield(1) end
end
local yielded, refused = 0, 0
local function work(i)
  descend(3, true)
  table.sort({ 2, 1 }, function(a, b) descend(3, i > 3000); return a < b end)
end
for i = 1, 4000 do
  local co = coroutine.create(work)
  repeat
    local ok, value = coroutine.resume(co, i)
    if not ok then refused = refused + 1 elseif value then yielded = yielded + 1 end
  until coroutine.status(co) == "dead"
end
print("coroutines", yielded, refused)
