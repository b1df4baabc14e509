//! An optimizer for traces and graphs of traces, which removes allocations, loads and guards.
//!
//! It is one abstract interpreter. It runs the raw graph on symbolic values and emits only the
//! operations whose outcome it cannot tell. A linear trace is the case of one block.
//!
//! Its layers import one way. `facts` holds what a path knows and `emitter` the output, `rules`
//! decide about one operation from those two, and `control` follows paths, joins and loops. Apart
//! from them, `passes` work on the finished output.
//!
//! Invariant: for any inputs, the optimized graph has the same effects and results as the raw one,
//! and resumes the guest in the same state. Its inputs are the same, and it never reads the heap.
//!
//! ```
//! use moonwake_optimizer::{Options, optimize};
//!
//! let raw = moonwake_ir::parse(
//!     "class Node { value: int }
//!      [i0]
//!      p1 = new_with_vtable(descr=Node)
//!      setfield_gc(p1, i0, descr=Node.value)
//!      i2 = getfield_gc_i(p1, descr=Node.value)
//!      finish(i2)",
//! )?;
//! let optimized = optimize(&raw, &Options::default())?;
//! assert!(optimized.to_string().ends_with("[i0]\nfinish(i0)\n"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod analysis;
mod control;
mod emitter;
mod facts;
mod journal;
mod linked;
mod options;
mod passes;
mod recursive;
mod rules;

use std::fmt;

use moonwake_ir::{BlockId, Graph, VerifyError};

use crate::analysis::Flow;
use crate::control::{Recursion, Stop};
pub use crate::journal::{Escape, Forcing, Hindrance, Journal, OpRef, Rewrite, ScalarLoop};
pub use crate::linked::{Function, optimize_linked, optimize_linked_with_journal};
pub use crate::options::{Options, Pass, UnknownPass};
pub use crate::recursive::{Recursive, optimize_recursive, optimize_recursive_with_journal};

/// Why a graph was not optimized.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The graph is not well formed.
    Malformed(VerifyError),
    /// The graph is a linear trace that contradicts itself: this guard can never pass.
    Invalid(OpRef),
    /// The graph nests more than 64 loops, or would take far more time or memory than its size suggests.
    TooLarge,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Malformed(error) => write!(f, "malformed trace: {error}"),
            Error::Invalid(guard) => {
                write!(
                    f,
                    "invalid trace: operation {} is a guard that always fails",
                    guard.index + 1
                )
            }
            Error::TooLarge => f.write_str("the trace is too large or its loops nest too deeply"),
        }
    }
}

impl std::error::Error for Error {}

/// Optimizes a graph with the given passes. With none, it comes back as it is, and so does one
/// that has been vectorized.
pub fn optimize(graph: &Graph, options: &Options) -> Result<Graph, Error> {
    run(graph, options, false).map(|(graph, _)| graph)
}

/// Like [`optimize`], and also tells what became of each operation.
pub fn optimize_with_journal(graph: &Graph, options: &Options) -> Result<(Graph, Journal), Error> {
    run(graph, options, true)
}

fn run(raw: &Graph, options: &Options, journal: bool) -> Result<(Graph, Journal), Error> {
    moonwake_ir::verify(raw).map_err(Error::Malformed)?;
    if options.has_no_pass() || !raw.vectors.is_empty() {
        let sources = (0..).map(BlockId).zip(&raw.blocks).map(|(block, content)| {
            (0..content.ops.len()).map(|index| OpRef { block, index }).collect()
        });
        return Ok((raw.clone(), Journal { sources: sources.collect(), ..Journal::default() }));
    }
    let run = Run::new(raw, &Flow::new(raw)?, options, Recursion::default(), journal)?;
    Ok((run.graph, run.journal))
}

/// The outcome of running the abstract interpreter over a verified graph.
struct Run {
    graph: Graph,
    journal: Journal,
    recursion: Recursion,
}

impl Run {
    /// A run without a worker, which has no signature that could fail to fit.
    fn new(
        raw: &Graph,
        flow: &Flow,
        options: &Options,
        recursion: Recursion,
        journal: bool,
    ) -> Result<Run, Error> {
        Run::attempt(raw, flow, options, recursion, journal).map_err(Stop::into_error)
    }

    fn attempt(
        raw: &Graph,
        flow: &Flow,
        options: &Options,
        recursion: Recursion,
        journal: bool,
    ) -> Result<Run, Stop> {
        let (out, recursion) = control::run(raw, flow, options, recursion, journal)?;
        let keeps_entry = recursion.own_signature().is_some();
        let (graph, journal) = passes::finish(raw, flow, out, options, keeps_entry);
        Ok(Run { graph, journal, recursion })
    }
}
