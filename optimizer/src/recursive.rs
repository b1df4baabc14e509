//! Optimizes a function that calls itself, as an entry graph and a worker.
//!
//! Invariant: the entry graph has the raw graph's inputs and results. Only it and the worker ever
//! call the worker, so the worker's signature is theirs to choose.

use moonwake_ir::{Graph, Opcode, Operand};

use crate::Run;
use crate::analysis::Flow;

use crate::control::{Recursion, Stop, UNLINKED};
use crate::{Error, Journal, OpRef, Options, Pass};

/// A function that was optimized together with its calls of itself.
///
/// Compile the [`worker`](Self::worker) if there is one, and then the graph that
/// [`link`](Self::link) gives. Both resume the guest by the raw graph's snapshots.
#[derive(Clone, Debug)]
pub struct Recursive {
    entry: Graph,
    worker: Option<Graph>,
}

impl Recursive {
    /// The body that recursive calls run, with inputs and results of its own.
    pub fn worker(&self) -> Option<&Graph> {
        self.worker.as_ref()
    }

    /// The graph that most calls run: the worker if there is one, and otherwise the only graph.
    pub fn body(&self) -> &Graph {
        self.worker.as_ref().unwrap_or(&self.entry)
    }

    /// The graph that takes the raw graph's place, given the entry address of the compiled worker.
    /// The worker's code must live as long as this graph's. Without a worker, any address will do.
    pub fn link(mut self, worker: usize) -> Graph {
        let ops = self.entry.blocks.iter_mut().flat_map(|block| &mut block.ops);
        for op in ops.filter(|op| self.worker.is_some() && op.opcode == Opcode::CallUnit) {
            if op.args.starts_with(&[UNLINKED; 2]) {
                op.args[..2].fill(Operand::int(worker as i64));
            }
        }
        self.entry
    }
}

/// Like [`optimize`](crate::optimize), for a function whose `call_unit` operations at `self_calls`
/// run that same function. Where it pays, these calls pass payloads and fields instead of boxes and
/// new objects.
pub fn optimize_recursive(
    graph: &Graph,
    self_calls: &[OpRef],
    options: &Options,
) -> Result<Recursive, Error> {
    split(graph, self_calls, options, false).map(|(both, _)| both)
}

/// Like [`optimize_recursive`], and also gives the journal of [`Recursive::body`].
pub fn optimize_recursive_with_journal(
    graph: &Graph,
    self_calls: &[OpRef],
    options: &Options,
) -> Result<(Recursive, Journal), Error> {
    split(graph, self_calls, options, true)
}

fn split(
    graph: &Graph,
    self_calls: &[OpRef],
    options: &Options,
    journal: bool,
) -> Result<(Recursive, Journal), Error> {
    if self_calls.is_empty() || !options.has(Pass::Signatures) || !graph.vectors.is_empty() {
        let (entry, journal) = crate::run(graph, options, journal)?;
        return Ok((Recursive { entry, worker: None }, journal));
    }
    moonwake_ir::verify(graph).map_err(Error::Malformed)?;
    let flow = Flow::new(graph)?;
    let exists =
        |op: &&OpRef| graph.blocks.get(op.block.index()).is_some_and(|b| op.index < b.ops.len());
    let self_calls = self_calls.iter().filter(exists).map(|op| flow.op_id(op.block, op.index));
    let survey = Run::new(graph, &flow, options, Recursion::survey(self_calls.collect()), journal)?;
    let plain = (Recursive { entry: survey.graph, worker: None }, survey.journal);
    let Some(mut stages) = survey.recursion.split(flow.size) else { return Ok(plain) };

    let run = |recursion| Run::attempt(graph, &flow, options, recursion, journal);
    let run_both = |[worker, entry]: [Recursion; 2]| Ok((run(worker)?, run(entry)?));
    let mut both = run_both(stages.clone());
    if let Err(Stop::ResultsDoNotFit) = both {
        stages.iter_mut().for_each(Recursion::stop_packing_results);
        both = run_both(stages);
    }
    let Ok((worker, entry)) = both else { return Ok(plain) };
    Ok((Recursive { entry: entry.graph, worker: Some(worker.graph) }, worker.journal))
}
