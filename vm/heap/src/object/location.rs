//! Where fields lie in tables, and which names a shape has at the first of those places.
//!
//! Invariant: a location is the start of a value, inside a table or in its spill.

use std::cell::Cell;

use super::{Array, Str, Table};
use crate::gc::Gc;
use crate::value::Value;

/// Where a field is: its offset in the table, or with the top bit set, in the table's spill.
/// Only a shape makes one, so it is always the start of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location(u32);

impl Location {
    const SPILLED: u32 = 1 << 31;

    const PACKED_SPILLED: u16 = 1 << 15;

    /// How many locations have a [`number`](Location::number), and how many of those are inline.
    pub const NUMBERED: usize = 24;
    pub const NUMBERED_INLINE: usize = 10;

    /// Stands in where there is no key.
    pub(super) const NOWHERE: Location = Location(0);

    #[inline(always)]
    pub(super) fn inline(index: usize) -> Location {
        Location((size_of::<Table>() + index * size_of::<Value>()) as u32)
    }

    #[inline(always)]
    pub(super) fn spilled(index: usize) -> Location {
        Location((Array::ITEMS_OFFSET + index * size_of::<Value>()) as u32 | Location::SPILLED)
    }

    /// Its index among a shape's residents, if it is one of the first inline or in the spill.
    pub fn number(self) -> Option<usize> {
        let (start, first, end) = match self.is_spilled() {
            true => (Array::ITEMS_OFFSET, Location::NUMBERED_INLINE, Location::NUMBERED),
            false => (size_of::<Table>(), 0, Location::NUMBERED_INLINE),
        };
        Some(first + (self.offset() - start) / size_of::<Value>()).filter(|&number| number < end)
    }

    /// The same in 16 bits, for an inline cache, if it fits.
    #[inline(always)]
    pub fn pack(self) -> Option<u16> {
        let offset = u16::try_from(self.offset()).ok().filter(|&n| n < Location::PACKED_SPILLED)?;
        Some(offset | if self.is_spilled() { Location::PACKED_SPILLED } else { 0 })
    }

    /// # Safety
    /// `packed` must come from [`Location::pack`].
    #[inline(always)]
    pub unsafe fn unpack(packed: u16) -> Location {
        let spilled = if packed & Location::PACKED_SPILLED != 0 { Location::SPILLED } else { 0 };
        Location(u32::from(packed & !Location::PACKED_SPILLED) | spilled)
    }

    #[inline(always)]
    pub(super) fn bits(self) -> u64 {
        self.0.into()
    }

    /// # Safety
    /// `bits` must come from [`Location::bits`].
    #[inline(always)]
    pub(super) unsafe fn from_bits(bits: u64) -> Location {
        Location(bits as u32)
    }

    #[inline(always)]
    pub fn is_spilled(self) -> bool {
        self.0 & Location::SPILLED != 0
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        (self.0 & !Location::SPILLED) as usize
    }
}

/// The keys at a shared shape's first locations. Shapes that differ in their metatable or in other
/// fields often agree here, and one guard then does for them all.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct Residents {
    /// A byte of each key's hash, or 0.
    prints: Cell<[u8; Location::NUMBERED]>,
    /// The shape has no other keys.
    is_complete: Cell<bool>,
    pub(crate) keys: [Cell<Option<Gc<Str>>>; Location::NUMBERED],
}

#[inline(always)]
fn print_of(key: Gc<Str>) -> u8 {
    ((key.short_hash() >> 24) as u8).max(1)
}

impl Residents {
    pub(super) fn new(is_complete: bool) -> Residents {
        Residents {
            prints: Cell::default(),
            is_complete: is_complete.into(),
            keys: Default::default(),
        }
    }

    pub(super) fn add(&self, key: Gc<Str>, location: Location) {
        let Some(number) = location.number() else { return self.is_complete.set(false) };
        self.keys[number].set(Some(key));
        self.prints.as_array_of_cells()[number].set(print_of(key));
    }

    #[inline(always)]
    fn find(&self, key: Gc<Str>) -> Option<Location> {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        let (prints, wanted) = (self.prints.get(), ONES * u64::from(print_of(key)));
        // Bit `n` of byte `m` is set if byte `m` of word `n` may be the one wanted.
        let mut alike = prints.as_chunks().0.iter().zip(0..).fold(0, |alike, (word, n)| {
            let difference = u64::from_le_bytes(*word) ^ wanted;
            alike | ((difference.wrapping_sub(ONES) & !difference) >> 7 & ONES) << n
        });
        while alike != 0 {
            let bit = alike.trailing_zeros() as usize;
            let number = bit % 8 * 8 + bit / 8;
            if self.keys.get(number)?.get() == Some(key) {
                let spilled = number.wrapping_sub(Location::NUMBERED_INLINE);
                let is_inline = number < Location::NUMBERED_INLINE;
                return Some(if is_inline {
                    Location::inline(number)
                } else {
                    Location::spilled(spilled)
                });
            }
            alike &= alike - 1;
        }
        None
    }
}

impl Gc<Table> {
    /// The value of a short string, for a site that sees so many shapes that their indexes are not in
    /// the cache. This waits for one line of the shape, and for no other before the value's.
    #[inline(always)]
    pub fn get_among_many_shapes(self, key: Gc<Str>) -> Value {
        let residents = &self.shape().residents;
        match residents.find(key) {
            // SAFETY: it comes from the shape.
            Some(location) => unsafe { self.load(location) },
            None if residents.is_complete.get() && self.hash().is_none() => Value::NIL,
            None => self.get_short(key),
        }
    }
}
