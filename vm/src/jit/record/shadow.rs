//! The frames that a trace has inlined, with symbols in their slots, and their states for exits.
//!
//! Invariant: a frame that waits for a call does not change, so all exits under that call share
//! one state of it.

use std::rc::Rc;

use moonwake_heap::{Gc, Proto};
use moonwake_ir::Operand;
use moonwake_syntax::Pc;
use moonwake_tracer::{Builder, Frame, Location, PositionId, State, Upcoming};

use super::emit::{Recorder, Symbol};
use super::{Recorded, Sequel};
use crate::jit::Engine;
use crate::jit::Jit;
use crate::jit::anchors::{Anchor, Flow};
use crate::jit::position::{Activity, Link, Position};

/// A frame that waits for a call, and the frames that it is inlined into.
pub type CallSite = (Option<PositionId>, Position);

/// A frame that the trace has inlined, or its outermost one.
pub struct Inlined {
    pub proto: Gc<Proto>,
    flow: Rc<Flow>,
    pub pc: Pc,
    pub link: Link,
    pub varargs: u32,
    /// It is not a frame of `proto`, but that of a native which is doing this.
    pub native: Option<Activity>,
    /// Its position and values while it waits for the next frame, once somebody has needed them.
    calling: Option<PositionId>,
    state: Option<State>,
}

#[derive(Default)]
pub struct Shadow {
    pub(super) frames: Vec<Inlined>,
    slots: Vec<Option<Symbol>>,
    /// Where the open values end, if there are any.
    pub(super) top: Option<u32>,
    /// The latest quotient of an integer and a positive constant, with those two.
    pub(super) quotient: Option<(Operand, [Operand; 2])>,
    /// The latest string of one byte that the trace has loaded, with that byte.
    pub(super) character: Option<[Operand; 2]>,
    /// The instruction to come is reached by a return, which may come from elsewhere too.
    pub(super) is_after_return: bool,
    /// The trace has looked up the result of a call, which the interpreter makes above so many frames.
    pub(super) skips_above: Option<usize>,
}

/// Frames and slots.
impl Shadow {
    /// Adds a frame that is about to run its first instruction.
    pub(super) fn push(
        &mut self,
        jit: &Jit,
        proto: Gc<Proto>,
        link: Link,
        varargs: u32,
    ) -> &mut Inlined {
        let (flow, native, calling, state) = (jit.flow(&proto), None, None, None);
        self.frames.push_mut(Inlined { proto, flow, pc: 0, link, varargs, native, calling, state })
    }

    pub(super) fn frame(&self) -> &Inlined {
        self.frames.last().expect("a trace has a frame")
    }

    pub(super) fn base(&self) -> u32 {
        self.frame().link.start + self.frame().varargs + 1
    }

    /// Where a slot of the innermost frame is on the interpreter's stack.
    pub(super) fn index_of_slot(&self, vm: &Engine, slot: u32) -> usize {
        (vm.frame().base + slot).wrapping_sub(self.base()) as usize
    }

    pub(super) fn set(&mut self, slot: u32, symbol: Symbol) {
        if self.slots.len() <= slot as usize {
            self.slots.resize(slot as usize + 1, None);
        }
        self.slots[slot as usize] = Some(symbol);
    }

    pub(super) fn get(&self, slot: u32) -> Option<Symbol> {
        self.slots.get(slot as usize).copied().flatten()
    }

    /// The slots of the innermost frame that hold this operand.
    pub(super) fn slots_holding(&self, operand: Operand) -> Vec<u32> {
        let holds = |slot: &u32| self.get(*slot).is_some_and(|symbol| symbol.boxed == operand);
        (self.frame().link.start..self.slots.len() as u32).filter(holds).collect()
    }

    /// The innermost frame has stopped waiting, so its values may change again.
    pub(super) fn wake_frame(&mut self) {
        if let Some(frame) = self.frames.last_mut() {
            (frame.calling, frame.state) = (None, None);
        }
    }

    /// The index of the running coroutine's root, if the trace resumed it.
    pub(super) fn coroutine_root(&self) -> Option<usize> {
        let resumes = |frame: &Inlined| matches!(frame.native, Some(Activity::Resuming(_)));
        Some(self.frames.iter().rposition(resumes)? + 1)
    }

    pub(super) fn is_at_coroutine_root(&self) -> bool {
        self.coroutine_root() == Some(self.frames.len() - 1)
    }
}

/// What the tracer asks.
impl Shadow {
    /// Forgets everything, and keeps its room for the next trace.
    pub fn clear(&mut self) {
        let Shadow { mut frames, mut slots, .. } = std::mem::take(self);
        frames.clear();
        slots.clear();
        (self.frames, self.slots) = (frames, slots);
    }

