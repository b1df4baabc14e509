//! Resume data: how to turn the values that a failing guard saved into the guest's frames.
//!
//! The backend encodes all the snapshots of a graph, gets a plan of what to save where, and
//! rebuilds a [`Resumed`] on every exit. That part is hidden, and may change with the backend.
//!
//! Invariant: every value of a snapshot is a constant, an input, a saved variable, or a virtual
//! whose parts obey this same rule. A variable is saved in the same slot at every guard, which is
//! why guards can share the encoding of their frames and virtuals.
//!
//! This crate knows no guest language and no code generator.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod encode;
mod format;
mod listing;
mod plan;
mod rebuild;
mod slots;

use std::fmt;

pub use listing::listing;
use moonwake_ir::Graph;
#[doc(hidden)]
pub use plan::{Filled, Plan, Save};
#[doc(hidden)]
pub use rebuild::Heap;
pub use rebuild::{Resumed, ResumedFrame};
pub use slots::Slots;

/// The most variables that one guard may save.
pub const MAX_VALUES: usize = 1024;

/// Why there is no resume data, or no state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A guard would save more than [`MAX_VALUES`] variables.
    TooManyValues,
    /// There is no such exit, or it needs more values or inputs than it was given.
    WrongExit,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::TooManyValues => write!(f, "a guard saves more than {MAX_VALUES} values"),
            Error::WrongExit => f.write_str("the saved values do not fit the exit"),
        }
    }
}

impl std::error::Error for Error {}

/// The encoded snapshots of one graph. It does not refer to the graph.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct ResumeData {
    bytes: Vec<u8>,
    exits: Vec<ExitEntry>,
    /// Where each virtual starts in `bytes`.
    virtuals: Vec<usize>,
    /// The bits of constants, and the addresses of functions.
    constants: Vec<moonwake_ir::Slot>,
    input_count: usize,
}

#[derive(Clone, Copy, Debug)]
struct ExitEntry {
    start: usize,
    slot_count: u32,
}

impl ResumeData {
    /// Encodes the snapshots that the operations of a verified graph name.
    pub fn new(graph: &Graph, slots: Slots) -> Result<(ResumeData, Plan), Error> {
        let plan = Plan::new(graph, slots, true)?;
        Ok((encode::encode(graph, &plan), plan))
    }

    /// The same for a code generator that knows exits to be rare. A variable that lives through a
    /// loop is left to them like any other, and not stored where it is defined.
    pub fn saving_late(graph: &Graph, slots: Slots) -> Result<(ResumeData, Plan), Error> {
        let plan = Plan::new(graph, slots, false)?;
        Ok((encode::encode(graph, &plan), plan))
    }

    /// How many slots, from the first on, hold all that an exit saves.
    #[inline]
    pub fn slot_count(&self, exit_index: usize) -> usize {
        self.exits.get(exit_index).map_or(0, |exit| exit.slot_count as usize)
    }

    /// How many inputs, from the first on, include all that any exit reads.
    #[inline]
    pub fn input_count(&self) -> usize {
        self.input_count
    }

    /// The memory that it takes, in bytes.
    pub fn size(&self) -> usize {
        let tables = size_of_val(&*self.exits) + size_of_val(&*self.virtuals);
        self.bytes.len() + tables + size_of_val(&*self.constants)
    }
}
