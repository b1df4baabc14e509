//! Joins a unit's traces into one flow graph for the optimizer: a *region*.
//!
//! A trace that only one way leads to needs no block of its own, and is appended to the trace that
//! ends in it. So a loop without branches comes out as one linear trace again.

use std::rc::Rc;

use moonwake_ir::{
    self as ir, Block, BlockId, Const, Edge, FieldId, FrameId, Graph, Kind, Op, OpClass, Opcode,
    Operand, Origin, Saved, Snapshot, Var,
};
use moonwake_optimizer::OpRef;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::builder::falls_back;
use crate::unit::{End, FrameState, MOST_OPEN_RESULTS, TraceId};
use crate::word::Countdown;
use crate::{ExitId, ExitKind, Guest, PositionId, State, Unit, garbage};

/// What a slot holds that nothing has set.
const UNSET: Operand = Operand::Const(Const::Dyn(ir::Tag(0), 0));
/// The end of a trace seldom becomes more operations than this.
const ENDING_OPS: usize = 4;

/// What a graph holds besides the traces.
#[derive(Clone, Copy)]
pub struct Extras<'a> {
    /// The descriptor of the words.
    pub word: FieldId,
    /// The word that polls count down where the unit may make garbage.
    pub polls: Option<Operand>,
    /// For testing: the word that each exit counts down, and that has it taken when it runs out.
    pub forced_exits: Option<Operand>,
    /// The origin of each step, by trace.
    pub origins: Option<&'a [Vec<Origin>]>,
    /// Whether its branches get their odds, from the ways that recordings have gone.
    pub has_odds: bool,
}

pub struct Region {
    pub graph: Graph,
    pub bridges: u64,
    /// The operation at which each exit is taken or followed. Empty unless there are origins.
    pub guards: Vec<(u32, OpRef)>,
}

impl Region {
    /// Whether it has a loop or calls a unit, and so may run for long however small it is.
    pub fn repeats(&self) -> bool {
        let jumps_back = |(index, block): (usize, &Block)| {
            block.ops.iter().filter_map(Op::edge).any(|edge| edge.target.index() <= index)
        };
        self.graph.blocks.iter().enumerate().any(jumps_back)
            || self.graph.ops().any(|op| op.opcode == Opcode::CallUnit)
    }
}

/// Where a call goes on: the number of results if that matters, the position and its trace.
type Continuation = (Option<u32>, PositionId, TraceId);

fn continuations<G: Guest>(unit: &Unit<G>, exit: ExitId) -> Vec<Continuation> {
    let call = unit.exit(exit).position();
    let is_open = G::call_results(unit.position(call)).wanted.is_none();
    let find = |count: u32| {
        let (caller, position) = unit.after_call(call, count)?;
        let (position, trace) = unit.join_at(caller, position, unit.exit(exit).greens)?;
        Some((is_open.then_some(count), position, trace))
    };
    (0..=if is_open { MOST_OPEN_RESULTS } else { 0 }).filter_map(find).collect()
}

/// How many ways lead to each trace from `entry`.
fn count_predecessors<G: Guest>(unit: &Unit<G>, entry: TraceId) -> Vec<u32> {
    let mut counts = vec![0; unit.traces.len()];
    let mut arrivals = vec![entry];
    while let Some(id) = arrivals.pop() {
        counts[id as usize] += 1;
        if counts[id as usize] > 1 {
            continue;
        }
        let trace = unit.trace(id);
        let successor = |exit| unit.successor(unit.exit(exit));
        arrivals.extend(trace.ops.iter().filter_map(ExitId::of).filter_map(successor));
        match trace.end {
            End::Exit(exit) => arrivals.extend(successor(exit)),
            End::Call(_, exit) => arrivals.extend(continuations(unit, exit).iter().map(|c| c.2)),
            End::Finished => {}
        }
    }
    counts
}

/// A trace, and the values of its inputs.
type Arrival = (TraceId, Vec<Operand>);

struct Assembler<'a, G: Guest> {
    unit: &'a Unit<G>,
    extras: Extras<'a>,
    graph: Graph,
    predecessors: Vec<u32>,
    blocks: FxHashMap<TraceId, BlockId>,
    /// Blocks that have yet to be filled, with their first trace.
    waiting: Vec<(BlockId, Arrival)>,
    block: BlockId,
    /// The blocks at whose current end every path has polled since its last merge and its last call.
    polled: FxHashSet<BlockId>,
    origin: Option<Origin>,
    /// What the variables of the trace being copied have become.
    vars: Vec<Operand>,
    /// How many recordings have come this far in that trace.
    passes: u32,
    frames: FxHashMap<*const FrameState, FrameId>,
    guards: Vec<(u32, OpRef)>,
    /// Where the guards of the attempt that is being copied lead.
    fallback: Option<BlockId>,
    /// Where the latest attempt and its fallback meet, and their value there.
    meeting: (BlockId, Operand),
}

