//! References to objects, and the header that every object starts with.
//!
//! Invariant: a header's class names the type of its object. What a [`Gc`] lends is borrowed from
//! that `Gc`, so no reference outlives the handle that a collection's caller must answer for.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::ptr::NonNull;

/// What kind of object a header starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u16)]
pub enum Class {
    Values,
    Ints,
    Floats,
    Booleans,
    Str,
    Table,
    Hash,
    Closure,
    Cell,
    Native,
    Userdata,
    Thread,
    Proto,
    Shape,
    Chunk,
    /// An array of integers and floats, laid out like one of any values, that may become uniform.
    Mixed,
    Window,
}

impl Class {
    /// The class that an array of this one has when it is copied.
    pub(crate) fn settled(self) -> Class {
        if self == Class::Mixed { Class::Values } else { self }
    }
}

/// The start of every object, as `moonwake_ir` lays it out.
#[repr(C)]
pub struct Header {
    pub(crate) class: Class,
    /// Not zero while stores into it must be reported: see `collector/barrier.rs`.
    pub(crate) barrier: Cell<u8>,
    /// Each class has its own use for these.
    pub(crate) flags: Cell<u8>,
    pub(crate) len: Cell<u32>,
}

impl Header {
    /// On a table or a userdata: its finalizer has yet to run.
    pub(crate) const FINALIZABLE: u8 = 1;

    #[inline(always)]
    pub(crate) fn new(class: Class, len: u32) -> Header {
        Header { class, barrier: Cell::new(0), flags: Cell::new(0), len: Cell::new(len) }
    }

    pub fn class(&self) -> Class {
        self.class
    }

    #[inline]
    pub(crate) fn has_flag(&self, flag: u8) -> bool {
        self.flags.get() & flag != 0
    }

    #[inline]
    pub(crate) fn set_flag(&self, flag: u8, on: bool) {
        self.flags.set(if on { self.flags.get() | flag } else { self.flags.get() & !flag });
    }
}

/// A reference to a heap object. Every `T` is `repr(C)` and starts with a [`Header`].
#[repr(transparent)]
pub struct Gc<T>(pub(crate) NonNull<T>);

impl<T> Gc<T> {
    /// # Safety
    /// `address` must be that of a live `T` on the heap.
    #[inline(always)]
    pub unsafe fn from_address(address: usize) -> Gc<T> {
        // SAFETY: no object lies at address 0.
        Gc(unsafe { NonNull::new_unchecked(address as *mut T) })
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.as_ptr() as usize
    }

    #[inline(always)]
    pub fn erase(self) -> Gc<Header> {
        Gc(self.0.cast())
    }

    /// The items that follow the object's fixed part.
    ///
    /// # Safety
    /// The object must have `count` valid items at `offset`, and must not die while they are used.
    #[inline(always)]
    pub(crate) unsafe fn trailing<'a, Item>(self, offset: usize, count: usize) -> &'a [Item] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().byte_add(offset).cast(), count) }
    }
}

impl<T> Clone for Gc<T> {
    #[inline(always)]
    fn clone(&self) -> Gc<T> {
        *self
    }
}

impl<T> Copy for Gc<T> {}

impl<T> PartialEq for Gc<T> {
    #[inline(always)]
    fn eq(&self, other: &Gc<T>) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Gc<T> {}

impl<T> Hash for Gc<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> Deref for Gc<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: by the crate's invariant, a `Gc` that is in use has a live object.
        unsafe { self.0.as_ref() }
    }
}
