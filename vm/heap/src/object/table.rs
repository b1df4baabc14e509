//! Tables: named fields in slots, a run of integer keys in an array, and the rest in a hash part.
//!
//! This module has the names, `items` the integer keys, and `traverse` the order of them all.
//!
//! Invariants:
//! 1. The table has the inline slots, and at least the spill, that its shape calls for.
//! 2. Its names are all in slots, or it is a *dictionary*, which has them all in its hash part. Only
//!    a table with its own shape can have both, since it never loses a slot.
//!
//! A store allocates before it changes anything, so one that fails leaves the contents as they were.

use std::cell::Cell;

use moonwake_syntax::float_to_int;

use super::{Array, Event, HashPart, Location, Shape, Str};
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::OutOfMemory;
use crate::value::{Tag, Value};

/// The inline slots follow it.
#[repr(C)]
pub struct Table {
    /// Its length is that of a list, and its flags are those of [`flag`].
    pub(super) header: Header,
    pub(crate) shape: Cell<Gc<Shape>>,
    /// The array of a list, or a window.
    pub(crate) array: Cell<Gc<Array>>,
    /// The slots that did not fit inline.
    pub(crate) spill: Cell<Option<Gc<Array>>>,
    pub(crate) metatable: Cell<Option<Gc<Table>>>,
    pub(crate) hash: Cell<Option<Gc<HashPart>>>,
}

/// How a program has come by a name that it stores under. That tells records from dictionaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// It is written out, as in `t.x = 1`.
    Literal,
    /// As in `t[k] = 1`.
    Computed,
    /// It is computed, and has just been looked up, as in `t[k] = (t[k] or 0) + 1`.
    Probed,
}

impl Naming {
    /// By their numbers.
    pub const ALL: [Naming; 3] = [Naming::Literal, Naming::Computed, Naming::Probed];
}

/// Why a store did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unstored {
    NilKey,
    NanKey,
    Frozen,
    OutOfMemory,
}

impl From<OutOfMemory> for Unstored {
    fn from(_: OutOfMemory) -> Unstored {
        Unstored::OutOfMemory
    }
}

pub(super) type Stored = Result<(), OutOfMemory>;

/// Where tables are made: the shape that they start with, which is shared, has no metatable and
/// needs no spill.
#[derive(Clone, Copy)]
pub struct TableSite(Gc<Shape>);

impl TableSite {
    pub(super) fn new(shape: Gc<Shape>) -> TableSite {
        TableSite(shape)
    }

    #[inline(always)]
    pub fn shape(self) -> Gc<Shape> {
        self.0
    }

    /// # Safety
    /// `shape` must come from [`TableSite::shape`].
    #[inline(always)]
    pub unsafe fn from_shape(shape: Gc<Shape>) -> TableSite {
        TableSite(shape)
    }
}

/// The flags of a table. Compiled code reads them, and leaves changing them to the heap.
pub mod flag {
    pub(crate) const WAS_METATABLE: u8 = 2;
    /// A table with its own shape has no use for that, so there the bit says that it is frozen.
    pub const MAY_BE_FROZEN: u8 = WAS_METATABLE;
    /// It is no list.
    pub const WINDOW: u8 = 4;
    /// The hash part may have positive integers for keys.
    pub const HASHED_POSITIVE: u8 = 8;
    pub(crate) const HASHED_NONPOSITIVE: u8 = 16;
    /// A traversal has found many holes in the run since a key was last added.
    pub const SKIPPED_HOLES: u8 = 32;
    /// A collection has cut the array short, so a key that was cleared may have no place.
    pub(crate) const SHRUNK: u8 = 64;
    /// It has a window whose run starts with key 0, at the array's first place.
    pub const FROM_ZERO: u8 = 128;

    pub const HASHED_INTS: u8 = HASHED_POSITIVE | HASHED_NONPOSITIVE;
    /// With any of these, adding the key after a list takes more than room for it.
    pub const NO_APPEND: u8 = WINDOW | HASHED_POSITIVE | SKIPPED_HOLES;
    /// The same for a window.
    pub const NO_EXTENSION: u8 = HASHED_INTS | SKIPPED_HOLES;
}

#[inline(always)]
pub(super) fn normalize(key: Value) -> Value {
    key.as_float().and_then(float_to_int).map_or(key, Value::from)
}

