-- What the library's tests share: printing values and outcomes in a way that any Lua repeats.
local function text(value)
  if type(value) == "string" then
    return '"' .. value:gsub("0x%x%x%x%x%x%x%x+$", "ADDRESS"):gsub("[^ -~]", function(c) return "\\" .. c:byte() end) .. '"'
  elseif type(value) == "table" then
    local parts = {}
    for key, item in next, value do parts[#parts + 1] = text(key) .. "=" .. text(item) end
    table.sort(parts)
    return "{" .. table.concat(parts, " ") .. "}"
  elseif value ~= value then
    return "nan"
  end
  return (tonumber(value) or type(value) == "boolean") and tostring(value) or type(value)
end

local function outcome(ok, ...)
  local parts = table.pack(...)
  for n = 1, parts.n do parts[n] = text(parts[n]) end
  return (ok and "" or "error ") .. table.concat(parts, ", ")
end

-- Runs each line, as an expression if it is one, and prints it with its outcome.
local function each(lines)
  for line in lines:gmatch("%S[^\n]*") do
    local chunk = load("return " .. line, "=line") or assert(load(line, "=line"))
    print(line .. "  -->  " .. outcome(pcall(chunk)))
  end
end

-- Prints a hash of very many outcomes. With VERBOSE set it prints them all, to find a difference.
local hash, count = 0, 0
local function try(f, ...)
  local result = outcome(pcall(f, ...))
  if VERBOSE then print(outcome(true, ...) .. "  -->  " .. result) end
  for n = 1, #result do hash = hash * 1099511628211 ~ result:byte(n) end
  count = count + 1
end

local function digest(name)
  print(name, count, hash)
  hash, count = 0, 0
end

local function pick(choices) return choices[math.random(#choices)] end

local function jumble(pieces, most)
  local parts = {}
  for n = 1, math.random(0, most) do parts[n] = pick(pieces) end
  return table.concat(parts)
end

return { each = each, try = try, digest = digest, pick = pick, jumble = jumble, rounds = ROUNDS or 3000 }
