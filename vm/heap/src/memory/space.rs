//! Memory for objects: blocks of cells, a span of pages for each large object, and a mapping for
//! each huge one.
//!
//! Invariant: a block is in one list. It is in `used` if it may have a young object, and in
//! `unswept` from the end of a major collection's marking until its sweep. Nothing is allocated from
//! it meanwhile, so the bits of what was reached stay true.

use std::mem::replace;
use std::ptr::NonNull;

use moonwake_backend::Bump;

use super::bitmap::{Bitmap, GRANULE};
use super::block::{Block, LARGEST_CELL};
use super::huge::HugeObjects;
use super::pages::{LONGEST_SPAN, PAGE, Pages};
use super::{List, Meter, memcheck};

/// Sizes up to this have a class each, whose bump region compiled code shares.
const LARGEST_SMALL: usize = 256;
const SMALL_CLASSES: usize = LARGEST_SMALL / GRANULE + 1;
/// Just over powers of two, since arrays double and have a header. 344, 672 and 1304 are for
/// hash parts.
const MEDIUM_SIZES: [usize; 19] = [
    288,
    344,
    400,
    456,
    544,
    608,
    672,
    832,
    1056,
    1304,
    1488,
    1720,
    2184,
    2728,
    3272,
    4096,
    4680,
    6552,
    LARGEST_CELL,
];
/// A block whose gaps are shorter than this on average is not worth giving to another size.
const SHORTEST_SHARED_GAP: usize = 128;
/// Each gap costs a search, so while the old objects take less than this, short gaps are left empty.
/// The second is for a frugal space.
const SMALL_SPACE: [usize; 2] = [32 << 20, 8 << 20];
const MANY_SPARSE_BLOCKS: usize = 128;
/// What sweeping costs, in the marker's units of work.
const BLOCK_WORK: usize = 32;
const RELEASED_BYTES_PER_WORK: usize = 64;

/// Whether the object at `address` may be larger than any cell, which takes no look at it.
#[inline(always)]
pub fn may_be_large(address: usize) -> bool {
    address.is_multiple_of(PAGE)
}

struct SizeClass {
    /// The block being searched for runs, and the offset that the search has reached.
    current: Option<(Block, usize)>,
    /// Blocks with enough free cells to be worth searching.
    available: List<Block>,
    /// Blocks with so many that another size may take them.
    sparse: List<Block>,
}

pub struct Space {
    /// First, since dropping it must precede the reuse of its pages.
    shown: memcheck::Objects,
    classes: List<SizeClass>,
    medium_bumps: [Bump; MEDIUM_SIZES.len()],
    used: List<Block>,
    full: List<Block>,
    /// Mixed blocks with room, by the logarithm of their mean gap.
    mixed: List<List<Block>>,
    unswept: List<List<Block>>,
    huge: HugeObjects,
    pages: Pages,
    /// The bytes of the old objects in blocks.
    old_bytes: usize,
}

#[inline(always)]
fn class_of(size: usize) -> (usize, usize) {
    if size <= LARGEST_SMALL {
        return (size / GRANULE, size);
    }
    let medium = MEDIUM_SIZES.partition_point(|&cell_size| cell_size < size);
    (SMALL_CLASSES + medium, MEDIUM_SIZES[medium])
}

/// # Safety
/// The bytes must be free, or belong to an object that nobody has seen.
#[inline(always)]
unsafe fn zero(start: usize, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { (start as *mut u8).write_bytes(0, len) };
}

/// Allocation.
impl Space {
    pub fn new() -> Space {
        let meter = &Meter::default();
        let class = |_| SizeClass { current: None, available: meter.list(), sparse: meter.list() };
        Space {
            shown: memcheck::Objects::new(meter),
            classes: meter.list_of((0..SMALL_CLASSES + MEDIUM_SIZES.len()).map(class)),
            medium_bumps: Default::default(),
            used: meter.list(),
            full: meter.list(),
            mixed: meter.list_of((0..=LARGEST_CELL.ilog2()).map(|_| meter.list())),
            unswept: meter.list(),
            huge: HugeObjects::new(meter),
            pages: Pages::new(meter),
            old_bytes: 0,
        }
    }

    /// Gives memory that is zero after its first `filled` bytes, and how many bytes were newly
    /// handed out to provide it. A small size must have found no room in its bump region.
    #[inline]
    pub fn allocate(
        &mut self,
        size: usize,
        filled: usize,
        small: &mut [Bump],
    ) -> Option<(NonNull<u8>, usize)> {
        if size > LARGEST_SMALL {
            return self.allocate_larger(size, filled.min(size));
        }
        let Bump { cursor, limit } = self.next_run(size / GRANULE, size)?;
        memcheck::allow(cursor, limit - cursor);
        // SAFETY: the run is made of free cells.
        unsafe { zero(cursor, limit - cursor) };
        self.shown.add(cursor, size, size);
        small[size / GRANULE] = Bump { cursor: cursor + size, limit };
        Some((NonNull::new(cursor as *mut u8)?, limit - cursor))
    }

