//! Optimizes a function that calls itself, as an entry graph and a worker.
//!
//! Invariant: the entry graph has the raw graph's inputs and results. Only it and the worker ever
//! call the worker, so the worker's signature is theirs to choose. The same goes for the entry graph
//! of a callee's copy, and its one caller.

use moonwake_ir::{Graph, Op, Opcode, Operand};

use crate::Run;
use crate::analysis::{Flow, Summary};
use crate::control::{Links, Recursion, Stop, UNLINKED, unlinked_callee};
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
    pub(crate) callees: Vec<(usize, Recursive)>,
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

    /// Takes the copies of the callees that its graphs call, each with its position among
    /// [`Function::callees`](crate::Function::callees). Both graphs of a copy are workers to the backend.
    pub fn take_callees(&mut self) -> Vec<(usize, Recursive)> {
        std::mem::take(&mut self.callees)
    }

    /// Has its graphs call the copy of a callee at this address. That code must live as long as theirs.
    pub fn link_callee(&mut self, position: usize, address: usize) {
        for graph in self.worker.iter_mut().chain([&mut self.entry]) {
            link(graph, unlinked_callee(position), address);
        }
    }

    /// The graph that takes the raw graph's place, given the entry address of the compiled worker.
    /// The worker's code must live as long as this graph's. Without a worker, any address will do.
    pub fn link(mut self, worker: usize) -> Graph {
        if self.worker.is_some() {
            link(&mut self.entry, UNLINKED, worker);
        }
        self.entry
    }

    fn alone(entry: Graph) -> Recursive {
        Recursive { entry, worker: None, callees: Vec::new() }
    }
}

fn link(graph: &mut Graph, stand_in: Operand, address: usize) {
    for op in graph.blocks.iter_mut().flat_map(|block| &mut block.ops) {
        if op.opcode == Opcode::CallUnit && op.args.starts_with(&[stand_in; 2]) {
            op.args[..2].fill(Operand::int(address as i64));
        }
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

pub(crate) fn split(
    graph: &Graph,
    self_calls: &[OpRef],
    options: &Options,
    journal: bool,
) -> Result<(Recursive, Journal), Error> {
    if self_calls.is_empty() || !options.has(Pass::Signatures) || !graph.vectors.is_empty() {
        let (entry, journal) = crate::run(graph, options, journal)?;
        return Ok((Recursive::alone(entry), journal));
    }
    moonwake_ir::verify(graph).map_err(Error::Malformed)?;
    split_with(graph, self_calls, &Links::default(), options, journal).map_err(Stop::into_error)
}

/// The same for a verified graph with these links. The worker is the one that the function would
/// have for any caller, since what one caller passes says nothing about the calls below.
pub(crate) fn split_with(
    graph: &Graph,
    self_calls: &[OpRef],
    links: &Links,
    options: &Options,
    journal: bool,
) -> Result<(Recursive, Journal), Stop> {
    let op_at = |at: &OpRef| graph.blocks.get(at.block.index())?.ops.get(at.index);
    let fits = |at: &&OpRef| op_at(at).is_some_and(|op| has_own_inputs(graph, op));
    let self_calls: Vec<OpRef> = self_calls.iter().filter(fits).copied().collect();
    let run = |flow: &Flow, recursion| Run::attempt(graph, flow, options, recursion, journal);
    let survey = |flow: &Flow| {
        let self_calls = self_calls.iter().map(|at| flow.op_id(at.block, at.index));
        run(flow, Recursion::survey(self_calls.collect(), links.callees.clone()))
    };
    let for_caller = |flow: &Flow, entry: Run| match &links.own {
        None => Ok(entry),
        Some(own) => run(flow, entry.recursion.called_by(own.clone())),
    };
    let join = |flow: &Flow, [mut worker, entry]: [Run; 2]| {
        let mut entry = for_caller(flow, entry)?.graph;
        if let Some(summary) = flow.summary.as_ref().filter(|_| options.has(Pass::Binding)) {
            lift_loads(&mut entry, &mut worker.graph, UNLINKED, summary, &mut worker.journal);
        }
        Ok((Recursive { worker: Some(worker.graph), ..Recursive::alone(entry) }, worker.journal))
    };

    // A survey that relies on a summary is only good for its signature.
    let needs = [Pass::Guards, Pass::Boxes, Pass::Cse, Pass::Heap];
    if needs.into_iter().all(|pass| options.has(pass))
        && !self_calls.is_empty()
        && graph.ops().count() <= MAX_SUMMARIZED_SIZE
        && let counts = self_calls.iter().filter_map(|at| op_at(at)?.result).collect()
        && let Some(summary) = Summary::new(graph, counts)
        && let Ok(flow) = Flow::with_summary(graph, Some(summary))
        && let Ok(survey) = survey(&flow)
        && let Some(both) = with_worker(&flow, survey.recursion, run)
    {
        return join(&flow, both);
    }
    let flow = Flow::new(graph)?;
    let survey = (!self_calls.is_empty()).then(|| survey(&flow)).transpose()?;
    if let Some(both) = survey.as_ref().and_then(|it| with_worker(&flow, it.recursion.clone(), run))
    {
        return join(&flow, both);
    }
    let plain = match survey.filter(|_| links.own.is_none()) {
        Some(survey) => survey,
        None => run(&flow, Recursion::linked(links.clone()))?,
    };
    Ok((Recursive::alone(plain.graph), plain.journal))
}

/// Whether `op` is a `call_unit` with the inputs that the graph takes.
fn has_own_inputs(graph: &Graph, op: &Op) -> bool {
    let expected = graph.blocks[0].params.iter().map(|&input| graph[input]);
    op.opcode == Opcode::CallUnit && expected.eq(op.args[1..].iter().map(|&arg| graph.kind(arg)))
}

/// The worker and the entry graph for what a survey has found, if those pay and can be made.
fn with_worker(
    flow: &Flow,
    survey: Recursion,
    run: impl Fn(&Flow, Recursion) -> Result<Run, Stop>,
) -> Option<[Run; 2]> {
    let mut stages = survey.split(flow.size)?;
    let run_both = |[worker, entry]: [Recursion; 2]| Ok([run(flow, worker)?, run(flow, entry)?]);
    let mut both = run_both(stages.clone());
    if let Err(Stop::ResultsDoNotFit) = both {
        stages.iter_mut().for_each(Recursion::stop_packing_results);
        both = run_both(stages);
    }
    both.ok()
}
