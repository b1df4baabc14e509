//! What a unit does each time round: for a loop, the blocks on a cycle, which leaves out the
//! peeled first iteration.
//!
//! Invariant: counts are of recorded operations, however many copies the optimizer made of each.

use std::collections::BTreeSet;

use moonwake_ir::{Block, Graph, Op, OpClass, Opcode};
use moonwake_optimizer::OpRef;

use crate::{Compilation, Unit};

/// What operations are counted as.
const CLASSES: [(&str, Option<OpClass>); 3] = [
    ("operations", None),
    ("guards", Some(OpClass::Guard)),
    ("allocations", Some(OpClass::Allocate)),
];

fn is_of(class: Option<OpClass>, op: &Op) -> bool {
    class.is_none_or(|class| op.opcode.class() == class)
}

/// By block: whether control can come back to it.
pub fn cyclic_blocks(graph: &Graph) -> Vec<bool> {
    let count = graph.blocks.len();
    let mut predecessors = vec![Vec::new(); count];
    for (from, block) in graph.blocks.iter().enumerate() {
        let edges = block.ops.iter().filter_map(Op::edge);
        edges.for_each(|edge| predecessors[edge.target.index()].push(from));
    }
    // Kosaraju's algorithm: in this order, walking backwards stays within one component.
    let mut components = vec![None; count];
    for root in graph.block_order() {
        let mut waiting = vec![root.index()];
        while let Some(block) = waiting.pop() {
            if components[block].is_none() {
                components[block] = Some(root);
                waiting.extend(&predecessors[block]);
            }
        }
    }
    let is_cyclic = |block: usize| {
        predecessors[block].iter().any(|&from| components[from] == components[block])
    };
    (0..count).map(is_cyclic).collect()
}

/// `operations 167 -> 74 in the steady state + 117 outside, guards 46 -> 15 + 29, ...`
pub fn sizes(raw: &Graph, optimized: &Graph) -> String {
    let cyclic = cyclic_blocks(optimized);
    let parts = CLASSES.map(|(name, class)| {
        let count = |block: &Block| block.ops.iter().filter(|op| is_of(class, op)).count();
        let before: usize = raw.blocks.iter().map(count).sum();
        let [steady, other]: [usize; 2] = [true, false].map(|is_steady| {
            let blocks = optimized.blocks.iter().zip(&cyclic).filter(|(_, is)| **is == is_steady);
            blocks.map(|(block, _)| count(block)).sum()
        });
        match class {
            _ if !cyclic.contains(&true) => format!("{name} {before} -> {other}"),
            None => format!("{name} {before} -> {steady} in the steady state + {other} outside"),
            Some(_) => format!("{name} {before} -> {steady} + {other}"),
        }
    });
    parts.join(", ")
}

/// The text of a graph, with a comment before each block that is in a loop.
pub fn marked_text(graph: &Graph) -> String {
    let is_head = |line: &str| {
        let label = line.strip_prefix('L').and_then(|rest| rest.split_once(": ["));
        line.starts_with('[') || label.is_some_and(|(number, _)| number.parse::<u32>().is_ok())
    };
    let (mut text, mut cyclic) = (String::new(), cyclic_blocks(graph).into_iter());
    for line in graph.to_string().split_inclusive('\n') {
        if is_head(line) && cyclic.next() == Some(true) {
            text += "# steady state\n";
        }
        text += line;
    }
    text
}

/// By block: whether it runs each time round. In a function, or without a loop, all do.
pub fn steady_blocks(unit: &Unit, optimized: &Graph) -> Vec<bool> {
    let cyclic = cyclic_blocks(optimized);
    let takes_all = unit.is_function() || !cyclic.contains(&true);
    cyclic.into_iter().map(|is_cyclic| is_cyclic || takes_all).collect()
}

pub struct Steady<'a> {
    pub compilation: &'a Compilation,
    /// The operations that were recorded there.
    recorded: Vec<&'a Op>,
    /// The recorded operations that still run there.
    pub kept: BTreeSet<OpRef>,
    /// How many of those allocate an object that a recursive call passed as its fields.
    rebuilt: usize,
    /// The operations that run there.
    pub emitted: Vec<&'a Op>,
}

impl<'a> Steady<'a> {
    pub fn of(unit: &'a Unit) -> Option<Steady<'a>> {
        let compilation = unit.compilation.as_ref()?;
        let Compilation { raw, optimized, journal, .. } = compilation;
        let (before, after) = (cyclic_blocks(raw), cyclic_blocks(optimized));
        let takes_all = unit.is_function() || !after.contains(&true);
        let ops = |graph: &'a Graph, cyclic: &[bool]| {
            let blocks = graph.blocks.iter().zip(cyclic).filter(|(_, is)| takes_all || **is);
            blocks.flat_map(|(block, _)| &block.ops).collect()
        };
        let blocks = journal.sources.iter().zip(&optimized.blocks).zip(&after);
        let blocks = blocks.filter(|(_, is)| takes_all || **is);
        let pairs = blocks.flat_map(|((sources, block), _)| sources.iter().zip(&block.ops));
        // The stores that fill an object have its allocation as their source, and stay in the loop
        // when the allocation has moved out of it.
        let allocates = |op: &Op| op.opcode.class() == OpClass::Allocate;
        let pairs =
            pairs.filter(|(source, op)| allocates(op) || !allocates(compilation.raw_op(**source)));
        let sources = pairs.map(|(source, _)| *source);
        let kept = sources.filter(|source| takes_all || before[source.block.index()]).collect();
        let (recorded, emitted) = (ops(raw, &before), ops(optimized, &after));
        let allocations = journal.forcings.iter().map(|forcing| forcing.allocation);
        let is_rebuilt = |at: &OpRef| {
            let opcode = compilation.raw_op(*at).opcode;
            opcode.class() != OpClass::Allocate && opcode != Opcode::Call
        };
        let rebuilt = allocations.filter(is_rebuilt).collect::<BTreeSet<_>>().len();
        Some(Steady { compilation, recorded, kept, rebuilt, emitted })
    }

    /// `keeps 9 of 61 operations, 2 of 17 guards, 0 of 3 allocations`.
    pub fn balance(&self) -> String {
        let parts = CLASSES.into_iter().filter_map(|(name, class)| {
            let counts = |op: &&Op| is_of(class, op);
            let recorded = self.recorded.iter().copied().filter(counts).count();
            let kept = self.kept.iter().map(|&op| self.compilation.raw_op(op)).filter(counts);
            let rebuilt = if class == Some(OpClass::Allocate) { self.rebuilt } else { 0 };
            let kept = recorded.min(kept.count() + rebuilt);
            (recorded > 0).then(|| format!("{kept} of {recorded} {name}"))
        });
        format!("keeps {}", parts.collect::<Vec<_>>().join(", "))
    }
}
