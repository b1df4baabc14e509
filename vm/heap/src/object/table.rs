//! Tables: named fields in slots, a run of integer keys in an array, and the rest in a hash part.
//!
//! Invariants:
//! 1. Keys `1..=len` belong to the array, whose capacity is at least `len`. Item `len` is not nil,
//!    items after it are, and the hash part has no entry for `len + 1`. So `len` is a border.
//! 2. The table has the inline slots and the spill that its shape calls for.
//!
//! A store allocates before it changes anything, so one that fails leaves the contents as they were.

use std::cell::Cell;

use moonwake_syntax::float_to_int;

use super::{Array, Event, HashPart, Location, Meta, Shape, Str};
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::OutOfMemory;
use crate::value::Value;

/// The inline slots follow it.
#[repr(C)]
pub struct Table {
    /// Its length is that of the array part.
    header: Header,
    pub(crate) shape: Cell<Gc<Shape>>,
    pub(crate) array: Cell<Gc<Array>>,
    /// The slots that did not fit inline.
    pub(crate) spill: Cell<Option<Gc<Array>>>,
    pub(crate) metatable: Cell<Option<Gc<Table>>>,
    pub(crate) hash: Cell<Option<Gc<HashPart>>>,
}

/// Why a store did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unstored {
    NilKey,
    NanKey,
    OutOfMemory,
}

impl From<OutOfMemory> for Unstored {
    fn from(_: OutOfMemory) -> Unstored {
        Unstored::OutOfMemory
    }
}

type Stored = Result<(), OutOfMemory>;

/// Where tables are made: the shape that they start with, which is shared, has no metatable and
/// needs no spill.
#[derive(Clone, Copy)]
pub struct TableSite(Gc<Shape>);

