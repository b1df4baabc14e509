//! Collects garbage from the VM's roots, and decides what a lack of memory means.
//!
//! Invariant: collections run only when no compiled frame exists, and when no Rust code holds an
//! object that is not also reachable from the roots.

use moonwake_heap::{OutOfMemory, interrupt};

use crate::error::{Error, Fault, Halt, Limit, Result};
use crate::exec::code_of;
use crate::jit::{Engine, Phase};

/// How many values in transit there stays room for.
const USUAL_RETURNS: usize = 256;

impl Engine {
    /// Collects garbage. The running stack's values from `top` up must be dead.
    pub(super) fn collect_garbage(&mut self, force_major: bool, top: usize) {
        self.jit.observe_phase(Phase::Collector);
        let mut marker = self.heap.start_collection(force_major);
        self.trace_roots(&mut marker, top);
        self.heap.mark_reachable(&mut marker);
        if marker.is_major() {
            self.discard_units_of_dead_objects(&mut marker);
            if marker.weak_tables().next().is_some() {
                self.note_collections_are_observed();
            }
            for proto in self.heap.marked_prototypes() {
                code_of(&proto).iter().for_each(|code| code.forget_dead_shape());
            }
            self.returns.clear();
            self.returns.shrink_to(USUAL_RETURNS);
        }
        // SAFETY: the module's invariant.
        unsafe { self.heap.finish_collection(marker) };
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
