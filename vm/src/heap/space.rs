//! Memory for objects: aligned blocks of equal cells, with a mark bitmap in front.
//!
//! Invariant: a cell is free unless it is marked or was handed out since the last collection.
//! Sweeping is therefore only a search for runs of clear bits, and never touches a dead object.
//! A large object has a block of its own, so it is marked like any other.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use moonwake_backend::Bump;

const BLOCK_SIZE: usize = 32 << 10;
const BLOCKS_PER_CHUNK: usize = 32;
const GRANULE: usize = 8;
const MARK_WORDS: usize = BLOCK_SIZE / GRANULE / 64;
const FIRST_CELL: usize = size_of::<BlockHeader>().next_multiple_of(64);
/// Sizes up to this have a class each, whose bump region compiled code shares.
const LARGEST_SMALL: usize = 256;
const SMALL_CLASSES: usize = LARGEST_SMALL / GRANULE + 1;
/// Just over powers of two, since arrays double and have a header.
const MEDIUM_SIZES: [usize; 15] =
    [288, 384, 456, 544, 672, 832, 1056, 1336, 1688, 2136, 2680, 3216, 4592, 6432, 8040];
pub const LARGEST_CELL: usize = MEDIUM_SIZES[MEDIUM_SIZES.len() - 1];
/// A run is zeroed when it is handed out, and should still be in the cache when it is used.
const LONGEST_RUN: usize = 4 << 10;

#[repr(C)]
struct BlockHeader {
    marks: [Cell<u64>; MARK_WORDS],
    cell_size: Cell<usize>,
    /// The bytes in marked cells when they were last counted.
    live_bytes: Cell<usize>,
}

#[derive(Clone, Copy)]
struct Block(usize);

impl Block {
    #[inline(always)]
    fn header<'a>(self) -> &'a BlockHeader {
        // SAFETY: a `Block` is the address of memory that the space owns and has initialized.
        unsafe { &*(self.0 as *const BlockHeader) }
    }

    /// # Safety
    /// The memory must be unused, aligned, and large enough for the header and one cell.
    unsafe fn format(address: usize, cell_size: usize) -> Block {
        // SAFETY: the caller's promise. All zeroes is a valid header.
        unsafe { (address as *mut BlockHeader).write_bytes(0, 1) };
        Block(address).header().cell_size.set(cell_size);
        Block(address)
    }

    /// The offset of the first marked cell at or after `offset`.
    fn next_marked(self, offset: usize) -> Option<usize> {
        let marks = &self.header().marks;
        let (mut word, bit) = (offset / GRANULE / 64, offset / GRANULE % 64);
        let mut bits = marks.get(word)?.get() & (u64::MAX << bit);
        while bits == 0 {
            word += 1;
            bits = marks.get(word)?.get();
        }
        Some((word * 64 + bits.trailing_zeros() as usize) * GRANULE)
    }

    /// Counts the marked bytes again, and gives the old and the new count.
    fn recount(self) -> (usize, usize) {
        let header = self.header();
        let cells: u32 = header.marks.iter().map(|word| word.get().count_ones()).sum();
        let live = cells as usize * header.cell_size.get();
        (header.live_bytes.replace(live), live)
    }
}

#[inline(always)]
fn mark_bit<'a>(address: usize) -> (&'a Cell<u64>, u64) {
    let granule = address % BLOCK_SIZE / GRANULE;
    (&Block(address & !(BLOCK_SIZE - 1)).header().marks[granule / 64], 1 << (granule % 64))
}

/// Marks the object at `address`, and tells whether it was unmarked.
#[inline(always)]
pub fn mark(address: usize) -> bool {
    let (word, bit) = mark_bit(address);
    word.replace(word.get() | bit) & bit == 0
}

#[inline(always)]
pub fn is_marked(address: usize) -> bool {
    let (word, bit) = mark_bit(address);
    word.get() & bit != 0
}

#[derive(Default)]
struct SizeClass {
    /// The block being searched for runs, and the offset that the search has reached.
    current: Option<(Block, usize)>,
    /// Blocks with enough free cells to be worth searching.
    available: Vec<Block>,
}

pub struct Space {
    classes: Vec<SizeClass>,
    medium_bumps: [Bump; MEDIUM_SIZES.len()],
    /// Blocks that have been allocated from since the last collection.
    used: Vec<Block>,
    full: Vec<Block>,
    free: Vec<usize>,
    /// Blocks of one object each. The first `old_large` of them are old.
    large: Vec<Block>,
    old_large: usize,
    chunks: Vec<NonNull<u8>>,
    /// A chunk that is held back, so that the program can reach a poll when memory runs out.
    reserve: Option<NonNull<u8>>,
    live_bytes: usize,
}

const CHUNK: Layout = match Layout::from_size_align(BLOCK_SIZE * BLOCKS_PER_CHUNK, BLOCK_SIZE) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

fn new_chunk() -> Option<NonNull<u8>> {
    // SAFETY: the layout is not empty.
    NonNull::new(unsafe { alloc::alloc(CHUNK) })
}

fn large_layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(FIRST_CELL)?, BLOCK_SIZE).ok()
}

fn free_large(block: Block) {
    let layout = large_layout(block.header().cell_size.get()).expect("it was allocated so");
    // SAFETY: `allocate_large` made the block with this layout, and its owner is dropping it.
    unsafe { alloc::dealloc(block.0 as *mut u8, layout) };
}

fn class_of(size: usize) -> (usize, usize) {
    if size <= LARGEST_SMALL {
        return (size / GRANULE, size);
    }
    let medium = MEDIUM_SIZES.partition_point(|&cell_size| cell_size < size);
    (SMALL_CLASSES + medium, MEDIUM_SIZES[medium])
}

