//! Keeps collections coming where the optimizer may remove garbage, by having polls count down.
//!
//! Counting takes a register and a store, so a loop that makes no garbage is spared it.
//!
//! Invariant: the first poll of a region that may make garbage counts, and so does a poll on each
//! cycle that may.

use std::collections::BTreeSet;

use moonwake_ir::{Descr, Descrs, Effects, Graph, Kind, Op, OpClass, Opcode};
use moonwake_optimizer::OpRef;

use crate::cycles::{At, Cycles};
use crate::word::Countdown;

/// Whether an operation with a result of this kind may make an object, and may be removed.
pub fn may_make_garbage(descrs: &Descrs, op: &Op, result: Option<Kind>) -> bool {
    match op.descr {
        Descr::Function(function) if op.opcode == Opcode::Call => {
            descrs[function].effects == Effects::PURE
                && matches!(result, Some(Kind::Ref | Kind::Dyn))
        }
        _ => op.opcode.class() == OpClass::Allocate,
    }
}

/// Adds the counting to a region that may make garbage, and moves the `marks` along with their
/// operations.
pub fn count(graph: &mut Graph, countdown: Countdown, marks: &mut [(u32, OpRef)]) {
    let cycles = Cycles::of(graph);
    for (rank, index) in counting_polls(graph, &cycles).into_iter().rev() {
        let block = cycles.block(rank);
        let added = countdown.add_to_poll(graph, block, index);
        let later = marks.iter_mut().filter(|(_, at)| at.block == block && at.index > index);
        later.for_each(|(_, at)| at.index += added);
    }
}

fn counting_polls(graph: &Graph, cycles: &Cycles) -> BTreeSet<At> {
    let polls_until = |at: At| {
        let ops = cycles.ops_until(graph, at).iter().enumerate();
        ops.filter(|(_, op)| op.opcode == Opcode::GuardNoInterrupt).map(move |op| (at.0, op.0))
    };
    let makes_garbage =
        |op: &Op| may_make_garbage(&graph.descrs, op, op.result.map(|it| graph[it]));
    let ends = cycles.blocks().iter().map(|&block| graph[block].ops.len() - 1);
    let mut polls = BTreeSet::from_iter(ends.enumerate().flat_map(polls_until).next());
    for header in cycles.headers() {
        let body = cycles.ways_to(header, cycles.back_edges(header).collect());
        if body.iter().flat_map(|&at| cycles.ops_until(graph, at)).any(makes_garbage) {
            match polls_until((header, 0)).next() {
                Some(first) => polls.extend([first]),
                None => polls.extend(body.into_iter().flat_map(polls_until)),
            }
        }
    }
    polls
}
