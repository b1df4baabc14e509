-- Encodes and decodes a document with cjson.

local cjson = require "cjson"

local records = {}
for n = 1, 500 do
  records[n] = {
    id = n,
    name = "customer number " .. n,
    active = n % 3 == 0,
    balance = n * 1.25,
    tags = { "red", "green", "tag" .. n % 17 },
    address = { street = n .. " Long Street, in the north of the town", zip = 10000 + n },
  }
end

local total = 0
for _ = 1, tonumber(arg[1]) or 400 do
  local text = cjson.encode(records)
  total = total + #text + #cjson.decode(text)[250].tags
end
print(total)
