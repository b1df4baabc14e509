//! `strips`: copies a counted loop without its bounds checks, its end test and its poll.
//!
//! Invariant: no edge leads from the copy to what follows the loop, whose variables are those of the
//! loop as it was. A guard that would take one starts its iteration over there, before any store.

use moonwake_ir::{
    BlockId, Exit, Frame, FrameId, Graph, Op, OpClass, Opcode, Operand, Saved, SnapshotId, Var,
    VirtualId,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Counted;
use super::body::At;
use super::writer::{Writer, edge};
use crate::analysis::{Uses, map_parts};

/// A shorter strip does not repay its test.
const LEAST_ITERATIONS: i64 = 8;

/// Whether a strip can be made, and would save a quarter of the work.
pub fn pays(counted: &Counted) -> bool {
    let Counted { body, checks, .. } = counted;
    let mut has_stored = vec![false; body.blocks().len()];
    for (at, op) in body.numbered_ops() {
        has_stored[at.0] |= op.opcode.class() == OpClass::Store;
        if let Some(target) =
            op.edge().and_then(|edge| body.position(edge.target)).filter(|&to| to > 0)
        {
            has_stored[target] |= has_stored[at.0];
        }
        let leaves_by_edge = op.edge().is_some() && body.stays_by_passing(at).is_some();
        if leaves_by_edge && has_stored[at.0] && !checks.covers(at) {
            return false;
        }
    }
    // Each check is a comparison and a guard, and the strip has one of its own.
    let saved = 2 * (checks.origins().count() - 1 + usize::from(recurrence(counted).is_some()));
    counter(counted).is_some() && 4 * saved >= body.size()
}

/// The position of the parameter by which a strip counts.
fn counter(Counted { body, affine, .. }: &Counted) -> Option<usize> {
    let slopes = body.params().iter().map(|&param| affine.any_slope(param.into()));
    let counters = slopes.enumerate().filter_map(|(at, slope)| Some((at, slope?)));
    let counters = counters.filter(|(_, slope)| slope.times != 0);
    counters.min_by_key(|(_, slope)| slope.stride.is_some()).map(|(at, _)| at)
}

/// The variables that the strip needs.
fn needed(graph: &Graph, Counted { body, checks, .. }: &Counted) -> FxHashSet<Var> {
    let (mut needed, mut uses) = (FxHashSet::default(), Uses::new(graph));
    let kept: Vec<_> = body.numbered_ops().collect();
    for &(at, op) in kept.iter().rev() {
        let staying = op.edge().filter(|edge| body.position(edge.target).is_some());
        needed.extend(staying.iter().flat_map(|edge| &edge.args).filter_map(|arg| arg.as_var()));
        if !checks.covers(at) && !is_unused(op, &needed) {
            needed.extend(op.args.iter().filter_map(|arg| arg.as_var()));
            if let Exit::Resume(snapshot) = op.exit {
                uses.visit(graph, snapshot, |var| _ = needed.insert(var));
            }
        }
    }
    needed
}

fn is_unused(op: &Op, needed: &FxHashSet<Var>) -> bool {
    matches!(op.opcode.class(), OpClass::Pure | OpClass::Load)
        && op.result.is_some_and(|result| !needed.contains(&result))
}

/// Whether the strip is one block without a guard, so that nothing sees the middle of it.
fn is_straight(Counted { body, checks, .. }: &Counted) -> bool {
    let is_gone = |(at, op): (At, &Op)| op.opcode.class() != OpClass::Guard || checks.covers(at);
    body.blocks().len() == 1
        && body.edges_to(body.header()).count() == 1
        && body.numbered_ops().all(is_gone)
}

/// The stores to fields of which only the last counts, such as that of a list's length. They are done
/// once, after the strip. Between the stores to the items, each would cost more than one of those.
fn last_stores<'a>(graph: &Graph, counted: &'a Counted) -> Vec<&'a Op> {
    let Counted { body, affine, .. } = counted;
    let is_last = |store: &&Op| {
        store.opcode == Opcode::SetField
            && affine.slope(store.args[0]) == Some(0)
            && graph.descrs.place(store.descr).is_some_and(|place| !place.unmanaged)
            && body.ops().filter(|op| op.descr == store.descr).count() == 1
    };
    if is_straight(counted) { body.ops().filter(is_last).collect() } else { Vec::new() }
}

