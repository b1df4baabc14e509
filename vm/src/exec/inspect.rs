//! The stack as programs see it: levels, positions and the names of functions and variables.
//!
//! The library's own Lua code is not shown. The frame of a native's body looks like that native,
//! and the frames of its helpers are no levels at all.

use moonwake_heap::{Event, Frame, Gc, Proto, Stack, Str, Table, Value};
use moonwake_syntax::{CompareOp, Instr, Pc, Src, UnaryOp};

use super::arith_event;
use crate::error::{Error, clip, compose};
use crate::native::Defined;
use crate::text::Digits;
use crate::vm::Vm;

/// A kind of name, such as `local`, and the name.
pub type Name = (&'static str, Vec<u8>);

/// `chunk:line: `, or nothing in the library.
pub fn position_prefix(proto: &Proto, pc: Pc) -> Vec<u8> {
    match proto.line(pc) {
        Some(line) => {
            compose(&[&proto.chunk.short_name(), b":", Digits::of_int(line.into()).bytes(), b": "])
        }
        None if proto.chunk.is_library => Vec::new(),
        None => b"?:-1: ".to_vec(),
    }
}

/// What the program calls an operand of the instruction at `pc`.
fn operand_name(proto: &Proto, pc: Pc, operand: Src) -> Option<Name> {
    let name = match operand {
        _ if proto.chunk.is_library => None,
        Src::Reg(reg) => proto.function.describe_register(pc, reg),
        Src::Const(_) => {
            Some(("constant", clip(proto.constant(operand)?.as_str()?.bytes()).to_vec()))
        }
    };
    name.filter(|(kind, _)| !proto.chunk.is_stripped || !matches!(*kind, "local" | "upvalue"))
}

/// What the instruction at `pc` calls the function that it calls.
fn callee_name(proto: &Proto, pc: Pc) -> Option<Name> {
    let event = match proto.instr(pc) {
        _ if proto.chunk.is_library => return None,
        Instr::Call { func, .. } | Instr::TailCall { func, .. } => {
            return operand_name(proto, pc, Src::Reg(func));
        }
        Instr::IterCall { .. } => return Some(("for iterator", b"for iterator".to_vec())),
        Instr::Get { .. } | Instr::GetGlobal { .. } | Instr::Method { .. } => Event::Index,
        Instr::Set { .. } | Instr::SetGlobal { .. } => Event::NewIndex,
        Instr::Arith { op, .. } => arith_event(op),
        Instr::Unary { op: UnaryOp::Neg, .. } => Event::Neg,
        Instr::Unary { op: UnaryOp::BitNot, .. } => Event::BitNot,
        Instr::Unary { .. } => Event::Len,
        Instr::Concat { .. } => Event::Concat,
        Instr::Compare { op: CompareOp::Eq, .. } => Event::Eq,
        Instr::Compare { op: CompareOp::Lt, .. } => Event::Lt,
        Instr::Compare { op: CompareOp::Le, .. } => Event::Le,
        Instr::Close { .. } => Event::Close,
        _ => return None,
    };
    Some(("metamethod", Event::NAMES[event as usize][2..].into()))
}

/// Whether a frame is one of the library's helpers, in Lua or in Rust.
pub(super) fn is_hidden(stack: &Stack, frame: &Frame) -> bool {
    match stack.closure(frame) {
        Some(closure) => closure.proto.is_hidden(),
        None => stack.function(frame).as_native().is_some_and(|native| native.def().is_helper),
    }
}

/// What programs see of a stack.
pub trait Levels {
    /// The indexes of the frames that programs see, from level 0 on.
    fn levels(&self) -> impl Iterator<Item = usize>;

    /// The function that the frame at `index` appears to run.
    fn visible_function(&self, index: usize) -> Value;

    /// `chunk:line: ` for a level that runs Lua code, and otherwise nothing.
    fn position_of_level(&self, level: usize) -> Vec<u8>;

    /// What the caller of the frame at `index` calls its function.
    fn function_name(&self, index: usize) -> Option<Name>;

    /// The values that a hook is being told of, as the number of the first local and their count.
    fn transfer(&self, index: usize) -> Option<(usize, usize)>;
}

impl Levels for Stack {
    fn levels(&self) -> impl Iterator<Item = usize> {
        (0..self.frames.len()).rev().filter(move |&index| !is_hidden(self, &self.frames[index]))
    }

    fn visible_function(&self, index: usize) -> Value {
        let frame = &self.frames[index];
        let native = self.closure(frame).and_then(|c| c.proto.role.get().stands_for);
        native.map_or(self.function(frame), Value::from)
    }

    fn position_of_level(&self, level: usize) -> Vec<u8> {
        let position = self.levels().nth(level).and_then(|at| self.position(&self.frames[at]));
        let position = position.filter(|(proto, _)| level == 0 || !proto.chunk.is_stripped);
        position.map_or_else(Vec::new, |(proto, pc)| position_prefix(&proto, pc))
    }

    fn function_name(&self, index: usize) -> Option<Name> {
        let (frame, caller) = (&self.frames[index], &self.frames[index.checked_sub(1)?]);
        if frame.flags & Frame::TAIL == 0 && frame.want.is_for_hook() {
            return Some(("hook", b"?".to_vec()));
        }
        let (proto, pc) = self.position(caller)?;
        let starts_finalizer = proto.is_hidden()
            && frame.flags & Frame::FINALIZING != 0
            && self.frames[index.saturating_sub(3)].flags & Frame::FINALIZING == 0;
        let name = starts_finalizer.then(|| ("metamethod", b"__gc".to_vec()));
        name.or_else(|| callee_name(&proto, pc)).filter(|_| frame.flags & Frame::TAIL == 0)
    }

    fn transfer(&self, index: usize) -> Option<(usize, usize)> {
        super::hook::transfer(self, index)
    }
}

fn in_parentheses(name: Option<Name>) -> Vec<u8> {
    name.map_or_else(Vec::new, |(kind, name)| {
        [b" (", kind.as_bytes(), b" '", &name, b"')"].concat()
    })
}

impl Vm {
    /// The name of a value's type, or the `__name` in the metatable of a table or a userdata.
    pub fn type_name(&self, value: Value) -> String {
        let has_own = value.as_table().is_some() || value.as_userdata().is_some();
        let name = self.metamethod(value, Event::Name).as_str().filter(|_| has_own);
        name.map_or_else(
            || value.type_name().into(),
            |name| String::from_utf8_lossy(clip(name.bytes())).into(),
        )
    }

    /// ` (local 'x')` or the like, for an operand of the instruction in progress.
    pub(super) fn variable_info(&self, operand: Option<Src>) -> Vec<u8> {
        let Some((proto, pc)) = self.stack.position(self.frame()) else { return Vec::new() };
        in_parentheses(match (operand, proto.instr(pc)) {
            (None, _) => None,
            (_, Instr::GetGlobal { upvalue, .. } | Instr::SetGlobal { upvalue, .. }) => {
                let name = proto.function.upvalues[usize::from(upvalue)].name.as_bytes();
                Some(("upvalue", if proto.chunk.is_stripped { b"?" } else { name }.to_vec()))
            }
            (Some(operand), _) => operand_name(&proto, pc, operand),
        })
    }

    /// "attempt to `action` a nil value (local 'x')"
    #[cold]
    pub(super) fn operand_error(&self, action: &str, value: Value, operand: Option<Src>) -> Error {
        let message = format!("attempt to {action} a {} value", self.type_name(value));
        Error::runtime([message.into_bytes(), self.variable_info(operand)].concat())
    }

    #[cold]
    pub(super) fn call_error(&self, callee: Value, is_named: bool) -> Error {
        let position = self.stack.frames.last().and_then(|frame| self.stack.position(frame));
        let name = position.filter(|_| is_named).and_then(|(proto, pc)| callee_name(&proto, pc));
        let message = format!("attempt to call a {} value", self.type_name(callee));
        Error::runtime([message.into_bytes(), in_parentheses(name)].concat())
    }
}

fn named_entries(table: Gc<Table>) -> impl Iterator<Item = (Gc<Str>, Value)> {
    table.pairs().filter_map(|(key, value)| Some((key.as_str()?, value)))
}

impl Vm {
    fn loaded_modules(&self) -> Option<Gc<Table>> {
        named_entries(self.registry).find(|(name, _)| name.holds(b"_LOADED"))?.1.as_table()
    }

    /// The same as [`Vm::global_names`] for one function. That takes no search while a native is
    /// where the manual has it.
    pub(super) fn global_name(&mut self, function: Value) -> Option<Vec<u8>> {
        let own = function.as_native().map(|native| native.def().name).filter(|name| {
            let (module, field) = name.split_once('.').unwrap_or(("_G", name));
            let module = self.loaded_modules().and_then(|it| self.field(it, module).as_table());
            module.is_some_and(|module| self.field(module, field) == function)
        });
        own.map(Vec::from).or_else(|| self.global_names(&[function]).pop()?)
    }

    /// The name under which a loaded module holds each function, such as `string.rep` or `print`.
    pub fn global_names(&self, functions: &[Value]) -> Vec<Option<Vec<u8>>> {
        let mut names = vec![None; functions.len()];
        let mut note = |value: Value, name: &[&[u8]]| {
            for (_, slot) in functions.iter().zip(&mut names).filter(|&(&f, _)| f == value) {
                slot.get_or_insert_with(|| {
                    name.iter().map(|part| clip(part)).collect::<Vec<_>>().join(&b'.')
                });
            }
        };
        for (module_name, module) in self.loaded_modules().into_iter().flat_map(named_entries) {
            let module_name = module_name.bytes();
            note(module, &[module_name]);
            let Some(module) = module.as_table() else { continue };
            for (name, value) in named_entries(module).filter(|it| functions.contains(&it.1)) {
                note(value, &[module_name, name.bytes()][usize::from(module_name == b"_G")..]);
            }
        }
        names
    }
}
