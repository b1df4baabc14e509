//! The objects that live on the heap, and their layouts, which compiled code shares.

mod array;
mod function;
mod hash;
mod intern;
mod parked;
mod proto;
mod shape;
mod stack;
mod string;
mod table;
mod thread;
mod userdata;
mod watch;

pub use array::Array;
pub use function::{Closure, Native, VarCell};
pub use hash::HashPart;
pub(crate) use intern::Strings;
pub use parked::Parked;
pub use proto::{Catch, Chunk, Lowered, Lowering, Proto, Role};
pub(crate) use shape::Shapes;
pub use shape::{Event, Location, Meta, Shape};
pub use stack::{Frame, Stack, Want};
pub use string::Str;
pub use table::{Table, TableSite, Unstored};
pub use thread::{Extension, Hook, Resumer, Status, Thread};
pub use userdata::Userdata;
pub use watch::{Change, Watcher};
