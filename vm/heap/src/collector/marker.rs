//! Marking: finds the objects that others lead to.
//!
//! Invariant: a marked object has been scanned, or waits to be in `gray` or `pieces`, or is a
//! weak table that `weak` knows of.

use std::cell::Cell;
use std::ops::Range;

use super::weak::WeakTables;
use crate::gc::{Class, Gc, Header};
use crate::memory::{Bitmap, CACHE_LINE, List, Meter, may_be_large, prefetch};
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

const FETCH_AHEAD: usize = 16;
/// The size of a table with four fields, which may touch three lines.
const USUAL_TABLE: usize = size_of::<Table>() + 4 * size_of::<Value>();
/// With old objects of more than this, their bitmaps no longer stay in the cache.
const LARGE_HEAP: usize = 48 << 20;
/// Long arrays and hash parts are scanned in pieces, so that `gray` and a slice stay small.
const PIECE: usize = 512;
const STRESSED_PIECE: usize = 4;

/// Finds what is reachable.
pub struct Marker {
    bitmap: Bitmap,
    gray: List<Gc<Header>>,
    /// Each long object that is being scanned, and the first of its items that has not been.
    pieces: List<(Gc<Header>, usize)>,
    piece: usize,
    /// The key `__mode`, in a major collection.
    mode: Option<Gc<Str>>,
    pub(super) weak: WeakTables,
    /// The tables whose arrays a major collection has found mostly unused.
    oversized: List<Gc<Table>>,
    /// How many values it has looked at, and two for each object.
    work: usize,
    /// Objects with this tag are marked without a look at them.
    leaf: Tag,
    /// While it weighs: about how many bytes the objects take that it has marked since.
    weight: Option<usize>,
    fetches_bits: bool,
}

/// The kinds of marker.
impl Marker {
    pub(super) fn minor(meter: &Meter) -> Marker {
        Marker {
            bitmap: Bitmap::Old,
            gray: meter.list(),
            pieces: meter.list(),
            piece: PIECE,
            mode: None,
            weak: WeakTables::new(meter),
            oversized: meter.list(),
            work: 0,
            leaf: Tag::Str,
            weight: None,
            fetches_bits: false,
        }
    }

    pub(super) fn major(meter: &Meter, mode: Gc<Str>) -> Marker {
        Marker { bitmap: Bitmap::Reached, mode: Some(mode), ..Marker::minor(meter) }
    }

    /// The same for a heap whose old objects take so many bytes.
    pub(super) fn among(self, old_bytes: usize) -> Marker {
        Marker { fetches_bits: old_bytes > LARGE_HEAP, ..self }
    }

    /// The same for a program that runs while it marks.
    pub(super) fn sliced(mut self, is_stressed: bool) -> Marker {
        self.weak.postpone();
        Marker { piece: if is_stressed { STRESSED_PIECE } else { PIECE }, ..self }
    }

    /// One for [`Marker::finds_unmarked`].
    pub(super) fn checking(meter: &Meter, bitmap: Bitmap) -> Marker {
        Marker { bitmap, piece: usize::MAX, leaf: Tag::Nil, ..Marker::minor(meter) }
    }
}

/// Marking.
impl Marker {
    /// Whether the major collection that is in progress has reached `object`.
    #[inline]
    pub fn is_marked<T>(object: Gc<T>) -> bool {
        Bitmap::Reached.has(object.address())
    }

    /// Marks an object that is not to be scanned.
    #[inline(always)]
    pub(super) fn mark<T>(&self, object: Gc<T>) -> bool {
        self.bitmap.add(object.address())
    }

    /// Whether `value` outlives this collection, as far as is known. Strings are values rather than
    /// objects, so weak tables never lose them.
    #[inline]
    pub(super) fn survives(&self, value: Value) -> bool {
        value.as_object().is_none_or(|object| {
            if value.tag() == Tag::Str {
                self.mark(object);
            }
            self.bitmap.has(object.address())
        })
    }

    #[inline(always)]
    pub fn object<T>(&mut self, object: Gc<T>) {
        if self.mark(object) {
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
            && self.mark(object)
            && value.tag() != self.leaf
        {
            self.gray.push(object);
        }
    }

    #[inline(always)]
    pub fn values(&mut self, values: impl ExactSizeIterator<Item = Value>) {
        self.work += values.len();
        for value in values {
            self.value(value);
        }
    }

    /// Scans an object that is marked already.
    pub(super) fn rescan(&mut self, object: Gc<Header>) {
        self.gray.push(object);
    }

    /// Scans the item of an array, or the entry of a hash part, that `address` lies in.
    pub(super) fn rescan_place(&mut self, object: Gc<Header>, address: usize) {
        let index = index_at(object, address);
        match object.classify() {
            Object::Values(array) => self.values([array.values()[index].get()].into_iter()),
            Object::Hash(hash) => self.entries(hash, index..index + 1),
            _ => self.rescan(object),
        }
    }

    /// Whether `object` refers to one that is not marked.
    pub(super) fn finds_unmarked(&mut self, object: Gc<Header>) -> bool {
        self.scan(object);
        self.has_unscanned()
    }
}

/// Scanning.
impl Marker {
    pub(super) fn work(&self) -> usize {
        self.work
    }

