-- Interprets a register machine that counts the steps of Collatz paths, with hints for the JIT.
-- The size is the last start value. With a second argument, or on another Lua, there are no hints.
--
-- In the trace (--dump=opt): no dispatch and no read of `program` is left, only the machine's own
-- loads, stores and arithmetic. docs/hints.md explains why.
--
-- quick size: 200

local has_hints, hints = pcall(require, "moonwake.hints")
if not has_hints or arg[2] then
  local function same(value) return value end
  hints = { promote = same, position = same, pure = same, freeze = same }
end

local START, N, STEPS, TEST = 1, 2, 3, 4

-- Each instruction has three words. An address is the index of the first.
local program = hints.freeze {
  "unless", START, 43,
  "copy", N, START,
  "copy", TEST, N, -- 7
  "add", TEST, -1,
  "unless", TEST, 37,
  "add", STEPS, 1,
  "if_odd", N, 28,
  "divide", N, 2,
  "jump", 0, 7,
  "multiply", N, 3, -- 28
  "add", N, 1,
  "jump", 0, 7,
  "add", START, -1, -- 37
  "jump", 0, 1,
  "halt", STEPS, 0, -- 43
}

local function run(code, registers)
  local pc = 1
  while true do
    hints.position(code, pc)
    local name, a, b = code[pc], code[pc + 1], code[pc + 2]
    pc = pc + 3
    if name == "copy" then registers[a] = registers[b]
    elseif name == "add" then registers[a] = registers[a] + b
    elseif name == "multiply" then registers[a] = registers[a] * b
    elseif name == "divide" then registers[a] = registers[a] // b
    elseif name == "jump" then pc = b
    elseif name == "unless" then
      if registers[a] == 0 then pc = b end
    elseif name == "if_odd" then
      if registers[a] % 2 == 1 then pc = b end
    else return registers[a] end
  end
end

print(run(program, { tonumber(arg[1]) or 100000, 0, 0, 0 }))
