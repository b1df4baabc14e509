//! What the tracer needs to know about Pebble: its positions, its instructions and its frames.
//!
//! Invariant: an instruction makes all the guards that retry it before it changes the shadow.

use moonwake_backend::{Context, Runtime};
use moonwake_ir::{Const, Descrs, Kind, Operand, Slot, Tag};
use moonwake_tracer::{
    self as tracer, Assumption, Builder, Check, ExitKind, File, Guest, Location, Sequel, Sources,
    State, Tracer, Untraceable, Upcoming,
};

use crate::heap::{self, HALVES, INT, PAIR, PAIR_TYPE, PRINT};
use crate::machine::{Frame, Machine};
use crate::syntax::Instruction;

/// A call under this many frames is left to the interpreter, which enters the callee's own unit.
pub const DEEPEST_INLINING: usize = 4;

/// A frame, and where its values end. Both count from the start of the unit's outermost frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    pub frame: Frame,
    pub end: usize,
}

// SAFETY: the context is in a box that outlives the tracer, `heap::descriptors` tells the truth,
// every payload is used under a guard of its tag, and no pair is freed while the program runs.
unsafe impl Guest for Machine<'_> {
    /// All of a program is one list of instructions.
    type Function = ();
    type Position = Position;
    type Layout = Vec<u32>;
    /// There is no collector to tell of constants.
    type Constant = ();
    type Notes = ();
    /// Where the unit's outermost frame starts on the stack.
    type Rebuilding = usize;

    const RUNTIME: Runtime = heap::RUNTIME;

    fn tracer(&mut self) -> &mut Tracer<Self> {
        &mut self.tracer
    }

    fn context(&mut self) -> *mut Context {
        self.heap.context()
    }

    fn descriptors() -> Descrs {
        heap::descriptors()
    }

    fn layout(&self, position: &Position) -> Vec<u32> {
        (position.frame.base as u32..position.end as u32).collect()
    }

    fn location(position: &Position) -> Option<Location<()>> {
        Some(Location { function: (), pc: position.frame.pc })
    }

    fn is_past_loop(&self, anchor: &Position, pc: u32) -> bool {
        matches!(self.program.code[anchor.frame.pc as usize], Instruction::Loop(end) if pc >= end)
    }

    fn set_shadow<'a>(&mut self, frames: impl Iterator<Item = tracer::Frame<'a, Self, Operand>>)
    where
        Self: 'a,
    {
        (self.shadow.frames, self.shadow.values) = (Vec::new(), Vec::new());
        for frame in frames {
            self.shadow.frames.push(frame.position.frame);
            self.shadow.values.extend(frame.values);
        }
    }

    fn upcoming(&self) -> Upcoming<()> {
        let (pc, depth) = (self.shadow.frame().pc, self.shadow.frames.len());
        Upcoming::new(Location { function: (), pc }, depth, self.program.is_target(pc))
    }

    fn state(&mut self, trace: &mut Builder<Self>) -> State {
        let (frames, values) = (&self.shadow.frames, &self.shadow.values);
        let mut state = None;
        for (index, &frame) in frames.iter().enumerate() {
            let end = frames.get(index + 1).map_or(values.len(), |callee| callee.base);
            let id =
                trace.intern(self, state.as_ref().map(State::position), Position { frame, end });
            state = Some(trace.state(state, id, |slot| values[slot as usize]));
        }
        state.expect("there is a frame")
    }

    fn record(&mut self, trace: &mut Builder<Self>) -> Result<Sequel, Untraceable> {
        let pc = self.shadow.frame().pc;
        let instruction = self.program.code[pc as usize];
        if let Instruction::Loop(_) | Instruction::Enter(_) = instruction {
            let exit = trace.exit(ExitKind::Poll, |trace| self.state(trace));
            trace.guard(Check::NoInterrupt, exit);
        }
        match instruction {
            Instruction::Int(value) => {
                self.shadow.next(0, Some(Const::Dyn(INT, value as u64).into()))
            }
            Instruction::Get(variable) => self.shadow.get(variable),
            Instruction::Set(variable) => self.shadow.set(variable),
            Instruction::GetGlobal(global) => {
                trace.assume(Assumption(global as u64));
                self.shadow.next(0, Some(Const::from_slot(Kind::Dyn, self.globals[global]).into()));
            }
            Instruction::Arithmetic(opcode) => {
                let args = [self.payload(trace, 1, INT)?, self.payload(trace, 0, INT)?];
                let result = trace.compute(opcode, &args);
                self.shadow.next(2, Some(trace.boxed(INT, result)));
            }
            Instruction::Pair => {
                let pair = trace.allocate(PAIR_TYPE);
                trace.store(pair, HALVES[0], self.shadow.peek(1));
                trace.store(pair, HALVES[1], self.shadow.peek(0));
                self.shadow.next(2, Some(trace.boxed(PAIR, pair)));
            }
            Instruction::Half(side) => {
                let pair = self.payload(trace, 0, PAIR)?;
                self.shadow.next(1, Some(trace.load(pair, HALVES[side])));
            }
            Instruction::Print => {
                trace.call(PRINT, Kind::Dyn, &[self.shadow.peek(0)]);
                self.shadow.next(1, None);
            }
            Instruction::Position => {
                let (payload, value) = (self.payload(trace, 0, INT)?, self.shadow.peek(0));
                let exit = trace.exit_before(ExitKind::Retry, |trace| self.state(trace));
                let bits = self.stack.peek(0).bits;
                trace.guard(Check::Value(payload, Operand::int(bits as i64)), exit);
                let (green, base) = (Const::Dyn(INT, bits), self.shadow.frame().base);
                let copies = self.shadow.values[base..].iter_mut().filter(|slot| **slot == value);
                copies.for_each(|slot| *slot = green.into());
                self.shadow.next(1, None);
                trace.position(&[green], self.shadow.frames.len());
            }
            Instruction::Jump(target) => self.shadow.go_to(target),
            Instruction::JumpIfZero(target) => {
                let (condition, truth) =
                    (self.payload(trace, 0, INT)?, self.stack.peek(0).bits != 0);
                let (taken, other) = if truth { (pc + 1, target) } else { (target, pc + 1) };
                self.shadow.next(1, None);
                self.shadow.go_to(other);
                let exit = trace.exit(ExitKind::Jump, |trace| self.state(trace));
                trace.guard(Check::Truth(condition, truth), exit);
                self.shadow.go_to(taken);
            }
            Instruction::Loop(_) => self.shadow.next(0, None),
            Instruction::Call { entry, args } if self.shadow.frames.len() < DEEPEST_INLINING => {
                self.shadow.call(entry, args);
            }
            Instruction::Enter(variables) => {
                self.shadow.enter(variables, Const::zero(Kind::Dyn).into());
            }
            Instruction::Return if self.shadow.frames.len() == 1 => {
                return Ok(trace.finish(&[self.shadow.peek(0)]));
            }
            Instruction::Return => self.shadow.give(self.shadow.peek(0)),
            // Only the interpreter sets a global, since that may discard the running code.
            Instruction::SetGlobal(_) | Instruction::Call { .. } | Instruction::Halt => {
                return Err(Untraceable);
            }
        }
        Ok(Sequel::Continue)
    }

    fn rebuild(&mut self, start: &mut usize, frame: tracer::Frame<Self, Slot>) {
        let Frame { pc, base } = frame.position.frame;
        self.stack.frames.push(Frame { pc, base: *start + base });
        self.stack.values.extend(frame.values);
    }

    fn line(&self, at: Location<()>) -> u32 {
        self.program.lines[at.pc as usize]
    }

    fn file(&self, (): (), sources: &mut Sources) -> Option<usize> {
        let read = || File::new(self.program.name.as_bytes(), self.program.source.as_bytes());
        Some(sources.file(0, read))
    }

    fn interpreting(&self) -> Option<Location<()>> {
        Some(Location { function: (), pc: self.stack.frame().pc })
    }

    fn dump(&mut self, text: &str) {
        // A closed standard error is no reason to stop the program.
        let _ = self.dumps.write_all(text.as_bytes());
    }
}

impl Machine<'_> {
    /// The payload of the value `depth` below the top, under a guard that it has `tag`. If it has
    /// another now, the interpreter is about to report that.
    fn payload(
        &mut self,
        trace: &mut Builder<Self>,
        depth: usize,
        tag: Tag,
    ) -> Result<Operand, Untraceable> {
        let value = self.shadow.peek(depth);
        if self.stack.peek(depth).tag != tag.0 {
            return Err(Untraceable);
        }
        let exit = trace.exit_before(ExitKind::Retry, |trace| self.state(trace));
        trace.guard(Check::Tag(value, tag), exit);
        Ok(trace.unbox(tag, value))
    }
}
