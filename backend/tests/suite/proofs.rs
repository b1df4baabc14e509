//! Has Z3 prove that integer traces mean the same before and after optimization, at 64 bits.
//!
//! These tests do nothing unless `MOONWAKE_Z3=1`. The meaning of each resop is stated here a second
//! time, for Z3, and is itself checked against the evaluator's.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};

use moonwake_ir::{Const, Exit, Graph, Kind, Op, OpClass, Opcode, Operand, Saved, Var, parse};
use moonwake_optimizer::{Error, Options, optimize};

use crate::generate::{Theme, generate};

/// Bounds Z3's work on one trace, in its own units, so that the verdict is the same on any machine.
const EFFORT: u32 = 4_000_000;

fn is_enabled() -> bool {
    std::env::var("MOONWAKE_Z3").is_ok_and(|value| value == "1")
}

fn word(value: i64) -> String {
    format!("#x{value:016x}")
}

/// The result of an integer operation on `a` and `b`.
fn meaning(opcode: Opcode, a: &str, b: &str) -> Option<String> {
    let (zero, one) = (word(0), word(1));
    let plain = |name: &str| format!("({name} {a} {b})");
    let flag = |test: String| format!("(ite {test} {one} {zero})");
    let shift = |name: &str| format!("({name} {a} (bvand {b} {}))", word(63));
    let unless_zero = |term: String| format!("(ite (= {b} {zero}) {zero} {term})");
    Some(match opcode {
        Opcode::IntAdd | Opcode::IntAddOvf => plain("bvadd"),
        Opcode::IntSub | Opcode::IntSubOvf => plain("bvsub"),
        Opcode::IntMul | Opcode::IntMulOvf => plain("bvmul"),
        Opcode::IntFloorDiv => {
            let was_rounded_up = flag(format!("(distinct (bvsrem {a} {b}) (bvsmod {a} {b}))"));
            unless_zero(format!("(bvsub (bvsdiv {a} {b}) {was_rounded_up})"))
        }
        Opcode::IntFloorMod => unless_zero(plain("bvsmod")),
        Opcode::UintDiv => unless_zero(plain("bvudiv")),
        Opcode::UintMulHigh => {
            format!("((_ extract 127 64) (bvmul (concat {zero} {a}) (concat {zero} {b})))")
        }
        Opcode::IntAnd => plain("bvand"),
        Opcode::IntOr => plain("bvor"),
        Opcode::IntXor => plain("bvxor"),
        Opcode::IntLshift => shift("bvshl"),
        Opcode::IntRshift => shift("bvashr"),
        Opcode::UintRshift => shift("bvlshr"),
        Opcode::IntNeg => format!("(bvneg {a})"),
        Opcode::IntInvert => format!("(bvnot {a})"),
        Opcode::IntMin => format!("(ite (bvslt {a} {b}) {a} {b})"),
        Opcode::IntMax => format!("(ite (bvslt {a} {b}) {b} {a})"),
        Opcode::IntIsTrue => flag(format!("(distinct {a} {zero})")),
        Opcode::IntIsZero => flag(format!("(= {a} {zero})")),
        Opcode::IntEq => flag(plain("=")),
        Opcode::IntNe => flag(plain("distinct")),
        Opcode::IntLt => flag(plain("bvslt")),
        Opcode::IntLe => flag(plain("bvsle")),
        Opcode::IntGt => flag(plain("bvsgt")),
        Opcode::IntGe => flag(plain("bvsge")),
        Opcode::UintLt => flag(plain("bvult")),
        Opcode::UintLe => flag(plain("bvule")),
        Opcode::UintGt => flag(plain("bvugt")),
        Opcode::UintGe => flag(plain("bvuge")),
        _ => return None,
    })
}

/// One way for a trace to end.
struct Ending {
    /// What the guest sees besides the values. It is empty for `finish`.
    form: String,
    is_named: bool,
    is_reached: String,
    is_taken: String,
    values: Vec<String>,
}

