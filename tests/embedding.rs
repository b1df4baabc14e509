//! The embedding API: values, handles, calls in both directions, userdata and coroutines.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use moonwake::*;

fn eager() -> Lua {
    let mut options = Options::default();
    options.jit.mode = JitMode::Eager;
    Lua::with_options(options)
}

#[track_caller]
fn message<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    match outcome.unwrap_err() {
        Error::Runtime { message, .. } => message.to_string(),
        other => other.to_string(),
    }
}

fn failure(lua: &Lua, code: &str) -> String {
    message(lua.load(code).name("test").exec())
}

#[test]
fn values_go_there_and_back() -> Result<()> {
    let lua = Lua::new();
    let same = lua.load("return ...").into_function()?;
    let sent = (true, -7_i8, u32::MAX, 2.5, String::from("é"), Bytes(vec![0, 255]), None::<i64>);
    assert_eq!(same.call(sent.clone()), Ok(sent));
    let nested = BTreeMap::from([(String::from("odd"), vec![1, 3]), ("none".into(), vec![])]);
    assert_eq!(same.call(nested.clone()), Ok(nested));
    assert_eq!(same.call((1, 2, 3)), Ok((1, Variadic(vec![2.0, 3.0]))));
    assert_eq!(same.call(("0x10", 4.0, 1.5)), Ok((16, 4, String::from("1.5"), Value::Nil)));
    assert_eq!(lua.load("x = 2 return x * 3").eval(), Ok(6));
    assert_eq!(lua.load("x + 1 -- a comment").eval(), Ok(3));
    Ok(())
}

/// Only the long way through `Value` converts it.
#[derive(Debug, PartialEq)]
struct Wrapped<T>(T);

impl<T: IntoLua> IntoLua for Wrapped<T> {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        self.0.into_lua(lua)
    }
}

impl<T: FromLua> FromLua for Wrapped<T> {
    fn from_lua(value: Value, lua: &Lua) -> Result<Self> {
        T::from_lua(value, lua).map(Wrapped)
    }
}

#[test]
fn a_hosts_own_types_convert_as_the_built_in_ones_do() -> Result<()> {
    fn check<T: IntoLua + FromLua + PartialEq + std::fmt::Debug + 'static>() -> Result<()> {
        let lua = eager();
        let short = lua.create_function(|_, value: T| Ok(value))?;
        let long = lua.create_function(|_, value: Wrapped<T>| Ok(value))?;
        let program = r"local short, long = ...
            local all = table.pack(nil, false, 1, 300, 2.0, 2.5, '7', 'é', '\xff', ('x'):rep(99),
              {}, print, load '', coroutine.running(), io.stdout)
            local function try(f, v) return select(2, pcall(function() return (f(v)) end)) end
            for i = 1, 20 * all.n do
              local v = all[i % all.n + 1]
              assert(try(short, v) == try(long, v), v)
            end
            return all, setmetatable({}, { __index = all, __newindex = all })";
        let (all, proxy): (Table, Table) = lua.load(program).call((short, long))?;
        for index in 1..=15 {
            assert_eq!(all.get::<T>(index).map(Wrapped), all.get(Wrapped(index)));
            assert_eq!(all.get::<T>(index), proxy.get(index));
            let Ok(value) = all.get::<T>(index) else { continue };
            proxy.set("copy", value)?;
            assert_eq!(all.get::<T>(index), all.raw_get("copy"));
        }
        Ok(())
    }
    check::<Value>().and(check::<bool>()).and(check::<u8>()).and(check::<f64>())?;
    check::<String>().and(check::<Bytes>()).and(check::<Option<String>>())?;
    check::<Table>().and(check::<Function>()).and(check::<Thread>()).and(check::<AnyUserData>())
}

#[test]
fn unsuitable_values_say_what_is_wrong() {
    let lua = Lua::new();
    assert_eq!(
        message(lua.load("1, {}").eval::<(i32, f64)>()),
        "bad value #2 (number expected, got table)"
    );
    assert_eq!(message(lua.load("256").eval::<u8>()), "bad value #1 (integer 256 is out of range)");
    assert!(message(lua.load("1.5").eval::<i64>()).contains("no integer representation"));
    assert!(message(lua.load(r"'\xff'").eval::<String>()).contains("not valid UTF-8"));
    assert_eq!(
        message(lua.globals().set("x", u64::MAX)),
        "integer 18446744073709551615 is out of range"
    );
    assert_eq!(message(lua.globals().set(Value::Nil, 1)), "table index is nil");
}

