//! The table of short strings, and the strings that the heap itself keeps.
//!
//! Invariant: every live short string is in it exactly once, so short strings are equal only if
//! they are the same object. It does not keep them alive.

use hashbrown::HashTable;

use super::string::hash_bytes;
use super::{Event, Str};
use crate::collector::Marker;
use crate::gc::Gc;
use crate::heap::Heap;
use crate::memory::{List, Meter, OutOfMemory};

pub(crate) struct Strings {
    /// It finds that a string is new from a byte per entry, which mostly stays in the cache.
    table: HashTable<Gc<Str>, Meter>,
    young: List<Gc<Str>>,
    /// The name of each [`Event`].
    events: List<Gc<Str>>,
    /// The strings of one byte, made as they are needed.
    characters: [Option<Gc<Str>>; 256],
}

/// The table uses both ends of a hash.
#[inline(always)]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn hash_of(string: &Gc<Str>) -> u64 {
    widen(string.short_hash())
}

impl Strings {
    pub fn new(meter: &Meter) -> Strings {
        let table = HashTable::new_in(meter.clone());
        Strings { table, young: meter.list(), events: meter.list(), characters: [None; 256] }
    }

    pub fn bytes(&self) -> usize {
        self.table.allocation_size()
    }

    pub fn trace(&self, marker: &mut Marker) {
        let kept = self.events.iter().chain(self.characters.iter().flatten());
        kept.for_each(|&string| marker.value(string.into()));
    }

    /// Forgets the unmarked strings.
    pub fn sweep(&mut self, major: bool) {
        let is_live = Marker::is_marked::<Str>;
        if major {
            self.table.retain(|&mut string| is_live(string));
            self.table.shrink_to(2 * (self.table.len() + self.young.len()), hash_of);
            self.young.shrink_to(2 * self.young.len());
        } else {
            for dead in self.young.iter().filter(|&&string| !is_live(string)) {
                _ = self.table.find_entry(hash_of(dead), |other| other == dead).map(|e| e.remove());
            }
        }
        self.young.clear();
    }
}

impl Heap {
    /// The string with these bytes.
    #[inline]
    pub fn string(&mut self, bytes: &[u8]) -> Result<Gc<Str>, OutOfMemory> {
        if bytes.len() > Str::LONGEST_SHORT {
            return self.new_long_string(bytes.len(), |content| content.copy_from_slice(bytes));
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
        let hash = hash_bytes(bytes, self.seed);
        let known = self.strings.table.find(widen(hash), |string| string.holds(bytes)).copied();
        known.unwrap_or_else(|| self.intern(bytes, hash))
    }

    #[inline(never)]
    fn intern(&mut self, bytes: &[u8], hash: u32) -> Gc<Str> {
        let string = self.new_small_string(bytes.len(), hash, |to| to.copy_from_slice(bytes));
        self.strings.table.insert_unique(widen(hash), string, hash_of);
        self.strings.young.push(string);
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

    #[inline]
    pub fn event_name(&self, event: Event) -> Gc<Str> {
        self.strings.events[event as usize]
    }

    pub(crate) fn name_events(&mut self) {
        for (name, number) in Event::NAMES.iter().zip(1..) {
            let name = self.short_string(name.as_bytes());
            name.header.flags.set(number);
            self.strings.events.push(name);
        }
    }
}
