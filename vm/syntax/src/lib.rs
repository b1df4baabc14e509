//! Compiles Lua 5.4 source to register bytecode.
//!
//! This crate knows nothing of the heap or the JIT: a [`Function`] is plain data.

#![forbid(unsafe_code)]

mod bytecode;

pub use bytecode::*;
