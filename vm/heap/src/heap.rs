//! The heap: allocation, and the requests that wait for the next poll.
//!
//! An object whose size a program chooses is made by a function that can fail. The others are small
//! and cannot fail: when the system refuses memory they come from a reserve, which lasts until the
//! next poll raises the error.

use std::alloc::{Layout, handle_alloc_error};
use std::hash::BuildHasher;
use std::mem::needs_drop;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use moonwake_backend::Context;

use crate::collector::{Collector, Pace};
use crate::gc::{Gc, Header};
use crate::memory::{LARGEST_CELL, List, Meter, OutOfMemory, Space};
use crate::object::{Appends, Array, Change, Lookups, Shapes, Stack, Strings, Watcher};

/// The reasons why running code should come to a poll, as bits of the context's interrupt byte.
pub mod interrupt {
    pub const COLLECT: u8 = 1;
    /// An assumption of compiled code is broken.
    pub const INVALIDATED: u8 = 2;
    pub const FINALIZE: u8 = 4;
    pub const OUT_OF_MEMORY: u8 = 8;
    /// Another thread, or a signal handler, wants the program stopped.
    pub const STOP: u8 = 16;
    /// The compiler thread has finished a job.
    pub const COMPILED: u8 = 32;
    /// The host wants the program ended. The request stands until the host withdraws it.
    pub const HALT: u8 = 64;
    /// Polls burn fuel. It stands while the interpreter runs.
    pub const METERED: u8 = 128;
}

/// The objects, and what the collector keeps between collections.
#[repr(C)]
pub struct Heap {
    /// First, so that compiled code's context pointer is also the heap's and the VM's address.
    pub context: Context,
    /// Before `space`, since dropping it drops objects.
    pub(crate) collector: Collector,
    pub(crate) space: Space,
    pub(crate) pace: Pace,
    pub(crate) meter: Meter,
    pub(crate) strings: Strings,
    pub(crate) appends: Appends,
    pub(crate) shapes: Shapes,
    pub(crate) lookups: Lookups,
    /// Empty, or left by a coroutine. What it holds is stale.
    pub(crate) spare_stack: Stack,
    /// Hashes of keys that a script chooses depend on it.
    pub(crate) seed: u64,
    pub(crate) empty_array: Option<Gc<Array>>,
    pub(crate) chunks_made: u64,
    /// The watchers that have not been told of a change yet.
    pub(crate) changes: List<(Watcher, Change)>,
}

impl Heap {
    /// # Safety
    /// No object of this heap may be used once it is dropped, or be given to another heap.
    pub unsafe fn new() -> Heap {
        let meter = Meter::default();
        let mut heap = Heap {
            context: Context::default(),
            collector: Collector::new(&meter),
            space: Space::new(),
            pace: Pace::default(),
            strings: Strings::new(&meter),
            appends: Appends::default(),
            shapes: Shapes::new(&meter),
            lookups: Lookups::new(&meter),
            spare_stack: Stack::new(&meter),
            seed: std::hash::RandomState::new().hash_one(0) | 1,
            empty_array: None,
            chunks_made: 0,
            changes: meter.list(),
            meter,
        };
        heap.empty_array = Some(heap.new_empty_array());
        heap.name_events();
        heap.make_unused_key();
        heap
    }

    /// What counts the memory that is held for this heap's programs outside its objects.
    #[inline]
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    /// The array part of every table that has none.
    #[inline(always)]
    pub fn empty_array(&self) -> Gc<Array> {
        self.empty_array.expect("made with the heap")
    }

    /// Makes a small object, which `trailing` zero bytes follow.
    #[inline(always)]
    pub(crate) fn allocate<T>(&mut self, object: T, trailing: usize) -> Gc<T> {
        const { assert!(!needs_drop::<T>(), "an object that owns memory needs `allocate_owner`") };
        let memory = self.allocate_bytes(size_of::<T>().saturating_add(trailing));
        // SAFETY: the memory is fresh, and at least as large as a `T`.
        unsafe { place(object, memory) }
    }

    /// Makes an object that is dropped when it dies.
    pub(crate) fn allocate_owner<T>(&mut self, object: T) -> Gc<T> {
        let memory = self.allocate_bytes(size_of::<T>());
        // SAFETY: the memory is fresh, and as large as a `T`.
        let object = unsafe { place(object, memory) };
        self.collector.add_owner(object.erase());
        self.notice_growth();
        object
    }

