//! Changes to whole graphs.

use moonwake_ir::{BlockId, Exit, Graph, Operand, Saved, Virtual};

/// Replaces every operand, including those of edges and snapshots.
pub fn map_operands(graph: &mut Graph, mut map: impl FnMut(Operand) -> Operand) {
    let mut operands = Vec::new();
    let mut values = Vec::new();
    for op in graph.blocks.iter_mut().flat_map(|block| &mut block.ops) {
        operands.extend(&mut op.args);
        if let Exit::Edge(edge) = &mut op.exit {
            operands.extend(&mut edge.args);
        }
    }
    for store in graph.snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.pending) {
        operands.extend([&mut store.object].into_iter().chain(&mut store.index));
        values.push(&mut store.value);
    }
    values.extend(graph.frames.iter_mut().flat_map(|frame| &mut frame.values));
    for object in &mut graph.virtuals {
        match object {
            Virtual::Object(_, fields) => {
                values.extend(fields.iter_mut().map(|field| &mut field.1))
            }
            Virtual::Array(_, parts) | Virtual::Call(_, parts) => values.extend(parts),
        }
    }
    for value in values {
        if let Saved::Value(operand) | Saved::Boxed(_, operand) = value {
            operands.push(operand);
        }
    }
    operands.into_iter().for_each(|operand| *operand = map(*operand));
}

/// Drops the blocks that nothing leads to.
pub fn prune(graph: &mut Graph) {
    let mut kept = graph.block_order();
    kept.sort();
    graph.blocks = kept.iter().map(|&id| graph[id].clone()).collect();
    for op in graph.blocks.iter_mut().flat_map(|block| &mut block.ops) {
        if let Exit::Edge(edge) = &mut op.exit {
            edge.target = BlockId(kept.binary_search(&edge.target).unwrap() as u32);
        }
    }
}
