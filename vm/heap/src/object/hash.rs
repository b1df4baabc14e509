//! The hash part of a table: entries in order of insertion, chained from buckets.
//!
//! Invariant: an entry stays where it is until the part is rebuilt, even when its value is nil, so
//! a traversal survives assignments. The order does not depend on addresses or on the seed. No entry
//! before `first_live` has a value, so finding the first key takes constant amortized time.

use std::cell::Cell;

use super::Str;
use super::string::mix;
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::{OutOfMemory, discard};
use crate::value::{Tag, Value};

/// The header's length is the capacity, a power of two. That many entries follow, and then the buckets.
#[repr(C)]
pub struct HashPart {
    header: Header,
    pub(crate) used: Cell<u32>,
    pub(crate) first_live: Cell<u32>,
    /// How many entries have a positive integer for a key, and how many another integer.
    pub(crate) ints: [Cell<u32>; 2],
    pub(crate) seed: u64,
}

impl HashPart {
    /// A key that is no string is mixed with the seed and this, and then multiplied by the seed.
    pub const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    /// These bits of it only add to the hash, so that neighbours have their buckets in one cache line.
    pub const NEAR: u64 = 15;
    /// A bucket is small, and each further entry of a chain is a cache miss and a wrong prediction.
    pub const BUCKETS_PER_ENTRY: usize = 2;
    pub const ENTRY_SIZE: usize = size_of::<Entry>();
    /// Where in an entry its link and its value are. Its key is a value at its start.
    pub const LINK_OFFSET: usize = std::mem::offset_of!(Entry, next);
    pub const VALUE_OFFSET: usize = std::mem::offset_of!(Entry, value);

    const BYTES_PER_ENTRY: usize = Self::ENTRY_SIZE + Self::BUCKETS_PER_ENTRY * size_of::<u32>();

    /// The room to rebuild a part with, so that doing so takes constant amortized time.
    pub(super) fn room_for(count: usize) -> usize {
        count + count / 4
    }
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
}

impl Gc<HashPart> {
    /// Whether an entry has a positive integer for a key, and whether one has another integer.
    #[inline]
    pub(super) fn may_have_ints(self) -> [bool; 2] {
        self.ints.each_ref().map(|count| count.get() != 0)
    }

    #[inline(always)]
    fn count_int(self, key: Value, change: i32) {
        if let Some(int) = key.as_int() {
            self.ints[usize::from(int <= 0)].update(|count| count.wrapping_add_signed(change));
        }
    }

    /// Removes the entry of `key` for good, so that not even `next` finds it.
    pub(super) fn remove(self, key: Value) {
        let Some((index, entry)) = self.locate(key) else { return };
        let mut link = self.bucket(self.hash_of(key));
        while link.get() as usize != index + 1 {
            link = &self.entries()[link.get() as usize - 1].next;
        }
        link.set(entry.next.get());
        entry.key_tag.set(Tag::Absent);
        entry.key_bits.set(0);
        entry.value.set(Value::NIL);
        self.count_int(key, -1);
    }

    /// Whether an entry may be given a value. Otherwise its key needs a new one.
    #[inline(always)]
    pub fn may_revive(self, index: usize) -> bool {
        index >= self.first_live.get() as usize
    }

    /// The first entry with a value from `start` on.
    #[inline(always)]
    pub fn next_live(&self, start: usize) -> Option<(usize, &Entry)> {
        let first_live = self.first_live.get() as usize;
        let from = start.max(first_live);
        let mut entries = (from..).zip(self.entries().get(from..)?);
        let found = entries.find(|(_, entry)| !entry.value.get().is_nil());
        if start <= first_live {
            self.first_live.set(found.map_or(self.used.get(), |(index, _)| index as u32));
        }
        found
    }

