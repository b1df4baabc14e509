//! The hash part of a table: entries in order of insertion, chained from buckets.
//!
//! Invariant: an entry stays where it is until the part is rebuilt, even when its value is nil, so
//! a traversal survives assignments. The order does not depend on addresses or on the seed.

use std::cell::Cell;

use super::Str;
use super::string::mix;
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::OutOfMemory;
use crate::value::{Tag, Value};

/// The header's length is the capacity, a power of two. That many entries follow, then that many
/// buckets.
#[repr(C)]
pub struct HashPart {
    header: Header,
    pub(crate) used: Cell<u32>,
    /// At least the number of keys that are positive integers. With none, the array part can grow
    /// without a look here.
    pub(crate) indices: Cell<u32>,
    seed: u64,
}

#[repr(C)]
pub struct Entry {
    /// [`Tag::Absent`] once the key is buried: it then only marks a place for `next`.
    key_tag: Cell<Tag>,
    /// The next entry of the bucket, counting from 1.
    next: Cell<u32>,
    key_bits: Cell<u64>,
    pub value: Cell<Value>,
}

impl Entry {
    #[inline(always)]
    pub fn key(&self) -> Value {
        // SAFETY: the parts come from a value, and the collector buries the key before it dies.
        unsafe { Value::from_parts(self.key_tag.get(), self.key_bits.get()) }
    }

    /// Removes the entry for good, so that not even `next` finds it.
    fn erase(&self) {
        self.key_tag.set(Tag::Absent);
        self.key_bits.set(0);
        self.value.set(Value::NIL);
    }
}

impl Gc<HashPart> {
    #[inline(always)]
    pub fn has_indices(self) -> bool {
        self.indices.get() != 0
    }

    /// Removes the entry of a positive integer for good, and gives its value.
    #[inline]
    pub(crate) fn take_index(self, index: i64) -> Option<Value> {
        let entry = self.has_indices().then(|| self.find(index.into()))??;
        let value = entry.value.get();
        entry.erase();
        self.indices.set(self.indices.get() - 1);
        Some(value)
    }

    #[inline(always)]
    pub fn capacity(self) -> usize {
        self.header.len.get() as usize
    }

    #[inline]
    pub fn is_full(self) -> bool {
        self.used.get() as usize == self.capacity()
    }

    #[inline(always)]
    pub fn entries(&self) -> &[Entry] {
        // SAFETY: `used` never passes the capacity.
        unsafe { self.trailing(size_of::<HashPart>(), self.used.get() as usize) }
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> &Cell<u32> {
        let index = hash as usize & (self.capacity() - 1);
        let offset = size_of::<HashPart>() + self.capacity() * size_of::<Entry>() + index * 4;
        // SAFETY: the buckets follow the entries, and the mask keeps the index among them.
        unsafe { &self.trailing(offset, 1)[0] }
    }

    #[inline(always)]
    fn hash_of(self, key: Value) -> u32 {
        match key.as_str() {
            Some(string) if string.is_short() => string.short_hash(),
            Some(string) => string.long_hash(self.seed),
            None => {
                (mix(key.bits() ^ self.seed, 0x9e37_79b9_7f4a_7c15).wrapping_mul(self.seed) >> 32)
                    as u32
            }
        }
    }

    #[inline(always)]
    fn search(&self, hash: u32, matches: impl Fn(&Entry) -> bool) -> Option<(usize, &Entry)> {
        let mut link = self.bucket(hash).get();
        loop {
            let index = (link as usize).wrapping_sub(1);
            let entry = self.entries().get(index)?;
            if matches(entry) {
                return Some((index, entry));
            }
            link = entry.next.get();
        }
    }

    #[inline(always)]
    pub fn find_short(&self, key: Gc<Str>) -> Option<&Entry> {
        Some(self.search(key.short_hash(), |entry| entry.key() == key.into())?.1)
    }

    /// The entry of `key`, which is not a float with an integer's value.
    #[inline(always)]
    pub fn find(&self, key: Value) -> Option<&Entry> {
        Some(self.locate(key)?.1)
    }

    #[inline(always)]
    fn locate(&self, key: Value) -> Option<(usize, &Entry)> {
        let hash = self.hash_of(key);
        match key.as_str().filter(|string| !string.is_short()) {
            Some(long) => self.search(hash, |e| e.key().as_str().is_some_and(|s| long.equals(s))),
            None => self.search(hash, |entry| entry.key() == key),
        }
    }

    /// Where `key` is or was, for `next`.
    pub fn position(self, key: Value) -> Option<usize> {
        let is_buried = |entry: &Entry| {
            entry.key_tag.get() == Tag::Absent && entry.key_bits.get() == key.bits()
        };
        let buried = || self.search(self.hash_of(key), is_buried).filter(|_| key.is_collectable());
        Some(self.locate(key).or_else(buried)?.0)
    }

    /// Adds a key that has no entry to a part that is not full.
    #[inline]
    pub(crate) fn append(self, heap: &mut Heap, key: Value, value: Value) {
        assert!(!self.is_full());
        self.used.set(self.used.get() + 1);
        self.indices.set(self.indices.get() + u32::from(key.as_int().is_some_and(|int| int > 0)));
        let entry = self.entries().last().expect("just added");
        entry.key_tag.set(key.tag());
        entry.key_bits.set(key.bits());
        entry.value.set(value);
        entry.next.set(self.bucket(self.hash_of(key)).replace(self.used.get()));
        heap.barrier(self);
    }

    /// The keys that have a value, with that.
    pub(super) fn present(&self) -> impl Iterator<Item = (Value, Value)> + Clone {
        self.entries().iter().map(|e| (e.key(), e.value.get())).filter(|(_, value)| !value.is_nil())
    }

    /// The entries that have a value, for the collector. It buries the keys of the others on the
    /// way, since nothing keeps those alive.
    pub(crate) fn live_entries(&self) -> impl DoubleEndedIterator<Item = (Value, &Cell<Value>)> {
        self.entries().iter().filter_map(|entry| {
            if !entry.value.get().is_nil() {
                return Some((entry.key(), &entry.value));
            }
            if entry.key().is_collectable() {
                entry.key_tag.set(Tag::Absent);
            }
            None
        })
    }
}

impl Heap {
    pub(super) fn new_hash_part(&mut self, room: usize) -> Result<Gc<HashPart>, OutOfMemory> {
        let capacity = room.next_power_of_two().max(2);
        let header = Header::new(Class::Hash, capacity.try_into().or(Err(OutOfMemory))?);
        let part = HashPart { header, used: Cell::new(0), indices: Cell::new(0), seed: self.seed };
        // SAFETY: no byte is left unzeroed.
        unsafe { self.try_allocate(part, capacity * (size_of::<Entry>() + size_of::<u32>()), 0) }
    }
}
