//! Userdata: a Rust value with a metatable.

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};

use super::Table;
use crate::collector::Marker;
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::{Charge, allocation_cost};

#[repr(C)]
#[expect(clippy::disallowed_types, reason = "`charge` counts the box")]
pub struct Userdata {
    header: Header,
    pub metatable: Cell<Option<Gc<Table>>>,
    /// Counts its value, and what that is said to own.
    charge: Charge,
    /// It must not hold references to the heap: the collector cannot see them.
    data: RefCell<Box<dyn Any>>,
}

impl Userdata {
    /// The Rust value, if it is a `T` and nobody else is using it.
    pub fn borrow_mut<T: Any>(&self) -> Option<RefMut<'_, T>> {
        RefMut::filter_map(self.data.try_borrow_mut().ok()?, |data| data.downcast_mut()).ok()
    }

    pub(crate) fn owned_bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub(crate) fn trace(&self, marker: &mut Marker) {
        marker.optional(self.metatable.get());
    }
}

impl Gc<Userdata> {
    /// Says how many bytes its value takes, with all that this owns and no meter counts.
    pub fn set_external_size(self, heap: &mut Heap, bytes: usize) {
        self.charge.set(bytes);
        heap.notice_growth();
    }
}

impl Heap {
    /// The value is dropped when the userdata is collected, or with the heap.
    #[expect(clippy::disallowed_types, reason = "`charge` counts the box")]
    pub fn new_userdata<T: Any>(&mut self, data: T, metatable: Option<Gc<Table>>) -> Gc<Userdata> {
        let userdata = Userdata {
            header: Header::new(Class::Userdata, 0),
            metatable: Cell::new(metatable),
            charge: self.meter.charge(allocation_cost(size_of::<T>())),
            data: RefCell::new(Box::new(data)),
        };
        self.allocate_owner(userdata)
    }
}
