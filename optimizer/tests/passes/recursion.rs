//! `signatures`. Every `call_unit` here calls the graph itself.

use expect_test::{Expect, expect};
use moonwake_ir::{BlockId, Graph, Opcode, verify};
use moonwake_optimizer::{OpRef, Options, optimize_recursive};

use crate::graph;

pub fn unit_calls(raw: &Graph) -> Vec<OpRef> {
    let mut calls = Vec::new();
    for (block, content) in (0..).map(BlockId).zip(&raw.blocks) {
        let found = content.ops.iter().enumerate().filter(|(_, op)| op.opcode == Opcode::CallUnit);
        calls.extend(found.map(|(index, _)| OpRef { block, index }));
    }
    calls
}

/// The entry graph and the worker, as text.
pub fn recursive(raw: &Graph, options: &Options) -> String {
    let show = |graph: &Graph| {
        verify(graph).unwrap();
        graph.to_string_without_declarations()
    };
    let both = optimize_recursive(raw, &unit_calls(raw), options).unwrap();
    let worker = both.worker().map(|worker| format!("\n# The worker\n{}", show(worker)));
    show(&both.link(2)) + &worker.unwrap_or_default()
}

#[track_caller]
fn check(trace: &str, expected: Expect) {
    expected.assert_eq(&recursive(&graph(trace), &Options::default()));
}