    pub(super) fn has_unscanned(&self) -> bool {
        !self.gray.is_empty() || !self.pieces.is_empty()
    }

    /// Scans objects until every marked one has been scanned.
    #[inline]
    pub(super) fn drain(&mut self) {
        if self.has_unscanned() {
            self.drain_until(usize::MAX);
        }
    }

    /// Scans for about `budget` units of work, and tells whether it has run out of objects.
    pub(super) fn advance(&mut self, budget: &mut usize) -> bool {
        let limit = self.work.saturating_add(*budget);
        let mut is_done = false;
        while !is_done && self.work < limit {
            self.drain_until(limit);
            is_done = !self.has_unscanned() && !self.survey(self.piece);
        }
        *budget = limit.saturating_sub(self.work);
        is_done
    }

    fn drain_until(&mut self, limit: usize) {
        loop {
            if self.weight.is_some() || self.weak.awaits_keys() {
                self.drain_attentively();
            } else if self.fetches_bits {
                self.drain_scattered::<true, { 2 * FETCH_AHEAD }>(limit);
            } else {
                self.drain_scattered::<false, FETCH_AHEAD>(limit);
            }
            let next = if self.work < limit { self.pieces.pop() } else { None };
            let Some((object, first)) = next else { return };
            match object.classify() {
                Object::Values(array) => self.items(array, first),
                Object::Hash(hash) => self.hash(hash, first),
                _ => unreachable!("no other object comes in pieces"),
            }
        }
    }

    /// Marking mostly waits for memory, so each object waits in a short queue while the processor
    /// fetches it. In a large heap the bits of a table's fields follow, halfway through the queue.
    #[inline(never)]
    fn drain_scattered<const IS_LARGE: bool, const AHEAD: usize>(&mut self, limit: usize) {
        let (mut queue, mut first, mut end) = ([None; AHEAD], 0, 0);
        while self.work < limit {
            while end - first < AHEAD
                && let Some(object) = self.gray.pop()
            {
                prefetch(object.address());
                prefetch(object.address() + CACHE_LINE);
                if IS_LARGE {
                    prefetch(object.address() + USUAL_TABLE - 1);
                }
                queue[end % AHEAD] = Some(object);
                end += 1;
            }
            let Some(object) = queue[first % AHEAD].take() else { return };
            if IS_LARGE
                && let Some(next) = queue[(first + AHEAD / 2) % AHEAD]
                && let Object::Table(table) = next.classify()
            {
                self.prefetch_bits(table.inline_slots());
            }
            first += 1;
            self.scan(object);
        }
        self.gray.extend(queue.into_iter().flatten());
    }

    #[inline(always)]
    fn prefetch_bits(&self, values: &[Cell<Value>]) {
        let objects = values.iter().filter_map(|value| value.get().as_object());
        objects.for_each(|object| self.bitmap.prefetch(object.address()));
    }

    /// The last steps of a major collection have more to do for each object.
    #[inline(never)]
    fn drain_attentively(&mut self) {
        while let Some(object) = self.gray.pop() {
            self.weight = self.weight.map(|weight| weight + weight_of(object));
            self.wake(object);
            self.scan(object);
        }
    }

    pub(super) fn start_weighing(&mut self) {
        (self.weight, self.leaf) = (Some(0), Tag::Nil);
    }

    pub(super) fn stop_weighing(&mut self) -> usize {
        self.leaf = Tag::Str;
        self.weight.take().unwrap_or(0)
    }

    pub(super) fn into_oversized_tables(self) -> List<Gc<Table>> {
        self.oversized
    }

    #[inline(always)]
    fn scan(&mut self, object: Gc<Header>) {
        // Writing to an object that is old already would cost memory traffic.
        if object.barrier.get() == 0 {
            object.barrier.set(1);
        }
        self.work += 2;
        match object.classify() {
            Object::Table(table) => self.table(table),
            Object::Values(array) => self.items(array, 0),
            Object::Numbers | Object::Str(_) => {}
            Object::Window(window) => self.object(window.run().items()),
            Object::Closure(closure) => {
                self.object(closure.proto);
                for cell in closure.cells() {
                    self.optional(cell.get());
                }
            }
            Object::Cell(cell) => self.value(cell.value.get()),
            Object::Hash(hash) => self.hash(hash, 0),
            _ => self.scan_rare(object),
        }
    }

