-- The debug module: levels, variables, tracebacks and hooks.
local show = dofile("../show.lua")
function locals(level)
  local found = {}
  for n = 1, 20 do
    local name, value = debug.getlocal(level + 1, n)
    if name and name:find("^%a") then found[n] = { name, value } end
  end
  return found
end
-- The events that running `f` in a coroutine gives a hook.
function events(mask, f)
  local seen, co = {}, coroutine.create(f)
  debug.sethook(co, function(event, line)
    seen[#seen + 1] = event .. " " .. tostring(line or debug.getinfo(2, "n").name)
  end, mask)
  while coroutine.resume(co) do end
  return table.concat(seen, ", ")
end
function trace(f) return select(2, coroutine.wrap(xpcall)(f, debug.traceback)) end
show.each [==[
debug.getinfo(print), debug.getinfo(1, "lSu"), debug.getinfo(100)
debug.getinfo(pcall, "SLu"), debug.getinfo(load("local a\n\nreturn a"), "L")
debug.getinfo(1, "X")
local function f() return (debug.getinfo(1, "nt")) end local t = { g = f } return f(), t.g(), t:g(), (function() return f() end)()
local info table.sort({ 1, 2 }, function() info = debug.getinfo(2, "nSlf") end) return info, info.func == table.sort
local a, b = 1, 2 local function f() return b end for k in pairs { 5 } do for i = 7, 7 do return (locals(1)) end end
local a = 1 local function f() return a end return debug.setlocal(1, 1, 5), f(), debug.setlocal(1, 99, 0)
(function(...) debug.setlocal(1, -2, "new") return ... end)(1, 2)
debug.getlocal(function(a, b) end, 2), debug.getlocal(print, 1)
debug.getlocal(50, 1)
local a = 1 local function f() return a end return debug.setupvalue(f, 1, 2), a, debug.getupvalue(f, 1)
local a, b = 1, 2 local f, g = function() return a end, function() return b end debug.upvaluejoin(f, 1, g, 1) return f(), debug.upvalueid(f, 1) == debug.upvalueid(g, 1), debug.upvalueid(f, 2)
debug.upvaluejoin(print, 1, print, 1)
debug.setmetatable(1, { __index = math }) local root = (16):sqrt() debug.setmetatable(1, nil) return root
debug.getmetatable(setmetatable({}, { __metatable = 1 })), debug.getuservalue(io.stdin, 1), debug.setuservalue(io.stdin, 1)
debug.getregistry()[2] == _G, debug.getregistry()._LOADED == package.loaded
debug.traceback({}), debug.traceback(12, 99), debug.traceback(coroutine.create(print))
trace(function() local function inner() error("deep") end inner() end)
trace(function() return (function() local x = nil + 1 end)() end)
trace(function() ("a"):gsub(".", function() table.sort({ 1, 2 }, error) end) end)
trace(function() print(setmetatable({}, { __tostring = function(t) return t.x.y end })) end)
trace(function() return setmetatable({}, { __index = function() string.rep() end }).x end)
trace(function() local function down(n) if n == 0 then error("bottom") end down(n - 1) end down(30) end)
trace(function() local x <close> = setmetatable({}, { __close = function() error("closing") end }) end)
events("cr", function() local function f() return math.abs(1) end f() coroutine.yield() pcall(type, 1) end)
events("cr", function() local function f() end return f() end)
events("cr", function() for _ in pairs { 1 } do end for _ in ipairs { 1 } do end end)
events("cr", function() table.sort({ 2, 1 }, rawequal) collectgarbage() end)
events("l", load("local n = 0\nwhile n < 2 do\nn = n + 1\nend\nfor i = 1, 2 do\nn = i\nend"))
local co = coroutine.create(print) debug.sethook(co, print, "lc", 3) return debug.gethook(co)
local co = coroutine.create(function() while true do end end) debug.sethook(co, function() error("enough") end, "", 1000) return coroutine.resume(co)
]==]
