//! The heap: a tracing, generational collector that never moves an object.
//!
//! Invariant: collections run only at the interpreter's polls, when no compiled frame exists and no
//! Rust code holds a [`Gc`] that is not also reachable from the roots. An allocation merely asks
//! for one. That is why a `Gc` can be copied and followed freely anywhere else.
//!
//! A marked object is old. An old object's barrier byte is set until it is next written to, and
//! from then on it is in `remembered`.

mod collect;
mod intern;
mod pace;
mod pages;
mod space;

use std::cell::Cell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use moonwake_backend::Context;

pub use self::collect::{Marker, Object, classify};
use self::intern::Interner;
use self::pace::Pace;
use self::space::Space;
use crate::jit::UnitId;
use crate::object::{Array, Shapes};
use crate::value::Value;

/// The reasons why running code should come to a poll, as bits of the context's interrupt byte.
pub mod interrupt {
    pub const COLLECT: u8 = 1;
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

/// What unwinds to the interpreter's loop when a large allocation fails.
pub struct OutOfMemory;

/// What kind of object a header starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u16)]
pub enum Class {
    Values,
    Ints,
    Floats,
    Booleans,
    Str,
    Table,
    Hash,
    Closure,
    Cell,
    Native,
    Userdata,
    Thread,
    Proto,
    Shape,
}

/// The start of every object, as `moonwake_ir` lays it out.
#[repr(C)]
pub struct Header {
    pub class: Class,
    barrier: Cell<bool>,
    /// Each class has its own use for these.
    pub flags: Cell<u8>,
    pub len: Cell<u32>,
}

impl Header {
    /// On a table or a userdata: its finalizer has yet to run.
    pub const FINALIZABLE: u8 = 1;

    #[inline(always)]
    pub fn new(class: Class, len: u32) -> Header {
        Header { class, barrier: Cell::new(false), flags: Cell::new(0), len: Cell::new(len) }
    }

    pub fn has_flag(&self, flag: u8) -> bool {
        self.flags.get() & flag != 0
    }

    pub fn set_flag(&self, flag: u8, on: bool) {
        self.flags.set(if on { self.flags.get() | flag } else { self.flags.get() & !flag });
    }
}

/// A reference to a heap object. Every `T` is `repr(C)` and starts with a [`Header`].
#[repr(transparent)]
pub struct Gc<T>(NonNull<T>);

impl<T> Gc<T> {
    /// # Safety
    /// `address` must be that of a live `T` on the heap.
    #[inline(always)]
    pub unsafe fn from_address(address: usize) -> Gc<T> {
        // SAFETY: no object lies at address 0.
        Gc(unsafe { NonNull::new_unchecked(address as *mut T) })
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.as_ptr() as usize
    }

    #[inline(always)]
    pub fn erase(self) -> Gc<Header> {
        Gc(self.0.cast())
    }

    /// The object, borrowed until the next poll.
    #[inline(always)]
    pub fn get<'a>(self) -> &'a T {
        // SAFETY: by the module's invariant the object outlives any Rust code that can name it.
        unsafe { self.0.as_ref() }
    }

    /// The items that follow the object's fixed part.
    ///
    /// # Safety
    /// The object must have `count` valid items at `offset`.
    #[inline(always)]
    pub unsafe fn trailing<'a, Item>(self, offset: usize, count: usize) -> &'a [Item] {
        // SAFETY: the caller's promise, and the module's invariant.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().byte_add(offset).cast(), count) }
    }
}

impl<T> Clone for Gc<T> {
    fn clone(&self) -> Gc<T> {
        *self
    }
}

impl<T> Copy for Gc<T> {}

impl<T> PartialEq for Gc<T> {
    #[inline(always)]
    fn eq(&self, other: &Gc<T>) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Gc<T> {}

impl<T> Hash for Gc<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> Deref for Gc<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.get()
    }
}

/// The objects, and what the collector keeps between collections.
#[repr(C)]
pub struct Heap {
    /// First, so that compiled code's context pointer is also the heap's and the VM's address.
    pub context: Context,
    space: Space,
    strings: Interner,
    /// Hashes of keys that a script chooses depend on it.
    pub seed: u64,
    pub shapes: Shapes,
    empty_array: Option<Gc<Array>>,
    remembered: Vec<Gc<Header>>,
    /// Objects that the next minor collection keeps, since only a major one may free them.
    tenured: Vec<Gc<Header>>,
    /// Objects that own memory outside the heap. The first `old_owners` of them are old.
    owners: Vec<Gc<Header>>,
    old_owners: usize,
    /// Objects with a finalizer, in the order in which they got it.
    finalizable: Vec<Value>,
    /// Objects whose finalizer is due, the next one last.
    pub to_finalize: Vec<Value>,
    /// Compiled units whose assumptions a write has broken.
    pub invalidated: Vec<(UnitId, moonwake_report::Setback)>,
    pub pace: Pace,
}

