//! What a unit does each time round: for a loop, the blocks on a cycle, which leaves out the
//! peeled first iteration.
//!
//! Invariant: counts are of recorded operations, however many copies the optimizer made of each.

use std::collections::BTreeSet;

use moonwake_ir::{Descr, Graph, Op, OpClass, Opcode};
use moonwake_optimizer::OpRef;

use crate::{Compilation, Unit};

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

/// The name of the function that `op` calls.
pub fn callee<'a>(graph: &'a Graph, op: &Op) -> Option<&'a str> {
    let Descr::Function(id) = op.descr else { return None };
    Some(&graph.descrs[id].name)
}

/// What a call that stayed does, for people who know Lua and not the VM.
pub fn purpose<'a>(graph: &'a Graph, op: &Op) -> Option<&'a str> {
    if op.opcode == Opcode::CallUnit {
        return Some("a function that is not inlined");
    }
    Some(match callee(graph, op)? {
        "get" | "find_entry" | "get_unnamed" => "a hash lookup",
        "get_name" | "look_up" => "a lookup by name",
        "set" | "set_index" | "set_unnamed" | "set_object" | "set_list" | "push" => {
            "a general table store"
        }
        "join" | "concat" => "concatenation",
        "slice" | "character" => "string.sub",
        "length" => "# on a table that is no list",
        "next_entry" => "next",
        "compare_strings" | "strings_equal" => "string comparison",
        "compare_numbers" => "comparison of an integer with a float",
        "float_mod" => "% on floats",
        "float_pow" => "^",
        "shift_left" => "a variable shift",
        name => name,
    })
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
        let takes_all = unit.kind.starts_with("function") || !after.contains(&true);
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
        let classes = [
            ("operations", None),
            ("guards", Some(OpClass::Guard)),
            ("allocations", Some(OpClass::Allocate)),
        ];
        let parts = classes.into_iter().filter_map(|(name, class)| {
            let counts = |op: &&Op| class.is_none_or(|class| op.opcode.class() == class);
            let recorded = self.recorded.iter().copied().filter(counts).count();
            let kept = self.kept.iter().map(|&op| self.compilation.raw_op(op)).filter(counts);
            let rebuilt = if class == Some(OpClass::Allocate) { self.rebuilt } else { 0 };
            let kept = recorded.min(kept.count() + rebuilt);
            (recorded > 0).then(|| format!("{kept} of {recorded} {name}"))
        });
        format!("keeps {}", parts.collect::<Vec<_>>().join(", "))
    }
}
