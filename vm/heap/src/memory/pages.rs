//! Memory from the system: chunks that are handed out in spans of pages, and mappings for objects
//! too large for those.
//!
//! Invariant: a chunk's first pages hold its bitmaps. No free page has an old or a reached object.

use std::cell::Cell;
use std::sync::Mutex;

use super::bitmap::{BITMAP, Bitmap, CHUNK};
use super::{List, Meter, memcheck};

pub const PAGE: usize = 4 << 10;
const PAGES_PER_CHUNK: usize = CHUNK / PAGE;
const BITMAP_PAGES: usize = Bitmap::COUNT * BITMAP / PAGE;
/// The most pages in a span. Longer ones would leave too much of a chunk unused.
pub const LONGEST_SPAN: usize = (PAGES_PER_CHUNK - BITMAP_PAGES) / 3;
/// Pages go back to the system in groups of this many. No host has larger pages than a group.
const GROUP: usize = 16;
/// A heap that has used this many groups asks for the pages of further ones together, which is
/// cheaper than a fault for each.
const FEW_GROUPS: usize = 8;
/// Memory beyond this much comes in the processor's large pages, which are cheaper still.
const MODEST: usize = 2 * CHUNK;

/// Memory that starts at a multiple of [`CHUNK`], and that is zero at first.
pub struct Mapping {
    pub start: usize,
    pub len: usize,
}

impl Mapping {
    /// At least `len` bytes.
    pub fn new(len: usize) -> Option<Mapping> {
        let len = len.checked_next_multiple_of(GROUP * PAGE)?;
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        let padded = len.checked_add(CHUNK)?;
        // SAFETY: a new anonymous mapping disturbs no other memory.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), padded, access, kind, -1, 0) };
        let base = (base != libc::MAP_FAILED).then(|| base.expose_provenance())?;
        let start = base.next_multiple_of(CHUNK);
        drop(Mapping { start: base, len: start - base });
        drop(Mapping { start: start + len, len: base + padded - start - len });
        Some(Mapping { start, len })
    }

    pub fn prefer_large_pages(&self, wanted: bool) {
        #[cfg(target_os = "linux")]
        {
            let advice = if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
            // SAFETY: this advice changes no contents.
            unsafe { libc::madvise(self.start as *mut _, self.len, advice) };
        }
        #[cfg(not(target_os = "linux"))]
        let _ = wanted;
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the range was mapped by `new`, and only its owner uses it.
            unsafe { libc::munmap(self.start as *mut _, self.len) };
        }
    }
}

/// Whether the system would map this many more bytes now.
pub fn system_can_spare(bytes: usize) -> bool {
    Mapping::new(bytes).is_some()
}

/// Gives the pages of a long stretch of memory back to the system, where that leaves it all zero.
/// Otherwise it changes nothing.
///
/// # Safety
/// The stretch is part of one object, which is valid either way.
pub unsafe fn discard(start: *mut u8, len: usize) {
    if !cfg!(target_os = "linux") || len < CHUNK {
        return;
    }
    let head = start.align_offset(GROUP * PAGE);
    let whole = (len - head) / (GROUP * PAGE) * (GROUP * PAGE);
    // SAFETY: all three pieces lie in the stretch, whose mapping is private and anonymous.
    unsafe {
        if libc::madvise(start.add(head).cast(), whole, libc::MADV_DONTNEED) == 0 {
            start.write_bytes(0, head);
            start.add(head + whole).write_bytes(0, len - head - whole);
        }
    }
}

/// The chunk of a heap that was dropped, with which the next one starts without page faults.
static RECYCLED: Mutex<Option<Mapping>> = Mutex::new(None);

/// Pages in a row, numbered through all chunks.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: usize,
    first: u32,
    count: u32,
}

impl Span {
    #[inline]
    pub fn len(self) -> usize {
        self.count as usize * PAGE
    }

