//! Fuel, time, memory and the sandbox, in the interpreter and in compiled code.

use std::time::{Duration, Instant};

use moonwake::*;

const MODES: [JitMode; 3] = [JitMode::Off, JitMode::On, JitMode::Eager];

fn sandboxed(mode: JitMode) -> Lua {
    let mut options = Options::default();
    (options.sandbox, options.jit.mode) = (true, mode);
    Lua::with_options(options)
}

/// Programs that would never end, and that do their best to survive being stopped.
const ENDLESS: &[&str] = &[
    "while true do end",
    "::top:: goto top",
    "local n = 0 for i = 1, math.maxinteger do n = n ~ i end",
    "local function f() return f() end f()",
    "local function f(n) if n > 0 then f(n - 1) f(n - 1) end end f(60)",
    "while true do pcall(function() while true do end end) end",
    "local function spin() while true do end end while true do xpcall(spin, spin) end",
    "local function spin() while true do end end
     local guard <close> = setmetatable({}, { __close = spin }) spin()",
    "while true do setmetatable({}, { __gc = function() while true do end end }) collectgarbage() end",
    "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
    "for _ in coroutine.wrap(function() while true do coroutine.yield(1) end end) do end",
    "while true do pcall(apply, function() while true do end end) end",
    "while true do pcall(string.find, ('a'):rep(50), ('a-'):rep(40) .. 'b') end",
    "('('):rep(1e6):find('%b()')",
    "('a'):rep(1e6):gsub('.-b', print)",
    "table.move({}, 1, 1 << 62, 2)",
    "table.move(setmetatable({}, { __index = rawget }), 1, 1 << 62, 2)",
    "table.insert(setmetatable({}, { __len = function() return 1 << 62 end }), 1, 1)",
    "table.sort(setmetatable({}, { __len = function() return 1 << 30 end }), function() end)",
    "table.concat(setmetatable({}, { __index = type }), '', 1, 1 << 62)",
    "load(os.clock)",
];

/// Checks that each endless program meets `limit`, and that the VM works once it is lifted.
fn check_endless(limit: Limit, impose: impl Fn(&Lua, bool) -> Result<()>) -> Result<()> {
    for (mode, program) in MODES.into_iter().flat_map(|mode| ENDLESS.iter().map(move |p| (mode, p)))
    {
        let lua = sandboxed(mode);
        // A careless host, which ignores the errors of its calls.
        let apply = lua.create_function(|_, f: Function| Ok(f.call::<()>(()).is_ok()))?;
        lua.globals().set("apply", apply)?;
        impose(&lua, true)?;
        let started = Instant::now();
        assert_eq!(lua.load(program).exec(), Err(Error::Limit(limit)), "{mode:?} {program}");
        assert!(started.elapsed() < Duration::from_secs(10), "{mode:?} {program}");
        impose(&lua, false)?;
        assert_eq!(lua.load("coroutine.isyieldable(), 6 * 7").eval(), Ok((false, 42)));
    }
    Ok(())
}

#[test]
fn nothing_outlasts_its_fuel() -> Result<()> {
    check_endless(Limit::Fuel, |lua, on| lua.set_fuel(on.then_some(30_000)))
}

#[test]
fn nothing_outlasts_its_deadline() -> Result<()> {
    check_endless(Limit::Time, |lua, on| lua.set_timeout(on.then_some(Duration::from_millis(15))))
}

#[test]
fn another_thread_stops_anything() -> Result<()> {
    check_endless(Limit::Stopped, |lua, on| {
        let interrupter = lua.interrupter();
        if on {
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(15));
                interrupter.stop();
            });
        }
        Ok(())
    })
}

#[test]
fn fuel_and_time_stay_used_up() -> Result<()> {
    let lua = Lua::new();
    lua.set_fuel(Some(12))?;
    lua.load("for i = 1, 10 do end").exec()?;
    assert_eq!(lua.fuel(), Ok(Some(1)));
    lua.load("x = 1").exec()?;
    assert_eq!(lua.load("x = 2").exec(), Err(Error::Limit(Limit::Fuel)));
    lua.set_fuel(None)?;
    lua.set_timeout(Some(Duration::ZERO))?;
    assert_eq!(lua.load("while true do end").exec(), Err(Error::Limit(Limit::Time)));
    assert_eq!(lua.load("x = 3").exec(), Err(Error::Limit(Limit::Time)));
    assert_eq!(lua.globals().get("x"), Ok(1));
    Ok(())
}

