//! `signatures`. Every `call_unit` here calls the graph itself.

use expect_test::{Expect, expect};
use moonwake_ir::{BlockId, Graph, Opcode, verify};
use moonwake_optimizer::{OpRef, Options, optimize_recursive};

use crate::graph;

/// The entry graph and the worker, as text.
pub fn recursive(raw: &Graph, options: &Options) -> String {
    let mut calls = Vec::new();
    for (block, content) in (0..).map(BlockId).zip(&raw.blocks) {
        let found = content.ops.iter().enumerate().filter(|(_, op)| op.opcode == Opcode::CallUnit);
        calls.extend(found.map(|(index, _)| OpRef { block, index }));
    }
    let show = |graph: &Graph| {
        verify(graph).unwrap();
        graph.to_string_without_declarations()
    };
    let both = optimize_recursive(raw, &calls, options).unwrap();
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
            [p0]
            p1 = new_with_vtable(descr=Node)
            i2 = call_unit(&1, p1)
            guard_value(i2, 0) [v0; v0 = Node{next: p1}]
            finish()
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
            [p0, p1]
            p2 = new_with_vtable(descr=Node)
            i3 = call_unit(&1, p2, p2)
            finish_call(i3)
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
