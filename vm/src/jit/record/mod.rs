//! The recorder. It sees each instruction just before the interpreter runs it, and writes down as
//! resops what the instruction is about to do with the values that it has.
//!
//! Where the unit already has a trace, the recorder *follows* it: it records as always, and
//! compares. The first difference shows which guard would have failed, and its bridge starts there.
//!
//! Invariant: the operations for an instruction are right for any values that pass their guards,
//! whatever the interpreter then does. So a recording may stop between any two instructions.

mod builtins;
mod calls;
mod coroutines;
mod emit;
mod errors;
mod instructions;
mod lookups;
mod loops;
mod operators;
mod stacks;
mod stores;

use std::rc::Rc;

use moonwake_heap::{Frame, Gc, Proto};
use moonwake_ir::{self as ir, Kind, Op, SnapshotId, Var};
use moonwake_syntax::Pc;

use self::emit::{Recorder, Symbol};
use super::anchors::Flow;
use super::anchors::flow_of;
use super::assemble::MOST_OPEN_RESULTS;
use super::policy::MOST_OPS;
use super::unit::{
    Activity, Anchor, End, Exit, ExitId, ExitKind, Link, Position, PositionId, State, Step, Trace,
    TraceId, UnitId,
};
use crate::vm::Vm;

/// An instruction gets no more versions than this.
const MOST_VERSIONS: u8 = 14;
/// The most recordings that wait for calls.
const MOST_AWAITED: usize = 64;
/// A longer trace is continued by another.
const LONGEST_TRACE: usize = 2000;

/// Where a recording starts.
#[derive(Clone, Copy)]
pub enum Start {
    /// The interpreter has just passed the unit's anchor, or stands at that of a continuation.
    Anchor,
    /// Compiled code has just left by this exit.
    Exit(ExitId),
    /// The call at this position has returned.
    Return(PositionId),
}

/// A recording that waits for a call that it did not inline.
pub struct Awaited {
    unit: UnitId,
    /// The callee's frame: the address of its coroutine, and its index there.
    frame: (usize, usize),
    outside: PositionId,
}

/// A frame that the trace has inlined, or its outermost one.
struct Inlined {
    proto: Gc<Proto>,
    flow: Rc<Flow>,
    pc: Pc,
    link: Link,
    varargs: u32,
    /// It is not a frame of `proto`, but that of a native which is doing this.
    native: Option<Activity>,
    /// Its position and values while it waits for the next frame, once somebody has needed them.
    calling: Option<PositionId>,
    state: Option<Rc<State>>,
}

impl Inlined {
    fn new(proto: Gc<Proto>, link: Link, varargs: u32) -> Inlined {
        let flow = flow_of(&proto);
        Inlined { proto, flow, pc: 0, link, varargs, native: None, calling: None, state: None }
    }
}

/// What the next instruction is to the recording.
#[derive(Clone, Copy)]
enum Next {
    /// The next of the current trace.
    Step,
    /// The first of whichever trace starts there.
    Join(PositionId),
    /// The first of this exit's bridge.
    Bridge(ExitId),
    /// The first after the call at this position, or the first of its callee.
    AfterCall(PositionId),
}

/// How a trace goes on after an instruction.
enum Sequel {
    Continue,
    /// It ends in a call that gave this count, and whose exit is this.
    Call(Var, ExitId),
    /// It has returned from the unit.
    Finished,
}

/// The instruction is left to the interpreter.
struct Untraceable;

type Recorded<T> = Result<T, Untraceable>;

pub struct Session {
    unit: UnitId,

    next: Next,
    trace: TraceId,
    /// How many steps of the trace have been followed, unless it is being recorded.
    followed: Option<usize>,
    /// How many other versions the trace's first instruction has.
    version: u8,
    frames: Vec<Inlined>,
    slots: Vec<Option<Symbol>>,
    top: Option<u32>,
    /// The instruction to come is reached by a return, which may come from elsewhere too.
    is_after_return: bool,
    kinds: Vec<Kind>,
    /// The operations of the current instruction.
    ops: Vec<Op>,
    /// A branch has gone the other way, so the next new trace is a bridge.
    has_diverged: bool,
}

