//! The integer keys of a table: which of them are in its run, and how that changes.
//!
//! A table is a *list* while its run starts with key 1 at the array's first place. Its header then
//! has the length. Any other run, such as one from 0 or that of a queue, is described by a
//! [`Window`], and the length in the header is 0. So code for lists takes it for an empty list, and
//! has to test the table's flags only when a key lies outside.
//!
//! Invariants:
//! 1. The hash part has no entry for a key of the run, nor for the one after a list. So the length
//!    of a list is a border.
//! 2. Only a store under a new key moves others to new places, so traversals survive the rest.

use std::cell::Cell;

use super::run::{ALWAYS_DENSE, Run};
use super::table::{Stored, flag};
use super::{Array, Table};
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::OutOfMemory;
use crate::value::Value;

/// Stands in a table's field for its array, and looks like an array without places.
#[repr(C)]
pub struct Window {
    header: Header,
    pub(crate) items: Cell<Gc<Array>>,
    pub(crate) origin: Cell<i64>,
    pub(crate) first: Cell<i64>,
    pub(crate) count: Cell<u32>,
}

impl Window {
    /// A flag: it is a list that has lost its first keys, and its last key still counts as its length.
    const WAS_LIST: u8 = 1;

    #[inline(always)]
    pub(crate) fn run(&self) -> Run {
        let Window { items, origin, first, count, .. } = self;
        Run {
            items: items.get(),
            origin: origin.get(),
            first: first.get(),
            count: count.get() as usize,
        }
    }
}

/// Reading.
#[expect(clippy::len_without_is_empty)]
impl Gc<Table> {
    #[inline(always)]
    pub(crate) fn window(self) -> Option<Gc<Window>> {
        self.has_flags(flag::WINDOW).then(|| Gc(self.array.get().0.cast()))
    }

    #[inline(always)]
    pub fn run(self) -> Run {
        match self.window() {
            Some(window) => window.run(),
            None => Run { items: self.array.get(), origin: 1, first: 1, count: self.list_len() },
        }
    }

    /// The length of a list, and 0 for any other table.
    #[inline(always)]
    pub fn list_len(self) -> usize {
        self.header.len.get() as usize
    }

    /// The length without `__len`.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.window().map_or(self.list_len(), |window| self.find_border(window))
    }

    /// Like the reference, it gives 0 for a table that never had key 1, on which programs rely.
    #[inline(never)]
    fn find_border(self, window: Gc<Window>) -> usize {
        let run = window.run();
        let ends_list =
            run.count > 0 && (run.first <= 1 || window.header.has_flag(Window::WAS_LIST));
        let has = |key: i64| !self.get_int(key).is_nil();
        let (mut low, mut step) = (if ends_list { (run.end() - 1).max(0) } else { 0 }, 1);
        while has(low + step) {
            (low, step) = (low + step, step * 2);
            if low > Run::KEYS.end {
                return (1..).take_while(|&key| has(key)).count();
            }
        }
        while step > 1 {
            step /= 2;
            low += if has(low + step) { step } else { 0 };
        }
        low as usize
    }

    /// The value at a zero-based index of a list.
    #[inline(always)]
    pub fn item(self, index: usize) -> Option<Value> {
        // SAFETY: the keys of a run have places.
        (index < self.list_len()).then(|| unsafe { self.array.get().load(index) })
    }

    #[inline(always)]
    pub fn get_int(self, key: i64) -> Value {
        self.item(key.wrapping_sub(1) as usize).unwrap_or_else(|| self.get_unlisted(key))
    }

    #[inline]
    fn get_unlisted(self, key: i64) -> Value {
        match self.window().and_then(|window| window.run().get(key)) {
            Some(value) => value,
            None if self.has_flags(flag::HASHED_INTS) => self.get_hashed(key.into()),
            None => Value::NIL,
        }
    }

    pub(super) fn has_entry_for(self, key: i64) -> bool {
        self.has_flags(if key > 0 { flag::HASHED_POSITIVE } else { flag::HASHED_NONPOSITIVE })
            && self.hash().is_some_and(|hash| hash.find(key.into()).is_some())
    }
}

/// Writing.
impl Gc<Table> {
    /// Makes `run` the table's. It stays a list, or a window, if it can.
    fn update_run(self, heap: &mut Heap, run: Run) {
        match self.window() {
            None if run.first == 1 && run.origin == 1 => self.become_list(heap, run),
            _ => self.become_window(heap, run),
        }
    }

