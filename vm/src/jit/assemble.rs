//! Joins a unit's traces into one flow graph for the optimizer.
//!
//! A trace that only one way leads to needs no block of its own, and is appended to the trace that
//! ends in it. So a loop without branches comes out as one linear trace again.

use std::rc::Rc;

use moonwake_heap::{Gc, Proto, Want};
use moonwake_ir::{
    self as ir, Block, BlockId, Const, Descr, Edge, FrameId, Graph, Kind, Op, OpClass, Opcode,
    Operand, Origin, Saved, Snapshot, SnapshotId, Var,
};
use moonwake_syntax::Pc;
use rustc_hash::FxHashMap;

use super::catalog::{Field, Word};
use super::unit::{End, ExitId, ExitKind, PositionId, State, Step, TraceId, Unit};
use crate::native::Defined;

/// The most results of a call for which a continuation is looked for.
pub const MOST_OPEN_RESULTS: u32 = 16;
const NIL: Operand = Operand::Const(Const::Dyn(ir::Tag(0), 0));

/// What a graph holds besides the traces.
#[derive(Clone, Copy)]
pub struct Extras<'a> {
    /// Each poll counts this down, in case the optimizer removes the garbage that the program is
    /// waiting to see collected.
    pub garbage_clock: Option<&'a Word>,
    /// For testing: each guard counts this down, and fails when it runs out.
    pub countdown: Option<&'a Word>,
    pub with_origins: bool,
    /// The origins that an observer wants instead, by trace and operation.
    pub origins: Option<&'a [Vec<Origin>]>,
}

/// Where a call goes on: the number of results if that matters, the position and its trace.
type Continuation = (Option<u32>, PositionId, TraceId);

fn continuations(unit: &Unit, exit: ExitId) -> Vec<Continuation> {
    let outside = unit.exits[exit as usize].state.position;
    let is_open = unit.position(outside).link.want == Want::ALL;
    let find = |count: u32| {
        let (position, trace) = unit.join_at(&unit.continuation(outside, count)?)?;
        Some((is_open.then_some(count), position, trace))
    };
    (0..=if is_open { MOST_OPEN_RESULTS } else { 0 }).filter_map(find).collect()
}

fn guard_exit(op: &Op) -> Option<ExitId> {
    match op.exit {
        ir::Exit::Resume(SnapshotId(exit)) => Some(exit),
        ir::Exit::None | ir::Exit::Edge(_) => None,
    }
}

/// How many ways lead to each trace from `entry`.
fn count_predecessors(unit: &Unit, entry: TraceId) -> Vec<u32> {
    let mut counts = vec![0; unit.traces.len()];
    let mut arrivals = vec![entry];
    while let Some(id) = arrivals.pop() {
        counts[id as usize] += 1;
        if counts[id as usize] > 1 {
            continue;
        }
        let trace = &unit.traces[id as usize];
        let successor = |exit: ExitId| unit.successor(&unit.exits[exit as usize]);
        arrivals.extend(trace.ops.iter().filter_map(guard_exit).filter_map(successor));
        match trace.end {
            End::Exit(exit) => arrivals.extend(successor(exit)),
            End::Call(_, exit) => arrivals.extend(continuations(unit, exit).iter().map(|c| c.2)),
            End::Finished => {}
        }
    }
    counts
}

struct Assembler<'a> {
    unit: &'a Unit,
    extras: Extras<'a>,
    word: Descr,
    graph: Graph,
    predecessors: Vec<u32>,
    blocks: FxHashMap<TraceId, BlockId>,
    /// Blocks that have yet to be filled, with their first trace and its inputs.
    waiting: Vec<(BlockId, TraceId, Vec<Operand>)>,
    block: BlockId,
    origin: Option<Origin>,
    origins: FxHashMap<(Gc<Proto>, u32), Origin>,
    /// What the variables of the trace being copied have become.
    vars: Vec<Operand>,
    frames: FxHashMap<*const State, FrameId>,
}

