//! What the current path knows: about each value, about virtual objects, and about the heap.
//!
//! [`Facts`] stores that knowledge. The public modules are functions over it: [`prove`] answers
//! questions, [`learn`] adds knowledge, and the others do both for one subject.
//!
//! Invariant: nothing here emits an operation, or knows of blocks, paths or rules.

mod cache;
pub mod conditions;
mod fact;
pub mod formula;
pub mod learn;
pub mod memory;
pub mod names;
pub mod prove;
mod range;
mod state;
pub mod tables;
pub mod tags;
mod trie;
mod values;

pub use cache::{Access, Cached, DelayedStore, HeapCache};
pub use conditions::Condition;
pub use fact::{Bound, Contents, Entry, Fact, RefFact, VirtualType};
pub use range::Range;
pub use state::{Facts, State};
pub use tables::Bounds;
pub use values::{Def, Expr, Val};
