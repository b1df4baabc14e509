//! Memory for objects: blocks of equal cells, a span of pages for each large object, and a mapping
//! for each huge one.
//!
//! Invariant: a cell is free unless it is marked or was handed out since the last collection.
//! Sweeping is therefore only a search for runs of clear bits, and never touches a dead object.

use std::cell::Cell;
use std::ptr::NonNull;

use moonwake_backend::Bump;

use super::pages::{CHUNK, GRANULE, LONGEST_SPAN, Mapping, PAGE, Pages, Span, marks};
use super::{List, Meter, memcheck};

/// Sizes up to this have a class each, whose bump region compiled code shares.
const LARGEST_SMALL: usize = 256;
const SMALL_CLASSES: usize = LARGEST_SMALL / GRANULE + 1;
/// Just over powers of two, since arrays double and have a header.
const MEDIUM_SIZES: [usize; 16] =
    [288, 384, 456, 544, 672, 832, 1056, 1360, 1720, 2184, 2728, 3272, 4096, 4680, 6552, 8192];
pub const LARGEST_CELL: usize = MEDIUM_SIZES[MEDIUM_SIZES.len() - 1];
/// A run is zeroed when it is handed out, and should still be in the cache when it is used.
/// Memcheck must see each allocation, so for that a run is one cell.
const LONGEST_RUN: usize = if memcheck::IS_ON { GRANULE } else { 4 << 10 };
/// Where a huge object starts in its mapping, after the word that has its mark.
const HUGE_OFFSET: usize = 64;
/// The mappings of dead objects are kept for new ones, up to these bytes and for these collections.
const MOST_SPARE: usize = 64 << 20;
const LONGEST_WAIT: u64 = 16;

#[inline(always)]
fn mark_bit<'a>(address: usize) -> (&'a Cell<u64>, u64) {
    // SAFETY: callers only pass the addresses of cells and of objects.
    (unsafe { &marks(address, 1)[0] }, 1 << (address / GRANULE % 64))
}

/// Marks the object at `address`, and tells whether it was unmarked.
#[inline(always)]
pub fn mark(address: usize) -> bool {
    let (word, bit) = mark_bit(address);
    let was_unmarked = word.get() & bit == 0;
    if was_unmarked {
        word.set(word.get() | bit);
    }
    was_unmarked
}

#[inline(always)]
pub fn is_marked(address: usize) -> bool {
    let (word, bit) = mark_bit(address);
    word.get() & bit != 0
}

/// Whether the object at `address` may be larger than any cell, which takes no look at it.
#[inline(always)]
pub fn may_be_large(address: usize) -> bool {
    address % PAGE <= HUGE_OFFSET
}

/// Cells of one size. A large object is the only cell of its block.
#[derive(Clone, Copy)]
struct Block {
    span: Span,
    cell_size: u32,
    /// The bytes in marked cells when they were last counted.
    live_bytes: u32,
}

impl Block {
    /// The offset of the first marked cell at or after `offset`.
    fn next_marked(self, offset: usize) -> Option<usize> {
        let marks = self.span.marks();
        let (mut word, bit) = (offset / GRANULE / 64, offset / GRANULE % 64);
        let mut bits = marks.get(word)?.get() & (u64::MAX << bit);
        while bits == 0 {
            word += 1;
            bits = marks.get(word)?.get();
        }
        Some((word * 64 + bits.trailing_zeros() as usize) * GRANULE)
    }

    /// The words that can have a mark.
    fn marks<'a>(self) -> &'a [Cell<u64>] {
        let marks = self.span.marks();
        if self.cell_size as usize > LARGEST_CELL { &marks[..1] } else { marks }
    }

    fn count_live_bytes(self) -> u32 {
        let marks = self.marks().iter().map(Cell::get);
        if marks.clone().fold(0, |any, word| any | word) == 0 {
            return 0;
        }
        marks.map(u64::count_ones).sum::<u32>() * self.cell_size
    }
}

struct Huge {
    mapping: Mapping,
    /// Its size once it is old, and until then 0.
    live_bytes: usize,
    size: usize,
}

struct SizeClass {
    /// The block being searched for runs, and the offset that the search has reached.
    current: Option<(Block, usize)>,
    /// Blocks with enough free cells to be worth searching.
    available: List<Block>,
}

pub struct Space {
    /// First, since dropping it must precede the reuse of its pages.
    shown: memcheck::Objects,
    classes: List<SizeClass>,
    medium_bumps: [Bump; MEDIUM_SIZES.len()],
    /// Blocks that have been allocated from since the last collection.
    used: List<Block>,
    full: List<Block>,
    /// The first `old_huge` of them are old.
    huge: List<Huge>,
    old_huge: usize,
    /// Mappings without an object, each with the number of sweeps when it lost that.
    spare: List<(Mapping, u64)>,
    /// The bytes of `huge` and of `spare`.
    mapped: usize,
    /// An array that only grows leaves each size behind once, so a first mapping is not kept.
    largest_unmapped: usize,
    sweeps: u64,
    pages: Pages,
    live_bytes: usize,
}

