//! The time per operation of the optimizer and of the backend, on the graphs that some examples
//! record. An element is an operation that goes into the stage. `scaling` optimizes traces of two
//! lengths and encodes their resume data.

#[path = "../optimizer/tests/scaling/shapes.rs"]
mod shapes;

use std::process::Command;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use moonwake_backend::{Compiler, Context, Runtime, Settings};
use moonwake_ir::Graph;
use moonwake_optimizer::{Options, optimize};
use moonwake_resume::{ResumeData, Slots};

/// Names and sizes.
const EXAMPLES: [(&str, &str); 4] =
    [("boxed_arithmetic", "7000"), ("nbody", "2500"), ("raytracer", "12"), ("stack_machine", "90")];

extern "C" fn allocate(_: *mut Context, _: usize) -> *mut u8 {
    unreachable!("the code is never run")
}

extern "C" fn remember(_: *mut Context, _: *mut u8) {
    unreachable!("the code is never run")
}

fn recorded_graphs(example: &str, size: &str) -> Vec<Graph> {
    let path = format!("{}/examples/{example}.lua", env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_moonwake"));
    let done = command.args(["--jit=eager", "--dump=raw", &path, size]).output().unwrap();
    let dump = String::from_utf8(done.stderr).unwrap();
    assert!(done.status.success(), "{dump}");
    dump.split("# ==== ")
        .skip(1)
        .map(|unit| moonwake_ir::parse(&format!("# {unit}")).unwrap())
        .collect()
}

fn operations(graphs: &[Graph]) -> Throughput {
    Throughput::Elements(graphs.iter().flat_map(Graph::ops).count() as u64)
}

fn pipeline(criterion: &mut Criterion) {
    let mut compiler = Compiler::new(Runtime { allocate, remember }).unwrap();
    let options = Options::default();
    for (example, size) in EXAMPLES {
        let raw = recorded_graphs(example, size);
        let optimize_all = || raw.iter().map(|graph| optimize(graph, &options).unwrap()).collect();
        let optimized: Vec<Graph> = optimize_all();
        let mut group = criterion.benchmark_group(example);
        group.throughput(operations(&raw));
        group.bench_function("optimizer", |bencher| bencher.iter(optimize_all));
        group.throughput(operations(&optimized));
        group.bench_function("backend", |bencher| {
            let mut size = |graph| compiler.compile(graph, Settings::default()).unwrap().size();
            bencher.iter(|| optimized.iter().map(&mut size).sum::<usize>());
        });
        group.finish();
    }
}

fn scaling(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scaling");
    for (name, shape) in shapes::SHAPES {
        for length in [200, 2000] {
            let raw = [shape(length)];
            group.throughput(operations(&raw));
            group.bench_function(format!("{name}/{length}"), |bencher| {
                let optimized = || optimize(&raw[0], &Options::default()).unwrap();
                bencher.iter(|| ResumeData::new(&optimized(), Slots::Shared).unwrap().0.size());
            });
        }
    }
    group.finish();
}

criterion_group!(benches, pipeline, scaling);
criterion_main!(benches);
