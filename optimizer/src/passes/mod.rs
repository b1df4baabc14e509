//! The passes over the output of a run, in their order: `families` and `dce` find what is needed,
//! `binding` and `lifetimes` move operations out of loops, and compacting writes the final graph.
//!
//! Invariant: each is a function of the graph. None sees facts, rules or control.

mod binding;
mod compact;
mod dce;
mod lifetimes;
mod motion;

use moonwake_ir::Graph;

use crate::analysis::{Flow, OpId};
use crate::emitter::{Emitter, Notes};
use crate::passes::dce::Needed;
use crate::passes::motion::{Motion, Output};
use crate::{Journal, Options, Pass, Rewrite};

/// Turns what a run has emitted into the optimized graph.
pub fn finish(raw: &Graph, flow: &Flow, out: Emitter, options: &Options) -> (Graph, Journal) {
    let (mut graph, mut notes) = out.finish();
    let mut needed = Needed::find(&graph, &raw.descrs, options);
    if flow.loops.iter().any(Option::is_some)
        && let Some(output) = Output::with_loops(&graph, &raw.descrs, &needed)
    {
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
            needed = Needed::find(&graph, &raw.descrs, options);
        }
    }
    compact::compact(raw, flow, &graph, needed, notes)
}

fn note_motion(notes: &mut Notes, motion: &Motion, flow: &Flow) {
    for &(ref op, pass, rule) in motion.moved() {
        let source = flow.op_ref(OpId(op.origin.map_or(0, |origin| origin.0)));
        notes.rewrites.push(Rewrite { op: source, pass, rule, peeled: false });
        notes.forcings.retain(|&(object, _)| Some(object) != op.result);
    }
}
