//! Runs the raw blocks in order, and each loop until its assumptions hold.
//!
//! A loop is first run under optimistic assumptions, which are weakened until its back edges meet
//! them. A failed attempt leaves no trace in the output, only hints, which make the next attempt
//! and later visits to the loop assume less.
//!
//! Invariant: a loop of the output is entered only at its header. A back edge goes to a header
//! that dominates it and whose assumptions it implies.

use std::rc::Rc;

use moonwake_ir::{BlockId, Graph};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Flow, Invariants, Loop, is_latch};
use crate::control::budget::{Budget, Copies};
use crate::control::header::Header;
use crate::control::hints::Hints;
use crate::control::interpreter::Interpreter;
use crate::control::path::{Path, Waiting};
use crate::control::peel::Preamble;
use crate::control::recursion::Recursion;
use crate::control::versions::MAX_VERSIONS;
use crate::control::{Stop, joins, peel, versions};
use crate::emitter::{Checkpoint, Emitter};
use crate::facts::{Facts, Val};
use crate::rules::force::flush_all_stores;
use crate::{Options, Pass};

/// The number of attempts after which a loop assumes nothing.
const MAX_ATTEMPTS: usize = 16;

/// The most raw operations in a loop that gets several versions.
const MAX_VERSIONED_SIZE: usize = 400;

/// The same for a copy for each class that the loop finds an invariant object to have.
const MAX_UNSWITCHED_SIZE: usize = 250;

/// Runs a verified graph on symbolic values, and gives what is left of it.
pub fn run<'a>(
    raw: &'a Graph,
    flow: &'a Flow,
    options: &Options,
    recursion: Recursion,
    keeps_journal: bool,
) -> Result<(Emitter<'a>, Recursion), Stop> {
    let mut scheduler = Scheduler {
        raw,
        flow,
        facts: Facts::new(&raw.descrs, options.clone(), flow.size),
        out: Emitter::new(raw, flow, keeps_journal),
        interpreter: Interpreter::new(raw, flow, recursion),
        waiting: Waiting::new(raw),
        budget: Budget::new(raw, flow.size),
        hints: FxHashMap::default(),
        unpeeled: FxHashSet::default(),
        invariants: FxHashMap::default(),
        rechecked: Vec::new(),
    };
    let mut path = scheduler.interpreter.start(&mut scheduler.facts, &mut scheduler.out);
    if flow.summary.is_some() && scheduler.may_hoist() && !scheduler.interpreter.is_worker() {
        scheduler.hoist(BlockId(0), &mut path, &Invariants::of_recursion(raw, flow))?;
    }
    scheduler.waiting.add(BlockId(0), path);
    scheduler.run_blocks(0, flow.order.len())?;
    Ok((scheduler.out, scheduler.interpreter.finish()))
}

struct Scheduler<'a> {
    raw: &'a Graph,
    flow: &'a Flow,
    facts: Facts<'a>,
    out: Emitter<'a>,
    interpreter: Interpreter<'a>,
    waiting: Waiting,
    budget: Budget,
    /// By the loop's head, its copy for some classes, and the number of its versions that enclose this one.
    hints: FxHashMap<(BlockId, Option<usize>, usize), Hints>,
    /// The heads of the loops that were not worth peeling.
    unpeeled: FxHashSet<BlockId>,
    /// By the loop's head.
    invariants: FxHashMap<BlockId, Rc<Invariants>>,
    /// The heads of the loops around the current block whose back edges check invariants again.
    rechecked: Vec<BlockId>,
}

/// One visit to a raw loop.
struct Visit<'a> {
    /// The position of its head in the order of blocks.
    start: usize,
    head: BlockId,
    found: &'a Loop,
    invariants: Rc<Invariants>,
    preamble: Option<Preamble>,
    /// The preamble has turned out not to pay, and the output is to be rolled back.
    is_abandoned: bool,
    /// Which copy is being run, if the preamble has branched on the class of an invariant object.
    copy: Option<usize>,
    /// The versions that the current point is inside of, outermost first.
    headers: Vec<Header>,
    versions: usize,
}

impl Visit<'_> {
    /// Whether the attempt at some enclosing version is void.
    fn has_failed(&self) -> bool {
        self.headers.iter().any(Header::has_failed)
    }
}

/// What to go back to after a failed attempt.
struct Attempt {
    output: Checkpoint,
    waiting: usize,
    copies: Copies,
}

