//! Says why compiled code has left: what the guard expected, and what is there instead.
//!
//! Invariant: the interpreter stands at the exit and has not gone on, so the registers still hold
//! the values that the guard saw.

use moonwake_heap::{Class, Event, Gc, Header, Object, Proto, Tag, Value};
use moonwake_ir::{self as ir, Const, Descr, Op, Opcode, Operand};
use moonwake_syntax::{Count, Instr, Pc, Reg, Src};
use moonwake_tracer::{Aspect, Cause, Failure};

use super::Engine;
use super::anchors::Anchor;
use super::phrases::{of_items, of_list, of_object, of_shapes, of_tag, of_value};
use super::position::Activity;

const AS_RECORDED: &str = "as when this was recorded";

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
    failure.guard.map_or_else(|| scene.unsupported(), |failed| scene.mismatch(failed))
}

/// A value, and what the source calls it.
struct Named {
    name: String,
    value: Value,
}

/// What an instruction indexes.
struct Access {
    table: Named,
    key: Value,
    /// What is there, or is inherited from a table.
    entry: Named,
}

fn guard(aspect: Aspect, subject: &str, expected: impl Into<String>, saw: String) -> Cause {
    Cause::Guard { aspect, subject: subject.into(), expected: expected.into(), saw }
}

/// The instruction.
impl Scene<'_> {
    fn register(&self, reg: Reg) -> Value {
        let slot = self.vm.frame().base as usize + usize::from(reg);
        self.vm.stack.values.get(slot).copied().unwrap_or(Value::NIL)
    }

    fn read(&self, src: Src) -> Value {
        match src {
            Src::Reg(reg) => self.register(reg),
            Src::Const(index) => self.proto.constants[index as usize],
        }
    }

    /// What the source calls the value in `reg` just before `pc`.
    fn name_at(&self, pc: Pc, reg: Reg) -> Option<String> {
        self.proto.line(pc)?;
        let (kind, name) = self.proto.function.describe_register(pc, reg)?;
        if !matches!(&name[..], b"?" | b"integer index") {
            let is_hidden = kind == "local" && name.starts_with(b"(");
            return (!is_hidden).then(|| format!("{kind} '{}'", String::from_utf8_lossy(&name)));
        }
        // Error messages do not name the table that a computed key was looked up in.
        let table = (0..pc).rev().find_map(|at| match self.proto.instr(at) {
            Instr::Get { dst, table, .. } if dst == reg => Some(self.name_at(at, table)),
            _ => None,
        });
        Some(match table.flatten() {
            Some(table) if table.starts_with("an item of") => table,
            table => format!("an item of {}", table.as_deref().unwrap_or("a table")),
        })
    }

    fn named(&self, reg: Reg) -> Named {
        let name = self.name_at(self.pc, reg).unwrap_or_else(|| {
            match self.proto.instr(self.pc) {
                _ if self.proto.line(self.pc).is_none() => "a value in a library function",
                Instr::Call { func, .. } | Instr::TailCall { func, .. } if func == reg => {
                    "the callee"
                }
                Instr::Call { .. } | Instr::TailCall { .. } => "an argument",
                Instr::ForPrep { .. } | Instr::ForLoop { .. } => "a bound of the loop",
                Instr::IterCall { .. } | Instr::IterNext { .. } => "what the loop goes through",
                Instr::Return { .. } => "a result",
                _ => "an operand",
            }
            .into()
        });
        Named { name, value: self.register(reg) }
    }

    fn upvalue(&self, index: u8) -> Named {
        let name = format!("upvalue '{}'", self.proto.function.upvalues[usize::from(index)].name);
        Named { name, value: self.vm.closure().cell(index.into()).value.get() }
    }

    fn access(&self) -> Option<Access> {
        const LONGEST_CHAIN: usize = 16;
        let (table, key, kind) = match self.proto.instr(self.pc) {
            Instr::Get { table, key, .. } | Instr::Set { table, key, .. } => {
                (self.named(table), key, "field")
            }
            Instr::Method { object, key, .. } => (self.named(object), Src::Const(key), "method"),
            Instr::GetGlobal { upvalue, key, .. } | Instr::SetGlobal { upvalue, key, .. } => {
                (self.upvalue(upvalue), Src::Const(key), "global")
            }
            _ => return None,
        };
        let literal = self.read(key).as_str().filter(|_| matches!(key, Src::Const(_)));
        let name = match literal.map(Gc::to_text) {
            Some(name) if kind == "global" => format!("global '{name}'"),
            Some(name) => format!("{kind} '{name}' of {}", table.name),
            None if table.name.starts_with("an item of") => table.name.clone(),
            None => format!("an item of {}", table.name),
        };
        let key = self.read(key);
        let inherits = |&holder: &Value| Some(self.vm.metamethod(holder, Event::Index));
        let holders = std::iter::successors(Some(table.value), inherits).take(LONGEST_CHAIN);
        let mut entries = holders.filter_map(Value::as_table).map(|table| table.raw_get(key));
        let value = entries.find(|value| !value.is_nil()).unwrap_or(Value::NIL);
        Some(Access { table, key, entry: Named { name, value } })
    }

    /// The value that the instruction fetches from the heap.
    fn fetched(&self) -> Option<Named> {
        match self.proto.instr(self.pc) {
            Instr::GetUpvalue { upvalue, .. } => Some(self.upvalue(upvalue)),
            Instr::GetCell { cell, .. } => Some(Named {
                value: self.register(cell).as_cell()?.value.get(),
                ..self.named(cell)
            }),
            _ => self.access().map(|access| access.entry),
        }
    }

    /// What to call all that the instruction works on, and those values.
    fn operands(&self) -> (String, Vec<Value>) {
        const MOST: u8 = 4;
        let registers = |first: Reg, count: u8| {
            (0..count.min(MOST)).map(|n| self.register(first.saturating_add(n))).collect()
        };
        let (name, values) = match self.proto.instr(self.pc) {
            Instr::Arith { lhs, rhs, .. } | Instr::Compare { lhs, rhs, .. } => {
                ("the operands", vec![self.read(lhs), self.read(rhs)])
            }
            Instr::Unary { src, .. } | Instr::Test { src, .. } => {
                ("the operand", registers(src, 1))
            }
            Instr::Concat { first, count } => ("the parts of a string", registers(first, count)),
            Instr::ForPrep { base, .. } | Instr::ForLoop { base, .. } => {
                ("the bounds of the loop", registers(base, 3))
            }
            Instr::IterCall { base, .. } | Instr::IterNext { base, .. } => {
                ("what the loop goes through", registers(base, 3))
            }
            Instr::Call { func, args, .. } | Instr::TailCall { func, args } => {
                let count = if let Count::Fixed(count) = args { count } else { 1 };
                let name = format!("the arguments of {}", of_value(self.register(func)));
                return (name, registers(func.saturating_add(1), count));
            }
            _ => match self.fetched() {
                Some(Named { name, value }) => return (name, vec![value]),
                None => ("the running function or coroutine", Vec::new()),
            },
        };
        (name.into(), values)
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
}

