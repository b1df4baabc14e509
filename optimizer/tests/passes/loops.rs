//! What leaves a loop, and what one iteration hands to the next.

use expect_test::expect;
use moonwake_ir::Opcode;
use moonwake_optimizer::{Options, optimize};

use crate::{check, graph, optimized};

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
