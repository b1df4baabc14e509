-- Damaged source and damaged binary chunks give errors, and forged ones are only ever source.
math.randomseed(SEED or 3)
local rounds = ROUNDS or 2000

local source = [==[
local count <const> = 0x10
local function outer(a, ...)
  local list = { a, [count] = "te\u{78}t\n", nested = [[long]], ... }
  for key, value in pairs(list) do if value == 1.5e3 then goto done end end
  ::done:: return function() repeat a = -a // 2 until a & 1 ~= 0 return a .. #list end
end
return outer(3)
]==]
local binary = string.dump(load(source)())
assert(debug.getupvalue(load(binary), 2) == "list")

local function damage(text)
  local at, removed = math.random(#text), math.random(0, 3)
  local from = math.random(#text)
  local added = math.random(2) == 1 and string.char(math.random(0, 255)) or text:sub(from, from + math.random(0, 8))
  return text:sub(1, at - 1) .. added .. text:sub(at + removed)
end

local function refusal(chunk)
  local loaded, message = load(chunk, "=damaged", "b")
  return not loaded and message
end

for length = 1, #binary - 1 do
  assert(refusal(binary:sub(1, length)) == "damaged: bad binary format (truncated chunk)")
end
for _ = 1, rounds do
  local damaged = damage(binary)
  assert(damaged:sub(1, #binary) == binary or refusal(damaged))
end
print(refusal(binary:gsub("Moonwake\2", "Moonwake\3")))
print(refusal(binary:gsub("Moonwake", "\1\128\128\128\0\1\2\133")))

local function sealed(text)
  local hash = 0xcbf29ce484222325
  for n = 1, #text do hash = (hash ~ text:byte(n)) * 0x100000001b3 end
  return text .. string.pack("<i8", hash)
end
assert(sealed(binary:sub(1, -9)) == binary)

-- Whatever loads may fail or loop, but must do so as a Lua program.
local function tally(name, make)
  local loaded, refused = 0, 0
  for _ = 1, rounds do
    local chunk, message = load(make(), "=damaged", "bt", { pairs = pairs })
    if chunk then
      local co = coroutine.create(chunk)
      debug.sethook(co, error, "", 1000)
      coroutine.resume(co)
      loaded = loaded + 1
    else
      assert(type(message) == "string")
      refused = refused + 1
    end
  end
  print(name, loaded > 0, refused > 0)
end
tally("forged", function() return sealed(damage(binary:sub(1, -9))) end)
tally("source", function() return damage(damage(source)) end)
