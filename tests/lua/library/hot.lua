-- Calls every function of the library in a hot loop, and checks that none is left out.
local calls = [==[
assert(i, 2) | collectgarbage("isrunning") | dofile(path) | pcall(error, i) | getmetatable("").__name
select(2, ipairs(list)) == list | load("return 1")() | loadfile(path)() | next(list) | pairs(list) == next
i % 100 == 0 and print(i) | rawequal(i, 5) | rawget(list, 1) | rawlen(list) | #rawset({}, 1, i)
require("math") == math | select(-1, i, 2) | #setmetatable({ i }, {}) | tonumber("1" .. i) | tostring(i)
type(i) | warn("unseen") | xpcall(error, type, i)
coroutine.close(coroutine.create(type)) | coroutine.isyieldable() | coroutine.resume(coroutine.create(type), i)
coroutine.status((coroutine.running())) | coroutine.wrap(coroutine.yield)(i)
debug.gethook() | debug.getinfo(1, "l").currentline | (debug.getlocal(1, 1)) | debug.getmetatable(i)
#debug.getregistry() | debug.getupvalue(counter, 1) | debug.getuservalue(file, 1) | debug.setcstacklimit(i)
debug.sethook() | debug.setlocal(1, 99, i) | #debug.setmetatable({}, nil) | debug.setupvalue(counter, 1, i)
debug.setuservalue(file, i) | debug.traceback("m", 99) | type(debug.upvalueid(counter, 1))
debug.upvaluejoin(counter, 1, counter, 1)
io.close(io.open(path)) | io.flush() | io.input(path) and io.read(3) | io.lines(path)() | io.type(io.output())
select(2, pcall(io.popen, "true", "invalid")) | io.tmpfile():close() | io.write("") == io.stdout
file:seek("set") and file:read(2) | file:lines()() | file:setvbuf("full") | file:write("") == file | file:flush()
math.abs(-i) | math.acos(1 / i) | math.asin(1 / i) | math.atan(i) | math.atan2(i, 2) | math.ceil(i / 3)
math.cos(i) | math.cosh(1 / i) | math.deg(i) | math.exp(1 / i) | math.floor(i / 3) | math.fmod(i, 7)
math.frexp(i) | math.ldexp(i, 2) | math.log(i) | math.log10(i) | math.max(i, 9) | math.min(i, 9.5)
math.modf(i / 3) | math.pow(i, 2) | math.rad(i) | math.randomseed(i) and math.random(99) | math.sin(i)
math.sinh(1 / i) | math.sqrt(i) | math.tan(i) | math.tanh(i) | math.tointeger(i / 2) | math.type(i) | math.ult(i, 9)
type(os.clock()) | os.date("!%S", i) | os.difftime(i, 1) | i == 150 and os.execute("exit 0") | os.getenv("=")
os.remove(os.tmpname()) | os.rename(path, path) | os.setlocale() | type(os.time()) | (pcall(os.exit, {}))
(package.loadlib("missing", "f")) | package.searchpath("missing", "?")
string.byte("abc", i % 4) | string.char(i % 256) | type(string.dump(counter)) | string.find("a1b", "%d")
string.format("%5d", i) | string.gmatch("a b", "%a")() | string.gsub("abc", ".", string.upper) | string.len(i)
string.lower("A") | string.match(i, "%d$") | string.pack("i2", i) | string.packsize("i2") | string.rep("a", i % 3)
string.reverse(i) | string.sub("abc", i % 4) | string.unpack("B", "a") | "1" + i
table.concat(list, i) | table.insert(list, i % 3 + 1, i) or table.remove(list) | #table.move(list, 1, 2, 2, { i })
table.pack(i, i).n | table.sort(list, function(a, b) return a > b end) | table.sort(list) | table.unpack(list)
utf8.char(i) | utf8.codepoint("ä") | select(2, utf8.codes("ä")) | utf8.len("ä") | utf8.offset("äb", 2)
]==]

path, list = os.tmpname(), { 1, 2, 3 }
assert(assert(io.open(path, "w")):write("return 1")):close()
file = assert(io.open(path, "r+"))
local count = 0
function counter() return count end

for call in calls:gmatch("[^|\n]+") do
  local loop = "local last for i = 1, 200 do last = table.pack(" .. call .. ") end return last"
  local results = assert(load(loop, "=loop"))()
  for n = 1, results.n do
    if math.type(results[n]) == "float" then results[n] = ("%.10g"):format(results[n]) end
  end
  print(call, table.unpack(results, 1, results.n))
end
os.remove(path)

-- `debug.debug` waits for a person.
for _, module in ipairs { "_G", "coroutine", "debug", "io", "math", "os", "package", "string", "table", "utf8" } do
  for name, value in pairs(_G[module]) do
    local full_name = module == "_G" and name or module .. "." .. name
    local is_called = calls:find("%f[%w]" .. full_name .. "%f[%W]") or name == "counter" or name == "debug"
    assert(type(value) ~= "function" or is_called, full_name)
  end
end
