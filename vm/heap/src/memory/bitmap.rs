//! The bits that the collector keeps beside the objects: one for each word, in each of three maps.
//!
//! Invariant: every mapping starts at a multiple of [`CHUNK`] with the bitmaps of its objects, so an
//! address alone leads to its bits. Only the addresses of cells and of objects come here.

use std::cell::Cell;

pub const CHUNK: usize = 2 << 20;
/// The bytes that one bit stands for.
pub const GRANULE: usize = 8;
/// The bytes of one bitmap of a chunk.
pub const BITMAP: usize = CHUNK / GRANULE / 8;

/// Its value is where it starts in a chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub enum Bitmap {
    /// The first word of each object that has survived a collection, and has not been swept away.
    Old = 0,
    /// The first word of each object that the major collection in progress has found.
    Reached = BITMAP,
    /// The last word of each cell, in blocks whose cells differ in size.
    Ends = 2 * BITMAP,
}

impl Bitmap {
    pub const COUNT: usize = 3;

    /// The word that has the bit of `address`, and those after it, for `bytes` of memory.
    ///
    /// # Safety
    /// Those bytes must lie in a chunk, or be the start of the one object in a mapping.
    #[inline(always)]
    pub(super) unsafe fn words<'a>(self, address: usize, bytes: usize) -> &'a [Cell<u64>] {
        let offset = self as usize + address % CHUNK / GRANULE / 64 * size_of::<u64>();
        let first = ((address & !(CHUNK - 1)) + offset) as *const Cell<u64>;
        // SAFETY: the module's invariant.
        unsafe { std::slice::from_raw_parts(first, bytes.div_ceil(GRANULE * 64)) }
    }

    #[inline(always)]
    fn bit<'a>(self, address: usize) -> (&'a Cell<u64>, u64) {
        // SAFETY: the module's invariant.
        (unsafe { &self.words(address, 1)[0] }, 1 << (address / GRANULE % 64))
    }

    #[inline(always)]
    pub fn has(self, address: usize) -> bool {
        let (word, bit) = self.bit(address);
        word.get() & bit != 0
    }

    /// Asks for the bit of `address` ahead of its use.
    #[inline(always)]
    pub fn prefetch(self, address: usize) {
        super::prefetch(std::ptr::from_ref(self.bit(address).0).addr());
    }

    /// Sets the bit of `address`, and tells whether it was clear.
    #[inline(always)]
    pub fn add(self, address: usize) -> bool {
        let (word, bit) = self.bit(address);
        let was_clear = word.get() & bit == 0;
        if was_clear {
            word.set(word.get() | bit);
        }
        was_clear
    }

    #[inline]
    pub fn remove(self, address: usize) {
        let (word, bit) = self.bit(address);
        word.set(word.get() & !bit);
    }
}

/// Whether the word at `offset` has a bit in `words`, and that is set.
#[inline(always)]
pub fn is_set(words: &[Cell<u64>], offset: usize) -> bool {
    words
        .get(offset / GRANULE / 64)
        .is_some_and(|word| word.get() >> (offset / GRANULE % 64) & 1 != 0)
}

/// The offset of the first word at or after `offset` whose bit is set in `words`.
#[inline(always)]
pub fn next_set(words: &[Cell<u64>], offset: usize) -> Option<usize> {
    let (mut word, bit) = (offset / GRANULE / 64, offset / GRANULE % 64);
    let mut bits = words.get(word)?.get() & (u64::MAX << bit);
    while bits == 0 {
        word += 1;
        bits = words.get(word)?.get();
    }
    Some((word * 64 + bits.trailing_zeros() as usize) * GRANULE)
}

/// Clears the bits of the words from the offset `start` to `end`.
pub fn clear_range(words: &[Cell<u64>], start: usize, end: usize) {
    let (mut bit, end) = (start / GRANULE, end / GRANULE);
    while bit < end {
        let count = (end - bit).min(64 - bit % 64);
        words[bit / 64].update(|word| word & !(u64::MAX >> (64 - count) << (bit % 64)));
        bit += count;
    }
}
