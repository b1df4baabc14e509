-- Debian's LPeg and cjson, from the default `package.cpath`, check each other.

local lpeg, cjson = require "lpeg", require "cjson"
local P, R, S, V, C, Ct = lpeg.P, lpeg.R, lpeg.S, lpeg.V, lpeg.C, lpeg.Ct

local function list_of(item) return Ct((item * ("," * item) ^ 0) ^ -1) end
local function to_object(pairs)
  local object = {}
  for _, pair in ipairs(pairs) do object[pair[1]] = pair[2] end
  return object
end

local json = P {
  V "object" + V "list" + V "text" + (R "09" + S "-+.e") ^ 1 / tonumber + P "true" * lpeg.Cc(true),
  text = '"' * C((1 - P '"') ^ 0) * '"',
  list = "[" * list_of(V(1)) * "]",
  object = "{" * list_of(Ct(V "text" * ":" * V(1))) / to_object * "}",
}

for n = 1, 3000 do
  local text = cjson.encode { id = n, name = "item " .. n, parts = { n / 4, true, { depth = -n } } }
  for _, copy in ipairs { json:match(text), cjson.decode(text) } do
    assert(copy.id == n and copy.name == "item " .. n and copy.parts[1] == n / 4 and copy.parts[3].depth == -n)
  end
  assert(select(2, pcall(cjson.decode, text:sub(1, -2))):find("Expected comma or object end"))
  assert(select(2, pcall(lpeg.match, P(1) / error, "x")) == "x")
end
print("both work")