impl Heap {
    pub fn new() -> Heap {
        let mut heap = Heap {
            context: Context::default(),
            space: Space::default(),
            strings: Interner::default(),
            seed: std::hash::RandomState::new().hash_one(0) | 1,
            shapes: Shapes::default(),
            empty_array: None,
            remembered: Vec::new(),
            tenured: Vec::new(),
            owners: Vec::new(),
            old_owners: 0,
            finalizable: Vec::new(),
            to_finalize: Vec::new(),
            invalidated: Vec::new(),
            pace: Pace::default(),
        };
        heap.empty_array = Some(heap.new_array(Class::Values, 0));
        heap
    }

    /// The array part of every table that has none.
    #[inline(always)]
    pub fn empty_array(&self) -> Gc<Array> {
        self.empty_array.expect("made with the heap")
    }

    /// Places `object` at the start of `size` zeroed bytes.
    #[inline(always)]
    pub fn allocate<T>(&mut self, object: T, size: usize) -> Gc<T> {
        debug_assert!(size >= size_of::<T>() && align_of::<T>() <= 8);
        let memory = self.allocate_bytes(size).cast::<T>();
        // SAFETY: the memory is fresh, aligned, and at least as large as a `T`.
        unsafe { memory.write(object) };
        Gc(memory)
    }

    /// Allocates an object that must be dropped, and that owns `external` bytes elsewhere.
    pub fn allocate_owner<T>(&mut self, object: T, external: usize) -> Gc<T> {
        let object = self.allocate(object, size_of::<T>());
        self.owners.push(object.erase());
        self.charge(external);
        object
    }

    #[inline(always)]
    pub fn allocate_bytes(&mut self, size: usize) -> NonNull<u8> {
        let size = size.next_multiple_of(8).max(16);
        if let Some(bump) = self.context.bump.get_mut(size / 8)
            && bump.cursor + size <= bump.limit
        {
            let address = bump.cursor;
            bump.cursor += size;
            // SAFETY: a bump region with room in it lies inside a block.
            return unsafe { NonNull::new_unchecked(address as *mut u8) };
        }
        self.allocate_slowly(size, 0)
    }

    /// Like `allocate`, but a large object's first `filled` bytes are not zeroed.
    ///
    /// # Safety
    /// The caller must write those bytes before anything reads them.
    #[inline(always)]
    pub unsafe fn allocate_to_fill<T>(&mut self, object: T, size: usize, filled: usize) -> Gc<T> {
        if size <= space::LARGEST_CELL {
            return self.allocate(object, size);
        }
        let memory = self.allocate_slowly(size.next_multiple_of(8), filled).cast::<T>();
        // SAFETY: the memory is fresh, aligned, and at least as large as a `T`.
        unsafe { memory.write(object) };
        Gc(memory)
    }

    #[cold]
    #[inline(never)]
    fn allocate_slowly(&mut self, size: usize, filled: usize) -> NonNull<u8> {
        if size > space::LARGEST_CELL && size > self.room() {
            out_of_memory();
        }
        let allocated = self.space.allocate(size, filled, &mut self.context.bump);
        if self.space.is_on_reserve() {
            self.request(interrupt::OUT_OF_MEMORY);
        }
        let (memory, handed_out) = allocated.unwrap_or_else(|| out_of_memory());
        self.charge(handed_out);
        memory
    }

    pub fn request(&self, reason: u8) {
        self.context.interrupt.fetch_or(reason, Ordering::Relaxed);
    }

    /// Withdraws a request, and tells whether it had been made.
    pub fn take_request(&self, reason: u8) -> bool {
        self.requests() & reason != 0
            && self.context.interrupt.fetch_and(!reason, Ordering::Acquire) & reason != 0
    }

    #[inline(always)]
    pub fn requests(&self) -> u8 {
        self.context.interrupt.load(Ordering::Relaxed)
    }

    /// Must follow or precede every store of a reference into `object`, with no poll between.
    #[inline(always)]
    pub fn barrier<T>(&mut self, object: Gc<T>) {
        if object.erase().barrier.get() {
            self.remember(object.erase());
        }
    }

    /// The barrier for a store of `value`.
    #[inline(always)]
    pub fn barrier_for<T>(&mut self, object: Gc<T>, value: Value) {
        if value.is_collectable() {
            self.barrier(object);
        }
    }

    #[cold]
    #[inline(never)]
    pub fn remember(&mut self, object: Gc<Header>) {
        object.barrier.set(false);
        self.remembered.push(object);
    }

    /// Keeps `object` at least until a major collection, which is when weak caches are cleaned.
    pub fn tenure<T>(&mut self, object: Gc<T>) {
        self.tenured.push(object.erase());
    }

    /// Arranges for the finalizer of a table or a userdata to run once it is unreachable.
    pub fn add_finalizer(&mut self, value: Value) {
        if let Some(object) = value.as_object().filter(|o| !o.has_flag(Header::FINALIZABLE)) {
            object.set_flag(Header::FINALIZABLE, true);
            self.finalizable.push(value);
            self.tenured.push(object);
        }
    }

    /// Makes every finalizer due, as when the VM closes.
    pub fn finalize_all(&mut self) {
        self.to_finalize.splice(0..0, self.finalizable.drain(..));
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.owners.drain(..).for_each(collect::drop_owner);
    }
}

/// Abandons the current instruction, which then raises "not enough memory".
pub fn out_of_memory() -> ! {
    std::panic::resume_unwind(Box::new(OutOfMemory))
}
