//! Orders the blocks, finds how long each value lives, and which values need no place.
//!
//! Invariant: a block comes after all that dominate it. So a value is live only between its
//! definition and the end of its interval, which includes every loop that it lives through.

use cranelift_codegen::ir::types::{F64, I8, I32, I64};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};
use cranelift_codegen::isa::CallConv;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::blocks::{block_order, successors};

/// How a value comes to be there for those that use it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Nothing uses it.
    #[default]
    Dead,
    /// It is computed once, and kept in a place.
    Kept,
    /// It has these bits, and each use makes them.
    Constant(u64),
    /// It is this far above the stack pointer.
    Address(i32),
    /// It is this narrower value. Those are kept zero-extended.
    Same(Value),
    /// Each use computes it, as part of an address or a comparison.
    Folded,
}

/// What is known of a value. Positions count blocks and instructions in order.
#[derive(Clone, Copy, Default)]
pub struct Life {
    pub form: Form,
    pub start: u32,
    pub end: u32,
    uses: u32,
    /// How many of those are as the address of an access.
    accesses: u32,
    /// How many instructions outside cold blocks define or use it.
    pub weight: u32,
    /// A value whose register would save a move.
    pub partner: Option<Value>,
}

/// A call that overwrites registers.
pub struct Call {
    pub inst: Inst,
    pub position: u32,
    pub convention: CallConv,
}

pub struct Survey {
    pub order: Vec<Block>,
    /// The position of each of those blocks, and then that of the end.
    pub starts: Vec<u32>,
    /// Each use of a value with its position, if they were asked for.
    pub uses: Vec<(Value, u32)>,
    lists_uses: bool,
    lives: Vec<Life>,
    /// The kept values, in the order of their definitions.
    pub kept: Vec<Value>,
    pub calls: Vec<Call>,
    call_numbers: FxHashMap<Inst, usize>,
    /// Where the explicit slots end.
    pub frame_size: i32,
}

/// The start of a frame, where two registers are saved around a call that preserves the others.
pub const SAVE_AREA: i32 = 16;

pub fn convention_of(function: &Function, call: Inst) -> CallConv {
    let signature = function.dfg.call_signature(call).expect("a call has a signature");
    function.dfg.signatures[signature].call_conv
}

fn address_of(inst: &InstructionData) -> Option<Value> {
    match *inst {
        InstructionData::Load { arg: address, .. }
        | InstructionData::Store { args: [_, address], .. } => Some(address),
        _ => None,
    }
}

fn has_effect(opcode: Opcode) -> bool {
    opcode.can_store() || opcode.is_call() || opcode.is_terminator()
}

impl Survey {
    pub fn new(function: &Function, lists_uses: bool) -> Option<Survey> {
        let lives = vec![Life::default(); function.dfg.num_values()];
        let (kept, calls, order) = (Vec::new(), Vec::new(), block_order(function));
        let mut survey = Survey {
            order,
            starts: Vec::new(),
            uses: Vec::new(),
            lists_uses,
            lives,
            kept,
            calls,
            call_numbers: FxHashMap::default(),
            frame_size: SAVE_AREA,
        };
        survey.count_uses(function)?;
        survey.measure(function)?;
        Some(survey)
    }

    #[inline]
    pub fn life(&self, value: Value) -> &Life {
        &self.lives[value.as_u32() as usize]
    }

    #[inline]
    fn life_mut(&mut self, value: Value) -> &mut Life {
        &mut self.lives[value.as_u32() as usize]
    }

    /// The position after the last.
    pub fn end(&self) -> u32 {
        self.starts[self.order.len()]
    }

    /// The index of a call in `calls`.
    pub fn call_number(&self, call: Inst) -> Option<usize> {
        self.call_numbers.get(&call).copied()
    }

    /// The value that holds the bits of this one.
    #[inline]
    pub fn source(&self, mut value: Value) -> Value {
        while let Form::Same(narrower) = self.life(value).form {
            value = narrower;
        }
        value
    }

    /// Whether an instruction has code of its own.
    #[inline]
    pub fn is_emitted(&self, function: &Function, inst: Inst) -> bool {
        let is_kept = |&result: &Value| self.life(result).form == Form::Kept;
        function.dfg.inst_results(inst).iter().any(is_kept)
            || has_effect(function.dfg.insts[inst].opcode())
    }

