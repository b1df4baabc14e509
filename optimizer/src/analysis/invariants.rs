//! Finds the guards of a raw loop that could be tested ahead of it, and the operations behind them.
//!
//! Invariant: an operation is listed after all that it needs: its arguments, and every guard on the
//! way to it that is about those. Whether it really repeats is only a guess. The loop keeps its own
//! copy until the facts show that to be redundant, so a wrong guess costs time and nothing else.

use moonwake_ir::{Areas, BlockId, Descr, Exit, Graph, Kind, Op, OpClass, Opcode, Operand, Var};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::analysis::flow::{Flow, Loop, OpId};

/// The most operations that run ahead of one loop.
const MAX_HOISTED: usize = 160;
/// The most that run again on its back edges, all together.
const MAX_RECHECKED: usize = 160;
/// An operation must be expected in this share of the iterations. Each branch halves it.
const LEAST_SHARE: f32 = 0.3;
/// The same for the calls of a recursion, most of which are leaves that do little.
const LEAST_SHARE_OF_CALLS: f32 = 0.05;
/// The most operations in a block that is copied to keep a path with a call from the others.
const MAX_LATCH_SIZE: usize = 16;

/// What may run ahead of a loop that starts with `guard_future_condition`.
#[derive(Default)]
pub struct Invariants {
    /// In terms of the variables that are live at the head. Guards have the exit of that one.
    pub ops: Vec<(OpId, Op)>,
    /// The positions of the head's parameters that back edges pass on, or replace by a constant.
    pub kept_params: Vec<usize>,
    /// Only some paths make calls that write what the operations load, so the back edges run the
    /// operations again. These are the edges with such a call behind them.
    pub edges_after_calls: FxHashSet<OpId>,
}

impl Invariants {
    pub fn find(graph: &Graph, flow: &Flow, blocks: &[BlockId], found: &Loop) -> Invariants {
        let invitation = &graph[blocks[0]].ops[0];
        let (Opcode::GuardFutureCondition, Exit::Resume(_)) = (invitation.opcode, &invitation.exit)
        else {
            return Invariants::default();
        };
        let sources = Sources::find(graph, blocks, |_| false);
        let scan = |edges_after_calls: FxHashSet<OpId>, clobbered| {
            let mut scan = Scan::new(graph, flow, &found.stored, &sources, clobbered, LEAST_SHARE);
            scan.run(blocks, &invitation.exit);
            let params = &graph[blocks[0]].params;
            let is_kept = |at: &usize| !sources.changed.contains(&params[*at]);
            let kept_params = (0..params.len()).filter(is_kept).collect();
            Invariants { ops: scan.finish(), kept_params, edges_after_calls }
        };
        let plain = scan(FxHashSet::default(), found.clobbered);
        let Some((edges, rechecks)) = avoidable_calls(graph, flow, blocks, found) else {
            return plain;
        };
        let bold = scan(edges, Areas::NONE);
        let pays = bold.ops.len() > plain.ops.len() && bold.ops.len() * rechecks <= MAX_RECHECKED;
        if pays { bold } else { plain }
    }

    /// The same for a function with a summary, whose calls of itself are its back edges.
    pub fn of_recursion(graph: &Graph, flow: &Flow) -> Invariants {
        let invitation = &graph.blocks[0].ops[0];
        let (Opcode::GuardFutureCondition, Exit::Resume(_), Some(summary), None) =
            (invitation.opcode, &invitation.exit, &flow.summary, &flow.loops[0])
        else {
            return Invariants::default();
        };
        let sources = Sources::find(graph, &flow.order, |op| summary.covers(op));
        let (stored, clobbered) = (&summary.stored, summary.effects.writes);
        let mut scan = Scan::new(graph, flow, stored, &sources, clobbered, LEAST_SHARE_OF_CALLS);
        scan.run(&flow.order, &invitation.exit);
        Invariants { ops: scan.finish(), ..Invariants::default() }
    }

    pub fn are_rechecked(&self) -> bool {
        !self.edges_after_calls.is_empty()
    }
}

