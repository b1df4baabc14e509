//! Collections, and the objects that need attention between them.
//!
//! A minor collection marks from the roots and the remembered objects, stops at old objects, and
//! treats every reference as strong. A major one clears all marks first, and is the only kind that
//! clears weak entries or frees shapes. Both find finalizers due.
//!
//! A collection is [`Heap::start_collection`], the marking of the roots, [`Heap::mark_reachable`]
//! and [`Heap::finish_collection`]. The program does not run in between.

mod marker;
mod pace;
mod weak;

pub use self::marker::{Marker, Object};
pub(crate) use self::pace::Pace;
use self::weak::survives;
use crate::gc::{Gc, Header};
use crate::heap::{Heap, interrupt};
use crate::memory::{List, Meter};
use crate::object::{Event, Proto, Shapes};
use crate::value::Value;

/// What the collector keeps between collections.
pub(crate) struct Collector {
    /// Old objects that have been written to.
    remembered: List<Gc<Header>>,
    /// Objects that the next minor collection keeps, since only a major one may free them.
    tenured: List<Gc<Header>>,
    /// Objects that own memory outside the heap. The first `old_owners` of them are old.
    owners: List<Gc<Header>>,
    old_owners: usize,
    /// Objects with a finalizer, in the order in which they got it. The first `old_finalizable`
    /// of them are old.
    finalizable: List<Value>,
    old_finalizable: usize,
    /// Objects whose finalizer is due, the next one last.
    due: List<Value>,
}

impl Collector {
    pub fn new(meter: &Meter) -> Collector {
        Collector {
            remembered: meter.list(),
            tenured: meter.list(),
            owners: meter.list(),
            old_owners: 0,
            finalizable: meter.list(),
            old_finalizable: 0,
            due: meter.list(),
        }
    }

    pub fn add_owner(&mut self, object: Gc<Header>) {
        self.owners.push(object);
    }

    /// The bytes of the lists that grow without a way to fail.
    pub fn list_bytes(&self) -> usize {
        2 * size_of_val(&self.finalizable[..])
            + size_of_val(&self.due[..])
            + size_of_val(&self.owners[..])
    }

    /// Makes the finalizers of the unmarked objects due, and marks those objects.
    fn queue_finalizers(&mut self, marker: &mut Marker) {
        let (waiting, mut kept) = (self.due.len(), self.old_finalizable);
        for index in self.old_finalizable..self.finalizable.len() {
            let value = self.finalizable[index];
            if survives(value) {
                self.finalizable[kept] = value;
                kept += 1;
            } else {
                self.due.push(value);
            }
        }
        self.finalizable.truncate(kept);
        self.old_finalizable = kept;
        marker.values(self.due[waiting..].iter().copied());
        self.due.rotate_left(waiting);
    }

    fn release_owners(&mut self, shapes: &mut Shapes, is_major: bool) {
        let mut kept = self.old_owners;
        for index in self.old_owners..self.owners.len() {
            let object = self.owners[index];
            if !Marker::is_marked(object) {
                if let Object::Shape(shape) = object.classify() {
                    shapes.refund(shape);
                }
                // SAFETY: it is unreachable, and leaves the list.
                unsafe { drop_owner(object) };
                continue;
            }
            if is_major && let Object::Shape(shape) = object.classify() {
                shape.forget_dead_transitions();
            }
            self.owners[kept] = object;
            kept += 1;
        }
        self.owners.truncate(kept);
        self.old_owners = kept;
    }

    /// Lets go of the room that a past peak needed.
    fn shrink(&mut self) {
        fn shrink<T>(list: &mut List<T>) {
            list.shrink_to(2 * list.len().max(1024));
        }
        [&mut self.remembered, &mut self.tenured, &mut self.owners].into_iter().for_each(shrink);
        [&mut self.finalizable, &mut self.due].into_iter().for_each(shrink);
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        // SAFETY: the heap is being dropped, so nothing uses its objects again.
        self.owners.iter().for_each(|&object| unsafe { drop_owner(object) });
    }
}

/// Releases what an object owns outside the heap.
///
/// # Safety
/// The object must not be used again.
unsafe fn drop_owner(object: Gc<Header>) {
    // SAFETY: the caller's promise.
    unsafe {
        match object.classify() {
            Object::Userdata(userdata) => userdata.release(),
            Object::Thread(thread) => thread.0.drop_in_place(),
            Object::Proto(proto) => proto.0.drop_in_place(),
            Object::Shape(shape) => shape.0.drop_in_place(),
            _ => {}
        }
    }
}

/// The bulk of what an object owns outside the heap.
fn owned_bytes(object: Gc<Header>) -> usize {
    match object.classify() {
        Object::Thread(thread) => thread.stack.borrow().bytes(),
        Object::Proto(proto) => proto.owned_bytes(),
        Object::Userdata(userdata) => userdata.owned_bytes(),
        _ => 0,
    }
}