impl Default for Space {
    fn default() -> Space {
        Space {
            classes: (0..SMALL_CLASSES + MEDIUM_SIZES.len())
                .map(|_| SizeClass::default())
                .collect(),
            medium_bumps: Default::default(),
            used: Vec::new(),
            full: Vec::new(),
            free: Vec::new(),
            large: Vec::new(),
            old_large: 0,
            chunks: Vec::new(),
            reserve: None,
            live_bytes: 0,
        }
    }
}

impl Space {
    /// Gives memory that is zero after its first `filled` bytes, and how many bytes were newly
    /// handed out to provide it.
    pub fn allocate(
        &mut self,
        size: usize,
        filled: usize,
        small: &mut [Bump],
    ) -> (Option<NonNull<u8>>, usize) {
        if size > LARGEST_CELL {
            let memory = self.allocate_large(size, filled.min(size));
            return (memory, memory.map_or(0, |_| size));
        }
        let (class, cell_size) = class_of(size);
        let medium = class.checked_sub(SMALL_CLASSES);
        let mut bump = medium.map_or_else(|| small[class], |medium| self.medium_bumps[medium]);
        let mut handed_out = 0;
        if bump.cursor + cell_size > bump.limit {
            let Some(run) = self.next_run(class, cell_size) else { return (None, 0) };
            handed_out = run.limit - run.cursor;
            // SAFETY: the run is made of free cells.
            unsafe { (run.cursor as *mut u8).write_bytes(0, handed_out) };
            bump = run;
        }
        let memory = NonNull::new(bump.cursor as *mut u8);
        bump.cursor += cell_size;
        *medium.map_or_else(|| &mut small[class], |medium| &mut self.medium_bumps[medium]) = bump;
        (memory, handed_out)
    }

    fn next_run(&mut self, class: usize, cell_size: usize) -> Option<Bump> {
        loop {
            if let Some((block, mut start)) = self.classes[class].current {
                while start + cell_size <= BLOCK_SIZE && is_marked(block.0 + start) {
                    start += cell_size;
                }
                if start + cell_size <= BLOCK_SIZE {
                    let free = block.next_marked(start).unwrap_or(BLOCK_SIZE) - start;
                    let end = start + (free.min(LONGEST_RUN) / cell_size).max(1) * cell_size;
                    self.classes[class].current = Some((block, end));
                    return Some(Bump { cursor: block.0 + start, limit: block.0 + end });
                }
            }
            let block =
                self.classes[class].available.pop().or_else(|| self.new_block(cell_size))?;
            self.used.push(block);
            self.classes[class].current = Some((block, FIRST_CELL));
        }
    }

    fn new_block(&mut self, cell_size: usize) -> Option<Block> {
        if self.free.is_empty() {
            if !self.chunks.is_empty() && self.reserve.is_none() {
                self.reserve = new_chunk();
            }
            let chunk = new_chunk().or_else(|| self.reserve.take())?;
            self.chunks.push(chunk);
            let start = chunk.as_ptr() as usize;
            self.free.extend((0..BLOCKS_PER_CHUNK).rev().map(|n| start + n * BLOCK_SIZE));
        }
        // SAFETY: `free` holds unused blocks of the chunks.
        self.free.pop().map(|address| unsafe { Block::format(address, cell_size) })
    }

    fn allocate_large(&mut self, size: usize, filled: usize) -> Option<NonNull<u8>> {
        // SAFETY: the layout is not empty.
        let memory = NonNull::new(unsafe { alloc::alloc(large_layout(size)?) })?;
        // SAFETY: the memory is fresh, and has room for the header and the object after it.
        unsafe {
            self.large.push(Block::format(memory.as_ptr() as usize, size));
            memory.add(FIRST_CELL + filled).write_bytes(0, size - filled);
            Some(memory.add(FIRST_CELL))
        }
    }

    /// Whether the system has refused memory, and little is left of what was held back.
    pub fn is_on_reserve(&self) -> bool {
        self.chunks.len() > 1 && self.reserve.is_none() && self.free.len() < BLOCKS_PER_CHUNK
    }

    /// The bytes in old objects.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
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
        self.old_large = 0;
        for block in self.used.iter().chain(&self.large) {
            block.header().marks.iter().for_each(|word| word.set(0));
        }
    }

    /// Frees the unmarked cells.
    pub fn sweep(&mut self, small: &mut [Bump]) {
        small.fill(Bump::default());
        self.medium_bumps.fill(Bump::default());
        self.classes.iter_mut().for_each(|class| class.current = None);
        // In reverse, so that the next allocations take the blocks in the same order again.
        for block in self.used.drain(..).rev() {
            let (before, live) = block.recount();
            self.live_bytes = self.live_bytes + live - before;
            let cell_size = block.header().cell_size.get();
            if live == 0 {
                self.free.push(block.0);
            } else if BLOCK_SIZE - FIRST_CELL - live < cell_size.max(BLOCK_SIZE / 8) {
                self.full.push(block);
            } else {
                self.classes[class_of(cell_size).0].available.push(block);
            }
        }
        for block in self.large.split_off(self.old_large) {
            let (before, live) = block.recount();
            self.live_bytes = self.live_bytes + live - before;
            if live == 0 { free_large(block) } else { self.large.push(block) }
        }
        self.old_large = self.large.len();
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        self.large.drain(..).for_each(free_large);
        for chunk in self.chunks.drain(..).chain(self.reserve) {
            // SAFETY: `new_chunk` made it with this layout, and the heap is going away.
            unsafe { alloc::dealloc(chunk.as_ptr(), CHUNK) };
        }
    }
}
