//! `versions`: runs a block once for each *virtual state* that reaches it: which of its values are
//! virtuals, of which types, and how they are shared.
//!
//! Invariant: any grouping of paths is correct, since a join forces what does not match. A block
//! has at most [`MAX_VERSIONS`] versions, and all copies together stay within one budget.

use std::hash::{Hash, Hasher};

use moonwake_ir::{Kind, Op, OpClass, Opcode};
use rustc_hash::{FxHashMap, FxHasher};

use crate::control::budget::Budget;
use crate::control::joins::MAX_VIRTUALS;
use crate::control::path::Path;
use crate::control::thread;
use crate::facts::{Facts, Val};
use crate::{OpRef, Pass};

/// The most versions of a block or of a loop.
pub const MAX_VERSIONS: usize = 4;

/// Divides the paths that reach a block into the groups that are joined. `failing_guard` tells
/// which of the first guards from there a path is sure to fail.
pub fn split(
    facts: &mut Facts,
    budget: &mut Budget,
    ops: &[Op],
    paths: Vec<Path>,
    mut failing_guard: impl FnMut(&mut Facts, &[Val]) -> Option<OpRef>,
) -> Vec<Vec<Path>> {
    let is_free = |op: &Op| {
        op.opcode == Opcode::Box
            || op.opcode.class() == OpClass::Terminator && op.opcode != Opcode::Finish
    };
    // A block that only passes control on costs nothing to copy, and a join there could only lose.
    if facts.has(Pass::Thread) && ops.iter().all(is_free) && paths.len() <= 2 * MAX_VERSIONS {
        return paths.into_iter().map(|path| vec![path]).collect();
    }
    let threads = facts.has(Pass::Thread) && facts.has(Pass::Guards);
    let (mut staying, mut leaving) = (Vec::new(), Vec::new());
    for mut path in paths {
        match threads.then(|| path.inspect(facts, &mut failing_guard)).flatten() {
            Some(guard) => leaving.push((guard, path)),
            None => staying.push(path),
        }
    }
    let mut groups = Vec::new();
    for alike in group_by(leaving, |count| count < MAX_VERSIONS) {
        groups.extend(group_by_virtuals(facts, budget, alike, thread::LOOKAHEAD, MAX_VERSIONS));
    }
    groups.splice(0..0, group_by_virtuals(facts, budget, staying, ops.len(), MAX_VERSIONS));
    groups
}

/// Makes up to `most` groups of paths with like virtuals, paying `cost` for each extra one.
pub fn group_by_virtuals(
    facts: &mut Facts,
    budget: &mut Budget,
    paths: Vec<Path>,
    cost: usize,
    most: usize,
) -> Vec<Vec<Path>> {
    let may_differ = facts.has(Pass::Versions) && facts.has(Pass::Joins) && paths.len() > 1;
    let keyed = paths.into_iter().map(|mut path| match may_differ {
        true => (path.inspect(facts, |facts, args| virtual_state_hash(facts, args)), path),
        false => (0, path),
    });
    group_by(keyed.collect(), |count| count < most && budget.try_version(cost))
}

/// Groups the paths that leave a preamble by the classes of the objects that they still have in
/// their caches, where the iteration has branched on those. A group's loop then needs no such branch.
pub fn group_by_classes(
    facts: &mut Facts,
    budget: &mut Budget,
    mut paths: Vec<Path>,
    cost: usize,
) -> Vec<Vec<Path>> {
    if !facts.has(Pass::Versions) || paths.len() < 2 {
        return vec![paths];
    }
    let class_of = |facts: &Facts, value| facts.ref_fact(facts.resolve(value)).class;
    let cached = |facts: &mut Facts, _: &[Val]| -> Vec<_> {
        let values = facts.cache().entries().iter().map(|entry| entry.value);
        let objects = values.filter(|&value| facts.kind(value) == Kind::Ref);
        objects.filter_map(|value| Some((value, class_of(facts, value)?))).collect()
    };
    let mut keys = Vec::new();
    for index in 0..paths.len() {
        keys.push(paths[index].inspect(facts, cached).into_iter().find(|&(value, class)| {
            let differs =
                |facts: &mut Facts, _: &[Val]| class_of(facts, value).is_some_and(|it| it != class);
            paths.iter_mut().any(|other| other.inspect(facts, differs))
        }));
    }
    let keyed = keys.into_iter().zip(paths);
    // Versions for virtuals come first, and may have used up their own budget.
    let mut can_pay = || budget.try_version(cost) || budget.try_peeling(cost);
    group_by(keyed.collect(), |count| count < MAX_VERSIONS - 1 && can_pay())
}

/// Groups paths by key, in order of arrival. `may_open` is asked before each further group.
pub fn group_by<K: PartialEq>(
    keyed: Vec<(K, Path)>,
    mut may_open: impl FnMut(usize) -> bool,
) -> Vec<Vec<Path>> {
    let (mut keys, mut groups) = (Vec::new(), Vec::<Vec<Path>>::new());
    for (key, path) in keyed {
        match keys.iter().position(|known| *known == key) {
            Some(position) => groups[position].push(path),
            None if groups.is_empty() || may_open(groups.len()) => {
                keys.push(key);
                groups.push(vec![path]);
            }
            None => groups[keys.len() - 1].push(path),
        }
    }
    groups
}

/// A hash of which values are virtual objects, with their types and their sharing.
fn virtual_state_hash(facts: &Facts, args: &[Val]) -> u64 {
    let mut hasher = FxHasher::default();
    let mut numbers = FxHashMap::default();
    let virtuals = (0..).zip(args).filter_map(|(key, &arg)| Some((key, facts.virtual_in(arg)?)));
    let mut work: Vec<(u32, Val)> = virtuals.collect();
    while let Some((key, object)) = work.pop().filter(|_| numbers.len() < MAX_VIRTUALS) {
        let Some(contents) = facts.contents_of(object).filter(|c| !c.is_string()) else {
            continue;
        };
        let next = numbers.len();
        let number = *numbers.entry(object).or_insert(next);
        // Hashing only zeros would leave the hasher as it is with no virtual at all.
        (key, !number).hash(&mut hasher);
        if number == next {
            let mut slots = contents.slots.clone();
            slots.sort_unstable_by_key(|slot| slot.0);
            contents.ty.hash(&mut hasher);
            for (key, value) in slots {
                key.hash(&mut hasher);
                work.extend(facts.virtual_in(value).map(|inner| (key, inner)));
            }
        }
    }
    hasher.finish()
}