/// The graph of all that `unit` has recorded, and the number of bridges in it.
pub fn assemble(unit: &mut Unit, extras: Extras) -> Option<(Graph, u64)> {
    let word = Descr::Field(unit.catalog.field(Field::Word));
    let (position, entry) = unit.join_at(&unit.anchor.position())?;
    let mut assembler = Assembler {
        unit,
        extras,
        word,
        graph: Graph::new(unit.catalog.descrs.clone()),
        predecessors: count_predecessors(unit, entry),
        blocks: FxHashMap::default(),
        waiting: Vec::new(),
        block: BlockId(0),
        origin: None,
        origins: FxHashMap::default(),
        vars: Vec::new(),
        frames: FxHashMap::default(),
    };
    if !unit.traces.iter().flat_map(|trace| &trace.ops).any(may_allocate) {
        assembler.extras.garbage_clock = None;
    }
    // The inputs are the frame as it lies on the stack, up to the last live slot.
    let slots = unit.slots(position);
    let inputs = assembler.new_block(slots.last().map_or(0, |&last| last as usize + 1)).1;
    let mut next =
        assembler.go_to(entry, slots.iter().map(|&slot| inputs[slot as usize]).collect());
    loop {
        while let Some((trace, inputs)) = next {
            next = assembler.copy(trace, inputs);
        }
        let Some((block, trace, inputs)) = assembler.waiting.pop() else { break };
        (assembler.block, next) = (block, Some((trace, inputs)));
    }
    let reached = unit.traces.iter().zip(&assembler.predecessors).filter(|(_, count)| **count > 0);
    let bridges = reached.filter(|(trace, _)| trace.is_bridge).count();
    Some((assembler.graph, bridges as u64))
}

fn may_allocate(op: &Op) -> bool {
    op.opcode.class() == OpClass::Allocate || op.opcode == Opcode::Call
}

