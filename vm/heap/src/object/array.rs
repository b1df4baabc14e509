//! Fixed-size arrays of integers, floats, booleans or any values: the storage behind tables.

use std::cell::Cell;
use std::ops::Range;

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

    /// A flag: it stands for an array that was uniform in one kind and then in another. The next
    /// such change makes it one of any values, for good.
    const CHANGED_KIND: u8 = 1;

    /// The class of a new array for values with this tag.
    #[inline(always)]
    pub fn class_for(tag: Tag) -> Class {
        match tag {
            Tag::Int => Class::Ints,
            Tag::Float => Class::Floats,
            _ => Class::Values,
        }
    }

    /// The class that holds such values in the least room. Only a long array packs booleans, since
    /// in a short one `false` mostly stands in for an object.
    #[inline(always)]
    pub(super) fn narrowest_class(tag: Tag) -> Class {
        if tag.is_boolean() { Class::Booleans } else { Array::class_for(tag) }
    }

    /// The capacity that follows a full array's.
    #[inline]
    pub fn grown(capacity: usize) -> usize {
        (capacity * 2).max(4)
    }
}

/// Follows the items of a [`Class::Mixed`] array.
#[derive(Clone, Copy)]
struct Probation {
    ints: usize,
    /// After this many more stores, the array is taken to be mixed for good.
    stores_left: usize,
}

#[inline]
fn item_size(class: Class) -> usize {
    match class {
        Class::Values | Class::Mixed => size_of::<Value>(),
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
        let count = if self.class().settled() == Class::Values { self.capacity() } else { 0 };
        // SAFETY: the class says that the items are values. Zeroed memory is nil.
        unsafe { self.trailing(Array::ITEMS_OFFSET, count) }
    }

    pub(super) fn has_changed_kind(self) -> bool {
        self.header.has_flag(Array::CHANGED_KIND)
    }

    #[inline(always)]
    pub fn can_hold(self, value: Value) -> bool {
        self.class() == Class::Values || self.class() == Array::narrowest_class(value.tag())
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
            let class = self.class();
            if class == Class::Values {
                self.item::<Value>(index).get()
            } else if matches!(class, Class::Ints | Class::Floats) {
                let tag = if class == Class::Ints { Tag::Int } else { Tag::Float };
                Value::from_parts(tag, self.item::<u64>(index).get())
            } else if class == Class::Booleans {
                (self.item::<u8>(index).get() != 0).into()
            } else {
                self.item::<Value>(index).get()
            }
        }
    }

    /// Like `store`, unless the old value or the new one is nil.
    ///
    /// # Safety
    /// `index` must be below the capacity.
    #[inline(always)]
    pub(super) unsafe fn replace(self, heap: &mut Heap, index: usize, value: Value) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            let is_hole = self.class() == Class::Values
                && (value.is_nil() || self.item::<Value>(index).get().is_nil());
            !is_hole && self.store(heap, index, value)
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
                    if value.is_collectable() {
                        heap.barrier_at(self, self.item(index));
                    }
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

/// Arrays of [`Class::Mixed`].
impl Gc<Array> {
    fn probation(&self) -> &Cell<Probation> {
        assert!(self.class() == Class::Mixed);
        // SAFETY: `copy_array` has left room for it.
        unsafe { &self.trailing(Array::ITEMS_OFFSET + self.capacity() * size_of::<Value>(), 1)[0] }
    }

    pub(super) fn start_probation(self, ints: usize, count: usize) {
        self.probation().set(Probation { ints, stores_left: 2 * count });
    }

    /// Stores a number among the `count` that it has. Gives the class that it should have from now
    /// on, if the probation is over.
    #[inline]
    pub(super) fn store_on_probation(
        self,
        index: usize,
        value: Value,
        count: usize,
    ) -> Option<Class> {
        let Probation { ints, stores_left } = self.probation().get();
        let [old, new] = [self.values()[index].replace(value), value].map(|v| v.tag() == Tag::Int);
        let ints = (ints + usize::from(new)).saturating_sub(old.into());
        self.probation().set(Probation { ints, stores_left: stores_left.saturating_sub(1) });
        if ints == 0 || ints >= count {
            return Some(Array::class_for(value.tag()));
        }
        (stores_left == 0).then_some(Class::Values)
    }
}

impl Heap {
    pub(crate) fn new_empty_array(&mut self) -> Gc<Array> {
        self.allocate(Array { header: Header::new(Class::Values, 0) }, 0)
    }

