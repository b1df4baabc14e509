//! Lowers calls of the guest's functions and of other compiled graphs.
//!
//! Invariant: arguments lie in one area of the caller's frame, which all its calls share. Nothing
//! writes there while a callee runs, so a compiled callee may read its inputs at any time.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{InstBuilder, SigRef, StackSlot, StackSlotData, StackSlotKind, Value};
use cranelift_codegen::isa::CallConv;
use moonwake_ir::{Descr, Kind, Op, Opcode, Operand, Storage, Var};
use smallvec::SmallVec;

use super::values::{Held, Part, Test};
use super::{Lowering, signature};
use crate::{Context, PAYLOAD, SLOT_SIZE};

/// The sorts of function that compiled code calls.
#[derive(Clone, Copy)]
pub(super) enum Callee {
    Function,
    Unit,
    Trampoline,
    Leave,
    Refuse,
    MoveMemory,
}

#[derive(Default)]
pub(super) struct Callees {
    /// Indexed by [`Callee`].
    signatures: [Option<SigRef>; 6],
    arguments: Option<StackSlot>,
}

impl Lowering<'_, '_> {
    pub(super) fn call(
        &mut self,
        callee: Callee,
        address: Value,
        args: &[Value],
    ) -> SmallVec<[Value; 2]> {
        let (convention, results) = match callee {
            // A slot comes back in two registers.
            Callee::Function => (self.convention, &[I8, I64][..]),
            Callee::Unit | Callee::Leave | Callee::Refuse => (self.convention, &[I64][..]),
            Callee::MoveMemory => (self.convention, &[][..]),
            Callee::Trampoline => (CallConv::PreserveAll, &[][..]),
        };
        let import = || self.builder.import_signature(signature(convention, args.len(), results));
        let signature = *self.callees.signatures[callee as usize].get_or_insert_with(import);
        let call = self.ins().call_indirect(signature, address, args);
        self.builder.inst_results(call).into()
    }

    /// Writes `values` to the argument area, and gives its address.
    pub(super) fn pass(&mut self, values: &[Operand]) -> Value {
        let func = &mut *self.builder.func;
        let empty = StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 3);
        let area =
            *self.callees.arguments.get_or_insert_with(|| func.create_sized_stack_slot(empty));
        let size = &mut func.sized_stack_slots[area].size;
        *size = (*size).max(values.len() as u32 * SLOT_SIZE as u32);
        let address = self.ins().stack_addr(I64, area, 0);
        self.store_slots(values, (address, 0));
        self.ins().stack_addr(I64, area, 0)
    }

    pub(super) fn call_op(&mut self, op: &Op) -> Held {
        match (op.opcode, op.descr, op.result) {
            (_, Descr::Function(function), result) => {
                let args = [self.context, self.pass(&op.args), self.constant(op.args.len() as i64)];
                let address = self.absolute(self.graph.descrs[function].address);
                let slot = self.call(Callee::Function, address, &args);
                match result.map(|var| self.graph[var]) {
                    Some(Kind::Dyn) => Held::Dyn { tag: slot[0].into(), payload: slot[1].into() },
                    kind => Held::Scalar(self.settle(slot[1].into(), kind == Some(Kind::Float))),
                }
            }
            (Opcode::CallResult, _, Some(result)) => self.call_result(result, op),
            _ => {
                let count = self.call_worker(op).unwrap_or_else(|| self.call_unit(op));
                self.forget_loaded_inputs();
                count.into()
            }
        }
    }

    /// The address of the argument area serves as the stack pointer.
    pub(super) fn lacks_room(&mut self, arguments: Value) -> Test {
        let limit = self.read(I64, (self.context, offset_of!(Context, stack_limit) as i32));
        Test::Int(IntCC::UnsignedLessThan, arguments.into(), limit.into())
    }

    fn call_unit(&mut self, op: &Op) -> Value {
        let (entry, inputs) = (self.part(op.args[0]), self.pass(&op.args[1..]));
        if self.recall(self.has_room.as_ref()).is_some() {
            let entry = self.value(entry, I64);
            return self.call(Callee::Unit, entry, &[self.context, inputs])[0];
        }
        let (join, count) = self.new_join();
        let lacks_room = self.lacks_room(inputs);
        self.slow_path_if(lacks_room, |this| {
            let input_count = this.constant(op.args.len() as i64 - 1);
            let function = this.absolute(crate::context::refuse as *const () as usize);
            let refused =
                this.call(Callee::Refuse, function, &[this.context, inputs, input_count])[0];
            this.jump_with(join, refused);
        });
        let was_aside = std::mem::replace(&mut self.is_aside, true);
        let entry = self.value(entry, I64);
        self.is_aside = was_aside;
        let results = self.call(Callee::Unit, entry, &[self.context, inputs]);
        self.jump_with(join, results[0]);
        self.switch_to(join);
        count
    }

    fn call_result(&mut self, result: Var, op: &Op) -> Held {
        let index = op.args[1].as_int().unwrap_or_default();
        let offset = offset_of!(Context, results) as i32 + index as i32 * SLOT_SIZE;
        let loaded = match self.graph[result] {
            Kind::Dyn => self.load(result, Storage::Dyn, (self.context, offset)),
            _ => self.load(result, Storage::Int, (self.context, offset + PAYLOAD)),
        };
        // Whoever gives no results zeroes the first.
        if index == 0 {
            return loaded;
        }
        let count = self.part(op.args[0]);
        let exists = Test::Int(IntCC::SignedGreaterThan, count, Part::Const(index as u64));
        match loaded {
            Held::Dyn { tag, payload } => Held::Dyn {
                tag: self.zero_unless(exists, tag),
                payload: self.zero_unless(exists, payload),
            },
            scalar => {
                let bits = self.bits(scalar);
                Held::Scalar(self.zero_unless(exists, bits))
            }
        }
    }

    fn zero_unless(&mut self, test: Test, part: Part) -> Part {
        let Part::Value(value) = part else { return part };
        let zero = self.value(Part::Const(0), self.builder.func.dfg.value_type(value));
        let condition = self.condition(test);
        self.ins().select(condition, value, zero).into()
    }
}