/// Defines the values of a linear integer trace in `script`. Gives nothing for any other graph.
fn translate(graph: &Graph, side: char, script: &mut String) -> Option<Vec<Ending>> {
    let [block] = &graph.blocks[..] else { return None };
    let term = |operand: Operand| match operand {
        Operand::Var(var) if graph[var] == Kind::Int => Some(format!("{side}{}", var.0)),
        _ => operand.as_int().map(word),
    };
    let mut define = |name: &str, sort: &str, term: &str| {
        writeln!(script, "(define-const {name} {sort} {term})").unwrap();
    };
    for (index, &param) in block.params.iter().enumerate() {
        define(&term(param.into())?, "Word", &format!("input{index}"));
    }
    let (mut endings, mut is_reached, mut overflows) =
        (Vec::new(), "true".to_string(), String::new());
    for (index, op) in block.ops.iter().enumerate() {
        let args = op.args.iter().map(|&arg| term(arg)).collect::<Option<Vec<_>>>()?;
        let [a, b] = [0, 1].map(|index| args.get(index).map_or("", String::as_str));
        if let Some(result) = op.result {
            let result = term(result.into())?;
            define(&result, "Word", &meaning(op.opcode, a, b)?);
            if op.opcode.class() == OpClass::Overflow {
                let [a, b, result] =
                    [a, b, &result].map(|term| format!("((_ sign_extend 64) {term})"));
                overflows = format!("(distinct {result} {})", meaning(op.opcode, &a, &b)?);
            }
            continue;
        }
        let passes = match op.opcode {
            Opcode::GuardTrue => format!("(distinct {a} {})", word(0)),
            Opcode::GuardFalse => format!("(= {a} {})", word(0)),
            Opcode::GuardValue => format!("(= {a} {b})"),
            Opcode::GuardOverflow => overflows.clone(),
            Opcode::GuardNoOverflow => format!("(not {overflows})"),
            Opcode::Finish | Opcode::Leave => "false".into(),
            _ => return None,
        };
        let (mut form, mut is_named, mut values) = (String::new(), true, args);
        if let Exit::Resume(id) = op.exit {
            (form, is_named, values) =
                (format!("{:?}", graph[id].exit), graph[id].exit.is_some(), vec![]);
            for frame in std::iter::once(graph[id].frame).chain(graph.callers(graph[id].frame)) {
                form += &format!(" {} at {}", graph[frame].values.len(), graph[frame].position);
                for value in &graph[frame].values {
                    let Saved::Value(operand) = *value else { return None };
                    values.push(term(operand)?);
                }
            }
        }
        let (is_taken, is_passed) =
            (format!("(and {is_reached} (not {passes}))"), format!("{side}_{index}"));
        define(&is_passed, "Bool", &format!("(and {is_reached} {passes})"));
        let is_reached = std::mem::replace(&mut is_reached, is_passed);
        endings.push(Ending { form, is_named, is_reached, is_taken, values });
    }
    Some(endings)
}

/// A script that is unsatisfiable if `after` may replace `before`. Without `after`, the claim is
/// that `before` never finishes.
fn counterexample(before: &Graph, after: Option<&Graph>) -> Option<String> {
    let mut script =
        format!("(set-option :rlimit {EFFORT})\n(define-sort Word () (_ BitVec 64))\n");
    for index in 0..before.blocks[0].params.len() {
        writeln!(script, "(declare-const input{index} Word)").unwrap();
    }
    let originals = translate(before, 'a', &mut script)?;
    let finish = originals.iter().find(|ending| ending.form.is_empty());
    let finishes = finish.map_or("false", |ending| &ending.is_taken);
    let Some(after) = after else {
        return Some(format!("{script}(assert {finishes})\n(check-sat)\n"));
    };
    let mut faults = String::new();
    for ending in translate(after, 'b', &mut script).expect("it is still a linear integer trace") {
        let alike = |other: &&Ending| {
            other.form == ending.form && other.values.len() == ending.values.len()
        };
        let excuses = originals.iter().filter(alike).map(|original| {
            let pairs = original.values.iter().zip(&ending.values);
            let same: String = pairs.map(|(a, b)| format!(" (= {a} {b})")).collect();
            // A guard without a name may have taken on the test of a later one.
            match original.is_named {
                true => format!(" (and {}{same})", original.is_taken),
                false => format!(" (and {} (not {finishes}){same})", original.is_reached),
            }
        });
        faults +=
            &format!(" (and {} (not (or false{})))", ending.is_taken, excuses.collect::<String>());
    }
    Some(format!("{script}(assert (or false{faults}))\n(check-sat)\n"))
}