impl Assembler<'_> {
    fn new_block(&mut self, params: usize) -> (BlockId, Vec<Operand>) {
        let params: Vec<Var> = (0..params).map(|_| self.graph.add_var(Kind::Dyn)).collect();
        let operands = params.iter().map(|&param| param.into()).collect();
        (self.graph.add_block(Block { params, ops: Vec::new() }), operands)
    }

    fn push(&mut self, op: Op) {
        self.graph[self.block].ops.push(Op { origin: self.origin, ..op });
    }

    fn compute(&mut self, kind: Kind, op: Op) -> Operand {
        let result = self.graph.add_var(kind);
        self.push(Op { result: Some(result), ..op });
        result.into()
    }

    fn map(&self, operand: Operand) -> Operand {
        operand.as_var().map_or(operand, |var| self.vars[var.index()])
    }

    /// An edge to `trace`. One that alone leads there passes its values by name.
    fn edge(&mut self, trace: TraceId, args: Vec<Operand>) -> ir::Exit {
        let edge = if self.predecessors[trace as usize] == 1 {
            let target = self.new_block(0).0;
            self.waiting.push((target, trace, args));
            Edge { target, args: Vec::new() }
        } else if let Some(&target) = self.blocks.get(&trace) {
            Edge { target, args }
        } else {
            let (target, params) = self.new_block(args.len());
            self.blocks.insert(trace, target);
            self.waiting.push((target, trace, params));
            Edge { target, args }
        };
        ir::Exit::Edge(Box::new(edge))
    }

    /// Ends the block with a jump to `trace`, unless that can simply be appended.
    fn go_to(&mut self, trace: TraceId, args: Vec<Operand>) -> Option<(TraceId, Vec<Operand>)> {
        if self.predecessors[trace as usize] == 1 {
            return Some((trace, args));
        }
        let exit = self.edge(trace, args);
        self.push(Op { exit, ..Op::new(Opcode::Jump, &[]) });
        None
    }

    fn values(&self, state: &State) -> Vec<Operand> {
        let mut values =
            state.parent.as_deref().map_or_else(Vec::new, |parent| self.values(parent));
        values.extend(state.values.iter().map(|&value| self.map(value)));
        values
    }

    fn frame(&mut self, state: &Rc<State>) -> FrameId {
        if let Some(&frame) = self.frames.get(&Rc::as_ptr(state)) {
            return frame;
        }
        let parent = state.parent.as_ref().map(|parent| self.frame(parent));
        let values = state.values.iter().map(|&value| Saved::Value(self.map(value))).collect();
        let frame = self.graph.add_frame(ir::Frame { parent, position: state.position, values });
        self.frames.insert(Rc::as_ptr(state), frame);
        frame
    }

    fn resume(&mut self, exit: ExitId) -> ir::Exit {
        let frame = self.frame(&self.unit.exits[exit as usize].state);
        let snapshot = Snapshot { exit: Some(exit), frame, pending: Vec::new() };
        ir::Exit::Resume(self.graph.add_snapshot(snapshot))
    }

    fn successor(&self, exit: ExitId) -> Option<(TraceId, Vec<Operand>)> {
        let exit = &self.unit.exits[exit as usize];
        Some((self.unit.successor(exit)?, self.values(&exit.state)))
    }

    fn leave(&mut self, exit: ExitId) {
        let exit = self.resume(exit);
        self.push(Op { exit, ..Op::new(Opcode::Leave, &[]) });
    }

    /// Appends a trace to the current block, and gives the one to append after it.
    fn copy(&mut self, id: TraceId, inputs: Vec<Operand>) -> Option<(TraceId, Vec<Operand>)> {
        let trace = &self.unit.traces[id as usize];
        debug_assert_eq!(inputs.len(), trace.inputs);
        self.vars = inputs;
        self.frames.clear();
        let mut steps = trace.steps.iter().peekable();
        for (index, op) in (0..).zip(&trace.ops) {
            while let Some(step) = steps.next_if(|step| step.first_op <= index) {
                self.note_origin(step);
            }
            if let Some(origins) = self.extras.origins {
                self.origin = origins[id as usize].get(index as usize).copied();
            }
            guard_exit(op).inspect(|&exit| self.sabotage(exit));
            let args = op.args.iter().map(|&arg| self.map(arg)).collect();
            let result = op.result.map(|var| self.graph.add_var(trace.kinds[var.index()]));
            self.vars.extend(result.map(Operand::Var));
            let exit = guard_exit(op).map_or(ir::Exit::None, |exit| match self.successor(exit) {
                Some((bridge, args)) => self.edge(bridge, args),
                None => self.resume(exit),
            });
            self.push(Op {
                args,
                result,
                exit: exit.clone(),
                descr: op.descr,
                ..Op::new(op.opcode, &[])
            });
            if let Some(clock) =
                self.extras.garbage_clock.filter(|_| op.opcode == Opcode::GuardNoInterrupt)
            {
                self.count_down(clock, exit);
            }
        }
        match trace.end {
            End::Finished => None,
            End::Call(count, exit) => self.continue_call(self.map(count.into()), exit),
            End::Exit(exit) => match self.successor(exit) {
                Some((next, args)) => self.go_to(next, args),
                None => {
                    self.leave(exit);
                    None
                }
            },
        }
    }

    /// Goes on after a call, with the trace that expects as many results as it gave.
    fn continue_call(&mut self, count: Operand, exit: ExitId) -> Option<(TraceId, Vec<Operand>)> {
        let continuations = continuations(self.unit, exit);
        let Some((&last, others)) = continuations.split_last() else {
            self.leave(exit);
            return None;
        };
        for &(expected, position, trace) in others {
            let (here, target) = (self.block, self.new_block(0).0);
            let test = Op::new(Opcode::IntNe, &[count, Operand::int(expected.unwrap_or(0).into())]);
            let differs = self.compute(Kind::Int, test);
            let edge = ir::Exit::Edge(Box::new(Edge { target, args: Vec::new() }));
            self.push(Op { exit: edge, ..Op::new(Opcode::GuardTrue, &[differs]) });
            self.block = target;
            let args = self.deliver(count, exit, position);
            if let Some((trace, args)) = self.go_to(trace, args) {
                self.waiting.push((target, trace, args));
            }
            self.block = here;
        }
        let test = match last.0 {
            Some(expected) => Op::new(Opcode::IntEq, &[count, Operand::int(expected.into())]),
            None => Op::new(Opcode::IntGe, &[count, Operand::int(0)]),
        };
        self.sabotage(exit);
        let (holds, resume) = (self.compute(Kind::Int, test), self.resume(exit));
        self.push(Op { exit: resume, ..Op::new(Opcode::GuardTrue, &[holds]) });
        let args = self.deliver(count, exit, last.1);
        self.go_to(last.2, args)
    }

    /// The inputs of the trace at `position`: the callers' values, with the call's results.
    fn deliver(&mut self, count: Operand, exit: ExitId, position: PositionId) -> Vec<Operand> {
        let unit = self.unit;
        let outside = &unit.exits[exit as usize].state;
        let (link, caller) = (unit.position(outside.position).link, outside.parent.as_ref());
        let caller = caller.expect("a call with a continuation has a caller");
        let wanted = u32::try_from(link.want.0).unwrap_or(MOST_OPEN_RESULTS);
        let mut args = caller.parent.as_deref().map_or_else(Vec::new, |outer| self.values(outer));
        for &slot in unit.slots(position) {
            args.push(match slot.checked_sub(link.results).filter(|&n| n < wanted) {
                Some(n) => self.compute(
                    Kind::Dyn,
                    Op::new(Opcode::CallResult, &[count, Operand::int(n.into())]),
                ),
                None => {
                    let found = unit.slots(caller.position).binary_search(&slot);
                    found.map_or(NIL, |index| self.map(caller.values[index]))
                }
            });
        }
        args
    }

    /// Counts `word` down, and takes `exit` once it is used up.
    fn count_down(&mut self, word: &Word, exit: ir::Exit) {
        let (word, descr) = (word.operand(), self.word);
        let before = self.compute(Kind::Int, Op { descr, ..Op::new(Opcode::GetField, &[word]) });
        let after = self.compute(Kind::Int, Op::new(Opcode::IntSub, &[before, Operand::int(1)]));
        self.push(Op { descr, ..Op::new(Opcode::SetField, &[word, after]) });
        let is_left = self.compute(Kind::Int, Op::new(Opcode::IntGt, &[after, Operand::int(0)]));
        self.push(Op { exit, ..Op::new(Opcode::GuardTrue, &[is_left]) });
    }

    /// Lets the countdown take a guard's exit although the guard holds, where that is harmless.
    fn sabotage(&mut self, id: ExitId) {
        let exit = &self.unit.exits[id as usize];
        let is_harmless = exit.kind != ExitKind::Jump && !exit.follows_effect;
        if let Some(countdown) = self.extras.countdown.filter(|_| is_harmless) {
            let exit = self.resume(id);
            self.count_down(countdown, exit);
        }
    }

    fn note_origin(&mut self, step: &Step) {
        if self.extras.with_origins {
            let line = step.proto.function.lines[step.pc as usize];
            self.origin = Some(*self.origins.entry((step.proto, line)).or_insert_with(|| {
                self.graph.origins.push(source_line(step.proto, step.pc));
                Origin(self.graph.origins.len() as u32 - 1)
            }));
        }
    }
}

/// `file.lua:12`, or the name of the builtin.
pub fn source_place(proto: Gc<Proto>, pc: Pc) -> String {
    match (proto.line(pc), proto.role.get().stands_for) {
        (Some(line), _) => format!("{}:{line}", String::from_utf8_lossy(&proto.chunk.short_name())),
        (None, Some(native)) => format!("[{}]", native.def().name),
        (None, None) => "[library]".into(),
    }
}

/// The place, and the text of its line.
pub fn source_line(proto: Gc<Proto>, pc: Pc) -> String {
    let number = proto.line(pc).and_then(|line| line.checked_sub(1));
    let text = number
        .and_then(|n| proto.chunk.source.bytes().split(|&byte| byte == b'\n').nth(n as usize));
    let text = String::from_utf8_lossy(text.unwrap_or_default().trim_ascii());
    let text: String = text.chars().filter(|c| !c.is_control()).take(100).collect();
    format!("{}  {text}", source_place(proto, pc)).trim_end().into()
}
