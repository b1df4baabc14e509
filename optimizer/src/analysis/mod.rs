//! What can be read off a graph without running it. Every other layer may use this.

mod effects;
mod families;
mod flow;
mod invariants;
mod summary;
mod uses;

pub use effects::{is_computable, is_number, is_removable, may_touch};
pub use families::{Edges, Families, incoming_edges};
pub use flow::{Assigned, Flow, Loop, OpId};
pub use invariants::{Invariants, is_latch};
pub use summary::Summary;
pub use uses::{Uses, map_parts};
