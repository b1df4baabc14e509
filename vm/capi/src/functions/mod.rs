//! The functions of `lua.h`, `lauxlib.h` and `lualib.h`. Lua's manual is their documentation.
//!
//! Invariant: C code keeps to the manual. So a parameter has the Rust type that says what the manual
//! asks of it, and a function needs `unsafe` only where no type can. An index that has no value reads
//! as nil, and a table that is none is an error, although the manual leaves both undefined.

#![allow(non_snake_case)]

mod auxiliary;
mod buffer;
mod calls;
mod checks;
mod debug;
mod format;
mod libraries;
mod load;
mod operators;
mod stack;
mod states;
mod tables;
mod values;

pub use self::debug::prepare_hooks;
pub use self::stack::lua_gettop;
