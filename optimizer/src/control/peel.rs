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

/// The same, if it has a call that may write anything and little that is invariant in spite of it.
const MAX_CALLING_SIZE: usize = 60;
/// Always keep a peeled iteration this cheap.
const NEGLIGIBLE_COST: usize = 12;

/// Whether a loop is worth a try.
pub fn is_candidate(facts: &Facts, found: &Loop) -> bool {
    let may_gain = found.clobbered != Areas::ALL
        || found.size <= MAX_CALLING_SIZE
        || 3 * found.invariant_ops >= found.size;
    facts.has(Pass::Peel)
        && facts.has(Pass::Joins)
        && found.innermost
        && found.size <= MAX_SIZE
        && may_gain
}

/// The peeled first iteration of a loop.
#[derive(Clone, Copy)]
pub struct Preamble {
    first_value: Val,
    /// The first value that was made after it.
    end_value: Val,
    cost: usize,
    size: usize,
}

impl Preamble {
    /// The iteration that made the values from `first_value` on, and the blocks from `first_block`
    /// on.
    pub fn new(facts: &Facts, out: &Emitter, first_value: Val, first_block: BlockId) -> Preamble {
        let (cost, size) = measure(out, first_block);
        Preamble { first_value, end_value: facts.values().next(), cost, size }
    }

    /// The values that it has made.
    pub fn values(self) -> impl Iterator<Item = Val> {
        (self.first_value.0..self.end_value.0).map(Val)
    }

    /// Whether the value is no older than this iteration.
    pub fn has_made(self, value: Val) -> bool {
        value >= self.first_value
    }

    /// Whether the loop in the blocks from `first_block` on is cheaper by enough to pay for the
    /// copy. One that `has_hoisted` its invariants has little left to gain.
    pub fn pays(self, out: &Emitter, first_block: BlockId, has_hoisted: bool) -> bool {
        // The dearer the copy, the larger the share that it must save. Calls can hide a gain there,
        // so a third of the operations is enough too.
        let percent = if has_hoisted { 25 } else { (self.cost / 5).min(25) };
        let (cost, size) = measure(out, first_block);
        self.cost <= NEGLIGIBLE_COST && !has_hoisted
            || 100 * cost <= (100 - percent) * self.cost
            || 3 * size <= 2 * self.size
    }
}

/// Roughly what it costs to run all of the output's blocks from `first` on, and how many of their
/// operations cost anything.
fn measure(out: &Emitter, first: BlockId) -> (usize, usize) {
    let ops = out.graph().blocks[first.index()..].iter().flat_map(|block| &block.ops);
    let cost = |opcode: Opcode| match opcode.class() {
        _ if matches!(opcode, Opcode::Box | Opcode::Unbox | Opcode::TagOf | Opcode::Jump) => 0,
        // A value whose tag must be checked also goes around the loop boxed.
        _ if opcode == Opcode::GuardTag => 2,
        OpClass::Call | OpClass::Allocate => 6,
        _ => 1,
    };
    ops.map(|op| cost(op.opcode)).fold((0, 0), |sum, cost| (sum.0 + cost, sum.1 + cost.min(1)))
}
