//! The results of formulas for all values of their leaves, which hold on every path.
//!
//! Calls with one formula form a set, by union-find, as long as one table can serve them all. So
//! the copies of a call compute their results once, and their code shares one table.
//!
//! Invariant: an integer's low bits choose its entry, and its bounds are too close for two of its
//! values to have the same ones.

use moonwake_ir::{Const, Descrs, Kind, Merge, UnionFind};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::facts::formula::Formula;

/// The most bits in the index of a table.
const MAX_BITS: u32 = 9;

/// The most entries that are computed for one graph.
const MAX_ENTRIES: usize = 8192;

/// The least and the greatest value of each leaf.
#[derive(Clone, Default, PartialEq)]
pub struct Bounds(SmallVec<[(i64, i64); 2]>);
/// How many low bits tell the integers between two bounds apart.
fn width((lo, hi): (i64, i64)) -> u32 {
    u64::BITS - hi.abs_diff(lo).leading_zeros()
}

/// Whether a table can have an entry for every integer between two bounds.
pub fn is_small(bounds: (i64, i64)) -> bool {
    width(bounds) <= MAX_BITS
}

impl Bounds {
    pub fn new() -> Bounds {
        Bounds::default()
    }

    pub fn push(&mut self, leaf: (i64, i64)) {
        self.0.push(leaf);
    }
    fn bits(&self) -> u32 {
        self.0.iter().copied().map(width).sum()
    }

    fn hull(&self, other: &Bounds) -> Bounds {
        Bounds(self.0.iter().zip(&other.0).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).collect())
    }

    /// The leaves that choose this entry, if any do. The first leaf has the lowest bits.
    fn leaves_at(&self, mut index: i64) -> Option<SmallVec<[i64; 2]>> {
        let leaf = |&(lo, hi): &(i64, i64)| {
            let above = index.wrapping_sub(lo) & ((1 << width((lo, hi))) - 1);
            index >>= width((lo, hi));
            lo.checked_add(above).filter(|&leaf| leaf <= hi)
        };
        self.0.iter().map(leaf).collect()
    }
}

#[derive(Default)]
struct Table {
    bounds: Bounds,
    /// Empty until they are computed for these bounds.
    entries: Vec<Const>,
}

impl Merge for Table {
    fn merge(&mut self, other: Table) {
        let bounds = self.bounds.hull(&other.bounds);
        let tables = [std::mem::take(self), other].into_iter();
        let complete = tables.filter(|table| table.bounds == bounds).map(|table| table.entries);
        *self = Table { entries: complete.max_by_key(Vec::len).unwrap_or_default(), bounds };
    }
}

#[derive(Default)]
pub struct MemoTables {
    tables: UnionFind<Table>,
    /// The latest call of each formula.
    latest: FxHashMap<Formula, usize>,
    computed: usize,
}

impl MemoTables {
    /// The entries for a formula, and the number of bits that each leaf has in their index.
    pub fn get(
        &mut self,
        descrs: &Descrs,
        call: &Formula,
        kind: Kind,
        of: Bounds,
    ) -> Option<(&[Const], SmallVec<[u32; 2]>)> {
        if of.bits() > MAX_BITS {
            return None;
        }
        let fits = |&other: &usize| self.tables.info(other).bounds.hull(&of).bits() <= MAX_BITS;
        let earlier = self.latest.get(call).copied().filter(fits);
        let member = self.tables.add(Table { bounds: of, entries: Vec::new() });
        self.latest.insert(call.clone(), member);
        let table = self.tables.union(earlier.unwrap_or(member), member);
        if table.entries.is_empty() {
            let size = 1 << table.bounds.bits();
            self.computed = Some(self.computed + size).filter(|&all| all <= MAX_ENTRIES)?;
            let entry = |index| match table.bounds.leaves_at(index) {
                Some(leaves) => call.evaluate(descrs, &leaves),
                None => Some(Const::zero(kind)),
            };
            table.entries = (0..size as i64).map(entry).collect::<Option<_>>()?;
        }
        Some((&table.entries, table.bounds.0.iter().copied().map(width).collect()))
    }
}
