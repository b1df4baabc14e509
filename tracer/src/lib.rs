//! A tracing JIT for any interpreter.
//!
//! An interpreter implements [`Guest`], and owns a [`Tracer`]. It tells the tracer three things:
//!
//! | When | It calls |
//! |---|---|
//! | It comes to a loop's header or a function's entry | [`Tracer::reach`], and [`Tracer::run`] if that gives code |
//! | It is about to run an instruction, while [`Tracer::is_recording`] | [`Tracer::record`] |
//! | Something changes that a trace may have assumed | [`Tracer::invalidate`] |
//!
//! The tracer finds the hot *anchors*, and gives each a [`Unit`]. It has the guest describe one
//! instruction at a time to a [`Builder`], stores the traces, joins them into a region, and
//! compiles that on a thread of its own. `docs/guest.md` walks through a small guest.
//!
//! Invariant: installed code is right for as long as its unit exists. Whatever breaks one of its
//! assumptions sets the interrupt flag, and no compiled code starts before the unit is gone.
//!
//! This crate knows no guest language and no heap.

#![warn(missing_docs)]

mod assemble;
#[doc(hidden)]
pub mod background;
mod builder;
mod cell;
mod census;
mod compile;
mod cycles;
mod descriptors;
mod garbage;
mod greens;
mod guest;
mod heat;
mod interrupt;
mod links;
mod memory;
mod native_stack;
mod nesting;
mod observer;
mod options;
mod policy;
mod recording;
mod speculation;
mod stats;
mod stress;
mod thread;
mod tracer;
mod unit;
mod word;

pub use builder::{Attempt, Builder, Check, Sequel, Untraceable};
pub use cell::{JitCell, UnitKind};
pub use guest::{
    Assumption, CallKey, CallProgress, CallResults, Failure, Frame, Guest, Location, Upcoming,
};
pub use memory::Charge;
pub use moonwake_report::{Aspect, Cause, File, Obstacle, Profile, Selection, Setback};
pub use observer::{Phase, Sources, Watch};
pub use options::{Dumps, JitMode, JitOptions};
pub use policy::Tier;
pub use stats::Stats;
pub use tracer::{AtPlace, Departure, Entry, Errand, Families, Places, Tracer};
pub use unit::{ExitId, ExitKind, PositionId, State, Unit, UnitId};
pub use word::Word;
