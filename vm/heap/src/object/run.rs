//! Runs: consecutive integer keys whose values lie side by side in an array.
//!
//! Invariant: the keys of a run have places in its array, and an array of any values holds nil
//! everywhere else. Its last key has a value, and there may be holes before that.
//!
//! A [`Run`] is only a description. One that a method here returns replaces the one that it was
//! called on, and the table must be given it before anything can fail.

use std::ops::Range;

use super::Array;
use crate::gc::{Class, Gc};
use crate::heap::Heap;
use crate::memory::OutOfMemory;
use crate::value::Value;

#[derive(Clone, Copy)]
pub struct Run {
    pub(super) items: Gc<Array>,
    /// The key of the array's first place.
    pub(super) origin: i64,
    pub(super) first: i64,
    pub(super) count: usize,
}

type Changed = Result<Run, OutOfMemory>;

/// Up to this many items, a run is not worth a look for sparseness.
pub const ALWAYS_DENSE: usize = 64;
/// A run that has holes takes a key up to this far from its last or its first.
pub const LONGEST_STRIDE: i64 = 3;
/// From this many items on, what they have in common is likely to last.
const TELLING: usize = 16;
/// An array with this many places is worth replacing by a smaller one.
const ROOMY: usize = 1024;

impl Run {
    /// Only these keys are ever in a run, so that no distance between two of them overflows.
    pub(super) const KEYS: Range<i64> = -(1 << 60)..1 << 60;

    pub(super) fn empty(heap: &Heap) -> Run {
        Run { items: heap.empty_array(), origin: 1, first: 1, count: 0 }
    }

    #[inline(always)]
    pub fn items(self) -> Gc<Array> {
        self.items
    }

    #[inline(always)]
    pub fn keys(self) -> Range<i64> {
        self.first..self.end()
    }

    #[inline(always)]
    pub(super) fn end(self) -> i64 {
        self.first + self.count as i64
    }

    #[inline(always)]
    pub fn contains(self, key: i64) -> bool {
        (key.wrapping_sub(self.first) as usize) < self.count
    }

    /// Where in the array `key` is, or would be.
    #[inline(always)]
    pub fn place(self, key: i64) -> usize {
        key.wrapping_sub(self.origin) as usize
    }

    /// The places of its keys.
    #[inline(always)]
    pub fn places(self) -> Range<usize> {
        self.place(self.first)..self.place(self.end())
    }

    #[inline(always)]
    pub fn has_place_for(self, key: i64) -> bool {
        self.place(key) < self.items.capacity()
    }

    /// The place of `first`, if that and the keys after it, `count` in all, are in the run.
    #[inline]
    pub fn place_of_range(self, first: i64, count: usize) -> Option<usize> {
        let skipped = first.wrapping_sub(self.first) as usize;
        (skipped <= self.count.checked_sub(count)?).then(|| self.place(first))
    }

    #[inline(always)]
    pub fn get(self, key: i64) -> Option<Value> {
        // SAFETY: the module's invariant.
        self.contains(key).then(|| unsafe { self.items.load(self.place(key)) })
    }

    fn is_hole(self, key: i64) -> bool {
        self.get(key).is_some_and(Value::is_nil)
    }

    /// The keys that have a value, with that.
    pub(super) fn present(self) -> impl Iterator<Item = (i64, Value)> + Clone {
        self.keys().filter_map(move |key| Some((key, self.get(key).filter(|v| !v.is_nil())?)))
    }

    /// Stores `value` if the array's class can hold it.
    #[inline(always)]
    pub(super) fn try_set(self, heap: &mut Heap, key: i64, value: Value) -> bool {
        // SAFETY: the key has a place.
        self.has_place_for(key) && unsafe { self.items.store(heap, self.place(key), value) }
    }

    pub(super) fn without_last_holes(mut self) -> Run {
        while self.is_hole(self.end() - 1) {
            self.count -= 1;
        }
        self
    }

    pub(super) fn without_first_holes(mut self) -> Run {
        while self.is_hole(self.first) {
            (self.first, self.count) = (self.first + 1, self.count - 1);
        }
        self
    }