impl<'a> Scheduler<'a> {
    /// Runs the blocks and loops between two positions of the order.
    fn run_blocks(&mut self, mut position: usize, end: usize) -> Result<(), Stop> {
        while position < end {
            let block = self.flow.order[position];
            if let Some(found) = &self.flow.loops[block.index()] {
                self.run_loop(position, found)?;
                position = found.end;
            } else {
                self.run_waiting(block)?;
                position += 1;
            }
        }
        Ok(())
    }

    /// Runs a block once for each version that its waiting paths need.
    fn run_waiting(&mut self, block: BlockId) -> Result<(), Stop> {
        let paths = self.waiting.take(block);
        let closed = self.rechecked.iter().find(|&&head| is_latch(self.raw, block, head));
        let Some(head) = closed.filter(|_| paths.len() > 1) else {
            return self.run_paths(block, paths);
        };
        // A join would lose on every path what a call has lost on some.
        let edges = &self.invariants[head].edges_after_calls;
        let (with_calls, others) =
            paths.into_iter().partition(|path| edges.contains(&path.cursor().source));
        self.run_paths(block, others)?;
        self.run_paths(block, with_calls)
    }

    fn run_paths(&mut self, block: BlockId, mut paths: Vec<Path>) -> Result<(), Stop> {
        if paths.len() <= 1 {
            return paths.pop().map_or(Ok(()), |path| self.run_block(block, path));
        }
        let failing_guard =
            |facts: &mut Facts, args: &[Val]| self.interpreter.failing_guard(facts, block, args);
        let ops = &self.raw[block].ops;
        for group in versions::split(&mut self.facts, &mut self.budget, ops, paths, failing_guard) {
            let path = joins::join(&mut self.facts, &mut self.out, &mut self.budget, group);
            self.run_block(block, path)?;
        }
        Ok(())
    }

    fn run_block(&mut self, block: BlockId, path: Path) -> Result<(), Stop> {
        self.budget.add_work(self.raw[block].ops.len())?;
        self.budget.check_room(self.out.saved_values())?;
        for (target, path) in
            self.interpreter.run_block(&mut self.facts, &mut self.out, block, path)?
        {
            self.waiting.add(target, path);
        }
        Ok(())
    }

    fn run_loop(&mut self, start: usize, found: &'a Loop) -> Result<(), Stop> {
        let blocks = &self.flow.order[start..found.end];
        if blocks[1..].iter().any(|&block| self.waiting.is_reached(block)) {
            // A copy of the body leads these paths to the head, which makes the loop reducible.
            self.run_blocks(start + 1, found.end)?;
        } else if !self.waiting.is_reached(blocks[0]) {
            return Ok(());
        }
        let may_hoist = self.may_hoist();
        let invariants = Rc::clone(self.invariants.entry(blocks[0]).or_insert_with(|| {
            Rc::new(match may_hoist {
                true => Invariants::find(self.raw, self.flow, blocks, found),
                false => Invariants::default(),
            })
        }));
        self.hoist_on_entry(blocks[0], found, &invariants)?;
        let depth = self.rechecked.len();
        self.rechecked.extend(invariants.are_rechecked().then_some(blocks[0]));
        if !self.run_peeled(start, found)? {
            self.run_repeated(start, found, None)?;
        }
        self.rechecked.truncate(depth);
        Ok(())
    }

    fn may_hoist(&self) -> bool {
        let needs = [Pass::Hoist, Pass::Guards, Pass::Boxes, Pass::Joins];
        needs.into_iter().all(|pass| self.facts.has(pass))
    }

    fn hoist_on_entry(
        &mut self,
        head: BlockId,
        found: &Loop,
        invariants: &Invariants,
    ) -> Result<(), Stop> {
        if invariants.ops.is_empty() {
            return Ok(());
        }
        // The loop's versions pay for these groups, and join those that they cannot pay for.
        let (entries, size) = (self.waiting.take(head), invariants.ops.len());
        let most = if found.size <= MAX_VERSIONED_SIZE { MAX_VERSIONS } else { 1 };
        for group in
            versions::group_by_virtuals(&mut self.facts, &mut self.budget, entries, size, most)
        {
            let mut entry = joins::join(&mut self.facts, &mut self.out, &mut self.budget, group);
            self.hoist(head, &mut entry, invariants)?;
            self.waiting.add(head, entry);
        }
        Ok(())
    }

    fn hoist(
        &mut self,
        head: BlockId,
        path: &mut Path,
        invariants: &Invariants,
    ) -> Result<(), Stop> {
        self.budget.add_work(invariants.ops.len())?;
        path.extend(&mut self.facts, &mut self.out, |facts, out, args| {
            let source = out.source();
            out.set_peeling(true);
            let outcome = self.interpreter.hoist(facts, out, (head, args), invariants);
            out.set_peeling(false);
            out.set_source(source);
            outcome
        })
    }

