-- Makes a program from a seed: hot loops whose types, shapes, aliases, functions and metatables change
-- late. The program returns a hash of what it computed, which is the same in any correct Lua 5.4.
--
-- So nothing may depend on the order of keys, a border among holes, an address or a NaN's sign. Each
-- simple statement is one line, and a loop's exit is in its first line, so deleting lines is safe.

local PRELUDE = [[
local hash, ids, next_id = 0, {}, 0
local function note(v)
  local kind = math.type(v) or type(v)
  if kind == "float" then v = v ~= v and 1 or string.unpack("i8", string.pack("d", v)) ~ 5
  elseif kind == "string" then v = #v + (v:byte() or 0) * 7 + (v:byte(-1) or 0) * 301
  elseif kind ~= "integer" then v = #kind + (v and 10 or 20) end
  hash = hash * 1000003 ~ v ~ hash >> 41
end
local function note_deeply(t, depth)
  if type(t) ~= "table" then return note(t) elseif ids[t] or depth == 0 then return note(ids[t]) end
  next_id = next_id + 1 ids[t] = next_id
  for _, key in ipairs { "x", "y", "z", "w", "link", 1, 2, 3, 4, 9 } do note_deeply(rawget(t, key), depth - 1) end
end
local function note_error(e) if type(e) == "string" then note(tonumber(e:match(":(%d+):"))) else note_deeply(e, 1) end end
local function int(v) return math.tointeger(v) or 3 end
local function first(...) return (...) end
local function spread(n, ...) if n & 1 == 0 then return ... end return n, ... end
local function total(...) local sum = select("#", ...) for _, v in ipairs { ... } do sum = sum + v end return sum end
local function descend(n, o) if n <= 0 then return o end return descend(n - 1, { x = o.x + n, y = o.y, link = o }) end
local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end
local A = { z = 1 } A.__index = A
local B = setmetatable({ z = 2.5 }, A) B.__index = B
local C = { __index = function(_, key) if key == "z" then return 3 end return rawget(A, key) end }
local D = { __index = B, __newindex = function(t, key, v) note(key) rawset(t, key, v) end }
function A:get(n) return self.x + n end
function A:moved(n) return setmetatable({ x = self.y, y = n }, A) end
function B:get(n) return self.y - n end
for _, class in ipairs { A, B, C, D } do
  class.__add = function(a, b) return setmetatable({ x = a.x + b.x, y = b.y }, class) end
  class.__lt = function(a, b) return a.x < b.x end
  class.__len = function(a) return int(a.y) end
  class.__call = function(a, n) return a.y * n end
  class.__close = function(a, e) note(a.x) note(e == nil) end
end
D.__eq = function(a, b) return a.x == b.x end
G1, G2 = 1, 2.5]]

