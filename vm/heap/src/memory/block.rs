//! Blocks: spans of pages that are divided into cells.
//!
//! Invariant: a cell is free unless it is old or was handed out since the last collection. Finding
//! room is therefore only a search of bitmaps, and never touches an object.
//!
//! A block starts with cells of one size. When few of them survive it can become *mixed*, and then
//! takes cells of any size in its gaps. [`Bitmap::Ends`] says where those end.

use std::cell::Cell;
use std::ops::Range;

use super::bitmap::{Bitmap, GRANULE, clear_range, is_set, next_set};
use super::pages::Span;
use super::{CACHE_LINE, memcheck, prefetch};

/// A larger object is the only cell of its block.
pub const LARGEST_CELL: usize = 8192;
/// A run is zeroed when it is handed out, and should still be in the cache when it is used.
/// Memcheck must see each allocation, so for that a run is one cell.
const LONGEST_RUN: usize = if memcheck::IS_ON { GRANULE } else { 4 << 10 };
const MIXED: u32 = 0;

#[derive(Clone, Copy)]
pub struct Block {
    span: Span,
    cell_size: u32,
    /// Its old cells and their bytes, when they were last counted.
    old_cells: u32,
    old_bytes: u32,
}

impl Block {
    pub fn new(span: Span, cell_size: usize) -> Block {
        Block { span, cell_size: cell_size as u32, old_cells: 0, old_bytes: 0 }
    }

    pub fn span(self) -> Span {
        self.span
    }

    /// The size of its cells, unless it is mixed.
    pub fn cell_size(self) -> Option<usize> {
        (self.cell_size != MIXED).then_some(self.cell_size as usize)
    }

    pub fn old_bytes(self) -> usize {
        self.old_bytes as usize
    }

    pub fn free_bytes(self) -> usize {
        self.span.len() - self.old_bytes()
    }

    /// At least one of its gaps is this long.
    pub fn mean_gap(self) -> usize {
        self.free_bytes() / (self.old_cells as usize + 1)
    }

    /// The words in which an object of this block can have its bit.
    #[inline(always)]
    fn words<'a>(self, bitmap: Bitmap) -> &'a [Cell<u64>] {
        let words = self.span.words(bitmap);
        if self.cell_size as usize > LARGEST_CELL { &words[..1] } else { words }
    }

    fn old_offsets(self) -> impl Iterator<Item = usize> {
        let old = self.words(Bitmap::Old);
        std::iter::successors(next_set(old, 0), move |offset| next_set(old, offset + GRANULE))
    }

    /// The addresses of its old objects.
    pub fn old_objects(self) -> impl Iterator<Item = usize> {
        self.old_offsets().map(move |offset| self.span.start + offset)
    }

    /// Where the cell at `offset` ends.
    #[inline(always)]
    fn end_of_cell(self, offset: usize) -> usize {
        match self.cell_size() {
            Some(size) => offset + size,
            None => next_set(self.words(Bitmap::Ends), offset).expect("every cell ends") + GRANULE,
        }
    }

    /// The same block, with its old cells counted anew.
    pub fn recounted(self) -> Block {
        let words = self.words(Bitmap::Old).iter().map(Cell::get);
        if words.clone().fold(0, |any, word| any | word) == 0 {
            return Block { old_cells: 0, old_bytes: 0, ..self };
        }
        let old_cells = words.map(u64::count_ones).sum();
        let old_bytes = match self.cell_size {
            MIXED => self.old_offsets().map(|start| (self.end_of_cell(start) - start) as u32).sum(),
            size => old_cells * size,
        };
        Block { old_cells, old_bytes, ..self }
    }

    /// Makes the reached objects the old ones, and so frees the others.
    pub fn keep_reached(self) {
        for (old, reached) in self.words(Bitmap::Old).iter().zip(self.words(Bitmap::Reached)) {
            old.set(reached.take());
        }
    }

    pub fn forget_reached(self) {
        self.words(Bitmap::Reached).iter().for_each(|word| word.set(0));
    }

    /// The same block, open to cells of any size.
    pub fn mixed(self) -> Block {
        if let Some(size) = self.cell_size() {
            self.words(Bitmap::Ends).iter().for_each(|word| word.set(0));
            self.old_objects().for_each(|object| _ = Bitmap::Ends.add(object + size - GRANULE));
        }
        Block { cell_size: MIXED, ..self }
    }

    /// Asks for the bits that [`Block::take_run`] will search first.
    pub fn prefetch(self) {
        let words = self.words(Bitmap::Old).iter().step_by(CACHE_LINE / size_of::<u64>());
        words.for_each(|word| prefetch(word.as_ptr() as usize));
    }

    /// Hands out the first free cells of `size` bytes in a row from the offset `start` on, and gives
    /// their offsets.
    #[inline(always)]
    pub fn take_run(self, mut start: usize, size: usize) -> Option<Range<usize>> {
        let old = self.span.words(Bitmap::Old);
        // Unlike the search below, these steps need not wait for each other.
        while self.cell_size != MIXED && is_set(old, start) {
            start += size;
        }
        let gap = loop {
            let next = if self.old_cells == 0 { None } else { next_set(old, start) };
            let gap = next.unwrap_or(self.span.len()) - start;
            if gap >= size {
                break gap;
            }
            start = self.end_of_cell(next?);
        };
        // Between two cells of one size there is room for a whole number of them.
        let is_whole = self.cell_size != MIXED && start + gap < self.span.len();
        let end = match is_whole && gap <= LONGEST_RUN {
            true => start + gap,
            false => start + (gap.min(LONGEST_RUN) as u32 / size as u32).max(1) as usize * size,
        };
        if self.cell_size == MIXED {
            self.note_ends(start..end, size);
        }
        Some(start..end)
    }

    #[inline(never)]
    fn note_ends(self, run: Range<usize>, size: usize) {
        clear_range(self.words(Bitmap::Ends), run.start, run.end);
        for cell in run.step_by(size) {
            Bitmap::Ends.add(self.span.start + cell + size - GRANULE);
        }
    }
}
