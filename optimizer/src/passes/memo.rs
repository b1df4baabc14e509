//! `memo`: turns a call into a lookup, if its arguments are computed from a few small integers.
//!
//! Calls with one formula form a set, by union-find, as long as one table can serve them all. So
//! the copies of a call compute their results once, and their code shares one table.
//!
//! Invariant: an integer's low bits choose its entry, and its bounds are too close for two of its
//! values to have the same ones.

use moonwake_ir::{Const, Descr, Descrs, Kind, Merge, Op, Opcode, Operand, UnionFind};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Pass;
use crate::engine::Optimizer;
use crate::formula::Formula;
use crate::state::Entry;
use crate::values::{Def, Val};

/// The most bits in the index of a table.
const MAX_BITS: u32 = 9;
/// The most entries that are computed for one graph.
const MAX_ENTRIES: usize = 8192;

/// The least and the greatest value of each leaf.
#[derive(Clone, Default, PartialEq)]
struct Bounds(SmallVec<[(i64, i64); 2]>);

/// How many low bits tell the integers between two bounds apart.
fn width((lo, hi): (i64, i64)) -> u32 {
    u64::BITS - hi.abs_diff(lo).leading_zeros()
}

impl Bounds {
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
pub struct Memos {
    tables: UnionFind<Table>,
    /// The latest call of each formula.
    latest: FxHashMap<Formula, usize>,
    computed: usize,
}

impl Memos {
    fn table(&mut self, descrs: &Descrs, call: &Formula, kind: Kind, of: Bounds) -> Option<&Table> {
        let fits = |&other: &usize| self.tables.info(other).bounds.hull(&of).bits() <= MAX_BITS;
        let earlier = self.latest.get(call).copied().filter(fits);
        let site = self.tables.add(Table { bounds: of, entries: Vec::new() });
        self.latest.insert(call.clone(), site);
        let table = self.tables.union(earlier.unwrap_or(site), site);
        if table.entries.is_empty() {
            let size = 1 << table.bounds.bits();
            self.computed = Some(self.computed + size).filter(|&all| all <= MAX_ENTRIES)?;
            let entry = |index| match table.bounds.leaves_at(index) {
                Some(leaves) => call.evaluate(descrs, &leaves),
                None => Some(Const::zero(kind)),
            };
            table.entries = (0..size as i64).map(entry).collect::<Option<_>>()?;
        }
        Some(table)
    }
}

impl Optimizer<'_> {
    /// The result of a pure call, if a table can give it.
    pub fn look_up(&mut self, call: Val) -> Option<Val> {
        if !self.has(Pass::Memo) {
            return None;
        }
        let (mut leaves, mut bounds) = (SmallVec::<[Val; 2]>::new(), Bounds::default());
        let formula = self.formula(call, |value| {
            let range = self.range(value);
            let is_small = self.values.kind(value) == Kind::Int
                && width((range.lo, range.hi)) <= MAX_BITS
                && self.is_available(value);
            if is_small && !leaves.contains(&value) {
                leaves.push(value);
                bounds.0.push((range.lo, range.hi));
            }
            leaves.iter().position(|&leaf| leaf == value)
        });
        let formula = formula.filter(|_| !leaves.is_empty() && bounds.bits() <= MAX_BITS)?;
        let kind = self.values.kind(call);
        let table = self.memos.table(&self.raw.descrs, &formula, kind, bounds)?;
        let mut args: Vec<Operand> = table.entries.iter().map(|&entry| entry.into()).collect();
        let widths: SmallVec<[u32; 2]> = table.bounds.0.iter().copied().map(width).collect();

        self.credit(Pass::Memo, "few possible arguments");
        let mut index = leaves.pop()?;
        for (&leaf, &width) in leaves.iter().zip(&widths).rev() {
            let high = self.compute_with(Opcode::IntLshift, index, width.into());
            let low = self.compute_with(Opcode::IntAnd, leaf, (1 << width) - 1);
            index = self.compute(Opcode::IntOr, high, low);
        }
        args.insert(0, self.operand(index));
        let location = Some(self.emit_var(Opcode::Lookup, Descr::None, &args, kind));
        self.set_entry(call, Entry { location, fact: self.entry(call).fact });
        Some(call)
    }

    /// Runs a `lookup_` that the raw graph already has.
    pub fn run_lookup(&mut self, op: &Op, kind: Kind, index: Val) -> Val {
        let mut args = op.args.clone();
        args[0] = self.operand(index);
        if let Some(index) = args[0].as_int().filter(|_| self.has(Pass::Fold)) {
            self.credit(Pass::Fold, "constant arguments");
            return self.value(args[1 + index as usize % (args.len() - 1)]);
        }
        let result = self.values.fresh(Def::Opaque, kind);
        let location = Some(self.emit_var(op.opcode, op.descr, &args, kind));
        self.set_entry(result, Entry { location, ..Entry::default() });
        result
    }
}
