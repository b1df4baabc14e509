//! Says why compiled code has left: what the guard expected, and what is there instead.
//!
//! Invariant: the interpreter stands at the exit and has not gone on, so the registers still hold
//! the values that the guard saw.

mod conditions;
mod scene;

use moonwake_heap::{Class, Gc, Header, Object, Tag, Value};
use moonwake_ir::{self as ir, Const, Descr, Op, OpClass, Opcode, Operand, Storage};
use moonwake_syntax::{Instr, Reg};
use moonwake_tracer::{Aspect, Cause, Failure};

use self::conditions::{Reading, Topic};
use self::scene::{Access, Named, Scene};
use super::Engine;
use super::anchors::Anchor;
use super::phrases::{of_items, of_list, of_object, of_shapes, of_tag, of_value};
use super::position::Activity;

/// Follows the operands of a guard that has failed back to the program's values.
struct Inquiry<'a> {
    scene: Scene<'a>,
    failure: &'a Failure<'a, Engine>,
}

pub fn cause(vm: &Engine, failure: &Failure<Engine>) -> Cause {
    let Activity::Running { proto, pc, .. } = failure.frame.position.activity else {
        return Cause::Branch;
    };
    let inquiry = Inquiry { scene: Scene::new(vm, proto, pc), failure };
    failure.guard.map_or_else(|| inquiry.unsupported(), |failed| inquiry.mismatch(failed))
}

fn guard(aspect: Aspect, subject: &str, expected: impl Into<String>, saw: String) -> Cause {
    Cause::Guard { aspect, subject: subject.into(), expected: expected.into(), saw }
}

/// A descriptor's name, without the number that tells it from another of that name.
fn unnumbered(name: &str) -> &str {
    let split = name.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok());
    split.map_or(name, |(name, _)| name)
}

/// Where operands come from.
impl Inquiry<'_> {
    fn definition(&self, operand: Operand) -> Option<&Op> {
        let var = operand.as_var()?;
        self.failure.ops.iter().find(|op| op.result == Some(var))
    }

    /// Whether `value` is the variable `operand`, or has that for its payload.
    fn holds(&self, value: Operand, operand: Operand) -> bool {
        let boxes = |op: &Op| op.opcode == Opcode::Box && op.args[0] == operand;
        operand.as_var().is_some()
            && (value == operand || self.definition(value).is_some_and(boxes))
    }

    /// The register that holds `operand`, if possible one with a name.
    fn holder(&self, operand: Operand) -> Option<Reg> {
        let (frame, base) = (&self.failure.frame, self.failure.frame.position.base());
        let slots = frame.layout.slots.iter().zip(frame.values);
        let holders = slots.filter(|(_, value)| self.holds(**value, operand));
        let registers = holders.filter_map(|(slot, _)| Reg::try_from(slot.checked_sub(base)?).ok());
        registers.min_by_key(|&reg| !self.scene.has_name(reg))
    }

    fn constant(&self, operand: Operand) -> Option<Gc<Header>> {
        let (Const::Ref(address) | Const::Dyn(_, address)) = operand.as_const()? else {
            return None;
        };
        self.failure.unit.constants().find(|object| object.address() as u64 == address)
    }

    /// The value that `operand` is, or is a part of, or is computed from.
    fn owner(&self, operand: Operand) -> Option<Named> {
        let frame = &self.failure.frame;
        let function = frame.layout.slots.binary_search(&(frame.position.base() - 1));
        if let Some(reg) = self.holder(operand) {
            return Some(self.scene.named(reg));
        } else if function.is_ok_and(|at| self.holds(frame.values[at], operand)) {
            return Some(self.scene.running());
        } else if let Some(Object::Table(table)) = self.constant(operand).map(Gc::classify) {
            let indexed = self.scene.access().map(|access| access.table);
            let other = || Named { name: of_value(table.into()), value: table.into() };
            return Some(indexed.filter(|it| it.value == table.into()).unwrap_or_else(other));
        }
        let (op, descrs) = (self.definition(operand)?, self.failure.unit.descrs());
        let whole = || op.args.iter().find_map(|&arg| self.owner(arg));
        let Descr::Field(id) = op.descr else {
            let is_fetched = match (op.opcode, op.descr) {
                (Opcode::GetItem, Descr::Type(id)) => descrs[id].name.ends_with("Values"),
                (_, Descr::Function(id)) => {
                    ["get", "look_up"].iter().any(|start| descrs[id].name.starts_with(start))
                }
                (opcode, _) => opcode == Opcode::CallResult,
            };
            return if is_fetched { self.scene.fetched() } else { whole() };
        };
        let (field, name) = (&descrs[id], unnumbered(&descrs[id].name));
        match field.place.storage {
            Storage::Dyn if descrs[field.owner].name == "Cell" => self.scene.variable(),
            Storage::Dyn => {
                let Named { name: owner, value } = whole()?;
                let table = value.as_table()?;
                let mut keys = (0..).map_while(|slot| table.shape().key(slot));
                let key = keys.find(|key| [name, &field.name].contains(&&key.to_text()[..]))?;
                let name = match self.scene.access() {
                    Some(access) if access.key == key.into() => access.entry.name,
                    _ => format!("field '{}' of {owner}", key.to_text()),
                };
                Some(Named { name, value: table.raw_get(key.into()) })
            }
            _ if matches!(name, "_metatable" | "metatable") => {
                Some(self.scene.metatable_of(whole()?))
            }
            _ => whole(),
        }
    }

    /// What the instruction has read to compute `operand`, and the operation that did so.
    fn reading(&self, operand: Operand) -> Option<(Reading<'_>, &Op)> {
        let op = self.definition(operand).filter(|_| self.holder(operand).is_none())?;
        let descrs = self.failure.unit.descrs();
        let reading = match (op.opcode, op.descr) {
            (_, Descr::Field(id)) if descrs[id].place.storage == Storage::Dyn => return None,
            (_, Descr::Field(id)) => Reading::Field(unnumbered(&descrs[id].name)),
            (_, Descr::Function(id)) => Reading::Call(&descrs[id].name),
            (opcode, Descr::Type(id)) => match (opcode, descrs[id].name == "Str") {
                (Opcode::ArrayLen, true) => Reading::Length,
                (Opcode::ArrayLen, false) => Reading::Room,
                (_, true) => Reading::Byte,
                (_, false) => Reading::Item,
            },
            _ => match op.args.iter().find_map(|&arg| self.reading(arg))? {
                (Reading::Field("_flags"), load) => {
                    return Some((Reading::Flags(op.args.get(1)?.as_int()? as u8), load));
                }
                found => return Some(found),
            },
        };
        Some((reading, op))
    }
}

