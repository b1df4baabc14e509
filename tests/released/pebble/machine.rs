//! Pebble's interpreter, which is also its recorder, and its JIT policy.
//!
//! Invariant: an instruction emits all its guards before it changes the stack. So a snapshot is
//! just the stack, and a failing guard has the interpreter run that instruction again.

use std::collections::HashMap;
use std::error::Error;

use moonwake_backend::{Code, Compiler, Resumed, Settings, run, take_exit};
use moonwake_ir::*;
use moonwake_optimizer::{Options, optimize};

use crate::heap::{self, HALVES, Heap, INT, PAIR, PAIR_TYPE, PRINT};
use crate::syntax::{Instruction, Program};

/// How often a loop starts, or a guard fails, before it is recorded.
const HOT: u32 = 20;

/// A value, and while recording the operand that stands for it.
#[derive(Clone, Copy)]
struct Value(Slot, Operand);

/// A compiled loop, and the raw graph that later bridges are added to.
pub struct Unit {
    raw: Graph,
    pub optimized: Graph,
    code: Code,
}

pub struct Machine<'a> {
    pub heap: Heap<'a>,
    /// By the position of their `Loop` instruction.
    pub units: HashMap<usize, Unit>,
    stack: Vec<Value>,
    pc: usize,
    compiler: Option<Compiler>,
    /// For each loop, and for each exit of its code.
    counters: HashMap<(usize, Option<u32>), u32>,
    /// The loop being recorded, and the graph whose last block is growing.
    recording: Option<(usize, Graph)>,
    resumed: Resumed,
}

impl<'a> Machine<'a> {
    /// Without a compiler it only interprets.
    pub fn new(heap: Heap<'a>, compiler: Option<Compiler>) -> Self {
        let (units, stack, counters, resumed) = Default::default();
        Machine { heap, units, stack, pc: 0, compiler, counters, recording: None, resumed }
    }

