//! The passes. Most are a part of the abstract interpreter's treatment of one kind of operation,
//! so each sees what the others have found. `families`, `dce`, `binding` and `lifetimes` run on its
//! output, and `slots` is part of resume data.

pub mod algebra;
pub mod binding;
pub mod boxes;
pub mod cse;
pub mod dce;
pub mod division;
pub mod families;
pub mod fold;
pub mod guards;
pub mod heap;
pub mod joins;
pub mod lifetimes;
pub mod memo;
pub mod peel;
pub mod ranges;
pub mod signatures;
pub mod stores;
pub mod strengthen;
pub mod strings;
pub mod thread;
pub mod versions;
pub mod virtuals;
