//! The write barrier, and what it has seen since the last collection.
//!
//! Invariant: an old object's barrier byte is not zero unless the object is among
//! [`Written::objects`]. Until then, every reference that was stored into the object is at one of
//! [`Written::places`], and the byte says roughly how many of those it has, counting from 1.

use std::cell::Cell;

use super::marker::index_at;
use super::survey::Surveys;
use super::{Marker, shrink};
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::{FETCHED_TOGETHER, List, Meter, prefetch};
use crate::value::Value;

/// An array or a hash part with fewer items is always scanned as a whole.
const LONG: usize = 64;
/// Noting one place costs about as much as scanning this many.
const PLACE_COST: usize = 8;
/// The barrier byte counts no higher than twice this.
const COUNT_STEPS: usize = 120;

pub(super) struct Written {
    objects: List<Gc<Header>>,
    /// Long arrays and hash parts, each with an address in it.
    places: List<(Gc<Header>, usize)>,
    /// Chooses the stores that count.
    sampler: u64,
}

impl Written {
    pub fn new(meter: &Meter) -> Written {
        Written { objects: meter.list(), places: meter.list(), sampler: 0 }
    }

    /// Has `marker` look again at those that `is_wanted`.
    pub fn rescan(&self, marker: &mut Marker, is_wanted: impl Fn(Gc<Header>) -> bool) {
        self.objects.iter().filter(|&&object| is_wanted(object)).for_each(|&o| marker.rescan(o));
        for places in self.places.chunks(FETCHED_TOGETHER) {
            places.iter().for_each(|&(_, address)| prefetch(address));
            for &(object, address) in places.iter().filter(|&&(object, _)| is_wanted(object)) {
                marker.rescan_place(object, address);
            }
        }
    }

    /// Tells a major collection of stores into the weak tables that it has surveyed.
    pub fn report(&self, surveys: &mut Surveys) {
        if !surveys.is_empty() {
            self.objects.iter().for_each(|&part| surveys.start_over(part));
            self.places.iter().for_each(|&(part, at)| surveys.doubt(part, index_at(part, at)));
        }
    }

    pub fn clear(&mut self) {
        self.objects.clear();
        for (object, _) in self.places.drain(..) {
            object.barrier.update(|count| count.min(1));
        }
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.objects);
        shrink(&mut self.places);
    }
}

impl Heap {
    /// Must follow or precede every store of a reference into `object`, with no poll between. It
    /// covers all stores into the object until then, and so does moving its items about.
    #[inline(always)]
    pub fn barrier<T>(&mut self, object: Gc<T>) {
        if object.erase().barrier.get() != 0 {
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

    /// The barrier for one item of an array, or for the key and the value of one entry.
    #[inline(always)]
    pub(crate) fn barrier_at<T>(&mut self, object: Gc<T>, place: &Cell<Value>) {
        if object.erase().barrier.get() != 0 {
            self.remember_place(object.erase(), place.as_ptr() as usize);
        }
    }

    /// The slow path of the write barrier.
    #[cold]
    #[inline(never)]
    pub fn remember(&mut self, object: Gc<Header>) {
        object.barrier.set(0);
        self.collector.written.objects.push(object);
    }

    /// The same for a store at `address`, which lies in `object`. A few stores into a long array do
    /// not have all of it scanned. Many do, and then no longer come here.
    #[cold]
    #[inline(never)]
    pub fn remember_place(&mut self, object: Gc<Header>, address: usize) {
        let (written, len) = (&mut self.collector.written, object.len.get() as usize);
        if len >= LONG && matches!(object.class, Class::Values | Class::Hash) {
            // For a very long one, the byte counts only a sample of the stores. The sample has no
            // period, since the stores of a loop do.
            let shift = (len / (PLACE_COST * COUNT_STEPS)).max(1).ilog2();
            written.sampler = written.sampler.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let count = object.barrier.get() + u8::from(written.sampler.leading_zeros() >= shift);
            if (usize::from(count) << shift) * PLACE_COST <= len {
                object.barrier.set(count);
                if written.places.last() != Some(&(object, address)) {
                    written.places.push((object, address));
                }
                return;
            }
        }
        self.remember(object);
    }
}
