//! Runs a loop under optimistic assumptions, and weakens them until its back edges meet them.
//!
//! Invariant: a loop of the output is entered only at its header. A back edge goes to a header
//! that dominates it and whose assumptions it implies. A failed attempt leaves no trace in the
//! output, only hints, which make the next attempt and later visits to the loop assume less.

use moonwake_ir::BlockId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::{Optimizer, Path, Stop};
use crate::flow::Loop;
use crate::header::{Fit, Header, Hints};
use crate::passes::peel::{self, Peeled};
use crate::passes::versions::MAX_VERSIONS;
use crate::values::Val;
use crate::{Escape, Pass};

/// The number of attempts after which a loop assumes nothing.
const MAX_ATTEMPTS: usize = 16;
/// The most raw operations in a loop that gets several versions.
const MAX_VERSIONED_SIZE: usize = 400;

pub struct Loops {
    /// By the loop's head, and the number of its versions that enclose this one.
    hints: FxHashMap<(BlockId, usize), Hints>,
    /// The number of raw operations that peeling may still copy.
    pub peel_budget: usize,
    pub peeling: bool,
    /// The heads of the loops that were not worth peeling.
    pub unpeeled: FxHashSet<BlockId>,
}

impl Loops {
    pub fn new(size: usize) -> Loops {
        Loops {
            hints: FxHashMap::default(),
            peel_budget: peel::budget(size),
            peeling: false,
            unpeeled: FxHashSet::default(),
        }
    }
}

/// One visit to a raw loop.
struct Visit<'a> {
    start: usize,
    head: BlockId,
    found: &'a Loop,
    peeled: Option<Peeled>,
    /// Peeling has turned out not to pay, and the output is to be rolled back.
    is_given_up: bool,
    /// The versions that the current point is inside of, outermost first.
    headers: Vec<Header>,
    versions: usize,
}

/// The sizes to go back to after a failed attempt.
pub struct Checkpoint {
    pub blocks: usize,
    /// The blocks that were still open, with their lengths.
    open: Vec<(BlockId, usize)>,
    tables: [usize; 4],
    arrivals: usize,
    notes: (usize, usize),
    budgets: (usize, usize),
}

impl<'a> Optimizer<'a> {
    pub fn run_loop(&mut self, start: usize, found: &'a Loop) -> Result<(), Stop> {
        let blocks = &self.flow.order[start..found.end];
        let is_entered = |this: &Self, block: &BlockId| !this.waiting[block.index()].is_empty();
        let from_the_side = blocks[1..].iter().any(|block| is_entered(self, block));
        if !from_the_side && !is_entered(self, &blocks[0]) {
            return Ok(());
        }
        if from_the_side {
            // A copy of the body leads these paths to the head, which makes the loop reducible.
            self.run_blocks(start + 1, found.end)?;
        }
        if !self.run_peeled(start, found)? {
            self.run_repeated(start, found, None)?;
        }
        Ok(())
    }

    /// Runs the loop for the paths that wait at its head. Tells whether it did, which it does not
    /// once it is clear that the iteration before it was not worth peeling.
    pub fn run_repeated(
        &mut self,
        start: usize,
        found: &'a Loop,
        peeled: Option<Peeled>,
    ) -> Result<bool, Stop> {
        let head = self.flow.order[start];
        let entries = std::mem::take(&mut self.waiting[head.index()]);
        let mut visit = Visit {
            start,
            head,
            found,
            peeled,
            headers: Vec::new(),
            versions: 0,
            is_given_up: false,
        };
        self.run_versions(&mut visit, entries)?;
        Ok(!visit.is_given_up)
    }

    fn run_versions(&mut self, visit: &mut Visit, entries: Vec<Path>) -> Result<(), Stop> {
        let most = match visit.found.size {
            ..=MAX_VERSIONED_SIZE => MAX_VERSIONS - visit.versions,
            _ => 1,
        };
        let groups = self.group_by_virtuals(entries, visit.found.size, most);
        visit.versions += groups.len();
        for group in groups {
            let entry = self.join(group);
            self.run_version(visit, entry)?;
            if visit.is_given_up || visit.headers.iter().any(|header| header.failed) {
                break;
            }
        }
        Ok(())
    }