impl Vm {
    pub(super) fn start_recording(&mut self, id: UnitId, start: Start) {
        let Some(unit) = self.jit.units.get_mut(&id).filter(|_| !self.stepping) else { return };
        unit.progress.explorations += 1;
        unit.progress.entries += usize::from(matches!(start, Start::Anchor));
        let anchor = unit.anchor;
        let next = match start {
            Start::Anchor => Next::Join(unit.intern(unit.anchor.position())),
            Start::Return(outside) => Next::AfterCall(outside),
            Start::Exit(id) => match &unit.exits[id as usize] {
                Exit { kind: ExitKind::Retry, .. } => Next::Bridge(id),
                Exit { kind: ExitKind::Call, state, .. } => Next::AfterCall(state.position),
                Exit { state, .. } => Next::Join(state.position),
            },
        };
        self.jit.session = Some(Box::new(Session {
            unit: id,

            next,
            trace: 0,
            followed: Some(0),
            version: 0,
            frames: Vec::new(),
            slots: Vec::new(),
            top: None,
            is_after_return: false,
            kinds: Vec::new(),
            ops: Vec::new(),
            has_diverged: matches!(start, Start::Exit(_)),
        }));
        self.stepping = true;
        if matches!(start, Start::Anchor) && !anchor.is_continuation() {
            // The anchor's own instruction has no effect but on the frame's flags.
            self.repeat_instruction();
            self.record_step();
            let frame = self.frame_mut();
            frame.pc = frame.pc.wrapping_add(1);
        }
    }

    /// Records the instruction that is about to run.
    pub fn record_step(&mut self) {
        if self.jit.session.is_none() {
            return;
        }
        self.attend_to_units();
        self.jit.budget.steps += 1;
        let Some(mut session) = self.jit.session.take() else { return };
        let Some(mut unit) = self.jit.units.remove(&session.unit) else { return };
        unit.progress.seen += 1;
        let goes_on = Recorder::new(self, &mut unit, &mut session).advance().is_some();
        self.jit.units.insert(unit.id, unit);
        self.jit.session = Some(session);
        if !goes_on {
            self.stop_recording();
        }
    }

    pub fn stop_recording(&mut self) {
        let Some(mut session) = self.jit.session.take() else { return };
        if let Some(mut unit) = self.jit.units.remove(&session.unit) {
            Recorder::new(self, &mut unit, &mut session).end_trace(ExitKind::Jump);
            self.jit.units.insert(unit.id, unit);
        }
        self.update_stepping();
        self.after_recording(session.unit);
    }

    pub(super) fn forget_recording_of(&mut self, unit: UnitId) {
        self.jit.session.take_if(|session| session.unit == unit);
        self.update_stepping();
    }

    /// A frame that a recording waited for has returned.
    pub fn resume_recording(&mut self) {
        let frame = (self.thread.address(), self.stack.frames.len());
        if let Some(index) = self.jit.awaited.iter().rposition(|awaited| awaited.frame == frame) {
            let awaited = self.jit.awaited.remove(index);
            self.start_recording(awaited.unit, Start::Return(awaited.outside));
        }
    }
}

