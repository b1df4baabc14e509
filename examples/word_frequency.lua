-- Ranks the words of a generated text. The size is its length in words.
--
-- In the trace (--dump=opt): `counts` has too many keys for a shape, so each update is a hash
-- lookup. This program spends its time in the library, and shows what calls with effects look like.
--
-- quick size: 10000

local length = tonumber(arg[1]) or 1200000
local SYLLABLES = { "lu", "na", "mo", "on", "wa", "ke", "ti", "de", "ra", "so", "el", "um" }

local seed = 42
local function random(bound)
  seed = seed * 16807 % 2147483647
  return seed % bound + 1
end

local words = {}
for index = 1, length do
  local word = ""
  for _ = 1, random(3) do
    -- Drawing twice favours the early syllables.
    word = word .. SYLLABLES[random(random(#SYLLABLES))]
  end
  words[index] = word
end

local counts, distinct = {}, {}
for word in table.concat(words, " "):gmatch("%a+") do
  local count = counts[word]
  if not count then
    distinct[#distinct + 1] = word
  end
  counts[word] = (count or 0) + 1
end

table.sort(distinct, function(a, b)
  if counts[a] ~= counts[b] then
    return counts[a] > counts[b]
  end
  return a < b
end)

print(string.format("%d distinct words", #distinct))
for rank = 1, math.min(8, #distinct) do
  print(string.format("%-8s%d", distinct[rank], counts[distinct[rank]]))
end
