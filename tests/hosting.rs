//! More of the embedding API: fields, typed errors, the host's state, borrowed strings, iterators,
//! and functions that yield or wait.

use std::cell::Cell;
use std::future::{Future, pending, poll_fn};
use std::num::ParseIntError;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use moonwake::*;

fn eager() -> Lua {
    let mut options = Options::default();
    options.jit.mode = JitMode::Eager;
    Lua::with_options(options)
}

fn failure(lua: &Lua, code: &str) -> String {
    match lua.load(code).name("test").exec().unwrap_err() {
        Error::Runtime { message, .. } => message.to_string(),
        other => other.to_string(),
    }
}

struct Point(i64, i64);

impl UserData for Point {
    fn name() -> &'static str {
        "Point"
    }

    fn register(methods: &Methods<Point>) -> Result<()> {
        methods.add_field("dimensions", 2)?;
        methods.add_field_getter("x", |_, point| Ok(point.0))?;
        methods.add_field_getter("y", |_, point| Ok(point.1))?;
        methods.add_field_setter("x", |_, point, x| {
            point.0 = x;
            Ok(())
        })?;
        methods.add_method("sum", |_, point, ()| Ok(point.0 + point.1))
    }
}

/// It has a field, and answers for all other keys itself.
struct Echo(i64);

impl UserData for Echo {
    fn register(methods: &Methods<Echo>) -> Result<()> {
        methods.add_field_getter("last", |_, echo| Ok(echo.0))?;
        methods.add_method("__index", |_, _, key: Value| Ok(key))?;
        methods.add_method_mut("__newindex", |_, echo, (_, value): (Value, i64)| {
            echo.0 = value;
            Ok(())
        })
    }
}

#[test]
fn userdata_have_fields() -> Result<()> {
    let lua = eager();
    lua.globals().set("p", lua.create_userdata(Point(0, 2))?)?;
    let hot = "for n = 1, 1000 do p.x = p.x + p.y + p.dimensions end return p:sum(), p.z";
    assert_eq!(lua.load(hot).eval(), Ok((4002, None::<i64>)));
    assert!(lua.stats()?.loops == 1 && lua.stats()?.guard_failures < 10);
    assert_eq!(failure(&lua, "p.y = 1"), "test:1: cannot set field 'y' of Point");
    assert_eq!(
        failure(&lua, "p.x = {}"),
        "test:1: bad value for field 'x' (number expected, got table)"
    );

    // The first of a type may be made where no Lua can run.
    lua.globals().set("echo", lua.create_leaf_function(|lua, ()| lua.create_userdata(Echo(0)))?)?;
    assert_eq!(lua.load("local e = echo() e.any = 7 return e.last, e[5]").eval(), Ok((7, 5)));
    Ok(())
}

#[test]
fn an_error_comes_back_with_its_type() -> Result<()> {
    let lua = eager();
    let parse = |text: String| text.parse::<i64>().map_err(Error::external);
    lua.globals().set("parse", lua.create_pure_function(parse)?)?;
    let relay = lua.create_function(|_, inner: Function| inner.call::<()>(()))?;
    lua.globals().set("relay", relay)?;
    let expected = "x".parse::<i64>().unwrap_err();
    for code in [
        "parse('x')",
        "for n = 1, 500 do parse(n < 400 and '1' or 'x') end",
        "error(select(2, pcall(parse, 'x')))",
        "relay(coroutine.wrap(function() parse('x') end))",
    ] {
        let error = lua.load(code).exec().unwrap_err();
        assert_eq!(error.downcast_ref(), Some(&expected), "{code}");
        assert_eq!(error.to_string(), expected.to_string());
        assert!(error.downcast_ref::<std::fmt::Error>().is_none());
    }
    let thread = lua.create_thread(&lua.globals().get("parse")?)?;
    assert!(thread.resume::<()>("x").unwrap_err().downcast_ref::<ParseIntError>().is_some());

    let caught = lua.load("local _, err = pcall(parse, '') return err, tostring(err), 1 .. err");
    let (value, text, joined): (Value, String, String) = caught.eval()?;
    assert_eq!(lua.external_error(&value).map(|error| error.to_string()), Some(text.clone()));
    assert_eq!(joined, format!("1{text}"));
    fn is_shareable<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    is_shareable::<Error>();
    Ok(())
}