    #[inline]
    pub fn words<'a>(self, bitmap: Bitmap) -> &'a [Cell<u64>] {
        // SAFETY: spans lie in chunks, which last as long as the heap.
        unsafe { bitmap.words(self.start, self.len()) }
    }
}

pub struct Pages {
    chunks: List<Mapping>,
    /// A chunk that is held back, so that the program can reach a poll when memory runs out.
    reserve: Option<Mapping>,
    /// A bit for each page.
    free: List<u64>,
    free_pages: usize,
    /// By its length, the page before which no free span starts.
    first_fit: [u32; LONGEST_SPAN + 1],
    /// For each group, whether it has been used since the system last had it.
    resident: List<bool>,
    resident_groups: usize,
    /// Large pages would make more memory resident than is counted.
    pub is_frugal: bool,
}

impl Pages {
    pub fn new(meter: &Meter) -> Pages {
        Pages {
            chunks: meter.list(),
            reserve: None,
            free: meter.list(),
            free_pages: 0,
            first_fit: [0; LONGEST_SPAN + 1],
            resident: meter.list(),
            resident_groups: 0,
            is_frugal: false,
        }
    }

    /// The first page from `page` on that is free, or that is not.
    fn next(&self, page: usize, is_free: bool) -> Option<usize> {
        let word = |index: usize| self.free.get(index).map(|&w| if is_free { w } else { !w });
        let mut index = page / 64;
        let mut bits = word(index)? & u64::MAX << (page % 64);
        while bits == 0 {
            index += 1;
            bits = word(index)?;
        }
        Some(index * 64 + bits.trailing_zeros() as usize)
    }

    fn find(&self, mut page: usize, count: usize) -> Option<usize> {
        loop {
            let first = self.next(page, true)?;
            page = self.next(first, false).unwrap_or(self.free.len() * 64);
            if page - first >= count {
                return Some(first);
            }
        }
    }

    /// Makes free pages used, or used ones free.
    fn toggle(&mut self, mut page: usize, count: usize) {
        let end = page + count;
        while page < end {
            let bits = (end - page).min(64 - page % 64);
            self.free[page / 64] ^= u64::MAX >> (64 - bits) << (page % 64);
            page += bits;
        }
    }

    fn address(&self, page: usize) -> usize {
        self.chunks[page / PAGES_PER_CHUNK].start + page % PAGES_PER_CHUNK * PAGE
    }

    /// Adds a chunk, and gives its first free page.
    fn grow(&mut self) -> Option<usize> {
        let wants_large_pages = !self.is_frugal && self.chunks.len() * CHUNK >= MODEST;
        let new = || Mapping::new(CHUNK).inspect(|new| new.prefer_large_pages(wants_large_pages));
        let chunk = if self.chunks.is_empty() {
            RECYCLED.lock().ok().and_then(|mut chunk| chunk.take()).or_else(new)?
        } else {
            self.reserve = self.reserve.take().or_else(new);
            new().or_else(|| self.reserve.take())?
        };
        let first = self.chunks.len() * PAGES_PER_CHUNK + BITMAP_PAGES;
        self.chunks.push(chunk);
        self.free.resize(self.chunks.len() * PAGES_PER_CHUNK / 64, 0);
        self.resident.resize(self.chunks.len() * PAGES_PER_CHUNK / GROUP, false);
        self.toggle(first, PAGES_PER_CHUNK - BITMAP_PAGES);
        self.free_pages += PAGES_PER_CHUNK - BITMAP_PAGES;
        Some(first)
    }

    /// The first of the lowest `count` free pages in a row, so that the highest stay unused.
    fn lowest(&mut self, count: usize) -> Option<usize> {
        let first = self.find(self.first_fit[count] as usize, count);
        self.first_fit[count] = first.unwrap_or(self.free.len() * 64).try_into().ok()?;
        first
    }

    pub fn take(&mut self, count: usize) -> Option<Span> {
        let first = self.lowest(count).or_else(|| self.grow())?;
        self.take_at(first, count)
    }