impl TableSite {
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

impl Table {
    /// A cursor from this on counts slots, and from twice this, entries of the hash part.
    pub const SLOT_CURSOR: u64 = 1 << 32;
    pub const HASH_CURSOR: u64 = 2 << 32;
    /// A flag: the table has been a metatable.
    const WAS_METATABLE: u8 = 2;
    /// An array of values up to this size may grow without being checked for sparseness.
    pub const ALWAYS_DENSE: usize = 64;
}

#[inline(always)]
fn normalize(key: Value) -> Value {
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
        let slots = (keys.clone().count() + later).min(Shape::MOST_SHARED_KEYS);
        let mut shape = self.empty_shape(slots, is_one_off);
        for key in keys {
            if shape.find(key).is_none() && shape.has_room_for_key() {
                shape = self.shape_with_key(shape, key).0;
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
#[expect(clippy::len_without_is_empty)]
impl Gc<Table> {
    #[inline(always)]
    pub fn shape(self) -> Gc<Shape> {
        self.shape.get()
    }

    #[inline(always)]
    pub fn array(self) -> Gc<Array> {
        self.array.get()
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

    #[inline(always)]
    pub fn has_hashed_indices(self) -> bool {
        self.hash().is_some_and(Gc::has_indices)
    }

    /// The length without `__len`.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.header.len.get() as usize
    }

    /// Whether the table is sure to have no metamethod for `event`.
    #[inline(always)]
    pub fn lacks(self, event: Event) -> bool {
        self.metatable().is_none_or(|metatable| !metatable.shape().may_have(event))
    }

    #[inline(always)]
    pub(crate) fn inline_slots(&self) -> &[Cell<Value>] {
        // SAFETY: invariant 2.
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
        // SAFETY: the caller's promise, and invariant 2.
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

    /// The value of `__index`, if that has a slot.
    #[inline(always)]
    pub fn index_slot(self) -> Option<Value> {
        // SAFETY: it comes from the shape.
        self.shape().index_event.get().map(|location| unsafe { self.load(location) })
    }

    /// The value at a zero-based index of the array part.
    #[inline(always)]
    pub fn item(self, index: usize) -> Option<Value> {
        // SAFETY: invariant 1.
        (index < self.len()).then(|| unsafe { self.array().load(index) })
    }

    #[inline(always)]
    pub fn get_int(self, key: i64) -> Value {
        self.item(key.wrapping_sub(1) as usize).unwrap_or_else(|| self.get_hashed(key.into()))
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
    fn get_hashed(self, key: Value) -> Value {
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

    /// The first key with a value at or after `cursor`, that value, and the cursor after it.
    /// A traversal starts at cursor 0.
    #[inline(always)]
    pub fn next_from(self, cursor: u64) -> Option<(Value, Value, u64)> {
        let mut index = cursor;
        while let Some(value) = self.item(index as usize) {
            index += 1;
            if !value.is_nil() {
                return Some(((index as i64).into(), value, index));
            }
        }
        let shape = self.shape();
        let mut slot = cursor.saturating_sub(Table::SLOT_CURSOR) as usize;
        while let Some(key) = shape.key(slot) {
            // SAFETY: the shape has a key for this slot.
            let value = unsafe { self.load(shape.location(slot)) };
            slot += 1;
            if !value.is_nil() {
                return Some((key.into(), value, Table::SLOT_CURSOR + slot as u64));
            }
        }
        let (hash, mut index) = (self.hash()?, cursor.saturating_sub(Table::HASH_CURSOR));
        loop {
            let entry = hash.entries().get(index as usize)?;
            index += 1;
            if !entry.value.get().is_nil() {
                return Some((entry.key(), entry.value.get(), Table::HASH_CURSOR + index));
            }
        }
    }

    /// Its keys and values, in the order of a traversal.
    pub fn pairs(self) -> impl Iterator<Item = (Value, Value)> {
        let steps = std::iter::successors(self.next_from(0), move |&(.., at)| self.next_from(at));
        steps.map(|(key, value, _)| (key, value))
    }

    /// The cursor after `key`, unless the table cannot have had that key.
    pub fn cursor_after(self, key: Value) -> Option<u64> {
        let key = normalize(key);
        if key.is_nil() {
            return Some(0);
        }
        let shape = self.shape();
        if let Some(location) = key.as_str().and_then(|name| shape.find(name)) {
            return Some(Table::SLOT_CURSOR + shape.slot(location) as u64 + 1);
        }
        let within = |limit: usize| key.as_int().filter(|int| (1..=limit as i64).contains(int));
        let hashed = || Some(Table::HASH_CURSOR + self.hash()?.position(key)? as u64 + 1);
        // Clearing the last item shortens the array, so a visited key may lie past its end.
        let cleared = || within(self.array().capacity()).map(|int| int as u64);
        within(self.len()).map(|int| int as u64).or_else(hashed).or_else(cleared)
    }

    /// Visits the slots, and the items that may be objects.
    pub(crate) fn for_each_cell_outside_hash(self, mut visit: impl FnMut(&Cell<Value>)) {
        self.inline_slots().iter().for_each(&mut visit);
        for array in self.spill().into_iter().chain([self.array()]) {
            array.values().iter().for_each(&mut visit);
        }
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
        // SAFETY: the caller's promise.
        let (holder, slot) = unsafe { self.slot(location) };
        slot.set(value);
        heap.barrier_for(holder, value);
    }

    /// Shapes are tenured, so this needs no barrier.
    #[inline(always)]
    fn set_shape(self, shape: Gc<Shape>) {
        self.shape.set(shape);
    }

    /// Makes room for a slot at `location`, which is the one after the last of the table's shape.
    #[inline(always)]
    fn reserve_slot(self, heap: &mut Heap, location: Location) -> Stored {
        let room = self.spill().map_or(0, |spill| spill.capacity());
        if location.is_spilled() && location.offset() / size_of::<Value>() >= room {
            let old = self.spill().unwrap_or(heap.empty_array());
            self.spill.set(Some(heap.copy_array(old, room, Class::Values, Array::grown(room))?));
            heap.barrier(self);
        }
        Ok(())
    }

    /// Adds `key` if the last table to leave this one's shape did so, and tells whether it did.
    #[inline(always)]
    pub fn add_recent_key(self, heap: &mut Heap, key: Gc<Str>, value: Value) -> bool {
        let Some((shape, location)) = self.shape().recent_addition(key) else { return false };
        self.reserve_slot(heap, location).is_ok() && {
            self.set_shape(shape);
            // SAFETY: it comes from the new shape.
            unsafe { self.store(heap, location, value) };
            true
        }
    }

    fn add_key(self, heap: &mut Heap, key: Gc<Str>, value: Value) -> Stored {
        let shape = self.shape();
        let location = shape.location(shape.key_count());
        self.reserve_slot(heap, location)?;
        if shape.is_own {
            heap.add_own_key(shape, key);
        } else {
            self.set_shape(heap.shape_with_key(shape, key).0);
        }
        // SAFETY: the shape has this slot now.
        unsafe { self.store(heap, location, value) };
        Ok(())
    }

    /// Stores under a short string key. A new key gets a slot if it is a literal of the program.
    /// Computed keys are mostly those of dictionaries, whose shapes would never be seen again.
    pub fn set_short(
        self,
        heap: &mut Heap,
        key: Gc<Str>,
        value: Value,
        key_is_literal: bool,
    ) -> Stored {
        let shape = self.shape();
        if shape.is_own {
            let old = self.get_short(key);
            if old != value {
                shape.note_change(heap, Some(key), u8::from(!old.is_nil()));
            }
        }
        if let Some(location) = shape.find(key) {
            // SAFETY: it comes from the shape.
            unsafe { self.store(heap, location, value) };
        } else if let Some(hash) = self.hash()
            && let Some(entry) = hash.find_short(key)
        {
            entry.value.set(value);
            heap.barrier_for(hash, value);
        } else if value.is_nil() || self.hash().is_none() && self.add_recent_key(heap, key, value) {
        } else if shape.has_room_for_key()
            && (key_is_literal
                || shape.is_own
                || key.names_event()
                || self.hash().is_none() && heap.admits_computed_key(shape, key))
        {
            self.add_key(heap, key, value)?;
        } else {
            let shape = heap.shape_with_hashed_names(shape);
            self.set_shape(shape);
            self.insert(heap, key.into(), value)?;
        }
        Ok(())
    }

    /// Stores under a name, for the library.
    pub fn set_field(self, heap: &mut Heap, name: &str, value: impl Into<Value>) -> Stored {
        let key = heap.string(name.as_bytes())?;
        match key.is_short() {
            true => self.set_short(heap, key, value.into(), true),
            false => self.set_hashed(heap, key.into(), value.into()),
        }
    }

    /// Stores a value that is not nil at a zero-based index of the array part or just after it,
    /// if that needs no new storage.
    #[inline(always)]
    pub fn try_set_item(self, heap: &mut Heap, index: usize, value: Value) -> bool {
        let (array, len) = (self.array(), self.len());
        if index < len {
            // SAFETY: invariant 1.
            return unsafe { array.store(heap, index, value) };
        }
        let fits = index == len && index < array.capacity() && !self.has_hashed_indices();
        // SAFETY: the index is below the capacity.
        let stored = fits && unsafe { array.store(heap, index, value) };
        self.header.len.set(len as u32 + u32::from(stored));
        stored
    }

    #[inline]
    pub fn set_int(self, heap: &mut Heap, key: i64, value: Value) -> Stored {
        let index = key.wrapping_sub(1) as usize;
        if index > self.len() {
            self.set_hashed(heap, key.into(), value)
        } else if value.is_nil() || !self.try_set_item(heap, index, value) {
            self.reshape_array(heap, key, value)
        } else {
            Ok(())
        }
    }

    /// Stores in the array part or just after it, where that changes its length, size or class.
    fn reshape_array(self, heap: &mut Heap, key: i64, value: Value) -> Stored {
        let (index, len) = (key as usize - 1, self.len());
        if value.is_nil() && index + 1 >= len {
            if index < len {
                self.array().values().get(index).inspect(|item| item.set(Value::NIL));
                self.header.len.set(index as u32);
                self.trim();
            }
        } else if index < len {
            self.reserve(heap, Class::Values, len)?;
            self.array().values()[index].set(value);
            heap.barrier_for(self.array(), value);
        } else if len == self.array().capacity() && self.is_sparse() {
            self.move_sparse_items_out(heap)?;
            self.set_hashed(heap, key.into(), value)?;
        } else if let Some(hash) = self.hash().filter(|hash| hash.has_indices()) {
            self.push_and_absorb(heap, value, hash)?;
        } else {
            self.push(heap, value)?;
        }
        Ok(())
    }

    /// Makes the array able to hold `count` items, the new ones being of `class`.
    fn reserve(self, heap: &mut Heap, class: Class, count: usize) -> Stored {
        let (array, len) = (self.array(), self.len());
        let (old_class, old_capacity) = (array.class(), array.capacity());
        let class = match old_class {
            Class::Values if old_capacity > 0 => Class::Values,
            _ if len == 0 || old_class == class => class,
            _ => Class::Values,
        };
        if class != old_class || count > old_capacity {
            let capacity = match count > old_capacity {
                true if old_capacity == 0 => count,
                true => count.max(Array::grown(old_capacity)),
                false => old_capacity,
            };
            self.array.set(heap.copy_array(array, len, class, capacity)?);
            heap.barrier(self);
        }
        Ok(())
    }

    fn push(self, heap: &mut Heap, value: Value) -> Stored {
        let (array, len) = (self.array(), self.len());
        let is_packed = array.class() == Class::Booleans;
        let packs = || {
            len == array.capacity()
                && len >= Array::PACKED_BEYOND
                && array.class() == Class::Values
                && array.values().iter().all(|item| item.get().tag().is_boolean())
        };
        if !value.tag().is_boolean() || !is_packed && !packs() {
            let wanted = if array.capacity() == 0 { Array::grown(0) } else { len + 1 };
            self.reserve(heap, Array::class_for(value.tag()), wanted)?;
        } else if len == array.capacity() {
            self.array.set(heap.copy_array(array, len, Class::Booleans, Array::grown(len))?);
            heap.barrier(self);
        }
        // SAFETY: there is room now.
        unsafe { self.array().store(heap, len, value) };
        self.header.len.set(len as u32 + 1);
        Ok(())
    }

    /// Appends `value`, and for invariant 1 the keys of the hash part that follow it.
    fn push_and_absorb(self, heap: &mut Heap, value: Value, hash: Gc<HashPart>) -> Stored {
        let following = (self.len() as i64 + 2..).map(|key| self.get_hashed(key.into()));
        let (count, is_uniform) = following
            .take_while(|item| !item.is_nil())
            .fold((0, true), |(count, same), item| (count + 1, same && item.tag() == value.tag()));
        if count > 0 {
            let class = if is_uniform { Array::class_for(value.tag()) } else { Class::Values };
            self.reserve(heap, class, (self.len() + 1 + count).max(Array::grown(0)))?;
        }
        self.push(heap, value)?;
        while let Some(value) = hash.take_index(self.len() as i64 + 1).filter(|v| !v.is_nil()) {
            self.push(heap, value)?;
        }
        Ok(())
    }

    /// Restores invariant 1 after items have become nil.
    pub fn trim(self) {
        if let Some(items) = self.array().values().get(..self.len()) {
            let last = items.iter().rposition(|item| !item.get().is_nil());
            self.header.len.set(last.map_or(0, |last| last as u32 + 1));
        }
    }

    fn items_in_use(self) -> usize {
        let holes = |array: &Gc<Array>| {
            array.values().iter().take(self.len()).filter(|item| item.get().is_nil()).count()
        };
        self.len() - holes(&self.array())
    }

    fn is_sparse(self) -> bool {
        // Counting is slow, and in a sparse array one of a few samples is all but sure to be nil.
        let is_hole = |eighth| self.item(self.len() * eighth / 8).is_some_and(Value::is_nil);
        self.len() > Table::ALWAYS_DENSE
            && (0..8).any(is_hole)
            && self.items_in_use() < self.len() / 4
    }

    /// A queue leaves nils behind it, and must not keep an ever larger array.
    fn move_sparse_items_out(self, heap: &mut Heap) -> Stored {
        let array = self.array();
        let kept = array.values().iter().take_while(|item| !item.get().is_nil()).count();
        let front = match kept {
            0 => heap.empty_array(),
            _ => heap.copy_array(array, kept, Class::Values, kept.next_power_of_two())?,
        };
        let old = self.hash();
        let hashed = old.iter().flat_map(|hash| hash.present());
        let items =
            (1_i64..).zip(array.values()).skip(kept).map(|(n, item)| (n.into(), item.get()));
        let entries = hashed.chain(items.filter(|(_, item)| !item.is_nil()));
        let hash = heap.new_hash_part(entries.clone().count() + 1)?;
        entries.for_each(|(key, value)| hash.append(heap, key, value));
        self.array.set(front);
        self.header.len.set(kept as u32);
        self.hash.set(Some(hash));
        heap.barrier(self);
        Ok(())
    }

    /// Stores a constructor's `items` after the `stored` ones.
    pub fn set_list(self, heap: &mut Heap, stored: usize, items: &[Value]) -> Stored {
        let Some(first) = items.first() else { return Ok(()) };
        if self.has_hashed_indices() || self.len() > stored {
            let keys = stored as i64 + 1..;
            return keys.zip(items).try_for_each(|(key, &item)| self.set_int(heap, key, item));
        }
        let is_uniform = self.len() == stored && items.iter().all(|item| item.tag() == first.tag());
        let class = if is_uniform { Array::class_for(first.tag()) } else { Class::Values };
        self.reserve(heap, class, stored + items.len())?;
        for (index, &item) in (stored..).zip(items) {
            // SAFETY: `reserve` made room.
            unsafe { self.array().store(heap, index, item) };
        }
        self.header.len.set((stored + items.len()) as u32);
        self.trim();
        Ok(())
    }

    #[inline(always)]
    fn set_hashed(self, heap: &mut Heap, key: Value, value: Value) -> Stored {
        if let Some(hash) = self.hash()
            && let Some(entry) = hash.find(key)
        {
            entry.value.set(value);
            heap.barrier_for(hash, value);
        } else if !value.is_nil() {
            self.insert(heap, key, value)?;
        }
        Ok(())
    }

    /// Adds a key that has no entry, and that does not belong to the array as it is now.
    fn insert(self, heap: &mut Heap, key: Value, value: Value) -> Stored {
        let hash =
            self.hash().filter(|hash| !hash.is_full()).map_or_else(|| self.rehash(heap), Ok)?;
        match key.as_int().filter(|&int| (1..=self.len() as i64 + 1).contains(&int)) {
            Some(int) => return self.set_int(heap, int, value),
            None => hash.append(heap, key, value),
        }
        Ok(())
    }

    /// The longest that the array can be while more than half of it is in use.
    fn dense_length(self, keys: impl Iterator<Item = usize> + Clone) -> usize {
        // By the power of two that bounds them: how many keys there are, and the largest.
        let mut bins = [(0, 0); 32];
        for key in keys.filter(|&key| key > self.len() && key <= 1 << 31) {
            let (count, largest) = &mut bins[key.next_power_of_two().ilog2() as usize];
            (*count, *largest) = (*count + 1, key.max(*largest));
        }
        let longest = |mut in_use: usize| {
            bins.iter().fold(self.len(), |best, &(count, largest)| {
                in_use += count;
                if in_use * 2 > largest { best.max(largest) } else { best }
            })
        };
        // Counting the items is slow, so first see whether it could matter.
        if longest(self.len()) > self.len() { longest(self.items_in_use()) } else { self.len() }
    }

    /// Gives the hash part room for another entry, moving dense integer keys to the array.
    #[cold]
    fn rehash(self, heap: &mut Heap) -> Result<Gc<HashPart>, OutOfMemory> {
        let old = self.hash();
        let live = old.iter().flat_map(|hash| hash.present());
        let index = |key: Value| usize::try_from(key.as_int()?).ok().filter(|&key| key > 0);
        let mut len = match old.map_or(0, |hash| hash.entries().len()) {
            0..=4 => self.len(),
            _ => self.dense_length(live.clone().filter_map(|(key, _)| index(key))),
        };
        while len > self.len() && !self.get_hashed((len as i64 + 1).into()).is_nil() {
            len += 1;
        }
        let moved = |key: Value| index(key).filter(|&key| key <= len);
        let staying = live.clone().filter(|&(key, _)| moved(key).is_none()).count();
        let hash = heap.new_hash_part(staying + staying / 4 + 1)?;
        if len > self.len() {
            self.reserve(heap, Class::Values, len.next_power_of_two())?;
            self.header.len.set(len as u32);
            heap.barrier(self.array());
        }
        for (key, value) in live {
            match moved(key) {
                Some(key) => self.array().values()[key - 1].set(value),
                None => hash.append(heap, key, value),
            }
        }
        self.hash.set(Some(hash));
        heap.barrier(self);
        Ok(hash)
    }

    /// Stores without metamethods.
    #[inline]
    pub fn raw_set(self, heap: &mut Heap, key: Value, value: Value) -> Result<(), Unstored> {
        let key = normalize(key);
        if let Some(int) = key.as_int() {
            self.set_int(heap, int, value)?;
        } else if let Some(name) = key.as_str().filter(|string| string.is_short()) {
            self.set_short(heap, name, value, false)?;
        } else if key.is_nil() {
            return Err(Unstored::NilKey);
        } else if key.as_float().is_some_and(f64::is_nan) {
            return Err(Unstored::NanKey);
        } else {
            self.set_hashed(heap, key, value)?;
        }
        Ok(())
    }

    /// Gives the table a shape of its own, so that compiled code can assume what it holds.
    pub fn make_own(self, heap: &mut Heap) {
        if !self.shape().is_own {
            self.shape().tables_promoted.update(|count| count.saturating_add(1));
            let shape = heap.own_copy(self.shape());
            self.set_shape(shape);
        }
    }

    /// Whether this table, as a metatable, is likely to be shared by many. It then becomes part of
    /// their shape, which one that is made for a single table must not.
    pub fn deserves_own_shape(self) -> bool {
        const FIRST_USES_TRUSTED: u8 = 8;
        let shape = self.shape();
        let is_class = self.index_slot() == Some(self.into());
        let is_trusted = !shape.is_one_off && shape.tables_promoted.get() < FIRST_USES_TRUSTED;
        shape.is_own || is_class || is_trusted || self.header.has_flag(Table::WAS_METATABLE)
    }

    /// What shapes are to say of this table as their metatable.
    fn as_meta(self, heap: &mut Heap) -> Meta {
        if !self.deserves_own_shape() {
            self.header.set_flag(Table::WAS_METATABLE, true);
            return Meta::Varying;
        }
        self.make_own(heap);
        Meta::Fixed(self)
    }

    /// Sets the metatable, without regard to finalizers.
    pub fn set_metatable(self, heap: &mut Heap, metatable: Option<Gc<Table>>) {
        let meta = metatable.map_or(Meta::None, |metatable| metatable.as_meta(heap));
        if self.shape().is_own && self.metatable() != metatable {
            self.shape().note_change(heap, None, u8::from(self.metatable().is_some()));
        }
        let shape = heap.shape_with_meta(self.shape(), meta);
        self.set_shape(shape);
        self.metatable.set(metatable);
        heap.barrier(self);
    }
}