    /// Makes `run` the table's after a key has been added. It is a list if it can be.
    pub(super) fn set_run(self, heap: &mut Heap, run: Run) {
        match run.first == 1 && run.origin == 1 && !self.has_entry_for(run.end()) {
            true => self.become_list(heap, run),
            false => self.become_window(heap, run),
        }
    }

    fn become_list(self, heap: &mut Heap, run: Run) {
        self.header.set_flag(flag::WINDOW | flag::FROM_ZERO, false);
        self.header.len.set(run.count as u32);
        if self.array.replace(run.items) != run.items {
            heap.barrier(self);
        }
    }

    fn become_window(self, heap: &mut Heap, run: Run) {
        let window = self.window().unwrap_or_else(|| {
            let (header, items) = (Header::new(Class::Window, 0), Cell::new(run.items));
            header.set_flag(Window::WAS_LIST, self.header.len.replace(0) > 0);
            let (origin, first, count) = Default::default();
            let window = heap.allocate(Window { header, items, origin, first, count }, 0);
            self.array.set(Gc(window.0.cast()));
            self.header.set_flag(flag::WINDOW, true);
            heap.barrier(self);
            window
        });
        self.header.set_flag(flag::FROM_ZERO, run.first == 0 && run.origin == 0);
        window.origin.set(run.origin);
        window.first.set(run.first);
        window.count.set(run.count as u32);
        if window.items.replace(run.items) != run.items {
            heap.barrier(window);
        }
    }

    /// Replaces the value at a zero-based index of a list, if neither is nil and the array can hold it.
    #[inline(always)]
    pub fn try_replace_item(self, heap: &mut Heap, index: usize, value: Value) -> bool {
        let array = self.array.get();
        // SAFETY: the keys of a run have places.
        index < self.list_len() && unsafe { array.replace(heap, index, value) }
    }

    /// Stores a value that is not nil at a zero-based index of a list or just after it, if that
    /// needs no new storage.
    #[inline(always)]
    pub fn try_set_item(self, heap: &mut Heap, index: usize, value: Value) -> bool {
        let (array, len) = (self.array.get(), self.list_len());
        if index < len {
            // SAFETY: the keys of a run have places.
            return unsafe { array.store(heap, index, value) };
        }
        let fits = index == len && index < array.capacity() && !self.has_flags(flag::NO_APPEND);
        // SAFETY: the index is below the capacity.
        let stored = fits && unsafe { array.store(heap, index, value) };
        self.header.len.set(len as u32 + u32::from(stored));
        stored
    }

    #[inline]
    pub fn set_int(self, heap: &mut Heap, key: i64, value: Value) -> Stored {
        match !value.is_nil() && self.try_set_item(heap, key.wrapping_sub(1) as usize, value) {
            true => Ok(()),
            false if self.is_doubled_by(key, value) => self.double(heap, value),
            false => self.set_any_int(heap, key, value),
        }
    }

    /// Whether it is a full list, and the store only needs an array of the same class and twice the size.
    #[inline(always)]
    fn is_doubled_by(self, key: i64, value: Value) -> bool {
        let (array, len) = (self.array.get(), self.list_len());
        key == len as i64 + 1
            && len == array.capacity()
            && len > 0
            && !value.is_nil()
            && !self.has_flags(flag::NO_APPEND)
            && array.class() == Array::narrowest_class(value.tag())
    }

    fn double(self, heap: &mut Heap, value: Value) -> Stored {
        let (old, len) = (self.array.get(), self.list_len());
        self.array.set(heap.copy_array(old, 0..len, 0, old.class(), Array::grown(len))?);
        heap.barrier(self);
        self.try_set_item(heap, len, value);
        Ok(())
    }

    /// Stores a value that is not nil under a new key, for which the run is widened however many holes
    /// that leaves. Gives how many places it has gained.
    pub fn add_to_run(self, heap: &mut Heap, key: u8, value: Value) -> Result<usize, OutOfMemory> {
        let (old, key) = (self.run(), i64::from(key));
        if self.has_flags(flag::HASHED_INTS) || old.contains(key) || !(0..=1).contains(&old.first) {
            return self.set_int(heap, key, value).and(Ok(0));
        }
        let keys = old.first.min(key)..old.end().max(key + 1);
        let run = old.spanning(heap, keys, Class::Values)?;
        run.try_set(heap, key, value);
        self.set_run(heap, run);
        Ok(run.count - old.count)
    }

