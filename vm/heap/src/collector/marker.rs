//! Marking: finds the objects that others lead to.
//!
//! Invariant: a marked object has been scanned, or waits to be in `gray` or `unscanned_items`.

use super::weak::WeakTables;
use crate::gc::{Class, Gc, Header};
use crate::memory::{List, Meter, is_marked, mark, may_be_large};
use crate::object::{
    Array, Chunk, Closure, Event, HashPart, Native, Proto, Shape, Str, Table, Thread, Userdata,
    VarCell, Window,
};
use crate::value::{Tag, Value};

/// An object, with the type that its header names.
pub enum Object {
    Numbers,
    Str(Gc<Str>),
    Values(Gc<Array>),
    Window(Gc<Window>),
    Table(Gc<Table>),
    Hash(Gc<HashPart>),
    Closure(Gc<Closure>),
    Cell(Gc<VarCell>),
    Native(Gc<Native>),
    Userdata(Gc<Userdata>),
    Thread(Gc<Thread>),
    Proto(Gc<Proto>),
    Shape(Gc<Shape>),
    Chunk(Gc<Chunk>),
}

impl Gc<Header> {
    #[inline(always)]
    pub fn classify(self) -> Object {
        let pointer = self.0;
        match self.class {
            Class::Ints | Class::Floats | Class::Booleans | Class::Mixed => Object::Numbers,
            Class::Window => Object::Window(Gc(pointer.cast())),
            Class::Str => Object::Str(Gc(pointer.cast())),
            Class::Values => Object::Values(Gc(pointer.cast())),
            Class::Table => Object::Table(Gc(pointer.cast())),
            Class::Hash => Object::Hash(Gc(pointer.cast())),
            Class::Closure => Object::Closure(Gc(pointer.cast())),
            Class::Cell => Object::Cell(Gc(pointer.cast())),
            Class::Native => Object::Native(Gc(pointer.cast())),
            Class::Userdata => Object::Userdata(Gc(pointer.cast())),
            Class::Thread => Object::Thread(Gc(pointer.cast())),
            Class::Proto => Object::Proto(Gc(pointer.cast())),
            Class::Shape => Object::Shape(Gc(pointer.cast())),
            Class::Chunk => Object::Chunk(Gc(pointer.cast())),
        }
    }
}

const FETCH_AHEAD: usize = 8;
const LONGEST_PIECE: usize = 512;
const CACHE_LINE: usize = 64;

#[inline(always)]
fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address as *const i8);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is only a hint, and cannot fault.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
    let _ = address;
}

/// Finds what is reachable.
pub struct Marker {
    gray: List<Gc<Header>>,
    /// Each long array that is being scanned, and the first of its items that has not been.
    unscanned_items: List<(Gc<Array>, usize)>,
    /// The key `__mode`, in a major collection.
    mode: Option<Gc<Str>>,
    pub(super) weak: WeakTables,
    /// The tables whose arrays a major collection has found mostly unused.
    pub(super) oversized: List<Gc<Table>>,
    /// How many values it has looked at.
    work: usize,
}

impl Marker {
    pub(super) fn new(meter: &Meter, mode: Option<Gc<Str>>) -> Marker {
        let weak = WeakTables::new(meter);
        let (gray, unscanned_items, oversized) = (meter.list(), meter.list(), meter.list());
        Marker { gray, unscanned_items, mode, weak, oversized, work: 0 }
    }

    pub fn is_major(&self) -> bool {
        self.mode.is_some()
    }

    pub(super) fn work(&self) -> usize {
        self.work
    }

    pub(super) fn has_unscanned(&self) -> bool {
        !self.gray.is_empty()
    }

    /// Scans an object that is marked already.
    pub(super) fn rescan(&mut self, object: Gc<Header>) {
        self.gray.push(object);
    }

    #[inline]
    pub fn is_marked<T>(object: Gc<T>) -> bool {
        is_marked(object.address())
    }

    #[inline(always)]
    pub fn object<T>(&mut self, object: Gc<T>) {
        if mark(object.address()) {
            self.gray.push(object.erase());
        }
    }

    #[inline(always)]
    pub fn optional<T>(&mut self, object: Option<Gc<T>>) {
        if let Some(object) = object {
            self.object(object);
        }
    }