/// The load that reads what the iteration before has stored, and that store. The strip hands the
/// value on in a register, since such a loop waits for little else.
fn recurrence(counted: &Counted) -> Option<(&Op, &Op)> {
    let Counted { body, affine, .. } = counted;
    let mut stores =
        body.ops().filter(|op| matches!(op.opcode, Opcode::SetItem | Opcode::CopyItems));
    let store =
        stores.next().filter(|store| is_straight(counted) && store.opcode == Opcode::SetItem)?;
    let (base, offset) = affine.as_sum(store.args[1].as_var()?);
    let previous = (base, offset.wrapping_sub(affine.slope(base.into())?));
    let is_only = stores.next().is_none() && affine.slope(store.args[0]) == Some(0);
    let mut earlier = body.ops().take_while(|op| !std::ptr::eq(*op, store));
    let load = earlier.find(|op| {
        (op.opcode, op.descr) == (Opcode::GetItem, store.descr)
            && op.args[0] == store.args[0]
            && op.args[1].as_var().is_some_and(|index| affine.as_sum(index) == previous)
    })?;
    is_only.then_some((load, store))
}

pub fn write(graph: &mut Graph, counted: &Counted) {
    let (body, needed) = (&counted.body, needed(graph, counted));
    // A narrow store truncates, so only a whole word is the same in a register.
    let is_whole =
        |load: &Op| graph.descrs.place(load.descr).is_some_and(|items| items.storage.size() >= 8);
    let recurrence = recurrence(counted).filter(|(load, _)| is_whole(load));
    let last_stores = last_stores(graph, counted);
    let mut writer = Writer::new(graph, counted);
    let count = counted.checks.write(&mut writer, LEAST_ITERATIONS);
    let counter = counter(counted).expect("a strip that pays has a counter");
    let end = writer.later_value(body.params()[counter].into(), count);
    let mut args = writer.entry().to_vec();
    if let Some((load, _)) = recurrence {
        let place = [0, 1].map(|at| writer.first_value(load.args[at]));
        let kind = load.result.map(|var| writer.graph[var]).expect("a load has a result");
        args.push(writer.emit(load.opcode, load.descr, &place, kind));
    }
    let blocks: Vec<BlockId> = body.blocks().iter().map(|_| writer.new_block()).collect();
    writer.jump(edge(blocks[0], args));

    let mut copier = Copier {
        writer,
        counted,
        blocks,
        ending: (counter, end),
        handed_on: recurrence.map(|(_, store)| store.args[2]),
        last_stores,
        vars: FxHashMap::default(),
        frames: FxHashMap::default(),
        virtuals: FxHashMap::default(),
    };
    for (number, (_, block)) in body.blocks().iter().enumerate() {
        let forwarded = recurrence.and_then(|(load, _)| load.result).filter(|_| number == 0);
        for param in block.params.iter().copied().chain(forwarded) {
            let copy = copier.writer.add_param(copier.blocks[number], param.into());
            copier.vars.insert(param, copy);
        }
        copier.writer.switch_to(copier.blocks[number]);
        for (index, op) in block.ops.iter().enumerate() {
            if !is_unused(op, &needed) && op.result.is_none_or(|var| Some(var) != forwarded) {
                copier.copy((number, index), op);
            }
        }
    }
}

struct Copier<'a> {
    writer: Writer<'a>,
    counted: &'a Counted,
    /// The copies of the loop's blocks.
    blocks: Vec<BlockId>,
    /// The position of the counter, and its value after the strip.
    ending: (usize, Operand),
    /// What the back edge passes besides the header's arguments.
    handed_on: Option<Operand>,
    last_stores: Vec<&'a Op>,
    vars: FxHashMap<Var, Operand>,
    frames: FxHashMap<FrameId, FrameId>,
    virtuals: FxHashMap<VirtualId, VirtualId>,
}

