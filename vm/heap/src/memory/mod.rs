//! Where memory comes from: pages and cells for objects, and counted containers for the rest.

mod memcheck;
mod meter;
mod pages;
mod space;

pub use self::meter::{Charge, List, Map, Meter, allocation_cost};
pub(crate) use self::pages::system_can_spare;
pub(crate) use self::space::{LARGEST_CELL, Space, is_marked, mark, may_be_large};

/// An allocation would have passed the limit, or the system refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;
