//! The tables of short strings, and the strings that the heap itself keeps.
//!
//! Invariant: every live short string is in them exactly once, so short strings are equal only if
//! they are the same object. They do not keep strings alive.
//!
//! A search takes four loads that depend on each other, so the tiny strings that were found lately
//! are also in a cache that takes one.
//!
//! Young strings have a table of their own, so that those that die cost nothing to remove. The old
//! ones are spread over *shards* by linear hashing, so that no step rebuilds more than one of those.

use std::ops::Range;

use hashbrown::HashTable;

use super::string::{hash_bytes, put, same_bytes};
use super::{Event, Str, Table};
use crate::collector::Marker;
use crate::gc::{Gc, Header};
use crate::heap::Heap;
use crate::memory::{Bitmap, FETCHED_TOGETHER, List, Meter, OutOfMemory, prefetch};

/// It finds that a string is new from a byte per entry, which mostly stays in the cache.
type Set = HashTable<Gc<Str>, Meter>;

/// A range of a string.
pub type Piece = (Gc<Str>, Range<usize>);

/// How many strings a shard has on average.
const SHARD: usize = 1024;
/// A shard uses the bits of a hash below this one, and the highest.
const SHARD_SHIFT: u32 = 12;

/// How many tiny strings the cache has room for.
const RECENT: usize = 1024;

/// A number other than 0 that stands for `bytes` alone, if there are few enough.
#[inline(always)]
fn tiny_key(bytes: &[u8]) -> Option<u64> {
    let len = bytes.len();
    let packed = match (len, bytes.first_chunk(), bytes.last_chunk()) {
        (0 | 8.., ..) => return None,
        (_, Some(&low), Some(&high)) => {
            u64::from(u32::from_le_bytes(low))
                | u64::from(u32::from_le_bytes(high)) << (8 * (len - 4))
        }
        _ => u64::from_le_bytes([bytes[0], bytes[len / 2], bytes[len - 1], 0, 0, 0, 0, 0]),
    };
    Some(packed | (len as u64) << 56)
}

pub(crate) struct Strings {
    /// By their [`tiny_key`]. Every collection empties it.
    recent: List<(u64, Option<Gc<Str>>)>,
    young: Set,
    shards: List<Set>,
    /// One less than the power of two that the number of shards is growing to.
    mask: usize,
    old_count: usize,
    /// While a major collection sweeps the shards: the next one.
    unswept: Option<usize>,
    /// The strings that have become old since that began. They count as reached until it ends.
    newcomers: List<Gc<Str>>,
    /// The name of each [`Event`].
    events: List<Gc<Str>>,
    /// The strings of one byte, made as they are needed.
    characters: [Option<Gc<Str>>; 256],
    /// It looks like a short string, but is not interned and no table has it.
    unused_key: Option<Gc<Str>>,
}

/// The table uses both ends of a hash.
#[inline(always)]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn hash_of(string: &Gc<Str>) -> u64 {
    widen(string.short_hash())
}

/// Precedes a rebuilding of `set`, which needs the hash in each of its strings.
#[cold]
fn fetch_all(set: &Set) {
    set.iter().for_each(|string| prefetch(string.address() + size_of::<Header>()));
}

impl Strings {
    pub fn new(meter: &Meter) -> Strings {
        Strings {
            recent: meter.list_of(std::iter::repeat_n((0, None), RECENT)),
            young: Set::with_capacity_in(SHARD / 4, meter.clone()),
            shards: meter.list_of([Set::new_in(meter.clone())]),
            mask: 0,
            old_count: 0,
            unswept: None,
            newcomers: meter.list(),
            events: meter.list(),
            characters: [None; 256],
            unused_key: None,
        }
    }

    /// What its tables may need at once.
    pub fn bytes(&self) -> usize {
        2 * self.young.allocation_size() + size_of_val(&self.shards[..])
    }

    pub fn trace(&self, marker: &mut Marker) {
        let kept =
            self.events.iter().chain(self.characters.iter().flatten()).chain(&self.unused_key);
        kept.for_each(|&string| marker.value(string.into()));
    }

    #[inline(always)]
    fn shard_of(&self, hash: u32) -> usize {
        let index = (hash >> SHARD_SHIFT) as usize & self.mask;
        if index < self.shards.len() { index } else { index & self.mask >> 1 }
    }

    #[inline(always)]
    fn find(&self, bytes: &[u8], hash: u32) -> Option<Gc<Str>> {
        let is_it = |string: &Gc<Str>| string.holds(bytes);
        let Some(&old) = self.shards[self.shard_of(hash)].find(widen(hash), is_it) else {
            return self.young.find(widen(hash), is_it).copied();
        };
        if self.unswept.is_some() {
            // It may have been dead until now.
            Bitmap::Reached.add(old.address());
        }
        Some(old)
    }

