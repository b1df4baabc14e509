//! Collections: marking, weak tables and finalizers.
//!
//! A minor collection marks from the roots and the remembered objects, stops at old objects, and
//! treats every reference as strong. A major one clears all marks first, and is the only kind that
//! clears weak entries, finds finalizers due, or frees shapes and compiled code.

use std::cell::Cell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Class, Gc, Header, Heap, interrupt, space};
use crate::jit::Phase;
use crate::object::{
    Array, Closure, Event, HashPart, Native, Proto, Shape, Str, Table, Thread, Userdata, VarCell,
};
use crate::value::{Tag, Value};
use crate::vm::Vm;

/// An object, with the type that its header names.
pub enum Object {
    Numbers,
    Str(Gc<Str>),
    Values(Gc<Array>),
    Table(Gc<Table>),
    Hash(Gc<HashPart>),
    Closure(Gc<Closure>),
    Cell(Gc<VarCell>),
    Native(Gc<Native>),
    Userdata(Gc<Userdata>),
    Thread(Gc<Thread>),
    Proto(Gc<Proto>),
    Shape(Gc<Shape>),
}

#[inline(always)]
pub fn classify(object: Gc<Header>) -> Object {
    let pointer = object.0;
    match object.class {
        Class::Ints | Class::Floats | Class::Booleans => Object::Numbers,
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
    }
}

/// Releases what a dead object owns outside the heap.
pub(super) fn drop_owner(object: Gc<Header>) {
    // SAFETY: the object is unreachable, and leaves the list of owners with this call.
    unsafe {
        match classify(object) {
            Object::Userdata(userdata) => userdata.0.drop_in_place(),
            Object::Thread(thread) => thread.0.drop_in_place(),
            Object::Proto(proto) => proto.0.drop_in_place(),
            Object::Shape(shape) => shape.0.drop_in_place(),
            _ => {}
        }
    }
}