#[test]
fn an_interruption_is_an_ordinary_error() {
    let lua = Lua::new();
    let interrupter = lua.interrupter();
    let ring = lua.create_leaf_function(move |_, ()| {
        interrupter.interrupt();
        Ok(())
    });
    let program = "return pcall(function(ring) ring() while true do end end, ...)";
    let (ok, message): (bool, String) = lua.load(program).call(ring.unwrap()).unwrap();
    assert!(!ok && message.ends_with("interrupted!"));
}

/// Counts its steps through everything that burns fuel.
const BUSY: &str = r##"
    steps = 0
    local function step() steps = steps + 1 return steps end
    local function fib(n) step() return n < 2 and n or fib(n - 1) + fib(n - 2) end
    local function count_down(n) step() if n > 0 then return count_down(n - 1) end end
    local object = setmetatable({}, { __index = step, __add = step, __tostring = function() return "o" end })
    local generator = coroutine.wrap(function() while true do coroutine.yield(step()) end end)
    local text, items = ("word "):rep(400), {}
    for n = 1, 100 do items[n] = n end
    local lists = { items, setmetatable({}, { __index = items, __newindex = items, __len = function() return #items end }) }
    for round = 1, math.maxinteger do
      local list = lists[round % 7 // 6 + 1]
      fib(round % 6) count_down(round % 4) generator()
      for _, n in ipairs { 1, 2.5 } do local sum = object + n + object.x end
      for _ in pairs { a = 1 } do step() end
      pcall(function() if round % 3 == 0 then error("x") end end)
      table.insert(list, 1, table.remove(list)) step()
      if round % 10 == 0 then
        table.sort(list, round % 20 == 0 and function(a, b) return a > b end or nil) step()
        text:gsub("%a+", round % 20 == 0 and step or { word = "x" }) step()
        local joined = table.concat(list) .. select("#", table.unpack(list)) .. ("%s"):format(object)
      end
    end"##;

#[test]
fn fuel_runs_out_at_the_same_point_in_every_mode() -> Result<()> {
    for fuel in [1, 2, 150, 1001, 7919, 7920, 7921, 30_011, 400_009] {
        let steps = MODES.map(|mode| {
            let lua = sandboxed(mode);
            lua.set_fuel(Some(fuel))?;
            assert_eq!(lua.load(BUSY).exec(), Err(Error::Limit(Limit::Fuel)));
            assert!(mode != JitMode::Eager || fuel < 7000 || lua.stats()?.loops > 0);
            lua.globals().get::<i64>("steps")
        });
        assert!(steps.iter().all(|count| count.is_ok() && *count == steps[0]), "{fuel}: {steps:?}");
    }
    Ok(())
}

#[test]
fn fuel_runs_out_at_the_same_item_of_a_counted_loop() -> Result<()> {
    let program = "items = {}
        for i = 1, 10000 do items[i] = 0 end
        local items = items
        while true do
          for i = 1, #items do items[i] = items[i] + 1 end
          for i = #items, 1, -2 do items[i] = items[i] // 2 + 1 end
        end";
    for fuel in [45_001, 45_002, 45_003, 49_999, 51_234, 300_007] {
        let sums = MODES.map(|mode| {
            let lua = sandboxed(mode);
            lua.set_fuel(Some(fuel))?;
            assert_eq!(lua.load(program).exec(), Err(Error::Limit(Limit::Fuel)));
            lua.set_fuel(None)?;
            lua.load("local sum = 0 for i, n in ipairs(items) do sum = sum + i * n end return sum")
                .eval::<i64>()
        });
        assert!(sums.iter().all(|sum| sum.is_ok() && *sum == sums[0]), "{fuel}: {sums:?}");
    }
    Ok(())
}

#[test]
fn fuel_reaches_code_that_was_compiled_without() -> Result<()> {
    let lua = sandboxed(JitMode::Eager);
    let count = lua.load("for i = 1, ... do last = i end").into_function()?;
    count.call::<()>(1000)?;
    lua.set_fuel(Some(501))?;
    assert_eq!(count.call::<()>(i64::MAX), Err(Error::Limit(Limit::Fuel)));
    assert_eq!(lua.globals().get("last"), Ok(500));
    Ok(())
}

const GREEDY: &[&str] = &[
    "local t while true do t = { t } end",
    "local t = {} while true do pcall(table.insert, t, 1.5) end",
    "local t = {} for i = 1, 1e9 do t['key' .. i] = true end",
    "local s = 'x' while true do s = s .. s end",
    "local s = ('x'):rep(1 << 30)",
    "local s = ('x'):rep(1e6) s = s:gsub('.', s)",
    "local s = ('x'):rep(1e6) local function f() return s:gsub('.', function() return s end) end f()",
    "local s, t = ('x'):rep(1e6), {} for i = 1, 1000 do t[i] = s end s = table.concat(t)",
    "string.pack('c2000000000', '')",
    "local t = {} while true do t[#t + 1] = coroutine.create(print) end",
    "local function f(...) return 1 + f(1, 2, 3, ...) end f()",
    "load(('x = 1 '):rep(1e6))",
    "(''):find(('.'):rep(4e6))",
    // Little is live, but it is spread over many blocks.
    "local kept = {} for size = 41, 250, 8 do local t, s = {}, ('x'):rep(size)
       for i = 1, 4e6 // size do t[i] = s .. 'y' end
       for i = 1, #t, 10 do kept[#kept + 1] = t[i] end end",
    "collectgarbage('stop') local t while true do t = { t } end",
];

#[test]
fn nothing_outgrows_its_memory() -> Result<()> {
    for mode in MODES {
        let lua = sandboxed(mode);
        lua.set_memory_limit(Some(8 << 20))?;
        for program in GREEDY {
            assert_eq!(
                lua.load(program).exec(),
                Err(Error::Limit(Limit::Memory)),
                "{mode:?} {program}"
            );
            // Garbage is no reason to stop.
            lua.load("for i = 1, 2000 do kept = ('x'):rep(1e4) end").exec()?;
        }
    }
    Ok(())
}

#[test]
fn the_sandbox_reaches_nothing_outside() -> Result<()> {
    let lua = sandboxed(JitMode::On);
    let reachable = "local names, seen = {}, { [_G] = true }
        local function visit(prefix, t)
          for name, value in pairs(t) do
            if type(value) == 'table' and not seen[value] then seen[value] = true visit(name .. '.', value)
            elseif type(value) ~= 'table' then names[#names + 1] = prefix .. name end
          end
        end
        for _, safe in ipairs { math, table, utf8, coroutine } do seen[safe] = true end
        for _, name in ipairs { 'os', 'string', 'package' } do seen[_G[name]] = true end
        for _, name in ipairs { 'os', 'string', 'package' } do visit(name .. '.', _G[name]) end
        visit('', _G)
        table.sort(names)
        return table.concat(names, ' ')";
    let expected = "_VERSION assert collectgarbage error getmetatable ipairs load next os.clock os.date \
        os.difftime os.time package.config pairs pcall preload.moonwake.hints \
        print rawequal rawget rawlen rawset require \
        searchers.1 select setmetatable string.byte string.char string.find string.format string.gmatch \
        string.gsub string.len string.lower string.match string.pack string.packsize string.rep \
        string.reverse string.sub string.unpack string.upper tonumber tostring type warn xpcall";
    assert_eq!(lua.load(reachable).eval::<String>()?, expected);
    let require = "package.path = 'tests/lua/?.lua' return (pcall(require, ...))";
    for module in ["io", "debug", "show", "moonwake.stackless"] {
        assert_eq!(lua.load(require).call(module), Ok(false));
    }
    assert_eq!(
        lua.load("package.preload.own = function() return 5 end return (require 'own')").eval(),
        Ok(5)
    );
    let binary: Bytes = Lua::new().load("string.dump(function() end)").eval()?;
    let refusal: (Value, String) = lua.load("return load(..., 'chunk', 'b')").call(binary)?;
    assert_eq!(refusal, (Value::Nil, "attempt to load a binary chunk in a sandbox".into()));
    Ok(())
}