fn class_of(size: usize) -> (usize, usize) {
    if size <= LARGEST_SMALL {
        return (size / GRANULE, size);
    }
    let medium = MEDIUM_SIZES.partition_point(|&cell_size| cell_size < size);
    (SMALL_CLASSES + medium, MEDIUM_SIZES[medium])
}

impl Space {
    pub fn new(meter: &Meter) -> Space {
        let class = |_| SizeClass { current: None, available: meter.list() };
        Space {
            shown: memcheck::Objects::new(meter),
            classes: meter.list_of((0..SMALL_CLASSES + MEDIUM_SIZES.len()).map(class)),
            medium_bumps: Default::default(),
            used: meter.list(),
            full: meter.list(),
            huge: meter.list(),
            old_huge: 0,
            spare: meter.list(),
            mapped: 0,
            largest_unmapped: 0,
            sweeps: 0,
            pages: Pages::new(meter),
            live_bytes: 0,
        }
    }

    /// Gives memory that is zero after its first `filled` bytes, and how many bytes were newly
    /// handed out to provide it.
    pub fn allocate(
        &mut self,
        size: usize,
        filled: usize,
        small: &mut [Bump],
    ) -> Option<(NonNull<u8>, usize)> {
        if size > LARGEST_CELL {
            return self.allocate_alone(size, filled.min(size));
        }
        let (class, cell_size) = class_of(size);
        let medium = class.checked_sub(SMALL_CLASSES);
        let mut bump = medium.map_or_else(|| small[class], |medium| self.medium_bumps[medium]);
        let mut handed_out = 0;
        if bump.cursor + cell_size > bump.limit {
            bump = self.next_run(class, cell_size)?;
            handed_out = bump.limit - bump.cursor;
            memcheck::allow(bump.cursor, handed_out);
            // SAFETY: the run is made of free cells.
            unsafe { (bump.cursor as *mut u8).write_bytes(0, handed_out) };
        }
        let memory = NonNull::new(bump.cursor as *mut u8)?;
        self.shown.add(bump.cursor, size, cell_size);
        bump.cursor += cell_size;
        *medium.map_or_else(|| &mut small[class], |medium| &mut self.medium_bumps[medium]) = bump;
        Some((memory, handed_out))
    }

    fn next_run(&mut self, class: usize, cell_size: usize) -> Option<Bump> {
        loop {
            if let Some((block, mut start)) = self.classes[class].current {
                let (base, len) = (block.span.start, block.span.len());
                while start + cell_size <= len && is_marked(base + start) {
                    start += cell_size;
                }
                if start + cell_size <= len {
                    let marked = (block.live_bytes > 0).then(|| block.next_marked(start)).flatten();
                    let free = (marked.unwrap_or(len) - start).min(LONGEST_RUN);
                    let end = start + (free as u32 / block.cell_size).max(1) as usize * cell_size;
                    self.classes[class].current = Some((block, end));
                    return Some(Bump { cursor: base + start, limit: base + end });
                }
            }
            let block = self.classes[class].available.pop().or_else(|| {
                let span = self.pages.take(if cell_size <= LARGEST_SMALL { 4 } else { 8 })?;
                Some(Block { span, cell_size: cell_size as u32, live_bytes: 0 })
            })?;
            self.used.push(block);
            self.classes[class].current = Some((block, 0));
        }
    }

    fn allocate_alone(&mut self, size: usize, filled: usize) -> Option<(NonNull<u8>, usize)> {
        let (start, handed_out, is_zero) = if size <= LONGEST_SPAN * PAGE {
            let span = self.pages.take(size.div_ceil(PAGE))?;
            self.used.push(Block { span, cell_size: span.len() as u32, live_bytes: 0 });
            (span.start, span.len(), false)
        } else {
            let (mapping, is_new) = self.find_mapping(size.checked_add(HUGE_OFFSET)?)?;
            let start = mapping.start + HUGE_OFFSET;
            self.huge.push(Huge { mapping, live_bytes: 0, size });
            (start, size, is_new)
        };
        self.shown.add(start, size, handed_out);
        if !is_zero {
            // SAFETY: the memory is free, and has room for the object.
            unsafe { ((start + filled) as *mut u8).write_bytes(0, size - filled) };
        }
        Some((NonNull::new(start as *mut u8)?, handed_out))
    }

    /// A mapping of at least `len` bytes, and whether it is new.
    fn find_mapping(&mut self, len: usize) -> Option<(Mapping, bool)> {
        let suits = |(spare, _): &(Mapping, u64)| (len..len + len / 2).contains(&spare.len);
        if let Some(index) = self.spare.iter().rposition(suits) {
            return Some((self.spare.remove(index).0, false));
        }
        // With some slack, it also suits the next version of a string that keeps growing.
        let len = if len < MOST_SPARE { len + len / 8 } else { len };
        let mapping = Mapping::new(len).or_else(|| {
            self.drop_spares(0);
            Mapping::new(len)
        })?;
        mapping.prefer_large_pages(!self.pages.is_frugal && len >= 2 * CHUNK);
        self.mapped += mapping.len;
        if self.pages.is_frugal {
            self.pages.release(len);
        }
        Some((mapping, true))
    }