impl Heap {
    /// A site for tables with slots for the short ones of `keys`, and for `later` more. It lasts
    /// until a major collection that does not mark its shape.
    pub fn new_site(
        &mut self,
        keys: impl Iterator<Item = Gc<Str>> + Clone,
        later: usize,
        is_one_off: bool,
    ) -> TableSite {
        let keys = keys.filter(|key| key.is_short());
        let slots = (keys.clone().count() + later).min(Shape::MOST_INLINE_SLOTS);
        let mut shape = self.empty_shape(slots, is_one_off);
        for key in keys {
            if shape.find(key).is_none() && shape.has_room_for_key() {
                shape = self.shape_with_key(shape, key);
            }
        }
        TableSite(shape)
    }

    /// A table whose slots are all nil.
    #[inline(always)]
    pub fn new_table_at(&mut self, TableSite(shape): TableSite) -> Gc<Table> {
        let table = Table {
            header: Header::new(Class::Table, 0),
            shape: Cell::new(shape),
            array: Cell::new(self.empty_array()),
            spill: Cell::new(None),
            metatable: Cell::new(None),
            hash: Cell::new(None),
        };
        self.allocate(table, shape.inline_slots() * size_of::<Value>())
    }

    pub fn new_table(&mut self) -> Gc<Table> {
        let shape = self.empty_shape(0, false);
        self.new_table_at(TableSite(shape))
    }

    /// A table with `items` at the keys from 1 on.
    pub fn new_list(&mut self, items: &[Value]) -> Result<Gc<Table>, OutOfMemory> {
        let table = self.new_table();
        table.set_list(self, 0, items).and(Ok(table))
    }
}

/// Reading.
impl Gc<Table> {
    #[inline(always)]
    pub fn shape(self) -> Gc<Shape> {
        self.shape.get()
    }

    #[inline(always)]
    pub fn spill(self) -> Option<Gc<Array>> {
        self.spill.get()
    }

    #[inline(always)]
    pub fn metatable(self) -> Option<Gc<Table>> {
        self.metatable.get()
    }

    #[inline(always)]
    pub fn hash(self) -> Option<Gc<HashPart>> {
        self.hash.get()
    }

    /// Whether it has any of these [`flag`]s.
    #[inline(always)]
    pub fn has_flags(self, flags: u8) -> bool {
        self.header.has_flag(flags)
    }

    /// Whether the table is sure to have no metamethod for `event`.
    #[inline(always)]
    pub fn lacks(self, event: Event) -> bool {
        self.metatable().is_none_or(|metatable| !metatable.shape().may_have(event))
    }

    #[inline(always)]
    pub(crate) fn inline_slots(&self) -> &[Cell<Value>] {
        // SAFETY: invariant 1.
        unsafe { self.trailing(size_of::<Table>(), self.shape().inline_slots()) }
    }

    /// The object that holds a slot, and the slot.
    ///
    /// # Safety
    /// The table must have a slot at `location`, as it does if that comes from its shape.
    #[inline(always)]
    unsafe fn slot(&self, location: Location) -> (Gc<Header>, &Cell<Value>) {
        let spill = self.spill().map_or(0, Gc::address);
        let holder = if location.is_spilled() { spill } else { self.address() };
        // SAFETY: the caller's promise, and invariant 1.
        unsafe {
            let holder = Gc::<Header>::from_address(holder);
            (holder, &holder.trailing(location.offset(), 1)[0])
        }
    }

    /// The value in a slot.
    ///
    /// # Safety
    /// `location` must come from the table's shape.
    #[inline(always)]
    pub unsafe fn load(self, location: Location) -> Value {
        // SAFETY: the caller's promise.
        unsafe { self.slot(location) }.1.get()
    }

    /// The value of `__index`.
    #[inline(always)]
    pub fn index_handler(self) -> Value {
        match self.shape().index_event.get() {
            // SAFETY: it comes from the shape.
            Some((_, Some(location))) => unsafe { self.load(location) },
            Some((name, None)) => self.get_hashed(name.into()),
            None => Value::NIL,
        }
    }

    /// The value of a short string key.
    #[inline(always)]
    pub fn get_short(self, key: Gc<Str>) -> Value {
        match self.shape().find(key) {
            // SAFETY: it comes from the shape.
            Some(location) => unsafe { self.load(location) },
            None => self.hash().and_then(|hash| Some(hash.find_short(key)?.value.get())).into(),
        }
    }

    #[inline(always)]
    pub(super) fn get_hashed(self, key: Value) -> Value {
        self.hash().and_then(|hash| Some(hash.find(key)?.value.get())).into()
    }

