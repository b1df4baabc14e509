//! What failed attempts have shown that a loop cannot assume.
//!
//! Invariant: a hint names its value by an *access path* from the loop's arguments or from the heap
//! cache, which is the same in every attempt. Hints only ever weaken assumptions.

use std::hash::{BuildHasher, Hash};

use moonwake_ir::Kind;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::Pass;
use crate::analysis::{Assigned, Loop};
use crate::facts::{Bound, Cached, Fact, Facts, Range, RefFact, Val, prove, tags};

/// A hash of the steps that lead to a value. A collision only weakens an assumption too many.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AccessPath(u64);

impl AccessPath {
    pub fn argument(position: usize) -> AccessPath {
        AccessPath(0).step(position)
    }

    pub fn cached(entry: &Cached) -> AccessPath {
        AccessPath(1).step((entry.access.descr, entry.source))
    }

    /// A result of the preamble, which all attempts after it share.
    pub fn result(value: Val) -> AccessPath {
        AccessPath(2).step(value)
    }

    /// The same place, in whichever object the loop's parameters name.
    pub fn handed_on(self) -> AccessPath {
        self.step(u64::MAX - 1)
    }

    pub fn payload(self) -> AccessPath {
        self.step(u64::MAX)
    }

    pub fn step(self, step: impl Hash) -> AccessPath {
        AccessPath(FxBuildHasher.hash_one((self.0, step, 1)))
    }
}

/// One way in which a back edge broke an assumption.
#[derive(Clone, Copy)]
pub enum Weakening {
    /// The value changes, and no more than this is known of it.
    Varies(Fact),
    Unbounded,
    /// The back edge passes this value, so only paths with the same one may share a parameter.
    Passes(Val),
    /// The object cannot stay virtual, or the place cannot stay cached.
    Lost,
    /// The loop writes another field of the virtual.
    Field(u32),
}

#[derive(Default)]
pub struct Hint {
    /// What is known of the value, if it changes.
    pub varies: Option<Fact>,
    pub unbounded: bool,
    /// A hash of what back edges were seen to pass.
    pub history: u64,
    pub lost: bool,
    pub fields: SmallVec<[u32; 2]>,
}

#[derive(Default)]
pub struct Hints {
    by_path: FxHashMap<AccessPath, Hint>,
    assume_nothing: bool,
}

impl Hints {
    pub fn get(&self, path: AccessPath) -> Option<&Hint> {
        self.by_path.get(&path)
    }

    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    pub fn is_lost(&self, path: AccessPath) -> bool {
        self.get(path).is_some_and(|hint| hint.lost)
    }

    /// Makes the loop assume nothing, so that its next attempt cannot fail.
    pub fn give_up(&mut self) {
        self.assume_nothing = true;
    }

    pub fn assume_nothing(&self) -> bool {
        self.assume_nothing
    }

    pub fn weaken(&mut self, path: AccessPath, weakening: Weakening) {
        let hint = self.by_path.entry(path).or_default();
        match weakening {
            Weakening::Varies(fact) => {
                hint.varies = Some(hint.varies.map_or(fact, |old| old.join(fact)))
            }
            Weakening::Passes(value) => hint.history = AccessPath(hint.history).step(value).0,
            Weakening::Unbounded => hint.unbounded = true,
            Weakening::Lost => hint.lost = true,
            Weakening::Field(key) => hint.fields.push(key),
        }
    }

    /// Assumes of each argument that the loop assigns little more than its tag. `is_kept` tells
    /// those that it assigns only constants.
    pub fn guess(
        &mut self,
        facts: &mut Facts,
        args: &[Val],
        found: &Loop,
        is_kept: impl Fn(usize) -> bool,
    ) {
        for &Assigned { position, hash: history, constant } in &found.assigned {
            let (entry, path) = (args[position], AccessPath::argument(position));
            let first = tags::constant_of(facts, entry);
            let is_object =
                tags::split(facts, entry).is_some_and(|(_, part)| facts.kind(part) == Kind::Ref);
            let keeps_constant =
                first.is_some() && (first == constant || is_object && is_kept(position));
            if keeps_constant || facts.virtual_in(entry).is_some() {
                continue;
            }
            let (value, path, is_payload) = match tags::split(facts, entry) {
                Some((_, payload)) => (payload, path.payload(), true),
                None => (entry, path, false),
            };
            let fact = match (facts.kind(value), assumed_fact(facts, value, None)) {
                (Kind::Int, Fact::Int(range, Some(Bound { slack: 0.., .. }))) => {
                    Fact::Int(Range::between(range.lo, i64::MAX), None)
                }
                (Kind::Int, _) => Fact::Int(Range::ALL, None),
                (Kind::Ref, _) => Fact::Ref(RefFact { nonnull: is_payload, ..RefFact::default() }),
                _ => Fact::Unknown,
            };
            self.by_path.insert(path, Hint { varies: Some(fact), history, ..Hint::default() });
        }
    }
}

/// What to assume of a parameter that starts as `entry`.
pub fn assumed_fact(facts: &Facts, entry: Val, hint: Option<&Hint>) -> Fact {
    let on_entry = prove::summary(facts, entry);
    let fact = hint.and_then(|hint| hint.varies).map_or(on_entry, |seen| on_entry.join(seen));
    let (Fact::Int(range, _), Fact::Int(first, bound), Kind::Int) =
        (fact, on_entry, facts.kind(entry))
    else {
        return fact;
    };
    if !facts.has(Pass::Ranges) {
        return Fact::Unknown;
    }
    let likely = facts.flags().likely_count.and_then(|(start, limit)| {
        // After a peeled iteration, the counter is one further.
        let is_counter = matches!(first.as_constant()?.checked_sub(start)?, 0 | 1);
        Some(facts.resolve(limit)).filter(|&limit| is_counter && first.hi <= facts.range(limit).lo)
    });
    let bound = bound.or(likely.map(|limit| Bound { limit, slack: 0 }));
    let Some(bound) = bound.filter(|_| !hint.is_some_and(|hint| hint.unbounded)) else {
        return Fact::Int(range, None);
    };
    let highest = i128::from(facts.range(bound.limit).hi) + i128::from(bound.slack);
    let below_limit = Range::clamped((i64::MIN.into(), highest));
    Fact::Int(range.meet(below_limit).unwrap_or(range), Some(bound))
}
