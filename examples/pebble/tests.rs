//! Pebble prints the same with and without its JIT. These are also the tracer's tests without Lua.

use moonwake_tracer::{ExitKind, JitMode, JitOptions, Stats, Tracer};

use crate::machine::Machine;
use crate::syntax::Program;

struct Run {
    /// With any error at its end.
    output: String,
    dumps: String,
    stats: Stats,
    /// How many exits were forced that retry, jump and poll.
    forced: [u64; 3],
}

fn options(mode: JitMode, stress_guards: bool) -> JitOptions {
    let mut options = JitOptions::default();
    (options.mode, options.dumps.opt, options.stress_guards) = (mode, true, stress_guards);
    options
}

fn run(source: &str, options: JitOptions) -> Run {
    let (mut output, mut dumps) = (Vec::new(), Vec::new());
    let program = Program::parse("test", source).unwrap();
    let mut machine = Machine::new(program, options, &mut output, &mut dumps);
    let error = machine.run().err().map(|error| error.to_string()).unwrap_or_default();
    let kinds = [ExitKind::Retry, ExitKind::Jump, ExitKind::Poll];
    let (stats, forced) = (machine.tracer.stats(), kinds.map(|k| machine.tracer.forced_exits(k)));
    drop(machine);
    let [output, dumps] = [output, dumps].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { output: output + &error, dumps, stats, forced }
}

/// The eager run, after checking that it compiles and that every mode prints `expected`.
#[track_caller]
fn check(source: &str, expected: &str) -> Run {
    use JitMode::{Eager, Off, On};
    let [.., eager] =
        [(Off, false), (On, false), (Eager, true), (Eager, false)].map(|(mode, stress)| {
            let run = run(source, options(mode, stress));
            assert!(run.output.ends_with(expected), "{mode:?}, {stress}: {}", run.output);
            run
        });
    assert!(eager.stats.loops + eager.stats.functions > 0);
    assert_eq!(eager.stats.aborts, 0);
    eager
}

fn fibonacci(iterations: &str) -> String {
    include_str!("fibonacci.pebble").replace("20000000", iterations)
}

#[test]
fn a_virtual_pair_is_built_when_a_guard_fails() {
    let run = check(&fibonacci("28"), "(1 1)\n(317811 514229)\n");
    let (_, last) = run.dumps.rsplit_once("# ==== loop").unwrap();
    assert!(last.contains("= Pair{") && !last.contains("new("), "{last}");
}

const NESTED: &str = "(set i 0) (set list 0) (set sum 0)
    (while (< i 300)
      (set j 0)
      (while (< j i)
        (if (% j 3) (set list (pair j list)))
        (if (< (% (* i j) 1009) 1) (print (pair i sum)))
        (set sum (+ sum j))
        (set j (+ j 1)))
      (set i (+ i 1)))
    (while (left list) (set sum (- sum (left list))) (set list (right list)))";

#[test]
fn bridges_nested_loops_and_pairs_that_escape() {
    let run = check(NESTED, "(299 4410549)\nexpected a pair");
    assert!(run.stats.bridges > 0 && run.stats.guard_failures < 100, "{:?}", run.stats);
}

#[test]
fn a_guard_that_turns_hot_gets_a_bridge() {
    let source = "(set i 0) (set sum 0)
        (while (< i 1000) (if (< 500 i) (set sum (+ sum i))) (set i (+ i 1)))
        (print sum)";
    let stats = check(source, "374250\n").stats;
    assert_eq!((stats.bridges, stats.recompilations), (1, 1));
    assert!(stats.guard_failures < 10);
}

#[test]
fn a_guard_fails_inside_inlined_calls() {
    let source = "(def clamp (x) (if (< 900 x) (return 900)) (return x))
        (def twice (x) (return (+ (clamp x) (clamp (+ x 1)))))
        (set i 0) (set sum 0)
        (while (< i 1000) (set sum (+ sum (twice i))) (set i (+ i 1)))
        (print sum)";
    assert!(check(source, "990000\n").stats.guard_failures < 50);
}

#[test]
fn functions_recurse_and_return_from_loops() {
    let source = "(def fib (n) (if (< n 2) (return n)) (return (+ (fib (- n 1)) (fib (- n 2)))))
        (def root (n) (set r 0) (while 1 (if (< n (* r r)) (return (- r 1))) (set r (+ r 1))))
        (print (pair (fib 20) (root (fib 20))))";
    let stats = check(source, "(6765 82)\n").stats;
    assert_eq!((stats.functions, stats.loops), (1, 1));
    check(
        "(def down (n) (print n) (return (down (+ n 1)))) (print (down 2))",
        "10000\ncalls nest too deeply",
    );
}