/// Whether a block is small, and does little more than to go back to `head`.
pub fn is_latch(graph: &Graph, block: BlockId, head: BlockId) -> bool {
    let ops = &graph[block].ops;
    block != head
        && ops.len() <= MAX_LATCH_SIZE
        && ops.iter().filter_map(Op::edge).any(|edge| edge.target == head)
}

/// If some back edge can be reached without a call that writes: the edges that may have such a call
/// behind them, and how many of those are back edges.
fn avoidable_calls(
    graph: &Graph,
    flow: &Flow,
    blocks: &[BlockId],
    found: &Loop,
) -> Option<(FxHashSet<OpId>, usize)> {
    if found.clobbered == Areas::NONE {
        return None;
    }
    // By block: whether it is reached without a call, and with one.
    let mut reached = FxHashMap::from_iter([(blocks[0], [true, false])]);
    let (mut edges, mut rechecks, mut is_avoidable) = (FxHashSet::default(), 0, false);
    for &block in blocks {
        let [mut without, mut with] = reached.get(&block).copied().unwrap_or_default();
        // An inner loop may have a call on its back edge.
        let inner = flow.loops[block.index()].as_ref().filter(|_| block != blocks[0]);
        with |= inner.is_some_and(|inner| inner.clobbered != Areas::NONE);
        without &= !with || is_latch(graph, block, blocks[0]);
        for (index, op) in graph[block].ops.iter().enumerate() {
            if flow.effects_of(graph, op).writes != Areas::NONE {
                (without, with) = (false, true);
            }
            let Some(edge) = op.edge() else { continue };
            edges.extend(with.then(|| flow.op_id(block, index)));
            if edge.target == blocks[0] {
                (is_avoidable, rechecks) = (is_avoidable || without, rechecks + usize::from(with));
            } else {
                let known = reached.entry(edge.target).or_default();
                *known = [known[0] || without, known[1] || with];
            }
        }
    }
    is_avoidable.then_some((edges, rechecks))
}

/// Where the parameters of a loop's blocks get their values. Constants are not counted: one that
/// replaces a variable is mostly what a guard has found that variable to be.
struct Sources {
    /// Every variable of the loop but the head's parameters. A parameter that only ever holds one
    /// other variable has that one.
    inner: FxHashMap<Var, Source>,
    /// The head's parameters that a back edge passes another variable.
    changed: FxHashSet<Var>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Unseen,
    Only(Var),
    Own,
}

impl Sources {
    fn find(graph: &Graph, blocks: &[BlockId], is_own_call: impl Fn(&Op) -> bool) -> Sources {
        let ops = || blocks.iter().flat_map(|&block| &graph[block].ops);
        let params = blocks[1..].iter().flat_map(|&block| &graph[block].params);
        let results = ops().filter_map(|op| op.result).map(|result| (result, Source::Only(result)));
        let inner = params.map(|&param| (param, Source::Unseen)).chain(results).collect();
        let mut this = Sources { inner, changed: FxHashSet::default() };
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            let edges = ops().filter_map(Op::edge).map(|edge| (edge.target, &edge.args[..]));
            let calls = ops().filter(|op| is_own_call(op)).map(|op| (blocks[0], &op.args[1..]));
            for (target, args) in edges.chain(calls) {
                for (&param, arg) in graph[target].params.iter().zip(args) {
                    let passed = arg.as_var().map_or(Source::Unseen, |arg| this.of(arg));
                    if passed == Source::Unseen {
                        continue;
                    } else if target == blocks[0] {
                        this.changed.extend((passed != Source::Only(param)).then_some(param));
                    } else if let Some(known) = this.inner.get_mut(&param) {
                        let both = if [Source::Unseen, passed].contains(known) {
                            passed
                        } else {
                            Source::Own
                        };
                        has_changed |= std::mem::replace(known, both) != both;
                    }
                }
            }
        }
        this
    }

    fn of(&self, var: Var) -> Source {
        self.inner.get(&var).copied().unwrap_or(Source::Only(var))
    }
}

/// How long the value that a variable would have ahead of the loop is likely to stay.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lasting {
    Throughout,
    /// Each iteration hands the next one a value, likely with the same tag.
    InTag,
    Briefly,
}

