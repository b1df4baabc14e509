//! The table of short strings.
//!
//! Invariant: every live short string is in it exactly once, so short strings are equal only if
//! they are the same object. It does not keep them alive.

use hashbrown::HashTable;

use super::{Gc, Heap, space};
use crate::object::{Str, hash_bytes};

/// The table finds that a string is new from a byte per entry, which mostly stays in the cache.
#[derive(Default)]
pub struct Interner {
    table: HashTable<Gc<Str>>,
    young: Vec<Gc<Str>>,
}

/// The table uses both ends of a hash.
#[inline(always)]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn hash_of(string: &Gc<Str>) -> u64 {
    widen(string.short_hash())
}

impl Interner {
    /// Its bytes.
    pub fn size(&self) -> usize {
        self.table.allocation_size()
    }

    /// Forgets the unmarked strings.
    pub fn sweep(&mut self, major: bool) {
        let is_live = |string: Gc<Str>| space::is_marked(string.address());
        if major {
            self.table.retain(|&mut string| is_live(string));
            self.table.shrink_to(2 * (self.table.len() + self.young.len()), hash_of);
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
    pub fn string(&mut self, bytes: &[u8]) -> Gc<Str> {
        if bytes.len() > Str::LONGEST_SHORT {
            return self.new_string(bytes.len(), 0, |content| content.copy_from_slice(bytes));
        }
        let hash = hash_bytes(bytes, self.seed);
        let known = self.strings.table.find(widen(hash), |string| string.holds(bytes)).copied();
        known.unwrap_or_else(|| self.intern(bytes, hash))
    }

    #[inline(never)]
    fn intern(&mut self, bytes: &[u8], hash: u32) -> Gc<Str> {
        let string = self.new_string(bytes.len(), hash, |content| content.copy_from_slice(bytes));
        self.strings.table.insert_unique(widen(hash), string, hash_of);
        self.strings.young.push(string);
        string
    }
}