local random = math.random
local function pick(choices) return choices[random(#choices)] end

-- The forms of each kind of expression. `<kind>` stands for another, and `<$kind>` for a variable.
local FORMS = {
  int = {
    leaves = { "<$int>", "<$int>", "<$index>", "<$index>", "<small>", "<edge>" },
    "(<int> + <int>)", "(<int> - <int>)", "(<int> * <int>)", "(<int> // <divisor>)", "(<int> % <divisor>)",
    "(<int> & <int>)", "(<int> ~ <int>)", "(<int> | <small>)", "(<int> << <small>)", "(<int> >> <int>)",
    "(- <int>)", "(~<int>)", "(<int> % (<int> | 1))", "(<int> // (<int> | 1))", "#<list>", "#<text>", "#<instance>",
    "int(<number>)", "math.abs(<int>)", "math.min(<int>, <int>)", "(<test> and <int> or <int>)",
    "(<text>:byte(<small>) or 0)", "select('#', spread(<int>, <any>))", "fib(<int> & 3)",
    "(<text>:find('%d') or 0)",
  },
  number = {
    leaves = { "<$number>", "<$number>", "<$object>.x", "<$object>.y", "<int>", "<float>", "G1", "G2" },
    "(<number> + <number>)", "(<number> - <number>)", "(<number> * <number>)", "(<number> / <number>)",
    "(<number> % <divisor>)", "(<number> // <divisor>)", "(- <number>)", "<int>", "<object>.x", "<object>.y",
    "(<object>.z or 0)", "(<object>.w or <number>)", "(<list>[<slot>] or 0)", "(<$list>[#<$list>] or 1)",
    "(<$map>[<key>] or 0)", "<$function>(<number>, <object>)", "<$function>(<number>, <object>, <number>)",
    "<instance>:get(<number>)", "<instance>(<number>)", "total(spread(<int>, <number>, <number>))",
    "math.max(<number>, <number>)", "math.abs(<number>)", "math.floor(<number> % 1000 // 1 == 0 and 0.5 or <float>)",
    "math.sqrt(<number>)", "(<test> and <number> or <number>)", "('1' + <number>)", "total(table.unpack(<list>))",
    "(select(-1, <number>, <number>))",
  },
  test = {
    leaves = { "(<$index> % <divisor> == 0)", "(<$index> > <late>)", "(<$index> == <late>)", "(<$number> < <$number>)" },
    "(<number> < <number>)", "(<number> <= <number>)", "(<number> == <number>)", "(<int> ~= <int>)", "(<int> >= <int>)",
    "(<object> == <object>)", "rawequal(<object>, <object>)", "(<instance> < <instance>)", "(<text> < <text>)",
    "(<text> == <text>)", "(not <test>)", "(<test> and <test>)", "(<test> or <test>)", "(<any> == <any>)",
    "(math.type(<number>) == 'float')", "(type(<any>) == 'table')", "(not <any>)", "(getmetatable(<object>) == A)",
  },
  instance = {
    leaves = { "<$instance>" },
    "setmetatable({ x = <number>, y = <number> }, <class>)", "(<instance> + <object>)", "<instance>:moved(<number>)",
    "(<test> and <instance> or <instance>)",
  },
  object = {
    leaves = { "<$object>", "<$object>", "<$instance>" },
    "({ x = <number>, y = <number> })", "({ y = <number>, x = <number>, link = <object> })", "<instance>",
    "(<object>.link or <object>)", "(<test> and <object> or <object>)", "first(<object>, <any>)",
    "descend(<int> & 3, <object>)",
  },
  list = {
    leaves = { "<$list>" },
    "({ <int>, <int>, <int> })", "({ <number>, <float> })", "({ spread(<int>, <number>) })", "({})", "<$list>",
    "(<test> and <list> or <list>)",
  },
  text = {
    leaves = { "<$text>", "('a')", "('b7')", "('')" },
    "(<text> .. <text>):sub(1, 45)", "(<text> .. <int>):sub(-9)", "<text>:sub(<small>, <small>)", "tostring(<int>)",
    "<text>:upper()", "('%d:%s'):format(<int> & 255, <text>):sub(1, 9)", "type(<any>)", "string.char(<int> & 127)",
    "(<text>:gsub('%d', function(d) note(d) end))",
  },
  any = { leaves = { "<$any>", "nil", "false" }, "<number>", "<object>", "<text>", "<test>", "<$map>[<key>]", "<object>.link" },
  key = { leaves = { "<slot>", "<text>", "'x'", "2.0", "2.5", "true" } },
  slot = { leaves = { "1", "2", "3", "(<$index> & 3)", "(<int> % 5)" } },
  small = { leaves = { "0", "1", "2", "3", "5", "(-1)", "(-2)", "64" } },
  divisor = { leaves = { "2", "3", "4", "7", "16", "(-1)", "(-3)", "37" } },
  edge = { leaves = { "100", "255", "math.maxinteger", "math.mininteger", "(1 << 53)", "0x7fffffff" } },
  float = { leaves = { "0.5", "1.0", "(-0.0)", "2.25", "1e3", "(-3.0)", "2^53" } },
  late = { leaves = { "20", "41", "60", "77", "95" } },
  class = { leaves = { "A", "A", "A", "B", "C", "D" } },
}

local SIMPLE = {
  "<$int> = <int>", "<$int> = <int>", "<$number> = <number>", "<$number> = <number>", "<$object> = <object>",
  "<$instance> = <instance>", "<$list> = <list>", "<$text> = <text>", "<$any> = <any>", "<$object>.x = <number>",
  "<$object>.y = <number>", "<$instance>.x = <number>", "<$object>.link = <object>", "<$map>[<key>] = <number>",
  "<$map>[<key>] = nil", "note(<number>)", "note(<number>)", "note(<int>)", "note(<test>)", "note(<text>)", "note(<any>)",
  "do local a, b = <number>, <number> <$number> = b <$number> = a end", "do local l = <list> l[#l] = nil end",
  "do local l = <list> if #l < 9 then l[#l + 1] = <float> end end", "table.remove(<list>)",
  "do local l, v = <list>, <number> if #l < 9 then table.insert(l, 1, v) end end",
  "do local l, k, v = <list>, <slot>, <number> if l[k] then l[k] = v end end",
  "do local n = 0 for _, v in pairs(<$map>) do n = n + int(v) end note(n) end",
  "do local l = { <int>, <int>, <int>, <int> } table.sort(l, function(a, b) return a > b end) note(l[2]) end",
}

local LATE = {
  "<$number> = <float>", "<$number> = <int>", "G1 = <number>", "G2 = <number>", "<$object>.w = <number>",
  "<$object>.w = nil", "<$object>.z = <number>", "<$object>.link = nil", "<$object> = <$object>", "<$list> = <$list>",
  "setmetatable(<$object>, <class>)", "A.z = <number>", "B.z = nil", "B.get = nil", "C.__index = B", "B.__index = A",
  "A.get = function(self, n) return n * 2 end", "<class>.__len = function() return <small> end",
  "<class>.__newindex = rawset", "first = function(a) return a end", "note_deeply(<object>, 3) ids = {}",
  "collectgarbage()", "<$any> = <object>",
}

local KINDS = { "int", "number", "number", "object", "object", "instance", "list", "text", "any" }

return function(seed)
  math.randomseed(seed)
  local lines, scope, names = { PRELUDE }, {}, 0

  local function declare(kind)
    names = names + 1
    scope[#scope + 1] = { kind = kind, name = kind:sub(1, 1) .. names }
    return scope[#scope].name
  end

  -- Prefers what was declared last. Functions see only those before them, so none recurses.
  local function variable(kind)
    local found = {}
    for _, entry in ipairs(scope) do
      if entry.kind == kind then found[#found + 1] = entry.name end
    end
    return found[math.max(random(#found), random(#found))]
  end

  local function expand(form, depth)
    return (form:gsub("<(%$?)(%l+)>", function(is_variable, kind)
      if is_variable ~= "" then return variable(kind) end
      local forms = FORMS[kind]
      if kind == "close" then return nil end
      local is_leaf = depth <= 0 or #forms == 0 or random(4) == 1
      return expand(pick(is_leaf and forms.leaves or forms), depth - 1)
    end))
  end

  local function emit(form) lines[#lines + 1] = expand(form, random(1, 3)) end

  local statement
  -- Emits some statements, and then `closing`, which still sees their variables.
  local function block(depth, opening, closing, ...)
    local outer, parameters = #scope, {}
    opening = expand(opening, 2)
    for n, kind in ipairs { ... } do parameters[n] = declare(kind) end
    lines[#lines + 1] = opening:gsub("@(%d)", function(n) return parameters[tonumber(n)] end)
    for _ = 1, random(1 + depth, 2 + depth * 3) do statement(depth - 1) end
    emit(closing)
    for n = #scope, outer + 1, -1 do scope[n] = nil end
  end

  local function define_function(depth)
    names = names + 1
    local name = "f" .. names
    local result = pick { "<number>", "<number>, ...", "total(<number>, ...)", "first(<number>)" }
    block(depth, "local function " .. name .. "(@1, @2, ...)", "return " .. result .. " end", "number", "object")
    scope[#scope + 1] = { kind = "function", name = name }
  end

  local COMPOUND = {
    function(depth) block(depth, "if <test> then", "end") end,
    function(depth) block(depth, "if <test> then", "else") block(depth, "do", "end end") end,
    function(depth) block(depth, "for @1 = 1, <int> & 3 do", "end", "index") end,
    function(depth) block(depth, "for @1 = <$index>, <$index> - 2, -1 do if @1 < -3 or @1 % 4 == 0 then break end", "end", "index") end,
    function(depth) block(depth, "for @1 = 0.5, 2, <divisor> / 3 do", "if <test> then break end end", "number") end,
    function(depth) block(depth, "for @1, @2 in ipairs(<list>) do if @1 > 3 then break end", "end", "index", "number") end,
    function(depth) block(depth, "do local n = 0 while n < 2 do n = n + 1", "end end") end,
    function(depth) block(depth, "do local @1 <close> = <instance>", "end", "constant") end,
    function(depth)
      local ending = pick { "error(<object>)", "error('raised')", "<$number> = <any> + 1", "note(<int> // (<int> & 1))" }
      block(depth, "do local ok, e = pcall(function()", "if <test> then " .. ending .. " end end) note_error(e) end")
    end,
    function(depth)
      block(depth, "for v in coroutine.wrap(function() for @1 = 1, 2 do", "coroutine.yield(<number>) end end) do note(v) end", "index")
    end,
    function(depth)
      names = names + 1
      local label = "skip" .. names
      block(depth, "do do if <test> then goto " .. label .. " end", "end ::" .. label .. ":: end")
    end,
    function(depth) define_function(math.min(depth, 1)) end,
  }

  function statement(depth)
    local choice = random(10)
    if choice <= 2 and depth > 0 then
      pick(COMPOUND)(depth)
    elseif choice == 3 then
      emit("if <$index> " .. pick { "== <late>", "== <late>", "% 37 == 36" } .. " then " .. pick(LATE) .. " end")
    elseif choice <= 5 then
      local kind = pick(KINDS)
      local value = expand("<" .. kind .. ">", 2)
      lines[#lines + 1] = "local " .. declare(kind) .. " = " .. value
    else
      emit(pick(SIMPLE))
    end
  end

  for _, initial in ipairs {
    { "index", "1" }, { "int", "1" }, { "int", "7" }, { "number", "2" }, { "number", "0.5" }, { "text", "'t'" },
    { "object", "{ x = 1, y = 2 }" }, { "object", "{ x = 1.5, y = 0 }" }, { "any", "nil" }, { "map", "{}" },
    { "instance", "setmetatable({ x = 3, y = 4 }, A)" }, { "list", "{ 1, 2, 3 }" }, { "list", "{ 0.5 }" },
    { "function", "function(n, o) return n + o.x end" },
  } do
    lines[#lines + 1] = "local " .. declare(initial[1]) .. " = " .. initial[2]
  end
  local lasting, replaced = #scope, scope[#scope].name
  for _ = 1, random(0, 2) do define_function(1) end
  for _ = 1, random(1, 2) do
    local swap = "if <$index> == <late> then " .. replaced .. " = function(n, o) return o.y - n end end "
    block(random(1, 3), "for @1 = 1, " .. random(100, 160) .. " do i1 = @1", (random(3) == 1 and swap or "") .. "end", "index")
  end
  for n = 1, lasting do lines[#lines + 1] = "note_deeply(" .. scope[n].name .. ", 4)" end
  lines[#lines + 1] = "return hash"
  return table.concat(lines, "\n")
end