    /// Runs the loop with its first iteration peeled off, or tells that it has not.
    fn run_peeled(&mut self, start: usize, found: &'a Loop) -> Result<bool, Stop> {
        let head = self.flow.order[start];
        let copies = self.budget.checkpoint();
        if !peel::is_candidate(&self.facts, found)
            || self.unpeeled.contains(&head)
            || !self.budget.try_peeling(found.size)
        {
            return Ok(false);
        }
        let mut entries = self.waiting.take(head);
        let attempt = Attempt { copies, ..self.begin_attempt(&entries) };
        for entry in &mut entries {
            // Starting in new blocks lets the attempt be taken back.
            let block = self.out.new_block();
            self.waiting.add(head, entry.fork(&mut self.facts, block));
            entry.extend(&mut self.facts, &mut self.out, |_, out, _| {
                out.emit_jump(block, Vec::new())
            });
        }
        let first_value = self.facts.values().next();
        self.out.set_peeling(true);
        self.run_waiting(head)?;
        self.run_blocks(start + 1, found.end)?;
        self.out.set_peeling(false);

        let preamble =
            Preamble::new(&self.facts, &self.out, first_value, attempt.output.first_new_block());
        let is_kept = self.run_repeated(start, found, Some(preamble))?;
        if !is_kept {
            self.roll_back(&attempt);
            self.unpeeled.insert(head);
            entries.into_iter().for_each(|entry| self.waiting.add(head, entry));
        }
        Ok(is_kept)
    }

    /// Runs the loop for the paths that wait at its head. Tells whether it did, which it does not
    /// once it is clear that the preamble does not pay.
    fn run_repeated(
        &mut self,
        start: usize,
        found: &'a Loop,
        preamble: Option<Preamble>,
    ) -> Result<bool, Stop> {
        let head = self.flow.order[start];
        let entries = self.waiting.take(head);
        let mut visit = Visit {
            start,
            head,
            found,
            invariants: Rc::clone(&self.invariants[&head]),
            preamble,
            headers: Vec::new(),
            copy: None,
            versions: 0,
            is_abandoned: false,
        };
        let entries = self.thread_out(&visit, entries)?;
        let groups = match preamble.is_some() && found.size <= MAX_UNSWITCHED_SIZE {
            true => {
                versions::group_by_classes(&mut self.facts, &mut self.budget, entries, found.size)
            }
            false => vec![entries],
        };
        let is_unswitched = groups.len() > 1;
        for (copy, group) in groups.into_iter().enumerate() {
            (visit.copy, visit.versions) = (is_unswitched.then_some(copy), 0);
            self.run_versions(&mut visit, group)?;
        }
        Ok(!visit.is_abandoned)
    }

    fn run_versions(&mut self, visit: &mut Visit, entries: Vec<Path>) -> Result<(), Stop> {
        let size = visit.found.size;
        let most = if size <= MAX_VERSIONED_SIZE { MAX_VERSIONS - visit.versions } else { 1 };
        let groups =
            versions::group_by_virtuals(&mut self.facts, &mut self.budget, entries, size, most);
        visit.versions += groups.len();
        for group in groups {
            let entry = joins::join(&mut self.facts, &mut self.out, &mut self.budget, group);
            self.run_version(visit, entry)?;
            if visit.is_abandoned || visit.has_failed() {
                break;
            }
        }
        Ok(())
    }

    fn run_version(&mut self, visit: &mut Visit, mut entry: Path) -> Result<(), Stop> {
        entry.extend(&mut self.facts, &mut self.out, |facts, out, _| flush_all_stores(facts, out));
        let key = (visit.head, visit.copy, visit.headers.len());
        let mut hints = self.hints.remove(&key).unwrap_or_default();
        let (attempt, versions) =
            (self.begin_attempt(std::slice::from_ref(&entry)), visit.versions);
        for count in 0.. {
            if !self.facts.has(Pass::Joins) || count == MAX_ATTEMPTS || self.budget.is_exhausted() {
                hints.give_up();
            }
            let (facts, out) = (&mut self.facts, &mut self.out);
            let args = entry.fork(facts, entry.cursor().block).resume(facts, out);
            let about = (visit.found, &*visit.invariants);
            let (header, path) = Header::open(facts, out, args, hints, about, visit.preamble);
            visit.headers.push(header);
            self.run_block(visit.head, path)?;
            self.run_blocks(visit.start + 1, visit.found.end)?;
            let pays = |preamble: Preamble| {
                let has_hoisted = !visit.invariants.ops.is_empty();
                visit.copy.is_some()
                    || preamble.pays(&self.out, attempt.output.first_new_block(), has_hoisted)
            };
            visit.is_abandoned |=
                !visit.headers.iter().any(Header::has_virtuals) && !visit.preamble.is_none_or(pays);
            if !visit.is_abandoned {
                self.close_back_edges(visit)?;
            }

            let header = visit.headers.pop().expect("this attempt pushed it");
            let is_last = !header.has_failed() || visit.is_abandoned || visit.has_failed();
            hints = header.into_hints();
            if is_last {
                break;
            }
            self.roll_back(&attempt);
            visit.versions = versions;
        }
        self.hints.insert(key, hints);
        Ok(())
    }

