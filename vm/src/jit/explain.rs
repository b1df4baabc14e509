//! Says why compiled code has left: what the guard expected, and what is there instead.
//!
//! Invariant: the interpreter stands at the exit and has not gone on, so the registers still hold
//! the values that the guard saw.

use moonwake_heap::{Gc, Header, Meta, Object, Proto, Shape, Tag, Value};
use moonwake_ir::{self as ir, Const, Descr, Op, Opcode, Operand};
use moonwake_syntax::{Instr, Pc, Reg};
use moonwake_tracer::{Aspect, Cause, Failure};

use super::Engine;
use super::anchors::Anchor;
use super::position::Activity;
use crate::native::Defined;

/// The instruction that an exit retries.
struct Scene<'a> {
    vm: &'a Engine,
    failure: &'a Failure<'a, Engine>,
    proto: Gc<Proto>,
    pc: Pc,
}

pub fn cause(vm: &Engine, failure: &Failure<Engine>) -> Cause {
    let Activity::Running { proto, pc, .. } = failure.frame.position.activity else {
        return Cause::Branch;
    };
    let scene = Scene { vm, failure, proto, pc };
    failure.guard.map_or_else(|| scene.unsupported(), |guard| scene.mismatch(guard))
}

fn of_tag(tag: Tag) -> String {
    match tag {
        Tag::Nil | Tag::Absent => "nil".into(),
        Tag::False => "false".into(),
        Tag::True => "true".into(),
        Tag::Int => "an integer".into(),
        Tag::Float => "a float".into(),
        Tag::Native => "a library function".into(),
        _ => format!("a {}", tag.type_name()),
    }
}

fn of_shape(shape: Gc<Shape>) -> String {
    const MOST_KEYS: usize = 5;
    let mut keys: Vec<_> =
        (0..MOST_KEYS).map_while(|slot| shape.key(slot)).map(Gc::to_text).collect();
    keys.extend((shape.key_count() > MOST_KEYS).then(|| "...".into()));
    let meta = if shape.meta == Meta::None { "" } else { " with a metatable" };
    format!("a table {{{}}}{meta}", keys.join(", "))
}

/// Tells two shapes apart whose first keys are the same.
fn contrast(expected: Gc<Shape>, saw: Gc<Shape>) -> (String, String) {
    let extra_key = |shape: Gc<Shape>, other: Gc<Shape>| {
        let mut keys = (0..).map_while(|slot| shape.key(slot));
        keys.find(|&key| other.find(key).is_none()).map(Gc::to_text)
    };
    match (extra_key(expected, saw), extra_key(saw, expected)) {
        (Some(key), _) => (format!("a table with the field '{key}'"), "one without".into()),
        (_, Some(key)) => (format!("a table without the field '{key}'"), "one with it".into()),
        _ if expected.meta != saw.meta => (of_shape(expected), "one with another metatable".into()),
        _ => (of_shape(expected), "one that was built in another way".into()),
    }
}

fn of_function(proto: Gc<Proto>) -> String {
    let file = String::from_utf8_lossy(&proto.chunk.short_name()).into_owned();
    match proto.line(0) {
        Some(_) => format!("the function at {file}:{}", proto.function.first_line),
        None => "a function without source".into(),
    }
}

fn of_object(object: Object) -> Option<(Aspect, String)> {
    Some(match object {
        Object::Shape(shape) => (Aspect::Shape, of_shape(shape)),
        Object::Table(table) => (Aspect::Value, of_shape(table.shape())),
        Object::Closure(closure) => (Aspect::Callee, of_function(closure.proto)),
        Object::Proto(proto) => (Aspect::Callee, of_function(proto)),
        Object::Native(native) => (Aspect::Callee, native.def().name.into()),
        Object::Str(string) => (Aspect::Value, format!("\"{:.20}\"", string.to_text())),
        _ => return None,
    })
}

fn of_value(value: Value) -> String {
    let object = value.as_object().and_then(|object| of_object(object.classify()));
    let number = value.as_int().map(|int| int.to_string());
    object.map(|described| described.1).or(number).unwrap_or_else(|| of_tag(value.tag()))
}