    pub fn run(&mut self, program: &Program) -> Result<(), Box<dyn Error>> {
        self.stack = vec![Value(Slot::default(), Operand::NULL); program.variables.len()];
        while let Some(&instruction) = program.code.get(self.pc) {
            self.pc = self.step(instruction)?;
        }
        self.heap.output_error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Executes an instruction, records it if a trace is open, and gives the next position.
    fn step(&mut self, instruction: Instruction) -> Result<usize, Box<dyn Error>> {
        let (top, mut next) = (self.stack.len(), self.pc + 1);
        let (popped, pushed) = match instruction {
            Instruction::Loop => return self.start_iteration(),
            Instruction::Jump(target) => return Ok(target),
            Instruction::Int(value) => {
                let constant = Const::Dyn(INT, value as u64);
                (0, Some(Value(constant.to_slot(), constant.into())))
            }
            Instruction::Get(variable) => (0, Some(self.stack[variable])),
            Instruction::Set(variable) => {
                self.stack[variable] = self.stack[top - 1];
                (1, None)
            }
            Instruction::Arithmetic(opcode) => {
                let ((a, x), (b, y)) = (self.unbox(top - 2, INT)?, self.unbox(top - 1, INT)?);
                let bits = opcode.apply(&[a, b]).ok_or("not arithmetic")?.to_slot().bits;
                let result = self.define(Kind::Int, opcode, &[x, y], Descr::None);
                let boxed = self.define(Kind::Dyn, Opcode::Box, &[result], Descr::Tag(INT));
                (2, Some(Value(Slot { tag: INT.0, bits }, boxed)))
            }
            Instruction::Pair => {
                let halves = [self.stack[top - 2], self.stack[top - 1]];
                let pair = self.define(Kind::Ref, Opcode::New, &[], Descr::Type(PAIR_TYPE));
                for (half, field) in halves.into_iter().zip(HALVES) {
                    let descr = Descr::Field(field);
                    self.push(Op { descr, ..Op::new(Opcode::SetField, &[pair, half.1]) });
                }
                let boxed = self.define(Kind::Dyn, Opcode::Box, &[pair], Descr::Tag(PAIR));
                (2, Some(Value(self.heap.pair(halves.map(|half| half.0)), boxed)))
            }
            Instruction::Half(side) => {
                let (_, pair) = self.unbox(top - 1, PAIR)?;
                let half = self.heap.halves(self.stack[top - 1].0).unwrap_or_default()[side];
                let field = Descr::Field(HALVES[side]);
                (1, Some(Value(half, self.define(Kind::Dyn, Opcode::GetField, &[pair], field))))
            }
            Instruction::Print => {
                let Value(slot, operand) = self.stack[top - 1];
                self.heap.print(slot);
                self.push(Op {
                    descr: Descr::Function(PRINT),
                    ..Op::new(Opcode::Call, &[operand])
                });
                (1, None)
            }
            Instruction::JumpIfZero(target) => {
                let (value, operand) = self.unbox(top - 1, INT)?;
                let mut guard = Opcode::GuardTrue;
                if value == Const::Int(0) {
                    (guard, next) = (Opcode::GuardFalse, target);
                }
                self.guard(guard, &[operand], Descr::None);
                (1, None)
            }
        };
        self.stack.truncate(top - popped);
        self.stack.extend(pushed);
        Ok(next)
    }

    /// The payload of a value on the stack, which the trace assumes will always have `tag`.
    fn unbox(&mut self, index: usize, tag: Tag) -> Result<(Const, Operand), String> {
        let Value(slot, boxed) = self.stack[index];
        let (kind, name) =
            if tag == INT { (Kind::Int, "an integer") } else { (Kind::Ref, "a pair") };
        if slot.tag != tag.0 {
            return Err(format!("expected {name}"));
        }
        self.guard(Opcode::GuardTag, &[boxed], Descr::Tag(tag));
        let payload = self.define(kind, Opcode::Unbox, &[boxed], Descr::Tag(tag));
        Ok((Const::from_slot(kind, slot), payload))
    }

    fn push(&mut self, op: Op) {
        if let Some(block) = self.recording.as_mut().and_then(|open| open.1.blocks.last_mut()) {
            block.ops.push(op);
        }
    }

    fn define(&mut self, kind: Kind, opcode: Opcode, args: &[Operand], descr: Descr) -> Operand {
        let Some((_, graph)) = &mut self.recording else { return Operand::NULL };
        let result = graph.add_var(kind);
        self.push(Op { result: Some(result), descr, ..Op::new(opcode, args) });
        result.into()
    }

    /// Emits a guard or `leave`. A guard's exit is named by the number of its snapshot.
    fn guard(&mut self, opcode: Opcode, args: &[Operand], descr: Descr) {
        let Some((_, graph)) = &mut self.recording else { return };
        let values = self.stack.iter().map(|value| Saved::Value(value.1)).collect();
        let frame = graph.add_frame(Frame { parent: None, position: self.pc as u32, values });
        let exit = (opcode != Opcode::Leave).then_some(graph.snapshots.len() as u32);
        let snapshot = graph.add_snapshot(Snapshot { exit, frame, pending: Vec::new() });
        self.push(Op { descr, exit: Exit::Resume(snapshot), ..Op::new(opcode, args) });
    }

    fn becomes_hot(&mut self, exit: Option<u32>) -> bool {
        let count = self.counters.entry((self.pc, exit)).or_default();
        *count = count.saturating_add(1);
        *count == HOT
    }

    fn start_iteration(&mut self) -> Result<usize, Box<dyn Error>> {
        self.finish_trace();
        if let Some(unit) = self.units.get(&self.pc) {
            return self.enter(unit.code.entry());
        }
        if self.compiler.is_some() && self.becomes_hot(None) {
            let mut graph = Graph::new(heap::descriptors());
            let params: Vec<_> = self.stack.iter().map(|_| graph.add_var(Kind::Dyn)).collect();
            self.stack.iter_mut().zip(&params).for_each(|(value, &param)| value.1 = param.into());
            graph.add_block(Block { params, ops: Vec::new() });
            self.recording = Some((self.pc, graph));
        }
        Ok(self.pc + 1)
    }

    /// Ends the open trace, which has come back to its own loop or has met another, and compiles.
    fn finish_trace(&mut self) {
        let Some((header, _)) = self.recording else { return };
        if header == self.pc {
            let edge = Edge { target: BlockId(0), args: self.stack.iter().map(|v| v.1).collect() };
            self.push(Op { exit: Exit::Edge(Box::new(edge)), ..Op::new(Opcode::Jump, &[]) });
        } else {
            self.guard(Opcode::Leave, &[], Descr::None);
        }
        // Past a limit of the optimizer, the backend or the host, the loop stays as it was.
        if let (Some((_, raw)), Some(compiler)) = (self.recording.take(), &mut self.compiler)
            && let Ok(optimized) = optimize(&raw, &Options::default())
            && let Ok(code) = compiler.compile(&optimized, Settings::default())
        {
            self.units.insert(header, Unit { raw, optimized, code });
        }
    }

    /// Runs the current loop's code until it leaves, and starts a bridge if that exit is hot.
    fn enter(&mut self, entry: usize) -> Result<usize, Box<dyn Error>> {
        let inputs: Vec<_> = self.stack.iter().map(|value| value.0).collect();
        // SAFETY: the code is alive and was recorded for this stack, `descriptors` tells the truth,
        // and the context is the start of the heap that the runtime's functions expect.
        unsafe {
            run(self.heap.context(), entry, inputs.as_ptr(), 0);
            take_exit(self.heap.context(), &mut self.resumed);
        }
        let frame = self.resumed.frames().next().ok_or("the code left no frame")?;
        self.stack.clear();
        self.stack.extend(frame.values.iter().map(|&slot| Value(slot, Operand::NULL)));
        let position = frame.position as usize;
        if let Some(exit) = self.resumed.exit().filter(|&exit| self.becomes_hot(Some(exit))) {
            self.start_bridge(SnapshotId(exit));
        }
        Ok(position)
    }

    /// Sends a guard to a new block, and goes on recording there from the state of its snapshot.
    fn start_bridge(&mut self, snapshot: SnapshotId) {
        let mut graph = self.units[&self.pc].raw.clone();
        let saved = graph[graph[snapshot].frame].values.iter().filter_map(|v| v.as_operand());
        self.stack.iter_mut().zip(saved).for_each(|(value, operand)| value.1 = operand);
        let edge = Edge { target: graph.add_block(Block::default()), args: Vec::new() };
        let mut ops = graph.blocks.iter_mut().flat_map(|block| &mut block.ops);
        if let Some(guard) = ops.find(|op| op.exit == Exit::Resume(snapshot)) {
            guard.exit = Exit::Edge(Box::new(edge));
            self.recording = Some((self.pc, graph));
        }
    }
}
