-- The table functions for lists with metamethods, and sorting.

function size(list) return (check_length(#list)) end

function body_table_insert(list, ...)
  check_list(list, 1, "__index", "__newindex", "__len")
  local last = size(list)
  local position, value = insertion(last, ...)
  if position ~= last + 1 then
    for from = last, position, -1 do list[from + 1] = list[from] end
  end
  list[position] = value
end

function body_table_remove(list, position)
  check_list(list, 1, "__index", "__newindex", "__len")
  local last = size(list)
  position = removal(last, position)
  local removed = list[position]
  while position < last do
    list[position] = list[position + 1]
    position = position + 1
  end
  list[position] = nil
  return removed
end

function body_table_concat(list, separator, first, last)
  check_list(list, 1, "__index", "__len")
  separator, first, last = concatenation(size(list), separator, first, last)
  local pieces = {}
  for index = first, last do pieces[#pieces + 1] = check_piece(list[index], index) end
  return (join_pieces(pieces, separator))
end

function body_table_unpack(list, first, last)
  local stay <close> = nil
  if last == nil then last = size(list) end
  local items, start, count = {}, unpacking(nil, first, last)
  for n = 1, count do items[n] = list[start + n - 1] end
  return spread(items, count)
end

function body_table_move(...)
  local source, from, count, to, target, overlaps = movement(...)
  if overlaps and source == target then
    for n = count - 1, 0, -1 do target[to + n] = source[from + n] end
  else
    for n = 0, count - 1 do target[to + n] = source[from + n] end
  end
  return target
end

function ascending(a, b) return a < b end

function heapsort(list, less, before, count)
  local root = count // 2
  while count > 1 do
    if root == 0 then
      list[before + 1], list[before + count] = list[before + count], list[before + 1]
      root, count = 1, count - 1
    end
    local parent, child = root, root * 2
    while child <= count do
      if child < count and less(list[before + child], list[before + child + 1]) then
        child = child + 1
      end
      local upper, lower = list[before + parent], list[before + child]
      if not less(upper, lower) then break end
      list[before + parent], list[before + child] = lower, upper
      parent, child = child, child * 2
    end
    root = root - 1
  end
end

-- Sorts up to three items. Of more, it puts one in its final place, with none greater before it
-- and none less after it, and returns that place.
function split(list, less, low, high)
  local first, last = list[low], list[high]
  if less(last, first) then
    first, last = last, first
    list[low], list[high] = first, last
  end
  if high - low == 1 then return nil end
  local middle = (low + high) >> 1
  local pivot = list[middle]
  if less(pivot, first) then
    list[middle], list[low], pivot = first, pivot, first
  elseif less(last, pivot) then
    list[middle], list[high], pivot = last, pivot, last
  end
  if high - low == 2 then return nil end
  local up, down, parked = low, high - 1, high - 1
  list[middle], list[parked] = list[parked], pivot
  while true do
    up, down = up + 1, down - 1
    while less(list[up], pivot) do
      if up == parked then fail("invalid order function for sorting") end
      up = up + 1
    end
    while less(pivot, list[down]) do
      if down < up then fail("invalid order function for sorting") end
      down = down - 1
    end
    if down < up then break end
    list[up], list[down] = list[down], list[up]
  end
  list[parked], list[up] = list[up], pivot
  return up
end

-- Quicksort, the smaller side first. A range that has been split too often goes to heapsort.
function body_table_sort(list, less)
  check_list(list, 1, "__index", "__newindex", "__len")
  local low, high = 1, size(list)
  local splits, waiting, top = sorting(high, less), {}, 0
  less = less or ascending
  while true do
    local place
    if splits == 0 then
      heapsort(list, less, low - 1, high - low + 1)
    elseif low < high then
      place = split(list, less, low, high)
    end
    if place then
      if place - low < high - place then
        waiting[top + 1], high = (place + 1) << 32 | high, place - 1
      else
        waiting[top + 1], low = low << 32 | place - 1, place + 1
      end
      splits, top = splits - 1, top + 2
      waiting[top] = splits
    elseif top > 0 then
      local range = waiting[top - 1]
      low, high, splits, top = range >> 32, range & 0xffffffff, waiting[top], top - 2
    else
      return
    end
  end
end