impl Scene<'_> {
    fn definition(&self, operand: Operand) -> Option<&Op> {
        let var = operand.as_var()?;
        self.failure.ops.iter().find(|op| op.result == Some(var))
    }

    fn register(&self, reg: Reg) -> Value {
        let slot = self.vm.frame().base as usize + usize::from(reg);
        self.vm.stack.values.get(slot).copied().unwrap_or(Value::NIL)
    }

    fn name(&self, reg: Reg) -> Option<String> {
        let (kind, name) = self.proto.function.describe_register(self.pc, reg)?;
        self.proto.line(self.pc).map(|_| format!("{kind} '{}'", String::from_utf8_lossy(&name)))
    }

    fn unsupported(&self) -> Cause {
        let callee = match self.proto.instr(self.pc) {
            Instr::Call { func, .. } | Instr::TailCall { func, .. } => self.register(func),
            Instr::IterCall { base, .. } => self.register(base),
            Instr::Return { .. } => return Cause::LoopEnd,
            _ => return Cause::Unsupported("a rare case of this operation".into()),
        };
        match self.proto.instr(self.pc) {
            Instr::TailCall { .. }
                if Anchor::at(self.failure.unit.anchor()).is_loop()
                    && callee.as_closure().is_some() =>
            {
                Cause::LoopEnd
            }
            _ => Cause::Unsupported(format!("a call of {}", of_value(callee))),
        }
    }

    /// The register that holds `operand`, if possible one with a name.
    fn holder(&self, operand: Operand) -> Option<Reg> {
        let (frame, base) = (&self.failure.frame, self.failure.frame.position.base());
        let boxes = |op: &Op| op.opcode == Opcode::Box && op.args[0] == operand;
        let holds = |value| value == operand || self.definition(value).is_some_and(boxes);
        let slots = frame.layout.slots.iter().zip(frame.values);
        let holders = slots.filter(|(_, value)| holds(**value));
        let registers = holders.filter_map(|(slot, _)| Reg::try_from(slot.checked_sub(base)?).ok());
        registers.min_by_key(|&reg| self.name(reg).is_none())
    }

    /// The register that `operand` is computed from, and how many loads lie between them.
    fn subject(&self, mut operand: Operand) -> Option<(Reg, usize)> {
        let mut loads = 0;
        loop {
            if let Some(reg) = self.holder(operand) {
                return Some((reg, loads));
            }
            let op = self.definition(operand)?;
            loads += usize::from(op.opcode.class() != ir::OpClass::Pure);
            operand = *op.args.iter().find(|arg| arg.as_var().is_some())?;
        }
    }

    fn constant(&self, operand: Operand) -> Option<Gc<Header>> {
        let (Const::Ref(address) | Const::Dyn(_, address)) = operand.as_const()? else {
            return None;
        };
        self.failure.unit.constants().find(|object| object.address() as u64 == address)
    }

    fn mismatch(&self, guard: &Op) -> Cause {
        let found = guard.args.first().and_then(|&operand| self.subject(operand));
        let value = found.map(|(reg, _)| self.register(reg));
        let mut subject = found.and_then(|(reg, _)| self.name(reg)).unwrap_or("a value".into());
        let loads = found.map_or(usize::MAX, |(_, loads)| loads);
        let constant = guard.args.get(1).and_then(|&operand| self.constant(operand));
        if let Some(Object::Shape(shape)) = constant.map(Gc::classify)
            && let Some(table) = value.and_then(Value::as_table).filter(|_| loads == 1)
            && of_shape(shape) == of_shape(table.shape())
        {
            let (expected, saw) = contrast(shape, table.shape());
            return Cause::Guard { aspect: Aspect::Shape, subject, expected, saw };
        }
        if let Some(Object::Str(key)) = constant.map(Gc::classify)
            && let Some(table) = value.and_then(Value::as_table).filter(|_| loads == 2)
        {
            let expected = format!("a table with the field '{}' in the same place", key.to_text());
            return Cause::Guard {
                aspect: Aspect::Shape,
                subject,
                expected,
                saw: of_shape(table.shape()),
            };
        }
        let (aspect, expected, saw) =
            match (guard.descr, constant.map(Gc::classify).and_then(of_object)) {
                (Descr::Tag(ir::Tag(tag)), _) => {
                    let saw = value.filter(|_| loads == 0).map(|value| of_tag(value.tag()));
                    let aspect = if saw.is_some() { Aspect::Type } else { Aspect::Value };
                    (aspect, of_tag(Tag::ALL[usize::from(tag)]), saw)
                }
                (Descr::Type(id), _) => {
                    let items = match self.failure.unit.descrs()[id].name.as_str() {
                        "Ints" => "only integers",
                        "Floats" => "only floats",
                        "Booleans" => "only booleans",
                        _ => "mixed values",
                    };
                    let saw = "other items".into();
                    let expected = format!("a list of {items}");
                    return Cause::Guard { aspect: Aspect::Type, subject, expected, saw };
                }
                (_, Some((aspect, expected))) => {
                    // A shape or a function's code is one load away from the value that has it.
                    let is_own = loads == 0 || loads == 1 && aspect != Aspect::Value;
                    let is_own = is_own
                        && (aspect == Aspect::Callee) == value.is_some_and(Value::is_function);
                    (aspect, expected, value.filter(|_| is_own).map(of_value))
                }
                _ => {
                    let saw = value.map_or("another".into(), of_value);
                    let expected = "the same case as when it was recorded".into();
                    return Cause::Guard { aspect: Aspect::Value, subject, expected, saw };
                }
            };
        if saw.is_none() && found.is_some() {
            subject = format!("what it looks up in {subject}");
        }
        let saw = match saw {
            Some(saw) if saw == expected => "a different one".into(),
            saw => saw.unwrap_or("something else".into()),
        };
        Cause::Guard { aspect, subject, expected, saw }
    }
}
