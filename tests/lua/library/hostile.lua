-- Seeded jumbles of patterns, formats and bytes give the reference's results and errors.
local show = dofile("../show.lua")
local try, pick, jumble = show.try, show.pick, show.jumble
local function words(text)
  local list = {}
  for word in text:gmatch("%S+") do list[#list + 1] = word end
  return list
end
math.randomseed(SEED or 7)

local sane = words "a b a b . %a %d %s %W [ab] [^a] [^b] [a-c] [%d%-] * * + - - ? () (a) (.-) (b*) (%a+) %1 %b() %f[a] %f[%z] ^ $"
local wild = words "a b . % %% [ [ ] ] ^ $ - * + ? ( ) ( ) %b %f %0 %1 %2 %a %z %] \0 \200"
local letters = { "a", "a", "b", "b", "c", "1", " ", "(", ")", "]", "-", "%", "^", "\0", "\200" }
local templates = words "x %0 %1 %2 %% %"
local function matches(...)
  local found = {}
  for a, b in string.gmatch(...) do found[#found + 1] = { a, b } end
  return found
end
local function swap(a, b) return b and a ~= "a" and b .. a end
for _ = 1, show.rounds do
  local subject, pattern = jumble(letters, 10), jumble(pick { sane, sane, wild }, 6)
  try(string.find, subject, pattern, math.random(-3, 5))
  try(string.match, subject, pattern)
  try(matches, subject, pattern, math.random(3))
  try(string.gsub, subject, pattern, pick { jumble(templates, 2), swap, { a = "A", [2] = 0 } }, math.random(-1, 9))
end
show.digest("patterns")

local function float()
  local magnitude = pick { math.random(), math.random(1000) / 8, math.random(1e6) / 1000, 1, 1 - 2^-math.random(40, 53) }
  return pick { 1, -1 } * magnitude * 10.0 ^ pick { 0, 0, math.random(-6, 17), math.random(-320, 308) }
end
local function value()
  return pick { 0, -0.0, 1/0, math.random(-300, 300), math.random(0), math.mininteger, float(), float(), "12", "text", true }
end
local flags = { "-", "+", " ", "#", "0" }
local sizes = { "", "", "", "1", "8", "25", "99", "100" }
local precisions = { "", "", "", ".", ".0", ".1", ".2", ".14", ".15", ".17", ".19", ".20", ".99", ".100" }
local conversions = words "d d i u o x X c s q f f f g g G e E a A % l F n *"
for _ = 1, show.rounds do
  try(string.format, "%" .. jumble(flags, 2) .. pick(sizes) .. pick(precisions) .. pick(conversions), value())
  try(string.format, "%s %g %.14g %" .. pick(precisions) .. "f %" .. pick(precisions) .. "g", float(), float(), float(), float(), float())
end
show.digest("formats")

local options = words "< > = ! !2 !3 !16 b B h H i I i1 i3 I7 i9 I16 i17 l j J T f d n c c0 c3 s s1 s9 z x X y 9"
local bytes = { "\0", "\0", "\0\0\0\0", "\1", "a", "\127", "\128", "\191", "\194", "\224", "\237", "\244", "\252", "\255" }
for _ = 1, show.rounds do
  local format = jumble(options, 4):gsub("(c%d)9+", "%1")
  try(string.pack, format, value(), value(), value(), value())
  try(string.packsize, format)
  try(string.unpack, format, jumble(bytes, 24), math.random(-2, 3))
end
show.digest("packing")

local function codes(...)
  local found = {}
  for at, code in utf8.codes(...) do found[at] = code end
  return found
end
for _ = 1, show.rounds do
  local text = jumble({ "a", "ä", "€", utf8.char(math.random(0x7fffffff) >> math.random(0, 24)), pick(bytes) }, 5)
  local first, last, lax = math.random(-6, 6), math.random(-6, 6), math.random(2) == 1
  try(utf8.len, text, first, last, lax)
  try(utf8.codepoint, text, first, last, lax)
  try(utf8.offset, text, first, pick { last, false } or nil)
  try(codes, text, lax)
end
show.digest("utf8")