#[test]
fn errors_have_messages_and_tracebacks() {
    let lua = Lua::new();
    let error = lua.load("local function f() error('boom') end\nf()").name("test").exec();
    let calls = "stack traceback:\n\t[C]: in function 'error'\n\ttest:1: in local 'f'\n\
        \ttest:2: in main chunk\n\t[C]: in ?";
    let Err(Error::Runtime { message, traceback, .. }) = error else { panic!("{error:?}") };
    assert_eq!((message, traceback), ("test:1: boom".into(), Some(calls.into())));
    assert_eq!(failure(&lua, "error({})"), "(error object is a table value)");
    assert_eq!(
        failure(&lua, "error(setmetatable({}, { __tostring = function() return 'own' end }))"),
        "own"
    );
    assert!(lua.load("if x then").exec().unwrap_err().is_incomplete_input());
    assert!(matches!(lua.load_file("missing.lua"), Err(Error::Load(_))));
    assert_eq!(lua.load("coroutine.wrap(os.exit)(3)").exec(), Err(Error::Exit(3)));
    assert_eq!(lua.load("coroutine.isyieldable(), 1 + 1").eval(), Ok((false, 2)));
}

#[test]
fn tables_honour_metamethods_unless_raw() -> Result<()> {
    let lua = Lua::new();
    let (table, log) = (lua.create_table_from([("a", 1)])?, lua.create_table()?);
    let index = lua.create_function(|_, (_, key): (Table, String)| Ok(key.to_uppercase()))?;
    let metatable = lua.create_table_from([("__newindex", &log)])?;
    metatable.set("__index", index)?;
    table.set_metatable(Some(&metatable))?;
    table.set("a", 2)?;
    table.set("b", 3)?;
    table.push("first")?;
    assert_eq!((table.get("a")?, table.get::<String>("b")?), (2, "B".into()));
    assert_eq!((table.raw_get("b")?, table.raw_len()?), (Value::Nil, 1));
    assert_eq!(log.pairs()?, [(String::from("b"), 3)]);
    assert_eq!(table.metatable()?, Some(metatable));
    assert_eq!(lua.load("a, missing").environment(&table).eval(), Ok((2, String::from("MISSING"))));
    Ok(())
}

#[test]
fn handles_keep_objects_alive_and_then_let_go() -> Result<()> {
    let lua = Lua::new();
    let table: Table =
        lua.load("weak = setmetatable({ { 42 } }, { __mode = 'v' }) return weak[1]").eval()?;
    let clone = table.clone();
    drop(table);
    lua.load("for i = 1, 1e5 do x = { i } end").exec()?;
    lua.collect()?;
    assert_eq!((clone.get(1)?, lua.load("#weak").eval()?), (42, 1));
    drop(clone);
    lua.collect()?;
    assert_eq!(lua.load("#weak").eval(), Ok(0));
    Ok(())
}

#[test]
fn a_host_that_runs_no_lua_still_collects() -> Result<()> {
    let lua = Lua::new();
    for _ in 0..20_000 {
        lua.create_table_from([(1, Bytes(vec![b'x'; 1000]))])?;
    }
    assert!(lua.memory_in_use()? < 8 << 20);
    Ok(())
}

#[test]
fn handles_are_refused_by_other_vms_and_outlive_their_own() -> Result<()> {
    let (first, second) = (Lua::new(), Lua::new());
    let (table, interrupter) = (first.create_table()?, first.interrupter());
    assert_eq!(message(second.globals().set("t", &table)), "the handle belongs to another VM");
    drop(first);
    interrupter.stop();
    assert_eq!(message(table.clone().raw_len()), "the VM has been dropped");
    Ok(())
}

#[test]
fn rust_functions_take_arguments_and_raise_errors() -> Result<()> {
    let lua = Lua::new();
    let divide = lua.create_function(|_, (a, b): (i64, i64)| {
        a.checked_div(b).map(|quotient| (quotient, a % b)).ok_or(Error::runtime("no quotient"))
    })?;
    lua.globals().set("divide", divide)?;
    assert_eq!(lua.load("divide(7, '2')").eval(), Ok((3, 1)));
    assert_eq!(lua.load("pcall(divide, 1, 0)").eval(), Ok((false, String::from("no quotient"))));
    let expected = "test:1: bad argument #2 to 'divide' (number expected, got nil)";
    assert_eq!(failure(&lua, "divide(1)"), expected);
    Ok(())
}

