//! Finds the statements like `s = s .. piece` whose old string nothing else can refer to.
//!
//! Invariant: on every path to such a statement, the variable has got its value from a constant or a
//! concatenation, and has since been read only in ways that keep no reference. That leaves out what
//! `__concat` and the debug library can do, which the VM must see to.

use crate::{CompareOp, Function, Instr, Pc, Reg, Src, UnaryOp};

impl Function {
    /// Whether the instruction at `pc` is a concatenation that holds the last reference to its first
    /// operand, if a concatenation made that.
    pub fn is_private_append(&self, pc: Pc) -> bool {
        // Most fail here, before anything takes time in proportion to the function.
        let Some((start, variable)) = self.append_statement(pc as usize) else { return false };
        let mut jumps = vec![Vec::new(); self.code.len()];
        for (from, instr) in self.code.iter().enumerate() {
            instr.target().inspect(|&target| jumps[target as usize].push(from));
        }
        let mut sources = jumps[start + 1..=pc as usize + 1].iter().flatten();
        if sources.any(|from| !(start..pc as usize).contains(from)) {
            return false;
        }
        let (mut seen, mut pending) = (vec![false; self.code.len()], vec![start]);
        while let Some(at) = pending.pop() {
            let Some(previous) = at.checked_sub(1) else { return false };
            let falls_here = self.code[previous].falls_through().then_some(previous);
            for from in falls_here.into_iter().chain(jumps[at].iter().copied()) {
                if std::mem::replace(&mut seen[from], true) || self.is_fresh(from, variable, &jumps)
                {
                    continue;
                } else if self.may_keep_or_set(from, variable) {
                    return false;
                }
                pending.push(from);
            }
        }
        true
    }

    /// If the instruction at `pc` is the concatenation of `s = s .. others`, and the others do not
    /// keep `s`: where that statement starts, and the register of `s`.
    fn append_statement(&self, pc: usize) -> Option<(usize, Reg)> {
        let Instr::Concat { first, .. } = self.code[pc] else { return None };
        let start = (0..pc).rfind(|&at| self.code[at].overwrites().contains(first))?;
        let Instr::Move { src: Src::Reg(variable), .. } = self.code[start] else { return None };
        let leaves = |at: usize| {
            self.code[at].target().is_some_and(|to| !(start..pc).contains(&(to as usize - 1)))
        };
        let is_aside = |at| {
            !self.may_keep_or_set(at, variable) && !self.reads(at).contains(first) && !leaves(at)
        };
        (self.code[pc + 1] == Instr::Move { dst: variable, src: Src::Reg(first) }
            && (start + 1..pc).all(is_aside))
        .then_some((start, variable))
    }

    /// Whether the instruction at `pc` gives `variable` a constant, or a string that nothing else has.
    fn is_fresh(&self, pc: usize, variable: Reg, jumps: &[Vec<usize>]) -> bool {
        let joins_into =
            |pc: usize, reg| matches!(self.code[pc], Instr::Concat { first, .. } if first == reg);
        match self.code[pc] {
            Instr::Move { dst, src: Src::Const(_) } => dst == variable,
            Instr::Move { dst, src: Src::Reg(temporary) } => {
                // A concatenation that initializes a local leaves its result there for good.
                let is_local = self
                    .locals
                    .iter()
                    .any(|local| local.reg == temporary && local.scope.contains(&(pc as Pc)));
                dst == variable
                    && !is_local
                    && jumps[pc].is_empty()
                    && joins_into(pc - 1, temporary)
            }
            _ => joins_into(pc, variable),
        }
    }

    fn may_keep_or_set(&self, pc: usize, variable: Reg) -> bool {
        let only_looks = matches!(
            self.code[pc],
            Instr::Test { .. }
                | Instr::Compare { op: CompareOp::Eq, .. }
                | Instr::Unary { op: UnaryOp::Len, .. }
        );
        self.code[pc].overwrites().contains(variable)
            || !only_looks && self.reads(pc).contains(variable)
    }
}
