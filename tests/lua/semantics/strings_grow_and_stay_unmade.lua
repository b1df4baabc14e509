-- Compiled code appends to a string in place where nobody can tell, and looks up or compares strings
-- that it has not made. No program may see either.
local function digest(s)
  local sum = 0
  for i = 1, #s, 7 do sum = (sum * 31 + s:byte(i)) % 1000003 end
  return #s .. ":" .. sum
end
local function digests(list)
  local all = {}
  for i, s in ipairs(list) do all[i] = digest(s) end
  return digest(table.concat(all, " "))
end

local function page(rows)
  local html = "<table>"
  for row = 1, rows do
    local line = ""
    for column = 1, row % 90 do line = line .. "<td>" .. column * 0.5 end
    html = html .. line .. row
    if #html % 1000 == 0 or html == "" then html = html .. "!" end
  end
  return html
end
local pages = {}
for n = 1, 8 do pages[n] = page(60 * n) end
print("nested", digests(pages))

local function extend(s, n) for i = 1, n do s = s .. i end return s end
local longer = { extend(pages[1], 300), extend(pages[1], 400), pages[1] }
print("from an argument", digests(longer))

local versions, s = {}, ""
for round = 1, 40 do
  for i = 1, 60 do s = s .. i .. "," end
  versions[round] = s
end
print("kept between loops", digests(versions))

do
  local text, kept = "", {}
  local function keep(v) kept[#kept + 1] = v return "k" end
  for i = 1, 600 do
    text = text .. "abc"
    if i % 50 == 0 then text = text .. keep(text) end
    if i == 500 then text = text .. text end
  end
  print("kept by an operand", digests(kept), digest(text))
end

do
  local text, other = "", ""
  for i = 1, 600 do
    local both = other .. i
    other = both
    text = both
    text = text .. "x"
    other = (i % 100 == 0 and text or other) .. "y"
  end
  print("shared by two variables", digest(text), digest(other))
end

do
  local text = ""
  for i = 1, 3000 do
    text = text .. i
    if i % 400 == 0 then collectgarbage(i % 800 == 0 and "collect" or "step") end
  end
  print("through collections", digest(text), ({ [text] = 1 })[text:sub(1)], text:find("3000\0"), tonumber(text:sub(-4)))
end

do
  local function grown() local s = "" for _ = 1, 300 do s = s .. "abc" end return s end
  local function copies(text)
    local first, second, before = text .. "", "", 0
    second = second .. text
    for _ = 1, 200 do
      local length = #first
      first = first .. "x"
      second = second .. "y"
      if length % 97 == 0 then before = before + length end
    end
    return #first + #second + #text + before
  end
  local sum = 0
  for _ = 1, 20 do sum = sum + copies(grown()) end
  print("joined with nothing, and measured before", sum)
end

for _, size in ipairs { 3, 300 } do
  local t, text, hits, sum = {}, ("the quick brown fox jumps over the lazy dog "):rep(60), 0, 0
  for i = 1, size do t[text:sub(i, i + i % 50)] = i end
  for i = 1, #text do
    if t[text:sub(i, i + i % 50)] then hits = hits + 1 end
    if t[text:sub(i, i) .. text:sub(i + 1, i + i % 50)] then hits = hits + 1 end
    local key = text:sub(i, i + i % 3) .. (i > 2000 and "!" or "")
    t[key] = (t[key] or 0) + 1
    if i % 97 == 0 then t[text:sub(i, i + 1)] = nil end
  end
  for key, count in pairs(t) do sum = sum + #key * count end
  print("keys", size, hits, sum)
end

do
  local text, seen, counts = ("if x then y end "):rep(300), {}, { 0, 0, 0, 0 }
  local proxy = setmetatable({}, { __index = function(_, k) seen[k] = true end, __newindex = seen })
  for i = 1, #text do
    local word = text:sub(i, i + i % 5 - 1)
    local n = word == "then" and 1 or word == "" and 2 or (word .. "f" == "if") and 3 or 4
    counts[n] = counts[n] + 1
    if not proxy[word] then proxy[word .. "2"] = 1 end
  end
  local kinds = 0
  for _ in pairs(seen) do kinds = kinds + 1 end
  print("comparisons", kinds, table.unpack(counts))
end

do
  local t, sum = {}, 0
  for i = 1, 4000 do
    local key = i == 3500 and math.huge or i % 40 / 8 - 2
    t[key] = (t[key] or 0) + 1
    sum = sum + t[key] + (t[i < 3000 and 0.375 or 0 / 0] or 0)
  end
  print("float keys", sum, t[1], t[-1.5], t[math.huge])
end

-- This ends appending in place for good, so it comes last.
do
  local text, kept = "", {}
  local keeper = setmetatable({}, { __concat = function(a) kept[#kept + 1] = a return a end })
  for i = 1, 900 do text = text .. (i % 300 == 0 and keeper or "abc") end
  print("kept by a metamethod", digests(kept), digest(text))
end
