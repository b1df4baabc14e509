-- Parses a JSON document by recursive descent. The size is the number of times.
--
-- In the trace (--dump=opt): `string.byte` is a bounds guard and a load, and the parser's small
-- methods are inlined. Each kind of value that is met grows a bridge from the dispatch in `value`.
--
-- quick size: 3

local rounds = tonumber(arg[1]) or 180

local QUOTE, BACKSLASH, COMMA, COLON, SPACE = ('"\\,: '):byte(1, -1)
local OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = ("[]{}"):byte(1, -1)
local ESCAPES = {
  b = "\b", f = "\f", n = "\n", r = "\r", t = "\t", ['"'] = '"', ["\\"] = "\\", ["/"] = "/",
}
local NULL = {}
local WORDS = { ["true"] = true, ["false"] = false, null = NULL }

local Parser = {}
Parser.__index = Parser

function Parser:fail(problem)
  error(string.format("%s at byte %d", problem, self.at), 0)
end

-- Skips spaces, and gives the next byte.
function Parser:peek()
  local byte = self.text:byte(self.at)
  while byte and byte <= SPACE do
    self.at = self.at + 1
    byte = self.text:byte(self.at)
  end
  return byte
end

function Parser:accept(byte)
  local found = self:peek() == byte
  if found then
    self.at = self.at + 1
  end
  return found
end

function Parser:expect(byte)
  if not self:accept(byte) then
    self:fail("expected " .. string.char(byte))
  end
end

-- Reads a string. It knows every escape but \u.
function Parser:string()
  self:expect(QUOTE)
  local text, start, result = self.text, self.at, ""
  while true do
    local at = self.at
    local byte = text:byte(at) or self:fail("unfinished string")
    self.at = at + 1
    if byte == QUOTE then
      return result .. text:sub(start, at - 1)
    elseif byte == BACKSLASH then
      local escaped = ESCAPES[text:sub(at + 1, at + 1)] or self:fail("unknown escape")
      result = result .. text:sub(start, at - 1) .. escaped
      start, self.at = at + 2, at + 2
    end
  end
end

function Parser:array()
  local items = {}
  if not self:accept(CLOSE_ARRAY) then
    repeat
      items[#items + 1] = self:value()
    until not self:accept(COMMA)
    self:expect(CLOSE_ARRAY)
  end
  return items
end

function Parser:object()
  local members = {}
  if not self:accept(CLOSE_OBJECT) then
    repeat
      local key = self:string()
      self:expect(COLON)
      members[key] = self:value()
    until not self:accept(COMMA)
    self:expect(CLOSE_OBJECT)
  end
  return members
end

function Parser:value()
  if self:peek() == QUOTE then
    return self:string()
  elseif self:accept(OPEN_ARRAY) then
    return self:array()
  elseif self:accept(OPEN_OBJECT) then
    return self:object()
  end
  local word = self.text:match("^[%w.+-]*", self.at)
  local value = WORDS[word]
  if value == nil then
    value = tonumber(word) or self:fail("expected a value")
  end
  self.at = self.at + #word
  return value
end

local function parse(text)
  local parser = setmetatable({ text = text, at = 1 }, Parser)
  local value = parser:value()
  if parser:peek() then
    parser:fail("expected the end")
  end
  return value
end

local RECORD = [[
  {"id": %d, "name": "part \"%d\"\n", "price": %d.25, "sold": %s,
   "sizes": [%d, 2, 3e2], "maker": {"city": "Porto", "parent": null}}]]

local records = {}
for id = 1, 150 do
  records[id] = RECORD:format(id, id * 7, id % 40, tostring(id % 3 == 0), id % 9)
end
local document = "[" .. table.concat(records, ",\n") .. "]"

local revenue, letters = 0.0, 0
for _ = 1, rounds do
  for _, part in ipairs(parse(document)) do
    letters = letters + #part.name + #part.maker.city
    if part.sold then
      revenue = revenue + part.price * part.sizes[1]
    end
  end
end
print(string.format("%d bytes, %d letters, revenue %.2f", #document * rounds, letters, revenue))
print(select(2, pcall(parse, '{"open": [1, 2}')))
