//! Userdata: a Rust value, or a block of bytes with user values, and a metatable.
//!
//! Invariant: only one that holds a Rust value is among the collector's owners. Only a block has
//! anything after its fixed part: its user values, and then its bytes.

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::Table;
use crate::collector::Marker;
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::{Charge, OutOfMemory, allocation_cost};
use crate::value::Value;

/// A block suits any of C's types, as one from `malloc` does.
const BLOCK_ALIGNMENT: usize = 16;

#[repr(C)]
pub struct Userdata {
    /// Its length is the number of user values.
    header: Header,
    pub metatable: Cell<Option<Gc<Table>>>,
    content: ManuallyDrop<Content>,
}

#[expect(clippy::disallowed_types, reason = "`charge` counts the box")]
enum Content {
    Rust {
        /// Counts the value, and what that is said to own.
        charge: Charge,
        /// It must not hold references to the heap: the collector cannot see them.
        data: RefCell<Box<dyn Any>>,
    },
    Block {
        len: usize,
    },
}

impl Userdata {
    /// A flag: its block starts with C's `luaL_Stream`.
    const STREAM: u8 = 2;

    pub fn is_stream(&self) -> bool {
        self.header.has_flag(Userdata::STREAM)
    }

    pub fn set_stream(&self, is_stream: bool) {
        self.header.set_flag(Userdata::STREAM, is_stream);
    }

    /// The Rust value, if it is a `T` and nobody else is using it.
    pub fn borrow_mut<T: Any>(&self) -> Option<RefMut<'_, T>> {
        let Content::Rust { data, .. } = &*self.content else { return None };
        RefMut::filter_map(data.try_borrow_mut().ok()?, |data| data.downcast_mut()).ok()
    }

    pub(crate) fn owned_bytes(&self) -> usize {
        match &*self.content {
            Content::Rust { charge, .. } => charge.bytes(),
            Content::Block { .. } => 0,
        }
    }
}

impl Gc<Userdata> {
    /// Says how many bytes its Rust value takes, with all that this owns and no meter counts.
    pub fn set_external_size(self, heap: &mut Heap, bytes: usize) {
        if let Content::Rust { charge, .. } = &*self.content {
            charge.set(bytes);
            heap.notice_growth();
        }
    }

    /// Its bytes, unless it holds a Rust value. They stay where they are until it dies.
    #[inline]
    pub fn block(self) -> Option<NonNull<[u8]>> {
        let Content::Block { len } = *self.content else { return None };
        let end_of_values = self.address() + size_of::<Userdata>() + size_of_val(self.values());
        let start = (end_of_values + BLOCK_ALIGNMENT - 1) & !(BLOCK_ALIGNMENT - 1);
        // SAFETY: it lies within an object.
        let start = unsafe { NonNull::new_unchecked(start as *mut u8) };
        Some(NonNull::slice_from_raw_parts(start, len))
    }

    #[inline]
    fn values(&self) -> &[Cell<Value>] {
        // SAFETY: it was allocated with this many, and zero bytes are nil.
        unsafe { self.trailing(size_of::<Userdata>(), self.header.len.get() as usize) }
    }

    /// The user value at a zero-based index, if it has so many.
    #[inline]
    pub fn user_value(self, index: usize) -> Option<Value> {
        self.values().get(index).map(Cell::get)
    }

    /// Stores a user value, and tells whether it has so many.
    #[inline]
    pub fn set_user_value(self, heap: &mut Heap, index: usize, value: Value) -> bool {
        heap.barrier_for(self, value);
        self.values().get(index).map(|slot| slot.set(value)).is_some()
    }

    pub(crate) fn trace(self, marker: &mut Marker) {
        marker.optional(self.metatable.get());
        marker.values(self.values().iter().map(Cell::get));
    }

    /// Drops its Rust value.
    ///
    /// # Safety
    /// It must not be used again.
    pub(crate) unsafe fn release(self) {
        // SAFETY: the caller's promise.
        unsafe { ManuallyDrop::drop(&mut (*self.0.as_ptr()).content) }
    }
}

impl Heap {
    /// The value is dropped when the userdata is collected, or with the heap.
    #[expect(clippy::disallowed_types, reason = "`charge` counts the box")]
    pub fn new_userdata<T: Any>(&mut self, data: T, metatable: Option<Gc<Table>>) -> Gc<Userdata> {
        let charge = self.meter.charge(allocation_cost(size_of::<T>()));
        self.allocate_owner(Userdata {
            header: Header::new(Class::Userdata, 0),
            metatable: Cell::new(metatable),
            content: ManuallyDrop::new(Content::Rust {
                charge,
                data: RefCell::new(Box::new(data)),
            }),
        })
    }

    /// A userdata of `len` zero bytes, with so many user values, which are nil.
    #[inline]
    pub fn new_block(&mut self, len: usize, user_values: u16) -> Result<Gc<Userdata>, OutOfMemory> {
        if len > isize::MAX as usize / 2 {
            return Err(OutOfMemory);
        }
        let userdata = Userdata {
            header: Header::new(Class::Userdata, user_values.into()),
            metatable: Cell::new(None),
            content: ManuallyDrop::new(Content::Block { len }),
        };
        // Objects are aligned to words, so at most one is skipped.
        let trailing = usize::from(user_values) * size_of::<Value>() + BLOCK_ALIGNMENT - 8 + len;
        // SAFETY: no byte is left unzeroed.
        unsafe { self.try_allocate(userdata, trailing, 0) }
    }
}
