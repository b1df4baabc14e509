//! Where memory comes from: pages and cells for objects, and counted containers for the rest.

mod bitmap;
mod block;
mod huge;
mod memcheck;
mod meter;
mod pages;
mod prefetch;
mod space;

pub(crate) use self::bitmap::Bitmap;
pub(crate) use self::block::LARGEST_CELL;
pub use self::meter::{Charge, List, Map, Meter, allocation_cost};
pub(crate) use self::pages::{discard, system_can_spare};
pub(crate) use self::prefetch::{CACHE_LINE, FETCHED_TOGETHER, prefetch};
pub(crate) use self::space::{Space, may_be_large};

/// An allocation would have passed the limit, or the system refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;
