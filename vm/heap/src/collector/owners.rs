//! The objects that own memory outside the heap, and so must be dropped when they die.
//!
//! Invariant: each is in one list until it has been dropped, which happens before its cell is free.

use super::{Marker, Object, shrink};
use crate::gc::{Gc, Header};
use crate::heap::Heap;
use crate::memory::{Bitmap, List, Meter};
use crate::object::{Proto, Shape, Shapes};

/// What a drop costs, in the marker's units of work.
const DROP_WORK: usize = 32;

pub(super) struct Owners {
    young: List<Gc<Header>>,
    old: List<Gc<Header>>,
    /// Those that the major collection in progress has yet to look at.
    unswept: List<Gc<Header>>,
    /// Only a major collection frees these.
    shapes: List<Gc<Shape>>,
    have_shapes_died: bool,
}

impl Owners {
    pub fn new(meter: &Meter) -> Owners {
        let [young, old, unswept] = [(); 3].map(|()| meter.list());
        Owners { young, old, unswept, shapes: meter.list(), have_shapes_died: false }
    }

    pub fn add(&mut self, object: Gc<Header>) {
        match object.classify() {
            Object::Shape(shape) => self.shapes.push(shape),
            _ => self.young.push(object),
        }
    }

    pub fn bytes(&self) -> usize {
        2 * (self.young.len() + self.old.len() + self.shapes.len()) * size_of::<usize>()
    }

    /// Drops the young ones that have not become old.
    ///
    /// # Safety
    /// They must not be used again.
    pub unsafe fn sweep_young(&mut self) {
        for object in self.young.drain(..) {
            match Bitmap::Old.has(object.address()) {
                true => self.old.push(object),
                // SAFETY: the caller's promise.
                false => unsafe { drop_owner(object) },
            }
        }
    }

    /// Ends the marking of a major collection. Shapes go at once, since the program could otherwise
    /// follow a transition to a dead one.
    ///
    /// # Safety
    /// The objects that were not reached must not be used again.
    pub unsafe fn start_sweep(&mut self, budgets: &mut Shapes) {
        std::mem::swap(&mut self.old, &mut self.unswept);
        self.unswept.append(&mut self.young);
        let count = self.shapes.len();
        self.shapes.retain(|&shape| {
            let is_live = Marker::is_marked(shape);
            if !is_live {
                budgets.refund(shape);
                // SAFETY: the caller's promise.
                unsafe { drop_owner(shape.erase()) };
            }
            is_live
        });
        self.have_shapes_died = self.shapes.len() < count;
        if self.have_shapes_died {
            self.shapes.iter().for_each(|shape| shape.forget_dead_transitions());
        }
    }

    /// Drops those that were not reached, and tells whether `budget` was enough for all.
    ///
    /// # Safety
    /// They must not be used again.
    pub unsafe fn sweep(&mut self, budget: &mut usize, forget_dead_shapes: fn(&Proto)) -> bool {
        while *budget > 0 {
            let Some(object) = self.unswept.pop() else {
                [&mut self.young, &mut self.old, &mut self.unswept].into_iter().for_each(shrink);
                shrink(&mut self.shapes);
                return true;
            };
            let mut work = 1;
            if Marker::is_marked(object) {
                self.old.push(object);
                if self.have_shapes_died
                    && let Object::Proto(proto) = object.classify()
                {
                    forget_dead_shapes(&proto);
                    work += proto.code.len();
                }
            } else {
                // SAFETY: the caller's promise.
                unsafe { drop_owner(object) };
                work = DROP_WORK;
            }
            *budget = budget.saturating_sub(work);
        }
        false
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        let others = self.young.iter().chain(&self.old).chain(&self.unswept).copied();
        for object in others.chain(self.shapes.iter().map(|shape| shape.erase())) {
            // SAFETY: the heap is being dropped, so nothing uses its objects again.
            unsafe { drop_owner(object) };
        }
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

impl Heap {
    /// The prototypes that no collection has found dead.
    pub fn prototypes(&self) -> impl Iterator<Item = Gc<Proto>> {
        let Owners { young, old, unswept, .. } = &self.collector.owners;
        let reached = unswept.iter().filter(|&&object| Marker::is_marked(object));
        young.iter().chain(old).chain(reached).filter_map(|object| match object.classify() {
            Object::Proto(proto) => Some(proto),
            _ => None,
        })
    }
}
