//! Lowers arithmetic and comparisons.
//!
//! Invariant: each gives what `Opcode::apply` gives, for all arguments. No division ever traps.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F64, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use moonwake_ir::{Kind, Op, Opcode, Operand};

use super::Lowering;
use super::values::{Held, Part, Test};

fn int_condition(opcode: Opcode) -> Option<IntCC> {
    Some(match opcode {
        Opcode::IntLt => IntCC::SignedLessThan,
        Opcode::IntLe => IntCC::SignedLessThanOrEqual,
        Opcode::IntGt => IntCC::SignedGreaterThan,
        Opcode::IntGe => IntCC::SignedGreaterThanOrEqual,
        Opcode::UintLt => IntCC::UnsignedLessThan,
        Opcode::UintLe => IntCC::UnsignedLessThanOrEqual,
        Opcode::UintGt => IntCC::UnsignedGreaterThan,
        Opcode::UintGe => IntCC::UnsignedGreaterThanOrEqual,
        Opcode::IntEq | Opcode::PtrEq => IntCC::Equal,
        Opcode::IntNe | Opcode::PtrNe => IntCC::NotEqual,
        _ => return None,
    })
}

fn float_condition(opcode: Opcode) -> Option<FloatCC> {
    Some(match opcode {
        Opcode::FloatLt => FloatCC::LessThan,
        Opcode::FloatLe => FloatCC::LessThanOrEqual,
        Opcode::FloatGt => FloatCC::GreaterThan,
        Opcode::FloatGe => FloatCC::GreaterThanOrEqual,
        Opcode::FloatEq => FloatCC::Equal,
        Opcode::FloatNe => FloatCC::NotEqual,
        _ => return None,
    })
}

impl Lowering<'_, '_> {
    pub(super) fn arithmetic(&mut self, op: &Op) -> Held {
        let (first, last) = (op.args[0], op.args[op.args.len() - 1]);
        if let Some(condition) = int_condition(op.opcode) {
            return Held::Test(Test::Int(condition, self.part(first), self.part(last)));
        }
        if let Some(condition) = float_condition(op.opcode) {
            return Held::Test(Test::Float(condition, self.part(first), self.part(last)));
        }
        if let (Opcode::IntAdd, Some(constant), Some(sum)) = (op.opcode, last.as_int(), op.result)
            && !self.usage[sum.index()].is_operand
        {
            return Held::Sum(self.part(first), constant);
        }
        match op.opcode {
            Opcode::IntIsTrue => Held::Test(self.truth(first)),
            Opcode::CastPtrToInt => Held::Scalar(self.part(first)),
            Opcode::IntIsZero => Held::Test(self.truth(first).inverse()),
            Opcode::IntFloorDiv | Opcode::IntFloorMod | Opcode::UintDiv => self.divide(op).into(),
            Opcode::IntMul if let Some(product) = self.multiply_by_shifts(first, last) => {
                product.into()
            }
            opcode if self.graph.kind(first) == Kind::Float => {
                let a = self.float(first);
                let b = if first == last { a } else { self.float(last) };
                self.float_arithmetic(opcode, a, b).into()
            }
            opcode => {
                let a = self.int(first);
                let b = if first == last { a } else { self.int(last) };
                self.int_arithmetic(opcode, a, b).into()
            }
        }
    }

    /// A product that takes one or two cycles instead of three, as a hash's or a checksum's may.
    fn multiply_by_shifts(&mut self, a: Operand, factor: Operand) -> Option<Value> {
        let factor = factor.as_int().filter(|&factor| factor > 2)? as u64;
        let (zeros, odd) = (factor.trailing_zeros(), factor >> factor.trailing_zeros());
        // An address adds a shift by up to 3 for free.
        let adds = odd > 1 && (odd - 1).is_power_of_two() && (zeros == 0 || odd <= 9);
        (adds || zeros == 0 && (odd + 1).is_power_of_two()).then_some(())?;
        let a = self.int(a);
        let shifted = self.ins().ishl_imm_u(a, i64::from((odd + u64::from(!adds)).ilog2()));
        let product = if adds { self.ins().iadd(a, shifted) } else { self.ins().isub(shifted, a) };
        Some(if zeros == 0 { product } else { self.ins().ishl_imm_u(product, i64::from(zeros)) })
    }

    pub(super) fn select(&mut self, op: &Op) -> Held {
        let test = self.truth(op.args[0]);
        match [op.args[1], op.args[2]].map(|arg| arg.as_int()) {
            [Some(1), Some(0)] => Held::Test(test),
            [Some(0), Some(1)] => Held::Test(test.inverse()),
            _ => {
                let (a, b) = (self.int(op.args[1]), self.int(op.args[2]));
                let condition = self.condition(test);
                self.ins().select(condition, a, b).into()
            }
        }
    }