/// A reason not to run some operations early.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    /// A guard about this value stays in the loop, and may be what makes its use safe.
    Tested(Operand),
    /// This side of an invariant branch may never run, or run on other types than the other side.
    Side(OpId, bool),
}

/// What holds at a point of the loop.
#[derive(Clone)]
struct Reach {
    /// The estimated share of iterations that come here.
    share: f32,
    obstacles: SmallVec<[Obstacle; 6]>,
    /// The areas that a call has written on every path here.
    written: Areas,
}

impl Reach {
    fn join(&mut self, other: &Reach) {
        self.share = (self.share + other.share).min(1.0);
        self.obstacles.retain(|obstacle| other.obstacles.contains(obstacle));
        self.written.0 &= other.written.0;
    }
}

type Key = (Opcode, Descr, SmallVec<[Operand; 3]>);

/// One walk through a loop. Equal operations are one, named by the result of the first.
struct Scan<'a> {
    graph: &'a Graph,
    flow: &'a Flow,
    stored: &'a FxHashSet<Descr>,
    sources: &'a Sources,
    clobbered: Areas,
    least_share: f32,
    /// The results that could be computed ahead of the loop, with their names.
    names: FxHashMap<Var, (Var, Lasting)>,
    by_key: FxHashMap<Key, Option<Var>>,
    /// By name.
    definitions: FxHashMap<Var, Key>,
    hoisted: Vec<(OpId, Op)>,
    is_hoisted: FxHashSet<Key>,
    /// The fields that the loop writes in objects that vary.
    scattered: FxHashSet<Descr>,
}

impl<'a> Scan<'a> {
    fn new(
        graph: &'a Graph,
        flow: &'a Flow,
        stored: &'a FxHashSet<Descr>,
        sources: &'a Sources,
        clobbered: Areas,
        least_share: f32,
    ) -> Self {
        Scan {
            graph,
            flow,
            stored,
            sources,
            clobbered,
            least_share,
            names: FxHashMap::default(),
            by_key: FxHashMap::default(),
            definitions: FxHashMap::default(),
            hoisted: Vec::new(),
            is_hoisted: FxHashSet::default(),
            scattered: FxHashSet::default(),
        }
    }

    fn run(&mut self, blocks: &[BlockId], exit: &Exit) {
        let start = Reach { share: 1.0, obstacles: SmallVec::new(), written: Areas::NONE };
        let mut reaches = FxHashMap::from_iter([(blocks[0], start)]);
        let members: FxHashSet<BlockId> = blocks.iter().copied().collect();
        for &block in blocks {
            let Some(mut reach) = reaches.remove(&block) else { continue };
            // The test that ends an inner loop will halve this again.
            if block != blocks[0] && self.flow.loops[block.index()].is_some() {
                reach.share *= 2.0;
            }
            for (index, op) in self.graph[block].ops.iter().enumerate() {
                let id = self.flow.op_id(block, index);
                let is_invariant = self.visit(id, op, exit, &mut reach);
                let Some(edge) = op.edge().filter(|edge| members.contains(&edge.target)) else {
                    continue;
                };
                let is_branch = op.opcode != Opcode::Jump;
                reach.share /= if is_branch { 2.0 } else { 1.0 };
                let mut taken = reach.clone();
                // Integers mostly decide whether an inner loop runs, and say little about types.
                let is_on_integer = op.args.iter().all(|&arg| self.graph.kind(arg) == Kind::Int);
                if is_invariant && (!is_on_integer || self.tests_tag(op)) {
                    taken.obstacles.push(Obstacle::Side(id, false));
                    reach.obstacles.push(Obstacle::Side(id, true));
                }
                reaches.entry(edge.target).and_modify(|known| known.join(&taken)).or_insert(taken);
            }
        }
    }