    pub fn restart<'a>(
        &mut self,
        jit: &Jit,
        frames: impl Iterator<Item = Frame<'a, Engine, Operand>>,
    ) {
        self.frames.clear();
        self.slots.clear();
        (self.quotient, self.character) = (None, None);
        self.is_after_return = false;
        for Frame { id, position, layout, values, .. } in frames {
            let (proto, pc, native, calling) = match position.activity {
                Activity::Running { proto, pc, top } => {
                    self.top = top;
                    (proto, pc, None, None)
                }
                Activity::Calling { proto, pc, .. } => (proto, pc, None, Some(id)),
                native => (self.frame().proto, 0, Some(native), Some(id)),
            };
            let frame = self.push(jit, proto, position.link, position.varargs);
            (frame.pc, frame.native, frame.calling) = (pc, native, calling);
            for (&slot, &value) in layout.slots.iter().zip(values) {
                self.set(slot, Symbol::of_input(value));
            }
        }
    }

    pub fn upcoming(&self) -> Upcoming<Gc<Proto>> {
        let frame = self.frame();
        let restarts = frame.pc == 0 && (frame.link.is_tail || self.is_at_coroutine_root());
        let is_join = frame.flow.joins[frame.pc as usize] || self.is_after_return || restarts;
        Upcoming::new(Location { function: frame.proto, pc: frame.pc }, self.frames.len(), is_join)
    }

    /// Whether the interpreter is where the recording of the unit at `anchor` expects it to be.
    pub fn is_in_step(&self, vm: &Engine, anchor: Anchor) -> bool {
        let (expected, actual) = (self.frame(), vm.frame());
        let varargs = match self.frames.len() {
            1 => Anchor::new(anchor.proto, anchor.pc, actual.varargs).varargs,
            _ => actual.varargs,
        };
        actual.pc == expected.proto.code_at(expected.pc)
            && varargs == expected.varargs
            && self.top.is_none_or(|top| vm.stack.top == self.index_of_slot(vm, top))
    }

    pub fn record(&mut self, vm: &mut Engine, trace: &mut Builder<Engine>) -> Recorded<Sequel> {
        (self.is_after_return, self.skips_above) = (false, None);
        Recorder { vm, trace, shadow: self }.record_instruction()
    }

    pub fn state(&mut self, vm: &Engine, trace: &mut Builder<Engine>) -> State {
        let (index, &Inlined { proto, pc, .. }) = (self.frames.len() - 1, self.frame());
        let activity = Activity::Running { proto, pc, top: self.top };
        let (caller, position) = self.position_of(vm, trace, index, activity);
        let position = trace.intern(vm, caller, position);
        self.state_of(vm, trace, index, position)
    }
}

/// Positions and states.
impl Shadow {
    /// The frame at `index` as it waits for a callee that starts at `callee`.
    pub(super) fn call_site(
        &mut self,
        vm: &Engine,
        trace: &mut Builder<Engine>,
        index: usize,
        callee: u32,
    ) -> CallSite {
        let Inlined { proto, pc, native, .. } = self.frames[index];
        self.position_of(
            vm,
            trace,
            index,
            native.unwrap_or(Activity::Calling { proto, pc, callee }),
        )
    }

    fn position_of(
        &mut self,
        vm: &Engine,
        trace: &mut Builder<Engine>,
        index: usize,
        activity: Activity,
    ) -> CallSite {
        let Inlined { link, varargs, .. } = self.frames[index];
        let caller = index.checked_sub(1).map(|n| self.waiting_position(vm, trace, n, link.start));
        (caller, Position { link, varargs, activity })
    }

    fn waiting_position(
        &mut self,
        vm: &Engine,
        trace: &mut Builder<Engine>,
        index: usize,
        callee: u32,
    ) -> PositionId {
        if let Some(position) = self.frames[index].calling {
            return position;
        }
        let (caller, position) = self.call_site(vm, trace, index, callee);
        *self.frames[index].calling.insert(trace.intern(vm, caller, position))
    }

    fn state_of(
        &mut self,
        vm: &Engine,
        trace: &mut Builder<Engine>,
        index: usize,
        position: PositionId,
    ) -> State {
        let caller = self.waiting_state(vm, trace, index, self.frames[index].link.start);
        trace.state(caller, position, |slot| self.get(slot).unwrap_or(Symbol::NIL).boxed)
    }

    /// The state of the first `count` frames, which wait for a callee that starts at `callee`.
    pub(super) fn waiting_state(
        &mut self,
        vm: &Engine,
        trace: &mut Builder<Engine>,
        count: usize,
        callee: u32,
    ) -> Option<State> {
        let index = count.checked_sub(1)?;
        if self.frames[index].state.is_none() {
            let position = self.waiting_position(vm, trace, index, callee);
            self.frames[index].state = Some(self.state_of(vm, trace, index, position));
        }
        self.frames[index].state.clone()
    }
}
