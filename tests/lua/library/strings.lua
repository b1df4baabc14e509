-- The string and utf8 functions, and arithmetic on strings.
local show = dofile("../show.lua")
function all(iterator) local found = {} for a, b in iterator do found[#found + 1] = { a, b } end return found end
function shown(text) return setmetatable({}, { __tostring = function() return text end }) end
show.each [==[
("hello"):sub(2, -2), ("hello"):sub(0), ("hello"):sub(-9, 9), ("hello"):sub(math.mininteger, math.mininteger)
("hello"):sub(1.5)
string.len(1.5), string.upper("é a"), ("AB\0"):lower(), ("abc"):reverse()
("abc"):byte(), ("abc"):byte(10), ("abc"):byte(-2, -1)
("x"):rep(2e6):byte(1, -1)
string.char(), string.char(0, 255)
string.char(65, 256)
("ab"):rep(3, ", "), ("ab"):rep(-1), (""):rep(5), ("abc"):rep(1, "unused"), #("xyz"):rep(1000, "-")
("x"):rep(1 << 40)
("a.b"):find(".", 1, true), ("a.b"):find("b", -1), ("a"):find("", 2), ("a"):find("", 3)
(("x"):rep(999) .. "needle"):find("needle")
("key = value"):match("^(%w+)%s*=%s*()(.-)$")
("f(a(b)c) d"):match("%b()"), ("THE (quick) fox"):find("%f[%a]%a+", 5)
("say 'hi' now"):match("(['\"])(.-)%1")
("a"):match("(")
("a"):match(")")
("a"):match("[a")
("a"):match("%")
("b"):match("a%")
("a"):match("%fa")
("a"):match("%b(")
("a"):match(("()"):rep(33))
("a"):rep(300):match(("a?"):rep(300))
all(("a=1, b=2"):gmatch("(%w)=(%w)")), all(("abc"):gmatch("b*")), all(("^a^a"):gmatch("^a", 2))
("abc"):gsub("", "-")
("abc d"):gsub("%w*", "<%0|%1|%%>")
("aaa"):gsub("^a", "b")
("aaa"):gsub("a", 5, 2)
("abc"):gsub("()(.)", "%2%1")
("abc"):gsub(".", { a = 1, b = false })
("abc"):gsub(".", setmetatable({}, { __index = function(_, key) return key:upper() end }))
("a=b c=d"):gsub("(%w)=(%w)", function(a, b) return b .. a end)
("a=b c=d"):gsub("()%w=()", function(...) return select("#", ...) .. table.concat({ ... }) end)
("a=b c=d"):gsub("(%w)(=)(%w)", function(...) return select("#", ...) .. select(3, ...) end)
("a=b"):gsub("(%w)=(%w", function() end)
("a=b"):gsub("(%w)=(%w", setmetatable({}, { __index = function(_, key) return key:upper() end }))
("abc"):gsub(".", function(c) return (c:gsub(".", function(d) return d .. d end)) end, 2)
string.gsub(123, 2, function() end)
string.gsub(123, "x", print)
("abc"):gsub(".", function() return {} end)
("abc"):gsub(".", "%2")
("abc"):gsub(".", "%")
("abc"):gsub(".", true)
("abc"):gsub(".", print, "x")
coroutine.wrap(function() return ("a"):gsub(".", coroutine.yield) end)()
("%5s|%-5s|%.2s|%s"):format("a", "b", "xyz", nil)
("%s %d %5s"):format(shown("a"), 3.0, shown(12))
("%d %s"):format(shown("a"), 1)
("%s %s"):format(shown("a"))
("%d"):format(1.5)
("%5s"):format("a\0b")
("%q"):format("a\0\0011\r\n\"\\\200")
("%q %q %q %q %q %q"):format(1, 0.5, math.mininteger, 1/0, 0/0, true)
("%q"):format({})
("%5q"):format(1)
("%y"):format(1)
("%100d"):format(1)
("%c%c"):format(72, 0), ("%p"):format(1), ("%%"):format()
string.pack(">i2 z s1", -2, "a", "bc"), string.packsize("!8 b Xi8 i3 c2")
string.unpack("<i16", ("\255"):rep(16))
string.unpack("<I9", ("\255"):rep(9))
string.pack("b", 128)
string.pack("i17", 1)
string.unpack("z", "abc")
"10" + 1, "0x10" * "2", "1e1" // 3, -"2", "7" % "4", 2 ^ "2", "1" / 2, "3" - 0.5
"a" + 1
{} + "1"
"1" * {}
-"a"
"1" // 0
"1" | 0
"a" - setmetatable({}, { __sub = function(a, b) return a .. type(b) end })
utf8.char(72, 228, 8364, 0x10ffff, 0x7fffffff), utf8.charpattern
utf8.char(-1)
utf8.codepoint("häß€", 1, -1)
utf8.codepoint("\xed\xa0\x80")
utf8.codepoint("\xed\xa0\x80", 1, 1, true)
utf8.len("häß€"), utf8.len("a\xffb")
utf8.len("a", 3)
utf8.offset("häß€", 3), utf8.offset("häß€", -1), utf8.offset("häß€", 0, 3), utf8.offset("a", 3)
utf8.offset("ä", 1, 2)
local found = {} for at, code in utf8.codes("aä€") do found[at] = code end return found
for _ in utf8.codes("a\x80") do end
]==]

-- A string that is no number leaves the operation to the other operand, whatever its type.
debug.setmetatable(0, { __mod = function() return "mine" end })
for _, text in ipairs { "x", "7", "x", "7", "0x10", "" } do print(text % 4, pcall(function() return text + 1 end)) end
debug.setmetatable(0, nil)

-- More digits than `tostring` has, on both sides of each power of ten.
for _, x in ipairs { 0.1, -1 / 3, 12.5, 7, 1e-4, 0.99999999999999989, 9.9999999999999995e-5, 123456789012345.67, 1e15, 1e16, 1e17 } do
  print(("%.16g %.17g %.19g [%24.17g]"):format(x, x, x, -x))
end

-- Tiny keys are joined in a register.
do
  local wrong, edges = 0, { 0, 9, 10, 99, 100, 999, 1000, 9999, 10000, math.maxinteger, math.mininteger }
  for x = -10001, 10001 do
    local y, between = edges[x % #edges + 1], ("\0,\255-"):sub(1, x % 5)
    for _, z in ipairs { y, -y } do
      if x .. between .. z ~= ("%d"):format(x) .. between .. ("%d"):format(z) then wrong = wrong + 1 end
    end
    if x .. "" ~= ("%d"):format(x) then wrong = wrong + 1 end
  end
  print("joined wrongly", wrong, -12 .. "," .. 0, "" .. "", 1 .. 2.0, "abc" .. "def" .. 7, "abc" .. "def" .. 78)
end
