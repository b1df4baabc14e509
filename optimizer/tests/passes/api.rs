//! Options, errors and the journal.

use std::fmt::Write;

use expect_test::expect;
use moonwake_ir::{BlockId, Const, Graph};
use moonwake_optimizer::{Error, OpRef, Options, Pass, optimize, optimize_with_journal};

use crate::{graph, optimized};

#[test]
fn options_are_read_from_left_to_right() {
    let all = Options::default;
    assert_eq!("none".parse(), Ok(Options::none()));
    assert_eq!("all,-peel".parse(), Ok(all().without(Pass::Peel)));
    assert_eq!("-heap, -dce,heap".parse(), Ok(all().without(Pass::Dce)));
    assert_eq!(all().steps().last(), Some((Pass::Slots, all())));
    let message = "-heep".parse::<Options>().unwrap_err().to_string();
    assert!(message.starts_with("unknown pass 'heep' (the passes are dce, fold, "), "{message}");
}

#[test]
fn no_pass_changes_nothing() {
    let raw = graph("[i0]\ni1 = int_add(i0, 0)\nfinish(i0)");
    assert_eq!(optimized(&raw, &Options::none()).blocks, raw.blocks);
}

#[test]
fn a_linear_trace_may_not_contradict_itself() {
    let raw = graph("[p0]\nguard_class(p0, Node) []\nguard_isnull(p0) []\nfinish()");
    let error = optimize(&raw, &Options::default()).unwrap_err();
    assert_eq!(error, Error::Invalid(OpRef { block: BlockId(0), index: 1 }));
}

#[test]
fn a_malformed_graph_is_refused() {
    assert!(matches!(optimize(&Graph::default(), &Options::default()), Err(Error::Malformed(_))));
}

#[test]
fn loops_nest_only_so_deep() {
    let nest = |depth: usize| {
        let mut text = String::from("L0: [i0]\njump(i0) -> L1\n");
        for level in 1..=depth {
            let (param, back) = (2 * level, (level - 1).max(1));
            writeln!(text, "L{level}: [i{param}]\ni{} = call_i(i{param}, descr=escape)", param + 1)
                .unwrap();
            writeln!(text, "guard_true(i{0}) -> L{back}(i{0})", param + 1).unwrap();
            writeln!(text, "jump(i{param}) -> L{}", depth.min(level + 1)).unwrap();
        }
        optimize(&graph(&text), &Options::default()).map(|_| ())
    };
    assert_eq!((nest(60), nest(70)), (Ok(()), Err(Error::TooLarge)));
}

#[test]
fn a_pure_call_of_constants_is_folded() {
    let mut raw = graph("function twice pure\n[]\ni0 = call_i(21, descr=twice)\nfinish(i0)");
    raw.descrs.functions.last_mut().unwrap().fold =
        Some(|args| Const::Int(2 * args[0].to_slot().bits as i64));
    let text = optimized(&raw, &Options::default()).to_string_without_declarations();
    assert_eq!(text, "[]\nfinish(42)\n");
}

#[test]
fn the_journal_names_rules_and_escapes() {
    let raw = graph(
        "[p0, i1]
         p2 = new_with_vtable(descr=Node)
         p3 = new_array(2, descr=Ints)
         setfield_gc(p2, p3, descr=Node.next)
         guard_nonnull(p2) []
         i4 = int_mul(i1, i1)
         setfield_gc(p0, p2, descr=Node.next)
         finish()",
    );
    let (_, journal) = optimize_with_journal(&raw, &Options::default()).unwrap();
    let mut text = String::new();
    for rewrite in &journal.rewrites {
        writeln!(text, "{} {}: {}", rewrite.op.index, rewrite.pass, rewrite.rule).unwrap();
    }
    for forcing in &journal.forcings {
        let (allocation, by) = (forcing.allocation.index, forcing.by.index);
        writeln!(text, "{allocation} stays for {by}: {}", forcing.reason).unwrap();
    }
    let sources: Vec<_> = journal.sources[0].iter().map(|op| op.index).collect();
    writeln!(text, "{sources:?}").unwrap();
    expect![[r#"
        0 virtuals: allocated only where it escapes
        1 virtuals: allocated only where it escapes
        2 virtuals: written to a virtual
        3 guards: cannot fail
        4 dce: unused result
        1 stays for 5: an object that holds it escapes
        0 stays for 5: it is stored into an object on the heap
        [1, 0, 0, 5, 6]
    "#]]
    .assert_eq(&text);
}