impl Heap {
    /// The slow path of the write barrier.
    #[cold]
    #[inline(never)]
    pub fn remember(&mut self, object: Gc<Header>) {
        object.barrier.set(false);
        self.collector.remembered.push(object);
    }

    /// Keeps `object` at least until a major collection, which is when weak caches are cleaned.
    pub fn tenure<T>(&mut self, object: Gc<T>) {
        self.collector.tenured.push(object.erase());
    }

    /// Arranges for the finalizer of a table or a userdata to run once it is unreachable.
    pub fn add_finalizer(&mut self, value: Value) {
        let object = value.as_table().map(Gc::erase).or(value.as_userdata().map(Gc::erase));
        if let Some(object) = object.filter(|object| !object.has_flag(Header::FINALIZABLE)) {
            object.set_flag(Header::FINALIZABLE, true);
            self.collector.finalizable.push(value);
        }
    }

    /// Makes every finalizer due, as when the VM closes.
    pub fn finalize_all(&mut self) {
        let Collector { finalizable, old_finalizable, due, .. } = &mut self.collector;
        let waiting = due.len();
        due.append(finalizable);
        due.rotate_left(waiting);
        *old_finalizable = 0;
    }

    pub fn has_due_finalizers(&self) -> bool {
        !self.collector.due.is_empty()
    }

    /// The next object whose finalizer is to run. It may be given another.
    pub fn next_to_finalize(&mut self) -> Option<Value> {
        let value = self.collector.due.pop()?;
        value.as_object().inspect(|object| object.set_flag(Header::FINALIZABLE, false));
        Some(value)
    }

    /// Marks the heap's own roots. The caller marks the others with the result.
    pub fn start_collection(&mut self, force_major: bool) -> Marker {
        let is_major = force_major || self.is_major_due();
        let mut marker = Marker::new(&self.meter, is_major.then(|| self.event_name(Event::Mode)));
        let collector = &mut self.collector;
        if is_major {
            self.space.clear_marks();
            collector.remembered.clear();
            collector.tenured.clear();
            (collector.old_owners, collector.old_finalizable) = (0, 0);
        }
        collector.remembered.drain(..).for_each(|object| marker.rescan(object));
        collector.tenured.drain(..).for_each(|object| marker.object(object));
        marker.values(collector.due.iter().copied());
        marker.optional(self.empty_array);
        self.changes.iter().for_each(|(_, change)| change.trace(&mut marker));
        self.strings.trace(&mut marker);
        self.shapes.trace(&mut marker);
        marker
    }

    /// Marks all that the roots lead to, clears weak entries, and finds the finalizers that are due.
    pub fn mark_reachable(&mut self, marker: &mut Marker) {
        marker.converge();
        let is_dead = |&value: &Value| !survives(value);
        let may_keep_garbage = marker.is_major()
            && (marker.has_deferred_keys() || self.collector.finalizable.iter().any(is_dead));
        let reachable = may_keep_garbage.then(|| self.marked_bytes());
        marker.mark_deferred_keys();
        marker.clear_weak_values();
        self.collector.queue_finalizers(marker);
        marker.mark_deferred_keys();
        marker.clear_weak_values();
        marker.clear_weak_keys();
        if marker.is_major() {
            self.pace.set_doomed(reachable.map_or(0, |reachable| self.marked_bytes() - reachable));
        }
        if self.has_due_finalizers() {
            self.request(interrupt::FINALIZE);
        }
        // The collector changes weak tables without telling their watchers.
        for table in marker.weak_tables().filter(|table| table.shape().is_own) {
            table.shape().break_watches(self);
        }
    }

    fn marked_bytes(&self) -> usize {
        let owners = self.collector.owners.iter().filter(|&&object| Marker::is_marked(object));
        self.space.marked_bytes() + owners.map(|&object| owned_bytes(object)).sum::<usize>()
    }

    /// The prototypes that a collection has marked so far, for caches that name unmarked objects.
    pub fn marked_prototypes(&self) -> impl Iterator<Item = Gc<Proto>> {
        let owners = self.collector.owners.iter().filter(|&&object| Marker::is_marked(object));
        owners.filter_map(|object| match object.classify() {
            Object::Proto(proto) => Some(proto),
            _ => None,
        })
    }

    /// Frees every object that `marker` has not reached.
    ///
    /// # Safety
    /// Every object that is used from now on must be reachable from one that was given to
    /// `marker`, and every store of a reference must have passed [`Heap::barrier`].
    pub unsafe fn finish_collection(&mut self, mut marker: Marker) {
        marker.drain();
        let (is_major, work) = (marker.is_major(), marker.work());
        let oversized = std::mem::replace(&mut marker.oversized, self.meter.list());
        drop(marker);
        self.lookups.clear();
        self.strings.sweep(is_major);
        self.collector.release_owners(&mut self.shapes, is_major);
        if is_major {
            self.collector.shrink();
        }
        self.space.sweep(&mut self.context.bump);
        self.set_pace(is_major, work);
        oversized.into_iter().for_each(|table| table.shrink(self));
        self.take_request(interrupt::COLLECT);
    }
}
