//! Compiles graphs to machine code, and runs that code.
//!
//! A guest makes a [`Compiler`] from its [`Runtime`], compiles a graph to [`Code`], and enters it
//! with [`run`]. When a guard fails, [`take_exit`] gives it the frames to go on with.
//!
//! Invariant: code refers to everything outside itself by absolute address, so it needs no
//! relocation and never changes. This crate knows no guest language.

#![warn(missing_docs)]

mod blocks;
mod compiler;
mod context;
mod generator;
mod heap;
mod listing;
mod lower;
mod memory;
mod quick;
mod target;
mod trampolines;

use std::{fmt, io};

pub use compiler::{Code, Compiler, Settings};
pub use context::{Bump, Context, Finisher, MAX_INLINE_SIZE, Runtime, run, take_exit};
pub use listing::{Listing, instructions, listing};
use moonwake_ir::{Slot, VerifyError};
pub use moonwake_resume::{Resumed, ResumedFrame, Slots};
pub use target::Target;

const SLOT_SIZE: i32 = size_of::<Slot>() as i32;
/// Where a slot keeps its payload. Its tag is its first byte.
const PAYLOAD: i32 = std::mem::offset_of!(Slot, bits) as i32;

/// Why there is no code.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// Cranelift cannot generate code for this processor.
    UnsupportedHost(String),
    /// The host refuses memory for code: it has none left, or it allows none to be executable.
    Memory(io::Error),
    /// The graph is not well formed.
    Malformed(VerifyError),
    /// The graph has no resume data.
    Resume(moonwake_resume::Error),
    /// The graph is past a limit of the code generator.
    Codegen(String),
    /// No [`Target`] has this name.
    UnknownTarget(String),
}

impl Error {
    /// Whether the host forbids executable memory, so that no other graph will compile either.
    pub fn is_executable_memory_denied(&self) -> bool {
        matches!(self, Error::Memory(cause) if cause.kind() == io::ErrorKind::PermissionDenied)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::UnsupportedHost(cause) => write!(f, "this host is not supported: {cause}"),
            Error::Memory(cause) => write!(f, "no executable memory: {cause}"),
            Error::Malformed(cause) => write!(f, "malformed trace: {cause}"),
            Error::Resume(cause) => cause.fmt(f),
            Error::Codegen(cause) => write!(f, "cannot generate code: {cause}"),
            Error::UnknownTarget(name) => write!(f, "no target is called '{name}'"),
        }
    }
}

impl std::error::Error for Error {}
