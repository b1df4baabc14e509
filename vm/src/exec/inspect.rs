//! The stack as programs see it: levels, positions and the names of functions and variables.
//!
//! The library's own Lua code is not shown. The frame of a native's body looks like that native,
//! and the frames of its helpers are no levels at all.

use moonwake_syntax::{CompareOp, Instr, Pc, Src, UnaryOp};

use super::arith_event;
use crate::error::Error;
use crate::heap::Gc;
use crate::object::{Chunk, Event, Frame, Proto, Stack};
use crate::value::Value;
use crate::vm::Vm;

/// A kind of name, such as `local`, and the name.
pub type Name = (&'static str, Vec<u8>);

impl Chunk {
    /// The name that messages use, of at most 59 bytes.
    pub fn short_name(&self) -> Vec<u8> {
        const ROOM: usize = 59;
        match self.name.split_first() {
            _ if self.is_stripped => b"?".to_vec(),
            Some((b'=', name)) => name[..name.len().min(ROOM)].to_vec(),
            Some((b'@', path)) if path.len() <= ROOM => path.to_vec(),
            Some((b'@', path)) => [b"...", &path[path.len() - (ROOM - 3)..]].concat(),
            _ => {
                let room = ROOM - r#"[string "..."]"#.len();
                let line = self.name.split(|&byte| byte == b'\n').next().unwrap_or_default();
                let is_whole = line.len() == self.name.len() && line.len() < room;
                let rest: &[u8] = if is_whole { b"" } else { b"..." };
                [b"[string \"", &line[..line.len().min(room)], rest, b"\"]"].concat()
            }
        }
    }
}

impl Proto {
    /// `chunk:line: `, or nothing in the library.
    pub fn position_prefix(&self, pc: Pc) -> Vec<u8> {
        match self.line(pc) {
            Some(line) => [self.chunk.short_name(), format!(":{line}: ").into_bytes()].concat(),
            None if self.chunk.is_library => Vec::new(),
            None => b"?:-1: ".to_vec(),
        }
    }

    /// Whether its frames are no levels.
    pub fn is_hidden(&self) -> bool {
        self.chunk.is_library && self.builtin.get().stands_for.is_none()
    }

    /// What the program calls an operand of the instruction at `pc`.
    fn operand_name(&self, pc: Pc, operand: Src) -> Option<Name> {
        let name = match operand {
            _ if self.chunk.is_library => None,
            Src::Reg(reg) => self.function.describe_register(pc, reg),
            Src::Const(_) => Some(("constant", self.constant(operand)?.as_str()?.bytes().to_vec())),
        };
        name.filter(|(kind, _)| !self.chunk.is_stripped || !matches!(*kind, "local" | "upvalue"))
    }

    /// What the instruction at `pc` calls the function that it calls.
    fn callee_name(&self, pc: Pc) -> Option<Name> {
        let event = match self.instr(pc) {
            _ if self.chunk.is_library => return None,
            Instr::Call { func, .. } | Instr::TailCall { func, .. } => {
                return self.operand_name(pc, Src::Reg(func));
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
}

impl Stack {
    /// The function of a Lua frame, and the instruction in progress there.
    pub fn position(&self, frame: &Frame) -> Option<(Gc<Proto>, Pc)> {
        let proto = self.closure(frame)?.proto;
        Some((proto, proto.pc_of(frame.pc).saturating_sub(1)))
    }

    /// The indexes of the frames that programs see, from level 0 on.
    pub fn levels(&self) -> impl Iterator<Item = usize> {
        let is_hidden = |frame| self.closure(frame).is_some_and(|c| c.proto.is_hidden());
        (0..self.frames.len()).rev().filter(move |&index| !is_hidden(&self.frames[index]))
    }

    /// The function that the frame at `index` appears to run.
    pub fn visible_function(&self, index: usize) -> Value {
        let frame = &self.frames[index];
        let native = self.closure(frame).and_then(|c| c.proto.builtin.get().stands_for);
        native.map_or(self.function(frame), Value::from)
    }

    /// `chunk:line: ` for a level that runs Lua code, and otherwise nothing.
    pub fn position_of_level(&self, level: usize) -> Vec<u8> {
        let position = self.levels().nth(level).and_then(|at| self.position(&self.frames[at]));
        let position = position.filter(|(proto, _)| level == 0 || !proto.chunk.is_stripped);
        position.map_or_else(Vec::new, |(proto, pc)| proto.position_prefix(pc))
    }

    /// What the caller of the frame at `index` calls its function.
    pub fn function_name(&self, index: usize) -> Option<Name> {
        let (frame, caller) = (&self.frames[index], &self.frames[index.checked_sub(1)?]);
        if frame.flags & Frame::TAIL == 0 && frame.want.is_for_hook() {
            return Some(("hook", b"?".to_vec()));
        }
        let (proto, pc) = self.position(caller)?;
        let starts_finalizer = proto.is_hidden()
            && frame.flags & Frame::FINALIZING != 0
            && self.frames[index.saturating_sub(3)].flags & Frame::FINALIZING == 0;
        let name = starts_finalizer.then(|| ("metamethod", b"__gc".to_vec()));
        name.or_else(|| proto.callee_name(pc)).filter(|_| frame.flags & Frame::TAIL == 0)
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
        name.map_or_else(|| value.type_name().into(), Gc::to_text)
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
            (Some(operand), _) => proto.operand_name(pc, operand),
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
        let name = position.filter(|_| is_named).and_then(|(proto, pc)| proto.callee_name(pc));
        let message = format!("attempt to call a {} value", self.type_name(callee));
        Error::runtime([message.into_bytes(), in_parentheses(name)].concat())
    }
}
