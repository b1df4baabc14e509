//! `strips` and `vectorize`: give a counted loop a fast copy that runs ahead of it.
//!
//! ```text
//! entry ─→ test: will enough iterations pass every check, and does the poll? ─ no ─→ the loop as it was
//!           ↑ ↓ yes
//!          strip: that many iterations, without the checks and the poll
//! ```
//!
//! Invariant: a strip starts and ends between two iterations. The loop as it was runs the last
//! iteration, and any in which a check fails, so exits and effects are exactly those of before.

mod affine;
mod body;
mod bounds;
mod fill;
mod scalar;
mod vector;
mod writer;

use moonwake_ir::{BlockId, Graph, Kind, Op, OpClass, Opcode, Origin, Storage};
use rustc_hash::FxHashSet;

use self::affine::Affine;
use self::body::Body;
use self::bounds::Checks;
use self::vector::VectorPlan;
use crate::passes::compact::reorder;
use crate::{Hindrance, Options, Pass};

/// The most operations in a loop that is copied.
const MAX_SIZE: usize = 80;

/// What the journal is to say about the operation with this origin.
#[derive(Clone, Copy)]
pub enum Verdict {
    Rewritten(Option<Origin>, Pass, &'static str),
    Scalar(Option<Origin>, Hindrance),
}

/// Why a loop gets no copy of one sort, and the origin of the operation at fault.
type Refusal = (Option<Origin>, Hindrance);

/// A loop whose iterations can be counted in advance.
struct Counted {
    body: Body,
    affine: Affine,
    checks: Checks,
}

impl Counted {
    fn new(graph: &Graph, body: Body, budget: usize) -> Result<Counted, Refusal> {
        let is_call = |op: &&Op| matches!(op.opcode.class(), OpClass::Call | OpClass::Allocate);
        if let Some(call) = body.ops().find(is_call) {
            return Err((call.origin, Hindrance::Call));
        }
        if body.size() > MAX_SIZE.min(budget) {
            return Err((body.origin(), Hindrance::Size));
        }
        let affine = Affine::find(graph, &body);
        let checks = Checks::find(graph, &body, &affine);
        let checks = checks.ok_or((body.origin(), Hindrance::Uncounted))?;
        Ok(Counted { body, affine, checks })
    }
}

/// Whether the loop goes through an array for its numbers, so that one might expect vectors.
fn handles_numbers(graph: &Graph, body: &Body) -> bool {
    let is_number =
        |op: &Op| op.result.is_some_and(|var| matches!(graph[var], Kind::Int | Kind::Float));
    let unboxings = body.ops().filter(|op| op.opcode == Opcode::Unbox && is_number(op));
    let unboxed: FxHashSet<_> = unboxings.filter_map(|op| op.args[0].as_var()).collect();
    body.ops().filter(|op| matches!(op.opcode, Opcode::GetItem | Opcode::SetItem)).any(|op| {
        let items = graph.descrs.place(op.descr).filter(|items| !items.unmanaged);
        op.args[1].as_var().is_some_and(|index| body.defines(index))
            && match items.map(|items| items.storage) {
                Some(Storage::Int | Storage::Float) => true,
                Some(Storage::Dyn) => op.result.is_some_and(|item| unboxed.contains(&item)),
                _ => false,
            }
    })
}

/// Works on a compact graph that has its descriptors. If it `explains`, it also looks at the loops
/// that are too large.
pub fn add_strips(graph: &mut Graph, options: &Options, explains: bool) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    if !options.has(Pass::Strips) && !options.has(Pass::Vectorize) {
        return verdicts;
    }
    let mut order: Vec<BlockId> = (0..graph.blocks.len() as u32).map(BlockId).collect();
    let mut budget = 200 + graph.blocks.iter().map(|block| block.ops.len()).sum::<usize>() / 16;
    for body in Body::innermost(graph, if explains { usize::MAX } else { MAX_SIZE }) {
        let (header, first_new) = (body.header(), graph.blocks.len() as u32);
        let is_explained =
            explains && options.has(Pass::Vectorize) && handles_numbers(graph, &body);
        let counted = Counted::new(graph, body, budget);
        let plan = counted.as_ref().map_err(|refusal| *refusal);
        let plan = plan.and_then(|counted| VectorPlan::new(graph, counted));
        if let (Err((origin, reason)), true) = (&plan, is_explained) {
            verdicts.push(Verdict::Scalar(*origin, *reason));
        }
        let Ok(counted) = &counted else { continue };
        match plan {
            Ok(plan) if options.has(Pass::Vectorize) => {
                vector::write(graph, counted, &plan);
                let accesses = counted.body.ops();
                let accesses =
                    accesses.filter(|op| matches!(op.opcode, Opcode::GetItem | Opcode::SetItem));
                verdicts.extend(accesses.map(|op| {
                    Verdict::Rewritten(op.origin, Pass::Vectorize, "done for several items at once")
                }));
            }
            _ if options.has(Pass::Strips) && scalar::pays(counted) => {
                scalar::write(graph, counted)
            }
            _ => continue,
        }
        let checks = counted.checks.origins();
        verdicts.extend(
            checks
                .map(|origin| Verdict::Rewritten(origin, Pass::Strips, "tested once for a strip")),
        );
        budget -= counted.body.size();
        // The first new block is the header as it was, and comes after the others.
        let new = (first_new + 1..graph.blocks.len() as u32).chain([first_new]).map(BlockId);
        let at = order.iter().position(|&block| block == header).map_or(0, |at| at + 1);
        order.splice(at..at, new);
    }
    if order.iter().enumerate().any(|(at, block)| block.index() != at) {
        reorder(graph, &order);
    }
    verdicts
}
