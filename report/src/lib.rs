//! Explains what the JIT did, in the terms of the user's source.
//!
//! A [`Profile`] is plain data, which the VM gathers. [`Profile::explain`] sums it up in a screen
//! of text.
//!
//! Invariant: nothing here looks at a running VM.

#![forbid(unsafe_code)]

mod allocations;
mod findings;
mod profile;
mod steady;
mod summary;

pub use profile::*;
