//! What fields and items are known to hold, and which accesses may touch the same memory.
//!
//! Invariant: a cached value is what a load would give. A store removes the entries that it may
//! touch, and a call those in the areas that it may write. Immutable places are expressions.

use moonwake_ir::{Areas, Descr};
use smallvec::SmallVec;

use crate::Pass;
use crate::analysis::OpId;
use crate::facts::cache::{Access, Cached};
use crate::facts::fact::Fact;
use crate::facts::prove;
use crate::facts::state::Facts;
use crate::facts::values::Val;

/// The areas whose change makes an entry stale.
pub fn areas_of(facts: &Facts, descr: Descr) -> Areas {
    match descr {
        Descr::Function(function) => facts.descrs()[function].effects.reads,
        _ => facts.place(descr).area,
    }
}

pub fn is_clobbered(facts: &Facts, descr: Descr, areas: Areas) -> bool {
    match descr {
        // A place may lie in several areas, so two calls can meet there with no area in common.
        Descr::Function(_) => areas != Areas::NONE,
        _ => areas == Areas::ALL || facts.place(descr).area.overlaps(areas),
    }
}

/// Whether `access` is certainly the same as the `resolved` one.
#[inline]
pub fn is_same_place(facts: &Facts, access: Access, resolved: Access) -> bool {
    access.descr == resolved.descr
        && facts.resolve(access.object) == resolved.object
        && facts.resolve(access.index) == resolved.index
}

/// Whether two accesses may touch the same memory.
pub fn may_alias(facts: &Facts, a: Access, b: Access) -> bool {
    a.descr == b.descr
        && prove::same_object(facts, facts.resolve(a.object), facts.resolve(b.object))
            != Some(false)
        && prove::ints_equal(facts, facts.resolve(a.index), facts.resolve(b.index)) != Some(false)
}

/// The same access, by the simplest values known.
#[inline]
pub fn resolve(facts: &Facts, access: Access) -> Access {
    Access { object: facts.resolve(access.object), index: facts.resolve(access.index), ..access }
}

/// What a resolved access to a mutable place is known to give.
pub fn cached(facts: &Facts, access: Access) -> Option<Val> {
    let mut entries = facts.cache().entries().iter().rev();
    entries.find(|entry| is_same_place(facts, entry.access, access)).map(|entry| entry.value)
}

/// Notes what the raw operation `source` has just read.
pub fn remember_load(facts: &mut Facts, access: Access, value: Val, source: OpId) {
    if facts.has(Pass::Heap) {
        facts.cache_mut().push(Cached { access, value, source, stored: false });
    }
}

/// Notes what the raw operation `source` has just written.
pub fn remember_store(facts: &mut Facts, access: Access, value: Val, source: OpId) {
    let place = facts.place(access.descr);
    if place.immutable {
        let load = facts.values_mut().expr(access.as_load(), place.storage.kind());
        // A load before the store breaks the contract, and must not end up equal to itself.
        if facts.entry(load).location.is_none() {
            facts.set_fact(load, Fact::Same(value));
        }
    } else if facts.has(Pass::Heap) {
        facts.cache_mut().push(Cached { access, value, source, stored: true });
    }
}

/// Removes the chosen entries of `descr`, and the calls that read it.
pub fn forget_stored(
    facts: &mut Facts,
    descr: Descr,
    is_touched: impl Fn(&Facts, &Cached) -> bool,
) {
    let area = facts.place(descr).area;
    forget(facts, |facts, entry| match entry.access.descr {
        Descr::Function(_) => areas_of(facts, entry.access.descr).overlaps(area),
        other => other == descr && is_touched(facts, entry),
    });
}

pub fn forget_areas(facts: &mut Facts, areas: Areas) {
    if areas != Areas::NONE {
        forget(facts, |facts, entry| is_clobbered(facts, entry.access.descr, areas));
    }
}

fn forget(facts: &mut Facts, is_stale: impl Fn(&Facts, &Cached) -> bool) {
    let entries = facts.cache().entries();
    let positions = (0..entries.len()).filter(|&position| is_stale(facts, &entries[position]));
    let stale: SmallVec<[usize; 16]> = positions.collect();
    if !stale.is_empty() {
        facts.cache_mut().remove(&stale);
    }
}
