//! The text format: what reads back, how it is printed, and what is refused with which message.

use expect_test::{Expect, expect};
use moonwake_ir::{BlockId, Const, Exit, Opcode, Origin, SnapshotId, Var, parse, verify};

#[track_caller]
fn check(text: &str, expected: Expect) {
    let printed = parse(text).unwrap().to_string();
    expected.assert_eq(&printed);
    assert_eq!(parse(&printed).unwrap().to_string(), printed);
}

#[test]
fn a_linear_trace_has_no_label_and_declares_only_what_it_uses() {
    check(
        "class Node { value: int, next: ref, id: const int }
         class Leaf : Node { weight: float }
         struct Pair { a: int, b: ref }
         array Ints of int
         function escape   # it may do anything
         [p_node, i]
         guard_class(p_node, Leaf) [p_node, i]
         i_value = getfield_gc_i(p_node, descr=Leaf.id)
         guard_true(i)
         p9 = new_array(0x10, descr=Ints)
         call_n(p9, descr=escape)
         jump(p9, i_value)",
        expect![[r#"
            class Node { id: const int }
            class Leaf : Node {}
            array Ints of int
            function escape
            [p0, i1]
            guard_class(p0, Leaf) [p0, i1]
            i2 = getfield_gc_i(p0, descr=Node.id)
            guard_true(i1) []
            p3 = new_array(16, descr=Ints)
            call_n(p3, descr=escape)
            jump(p3, i2)
        "#]],
    );
}

#[test]
fn a_single_block_keeps_the_label_that_a_guard_needs() {
    let text = "L0: [i0]\nguard_true(i0) -> L0(1)\njump(0) -> L0\n";
    assert_eq!(parse(text).unwrap().to_string(), text);
}

#[test]
fn constants_keep_their_bits_and_identities() {
    check(
        r#"tag nil
           tag number = 4 of float
           tag table of ref
           []
           finish(-9223372036854775808, -0.0, 1e300, 2.5e-9, -Inf, NaN, NaN(0xfff8000000000001),
                  NULL, @a.b, @"a # \"é\" b", @a.b~7, @9, table(@a.b), number(1.0), nil)"#,
        expect![[r#"
            tag nil = 0
            tag number = 4 of float
            tag table = 5 of ref
            []
            finish(-9223372036854775808, -0.0, 1.0e300, 2.5e-9, -Inf, NaN, NaN(0xfff8000000000001), NULL, @a.b, @"a # \"é\" b", @a.b~2, @1, table(@a.b), number(1.0), nil)
        "#]],
    );
}

#[test]
fn effects_areas_and_roles() {
    check(
        "struct Cell { flags: const u8 in none, count: u32 in cells|counts }
         array Str of const u8
         function math.sin pure
         function poke writes(!counts) reads(all) raises external
         function join concat(Str)
         [p0, f1]
         i2 = getfield_gc_i(p0, descr=Cell.count)
         f3 = call_f(f1, descr=math.sin)
         p4 = call_r(p0, p0, descr=join)
         call_n(descr=poke)
         i5 = call_unit(93824992236885, f3)
         finish_call(i5)",
        expect![[r#"
            struct Cell { count: u32 in cells|counts }
            array Str of const u8
            function math.sin pure
            function poke reads(all) writes(!counts) external raises
            function join pure concat(Str)
            [p0, f1]
            i2 = getfield_gc_i(p0, descr=Cell.count)
            f3 = call_f(f1, descr=math.sin)
            p4 = call_r(p0, p0, descr=join)
            call_n(descr=poke)
            i5 = call_unit(&1, f3)
            finish_call(i5)
        "#]],
    );
}

#[test]
fn guards_share_frames_virtuals_and_snapshots_by_name() {
    check(
        "tag node of ref
         class Node { next: ref, any: dyn }
         class Leaf : Node
         array Nodes of ref
         start: [p0, i1]
         guard_true(i1) [exit 4; at 10: p0; at 20: node(v7); v7 = Leaf{next: v8}; v8 = Nodes[v7]]
         guard_nonnull(p0) [exit 4 again]
         guard_false(i1) -> other(1)
         guard_isnull(p0) [exit 5; at 10: p0; at 21: v8, v9, v9, v9, v9, v9, v9, v9, v9, v9;
             setfield_gc(p0, node(v9), descr=Node.any); v9 = Node{next: p0}]
         jump(p0, 2) -> start
         other: [i2]
         leave() [at 3:]",
        expect![[r#"
            tag node = 1 of ref
            class Node { next: ref, any: dyn }
            class Leaf : Node {}
            array Nodes of ref
            L0: [p0, i1]
            guard_true(i1) [exit 4; F0 at 10: p0; at 20: node(v0); v0 = Leaf{Node.next: v1}; v1 = Nodes[v0]]
            guard_nonnull(p0) [exit 4 again]
            guard_false(i1) -> L1(1)
            guard_isnull(p0) [exit 5;
                    F0;
                    at 21: v1, v2, v2, v2, v2, v2, v2, v2, v2, v2;
                    setfield_gc(p0, node(v2), descr=Node.any);
                    v2 = Node{next: p0}]
            jump(p0, 2) -> L0

            L1: [i2]
            leave() [at 3:]
        "#]],
    );
}

#[test]
fn origins_become_comments_and_any_names_read_back() {
    let mut graph = parse(
        "tag a of int
         struct A { x: int, y: int }
         [p0]
         i1 = getfield_gc_i(p0, descr=A.x)
         i2 = getfield_gc_i(p0, descr=A.y)
         d3 = box(i2, descr=a)
         finish(@first, @second)",
    )
    .unwrap();
    graph.origins = vec!["main:1  x = t.x".into(), "two\nlines".into()];
    for (op, origin) in graph.blocks[0].ops.iter_mut().zip([0, 0, 1]) {
        op.origin = Some(Origin(origin));
    }
    graph.descrs.types[0].name = "2 words".into();
    graph.descrs.tags[1].name = "i1".into();
    graph.descrs.fields.iter_mut().for_each(|field| field.name = "a.b".into());
    graph.descrs.ref_names.values_mut().for_each(|name| *name = "shape {x}".into());
    expect![[r#"
        tag i1_ = 1 of int
        struct _2_words { a_b: int, a_b_2: int }
        [p0]
        # main:1  x = t.x
        i1 = getfield_gc_i(p0, descr=_2_words.a_b)
        i2 = getfield_gc_i(p0, descr=_2_words.a_b_2)
        # two lines
        d3 = box(i2, descr=i1_)
        finish(@"shape {x}", @"shape {x}"~2)
    "#]]
    .assert_eq(&graph.to_string());
    let finish = &parse(&graph.to_string()).unwrap().blocks[0].ops[3];
    assert_ne!(finish.args[0], finish.args[1]);
}

#[test]
fn line_endings_and_a_byte_order_mark_make_no_difference() {
    let clean = "# a note\nstruct S\n[i0]\nguard_true(i0) [i0]\nfinish()\n";
    let odd = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n"));
    assert_eq!(parse(&odd).unwrap().to_string(), parse(clean).unwrap().to_string());
}

#[test]
fn faults_have_a_line_a_column_and_a_cause() {
    let declarations =
        "tag nil\ntag node of ref\nclass C { x: int }\narray S of const u8\nfunction f concat(S)\n";
    let bad_starts = [
        "",
        "klass A",
        "class A : B",
        "struct A { x: int, x: int }",
        "struct A { x: long }",
        "struct A\narray A of int",
        "array A of u8\nfunction f concat(A)",
        "tag a = 0 of int",
        "tag a = 3\ntag b = 2",
    ];
    let bad_traces = [
        "[i0",
        "[x0]",
        "[i0]",
        "[i0, i0]",
        "[]\nfinish($)",
        "[]\nfinish(@\"x)",
        "[]\nfinish(9223372036854775808)",
        "[]\nfinish(i7)",
        "[]\nfinish() finish()",
        "[]\nfinish()\nfinish()",
        "[]\nfrob()",
        "[i0]\njump()",
        "[i0]\njump(i0) -> nowhere",
        "[]\nfinish()\nL1: []\nfinish()",
        "[i0]\ni1 = int_add(i0, 1.0)\nfinish()",
        "[i0]\nf1 = int_neg(i0)\nfinish()",
        "[i0]\ni1 = int_neg(i1)\nfinish()",
        "[i0]\nguard_true(i0) -> L1()\ni1 = int_neg(i0)\njump() -> L1\nL1: []\nfinish(i1)",
        "[p0]\nf1 = getfield_gc_i(p0, descr=C.x)\nfinish()",
        "[p0]\ni1 = getfield_gc_i(p0, descr=C.y)\nfinish()",
        "[]\np0 = new(descr=C)\nfinish()",
        "[]\nguard_no_overflow()\nfinish()",
        "[]\nfinish(node(NULL))",
        "[i0]\nd1 = call_result_d(i0, i0)\nfinish()",
        "[]\nleave() [exit 1 again]",
        "[]\nleave() [F0; 1]",
        "[]\nleave() [v0]",
        "[]\nleave() [node(1)]",
        "[]\nleave() [v0; v0 = C{x: 1.0}]",
        "[]\nleave() [v0; v0 = f(v1); v1 = f(v0)]",
    ];
    let starts = bad_starts.into_iter().map(String::from);
    let texts = starts.chain(bad_traces.map(|trace| format!("{declarations}{trace}")));
    let messages: String = texts.map(|text| format!("{}\n", parse(&text).unwrap_err())).collect();
    expect![[r#"
        1:1: expected a declaration or the list of inputs, found the end of the text
        1:1: expected a declaration or the list of inputs, found `klass`
        1:11: expected a declared class, found `B`
        1:20: `x` is declared twice
        1:15: expected int, float, ref, dyn, u8 or u32, found `long`
        2:7: `A` is declared twice
        2:19: expected an array of `const u8`, found `A`
        1:5: tag 0 has no payload
        2:5: tags are declared in the order of their numbers
        6:1: this bracket is never closed
        6:2: expected a variable, whose name starts with i, f, p or d, found `x0`
        6:1: a block must end with jump, finish, finish_call or leave
        6:6: `i0` is defined twice
        7:8: unexpected character '$'
        7:9: this quote is never closed
        7:8: expected a 64-bit integer or a float, found `9223372036854775808`
        7:8: `i7` is never defined
        7:10: expected the end of the line, found `finish`
        8:1: this follows the end of its block
        7:1: `frob` is not an operation
        7:1: the target takes (int), not ()
        7:13: no block is labelled `nowhere`
        8:1: nothing leads to this block
        7:1: int_add takes (int, int), not (int, float)
        7:1: int_neg gives a result of kind int here
        7:1: `i1` is not defined on every path here
        11:1: `i1` is not defined on every path here
        7:6: this result needs `getfield_gc_f`, not `getfield_gc_i`
        7:30: expected a declared type, field or tag, found `C.y`
        7:1: new takes a struct as its descriptor
        7:1: this guard must directly follow an operation that can overflow
        7:1: a reference under a tag cannot be null
        7:1: the index of a result must be a constant from 0 to 255
        7:15: no earlier guard has this exit
        7:10: no earlier frame is `F0`
        7:10: expected a virtual that is defined, found `v0`
        7:1: a tag in this snapshot takes (ref), not (int)
        7:1: a virtual's field takes (int), not (float)
        7:1: a virtual call depends on its own result
    "#]]
    .assert_eq(&messages);
}

#[test]
fn a_call_may_lead_into_a_cycle_but_not_lie_on_one() {
    let with = |virtuals| {
        parse(&format!("array A of ref\nfunction f pure\n[]\nleave() [v0; {virtuals}]")).is_ok()
    };
    assert!(with("v0 = f(v1); v1 = A[v2]; v2 = A[v1]"));
    assert!(with("v0 = A[v1, v2]; v1 = A[v0, v2]; v2 = f()"));
    assert!(!with("v0 = A[v1, v2]; v1 = A[v0]; v2 = f(v1)"));
}

#[test]
fn the_verifier_refuses_indexes_out_of_range() {
    let good = parse("[i0]\nguard_true(i0) [i0]\njump(i0)").unwrap();
    let damages: [fn(&mut moonwake_ir::Graph); 7] = [
        |graph| graph.kinds.clear(),
        |graph| graph.frames.clear(),
        |graph| graph.frames[0].parent = Some(moonwake_ir::FrameId(0)),
        |graph| graph.blocks[0].ops[0].exit = Exit::Resume(SnapshotId(9)),
        |graph| graph.blocks[0].ops[0].args[0] = Var(9).into(),
        |graph| graph.blocks[0].ops[0].args[0] = Const::Dyn(moonwake_ir::Tag(9), 0).into(),
        |graph| graph.blocks[0].ops[0].opcode = Opcode::IntNeg,
    ];
    for damage in damages {
        let mut graph = good.clone();
        damage(&mut graph);
        assert_eq!(verify(&graph).unwrap_err().block, BlockId(0));
    }
}

#[test]
fn the_reference_names_every_resop_and_its_examples_parse() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/traces.md");
    // A packaged crate has no docs beside it.
    let Ok(page) = std::fs::read_to_string(path) else { return };
    for opcode in Opcode::ALL {
        assert!(page.contains(&format!("`{}", opcode.name())), "{}", opcode.name());
    }
    for example in page.split("```trace").skip(1) {
        parse(example.split("```").next().unwrap()).unwrap();
    }
}

#[test]
fn pure_leaves_a_function_only_the_effects_stated_with_it() {
    use moonwake_ir::Effects;
    for effects in ["pure raises", "raises pure", "raises"] {
        let graph = parse(&format!("function f {effects}\n[]\ncall_n(descr=f)\nfinish()")).unwrap();
        assert_eq!(graph.descrs.functions[0].effects, Effects { raises: true, ..Effects::PURE });
        assert!(graph.to_string().starts_with("function f raises\n"), "{graph}");
    }
}

#[test]
fn signed_nans_are_declared_where_the_order_of_operands_matters() {
    let trace = "[f0, f1]\nf2 = float_add(f1, f0)\nfinish(f2)\n";
    for text in [trace.to_owned(), format!("signed_nans\n{trace}")] {
        let graph = parse(&text).unwrap();
        assert_eq!(graph.descrs.ignores_nan_signs, text == trace);
        assert_eq!(graph.to_string(), text);
    }
}