/// What was wrong.
impl Inquiry<'_> {
    fn unsupported(&self) -> Cause {
        let is_loop = Anchor::at(self.failure.unit.anchor()).is_loop();
        match (self.scene.instr(), self.scene.callee()) {
            (Instr::Return { .. }, _) => Cause::LoopEnd,
            (Instr::TailCall { .. }, Some(callee)) if is_loop && callee.as_closure().is_some() => {
                Cause::LoopEnd
            }
            (_, Some(callee)) => Cause::Unsupported(format!("a call of {}", of_value(callee))),
            (_, None) => Cause::Unsupported("a rare case of this operation".into()),
        }
    }

    /// The value that `operand` is, or is the payload of.
    fn tested(&self, operand: Operand) -> Option<Named> {
        self.owner(operand).or_else(|| self.scene.fetched())
    }

    fn wrong_tag(&self, operand: Operand, expected: Tag) -> Option<Cause> {
        let Named { name, value } = self.tested(operand)?;
        let (expected, saw) = (of_tag(expected), of_tag(value.tag()));
        (expected != saw).then(|| guard(Aspect::Type, &name, expected, saw))
    }

    fn wrong_items(&self, operand: Operand, array: &str) -> Option<Cause> {
        let Named { name, value } = self.owner(operand)?;
        let mut classes = [Class::Ints, Class::Floats, Class::Booleans].into_iter();
        let class = classes.find(|class| format!("{class:?}") == array).unwrap_or(Class::Values);
        let expected = match array {
            "Mixed" => "a list of integers and floats".into(),
            _ => format!("a list of {}", of_items(class)),
        };
        let saw = of_list(value.as_table()?);
        // Every list starts empty, so the program has no say in that.
        let aspect = if value.as_table()?.len() == 0 { Aspect::Value } else { Aspect::Type };
        (expected != saw).then(|| guard(aspect, &name, expected, saw))
    }

    fn wrong_object(&self, operand: Operand, expected: Object) -> Option<Cause> {
        let Named { name, value } = self.tested(operand)?;
        let aspect = match expected {
            Object::Shape(shape) => {
                let actual = Some(value.as_table()?.shape()).filter(|&actual| actual != shape)?;
                let (expected, saw) = of_shapes(shape, actual);
                return Some(guard(Aspect::Shape, &name, expected, saw));
            }
            // A site that sees many shapes compares the key in the place where it was before.
            Object::Str(key) if let Some((Reading::Field(_), _)) = self.reading(operand) => {
                let expected =
                    format!("a table with the field '{}' in the same place", key.to_text());
                return Some(guard(Aspect::Shape, &name, expected, of_value(value)));
            }
            Object::Proto(_) | Object::Closure(_) | Object::Native(_) => Aspect::Callee,
            _ => Aspect::Value,
        };
        let (expected, saw) = (of_object(expected)?, of_value(value));
        let saw = if saw == expected { "another one like it".into() } else { saw };
        Some(guard(aspect, &name, expected, saw))
    }

    /// For a test of a value's tag, which is to be `truth`.
    fn wrong_kind(&self, test: &Op, truth: bool) -> Option<Cause> {
        let input = self.definition(*test.args.first()?).filter(|it| it.opcode == Opcode::TagOf)?;
        let tag = *Tag::ALL.get(usize::try_from(test.args.get(1)?.as_int()?).ok()?)?;
        let Named { name, value } = self.tested(input.args[0])?;
        let (expected, holds) = match (test.opcode, truth) {
            _ if tag == Tag::Absent => return None,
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
        (!holds).then(|| guard(Aspect::Value, &name, expected, of_value(value)))
    }

    /// For a test of where an integer key is in a list.
    fn wrong_key(&self, test: &Op, truth: bool) -> Option<Cause> {
        let bound = *test.args.get(1)?;
        let (Reading::Field("_len" | "count"), load) = self.reading(bound)? else {
            return None;
        };
        let Access { table, key, .. } = self.scene.access()?;
        let (key, keys) = (key.coerce_to_int()?, table.value.as_table()?.run().keys());
        let place = match (test.opcode, truth) {
            (Opcode::UintLt, true) => "within",
            (Opcode::UintLt, false) => "outside",
            (Opcode::IntEq, true) if load.result == bound.as_var() => "just after the end of",
            (Opcode::IntEq, true) => "the last of",
            (Opcode::IntEq, false) => "before the last of",
            _ => "apart from the list in",
        };
        let saw = match keys.start {
            first if first == 1 || keys.is_empty() => {
                format!("{key} where the length is {}", keys.end - first)
            }
            first => format!("{key} where the keys go from {first} to {}", keys.end - 1),
        };
        Some(guard(Aspect::Value, "the key", format!("{place} {}", table.name), saw))
    }

    /// For a test of the VM's own data.
    fn wrong_state(&self, test: &Op, truth: bool) -> Option<Cause> {
        let (reading, load) = test.args.iter().rev().find_map(|&arg| self.reading(arg))?;
        let (topic, if_true, if_false) = conditions::meaning(reading, test.opcode)?;
        let subject = match topic {
            Topic::Owner => {
                let owner = load.args.iter().find_map(|&arg| self.owner(arg));
                let Named { name, value } = owner.or_else(|| Some(self.scene.access()?.table))?;
                let now =
                    value.as_table().and_then(|it| conditions::outcome(reading, test.opcode, it));
                (now != Some(truth)).then_some(name)?
            }
            Topic::Outcome => format!("the outcome of {}", of_value(self.scene.callee()?)),
            Topic::Other(topic) => topic.into(),
        };
        let (expected, saw) = if truth { (if_true, if_false) } else { (if_false, if_true) };
        Some(guard(Aspect::Value, &subject, expected, saw.into()))
    }

    /// For a comparison of the program's own numbers.
    fn wrong_number(&self, test: &Op, truth: bool) -> Option<Cause> {
        let term = |operand: Operand| match operand.as_const() {
            Some(Const::Int(int)) => Some(int.to_string()),
            Some(Const::Float(bits)) => Some(of_value(Value::from(f64::from_bits(bits)))),
            _ => {
                let is_plain = |op: &Op| op.opcode == Opcode::Unbox;
                let name = self.owner(operand)?.name;
                let is_computed = self.holder(operand).is_none()
                    && !self.definition(operand).is_none_or(is_plain);
                Some(if is_computed { format!("a number made from {name}") } else { name })
            }
        };
        let relation = conditions::relation(test.opcode)?[usize::from(!truth)];
        let expected = format!("{relation} {}", term(*test.args.get(1)?)?);
        let (name, values) = self.scene.operands();
        let saw = format!("{} as {name}", list(&values));
        Some(guard(Aspect::Value, &term(test.args[0])?, expected, saw))
    }

    /// The optimizer may have given the exit to a later guard, so what the recorded one checks is
    /// only blamed if it is wrong. Otherwise this lists what the instruction works on.
    fn mismatch(&self, failed: &Op) -> Cause {
        let truth = !matches!(failed.opcode, Opcode::GuardFalse | Opcode::GuardIsnull);
        let operand = failed.args.first().copied();
        let is_on_truth = matches!(failed.opcode, Opcode::GuardTrue | Opcode::GuardFalse);
        let computed = operand.filter(|_| is_on_truth).and_then(|it| self.definition(it));
        let test = computed.filter(|op| op.opcode.class() == OpClass::Pure).unwrap_or(failed);
        let constant = failed.args.get(1).and_then(|&operand| self.constant(operand));
        let cause = operand.and_then(|operand| match (failed.opcode, failed.descr) {
            (_, Descr::Tag(ir::Tag(tag))) => self.wrong_tag(operand, Tag::ALL[usize::from(tag)]),
            (_, Descr::Type(id)) => self.wrong_items(operand, &self.failure.unit.descrs()[id].name),
            (Opcode::GuardValue, _) => self.wrong_object(operand, constant?.classify()),
            _ => self.wrong_kind(test, truth).or_else(|| self.wrong_key(test, truth)),
        });
        let cause = cause.or_else(|| self.wrong_state(test, truth));
        cause.or_else(|| self.wrong_number(test, truth)).unwrap_or_else(|| {
            let (subject, values) = self.scene.operands();
            let saw = if values.is_empty() { "that it has changed".into() } else { list(&values) };
            guard(Aspect::Value, &subject, "as when this was recorded", saw)
        })
    }
}

fn list(values: &[Value]) -> String {
    values.iter().copied().map(of_value).collect::<Vec<_>>().join(", ")
}
