//! `peel`: decides whether the first iteration of a loop is run ahead of it, as a *preamble*.
//!
//! Invariant: nothing is moved. The loop is entered from the end of that iteration, so it inherits
//! its guards, loads, results and virtuals, and the other passes remove what repeats them.

use moonwake_ir::{Areas, BlockId, OpClass, Opcode};

use crate::Pass;
use crate::analysis::Loop;
use crate::emitter::Emitter;
use crate::facts::{Facts, Val};

/// The most raw operations in a loop that is peeled.
const MAX_SIZE: usize = 400;

/// The same, if it has a call that may write anything, after which little stays known.
const MAX_CALLING_SIZE: usize = 60;
/// Always keep a peeled iteration this cheap.
const NEGLIGIBLE_COST: usize = 12;

/// Whether a loop is worth a try.
pub fn is_candidate(facts: &Facts, found: &Loop) -> bool {
    let most = if found.clobbered == Areas::ALL { MAX_CALLING_SIZE } else { MAX_SIZE };
    facts.has(Pass::Peel) && facts.has(Pass::Joins) && found.innermost && found.size <= most
}

/// The peeled first iteration of a loop.
#[derive(Clone, Copy)]
pub struct Preamble {
    first_value: Val,
    cost: usize,
}

impl Preamble {
    /// The iteration that made the values from `first_value` on, and the blocks from `first_block`
    /// on.
    pub fn new(out: &Emitter, first_value: Val, first_block: BlockId) -> Preamble {
        Preamble { first_value, cost: cost_from(out, first_block) }
    }

    /// Whether the value is no older than this iteration.
    pub fn has_made(self, value: Val) -> bool {
        value >= self.first_value
    }

    /// Whether the loop in the blocks from `first_block` on is cheaper by enough to pay for the
    /// copy.
    pub fn pays(self, out: &Emitter, first_block: BlockId) -> bool {
        // The dearer the copy, the larger the share that it must save.
        let percent = (self.cost / 5).min(25);
        self.cost <= NEGLIGIBLE_COST
            || 100 * cost_from(out, first_block) <= (100 - percent) * self.cost
    }
}

/// Roughly what it costs to run all of the output's blocks from `first` on.
fn cost_from(out: &Emitter, first: BlockId) -> usize {
    let ops = out.graph().blocks[first.index()..].iter().flat_map(|block| &block.ops);
    let cost = |opcode: Opcode| match opcode.class() {
        _ if matches!(opcode, Opcode::Box | Opcode::Unbox | Opcode::TagOf | Opcode::Jump) => 0,
        // A value whose tag must be checked also goes around the loop boxed.
        _ if opcode == Opcode::GuardTag => 2,
        OpClass::Call | OpClass::Allocate => 6,
        _ => 1,
    };
    ops.map(|op| cost(op.opcode)).sum()
}