    /// Makes the young strings old that are in `survivors`, and forgets the others.
    pub fn promote(&mut self, survivors: Bitmap) {
        self.recent.fill((0, None));
        let empty = Set::new_in(self.shards.allocator().clone());
        let mut young = std::mem::replace(&mut self.young, empty);
        let living = young.iter().copied().filter(|string| survivors.has(string.address()));
        let living = self.shards.allocator().list_of(living.inspect(|s| prefetch(s.address())));
        for strings in living.chunks(FETCHED_TOGETHER) {
            // A search that finds nothing fetches what the insertion will wait for.
            for string in strings {
                let shard = &self.shards[self.shard_of(string.short_hash())];
                std::hint::black_box(shard.find(hash_of(string), |_| false));
            }
            strings.iter().for_each(|&string| self.add_old(string));
        }
        let count = young.len();
        young.clear();
        if young.capacity() > 8 * count.max(SHARD) {
            young.shrink_to(2 * count, hash_of);
        }
        self.young = young;
    }

    #[inline]
    fn add_old(&mut self, string: Gc<Str>) {
        self.insert_old(string);
        self.old_count += 1;
        if self.old_count > self.shards.len() * SHARD {
            self.split();
        }
        if self.unswept.is_some() {
            Bitmap::Reached.add(string.address());
            self.newcomers.push(string);
        }
    }

    #[inline]
    fn insert_old(&mut self, string: Gc<Str>) {
        let shard = self.shard_of(string.short_hash());
        let shard = &mut self.shards[shard];
        if shard.len() == shard.capacity() {
            fetch_all(shard);
        }
        shard.insert_unique(hash_of(&string), string, hash_of);
    }

    /// Adds a shard, which takes half the strings of another.
    #[cold]
    fn split(&mut self) {
        let (new, meter) = (self.shards.len(), self.shards.allocator().clone());
        self.mask = (new + 1).next_power_of_two() - 1;
        let old = &mut self.shards[new & self.mask >> 1];
        fetch_all(old);
        let [first, second] = [(); 2].map(|()| Set::with_capacity_in(old.len() / 2, meter.clone()));
        let strings = std::mem::replace(old, first);
        self.shards.push(second);
        strings.into_iter().for_each(|string| self.insert_old(string));
    }

    /// Ends the marking of a major collection. No string may be young.
    pub fn start_sweep(&mut self) {
        self.unswept = Some(0);
    }

    /// Forgets the strings that were not reached, and tells whether `budget` was enough for all.
    pub fn sweep(&mut self, budget: &mut usize) -> bool {
        while let Some(shard) = self.unswept.and_then(|next| self.shards.get_mut(next)) {
            if *budget == 0 {
                return false;
            }
            let before = shard.len();
            shard.retain(|&mut string| Marker::is_marked(string));
            if shard.len() < shard.num_buckets() / 8 {
                shard.shrink_to(2 * shard.len(), hash_of);
            }
            self.old_count -= before - shard.len();
            self.unswept = self.unswept.map(|next| next + 1);
            *budget = budget.saturating_sub(2 * before + 1);
        }
        self.unswept = None;
        self.newcomers.drain(..).for_each(|string| Bitmap::Reached.remove(string.address()));
        self.newcomers.shrink_to_fit();
        true
    }
}

impl Heap {
    /// The string with these bytes.
    #[inline]
    pub fn string(&mut self, bytes: &[u8]) -> Result<Gc<Str>, OutOfMemory> {
        if bytes.len() > Str::LONGEST_SHORT {
            return self.new_long_string(bytes.len(), true, |to| to.copy_from_slice(bytes));
        }
        Ok(self.short_string(bytes))
    }

    /// The string with these bytes, which are a name, a number or a message of the VM's own. For
    /// more than [`Str::LONGEST_SMALL`], a refusal of memory would end the process.
    #[inline]
    pub fn small_string(&mut self, bytes: &[u8]) -> Gc<Str> {
        if bytes.len() > Str::LONGEST_SHORT {
            return self.new_small_string(bytes.len(), 0, |content| content.copy_from_slice(bytes));
        }
        self.short_string(bytes)
    }

    #[inline]
    pub(super) fn short_string(&mut self, bytes: &[u8]) -> Gc<Str> {
        let found = self.recent_or(
            bytes,
            #[inline(always)]
            |heap| Some(heap.find_or_intern(bytes)),
        );
        found.expect("it was made if need be")
    }

