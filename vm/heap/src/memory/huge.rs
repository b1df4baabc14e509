//! Objects that are too large for a chunk, each in a mapping of its own.
//!
//! Invariant: `mapped` counts every mapping here, whether or not it has an object.

use super::bitmap::{BITMAP, Bitmap, CHUNK};
use super::pages::{Mapping, PAGE};
use super::{List, Meter};

/// Where an object starts in its mapping: after the pages that say whether it is old and reached.
const OFFSET: usize = BITMAP + PAGE;
/// The mappings of dead objects are kept for new ones, up to these bytes and for these collections.
const MOST_SPARE: usize = 64 << 20;
const LONGEST_WAIT: u64 = 16;

struct Huge {
    mapping: Mapping,
    size: usize,
}

impl Huge {
    fn address(&self) -> usize {
        self.mapping.start + OFFSET
    }
}

pub struct HugeObjects {
    young: List<Huge>,
    old: List<Huge>,
    /// Those that a major collection has not reached, and not freed yet.
    dead: List<Huge>,
    /// The bytes in `old` and `dead`.
    old_bytes: usize,
    /// Mappings without an object, each with the number of collections when it lost that.
    spare: List<(Mapping, u64)>,
    mapped: usize,
    /// An array that only grows leaves each size behind once, so a first mapping is not kept.
    largest_unmapped: usize,
    collections: u64,
}

impl HugeObjects {
    pub fn new(meter: &Meter) -> HugeObjects {
        HugeObjects {
            young: meter.list(),
            old: meter.list(),
            dead: meter.list(),
            old_bytes: 0,
            spare: meter.list(),
            mapped: 0,
            largest_unmapped: 0,
            collections: 0,
        }
    }

    pub fn old_bytes(&self) -> usize {
        self.old_bytes
    }

    pub fn mapped_bytes(&self) -> usize {
        self.mapped
    }

    pub fn spare_bytes(&self) -> usize {
        self.spare.iter().map(|(mapping, _)| mapping.len).sum()
    }

    pub fn old_objects(&self) -> impl Iterator<Item = usize> {
        self.old.iter().map(Huge::address)
    }

    /// The address of room for `size` bytes, and whether that is new from the system.
    pub fn allocate(&mut self, size: usize, is_frugal: bool) -> Option<(usize, bool)> {
        let len = size.checked_add(OFFSET)?;
        let suits = |(spare, _): &(Mapping, u64)| (len..len + len / 2).contains(&spare.len);
        let spare = self.spare.iter().rposition(suits).map(|index| self.spare.remove(index).0);
        let is_new = spare.is_none();
        let huge = Huge { mapping: spare.or_else(|| self.map(len, is_frugal))?, size };
        let address = huge.address();
        self.young.push(huge);
        Some((address, is_new))
    }

    fn map(&mut self, len: usize, is_frugal: bool) -> Option<Mapping> {
        // With some slack, it also suits the next version of a string that keeps growing.
        let len = if len < MOST_SPARE { len + len / 8 } else { len };
        let mapping = Mapping::new(len).or_else(|| {
            self.drop_spares(0);
            Mapping::new(len)
        })?;
        mapping.prefer_large_pages(!is_frugal && len >= CHUNK);
        self.mapped += mapping.len;
        Some(mapping)
    }

    /// Unmaps the spares that have waited too long, and those beyond `most` bytes.
    pub fn drop_spares(&mut self, most: usize) {
        let mut bytes = self.spare_bytes();
        while let Some((_, since)) = self.spare.first()
            && (bytes > most || self.collections - since > LONGEST_WAIT)
        {
            let (mapping, _) = self.spare.remove(0);
            bytes -= mapping.len;
            self.mapped -= mapping.len;
        }
    }

    pub fn limit_spares(&mut self, is_frugal: bool) {
        self.drop_spares(if is_frugal { 2 * CHUNK } else { MOST_SPARE });
    }

    fn free(&mut self, huge: Huge) {
        Bitmap::Old.remove(huge.address());
        if huge.mapping.len <= self.largest_unmapped.min(MOST_SPARE) {
            self.spare.push((huge.mapping, self.collections));
        } else {
            self.largest_unmapped = self.largest_unmapped.max(huge.mapping.len);
            self.mapped -= huge.mapping.len;
        }
    }

    /// Frees the young objects that a minor collection has not made old.
    pub fn sweep_young(&mut self) {
        self.collections += 1;
        while let Some(huge) = self.young.pop() {
            if Bitmap::Old.has(huge.address()) {
                self.old_bytes += huge.size;
                self.old.push(huge);
            } else {
                self.free(huge);
            }
        }
    }

    pub fn forget_reached(&mut self) {
        self.old.iter().for_each(|huge| Bitmap::Reached.remove(huge.address()));
    }

    /// Sets aside the objects that a major collection has not reached.
    pub fn start_sweep(&mut self) {
        self.collections += 1;
        self.old_bytes += self.young.iter().map(|huge| huge.size).sum::<usize>();
        self.young.append(&mut self.old);
        for huge in self.young.drain(..) {
            let is_reached = Bitmap::Reached.has(huge.address());
            if is_reached { self.old.push(huge) } else { self.dead.push(huge) }
        }
    }

    /// Frees one of those, and gives its size.
    pub fn free_next_dead(&mut self) -> Option<usize> {
        let huge = self.dead.pop()?;
        let size = huge.size;
        self.old_bytes -= size;
        self.free(huge);
        Some(size)
    }

    /// Makes the reached objects old.
    pub fn keep_reached(&mut self) {
        for address in self.old.iter().map(Huge::address) {
            Bitmap::Old.add(address);
            Bitmap::Reached.remove(address);
        }
    }
}
