//! The intermediate representation: resops in blocks with parameters.
//!
//! A linear trace is a [`Graph`] of one block. Every variable is defined once, and its definition
//! dominates its uses. This crate knows no guest language and generates no code.
//!
//! What the documentation hides is shared with the other Moonwake crates, and may change with them.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod descr;
pub mod eval;
mod flow;
mod graph;
mod opcode;
mod sets;
mod snapshot;
mod text;
mod value;
mod vector;
mod verify;

pub use descr::*;
#[doc(hidden)]
pub use flow::{Dominance, Point};
pub use graph::*;
pub use opcode::*;
#[doc(hidden)]
pub use sets::{Merge, UnionFind};
pub use snapshot::*;
pub use text::{ParseError, parse};
pub use value::*;
pub use vector::LANES;
pub use verify::{VerifyError, verify};

/// Declares a typed 32-bit index into one of a graph's tables.
macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in its table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use index_type;