    /// Whether a store under `key` makes a long run grow, so that it pays to know what is to come.
    #[inline]
    pub fn is_outgrown_by(self, key: i64) -> bool {
        const LONG: usize = 256;
        let run = self.run();
        key == run.end() && run.count >= LONG && run.count == run.items.capacity()
    }

    /// Lets a full run grow at once to the key `last`, as a loop is about to fill it that far.
    /// Unless that `is_sure`, it only does so when little would be wasted.
    pub fn expect_keys_up_to(self, heap: &mut Heap, last: i64, is_sure: bool, next: Value) {
        let run = self.run();
        if !self.has_flags(flag::NO_EXTENSION)
            && let Some(run) = run.presized(heap, last, is_sure, next)
        {
            self.update_run(heap, run);
        }
    }

    fn set_any_int(self, heap: &mut Heap, key: i64, value: Value) -> Stored {
        let run = self.run();
        if run.contains(key) {
            if value.is_nil() {
                return self.remove_from_run(heap, run, key);
            } else if !run.try_set(heap, key, value) {
                let run = run.with_stranger(heap, key, value)?;
                self.update_run(heap, run);
            }
            return Ok(());
        }
        if let Some(window) = self.window()
            && key == run.end()
            && !value.is_nil()
            && !self.has_flags(flag::NO_EXTENSION)
            && run.try_set(heap, key, value)
        {
            window.count.set(run.count as u32 + 1);
            return Ok(());
        }
        let follows_list = key == run.end() && self.window().is_none();
        if let Some(hash) =
            self.hash().filter(|_| self.has_flags(flag::HASHED_INTS) && !follows_list)
            && let Some((index, entry)) = hash.locate(key.into())
        {
            let stays = || hash.may_revive(index) && !self.is_near(run, key);
            if value.is_nil() || !entry.value.get().is_nil() || stays() {
                entry.value.set(value);
                if value.is_collectable() {
                    heap.barrier_at(hash, &entry.value);
                }
                return Ok(());
            }
            hash.remove(key.into());
            self.note_hashed_ints();
        }
        if value.is_nil() { Ok(()) } else { self.add_int(heap, run, key, value) }
    }

    #[inline]
    fn remove_from_run(self, heap: &mut Heap, mut run: Run, key: i64) -> Stored {
        let is_last = key + 1 == run.end();
        // A short list of any values keeps its holes, which costs less than a window.
        let keeps_hole = || {
            self.window().is_none()
                && run.items.class() == Class::Values
                && run.count <= ALWAYS_DENSE
        };
        let is_first = key == run.first && !keeps_hole();
        if !is_last && !is_first && run.items.class() != Class::Values {
            run = run.retyped(heap, Class::Values)?;
        }
        run.items.values().get(run.place(key)).inspect(|item| item.set(Value::NIL));
        if is_last {
            run = Run { count: run.count - 1, ..run }.without_last_holes();
        } else if is_first {
            run = Run { first: key + 1, count: run.count - 1, ..run }.without_first_holes();
        }
        self.update_run(heap, run);
        Ok(())
    }

    /// Adds a key that is not in the run, and has no entry.
    fn add_int(self, heap: &mut Heap, mut run: Run, key: i64, value: Value) -> Stored {
        let is_near = self.is_near(run, key);
        let is_doubtful = self.has_flags(flag::SKIPPED_HOLES) || is_near && !run.has_place_for(key);
        self.header.set_flag(flag::SKIPPED_HOLES, false);
        if is_doubtful && run.count > ALWAYS_DENSE {
            let trimmed = if key > run.first { run.without_first_holes() } else { run };
            if trimmed.is_sparse(key) {
                return self.redistribute(heap, key, value, true);
            }
            run = trimmed;
        }
        if is_near {
            return self.extend(heap, run, key, value);
        }
        match self.hash().filter(|hash| !hash.is_full()) {
            Some(hash) => hash.append(heap, key.into(), value),
            None => return self.redistribute(heap, key, value, run.is_sparse(key)),
        }
        self.note_hashed_ints();
        Ok(())
    }

