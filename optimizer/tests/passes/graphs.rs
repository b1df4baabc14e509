//! Bridges, `joins`, loops, `peel`, `thread` and `versions`.

use expect_test::expect;

use crate::{check, check_with};

#[test]
fn a_bridge_knows_that_its_guard_failed() {
    check(
        "L0: [i0, i1]
         i2 = int_lt(i0, i1)
         guard_true(i2) -> L1(i0, i1)
         finish(1)
         L1: [i3, i4]
         i5 = int_lt(i3, i4)
         guard_false(i5) []
         finish(2)",
        expect![[r#"
            L0: [i0, i1]
            i2 = int_lt(i0, i1)
            guard_true(i2) -> L1()
            finish(1)

            L1: []
            finish(2)
        "#]],
    );
}

#[test]
fn a_guard_that_must_fail_leaves() {
    check(
        "L0: [i0]
         jump(0) -> L1
         L1: [i1]
         guard_true(i1) [i0]
         finish()",
        expect![[r#"
            [i0]
            leave() [i0]
        "#]],
    );
}

#[test]
fn a_contradiction_in_the_second_iteration_is_no_error() {
    check(
        "[i0]
         guard_true(i0) [i0]
         jump(0)",
        expect![[r#"
            [i0]
            guard_true(i0) [i0]
            leave() [0]
        "#]],
    );
}

#[test]
fn what_both_branches_know_survives() {
    check(
        "L0: [p0, d1, i2]
         guard_true(i2) -> L1()
         guard_tag(d1, integer) []
         setfield_gc(p0, 1, descr=Node.value)
         jump() -> L2
         L1: []
         guard_tag(d1, integer) []
         setfield_gc(p0, 2, descr=Node.value)
         jump() -> L2
         L2: []
         guard_tag(d1, integer) []
         i3 = getfield_gc_i(p0, descr=Node.value)
         i4 = int_lt(i3, 3)
         finish(i3, i4)",
        expect![[r#"
            L0: [p0, d1, i2]
            guard_true(i2) -> L1()
            guard_tag(d1, integer) []
            setfield_gc(p0, 1, descr=Node.value)
            jump(1) -> L2

            L1: []
            guard_tag(d1, integer) []
            setfield_gc(p0, 2, descr=Node.value)
            jump(2) -> L2

            L2: [i3]
            finish(i3, 1)
        "#]],
    );
}

#[test]
fn what_one_branch_knows_does_not() {
    check(
        "L0: [p0, i1]
         guard_true(i1) -> L1()
         setfield_gc(p0, 1, descr=Node.value)
         jump() -> L1
         L1: []
         i2 = getfield_gc_i(p0, descr=Node.value)
         finish(i2)",
        expect![[r#"
            L0: [p0, i1]
            guard_true(i1) -> L1()
            setfield_gc(p0, 1, descr=Node.value)
            jump() -> L1

            L1: []
            i2 = getfield_gc_i(p0, descr=Node.value)
            finish(i2)
        "#]],
    );
}

#[test]
fn different_sharing_is_not_merged() {
    check_with(
        "-versions",
        "L0: [i0]
         p1 = new_with_vtable(descr=Node)
         p2 = new_with_vtable(descr=Node)
         guard_true(i0) -> L1(p1, p1)
         jump(p1, p2) -> L1
         L1: [p3, p4]
         i5 = ptr_eq(p3, p4)
         finish(i5)",
        expect![[r#"
            L0: [i0]
            guard_true(i0) -> L1()
            p1 = new_with_vtable(descr=Node)
            p2 = new_with_vtable(descr=Node)
            jump(p2, p1) -> L2

            L1: []
            p3 = new_with_vtable(descr=Node)
            jump(p3, p3) -> L2

            L2: [p4, p5]
            i6 = ptr_eq(p5, p4)
            finish(i6)
        "#]],
    );
}

#[test]
fn a_loop_with_nothing_to_peel_for_stays_one_block() {
    check_with(
        "-peel",
        "[i0, i1]
         i2 = int_add(i0, i1)
         guard_true(i2) [i0]
         jump(i2, i1)",
        expect![[r#"
            [i0, i1]
            i2 = int_add(i1, i0)
            guard_true(i2) [i0]
            jump(i2, i1)
        "#]],
    );
}

#[test]
fn a_counter_up_to_the_length_needs_no_check() {
    check_with(
        "-strips,-vectorize",
        "L0: [p0]
         i1 = arraylen_gc(p0, descr=Ints)
         i2 = int_le(1, i1)
         guard_true(i2) []
         jump(1) -> L1
         L1: [i3]
         i4 = int_sub(i3, 1)
         i5 = uint_lt(i4, i1)
         guard_true(i5) [i3]
         setarrayitem_gc(p0, i4, 0, descr=Ints)
         i6 = int_lt(i3, i1)
         guard_true(i6) [i3]
         i7 = int_add(i3, 1)
         jump(i7) -> L1",
        expect![[r#"
            L0: [p0]
            i1 = arraylen_gc(p0, descr=Ints)
            i2 = int_le(1, i1)
            guard_true(i2) []
            setarrayitem_gc(p0, 0, 0, descr=Ints)
            i3 = int_lt(1, i1)
            guard_true(i3) [1]
            jump(2) -> L1

            L1: [i4]
            i5 = int_add(i4, -1)
            setarrayitem_gc(p0, i5, 0, descr=Ints)
            i6 = int_lt(i4, i1)
            guard_true(i6) [i4]
            i7 = int_add(i4, 1)
            jump(i7) -> L1
        "#]],
    );
}

#[test]
fn a_stored_field_goes_around_in_a_variable() {
    check(
        "[p0]
         d1 = getfield_gc_d(p0, descr=Node.any)
         guard_tag(d1, integer) []
         i2 = unbox_i(d1, descr=integer)
         guard_true(i2) []
         i3 = int_rshift(i2, 1)
         d4 = box(i3, descr=integer)
         setfield_gc(p0, d4, descr=Node.any)
         jump(p0)",
        expect![[r#"
            L0: [p0]
            d1 = getfield_gc_d(p0, descr=Node.any)
            guard_tag(d1, integer) []
            i2 = unbox_i(d1, descr=integer)
            guard_true(i2) []
            i3 = int_rshift(i2, 1)
            d4 = box(i3, descr=integer)
            setfield_gc(p0, d4, descr=Node.any)
            jump(i3) -> L1

            L1: [i5]
            guard_true(i5) []
            i6 = int_rshift(i5, 1)
            d7 = box(i6, descr=integer)
            setfield_gc(p0, d7, descr=Node.any)
            jump(i6) -> L1
        "#]],
    );
}

#[test]
fn classes_that_alternate_get_a_version_each() {
    check(
        "L0: [i0]
         p1 = new_with_vtable(descr=Node)
         jump(p1, i0) -> L1
         L1: [p2, i3]
         guard_true(i3) [p2]
         i4 = int_rshift(i3, 1)
         guard_class(p2, Node) -> L2()
         p5 = new_with_vtable(descr=Leaf)
         jump(p5, i4) -> L1
         L2: []
         p6 = new_with_vtable(descr=Node)
         jump(p6, i4) -> L1",
        expect![[r#"
            L0: [i0]
            guard_true(i0) [v0; v0 = Node{}]
            i1 = int_rshift(i0, 1)
            jump(i1) -> L1

            L1: [i2]
            guard_true(i2) [v1; v1 = Leaf{}]
            i3 = int_rshift(i2, 1)
            guard_true(i3) [v2; v2 = Node{}]
            i4 = int_rshift(i3, 1)
            jump(i4) -> L1
        "#]],
    );
}

#[test]
fn a_growing_list_is_allocated() {
    check(
        "[p0, i1]
         guard_true(i1) [p0]
         i2 = int_rshift(i1, 1)
         p3 = new_with_vtable(descr=Node)
         setfield_gc(p3, p0, descr=Node.next)
         jump(p3, i2)",
        expect![[r#"
            L0: [p0, i1]
            guard_true(i1) [p0]
            i2 = int_rshift(i1, 1)
            jump(i2, p0) -> L1

            L1: [i3, p4]
            guard_true(i3) [v0; v0 = Node{next: p4}]
            i5 = int_rshift(i3, 1)
            p6 = new_with_vtable(descr=Node)
            setfield_gc(p6, p4, descr=Node.next)
            jump(i5, p6) -> L1
        "#]],
    );
}

#[test]
fn an_integer_and_a_float_do_not_meet() {
    check(
        "L0: [i0, f1]
         d2 = box(i0, descr=integer)
         d3 = box(f1, descr=real)
         guard_true(i0) -> L1(d3)
         jump(d2) -> L1
         L1: [d4]
         guard_tag(d4, integer) -> L2(d4)
         i5 = unbox_i(d4, descr=integer)
         finish(i5)
         L2: [d6]
         guard_tag(d6, real) [d6]
         f7 = unbox_f(d6, descr=real)
         finish(f7)",
        expect![[r#"
            L0: [i0, f1]
            guard_true(i0) -> L1()
            finish(i0)

            L1: []
            finish(f1)
        "#]],
    );
}

#[test]
fn a_loop_with_two_entries_gets_one() {
    check_with(
        "-peel",
        "L0: [i0]
         guard_true(i0) -> L2(5)
         jump(i0) -> L1
         L1: [i1]
         i2 = call_i(i1, descr=escape)
         jump(i2) -> L2
         L2: [i3]
         guard_true(i3) [i3]
         jump(i3) -> L1",
        expect![[r#"
            L0: [i0]
            guard_true(i0) -> L1(5)
            i1 = call_i(i0, descr=escape)
            jump(i1) -> L1

            L1: [i2]
            jump(i2) -> L2

            L2: [i3]
            guard_true(i3) [i3]
            i4 = call_i(i3, descr=escape)
            jump(i4) -> L2
        "#]],
    );
}