const GLOBAL: &str = "(set $step 1) (set $other 0) (set i 0) (set sum 0)
    (while (< i 2000)
      (if (< (% (+ i 1000) 2000) 1) (set $step 77))
      (if (< (% (+ i 500) 2000) 1) (set $other 1))
      (set sum (+ sum $step))
      (set i (+ i 1)))
    (print sum)";

#[test]
fn a_global_is_a_constant_until_it_is_set() {
    let run = check(GLOBAL, "78000\n");
    assert_eq!((run.stats.invalidations, run.stats.loops), (1, 2));
    assert!(run.dumps.contains(", 77)"), "{}", run.dumps);
}

#[test]
fn a_global_that_changes_while_it_is_being_recorded_is_not_assumed() {
    for period in 1..12 {
        let source = format!(
            "(set $n 0) (set i 0) (set sum 0)
             (while (< i 600)
               (set sum (+ sum $n))
               (if (< (% i {period}) 1) (set $n i))
               (set i (+ i 1)))
             (print sum)"
        );
        let sum: i64 = (1..600).map(|i| (i - 1) / period * period).sum();
        assert_eq!(run(&source, options(JitMode::Eager, false)).output, format!("{sum}\n"));
    }
}

#[test]
fn stress_forces_every_kind_of_exit_from_the_usual_code() {
    let [usual, stressed] =
        [false, true].map(|stress| run(NESTED, options(JitMode::Eager, stress)));
    assert!(stressed.forced.iter().all(|&count| count > 0), "{:?}", stressed.forced);
    let first_unit = |run: &Run| run.dumps.split("# ====").nth(1).unwrap().to_owned();
    assert_eq!(first_unit(&stressed), first_unit(&usual));
}

#[test]
fn releasing_memory_leaves_only_the_cells() {
    let (mut output, mut dumps) = (Vec::new(), Vec::new());
    let program = Program::parse("test", &fibonacci("100")).unwrap();
    let mut machine =
        Machine::new(program, options(JitMode::Eager, false), &mut output, &mut dumps);
    machine.run().unwrap();
    let stats = machine.tracer.stats();
    assert!(stats.held_bytes > stats.code_bytes + 4000);
    Tracer::release_memory(&mut machine);
    assert!(machine.tracer.stats().held_bytes < 1000);
}

#[test]
fn the_command_dumps_counts_explains_and_reports() {
    let path = std::env::temp_dir().join(format!("pebble-{}", std::process::id()));
    let (path, report) = (path.to_str().unwrap(), format!("{}.html", path.display()));
    std::fs::write(path, format!("\u{feff}{}", GLOBAL.replace('\n', "\r\n"))).unwrap();
    let flags = ["--eager", "--dump", "--stats", "--explain", &format!("--report={report}"), path];
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    super::command(&flags.map(String::from), &mut output, &mut errors).unwrap();
    let (errors, page) = (String::from_utf8(errors).unwrap(), std::fs::read_to_string(&report));
    [path, &report].into_iter().try_for_each(std::fs::remove_file).unwrap();
    assert_eq!(output, b"78000\n");
    for part in
        ["# ==== loop 1.1 at line 2", "invalidations           1", "took '$step' for a constant"]
    {
        assert!(errors.contains(part), "{part}: {errors}");
    }
    assert!(page.unwrap().contains("(set sum (+ sum $step))"));
}

#[test]
fn bad_programs_get_messages() {
    let error = |source: &str| Program::parse("test", source).err().unwrap();
    assert_eq!(error("(print (+ 1"), "the program ends too soon");
    assert_eq!(error("(print (print 1))"), "`print` makes no sense here");
    assert_eq!(error("(return 1)"), "`return` makes no sense here");
    assert_eq!(error("(def f (x)) (print (f 1 2))"), "expected `)` to end `f`");
    assert_eq!(error(&"(if 1 ".repeat(200)), "forms nest too deeply");
    let run = run("(print x) (print (+ x 1))", JitOptions::default());
    assert_eq!(run.output, "nil\nexpected an integer");
}

#[test]
fn a_position_hint_removes_the_dispatch_of_a_state_machine() {
    let source = "(set state 0) (set i 0) (set sum 0)
        (while (< i 3000)
          HINT
          (if (< state 1) (set sum (+ sum i)))
          (if (< 1 state) (set i (+ i 1)))
          (set state (% (+ state 1) 3)))
        (print sum)";
    let divides = ["", "(position state)"].map(|hint| {
        let run = check(&source.replace("HINT", hint), "4498500\n");
        let (_, last) = run.dumps.rsplit_once("# ==== loop").unwrap();
        last.contains("mul") || last.contains("mod")
    });
    assert_eq!(divides, [true, false]);
}