    /// The same, if that needs no more memory from the system.
    pub fn take_resident(&mut self, count: usize) -> Option<Span> {
        let first =
            self.lowest(count).filter(|first| self.resident[(first + count - 1) / GROUP])?;
        self.take_at(first, count)
    }

    fn take_at(&mut self, first: usize, count: usize) -> Option<Span> {
        self.first_fit[count] = u32::try_from(first + count).ok()?;
        self.toggle(first, count);
        self.free_pages -= count;
        for group in first / GROUP..(first + count).div_ceil(GROUP) {
            if !std::mem::replace(&mut self.resident[group], true) {
                self.resident_groups += 1;
                self.populate(group);
            }
        }
        memcheck::forbid(self.address(first), count * PAGE);
        Some(Span { start: self.address(first), first: first as u32, count: count as u32 })
    }

    fn populate(&self, group: usize) {
        if cfg!(target_os = "linux") && self.resident_groups > FEW_GROUPS && !memcheck::IS_ON {
            #[cfg(target_os = "linux")]
            // SAFETY: this advice changes no contents. An older kernel refuses it.
            unsafe {
                let start = self.address(group * GROUP) as *mut _;
                libc::madvise(start, GROUP * PAGE, libc::MADV_POPULATE_WRITE);
            }
        }
    }

    /// Frees a span without old objects. It is used again after the next [`Pages::rewind`].
    pub fn give_back(&mut self, span: Span) {
        self.toggle(span.first as usize, span.count as usize);
        self.free_pages += span.count as usize;
    }

    pub fn rewind(&mut self) {
        self.first_fit.fill(0);
    }

    pub fn resident_bytes(&self) -> usize {
        self.resident_groups * GROUP * PAGE
    }

    /// Lets the system have about this many `bytes` of free pages, the highest first, and says how
    /// many it got.
    pub fn release(&mut self, bytes: usize) -> usize {
        let before = self.resident_bytes();
        let is_idle = |pages: &Pages, group: usize| {
            let bits = pages.free[group * GROUP / 64] >> (group * GROUP % 64);
            pages.resident[group] && bits.trailing_ones() as usize >= GROUP
        };
        let (mut wanted, mut end) = (bytes / (GROUP * PAGE), self.resident.len());
        while wanted > 0 && end > 0 {
            // A chunk's first group holds bitmaps and is never idle, so no run leaves its chunk.
            let run = (0..end).rev().take(wanted).take_while(|&group| is_idle(self, group)).count();
            if run > 0 {
                let (start, len) = (self.address((end - run) * GROUP), run * GROUP * PAGE);
                // SAFETY: the pages are free, and nothing relies on what free pages hold.
                unsafe { libc::madvise(start as *mut _, len, libc::MADV_DONTNEED) };
                self.resident[end - run..end].fill(false);
                self.resident_groups -= run;
                wanted -= run;
            }
            end -= run.max(1);
        }
        before - self.resident_bytes()
    }

    /// Whether the system has refused memory, and little is left of what was held back.
    #[inline]
    pub fn is_on_reserve(&self) -> bool {
        self.chunks.len() > 1 && self.reserve.is_none() && self.free_pages < PAGES_PER_CHUNK
    }

    /// Whether half of that is gone too.
    pub fn is_reserve_low(&self) -> bool {
        self.is_on_reserve() && self.free_pages < PAGES_PER_CHUNK / 2
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let Some(first) = self.chunks.drain(..).next() else { return };
        let groups = &self.resident[..PAGES_PER_CHUNK / GROUP];
        let used = groups.iter().rposition(|&is_resident| is_resident).map_or(0, |last| last + 1);
        for bitmap in [Bitmap::Old, Bitmap::Reached] {
            // SAFETY: it is a chunk.
            let words = unsafe { bitmap.words(first.start, used * GROUP * PAGE) };
            words.iter().filter(|word| word.get() != 0).for_each(|word| word.set(0));
        }
        if let Ok(mut recycled) = RECYCLED.lock() {
            recycled.get_or_insert(first);
        }
    }
}
