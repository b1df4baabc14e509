//! What leaves a loop, and what one iteration hands to the next.

use expect_test::expect;
use moonwake_ir::Opcode;
use moonwake_optimizer::{Hindrance, Options, optimize, optimize_with_journal};

use crate::{check, check_with, graph, optimized};

#[test]
fn a_place_written_after_a_call_is_known_in_the_next_iteration() {
    check(
        "[p0]
         i1 = getfield_gc_i(p0, descr=Node.value)
         i2 = call_i(i1, descr=escape)
         setfield_gc(p0, i2, descr=Node.value)
         jump(p0)",
        expect![[r#"
            L0: [p0]
            i1 = getfield_gc_i(p0, descr=Node.value)
            i2 = call_i(i1, descr=escape)
            setfield_gc(p0, i2, descr=Node.value)
            jump(i2) -> L1

            L1: [i3]
            i4 = call_i(i3, descr=escape)
            setfield_gc(p0, i4, descr=Node.value)
            jump(i4) -> L1
        "#]],
    );
}

#[test]
fn a_place_written_before_a_call_is_not() {
    check(
        "[p0]
         i1 = getfield_gc_i(p0, descr=Node.value)
         i2 = int_add(i1, 1)
         setfield_gc(p0, i2, descr=Node.value)
         call_n(descr=escape)
         jump(p0)",
        expect![[r#"
            L0: [p0]
            i1 = getfield_gc_i(p0, descr=Node.value)
            i2 = int_add(i1, 1)
            setfield_gc(p0, i2, descr=Node.value)
            call_n(descr=escape)
            jump() -> L1

            L1: []
            i3 = getfield_gc_i(p0, descr=Node.value)
            i4 = int_add(i3, 1)
            setfield_gc(p0, i4, descr=Node.value)
            call_n(descr=escape)
            jump() -> L1
        "#]],
    );
}

#[test]
fn an_item_read_ahead_is_handed_on() {
    check(
        "[p0, i1]
         i2 = getarrayitem_gc_i(p0, i1, descr=Ints)
         i3 = int_add(i1, 1)
         i4 = getarrayitem_gc_i(p0, i3, descr=Ints)
         i5 = int_le(i2, i4)
         guard_true(i5) [i1]
         i6 = int_lt(i3, 3)
         guard_true(i6) [i1]
         jump(p0, i3)",
        expect![[r#"
            L0: [p0, i1]
            i2 = getarrayitem_gc_i(p0, i1, descr=Ints)
            i3 = int_add(i1, 1)
            i4 = getarrayitem_gc_i(p0, i3, descr=Ints)
            i5 = int_le(i2, i4)
            guard_true(i5) [i1]
            i6 = int_lt(i3, 3)
            guard_true(i6) [i1]
            jump(i3, i4) -> L1

            L1: [i7, i8]
            i9 = int_add(i7, 1)
            i10 = getarrayitem_gc_i(p0, i9, descr=Ints)
            i11 = int_le(i8, i10)
            guard_true(i11) [i7]
            i12 = int_lt(i9, 3)
            guard_true(i12) [i7]
            jump(i9, i10) -> L1
        "#]],
    );
}

#[test]
fn a_field_that_a_store_may_have_changed_is_not_handed_on() {
    check(
        "[p0, p1]
         i2 = getfield_gc_i(p0, descr=Node.value)
         p3 = getfield_gc_r(p0, descr=Node.next)
         guard_nonnull(p3) [p0]
         i4 = getfield_gc_i(p3, descr=Node.value)
         i5 = int_lt(i2, i4)
         guard_true(i5) [p0]
         setfield_gc(p1, i2, descr=Node.value)
         jump(p3, p1)",
        expect![[r#"
            L0: [p0, p1]
            i2 = getfield_gc_i(p0, descr=Node.value)
            p3 = getfield_gc_r(p0, descr=Node.next)
            guard_nonnull(p3) [p0]
            i4 = getfield_gc_i(p3, descr=Node.value)
            i5 = int_lt(i2, i4)
            guard_true(i5) [p0]
            setfield_gc(p1, i2, descr=Node.value)
            jump(p3) -> L1

            L1: [p6]
            i7 = getfield_gc_i(p6, descr=Node.value)
            p8 = getfield_gc_r(p6, descr=Node.next)
            guard_nonnull(p8) [p6]
            i9 = getfield_gc_i(p8, descr=Node.value)
            i10 = int_lt(i7, i9)
            guard_true(i10) [p6]
            setfield_gc(p1, i7, descr=Node.value)
            jump(p8) -> L1
        "#]],
    );
}

#[test]
fn a_product_of_the_next_arguments_is_handed_on() {
    check(
        "[f0]
         f1 = float_mul(f0, f0)
         f2 = float_add(f1, 0.25)
         f3 = float_mul(f2, f2)
         i4 = float_lt(f3, 4.0)
         guard_true(i4) [f2]
         jump(f2)",
        expect![[r#"
            L0: [f0]
            f1 = float_mul(f0, f0)
            f2 = float_add(f1, 0.25)
            f3 = float_mul(f2, f2)
            i4 = float_lt(f3, 4.0)
            guard_true(i4) [f2]
            jump(f3) -> L1

            L1: [f5]
            f6 = float_add(f5, 0.25)
            f7 = float_mul(f6, f6)
            i8 = float_lt(f7, 4.0)
            guard_true(i8) [f6]
            jump(f7) -> L1
        "#]],
    );
}

#[test]
fn a_product_that_one_back_edge_lacks_is_not_handed_on() {
    check(
        "L0: [i0, i1]
         jump(i0, 1) -> L1

         L1: [i2, i3]
         i4 = int_mul(i2, i2)
         i5 = call_i(i4, descr=escape)
         guard_true(i3) -> L1(i5, 0)
         i6 = int_mul(i5, i5)
         guard_true(i6) [i5]
         jump(i5, i1) -> L1",
        expect![[r#"
            L0: [i0, i1]
            i2 = int_mul(i0, i0)
            i3 = call_i(i2, descr=escape)
            i4 = int_mul(i3, i3)
            guard_true(i4) [i3]
            jump(i3) -> L1

            L1: [i5]
            i6 = int_mul(i5, i5)
            i7 = call_i(i6, descr=escape)
            guard_true(i1) -> L1(i7)
            i8 = int_mul(i7, i7)
            guard_true(i8) [i7]
            jump(i7) -> L1
        "#]],
    );
}

#[test]
fn an_immutable_load_outlives_the_promotion_of_its_object() {
    check(
        "[p0]
         i1 = getfield_gc_i(p0, descr=Leaf.id)
         guard_value(p0, @leaf) [p0]
         i2 = getfield_gc_i(p0, descr=Leaf.id)
         finish(i1, i2)",
        expect![[r#"
            [p0]
            i1 = getfield_gc_i(p0, descr=Leaf.id)
            guard_value(p0, @leaf) [p0]
            finish(i1, i1)
        "#]],
    );
}

/// The operations in the last block of a loop over `count` loads of a field and as many calls.
fn steady_state(count: usize, field: &str) -> usize {
    let pair =
        |n| format!("i{n} = getfield_gc_i(p{n}, descr={field})\ncall_n(i{n}, descr=escape)\n");
    let objects = (0..count).map(|n| format!("p{n}")).collect::<Vec<_>>().join(", ");
    let body: String = (0..count).map(pair).collect();
    let raw = graph(&format!("[{objects}]\n{body}jump({objects})"));
    optimize(&raw, &Options::default()).unwrap().blocks.last().unwrap().ops.len()
}

#[test]
fn a_long_loop_with_calls_is_peeled_if_much_is_invariant_in_spite_of_them() {
    assert_eq!(steady_state(40, "Leaf.id"), 41);
    assert_eq!(steady_state(40, "Node.value"), 81);
}

#[test]
fn a_large_loop_keeps_a_constant_that_it_passes_again() {
    let guards_left = |passed: &str| {
        let filler: String = (0..420).map(|n| format!("call_n({n}, descr=escape)\n")).collect();
        let raw = graph(&format!(
            "L0: []\njump(@f) -> L1\nL1: [p0]\nguard_value(p0, @f) []\n{filler}jump({passed}) -> L1"
        ));
        let result = optimized(&raw, &Options::default());
        result.ops().filter(|op| op.opcode == Opcode::GuardValue).count()
    };
    assert_eq!([guards_left("@f"), guards_left("@g")], [0, 1]);
}

#[test]
fn a_back_edge_that_must_end_the_loop_goes_straight_out() {
    check(
        "L0: [i0]
         jump(i0, 1) -> L1
         L1: [i1, i2]
         guard_true(i2) -> L3()
         i3 = call_i(i1, descr=escape)
         guard_true(i3) -> L2(0)
         jump(1) -> L2
         L2: [i4]
         i5 = int_add(i1, 1)
         jump(i5, i4) -> L1
         L3: []
         finish(i1)",
        expect![[r#"
            L0: [i0]
            i1 = call_i(i0, descr=escape)
            guard_true(i1) -> L1()
            i2 = int_add(i0, 1)
            jump(i2) -> L2

            L1: []
            i3 = int_add(i0, 1)
            jump(i3) -> L4

            L2: [i4]
            i5 = call_i(i4, descr=escape)
            guard_true(i5) -> L3()
            i6 = int_add(i4, 1)
            jump(i6) -> L2

            L3: []
            i7 = int_add(i4, 1)
            jump(i7) -> L4

            L4: [i8]
            finish(i8)
        "#]],
    );
}

#[test]
fn an_outer_loop_takes_the_guards_of_an_inner_one() {
    check(
        "L0: [d0, d1]
         guard_future_condition() [exit 0; at 0: d0, d1]
         guard_tag(d1, integer) [exit 1; at 1: d0, d1]
         i2 = unbox_i(d1, descr=integer)
         jump(i2) -> L1
         L1: [i3]
         guard_tag(d0, node) [exit 2; at 2: d0, i3]
         p4 = unbox_r(d0, descr=node)
         i5 = getfield_gc_i(p4, descr=Node.value)
         i6 = int_xor(i3, i5)
         i7 = int_and(i6, 1)
         guard_false(i7) -> L1(i6)
         i8 = int_rshift(i6, 1)
         guard_true(i8) [exit 3; at 3: i8]
         d9 = box(i8, descr=integer)
         jump(d0, d9) -> L0",
        expect![[r#"
            L0: [d0, d1]
            guard_tag(d1, integer) [exit 0; at 0: d0, d1]
            guard_tag(d0, node) [exit 0 again]
            p2 = unbox_r(d0, descr=node)
            i3 = getfield_gc_i(p2, descr=Node.value)
            i4 = unbox_i(d1, descr=integer)
            jump(i4) -> L1

            L1: [i5]
            i6 = int_xor(i3, i5)
            i7 = int_and(i6, 1)
            guard_false(i7) -> L2(i6)
            i8 = int_rshift(i6, 1)
            guard_true(i8) [exit 3; at 3: i8]
            jump(i8) -> L1

            L2: [i9]
            i10 = int_xor(i3, i9)
            i11 = int_and(i10, 1)
            guard_false(i11) -> L2(i10)
            i12 = int_rshift(i10, 1)
            guard_true(i12) [exit 3; at 3: i12]
            jump(i12) -> L1
        "#]],
    );
}

#[test]
fn a_load_stays_behind_a_guard_that_has_a_bridge() {
    check_with(
        "-peel",
        "L0: [p0, p1]
         guard_future_condition() [exit 0; at 0: p0, p1]
         guard_nonnull(p1) [exit 1; at 1: p0]
         guard_class(p0, Leaf) -> L1()
         i2 = getfield_gc_i(p0, descr=Leaf.id)
         i3 = call_i(i2, descr=escape)
         jump(p0, p1) -> L0
         L1: []
         finish()",
        expect![[r#"
            L0: [p0, p1]
            guard_nonnull(p1) [exit 0; at 0: p0, p1]
            jump() -> L1

            L1: []
            guard_class(p0, Leaf) -> L2()
            i2 = getfield_gc_i(p0, descr=Leaf.id)
            i3 = call_i(i2, descr=escape)
            jump() -> L1

            L2: []
            finish()
        "#]],
    );
}

#[test]
fn a_guard_stays_on_a_side_that_may_never_run() {
    check_with(
        "-peel",
        "L0: [p0, p1]
         guard_future_condition() [exit 0; at 0: p0, p1]
         guard_nonnull(p0) -> L1()
         guard_class(p1, Leaf) [exit 1; at 1: p0]
         i2 = call_i(1, descr=escape)
         jump(p0, p1) -> L0
         L1: []
         i3 = call_i(2, descr=escape)
         jump(p0, p1) -> L0",
        expect![[r#"
            L0: [p0, p1]
            jump() -> L1

            L1: []
            guard_nonnull(p0) -> L2()
            guard_class(p1, Leaf) [exit 1; at 1: p0]
            i2 = call_i(1, descr=escape)
            jump() -> L1

            L2: []
            i3 = call_i(2, descr=escape)
            jump() -> L1
        "#]],
    );
}

#[test]
fn a_strip_hands_a_stored_item_to_the_next_iteration() {
    check_with(
        "-peel",
        "[p0, i1, i2]
         guard_no_interrupt() [i1]
         i3 = int_lt(i1, i2)
         guard_true(i3) [i1]
         i4 = int_add(i1, -1)
         i5 = getarrayitem_gc_i(p0, i4, descr=Ints)
         i6 = int_mul(i5, 3)
         setarrayitem_gc(p0, i1, i6, descr=Ints)
         i7 = int_add(i1, 1)
         jump(p0, i7, i2)",
        expect![[r#"
            L0: [p0, i1, i2]
            i3 = int_lt(i1, i2)
            guard_true(i3) -> L2(p0, i1, i2)
            i4 = int_sub(i2, i1)
            i5 = int_ge(i4, 8)
            guard_true(i5) -> L2(p0, i1, i2)
            i6 = int_min(i4, 8192)
            i7 = int_ge(i6, 8)
            guard_true(i7) -> L2(p0, i1, i2)
            guard_no_interrupt() -> L2(p0, i1, i2)
            i8 = int_add(i1, i6)
            i9 = int_add(i1, -1)
            i10 = getarrayitem_gc_i(p0, i9, descr=Ints)
            jump(p0, i1, i2, i10) -> L1

            L1: [p11, i12, i13, i14]
            i15 = int_add(i12, -1)
            i16 = int_mul(i14, 3)
            i17 = int_add(i12, 1)
            setarrayitem_gc(p11, i12, i16, descr=Ints)
            i18 = int_ne(i17, i8)
            guard_true(i18) -> L0(p11, i17, i13)
            jump(p11, i17, i13, i16) -> L1

            L2: [p19, i20, i21]
            guard_no_interrupt() [i20]
            i22 = int_lt(i20, i21)
            guard_true(i22) [i20]
            i23 = int_add(i20, -1)
            i24 = getarrayitem_gc_i(p19, i23, descr=Ints)
            i25 = int_mul(i24, 3)
            i26 = int_add(i20, 1)
            setarrayitem_gc(p19, i20, i25, descr=Ints)
            jump(p19, i26, i21) -> L2
        "#]],
    );
}

#[test]
fn a_strip_without_guards_stores_a_field_once() {
    check_with(
        "-peel,-vectorize",
        "[p0, p5, i1, i2]
         guard_no_interrupt() [i1]
         i3 = int_lt(i1, i2)
         guard_true(i3) [i1]
         setarrayitem_gc(p0, i1, 1, descr=Ints)
         i4 = int_add(i1, 1)
         setfield_gc(p5, i4, descr=Node.value)
         jump(p0, p5, i4, i2)",
        expect![[r#"
            L0: [p0, p1, i2, i3]
            i4 = int_lt(i2, i3)
            guard_true(i4) -> L3(p0, p1, i2, i3)
            i5 = int_sub(i3, i2)
            i6 = int_ge(i5, 8)
            guard_true(i6) -> L3(p0, p1, i2, i3)
            i7 = int_min(i5, 8192)
            i8 = int_ge(i7, 8)
            guard_true(i8) -> L3(p0, p1, i2, i3)
            guard_no_interrupt() -> L3(p0, p1, i2, i3)
            i9 = int_add(i2, i7)
            jump(p0, p1, i2, i3) -> L1

            L1: [p10, p11, i12, i13]
            i14 = int_add(i12, 1)
            setarrayitem_gc(p10, i12, 1, descr=Ints)
            i15 = int_ne(i14, i9)
            guard_true(i15) -> L2()
            jump(p10, p11, i14, i13) -> L1

            L2: []
            setfield_gc(p11, i14, descr=Node.value)
            jump(p10, p11, i14, i13) -> L0

            L3: [p16, p17, i18, i19]
            guard_no_interrupt() [i18]
            i20 = int_lt(i18, i19)
            guard_true(i20) [i18]
            i21 = int_add(i18, 1)
            setarrayitem_gc(p16, i18, 1, descr=Ints)
            setfield_gc(p17, i21, descr=Node.value)
            jump(p16, p17, i21, i19) -> L3
        "#]],
    );
}

#[test]
fn a_strip_may_have_a_stride() {
    check_with(
        "-peel",
        "[p0, i1, i2, i3]
         i6 = arraylen_gc(p0, descr=Ints)
         jump(i1) -> L1
         L1: [i4]
         guard_no_interrupt() [i4]
         i5 = int_le(i4, i2)
         guard_true(i5) [i4]
         i7 = uint_lt(i4, i6)
         guard_true(i7) [i4]
         setarrayitem_gc(p0, i4, 0, descr=Ints)
         i8 = int_add(i4, i3)
         jump(i8) -> L1",
        expect![[r#"
            L0: [p0, i1, i2, i3]
            i4 = arraylen_gc(p0, descr=Ints)
            jump(i1) -> L1

            L1: [i5]
            i6 = uint_lt(i5, i4)
            guard_true(i6) -> L3(i5)
            i7 = int_sub(i4, i5)
            i8 = int_add(i3, -1)
            i9 = uint_lt(i8, 1048576)
            guard_true(i9) -> L3(i5)
            i10 = int_mul(i3, 8)
            i11 = int_ge(i7, i10)
            guard_true(i11) -> L3(i5)
            i12 = int_le(i5, i2)
            guard_true(i12) -> L3(i5)
            i13 = int_sub(i2, i5)
            i14 = int_min(i7, i13)
            i15 = int_floor_div(i14, i3)
            i16 = int_min(i15, 8192)
            i17 = int_ge(i16, 8)
            guard_true(i17) -> L3(i5)
            guard_no_interrupt() -> L3(i5)
            i18 = int_mul(i16, i3)
            i19 = int_add(i5, i18)
            jump(i5) -> L2

            L2: [i20]
            setarrayitem_gc(p0, i20, 0, descr=Ints)
            i21 = int_add(i3, i20)
            i22 = int_ne(i21, i19)
            guard_true(i22) -> L1(i21)
            jump(i21) -> L2

            L3: [i23]
            guard_no_interrupt() [i23]
            i24 = int_le(i23, i2)
            guard_true(i24) [i23]
            i25 = uint_lt(i23, i4)
            guard_true(i25) [i23]
            setarrayitem_gc(p0, i23, 0, descr=Ints)
            i26 = int_add(i3, i23)
            jump(i26) -> L3
        "#]],
    );
}

/// Why a loop with this body is not vectorized. It has the counter `i1` and the sum `f2`.
fn hindrance(body: &str) -> Option<Hindrance> {
    let raw = graph(&format!(
        "array Floats of float
         L0: [p0, p9, i8]
         jump(1, 0.0) -> L1
         L1: [i1, f2]
         i3 = int_lt(i1, i8)
         guard_true(i3) [f2]
         i4 = int_add(i1, 1)
         f5 = getarrayitem_gc_f(p0, i1, descr=Floats)
         {body}"
    ));
    let (result, journal) = optimize_with_journal(&raw, &"-peel".parse().unwrap()).unwrap();
    assert_eq!(result.vectors.is_empty(), !journal.scalar_loops.is_empty(), "{result}");
    journal.scalar_loops.first().map(|scalar| scalar.reason)
}

#[test]
fn the_journal_tells_why_a_loop_stays_scalar() {
    let store =
        |place: &str| format!("setarrayitem_gc({place}, f5, descr=Floats)\njump(i4, f2) -> L1");
    assert_eq!(hindrance(&store("p9, i4")), None);
    for (body, reason) in [
        (store("p0, i4"), Hindrance::Dependence),
        (store("p9, 0"), Hindrance::Stride),
        (format!("call_n(descr=escape)\n{}", store("p9, i1")), Hindrance::Call),
        (format!("guard_value(f5, 1.0) []\n{}", store("p9, i1")), Hindrance::Branch),
        ("f6 = float_add(f2, f5)\njump(i4, f6) -> L1".into(), Hindrance::FloatReduction),
        ("i6 = cast_float_to_int(f5)\njump(i6, f2) -> L1".into(), Hindrance::Uncounted),
    ] {
        assert_eq!(hindrance(&body), Some(reason), "{body}");
    }
}
