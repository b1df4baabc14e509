//! Optimizes a function that calls itself, as an entry graph and a worker.
//!
//! Invariant: the entry graph has the raw graph's inputs and results. Only it and the worker ever
//! call the worker, so the worker's signature is theirs to choose.

use moonwake_ir::{Graph, Op, Opcode, Operand};

use crate::Run;
use crate::analysis::{Flow, Summary};
use crate::control::{Recursion, Stop, UNLINKED};
use crate::passes::lift_loads;
use crate::{Error, Journal, OpRef, Options, Pass};

/// The most raw operations in a function that gets a worker for the facts that its calls then keep.
const MAX_SUMMARIZED_SIZE: usize = 2500;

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
    let op_at = |at: &OpRef| graph.blocks.get(at.block.index())?.ops.get(at.index);
    let fits = |at: &&OpRef| op_at(at).is_some_and(|op| has_own_inputs(graph, op));
    let self_calls: Vec<OpRef> = self_calls.iter().filter(fits).copied().collect();
    let survey = |flow: &Flow| {
        let self_calls = self_calls.iter().map(|at| flow.op_id(at.block, at.index));
        Run::new(graph, flow, options, Recursion::survey(self_calls.collect()), journal)
    };

    // A survey that relies on a summary is only good for its signature.
    let needs = [Pass::Guards, Pass::Boxes, Pass::Cse, Pass::Heap];
    if needs.into_iter().all(|pass| options.has(pass))
        && graph.ops().count() <= MAX_SUMMARIZED_SIZE
        && let counts = self_calls.iter().filter_map(|at| op_at(at)?.result).collect()
        && let Some(summary) = Summary::new(graph, counts)
        && let Ok(flow) = Flow::with_summary(graph, Some(summary))
        && let Ok(survey) = survey(&flow)
        && let Some(both) = with_worker(graph, &flow, options, survey.recursion, journal)
    {
        return Ok(both);
    }
    let flow = Flow::new(graph)?;
    let survey = survey(&flow)?;
    let plain = (Recursive { entry: survey.graph, worker: None }, survey.journal);
    Ok(with_worker(graph, &flow, options, survey.recursion, journal).unwrap_or(plain))
}

/// Whether `op` is a `call_unit` with the inputs that the graph takes.
fn has_own_inputs(graph: &Graph, op: &Op) -> bool {
    let expected = graph.blocks[0].params.iter().map(|&input| graph[input]);
    op.opcode == Opcode::CallUnit && expected.eq(op.args[1..].iter().map(|&arg| graph.kind(arg)))
}

/// The entry graph and the worker for what a survey has found, if those pay and can be made.
fn with_worker(
    graph: &Graph,
    flow: &Flow,
    options: &Options,
    survey: Recursion,
    journal: bool,
) -> Option<(Recursive, Journal)> {
    let mut stages = survey.split(flow.size)?;
    let run = |recursion| Run::attempt(graph, flow, options, recursion, journal);
    let run_both = |[worker, entry]: [Recursion; 2]| Ok((run(worker)?, run(entry)?));
    let mut both = run_both(stages.clone());
    if let Err(Stop::ResultsDoNotFit) = both {
        stages.iter_mut().for_each(Recursion::stop_packing_results);
        both = run_both(stages);
    }
    let (mut worker, mut entry) = both.ok()?;
    if let Some(summary) = flow.summary.as_ref().filter(|_| options.has(Pass::Binding)) {
        lift_loads(&mut entry.graph, &mut worker.graph, UNLINKED, summary, &mut worker.journal);
    }
    Some((Recursive { entry: entry.graph, worker: Some(worker.graph) }, worker.journal))
}
