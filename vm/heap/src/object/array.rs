//! Fixed-size arrays of integers, floats, booleans or any values: the storage behind tables.

use std::cell::Cell;

use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::OutOfMemory;
use crate::value::{Tag, Value};

/// The header's class says what the items are, and its length how many there are.
#[repr(C)]
pub struct Array {
    header: Header,
}

impl Array {
    pub const ITEMS_OFFSET: usize = size_of::<Array>();

    /// An array of booleans packs them into bytes once it outgrows this capacity. In a smaller one,
    /// `false` mostly stands in for an object.
    pub const PACKED_BEYOND: usize = 16;

    /// The class of a new array for values with this tag.
    #[inline(always)]
    pub fn class_for(tag: Tag) -> Class {
        match tag {
            Tag::Int => Class::Ints,
            Tag::Float => Class::Floats,
            _ => Class::Values,
        }
    }

    /// The capacity that follows a full array's.
    #[inline]
    pub fn grown(capacity: usize) -> usize {
        (capacity * 2).max(4)
    }
}

#[inline]
fn item_size(class: Class) -> usize {
    match class {
        Class::Values => size_of::<Value>(),
        Class::Booleans => size_of::<u8>(),
        _ => size_of::<u64>(),
    }
}

impl Gc<Array> {
    #[inline(always)]
    pub fn class(self) -> Class {
        self.header.class
    }

    #[inline(always)]
    pub fn capacity(self) -> usize {
        self.header.len.get() as usize
    }

    /// The items of an array of any values. One of another class has none.
    #[inline(always)]
    pub fn values(&self) -> &[Cell<Value>] {
        let count = if self.class() == Class::Values { self.capacity() } else { 0 };
        // SAFETY: the class says that the items are values. Zeroed memory is nil.
        unsafe { self.trailing(Array::ITEMS_OFFSET, count) }
    }

    /// # Safety
    /// `index` must be below the capacity.
    #[inline(always)]
    unsafe fn item<'a, T>(self, index: usize) -> &'a Cell<T> {
        // SAFETY: the caller's promise. Callers choose `T` by the class.
        unsafe { &self.trailing(Array::ITEMS_OFFSET + index * size_of::<T>(), 1)[0] }
    }

    /// # Safety
    /// `index` must be below the capacity.
    #[inline(always)]
    pub(super) unsafe fn load(self, index: usize) -> Value {
        // SAFETY: the caller's promise.
        unsafe {
            match self.class() {
                Class::Values => self.item::<Value>(index).get(),
                Class::Ints => self.item::<i64>(index).get().into(),
                Class::Floats => self.item::<f64>(index).get().into(),
                _ => (self.item::<u8>(index).get() != 0).into(),
            }
        }
    }

    /// Stores `value` if the array's class can hold it.
    ///
    /// # Safety
    /// `index` must be below the capacity.
    #[inline(always)]
    pub(super) unsafe fn store(self, heap: &mut Heap, index: usize, value: Value) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.class(), value.tag()) {
                (Class::Values, _) => {
                    self.item(index).set(value);
                    heap.barrier_for(self, value);
                }
                (Class::Ints, Tag::Int) | (Class::Floats, Tag::Float) => {
                    self.item(index).set(value.bits());
                }
                (Class::Booleans, Tag::False | Tag::True) => {
                    self.item(index).set(u8::from(value.is_truthy()));
                }
                _ => return false,
            }
        }
        true
    }
}

impl Heap {
    pub(crate) fn new_empty_array(&mut self) -> Gc<Array> {
        self.allocate(Array { header: Header::new(Class::Values, 0) }, 0)
    }

    /// A new array that starts with the first `count` items of `old`. Its class can hold them.
    pub(super) fn copy_array(
        &mut self,
        old: Gc<Array>,
        count: usize,
        class: Class,
        capacity: usize,
    ) -> Result<Gc<Array>, OutOfMemory> {
        assert!(count <= old.capacity() && count <= capacity);
        let copied = if class == old.class() { count } else { 0 };
        let header = Header::new(class, capacity.try_into().or(Err(OutOfMemory))?);
        let [size, filled] = [capacity, copied].map(|items| items * item_size(class));
        // SAFETY: that many items are copied just below.
        let new = unsafe { self.try_allocate(Array { header }, size, filled) }?;
        let items = |array: Gc<Array>| (array.address() + Array::ITEMS_OFFSET) as *mut u8;
        // SAFETY: both arrays have `count` items, and the new one is young.
        unsafe {
            if class == old.class() {
                items(old).copy_to_nonoverlapping(items(new), count * item_size(class));
            } else {
                for index in 0..count {
                    new.store(self, index, old.load(index));
                }
            }
        }
        Ok(new)
    }
}

/// Rearranging. No item is new to the array, so none of this needs a barrier.
impl Gc<Array> {
    /// Gives `rearrange` the first `count` items, which are `T`s.
    fn rearrange<T>(self, count: usize, rearrange: impl FnOnce(&mut [T])) {
        assert!(count <= self.capacity() && size_of::<T>() == item_size(self.class()));
        let first = (self.address() + Array::ITEMS_OFFSET) as *mut T;
        // SAFETY: the items are there, and callers choose `T` by the class. Their closures do not
        // otherwise reach the array.
        rearrange(unsafe { std::slice::from_raw_parts_mut(first, count) });
    }

    /// Copies `count` items from the zero-based index `from` to `to`.
    pub fn copy_within(self, from: usize, to: usize, count: usize) {
        let (end, source) = (from.max(to) + count, from..from + count);
        match self.class() {
            Class::Values => self.rearrange::<Value>(end, |items| items.copy_within(source, to)),
            Class::Booleans => self.rearrange::<u8>(end, |items| items.copy_within(source, to)),
            _ => self.rearrange::<u64>(end, |items| items.copy_within(source, to)),
        }
    }

    /// Sorts the first `count` items by their payloads.
    pub fn sort_by_payload(self, count: usize, order: impl Fn(u64, u64) -> std::cmp::Ordering) {
        match self.class() {
            Class::Values => self.sort_values(count, |a, b| order(a.bits(), b.bits())),
            Class::Booleans => {}
            _ => self.rearrange(count, |items| items.sort_unstable_by(|&a, &b| order(a, b))),
        }
    }

    /// Sorts the first `count` items of an array of any values.
    pub fn sort_values(self, count: usize, order: impl Fn(Value, Value) -> std::cmp::Ordering) {
        self.rearrange(count, |items| items.sort_unstable_by(|&a, &b| order(a, b)));
    }
}