    /// Whether the run should take `key`, which is not in it.
    fn is_near(self, run: Run, key: i64) -> bool {
        if !Run::KEYS.contains(&key) {
            return false;
        } else if run.count == 0 {
            // With an array left, it is likely to be a queue that has run dry.
            return key == 0 || key == 1 || run.items.capacity() > 0;
        }
        let mut gap = if key < run.first { key + 1..run.first } else { run.end()..key };
        gap.is_empty() || run.strides_to(key) && !gap.any(|key| self.has_entry_for(key))
    }

    /// Adds `key` to the run, and then the keys of the hash part that it now touches.
    fn extend(self, heap: &mut Heap, old: Run, key: i64, value: Value) -> Stored {
        let mut run = old.with(heap, key, value)?;
        if let Some(hash) = self.hash().filter(|_| self.has_flags(flag::HASHED_INTS)) {
            let goes_down = key == run.first && key > 1 || key <= 0;
            let steps = [(key + 1 == run.end()).then_some(1), goes_down.then_some(-1)];
            for step in steps.into_iter().flatten() {
                let mut next = key + step;
                while let Some(value) = hash.find(next.into()).map(|entry| entry.value.get()) {
                    if value.is_nil() {
                        hash.remove(next.into());
                        break;
                    }
                    // Without memory the key stays where it is, and the table is a window.
                    let wider = Run::KEYS.contains(&next).then(|| run.with(heap, next, value));
                    let Some(Ok(wider)) = wider else { break };
                    hash.remove(next.into());
                    (run, next) = (wider, next + step);
                }
            }
            self.note_hashed_ints();
        }
        if old.count == 0 {
            self.forget_list();
        }
        self.set_run(heap, run);
        Ok(())
    }

    /// The run is about to be one that has nothing to do with the keys that it had.
    pub(super) fn forget_list(self) {
        self.header.len.set(0);
        self.window().inspect(|window| window.header.set_flag(Window::WAS_LIST, false));
    }

    pub(super) fn note_hashed_ints(self) {
        let [positive, nonpositive] = self.hash().map_or([false; 2], Gc::may_have_ints);
        self.header.set_flag(flag::HASHED_POSITIVE, positive);
        self.header.set_flag(flag::HASHED_NONPOSITIVE, nonpositive);
    }

    /// Restores the invariants after items have been set to nil in place.
    pub fn trim(self) {
        let run = self.run().without_last_holes();
        let Some(window) = self.window() else { return self.header.len.set(run.count as u32) };
        let run = run.without_first_holes();
        self.header.set_flag(flag::FROM_ZERO, run.first == 0 && run.origin == 0);
        window.first.set(run.first);
        window.count.set(run.count as u32);
    }

    /// Whether its array is worth shrinking.
    #[inline(always)]
    pub(crate) fn is_oversized(self) -> bool {
        self.run().is_oversized()
    }

    /// Gives up most of the room after the run, if there is memory to do so.
    pub(crate) fn shrink(self, heap: &mut Heap) {
        if let Ok(run) = self.run().shrunk(heap) {
            self.header.set_flag(flag::SHRUNK, true);
            self.update_run(heap, run);
        }
    }

    /// Stores a constructor's `items` after the `stored` ones.
    pub fn set_list(self, heap: &mut Heap, stored: usize, items: &[Value]) -> Stored {
        // A constructor around a call that has failed, as in `{ s:find(p) }`, needs no array.
        let is_new = self.list_len() == 0 && !self.has_flags(flag::WINDOW | flag::HASHED_POSITIVE);
        let Some(head) = items.first().filter(|it| !is_new || items.len() > 1 || !it.is_nil())
        else {
            return Ok(());
        };
        let (old, keys) = (self.run(), stored as i64 + 1..(stored + items.len()) as i64 + 1);
        if self.has_flags(flag::HASHED_POSITIVE)
            || old.first > 1
            || !(1..=keys.start).contains(&old.end())
        {
            return keys.zip(items).try_for_each(|(key, &item)| self.set_int(heap, key, item));
        }
        let is_uniform =
            old.end() == keys.start && items.iter().all(|item| item.tag() == head.tag());
        let class = if is_uniform { Array::class_for(head.tag()) } else { Class::Values };
        let run = if old.items.capacity() == 0 {
            let count = stored + items.len();
            Run { items: heap.new_array(class, count)?, origin: 1, first: 1, count }
        } else {
            old.spanning(heap, old.first..keys.end, old.class_with(class))?
        };
        keys.zip(items).for_each(|(key, &item)| _ = run.try_set(heap, key, item));
        self.set_run(heap, run);
        self.trim();
        Ok(())
    }
}