    /// Walks backwards, so that it knows whether a result is used before it counts the arguments.
    fn count_uses(&mut self, function: &Function) -> Option<()> {
        let dfg = &function.dfg;
        let mut offsets = SmallVec::<[i32; 2]>::new();
        for slot in function.sized_stack_slots.values() {
            offsets.push(self.frame_size);
            let size = i32::try_from(slot.size.next_multiple_of(16)).ok()?;
            self.frame_size = self.frame_size.checked_add(size)?;
        }
        for index in (0..self.order.len()).rev() {
            let block = self.order[index];
            for inst in function.layout.block_insts(block).rev() {
                let results = dfg.inst_results(inst);
                let uses = results.first().map_or(0, |&result| self.life(result).uses);
                let form = match dfg.insts[inst] {
                    InstructionData::UnaryImm { imm, .. } => Form::Constant(imm.bits() as u64),
                    InstructionData::UnaryIeee64 { imm, .. } => Form::Constant(imm.bits()),
                    InstructionData::StackAddr {
                        opcode: Opcode::StackAddr,
                        stack_slot,
                        offset,
                    } => Form::Address(offsets[stack_slot.as_u32() as usize] + i32::from(offset)),
                    InstructionData::Unary { opcode: Opcode::Uextend, arg } => {
                        self.life_mut(arg).uses += uses;
                        Form::Same(arg)
                    }
                    _ => {
                        results.iter().try_for_each(|&result| self.keep(function, result))?;
                        if self.is_emitted(function, inst) {
                            dfg.inst_values(inst).for_each(|arg| self.life_mut(arg).uses += 1);
                            address_of(&dfg.insts[inst])
                                .inspect(|&at| self.life_mut(at).accesses += 1);
                        }
                        continue;
                    }
                };
                self.life_mut(results[0]).form = form;
            }
            dfg.block_params(block).iter().try_for_each(|&param| self.keep(function, param))?;
        }
        Some(())
    }

    fn keep(&mut self, function: &Function, value: Value) -> Option<()> {
        let life = self.life_mut(value);
        life.form = if life.uses > 0 { Form::Kept } else { Form::Dead };
        matches!(function.dfg.value_type(value), I8 | I32 | I64 | F64).then_some(())
    }

    fn measure(&mut self, function: &Function) -> Option<()> {
        let dfg = &function.dfg;
        let (mut starts, mut back_edges) = (vec![0; dfg.num_blocks()], Vec::new());
        let mut here = Here::default();
        for index in 0..self.order.len() {
            let block = self.order[index];
            let position = here.position + 1;
            let weight = (!function.layout.is_cold(block)).into();
            here = Here { position, block_start: position, latest_effect: position, weight };
            starts[block.as_u32() as usize] = position;
            self.starts.push(position);
            dfg.block_params(block).iter().for_each(|&param| self.define(param, here, None));
            for inst in function.layout.block_insts(block) {
                if !self.is_emitted(function, inst) {
                    continue;
                }
                here.position += 1;
                self.fold_into(function, inst, here);
                for arg in dfg.inst_values(inst) {
                    // An alias has no definition of its own.
                    (self.life(arg).form != Form::Dead).then_some(())?;
                    self.read(function, arg, here);
                }
                let first = dfg.inst_args(inst).first().map(|&arg| self.source(arg));
                dfg.inst_results(inst).iter().for_each(|&result| self.define(result, here, first));
                self.note_control(function, inst, here);
                if has_effect(dfg.insts[inst].opcode()) {
                    here.latest_effect = here.position;
                }
            }
            let targets = successors(function, block).into_iter();
            let earlier = targets.map(|to| starts[to.as_u32() as usize]).filter(|&to| to > 0);
            back_edges.extend(earlier.map(|start| (start, here.position)));
        }
        self.starts.push(here.position + 1);
        self.extend_over_loops(back_edges);
        Some(())
    }

    fn define(&mut self, value: Value, here: Here, partner: Option<Value>) {
        let life = self.life_mut(value);
        if life.form == Form::Kept {
            (life.start, life.end, life.weight) = (here.position, here.position, here.weight);
            life.partner = life.partner.or(partner);
            self.kept.push(value);
        }
    }

    fn read(&mut self, function: &Function, value: Value, here: Here) {
        let value = self.source(value);
        let life = self.life_mut(value);
        match (life.form, function.dfg.value_def(value).inst()) {
            (Form::Folded, Some(inst)) => {
                // Its definition has weighed them already.
                let here = Here { weight: 0, ..here };
                function.dfg.inst_args(inst).iter().for_each(|&arg| self.read(function, arg, here));
            }
            _ => {
                (life.end, life.weight) = (here.position, life.weight + here.weight);
                self.uses.extend(self.lists_uses.then_some((value, here.position)));
            }
        }
    }