#[test]
fn tags_are_checked_once() {
    check(
        "[d0]
         guard_tag(d0, integer) [d0]
         i1 = unbox_i(d0, descr=integer)
         i2 = int_rshift(i1, 1)
         d3 = box(i2, descr=integer)
         i4 = call_unit(1, d3)
         guard_value(i4, 1) [d0]
         d5 = call_result_d(i4, 0)
         guard_tag(d5, integer) [d5]
         finish(d5)",
        expect![[r#"
            L0: [d0]
            guard_tag(d0, integer) [d0]
            i1 = unbox_i(d0, descr=integer)
            i2 = int_rshift(i1, 1)
            guard_stack_room() -> L1()
            i3 = call_unit(&1, &1, i2)
            i4 = call_result_i(i3, 0)
            guard_value(i3, 1) [d0]
            d5 = box(i4, descr=integer)
            finish(d5)

            L1: []
            d6 = box(i2, descr=integer)
            i7 = call_unit(&2, d6)
            leave() [d0]

            # The worker
            L0: [i0, i1]
            guard_stack_room() -> L1()
            i2 = int_rshift(i1, 1)
            i3 = call_unit(i0, i0, i2)
            i4 = call_result_i(i3, 0)
            guard_value(i3, 1) [integer(i1)]
            finish(i4)

            L1: []
            d5 = box(i1, descr=integer)
            i6 = call_unit(&1, d5)
            finish_call(i6)
        "#]],
    );
}

#[test]
fn an_object_that_the_caller_keeps_is_allocated() {
    check(
        "[p0]
         p1 = new_with_vtable(descr=Node)
         p2 = new_with_vtable(descr=Node)
         setfield_gc(p2, p1, descr=Node.next)
         i3 = call_unit(1, p1)
         guard_value(i3, 0) [p2]
         finish()",
        expect![[r#"
            L0: [p0]
            guard_stack_room() -> L1()
            p1 = new_with_vtable(descr=Node)
            i2 = call_unit(&1, &1, p1)
            guard_value(i2, 0) [v0; v0 = Node{next: p1}]
            finish()

            L1: []
            p3 = new_with_vtable(descr=Node)
            i4 = call_unit(&2, p3)
            leave() [v1; v1 = Node{next: p3}]

            # The worker
            L0: [i0, p1]
            guard_stack_room() -> L1()
            p2 = new_with_vtable(descr=Node)
            i3 = call_unit(i0, i0, p2)
            guard_value(i3, 0) [v0; v0 = Node{next: p2}]
            finish()

            L1: []
            i4 = call_unit(&1, p1)
            finish_call(i4)
        "#]],
    );
}

#[test]
fn an_object_that_is_passed_twice_is_allocated() {
    check(
        "[p0, p1]
         p2 = new_with_vtable(descr=Node)
         i3 = call_unit(1, p2, p2)
         finish_call(i3)",
        expect![[r#"
            L0: [p0, p1]
            guard_stack_room() -> L1()
            p2 = new_with_vtable(descr=Node)
            i3 = call_unit(&1, &1, p2, p2)
            finish_call(i3)

            L1: []
            p4 = new_with_vtable(descr=Node)
            i5 = call_unit(&2, p4, p4)
            finish_call(i5)

            # The worker
            L0: [i0, p1, p2]
            guard_stack_room() -> L1()
            p3 = new_with_vtable(descr=Node)
            i4 = call_unit(i0, i0, p3, p3)
            finish_call(i4)

            L1: []
            i5 = call_unit(&1, p1, p2)
            finish_call(i5)
        "#]],
    );
}

#[test]
fn results_that_are_read_in_another_block_stay_whole() {
    check(
        "L0: [i0]
         i1 = call_unit(1, 5)
         jump() -> L1
         L1: []
         d2 = call_result_d(i1, 0)
         guard_tag(d2, real) [i0]
         finish(d2)",
        expect![[r#"
            L0: [i0]
            guard_stack_room() -> L1()
            i1 = call_unit(&1, &1)
            jump(i1) -> L2

            L1: []
            i2 = call_unit(&2, 5)
            jump(-1) -> L2

            L2: [i3]
            d4 = call_result_d(i3, 0)
            guard_tag(d4, real) [i0]
            finish(d4)

            # The worker
            L0: [i0]
            guard_stack_room() -> L1()
            i1 = call_unit(i0, i0)
            d2 = call_result_d(i1, 0)
            guard_tag(d2, real) [5]
            finish(d2)

            L1: []
            i3 = call_unit(&1, 5)
            finish_call(i3)
        "#]],
    );
}

#[test]
fn results_that_the_guest_may_read_stay_whole() {
    check(
        "L0: [i0]
         guard_true(i0) -> L1()
         finish(integer(7))
         L1: []
         i1 = call_unit(1, 5)
         leave() [i1]",
        expect![[r#"
            L0: [i0]
            guard_true(i0) -> L1()
            finish(integer(7))

            L1: []
            guard_stack_room() -> L2()
            i1 = call_unit(&1, &1)
            leave() [i1]

            L2: []
            i2 = call_unit(&2, 5)
            leave() [-1]

            # The worker
            L0: [i0]
            guard_stack_room() -> L1()
            finish(integer(7))

            L1: []
            i1 = call_unit(&1, 5)
            finish_call(i1)
        "#]],
    );
}

const VISIT: &str = "
    L0: [p0, i1]
    guard_future_condition() [p0, i1]
    guard_true(i1) -> L1()
    i2 = int_sub(i1, 1)
    i3 = call_unit(1, p0, i2)
    guard_value(i3, 0) [p0, i1]
    p4 = getfield_gc_r(p0, descr=Node.next)
    guard_nonnull_class(p4, Node) [p0, i1]
    setfield_gc(p4, i1, descr=Node.value)
    jump() -> L1
    L1: []
    finish()";

#[test]
fn what_no_depth_changes_is_tested_and_loaded_once() {
    check(
        VISIT,
        expect![[r#"
        L0: [p0, i1]
        p2 = getfield_gc_r(p0, descr=Node.next)
        guard_nonnull_class(p2, Node) [p0, i1]
        guard_true(i1) -> L2()
        i3 = int_add(i1, -1)
        guard_stack_room() -> L1()
        p4 = getfield_gc_r(p0, descr=Node.next)
        i5 = call_unit(&1, &1, p0, i3, p4)
        guard_value(i5, 0) [p0, i1]
        setfield_gc(p2, i1, descr=Node.value)
        jump() -> L2

        L1: []
        i6 = call_unit(&2, p0, i3)
        leave() [p0, i1]

        L2: []
        finish()

        # The worker
        L0: [i0, p1, i2, p3]
        guard_stack_room() -> L1()
        guard_true(i2) -> L2()
        i4 = int_add(i2, -1)
        i5 = call_unit(i0, i0, p1, i4, p3)
        guard_value(i5, 0) [p1, i2]
        setfield_gc(p3, i2, descr=Node.value)
        jump() -> L2

        L1: []
        i6 = call_unit(&1, p1, i2)
        finish_call(i6)

        L2: []
        finish()
    "#]],
    );
}

#[test]
fn what_some_depth_changes_is_tested_after_each_call() {
    let trace = VISIT.replace("p4, i1, descr=Node.value", "p4, p0, descr=Node.next");
    check(
        &trace,
        expect![[r#"
        L0: [p0, i1]
        guard_true(i1) -> L2()
        i2 = int_add(i1, -1)
        guard_stack_room() -> L1()
        i3 = call_unit(&1, &1, p0, i2)
        guard_value(i3, 0) [p0, i1]
        p4 = getfield_gc_r(p0, descr=Node.next)
        guard_nonnull_class(p4, Node) [p0, i1]
        setfield_gc(p4, p0, descr=Node.next)
        jump() -> L2

        L1: []
        i5 = call_unit(&2, p0, i2)
        leave() [p0, i1]

        L2: []
        finish()

        # The worker
        L0: [i0, p1, i2]
        guard_stack_room() -> L1()
        guard_true(i2) -> L2()
        i3 = int_add(i2, -1)
        i4 = call_unit(i0, i0, p1, i3)
        guard_value(i4, 0) [p1, i2]
        p5 = getfield_gc_r(p1, descr=Node.next)
        guard_nonnull_class(p5, Node) [p1, i2]
        setfield_gc(p5, p1, descr=Node.next)
        jump() -> L2

        L1: []
        i6 = call_unit(&1, p1, i2)
        finish_call(i6)

        L2: []
        finish()
    "#]],
    );
}
