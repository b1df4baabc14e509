//! The reference evaluator: what it computes, what it calls undefined, and what it tells apart.

use moonwake_ir::eval::{End, World, compare, evaluate};
use moonwake_ir::{Const, Graph, parse};

const DECLARATIONS: &str = "
    tag nil
    tag integer of int
    struct Node { value: int in a, next: ref in b, id: const int, small: u8 }
    array Str of const u8
    function escape
    function hash pure
    function peek reads(a)
    function poke writes(a)
    function cut slice(Str)
";

fn graph(trace: &str) -> Graph {
    parse(&format!("{DECLARATIONS}{}", trace.replace(" / ", "\n"))).unwrap()
}

fn run(trace: &str) -> Result<End, String> {
    let graph = graph(trace);
    evaluate(&graph, &World::random(&graph, 0)).map(|run| run.end).map_err(|e| e.to_string())
}

#[test]
fn a_loop_runs_until_a_guard_fails_or_the_steps_end() {
    let counting = "[] / jump(0, 0) -> L1 / L1: [i0, i1] / i2 = int_lt(i0, 5) / \
        guard_true(i2) [exit 3; at 1: 7; at 2: integer(i1)] / \
        i3 = int_add(i0, 1) / i4 = int_add(i1, i3) / jump(i3, i4) -> L1";
    let frames = vec![(1, vec![Const::Int(7)]), (2, vec![Const::Dyn(moonwake_ir::Tag(1), 15)])];
    assert_eq!(run(counting), Ok(End::Resumed { exit: Some(3), frames }));
    assert_eq!(run("[] / jump()"), Ok(End::OutOfSteps));
}

#[test]
fn narrow_stores_truncate() {
    let trace = "[] / p0 = new(descr=Node) / setfield_gc(p0, -1, descr=Node.small) / \
        i1 = getfield_gc_i(p0, descr=Node.small) / finish(i1)";
    assert_eq!(run(trace), Ok(End::Finished(vec![Const::Int(255)])));
}

#[test]
fn undefined_behaviour_is_an_error() {
    for (ops, cause) in [
        ("i2 = getfield_gc_i(NULL, descr=Node.value)", "a null reference is followed"),
        ("i2 = getfield_gc_i(p1, descr=Node.value)", "the object has no such field"),
        ("i2 = arraylen_gc(p0, descr=Str)", "the object is not an array of this type"),
        ("i2 = getarrayitem_gc_i(p1, 2, descr=Str)", "the index is out of bounds"),
        ("copyarray_gc(p1, p1, 0, 1, 2, descr=Str)", "the range is out of bounds"),
        ("p2 = call_r(p1, 1, -1, descr=cut)", "the slice is out of bounds"),
        ("p2 = new_array(-1, descr=Str)", "the length does not fit in 32 bits"),
        ("i2 = unbox_i(nil, descr=integer)", "the value has another tag"),
        (
            "i2 = getfield_gc_i(p0, descr=Node.id) / setfield_gc(p0, 1, descr=Node.id)",
            "an immutable place is written after its first use",
        ),
    ] {
        let start = "[] / p0 = new(descr=Node) / p1 = new_array(2, descr=Str)";
        let error = run(&format!("{start} / {ops} / finish()")).unwrap_err();
        assert!(error.ends_with(cause), "{error}");
    }
}

#[track_caller]
fn may_replace(before: &str, after: &str) -> bool {
    compare(&graph(before), &graph(after), 100).inspect(|&defined| assert!(defined > 10)).is_ok()
}

#[test]
fn a_run_that_spends_its_steps_on_allocation_proves_nothing() {
    let counting = |work: &str, index: &str| {
        graph(&format!(
            "[] / p0 = new_array(40, descr=Str) / jump(0) -> L1 / L1: [i1] / {work} / \
            i2 = getarrayitem_gc_i(p0, {index}, descr=Str) / i3 = int_add(i1, 1) / jump(i3) -> L1"
        ))
    };
    let overrunning = counting("", "i1");
    let starved = counting("p4 = new_array(100000, descr=Str)", "i1");
    assert_eq!(compare(&starved, &overrunning, 1), Ok(0));
    let fault = compare(&counting("", "0"), &overrunning, 1).unwrap_err();
    assert!(fault.contains("only the second graph is undefined"), "{fault}");
}

#[test]
fn a_virtual_equals_its_allocation_only_with_the_same_identity() {
    let real =
        "[i0] / p1 = new(descr=Node) / setfield_gc(p1, i0, descr=Node.value) / leave() [p1, p1]";
    assert!(may_replace(real, "[i0] / leave() [v0, v0; v0 = Node{value: i0}]"));
    assert!(!may_replace(real, "[i0] / leave() [v0, v0; v0 = Node{}]"));
    assert!(!may_replace(
        real,
        "[i0] / leave() [v0, v1; v0 = Node{value: i0}; v1 = Node{value: i0}]"
    ));
}

#[test]
fn inputs_may_alias() {
    let start =
        "[p0, p1] / setfield_gc(p0, 1, descr=Node.value) / setfield_gc(p1, 2, descr=Node.value)";
    let reloading = format!("{start} / i2 = getfield_gc_i(p0, descr=Node.value) / finish(i2)");
    assert!(!may_replace(&reloading, &format!("{start} / finish(1)")));
}

#[test]
fn a_function_uses_all_of_its_effects_and_no_more() {
    let store = "setfield_gc(p0, 5, descr=Node.value)";
    let crosses = |function: &str| {
        let call = format!("i1 = call_i(p0, descr={function})");
        may_replace(
            &format!("[p0] / {store} / {call} / finish(i1)"),
            &format!("[p0] / {call} / {store} / finish(i1)"),
        )
    };
    assert_eq!(["hash", "peek", "poke", "escape"].map(crosses), [true, false, false, false]);
    let drops =
        |name: &str| may_replace(&format!("[] / call_n(descr={name}) / finish()"), "[] / finish()");
    assert_eq!(["hash", "peek", "poke", "escape"].map(drops), [true, true, false, false]);
}

#[test]
fn a_merged_guard_must_resume_as_the_first_of_its_parts() {
    let start = "[i0] / i1 = int_gt(i0, 0) / i2 = int_gt(i0, 2)";
    let both = format!("{start} / guard_true(i1) [1] / guard_true(i2) [2] / finish()");
    assert!(may_replace(&both, &format!("{start} / guard_true(i2) [1] / finish()")));
    assert!(!may_replace(&both, &format!("{start} / guard_true(i2) [2] / finish()")));
    assert!(!may_replace(&both, "[i0] / leave() [1]"));
}
