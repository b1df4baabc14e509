//! `guards`, `ranges`, `algebra`, `division` and `strengthen`.

use expect_test::expect;

use crate::check;

#[test]
fn a_sum_that_may_wrap_has_no_bound() {
    check(
        "[i0]
         i1 = int_gt(i0, 0)
         guard_true(i1) []
         i2 = int_add(i0, 1)
         i3 = int_gt(i2, 0)
         finish(i3)",
        expect![[r#"
            [i0]
            i1 = int_gt(i0, 0)
            guard_true(i1) []
            i2 = int_add(i0, 1)
            i3 = int_gt(i2, 0)
            finish(i3)
        "#]],
    );
}

#[test]
fn a_minimum_or_maximum_is_known_even_if_the_two_may_be_equal() {
    check(
        "[i0]
         i1 = int_and(i0, 3)
         i2 = int_max(i1, 0)
         i3 = int_max(i1, 3)
         i4 = int_min(i1, 0)
         i5 = int_min(i1, 3)
         i6 = int_max(i1, 1)
         finish(i2, i3, i4, i5, i6)",
        expect![[r#"
            [i0]
            i1 = int_and(i0, 3)
            i2 = int_max(i1, 1)
            finish(i1, 3, 0, i1, i2)
        "#]],
    );
}

#[test]
fn an_overflow_guard_carries_bounds_back() {
    check(
        "[i0]
         i1 = int_add_ovf(i0, 10)
         guard_no_overflow() []
         i2 = int_lt(i1, 15)
         guard_true(i2) []
         i3 = int_lt(i0, 5)
         i4 = int_add_ovf(10, i0)
         guard_no_overflow() []
         finish(i3, i4)",
        expect![[r#"
            [i0]
            i1 = int_add_ovf(i0, 10)
            guard_no_overflow() []
            i2 = int_lt(i1, 15)
            guard_true(i2) []
            finish(1, i1)
        "#]],
    );
}

#[test]
fn known_bits_flow_both_ways() {
    check(
        "[i0]
         i1 = int_and(i0, 3)
         guard_false(i1) []
         i2 = int_add(i0, 8)
         i3 = int_and(i2, 1)
         i4 = int_and(i2, 4)
         finish(i3, i4)",
        expect![[r#"
            [i0]
            i1 = int_and(i0, 3)
            guard_false(i1) []
            i2 = int_add(i0, 8)
            i3 = int_and(i2, 4)
            finish(0, i3)
        "#]],
    );
}

#[test]
fn an_unsigned_check_bounds_both_sides() {
    check(
        "[p0, i1]
         i2 = arraylen_gc(p0, descr=Ints)
         i3 = int_sub(i1, 1)
         i4 = uint_lt(i3, i2)
         guard_true(i4) []
         i5 = int_gt(i1, 0)
         i6 = int_gt(i2, 0)
         i7 = int_lt(i3, i2)
         finish(i5, i6, i7)",
        expect![[r#"
            [p0, i1]
            i2 = arraylen_gc(p0, descr=Ints)
            i3 = int_add(i1, -1)
            i4 = uint_lt(i3, i2)
            guard_true(i4) []
            finish(1, 1, 1)
        "#]],
    );
}

#[test]
fn bytes_taken_apart_and_put_together() {
    check(
        "[i0]
         i1 = int_and(i0, 255)
         i2 = int_rshift(i0, 8)
         i3 = int_lshift(i2, 8)
         i4 = int_or(i3, i1)
         finish(i4)",
        expect![[r#"
            [i0]
            finish(i0)
        "#]],
    );
}

#[test]
fn floats_keep_nan_and_negative_zero() {
    check(
        "[f0, f1]
         f2 = float_mul(f0, 0.0)
         f3 = float_sub(f0, f0)
         f4 = float_truediv(f0, 3.0)
         f5 = float_sub(f0, 0.0)
         i6 = float_eq(f0, f0)
         i7 = float_lt(f0, f1)
         guard_false(i7) []
         i8 = float_ge(f0, f1)
         i9 = float_gt(f1, f0)
         finish(f2, f3, f4, f5, i6, i8, i9)",
        expect![[r#"
            [f0, f1]
            f2 = float_mul(f0, 0.0)
            f3 = float_sub(f0, f0)
            f4 = float_truediv(f0, 3.0)
            i5 = float_eq(f0, f0)
            i6 = float_lt(f0, f1)
            guard_false(i6) []
            i7 = float_ge(f0, f1)
            finish(f2, f3, f4, f0, i5, i7, 0)
        "#]],
    );
}

#[test]
fn only_small_integers_survive_conversion() {
    check(
        "[i0]
         i1 = int_rshift(i0, 11)
         f2 = cast_int_to_float(i1)
         i3 = cast_float_to_int(f2)
         f4 = cast_int_to_float(i0)
         i5 = cast_float_to_int(f4)
         finish(i3, i5)",
        expect![[r#"
            [i0]
            i1 = int_rshift(i0, 11)
            f2 = cast_int_to_float(i0)
            i3 = cast_float_to_int(f2)
            finish(i1, i3)
        "#]],
    );
}

#[test]
fn a_signed_remainder_has_a_range() {
    check(
        "[i0]
         i1 = int_floor_mod(i0, 7)
         i2 = uint_lt(i1, 7)
         guard_true(i2) []
         finish(i1)",
        expect![[r#"
            [i0]
            i1 = int_rshift(i0, 63)
            i2 = int_xor(i0, i1)
            i3 = uint_mul_high(i2, -7905747460161236406)
            i4 = uint_rshift(i3, 2)
            i5 = int_xor(i1, i4)
            i6 = int_mul(i5, 7)
            i7 = int_sub(i0, i6)
            finish(i7)
        "#]],
    );
}

#[test]
fn a_dividend_below_twice_the_divisor_needs_no_multiplication() {
    check(
        "[i0, i1]
         i2 = uint_lt(i0, 14)
         guard_true(i2) [i0]
         i3 = uint_lt(i1, 15)
         guard_true(i3) [i0]
         i4 = int_floor_mod(i0, 7)
         i5 = int_floor_mod(i1, 7)
         finish(i4, i5)",
        expect![[r#"
            [i0, i1]
            i2 = uint_lt(i0, 14)
            guard_true(i2) [i0]
            i3 = uint_lt(i1, 15)
            guard_true(i3) [i0]
            i4 = int_add(i0, -7)
            i5 = int_rshift(i4, 63)
            i6 = int_and(i5, 7)
            i7 = int_add(i4, i6)
            i8 = int_mul(i1, 2635249153387078803)
            i9 = uint_mul_high(i8, 7)
            finish(i7, i9)
        "#]],
    );
}

#[test]
fn a_remainder_comes_from_the_fraction_only_if_both_operands_fit_a_word() {
    check(
        "[i0]
         i1 = uint_rshift(i0, 20)
         i2 = int_floor_mod(i1, 1000003)
         i3 = uint_rshift(i0, 19)
         i4 = int_floor_mod(i3, 1000003)
         finish(i2, i4)",
        expect![[r#"
            [i0]
            i1 = uint_rshift(i0, 20)
            i2 = int_mul(i1, 18446688733644)
            i3 = uint_mul_high(i2, 1000003)
            i4 = uint_rshift(i0, 19)
            i5 = uint_mul_high(i4, -8775366530925146571)
            i6 = uint_rshift(i5, 19)
            i7 = int_mul(i6, 1000003)
            i8 = int_sub(i4, i7)
            finish(i3, i8)
        "#]],
    );
}

#[test]
fn a_divisor_that_may_be_negative_stays() {
    check(
        "[i0, i1]
         i2 = int_floor_div(i0, -3)
         i3 = int_floor_mod(i0, i1)
         finish(i2, i3)",
        expect![[r#"
            [i0, i1]
            i2 = int_floor_div(i0, -3)
            i3 = int_floor_mod(i0, i1)
            finish(i2, i3)
        "#]],
    );
}

#[test]
fn guards_with_different_exits_do_not_merge() {
    check(
        "[p0]
         guard_nonnull(p0) [exit 1; at 1: p0]
         guard_class(p0, Node) [exit 2; at 2: p0]
         finish()",
        expect![[r#"
            [p0]
            guard_nonnull(p0) [exit 1; at 1: p0]
            guard_class(p0, Node) [exit 2; at 2: p0]
            finish()
        "#]],
    );
}

#[test]
fn truthiness_and_tags_tell_of_each_other() {
    check(
        "[d0, d1]
         i2 = tag_of(d0)
         i3 = int_gt(i2, 1)
         guard_false(i3) []
         i4 = int_ne(i2, 0)
         guard_true(i4) []
         guard_tag(d1, real) []
         i5 = tag_of(d1)
         i6 = int_gt(i5, 1)
         finish(d0, i6)",
        expect![[r#"
            [d0, d1]
            i2 = tag_of(d0)
            i3 = int_gt(i2, 1)
            guard_false(i3) []
            guard_true(i2) []
            guard_tag(d1, real) []
            finish(no, 1)
        "#]],
    );
}

#[test]
fn a_poll_serves_until_the_next_call() {
    check(
        "[p0]
         guard_no_interrupt() []
         guard_no_interrupt() [p0]
         call_n(descr=escape)
         guard_no_interrupt() []
         finish()",
        expect![[r#"
            [p0]
            guard_no_interrupt() []
            call_n(descr=escape)
            guard_no_interrupt() []
            finish()
        "#]],
    );
}

#[test]
fn only_a_raising_call_needs_an_exception_guard() {
    check(
        "[p0]
         call_n(descr=escape)
         guard_no_exception() []
         i1 = call_i(p0, descr=peek)
         guard_no_exception() []
         guard_no_interrupt() []
         finish(i1)",
        expect![[r#"
            [p0]
            call_n(descr=escape)
            guard_no_exception() []
            i1 = call_i(p0, descr=peek)
            guard_no_interrupt() []
            finish(i1)
        "#]],
    );
}

#[test]
fn quotients_are_exact_at_the_edges() {
    use moonwake_ir::Const;
    use moonwake_ir::eval::{World, compare_in};

    let divisors =
        [1, 2, 3, 7, 10, 641, 997, (1 << 31) - 1, (1 << 31) + 1, (1 << 62) + 1, i64::MAX];
    for (divisor, mask) in
        divisors.iter().flat_map(|&d| [-1, i64::MAX, (1 << 54) - 1, (1 << 31) - 1].map(|m| (d, m)))
    {
        let raw = crate::graph(&format!(
            "[i0]
             i1 = int_and(i0, {mask})
             i2 = int_floor_div(i1, {divisor})
             i3 = int_floor_mod(i1, {divisor})
             i4 = uint_div(i1, {divisor})
             finish(i2, i3, i4)"
        ));
        let optimized = crate::optimized(&raw, &Default::default());
        assert!(!optimized.to_string().contains("floor"), "{optimized}");
        let mut world = World::random(&raw, 0);
        for end in [0, divisor, mask, i64::MAX, i64::MIN] {
            for near in [end, end - end % divisor] {
                for step in -1..=1 {
                    world.inputs = vec![Const::Int(near.wrapping_add(step))];
                    assert_eq!(compare_in(&world, &raw, &optimized), Ok(true));
                }
            }
        }
    }
}

#[test]
fn floats_commute_only_if_one_cannot_be_nan() {
    check(
        "signed_nans
         [f0, f1, i2]
         f3 = float_add(f1, f0)
         f4 = float_add(f0, f1)
         f5 = float_mul(NaN, f0)
         f6 = float_mul(3.0, f0)
         f7 = cast_int_to_float(i2)
         f8 = float_mul(f7, f0)
         f9 = float_mul(f0, f7)
         f10 = float_mul(f0, -1.0)
         finish(f3, f4, f5, f6, f8, f9, f10)",
        expect![[r#"
            [f0, f1, i2]
            f3 = float_add(f1, f0)
            f4 = float_add(f0, f1)
            f5 = float_mul(NaN, f0)
            f6 = float_mul(f0, 3.0)
            f7 = cast_int_to_float(i2)
            f8 = float_mul(f0, f7)
            f9 = float_mul(f0, -1.0)
            finish(f3, f4, f5, f6, f8, f8, f9)
        "#]],
    );
}

#[test]
fn folding_keeps_the_sign_of_the_first_nan() {
    check(
        "signed_nans
         []
         f0 = float_neg(NaN)
         f1 = float_add(f0, NaN)
         f2 = float_add(NaN, f0)
         f3 = float_mul(f0, NaN)
         f4 = float_mul(NaN, f0)
         finish(f1, f2, f3, f4)",
        expect![[r#"
            []
            finish(NaN(0xfff8000000000000), NaN, NaN(0xfff8000000000000), NaN)
        "#]],
    );
}

#[test]
fn floats_commute_for_a_guest_that_ignores_the_sign_of_nan() {
    check(
        "[f0, f1]
         f2 = float_mul(f0, f1)
         f3 = float_mul(f1, f0)
         finish(f2, f3)",
        expect![[r#"
            [f0, f1]
            f2 = float_mul(f0, f1)
            finish(f2, f2)
        "#]],
    );
}