    /// The name of an operand ahead of the loop, if it has one.
    fn name(&self, operand: Operand) -> Option<(Operand, Lasting)> {
        let Operand::Var(var) = operand else { return Some((operand, Lasting::Throughout)) };
        match self.sources.of(var) {
            Source::Only(var) if self.sources.changed.contains(&var) => {
                Some((var.into(), Lasting::InTag))
            }
            Source::Only(var) if self.sources.inner.contains_key(&var) => {
                self.names.get(&var).map(|&(name, lasting)| (name.into(), lasting))
            }
            Source::Only(var) => Some((var.into(), Lasting::Throughout)),
            Source::Unseen | Source::Own => None,
        }
    }

    /// Tells whether the operation is a guard whose outcome is likely the same in every iteration.
    fn visit(&mut self, id: OpId, op: &Op, exit: &Exit, reach: &mut Reach) -> bool {
        let class = op.opcode.class();
        reach.written.0 |= self.flow.effects_of(self.graph, op).writes.0;
        if op.opcode == Opcode::SetField
            && !matches!(self.name(op.args[0]), Some((_, Lasting::Throughout)))
        {
            self.scattered.insert(op.descr);
        }
        if !matches!(class, OpClass::Pure | OpClass::Load | OpClass::Guard) || op.args.is_empty() {
            return false;
        }
        let (mut args, mut given) = (SmallVec::new(), Lasting::Throughout);
        for &arg in &op.args {
            let Some((name, lasting)) = self.name(arg) else { return false };
            args.push(name);
            given = given.max(lasting);
        }
        let lasting = match (given, op.opcode) {
            (Lasting::InTag, Opcode::GuardTag) => Lasting::Throughout,
            (Lasting::Throughout, _) => self.lasting_of(op, reach),
            // A loop that asks whether a value is nil expects its tag to change.
            (Lasting::InTag, Opcode::TagOf) => Lasting::Briefly,
            // What follows from a parameter that changes is the loop's real work.
            _ if args.iter().any(|arg| self.is_changed_param(*arg)) => return false,
            // A guest may know a tag without a guard, and the payload's use then tells it.
            (Lasting::InTag, Opcode::Unbox) => Lasting::InTag,
            _ => Lasting::Briefly,
        };
        let key = (op.opcode, op.descr, args);
        let name = *self.by_key.entry(key.clone()).or_insert(op.result);
        if let (Some(result), Some(name)) = (op.result, name) {
            self.names.insert(result, (name, lasting));
            self.definitions.entry(name).or_insert_with(|| key.clone());
        }
        if self.is_hoisted.contains(&key) {
            return false;
        }
        if lasting != Lasting::Briefly && op.edge().is_none() && self.may_hoist(&key, reach) {
            let exit = if class == OpClass::Guard { exit.clone() } else { Exit::None };
            self.hoisted.push((id, Op { args: key.2.clone(), result: name, exit, ..op.clone() }));
            self.is_hoisted.insert(key);
        } else if class == OpClass::Guard {
            key.2.iter().for_each(|&arg| self.add_subjects(arg, reach));
            return given == Lasting::Throughout;
        }
        false
    }

    fn is_changed_param(&self, operand: Operand) -> bool {
        operand.as_var().is_some_and(|var| self.sources.changed.contains(&var))
    }

    /// How long the result of an operation on invariant arguments lasts.
    fn lasting_of(&self, op: &Op, reach: &Reach) -> Lasting {
        let place = self.graph.descrs.place(op.descr);
        let is_access = matches!(op.opcode, Opcode::GetField | Opcode::GetItem);
        let Some(place) = place.filter(|place| is_access && !place.immutable) else {
            return Lasting::Throughout;
        };
        let areas = Areas(self.clobbered.0 | reach.written.0);
        match (self.stored.contains(&op.descr), op.opcode) {
            _ if areas == Areas::ALL || areas.overlaps(place.area) => Lasting::Briefly,
            (false, _) => Lasting::Throughout,
            (true, Opcode::GetField) => Lasting::InTag,
            (true, _) => Lasting::Briefly,
        }
    }

