-- Where Moonwake promises something that the reference does not.

-- Sorting takes O(n log n) comparisons even against an order that adapts itself to quicksort.
local size, rank, fixed, candidate, comparisons = 20000, {}, 0, nil, 0
local list = {}
for n = 1, size do list[n], rank[n] = n, size end
table.sort(list, function(a, b)
  comparisons = comparisons + 1
  if rank[a] == size and rank[b] == size then
    rank[a == candidate and a or b], fixed = fixed, fixed + 1
  end
  candidate = rank[a] == size and a or rank[b] == size and b or candidate
  return rank[a] < rank[b]
end)
print(comparisons < 6 * size * math.log(size, 2))

-- Patterns that the reference backtracks through, or finds too complex.
local long = ("a"):rep(5000)
print(#long:match(("(a*)"):rep(30)), #("ab"):rep(300):match(("a+b+"):rep(300)))

-- Files that nobody closes do not use up the process's descriptors.
for _ = 1, 30000 do assert(io.open(arg[0])) end

-- A loop's hidden state cannot be changed.
for _ = 1, 1 do
  for n = 1, 20 do
    if debug.getlocal(1, n) == "(for state)" then assert(debug.setlocal(1, n, "junk") == nil) end
  end
end
print(pcall(string.rep, "x", 1 << 31))
