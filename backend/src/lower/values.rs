//! How variables are represented while lowering, and how they become Cranelift values.
//!
//! Invariant: a [`Part`] stands for 64 bits. A narrower value stands for its zero extension, and a
//! float for its bits, so any part can be asked for as an integer or as a float.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::immediates::Ieee64;
use cranelift_codegen::ir::types::{F64, F64X2, I8, I32, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Type, Value};
use moonwake_ir::{Const, Kind, Operand, Storage, Var};

use super::{Lowering, TRUSTED};
use crate::PAYLOAD;

#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Const(u64),
    Value(Value),
    /// It is at this offset in the inputs, and is loaded when it is first used.
    Input(i32, Type),
}

/// A comparison, which is emitted at each use so that it fuses with a branch.
#[derive(Clone, Copy, Debug)]
pub(super) enum Test {
    Int(IntCC, Part, Part),
    Float(FloatCC, Part, Part),
}

impl Test {
    pub fn nonzero(part: Part) -> Test {
        Test::Int(IntCC::NotEqual, part, Part::Const(0))
    }

    pub fn inverse(self) -> Test {
        match self {
            Test::Int(condition, a, b) => Test::Int(condition.complement(), a, b),
            Test::Float(condition, a, b) => Test::Float(condition.complement(), a, b),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Held {
    Scalar(Part),
    Test(Test),
    /// A sum with a constant, which is only computed in the exits that save it.
    Sum(Part, i64),
    Dyn {
        tag: Part,
        payload: Part,
    },
}

impl From<Value> for Part {
    fn from(value: Value) -> Part {
        Part::Value(value)
    }
}

impl From<Value> for Held {
    fn from(value: Value) -> Held {
        Held::Scalar(Part::Value(value))
    }
}

/// A base and a displacement.
pub(super) type Address = (Value, i32);

impl Lowering<'_, '_> {
    pub(super) fn held(&self, operand: Operand) -> Held {
        match operand {
            Operand::Const(Const::Dyn(tag, bits)) => {
                Held::Dyn { tag: Part::Const(tag.0.into()), payload: Part::Const(bits) }
            }
            Operand::Const(constant) => Held::Scalar(Part::Const(constant.to_slot().bits)),
            Operand::Var(var) => match self.held[var.index()] {
                held @ Held::Dyn { payload, .. } => match self.recall(self.known_tags.get(&var)) {
                    Some(tag) => {
                        let has_payload = self.graph.descrs[tag].payload.is_some();
                        let payload = if has_payload { payload } else { Part::Const(0) };
                        Held::Dyn { tag: Part::Const(tag.0.into()), payload }
                    }
                    None => held,
                },
                held => held,
            },
        }
    }

    /// A scalar, or the payload of a dynamic value.
    pub(super) fn part(&mut self, operand: Operand) -> Part {
        self.bits(self.held(operand))
    }

    pub(super) fn bits(&mut self, held: Held) -> Part {
        match held {
            Held::Scalar(part) | Held::Dyn { payload: part, .. } => part,
            Held::Test(test) => self.condition(test).into(),
            Held::Sum(part, constant) => {
                let value = self.value(part, I64);
                self.ins().iadd_imm_s(value, constant).into()
            }
        }
    }

    pub(super) fn tag(&self, operand: Operand) -> Part {
        match self.held(operand) {
            Held::Dyn { tag, .. } => tag,
            Held::Scalar(_) | Held::Test(_) | Held::Sum(..) => Part::Const(0),
        }
    }

    /// Whether an integer or a reference is not zero.
    pub(super) fn truth(&mut self, operand: Operand) -> Test {
        match self.held(operand) {
            Held::Test(test) => test,
            other => Test::nonzero(self.bits(other)),
        }
    }

    pub(super) fn int(&mut self, operand: Operand) -> Value {
        let part = self.part(operand);
        self.value(part, I64)
    }

    pub(super) fn float(&mut self, operand: Operand) -> Value {
        let part = self.part(operand);
        self.value(part, F64)
    }

    /// The type that `part` has without conversion.
    fn type_of(&self, part: Part) -> Type {
        match part {
            Part::Const(_) => I64,
            Part::Value(value) => self.builder.func.dfg.value_type(value),
            Part::Input(_, natural) => natural,
        }
    }

    /// Moves a payload to the registers of its kind, so that its uses do not each do so.
    pub(super) fn settle(&mut self, part: Part, is_float: bool) -> Part {
        let wanted = if is_float { F64 } else { I64 };
        match part {
            Part::Input(offset, natural) if natural.bytes() == 8 => Part::Input(offset, wanted),
            Part::Value(_) if (self.type_of(part) == F64) != is_float => {
                self.value(part, wanted).into()
            }
            _ => part,
        }
    }

    /// `part` as a value of type `wanted`, which truncates it if that is narrow.
    pub(super) fn value(&mut self, part: Part, wanted: Type) -> Value {
        let value = match part {
            Part::Const(bits) if wanted == F64 => {
                return self.ins().f64const(Ieee64::with_bits(bits));
            }
            Part::Const(bits) => {
                return self
                    .ins()
                    .iconst(wanted, (bits & (u64::MAX >> (64 - wanted.bits()))) as i64);
            }
            Part::Value(value) => value,
            Part::Input(offset, natural) => {
                self.input(offset, if natural.bytes() == wanted.bytes() { wanted } else { natural })
            }
        };
        let word = match self.type_of(value.into()) {
            actual if actual == wanted => return value,
            F64 => self.ins().bitcast(I64, MemFlagsData::new(), value),
            I64 => value,
            _ => self.ins().uextend(I64, value),
        };
        match wanted {
            I64 => word,
            F64 => self.ins().bitcast(F64, MemFlagsData::new(), word),
            narrow => self.ins().ireduce(narrow, word),
        }
    }

    fn input(&mut self, offset: i32, wanted: Type) -> Value {
        self.recall(self.loaded_inputs.get(&(offset, wanted))).unwrap_or_else(|| {
            let value = self.read(wanted, (self.inputs, offset));
            if !self.is_aside {
                self.loaded_inputs.insert((offset, wanted), (self.here, value));
            }
            value
        })
    }

    /// Emits a comparison, whose result is a byte.
    pub(super) fn condition(&mut self, test: Test) -> Value {
        match test {
            Test::Float(condition, a, b) => {
                let (a, b) = (self.value(a, F64), self.value(b, F64));
                self.ins().fcmp(condition, a, b)
            }
            Test::Int(condition, a, b) => {
                let fits = |part, narrow: Type| match part {
                    Part::Const(bits) => bits >> narrow.bits() == 0,
                    _ => self.type_of(part) == narrow,
                };
                let narrow =
                    [I8, I32].into_iter().find(|&narrow| fits(a, narrow) && fits(b, narrow));
                let condition = if narrow.is_some() { condition.unsigned() } else { condition };
                let [a, b] = [a, b].map(|part| self.value(part, narrow.unwrap_or(I64)));
                self.ins().icmp(condition, a, b)
            }
        }
    }

    pub(super) fn read(&mut self, wanted: Type, (base, offset): Address) -> Value {
        self.ins().load(wanted, TRUSTED, base, offset)
    }

    pub(super) fn write(&mut self, value: Value, (base, offset): Address) {
        self.ins().store(TRUSTED, value, base, offset);
    }

    /// Writes the low bits of `part` that fit the integer type `width`.
    pub(super) fn write_part(&mut self, part: Part, width: Type, address: Address) {
        let (natural, (base, offset)) = (self.type_of(part), address);
        match (part, natural, width) {
            (Part::Value(word), I64, I8) => _ = self.ins().istore8(TRUSTED, word, base, offset),
            (Part::Value(word), I64, I32) => _ = self.ins().istore32(TRUSTED, word, base, offset),
            _ => {
                let value =
                    self.value(part, if (natural, width) == (F64, I64) { F64 } else { width });
                self.write(value, address);
            }
        }
    }

    /// The type in which `var`, or its payload, is best kept.
    pub(super) fn register_type(&self, var: Var) -> Type {
        match self.graph[var] {
            Kind::Float if self.graph.is_vector(var.into()) => F64X2,
            Kind::Int if self.graph.is_vector(var.into()) => I64X2,
            Kind::Float => F64,
            Kind::Dyn if self.usage[var.index()].prefers_float() => F64,
            Kind::Int | Kind::Ref | Kind::Dyn => I64,
        }
    }

    /// Loads as much of `var` as is used.
    pub(super) fn load(&mut self, var: Var, storage: Storage, (base, offset): Address) -> Held {
        let usage = self.usage[var.index()];
        let wanted = self.register_type(var);
        match storage {
            Storage::U8 if usage.widens => self.ins().uload8(I64, TRUSTED, base, offset).into(),
            Storage::U32 if usage.widens => self.ins().uload32(TRUSTED, base, offset).into(),
            Storage::U8 => self.read(I8, (base, offset)).into(),
            Storage::U32 => self.read(I32, (base, offset)).into(),
            Storage::Int | Storage::Float | Storage::Ref => {
                self.read(wanted, (base, offset)).into()
            }
            Storage::Dyn => {
                let mut read_if = |is_used, wanted, offset| match is_used {
                    true => self.read(wanted, (base, offset)).into(),
                    false => Part::Const(0),
                };
                // The tag comes last, where Cranelift can fold its load into the guard's comparison.
                let payload = read_if(usage.bits, wanted, offset + PAYLOAD);
                Held::Dyn { tag: read_if(usage.tag, I8, offset), payload }
            }
        }
    }

    pub(super) fn store(&mut self, held: Held, storage: Storage, (base, offset): Address) {
        let bits = self.bits(held);
        match (storage, held) {
            (Storage::U8, _) => self.write_part(bits, I8, (base, offset)),
            (Storage::U32, _) => self.write_part(bits, I32, (base, offset)),
            (Storage::Int | Storage::Float | Storage::Ref, _) => {
                self.write_part(bits, I64, (base, offset));
            }
            // A slot's tag means nothing unless its value is dynamic.
            (Storage::Dyn, _) => {
                if let Held::Dyn { tag, .. } = held {
                    self.write_part(tag, I8, (base, offset));
                }
                self.write_part(bits, I64, (base, offset + PAYLOAD));
            }
        }
    }

    /// Writes `values` to consecutive slots.
    pub(super) fn store_slots(&mut self, values: &[Operand], (base, offset): Address) {
        for (&value, index) in values.iter().zip(0..) {
            self.store(self.held(value), Storage::Dyn, (base, offset + index * crate::SLOT_SIZE));
        }
    }
}
