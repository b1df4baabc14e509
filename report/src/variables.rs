//! Names the variables of an optimized graph after those of the program.
//!
//! A snapshot lists the values of a frame's live variables, and the guest has named those. A value
//! gets the first name that it is seen under, and shares it with its box or its payload.
//!
//! Invariant: different variables get different names.

use std::collections::HashMap;

use moonwake_ir::{Exit, Graph, Opcode, Saved, Var};

use crate::Compilation;

/// By variable: its name in the source, by the snapshots of `graph`.
fn by_snapshots<'a>(graph: &Graph, names: &'a [Vec<Option<String>>]) -> Vec<Option<&'a str>> {
    let mut found = vec![None; graph.kinds.len()];
    for op in graph.ops() {
        let Exit::Resume(id) = op.exit else { continue };
        let mut frames: Vec<_> = graph.callers(graph[id].frame).collect();
        frames.reverse();
        for frame in frames.into_iter().chain([graph[id].frame]).map(|frame| &graph[frame]) {
            let names = names.get(frame.position as usize).into_iter().flatten();
            for (saved, name) in frame.values.iter().zip(names) {
                if let Saved::Value(value) | Saved::Boxed(_, value) = saved
                    && let Some(var) = value.as_var()
                {
                    found[var.index()] = found[var.index()].or(name.as_deref());
                }
            }
        }
    }
    share_with_boxes(graph, &mut found);
    found
}

fn share_with_boxes(graph: &Graph, found: &mut [Option<&str>]) {
    for op in graph.ops().filter(|op| matches!(op.opcode, Opcode::Box | Opcode::Unbox)) {
        if let Some((a, b)) = op.result.map(Var::index).zip(op.args[0].as_var().map(Var::index)) {
            (found[a], found[b]) = (found[a].or(found[b]), found[b].or(found[a]));
        }
    }
}

/// A loop without exits has no snapshots, but the values that enter and leave it have names.
fn share_with_parameters(graph: &Graph, found: &mut [Option<&str>]) {
    let blocks = graph.block_order().into_iter().map(|block| &graph[block]);
    let edges = blocks.flat_map(|block| &block.ops).filter_map(|op| op.edge());
    let pairs = edges.flat_map(|edge| graph[edge.target].params.iter().zip(&edge.args));
    let pairs = pairs.filter_map(|(param, arg)| Some((param.index(), arg.as_var()?.index())));
    let pairs: Vec<_> = pairs.collect();
    let backwards = pairs.iter().rev().map(|&(param, arg)| (arg, param));
    for (to, from) in pairs.iter().copied().chain(backwards) {
        found[to] = found[to].or(found[from]);
    }
}

/// What `--dump=opt` calls each variable that the source has a name for, and that name after the
/// letter of its kind, as in `f_dx`. Those of the `first` blocks get the plainest names.
pub fn names(compilation: &Compilation, first: &[usize]) -> HashMap<String, String> {
    let Compilation { raw, optimized, journal, names, .. } = compilation;
    let (recorded, mut found) = (by_snapshots(raw, names), by_snapshots(optimized, names));
    // The recorded graph has many more guards, and so has seen more of its values.
    for (block, sources) in optimized.blocks.iter().zip(&journal.sources) {
        for (op, source) in block.ops.iter().zip(sources.iter().map(|&at| compilation.raw_op(at))) {
            if let Some((copy, var)) = op.result.zip(source.result)
                && op.opcode == source.opcode
            {
                found[copy.index()] = recorded[var.index()].or(found[copy.index()]);
            }
        }
    }
    share_with_parameters(optimized, &mut found);
    share_with_boxes(optimized, &mut found);
    let plain = optimized.variable_names();
    let (mut result, mut namesakes) = (HashMap::new(), HashMap::<_, u32>::new());
    let blocks = || first.iter().map(|&block| &optimized.blocks[block]);
    let defined = blocks().flat_map(|block| {
        block.params.iter().copied().chain(block.ops.iter().filter_map(|op| op.result))
    });
    let used = blocks()
        .flat_map(|block| &block.ops)
        .flat_map(|op| op.args.iter().chain(op.edge().into_iter().flat_map(|edge| &edge.args)));
    for var in defined.chain(used.filter_map(|operand| operand.as_var())) {
        let (Some(name), plain) = (found[var.index()], &plain[var.index()]) else { continue };
        result.entry(plain.clone()).or_insert_with(|| {
            let stem = format!("{}_{name}", plain.trim_end_matches(|c: char| c.is_ascii_digit()));
            let copy = namesakes.entry(stem.clone()).or_default();
            *copy += 1;
            if *copy == 1 { stem } else { format!("{stem}~{copy}") }
        });
    }
    result
}
