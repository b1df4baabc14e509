//! The passes over the output of a run, in their order: `families` and `dce` find what is needed,
//! `binding` and `lifetimes` move operations out of loops, and compacting writes the graph that
//! `select`, `strips` and `vectorize` then rework.
//!
//! Invariant: each is a function of the graph. None sees facts, rules or control.

mod binding;
mod compact;
mod counted;
mod dce;
mod lifetimes;
mod lifting;
mod motion;
mod select;

use moonwake_ir::{BlockId, Graph, Op, Origin};

pub use self::lifting::lift_loads;
use crate::analysis::{Flow, OpId};
use crate::emitter::{Emitter, Notes};
use crate::passes::counted::Verdict;
use crate::passes::dce::Needed;
use crate::passes::motion::{Motion, Output};
use crate::{Journal, OpRef, Options, Pass, Rewrite, ScalarLoop};

/// Turns what a run has emitted into the optimized graph. If it `keeps_entry`, no edge leads to its
/// first block, as a worker's convention demands.
pub fn finish(
    raw: &Graph,
    flow: &Flow,
    out: Emitter,
    options: &Options,
    keeps_entry: bool,
) -> (Graph, Journal) {
    let (mut graph, mut notes) = out.finish();
    let (descrs, has_loops) = (&raw.descrs, flow.loops.iter().any(Option::is_some));
    let mut needed = Needed::find(&graph, descrs, options);
    if has_loops && let Some(output) = Output::with_loops(&graph, descrs, &needed) {
        let mut motion = Motion::default();
        if options.has(Pass::Binding) {
            binding::hoist_green(&output, &mut motion);
        }
        if options.has(Pass::Lifetimes) {
            lifetimes::reuse_objects(&output, &mut motion);
        }
        if !motion.moved().is_empty() {
            notes.iter_mut().for_each(|notes| note_motion(notes, &motion, flow));
            motion.apply(&mut graph);
            needed = Needed::find(&graph, descrs, options);
        }
    }
    let is_dead = |op: &&Op| !needed.has_op(op, descrs);
    let mut journal = notes.map(|notes| {
        let unused = graph.ops().filter(is_dead).map(|op| (op.origin, Pass::Dce, "unused result"));
        let mut rewrites = notes.rewrites;
        rewrites.extend(unused.map(|note| rewrite(flow, note)));
        let forcings = notes.forcings.into_iter().filter(|&(object, _)| needed.has_var(object));
        Journal {
            rewrites,
            forcings: forcings.map(|entry| entry.1).collect(),
            ..Journal::default()
        }
    });
    let mut graph = compact::compact(&graph, descrs, needed);

    let mut verdicts = Vec::new();
    if options.has(Pass::Select) {
        let branches = select::replace_branches(&mut graph);
        if !branches.is_empty() {
            graph = compact::compact(&graph, descrs, Needed::find(&graph, descrs, options));
        }
        let verdict = |origin| Verdict::Rewritten(origin, Pass::Select, "chosen without a branch");
        verdicts.extend(branches.into_iter().map(verdict));
    }
    if !flow.predecessors[0].is_empty() && !keeps_entry {
        compact::loop_to_entry(&mut graph);
    }
    graph.descrs = descrs.clone();
    if has_loops {
        verdicts.extend(counted::add_strips(&mut graph, options, journal.is_some()));
    }
    journal.iter_mut().for_each(|journal| close_journal(journal, &graph, flow, &verdicts));
    carry_odds(&mut graph, raw, flow);
    restore_origins(&mut graph, raw, flow);
    (graph, journal.unwrap_or_default())
}

/// Until the end, the origin of an operation is the number of the raw one behind it.
fn source(flow: &Flow, origin: Option<Origin>) -> OpRef {
    flow.op_ref(OpId(origin.map_or(0, |origin| origin.0)))
}

fn rewrite(flow: &Flow, (origin, pass, rule): (Option<Origin>, Pass, &'static str)) -> Rewrite {
    Rewrite { op: source(flow, origin), pass, rule, peeled: false }
}

fn note_motion(notes: &mut Notes, motion: &Motion, flow: &Flow) {
    for &(ref op, pass, rule) in motion.moved() {
        notes.rewrites.push(rewrite(flow, (op.origin, pass, rule)));
        notes.forcings.retain(|&(object, _)| Some(object) != op.result);
    }
}

fn close_journal(journal: &mut Journal, graph: &Graph, flow: &Flow, verdicts: &[Verdict]) {
    for &verdict in verdicts {
        match verdict {
            Verdict::Rewritten(origin, pass, rule) => {
                journal.rewrites.push(rewrite(flow, (origin, pass, rule)));
            }
            Verdict::Scalar(origin, reason) => {
                journal.scalar_loops.push(ScalarLoop { by: source(flow, origin), reason });
            }
        }
    }
    let sources = |ops: &[Op]| ops.iter().map(|op| source(flow, op.origin)).collect();
    journal.sources = graph.blocks.iter().map(|block| sources(&block.ops)).collect();
}

/// Gives each branch the odds of the raw one behind it.
fn carry_odds(graph: &mut Graph, raw: &Graph, flow: &Flow) {
    if raw.odds.is_empty() {
        return;
    }
    for (block, content) in (0..).map(BlockId).zip(&graph.blocks) {
        for (number, op) in content.ops.iter().filter(|op| op.is_branch()).enumerate() {
            let at = source(flow, op.origin);
            let (before, rest) = raw[at.block].ops.split_at(at.index);
            let key = (at.block, before.iter().filter(|op| op.is_branch()).count());
            let odds = raw.odds.get(&key).filter(|_| rest[0].is_branch());
            graph.odds.extend(odds.map(|&odds| ((block, number), odds)));
        }
    }
}

fn restore_origins(graph: &mut Graph, raw: &Graph, flow: &Flow) {
    graph.origins.clone_from(&raw.origins);
    for op in graph.blocks.iter_mut().flat_map(|block| &mut block.ops) {
        let at = (!raw.origins.is_empty()).then(|| source(flow, op.origin));
        op.origin = at.and_then(|at| raw[at.block].ops[at.index].origin);
    }
}