impl Copier<'_> {
    fn operand(&self, operand: Operand) -> Operand {
        operand.as_var().and_then(|var| self.vars.get(&var).copied()).unwrap_or(operand)
    }

    fn operands(&self, operands: &[Operand]) -> Vec<Operand> {
        operands.iter().map(|&operand| self.operand(operand)).collect()
    }

    fn copy(&mut self, at: At, op: &Op) {
        let Counted { body, checks, .. } = self.counted;
        self.writer.origin = op.origin;
        let stays_by_passing = body.stays_by_passing(at);
        match op.edge() {
            _ if self.last_stores.iter().any(|&store| std::ptr::eq(store, op)) => return,
            _ if checks.covers(at) && stays_by_passing == Some(true) => return,
            Some(to) if checks.covers(at) || op.opcode == Opcode::Jump => {
                return self.go_to(to.target, &to.args);
            }
            _ => {}
        }
        let exit = match (&op.exit, stays_by_passing) {
            (Exit::None, _) => Exit::None,
            (Exit::Resume(snapshot), _) => Exit::Resume(self.snapshot(*snapshot)),
            (Exit::Edge(_), Some(true)) => self.start_over(),
            (Exit::Edge(to), _) if to.target == body.header() => {
                edge(self.writer.new_block(), Vec::new())
            }
            (Exit::Edge(to), _) => self.forward(to.target, &to.args),
        };
        let (args, result) = (self.operands(&op.args), op.result.map(|var| self.define(var)));
        self.writer.push(Op { args: args.into(), result, exit: exit.clone(), ..op.clone() });
        if stays_by_passing == Some(false) {
            let exit = self.start_over();
            self.writer.jump(exit);
        }
        // A back edge needs a block of its own for the test that ends the strip.
        if let (Some(back), Exit::Edge(latch)) =
            (op.edge().filter(|to| to.target == body.header()), exit)
        {
            self.writer.switch_to(latch.target);
            self.go_to(back.target, &back.args);
            self.writer.switch_to(self.blocks[at.0]);
        }
    }

    fn define(&mut self, var: Var) -> Var {
        let copy = self.writer.new_var(self.writer.graph[var], false);
        self.vars.insert(var, copy.into());
        copy
    }

    fn start_over(&self) -> Exit {
        let params = self.counted.body.params().iter();
        self.writer.to_slow_loop(params.map(|&param| self.operand(param.into())).collect())
    }

    fn forward(&self, target: BlockId, args: &[Operand]) -> Exit {
        let position = self.counted.body.position(target).expect("the edge stays in the loop");
        edge(self.blocks[position], self.operands(args))
    }

    /// Ends the current block.
    fn go_to(&mut self, target: BlockId, args: &[Operand]) {
        if target != self.counted.body.header() {
            let exit = self.forward(target, args);
            return self.writer.jump(exit);
        }
        let args = self.operands(args);
        let all = args.iter().copied().chain(self.handed_on.map(|value| self.operand(value)));
        let (again, (counter, end)) = (edge(self.blocks[0], all.collect()), self.ending);
        let (counter, done) = (args[counter], self.writer.to_test(args));
        if self.last_stores.is_empty() {
            return self.writer.repeat_until([counter, end], again, done);
        }
        let after = self.writer.new_block();
        self.writer.repeat_until([counter, end], again, edge(after, Vec::new()));
        self.writer.switch_to(after);
        for &store in &self.last_stores {
            let args = self.operands(&store.args).into();
            self.writer.push(Op { args, ..store.clone() });
        }
        self.writer.jump(done);
    }

    fn snapshot(&mut self, id: SnapshotId) -> SnapshotId {
        let mut snapshot = self.writer.graph[id].clone();
        snapshot.frame = self.frame(snapshot.frame);
        for store in &mut snapshot.pending {
            (store.object, store.value) = (self.operand(store.object), self.saved(store.value));
            store.index = store.index.map(|index| self.operand(index));
        }
        // Copying one description may number further ones.
        let mut finished = FxHashSet::default();
        while let Some((&old, &new)) =
            self.virtuals.iter().find(|(old, _)| !finished.contains(*old))
        {
            let mut description = self.writer.graph[old].clone();
            map_parts(&mut description, |saved| self.saved(saved));
            self.writer.graph[new] = description;
            finished.insert(old);
        }
        self.writer.graph.add_snapshot(snapshot)
    }

    fn frame(&mut self, innermost: FrameId) -> FrameId {
        let chain: Vec<_> =
            [innermost].into_iter().chain(self.writer.graph.callers(innermost)).collect();
        for &id in chain.iter().rev() {
            if !self.frames.contains_key(&id) {
                let Frame { parent, position, values } = self.writer.graph[id].clone();
                let values = values.into_iter().map(|saved| self.saved(saved)).collect();
                let frame = Frame { parent: parent.map(|id| self.frames[&id]), position, values };
                self.frames.insert(id, self.writer.graph.add_frame(frame));
            }
        }
        self.frames[&innermost]
    }

    fn saved(&mut self, saved: Saved) -> Saved {
        let graph = &mut *self.writer.graph;
        let mut number =
            |id| *self.virtuals.entry(id).or_insert_with(|| graph.add_virtual(graph[id].clone()));
        match saved {
            Saved::Virtual(id) => Saved::Virtual(number(id)),
            Saved::BoxedVirtual(tag, id) => Saved::BoxedVirtual(tag, number(id)),
            Saved::Value(operand) => Saved::Value(self.operand(operand)),
            Saved::Boxed(tag, operand) => Saved::Boxed(tag, self.operand(operand)),
        }
    }
}