    /// The short string with these bytes, from the cache or else by `find`.
    #[inline(always)]
    fn recent_or(
        &mut self,
        bytes: &[u8],
        find: impl FnOnce(&mut Heap) -> Option<Gc<Str>>,
    ) -> Option<Gc<Str>> {
        let key = tiny_key(bytes);
        let index =
            |key: u64| (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT.ilog2())) as usize;
        if let Some(key) = key
            && let (known, Some(string)) = self.strings.recent[index(key)]
            && known == key
        {
            return Some(string);
        }
        let string = find(self)?;
        key.inspect(|&key| self.strings.recent[index(key)] = (key, Some(string)));
        Some(string)
    }

    #[inline(never)]
    fn find_or_intern(&mut self, bytes: &[u8]) -> Gc<Str> {
        let hash = hash_bytes(bytes, self.seed);
        self.strings.find(bytes, hash).unwrap_or_else(|| self.intern(bytes, hash))
    }

    #[inline(never)]
    fn intern(&mut self, bytes: &[u8], hash: u32) -> Gc<Str> {
        let string = self.new_small_string(bytes.len(), hash, |to| to.copy_from_slice(bytes));
        self.strings.young.insert_unique(widen(hash), string, hash_of);
        self.notice_young_strings(self.strings.young.len());
        string
    }

    /// The string of one byte, without hashing.
    #[inline]
    pub fn character(&mut self, byte: u8) -> Gc<Str> {
        self.strings.characters[usize::from(byte)].unwrap_or_else(|| {
            let string = self.short_string(&[byte]);
            *self.strings.characters[usize::from(byte)].insert(string)
        })
    }

    /// The address of an array of all strings of one byte. It is good until the heap moves.
    pub fn characters(&mut self) -> usize {
        (0..=u8::MAX).for_each(|byte| _ = self.character(byte));
        self.strings.characters.as_ptr() as usize
    }

    #[inline]
    pub fn event_name(&self, event: Event) -> Gc<Str> {
        self.strings.events[event as usize]
    }

    pub(crate) fn make_unused_key(&mut self) {
        self.strings.unused_key = Some(self.new_small_string(0, 0, |_| {}));
    }

    /// Whether it is what [`key_in_pieces`](Self::key_in_pieces) gives for a key that is not there.
    #[inline(always)]
    pub fn is_unused_key(&self, string: Gc<Str>) -> bool {
        self.strings.unused_key == Some(string)
    }

    /// A string under which `table` has what it has under these ranges of strings, joined. They have
    /// at most [`Str::LONGEST_SMALL`] bytes. The result is good for lookups only.
    #[inline(always)]
    pub fn key_in_pieces(
        &mut self,
        table: Gc<Table>,
        pieces: impl ExactSizeIterator<Item = Piece> + Clone,
    ) -> Gc<Str> {
        match (pieces.len(), pieces.clone().next()) {
            (1, Some((string, range))) => self.key_for(table, &string.bytes()[range]),
            _ => self.with_joined(pieces, |heap, bytes| heap.key_for(table, bytes)),
        }
    }

    /// `other` if these ranges of strings join to it, and otherwise a string that equals no other.
    #[inline(always)]
    pub fn comparand_in_pieces(
        &self,
        other: Gc<Str>,
        mut pieces: impl Iterator<Item = Piece>,
    ) -> Gc<Str> {
        let rest = pieces.try_fold(other.bytes(), |rest, (string, range)| {
            let (start, after) = rest.split_at_checked(range.len())?;
            same_bytes(start, &string.bytes()[range]).then_some(after)
        });
        match rest {
            Some([]) => other,
            _ => self.strings.unused_key.expect("made with the heap"),
        }
    }

    /// The string of these ranges of strings, which have at most [`Str::LONGEST_SMALL`] bytes.
    #[inline]
    pub fn splice_small(&mut self, pieces: impl Iterator<Item = Piece> + Clone) -> Gc<Str> {
        self.with_joined(pieces, Heap::short_string)
    }

    /// What `if_short` gives for the bytes of these ranges, or else their long string.
    #[inline(never)]
    fn with_joined(
        &mut self,
        pieces: impl Iterator<Item = Piece> + Clone,
        if_short: impl FnOnce(&mut Heap, &[u8]) -> Gc<Str>,
    ) -> Gc<Str> {
        let fill = |mut rest: &mut [u8]| {
            pieces.clone().for_each(|(string, range)| put(&string.bytes()[range], &mut rest));
        };
        let len = pieces.clone().map(|(_, range)| range.len()).sum();
        match [0; Str::LONGEST_SHORT].get_mut(..len) {
            Some(short) => {
                fill(short);
                if_short(self, short)
            }
            None => self.new_small_string(len, 0, fill),
        }
    }

    /// Searching the table itself touches less memory than interning and then searching.
    #[inline(always)]
    fn key_for(&mut self, table: Gc<Table>, bytes: &[u8]) -> Gc<Str> {
        if let &[byte] = bytes {
            return self.character(byte);
        } else if bytes.len() > Str::LONGEST_SHORT {
            return self.small_string(bytes);
        }
        let key = self.recent_or(
            bytes,
            #[inline(always)]
            |heap| {
                let (hash, shape) = (hash_bytes(bytes, heap.seed), table.shape());
                match table.hash().filter(|_| shape.has_hashed_names()) {
                    Some(part) if shape.is_dictionary => part.find_string(hash, bytes),
                    Some(_) => heap.strings.find(bytes, hash),
                    None => shape.find_key(hash, bytes),
                }
            },
        );
        key.or(self.strings.unused_key).expect("made with the heap")
    }

    pub(crate) fn name_events(&mut self) {
        for (name, number) in Event::NAMES.iter().zip(1..) {
            let name = self.short_string(name.as_bytes());
            name.header.flags.set(number);
            self.strings.events.push(name);
        }
    }
}
