//! Large graphs: the optimizer neither recurses on their size nor lets its output outgrow them.

mod memory;
mod shapes;

use std::fmt::Write;

use moonwake_ir::{Graph, Opcode, parse, verify};
use moonwake_optimizer::{Options, optimize};
use moonwake_resume::{ResumeData, Slots};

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
    let poll = |node| format!("call_n(i0, descr=escape)\nguard_no_interrupt() [p{node}]");
    let graph = optimized(&(list(10_000, poll) + "finish()"));
    assert_eq!(count(&graph, Opcode::GuardNoInterrupt), 10_000);
    assert!(graph.virtuals.len() <= 10_000, "{}", graph.virtuals.len());
}

#[test]
fn ten_times_the_trace_takes_at_most_twelve_times_the_memory() {
    for (name, shape) in shapes::SHAPES {
        // Tables double as they grow, so one length alone could be lucky or unlucky.
        let [short, long] = [1, 10].map(|scale| {
            let measure = |length: usize| {
                let raw = shape(length * scale);
                memory::peak(|| {
                    let optimized = optimize(&raw, &Options::default()).unwrap();
                    ResumeData::new(&optimized, Slots::Shared).unwrap().0.size()
                })
            };
            let all = [1100, 1300, 1550, 1850].map(measure).into_iter();
            all.fold((0, 0), |sums, (peak, kept)| (sums.0 + peak, sums.1 + kept))
        });
        println!("{name}: {short:?} bytes at the peak and in resume data, and then {long:?}");
        assert!(long.0 <= 12 * short.0 && long.1 <= 12 * short.1);
    }
}

#[test]
fn past_four_versions_of_a_block_objects_are_allocated() {
    let [four, six] = [4, 6].map(|count| {
        let mut text: String = (0..count).map(|n| format!("class C{n} : Node\n")).collect();
        text += "L0: [i0]\njump() -> L1\n";
        for n in 0..count {
            let (this, next) = (n + 1, n + 2);
            writeln!(text, "L{this}: []\ni{this} = int_eq(i0, {n})").unwrap();
            writeln!(text, "guard_true(i{this}) -> L{next}()").unwrap();
            writeln!(text, "p{n} = new_with_vtable(descr=C{n})\njump(p{n}) -> L99").unwrap();
        }
        writeln!(text, "L{}: []\nfinish()\nL99: [p99]", count + 1).unwrap();
        text += "call_n(descr=escape)\nguard_no_exception() [p99]\nfinish()";
        let raw = parse(&format!("{DECLARATIONS}{text}")).unwrap();
        let graph = optimized(&text);
        assert_eq!(moonwake_ir::eval::compare(&raw, &graph, 200), Ok(200));
        [Opcode::Call, Opcode::NewWithVtable].map(|opcode| self::count(&graph, opcode))
    });
    assert_eq!((four, six), ([4, 0], [4, 3]));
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