    /// `a` and `b` are scalars or vectors.
    pub(super) fn int_arithmetic(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let ins = self.ins();
        let (result, overflow) = match opcode {
            Opcode::IntAdd => return ins.iadd(a, b),
            Opcode::IntSub => return ins.isub(a, b),
            Opcode::IntMul => return ins.imul(a, b),
            Opcode::UintMulHigh => return ins.umulhi(a, b),
            Opcode::IntAnd => return ins.band(a, b),
            Opcode::IntOr => return ins.bor(a, b),
            Opcode::IntXor => return ins.bxor(a, b),
            Opcode::IntLshift => return ins.ishl(a, b),
            Opcode::IntRshift => return ins.sshr(a, b),
            Opcode::UintRshift => return ins.ushr(a, b),
            Opcode::IntNeg => return ins.ineg(a),
            Opcode::IntInvert => return ins.bnot(a),
            Opcode::IntMin => return ins.smin(a, b),
            Opcode::IntMax => return ins.smax(a, b),
            Opcode::CastIntToFloat => return ins.fcvt_from_sint(F64, a),
            Opcode::IntAddOvf => ins.sadd_overflow(a, b),
            Opcode::IntSubOvf => ins.ssub_overflow(a, b),
            Opcode::IntMulOvf => ins.smul_overflow(a, b),
            _ => unreachable!("the tests lower every opcode, and {opcode:?} takes no integer"),
        };
        self.overflow = overflow.into();
        result
    }

    /// `a` and `b` are scalars or vectors.
    pub(super) fn float_arithmetic(&mut self, opcode: Opcode, mut a: Value, b: Value) -> Value {
        // Cranelift would swap the operands to fold a load on the left, but of two NaNs the first
        // must win. It does not see through a cast.
        let dfg = &self.builder.func.dfg;
        let is_loaded = dfg.value_def(a).inst().is_some_and(|at| dfg.insts[at].opcode().can_load());
        if is_loaded && matches!(opcode, Opcode::FloatAdd | Opcode::FloatMul) {
            let same = dfg.value_type(a);
            a = self.ins().bitcast(same, MemFlagsData::new(), a);
        }
        let ins = self.ins();
        match opcode {
            Opcode::FloatAdd => ins.fadd(a, b),
            Opcode::FloatSub => ins.fsub(a, b),
            Opcode::FloatMul => ins.fmul(a, b),
            Opcode::FloatTrueDiv => ins.fdiv(a, b),
            Opcode::FloatNeg => ins.fneg(a),
            Opcode::FloatAbs => ins.fabs(a),
            Opcode::FloatSqrt => ins.sqrt(a),
            Opcode::FloatFloor => ins.floor(a),
            Opcode::FloatCeil => ins.ceil(a),
            Opcode::CastFloatToInt => ins.fcvt_to_sint_sat(I64, a),
            _ => unreachable!("the tests lower every opcode, and {opcode:?} takes no float"),
        }
    }

    /// Small positive operands take a 32-bit division, which is faster and needs no correction.
    fn divide(&mut self, op: &Op) -> Value {
        let (a, b) = (self.int(op.args[0]), self.int(op.args[1]));
        let is_positive = op.args[1].as_int().is_some_and(|divisor| divisor > 0);
        if is_positive {
            return self.divide_safely(op.opcode, a, b);
        }
        let (join, result) = self.new_join();
        let below = self.ins().iadd_imm_s(b, -1);
        let either = self.ins().bor(a, below);
        let is_large =
            Test::Int(IntCC::UnsignedGreaterThan, either.into(), Part::Const(0x7FFF_FFFF));
        self.slow_path_if(is_large, |this| {
            let result = this.divide_any(op.opcode, a, b);
            this.jump_with(join, result);
        });
        let [a, b] = [a, b].map(|value| self.ins().ireduce(I32, value));
        let narrow = match op.opcode {
            Opcode::IntFloorMod => self.ins().urem(a, b),
            _ => self.ins().udiv(a, b),
        };
        let wide = self.ins().uextend(I64, narrow);
        self.jump_with(join, wide);
        self.switch_to(join);
        result
    }

    fn divide_any(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        // The divisors that could trap are 0 and, if signed, -1. For both the quotient is `a * b`.
        let is_special = match opcode {
            Opcode::UintDiv => Test::nonzero(b.into()).inverse(),
            _ => {
                let above = self.ins().iadd_imm_s(b, 1);
                Test::Int(IntCC::UnsignedLessThanOrEqual, above.into(), Part::Const(1))
            }
        };
        let (is_special, one) = (self.condition(is_special), self.constant(1));
        let divisor = self.ins().select(is_special, one, b);
        let result = self.divide_safely(opcode, a, divisor);
        if opcode == Opcode::IntFloorMod {
            return result;
        }
        let product = self.ins().imul(a, b);
        self.ins().select(is_special, product, result)
    }

    /// Divides by a number that cannot trap.
    fn divide_safely(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        if opcode == Opcode::UintDiv {
            return self.ins().udiv(a, b);
        }
        let quotient = self.ins().sdiv(a, b);
        let product = self.ins().imul(quotient, b);
        let remainder = self.ins().isub(a, product);
        // The mask is all ones if the quotient was rounded up: a remainder of the wrong sign.
        let signs = self.ins().bxor(remainder, b);
        let signs = self.ins().select(remainder, signs, remainder);
        let mask = self.ins().sshr_imm_u(signs, 63);
        if opcode == Opcode::IntFloorDiv {
            return self.ins().iadd(quotient, mask);
        }
        let correction = self.ins().band(mask, b);
        self.ins().iadd(remainder, correction)
    }
}
