//! Lua's values and objects, and a generational, incremental collector that never moves them.
//!
//! This crate knows neither the interpreter nor the JIT. What those keep with an object is opaque
//! here, and whoever assumes something of a table is only a [`Watcher`].
//!
//! Invariant: objects die only in [`collect`] and with their heap. Both that and
//! [`Heap::new`] are `unsafe`, and their callers promise that no [`Gc`] is used after its object's
//! death. An allocation merely asks for a collection, so a `Gc` can be copied and followed freely.
//!
//! It is internal to Moonwake, and any release may change it. Depend on `moonwake` instead.

mod collector;
mod gc;
mod heap;
pub mod layout;
mod memory;
mod object;
mod value;

pub use self::collector::{Marker, Mutator, Object, collect};
pub use self::gc::{Class, Gc, Header};
pub use self::heap::{Heap, interrupt};
pub use self::memory::{Charge, List, Map, Meter, OutOfMemory, allocation_cost};
pub use self::object::*;
pub use self::value::{Tag, Value};
