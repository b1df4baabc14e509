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
mod links;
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

pub use links::{Link, Links, unlinked_callee};
pub use recursion::{Recursion, UNLINKED};
pub use scheduler::run;
pub use signature::{Seen, Signature};

/// Why a run ended early.
pub enum Stop {
    Error(Error),
    /// The results of a call cannot be read in the form that the worker's signature gives them.
    ResultsDoNotFit,
    /// A call that a summary covers cannot go to the worker.
    CallDoesNotFit,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Error(error)
    }
}

impl Stop {
    /// For a run without signatures, in which nothing could fail to fit.
    pub fn into_error(self) -> Error {
        match self {
            Stop::Error(error) => error,
            Stop::ResultsDoNotFit | Stop::CallDoesNotFit => unreachable!("there is no signature"),
        }
    }
}
