-- The math module, with the reference's random numbers.
local show = dofile("../show.lua")
show.each [==[
math.floor(-2.5), math.ceil(-0.5), math.floor(1e100), math.floor("3.7"), math.ceil(5)
math.abs(math.mininteger), math.abs(-0.0), math.abs("-2")
math.fmod(-7, 2), math.fmod(7, -2.0), math.fmod(math.mininteger, -1), math.fmod(1, 0.0)
math.fmod(1, 0)
math.modf(-3.75)
math.modf(-1/0)
math.log(8, 2), math.log(1000, 10), math.log(81, 3), math.log(1), math.exp(0), math.log10(100)
math.sin(0), math.cos(0), math.atan(1, -1), math.atan(1), math.deg(math.pi), math.rad(90)
math.cosh(0), math.sinh(0), math.tanh(0), math.pow(2, 10), math.ldexp(3, 4), math.frexp(48)
math.min(1, 1.0, 2), math.max(1.0, 1), math.max(2^53, (1 << 53) + 1), math.max("a", "b")
math.max()
math.min(1, "2")
math.tointeger(3.0), math.tointeger(3.5), math.tointeger("4"), math.tointeger({})
math.type(1), math.type(1.0), math.type("1"), math.ult(1, -1)
math.randomseed(42)
math.random(), math.random(10), math.random(-5, 5), math.random(0), math.random(math.mininteger, math.maxinteger)
math.randomseed(1, 2)
math.random(1 << 40), math.random(3, 3), math.random()
math.random(2, 1)
math.random(1, 2, 3)
1 // 0
1 % 0
]==]
