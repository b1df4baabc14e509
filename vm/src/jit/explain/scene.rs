//! The instruction that an exit retries: the values that it works on, by their names in the source.
//!
//! Invariant: the interpreter stands at that instruction and has not run it.

use moonwake_heap::{Event, Gc, Proto, Value};
use moonwake_syntax::{Count, Instr, Pc, Reg, Src};

use crate::jit::Engine;
use crate::jit::phrases::of_value;
use crate::native::Defined;

pub struct Scene<'a> {
    vm: &'a Engine,
    proto: Gc<Proto>,
    pc: Pc,
}

/// A value, and what the source calls it.
pub struct Named {
    pub name: String,
    pub value: Value,
}

/// What an instruction indexes.
pub struct Access {
    pub table: Named,
    pub key: Value,
    /// What is there, or is inherited from a table.
    pub entry: Named,
}

impl<'a> Scene<'a> {
    pub fn new(vm: &'a Engine, proto: Gc<Proto>, pc: Pc) -> Self {
        Scene { vm, proto, pc }
    }

    pub fn instr(&self) -> Instr {
        self.proto.instr(self.pc)
    }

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

    pub fn has_name(&self, reg: Reg) -> bool {
        self.name_at(self.pc, reg).is_some()
    }

    pub fn named(&self, reg: Reg) -> Named {
        let name = self.name_at(self.pc, reg).unwrap_or_else(|| {
            match self.instr() {
                _ if self.proto.line(self.pc).is_none() => "a value in a library function",
                Instr::Call { func, .. } | Instr::TailCall { func, .. } if func == reg => {
                    "the callee"
                }
                Instr::Call { .. } | Instr::TailCall { .. } => "an argument",
                Instr::ForPrep { .. } | Instr::ForLoop { .. } => "a bound of the loop",
                Instr::IterCall { base, .. } if reg == base => "the loop's iterator",
                Instr::IterCall { .. } if self.register(reg).as_table().is_some() => {
                    "the loop's table"
                }
                Instr::IterCall { .. } | Instr::IterNext { .. } => "what the loop goes through",
                Instr::Return { .. } => "a result",
                Instr::Get { key, .. } | Instr::Set { key, .. } if key == Src::Reg(reg) => {
                    "the key"
                }
                Instr::Set { src, .. } if src == Src::Reg(reg) => "the value to store",
                Instr::Get { .. } | Instr::Set { .. } | Instr::Method { .. } => "the table",
                _ => "an operand",
            }
            .into()
        });
        Named { name, value: self.register(reg) }
    }

    pub fn running(&self) -> Named {
        Named { name: "the running function".into(), value: self.vm.closure().into() }
    }

    fn upvalue(&self, index: u8) -> Named {
        let name = format!("upvalue '{}'", self.proto.function.upvalues[usize::from(index)].name);
        Named { name, value: self.vm.closure().cell(index.into()).value.get() }
    }

    pub fn metatable_of(&self, Named { name, value }: Named) -> Named {
        Named { name: format!("the metatable of {name}"), value: self.vm.metatable(value).into() }
    }

    /// The step of a loop by `pairs` or `ipairs`.
    fn step(&self, base: Reg) -> Option<Access> {
        let (table, control) = (self.named(base + 1), self.register(base + 2));
        let entries = table.value.as_table()?;
        let key = match self.register(base).as_native()?.def().name {
            "next" => entries.next_from(entries.cursor_after(control)?).map(|step| step.0).into(),
            _ => Value::from(control.as_int()?.wrapping_add(1)),
        };
        let entry = Named { name: "the loop's next item".into(), value: entries.raw_get(key) };
        Some(Access { table, key, entry })
    }

    pub fn access(&self) -> Option<Access> {
        const LONGEST_CHAIN: usize = 16;
        let (table, key, kind) = match self.instr() {
            Instr::Get { table, key, .. } | Instr::Set { table, key, .. } => {
                (self.named(table), key, "field")
            }
            Instr::Method { object, key, .. } => (self.named(object), Src::Const(key), "method"),
            Instr::GetGlobal { upvalue, key, .. } | Instr::SetGlobal { upvalue, key, .. } => {
                (self.upvalue(upvalue), Src::Const(key), "field")
            }
            Instr::IterCall { base, .. } => return self.step(base),
            _ => return None,
        };
        let literal = self.read(key).as_str().filter(|_| matches!(key, Src::Const(_)));
        let name = match literal.map(Gc::to_text) {
            Some(name) if table.name == "upvalue '_ENV'" => format!("global '{name}'"),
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

    /// The captured variable that the instruction reads, or indexes.
    pub fn variable(&self) -> Option<Named> {
        match self.instr() {
            Instr::GetUpvalue { upvalue, .. }
            | Instr::GetGlobal { upvalue, .. }
            | Instr::SetGlobal { upvalue, .. } => Some(self.upvalue(upvalue)),
            Instr::GetCell { cell, .. } => Some(Named {
                value: self.register(cell).as_cell()?.value.get(),
                ..self.named(cell)
            }),
            _ => None,
        }
    }

    /// The value that the instruction fetches from the heap.
    pub fn fetched(&self) -> Option<Named> {
        self.access().map(|access| access.entry).or_else(|| self.variable())
    }

    /// The function that the instruction calls.
    pub fn callee(&self) -> Option<Value> {
        match self.instr() {
            Instr::Call { func, .. } | Instr::TailCall { func, .. } => Some(self.register(func)),
            Instr::IterCall { base, .. } => Some(self.register(base)),
            _ => None,
        }
    }

    /// What to call all that the instruction works on, and those values.
    pub fn operands(&self) -> (String, Vec<Value>) {
        const MOST: u8 = 4;
        let registers = |first: Reg, count: u8| {
            (0..count.min(MOST)).map(|n| self.register(first.saturating_add(n))).collect()
        };
        let (name, values) = match self.instr() {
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
}