/// The guard.
impl Scene<'_> {
    fn definition(&self, operand: Operand) -> Option<&Op> {
        let var = operand.as_var()?;
        self.failure.ops.iter().find(|op| op.result == Some(var))
    }

    /// The register that holds `operand`, if possible one with a name.
    fn holder(&self, operand: Operand) -> Option<Reg> {
        let (frame, base) = (&self.failure.frame, self.failure.frame.position.base());
        let boxes = |op: &Op| op.opcode == Opcode::Box && op.args[0] == operand;
        let holds = |value| value == operand || self.definition(value).is_some_and(boxes);
        let slots = frame.layout.slots.iter().zip(frame.values);
        let holders = slots.filter(|(_, value)| holds(**value));
        let registers = holders.filter_map(|(slot, _)| Reg::try_from(slot.checked_sub(base)?).ok());
        registers.min_by_key(|&reg| self.name_at(self.pc, reg).is_none())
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

    /// The value that `operand` is, or is the payload of.
    fn tested(&self, operand: Operand) -> Option<Named> {
        match self.subject(operand) {
            Some((reg, 0)) => Some(self.named(reg)),
            _ => self.fetched(),
        }
    }

    fn wrong_tag(&self, operand: Operand, expected: Tag) -> Option<Cause> {
        let Named { name, value } = self.tested(operand)?;
        let (expected, saw) = (of_tag(expected), of_tag(value.tag()));
        (expected != saw).then(|| guard(Aspect::Type, &name, expected, saw))
    }

    fn wrong_items(&self, operand: Operand, array: &str) -> Option<Cause> {
        let Named { name, value } = self.named(self.subject(operand)?.0);
        let mut classes = [Class::Ints, Class::Floats, Class::Booleans].into_iter();
        let class = classes.find(|class| format!("{class:?}") == array).unwrap_or(Class::Values);
        let (expected, saw) =
            (format!("a list of {}", of_items(class)), of_list(value.as_table()?));
        // Every list starts empty, so the program has no say in that.
        let aspect = if value.as_table()?.len() == 0 { Aspect::Value } else { Aspect::Type };
        (expected != saw).then(|| guard(aspect, &name, expected, saw))
    }

    fn wrong_object(&self, operand: Operand, expected: Object) -> Option<Cause> {
        // A shape or a function's code is one load away from the value that has it.
        let owner = || match self.subject(operand) {
            Some((reg, 1)) => Some(self.named(reg)),
            _ => None,
        };
        let (aspect, Named { name, value }) = match expected {
            Object::Shape(shape) => {
                let Named { name, value } = owner()?;
                let actual = Some(value.as_table()?.shape()).filter(|&actual| actual != shape)?;
                let (expected, saw) = of_shapes(shape, actual);
                return Some(guard(Aspect::Shape, &name, expected, saw));
            }
            // A site that sees many shapes compares the key in the place where it was before.
            Object::Str(key) if let Some((reg, 2)) = self.subject(operand) => {
                let Named { name, value } = self.named(reg);
                let expected =
                    format!("a table with the field '{}' in the same place", key.to_text());
                return Some(guard(Aspect::Shape, &name, expected, of_value(value)));
            }
            Object::Proto(_) => (Aspect::Callee, owner().or_else(|| self.fetched())?),
            Object::Closure(_) | Object::Native(_) => (Aspect::Callee, self.tested(operand)?),
            _ => (Aspect::Value, self.tested(operand)?),
        };
        let (expected, saw) = (of_object(expected)?, of_value(value));
        let saw = if saw == expected { "another one like it".into() } else { saw };
        Some(guard(aspect, &name, expected, saw))
    }

    /// For a guard on a computed condition, which is to be `truth`.
    fn wrong_condition(&self, condition: Operand, truth: bool) -> Option<Cause> {
        let test = self.definition(condition)?;
        let input = test.args.first().and_then(|&operand| self.definition(operand));
        if let Some(input) = input.filter(|input| input.opcode == Opcode::TagOf) {
            let tag = *Tag::ALL.get(usize::try_from(test.args.get(1)?.as_int()?).ok()?)?;
            let Named { name, value } = self.tested(input.args[0])?;
            let (expected, holds) = match (test.opcode, truth) {
                (Opcode::IntNe, true) | (Opcode::IntEq, false) => {
                    (format!("other than {}", of_tag(tag)), value.tag() != tag)
                }
                (Opcode::IntEq | Opcode::IntNe, _) => (of_tag(tag), value.tag() == tag),
                (Opcode::IntGt, _) if tag == Tag::False => {
                    let expected = if truth { "true" } else { "false or nil" };
                    (expected.into(), value.is_truthy() == truth)
                }
                _ => return None,
            };
            return (!holds).then(|| guard(Aspect::Value, &name, expected, of_value(value)));
        }
        let Access { table, key, .. } = self.access().filter(|_| test.opcode == Opcode::UintLt)?;
        let (index, len) = (key.as_int()?, table.value.as_table()?.len() as i64);
        let expected = format!("{} {}", if truth { "within" } else { "outside" }, table.name);
        let saw = format!("{index} where the length is {len}");
        ((1..=len).contains(&index) != truth)
            .then(|| guard(Aspect::Value, "the key", expected, saw))
    }

    /// For any other guard of an access, by what the guard looks at.
    fn wrong_layout(&self, failed: &Op) -> Option<Cause> {
        let Access { table, key, entry } = self.access()?;
        let inputs = |op: &&Op| op.args.iter().find_map(|&operand| self.definition(operand));
        let mut chain = std::iter::successors(Some(failed), inputs).skip(1);
        let source = chain.find(|op| op.opcode.class() != ir::OpClass::Pure);
        let descrs = self.failure.unit.descrs();
        let name = source.map_or("", |op| match op.descr {
            Descr::Field(id) => &descrs[id].name,
            Descr::Function(id) => &descrs[id].name,
            _ => "",
        });
        let is_null = failed.opcode == Opcode::GuardIsnull;
        let expected = match name {
            "_metatable" if is_null => "a table without a metatable",
            "_metatable" => "a table with a metatable",
            "_hash" if is_null => "a table without a hash part",
            "_hash" => "a table with a hash part",
            "_flags" => "the same kind of list, as to its first index and its holes",
            "find_entry" if entry.value.is_nil() => "a table that has the key",
            "find_entry" => "a table that lacks the key",
            "look_up" => "a table that inherits only from tables",
            _ if source.is_some_and(|op| op.opcode == Opcode::ArrayLen) => {
                "a list with as much room to grow as when this was recorded"
            }
            _ => AS_RECORDED,
        };
        let mut saw = format!("{} and the key {}", of_value(table.value), of_value(key));
        if let Instr::Set { src, .. } | Instr::SetGlobal { src, .. } = self.proto.instr(self.pc) {
            saw += &format!(", for {}", of_value(self.read(src)));
        }
        Some(guard(Aspect::Value, &table.name, expected, saw))
    }

    /// The optimizer may have given the exit to another guard, so what the recorded one checks is
    /// only blamed if it is wrong. Otherwise this lists what the instruction works on.
    fn mismatch(&self, failed: &Op) -> Cause {
        let constant = failed.args.get(1).and_then(|&operand| self.constant(operand));
        let cause = failed.args.first().and_then(|&operand| match (failed.opcode, failed.descr) {
            (_, Descr::Tag(ir::Tag(tag))) => self.wrong_tag(operand, Tag::ALL[usize::from(tag)]),
            (_, Descr::Type(id)) => self.wrong_items(operand, &self.failure.unit.descrs()[id].name),
            (Opcode::GuardValue, _) => self.wrong_object(operand, constant?.classify()),
            (Opcode::GuardTrue, _) => self.wrong_condition(operand, true),
            (Opcode::GuardFalse, _) => self.wrong_condition(operand, false),
            _ => None,
        });
        cause.or_else(|| self.wrong_layout(failed)).unwrap_or_else(|| {
            let (subject, values) = self.operands();
            let saw = values.into_iter().map(of_value).collect::<Vec<_>>().join(", ");
            let saw = if saw.is_empty() { "that it has changed".into() } else { saw };
            guard(Aspect::Value, &subject, AS_RECORDED, saw)
        })
    }
}