    /// Whether it seems to be less than a fifth full. Counting would take as long as moving it, so
    /// this takes samples. `salt` chooses them.
    pub(super) fn is_sparse(self, salt: i64) -> bool {
        let mut state = salt as u64;
        let mut has_at_most = |most: usize, samples: usize| {
            let mut sample = || {
                state =
                    state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x9e37_79b9_7f4a_7c15);
                self.first + (((state >> 32) * self.count as u64) >> 32) as i64
            };
            (0..samples).filter(|_| !self.is_hole(sample())).nth(most).is_none()
        };
        self.count > ALWAYS_DENSE
            && self.items.class() == Class::Values
            && has_at_most(5, 16)
            && has_at_most(55, 256)
    }

    /// Whether `key` lies just beyond an end that already has holes, as when every second or third
    /// key is filled in.
    pub(super) fn strides_to(self, key: i64) -> bool {
        let last = self.end() - 1;
        self.count >= TELLING
            && ((last + 2..=last + LONGEST_STRIDE).contains(&key) && self.is_hole(last - 1)
                || (self.first - LONGEST_STRIDE..=self.first - 2).contains(&key)
                    && self.is_hole(self.first + 1))
    }

    /// The class of an array for its items and for a new one of `class`.
    pub(super) fn class_with(self, class: Class) -> Class {
        let is_free = self.count == 0 && !self.items.has_changed_kind();
        match self.items.class() {
            _ if self.items.capacity() == 0 => class,
            own if own == class => own,
            Class::Ints | Class::Floats | Class::Booleans if is_free => class,
            _ => Class::Values,
        }
    }

    /// The class of an array of one kind that can hold its items and `value`, if there is one.
    fn uniform_class(self, value: Value) -> Option<Class> {
        let class = Array::narrowest_class(value.tag());
        let items = self.items.values().get(self.places())?;
        let is_alike = |item: Value| Array::narrowest_class(item.tag()) == class;
        (self.count >= TELLING && class != Class::Values && items.iter().all(|i| is_alike(i.get())))
            .then_some(class)
    }

    /// The run with `value`, which is not nil, at a `key` just outside it. An empty one takes any.
    pub(super) fn with(self, heap: &mut Heap, key: i64, value: Value) -> Changed {
        let keys = match self.count {
            0 => key..key + 1,
            _ => key.min(self.first)..self.end().max(key + 1),
        };
        let class = if (keys.end - keys.start) as usize > self.count + 1 {
            Class::Values
        } else if !self.items.can_hold(value) || self.items.capacity() == 0 {
            self.class_with(Array::class_for(value.tag()))
        } else {
            let is_outgrown = self.count * 2 > self.items.capacity() && !self.has_place_for(key);
            is_outgrown.then(|| self.uniform_class(value)).flatten().unwrap_or(self.items.class())
        };
        let run = self.spanning(heap, keys, class)?;
        run.try_set(heap, key, value);
        Ok(run)
    }

    /// The run widened to `keys`, in an array of `class`. The caller fills in the new keys.
    pub(super) fn spanning(mut self, heap: &mut Heap, keys: Range<i64>, class: Class) -> Changed {
        let (first, count) = (keys.start, (keys.end - keys.start) as usize);
        if self.count == 0 {
            (self.origin, self.first) = (first, first);
        }
        let (old, is_same_class) = (self.items.capacity(), class == self.items.class());
        let is_wasteful = old > 8 * count.max(if is_same_class { ROOMY } else { 1 });
        if self.has_place_for(first) && self.has_place_for(keys.end - 1) {
            if is_same_class {
                return Ok(Run { first, count, ..self });
            } else if !is_wasteful {
                return Ok(Run { first, count, ..self.retyped(heap, class)? });
            }
        }
        // Programs rarely go below 0 or 1, so no room is left there.
        let floor = if first > 0 {
            1
        } else if first == 0 {
            0
        } else {
            i64::MIN
        };
        let is_at_floor = first == floor && first < self.first;
        let is_enough = old >= if is_at_floor { count } else { count + count / 2 };
        let capacity = match is_enough && !is_wasteful {
            true => old,
            false => Array::grown(self.count).max(count + count / 4),
        };
        let room = (capacity - count) as i64;
        let origin = match first < self.first || self.count == 0 && (1..room).contains(&first) {
            true => (first - room * 3 / 4).max(floor),
            false => first,
        };
        let moved = Run { origin, first, count, ..self };
        let to = moved.place(self.first);
        if is_same_class && capacity == old {
            heap.barrier(self.items);
            self.items.slide(self.places(), to);
            return Ok(moved);
        }
        Ok(Run { items: heap.copy_array(self.items, self.places(), to, class, capacity)?, ..moved })
    }

    /// The same run with places up to the key `last`, if it is full and that is worth it. `next` is
    /// the value that it gets first.
    pub(super) fn presized(
        self,
        heap: &mut Heap,
        last: i64,
        is_sure: bool,
        next: Value,
    ) -> Option<Run> {
        /// Even a loop without a `break` may end in an error.
        const MOST_ON_TRUST: usize = 1 << 16;
        let (capacity, wanted) = (self.items.capacity(), self.place(last).checked_add(1)?);
        let most = (8 * self.count).max(if is_sure { MOST_ON_TRUST } else { 0 });
        // An array that may yet get a narrower class waits until its items tell.
        let is_settled = is_sure && self.items.class() == Array::narrowest_class(next.tag());
        let is_full = self.count == capacity && self.count >= if is_settled { 4 } else { TELLING };
        // Growing by less would not be amortized.
        if !is_full
            || !(capacity + capacity / 4..=most).contains(&wanted)
            || !self.items.can_hold(next)
        {
            return None;
        }
        let class = self.uniform_class(next).unwrap_or(self.items.class());
        Some(Run {
            items: heap.copy_array(self.items, self.places(), 0, class, wanted).ok()?,
            ..self
        })
    }

    /// The same run in an array of `class`. Keys keep their places, since a traversal may be on.
    pub(super) fn retyped(self, heap: &mut Heap, class: Class) -> Changed {
        let (places, capacity) = (self.places(), self.items.capacity());
        let items = heap.copy_array(self.items, places.clone(), places.start, class, capacity)?;
        Ok(Run { items, ..self })
    }

    /// Whether most of a large array lies beyond its last key.
    #[inline(always)]
    pub(super) fn is_oversized(self) -> bool {
        let needed = if self.count == 0 { 0 } else { self.places().end };
        self.items.capacity() >= ROOMY && needed < self.items.capacity() / 8
    }

    /// The same run with less room after it. Keys keep their places.
    pub(super) fn shrunk(self, heap: &mut Heap) -> Changed {
        let run = if self.count == 0 { Run { origin: self.first, ..self } } else { self };
        let (places, class) = (run.places(), run.class_with(run.items.class().settled()));
        let capacity = Array::grown(places.end);
        Ok(Run {
            items: heap.copy_array(run.items, places.clone(), places.start, class, capacity)?,
            ..run
        })
    }

    /// The run with `value` at one of its keys, where its array cannot simply take that.
    ///
    /// Rows that start as `0` and then get floats are common. So a long array of one kind of number
    /// that meets the other is [`Class::Mixed`] for a while, and may end up uniform again.
    pub(super) fn with_stranger(self, heap: &mut Heap, key: i64, value: Value) -> Changed {
        let is_number = value.as_number().is_some();
        let run = match self.items.class() {
            Class::Mixed if is_number => self,
            Class::Ints | Class::Floats
                if is_number && self.count >= TELLING && !self.items.has_changed_kind() =>
            {
                let run = self.retyped(heap, Class::Mixed)?;
                let ints = if self.items.class() == Class::Ints { self.count } else { 0 };
                run.items.start_probation(ints, self.count);
                run
            }
            _ => {
                let run = self.retyped(heap, Class::Values)?;
                run.try_set(heap, key, value);
                return Ok(run);
            }
        };
        Ok(match run.items.store_on_probation(run.place(key), value, run.count) {
            // The value is stored, so without memory the probation just goes on.
            Some(class) => {
                let class = match class {
                    Class::Values => class,
                    _ => run.uniform_class(value).unwrap_or(Class::Values),
                };
                run.retyped(heap, class).unwrap_or(run)
            }
            None => run,
        })
    }
}
