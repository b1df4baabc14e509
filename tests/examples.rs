//! Runs each example at the quick size that its header gives, and compares every way of compiling
//! it with the interpreter.

mod observed;
mod support;

use std::path::Path;

use observed::{Run, programs_in};
use support::{moonwake, text};

fn run(example: &Path, options: &[&str]) -> Run {
    let source = std::fs::read_to_string(example).unwrap();
    let size = source.lines().find_map(|line| line.strip_prefix("-- quick size: "));
    let size = size.unwrap_or_else(|| panic!("{} gives no quick size", example.display()));
    Run::of(&[options, &[example.to_str().unwrap(), size]].concat())
}

/// Checks each example's output, and that `is_as_promised` holds of its run.
fn check(options: &[&str], is_as_promised: impl Fn(&Path, &Run) -> bool) {
    for example in programs_in("examples") {
        let (expected, actual) = (run(&example, &["--jit=off"]), run(&example, options));
        let name = example.display();
        assert!(!expected.output.is_empty() && expected.units() == 0, "{name}");
        assert_eq!(actual.output, expected.output, "{name}");
        assert_eq!(actual.count("aborts"), 0, "{name}");
        assert!(is_as_promised(&example, &actual), "{name}");
    }
}

fn ran_compiled_code(_: &Path, run: &Run) -> bool {
    run.units() > 0 && run.count("guard_failures") > 0
}

/// These sizes may end before the compiler's thread does, so only the output is certain.
#[test]
fn compiled_in_the_background() {
    check(&["--jit=on"], |_, _| true);
}

#[test]
fn compiled_eagerly() {
    check(&["--jit=eager"], ran_compiled_code);
}

#[test]
fn compiled_without_passes() {
    check(&["--jit=eager", "--opt=none"], |example, run| {
        ran_compiled_code(example, run)
            && run.count("allocations_emitted") == run.count("allocations_recorded")
    });
}

#[test]
fn failing_each_guard_in_turn() {
    check(&["--jit=eager", "--stress=guards"], |example, stressed| {
        stressed.count("guard_failures") > run(example, &["--jit=eager"]).count("guard_failures")
    });
}

#[test]
fn unwinding_at_every_call() {
    check(&["--jit=eager", "--stress=unwinding"], ran_compiled_code);
}

#[test]
fn collecting_at_every_poll() {
    check(&["--jit=eager", "--stress=collector"], ran_compiled_code);
}

#[test]
fn dumps_read_back_as_text_traces() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dumped.trace");
    for example in programs_in("examples") {
        let dump = run(&example, &["--jit=eager", "--dump=raw,opt"]).dump;
        let graphs: Vec<_> = dump.split("# ==== ").skip(1).collect();
        // The last unit to be compiled, before and after, is among the largest.
        let [.., raw, optimized] = graphs[..] else { panic!("{}: {dump}", example.display()) };
        for graph in [raw, optimized] {
            std::fs::write(&path, format!("# {graph}")).unwrap();
            let done = moonwake(&["--optimize", path.to_str().unwrap()]).output().unwrap();
            assert!(done.status.success(), "{}: {}", example.display(), text(&done.stderr));
            let ways_on = ["jump(", "finish(", "leave("];
            assert!(ways_on.iter().any(|way| text(&done.stdout).contains(way)));
        }
    }
}
