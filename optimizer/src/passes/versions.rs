//! `versions`: runs a block once for each arrangement of virtual objects that reaches it.
//!
//! Invariant: any grouping of paths is correct, since a join forces what does not match. A block
//! has at most [`MAX_VERSIONS`] versions, and all copies together stay within one budget.

use std::hash::{Hash, Hasher};

use moonwake_ir::{BlockId, OpClass, Opcode};
use rustc_hash::{FxHashMap, FxHasher};

use crate::Pass;
use crate::engine::{Optimizer, Path};
use crate::passes::joins::MAX_VIRTUALS;
use crate::values::Val;

/// The most versions of a block or of a loop.
pub const MAX_VERSIONS: usize = 4;

/// The number of operations that versions may copy in a graph of this size.
pub fn budget(size: usize) -> usize {
    (size / 16).max(400)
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

impl Optimizer<'_> {
    /// Divides the paths that reach a block into the groups that are joined.
    pub fn split(&mut self, block: BlockId, paths: Vec<Path>) -> Vec<Vec<Path>> {
        let ops = &self.raw[block].ops;
        let is_free = |op: &moonwake_ir::Op| {
            op.opcode == Opcode::Box
                || op.opcode.class() == OpClass::Terminator && op.opcode != Opcode::Finish
        };
        // A block that only passes control on costs nothing to copy, and a join there could only lose.
        if self.has(Pass::Thread) && ops.iter().all(is_free) && paths.len() <= 2 * MAX_VERSIONS {
            return paths.into_iter().map(|path| vec![path]).collect();
        }
        let (staying, mut groups) = self.thread(block, paths);
        groups.splice(0..0, self.group_by_virtuals(staying, ops.len(), MAX_VERSIONS));
        groups
    }

    /// Makes up to `most` groups of paths with like virtuals, paying `cost` for each extra one.
    pub fn group_by_virtuals(
        &mut self,
        paths: Vec<Path>,
        cost: usize,
        most: usize,
    ) -> Vec<Vec<Path>> {
        let differ = self.has(Pass::Versions) && self.has(Pass::Joins) && paths.len() > 1;
        let keyed = paths.into_iter().map(|mut path| {
            (if differ { self.on(&mut path, |this, args| this.arrangement(args)) } else { 0 }, path)
        });
        group_by(keyed.collect(), |count| count < most && self.spend(cost))
    }

    /// Takes `cost` operations from the budget, if it has them.
    pub fn spend(&mut self, cost: usize) -> bool {
        let left = self.spare.checked_sub(cost).filter(|_| self.work < self.effort());
        self.spare = left.unwrap_or(self.spare);
        left.is_some()
    }

    /// A hash of which values are virtual objects, with their shapes and their sharing.
    fn arrangement(&self, args: &[Val]) -> u64 {
        let mut hasher = FxHasher::default();
        let mut numbers = FxHashMap::default();
        let virtuals = (0..).zip(args).filter_map(|(key, &arg)| Some((key, self.virtual_in(arg)?)));
        let mut work: Vec<(u32, Val)> = virtuals.collect();
        while let Some((key, object)) = work.pop().filter(|_| numbers.len() < MAX_VIRTUALS) {
            let Some(contents) = self.contents_of(object).filter(|c| !c.is_string()) else {
                continue;
            };
            let next = numbers.len();
            let number = *numbers.entry(object).or_insert(next);
            // Hashing only zeros would leave the hasher as it is with no virtual at all.
            (key, !number).hash(&mut hasher);
            if number == next {
                let mut slots = contents.slots.clone();
                slots.sort_unstable_by_key(|slot| slot.0);
                contents.shape.hash(&mut hasher);
                for (key, value) in slots {
                    key.hash(&mut hasher);
                    work.extend(self.virtual_in(value).map(|inner| (key, inner)));
                }
            }
        }
        hasher.finish()
    }
}
