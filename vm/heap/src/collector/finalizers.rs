//! The objects that have a finalizer, and those whose finalizer is due.
//!
//! Invariant: an object with the flag [`Header::FINALIZABLE`] is in one of the lists, once.

use super::{Marker, shrink};
use crate::gc::{Gc, Header};
use crate::heap::Heap;
use crate::memory::{List, Meter};
use crate::value::Value;

pub(super) struct Finalizers {
    /// In the order in which they got their finalizer. The first `old` of them are old.
    waiting: List<Value>,
    old: usize,
    /// The next one is last.
    due: List<Value>,
}

impl Finalizers {
    pub fn new(meter: &Meter) -> Finalizers {
        Finalizers { waiting: meter.list(), old: 0, due: meter.list() }
    }

    pub fn bytes(&self) -> usize {
        2 * size_of_val(&self.waiting[..]) + size_of_val(&self.due[..])
    }

    /// Marks the objects whose finalizers are still due from earlier collections.
    pub fn trace(&self, marker: &mut Marker) {
        marker.values(self.due.iter().copied());
    }

    /// Makes the finalizers of the unmarked young objects due, and marks those objects.
    pub fn queue_young(&mut self, marker: &mut Marker) {
        let (earlier, mut kept) = (self.due.len(), self.old);
        for index in self.old..self.waiting.len() {
            let value = self.waiting[index];
            if marker.survives(value) {
                self.waiting[kept] = value;
                kept += 1;
            } else {
                self.due.push(value);
            }
        }
        self.waiting.truncate(kept);
        self.old = kept;
        marker.values(self.due[earlier..].iter().copied());
        self.due.rotate_left(earlier);
    }

    /// The same for objects of any age.
    pub fn queue_all(&mut self, marker: &mut Marker) {
        self.old = 0;
        self.queue_young(marker);
        [&mut self.waiting, &mut self.due].into_iter().for_each(shrink);
    }
}

impl Heap {
    /// Arranges for the finalizer of a table or a userdata to run once it is unreachable.
    pub fn add_finalizer(&mut self, value: Value) {
        let object = value.as_table().map(Gc::erase).or(value.as_userdata().map(Gc::erase));
        if let Some(object) = object.filter(|object| !object.has_flag(Header::FINALIZABLE)) {
            object.set_flag(Header::FINALIZABLE, true);
            self.collector.finalizers.waiting.push(value);
        }
    }

    /// Makes every finalizer due, as when the VM closes.
    pub fn finalize_all(&mut self) {
        let Finalizers { waiting, old, due } = &mut self.collector.finalizers;
        let earlier = due.len();
        due.append(waiting);
        due.rotate_left(earlier);
        *old = 0;
    }

    pub fn has_due_finalizers(&self) -> bool {
        !self.collector.finalizers.due.is_empty()
    }

    /// The next object whose finalizer is to run. It may be given another.
    pub fn next_to_finalize(&mut self) -> Option<Value> {
        let value = self.collector.finalizers.due.pop()?;
        value.as_object().inspect(|object| object.set_flag(Header::FINALIZABLE, false));
        Some(value)
    }
}