#[test]
fn a_closure_may_change_what_it_has_captured() -> Result<()> {
    let (lua, mut calls) = (eager(), 0);
    let count = lua.create_function_mut(move |_, inner: Option<Function>| {
        calls += 1;
        inner.map_or(Ok(calls), |inner| inner.call(()))
    });
    lua.globals().set("count", count?)?;
    assert_eq!(failure(&lua, "count(count)"), "a mutable function cannot be called while it runs");
    assert_eq!(lua.load("for n = 1, 98 do count() end return count()").eval(), Ok(100));
    Ok(())
}

#[test]
fn a_vm_keeps_the_hosts_data() -> Result<()> {
    let lua = Lua::new();
    let log =
        lua.create_function(|lua, n: i64| lua.with_app_data_mut(|log: &mut Vec<i64>| log.push(n)))?;
    assert!(log.call::<()>(0).unwrap_err().to_string().contains("no application data"));
    assert_eq!(lua.set_app_data(vec![1_i64]), Ok(None));
    log.call::<()>(2)?;
    let (call, removal) =
        lua.with_app_data(|_: &Vec<i64>| (log.call::<()>(3), lua.remove_app_data::<Vec<i64>>()))?;
    assert!(call.is_err() && removal.is_err());
    assert_eq!(lua.set_app_data(Vec::<i64>::new()), Ok(Some(vec![1, 2])));
    assert_eq!(lua.remove_app_data(), Ok(Some(Vec::<i64>::new())));
    assert_eq!(lua.remove_app_data::<Vec<i64>>(), Ok(None));
    Ok(())
}

#[test]
fn a_string_crosses_without_a_copy() -> Result<()> {
    let lua = Lua::new();
    let long = lua.create_string("moon".repeat(1000))?;
    let same = lua.create_function(|_, (text, n): (LuaString, i64)| Ok((text, n)))?;
    let (back, _): (LuaString, i64) = same.call((&long, 1))?;
    let table = lua.create_table_from([(1, back)])?;
    lua.collect()?;
    assert_eq!(table.get::<LuaString>(1)?.as_bytes()?.as_ptr(), long.as_bytes()?.as_ptr());
    assert_eq!(&*same.call::<LuaString>((12, 1))?.to_str()?, "12");
    assert!(lua.create_string([255])?.to_str().is_err());

    let text = long.to_str()?;
    drop(lua);
    assert!(text.ends_with("moonmoon"));
    drop(text);
    assert!(matches!(long.as_bytes(), Err(Error::Misuse(_))));
    Ok(())
}

#[test]
fn a_table_is_read_one_entry_at_a_time() -> Result<()> {
    let lua = Lua::new();
    let table: Table = lua.load("{ 1, 2, 3, x = 4, [0.5] = 5, [9] = 6 }").eval()?;
    assert_eq!(table.items().collect::<Result<Vec<u8>>>(), Ok(vec![1, 2, 3]));
    assert_eq!(table.iter::<i64, i64>().filter(Result::is_err).count(), 2);
    let mut sum = 0;
    for entry in table.iter::<Value, i64>() {
        let (key, value) = entry?;
        table.set(key, Value::Nil)?;
        lua.collect()?;
        sum += value;
    }
    assert_eq!((sum, table.iter::<Value, Value>().count()), (21, 0));
    let (entries, items) = (table.iter::<Value, Value>(), table.items::<Value>());
    drop(lua);
    assert_eq!((entries.count(), items.count()), (1, 1), "each gives its error once");
    Ok(())
}

/// Yields the total so far, and adds what it is resumed with until that is nil.
fn accumulate(lua: &Lua, total: i64) -> Result<Step> {
    Step::suspend(lua, total, move |lua, more: Option<i64>| match more {
        Some(..0) => Err(Error::runtime("negative")),
        Some(more) => accumulate(lua, total + more),
        None => Step::finish(lua, ("total", total)),
    })
}