    /// The value of `key`, without metamethods.
    #[inline(always)]
    pub fn raw_get(self, key: Value) -> Value {
        if let Some(name) = key.as_str().filter(|string| string.is_short()) {
            return self.get_short(name);
        }
        let key = normalize(key);
        key.as_int().map_or_else(|| self.get_hashed(key), |int| self.get_int(int))
    }
}

/// Writing.
impl Gc<Table> {
    /// Stores in a slot, without telling an own shape's watchers.
    ///
    /// # Safety
    /// `location` must come from the table's shape.
    #[inline(always)]
    pub unsafe fn store(self, heap: &mut Heap, location: Location, value: Value) {
        if !self.shape().admits(location, value.tag()) {
            self.note_unexpected_store(heap, location, value.tag());
        }
        // SAFETY: the caller's promise.
        let (holder, slot) = unsafe { self.slot(location) };
        slot.set(value);
        heap.barrier_for(holder, value);
    }

    #[cold]
    fn note_unexpected_store(self, heap: &mut Heap, location: Location, tag: Tag) {
        self.stop_forwarding(heap);
        self.shape().note_store(heap, location, tag);
    }

    #[inline(always)]
    pub(super) fn set_shape(self, heap: &mut Heap, shape: Gc<Shape>) {
        self.shape.set(shape);
        heap.barrier(self);
    }

    /// Makes room for the slot at `location`, which is the one that `next` adds to the table's shape.
    #[inline(always)]
    fn reserve_slot(self, heap: &mut Heap, location: Location, next: Gc<Shape>) -> Stored {
        let room = self.spill().map_or(0, |spill| spill.capacity());
        match location.is_spilled() && location.offset() / size_of::<Value>() >= room {
            true => self.grow_spill(heap, room, next),
            false => Ok(()),
        }
    }

    #[inline(never)]
    fn grow_spill(self, heap: &mut Heap, room: usize, next: Gc<Shape>) -> Stored {
        let (old, least) = (self.spill().unwrap_or(heap.empty_array()), Array::grown(room));
        let skips_a_size = room == 0 && next.expected_key_count() > next.inline_slots() + least;
        let capacity = if skips_a_size { Array::grown(least) } else { least };
        self.spill.set(Some(heap.copy_array(old, 0..room, 0, Class::Values, capacity)?));
        heap.barrier(self);
        Ok(())
    }

    /// Adds `key` if the last table to leave this one's shape did so, and tells whether it did.
    #[inline(always)]
    pub fn add_recent_key(self, heap: &mut Heap, key: Gc<Str>, value: Value) -> bool {
        let Some((shape, location)) = self.shape().recent_addition(key) else { return false };
        self.reserve_slot(heap, location, shape).is_ok() && {
            self.set_shape(heap, shape);
            // SAFETY: it comes from the new shape.
            unsafe { self.store(heap, location, value) };
            true
        }
    }