    #[inline(always)]
    pub fn value(&mut self, value: Value) {
        if let Some(object) = value.as_object()
            && mark(object.address())
            && value.tag() != Tag::Str
        {
            self.gray.push(object);
        }
    }

    #[inline(always)]
    pub fn values(&mut self, values: impl ExactSizeIterator<Item = Value>) {
        self.work += values.len();
        values.for_each(|value| self.value(value));
    }

    /// Scans objects until every marked one has been scanned.
    pub(super) fn drain(&mut self) {
        loop {
            if self.mode.is_some() {
                self.drain_scattered();
            }
            while let Some(object) = self.gray.pop() {
                self.scan(object);
            }
            let Some((array, first)) = self.unscanned_items.pop() else { return };
            self.items(array, first);
        }
    }

    /// Young objects lie in the order of their making, but old ones anywhere. So each of those
    /// waits in a short queue while the processor fetches it.
    #[inline(never)]
    fn drain_scattered(&mut self) {
        let (mut queue, mut first, mut end) = ([None; FETCH_AHEAD], 0, 0);
        loop {
            while end - first < FETCH_AHEAD
                && let Some(object) = self.gray.pop()
            {
                prefetch(object.address());
                prefetch(object.address() + CACHE_LINE - 8);
                queue[end % FETCH_AHEAD] = Some(object);
                end += 1;
            }
            let Some(object) = queue[first % FETCH_AHEAD].take() else { return };
            first += 1;
            self.scan(object);
        }
    }

    #[inline(always)]
    fn scan(&mut self, object: Gc<Header>) {
        object.barrier.set(true);
        self.work += 2;
        if self.weak.awaits_keys() {
            self.wake(object);
        }
        match object.classify() {
            Object::Numbers | Object::Str(_) => {}
            Object::Values(array) => self.items(array, 0),
            Object::Window(window) => self.object(window.run().items()),
            Object::Table(table) => self.table(table),
            Object::Hash(hash) => {
                self.work += hash.entries().len();
                for (key, value) in hash.live_entries() {
                    self.value(key);
                    self.value(value.get());
                }
            }
            Object::Closure(closure) => {
                self.object(closure.proto);
                closure.cells().iter().for_each(|cell| self.optional(cell.get()));
            }
            Object::Cell(cell) => self.value(cell.value.get()),
            Object::Native(native) => native.trace(self),
            Object::Userdata(userdata) => userdata.trace(self),
            Object::Thread(thread) => thread.trace(self),
            Object::Proto(proto) => proto.trace(self),
            Object::Shape(shape) => shape.trace(self),
            Object::Chunk(chunk) => chunk.trace(self),
        }
    }

    /// A long array is scanned in pieces, so that `gray` stays small.
    #[inline(always)]
    fn items(&mut self, array: Gc<Array>, first: usize) {
        let mut items = &array.values()[first..];
        if items.len() > LONGEST_PIECE {
            self.unscanned_items.push((array, first + LONGEST_PIECE));
            items = &items[..LONGEST_PIECE];
        }
        self.values(items.iter().map(|item| item.get()));
    }

    #[inline(always)]
    fn table(&mut self, table: Gc<Table>) {
        self.object(table.shape());
        if let Some(metatable) = table.metatable() {
            if mark(metatable.address()) {
                // Looking for a mode in it now would wait for memory, so the table queues again.
                if self.mode.is_some() {
                    return self.gray.extend([table.erase(), metatable.erase()]);
                }
                self.gray.push(metatable.erase());
            } else if let Some(mode) = self.mode
                && metatable.shape().may_have(Event::Mode)
                && self.defer_if_weak(table, metatable.get_short(mode))
            {
                return;
            }
        }
        self.values(table.inline_slots().iter().map(|slot| slot.get()));
        if mark(table.array.get().address()) {
            self.gray.push(table.array.get().erase());
            let is_in_doubt = table.window().is_some() || may_be_large(table.array.get().address());
            if is_in_doubt && self.is_major() && table.is_oversized() {
                self.oversized.push(table);
            }
        }
        self.optional(table.spill());
        self.optional(table.hash());
    }
}
