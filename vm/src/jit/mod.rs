//! The JIT.

mod options;
mod stats;

pub use options::{Dumps, JitMode, JitOptions};
pub use stats::Stats;

use crate::heap::{Gc, Marker};
use crate::object::{Chunk, Proto, Table};
use crate::vm::Vm;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UnitId(u32);
#[derive(Default)]
pub struct ProtoProfile;
pub struct Jit {
    options: JitOptions,
}

impl Jit {
    pub fn new(options: JitOptions) -> Jit {
        Jit { options }
    }
    pub fn stats(&self) -> Stats {
        Stats::default()
    }
    pub fn is_recording(&self) -> bool {
        false
    }
    pub fn collects_at_every_poll(&self) -> bool {
        self.options.stress_collector
    }
    pub fn show_bytecode(&self, function: &moonwake_syntax::Function, chunk: &Chunk) {
        if self.options.dumps.bytecode && !chunk.is_library {
            eprintln!("{}", function.listing());
        }
    }
}

impl Vm {
    pub fn reach_anchor(&mut self, proto: Gc<Proto>, pc: u32) -> crate::error::Result<()> {
        if !self.jit.options.stress_collector && !proto.chunk.is_library {
            proto.code[pc as usize].cache.set(i64::MAX);
        }
        Ok(())
    }
    pub fn record_step(&mut self) {}
    pub fn stop_recording(&mut self) {}
    pub fn stop_recording_unless_traced(&mut self) {}
    pub fn resume_recording(&mut self) {}
    pub fn invalidate_all_units(&mut self) {}
    pub fn distrust_constant_cells(&mut self) {}
    pub fn note_collections_are_observed(&mut self) {
        self.heap.pace.observed = true;
    }
    pub fn discard_units_of_dead_objects(&mut self, _: &mut Marker) {}
    pub fn stop_assuming_weak(&mut self, _: Gc<Table>) {}
}
