//! `memo`, `binding` and `lifetimes`. Loops are not peeled here, so that each appears once.

use expect_test::{Expect, expect};
use moonwake_ir::Opcode;
use moonwake_optimizer::{Options, Pass, optimize_with_journal};

use crate::recursion::recursive;
use crate::{check_with, graph, optimized};

#[track_caller]
fn check(trace: &str, expected: Expect) {
    check_with("-peel", trace, expected);
}

/// Makes sure that `pass` finds nothing to do.
#[track_caller]
fn check_idle(pass: Pass, trace: &str) {
    let (raw, options) = (graph(trace), Options::default().without(Pass::Peel));
    let [with, without] = [options.clone(), options.without(pass)].map(|o| optimized(&raw, &o));
    assert_eq!(with.to_string(), without.to_string());
}

#[test]
fn a_table_is_turned_so_that_low_bits_choose_the_entry() {
    check(
        "[i0]
         i1 = int_floor_mod(i0, 3)
         i2 = int_sub(i1, 1)
         f3 = cast_int_to_float(i2)
         f4 = call_f(2.0, f3, descr=pow)
         finish(f4)",
        expect![[r#"
            [i0]
            i1 = int_rshift(i0, 63)
            i2 = int_xor(i0, i1)
            i3 = uint_mul_high(i2, -6148914691236517205)
            i4 = uint_rshift(i3, 1)
            i5 = int_xor(i1, i4)
            i6 = int_mul(i5, 3)
            i7 = int_sub(i0, i6)
            i8 = int_add(i7, -1)
            f9 = lookup_f(i8, 1.0, 2.0, 0.0, 0.5)
            finish(f9)
        "#]],
    );
}

#[test]
fn two_small_integers_share_an_index() {
    check(
        "[i0, i1]
         i2 = int_and(i0, 1)
         i3 = int_and(i1, 3)
         f4 = cast_int_to_float(i2)
         f5 = float_add(f4, 2.0)
         f6 = cast_int_to_float(i3)
         f7 = call_f(f5, f6, descr=pow)
         finish(f7)",
        expect![[r#"
            [i0, i1]
            i2 = int_and(i0, 1)
            i3 = int_and(i1, 3)
            i4 = int_lshift(i3, 1)
            i5 = int_add(i2, i4)
            f6 = lookup_f(i5, 1.0, 1.0, 2.0, 3.0, 4.0, 9.0, 8.0, 27.0)
            finish(f6)
        "#]],
    );
}

#[test]
fn calls_of_one_formula_merge_their_tables() {
    check(
        "[i0, i1, i2]
         i3 = int_and(i0, 1)
         f4 = cast_int_to_float(i3)
         f5 = call_f(3.0, f4, descr=pow)
         i6 = int_and(i1, 1)
         i7 = int_add(i6, 2)
         f8 = cast_int_to_float(i7)
         f9 = call_f(3.0, f8, descr=pow)
         i10 = int_and(i2, 1)
         f11 = cast_int_to_float(i10)
         f12 = call_f(3.0, f11, descr=pow)
         finish(f5, f9, f12)",
        expect![[r#"
            [i0, i1, i2]
            i3 = int_and(i0, 1)
            f4 = lookup_f(i3, 1.0, 3.0)
            i5 = int_and(i1, 1)
            i6 = int_add(i5, 2)
            f7 = lookup_f(i6, 1.0, 3.0, 9.0, 27.0)
            i8 = int_and(i2, 1)
            f9 = lookup_f(i8, 1.0, 3.0, 9.0, 27.0)
            finish(f4, f7, f9)
        "#]],
    );
}

#[test]
fn a_call_stays_if_it_has_many_arguments_or_no_folder() {
    for (mask, base, function) in [(1023, "2.0", "pow"), (3, "f1", "pow"), (3, "2.0", "hash")] {
        let trace = format!(
            "[i0, f1]
             i2 = int_and(i0, {mask})
             f3 = cast_int_to_float(i2)
             f4 = call_f({base}, f3, descr={function})
             finish(f4)"
        );
        check_idle(Pass::Memo, &trace);
    }
}

#[test]
fn past_the_budget_for_tables_calls_stay() {
    let mut trace = String::from("[i0]\ni1 = int_and(i0, 511)\nf1 = cast_int_to_float(i1)\n");
    for n in 2..22 {
        trace += &format!("f{n} = call_f(f1, {n}.0, descr=pow)\ncall_n(f{n}, descr=escape)\n");
    }
    let optimized = optimized(&graph(&(trace + "finish()")), &Options::default());
    assert_eq!(optimized.ops().filter(|op| op.opcode == Opcode::Lookup).count(), 16);
}

#[test]
fn a_lookup_at_a_constant_is_folded() {
    check(
        "[i0]
         i1 = lookup_i(-3, 5, 6, 7, 8)
         i2 = lookup_i(i0, 5, 6)
         finish(i1, i2)",
        expect![[r#"
            [i0]
            i1 = lookup_i(i0, 5, 6)
            finish(6, i1)
        "#]],
    );
}

#[test]
fn each_green_value_leaves_as_many_loops_as_it_can() {
    check(
        "L0: [f0]
         jump(1.0) -> L1
         L1: [f1]
         jump() -> L2
         L2: []
         f2 = float_sqrt(f0)
         f3 = float_add(f2, f1)
         f4 = float_mul(f0, f0)
         f5 = call_f(f3, f4, descr=escape)
         i6 = float_lt(f5, f0)
         guard_true(i6) -> L1(f5)
         jump() -> L2",
        expect![[r#"
            L0: [f0]
            f1 = float_sqrt(f0)
            jump(1.0) -> L1

            L1: [f2]
            f3 = float_add(f1, f2)
            jump() -> L2

            L2: []
            f4 = float_mul(f0, f0)
            f5 = call_f(f3, f4, descr=escape)
            i6 = float_lt(f5, f0)
            guard_true(i6) -> L1(f5)
            jump() -> L2
        "#]],
    );
}

#[test]
fn a_green_payload_is_read_early_only_under_its_tag() {
    check(
        "[d0, i1]
         guard_true(i1) [d0]
         guard_tag(d0, real) [d0]
         f2 = unbox_f(d0, descr=real)
         f3 = call_f(f2, 0.3, descr=pow)
         i4 = call_i(f3, descr=escape)
         jump(d0, i4)",
        expect![[r#"
            L0: [d0, i1]
            guard_tag(d0, real) -> L1(0.0)
            f2 = unbox_f(d0, descr=real)
            jump(f2) -> L1

            L1: [f3]
            f4 = call_f(f3, 0.3, descr=pow)
            jump(i1) -> L2

            L2: [i5]
            guard_true(i5) [d0]
            guard_tag(d0, real) [d0]
            i6 = call_i(f4, descr=escape)
            jump(i6) -> L2
        "#]],
    );
}

#[test]
fn what_is_red_or_may_be_undefined_stays_in_its_loop() {
    for call in ["f1, f0, descr=pow", "f0, descr=hash", "f0, descr=peek"] {
        let trace =
            format!("[f0, f1]\nf2 = call_f({call})\nf3 = call_f(f2, descr=escape)\njump(f0, f3)");
        check_idle(Pass::Binding, &trace);
    }
}

#[test]
fn a_worker_takes_the_result_of_a_call_on_a_green_input() {
    let raw = graph(
        "[f0, f1]
         f2 = call_f(f0, 0.3, descr=pow)
         f3 = call_f(f1, f2, descr=pow)
         i4 = call_unit(1, f0, f3)
         finish_call(i4)",
    );
    expect![[r#"
        L0: [f0, f1]
        f2 = call_f(f0, 0.3, descr=pow)
        f3 = call_f(f1, f2, descr=pow)
        guard_stack_room() -> L1()
        i4 = call_unit(&1, &1, f0, f3, f2)
        finish_call(i4)

        L1: []
        i5 = call_unit(&2, f0, f3)
        finish_call(i5)

        # The worker
        L0: [i0, f1, f2, f3]
        guard_stack_room() -> L1()
        f4 = call_f(f2, f3, descr=pow)
        i5 = call_unit(i0, i0, f1, f4, f3)
        finish_call(i5)

        L1: []
        i6 = call_unit(&1, f1, f2)
        finish_call(i6)
    "#]]
    .assert_eq(&recursive(&raw, &Options::default()));
}

#[test]
fn a_reused_array_is_cleared_where_it_may_have_been_written() {
    check(
        "[i0]
         p1 = new_array(2, descr=Ints)
         setarrayitem_gc(p1, 0, 7, descr=Ints)
         i2 = int_and(i0, 1)
         setarrayitem_gc(p1, i2, i0, descr=Ints)
         i3 = getarrayitem_gc_i(p1, 1, descr=Ints)
         guard_true(i3) [p1]
         i4 = call_i(i3, descr=escape)
         jump(i4)",
        expect![[r#"
            L0: [i0]
            p1 = new_array(2, descr=Ints)
            jump(i0) -> L1

            L1: [i2]
            i3 = int_and(i2, 1)
            setarrayitem_gc(p1, 1, 0, descr=Ints)
            setarrayitem_gc(p1, 0, 7, descr=Ints)
            setarrayitem_gc(p1, i3, i2, descr=Ints)
            i4 = getarrayitem_gc_i(p1, 1, descr=Ints)
            guard_true(i4) [p1]
            i5 = call_i(i4, descr=escape)
            jump(i5) -> L1
        "#]],
    );
}

#[test]
fn objects_that_meet_at_a_join_are_one_lifetime() {
    check_with(
        "-peel,-versions",
        "L0: [i0]
         guard_true(i0) -> L1()
         p1 = new_with_vtable(descr=Node)
         jump(p1) -> L2
         L1: []
         p2 = new_with_vtable(descr=Leaf)
         jump(p2) -> L2
         L2: [p3]
         i4 = getfield_gc_i(p3, descr=Node.value)
         i5 = call_i(i4, descr=escape)
         setfield_gc(p3, i5, descr=Node.value)
         guard_no_exception() [p3]
         jump(i5)",
        expect![[r#"
            L0: [i0]
            p1 = new_with_vtable(descr=Node)
            p2 = new_with_vtable(descr=Leaf)
            jump(i0) -> L1

            L1: [i3]
            guard_true(i3) -> L2()
            setfield_gc(p1, 0, descr=Node.value)
            jump(p1) -> L3

            L2: []
            setfield_gc(p2, 0, descr=Node.value)
            jump(p2) -> L3

            L3: [p4]
            i5 = getfield_gc_i(p4, descr=Node.value)
            i6 = call_i(i5, descr=escape)
            setfield_gc(p4, i6, descr=Node.value)
            guard_no_exception() [p4]
            jump(i6) -> L1
        "#]],
    );
}

#[test]
fn an_object_is_not_reused_if_the_previous_one_can_be_reached() {
    for ending in [
        "call_n(p3, descr=escape)\njump(i5, p1, p2)",
        "d6 = box(p3, descr=node)\nsetfield_gc(p2, d6, descr=Node.any)\njump(i5, p1, p2)",
        "guard_true(i5) [p1]\njump(i5, p3, p2)",
    ] {
        let trace = format!(
            "[i0, p1, p2]
             p3 = new_array(2, descr=Ints)
             setarrayitem_gc(p3, 0, i0, descr=Ints)
             i4 = int_and(i0, 1)
             i5 = getarrayitem_gc_i(p3, i4, descr=Ints)
             {ending}"
        );
        check_idle(Pass::Lifetimes, &trace);
    }
}

#[test]
fn the_journal_does_not_list_a_reused_object_as_allocated() {
    let raw = moonwake_ir::parse(include_str!("../../../examples/traces/lifetimes.trace")).unwrap();
    let (_, journal) = optimize_with_journal(&raw, &"-peel".parse().unwrap()).unwrap();
    assert_eq!(journal.forcings, []);
    assert!(journal.rewrites.iter().any(|r| r.pass == Pass::Lifetimes && r.op.index == 0));
}