#[test]
fn a_function_may_yield() -> Result<()> {
    let lua = eager();
    lua.globals().set("accumulate", lua.create_yielding_function(accumulate)?)?;
    let often = "require 'moonwake.stackless'.limit(100)
        local add = coroutine.wrap(accumulate)
        for n = 1, 1000 do assert(add(n) == n * (n + 1) // 2) end
        return add()";
    assert_eq!(lua.load(often).eval(), Ok((String::from("total"), 500500)));
    let caught = "local add = coroutine.wrap(pcall) add(accumulate, 1) return add(-1)";
    assert_eq!(lua.load(caught).eval(), Ok((false, String::from("negative"))));
    assert_eq!(failure(&lua, "accumulate(1)"), "attempt to yield from outside a coroutine");
    assert!(failure(&lua, "accumulate()").contains("bad argument #1 to 'accumulate'"));
    let at_once = lua.create_yielding_function(|lua, ()| Step::finish(lua, ()))?;
    assert_eq!(at_once.call(()), Ok(Variadic::<Value>(vec![])));
    Ok(())
}

fn poll_once<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Gives the output, and how often the future was not ready.
fn block_on<T>(future: impl Future<Output = T>) -> (T, usize) {
    let mut future = pin!(future);
    let attempt = |waits| match poll_once(future.as_mut()) {
        Poll::Ready(output) => Some((output, waits)),
        Poll::Pending => None,
    };
    (0..1000).find_map(attempt).expect("it ends")
}

#[test]
fn a_function_may_wait_for_a_future() -> Result<()> {
    let lua = eager();
    let sleep = lua.create_async_function(|lua, ticks: i64| async move {
        let mut left = u8::try_from(ticks).map_err(Error::external)?;
        poll_fn(|_| {
            left.checked_sub(1).map(|rest| left = rest).map_or(Poll::Ready(()), |()| Poll::Pending)
        })
        .await;
        lua.load("return ... * 10").call::<i64>(ticks)
    });
    lua.globals().set("sleep", sleep?)?;
    let task = |code| lua.load(code).into_function();
    let sleeper = task(
        "local a = sleep(...) coroutine.yield('ignored') return a + sleep(0), pcall(sleep, 1)",
    )?;
    assert_eq!(block_on(sleeper.call_async(3)), (Ok((30, true, 10)), 5));

    let (mut slow, mut quick) =
        (pin!(sleeper.call_async::<i64>(9)), pin!(sleeper.call_async::<i64>(1)));
    assert!(poll_once(slow.as_mut()).is_pending());
    assert_eq!((block_on(quick.as_mut()).0, block_on(slow.as_mut()).0), (Ok(10), Ok(90)));

    let error = block_on(sleeper.call_async::<()>(-1)).0.unwrap_err();
    assert!(error.downcast_ref::<std::num::TryFromIntError>().is_some());
    assert!(failure(&lua, "sleep(1)").ends_with("needs an asynchronous call"));
    let nested = block_on(task("coroutine.wrap(sleep)(1)")?.call_async::<()>(())).0;
    assert!(nested.unwrap_err().to_string().contains("needs an asynchronous call"));
    Ok(())
}

#[test]
fn dropping_an_asynchronous_call_frees_its_future_and_its_vm() -> Result<()> {
    let (lua, witness) = (Lua::new(), Rc::new(Cell::new(0)));
    let held = Rc::clone(&witness);
    let forever = lua.create_async_function(move |lua, ()| {
        let held = Rc::clone(&held);
        async move {
            held.set(1);
            pending::<()>().await;
            lua.collect()
        }
    })?;
    let mut call = Box::pin(forever.call_async::<()>(()));
    assert!(poll_once(call.as_mut()).is_pending());
    assert_eq!((witness.get(), Rc::strong_count(&witness)), (1, 3));
    drop((call, lua));
    assert_eq!(Rc::strong_count(&witness), 1);
    Ok(())
}
