-- The debug library may take a reference to a string that compiled code appends to.
local kept = {}
local function peek() kept[#kept + 1] = select(2, debug.getlocal(2, 1)) end
local function build()
  local text = ""
  for i = 1, 3000 do
    text = text .. "abc"
    if i > 2000 and i % 100 == 0 then peek() end
  end
  return text
end
print(#build())
for _, text in ipairs(kept) do print(#text) end
