-- A variable loses its `__close` before it is closed: by its block, by an error, or with its coroutine.
local function lose(replacement, finish)
  local metatable = { __close = print }
  local _ <close> = setmetatable({}, metatable)
  metatable.__close = replacement
  finish()
end
local function show(ok, message) print(ok, message:match("attempt.*")) end
for _, replacement in ipairs { false, 7 } do
  replacement = replacement or nil
  show(pcall(lose, replacement, os.time))
  show(pcall(lose, replacement, error))
  show(xpcall(lose, function(message) return message end, replacement, error))
  show(pcall(coroutine.wrap(lose), replacement, error))
  local waiting = coroutine.create(lose)
  coroutine.resume(waiting, replacement, coroutine.yield)
  show(coroutine.close(waiting))
end
