//! Counts the memory that a VM holds outside its objects.
//!
//! Invariant: every container in this crate allocates through a [`Meter`], so it is counted from
//! its first byte to its drop. `clippy.toml` refuses the standard ones. What another crate
//! allocates is counted by a [`Charge`] that lives beside it.

use std::alloc::Layout;
use std::cell::Cell;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator, Global};

/// A counted vector.
pub type List<T> = allocator_api2::vec::Vec<T, Meter>;
/// A counted hash map, for keys that no script chooses.
pub type Map<K, V> = hashbrown::HashMap<K, V, rustc_hash::FxBuildHasher, Meter>;

/// What a block of `bytes` takes from the system's allocator, with its bookkeeping.
pub fn allocation_cost(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes.saturating_add(8 + 15) & !15).max(32) }
}

/// An allocator that knows how much it has handed out. Its clones share the count.
#[derive(Clone, Default)]
#[expect(clippy::disallowed_types, reason = "this is the count itself")]
pub struct Meter(std::rc::Rc<Cell<usize>>);

impl Meter {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.get()
    }

    #[inline]
    fn replace(&self, old: usize, new: usize) {
        self.0.set(self.0.get().wrapping_sub(old).wrapping_add(new));
    }

    #[inline]
    fn resize(&self, old: usize, new: usize) {
        self.replace(allocation_cost(old), allocation_cost(new));
    }

    #[inline]
    pub fn list<T>(&self) -> List<T> {
        List::new_in(self.clone())
    }

    /// A list of `items`, with no room to spare if their number is known.
    pub fn list_of<T>(&self, items: impl IntoIterator<Item = T>) -> List<T> {
        let items = items.into_iter();
        let mut list = List::with_capacity_in(items.size_hint().0, self.clone());
        list.extend(items);
        list
    }

    pub fn map<K, V>(&self) -> Map<K, V> {
        Map::with_hasher_in(rustc_hash::FxBuildHasher, self.clone())
    }

    /// Counts `bytes` that were allocated elsewhere, until the result is dropped.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.replace(0, bytes);
        Charge { meter: self.clone(), bytes: Cell::new(bytes) }
    }
}

// SAFETY: every call goes to the global allocator unchanged.
unsafe impl Allocator for Meter {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Global.allocate(layout).inspect(|_| self.resize(0, layout.size()))
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        self.resize(layout.size(), 0);
        // SAFETY: the caller's promise.
        unsafe { Global.deallocate(block, layout) }
    }

    unsafe fn grow(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe { Global.grow(block, old, new) }.inspect(|_| self.resize(old.size(), new.size()))
    }

    unsafe fn shrink(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe { Global.shrink(block, old, new) }.inspect(|_| self.resize(old.size(), new.size()))
    }
}

/// Bytes that count on a [`Meter`] for as long as this exists.
pub struct Charge {
    meter: Meter,
    bytes: Cell<usize>,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub fn set(&self, bytes: usize) {
        self.meter.replace(self.bytes.replace(bytes), bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