#[test]
fn rust_functions_call_back_into_lua() -> Result<()> {
    let lua = eager();
    let apply = lua.create_function(|_, (f, arguments): (Function, Variadic<Value>)| {
        f.call::<Variadic<Value>>(arguments)
    })?;
    lua.globals().set("apply", apply)?;
    let hot = "local function deep(n) return n == 0 and 0 or 1 + deep(n - 1) end
        local sum = 0
        for i = 1, 100 do sum = sum + apply(apply, function(t) collectgarbage() return deep(t[1]) end, { i * 20 }) end
        return sum";
    assert_eq!(lua.load(hot).eval(), Ok(101_000));
    assert_eq!(failure(&lua, "apply(function() error('inner') end)"), "test:1: inner");
    assert!(failure(&lua, "local function f() apply(f) end f()").contains("stack overflow"));
    let spread = "local function f() coroutine.wrap(apply)(f) end f()";
    assert!(failure(&lua, spread).contains("stack overflow"));
    let across = "coroutine.wrap(function() apply(coroutine.yield) end)()";
    assert!(failure(&lua, across).contains("attempt to yield across a C-call boundary"));
    assert_eq!(lua.load("coroutine.wrap(apply)(coroutine.wrap(coroutine.yield), 5)").eval(), Ok(5));
    assert_eq!(lua.load("pcall(apply, coroutine.wrap(os.exit), 4)").exec(), Err(Error::Exit(4)));
    Ok(())
}

#[test]
fn compiled_code_calls_leaf_and_pure_functions_without_leaving() -> Result<()> {
    let lua = eager();
    let bump =
        lua.create_leaf_function(|_, table: Table| table.set("n", table.get::<i64>("n")? + 1))?;
    let twice = lua.create_pure_function(|x: i64| Ok(2 * x))?;
    let program = "local bump, twice = ...
        local t, sum = { n = 0 }, 0
        for i = 1, 10000 do bump(t) sum = sum + twice(t.n) end
        return sum";
    assert_eq!(lua.load(program).call((bump, twice)), Ok(100_010_000));
    let stats = lua.stats()?;
    assert!(stats.loops == 1 && stats.guard_failures < 50, "{stats:?}");
    Ok(())
}

/// A function that does nothing for most numbers, and `rarely` with its second argument for some.
fn now_and_then(lua: &Lua, rarely: fn(&Lua, Value) -> Result<Value>) -> Result<Function> {
    lua.create_function(move |lua, (n, argument): (i64, Value)| match n % 100 {
        0 => rarely(lua, argument),
        _ => Ok(Value::Nil),
    })
}

#[test]
fn compiled_code_only_leaves_for_a_function_that_runs_lua() -> Result<()> {
    let lua = eager();
    let host = now_and_then(&lua, |lua, f| Function::from_lua(f, lua)?.call(()))?;
    let program = "local host, sum, calls = ..., 0, 0
        local function count() calls = calls + 1 collectgarbage() return 1 end
        local function descend(depth, i)
          local held = { depth }
          if depth == 0 then return host(i, count) or 0 end
          return descend(depth - 1, i) + held[1]
        end
        for i = 1, 10000 do sum = sum + descend(5, i) end
        return sum, calls";
    assert_eq!(lua.load(program).call(host), Ok((150_100, 100)));
    let stats = lua.stats()?;
    assert!(stats.loops > 0 && stats.guard_failures < 1000, "{stats:?}");
    Ok(())
}

