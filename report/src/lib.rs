//! Explains what the JIT did, in the terms of the user's source.
//!
//! A [`Profile`] is plain data, which the VM gathers. [`Profile::explain`] sums it up in a screen
//! of text, [`Profile::hot_dump`] lists the code that ran most, and [`Profile::to_html`] shows all
//! of it in one page.
//!
//! Invariant: nothing here looks at a running VM.
//!
//! This crate is internal to Moonwake, and any release may change it.
//! Use the command's `--report` instead.
//!
//! ```
//! use moonwake_report::Profile;
//!
//! let raw = moonwake_ir::parse("[i0]\ni1 = int_add(i0, 0)\nfinish(i1)")?;
//! let profile = Profile::of_trace(raw, Default::default())?;
//! assert!(profile.explain().contains("keeps 1 of 2 operations"));
//! assert!(profile.to_html("adding nothing").starts_with("<!doctype html>"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod allocations;
mod calls;
mod exits;
mod findings;
mod hot;
mod page;
mod profile;
mod selection;
mod steady;
mod summary;
mod text;
mod variables;

pub use profile::*;
pub use selection::Selection;
pub use steady::{marked_text, sizes};
pub use text::grouped;