/// The region of all that `unit` has recorded, unless that is nothing.
pub fn assemble<G: Guest>(unit: &Unit<G>, extras: Extras) -> Option<Region> {
    let (position, entry) = unit.join_at(None, *unit.anchor(), unit.entry_greens)?;
    let mut assembler = Assembler {
        unit,
        extras,
        graph: Graph::new(unit.descrs.clone()),
        predecessors: count_predecessors(unit, entry),
        blocks: FxHashMap::default(),
        waiting: Vec::new(),
        block: BlockId(0),
        polled: FxHashSet::default(),
        origin: None,
        vars: Vec::new(),
        passes: 0,
        frames: FxHashMap::default(),
        guards: Vec::new(),
        fallback: None,
        meeting: (BlockId(0), UNSET),
    };
    let graph = &mut assembler.graph;
    graph.blocks.reserve(unit.traces.len());
    graph.snapshots.reserve(unit.exits.len());
    graph.frames.reserve(unit.exits.len());
    // The inputs are the frame as it lies on the stack, up to the last live slot.
    let slots = unit.slots(position);
    let inputs = assembler.new_block(slots.last().map_or(0, |&last| last as usize + 1)).1;
    let mut next =
        assembler.go_to((entry, slots.iter().map(|&slot| inputs[slot as usize]).collect()));
    loop {
        while let Some(arrival) = next {
            next = assembler.copy(arrival);
        }
        let Some((block, arrival)) = assembler.waiting.pop() else { break };
        (assembler.block, next) = (block, Some(arrival));
    }
    if let Some(word) = extras.polls.filter(|_| unit.may_make_garbage()) {
        let countdown = Countdown { word, field: extras.word };
        garbage::count(&mut assembler.graph, countdown, &mut assembler.guards);
    }
    let reached = unit.traces.iter().zip(&assembler.predecessors).filter(|(_, count)| **count > 0);
    let bridges = reached.filter(|(trace, _)| trace.is_bridge).count() as u64;
    Some(Region { graph: assembler.graph, bridges, guards: assembler.guards })
}

fn edge_to(target: BlockId, args: Vec<Operand>) -> ir::Exit {
    ir::Exit::Edge(Box::new(Edge { target, args }))
}

