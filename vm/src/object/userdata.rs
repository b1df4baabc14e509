//! Userdata: a Rust value with a metatable.

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};

use super::Table;
use crate::heap::{Class, Gc, Header, Heap, Marker};

#[repr(C)]
pub struct Userdata {
    header: Header,
    pub metatable: Cell<Option<Gc<Table>>>,
    /// The bytes that its value owns outside the heap.
    pub external_size: Cell<usize>,
    /// It must not hold references to the heap: the collector cannot see them.
    data: RefCell<Box<dyn Any>>,
}

impl Userdata {
    /// The Rust value, if it is a `T` and nobody else is using it.
    pub fn borrow_mut<T: Any>(&self) -> Option<RefMut<'_, T>> {
        RefMut::filter_map(self.data.try_borrow_mut().ok()?, |data| data.downcast_mut()).ok()
    }

    pub fn trace(&self, marker: &mut Marker) {
        marker.optional(self.metatable.get());
    }
}

impl Gc<Userdata> {
    pub fn set_external_size(self, heap: &mut Heap, bytes: usize) {
        heap.charge(bytes.saturating_sub(self.external_size.replace(bytes)));
    }
}

impl Heap {
    /// The value is dropped when the userdata is collected, or with the heap.
    pub fn new_userdata<T: Any>(&mut self, data: T, metatable: Option<Gc<Table>>) -> Gc<Userdata> {
        let userdata = Userdata {
            header: Header::new(Class::Userdata, 0),
            metatable: Cell::new(metatable),
            external_size: Cell::new(size_of::<T>()),
            data: RefCell::new(Box::new(data)),
        };
        self.allocate_owner(userdata, size_of::<T>())
    }
}
