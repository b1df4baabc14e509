//! Which tables get a shape of their own.
//!
//! Code that takes what a table holds for constants dies with that table. That is right for modules
//! and classes, and wrong for the metatables that a parser makes for each document. So deaths are
//! counted, by the names that the tables had when they were adopted.
//!
//! Invariant: only speed depends on the counts, and they keep no object alive.

use super::table::flag;
use super::{Str, Table};
use crate::gc::Gc;
use crate::heap::Heap;
use crate::memory::{Map, Meter};

/// A hash of a shape's names. An own shape keeps the one that it started with.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Lineage(u32);

impl Lineage {
    pub(super) fn with(self, key: Gc<Str>) -> Lineage {
        Lineage(self.0.rotate_left(5) ^ key.short_hash())
    }
}

#[derive(Default)]
struct Fates {
    living: u32,
    dead: u32,
}

/// What has become of the tables that got shapes of their own.
pub(crate) struct Adoptions(Map<Lineage, Fates>);

impl Adoptions {
    /// It starts afresh when it knows this many lineages.
    const MOST: usize = 4096;

    pub(super) fn new(meter: &Meter) -> Adoptions {
        Adoptions(meter.map())
    }

    fn note_adoption(&mut self, lineage: Lineage) {
        if self.0.len() >= Adoptions::MOST {
            self.0.clear();
        }
        self.0.entry(lineage).or_default().living += 1;
    }

    pub(super) fn note_death(&mut self, lineage: Lineage) {
        if let Some(Fates { living, dead }) = self.0.get_mut(&lineage) {
            (*living, *dead) = (living.saturating_sub(1), dead.saturating_add(1));
        }
    }

    /// A death costs the code of whole units, so a few outweigh many tables that stay.
    fn keep_dying(&self, lineage: Lineage) -> bool {
        const FEWEST: u32 = 2;
        const LIVING_PER_DEAD: u32 = 4;
        let fates = self.0.get(&lineage);
        fates.is_some_and(|fates| fates.dead >= FEWEST.max(fates.living / LIVING_PER_DEAD))
    }
}

impl Gc<Table> {
    /// Whether it has its own shape, or is likely to live long enough for one.
    pub fn may_be_adopted(self, heap: &Heap) -> bool {
        self.shape().is_own || !heap.shapes.adoptions.keep_dying(self.shape().lineage.get())
    }

    /// Gives it a shape of its own, unless tables like it keep dying.
    pub fn adopt(self, heap: &mut Heap) {
        if self.may_be_adopted(heap) {
            self.make_own(heap);
        }
    }

    /// Gives the table a shape of its own, so that compiled code can assume what it holds.
    pub fn make_own(self, heap: &mut Heap) {
        if !self.shape().is_own {
            self.stop_forwarding(heap);
            self.shown_metatable(heap);
            self.shape().tables_promoted.update(|count| count.saturating_add(1));
            heap.shapes.adoptions.note_adoption(self.shape().lineage.get());
            let shape = heap.own_copy(self.shape());
            self.set_shape(heap, shape);
            self.header.set_flag(flag::WAS_METATABLE, false);
        }
    }
}