    /// Most of such an object is about to be overwritten, so each is zeroed by itself.
    #[inline(never)]
    fn allocate_larger(&mut self, size: usize, filled: usize) -> Option<(NonNull<u8>, usize)> {
        let (start, room, handed_out, is_zero) = if size <= LARGEST_CELL {
            let (class, cell_size) = class_of(size);
            let (mut bump, mut handed_out) = (self.medium_bumps[class - SMALL_CLASSES], 0);
            if bump.cursor + cell_size > bump.limit {
                bump = self.next_run(class, cell_size)?;
                handed_out = bump.limit - bump.cursor;
            }
            self.medium_bumps[class - SMALL_CLASSES] =
                Bump { cursor: bump.cursor + cell_size, ..bump };
            (bump.cursor, cell_size, handed_out, false)
        } else if size <= LONGEST_SPAN * PAGE {
            let span = self.pages.take(size.div_ceil(PAGE))?;
            self.used.push(Block::new(span, span.len()));
            (span.start, span.len(), span.len(), false)
        } else {
            let (start, is_new) = self.huge.allocate(size, self.pages.is_frugal)?;
            if is_new && self.pages.is_frugal {
                self.pages.release(size);
            }
            (start, size, size, is_new)
        };
        self.shown.add(start, size, room);
        if !is_zero {
            // SAFETY: the memory is free, and has room for the object.
            unsafe { zero(start + filled, size - filled) };
        }
        Some((NonNull::new(start as *mut u8)?, handed_out))
    }

    #[inline(always)]
    fn next_run(&mut self, class: usize, cell_size: usize) -> Option<Bump> {
        loop {
            if let Some((block, searched)) = &mut self.classes[class].current
                && let Some(run) = block.take_run(*searched, cell_size)
            {
                *searched = run.end;
                let start = block.span().start;
                return Some(Bump { cursor: start + run.start, limit: start + run.end });
            }
            self.open_block(class, cell_size)?;
        }
    }

    /// The heap only grows once no block of any size has much room.
    #[inline(never)]
    fn open_block(&mut self, class: usize, cell_size: usize) -> Option<()> {
        let SizeClass { available, sparse, .. } = &mut self.classes[class];
        let pages = if cell_size <= LARGEST_SMALL { 4 } else { 8 };
        let new = |span| Block::new(span, cell_size);
        let block = (sparse.pop().or_else(|| available.pop()))
            .or_else(|| self.pages.take_resident(pages).map(new))
            .or_else(|| self.borrow_block(cell_size))
            .or_else(|| self.pages.take(pages).map(new))?;
        self.used.push(block);
        let SizeClass { current, available, sparse } = &mut self.classes[class];
        *current = Some((block, 0));
        sparse.last().or(available.last()).inspect(|next| next.prefetch());
        Some(())
    }

    /// A block that other sizes have left gaps in, of which one is sure to take a cell.
    fn borrow_block(&mut self, cell_size: usize) -> Option<Block> {
        let mut roomy = self.mixed.iter_mut().skip(cell_size.next_power_of_two().ilog2() as usize);
        roomy.find_map(List::pop).or_else(|| {
            // Mixed blocks are slower to allocate from, so a little idle room is left alone.
            let idle: usize = self.classes.iter().map(|class| class.sparse.len()).sum();
            (idle >= MANY_SPARSE_BLOCKS).then_some(())?;
            let suits = |block: &Block| block.mean_gap() >= cell_size;
            let mut sparse = self.classes.iter_mut().map(|class| &mut class.sparse);
            sparse.find(|blocks| blocks.last().is_some_and(suits))?.pop().map(Block::mixed)
        })
    }
}

/// Sizes.
impl Space {
    /// Whether the system has refused memory, and little is left of what was held back.
    #[inline]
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

    #[inline]
    pub fn old_bytes(&self) -> usize {
        self.old_bytes + self.huge.old_bytes()
    }

    /// The most that it can have resident, with its free space and its own lists.
    pub fn resident_bytes(&self) -> usize {
        self.pages.resident_bytes() + self.huge.mapped_bytes() + self.used.allocator().bytes()
    }

    /// The bytes that were handed out, and that no object has taken yet.
    pub fn unused_bytes(&self, small: &[Bump]) -> usize {
        small.iter().chain(&self.medium_bumps).map(|bump| bump.limit - bump.cursor).sum()
    }

