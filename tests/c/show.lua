-- Runs each line of a text as an expression, and prints it with its values or its error.

local function show(value)
  local kind = type(value)
  if kind == "string" then return (("%q"):format(value):gsub("[\128-\255]", function(c) return "\\" .. c:byte() end)) end
  if kind == "number" or kind == "boolean" or kind == "nil" then return tostring(value) end
  return kind
end

local function show_all(ok, ...)
  local values = table.pack(...)
  for n = 1, values.n do values[n] = show(values[n]) end
  return (ok and "" or "error ") .. table.concat(values, ", ")
end

return function(lines)
  for line in lines:gmatch("[^\n]+") do
    local chunk = load("return table.pack(" .. line .. ")", "=line") or assert(load(line .. " return { n = 0 }", "=line"))
    local ok, results = pcall(chunk)
    print(line .. "  -->  " .. (ok and show_all(ok, table.unpack(results, 1, results.n)) or show_all(ok, results)))
  end
end
