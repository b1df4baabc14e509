//! Checks the collector's invariants while it is stressed, and so finds a missing write barrier
//! before the freed object is used.

use super::{Marker, Phase};
use crate::gc::{Gc, Header};
use crate::heap::Heap;
use crate::memory::Bitmap;

impl Heap {
    /// After a minor collection, old objects refer only to old ones. A large heap is checked less
    /// often, so that the checks take time in proportion to the run.
    pub(super) fn verify_old_objects(&mut self) {
        let is_swept = matches!(self.collector.phase, Phase::Idle | Phase::Marking(_));
        if self.pace.is_stressed() && is_swept && self.may_afford_check() {
            self.verify(Bitmap::Old, "young");
        }
    }

    /// After marking in slices, reached objects refer only to reached ones.
    pub(super) fn verify_reached_objects(&mut self) {
        if self.pace.is_stressed() {
            self.verify(Bitmap::Reached, "unreached");
        }
    }

    fn verify(&mut self, bitmap: Bitmap, adjective: &str) {
        let mut marker = Marker::checking(&self.meter, bitmap);
        for address in self.space.old_objects().into_iter().filter(|&object| bitmap.has(object)) {
            // SAFETY: an old object is intact until it is swept.
            let object = unsafe { Gc::<Header>::from_address(address) };
            assert!(
                !marker.finds_unmarked(object),
                "a write barrier is missing: an object of class {:?} holds one that is {adjective}",
                object.class(),
            );
        }
    }
}
