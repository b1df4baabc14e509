//! Each resop's machine code against the evaluator.

use moonwake_ir::eval::World;
use moonwake_ir::{Const, Graph, Kind, OpClass, Opcode, parse};

use crate::native::{Native, Work, check};

const INTS: [i64; 16] = [
    0,
    1,
    -1,
    2,
    -2,
    7,
    -7,
    63,
    64,
    0x7FFF_FFFF,
    1 << 31,
    (1 << 31) + 1,
    1 << 32,
    0x1234_5678_9ABC_DEF1,
    i64::MAX,
    i64::MIN,
];
const FLOATS: [f64; 11] = [
    0.0,
    -0.0,
    1.0,
    -1.5,
    2.5,
    1e300,
    i64::MAX as f64,
    i64::MIN as f64,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

const TYPES: &str = "
    tag nil
    tag yes
    tag integer of int
    tag number of float
    tag node of ref
    class Node { value: int, next: ref, weight: float, any: dyn, small: u8, wide: u32 }
    class Leaf : Node { extra: int }
    class Twig : Leaf
    struct Empty
    array Nodes of ref
    array Dyns of dyn
    array Bytes of u8
    array Words of u32
    array Str of const u8
    function escape
    function join concat(Str)
";

#[track_caller]
fn check_typed(trace: &str) -> Vec<Work> {
    check(&format!("{TYPES}{trace}"))
}

fn edge_values(kind: Kind) -> Vec<Const> {
    match kind {
        Kind::Int => INTS.map(Const::Int).into(),
        _ => FLOATS.map(|value| Const::Float(value.to_bits())).into(),
    }
}

#[test]
fn products_with_small_constants() {
    let factors = (3..=130).chain([257, 65535, (1 << 62) + 1, i64::MAX]);
    let lines = factors.clone().map(|factor| format!("i{factor} = int_mul(i0, {factor})\n"));
    let results: Vec<_> = factors.map(|factor| format!("i{factor}")).collect();
    check(&format!("[i0]\n{}finish({})", lines.collect::<String>(), results.join(", ")));
}

#[test]
fn arithmetic_on_edge_values_as_variables_constants_and_conditions() {
    for &opcode in Opcode::ALL {
        let Some((kinds @ [Kind::Int | Kind::Float, ..], result)) = opcode.signature() else {
            continue;
        };
        let [from, to] = [kinds[0], result].map(|kind| if kind == Kind::Int { 'i' } else { 'f' });
        let (name, values) = (opcode.name(), edge_values(kinds[0]));
        let mut forms = vec![[format!("{from}0"), format!("{from}1")][..kinds.len()].join(", ")];
        for &value in values.iter().filter(|_| kinds.len() == 2) {
            let text = match value {
                Const::Float(bits) => format!("{:?}", f64::from_bits(bits)).replace("inf", "Inf"),
                _ => (value.to_slot().bits as i64).to_string(),
            };
            forms.extend([format!("{from}0, {text}"), format!("{text}, {from}1")]);
        }
        let all = forms.iter().enumerate().map(|(n, args)| format!("{to}_{n} = {name}({args})\n"));
        let results: Vec<_> = (0..forms.len()).map(|n| format!("{to}_{n}")).collect();
        let guards: &[&str] = match (opcode.class(), result) {
            (OpClass::Overflow, _) => &["guard_overflow() [i2]", "guard_no_overflow() [i2]"],
            (_, Kind::Int) => &["guard_true(i2) []", "guard_false(i2) [i2]"],
            _ => &["guard_value(f2, 0.0) [f2]"],
        };
        let start =
            format!("[{from}0, {from}1]\n{}{to}2 = {name}({})", all.collect::<String>(), forms[0]);
        for guard in guards {
            let graph =
                parse(&format!("{start}\n{guard}\nfinish({})", results.join(", "))).unwrap();
            let (mut native, mut world) = (Native::new(&graph).unwrap(), World::random(&graph, 0));
            for (&a, &b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
                world.inputs = vec![a, b];
                assert!(
                    native
                        .check(&world)
                        .unwrap_or_else(|fault| panic!("{name}: {fault}"))
                        .is_some()
                );
            }
        }
    }
}

#[test]
fn guards_on_references_and_dynamic_values() {
    for guard in [
        "guard_nonnull(p0)",
        "guard_isnull(p0)",
        "guard_class(p0, Leaf)",
        "guard_nonnull_class(p0, Node)",
        "guard_value(p0, p1)",
        "guard_value(p0, @it)",
        "guard_value(d2, d3)",
        "guard_value(d2, nil)",
        "guard_value(d2, integer(0))",
        "guard_value(number(0.0), d2)",
        "guard_tag(d2, number)",
        "guard_no_interrupt()",
        "guard_stack_room()",
        "call_n(descr=escape)\n guard_no_exception()",
        "i5 = ptr_eq(p0, p1)\n guard_true(i5)",
        "i5 = ptr_ne(p0, NULL)\n guard_false(i5)",
        "i5 = instanceof(p0, descr=Leaf)\n guard_true(i5)",
        "i5 = tag_of(d2)\n i6 = int_lt(i5, 2)\n guard_true(i6)",
        "i5 = tag_of(d2)\n i6 = int_gt(i5, -1)\n guard_true(i6)",
        "i5 = tag_of(d2)\n i6 = tag_of(d3)\n i7 = int_le(i5, i6)\n guard_true(i7)",
    ] {
        check_typed(&format!("[p0, p1, d2, d3]\n{guard} [p0, d2]\nfinish(p1, d2, d3)"));
        check_typed(&format!(
            "[p0, p1, d2, d3]\n{guard} -> L1(d2)\nfinish(d2)\nL1: [d9]\nfinish(p0, d9, d3)"
        ));
    }
}

#[test]
fn fields_of_every_storage() {
    for (field, prefix, suffix) in [
        ("value", 'i', 'i'),
        ("small", 'i', 'i'),
        ("wide", 'i', 'i'),
        ("weight", 'f', 'f'),
        ("next", 'p', 'r'),
        ("any", 'd', 'd'),
    ] {
        check_typed(&format!(
            "[p0, p1, {prefix}2]
             {prefix}3 = getfield_gc_{suffix}(p0, descr=Node.{field})
             setfield_gc(p1, {prefix}2, descr=Node.{field})
             {prefix}4 = getfield_gc_{suffix}(p0, descr=Node.{field})
             finish({prefix}3, {prefix}4)"
        ));
    }
}

#[test]
fn a_narrow_load_is_compared_as_an_unsigned_word() {
    for limit in ["0", "-1", "200", "255", "256", "0x80000000", "0xFFFFFFFF", "0x100000000"] {
        for field in ["small", "wide"] {
            check_typed(&format!(
                "[p0, i1]
                 setfield_gc(p0, i1, descr=Node.{field})
                 i2 = getfield_gc_i(p0, descr=Node.{field})
                 i3 = int_ne(i2, {limit})
                 guard_true(i3) []
                 finish()"
            ));
        }
    }
}

#[test]
fn items_at_folded_indexes_and_overlapping_copies() {
    for (array, prefix, suffix) in
        [("Nodes", 'p', 'r'), ("Dyns", 'd', 'd'), ("Bytes", 'i', 'i'), ("Words", 'i', 'i')]
    {
        for count in ["0", "3", "6", "i3"] {
            check_typed(&format!(
                "[p0, p1, i2, {prefix}9]
                 i3 = int_and(i2, 3)
                 i4 = int_add(i3, 2)
                 i5 = int_sub(i4, 1)
                 {prefix}6 = getarrayitem_gc_{suffix}(p0, i5, descr={array})
                 setarrayitem_gc(p0, i4, {prefix}9, descr={array})
                 copyarray_gc(p0, p1, 0, 2, {count}, descr={array})
                 copyarray_gc(p1, p1, 1, 0, {count}, descr={array})
                 i7 = arraylen_gc(p1, descr={array})
                 finish({prefix}6, i7)"
            ));
        }
    }
}

#[test]
fn a_payload_may_be_a_float_on_one_path_and_an_integer_on_another() {
    check_typed(
        "[p0]
         d1 = getfield_gc_d(p0, descr=Node.any)
         guard_tag(d1, number) -> L1(d1)
         f2 = unbox_f(d1, descr=number)
         f3 = float_neg(f2)
         d4 = box(f3, descr=number)
         jump(d4) -> L1
         L1: [d5]
         guard_tag(d5, integer) [d5, d1]
         i6 = unbox_i(d5, descr=integer)
         finish(i6)",
    );
}

#[test]
fn a_store_only_keeps_a_tag_that_is_known_to_be_there() {
    for stored in ["nil", "d1", "d4"] {
        check_typed(&format!(
            "[p0, i9]
             d1 = box(i9, descr=integer)
             setfield_gc(p0, d1, descr=Node.any)
             jump() -> L1
             L1: []
             d2 = getfield_gc_d(p0, descr=Node.any)
             f3 = cast_int_to_float(i9)
             d4 = box(f3, descr=number)
             setfield_gc(p0, {stored}, descr=Node.any)
             i5 = unbox_i(d2, descr=integer)
             setfield_gc(p0, {stored}, descr=Node.any)
             finish(i5)"
        ));
    }
}

#[test]
fn results_past_the_count_are_zero() {
    check_typed(
        "[f0, d1]
         i2 = call_unit(&1, f0, d1)
         i3 = int_ge(i2, 0)
         guard_true(i3) [f0]
         d4 = call_result_d(i2, 0)
         d5 = call_result_d(i2, 2)
         f6 = call_f(d4, d5, descr=escape)
         i7 = call_unit(&2, f6)
         finish_call(i7)",
    );
}

#[test]
fn allocation_is_inline_until_the_guest_must_refill() {
    let runs = check_typed(
        "[f0]
         f1 = float_add(f0, f0)
         p2 = new(descr=Empty)
         p3 = new_array(1, descr=Bytes)
         p4 = new_array(0, descr=Dyns)
         p5 = new(descr=Empty)
         p6 = new_array(31, descr=Nodes)
         p7 = new_array(31, descr=Nodes)
         p8 = new_array(32, descr=Nodes)
         p9 = new_array(32, descr=Nodes)
         finish(f1, p2, p3, p4, p5, p6, p7, p8, p9)",
    );
    assert_eq!(runs[0].slow_allocations, [16, 16, 256, 264, 264]);
    for array in ["Bytes", "Words", "Dyns"] {
        check_typed(&format!(
            "[i0]
             i1 = int_and(i0, 255)
             p2 = new_array(i1, descr={array})
             p3 = new_array(i1, descr={array})
             p4 = new_with_vtable(descr=Twig)
             finish(p2, p3, p4)"
        ));
    }
}

#[test]
fn only_a_store_of_a_possible_reference_into_an_old_object_is_remembered() {
    let remembered = |store: &str| {
        let trace = format!("[p0, i1]\np2 = new_with_vtable(descr=Node)\n{store}\nfinish(p2)");
        check_typed(&trace)[0].remembered
    };
    assert_eq!(remembered("setfield_gc(p0, p2, descr=Node.next)"), 1);
    assert_eq!(remembered("d3 = box(p2, descr=node)\nsetfield_gc(p0, d3, descr=Node.any)"), 1);
    assert_eq!(remembered("d3 = box(i1, descr=integer)\nsetfield_gc(p0, d3, descr=Node.any)"), 0);
    assert_eq!(remembered("setfield_gc(p0, NULL, descr=Node.next)"), 0);
    assert_eq!(remembered("setfield_gc(p2, p0, descr=Node.next)"), 0);
}

#[test]
fn a_barrier_on_one_path_does_not_cover_another() {
    check_typed(
        "[p0, i1]
         p2 = new_with_vtable(descr=Node)
         guard_true(i1) -> L1()
         setfield_gc(p0, p0, descr=Node.next)
         jump() -> L1
         L1: []
         setfield_gc(p0, p2, descr=Node.next)
         finish()",
    );
}

#[test]
fn an_exit_builds_shared_and_cyclic_virtuals_and_does_its_stores() {
    check_typed(
        "[p0, p1, i2, d3, p4]
         i5 = int_and(i2, 1)
         f6 = cast_int_to_float(i2)
         i7 = arraylen_gc(p4, descr=Str)
         i8 = arraylen_gc(p1, descr=Dyns)
         guard_true(i5) [exit 7; F0 at 1: v0, node(v1), d3; at 2: number(f6), v3, 4.5, yes, v0;
             setfield_gc(p0, v1, descr=Node.next); setarrayitem_gc(p1, i5, node(v0), descr=Dyns);
             v0 = Leaf{next: v1, small: i2, wide: i2, extra: 3}; v1 = Node{next: v0, any: node(v1)};
             v2 = Str[65, i2]; v3 = Nodes[v4, v0, NULL, v4]; v4 = join(v2, p4, v5); v5 = join(p4, v2)]
         leave() [F0; at 3: v4]",
    );
}

#[test]
fn values_that_many_exits_save_survive_loops_that_swap_them() {
    let probes: String = (0..80)
        .map(|n| {
            format!("i_{n} = int_ne(i7, {n})\nguard_true(i_{n}) [exit {n}; i3, i4, i5, i6, i2]\n")
        })
        .collect();
    check(&format!(
        "[i0, i1]
         i2 = int_mul(i0, i1)
         jump(i0, i1, 0) -> L1
         L1: [i3, i4, i5]
         i6 = int_add(i5, 1)
         i7 = int_sub(84, i6)
         {probes}
         jump(i4, i3, i6) -> L1"
    ));
}

#[test]
fn each_vector_resop_on_edge_values() {
    for (scalar, opcode) in Opcode::ALL.iter().filter_map(|op| op.of_each_lane().zip(Some(op))) {
        let (kinds, result) = scalar.signature().unwrap();
        let [from, to] = [kinds[0], result].map(|kind| if kind == Kind::Int { 'i' } else { 'f' });
        let second =
            if opcode.takes_vector_at(1) { format!("x{from}3") } else { format!("{from}1") };
        let args = [format!("x{from}2"), second][..kinds.len()].join(", ");
        let graph = parse(&format!(
            "signed_nans
             [{from}0, {from}1]
             x{from}2 = vec_pack_{from}({from}0, {from}1)
             x{from}3 = vec_pack_{from}({from}1, {from}1)
             x{to}4 = {}({args})
             {to}5 = vec_unpack_{to}(x{to}4, 0)
             {to}6 = vec_unpack_{to}(x{to}4, 1)
             finish({to}5, {to}6)",
            opcode.name()
        ))
        .unwrap();
        check_on_pairs(&graph, &edge_values(kinds[0]));
    }
}

fn check_on_pairs(graph: &Graph, values: &[Const]) {
    let (mut native, mut world) = (Native::new(graph).unwrap(), World::random(graph, 0));
    for (&a, &b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
        world.inputs[..2].copy_from_slice(&[a, b]);
        assert!(native.check(&world).unwrap_or_else(|fault| panic!("{graph}{fault}")).is_some());
    }
}

#[test]
fn of_two_nans_the_first_wins_also_if_it_is_loaded() {
    for opcode in ["float_add", "float_mul"] {
        let graph = parse(&format!(
            "signed_nans
             array Floats of float
             [f0, f1]
             p2 = new_array(2, descr=Floats)
             xf3 = vec_pack_f(f0, f0)
             xf4 = vec_pack_f(f1, f1)
             vec_store(p2, 0, xf3, descr=Floats)
             f5 = getarrayitem_gc_f(p2, 1, descr=Floats)
             f6 = {opcode}(f5, f1)
             xf7 = vec_load_f(p2, 0, descr=Floats)
             xf8 = vec_{opcode}(xf7, xf4)
             f9 = vec_unpack_f(xf8, 1)
             finish(f6, f9)"
        ));
        check_on_pairs(
            &graph.unwrap(),
            &[f64::NAN, -f64::NAN].map(|nan| Const::Float(nan.to_bits())),
        );
    }
}

#[test]
fn a_selection_on_a_comparison_or_on_any_integer() {
    for choices in ["i0, i1", "1, 0", "0, 1", "i1, -1"] {
        let graph = parse(&format!(
            "[i0, i1]
             i2 = int_lt(i0, i1)
             i3 = int_select(i2, {choices})
             i4 = int_select(i0, {choices})
             finish(i3, i4)"
        ));
        check_on_pairs(&graph.unwrap(), &edge_values(Kind::Int));
    }
}

#[test]
fn a_tag_is_stored_again_unless_its_place_is_sure_to_have_it() {
    for between in [
        "",
        "setfield_gc(p1, yes, descr=Node.any)",
        "setfield_gc(p1, integer(1), descr=Node.any)",
        "setfield_gc(p1, d2, descr=Node.any)",
        "call_n(p0, descr=escape)",
        "guard_tag(d2, nil) -> L1()\n setfield_gc(p0, d2, descr=Node.any)\n jump() -> L1\n L1: []",
    ] {
        for object in ["p0", "p1"] {
            check_typed(&format!(
                "[p0, p1, d2]
                 d3 = getfield_gc_d(p0, descr=Node.any)
                 guard_tag(d3, integer) []
                 {between}
                 setfield_gc({object}, integer(7), descr=Node.any)
                 finish()"
            ));
        }
    }
}
