//! Decides anew which integer keys are in a table's run, when its hash part is full or the run has
//! become sparse.
//!
//! Invariant: it takes time in proportion to the hash part, and to a run only if that is then given
//! up. Keys join a run at twice the density at which they leave one, so they do not go back and forth.

use std::ops::Range;

use super::run::Run;
use super::table::Stored;
use super::{Array, HashPart, Table};
use crate::gc::{Class, Gc};
use crate::heap::Heap;
use crate::memory::OutOfMemory;
use crate::value::Value;

/// Fewer keys than this say nothing of those to come.
const FEWEST_JOINING: usize = 5;
/// The same for keys that would start a run far from key 1.
const FEWEST_FOUNDING: usize = 8;

/// Keys on one side of a run, by the power of two that bounds their distance from it: how many there
/// are, and the greatest distance.
#[derive(Default)]
struct Bins([(u32, u32); 32]);

impl Bins {
    #[inline(always)]
    fn add(&mut self, distance: i64) {
        if distance <= 1 << 30 {
            let (count, greatest) = &mut self.0[(2 * distance as u32 - 1).ilog2() as usize];
            (*count, *greatest) = (*count + 1, (distance as u32).max(*greatest));
        }
    }

    /// The greatest distance up to which two fifths of the keys are there, and how many those are.
    fn dense_reach(&self) -> (i64, usize) {
        let (mut best, mut total) = ((0, 0), 0);
        for &(count, greatest) in self.0.iter().filter(|bin| bin.0 > 0) {
            total += count as usize;
            if total * 5 >= greatest as usize * 2 {
                best = (greatest.into(), total);
            }
        }
        best
    }
}

/// The keys that need a place: those of the hash part, the new one, and those of a run that is
/// given up.
#[derive(Clone, Copy)]
struct Loose {
    hash: Option<Gc<HashPart>>,
    new: (i64, Value),
    evicted: Option<Run>,
}

/// Which loose keys join a run.
struct Plan {
    keys: Range<i64>,
    joining: usize,
    total: usize,
}

impl Loose {
    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(Value, Value)) {
        for entry in self.hash.as_ref().map_or(&[][..], Gc::entries) {
            if !entry.value.get().is_nil() {
                visit(entry.key(), entry.value.get());
            }
        }
        let others = self.evicted.into_iter().flat_map(Run::present).chain([self.new]);
        others.for_each(|(key, value)| visit(key.into(), value));
    }

    /// Widens `core`, in which none of them lies, as far as they are dense on each side.
    fn plan(self, core: Range<i64>) -> Plan {
        let (mut below, mut above, mut total) = (Bins::default(), Bins::default(), 0);
        self.for_each(
            #[inline(always)]
            |key, _| {
                total += 1;
                match key.as_int().filter(|key| Run::KEYS.contains(key)) {
                    Some(key) if key < core.start => below.add(core.start - key),
                    Some(key) => above.add(key - core.end + 1),
                    None => {}
                }
            },
        );
        let (below, above) = (below.dense_reach(), above.dense_reach());
        Plan { keys: core.start - below.0..core.end + above.0, joining: below.1 + above.1, total }
    }

    /// `run` with places for those among `keys`, of which there is at least one.
    fn widen(self, heap: &mut Heap, run: Run, keys: &Range<i64>) -> Result<Run, OutOfMemory> {
        let (mut first, mut end) =
            if run.count == 0 { (i64::MAX, i64::MIN) } else { (run.first, run.end()) };
        let (mut count, mut class) = (run.count, None);
        self.for_each(
            #[inline(always)]
            |key, value| {
                if let Some(key) = key.as_int().filter(|key| keys.contains(key)) {
                    (first, end, count) = (first.min(key), end.max(key + 1), count + 1);
                    let own = Array::class_for(value.tag());
                    class = Some(if class.is_none_or(|class| class == own) {
                        own
                    } else {
                        Class::Values
                    });
                }
            },
        );
        let class = class.filter(|_| count == (end - first) as usize).unwrap_or(Class::Values);
        run.spanning(heap, first..end, run.class_with(class))
    }
}

impl Gc<Table> {
    /// Chooses between widening the run and starting another around the new key.
    fn plan(self, mut loose: Loose) -> (Loose, Plan) {
        let (old, key) = (self.run(), loose.new.0);
        let hashed = loose.hash.map_or(0, |hash| hash.entries().len());
        if loose.evicted.is_none() && hashed + 1 < FEWEST_JOINING {
            let total = loose.hash.map_or(0, |hash| hash.present().count()) + 1;
            return (loose, Plan { keys: 0..0, joining: 0, total });
        }
        let has = |other: i64| other == key || !self.get_int(other).is_nil();
        let core = if loose.evicted.is_some() || old.count == 0 { 1..1 } else { old.keys() };
        let mut plan = loose.plan(core.clone());
        let enough = FEWEST_FOUNDING.max(2 * ((core.end - core.start) as usize + plan.joining));
        if plan.total >= enough
            && Run::KEYS.contains(&key)
            && (1..=3).any(|n| has(key - n) || has(key + n))
        {
            let all = Loose { evicted: Some(old), ..loose };
            let elsewhere = all.plan(key..key);
            if elsewhere.joining >= enough {
                (loose, plan) = (all, elsewhere);
            }
        }
        if loose.evicted.is_none() && plan.joining < FEWEST_JOINING {
            (plan.keys, plan.joining) = (0..0, 0);
        }
        // A list must not end just before a key of the hash part.
        while plan.joining > 0 && Run::KEYS.contains(&plan.keys.end) && has(plan.keys.end) {
            (plan.keys.end, plan.joining) = (plan.keys.end + 1, plan.joining + 1);
        }
        (loose, plan)
    }

    /// Adds `key`, which is not in the run and has no entry. With `evicts`, the run is given up.
    #[cold]
    pub(super) fn redistribute(
        self,
        heap: &mut Heap,
        key: i64,
        value: Value,
        evicts: bool,
    ) -> Stored {
        let old = self.run();
        let (loose, plan) = self.plan(Loose {
            hash: self.hash(),
            new: (key, value),
            evicted: evicts.then_some(old),
        });
        let hash = heap.new_hash_part(HashPart::room_for(plan.total - plan.joining))?;
        let mut run = if loose.evicted.is_some() { Run::empty(heap) } else { old };
        if plan.joining > 0 {
            run = loose.widen(heap, run, &plan.keys)?;
        }
        loose.for_each(
            #[inline(always)]
            |key, value| match key.as_int().filter(|key| plan.keys.contains(key)) {
                Some(key) => _ = run.try_set(heap, key, value),
                None => hash.append(heap, key, value),
            },
        );
        self.replace_hash(heap, Some(hash).filter(|hash| !hash.entries().is_empty()));
        self.note_hashed_ints();
        if loose.evicted.is_some() || old.count == 0 {
            self.forget_list();
        }
        self.set_run(heap, run);
        Ok(())
    }
}