impl<G: Guest> Assembler<'_, G> {
    fn new_block(&mut self, params: usize) -> (BlockId, Vec<Operand>) {
        let params: Vec<Var> = (0..params).map(|_| self.graph.add_var(Kind::Dyn)).collect();
        let operands = params.iter().map(|&param| param.into()).collect();
        (self.graph.add_block(Block { params, ops: Vec::new() }), operands)
    }

    fn push(&mut self, op: Op) {
        self.graph[self.block].ops.push(Op { origin: self.origin, ..op });
    }

    /// The next operation stands for `exit`.
    fn note_guard(&mut self, exit: ExitId) {
        if self.extras.origins.is_some() {
            let index = self.graph[self.block].ops.len();
            self.guards.push((exit.0, OpRef { block: self.block, index }));
        }
    }

    /// The next operation is a guard that has `id`, and takes `exit` for it.
    fn note_odds(&mut self, id: ExitId, exit: &ir::Exit) {
        let failures = self.unit.exit(id).counts.divergences().min(self.passes);
        if self.extras.has_odds && matches!(exit, ir::Exit::Edge(_)) {
            let number = self.graph[self.block].ops.iter().filter(|op| op.is_branch()).count();
            // Few passes say little, so this tends to even odds.
            let odds = (failures as f32 + 0.5) / (self.passes as f32 + 1.0);
            self.graph.odds.insert((self.block, number), odds);
        }
        self.passes -= failures;
    }

    fn compute(&mut self, kind: Kind, op: Op) -> Operand {
        let result = self.graph.add_var(kind);
        self.push(Op { result: Some(result), ..op });
        result.into()
    }

    fn map(&self, operand: Operand) -> Operand {
        operand.as_var().map_or(operand, |var| self.vars[var.index()])
    }

    /// An edge to a trace. One that alone leads there passes its values by name.
    fn edge(&mut self, (trace, args): Arrival) -> ir::Exit {
        if self.predecessors[trace as usize] == 1 {
            let target = self.new_block(0).0;
            if self.polled.contains(&self.block) {
                self.polled.insert(target);
            }
            self.waiting.push((target, (trace, args)));
            edge_to(target, Vec::new())
        } else if let Some(&target) = self.blocks.get(&trace) {
            edge_to(target, args)
        } else {
            let (target, params) = self.new_block(args.len());
            self.blocks.insert(trace, target);
            self.waiting.push((target, (trace, params)));
            edge_to(target, args)
        }
    }

    /// An edge to a block that `fill` begins, and that goes on with the trace that it gives.
    fn edge_through(&mut self, fill: impl FnOnce(&mut Self) -> Arrival) -> ir::Exit {
        let target = self.new_block(0).0;
        let here = std::mem::replace(&mut self.block, target);
        let arrival = fill(self);
        let appended = self.go_to(arrival);
        self.waiting.extend(appended.map(|arrival| (target, arrival)));
        self.block = here;
        edge_to(target, Vec::new())
    }

    /// Ends the block with a jump to a trace, unless that can simply be appended.
    fn go_to(&mut self, arrival: Arrival) -> Option<Arrival> {
        if self.predecessors[arrival.0 as usize] == 1 {
            return Some(arrival);
        }
        let exit = self.edge(arrival);
        self.push(Op { exit, ..Op::new(Opcode::Jump, &[]) });
        None
    }

    fn values(&self, state: Option<&State>) -> Vec<Operand> {
        let inward = std::iter::successors(state, |state| state.0.caller.as_ref());
        let frames: SmallVec<[_; 8]> = inward.map(|state| &state.0.values).collect();
        let mut values = Vec::with_capacity(frames.iter().map(|frame| frame.len()).sum());
        for frame in frames.into_iter().rev() {
            values.extend(frame.iter().map(|&value| self.map(value)));
        }
        values
    }

    fn frame(&mut self, State(state): &State) -> FrameId {
        if let Some(&frame) = self.frames.get(&Rc::as_ptr(state)) {
            return frame;
        }
        let parent = state.caller.as_ref().map(|caller| self.frame(caller));
        let values = state.values.iter().map(|&value| Saved::Value(self.map(value))).collect();
        let frame = self.graph.add_frame(ir::Frame { parent, position: state.position.0, values });
        self.frames.insert(Rc::as_ptr(state), frame);
        frame
    }

    fn resume(&mut self, exit: ExitId) -> ir::Exit {
        let frame = self.frame(&self.unit.exit(exit).state);
        let snapshot = Snapshot { exit: Some(exit.0), frame, pending: Vec::new() };
        ir::Exit::Resume(self.graph.add_snapshot(snapshot))
    }

    fn successor(&self, exit: ExitId) -> Option<Arrival> {
        let exit = self.unit.exit(exit);
        Some((self.unit.successor(exit)?, self.values(Some(&exit.state))))
    }

    fn leave(&mut self, exit: ExitId) -> Option<Arrival> {
        self.note_guard(exit);
        let exit = self.resume(exit);
        self.push(Op { exit, ..Op::new(Opcode::Leave, &[]) });
        None
    }

    /// Where a guard goes when it fails.
    fn failure(&mut self, exit: ExitId) -> ir::Exit {
        match self.successor(exit) {
            None => self.resume(exit),
            // The other way of a branch can only be forced to leave once the branch has gone there.
            Some(arrival) if self.extras.forced_exits.is_some() => self.edge_through(|this| {
                this.force(exit);
                arrival
            }),
            Some(arrival) => self.edge(arrival),
        }
    }

    /// Appends a trace to the current block, and gives the one to append after it.
    fn copy(&mut self, (id, inputs): Arrival) -> Option<Arrival> {
        let trace = self.unit.trace(id);
        (self.vars, self.passes) = (inputs, trace.entries);
        self.frames.clear();
        self.vars.reserve(trace.ops.len());
        self.graph[self.block].ops.reserve(trace.ops.len() + ENDING_OPS);
        for step in 0..trace.steps.len() {
            let ops = &trace.ops[trace.ops_of(step)];
            if let Some(origins) = self.extras.origins {
                self.origin = Some(origins[id as usize][step]);
            }
            // A guard that follows an effect can only be forced to fail before that.
            let exits = ops.iter().filter_map(ExitId::of);
            for exit in exits.filter(|&exit| self.unit.exit(exit).follows_effect) {
                self.force(exit);
            }
            for op in ops {
                let is_kept = |exit| self.unit.progress.keeps_guard(&self.unit.exit(exit).counts);
                if op.opcode == Opcode::Jump {
                    self.end_part(self.map(op.args[0]));
                } else if ExitId::of(op).is_none_or(is_kept)
                    && !self.is_needless_poll(op, trace.has_context)
                {
                    self.copy_op(op, &trace.kinds);
                }
            }
        }
        match trace.end {
            End::Finished => None,
            End::Call(count, exit) => self.continue_call(self.map(count.into()), exit),
            End::Exit(exit) => match self.successor(exit) {
                Some(arrival) => {
                    self.note_guard(exit);
                    self.force(exit);
                    self.go_to(arrival)
                }
                None => self.leave(exit),
            },
        }
    }

    /// Ends an attempt and goes on with its fallback, or ends that and goes on where they meet.
    fn end_part(&mut self, value: Operand) {
        let fallback = self.fallback.take();
        if fallback.is_some() {
            let (block, params) = self.new_block(1);
            self.meeting = (block, params[0]);
        }
        let (meeting, result) = self.meeting;
        self.push(Op { exit: edge_to(meeting, vec![value]), ..Op::new(Opcode::Jump, &[]) });
        self.vars.extend(fallback.is_none().then_some(result));
        self.block = fallback.unwrap_or(meeting);
    }

    /// An interpreter that is unrolled would poll for each instruction of its program. Every cycle
    /// has a merge, so one poll after each is enough.
    fn is_needless_poll(&mut self, op: &Op, has_context: bool) -> bool {
        if op.opcode.class() == OpClass::Call {
            self.polled.remove(&self.block);
        }
        op.opcode == Opcode::GuardNoInterrupt && has_context && !self.polled.insert(self.block)
    }

    fn copy_op(&mut self, op: &Op, kinds: &[Kind]) {
        let mut copy = Op { descr: op.descr, ..Op::new(op.opcode, &op.args) };
        copy.args.iter_mut().for_each(|arg| *arg = self.map(*arg));
        let result = op.result.map(|var| self.graph.add_var(kinds[var.index()]));
        self.vars.extend(result.map(Operand::Var));
        let exit = match ExitId::of(op) {
            Some(exit) => self.failure(exit),
            None if falls_back(op) => {
                let fallback = self.fallback.unwrap_or_else(|| self.new_block(0).0);
                edge_to(*self.fallback.insert(fallback), Vec::new())
            }
            None => ir::Exit::None,
        };
        if let Some(id) = ExitId::of(op) {
            self.note_guard(id);
            self.note_odds(id, &exit);
        }
        self.push(Op { result, exit, ..copy });
        if let Some(id) = ExitId::of(op)
            && self.unit.exit(id).kind != ExitKind::Jump
            && !self.unit.exit(id).follows_effect
        {
            self.force(id);
        }
    }

    /// Goes on after a call, with the trace that expects as many results as it gave.
    fn continue_call(&mut self, count: Operand, exit: ExitId) -> Option<Arrival> {
        let continuations = continuations(self.unit, exit);
        let Some((&last, others)) = continuations.split_last() else { return self.leave(exit) };
        for &(expected, position, trace) in others {
            let test = Op::new(Opcode::IntNe, &[count, Operand::int(expected.unwrap_or(0).into())]);
            let differs = self.compute(Kind::Int, test);
            let edge = self.edge_through(|this| (trace, this.deliver(count, exit, position)));
            self.push(Op { exit: edge, ..Op::new(Opcode::GuardTrue, &[differs]) });
        }
        let test = match last.0 {
            Some(expected) => Op::new(Opcode::IntEq, &[count, Operand::int(expected.into())]),
            None => Op::new(Opcode::IntGe, &[count, Operand::int(0)]),
        };
        let (holds, resume) = (self.compute(Kind::Int, test), self.resume(exit));
        self.note_guard(exit);
        self.push(Op { exit: resume, ..Op::new(Opcode::GuardTrue, &[holds]) });
        self.force(exit);
        let args = self.deliver(count, exit, last.1);
        self.go_to((last.2, args))
    }

    /// The inputs of the trace at `position`: the callers' values, with the call's results.
    fn deliver(&mut self, count: Operand, exit: ExitId, position: PositionId) -> Vec<Operand> {
        let unit = self.unit;
        let State(call) = &unit.exit(exit).state;
        let results = G::call_results(unit.position(call.position));
        let State(caller) = call.caller.as_ref().expect("a call with a continuation has a caller");
        let wanted = results.wanted.unwrap_or(MOST_OPEN_RESULTS);
        let mut args = self.values(caller.caller.as_ref());
        for &slot in unit.slots(position) {
            args.push(match slot.checked_sub(results.first_slot).filter(|&n| n < wanted) {
                Some(n) => self.compute(
                    Kind::Dyn,
                    Op::new(Opcode::CallResult, &[count, Operand::int(n.into())]),
                ),
                None => {
                    let found = unit.slots(caller.position).binary_search(&slot);
                    found.map_or(UNSET, |index| self.map(caller.values[index]))
                }
            });
        }
        args
    }

    /// If exits are being forced, lets this one be taken here.
    fn force(&mut self, exit: ExitId) {
        if let Some(word) = self.extras.forced_exits {
            let exit = self.resume(exit);
            let ops = Countdown { word, field: self.extras.word }.ops(&mut self.graph, exit);
            ops.into_iter().for_each(|op| self.push(op));
        }
    }
}
