//! The table of short strings.
//!
//! Invariant: every live short string is in it exactly once, so short strings are equal only if
//! they are the same object. It does not keep them alive.

use super::{Gc, Heap, space};
use crate::object::{Str, hash_bytes};

/// Open addressing with linear probing. A hash beside each string spares most probes a load.
#[derive(Default)]
pub struct Interner {
    buckets: Vec<(u32, Option<Gc<Str>>)>,
    count: usize,
    young: Vec<Gc<Str>>,
}

impl Interner {
    /// Its bytes.
    pub fn size(&self) -> usize {
        size_of_val(&self.buckets[..])
    }

    #[inline]
    fn find(&self, bytes: &[u8], hash: u32) -> Option<Gc<Str>> {
        let mask = self.buckets.len().wrapping_sub(1);
        let mut at = hash as usize & mask;
        loop {
            let &(other_hash, string) = self.buckets.get(at)?;
            if other_hash == hash && string?.holds(bytes) {
                return string;
            }
            string?;
            at = (at + 1) & mask;
        }
    }

    fn place(&mut self, hash: u32, string: Gc<Str>) {
        let mask = self.buckets.len() - 1;
        let mut at = hash as usize & mask;
        while self.buckets[at].1.is_some() {
            at = (at + 1) & mask;
        }
        self.buckets[at] = (hash, Some(string));
        self.count += 1;
    }

    fn rebuild(&mut self, expected: usize, keep: impl Fn(Gc<Str>) -> bool) {
        let size = (expected * 3).next_power_of_two().max(1024);
        self.count = 0;
        for (hash, string) in std::mem::replace(&mut self.buckets, vec![(0, None); size]) {
            if let Some(string) = string.filter(|&string| keep(string)) {
                self.place(hash, string);
            }
        }
    }

    /// Removes `string`, and moves later entries back so that no probe stops early.
    fn remove(&mut self, string: Gc<Str>) {
        let mask = self.buckets.len() - 1;
        let mut gap = string.short_hash() as usize & mask;
        while self.buckets[gap].1 != Some(string) {
            gap = (gap + 1) & mask;
        }
        let mut at = (gap + 1) & mask;
        while let (hash, Some(_)) = self.buckets[at] {
            if at.wrapping_sub(hash as usize) & mask >= at.wrapping_sub(gap) & mask {
                self.buckets[gap] = self.buckets[at];
                gap = at;
            }
            at = (at + 1) & mask;
        }
        self.buckets[gap] = (0, None);
        self.count -= 1;
    }

    /// Forgets the unmarked strings.
    pub fn sweep(&mut self, major: bool) {
        let is_live = |string: Gc<Str>| space::is_marked(string.address());
        let mut young = std::mem::take(&mut self.young);
        if major {
            let live = self.buckets.iter().filter(|(_, string)| string.is_some_and(is_live));
            self.rebuild(live.count(), is_live);
        } else {
            young.iter().filter(|&&string| !is_live(string)).for_each(|&dead| self.remove(dead));
        }
        young.clear();
        self.young = young;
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
        self.strings.find(bytes, hash).unwrap_or_else(|| self.intern(bytes, hash))
    }

    fn intern(&mut self, bytes: &[u8], hash: u32) -> Gc<Str> {
        if self.strings.count * 2 >= self.strings.buckets.len() {
            self.strings.rebuild(self.strings.count, |_| true);
        }
        let string = self.new_string(bytes.len(), hash, |content| content.copy_from_slice(bytes));
        self.strings.place(hash, string);
        self.strings.young.push(string);
        string
    }
}