/// What a program sees once a function that compiled code has called turns to the VM.
#[test]
fn a_function_that_turns_to_the_vm_midway_finds_it_as_the_interpreter_would() -> Result<()> {
    let call_back: fn(&Lua, Value) -> _ = |lua, f| Function::from_lua(f, lua)?.call(());
    let status: fn(&Lua, Value) -> _ =
        |lua, thread| format!("{:?}", Thread::from_lua(thread, lua)?.status()?).into_lua(lua);
    let litter: fn(&Lua, Value) -> _ = |lua, kept| {
        (0..300).try_for_each(|_| lua.create_table_from([(1, Bytes(vec![0; 5000]))]).map(drop))?;
        (lua.memory_in_use()? < 8 << 20).then_some(kept).ok_or(Error::runtime("no collection"))
    };
    let refuel: fn(&Lua, Value) -> _ = |lua, _| lua.set_fuel(Some(1 << 30)).and(Ok(Value::Nil));
    for (rarely, body) in [
        (call_back, "return host(i, debug.traceback)"),
        (
            call_back,
            "local x = { i } return host(i, function() return select(2, debug.getlocal(4, 2))[1] end)",
        ),
        (call_back, "return select(2, pcall(host, i, function() error('late') end))"),
        (call_back, "local x = i host(i, function() x = -x end) return x"),
        (
            call_back,
            "host(i, function() math.abs = function() return i end end) return math.abs(-1)",
        ),
        (
            call_back,
            "return host(i, function() for n = 1, 300 do last = host(n, os.date) end return #last end)",
        ),
        (
            call_back,
            "return select(2, coroutine.resume(coroutine.create(host), i, coroutine.yield))",
        ),
        (status, "return coroutine.wrap(function() return (host(i, main)) end)()"),
        (status, "return coroutine.wrap(function() return (host(i, (coroutine.running()))) end)()"),
        (litter, "local x = { i } return (host(i, x) or x)[1]"),
        (refuel, "return host(i)"),
    ] {
        let program = format!(
            "local host, main, seen = ..., coroutine.running(), {{}}
             local function step(i) {body} end
             for i = 1, 1000 do seen[i] = tostring((step(i))) end
             return table.concat(seen, ' ')"
        );
        let [interpreted, compiled] = [JitMode::Off, JitMode::Eager].map(|mode| {
            let mut options = Options::default();
            options.jit.mode = mode;
            let lua = Lua::with_options(options);
            lua.set_fuel(Some(1 << 20))?;
            let seen: String = lua.load(&program).name("test").call(now_and_then(&lua, rarely)?)?;
            Ok::<_, Error>((seen, lua.fuel()?))
        });
        assert_eq!(interpreted?, compiled?, "{body}");
    }
    Ok(())
}

#[test]
fn a_function_that_another_vm_calls_can_turn_to_the_first() -> Result<()> {
    const LOOP: &str = "local f, sum = ..., 0 for i = 1, 30 do sum = sum + f(i) end return sum";
    let (outer, inner) = (eager(), eager());
    let double: Function = outer.load("function(n) collectgarbage() return 2 * n end").eval()?;
    let to_outer = inner
        .create_function(move |_, n: i64| if n < 30 { Ok(0) } else { double.call::<i64>(n) })?;
    let to_inner = outer.create_function(move |_, ()| inner.load(LOOP).call::<i64>(&to_outer))?;
    assert_eq!(outer.load(LOOP).call(to_inner), Ok(30 * 60));
    Ok(())
}

#[test]
fn a_pure_call_of_constants_is_folded() -> Result<()> {
    let (lua, calls) = (eager(), std::rc::Rc::new(std::cell::Cell::new(0)));
    let counter = std::rc::Rc::clone(&calls);
    let twice = lua.create_pure_function(move |x: i64| {
        counter.set(counter.get() + 1);
        Ok(2 * x)
    })?;
    lua.globals().set("twice", twice)?;
    let sum = "local sum = 0 for _ = 1, 10000 do sum = sum + twice(21) end return sum";
    assert_eq!(lua.load(sum).call::<i64>(())?, 420_000);
    assert!(calls.get() < 100, "{} calls", calls.get());
    Ok(())
}

#[test]
fn leaf_and_pure_functions_are_held_to_their_word() -> Result<()> {
    let lua = eager();
    lua.globals().set("leaf", lua.create_leaf_function(|_, f: Function| f.call::<()>(()))?)?;
    lua.globals().set("pure", lua.create_pure_function(|table: Table| table.raw_len())?)?;
    assert_eq!(
        failure(&lua, "leaf(print)"),
        "test:1: a leaf function cannot run Lua, use coroutines or set limits"
    );
    assert_eq!(failure(&lua, "pure({})"), "test:1: a pure function cannot use the VM");
    Ok(())
}

#[test]
fn a_panic_passes_lua_and_leaves_the_vm_usable() -> Result<()> {
    let check = |n: i64| if n == 500 { std::panic::resume_unwind(Box::new(n)) } else { Ok(n) };
    let lua = eager();
    lua.globals().set("apply", lua.create_function(|_, f: Function| f.call::<()>(()))?)?;
    for fragile in [
        lua.create_leaf_function(move |_, n| check(n))?,
        lua.create_function(move |_, n| check(n))?,
        lua.create_function(move |lua, n| {
            if n == 500 { lua.collect() } else { Ok(()) }.and(check(n))
        })?,
    ] {
        lua.globals().set("fragile", fragile)?;
        let program = "pcall(apply, function()
            for i = 1, 1000 do last = select(2, pcall(fragile, i)) end end)";
        let panic = catch_unwind(AssertUnwindSafe(|| lua.load(program).exec())).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&500_i64));
        assert_eq!(lua.load("last + fragile(1)").eval(), Ok(500));
    }
    Ok(())
}

