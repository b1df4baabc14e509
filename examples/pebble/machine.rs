//! Pebble's interpreter. The lines that name the tracer are all that its JIT adds here.

use std::error::Error;
use std::io::Write;

use moonwake_ir::{Const, Kind, Slot};
use moonwake_tracer::{Assumption, JitOptions, Setback, Tracer, UnitKind};

use crate::heap::{Heap, INT};
use crate::jit::{DEEPEST_INLINING, Position};
use crate::syntax::{Instruction, Program};

const MOST_FRAMES: usize = 10_000;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The instruction to run next, or the call that it waits for.
    pub pc: u32,
    /// Where its variables start on the stack.
    pub base: usize,
}

/// The frames and their values. The interpreter's are real, and those of the JIT's shadow are not.
pub struct Stack<V> {
    pub frames: Vec<Frame>,
    pub values: Vec<V>,
}

pub struct Machine<'a> {
    /// Before the heap, so that it is dropped first.
    pub tracer: Tracer<Machine<'a>>,
    pub heap: Box<Heap<'a>>,
    pub program: Program,
    pub globals: Vec<Slot>,
    pub stack: Stack<Slot>,
    pub shadow: Stack<moonwake_ir::Operand>,
    pub dumps: &'a mut dyn Write,
}

/// Control and variables work alike on real values and on operands.
impl<V: Copy> Stack<V> {
    pub fn frame(&self) -> Frame {
        self.frames[self.frames.len() - 1]
    }

    pub fn go_to(&mut self, pc: u32) {
        self.frames.last_mut().expect("there is a frame").pc = pc;
    }

    /// The value that is `depth` below the top.
    pub fn peek(&self, depth: usize) -> V {
        self.values[self.values.len() - 1 - depth]
    }

    /// Ends an instruction that takes `popped` values.
    pub fn next(&mut self, popped: usize, pushed: Option<V>) {
        self.values.truncate(self.values.len() - popped);
        self.values.extend(pushed);
        self.go_to(self.frame().pc + 1);
    }

    pub fn get(&mut self, variable: usize) {
        self.next(0, Some(self.values[self.frame().base + variable]));
    }

    pub fn set(&mut self, variable: usize) {
        let index = self.frame().base + variable;
        self.values[index] = self.peek(0);
        self.next(1, None);
    }

    pub fn call(&mut self, entry: u32, args: usize) {
        self.frames.push(Frame { pc: entry, base: self.values.len() - args });
    }

    pub fn enter(&mut self, variables: usize, nil: V) {
        self.values.resize(self.frame().base + variables, nil);
        self.next(0, None);
    }

    pub fn give(&mut self, result: V) {
        self.values.truncate(self.frame().base);
        self.frames.pop();
        self.next(0, Some(result));
    }
}

fn int(value: Slot) -> Result<Const, &'static str> {
    (value.tag == INT.0).then(|| Const::from_slot(Kind::Int, value)).ok_or("expected an integer")
}

impl<'a> Machine<'a> {
    pub fn new(
        program: Program,
        options: JitOptions,
        output: &'a mut dyn Write,
        dumps: &'a mut dyn Write,
    ) -> Self {
        Machine {
            tracer: Tracer::new(options),
            heap: Box::new(Heap::new(output)),
            globals: vec![Slot::default(); program.globals.len()],
            program,
            stack: Stack { frames: vec![Frame::default()], values: Vec::new() },
            shadow: Stack { frames: Vec::new(), values: Vec::new() },
            dumps,
        }
    }

    pub fn run(&mut self) -> Result<(), Box<dyn Error>> {
        loop {
            let instruction = self.program.code[self.stack.frame().pc as usize];
            match instruction {
                Instruction::Halt => break,
                Instruction::Loop(_) if self.run_compiled(UnitKind::Loop) => continue,
                Instruction::Enter(_) if self.run_compiled(UnitKind::Function) => continue,
                _ => Tracer::record(self),
            }
            self.step(instruction)?;
        }
        self.heap.output_error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Runs the code for the anchor that the innermost frame is at, and tells whether there is any.
    fn run_compiled(&mut self, kind: UnitKind) -> bool {
        // Inlined calls do not count frames, so only the interpreter comes near their limit.
        if self.stack.frames.len() + DEEPEST_INLINING > MOST_FRAMES {
            return false;
        }
        let Frame { pc, mut base } = self.stack.frame();
        let anchor = Position { frame: Frame { pc, base: 0 }, end: self.stack.values.len() - base };
        let Some(entry) = Tracer::reach(self, anchor, kind) else { return false };
        let slots = self.stack.values[base..].as_ptr();
        // SAFETY: the entry is for this frame, and `print` touches neither the stack nor the tracer.
        if unsafe { Tracer::run(self, entry, slots, 0) }.is_some() {
            self.stack.give(self.heap.result());
            return true;
        }
        self.stack.frames.pop();
        self.stack.values.truncate(base);
        // SAFETY: the code has just left.
        let departure = unsafe { Tracer::resume(self, &mut base) };
        Tracer::left(self, departure, true);
        true
    }

    fn step(&mut self, instruction: Instruction) -> Result<(), &'static str> {
        let stack = &mut self.stack;
        match instruction {
            Instruction::Int(value) => stack.next(0, Some(Slot { tag: INT.0, bits: value as u64 })),
            Instruction::Get(variable) => stack.get(variable),
            Instruction::Set(variable) => stack.set(variable),
            Instruction::GetGlobal(global) => stack.next(0, Some(self.globals[global])),
            Instruction::SetGlobal(global) => {
                self.globals[global] = stack.peek(0);
                stack.next(1, None);
                let why = Setback::Assigned(self.program.globals[global].clone());
                Tracer::invalidate(self, Assumption(global as u64), why);
            }
            Instruction::Arithmetic(opcode) => {
                let result = opcode.apply(&[int(stack.peek(1))?, int(stack.peek(0))?]);
                let bits = result.ok_or("not arithmetic")?.to_slot().bits;
                stack.next(2, Some(Slot { tag: INT.0, bits }));
            }
            Instruction::Pair => {
                stack.next(2, Some(self.heap.pair([stack.peek(1), stack.peek(0)])))
            }
            Instruction::Half(side) => {
                let halves = self.heap.halves(stack.peek(0)).ok_or("expected a pair")?;
                stack.next(1, Some(halves[side]));
            }
            Instruction::Print => {
                self.heap.print(stack.peek(0));
                stack.next(1, None);
            }
            Instruction::Position => stack.next(1, None),
            Instruction::Jump(target) => stack.go_to(target),
            Instruction::JumpIfZero(target) => {
                let is_zero = int(stack.peek(0))? == Const::Int(0);
                stack.next(1, None);
                if is_zero {
                    stack.go_to(target);
                }
            }
            Instruction::Call { .. } if stack.frames.len() == MOST_FRAMES => {
                return Err("calls nest too deeply");
            }
            Instruction::Call { entry, args } => stack.call(entry, args),
            Instruction::Enter(variables) => stack.enter(variables, Slot::default()),
            Instruction::Return => stack.give(stack.peek(0)),
            Instruction::Loop(_) | Instruction::Halt => stack.next(0, None),
        }
        Ok(())
    }
}
