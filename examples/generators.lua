-- Chains coroutines into a pipeline of generators. The size is how many numbers enter it.
--
-- In the trace (--dump=opt): all four coroutines are inlined into the last loop. A resume is a call
-- of `resume_at` that fetches a frame's values, and a yield is one of `store_frames`.
--
-- quick size: 15000

local count = tonumber(arg[1]) or 1500000
local wrap, yield = coroutine.wrap, coroutine.yield

local function range(last)
  return wrap(function()
    for n = 1, last do
      yield(n)
    end
  end)
end

local function filter(keep, source)
  return wrap(function()
    for value in source do
      if keep(value) then
        yield(value)
      end
    end
  end)
end

local function map(transform, source)
  return wrap(function()
    for value in source do
      yield(transform(value))
    end
  end)
end

-- Yields each value together with the one before it.
local function neighbours(source)
  return wrap(function()
    local previous = source()
    if previous ~= nil then
      for value in source do
        yield(previous, value)
        previous = value
      end
    end
  end)
end

local function is_kept(n) return n % 3 ~= 0 end
local function scramble(n) return n * 7919 % 10007 end

local rises, distance = 0, 0
for previous, value in neighbours(map(scramble, filter(is_kept, range(count)))) do
  distance = distance + math.abs(value - previous)
  if value > previous then
    rises = rises + 1
  end
end
print(string.format("%d rises, total distance %d", rises, distance))