    fn may_hoist(&self, key: &Key, reach: &Reach) -> bool {
        // A test of numbers may be a branch of the program that only this path never takes.
        let is_branch = key.0.class() == OpClass::Guard
            && key.2.iter().all(|&arg| matches!(self.graph.kind(arg), Kind::Int | Kind::Float));
        self.hoisted.len() < MAX_HOISTED
            && reach.share >= if is_branch { 1.0 } else { self.least_share }
            && !reach.obstacles.iter().any(|obstacle| matches!(obstacle, Obstacle::Side(..)))
            && key.2.iter().all(|&arg| self.is_ready(arg, reach))
    }

    fn definition(&self, name: Operand) -> Option<&Key> {
        self.definitions.get(&name.as_var()?)
    }

    /// Whether a name has its value ahead of the loop, and no guard that stays is about it or about
    /// anything that it was made of.
    fn is_ready(&self, name: Operand, reach: &Reach) -> bool {
        if self.definition(name).is_some_and(|key| !self.is_hoisted.contains(key)) {
            return false;
        }
        let mut origins = self.origins(name, |_| true).into_iter();
        origins.all(|origin| !reach.obstacles.contains(&Obstacle::Tested(origin)))
    }

    /// `name`, and what it was made of by the operations that `looks_through` allows.
    fn origins(
        &self,
        name: Operand,
        looks_through: impl Fn(Opcode) -> bool,
    ) -> SmallVec<[Operand; 8]> {
        let (mut origins, mut next) = (SmallVec::<[Operand; 8]>::from_elem(name, 1), 0);
        while let Some(&origin) = origins.get(next) {
            next += 1;
            let definition = self.definition(origin).filter(|key| looks_through(key.0));
            for &arg in definition.iter().flat_map(|key| &key.2) {
                origins.extend((!origins.contains(&arg)).then_some(arg));
            }
        }
        origins
    }

    /// Notes what a guard on `name` tells about: its arguments, and the objects that those were
    /// loaded from.
    fn add_subjects(&self, name: Operand, reach: &mut Reach) {
        for origin in self.origins(name, |opcode| opcode.class() == OpClass::Pure) {
            // A tag tells nothing about the object that held the value.
            let is_dynamic = self.graph.kind(origin) == Kind::Dyn;
            let load = self.definition(origin).filter(|key| key.0.class() == OpClass::Load);
            let object = load.filter(|_| !is_dynamic).map(|key| key.2[0]);
            let is_number = origin.as_const().is_some() && self.graph.kind(origin) != Kind::Ref;
            for subject in object.into_iter().chain((!is_number).then_some(origin)) {
                let obstacle = Obstacle::Tested(subject);
                reach.obstacles.extend((!reach.obstacles.contains(&obstacle)).then_some(obstacle));
            }
        }
    }

    fn tests_tag(&self, guard: &Op) -> bool {
        let origins = guard.args.iter().filter_map(|&arg| self.name(arg));
        let mut origins =
            origins.flat_map(|(name, _)| self.origins(name, |op| op.class() == OpClass::Pure));
        origins.any(|origin| self.definition(origin).is_some_and(|key| key.0 == Opcode::TagOf))
    }

    /// Drops the loads of fields that the loop may write through another name, with their guards,
    /// and with whatever those guards may have made safe.
    fn finish(mut self) -> Vec<(OpId, Op)> {
        let (mut hoisted, mut dropped) = (std::mem::take(&mut self.hoisted), FxHashSet::default());
        let mut reach = Reach { share: 1.0, obstacles: SmallVec::new(), written: Areas::NONE };
        hoisted.retain(|(_, op)| {
            let is_written = self.stored.contains(&op.descr)
                && self.graph.descrs.place(op.descr).is_some_and(|place| !place.immutable);
            let is_unsafe = |arg| !reach.obstacles.is_empty() && !self.is_ready(arg, &reach);
            let is_dropped = is_written && self.scattered.contains(&op.descr)
                || op.args.iter().any(|&arg| dropped.contains(&arg) || is_unsafe(arg));
            dropped.extend(op.result.filter(|_| is_dropped).map(Operand::Var));
            if is_dropped && op.opcode.class() == OpClass::Guard {
                op.args.iter().for_each(|&arg| self.add_subjects(arg, &mut reach));
            }
            !is_dropped
        });
        hoisted
    }
}
