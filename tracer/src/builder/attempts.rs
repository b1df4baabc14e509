//! Instructions that branch within themselves: an *attempt* at the usual case, and a *fallback*
//! that takes any other.
//!
//! A guard of the attempt leads to the fallback, so it never leaves and needs no bridge. In a trace
//! such a guard has no exit, and each of the two parts ends in a `jump` with its value. The second
//! `jump` has the value of whichever part has run for its result.
//!
//! Invariant: a recording that follows the instruction copies the attempt, and does not write it
//! again. So the values that it sees there make no difference.

use moonwake_ir::{self as ir, Descr, Kind, Op, Opcode, Operand};

use super::Builder;
use crate::Guest;

/// What a guest is to write of an instruction that has a fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attempt {
    /// The attempt, up to [`Builder::end_attempt`], and then the fallback.
    Wanted,
    /// Only the fallback.
    Known,
}

/// The part of an instruction that is being written.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Part {
    /// All that comes this way runs it.
    #[default]
    Common,
    /// It began when the draft had so many operations and variables.
    Attempt {
        ops: usize,
        vars: usize,
    },
    Fallback,
}

/// Whether a stored operation is a guard that leads to a fallback.
pub fn falls_back(op: &Op) -> bool {
    op.opcode.class() == ir::OpClass::Guard && op.exit == ir::Exit::None
}

impl<G: Guest> Builder<'_, G> {
    /// Gives the instruction a fallback, if that `is_wanted` when it is first recorded. An
    /// instruction has at most one. The unit may later be promoted, to be rid of it.
    pub fn begin_attempt(&mut self, is_wanted: bool) -> Option<Attempt> {
        let Some((trace, step)) = self.followed else {
            is_wanted.then_some(())?;
            self.unit.progress.note_fallback();
            let (ops, vars) = (self.draft.ops.len(), self.draft.kinds.len());
            (self.draft.part, self.draft.has_fallback) = (Part::Attempt { ops, vars }, true);
            return Some(Attempt::Wanted);
        };
        let trace = self.unit.trace(trace);
        trace.steps[step].has_fallback.then_some(())?;
        let rest = trace.ops[trace.ops_of(step)].get(self.draft.ops.len()..).unwrap_or_default();
        if let Some(end) = rest.iter().position(|op| op.opcode == Opcode::Jump) {
            let results = rest[..end].iter().filter_map(|op| op.result);
            self.draft.kinds.extend(results.map(|var| trace.kinds[var.index()]));
            self.draft.ops.extend_from_slice(&rest[..=end]);
            self.draft.part = Part::Fallback;
        }
        Some(Attempt::Known)
    }

    /// Ends the attempt with a dynamic value. Without one it is dropped, and the fallback always runs.
    #[track_caller]
    pub fn end_attempt(&mut self, value: Option<Operand>) {
        let Part::Attempt { ops, vars } = std::mem::take(&mut self.draft.part) else { return };
        match value.filter(|_| self.draft.ops[ops..].iter().any(falls_back)) {
            Some(value) => {
                self.expect(&[value], &[Kind::Dyn]);
                self.effect(Opcode::Jump, &[value], Descr::None);
                self.draft.part = Part::Fallback;
            }
            None => {
                self.draft.ops.truncate(ops);
                self.draft.kinds.truncate(vars);
            }
        }
    }

    /// Ends the fallback with a dynamic value, and gives that of whichever part has run.
    #[track_caller]
    pub fn end_fallback(&mut self, value: Operand) -> Operand {
        self.expect(&[value], &[Kind::Dyn]);
        match std::mem::take(&mut self.draft.part) {
            Part::Fallback => self.define(Kind::Dyn, Opcode::Jump, &[value], Descr::None).into(),
            Part::Common | Part::Attempt { .. } => value,
        }
    }

    /// Whether the operations go to an attempt or its fallback. What they show must not be relied on
    /// after that.
    pub fn is_conditional(&self) -> bool {
        self.draft.part != Part::Common
    }

    pub(super) fn is_attempting(&self) -> bool {
        matches!(self.draft.part, Part::Attempt { .. })
    }
}