    /// Stores under `key`, which is no integer, unless that needs room that it lacks.
    #[inline(always)]
    pub(super) fn try_set(self, heap: &mut Heap, key: Value, value: Value) -> bool {
        let hash = self.hash_of(key);
        match self.locate_by(hash, key) {
            Some((index, entry)) if self.may_revive(index) => {
                entry.value.set(value);
                if value.is_collectable() {
                    heap.barrier_at(self, &entry.value);
                }
                return true;
            }
            _ if value.is_nil() => return true,
            Some(_) => self.remove(key),
            None => {}
        }
        !self.is_full() && {
            self.append_by(heap, hash, key, value);
            true
        }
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
        let index = hash as usize & (self.capacity() * HashPart::BUCKETS_PER_ENTRY - 1);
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
                let near = key.bits() & HashPart::NEAR;
                let mixed = mix(key.bits() ^ near ^ self.seed, HashPart::MULTIPLIER);
                ((mixed.wrapping_mul(self.seed) >> 32) + near) as u32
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

    /// The string among its keys that has this hash and these bytes.
    #[inline(always)]
    pub(super) fn find_string(self, hash: u32, bytes: &[u8]) -> Option<Gc<Str>> {
        self.search(
            hash,
            #[inline(always)]
            |entry| matches!(entry.key().as_str(), Some(key) if key.holds(bytes)),
        )?
        .1
        .key()
        .as_str()
    }

    /// The entry of `key`, which is not a float with an integer's value.
    #[inline(always)]
    pub fn find(&self, key: Value) -> Option<&Entry> {
        Some(self.locate(key)?.1)
    }

    #[inline(always)]
    pub fn locate(&self, key: Value) -> Option<(usize, &Entry)> {
        self.locate_by(self.hash_of(key), key)
    }

    #[inline(always)]
    fn locate_by(&self, hash: u32, key: Value) -> Option<(usize, &Entry)> {
        match key.as_str().filter(|string| !string.is_short()) {
            Some(long) => self.search(hash, |e| e.key().as_str().is_some_and(|s| long.equals(s))),
            None => self.search(hash, |entry| entry.key() == key),
        }
    }

    /// The first entry of the chain from `link` on that has exactly this key, as a link or 0.
    pub fn follow(self, mut link: usize, key: Value) -> usize {
        while let Some(entry) = self.entries().get(link.wrapping_sub(1)).filter(|e| e.key() != key)
        {
            link = entry.next.get() as usize;
        }
        link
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
    #[inline(always)]
    pub(crate) fn append(self, heap: &mut Heap, key: Value, value: Value) {
        self.append_by(heap, self.hash_of(key), key, value);
    }

    #[inline(always)]
    fn append_by(self, heap: &mut Heap, hash: u32, key: Value, value: Value) {
        assert!(!self.is_full());
        self.used.set(self.used.get() + 1);
        self.count_int(key, 1);
        let entry = self.entries().last().expect("just added");
        entry.key_tag.set(key.tag());
        entry.key_bits.set(key.bits());
        entry.value.set(value);
        entry.next.set(self.bucket(hash).replace(self.used.get()));
        if key.is_collectable() || value.is_collectable() {
            heap.barrier_at(self, &entry.value);
        }
    }

    /// Its table has another part now. A large one is as much garbage as the rest of the heap may
    /// be, so its memory goes back at once.
    pub(super) fn retire(self) {
        // SAFETY: the entries and buckets follow the part. Zeros are nil entries and empty buckets,
        // so the collector may still visit it.
        unsafe {
            let start = self.0.as_ptr().add(1).cast();
            discard(start, self.capacity() * HashPart::BYTES_PER_ENTRY);
        }
    }

    /// The keys that have a value, with that.
    pub(super) fn present(&self) -> impl Iterator<Item = (Value, Value)> + Clone {
        self.entries().iter().map(|e| (e.key(), e.value.get())).filter(|(_, value)| !value.is_nil())
    }

    /// The entries that have a value, for the collector. It buries the keys of the others on the
    /// way, since nothing keeps those alive.
    #[inline]
    pub(crate) fn live_entries_in(
        &self,
        range: std::ops::Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (Value, &Cell<Value>)> {
        self.entries()[range].iter().filter_map(|entry| {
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
        let (used, first_live, ints) = Default::default();
        let part = HashPart { header, used, first_live, ints, seed: self.seed };
        // SAFETY: no byte is left unzeroed.
        unsafe { self.try_allocate(part, capacity * HashPart::BYTES_PER_ENTRY, 0) }
    }
}