struct Counter {
    count: i64,
    drops: Rc<Cell<u32>>,
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.drops.update(|drops| drops + 1);
    }
}

impl UserData for Counter {
    fn name() -> &'static str {
        "Counter"
    }

    fn register(methods: &Methods<Self>) -> Result<()> {
        methods.add_leaf_method("add", |_, this, amount: i64| {
            this.count += amount;
            Ok(this.count)
        })?;
        methods.add_method_mut("update", |_, this, change: Function| {
            change.call(this.count).map(|count| this.count = count)
        })?;
        methods.add_method("__len", |_, this, ()| Ok(this.count))
    }
}

#[test]
fn userdata_have_methods_and_are_dropped() -> Result<()> {
    let (lua, drops) = (eager(), Rc::new(Cell::new(0)));
    let counter = lua.create_userdata(Counter { count: 0, drops: drops.clone() })?;
    lua.globals().set("c", &counter)?;
    let program = "for i = 1, 100 do c:add(i) end c:update(function(n) return -n end) return #c";
    assert_eq!(lua.load(program).eval(), Ok(-5050));
    assert_eq!(counter.with(|counter: &Counter| counter.count), Ok(-5050));
    assert!(lua.to_text(&counter)?.starts_with(b"Counter: 0x"));
    assert_eq!(
        failure(&lua, "c:add({})"),
        "test:1: bad argument #1 to 'add' (number expected, got table)"
    );
    let wrong = "test:1: bad argument #1 to 'add' (Counter expected, got FILE*)";
    assert_eq!(failure(&lua, "c.add(io.stdout, 1)"), wrong);
    assert!(failure(&lua, "c:update(function() return #c end)").contains("already borrowed"));
    lua.create_userdata(Counter { count: 0, drops: drops.clone() })?;
    lua.collect()?;
    assert_eq!(drops.get(), 1);
    drop(lua);
    assert_eq!(drops.get(), 2);
    Ok(())
}

/// Tries to use the VM while the collector drops it.
struct Meddler(Table, Rc<RefCell<Option<Result<()>>>>);

impl Drop for Meddler {
    fn drop(&mut self) {
        self.1.replace(Some(self.0.push(1)));
    }
}

impl UserData for Meddler {
    fn register(_: &Methods<Self>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_drop_cannot_use_the_vm() -> Result<()> {
    let (lua, outcome) = (Lua::new(), Rc::new(RefCell::new(None)));
    lua.create_userdata(Meddler(lua.globals(), outcome.clone()))?;
    lua.collect()?;
    assert!(matches!(outcome.take(), Some(Err(Error::Misuse(_)))));
    Ok(())
}

#[test]
fn coroutines_are_resumed_from_rust() -> Result<()> {
    let lua = Lua::new();
    let body =
        lua.load("local a = ... local b = coroutine.yield(a + 1, 'more') error(b)").name("test");
    let thread = lua.create_thread(&body.into_function()?)?;
    assert_eq!(thread.resume(1), Ok((2, String::from("more"))));
    assert_eq!(thread.status(), Ok(ThreadStatus::Suspended));
    let expected =
        "test:1: end\nstack traceback:\n\t[C]: in function 'error'\n\ttest:1: in main chunk";
    assert_eq!(thread.resume::<()>("end").unwrap_err().to_string(), expected);
    assert_eq!(thread.status(), Ok(ThreadStatus::Dead));
    assert_eq!(thread.resume::<()>(()), Err(Error::runtime("cannot resume dead coroutine")));
    Ok(())
}

const HOT_SUM: &str = "local sum = 0 for i = 1, ... do sum = sum + i % 7 end return sum";

#[test]
fn vms_run_on_several_threads() {
    let run = || Lua::new().load(HOT_SUM).call::<i64>(700_000);
    for thread in [(); 4].map(|()| std::thread::spawn(run)) {
        assert_eq!(thread.join().unwrap(), Ok(2_100_000));
    }
}

#[test]
fn closing_runs_finalizers_and_dropping_frees_closures() -> Result<()> {
    let (lua, calls) = (Lua::new(), Rc::new(Cell::new(0)));
    let (counted, globals) = (calls.clone(), lua.globals());
    let count = lua.create_function(move |_, ()| {
        counted.update(|calls| calls + 1);
        globals.raw_len()
    })?;
    lua.load("kept = setmetatable({}, { __gc = ... })").call::<()>(count)?;
    lua.close()?;
    drop(lua);
    assert_eq!((calls.get(), Rc::strong_count(&calls)), (1, 1));
    Ok(())
}
