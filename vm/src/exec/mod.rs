//! The meaning of instructions, calls, errors and coroutine switches.
//!
//! `step` gives every instruction its whole meaning, in safe code.
//!
//! Invariant: nothing here recurses. Calls, metamethods, errors and switches only change the heap
//! frames.

mod call;
mod code;
mod compile;
mod hook;
mod inspect;
mod operators;
mod packed;
mod raise;
mod step;
mod switch;

pub use call::{Call, DEEPEST_COMPILED_NESTING, DEEPEST_NESTING};
pub use code::{Code, OPEN, Op, assign_role, code_of};
pub use hook::is_external;
pub use inspect::{Levels, position_prefix};
pub use operators::{
    LONGEST_CHAIN, arith_event, compare_primitives, is_textual, naming, store, unary_primitive,
};
pub use raise::pending_closables;
pub use step::{iterate_directly, last_iteration, make_closure};