fn z3(script: &str) -> String {
    let mut command = Command::new("z3");
    let child = command.arg("-in").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.expect("MOONWAKE_Z3=1 needs z3");
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().trim().into()
}

/// Z3 may give up on a few, such as those that divide by multiplying. The fuzzer covers those.
fn prove_all(graphs: impl Iterator<Item = Graph>) {
    let (mut proved, mut open) = (0, 0);
    for raw in graphs {
        let optimized = match optimize(&raw, &Options::default()) {
            Err(Error::Invalid(_)) => None,
            other => Some(other.unwrap()),
        };
        let Some(script) = counterexample(&raw, optimized.as_ref()) else { continue };
        match z3(&script).as_str() {
            "unsat" => proved += 1,
            "unknown" => open += 1,
            answer => {
                panic!("{answer}: {raw}\nbecame\n{}\n{script}", optimized.unwrap_or_default())
            }
        }
    }
    println!("{proved} proved, {open} open");
    assert!(proved > 0 && proved >= 4 * open, "{proved} proved, {open} open");
}

#[test]
fn random_integer_traces_are_optimized_soundly() {
    if is_enabled() {
        prove_all(
            crate::fuzz::seeds(150).map(|seed| parse(&generate(seed, Theme::Integers)).unwrap()),
        );
    }
}

