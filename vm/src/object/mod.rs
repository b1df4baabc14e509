//! The objects that live on the heap, and their layouts, which compiled code shares.

mod array;
mod function;
mod hash;
mod parked;
mod shape;
mod string;
mod table;
mod thread;
mod userdata;

pub use array::Array;
pub use function::{Builtin, Catch, Chunk, Closure, Native, Proto, TableSite, VarCell};
pub use hash::HashPart;
pub use parked::Parked;
pub use shape::{Event, Location, Meta, Shape, Shapes};
pub use string::{Str, hash_bytes};
pub use table::{BadKey, Table};
pub use thread::{Frame, Resumer, Stack, Status, Thread, Want};
pub use userdata::Userdata;