    /// Stores under a short string key. Whether a new one gets a slot depends on its `naming`.
    #[inline]
    pub fn set_short(self, heap: &mut Heap, key: Gc<Str>, value: Value, naming: Naming) -> Stored {
        let shape = self.shape();
        if shape.is_own {
            let old = self.get_short(key);
            if old != value {
                shape.note_change(heap, Some(key), u8::from(!old.is_nil()));
            }
        } else if !value.is_nil()
            && naming != Naming::Probed
            && self.add_recent_key(heap, key, value)
        {
            return Ok(());
        }
        if let Some(location) = shape.find(key) {
            // SAFETY: it comes from the shape.
            unsafe { self.store(heap, location, value) };
        } else if shape.has_hashed_names() {
            self.set_hashed_name(heap, key, value)?;
        } else if !value.is_nil() {
            self.add_name(heap, key, value, naming)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn set_hashed_name(self, heap: &mut Heap, key: Gc<Str>, value: Value) -> Stored {
        self.set_hashed(heap, key.into(), value)?;
        if key.names_event() && !value.is_nil() {
            let shape = heap.shape_with_hashed_event(self.shape(), key);
            self.set_shape(heap, shape);
        }
        Ok(())
    }

    #[inline(never)]
    fn add_name(self, heap: &mut Heap, key: Gc<Str>, value: Value, naming: Naming) -> Stored {
        self.stop_forwarding(heap);
        let shape = self.shape();
        let location = shape.location(shape.key_count());
        if shape.is_own && shape.has_room_for_key() {
            self.reserve_slot(heap, location, shape)?;
            heap.add_own_key(shape, key);
        } else if shape.is_own {
            shape.allow_hashed_names();
            return self.set_hashed_name(heap, key, value);
        } else if let Some(next) = heap.try_shape_with_key(
            shape,
            key,
            if key.names_event() { Naming::Literal } else { naming },
        ) {
            self.reserve_slot(heap, location, next)?;
            self.set_shape(heap, next);
        } else {
            self.become_dictionary(heap)?;
            return self.set_hashed_name(heap, key, value);
        }
        // SAFETY: the shape has this slot now.
        unsafe { self.store(heap, location, value) };
        Ok(())
    }

    /// Moves the names to the hash part, and leaves room for one more.
    #[cold]
    fn become_dictionary(self, heap: &mut Heap) -> Stored {
        let (old, old_hash) = (self.shape(), self.hash());
        // SAFETY: the shape has a key for the slot.
        let field = |slot| Some((old.key(slot)?, unsafe { self.load(old.location(slot)) }));
        let fields = (0..).map_while(field).filter(|(_, value)| !value.is_nil());
        let others = old_hash.iter().flat_map(|hash| hash.present());
        let entries = fields.clone().map(|(key, value)| (key.into(), value)).chain(others);
        // Its constructor may know that more fields are to come.
        let hash = heap.new_hash_part((entries.clone().count() + 1).max(old.inline_slots()))?;
        entries.for_each(|(key, value)| hash.append(heap, key, value));
        let mut shape = heap.dictionary_shape(old.meta);
        for (key, _) in fields.filter(|(key, _)| key.names_event()) {
            shape = heap.shape_with_hashed_event(shape, key);
        }
        self.set_shape(heap, shape);
        self.spill.set(None);
        self.replace_hash(heap, Some(hash));
        Ok(())
    }

    /// Stores under a name, for the library.
    pub fn set_field(self, heap: &mut Heap, name: &str, value: impl Into<Value>) -> Stored {
        let key = heap.string(name.as_bytes())?;
        match key.is_short() {
            true => self.set_short(heap, key, value.into(), Naming::Literal),
            false => self.set_hashed(heap, key.into(), value.into()),
        }
    }

    /// Stores in the hash part, under a key that is no integer. This leaves the run alone.
    #[inline(always)]
    fn set_hashed(self, heap: &mut Heap, key: Value, value: Value) -> Stored {
        if !self.hash().is_some_and(|hash| hash.try_set(heap, key, value)) && !value.is_nil() {
            self.rebuild_hash(heap)?.append(heap, key, value);
        }
        Ok(())
    }

    /// Gives the hash part room for another entry.
    #[cold]
    fn rebuild_hash(self, heap: &mut Heap) -> Result<Gc<HashPart>, OutOfMemory> {
        let old = self.hash();
        let entries = old.iter().flat_map(|hash| hash.present());
        let hash = heap.new_hash_part(HashPart::room_for(entries.clone().count() + 1))?;
        for (key, value) in entries {
            hash.append(heap, key, value);
        }
        self.replace_hash(heap, Some(hash));
        Ok(hash)
    }

    pub(super) fn replace_hash(self, heap: &mut Heap, hash: Option<Gc<HashPart>>) {
        self.hash.replace(hash).inspect(|old| old.retire());
        heap.barrier(self);
    }

    /// Stores without metamethods.
    #[inline]
    pub fn raw_set(self, heap: &mut Heap, key: Value, value: Value) -> Result<(), Unstored> {
        let key = normalize(key);
        if self.is_frozen() {
            return Err(Unstored::Frozen);
        } else if let Some(int) = key.as_int() {
            self.set_int(heap, int, value)?;
        } else if let Some(name) = key.as_str().filter(|string| string.is_short()) {
            self.set_short(heap, name, value, Naming::Computed)?;
        } else if key.is_nil() {
            return Err(Unstored::NilKey);
        } else if key.as_float().is_some_and(f64::is_nan) {
            return Err(Unstored::NanKey);
        } else {
            self.set_hashed(heap, key, value)?;
        }
        Ok(())
    }

    /// Makes [`raw_set`](Self::raw_set) refuse from now on. Whoever stores for a program in another
    /// way must ask first.
    pub fn freeze(self, heap: &mut Heap) {
        self.make_own(heap);
        self.header.set_flag(flag::MAY_BE_FROZEN, true);
    }

    #[inline(always)]
    pub fn is_frozen(self) -> bool {
        self.has_flags(flag::MAY_BE_FROZEN) && self.shape().is_own
    }
}
