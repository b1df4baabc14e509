//! Collects garbage from the VM's roots, and decides what a lack of memory means.
//!
//! Invariant: collections run only when no compiled frame exists, and when no Rust code holds an
//! object that is not also reachable from the roots.

use moonwake_heap::{Heap, Marker, Mutator, OutOfMemory, Proto, interrupt};

use crate::error::{Error, Fault, Halt, Limit, Result};
use crate::exec::code_of;
use crate::jit::{Engine, Phase};

/// How many values in transit there stays room for.
const USUAL_RETURNS: usize = 256;

/// An engine while it collects. The running stack's values from `top` up are dead.
struct Paused<'a> {
    engine: &'a mut Engine,
    top: usize,
}

impl Mutator for Paused<'_> {
    fn heap(&mut self) -> &mut Heap {
        &mut self.engine.heap
    }

    fn trace_roots(&mut self, marker: &mut Marker) {
        self.engine.trace_roots(marker, self.top);
    }

    fn settle_weak_references(&mut self, marker: &mut Marker) {
        self.engine.discard_units_of_dead_objects(marker);
        if marker.weak_tables().next().is_some() {
            self.engine.note_collections_are_observed();
        }
        let ballast = self.engine.jit.held_bytes();
        self.engine.heap.set_ballast(ballast);
        self.engine.heap.context.shrink();
        self.engine.returns.clear();
        self.engine.returns.shrink_to(USUAL_RETURNS);
    }

    fn forget_dead_shapes(proto: &Proto) {
        code_of(proto).iter().for_each(|code| code.forget_dead_shape());
    }
}

impl Engine {
    /// Collects as much as is due, or all garbage. The running stack's values from `top` up must be
    /// dead.
    pub(super) fn collect_garbage(&mut self, is_full: bool, top: usize) {
        self.jit.observe_phase(Phase::Collector);
        // SAFETY: the module's invariant.
        unsafe { moonwake_heap::collect(&mut Paused { engine: self, top }, is_full) };
        self.finish_jit_collection();
    }

    /// Collects if that has been asked for, and fails if too much is left.
    pub(super) fn serve_collection(&mut self, top: usize) -> Result<()> {
        let is_refused = self.heap.take_request(interrupt::OUT_OF_MEMORY);
        if is_refused || self.heap.take_request(interrupt::COLLECT) {
            let stack = self.stack.bytes();
            let is_exhausted = is_refused || self.heap.is_exhausted(stack);
            self.collect_garbage(is_exhausted, top);
            let is_short = |vm: &Engine| {
                is_exhausted && vm.heap.is_exhausted(stack) || vm.heap.keeps_too_much()
            };
            if is_short(self) && self.release_jit_memory() {
                self.collect_garbage(true, top);
            }
            if is_short(self) {
                return Err(OutOfMemory.into());
            }
        }
        Ok(())
    }

    /// What becomes of [`Fault::OutOfMemory`].
    pub(super) fn memory_error(&mut self) -> Error {
        self.heap.request(interrupt::COLLECT);
        match self.heap.limit() {
            Some(_) => Halt::Limit(Limit::Memory).into(),
            None => Fault::Handled(self.memory_message.into()).into(),
        }
    }
}
