//! Names the value in a register, for error messages and tracebacks.
//!
//! Invariant: a value gets a name only if it has that origin on every path.

use crate::{Constant, Function, Instr, Pc, Reg, Src};

type Description<'a> = (&'static str, &'a [u8]);

impl Function {
    /// What the value in `reg` is called just before the instruction at `pc`: a kind (`local`,
    /// `global`, `field`, `upvalue`, `method` or `constant`) and a name.
    ///
    /// At an [`Instr::CheckClosable`], this names the variable to be closed.
    pub fn describe_register(&self, pc: Pc, reg: Reg) -> Option<(&'static str, Vec<u8>)> {
        let (kind, name) = self.variable(pc, reg).or_else(|| self.table_entry(pc, reg))?;
        Some((kind, name.to_vec()))
    }

    fn local_name(&self, pc: Pc, reg: Reg) -> Option<&str> {
        let local = self.locals.iter().find(|local| local.reg == reg && local.scope.contains(&pc));
        local.map(|local| &*local.name)
    }

    /// Describes a local, an upvalue, a string constant, or a copy of one.
    fn variable(&self, pc: Pc, reg: Reg) -> Option<Description<'_>> {
        let local = |pc, reg| Some(("local", self.local_name(pc, reg)?.as_bytes()));
        local(pc, reg).or_else(|| match self.origin(pc, reg)? {
            (at, Instr::Move { src: Src::Reg(source), .. })
            | (at, Instr::GetCell { cell: source, .. }) => local(at, source),
            (_, Instr::Move { src: Src::Const(index), .. }) => {
                Some(("constant", self.string(index)?))
            }
            (_, Instr::GetUpvalue { upvalue, .. }) => Some(self.upvalue(upvalue)),
            _ => None,
        })
    }

    /// Describes a value that was read from a table.
    fn table_entry(&self, pc: Pc, reg: Reg) -> Option<Description<'_>> {
        let kind_in = |table: Option<Description>| match table {
            Some(("local" | "upvalue", b"_ENV")) => "global",
            _ => "field",
        };
        match self.origin(pc, reg)? {
            (_, Instr::GetGlobal { upvalue, key, .. }) => {
                Some((kind_in(Some(self.upvalue(upvalue))), self.string(key)?))
            }
            (_, Instr::Method { dst, key, .. }) if dst == reg => {
                Some(("method", self.string(key)?))
            }
            (at, Instr::Get { table, key, .. }) => {
                let name: &[u8] = match key {
                    Src::Const(index) => match &self.constants[index as usize] {
                        Constant::Int(0..=255) => return Some(("field", b"integer index")),
                        Constant::Str(name) => name,
                        _ => b"?",
                    },
                    Src::Reg(_) => b"?",
                };
                Some((kind_in(self.variable(at, table)), name))
            }
            _ => None,
        }
    }

    /// The instruction that last wrote `reg` before `pc`, unless a jump can bypass it.
    fn origin(&self, pc: Pc, reg: Reg) -> Option<(Pc, Instr)> {
        let before = self.code.get(..pc as usize)?;
        let at = before.iter().rposition(|instr| instr.overwrites().contains(reg))?;
        let mut targets = before[..at].iter().filter_map(|instr| instr.target());
        let bypassed = targets.any(|target| at < target as usize && target <= pc);
        (!bypassed).then_some((at as Pc, before[at]))
    }

    fn upvalue(&self, index: u8) -> Description<'_> {
        ("upvalue", self.upvalues[usize::from(index)].name.as_bytes())
    }

    fn string(&self, index: u32) -> Option<&[u8]> {
        match &self.constants[index as usize] {
            Constant::Str(text) => Some(text),
            _ => None,
        }
    }
}
