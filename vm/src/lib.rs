//! The Lua 5.4 virtual machine: interpreter, library, and the recorder that feeds the JIT.
//!
//! This crate is internal to Moonwake, and any release may change it. Depend on `moonwake` instead.
//!
//! Imports run one way, from the last of these layers to the first:
//!
//! | Layer | Job |
//! |---|---|
//! | `text`, `error`, `builtin`, `pattern`, `spare_stack` | Parts that need no VM |
//! | `vm` | The state of one Lua universe |
//! | `native` | The interface of functions that are written in Rust |
//! | `exec` | The meaning of instructions, calls, errors and coroutines |
//! | `library` | The standard library |
//! | `jit` | Lua as a guest of the tracer |
//! | `interpreter` | The loop that runs instructions and compiled code, and serves requests |
//! | `api` | The embedding API |

#![warn(missing_docs)]

mod api;
#[allow(missing_docs)]
mod builtin;
#[allow(missing_docs)]
mod error;
#[allow(missing_docs)]
mod exec;
mod interpreter;
mod jit;
#[allow(missing_docs)]
mod library;
#[allow(missing_docs)]
mod native;
mod pattern;
mod spare_stack;
#[allow(missing_docs)]
mod text;
#[allow(missing_docs)]
mod vm;

pub use api::*;