    /// Makes an object of any size, which `trailing` bytes follow. Those are zero, but perhaps for
    /// the first `filled`.
    ///
    /// # Safety
    /// The caller must write those `filled` bytes before anything reads them.
    #[inline(always)]
    pub(crate) unsafe fn try_allocate<T>(
        &mut self,
        object: T,
        trailing: usize,
        filled: usize,
    ) -> Result<Gc<T>, OutOfMemory> {
        const { assert!(!needs_drop::<T>(), "an object that owns memory needs `allocate_owner`") };
        let size = rounded(size_of::<T>().saturating_add(trailing));
        let memory = match self.bump(size) {
            Some(memory) => memory,
            None => self.try_allocate_slowly(size, size_of::<T>() + filled)?,
        };
        // SAFETY: the memory is fresh, and at least as large as a `T`.
        Ok(unsafe { place(object, memory) })
    }

    /// Zeroed memory for a small object.
    #[inline(always)]
    pub fn allocate_bytes(&mut self, size: usize) -> NonNull<u8> {
        let size = rounded(size);
        self.bump(size).unwrap_or_else(|| self.allocate_slowly(size))
    }

    #[inline(always)]
    fn bump(&mut self, size: usize) -> Option<NonNull<u8>> {
        let bump = self.context.bump.get_mut(size / 8).filter(|b| b.cursor + size <= b.limit)?;
        let address = bump.cursor;
        bump.cursor += size;
        // SAFETY: a bump region with room in it lies inside a block.
        Some(unsafe { NonNull::new_unchecked(address as *mut u8) })
    }

    #[cold]
    #[inline(never)]
    fn allocate_slowly(&mut self, size: usize) -> NonNull<u8> {
        self.take_from_space(size, 0)
            .unwrap_or_else(|_| handle_alloc_error(Layout::new::<Header>()))
    }

    #[cold]
    #[inline(never)]
    fn try_allocate_slowly(
        &mut self,
        size: usize,
        filled: usize,
    ) -> Result<NonNull<u8>, OutOfMemory> {
        // The reserve is for what cannot fail, such as the message of this error.
        let needs_reserve =
            self.space.is_on_reserve() && size > LARGEST_CELL || self.space.is_reserve_low();
        if size > self.room() || needs_reserve {
            return Err(OutOfMemory);
        }
        self.take_from_space(size, filled)
    }

    #[inline(always)]
    fn take_from_space(&mut self, size: usize, filled: usize) -> Result<NonNull<u8>, OutOfMemory> {
        let allocated = self.space.allocate(size, filled, &mut self.context.bump);
        if self.space.is_on_reserve() {
            self.request(interrupt::OUT_OF_MEMORY);
        }
        let (memory, handed_out) = allocated.ok_or(OutOfMemory)?;
        self.count_towards_collection(handed_out);
        Ok(memory)
    }

    /// Gives `list` room for `more` items, within the limit.
    pub fn reserve<T>(&self, list: &mut List<T>, more: usize) -> Result<(), OutOfMemory> {
        let missing = more.saturating_sub(list.capacity() - list.len());
        if missing.saturating_mul(size_of::<T>()) > self.room() {
            return Err(OutOfMemory);
        }
        list.try_reserve_exact(more).or(Err(OutOfMemory))?;
        self.notice_growth();
        Ok(())
    }

    #[inline]
    pub fn request(&self, reason: u8) {
        self.context.interrupt.fetch_or(reason, Ordering::Relaxed);
    }

    /// Withdraws a request, and tells whether it had been made.
    #[inline]
    pub fn take_request(&self, reason: u8) -> bool {
        self.requests() & reason != 0
            && self.context.interrupt.fetch_and(!reason, Ordering::Acquire) & reason != 0
    }

    #[inline(always)]
    pub fn requests(&self) -> u8 {
        self.context.interrupt.load(Ordering::Relaxed)
    }
}

/// Sizes are whole words, and at least two.
#[inline(always)]
fn rounded(size: usize) -> usize {
    (size.saturating_add(7) & !7).max(16)
}

/// # Safety
/// `memory` must be a fresh cell with room for a `T`.
#[inline(always)]
unsafe fn place<T>(object: T, memory: NonNull<u8>) -> Gc<T> {
    const { assert!(align_of::<T>() <= 8) };
    // SAFETY: the caller's promise. Cells are aligned to words.
    unsafe { memory.cast::<T>().write(object) };
    Gc(memory.cast())
}
