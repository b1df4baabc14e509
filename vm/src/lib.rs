//! The Lua 5.4 virtual machine: interpreter, library, and the recorder that feeds the JIT.
//!
//! This crate is internal to Moonwake, and any release may change it. Depend on `moonwake` instead.

#![warn(missing_docs)]

mod api;
mod builtin;
mod error;
mod exec;
mod jit;
mod library;
mod native;
mod spare_stack;
mod text;
mod vm;

pub use api::*;
