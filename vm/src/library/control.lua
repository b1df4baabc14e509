-- What the other parts build on: protected calls, and the VM's routines for errors and finalizers.

function body_pcall(f, ...) return true, f(...) end
function body_xpcall(f, handler, ...) return true, f(...) end

-- Like xpcall, but hidden from tracebacks, and the handler may be nil.
function protect(f, handler, ...) return true, f(...) end

function handle(handler, err) throw((handler(err))) end

-- Closes the values of frames that are gone, the last first. Each error replaces the one before.
function close_all(pending, handler, failed, err)
  for i = #pending, 1, -1 do
    local ok, newer = protect(close_value, handler, pending[i], err)
    if not ok then failed, err = true, newer end
  end
  if failed then throw(err) end
end

function close_value(value, err) close_method(value)(value, err) end

-- What `tostring` gives.
function text_of(value)
  local custom = metafield(value, "__tostring")
  if custom == nil then return (plain_text(value)) end
  return (check_text((custom(value))))
end

function run_finalizers(...)
  while true do
    local finalizer, object = next_finalizer()
    if not object then return ... end
    local ok, err = protect(finalizer, nil, object)
    if not ok then warn_of_finalizer(err) end
  end
end