    /// Sends each back edge to a header with its virtual state, or to a new version of the loop.
    fn close_back_edges(&mut self, visit: &mut Visit) -> Result<(), Stop> {
        let innermost = visit.headers.len() - 1;
        let mut edges = Vec::new();
        let paths = self.waiting.take(visit.head);
        for mut path in self.thread_out(visit, paths)? {
            if visit.invariants.edges_after_calls.contains(&path.cursor().source) {
                self.hoist(visit.head, &mut path, &visit.invariants)?;
            }
            let (target, edge) = path.extend(&mut self.facts, &mut self.out, |facts, out, args| {
                flush_all_stores(facts, out);
                let own = visit.headers[innermost].compare(facts, args);
                let mut outer =
                    (0..innermost).rev().map(|at| (at, visit.headers[at].compare(facts, args)));
                let other = if own.has_virtual_state() {
                    None
                } else {
                    outer.find(|other| other.1.has_virtual_state())
                };
                other.unwrap_or((innermost, own))
            });
            edges.push((target, edge, path));
        }
        let is_kept =
            edges.iter().any(|(target, edge, _)| *target == innermost && edge.has_virtual_state());
        let mut may_copy = None;
        let mut unmatched = Vec::new();
        for (target, edge, mut path) in edges {
            if edge.deserves_version(is_kept)
                && *may_copy.get_or_insert_with(|| self.may_copy(visit))
            {
                // What was hoisted on entry may have been about a virtual that now exists.
                if edge.has_escaped() {
                    self.hoist(visit.head, &mut path, &visit.invariants)?;
                }
                unmatched.push(path);
            } else {
                path.extend(&mut self.facts, &mut self.out, |facts, out, args| {
                    visit.headers[target].jump_back(facts, out, edge, args)
                });
            }
        }
        if visit.has_failed() {
            return Ok(());
        }
        self.run_versions(visit, unmatched)
    }

    /// Sends the paths out of the loop that one of its first guards would, and gives the others.
    fn thread_out(&mut self, visit: &Visit, paths: Vec<Path>) -> Result<Vec<Path>, Stop> {
        let mut staying = Vec::with_capacity(paths.len());
        for mut path in paths {
            match self.is_bound_to_leave(visit, &mut path) {
                true => self.run_block(visit.head, path)?,
                false => staying.push(path),
            }
        }
        Ok(staying)
    }

    fn is_bound_to_leave(&mut self, visit: &Visit, path: &mut Path) -> bool {
        if !self.facts.has(Pass::Thread) || !self.facts.has(Pass::Guards) {
            return false;
        }
        let guard = path.inspect(&mut self.facts, |facts, args| {
            self.interpreter.failing_guard(facts, visit.head, args)
        });
        let guard = guard.filter(|guard| guard.block == visit.head);
        let edge = guard.and_then(|guard| self.raw[visit.head].ops[guard.index].edge());
        edge.is_some_and(|edge| {
            !self.flow.order[visit.start..visit.found.end].contains(&edge.target)
        })
    }

    fn may_copy(&mut self, visit: &Visit) -> bool {
        self.facts.has(Pass::Versions)
            && visit.versions < MAX_VERSIONS
            && visit.found.size <= MAX_VERSIONED_SIZE
            && !visit.headers.iter().any(Header::assumes_nothing)
            && self.budget.try_version(visit.found.size)
    }

    fn begin_attempt(&self, entries: &[Path]) -> Attempt {
        let output = self.out.checkpoint(entries.iter().map(|path| path.cursor().block));
        Attempt { output, waiting: self.waiting.checkpoint(), copies: self.budget.checkpoint() }
    }

    fn roll_back(&mut self, to: &Attempt) {
        self.out.roll_back(&to.output);
        self.waiting.roll_back(to.waiting, to.output.first_new_block());
        self.budget.roll_back(to.copies);
    }
}
