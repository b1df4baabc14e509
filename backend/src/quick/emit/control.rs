//! Writes frames, calls and jumps.
//!
//! Invariant: the stack pointer only moves in the prologue and the epilogue. No value is in `rax`,
//! `rcx` or `rdx` from one instruction to the next.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F64, I64};
use cranelift_codegen::ir::{Block, BlockCall, Inst, InstructionData, Opcode, Value};
use cranelift_codegen::isa::CallConv;

use super::{ADD, Emitter, PACKED, SPARE, SUB};
use crate::quick::allocate::{Place, Shelter};
use crate::quick::assembler::{
    Condition, Label, Operand, RAX, RDI, RDX, RSI, RSP, Register, Width,
};
use crate::quick::convention::argument_places;
use crate::quick::moves::Moves;
use crate::quick::survey::convention_of;

const RESULTS: [Register; 2] = [RAX, RDX];
const PAGE: i32 = 4096;

impl Emitter<'_> {
    pub(super) fn enter(&mut self) -> Option<()> {
        self.out.bind(self.start);
        self.allocation.saved.iter().for_each(|&register| self.out.short_op(false, 0x50, register));
        // Each page is touched in turn, so that none passes the stack's guard.
        for _ in 0..self.frame_size / PAGE {
            self.out.op_immediate(Width::Word, SUB, Operand::Register(RSP), PAGE);
            self.out.copy(Place::Slot(0), Place::Integer(RAX));
        }
        self.out.op_immediate(Width::Word, SUB, Operand::Register(RSP), self.frame_size % PAGE);
        let params = self.function.dfg.block_params(self.survey.order[0]);
        let mut moves = Moves::new();
        for (&param, place) in params.iter().zip(argument_places(self.function, params)?) {
            if let Place::Integer(register) = place {
                self.clear_upper_bits(param, register);
            }
            moves.push((self.place(param), place));
        }
        self.out.copy_all(moves);
        (!self.function.layout.is_cold(self.survey.order[0])).then_some(())
    }

    /// A narrow value that comes from elsewhere may have anything above it.
    fn clear_upper_bits(&mut self, value: Value, register: Register) {
        if self.type_of(value) != I64 && self.place(value) != Place::Nowhere {
            self.extend(self.type_of(value), register, Operand::Register(register));
        }
    }

    /// Stores those of these new values that calls will find in their slots.
    pub(super) fn store_early(&mut self, values: &[Value]) {
        for value in values {
            if let Some(&slot) = self.allocation.stored_early.get(value) {
                self.out.copy(slot, self.place(*value));
            }
        }
    }

    fn fit_results(&self, values: &[Value]) -> Option<()> {
        let are_words = values.iter().all(|&value| self.type_of(value) != F64);
        (values.len() <= RESULTS.len() && are_words).then_some(())
    }

    pub(super) fn leave(&mut self, results: &[Value]) -> Option<()> {
        self.fit_results(results)?;
        for (&value, register) in results.iter().zip(RESULTS) {
            self.out.copy(Place::Integer(register), self.place(value));
        }
        self.out.op_immediate(Width::Word, ADD, Operand::Register(RSP), self.frame_size);
        self.allocation.saved.iter().rev().for_each(|&saved| self.out.short_op(false, 0x58, saved));
        self.out.bytes(&[0xC3]);
        Some(())
    }

    /// A direct call is one of the function itself.
    pub(super) fn call(&mut self, inst: Inst) -> Option<()> {
        let dfg = &self.function.dfg;
        let is_direct = dfg.insts[inst].opcode() == Opcode::Call;
        let (address, args) = dfg.inst_args(inst).split_at(usize::from(!is_direct));
        let (results, allocation) = (dfg.inst_results(inst), self.allocation);
        self.fit_results(results)?;
        let sheltered: &[_] = match convention_of(self.function, inst) {
            CallConv::PreserveAll => &[(RDI, 0), (RSI, 8)].map(|(register, offset)| Shelter {
                register: Place::Integer(register),
                slot: Place::Slot(offset),
                is_filled: false,
            }),
            CallConv::SystemV | CallConv::Winch => {
                &allocation.sheltered[self.survey.call_number(inst)?]
            }
            _ => return None,
        };
        sheltered
            .iter()
            .filter(|it| !it.is_filled)
            .for_each(|it| self.out.copy(it.slot, it.register));

        // A cycle among the floats passes through `rcx`, so those go first.
        let targets =
            argument_places(self.function, args)?.into_iter().chain([Place::Integer(RAX)]);
        let moves = targets.zip(args.iter().chain(address).map(|&arg| self.place(arg)));
        let (floats, integers) = moves.partition(|(to, _)| matches!(to, Place::Float(_)));
        self.out.copy_all(floats);
        self.out.copy_all(integers);
        match is_direct {
            true => self.out.call(self.start),
            false => self.out.op(Width::Half, &[0xFF], 2, Operand::Register(RAX)),
        }

        sheltered.iter().for_each(|it| self.out.copy(it.register, it.slot));
        for (&result, register) in results.iter().zip(RESULTS) {
            self.clear_upper_bits(result, register);
            self.out.copy(self.place(result), Place::Integer(register));
        }
        Some(())
    }

    /// The first block with code that an edge leads to, and the moves that it needs.
    pub(super) fn edge(&self, call: BlockCall) -> (Block, Moves) {
        let dfg = &self.function.dfg;
        let (mut block, args) = (call.block(&dfg.value_lists), call.args(&dfg.value_lists));
        let pairs = dfg.block_params(block).iter().zip(args.filter_map(|arg| arg.as_value()));
        let moves = pairs.map(|(&param, arg)| (self.place(param), self.place(arg)));
        let moves = moves.filter(|&(to, from)| to != from && to != Place::Nowhere).collect();
        while let Some(&Some(further)) = self.shortcuts.get(block.as_u32() as usize) {
            block = further;
        }
        (block, moves)
    }

    pub(super) fn jump(&mut self, (block, moves): (Block, Moves), may_fall_through: bool) {
        self.out.copy_all(moves);
        if !may_fall_through || self.next_block != Some(block) {
            self.out.jump(None, Label(block.as_u32()));
        }
    }

    /// For a branch on whether two floats are equal: sends a NaN its way at once, and gives the
    /// condition for the others.
    fn test_equality(&mut self, test: Value, edges: [&(Block, Moves); 2]) -> Option<Condition> {
        let &InstructionData::FloatCompare { cond, args: [a, b], .. } = self.folded(test)? else {
            return None;
        };
        let (condition, (unequal, moves)) = match cond {
            FloatCC::Equal => (Condition::EQUAL, edges[1]),
            FloatCC::NotEqual => (Condition::EQUAL.inverse(), edges[0]),
            _ => return None,
        };
        moves.is_empty().then_some(())?;
        let (a, b) = (self.float(a, SPARE[0]), self.float(b, SPARE[1]));
        self.out.op(PACKED, &[0x0F, 0x2E], a, Operand::Register(b));
        self.out.jump(Some(Condition::PARITY), Label(unequal.as_u32()));
        Some(condition)
    }

    pub(super) fn branch(&mut self, condition: Value, targets: [BlockCall; 2]) -> Option<()> {
        let [mut taken, mut other] = targets.map(|call| self.edge(call));
        let mut condition = match self.test_equality(condition, [&taken, &other]) {
            Some(condition) => condition,
            None => self.test(condition)?,
        };
        // The second target is the likelier, so it gets there with one jump at most.
        if self.next_block != Some(other.0) {
            (condition, taken, other) = (condition.inverse(), other, taken);
        }
        if taken.1.is_empty() {
            self.out.jump(Some(condition), Label(taken.0.as_u32()));
        } else {
            let skip = self.out.new_label();
            self.out.jump(Some(condition.inverse()), skip);
            self.jump(taken, false);
            self.out.bind(skip);
        }
        self.jump(other, true);
        Some(())
    }
}
