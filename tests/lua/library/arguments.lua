-- The functions without side effects, given arguments of any kind, do what the reference's do.
local show = dofile("../show.lua")
local function value()
  return show.pick {
    0, 1, 2, -1, 3.0, 2.5, 1e100, math.maxinteger, math.mininteger, "", "2", "b", "x y", true,
    {}, { 3, 1, 2 }, { "a", "b" }, function() return false end,
  }
end
local functions = {}
for name in ([[
  assert rawequal rawget rawlen rawset select tonumber type ipairs setmetatable
  string.byte string.char string.find string.format string.gsub string.len string.lower string.match
  string.reverse string.sub string.upper string.unpack table.concat table.insert table.pack table.remove
  table.sort table.unpack math.abs math.ceil math.floor math.frexp math.log math.max
  math.min math.modf math.sqrt math.tointeger math.type math.ult utf8.char utf8.codepoint utf8.len
  utf8.offset io.type coroutine.status coroutine.isyieldable debug.getupvalue
]]):gmatch("%S+") do
  functions[#functions + 1] = { name, load("return " .. name)() }
end
math.randomseed(SEED or 11)
for _, entry in ipairs(functions) do
  for _ = 1, show.rounds // 30 do
    local arguments, count = {}, math.random(0, 4)
    for n = 1, count do arguments[n] = math.random(8) > 1 and value() or nil end
    show.try(entry[2], table.unpack(arguments, 1, count))
  end
  show.digest(entry[1])
end
