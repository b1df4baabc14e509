//! Optimizes a function together with copies of its callees, which take and give bare payloads and
//! fields as a worker does.
//!
//! A callee's survey tells what it returns, and then its caller's what it is given. So results are
//! found from the leaves of the tree of calls up, and inputs from its root down.
//!
//! Invariant: whatever does not fit is left as it was: first a callee's results, then that callee,
//! and at the root all callees.

use moonwake_ir::{Graph, Opcode};

use crate::analysis::Flow;
use crate::control::{Link, Links, Recursion, Seen, Signature, Stop};
use crate::recursive::{split, split_with};
use crate::{Error, Journal, OpRef, Options, Pass, Recursive, Run};

/// Callees are not copied past this depth, which bounds the optimizer's recursion.
const MAX_DEPTH: usize = 8;

/// A raw graph, and what its `call_unit` operations are known to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function<'a> {
    /// The raw graph.
    pub graph: &'a Graph,
    /// The calls that run the function itself.
    pub self_calls: Vec<OpRef>,
    /// Other functions, each with the calls that run it. One is left alone unless its graph has the
    /// same descriptors.
    pub callees: Vec<(Vec<OpRef>, Function<'a>)>,
}

impl<'a> Function<'a> {
    /// A function none of whose calls is known.
    pub fn new(graph: &'a Graph) -> Self {
        Function { graph, self_calls: Vec::new(), callees: Vec::new() }
    }

    /// Whether the call at `at` passes the inputs of `callee`, and perhaps more.
    fn passes_inputs(&self, at: &OpRef, callee: &Graph) -> bool {
        let expected = callee.blocks[0].params.iter().map(|&input| callee[input]);
        let op = self.graph.blocks.get(at.block.index()).and_then(|it| it.ops.get(at.index));
        op.filter(|op| op.opcode == Opcode::CallUnit).is_some_and(|op| {
            let passed = op.args[1..].iter().take(expected.len());
            passed.map(|&arg| self.graph.kind(arg)).eq(expected)
        })
    }
}

/// Like [`optimize_recursive`](crate::optimize_recursive), and also optimizes a copy of each callee
/// for the calls of it.
///
/// Compile what [`Recursive::take_callees`] gives first, and [link](Recursive::link_callee) it.
pub fn optimize_linked(function: &Function, options: &Options) -> Result<Recursive, Error> {
    optimize(function, options, false).map(|(graphs, _)| graphs)
}

/// Like [`optimize_linked`], and also gives the journal of [`Recursive::body`].
pub fn optimize_linked_with_journal(
    function: &Function,
    options: &Options,
) -> Result<(Recursive, Journal), Error> {
    optimize(function, options, true)
}

fn optimize(
    function: &Function,
    options: &Options,
    journal: bool,
) -> Result<(Recursive, Journal), Error> {
    if !function.callees.is_empty()
        && options.has(Pass::Signatures)
        && let Some(root) = Node::new(function, options, 0)
        && let Ok(linked) = root.build(None, journal)
    {
        return Ok(linked);
    }
    split(function.graph, &function.self_calls, options, journal)
}

/// A function whose callees' results are known.
struct Node<'a> {
    function: &'a Function<'a>,
    options: &'a Options,
    flow: Flow,
    /// Those that can be copied, by their position, each with the link that surveys its calls.
    callees: Vec<(usize, Node<'a>, Link)>,
}

impl<'a> Node<'a> {
    fn new(function: &'a Function, options: &'a Options, depth: usize) -> Option<Node<'a>> {
        let graph = function.graph;
        (depth < MAX_DEPTH && graph.vectors.is_empty()).then_some(())?;
        moonwake_ir::verify(graph).ok()?;
        let flow = Flow::new(graph).ok()?;
        let survey = |(position, (calls, callee)): (usize, &'a (Vec<OpRef>, Function))| {
            let (ours, theirs) = (&graph.descrs, &callee.graph.descrs);
            let agrees = ours.types == theirs.types
                && ours.fields == theirs.fields
                && ours.tags == theirs.tags;
            let node = Node::new(callee, options, depth + 1).filter(|_| agrees)?;
            let calls = calls.iter().filter(|at| function.passes_inputs(at, callee.graph));
            let calls = calls.map(|at| flow.op_id(at.block, at.index)).collect();
            let (inputs, results) =
                (callee.graph.blocks[0].params.len(), node.survey(None).ok()?.0);
            Some((position, node, Link::survey(position, calls, inputs, results)))
        };
        let callees = function.callees.iter().enumerate().filter_map(survey).collect();
        Some(Node { function, options, flow, callees })
    }

    /// What it returns and what it passes to its callees, if it is called by `own`.
    fn survey(&self, own: Option<Signature>) -> Result<(Seen, Vec<Link>), Stop> {
        let callees = self.callees.iter().map(|(.., link)| link.clone()).collect();
        let recursion =
            own.into_iter().fold(Recursion::survey(Vec::new(), callees), Recursion::called_by);
        let run = Run::attempt(self.function.graph, &self.flow, self.options, recursion, false)?;
        Ok(run.recursion.findings())
    }

    fn build(&self, own: Option<Signature>, journal: bool) -> Result<(Recursive, Journal), Stop> {
        // A worker's calls must fit too, and it knows nothing of this caller.
        let known = own.clone().filter(|_| self.function.self_calls.is_empty());
        let surveyed = if self.callees.is_empty() { Vec::new() } else { self.survey(known)?.1 };
        let (mut links, mut copies) = (Links { own, callees: Vec::new() }, Vec::new());
        for ((position, node, _), link) in self.callees.iter().zip(surveyed) {
            if let Some((signature, copy)) = link.proposal().and_then(|it| node.copy(it)) {
                links.callees.push(link.agreed(signature));
                copies.push((*position, copy));
            }
        }
        let Function { graph, self_calls, .. } = self.function;
        let (mut graphs, journal) = split_with(graph, self_calls, &links, self.options, journal)?;
        graphs.callees = copies;
        Ok((graphs, journal))
    }

    /// Its copy for this signature, or else for the same without packed results.
    fn copy(&self, mut signature: Signature) -> Option<(Signature, Recursive)> {
        let mut built = self.build(Some(signature.clone()), false);
        if matches!(built, Err(Stop::ResultsDoNotFit)) && signature.results.take().is_some() {
            built = self.build(Some(signature.clone()), false);
        }
        Some((signature, built.ok()?.0))
    }
}
