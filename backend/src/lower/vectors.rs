//! Lowers vector resops to Cranelift's 128-bit vectors.
//!
//! Invariant: a vector is always held as one Cranelift value of its own type. Arrays are aligned
//! only as their items are, so no access claims more.

use cranelift_codegen::ir::{InstBuilder, Type, Value};
use moonwake_ir::{Kind, LANES, Op, Opcode, Operand};

use super::Lowering;
use super::values::{Address, Part};

impl Lowering<'_, '_> {
    pub(super) fn vector(&mut self, operand: Operand) -> Value {
        match self.part(operand) {
            Part::Value(value) => value,
            _ => unreachable!("a verified vector is neither a constant nor an input"),
        }
    }

    fn vector_constant(&mut self, wanted: Type, lanes: [u64; LANES]) -> Value {
        let bytes = lanes.map(u64::to_le_bytes).concat();
        let constant = self.builder.func.dfg.constants.insert(bytes.into());
        self.ins().vconst(wanted, constant)
    }

    fn first_lane(&mut self, op: &Op) -> Address {
        let items = self.graph.descrs.place(op.descr).expect("a verified access names an array");
        self.address(items, op.args[0], Some(op.args[1]))
    }

    pub(super) fn store_vector(&mut self, op: &Op) {
        let (address, vector) = (self.first_lane(op), self.vector(op.args[2]));
        self.write(vector, address);
    }

    pub(super) fn vector_op(&mut self, op: &Op) -> Value {
        let wanted = self.register_type(op.result.expect("only a store has no result"));
        let (first, last) = (op.args[0], op.args[op.args.len() - 1]);
        let Some(scalar) = op.opcode.of_each_lane() else {
            return match op.opcode {
                Opcode::VecLoad => {
                    let address = self.first_lane(op);
                    self.read(wanted, address)
                }
                Opcode::VecPack => self.pack(wanted, first, last),
                _ => {
                    let vector = self.vector(first);
                    self.ins().extractlane(vector, last.as_int().unwrap_or_default() as u8)
                }
            };
        };
        let a = self.vector(first);
        let b = if self.graph.is_vector(last) { self.vector(last) } else { self.int(last) };
        match (scalar, self.graph.kind(first)) {
            (Opcode::CastIntToFloat, _) => self.ins().fcvt_from_sint(wanted, a),
            (_, Kind::Float) => self.float_arithmetic(scalar, a, b),
            _ => self.int_arithmetic(scalar, a, b),
        }
    }

    fn pack(&mut self, wanted: Type, first: Operand, second: Operand) -> Value {
        let parts = [self.part(first), self.part(second)];
        if let [Part::Const(first), Part::Const(second)] = parts {
            return self.vector_constant(wanted, [first, second]);
        }
        let lane = self.value(parts[0], wanted.lane_type());
        let both = self.ins().splat(wanted, lane);
        if first == second {
            return both;
        }
        let lane = self.value(parts[1], wanted.lane_type());
        self.ins().insertlane(both, lane, 1)
    }
}
