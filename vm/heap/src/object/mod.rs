//! The objects that live on the heap, and their layouts, which compiled code shares.

mod array;
mod function;
mod hash;
mod intern;
mod items;
mod lookup;
mod parked;
mod proto;
mod rehash;
mod run;
mod shape;
mod stack;
mod string;
mod table;
mod thread;
mod traverse;
mod userdata;
mod watch;

pub use array::Array;
pub use function::{Closure, Native, VarCell};
pub use hash::HashPart;
pub(crate) use intern::Strings;
pub use items::Window;
pub(crate) use lookup::Lookups;
pub use parked::Parked;
pub use proto::{Catch, Chunk, Interpreter, Lowered, Lowering, Proto, Role};
pub use run::{ALWAYS_DENSE, Run};
pub(crate) use shape::Shapes;
pub use shape::{Event, Location, Meta, Shape};
pub use stack::{Frame, Stack, Want};
pub use string::Str;
pub use table::{Table, TableSite, Unstored, flag};
pub use thread::{Extension, Hook, Resumer, Status, Thread};
pub use userdata::Userdata;
pub use watch::{Change, Watcher};
