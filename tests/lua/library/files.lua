-- The io and os modules.
local show = dofile("../show.lua")
path = os.tmpname()
function holding(text)
  assert(assert(io.open(path, "w")):write(text)):close()
  return assert(io.open(path))
end
function all(...) local found = {} for a, b in ... do found[#found + 1] = { a, b } end return found end
show.each [==[
holding("one\ntwo\r\n\nrest"):read("l", "L", "l", 2, 0, "a", "a", 0, "l")
holding("a\0b\n"):read()
#holding(("x"):rep(100000) .. "\n"):read("L"), #holding(("x"):rep(100000)):read(70000)
holding(" 12 0x1F -.5e1 1e+ 7"):read("n", "*n", "n", "n", "n")
holding(("1"):rep(300)):read("n")
holding(""):read("x")
holding(""):read({})
holding("text"):write("more")
holding("abcdef"):seek("end"), holding("abcdef"):seek("set", 2), holding(""):seek("set", -1)
holding(""):seek("middle")
holding(""):setvbuf("no"), holding(""):flush()
all(holding("a\nb"):lines()), all(io.lines(path, 1, "L"))
local lines = io.lines(path) all(lines) lines()
local _, _, _, file = io.lines(path) for _ in file.read, file, nil, file do break end return io.type(file)
local file = holding("") file:close() return io.type(file), tostring(file), pcall(file.read, file)
io.type(io.stdout), io.type(5), getmetatable(io.stdout).__name
io.stdout:close()
io.write(1, " ", 2.5, " ", 3.0, "\n") == io.stdout
io.write({})
io.open("missing/file")
io.open(path, "rw")
io.lines("missing/file")
io.input("missing/file")
io.open("."):read(1)
io.output(path) io.write("kept") io.close() return pcall(io.write, "lost")
io.output(io.stdout) io.input(path) return io.read("a"), io.read()
local file = io.tmpfile() file:write("temporary") file:seek("set") return file:read(4)
local pipe = io.popen("echo piped; exit 3") return pipe:read("a"), pipe:close()
io.popen("true", "x")
os.execute(), os.execute("exit 0")
os.execute("kill -9 $$")
holding("\239\187\191#!/bin/lua\r\nerror('second line')"):close() return select(2, pcall(dofile, path)):match(":.*")
holding("return coroutine.yield(1), 2"):close() local co = coroutine.wrap(dofile) return co(path), co(5)
for _ = 1, 5000 do assert(io.open(path)) if _ % 500 == 0 then collectgarbage() end end
os.rename(path, path .. ".moved"), os.remove(path .. ".moved"), os.remove("missing/file")
os.getenv("A VARIABLE THAT IS NOT SET")
os.date("!%Y-%m-%d %H:%M:%S %% %Ey", 86400 * 365), os.date("!*t", 1e9)
os.date("%Q")
os.date("*t", 1 << 60)
local date = { year = 2001, month = 14, day = -3 } os.time(date) date.isdst = nil return date
os.time(setmetatable({ day = 2 }, { __index = { year = 2000, month = 1 } })) - os.time { year = 2000, month = 1, day = 1 }
os.time { year = 2000 }
os.time { year = 2000, month = 1.5, day = 1 }
os.time { year = 1 << 40, month = 1, day = 1 }
os.time(os.date("*t", 123456789)), os.difftime(5, 3), math.type(os.clock())
os.setlocale(), os.setlocale("C", "time"), os.setlocale("no such locale")
]==]
