-- A function of a large chunk gets its code when it is first needed. No way to need it may show that.

local PAD = "--[[" .. (" "):rep(120) .. "]] "

-- Each result is a function that has never been called.
local function fresh(params, body)
  local source = "local up, fixed = 1, 2\nlocal folded <const> = 'c'\n"
    .. "return function(" .. params .. ") " .. PAD .. body .. "\nend, function(n) up = n end\n"
  return assert(load(source .. PAD:rep(12), "=module"))()
end

local function sum() return (fresh("a, b", "local c, d, e = a, b or 0, up return c + d + e")) end
local function tail(f) return f(1, 2) end

print(sum()(1, 2), tail(sum()), pcall(sum(), 1))
print(coroutine.wrap(sum())(3, 4), xpcall(error, fresh("e", "return e .. folded"), "x"))
print(fresh("...", "return select('#', ...), ...")(1, nil, 3))
print(setmetatable({}, { __index = fresh("_, k", "return k .. fixed") }).key)
print(setmetatable({}, { __call = fresh("_, k", "return k") })(7))
print(("abc"):gsub(".", (fresh("c", "return c:upper()"))))
local list = { 1, 3, 2 }
table.sort(list, (fresh("a, b", "return a > b")))
print(table.unpack(list))
setmetatable({}, { __gc = fresh("", "print('finalized', up)") })
collectgarbage()

print(pcall((fresh("t", "\n\nreturn t.x.y")), {}))
print(pcall((fresh("", "return fixed.x"))))
local info = debug.getinfo(fresh("a, b", "\nlocal c = a\n\nreturn c, up"), "SLu")
local lines = {}
for line in pairs(info.activelines) do lines[#lines + 1] = line end
table.sort(lines)
print(info.linedefined, info.lastlinedefined, info.nups, info.nparams, table.concat(lines, " "))
print(debug.getlocal(sum(), 2), debug.getupvalue(sum(), 1))
print(load(string.dump((fresh("a", "return a .. folded"))))("b"))
local hooked, events = sum(), {}
debug.sethook(function(event) events[#events + 1] = event end, "cr")
hooked(1)
debug.sethook()
print(table.concat(events, " "))

-- A variable that only another function assigns is no constant.
local read, write = fresh("", "return function() " .. PAD .. "return up + fixed end")
local inner, total = read(), 0
for i = 1, 3000 do
  if i % 500 == 0 then write(i) end
  total = total + inner()
end
print(total)

-- Compiled code meets new functions: at one call, at a tail call, and in new coroutines.
for _, call in ipairs { function(f) return 1 + f(1) end, tail, function(f) return coroutine.wrap(f)(1) end } do
  local functions = {}
  for i = 1, 60 do functions[i] = i % 7 == 0 and fresh("...", "return (...)") or sum() end
  total = 0
  for i = 1, 30000 do total = total + call(functions[1 + i % (1 + i // 510)]) end
  print(total)
end

-- Errors in bodies are still found by `load`.
for _, body in ipairs { "x = = 1", "goto nowhere", "break", "folded = 1", "return ...", "f(" .. ("a, "):rep(260) .. "a)" } do
  print((select(2, pcall(fresh, "a", body)):match("module:.*"):gsub(" near.*", "")))
end
