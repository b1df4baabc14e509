//! Which units call which, and whose code has copies of its callees.
//!
//! Invariant: a unit *holds* every other unit that its code or its job has a copy of, and goes when
//! one of those does.

use moonwake_ir::{Graph, Opcode, Operand};
use rustc_hash::FxHashMap;

use crate::UnitId;

/// A unit that has been compiled again so often for the sake of copies does without them.
const MOST_RELINKS: u32 = 8;

/// A unit with its best code, as one of its revisions was.
pub type Revision = (UnitId, u32);

#[derive(Default)]
struct Caller {
    /// The entry words of the units that it calls. Empty unless its latest code is its best.
    words: Vec<Operand>,
    /// The units that its latest job was given.
    offered: Vec<Revision>,
    held: Vec<UnitId>,
    /// How many of its compilations were for reasons of its own.
    revision: u32,
    relinks: u32,
    is_relinking: bool,
}

#[derive(Default)]
pub struct Links {
    /// The units that have had their best code.
    callers: FxHashMap<UnitId, Caller>,
    /// Code has been installed since the callers were last looked at.
    is_due: bool,
}

/// The words from which a region loads the entries of its callees.
fn entry_words(region: &Graph) -> Vec<Operand> {
    let calls = region.ops().filter(|op| op.opcode == Opcode::CallUnit);
    let entries: Vec<_> = calls.filter_map(|op| op.args[0].as_var()).collect();
    let loads =
        region.ops().filter(|op| op.opcode == Opcode::GetField && op.args[0].as_var().is_none());
    let mut words = Vec::new();
    for load in loads.filter(|op| op.result.is_some_and(|entry| entries.contains(&entry))) {
        words.extend((!words.contains(&load.args[0])).then_some(load.args[0]));
    }
    words
}

impl Links {
    /// A unit goes to the compiler, with this region if no better code will follow.
    pub fn submit(&mut self, id: UnitId, best: Option<&Graph>) {
        if best.is_some() || self.callers.contains_key(&id) {
            let caller = self.callers.entry(id).or_default();
            caller.revision += u32::from(!std::mem::take(&mut caller.is_relinking));
            caller.words = best.map(entry_words).unwrap_or_default();
            caller.offered.clear();
        }
    }

    /// The entry words of the callees that a unit may have copies of.
    pub fn words(&self, id: UnitId) -> &[Operand] {
        let caller = self.callers.get(&id).filter(|caller| caller.relinks < MOST_RELINKS);
        caller.map_or(&[], |caller| &caller.words)
    }

    /// The job of `id` has a copy of `callee`.
    pub fn offer(&mut self, id: UnitId, callee: UnitId) {
        let revision = self.revision(callee);
        let caller = self.callers.entry(id).or_default();
        caller.offered.push(revision);
        caller.held.push(callee);
    }

    fn revision(&self, id: UnitId) -> Revision {
        (id, self.callers.get(&id).map_or(0, |unit| unit.revision))
    }

    /// A unit has new code, with the exits of these units. Tells how many copies that has.
    pub fn install(&mut self, id: UnitId, units: impl Iterator<Item = UnitId>) -> usize {
        self.is_due = !self.callers.is_empty();
        let Some(caller) = self.callers.get_mut(&id) else { return 0 };
        caller.held = units.filter(|&unit| unit != id).collect();
        caller.held.sort_unstable();
        caller.held.dedup();
        caller.held.len()
    }

    /// The units that may need other copies than they have, if that has not been asked since the
    /// latest installation.
    pub fn take_due(&mut self) -> Vec<UnitId> {
        if !std::mem::take(&mut self.is_due) {
            return Vec::new();
        }
        self.select(|caller| !caller.words.is_empty())
    }

    /// Whether a unit has a copy of one that has been revised since, or that `is_outdated`.
    pub fn is_stale(&self, id: UnitId, is_outdated: impl Fn(UnitId) -> bool) -> bool {
        let caller = &self.callers[&id];
        let is_stale =
            |&held: &UnitId| is_outdated(held) || !caller.offered.contains(&self.revision(held));
        caller.held.iter().any(is_stale)
    }

    pub fn was_offered(&self, id: UnitId, callee: UnitId) -> bool {
        self.callers[&id].offered.iter().any(|offered| offered.0 == callee)
    }

    /// A unit's next compilation is only for the sake of its copies.
    pub fn begin_relink(&mut self, id: UnitId) {
        let caller = self.callers.entry(id).or_default();
        (caller.relinks, caller.is_relinking) = (caller.relinks + 1, true);
    }

    /// A unit is gone. Gives those that hold it.
    pub fn forget(&mut self, id: UnitId) -> Vec<UnitId> {
        match self.callers.remove(&id) {
            Some(_) => self.select(|caller| caller.held.contains(&id)),
            None => Vec::new(),
        }
    }

    /// Oldest first.
    fn select(&self, is_wanted: impl Fn(&Caller) -> bool) -> Vec<UnitId> {
        let wanted = self.callers.iter().filter(|(_, caller)| is_wanted(caller));
        let mut ids: Vec<_> = wanted.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids
    }
}
