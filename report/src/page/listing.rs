//! Graphs and machine code as the page shows them: a row for each operation or instruction.

use moonwake_backend::{Slots, Target};
use moonwake_ir::{BlockId, Exit, Graph};
use moonwake_optimizer::{OpRef, Pass};
use serde_json::{Value, json};

use crate::steady::cyclic_blocks;
use crate::{Compilation, text};

/// Counts operations through the whole graph.
pub fn numbering(graph: &Graph) -> impl Fn(OpRef) -> usize {
    let sizes = graph.blocks.iter().map(|block| block.ops.len());
    let starts: Vec<_> =
        sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size))).collect();
    move |at| starts[at.block.index()] + at.index
}

/// The blocks of `graph`. `source` gives the number of the recorded operation behind each row.
pub fn blocks(graph: &Graph, source: impl Fn(OpRef) -> usize) -> Value {
    let mut ranks = vec![0; graph.blocks.len()];
    graph.block_order().iter().enumerate().for_each(|(rank, block)| ranks[block.index()] = rank);
    let blocks = (0..).map(BlockId).zip(text::blocks(graph)).zip(cyclic_blocks(graph));
    let blocks = blocks.map(|((block, texts), is_cyclic)| {
        let rows = graph[block].ops.iter().zip(texts.ops).enumerate().map(|(index, (op, text))| {
            let exit = if let Exit::Resume(id) = op.exit { graph[id].exit } else { None };
            let (site, target) =
                (op.origin.map(|origin| origin.0), op.edge().map(|edge| edge.target.0));
            json!([text.text, site, source(OpRef { block, index }), target, exit, text.resume])
        });
        json!({
            "head": texts.head,
            "isCyclic": is_cyclic,
            "rank": ranks[block.index()],
            "rows": rows.collect::<Value>(),
        })
    });
    blocks.collect()
}

/// Each line of Cranelift's code, with the number of the optimized operation that it is for.
pub fn machine_code(Compilation { optimized, passes, .. }: &Compilation) -> Value {
    let slots = if passes.has(Pass::Slots) { Slots::Shared } else { Slots::Separate };
    match moonwake_backend::instructions(optimized, slots, Target::HOST) {
        Ok(lines) => json!(lines),
        Err(error) => json!([(error.to_string(), None::<u32>)]),
    }
}
