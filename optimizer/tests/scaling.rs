//! Large graphs: the optimizer neither recurses on their size nor lets its output outgrow them.

use std::fmt::Write;

use moonwake_ir::{Graph, Opcode, parse, verify};
use moonwake_optimizer::{Options, optimize};

const DECLARATIONS: &str = "class Node { value: int, next: ref }\nfunction escape\n";

fn optimized(text: &str) -> Graph {
    let raw = parse(&format!("{DECLARATIONS}{text}")).unwrap();
    let optimized = optimize(&raw, &Options::default()).unwrap();
    verify(&optimized).unwrap();
    optimized
}

fn count(graph: &Graph, opcode: Opcode) -> usize {
    graph.ops().filter(|op| op.opcode == opcode).count()
}

/// A list of `length` nodes that ends in `pLENGTH`, with `each` after every node.
fn list(length: usize, each: impl Fn(usize) -> String) -> String {
    let mut text = String::from("[p0, i0]\n");
    for node in 1..=length {
        writeln!(text, "p{node} = new_with_vtable(descr=Node)").unwrap();
        writeln!(text, "setfield_gc(p{node}, p{}, descr=Node.next)\n{}", node - 1, each(node))
            .unwrap();
    }
    text
}

#[test]
fn a_chain_of_100000_virtuals_is_dropped_or_forced() {
    let chain = list(100_000, |_| String::new());
    for (ending, allocations) in [
        ("finish()", 0),
        ("finish(p100000)", 100_000),
        ("guard_true(i0) [p100000]\nfinish()", 100_000),
    ] {
        assert_eq!(
            count(&optimized(&format!("{chain}{ending}")), Opcode::NewWithVtable),
            allocations
        );
    }
}

#[test]
fn guards_share_the_descriptions_of_virtuals() {
    let graph =
        optimized(&(list(10_000, |node| format!("guard_no_interrupt() [p{node}]")) + "finish()"));
    assert_eq!(count(&graph, Opcode::GuardNoInterrupt), 10_000);
    assert!(graph.virtuals.len() <= 10_000, "{}", graph.virtuals.len());
}

/// A loop of `count` independent branches, of which each lets its own object escape.
fn row_of_ifs(count: usize) -> Graph {
    let mut text = String::from("L0: [i0]\njump(i0) -> L1\nL1: [i1]\n");
    let objects: Vec<_> = (0..count).map(|branch| format!("p{branch}")).collect();
    for object in &objects {
        writeln!(text, "{object} = new_with_vtable(descr=Node)").unwrap();
    }
    for branch in 0..count {
        let (bit, rare, join) = (branch + 2, 2 * branch + 2, 2 * branch + 3);
        writeln!(text, "i{bit} = call_i(descr=escape)\nguard_true(i{bit}) -> L{rare}()").unwrap();
        writeln!(text, "jump() -> L{join}\nL{rare}: []\ncall_n(p{branch}, descr=escape)").unwrap();
        writeln!(text, "jump() -> L{join}\nL{join}: []").unwrap();
    }
    optimized(&format!("{text}guard_no_interrupt() [{}]\njump(i2) -> L1", objects.join(", ")))
}

#[test]
fn versions_do_not_multiply_along_a_row_of_ifs() {
    let [short, long] = [100, 400].map(|count| row_of_ifs(count).ops().count());
    assert!(long <= 5 * short, "{short} operations grew to {long}");
}
