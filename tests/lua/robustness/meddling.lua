-- The debug library may break a program, but not the VM: hooks overwrite whatever they can reach.
math.randomseed(SEED or 5)
local random, getlocal, setlocal, getinfo = math.random, debug.getlocal, debug.setlocal, debug.getinfo

local victim = string.dump(function()
  local list, text = { 3, 1, 2, name = "x" }, ""
  local guard <close> = setmetatable({}, { __close = function() end })
  for i = 1, 3 do
    local function get() return i, text end
    for key, value in pairs(list) do text = text .. key .. value .. get() end
    for _, value in ipairs { get(), get() } do list[#list + 1] = #tostring(value) end
  end
  for x = 0.5, 2 do list[1] = select(2, pcall(math.max, x, 1)) end
  table.sort(list)
  table.sort(list, function(a, b) return a > b end)
  for word in text:gmatch("%a") do text = text:gsub(word, function(c) return c:upper() end, 1) end
  local co = coroutine.wrap(function(...) return coroutine.yield(...) end)
  return co(table.unpack(list)), co(), (("%s"):format(guard))
end)

local function junk()
  local choices = { false, 7, -1.5, "junk", {}, { 2.5, 0 / 0 }, type, io.stdout, coroutine.create(type) }
  return choices[random(#choices + 1)]
end

local changes = 0
local function meddle()
  if random(8) > 1 then return end
  local level = random(2, 4)
  local info = getinfo(level)
  if not info then return end
  debug.traceback()
  local number = random(-2, 16)
  local _, old = getlocal(level, number)
  tostring(old)
  local choice = random(20)
  if choice == 1 then
    collectgarbage()
  elseif choice == 2 then
    debug.setupvalue(info.func, random(3), junk())
  elseif setlocal(level, number, junk()) then
    changes = changes + 1
  end
end

local finished, failed = 0, 0
for _ = 1, ROUNDS or 1500 do
  local co = coroutine.create(load(victim))
  debug.sethook(co, meddle, ({ "c", "r", "l", "crl", "" })[random(5)], random(0, 9))
  if coroutine.resume(co) then finished = finished + 1 else failed = failed + 1 end
  debug.traceback(co)
  coroutine.close(co)
end
print(changes > 0, finished > 0, failed > 0)
