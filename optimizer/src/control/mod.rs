//! Control: which raw blocks are run, on which paths, and what is kept where paths meet.
//!
//! The scheduler orders blocks and loops, and the interpreter runs one block by handing each of its
//! operations to the rules. The other modules are functions and small types that those two use.
//!
//! Invariant: only this layer reads the raw graph's blocks, or sees more than one path.

mod binding_times;
mod bindings;
mod budget;
mod header;
mod hints;
mod interpreter;
mod joins;
mod lookahead;
mod path;
mod peel;
mod premises;
mod recursion;
mod results;
mod scheduler;
mod signature;
mod snapshots;
mod thread;
mod versions;

use crate::Error;

pub use recursion::{Recursion, UNLINKED};
pub use scheduler::run;

/// Why a run ended early.
pub enum Stop {
    Error(Error),
    /// The results of a call cannot be read in the form that the worker's signature gives them.
    ResultsDoNotFit,
    /// A call that a summary covers cannot go to the worker.
    CallDoesNotFit,
}