    /// Notes a call, or makes partners of a jump's arguments and its target's parameters.
    fn note_control(&mut self, function: &Function, inst: Inst, here: Here) {
        let dfg = &function.dfg;
        match dfg.insts[inst] {
            InstructionData::CallIndirect { .. } | InstructionData::Call { .. } => {
                let convention = convention_of(function, inst);
                if convention != CallConv::PreserveAll {
                    self.call_numbers.insert(inst, self.calls.len());
                    self.calls.push(Call { inst, position: here.position, convention });
                }
            }
            InstructionData::Jump { destination, .. } => {
                let params = dfg.block_params(destination.block(&dfg.value_lists));
                for (&param, arg) in params.iter().zip(dfg.inst_values(inst)) {
                    let arg = self.source(arg);
                    if self.life(param).start > 0 {
                        self.life_mut(arg).partner = Some(param);
                    } else if self.life(arg).form == Form::Kept {
                        self.life_mut(param).partner.get_or_insert(arg);
                    }
                }
            }
            _ => {}
        }
    }

    /// Decides which of an instruction's arguments it computes itself.
    fn fold_into(&mut self, function: &Function, inst: Inst, here: Here) {
        let args = function.dfg.inst_args(inst);
        match function.dfg.insts[inst] {
            InstructionData::Load { arg: address, .. }
            | InstructionData::Store { args: [_, address], .. } => {
                // The sum has folded its own shift.
                self.fold(function, address, here, &[Opcode::Iadd]);
            }
            InstructionData::Binary { opcode: Opcode::Iadd, args: [_, index] } => {
                let shift = function.dfg.value_def(index).inst();
                let by = shift.and_then(|shift| function.dfg.inst_args(shift).get(1).copied());
                if by.is_some_and(|by| matches!(self.life(by).form, Form::Constant(..=4))) {
                    self.fold(function, index, here, &[Opcode::Ishl]);
                }
            }
            InstructionData::Brif { .. }
            | InstructionData::Ternary { opcode: Opcode::Select, .. } => {
                if let Some([left, right]) = self.fold(function, args[0], here, &[Opcode::Icmp]) {
                    if self.life(right).form == Form::Constant(0)
                        && function.dfg.value_type(left) == I64
                    {
                        self.fold(function, left, here, &[Opcode::Band]);
                    }
                    if self.life(left).start > here.latest_effect {
                        // A longer constant would make the processor slow to decode a 16-bit test.
                        let is_small = matches!(self.life(right).form, Form::Constant(..=127));
                        let loads = [Opcode::Load, Opcode::Uload16];
                        self.fold(function, left, here, &loads[..=usize::from(is_small)]);
                    }
                    if self.life(left).form != Form::Folded
                        && self.life(right).start > here.latest_effect
                    {
                        self.fold(function, right, here, &[Opcode::Load]);
                    }
                } else {
                    self.fold(function, args[0], here, &[Opcode::Fcmp]);
                }
            }
            _ => {}
        }
    }

    /// Folds a value that one of `opcodes` defines in this block, and gives the first and the last
    /// of its arguments. It must have this use alone, or be a sum that addresses a tag and its payload.
    fn fold(
        &mut self,
        function: &Function,
        value: Value,
        here: Here,
        opcodes: &[Opcode],
    ) -> Option<[Value; 2]> {
        let (life, inst) = (self.life_mut(value), function.dfg.value_def(value).inst()?);
        let is_alone = life.uses == 1 || (life.uses, life.accesses) == (2, 2);
        let is_near = life.form == Form::Kept && life.start > here.block_start;
        (is_alone && is_near && opcodes.contains(&function.dfg.insts[inst].opcode())).then(|| {
            life.form = Form::Folded;
            let args = function.dfg.inst_args(inst);
            [args[0], args[args.len() - 1]]
        })
    }

    /// Each back edge is the position of its target, and its own.
    fn extend_over_loops(&mut self, mut back_edges: Vec<(u32, u32)>) {
        back_edges.sort_unstable();
        let lives = &mut self.lives;
        self.kept.retain(|value| lives[value.as_u32() as usize].form == Form::Kept);
        let mut later = &back_edges[..];
        for value in &self.kept {
            let life = &mut lives[value.as_u32() as usize];
            while later.first().is_some_and(|&(header, _)| header <= life.start) {
                later = &later[1..];
            }
            for &(header, edge) in later {
                if header > life.end {
                    break;
                }
                life.end = life.end.max(edge);
            }
        }
    }
}

/// Where the walk through the instructions stands.
#[derive(Clone, Copy, Default)]
struct Here {
    position: u32,
    block_start: u32,
    /// No load from before this position may move past it.
    latest_effect: u32,
    weight: u32,
}
