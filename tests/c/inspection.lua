-- The debug interface, hooks, the collector, warnings and new states.

c = require "probe"
main = coroutine.running()

local first, second = "one", "two"
function get_first() return first end
function get_second() return second end

function inspected(a, b, ...)
  local sum = a + b
  return table.pack(c.getinfo(1, ...))
end

function locals(a, ...)
  local b = a * 2
  print(c.setlocal(1, 2, "changed"), c.getlocal(1, 1))
  print(c.getlocal(1, -1))
  print(c.getlocal(1, 50))
  return b
end

function hooked(n)
  n = c.add(n, 1)
  return math.abs(n)
end

function events(mask, count, ...)
  local seen = {}
  function on_event(event) seen[#seen + 1] = event end
  local thread = coroutine.create((...))
  c.sethook(thread, "report", mask, count)
  coroutine.resume(thread, select(2, ...))
  return table.concat(seen, "; ")
end

function preempted(mask, count)
  local thread = coroutine.create(function()
    local sum = 0
    for n = 1, 300 do
      sum = sum + select("#", hooked(n), c.range(n % 3))
    end
    return sum
  end)
  c.sethook(thread, "yield", mask, count)
  for slices = 0, math.huge do
    local _, sum = assert(coroutine.resume(thread))
    if sum then return sum, slices > 10 end
  end
end

busy = [[
  local sum, words = 0, {}
  for n = 1, 20000 do sum = probe.add(sum, probe.call(math.abs, -n, 1)); words[n % 50] = "word " .. n end
  return sum .. " " .. coroutine.wrap(probe.yield)("yielded", 1) .. " " .. select(2, pcall(probe.raise, "raised"))
]]

require "show" [[
c.getinfo(0)
table.unpack(inspected(1, 2))
inspected(1, 2, "f")[1] == inspected, inspected(1, 2, "fL")[2][11], inspected(1, 2, "?")[1]
(function() return inspected(1, 2) end)()[2]
c.getinfo(50), c.getinfo(-1)
c.getinfo(get_first, "f")
c.getinfo(c.counter(1, 2), "L")
t = coroutine.create(function() coroutine.yield() end) coroutine.resume(t)
c.getinfo(1, "", t)
c.traceback(t, "message", 0)
c.traceback(t, nil, 1)
c.call(function() return (c.traceback(main, "through C", 0)) end, 1):match("^.-\n.-\n.-\n.-\n.-\n")
locals(21, "extra")
c.getlocal(inspected, 2), c.getlocal(inspected, 3)
c.getupvalue(get_first, 1)
c.getupvalue(get_first, 2)
c.getupvalue(c.counter(5, 6), 2)
c.setupvalue(get_first, 1, "uno"), get_first()
c.setupvalue(get_first, 2, "left")
c.upvalueid(get_first, 1) == debug.upvalueid(get_first, 1), c.upvalueid(get_first, 2) == c.light(0)
c.upvaluejoin(get_first, 1, get_second, 1), get_first(), c.upvalueid(get_first, 1) == c.upvalueid(get_second, 1)
events(1 | 2, 0, hooked, 1)
events(4, 0, hooked, 1)
events(1 | 2, 0, c.call, hooked, 1, 1)
events(8, 50, function() for n = 1, 1000 do end end):match("^3 [^;]*")
events(4, 0, function() coroutine.wrap(hooked)(1) end)
t = coroutine.create(print) c.sethook(t, "report", 4 | 8, 7)
c.gethook(t)
debug.gethook(t)
c.sethook(t, "none", 0, 0), debug.gethook(t), c.gethook(t)
preempted(8, 7)
preempted(4, 0)
pcall(function() c.sethook(main, "fail", 8, 1000) while true do end end)
pcall(function() c.alarm(60) local n = 0 while true do n = n + 1 end end)
calls = 0 debug.sethook(function() calls = calls + 1 end, "c") c.without_hook(function() hooked(1) end) hooked(1) debug.sethook()
calls
c.gc(0), c.gc(9), c.gc(1), c.gc(9), c.gc(2), c.gc(3) > 0, c.gc(4) < 1024, c.gc(8)
c.gc(11) > 9, c.gc(10), c.gc(11), c.gc(6, 160) > 0, c.gc(6, 200), c.gc(7, 200) > 0, c.gc(7, 100), c.gc(5, 100000)
setmetatable({}, { __gc = function() print("in a finalizer", c.gc(2)) end }) c.gc(2)
c.warning("silent", true) c.warning("ly") c.setwarnf(true) c.warning("one", true) c.warning("two") warn("three", 4)
c.setwarnf(false) warn("@on") warn("dropped") c.warning("dropped")
c.allocator()
c.in_new_state("return 6 * 7")
c.in_new_state("return ('x'):rep(2)")
c.in_new_state("return tostring(_G._VERSION) .. tostring(string) .. tostring(require)", "_G")
c.in_new_state("return ('x'):rep(2) .. math.pi // 1 .. utf8.char(65) .. table.concat { 1 }", "string", "math", "utf8", "table")
c.in_new_state("return require('probe').add(1, 2) .. type(io.stdout) .. type(os.time()) .. type(package.loaded.debug)", "_G", "package", "io", "os", "debug")
c.in_new_state("x = setmetatable({}, { __gc = function() print('finalized') end }) return coroutine.wrap(type)(1)", "_G", "coroutine")
c.on_threads(busy, busy, "error('on a thread', 0)", "return probe.in_new_state('return 1')")
c.panic("return {} + 1")
]]
