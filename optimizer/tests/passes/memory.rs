//! `heap`, `stores`, `virtuals`, `strings`, and calls.

use expect_test::expect;
use moonwake_ir::eval;
use moonwake_optimizer::{Options, optimize};

use crate::{check, graph, optimized};

#[test]
fn items_are_apart_by_their_indexes() {
    check(
        "[p0, i1]
         i2 = int_and(i1, 1)
         i3 = int_add(i2, 1)
         setarrayitem_gc(p0, i2, 5, descr=Ints)
         setarrayitem_gc(p0, i3, 6, descr=Ints)
         setarrayitem_gc(p0, 0, 7, descr=Ints)
         i4 = getarrayitem_gc_i(p0, i2, descr=Ints)
         i5 = getarrayitem_gc_i(p0, i3, descr=Ints)
         finish(i4, i5)",
        expect![[r#"
            [p0, i1]
            i2 = int_and(i1, 1)
            i3 = int_add(i2, 1)
            setarrayitem_gc(p0, i2, 5, descr=Ints)
            setarrayitem_gc(p0, i3, 6, descr=Ints)
            setarrayitem_gc(p0, 0, 7, descr=Ints)
            i4 = getarrayitem_gc_i(p0, i2, descr=Ints)
            finish(i4, 6)
        "#]],
    );
}

#[test]
fn a_new_object_is_no_older_one() {
    check(
        "[p0]
         p1 = new_with_vtable(descr=Node)
         p2 = call_r(p1, descr=escape)
         i3 = ptr_eq(p0, p1)
         i4 = ptr_eq(p2, p1)
         finish(i3, i4)",
        expect![[r#"
            [p0]
            p1 = new_with_vtable(descr=Node)
            p2 = call_r(p1, descr=escape)
            i3 = ptr_eq(p1, p2)
            finish(0, i3)
        "#]],
    );
}

#[test]
fn a_store_of_what_is_there_goes() {
    check(
        "[p0]
         i1 = getfield_gc_i(p0, descr=Node.value)
         setfield_gc(p0, i1, descr=Node.value)
         finish()",
        expect![[r#"
            [p0]
            finish()
        "#]],
    );
}

#[test]
fn narrow_stores_truncate() {
    check(
        "[p0, i1]
         p2 = new_with_vtable(descr=Node)
         setfield_gc(p2, 257, descr=Node.byte)
         setfield_gc(p0, i1, descr=Node.byte)
         i3 = getfield_gc_i(p2, descr=Node.byte)
         i4 = getfield_gc_i(p0, descr=Node.byte)
         finish(i3, i4)",
        expect![[r#"
            [p0, i1]
            i2 = int_and(i1, 255)
            setfield_gc(p0, i1, descr=Node.byte)
            finish(1, i2)
        "#]],
    );
}

#[test]
fn a_reading_call_is_shared_until_a_store() {
    check(
        "[p0]
         i1 = call_i(p0, descr=peek)
         setfield_gc(p0, NULL, descr=Node.next)
         i2 = call_i(p0, descr=peek)
         setfield_gc(p0, 1, descr=Node.value)
         i3 = call_i(p0, descr=peek)
         finish(i1, i2, i3)",
        expect![[r#"
            [p0]
            i1 = call_i(p0, descr=peek)
            setfield_gc(p0, NULL, descr=Node.next)
            setfield_gc(p0, 1, descr=Node.value)
            i2 = call_i(p0, descr=peek)
            finish(i1, i1, i2)
        "#]],
    );
}

#[test]
fn a_load_that_may_alias_needs_the_delayed_store() {
    check(
        "[p0, p1]
         setfield_gc(p0, 1, descr=Node.value)
         i2 = getfield_gc_i(p1, descr=Node.value)
         setfield_gc(p0, 2, descr=Node.value)
         finish(i2)",
        expect![[r#"
            [p0, p1]
            setfield_gc(p0, 1, descr=Node.value)
            i2 = getfield_gc_i(p1, descr=Node.value)
            setfield_gc(p0, 2, descr=Node.value)
            finish(i2)
        "#]],
    );
}

#[test]
fn a_cycle_is_forced_whole() {
    check(
        "[i0]
         p1 = new_with_vtable(descr=Node)
         p2 = new_with_vtable(descr=Leaf)
         setfield_gc(p2, i0, descr=Leaf.id)
         setfield_gc(p1, p2, descr=Node.next)
         setfield_gc(p2, p1, descr=Node.next)
         call_n(p1, descr=escape)
         i3 = getfield_gc_i(p2, descr=Leaf.id)
         i4 = instanceof(p2, descr=Node)
         finish(i3, i4)",
        expect![[r#"
            [i0]
            p1 = new_with_vtable(descr=Leaf)
            setfield_gc(p1, i0, descr=Leaf.id)
            p2 = new_with_vtable(descr=Node)
            setfield_gc(p2, p1, descr=Node.next)
            setfield_gc(p1, p2, descr=Node.next)
            call_n(p2, descr=escape)
            finish(i0, 1)
        "#]],
    );
}

#[test]
fn an_array_grows_while_virtual() {
    check(
        "[i0]
         p1 = new_array(2, descr=Ints)
         setarrayitem_gc(p1, 1, i0, descr=Ints)
         p2 = new_array(4, descr=Ints)
         copyarray_gc(p1, p2, 0, 0, 2, descr=Ints)
         copyarray_gc(p2, p2, 0, 1, 3, descr=Ints)
         guard_true(i0) [p2]
         finish()",
        expect![[r#"
            [i0]
            guard_true(i0) [v0; v0 = Ints[0, 0, i0, 0]]
            finish()
        "#]],
    );
}

#[test]
fn a_variable_index_forces() {
    check(
        "[i0]
         p1 = new_array(2, descr=Ints)
         setarrayitem_gc(p1, 1, 9, descr=Ints)
         i2 = int_and(i0, 1)
         i3 = getarrayitem_gc_i(p1, i2, descr=Ints)
         finish(i3)",
        expect![[r#"
            [i0]
            i1 = int_and(i0, 1)
            p2 = new_array(2, descr=Ints)
            setarrayitem_gc(p2, 1, 9, descr=Ints)
            i3 = getarrayitem_gc_i(p2, i1, descr=Ints)
            finish(i3)
        "#]],
    );
}

#[test]
fn a_snapshot_sees_the_object_as_it_then_is() {
    check(
        "[i0, i1]
         p2 = new_with_vtable(descr=Node)
         d3 = box(p2, descr=node)
         guard_true(i0) [d3]
         setfield_gc(p2, i0, descr=Node.value)
         guard_true(i1) [d3]
         finish()",
        expect![[r#"
            [i0, i1]
            guard_true(i0) [node(v0); v0 = Node{}]
            guard_true(i1) [node(v1); v1 = Node{value: i0}]
            finish()
        "#]],
    );
}

#[test]
fn an_unchanged_input_is_saved_as_itself() {
    check(
        "[d0, i1]
         guard_tag(d0, integer) [d0]
         i2 = unbox_i(d0, descr=integer)
         guard_value(i2, 3) [d0]
         d3 = box(i2, descr=integer)
         guard_true(i1) [d3]
         finish()",
        expect![[r#"
            [d0, i1]
            guard_tag(d0, integer) [d0]
            i2 = unbox_i(d0, descr=integer)
            guard_value(i2, 3) [d0]
            guard_true(i1) [d0]
            finish()
        "#]],
    );
}

#[test]
fn a_byte_of_a_concatenation_comes_from_its_part() {
    check(
        "[p0, p1]
         p2 = call_r(p0, p1, descr=join)
         i3 = getarrayitem_gc_i(p2, 3, descr=Text)
         finish(i3)",
        expect![[r#"
            L0: [p0, p1]
            i2 = arraylen_gc(p0, descr=Text)
            i3 = int_lt(3, i2)
            i4 = int_sub(3, i2)
            guard_false(i3) -> L1()
            i5 = getarrayitem_gc_i(p1, i4, descr=Text)
            jump(i5) -> L2

            L1: []
            i6 = getarrayitem_gc_i(p0, 3, descr=Text)
            jump(i6) -> L2

            L2: [i7]
            finish(i7)
        "#]],
    );
}

#[test]
fn strings_of_different_lengths_differ() {
    check(
        "[p0]
         p1 = call_r(p0, 0, 1, descr=part)
         p2 = call_r(p0, 0, 2, descr=part)
         i3 = call_i(p1, p2, descr=same)
         finish(i3)",
        expect![[r#"
            [p0]
            finish(0)
        "#]],
    );
}

#[test]
fn a_slice_is_not_made_to_be_spliced() {
    check(
        "[p0, p1, i2]
         p3 = call_r(p0, 1, i2, descr=part)
         p4 = call_r(p3, p1, descr=glue)
         p5 = call_r(p1, p1, descr=glue)
         finish(p4, p5)",
        expect![[r#"
            [p0, p1, i2]
            p3 = call_r(NULL, p0, 1, i2, p1, 0, -1, descr=glue)
            p4 = call_r(p1, p1, descr=glue)
            finish(p3, p4)
        "#]],
    );
}

#[test]
fn a_string_is_not_built_between_a_call_and_its_results() {
    check(
        "[p0, p1]
         p2 = call_r(p0, p0, descr=join)
         i3 = call_unit(1)
         i4 = int_gt(i3, 0)
         guard_true(i4) []
         setfield_gc(p1, p2, descr=Node.next)
         d5 = call_result_d(i3, 0)
         finish(d5)",
        expect![[r#"
            [p0, p1]
            p2 = call_r(p0, p0, descr=join)
            i3 = call_unit(&1)
            i4 = int_gt(i3, 0)
            guard_true(i4) []
            setfield_gc(p1, p2, descr=Node.next)
            d5 = call_result_d(i3, 0)
            finish(d5)
        "#]],
    );
}

#[test]
fn a_string_that_is_needed_before_results_are_read_is_built_before_the_call() {
    check(
        "[p0, p1, p2]
         p3 = call_r(p0, p1, descr=join)
         p4 = call_r(p1, p0, descr=join)
         i5 = call_unit(1)
         i6 = int_ge(i5, 0)
         guard_true(i6) [p3, p4]
         setfield_gc(p2, p3, descr=Node.next)
         i7 = call_result_i(i5, 0)
         i8 = arraylen_gc(p4, descr=Text)
         finish(i7, i8)",
        expect![[r#"
            [p0, p1, p2]
            p3 = call_r(p0, p1, descr=join)
            i4 = call_unit(&1)
            i5 = int_ge(i4, 0)
            guard_true(i5) [p3, v0; v0 = join(p1, p0)]
            setfield_gc(p2, p3, descr=Node.next)
            i6 = call_result_i(i4, 0)
            i7 = arraylen_gc(p1, descr=Text)
            i8 = arraylen_gc(p0, descr=Text)
            i9 = int_add(i7, i8)
            finish(i6, i9)
        "#]],
    );
}

#[test]
fn strings_are_built_before_a_call_whose_results_are_read_after_a_join() {
    check(
        "L0: [p0, p1, i2]
         p3 = call_r(p0, p1, descr=join)
         i4 = call_unit(1)
         i5 = int_ge(i4, 0)
         guard_true(i5) []
         guard_true(i2) -> L1(p0)
         jump(p3) -> L1

         L1: [p6]
         i7 = call_result_i(i4, 0)
         finish(p6, i7)",
        expect![[r#"
            L0: [p0, p1, i2]
            p3 = call_r(p0, p1, descr=join)
            i4 = call_unit(&1)
            i5 = int_ge(i4, 0)
            guard_true(i5) []
            guard_true(i2) -> L1(p0)
            jump(p3) -> L1

            L1: [p6]
            i7 = call_result_i(i4, 0)
            finish(p6, i7)
        "#]],
    );
}

#[test]
fn a_store_waits_past_a_call_that_cannot_touch_it() {
    check(
        "[p0, i1]
         setfield_gc(p0, i1, descr=Node.value)
         setfield_gc(p0, p0, descr=Node.next)
         i2 = call_i(p0, descr=peek)
         guard_true(i2) [p0]
         setfield_gc(p0, i2, descr=Node.value)
         setfield_gc(p0, NULL, descr=Node.next)
         finish()",
        expect![[r#"
            [p0, i1]
            setfield_gc(p0, i1, descr=Node.value)
            i2 = call_i(p0, descr=peek)
            guard_true(i2) [p0; setfield_gc(p0, p0, descr=Node.next)]
            setfield_gc(p0, i2, descr=Node.value)
            setfield_gc(p0, NULL, descr=Node.next)
            finish()
        "#]],
    );
}

#[test]
fn no_store_waits_past_a_call_whose_effects_may_be_inexact() {
    let mut raw = graph(
        "[p0]
         setfield_gc(p0, 1, descr=Node.value)
         i1 = call_i(p0, descr=hash)
         setfield_gc(p0, i1, descr=Node.value)
         finish()",
    );
    assert_eq!(optimized(&raw, &Options::default()).ops().count(), 3);
    raw.descrs.functions.iter_mut().for_each(|function| function.has_exact_effects = false);
    assert_eq!(optimized(&raw, &Options::default()).ops().count(), 4);
}

#[test]
fn a_store_that_is_undone_is_dropped_with_its_undoing() {
    check(
        "[p0, i1]
         i2 = getfield_gc_i(p0, descr=Node.value)
         setfield_gc(p0, i1, descr=Node.value)
         guard_true(i1) [p0]
         setfield_gc(p0, i2, descr=Node.value)
         finish()",
        expect![[r#"
            [p0, i1]
            guard_true(i1) [p0; setfield_gc(p0, i1, descr=Node.value)]
            finish()
        "#]],
    );
}

#[test]
fn a_store_that_may_have_been_seen_is_undone_in_memory() {
    check(
        "[p0, i1, p2]
         i3 = getfield_gc_i(p0, descr=Node.value)
         setfield_gc(p0, i1, descr=Node.value)
         i4 = getfield_gc_i(p2, descr=Node.value)
         setfield_gc(p0, i3, descr=Node.value)
         finish(i4)",
        expect![[r#"
            [p0, i1, p2]
            i3 = getfield_gc_i(p0, descr=Node.value)
            setfield_gc(p0, i1, descr=Node.value)
            i4 = getfield_gc_i(p2, descr=Node.value)
            setfield_gc(p0, i3, descr=Node.value)
            finish(i4)
        "#]],
    );
}

#[test]
fn a_short_slice_is_compared_without_being_built() {
    check(
        "[p0, p1]
         p2 = call_r(p0, 1, 2, descr=part)
         i3 = call_i(p2, p1, descr=same)
         finish(i3)",
        expect![[r#"
            L0: [p0, p1]
            i2 = arraylen_gc(p1, descr=Text)
            i3 = int_eq(i2, 2)
            guard_true(i3) -> L1(0)
            i4 = getarrayitem_gc_i(p0, 1, descr=Text)
            i5 = getarrayitem_gc_i(p1, 0, descr=Text)
            i6 = int_eq(i4, i5)
            i7 = getarrayitem_gc_i(p0, 2, descr=Text)
            i8 = getarrayitem_gc_i(p1, 1, descr=Text)
            i9 = int_eq(i7, i8)
            i10 = int_and(i6, i9)
            jump(i10) -> L1

            L1: [i11]
            finish(i11)
        "#]],
    );
}

#[test]
fn a_slice_of_unknown_length_is_built_and_compared_once() {
    check(
        "[p0, p1]
         i2 = arraylen_gc(p0, descr=Text)
         i3 = int_rshift(i2, 1)
         p4 = call_r(p0, 0, i3, descr=part)
         i5 = call_i(p4, p1, descr=same)
         p6 = call_r(p0, 0, i3, descr=part)
         i7 = call_i(p6, p1, descr=same)
         p8 = call_r(p0, i3, i3, descr=part)
         i9 = call_i(p8, p1, descr=same)
         finish(i5, i7, i9)",
        expect![[r#"
            [p0, p1]
            i2 = arraylen_gc(p0, descr=Text)
            i3 = int_rshift(i2, 1)
            p4 = call_r(p0, 0, i3, descr=part)
            i5 = call_i(p4, p1, descr=same)
            p6 = call_r(p0, i3, i3, descr=part)
            i7 = call_i(p6, p1, descr=same)
            finish(i5, i5, i7)
        "#]],
    );
}

#[test]
fn a_filled_array_of_bytes_stays_virtual_in_a_slice() {
    check(
        "[i0, i1]
         p2 = new_array(2, descr=Text)
         setarrayitem_gc(p2, 0, i0, descr=Text)
         setarrayitem_gc(p2, 1, i1, descr=Text)
         p3 = call_r(p2, 1, 1, descr=part)
         guard_true(i0) [p3]
         i4 = getarrayitem_gc_i(p3, 0, descr=Text)
         finish(i4)",
        expect![[r#"
            [i0, i1]
            i2 = int_and(i0, 255)
            i3 = int_and(i1, 255)
            guard_true(i0) [v0; v0 = part(v1, 1, 1); v1 = Text[i2, i3]]
            finish(i3)
        "#]],
    );
}

#[test]
fn an_array_that_lacks_a_byte_is_allocated_for_a_slice() {
    check(
        "[i0, i1]
         p2 = new_array(2, descr=Text)
         setarrayitem_gc(p2, 0, i0, descr=Text)
         p3 = call_r(p2, 0, 1, descr=part)
         finish(p3)",
        expect![[r#"
            [i0, i1]
            i2 = int_and(i0, 255)
            p3 = new_array(2, descr=Text)
            setarrayitem_gc(p3, 0, i2, descr=Text)
            p4 = call_r(p3, 0, 1, descr=part)
            finish(p4)
        "#]],
    );
}

#[test]
fn plain_strings_are_copied_into_one_array() {
    let raw = graph(
        "[p0, p1, i2]
         p3 = call_r(p0, 1, 2, descr=part)
         p4 = new_array(1, descr=Text)
         setarrayitem_gc(p4, 0, i2, descr=Text)
         p5 = call_r(p3, p4, p1, descr=join)
         p6 = call_r(p1, p1, descr=join)
         finish(p5, p6)",
    );
    let plain = optimize(&raw, &Options::default().with_plain_strings()).unwrap();
    expect![[r#"
        [p0, p1, i2]
        i3 = int_and(i2, 255)
        i4 = arraylen_gc(p1, descr=Text)
        i5 = int_add(i4, 3)
        p6 = new_array(i5, descr=Text)
        copyarray_gc(p0, p6, 1, 0, 2, descr=Text)
        setarrayitem_gc(p6, 2, i3, descr=Text)
        copyarray_gc(p1, p6, 0, 3, i4, descr=Text)
        p7 = call_r(p1, p1, descr=join)
        finish(p6, p7)
    "#]]
    .assert_eq(&plain.to_string_without_declarations());
    let worlds = (0..40).map(|seed| {
        let mut world = eval::World::random(&raw, seed);
        world.interns = false;
        eval::compare_in(&world, &raw, &plain).unwrap()
    });
    assert!(worlds.filter(|&has_meaning| has_meaning).count() > 0);
    assert!(!optimize(&raw, &Options::default()).unwrap().to_string().contains("copyarray_gc"));
}