impl Recorder<'_> {
    /// Deals with one instruction, and gives `None` if the recording is over.
    fn advance(&mut self) -> Option<()> {
        loop {
            self.find_trace()?;
            self.is_in_step().then_some(())?;
            let (frame, exits) = (self.frame(), self.unit.exits.len());
            let step = Step { first_op: 0, proto: frame.proto, pc: frame.pc };
            let sequel = self.record_instruction();
            let Some(followed) = self.session.followed else {
                return self.commit(step, sequel, exits);
            };
            self.unit.progress.quiet_steps += 1;
            let Some(blamed) = self.first_failing_guard(followed) else {
                sequel.ok()?;
                self.session.followed = Some(followed + 1);
                return (!self.vm.is_explored(self.unit)).then_some(());
            };
            let exit = &self.unit.exits[blamed? as usize];
            self.session.has_diverged = true;
            match exit.kind {
                ExitKind::Retry => self.session.next = Next::Bridge(blamed?),
                ExitKind::Jump => {
                    self.session.next = Next::Join(exit.state.position);
                    return Some(());
                }
                ExitKind::Poll | ExitKind::Call => return None,
            }
        }
    }

    /// Moves on to the trace that the coming instruction belongs to.
    fn find_trace(&mut self) -> Option<()> {
        loop {
            match self.session.next {
                Next::Step => {
                    let trace = &self.unit.traces[self.session.trace as usize];
                    let end = match self.session.followed {
                        Some(followed) if followed < trace.steps.len() => return Some(()),
                        Some(_) => trace.end,
                        None if !self.is_at_join() => return Some(()),
                        None => End::Exit(self.end_trace(ExitKind::Jump)?),
                    };
                    self.session.next = self.after(end)?;
                }
                Next::AfterCall(outside) => {
                    self.session.next = Next::Join(self.after_call(outside)?)
                }
                Next::Join(position) => {
                    let known = self.unit.joins.get(&position).copied();
                    let trace = self.enter_trace(position, known, 0)?;
                    self.unit.joins.insert(position, trace);
                    return Some(());
                }
                Next::Bridge(id) => {
                    let Exit { ref state, bridge, version, .. } = self.unit.exits[id as usize];
                    (version < MOST_VERSIONS).then_some(())?;
                    let trace = self.enter_trace(state.position, bridge, version + 1)?;
                    self.unit.exits[id as usize].bridge = Some(trace);
                    return Some(());
                }
            }
        }
    }

    fn after(&self, end: End) -> Option<Next> {
        let position = |exit: ExitId| self.unit.exits[exit as usize].state.position;
        match end {
            End::Finished => None,
            End::Call(_, exit) => Some(Next::AfterCall(position(exit))),
            End::Exit(exit) if self.unit.exits[exit as usize].kind == ExitKind::Retry => {
                Some(Next::Bridge(exit))
            }
            End::Exit(exit) => Some(Next::Join(position(exit))),
        }
    }

    fn is_at_join(&self) -> bool {
        let (frame, trace) = (self.frame(), &self.unit.traces[self.session.trace as usize]);
        let restarts = frame.pc == 0 && (frame.link.is_tail || self.is_at_coroutine_root());
        let is_join =
            frame.flow.joins[frame.pc as usize] || self.session.is_after_return || restarts;
        let is_beyond = self.session.frames.len() == 1
            && self.unit.anchor.loop_range().is_some_and(|range| !range.contains(&frame.pc));
        (is_join || is_beyond || trace.ops.len() > LONGEST_TRACE) && !trace.steps.is_empty()
    }

    /// Where the recording goes on if the call at `outside` has returned. If that has only just
    /// started, the recording waits for it.
    fn after_call(&mut self, outside: PositionId) -> Option<PositionId> {
        let Position { parent, link, .. } = *self.unit.position(outside);
        let caller = self.unit.position(parent?).base();
        let frame = (self.vm.thread.address(), self.vm.stack.frames.len() - 1);
        if self.vm.frame().pc == self.vm.closure().proto.code_at(0) {
            let awaited = &mut self.vm.jit.awaited;
            // Errors end frames without a return, and leave their entries behind.
            awaited.drain(..awaited.len().saturating_sub(MOST_AWAITED));
            awaited.push(Awaited { unit: self.session.unit, frame, outside });
            self.vm.frame_mut().flags |= Frame::AWAITED;
            return None;
        }
        let results = (self.vm.frame().base + link.results).wrapping_sub(caller);
        let count = self.vm.stack.top.wrapping_sub(results as usize);
        let is_open = link.want == moonwake_heap::Want::ALL;
        (!is_open || count <= MOST_OPEN_RESULTS as usize).then_some(())?;
        Some(self.unit.intern(self.unit.continuation(outside, count as u32 * u32::from(is_open))?))
    }

    /// Starts on the `known` trace at `position`, or on a new one.
    fn enter_trace(
        &mut self,
        position: PositionId,
        known: Option<TraceId>,
        version: u8,
    ) -> Option<TraceId> {
        let session = &mut *self.session;
        // Until there is a trace, there is none to end.
        session.followed = Some(0);
        let is_full = known.is_none() && self.unit.ops >= MOST_OPS;
        (!is_full && !self.unit.is_beyond(self.unit.position(position))).then_some(())?;
        session.frames.clear();
        session.slots.clear();
        session.kinds.clear();
        for id in self.unit.chain(position) {
            let Position { link, varargs, activity, .. } = *self.unit.position(id);
            let mut native = None;
            let (proto, pc, calling) = match activity {
                Activity::Resuming(_) | Activity::Raising { .. } => {
                    native = Some(activity);
                    (self.unit.anchor.proto, 0, Some(id))
                }
                Activity::Calling { proto, pc, .. } => (proto, pc, Some(id)),
                Activity::Running { proto, pc, top } => {
                    session.top = top;
                    (proto, pc, None)
                }
                Activity::Outside => return None,
            };
            session.frames.push(Inlined {
                pc,
                native,
                calling,
                ..Inlined::new(proto, link, varargs)
            });
            for &slot in self.unit.slots(id) {
                session.set(slot, Symbol::unknown(Var(session.kinds.len() as u32).into()));
                session.kinds.push(Kind::Dyn);
            }
        }
        self.is_in_step().then_some(())?;
        let session = &mut *self.session;
        session.trace = known.unwrap_or(self.unit.traces.len() as TraceId);
        (session.next, session.version, session.is_after_return) = (Next::Step, version, false);
        let is_bridge = std::mem::take(&mut session.has_diverged);
        if known.is_none() {
            session.followed = None;
            let (inputs, kinds) = (session.kinds.len(), session.kinds.clone());
            let (ops, steps, end) = (Vec::new(), Vec::new(), End::Finished);
            self.unit.traces.push(Trace { inputs, kinds, ops, steps, end, is_bridge });
        } else if self.unit.traces[session.trace as usize].steps.is_empty() {
            // Its first instruction could not be recorded before, but that may depend on values.
            session.followed = None;
        }
        Some(self.session.trace)
    }

    /// Whether the interpreter is where the recording expects it to be.
    fn is_in_step(&self) -> bool {
        let (expected, actual) = (self.frame(), self.vm.frame());
        let Anchor { proto, pc, .. } = self.unit.anchor;
        let varargs = match self.session.frames.len() {
            1 => Anchor::new(proto, pc, actual.varargs).varargs,
            _ => actual.varargs,
        };
        actual.pc == expected.proto.code_at(expected.pc)
            && varargs == expected.varargs
            && self.session.top.is_none_or(|top| self.vm.stack.top == self.index_of_slot(top))
    }

    /// Adds the instruction to the trace that is being recorded.
    fn commit(&mut self, step: Step, sequel: Recorded<Sequel>, exits: usize) -> Option<()> {
        let Ok(sequel) = sequel else {
            self.unit.exits.truncate(exits);
            let exit = self.exit_before(ExitKind::Retry);
            self.vm.observe_refusal(self.unit, exit);
            self.close(End::Exit(exit));
            self.unit.progress.quiet_steps += 1;
            return None;
        };
        self.unit.ops += self.session.ops.len() + 1;
        self.unit.progress.steps += 1;
        self.unit.progress.quiet_steps = 0;
        let trace = &mut self.unit.traces[self.session.trace as usize];
        trace.steps.push(Step { first_op: trace.ops.len() as u32, ..step });
        trace.ops.append(&mut self.session.ops);
        trace.kinds.extend_from_slice(&self.session.kinds[trace.kinds.len()..]);
        let end = match sequel {
            Sequel::Continue => return Some(()),
            Sequel::Call(count, exit) => End::Call(count, exit),
            Sequel::Finished => End::Finished,
        };
        self.close(end);
        self.session.next = self.after(end)?;
        Some(())
    }

    fn close(&mut self, end: End) {
        let trace = &mut self.unit.traces[self.session.trace as usize];
        trace.end = end;
        // It is kept for as long as its unit.
        trace.ops.shrink_to_fit();
        trace.steps.shrink_to_fit();
        self.session.followed = Some(usize::MAX);
    }

    /// Ends the trace that is being recorded, if there is one, before the coming instruction.
    fn end_trace(&mut self, kind: ExitKind) -> Option<ExitId> {
        self.session.followed.is_none().then_some(())?;
        // A trace without a step must not jump to itself.
        let is_empty = self.unit.traces[self.session.trace as usize].steps.is_empty();
        let exit = self.exit_here(if is_empty { ExitKind::Retry } else { kind });
        self.close(End::Exit(exit));
        Some(exit)
    }

    /// Compares the instruction with the step that is being followed. If they differ, gives the
    /// guard that is to blame, unless there is none.
    fn first_failing_guard(&self, followed: usize) -> Option<Option<ExitId>> {
        let trace = &self.unit.traces[self.session.trace as usize];
        let end =
            trace.steps.get(followed + 1).map_or(trace.ops.len(), |next| next.first_op as usize);
        let (old, new) =
            (&trace.ops[trace.steps[followed].first_op as usize..end], &self.session.ops);
        let same =
            |(a, b): &(&Op, &Op)| (a.opcode, a.descr, &a.args) == (b.opcode, b.descr, &b.args);
        let common = old.iter().zip(new).take_while(same).count();
        (common != old.len() || common != new.len()).then(|| {
            old[common..].iter().find_map(|op| match op.exit {
                ir::Exit::Resume(SnapshotId(exit)) => Some(exit),
                ir::Exit::None | ir::Exit::Edge(_) => None,
            })
        })
    }
}