    #[inline(never)]
    fn scan_rare(&mut self, object: Gc<Header>) {
        match object.classify() {
            Object::Native(native) => native.trace(self),
            Object::Userdata(userdata) => userdata.trace(self),
            Object::Thread(thread) => thread.trace(self),
            Object::Proto(proto) => proto.trace(self),
            Object::Shape(shape) => shape.trace(self),
            Object::Chunk(chunk) => chunk.trace(self),
            _ => unreachable!("`scan` knows the others"),
        }
    }

    /// The next piece of an object with `len` items. The rest is left for later.
    #[inline(always)]
    fn next_piece(&mut self, object: Gc<Header>, first: usize, len: usize) -> Range<usize> {
        if len - first <= self.piece {
            return first..len;
        }
        self.pieces.push((object, first + self.piece));
        first..first + self.piece
    }

    #[inline(always)]
    fn items(&mut self, array: Gc<Array>, first: usize) {
        let items = array.values();
        let piece = self.next_piece(array.erase(), first, items.len());
        if piece.len() > FETCH_AHEAD && self.fetches_bits {
            self.prefetch_bits(&items[piece.clone()]);
        }
        self.values(items[piece].iter().map(|item| item.get()));
    }

    fn hash(&mut self, hash: Gc<HashPart>, first: usize) {
        let piece = self.next_piece(hash.erase(), first, hash.entries().len());
        self.entries(hash, piece);
    }

    #[inline]
    pub(super) fn count_work(&mut self, work: usize) {
        self.work += work;
    }

    #[inline]
    fn entries(&mut self, hash: Gc<HashPart>, range: Range<usize>) {
        self.work += 2 * range.len();
        for (key, value) in hash.live_entries_in(range) {
            self.value(key);
            self.value(value.get());
        }
    }

    #[inline(always)]
    fn table(&mut self, table: Gc<Table>) {
        self.object(table.shape());
        if let Some(metatable) = table.metatable() {
            if self.mark(metatable) {
                // Looking for a mode in it now would wait for memory, so the table queues again.
                if self.mode.is_some() && self.weight.is_none() {
                    return self.gray.extend([table.erase(), metatable.erase()]);
                }
                self.gray.push(metatable.erase());
            }
            if let Some(mode) = self.mode
                && metatable.shape().may_have(Event::Mode)
                && self.defer_if_weak(table, metatable.get_short(mode))
            {
                return;
            }
        }
        self.values(table.inline_slots().iter().map(|slot| slot.get()));
        let array = table.array.get();
        if self.mark(array) {
            self.gray.push(array.erase());
            if self.mode.is_some()
                && (table.window().is_some() || may_be_large(array.address()))
                && table.is_oversized()
            {
                self.oversized.push(table);
            }
        }
        self.optional(table.spill());
        self.optional(table.hash());
    }
}

/// The item of an array, or the entry of a hash part, that `address` lies in.
pub(super) fn index_at(part: Gc<Header>, address: usize) -> usize {
    match part.class() {
        Class::Hash => (address - part.address() - size_of::<HashPart>()) / HashPart::ENTRY_SIZE,
        _ => (address - part.address() - Array::ITEMS_OFFSET) / size_of::<Value>(),
    }
}

/// About how many bytes `object` takes, with the bulk of what it owns outside the heap.
fn weight_of(object: Gc<Header>) -> usize {
    let len = object.len.get() as usize;
    match object.classify() {
        Object::Str(_) => Str::BYTES_OFFSET + len,
        Object::Numbers => Array::ITEMS_OFFSET + len * size_of::<u64>(),
        Object::Values(_) => Array::ITEMS_OFFSET + len * size_of::<Value>(),
        Object::Hash(_) => size_of::<HashPart>() + len * HashPart::ENTRY_SIZE,
        Object::Table(table) => size_of::<Table>() + size_of_val(table.inline_slots()),
        Object::Thread(thread) => size_of::<Thread>() + thread.stack.borrow().bytes(),
        Object::Proto(proto) => size_of::<Proto>() + proto.owned_bytes(),
        Object::Userdata(userdata) => {
            let block = userdata.block().map_or(0, |block| block.len());
            size_of::<Userdata>() + userdata.owned_bytes() + block
        }
        _ => size_of::<VarCell>(),
    }
}