    /// Unmaps the spares that have waited too long, and those beyond `most` bytes.
    fn drop_spares(&mut self, most: usize) {
        let mut bytes: usize = self.spare.iter().map(|(mapping, _)| mapping.len).sum();
        while let Some((_, since)) = self.spare.first()
            && (bytes > most || self.sweeps - since > LONGEST_WAIT)
        {
            let (mapping, _) = self.spare.remove(0);
            bytes -= mapping.len;
            self.mapped -= mapping.len;
        }
    }

    /// Whether the system has refused memory, and little is left of what was held back.
    pub fn is_on_reserve(&self) -> bool {
        self.pages.is_on_reserve()
    }

    /// Whether half of that is gone too.
    pub fn is_reserve_low(&self) -> bool {
        self.pages.is_reserve_low()
    }

    /// From now on it gives up speed to keep less memory resident, or it no longer does.
    pub fn set_frugal(&mut self, is_frugal: bool) {
        self.pages.is_frugal = is_frugal;
    }

    /// The bytes in old objects.
    #[inline]
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// The bytes in the objects that a major collection has marked so far.
    pub fn marked_bytes(&self) -> usize {
        let huge = self.huge.iter().filter(|huge| is_marked(huge.mapping.start + HUGE_OFFSET));
        let in_blocks = self.used.iter().map(|block| block.count_live_bytes() as usize);
        in_blocks.chain(huge.map(|huge| huge.size)).sum()
    }

    /// The most that it can have resident, free space included.
    pub fn resident_bytes(&self) -> usize {
        self.pages.resident_bytes() + self.mapped
    }

    /// Returns free memory to the system until no more than `bytes` is resident, if it can.
    pub fn shrink_to(&mut self, bytes: usize) {
        if self.pages.is_frugal && self.resident_bytes() > bytes {
            self.drop_spares(0);
        }
        let spare: usize = self.spare.iter().map(|(mapping, _)| mapping.len).sum();
        self.pages.release((self.resident_bytes() - spare).saturating_sub(bytes));
    }

    /// The bytes that were handed out, and that no object has taken yet.
    pub fn unused_bytes(&self, small: &[Bump]) -> usize {
        small.iter().chain(&self.medium_bumps).map(|bump| bump.limit - bump.cursor).sum()
    }

    /// Makes every object young, for a major collection.
    pub fn clear_marks(&mut self) {
        self.used.append(&mut self.full);
        for class in &mut self.classes {
            self.used.append(&mut class.available);
        }
        self.used.iter().for_each(|block| block.marks().iter().for_each(|word| word.set(0)));
        self.old_huge = 0;
        self.huge.iter().for_each(|huge| mark_bit(huge.mapping.start + HUGE_OFFSET).0.set(0));
    }

    /// Frees the unmarked cells.
    pub fn sweep(&mut self, small: &mut [Bump]) {
        self.shown.free_unless(is_marked);
        small.fill(Bump::default());
        self.medium_bumps.fill(Bump::default());
        self.classes.iter_mut().for_each(|class| class.current = None);
        // In reverse, so that the next allocations take the blocks in the same order again.
        for before in self.used.drain(..).rev() {
            let block = Block { live_bytes: before.count_live_bytes(), ..before };
            let (live, cell_size) = (block.live_bytes as usize, block.cell_size as usize);
            self.live_bytes = self.live_bytes + live - before.live_bytes as usize;
            if live == 0 {
                self.pages.give_back(block.span);
            } else if block.span.len() - live < cell_size.max(block.span.len() / 8) {
                self.full.push(block);
            } else {
                self.classes[class_of(cell_size).0].available.push(block);
            }
        }
        self.pages.rewind();
        self.sweep_huge();
    }

    fn sweep_huge(&mut self) {
        self.sweeps += 1;
        for Huge { mapping, live_bytes, size } in self.huge.split_off(self.old_huge) {
            self.live_bytes -= live_bytes;
            if is_marked(mapping.start + HUGE_OFFSET) {
                self.live_bytes += size;
                self.huge.push(Huge { mapping, live_bytes: size, size });
            } else if mapping.len <= self.largest_unmapped.min(MOST_SPARE) {
                self.spare.push((mapping, self.sweeps));
            } else {
                self.largest_unmapped = self.largest_unmapped.max(mapping.len);
                self.mapped -= mapping.len;
            }
        }
        self.old_huge = self.huge.len();
        self.drop_spares(if self.pages.is_frugal { 2 * CHUNK } else { MOST_SPARE });
    }
}
