-- `find` and `match` with constant and changing patterns, at every position, and conversions.
local subjects = { "", "7", "a", "ab1 c", "  x=12  ", "(a)", "\0\255", ("y"):rep(8100) .. "1" }
local patterns = {
  "%d", "^%d", "^[^%w]", "a", "^a", ")", "1 c", "", "^", "%w+", "^(%a+)", "(%d)", "()", "(%w)(=)", "%s*$",
  "^%s*(.-)%s*$", ".-%d", "^(y*)%d*$", "^[\128-\255]", "[", "(a", "%bab", "a-()b", ".*%s?c",
}
local function digest(sum, ...)
  for i = 1, select("#", ...) do
    local v = select(i, ...)
    sum = (sum * 31 + (type(v) == "string" and #v + (v:byte(-1) or 0) or tonumber(v) or v and 2 or 1)) % 1000003
  end
  return sum
end
local template = [[
  local subjects, digest, changing = ...
  local sum = 0
  for _, s in ipairs(subjects) do
    for at = #s > 99 and #s - 2 or -2, #s + 2 do
      sum = digest(sum, pcall(function() return s:find(PATTERN, at) end) and true)
      local ok, first, last = pcall(string.find, s, PATTERN, at, at % 3 == 0)
      local matched, text = pcall(string.match, s, PATTERN, at)
      sum = digest(sum, ok and first, last, matched and text)
    end
  end
  return digest(sum, (select(2, pcall(string.match, subjects[#subjects], "^(y*)" .. changing:sub(1, 0)))))]]
local shared = load((template:gsub("PATTERN", "changing")))
for _, pattern in ipairs(patterns) do
  local own = load((template:gsub("PATTERN", function() return ("%q"):format(pattern) end)))
  print(own(subjects, digest, pattern), shared(subjects, digest, pattern))
end

local values, texts = { 1, -2.5, "0x10", " 1e1 ", "z", 2^53, "" }, {}
for i = 1, 70 do
  if i == 50 then debug.setmetatable(0, { __tostring = function() return "number" end }) end
  local v = values[i % #values + 1]
  texts[i] = tostring(v) .. "/" .. (tonumber(v) or "none")
end
debug.setmetatable(0, nil)
print(table.concat(texts, " ", 43, 56))
