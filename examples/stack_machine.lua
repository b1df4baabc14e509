-- Interprets a stack machine that adds up Collatz path lengths. The size is the last start value.
--
-- In the trace (--dump=opt): the dispatch sees too many handlers to inline them, so it is one
-- `call_unit`. Each handler is compiled by itself, with its pushes and pops inlined.
--
-- quick size: 90

local last = tonumber(arg[1]) or 3500

local Machine = {}
Machine.__index = Machine

function Machine:push(value)
  self.top = self.top + 1
  self.stack[self.top] = value
end

function Machine:pop()
  self.top = self.top - 1
  return self.stack[self.top + 1]
end

local handlers = {
  push = Machine.push,
  load = function(m, name) m:push(m.variables[name]) end,
  store = function(m, name) m.variables[name] = m:pop() end,
  add = function(m) m:push(m:pop() + m:pop()) end,
  multiply = function(m) m:push(m:pop() * m:pop()) end,
  halve = function(m) m:push(math.floor(m:pop() / 2)) end,
  parity = function(m) m:push(m:pop() % 2) end,
  jump = function(m, label) m.pc = m.labels[label] end,
  jump_if_zero = function(m, label)
    if m:pop() == 0 then
      m.pc = m.labels[label]
    end
  end,
}

local function assemble(source)
  local code, labels = {}, {}
  for word, operand in source:gmatch("([%a_]+:?) *([%w-]*)") do
    if word:sub(-1) == ":" then
      labels[word:sub(1, -2)] = #code + 1
    else
      local run = assert(handlers[word], word)
      code[#code + 1] = { run = run, operand = tonumber(operand) or operand }
    end
  end
  return code, labels
end

local function execute(source, variables)
  local code, labels = assemble(source)
  local machine = { stack = {}, top = 0, pc = 1, labels = labels, variables = variables }
  setmetatable(machine, Machine)
  local executed = 0
  while machine.pc <= #code do
    local instruction = code[machine.pc]
    machine.pc = machine.pc + 1
    instruction.run(machine, instruction.operand)
    executed = executed + 1
  end
  return executed
end

local variables = { start = last, n = 0, steps = 0 }
local executed = execute([[
  outer:
    load start; jump_if_zero done
    load start; store n
  inner:
    load n; push -1; add; jump_if_zero next
    load steps; push 1; add; store steps
    load n; parity; jump_if_zero even
    load n; push 3; multiply; push 1; add; store n
    jump inner
  even:
    load n; halve; store n
    jump inner
  next:
    load start; push -1; add; store start
    jump outer
  done:
]], variables)
print(string.format("%d Collatz steps in %d instructions", variables.steps, executed))
