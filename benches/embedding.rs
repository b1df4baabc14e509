//! What a host pays: for a VM, for a call in either direction, and for fuel.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use moonwake::{Function, IntoLua, JitMode, Lua, Methods, Options, Table, UserData, Value};

/// It compiles at once, so that no sample sees the interpreter.
fn eager() -> Lua {
    let mut options = Options::default();
    options.jit.mode = JitMode::Eager;
    Lua::with_options(options)
}

/// Measures one iteration of the loop in `code`, which gets their number and `argument`.
fn per_iteration(c: &mut Criterion, name: &str, lua: &Lua, code: &str, argument: impl IntoLua) {
    let argument = argument.into_lua(lua).unwrap();
    let chunk = lua.load(code).into_function().unwrap();
    let run = |iterations: u64| {
        let started = Instant::now();
        chunk.call::<()>((iterations, argument.clone())).unwrap();
        started.elapsed()
    };
    run(100_000);
    c.bench_function(name, |bencher| bencher.iter_custom(run));
}

fn new_vm(c: &mut Criterion) {
    c.bench_function("new vm", |bencher| bencher.iter(Lua::new));
}

struct Total(i64);

impl UserData for Total {
    fn register(methods: &Methods<Self>) -> moonwake::Result<()> {
        methods.add_method_mut("add", |_, total, amount: i64| {
            total.0 = total.0.wrapping_add(amount);
            Ok(total.0)
        })
    }
}

fn calls(c: &mut Criterion) {
    let lua = eager();
    let add = |(a, b): (i64, i64)| Ok(a.wrapping_add(b));
    for (name, function) in [
        ("call/pure", lua.create_pure_function(add)),
        ("call/leaf", lua.create_leaf_function(move |_, arguments| add(arguments))),
        ("call/general", lua.create_function(move |_, arguments| add(arguments))),
    ] {
        let code =
            "local n, add = ... local sum = 0 for i = 1, n do sum = add(sum, i) end return sum";
        per_iteration(c, name, &lua, code, function.unwrap());
    }
    let code =
        "local n, size = ... local sum = 0 for i = 1, n do sum = sum + size('some text') end";
    let size = lua.create_function(|_, text: String| Ok(text.len()));
    per_iteration(c, "call/string", &lua, code, size.unwrap());
    let code =
        "local n, get = ... local t, sum = { x = 1 }, 0 for i = 1, n do sum = sum + get(t) end";
    let get = lua.create_function(|_, table: Table| table.get::<i64>("x"));
    per_iteration(c, "call/table", &lua, code, get.unwrap());
    let code = "local n, total = ... for i = 1, n do total:add(i) end";
    per_iteration(c, "call/method", &lua, code, lua.create_userdata(Total(0)).unwrap());
    let in_lua: Function = lua.load("function(a, b) return a + b end").eval().unwrap();
    c.bench_function("call/into lua", |b| {
        b.iter(|| in_lua.call::<i64>(black_box((1, 2))).unwrap())
    });
}

const LOOPS: [(&str, &str); 3] = [
    (
        "floats",
        "local x, y = 0.1, 0.2 for i = 1, ... do x, y = x * x - y * y - 0.4, 2 * x * y + 0.3 end return x",
    ),
    (
        "table",
        "local t = {} for i = 1, 64 do t[i] = i end for i = 1, ... do t[i % 64 + 1] = t[i % 61 + 1] + i end",
    ),
    (
        "calls",
        "local function mix(a, b) return (a * 31 + b) % 1000003 end
               local hash = 0 for i = 1, ... do hash = mix(hash, i) end return hash",
    ),
];

fn fuel(c: &mut Criterion) {
    for (name, code) in LOOPS {
        for (state, fuel) in [("off", None), ("on", Some(u64::MAX))] {
            let lua = eager();
            lua.set_fuel(fuel).unwrap();
            per_iteration(c, &format!("fuel/{name}/{state}"), &lua, code, Value::Nil);
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = new_vm, calls, fuel
}
criterion_main!(benches);
