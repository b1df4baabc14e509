//! Lua 5.4 with a tracing JIT, to embed in Rust programs. The API is safe, and close to mlua's.
//!
//! ```
//! use moonwake::{Error, Limit, Lua, Options};
//!
//! let mut options = Options::default();
//! options.sandbox = true;
//! let lua = Lua::with_options(options);
//!
//! let hypot = lua.create_pure_function(|(x, y): (f64, f64)| Ok(x.hypot(y)))?;
//! lua.globals().set("hypot", hypot)?;
//! assert_eq!(lua.load("hypot(3, 4)").eval::<f64>()?, 5.0);
//!
//! lua.set_fuel(Some(1_000_000))?;
//! let endless = lua.load("while true do pcall(function() while true do end end) end");
//! assert_eq!(endless.exec(), Err(Error::Limit(Limit::Fuel)));
//! # Ok::<(), Error>(())
//! ```
//!
//! `docs/embedding.md` is the guide, and says what the sandbox and the limits promise.
//! Programs written against the items on this page keep working in later releases.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

/// Runs the guide's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Guide;

#[cfg(feature = "serde")]
pub mod serde;

pub use moonwake_optimizer::{Options as Passes, Pass};
pub use moonwake_vm::{
    AnyUserData, Borrowed, Bytes, Chunk, Dumps, Error, ExternalError, FromLua, FromLuaMulti,
    Function, Interrupter, IntoLua, IntoLuaMulti, JitMode, JitOptions, Limit, Lua, LuaString,
    Methods, Options, Result, Stats, Step, Table, Thread, ThreadStatus, UserData, Value, Values,
    Variadic,
};
