//! The time per iteration of the loops in `loops.lua`: interpreted, compiled without passes, and
//! compiled. Compilation is over before the timing starts.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use moonwake::{JitMode, Lua, Options, Passes};

const LOOPS: &str = include_str!("loops.lua");
const ITERATIONS: u64 = 100_000;

fn run(lua: &Lua, code: &str) {
    lua.load(code).name("loops").exec().unwrap();
}

fn loops(criterion: &mut Criterion) {
    let definitions = LOOPS.lines().filter_map(|line| line.strip_prefix("function "));
    for name in definitions.filter_map(|definition| definition.strip_suffix("(n)")) {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(ITERATIONS));
        for (way, mode, passes) in [
            ("interpreted", JitMode::Off, Passes::none()),
            ("compiled without passes", JitMode::Eager, Passes::none()),
            ("compiled", JitMode::Eager, Passes::default()),
        ] {
            let mut options = Options::default();
            (options.jit.mode, options.jit.passes) = (mode, passes);
            let (lua, call) = (Lua::with_options(options), format!("{name}({ITERATIONS})"));
            run(&lua, LOOPS);
            run(&lua, &call);
            assert_eq!(lua.stats().unwrap().loops > 0, mode != JitMode::Off);
            group.bench_function(way, |bencher| bencher.iter(|| run(&lua, &call)));
        }
        group.finish();
    }
}

criterion_group!(benches, loops);
criterion_main!(benches);
