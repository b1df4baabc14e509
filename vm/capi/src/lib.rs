//! Lua 5.4's C API for Moonwake, so that `require` loads modules that were compiled for Lua 5.4.
//!
//! A host calls [`enable`], and has its linker export the API's symbols, with this in `build.rs`:
//!
//! ```no_run
//! println!("cargo::rustc-link-arg=-rdynamic");
//! ```
//!
//! A program that does not use this crate has none of those symbols. `docs/c-modules.md` is the guide.
//!
//! # How it works
//!
//! C code never calls the interpreter. Each C function runs on a native stack of its own, a *fiber*,
//! and suspends that to ask its caller for a call, a yield or an error. So compiled code can call it
//! directly and leave only when it asks, and an error needs no `longjmp`: the fiber is abandoned.
//!
//! Invariant: no Rust value that has a destructor is alive on a fiber while that is suspended.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | The constants and types of Lua's headers |
//! | `fiber` | Native stacks |
//! | `stack` | The values that C code indexes |
//! | `state` | What a `lua_State` is |
//! | `control` | What C code asks for, from its side |
//! | `activation` | C functions as natives, which serve those requests |
//! | `functions` | The API itself |
//! | `linker` | Opening libraries |

#![warn(missing_docs)]

use moonwake_vm::{Error, Lua, Result};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod abi;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod activation;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod control;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod fiber;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod functions;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod linker;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod stack;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod state;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linker {
    pub fn install(_: &mut moonwake_vm::foreign::Vm) -> Result<(), &'static str> {
        Err("C modules need an x86-64 or aarch64 processor")
    }
}

/// Lets the programs of `lua` load C modules, by `require` and `package.loadlib`.
///
/// It fails with [`Error::Misuse`] for a sandbox, and if the program does not export the API.
///
/// # Safety
/// Lua programs can then run any library that they can name, and can misuse its functions. So
/// they and their modules must be trusted as much as `unsafe` code.
pub unsafe fn enable(lua: &Lua) -> Result<()> {
    moonwake_vm::foreign::with_vm(lua, linker::install)?.map_err(Error::Misuse)
}