    #[inline]
    pub(super) fn new_array(
        &mut self,
        class: Class,
        capacity: usize,
    ) -> Result<Gc<Array>, OutOfMemory> {
        let header = Header::new(class, capacity.try_into().or(Err(OutOfMemory))?);
        // SAFETY: no byte is left unzeroed.
        unsafe { self.try_allocate(Array { header }, capacity * item_size(class), 0) }
    }

    /// A new array with the items of `old` at `places`, from the place `to` on. Its class can hold them.
    #[inline]
    pub(super) fn copy_array(
        &mut self,
        old: Gc<Array>,
        places: Range<usize>,
        to: usize,
        class: Class,
        capacity: usize,
    ) -> Result<Gc<Array>, OutOfMemory> {
        assert!(places.end <= old.capacity() && to + places.len() <= capacity);
        let (size, is_alike) = (item_size(class), class.settled() == old.class().settled());
        let header = Header::new(class, capacity.try_into().or(Err(OutOfMemory))?);
        let is_uniform = |class: Class| class != Class::Values;
        let changes = old.capacity() > 0 && class != old.class() && is_uniform(old.class());
        header.set_flag(Array::CHANGED_KIND, changes || old.has_changed_kind());
        let extra = if class == Class::Mixed { size_of::<Probation>() } else { 0 };
        let filled = if is_alike && to == 0 { places.len() * size } else { 0 };
        // SAFETY: that many bytes are copied just below.
        let new = unsafe { self.try_allocate(Array { header }, capacity * size + extra, filled) }?;
        let item =
            |array: Gc<Array>, at| (array.address() + Array::ITEMS_OFFSET + at * size) as *mut u8;
        // SAFETY: both arrays have those places, and the new one is young.
        unsafe {
            if is_alike {
                item(old, places.start).copy_to_nonoverlapping(item(new, to), places.len() * size);
            } else if class.settled() == Class::Values {
                (to..).zip(places).for_each(|(to, from)| new.item(to).set(old.load(from)));
            } else {
                (to..).zip(places).for_each(|(to, from)| _ = new.store(self, to, old.load(from)));
            }
        }
        Ok(new)
    }
}

/// Rearranging. The collector keeps track of places in long arrays, so the caller needs the barrier.
impl Gc<Array> {
    /// Gives `rearrange` the items at `places`, which are `T`s.
    fn rearrange<T>(self, places: Range<usize>, rearrange: impl FnOnce(&mut [T])) {
        assert!(places.end <= self.capacity() && size_of::<T>() == item_size(self.class()));
        let first = (self.address() + Array::ITEMS_OFFSET) as *mut T;
        // SAFETY: the items are there, and callers choose `T` by the class. Their closures do not
        // otherwise reach the array.
        rearrange(&mut unsafe { std::slice::from_raw_parts_mut(first, places.end) }[places]);
    }

    /// Copies `count` items from the place `from` to `to`.
    pub fn copy_within(self, from: usize, to: usize, count: usize) {
        let (all, source) = (0..from.max(to) + count, from..from + count);
        match self.class().settled() {
            Class::Values => self.rearrange::<Value>(all, |items| items.copy_within(source, to)),
            Class::Booleans => self.rearrange::<u8>(all, |items| items.copy_within(source, to)),
            _ => self.rearrange::<u64>(all, |items| items.copy_within(source, to)),
        }
    }

    /// Moves the items at `places` to `to`, and leaves nil behind.
    pub(super) fn slide(self, places: Range<usize>, to: usize) {
        self.copy_within(places.start, to, places.len());
        let left = match to < places.start {
            true => places.start.max(to + places.len())..places.end,
            false => places.start..places.end.min(to),
        };
        self.values().get(left).into_iter().flatten().for_each(|item| item.set(Value::NIL));
    }

    /// Sorts the items at `places` by their payloads.
    pub fn sort_by_payload(
        self,
        places: Range<usize>,
        order: impl Fn(u64, u64) -> std::cmp::Ordering,
    ) {
        match self.class().settled() {
            Class::Values => self.sort_values(places, |a, b| order(a.bits(), b.bits())),
            Class::Booleans => {}
            _ => self.rearrange(places, |items| items.sort_unstable_by(|&a, &b| order(a, b))),
        }
    }

    /// Sorts the items at `places` of an array of any values.
    pub fn sort_values(
        self,
        places: Range<usize>,
        order: impl Fn(Value, Value) -> std::cmp::Ordering,
    ) {
        self.rearrange(places, |items| items.sort_unstable_by(|&a, &b| order(a, b)));
    }
}