/// Whatever reads as a trace in the files under `path`: a whole file, or a quoted part of one.
fn traces_in(path: &Path) -> Vec<Graph> {
    if let Ok(entries) = path.read_dir() {
        return entries.flat_map(|entry| traces_in(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    text.split('"').filter_map(|part| parse(&part.replace("jump(", "finish(")).ok()).collect()
}

#[test]
fn the_optimizers_test_traces_are_optimized_soundly() {
    if is_enabled() {
        prove_all(
            traces_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../optimizer/tests"))
                .into_iter(),
        );
    }
}

#[test]
fn z3_and_the_evaluator_agree_on_each_resop_and_a_wrong_rule_is_refuted() {
    if !is_enabled() {
        return;
    }
    let values = [0, 1, -1, 3, -7, 64, i64::MAX, i64::MIN];
    let mut claims = String::new();
    for &opcode in Opcode::ALL {
        let Some((kinds @ [Kind::Int, ..], Kind::Int)) = opcode.signature() else { continue };
        for (a, b) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
            let result =
                opcode.apply(&[a, b].map(Const::Int)[..kinds.len()]).unwrap().to_slot().bits;
            let term = meaning(opcode, &word(a), &word(b)).unwrap();
            writeln!(claims, "(assert (= {term} {}))", word(result as i64)).unwrap();
        }
    }
    assert_eq!(z3(&format!("{claims}(check-sat)")), "sat");

    let before = parse("[i0]\ni1 = int_add(i0, 1)\ni2 = int_gt(i1, i0)\nfinish(i2)").unwrap();
    let wrong = parse("[i0]\nfinish(1)").unwrap();
    assert_eq!(z3(&counterexample(&before, Some(&wrong)).unwrap()), "sat");
}

/// Words as integers that wrap. Z3 answers in this theory at once, and takes minutes on 64 bits.
const WRAPPING: &str = "
    (define-const all Int 18446744073709551616)
    (define-fun fits ((x Int)) Bool (and (<= (- all) (* 2 x)) (< (* 2 x) all)))
    (define-fun wrap ((x Int)) Int (ite (fits x) x (ite (< x 0) (+ x all) (- x all))))
    (define-fun unsigned ((x Int)) Int (ite (< x 0) (+ x all) x))";

fn integer(value: i64) -> String {
    if value < 0 { format!("(- {})", value.unsigned_abs()) } else { value.to_string() }
}

/// Like `meaning`, for the operations that strips are tested with.
fn arithmetic(opcode: Opcode, a: &str, b: &str) -> String {
    let signed = |name: &str| format!("(ite ({name} {a} {b}) 1 0)");
    let unsigned = |name: &str| format!("(ite ({name} (unsigned {a}) (unsigned {b})) 1 0)");
    match opcode {
        Opcode::IntAdd => format!("(wrap (+ {a} {b}))"),
        Opcode::IntSub => format!("(wrap (- {a} {b}))"),
        // The product is a strip's length times its step, and the claim says that it fits.
        Opcode::IntMul => format!("(* {a} {b})"),
        Opcode::IntRshift => format!("(div {a} {})", 1 << b.parse::<u32>().unwrap()),
        Opcode::IntFloorDiv => format!("(div {a} {b})"),
        Opcode::IntMin => format!("(ite (< {a} {b}) {a} {b})"),
        Opcode::IntNe => signed("distinct"),
        Opcode::IntLt => signed("<"),
        Opcode::IntLe => signed("<="),
        Opcode::IntGt => signed(">"),
        Opcode::IntGe => signed(">="),
        Opcode::UintLt => unsigned("<"),
        Opcode::UintLe => unsigned("<="),
        Opcode::UintGt => unsigned(">"),
        Opcode::UintGe => unsigned(">="),
        _ => panic!("{opcode:?} has no meaning on integers yet"),
    }
}

fn first_with_work(graph: &Graph) -> usize {
    usize::from(graph.blocks[0].ops.len() == 1)
}

/// The values of a graph's first block, and the conditions of its guards. If that block only passes
/// the first input on to the next, they are those of the next.
fn run_first_block(graph: &Graph, inputs: [String; 3]) -> (HashMap<Var, String>, String) {
    let mut terms: HashMap<_, _> = graph.blocks[0].params.iter().copied().zip(inputs).collect();
    let block = &graph.blocks[first_with_work(graph)];
    terms.insert(block.params[0], terms[&graph.blocks[0].params[0]].clone());
    let mut passed = String::new();
    for op in &block.ops {
        let term = |arg: &Operand| {
            arg.as_int().map_or_else(|| terms[&arg.as_var().unwrap()].clone(), integer)
        };
        let args: Vec<_> = op.args.iter().map(term).collect();
        let [a, b] = [0, 1].map(|index| args.get(index).map_or("", String::as_str));
        match (op.opcode, op.result) {
            (_, Some(result)) => _ = terms.insert(result, arithmetic(op.opcode, a, b)),
            (Opcode::GuardTrue, _) => passed += &format!(" (distinct {a} 0)"),
            (Opcode::GuardFalse, _) => passed += &format!(" (= {a} 0)"),
            _ => {}
        }
    }
    (terms, passed)
}

/// Whether a guard of the loop can fail in an iteration that its strip runs. The loop has one block.
/// Its parameters are a counter, a limit and this `offset`, and the first two go up by `steps`.
fn strip_counterexample(raw: &Graph, optimized: &Graph, steps: [i64; 2], offset: &str) -> String {
    let (terms, tests) = run_first_block(optimized, ["first", "limit", offset].map(String::from));
    // The test's last guard compares the number of iterations, and the strip ends after as many.
    let argument = |block: usize, opcode, at: usize| {
        let block = &optimized.blocks[first_with_work(optimized) + block];
        let last = block.ops.iter().rfind(|op| op.opcode == opcode).unwrap();
        &terms[&last.args[at].as_var().unwrap()]
    };
    let (count, end) = (argument(0, Opcode::IntGe, 0), argument(1, Opcode::IntNe, 1));
    let [step, limit_step] = steps.map(integer);
    let counter = format!("(wrap (+ first (* iteration {step})))");
    let limit = format!("(wrap (+ limit (* iteration {limit_step})))");
    let (_, guards) = run_first_block(raw, [counter, limit, offset.into()]);
    let declared = ["first", "limit", "offset", "iteration"]
        .map(|name| format!("(declare-const {name} Int) (assert (fits {name}))\n"));
    format!(
        "(set-option :rlimit {EFFORT}) {WRAPPING} {}
         (assert (and {tests} (<= 0 iteration) (< iteration {count})))
         (assert (not (and (<= {count} 8192) (= {end} (wrap (+ first (* {count} {step})))) {guards})))
         (check-sat)",
        declared.concat(),
    )
}

#[test]
fn no_guard_that_a_strip_goes_without_could_fail_in_it() {
    if !is_enabled() {
        return;
    }
    let comparisons = [
        "int_lt", "int_le", "int_gt", "int_ge", "int_ne", "uint_lt", "uint_le", "uint_gt",
        "uint_ge",
    ];
    let all_steps = [[1, 0], [-1, 0], [4, 0], [-3, 0], [1, -1], [-2, 1]];
    let mut proved = 0;
    for (comparison, steps) in
        comparisons.into_iter().flat_map(|name| all_steps.map(|steps| (name, steps)))
    {
        for (guard, args) in [("guard_true", "i3, i1"), ("guard_false", "i1, i3")] {
            let raw = parse(&format!(
                "[i0, i1, i2]
                 guard_no_interrupt() [i0]
                 i3 = int_add(i0, i2)
                 i4 = {comparison}({args})
                 {guard}(i4) [i0]
                 i5 = int_ne(i0, 1000)
                 guard_true(i5) [i0]
                 i6 = int_add(i0, {})
                 i7 = int_add(i1, {})
                 jump(i6, i7, i2)",
                steps[0], steps[1],
            ))
            .unwrap();
            let optimized = optimize(&raw, &"strips".parse().unwrap()).unwrap();
            // A strip keeps the guard of two counters that drift apart, or that must stay equal.
            let has_exit = |op: &Op| matches!(op.exit, Exit::Resume(_));
            if optimized.blocks.get(1).is_some_and(|strip| !strip.ops.iter().any(has_exit)) {
                let script = strip_counterexample(&raw, &optimized, steps, "offset");
                assert_eq!(z3(&script), "unsat", "{optimized}");
                proved += 1;
            }
        }
    }
    assert_eq!(proved, 4 * 17 + 2 * 8);
}

#[test]
fn nor_could_one_in_a_strip_with_a_stride() {
    if !is_enabled() {
        return;
    }
    let comparisons = ["int_lt", "int_ge", "int_ne", "uint_lt", "uint_gt"];
    for (comparison, (opcode, sign)) in
        comparisons.into_iter().flat_map(|name| [(name, ("int_add", 1)), (name, ("int_sub", -1))])
    {
        let raw = parse(&format!(
            "[i0, i1, i2]
             jump(i0) -> L1
             L1: [i3]
             guard_no_interrupt() [i3]
             i4 = {comparison}(i3, i1)
             guard_true(i4) [i3]
             i5 = int_ne(i3, 1000)
             guard_true(i5) [i3]
             i6 = {opcode}(i3, i2)
             jump(i6) -> L1"
        ))
        .unwrap();
        let optimized = optimize(&raw, &"strips,families".parse().unwrap()).unwrap();
        for stride in [1, 7, 1 << 20, 0, -1, i64::MAX] {
            let script =
                strip_counterexample(&raw, &optimized, [sign * stride, 0], &integer(stride));
            assert_eq!(z3(&script), "unsat", "{stride}: {optimized}");
        }
    }
}