    fn run_version(&mut self, visit: &mut Visit, mut entry: Path) -> Result<(), Stop> {
        self.on(&mut entry, |this, _| this.flush_stores(|_, _| true));
        let key = (visit.head, visit.headers.len());
        let mut hints = self.loops.hints.remove(&key).unwrap_or_default();
        let (checkpoint, versions) = (self.checkpoint([&entry]), visit.versions);
        for attempt in 0.. {
            hints.assume_nothing |=
                !self.has(Pass::Joins) || attempt == MAX_ATTEMPTS || self.work > self.effort();
            let state = self.on(&mut entry, |this, _| this.fork());
            let args = self.resume(Path { state, args: entry.args.clone(), ..entry });
            let (header, args) = self.open_header(
                args,
                hints,
                visit.found,
                visit.peeled.map(|peeled| peeled.first_value),
            );
            visit.headers.push(header);
            let path = self.suspend(args);
            self.run_block(visit.head, path)?;
            self.run_blocks(visit.start + 1, visit.found.end)?;
            let carries_virtuals = visit.headers.iter().any(Header::has_virtuals);
            visit.is_given_up |= !carries_virtuals
                && visit
                    .peeled
                    .is_some_and(|peeled| !peeled.pays(self.burden_since(checkpoint.blocks)));
            if !visit.is_given_up {
                self.close_back_edges(visit)?;
            }

            let header = visit.headers.pop().expect("this attempt pushed it");
            hints = header.hints;
            if !header.failed || visit.is_given_up || visit.headers.iter().any(|outer| outer.failed)
            {
                break;
            }
            self.roll_back(&checkpoint);
            visit.versions = versions;
        }
        self.loops.hints.insert(key, hints);
        Ok(())
    }

    /// Sends each back edge to a header of its shape, or to a new version of the loop.
    fn close_back_edges(&mut self, visit: &mut Visit) -> Result<(), Stop> {
        let innermost = visit.headers.len() - 1;
        let mut edges = Vec::new();
        for mut path in std::mem::take(&mut self.waiting[visit.head.index()]) {
            let (target, fit) = self.on(&mut path, |this, args| {
                this.flush_stores(|_, _| true);
                let own = this.fit(&visit.headers[innermost], args);
                let mut outer =
                    (0..innermost).rev().map(|at| (at, this.fit(&visit.headers[at], args)));
                let other =
                    if own.has_shape() { None } else { outer.find(|fit| fit.1.has_shape()) };
                other.unwrap_or((innermost, own))
            });
            edges.push((target, fit, path));
        }
        let is_kept = edges.iter().any(|(target, fit, _)| *target == innermost && fit.has_shape());
        let mut may_copy = None;
        let mut unmatched = Vec::new();
        for (target, fit, mut path) in edges {
            if fit.deserves_version(is_kept)
                && *may_copy.get_or_insert_with(|| self.may_copy(visit))
            {
                unmatched.push(path);
            } else {
                let header = &mut visit.headers[target];
                self.on(&mut path, |this, args| this.jump_back(header, fit, args));
            }
        }
        if visit.headers.iter().any(|header| header.failed) {
            return Ok(());
        }
        self.run_versions(visit, unmatched)
    }

    fn may_copy(&mut self, visit: &Visit) -> bool {
        self.has(Pass::Versions)
            && visit.versions < MAX_VERSIONS
            && visit.found.size <= MAX_VERSIONED_SIZE
            && visit.headers.iter().all(|header| !header.hints.assume_nothing)
            && self.spend(visit.found.size)
    }

    fn jump_back(&mut self, header: &mut Header, mut fit: Fit, args: &[Val]) {
        self.escape = Escape::Carried;
        while !fit.surplus.is_empty() {
            fit.surplus.iter().for_each(|&object| self.force_if_virtual(object));
            fit = self.fit(header, args);
        }
        header.weaken(&fit);
        if !header.failed {
            let args = fit.passed.iter().map(|&value| self.operand(value)).collect();
            self.emit_jump(header.block, args);
        }
    }

    pub fn checkpoint<'p>(&self, paths: impl IntoIterator<Item = &'p Path>) -> Checkpoint {
        let out = &self.out;
        Checkpoint {
            blocks: out.blocks.len(),
            open: paths.into_iter().map(|path| (path.block, out[path.block].ops.len())).collect(),
            tables: [out.kinds.len(), out.snapshots.len(), out.frames.len(), out.virtuals.len()],
            arrivals: self.arrivals.len(),
            notes: self.notes.as_ref().map_or((0, 0), |n| (n.rewrites.len(), n.forcings.len())),
            budgets: (self.spare, self.loops.peel_budget),
        }
    }

    pub fn roll_back(&mut self, to: &Checkpoint) {
        self.out.blocks.truncate(to.blocks);
        to.open.iter().for_each(|&(block, length)| self.out[block].ops.truncate(length));
        self.out.kinds.truncate(to.tables[0]);
        self.out.snapshots.truncate(to.tables[1]);
        self.out.frames.truncate(to.tables[2]);
        self.out.virtuals.truncate(to.tables[3]);
        // The attempt ran in new blocks only, and its paths came last to wherever they wait.
        for target in self.arrivals.drain(to.arrivals..) {
            let waiting = &mut self.waiting[target.index()];
            while waiting.pop_if(|path| path.block.index() >= to.blocks).is_some() {}
        }
        if let Some(notes) = &mut self.notes {
            notes.rewrites.truncate(to.notes.0);
            notes.forcings.truncate(to.notes.1);
        }
        (self.spare, self.loops.peel_budget) = to.budgets;
    }
}