    /// Returns free memory to the system until no more than `bytes` is resident, if it can, and
    /// tells whether `budget` was enough to try.
    pub fn shrink_to(&mut self, bytes: usize, budget: &mut usize) -> bool {
        if self.pages.is_frugal && self.resident_bytes() > bytes {
            self.huge.drop_spares(0);
        }
        let excess = (self.resident_bytes() - self.huge.spare_bytes()).saturating_sub(bytes);
        let affordable = budget.saturating_mul(RELEASED_BYTES_PER_WORK).max(PAGE << 6);
        let released = self.pages.release(excess.min(affordable));
        *budget = budget.saturating_sub(released / RELEASED_BYTES_PER_WORK);
        excess <= affordable || released == 0
    }
}

/// Sweeping.
impl Space {
    fn lists(&mut self) -> impl Iterator<Item = &mut List<Block>> {
        let classes = self.classes.iter_mut().flat_map(|c| [&mut c.available, &mut c.sparse]);
        classes.chain(&mut self.mixed).chain([&mut self.full, &mut self.used])
    }

    /// The addresses of the old objects, while no sweep is in progress.
    pub fn old_objects(&mut self) -> List<usize> {
        let mut objects = self.used.allocator().list_of(self.huge.old_objects());
        objects.extend(self.lists().flat_map(|blocks| &*blocks).flat_map(|b| b.old_objects()));
        objects
    }

    fn close_runs(&mut self, small: &mut [Bump]) {
        small.fill(Bump::default());
        self.medium_bumps.fill(Bump::default());
        self.classes.iter_mut().for_each(|class| class.current = None);
    }

    /// Puts a block whose old objects have changed into the list where it now belongs.
    fn file(&mut self, before: Block) {
        let block = before.recounted();
        self.old_bytes = self.old_bytes + block.old_bytes() - before.old_bytes();
        if block.old_bytes() == 0 {
            return self.pages.give_back(block.span());
        }
        let (free, len) = (block.free_bytes(), block.span().len());
        let is_small = self.old_bytes < SMALL_SPACE[usize::from(self.pages.is_frugal)];
        let list = match block.cell_size() {
            _ if free < len / 8 => &mut self.full,
            Some(size) if is_small && block.mean_gap() < 2 * size => &mut self.full,
            Some(size) if free < size => &mut self.full,
            Some(size) if free < len / 2 || block.mean_gap() < SHORTEST_SHARED_GAP => {
                &mut self.classes[class_of(size).0].available
            }
            Some(size) => &mut self.classes[class_of(size).0].sparse,
            None => &mut self.mixed[block.mean_gap().clamp(1, LARGEST_CELL).ilog2() as usize],
        };
        list.push(block);
    }

    /// Frees the young objects that a minor collection has not made old.
    pub fn sweep_young(&mut self, small: &mut [Bump]) {
        self.shown.free_unless(|address| Bitmap::Old.has(address));
        self.close_runs(small);
        // In reverse, so that the next allocations take the blocks in the same order again.
        while let Some(block) = self.used.pop() {
            self.used.iter().nth_back(3).inspect(|soon| soon.prefetch());
            self.file(block);
        }
        self.pages.rewind();
        self.huge.sweep_young();
        self.huge.limit_spares(self.pages.is_frugal);
    }

    /// Undoes the marking of a major collection that will not be finished.
    pub fn forget_reached(&mut self) {
        self.lists().flat_map(|blocks| &*blocks).for_each(|block| block.forget_reached());
        self.huge.forget_reached();
    }

    /// Ends the marking of a major collection. Dead objects stay intact until [`Space::sweep`].
    pub fn start_sweep(&mut self, small: &mut [Bump]) {
        self.shown.condemn_unless(|address| Bitmap::Reached.has(address));
        self.close_runs(small);
        let meter = self.used.allocator().clone();
        let lists = self.lists().filter(|blocks| !blocks.is_empty());
        self.unswept = meter.list_of(lists.map(|blocks| replace(blocks, meter.list())));
        self.huge.start_sweep();
    }

    /// Frees objects that were not reached, and tells whether `budget` was enough for all.
    pub fn sweep(&mut self, budget: &mut usize) -> bool {
        self.shown.free_condemned_unless(|address| Bitmap::Reached.has(address));
        while *budget > 0 {
            let work = if let Some(size) = self.huge.free_next_dead() {
                size / RELEASED_BYTES_PER_WORK
            } else if let Some(blocks) = self.unswept.last_mut() {
                match blocks.pop() {
                    Some(block) => {
                        block.keep_reached();
                        self.file(block);
                    }
                    None => _ = self.unswept.pop(),
                }
                BLOCK_WORK
            } else {
                self.huge.keep_reached();
                break;
            };
            *budget = budget.saturating_sub(work);
        }
        self.pages.rewind();
        self.huge.limit_spares(self.pages.is_frugal);
        *budget > 0
    }
}