fn external_size(object: Gc<Header>) -> usize {
    match classify(object) {
        Object::Thread(thread) => thread.stack.borrow().external_size(),
        Object::Proto(proto) => proto.external_size(),
        Object::Shape(shape) => shape.external_size(),
        Object::Userdata(userdata) => userdata.external_size.get(),
        _ => 0,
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
#[derive(Default)]
pub struct Marker {
    gray: Vec<Gc<Header>>,
    /// The rest of each long array that is being scanned.
    unscanned_items: Vec<&'static [Cell<Value>]>,
    /// The key `__mode`, in a major collection.
    mode: Option<Gc<Str>>,
    weak: Vec<WeakTable>,
    /// The values of ephemerons, by the address of a key that has not been reached.
    awaited: FxHashMap<usize, SmallVec<[Value; 1]>>,
    /// How many values it has looked at.
    work: usize,
}

/// A visit of every ephemeron.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forwards,
    Backwards,
    Indexing,
}

#[derive(Clone, Copy)]
struct WeakTable {
    table: Gc<Table>,
    keys: bool,
    values: bool,
}

/// Strings are values rather than objects, so weak tables never lose them.
fn survives(value: Value) -> bool {
    match value.as_object() {
        Some(object) if value.tag() == Tag::Str => {
            space::mark(object.address());
            true
        }
        Some(object) => Marker::is_marked(object),
        None => true,
    }
}

impl Marker {
    pub fn is_marked<T>(object: Gc<T>) -> bool {
        space::is_marked(object.address())
    }

    #[inline(always)]
    pub fn object<T>(&mut self, object: Gc<T>) {
        if space::mark(object.address()) {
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
            && space::mark(object.address())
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
    fn drain(&mut self) {
        loop {
            if self.mode.is_some() {
                self.drain_scattered();
            }
            while let Some(object) = self.gray.pop() {
                self.scan(object);
            }
            let Some(items) = self.unscanned_items.pop() else { return };
            self.items(items);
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
        if !self.awaited.is_empty() {
            self.wake(object);
        }
        match classify(object) {
            Object::Numbers | Object::Str(_) => {}
            Object::Values(array) => self.items(array.values()),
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
        }
    }

    /// A long array is scanned in pieces, so that `gray` stays small.
    #[inline(always)]
    fn items(&mut self, mut items: &'static [Cell<Value>]) {
        if items.len() > LONGEST_PIECE {
            self.unscanned_items.push(&items[LONGEST_PIECE..]);
            items = &items[..LONGEST_PIECE];
        }
        self.values(items.iter().map(Cell::get));
    }

    #[inline(always)]
    fn table(&mut self, table: Gc<Table>) {
        self.object(table.shape());
        if let Some(metatable) = table.metatable() {
            if space::mark(metatable.address()) {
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
        self.object(table.array());
        self.optional(table.spill());
        self.optional(table.hash());
    }

    fn defer_if_weak(&mut self, table: Gc<Table>, mode: Value) -> bool {
        let mode = mode.as_str().map_or(&[][..], Gc::bytes);
        let weak = WeakTable { table, keys: mode.contains(&b'k'), values: mode.contains(&b'v') };
        if !weak.keys && !weak.values {
            return false;
        }
        let parts = [Some(table.array().erase()), table.spill().map(Gc::erase)];
        for part in parts.into_iter().chain([table.hash().map(Gc::erase)]).flatten() {
            space::mark(part.address());
            part.barrier.set(true);
        }
        if !weak.values {
            table.cells_outside_hash().for_each(|cell| self.value(cell.get()));
        }
        if !weak.keys {
            let entries = table.hash().into_iter().flat_map(Gc::live_entries);
            entries.for_each(|(key, _)| self.value(key));
        }
        self.weak.push(weak);
        true
    }

    /// Marks until every ephemeron with a live key has a live value.
    fn converge(&mut self) {
        self.drain();
        // Most chains of ephemerons run one way through a table. The others need an index, which
        // would cost every table with dead keys more than a pass does.
        for pass in [Pass::Forwards, Pass::Backwards, Pass::Indexing] {
            let before = self.work;
            let mut next = 0;
            while let Some(&WeakTable { table, values, .. }) = self.weak.get(next) {
                next += 1;
                let Some(hash) = table.hash().filter(|_| !values) else { continue };
                let visit = |(key, value): (Value, &Cell<Value>)| {
                    if survives(key) {
                        self.value(value.get());
                        self.drain();
                    } else if pass == Pass::Indexing && value.get().is_collectable() {
                        self.awaited.entry(key.bits() as usize).or_default().push(value.get());
                    }
                };
                if pass == Pass::Backwards {
                    hash.live_entries().rev().for_each(visit);
                } else {
                    hash.live_entries().for_each(visit);
                }
            }
            if self.work == before {
                break;
            }
        }
        self.awaited.clear();
    }

    /// Marks the values of the ephemerons that wait for `key`.
    #[cold]
    fn wake(&mut self, key: Gc<Header>) {
        for value in self.awaited.remove(&key.address()).unwrap_or_default() {
            self.value(value);
        }
    }

    fn clear_weak_values(&self) {
        for weak in self.weak.iter().filter(|weak| weak.values) {
            let hashed = weak.table.hash().into_iter().flat_map(Gc::live_entries);
            let cells = weak.table.cells_outside_hash().chain(hashed.map(|(_, value)| value));
            cells.filter(|cell| !survives(cell.get())).for_each(|cell| cell.set(Value::NIL));
            weak.table.trim();
        }
    }

    fn clear_weak_keys(&self) {
        for hash in self.weak.iter().filter_map(|weak| weak.table.hash()) {
            let dead = hash.live_entries().filter(|&(key, _)| !survives(key));
            dead.for_each(|(_, value)| value.set(Value::NIL));
            // Visiting an entry without a value is what buries its key.
            hash.live_entries().for_each(drop);
        }
    }
}

impl Heap {
    fn queue_finalizers(&mut self, marker: &mut Marker) {
        let due: Vec<Value> = self.finalizable.extract_if(.., |value| !survives(*value)).collect();
        marker.values(due.iter().copied());
        self.to_finalize.splice(0..0, due);
        if !self.to_finalize.is_empty() {
            self.request(interrupt::FINALIZE);
        }
    }

    fn release_owners(&mut self, major: bool) {
        if major {
            self.old_owners = 0;
            self.pace.external = 0;
        }
        for object in self.owners.split_off(self.old_owners) {
            if !Marker::is_marked(object) {
                drop_owner(object);
                continue;
            }
            match classify(object) {
                Object::Proto(proto) if major => proto.forget_dead_shapes(),
                Object::Shape(shape) if major => shape.forget_dead_transitions(),
                _ => {}
            }
            self.pace.external += external_size(object);
            self.owners.push(object);
        }
        self.old_owners = self.owners.len();
    }
}

impl Vm {
    /// Collects garbage. The running stack's values from `top` up must be dead.
    pub fn collect(&mut self, force_major: bool, top: usize) {
        self.jit.observe_phase(Phase::Collector);
        let heap = &mut self.heap;
        let major = force_major || heap.is_major_due();
        let mode = major.then(|| self.events[Event::Mode as usize]);
        let mut marker = Marker { mode, ..Marker::default() };
        if major {
            heap.space.clear_marks();
            heap.remembered.clear();
            heap.tenured.clear();
        }
        marker.gray.append(&mut heap.remembered);
        heap.tenured.drain(..).for_each(|object| marker.object(object));
        marker.values(heap.to_finalize.iter().copied());
        marker.optional(heap.empty_array);
        heap.shapes.trace(&mut marker);
        self.trace_roots(&mut marker, top);
        marker.converge();
        if major {
            marker.clear_weak_values();
            self.heap.queue_finalizers(&mut marker);
            marker.converge();
            marker.clear_weak_values();
            marker.clear_weak_keys();
            let has_weak_tables = !marker.weak.is_empty();
            self.discard_units_of_dead_objects(&mut marker);
            marker.drain();
            for weak in &marker.weak {
                self.stop_assuming_weak(weak.table);
            }
            if has_weak_tables {
                self.note_collections_are_observed();
            }
        }
        let heap = &mut self.heap;
        heap.strings.sweep(major);
        heap.release_owners(major);
        heap.space.sweep(&mut heap.context.bump);
        heap.set_pace(major, marker.work, self.stack.external_size());
        heap.take_request(interrupt::COLLECT);
        self.jit.observe_phase(Phase::Interpreter);
    }
}
