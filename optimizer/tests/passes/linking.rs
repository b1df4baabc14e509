//! `signatures`, for a caller and a copy of its callee. Every `call_unit` of a caller runs that callee.

use std::sync::Arc;

use expect_test::{Expect, expect};
use moonwake_ir::eval::{World, compare_in};
use moonwake_ir::{Graph, parse, verify};
use moonwake_optimizer::{Function, Options, Recursive, optimize_linked};

use crate::graph;
use crate::recursion::unit_calls;

const CALLEE: i64 = 1;
const COPY: i64 = 2;

fn optimize(caller: &Graph, callee: &Graph) -> Recursive {
    let mut function = Function::new(caller);
    function.callees.push((unit_calls(caller), Function::new(callee)));
    optimize_linked(&function, &Options::default()).unwrap()
}

#[track_caller]
fn check(caller: &str, callee: &str, expected: Expect) {
    let (caller, callee) = (graph(caller), graph(callee));
    let mut graphs = optimize(&caller, &callee);
    let (position, copy) = graphs.take_callees().pop().expect("there is a copy");
    graphs.link_callee(position, COPY as usize);
    let [entry, copy] = [graphs, copy].map(|graphs| graphs.link(0));
    let [entry_text, copy_text] = [&entry, &copy].map(|graph| {
        verify(graph).unwrap();
        graph.to_string_without_declarations()
    });
    let units = vec![(CALLEE, Arc::new(callee)), (COPY, Arc::new(copy))];
    let agrees = |&seed: &u64| {
        let mut world = World::random(&caller, seed);
        world.units.clone_from(&units);
        compare_in(&world, &caller, &entry).unwrap_or_else(|fault| panic!("{fault}"))
    };
    assert!((0..40).filter(agrees).count() > 0, "the trace has no meaning");
    expected.assert_eq(&format!("{entry_text}\n# The copy\n{copy_text}"));
}

const INCREMENT: &str = "[p0]
    i1 = getfield_gc_i(p0, descr=Node.value)
    i2 = int_add(i1, 1)
    guard_true(i2) [p0]
    p3 = new_with_vtable(descr=Node)
    setfield_gc(p3, i2, descr=Node.value)
    finish(p3)";

#[test]
fn objects_cross_both_ways_as_their_fields() {
    check(
        "[i0]
         p1 = new_with_vtable(descr=Node)
         setfield_gc(p1, i0, descr=Node.value)
         i2 = call_unit(1, p1)
         guard_value(i2, 1) [i0]
         p3 = call_result_r(i2, 0)
         i4 = getfield_gc_i(p3, descr=Node.value)
         finish(i4)",
        INCREMENT,
        expect![[r#"
            L0: [i0]
            guard_stack_room() -> L1()
            i1 = call_unit(&1, &1, i0)
            i2 = call_result_i(i1, 0)
            guard_value(i1, 1) [i0]
            finish(i2)

            L1: []
            p3 = new_with_vtable(descr=Node)
            setfield_gc(p3, i0, descr=Node.value)
            i4 = call_unit(&2, p3)
            leave() [i0]

            # The copy
            [i0, i1]
            i2 = int_add(i1, 1)
            guard_true(i2) [v0; v0 = Node{value: i1}]
            finish(i2)
        "#]],
    );
}

#[test]
fn an_object_that_the_caller_keeps_is_allocated() {
    check(
        "[i0]
         p1 = new_with_vtable(descr=Node)
         setfield_gc(p1, i0, descr=Node.value)
         i2 = call_unit(1, p1)
         guard_value(i2, 1) [i0]
         finish(p1)",
        INCREMENT,
        expect![[r#"
            L0: [i0]
            guard_stack_room() -> L1()
            p1 = new_with_vtable(descr=Node)
            setfield_gc(p1, i0, descr=Node.value)
            i2 = call_unit(&1, &1, p1)
            guard_value(i2, 1) [i0]
            finish(p1)

            L1: []
            p3 = new_with_vtable(descr=Node)
            setfield_gc(p3, i0, descr=Node.value)
            i4 = call_unit(&2, p3)
            leave() [i0]

            # The copy
            [i0, p1]
            i2 = getfield_gc_i(p1, descr=Node.value)
            i3 = int_add(i2, 1)
            guard_true(i3) [p1]
            finish(i3)
        "#]],
    );
}

#[test]
fn a_tail_call_finishes_with_the_results_put_together() {
    check(
        "[p0]
         i1 = call_unit(1, p0)
         guard_value(i1, 1) []
         finish_call(i1)",
        INCREMENT,
        expect![[r#"
            L0: [p0]
            guard_stack_room() -> L1()
            i1 = call_unit(&1, &1, p0)
            i2 = call_result_i(i1, 0)
            guard_value(i1, 1) []
            p3 = new_with_vtable(descr=Node)
            setfield_gc(p3, i2, descr=Node.value)
            finish(p3)

            L1: []
            i4 = call_unit(&2, p0)
            leave() []

            # The copy
            [i0, p1]
            i2 = getfield_gc_i(p1, descr=Node.value)
            i3 = int_add(i2, 1)
            guard_true(i3) [p1]
            finish(i3)
        "#]],
    );
}

#[test]
fn a_call_stays_if_the_guest_could_see_its_count() {
    let caller = graph(
        "[p0, i1]
         i2 = call_unit(1, p0)
         guard_value(i2, 1) []
         guard_true(i1) [i2]
         finish()",
    );
    assert!(optimize(&caller, &graph(INCREMENT)).take_callees().is_empty());
}

/// The store waits for the one that looks as if it might overwrite it.
#[test]
fn a_store_that_was_delayed_comes_before_the_call() {
    check(
        "[p0]
         setfield_gc(p0, 5, descr=Node.value)
         p1 = new_with_vtable(descr=Node)
         setfield_gc(p1, 6, descr=Node.value)
         i2 = call_unit(1, p0)
         guard_value(i2, 1) []
         finish()",
        INCREMENT,
        expect![[r#"
            L0: [p0]
            setfield_gc(p0, 5, descr=Node.value)
            guard_stack_room() -> L1()
            i1 = call_unit(&1, &1, p0)
            guard_value(i1, 1) []
            finish()

            L1: []
            i2 = call_unit(&2, p0)
            leave() []

            # The copy
            [i0, p1]
            i2 = getfield_gc_i(p1, descr=Node.value)
            i3 = int_add(i2, 1)
            guard_true(i3) [p1]
            finish(i3)
        "#]],
    );
}

#[test]
fn a_callee_with_other_descriptors_is_left_alone() {
    let caller = graph("[i0]\ni1 = call_unit(1, i0)\nguard_value(i1, 1) []\nfinish()");
    let stranger = parse("[i0]\nfinish(i0)").unwrap();
    assert!(optimize(&caller, &stranger).take_callees().is_empty());
    assert_eq!(optimize(&caller, &graph("[i0]\nfinish(i0)")).take_callees().len(), 1);
}
