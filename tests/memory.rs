//! All memory is counted, is collected in time, and can be refused without an abort.

#![cfg(target_os = "linux")]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::rc::Rc;

use moonwake::*;
use support::{moonwake, text};

/// Counts what each thread holds, which for an eager or interpreting VM is all that the VM holds
/// outside its objects.
struct Counting;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
    static HAS_UNWOUND: Cell<bool> = const { Cell::new(false) };
}

fn count(bytes: isize) {
    HELD.set(HELD.get() + bytes);
    PEAK.set(PEAK.get().max(HELD.get()));
    HAS_UNWOUND.set(HAS_UNWOUND.get() || std::thread::panicking());
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn vm(mode: JitMode) -> Lua {
    let mut options = Options::default();
    options.jit.mode = mode;
    Lua::with_options(options)
}

/// Each makes the VM hold something, about in proportion to `n`, and gives what keeps that alive.
const HOARDS: &[&str] = &[
    "local function descend(n) if n == 0 then coroutine.yield() return 0 end return 1 + descend(n - 1) end
     local parked = coroutine.wrap(descend) parked(n * 20) return parked",
    "local parked = coroutine.create(function(...) coroutine.yield() end)
     local ok, why = coroutine.resume(parked, table.unpack({}, 1, n * 20)) if not ok then error(why, 0) end
     return require('moonwake.stackless').clone(parked)",
    "local all = {} for i = 1, n do all[i] = coroutine.create(print) end return all",
    "return load('return 1', ('name'):rep(n * 50))",
    "return load('return function() end --' .. ('source'):rep(n * 50))()",
    "return load(('do local some_long_name = {x = 1.5} other = function() return some_long_name end end '):rep(n // 4))",
    "return load('local s <const> = \"' .. ('s'):rep(n) .. '\" return {' .. ('function() return s end,'):rep(100) .. '}')",
    "return load(string.dump(load(('x = \"constant\" + 1 '):rep(n))))",
    "local all = {} for i = 1, n // 10 do
       all[i] = load('local t = {} t.a' .. n .. '_' .. i .. ' = 1 t.b = 2 t.c = 3 return t')()
     end return all",
    "local all = {} for i = 1, n // 5 do
       local class = { x = 1, y = 2 } class.__index = class class.x = 2 all[i] = setmetatable({ z = 1 }, class)
     end return all",
    "local all = {} for i = 1, n * 5 do all[i] = n .. 'key' .. i end return all",
    "local all, meta = {}, { __gc = true } for i = 1, n * 5 do all[i] = setmetatable({}, meta) end return all",
    "for i = 1, n do ('x'):find(('[%w_]'):rep(40) .. i) end",
    "local text, left = ('x'):rep(n * 100), 3
     local parked = coroutine.wrap(function()
       ('abcd'):gsub('.', function() left = left - 1 if left == 0 then error() end return text end)
     end) return pcall(parked), parked",
    "return select('#', table.unpack({}, 1, n * 50))",
    "local all = {} for i = 1, n // 100 do
       all[i] = load('local s, t = 0, {} for i = 1, 40 do t[i] = i % 3 == 0 and {} or i s = s + #t end')
       all[i]()
     end return all",
];

#[test]
fn the_count_covers_what_the_allocator_has_handed_out() -> Result<()> {
    // The compiler keeps its arenas, and a process compiles the library's Lua code once.
    const WARM_UP: &str = "for i = 1, 100 do local t = { i } table.sort(t, print) end";
    const SLACK: isize = 48 << 10;
    for (seed, mode) in (0..6_u64).zip([JitMode::Off, JitMode::Eager].into_iter().cycle()) {
        let mut state = seed;
        let mut random = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        let (lua, mut kept) = (vm(mode), Vec::with_capacity(64));
        lua.load(WARM_UP).exec()?;
        // Each kind once alone, in case others hide it, and then mixed.
        for round in 0..2 * HOARDS.len() {
            let hoard = HOARDS.get(round).copied().unwrap_or_else(|| HOARDS[random(HOARDS.len())]);
            lua.collect()?;
            let before = (HELD.get(), lua.memory_in_use()? as isize);
            kept.push(
                lua.load(&format!("local n = ... {hoard}")).call::<Value>(500 + random(1500))?,
            );
            lua.collect()?;
            let (held, counted) = (HELD.get() - before.0, lua.memory_in_use()? as isize - before.1);
            let tolerance = SLACK + if mode == JitMode::Off { 0 } else { held.abs() / 3 };
            assert!(
                counted >= held - tolerance,
                "{mode:?}, round {round}: {held} held, {counted} counted: {hoard}"
            );
        }
        assert!(mode == JitMode::Off || lua.stats()?.loops > 10);
        let full = lua.memory_in_use()?;
        kept.clear();
        (0..2).try_for_each(|_| lua.collect())?;
        assert!(lua.memory_in_use()? < full / 2, "{mode:?}");
    }
    Ok(())
}

#[test]
fn the_limit_holds_for_every_kind_of_memory_and_nothing_unwinds() -> Result<()> {
    const LIMIT: usize = 4 << 20;
    for hoard in HOARDS.iter().filter(|hoard| !hoard.contains(":find") && !hoard.contains("select"))
    {
        let lua = vm(JitMode::Off);
        lua.set_memory_limit(Some(LIMIT))?;
        PEAK.set(HELD.get());
        let before = HELD.get();
        // What is shared, or is garbage, never adds up. Then the loop ends.
        let program = format!(
            "local function hoard(n) {hoard} end
             local all = {{}} for i = 1, 26 do all[i] = hoard(math.min(500 << i // 2, 40000)) end"
        );
        let outcome = lua.load(&program).exec();
        assert!(
            matches!(outcome, Ok(()) | Err(Error::Limit(Limit::Memory))),
            "{outcome:?} {hoard}"
        );
        let peak = (PEAK.get() - before) as usize;
        assert!(peak < 2 * LIMIT, "{peak} bytes for {hoard}");
        // A host that is built with `panic = "abort"` would be gone.
        assert!(!HAS_UNWOUND.get(), "{hoard}");
    }
    Ok(())
}

#[test]
fn the_limit_allows_what_fits() -> Result<()> {
    let fitting = [
        "local rows = {} for i = 1, 10000 do rows[i] = ('{id=%d,name=\"item number %d\",w=%d.5},'):format(i, i, i) end
         local source = 'return {' .. table.concat(rows) .. '}' rows = nil
         assert(#assert(load(source))() == 10000)",
        "assert(load('--' .. ('x'):rep(5e6)))",
        // No poll comes between these, so only a refusal can bring a collection.
        "local s = ('x'):rep(1e7) s = nil s = ('y'):rep(1e7) s = nil s = ('z'):rep(1e7) s = nil s = ('w'):rep(1e7)",
        "local a = ('x'):rep(4e6) local s = a .. a s = nil s = a .. a s = nil s = a .. a s = nil s = a .. a",
        "local function descend(n) if n == 0 then coroutine.yield() return 0 end return 1 + descend(n - 1) end
         for _ = 1, 100 do coroutine.wrap(descend)(10000) end",
        "local live, meta = ('x'):rep(12e6), { __gc = true }
         for i = 1, 300 do latest = setmetatable({ ('y'):rep(1e5) }, meta) end",
    ];
    for (mode, program) in
        [JitMode::Off, JitMode::On].map(|mode| fitting.map(|p| (mode, p))).concat()
    {
        let lua = vm(mode);
        lua.set_memory_limit(Some(16 << 20))?;
        assert_eq!(lua.load(program).exec(), Ok(()), "{mode:?} {program}");
    }
    Ok(())
}

#[test]
fn garbage_that_survives_one_collection_does_not_pile_up() -> Result<()> {
    let steps = [
        "setmetatable({ padding .. i }, finalized)",
        "ring[i % 3000] = setmetatable({ padding .. i }, finalized)",
        "values[{ padding .. i }] = {}",
        "values[padding .. i] = {}",
        "keys[{}] = padding .. i",
        "if i % 50 == 0 then ring[1] = setmetatable({ coroutine.wrap(descend) }, finalized) ring[1][1](500) end",
    ];
    for (mode, step) in [JitMode::Off, JitMode::On].map(|mode| steps.map(|s| (mode, s))).concat() {
        let program = format!(
            "local padding, finalized, ring, most = ('.'):rep(300), {{ __gc = function() end }}, {{}}, 0
             local values, keys = setmetatable({{}}, {{ __mode = 'v' }}), setmetatable({{}}, {{ __mode = 'k' }})
             local function descend(n) if n == 0 then coroutine.yield() return 0 end return 1 + descend(n - 1) end
             for i = 1, 150000 do
               {step}
               if i % 500 == 0 then most = math.max(most, collectgarbage('count')) end
             end
             return most / 1024"
        );
        let megabytes: f64 = vm(mode).load(&program).eval()?;
        assert!(megabytes < 12.0, "{mode:?}: {megabytes} MB for {step}");
    }
    Ok(())
}

#[test]
fn loading_data_takes_little_more_memory_than_its_text() -> Result<()> {
    let numbers = (0..1000).map(|n| format!("{},", n % 61)).collect::<String>();
    let record =
        |n| format!("  {{\n    id = {n},\n    kind = 'wall',\n    at = {{ 1.5, {n} }},\n  }},\n");
    let sources = [
        format!("return {{ {} }}", format!("{{ {numbers} }},\n").repeat(200)),
        format!("return {{\n{}}}", (0..20_000).map(record).collect::<String>()),
    ];
    for (source, len) in sources.iter().zip([200, 20_000]) {
        let lua = vm(JitMode::Off);
        let chunk = lua.load(source);
        PEAK.set(HELD.get());
        let before = HELD.get();
        assert_eq!(chunk.eval::<Table>()?.raw_len()?, len);
        let peak = (PEAK.get() - before) as usize;
        assert!(peak < 4 * source.len(), "{peak} bytes for {} of text", source.len());
    }
    Ok(())
}

#[test]
fn short_lived_garbage_brings_back_a_dropped_peak() -> Result<()> {
    let program = "local peak, ring = {}, {}
        for i = 1, 100000 do peak[i] = { i, i } end
        collectgarbage()
        local before = collectgarbage('count') peak = nil
        for i = 1, 1500000 do ring[i % 100 + 1] = { i } end
        return collectgarbage('count') / before";
    for mode in [JitMode::Off, JitMode::On] {
        assert!(vm(mode).load(program).eval::<f64>()? < 0.5, "{mode:?}");
    }
    Ok(())
}

struct Dropped(Rc<Cell<bool>>);

impl Drop for Dropped {
    fn drop(&mut self) {
        self.0.set(true);
    }
}

impl UserData for Dropped {
    fn register(_: &Methods<Self>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_loop_that_waits_for_a_userdata_to_be_dropped_ends() -> Result<()> {
    for mode in [JitMode::Off, JitMode::On, JitMode::Eager] {
        let (lua, is_dropped) = (vm(mode), Rc::new(Cell::new(false)));
        lua.globals().set("resource", lua.create_userdata(Dropped(Rc::clone(&is_dropped)))?)?;
        let ask = lua.create_leaf_function(move |_, ()| Ok(is_dropped.get()))?;
        let program = "local is_dropped = ...
            collectgarbage()
            for i = 1, 1e8 do
              local garbage = {}
              if i == 1e6 then resource = nil end
              if is_dropped() then return true end
            end";
        assert_eq!(lua.load(program).call(ask), Ok(true), "{mode:?}");
        assert!(mode != JitMode::Eager || lua.stats()?.loops > 0);
    }
    Ok(())
}

/// Runs a program with this much address space, and gives what it prints.
fn confined(megabytes: u64, arguments: &[&str]) -> String {
    let limit = libc::rlimit { rlim_cur: megabytes << 20, rlim_max: megabytes << 20 };
    let mut command = moonwake(arguments);
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(move || {
            libc::setrlimit(libc::RLIMIT_AS, &limit);
            Ok(())
        })
    };
    let output = command.output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {} {}", output.status, text(&output.stderr));
    text(&output.stdout)
}

#[test]
fn a_system_that_refuses_memory_causes_an_error() {
    for hoard in HOARDS.iter().filter(|hoard| !hoard.contains(":find") && !hoard.contains("select"))
    {
        let program = format!(
            "local function hoard(n) {hoard} end
             print(pcall(function() local all = {{}} for i = 1, 1e9 do all[i] = {{ hoard(5000), ('x'):rep(1e5) }} end end))
             collectgarbage() print(#('x'):rep(1e6))"
        );
        let printed = confined(128, &["--jit=off", "-e", &program]);
        assert_eq!(printed, "false\tnot enough memory\n1000000\n", "{hoard}");
    }
}

#[test]
fn no_function_aborts_on_an_argument_that_cannot_be_copied() {
    let program = r#"
        local huge, called = ("x"):rep(150 << 20), 0
        local named = setmetatable({}, { __name = huge })
        local spared = {}
        for _, f in ipairs { print, io.write, io.read, os.exit, debug.debug, os.tmpname } do spared[f] = true end
        for _, module in pairs { _G, string, table, io, os, utf8, debug, package, coroutine } do
          for _, f in pairs(module) do
            if type(f) == "function" and not spared[f] then
              pcall(f, huge) pcall(f, "", huge) pcall(f, false, huge) pcall(f, "", "", huge) pcall(f, named)
              called = called + 1
            end
          end
        end
        pcall(coroutine.wrap(function() error(huge, 0) end))
        pcall(function() return huge .. 1, named + 1 end)
        print(called > 80)"#;
    assert_eq!(confined(280, &["--jit=off", "-e", program]), "true\n");
}
