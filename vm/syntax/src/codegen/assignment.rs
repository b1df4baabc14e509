//! Generates declarations and assignments.
//!
//! Invariant: the order is the reference's. Targets are evaluated from left to right, then the
//! values, and then the stores happen from right to left.

use std::ops::Range;

use super::expression::Operand;
use super::{Generator, Result};
use crate::ast::{Attribute, ExprId, ExprKind, List, VarId};
use crate::{Instr, Src};

/// The target of an assignment, ready to be stored into.
#[derive(Clone, Copy)]
enum Place {
    /// Named by the operand that reads it.
    Variable(Operand),
    Entry {
        table: Operand,
        key: Operand,
    },
}

impl Generator<'_, '_> {
    pub(super) fn declare(&mut self, vars: Range<u32>, values: List, line: u32) -> Result<()> {
        let first = self.level();
        self.push_exactly(values, vars.len(), line)?;
        self.hold_vars(vars.clone());
        self.make_cells(vars.clone(), first);
        let closes = |&var: &VarId| self.tree[var].attribute == Attribute::Close;
        if let Some(var) = vars.map(VarId).find(closes) {
            let reg = self.read_register(self.local(var), line)?;
            if self.tree[var].captured {
                self.hold(var, None);
            }
            self.make_closable(reg, line);
        }
        Ok(())
    }

    pub(super) fn declare_function(
        &mut self,
        var: VarId,
        function: ExprId,
        recursive: bool,
    ) -> Result<()> {
        let (vars, reg, line) = (var.0..var.0 + 1, self.level(), self.tree[function].line);
        if recursive {
            self.declare(vars, List::default(), line)?;
            return self.store_value(Place::Variable(Operand::Cell(var)), function, line);
        }
        self.push(function)?;
        self.hold_vars(vars.clone());
        self.make_cells(vars, reg);
        Ok(())
    }

    pub(super) fn assign(&mut self, targets: List, values: List, line: u32) -> Result<()> {
        let (targets, sources) = (self.tree.list(targets), self.tree.list(values));
        if let ([target], [value]) = (targets, sources) {
            let place = self.place(*target)?;
            return self.store_value(place, *value, line);
        }
        let mut places = Vec::with_capacity(targets.len());
        for &target in targets {
            let place = self.place(target)?;
            if let Place::Variable(variable) = place {
                self.detach(&mut places, variable, self.tree[target].line)?;
            }
            places.push(place);
        }
        let mut results = Vec::with_capacity(targets.len());
        if sources.len() == targets.len() {
            let last = targets.len() - 1;
            for &value in &sources[..last] {
                results.push(self.stable_value(value, &places)?);
            }
            self.store_value(places[last], sources[last], line)?;
        } else {
            let first = self.free;
            self.push_exactly(values, targets.len(), line)?;
            results.extend((first..self.free).map(Src::Reg));
        }
        for (&place, src) in places.iter().zip(results).rev() {
            self.store(place, src, line)?;
        }
        Ok(())
    }

    fn place(&mut self, target: ExprId) -> Result<Place> {
        let ExprKind::Index { table, key } = self.tree[target].kind else {
            return self.table_operand(target).map(Place::Variable);
        };
        let (mut table, key) = (self.table_operand(table)?, self.operand(key)?);
        if matches!(table, Operand::Upvalue(_)) && self.string_key(key).is_none() {
            table = Operand::Ready(self.read(table, self.tree[target].line)?);
        }
        Ok(Place::Entry { table, key })
    }

    /// Makes `places` use a copy of `variable`, which will be assigned before they are.
    fn detach(&mut self, places: &mut [Place], variable: Operand, line: u32) -> Result<()> {
        let mut copy = variable;
        for place in places {
            let Place::Entry { table, key } = place else { continue };
            for operand in [table, key].into_iter().filter(|operand| **operand == variable) {
                if copy == variable {
                    copy = Operand::Ready(Src::Reg(self.copy(variable, line)?));
                }
                *operand = copy;
            }
        }
        Ok(())
    }

    /// Evaluates `value` to something that neither later values nor stores to `places` change.
    fn stable_value(&mut self, value: ExprId, places: &[Place]) -> Result<Src> {
        let (operand, line) = (self.operand(value)?, self.tree[value].line);
        if places.iter().any(|place| matches!(place, Place::Variable(other) if *other == operand)) {
            self.copy(operand, line).map(Src::Reg)
        } else {
            self.read(operand, line)
        }
    }

    fn store_value(&mut self, place: Place, value: ExprId, line: u32) -> Result<()> {
        if let Place::Variable(Operand::Ready(Src::Reg(dst))) = place {
            return self.evaluate(value, dst);
        }
        let value = self.operand(value)?;
        let src = self.read(value, line)?;
        self.store(place, src, line)
    }

    fn store(&mut self, place: Place, src: Src, line: u32) -> Result<()> {
        let free = self.free;
        let instr = match place {
            Place::Variable(Operand::Ready(Src::Reg(dst))) => Instr::Move { dst, src },
            Place::Variable(Operand::Ready(Src::Const(_))) => {
                unreachable!("the parser rejects assignments to constants")
            }
            Place::Variable(Operand::Cell(var)) => {
                let constant = !self.tree[var].assigned;
                Instr::SetCell { cell: self.register_of(var), src, constant }
            }
            Place::Variable(Operand::Upvalue(upvalue)) => Instr::SetUpvalue { upvalue, src },
            Place::Entry { table, key } => match (table, self.string_key(key)) {
                (Operand::Upvalue(upvalue), Some(key)) => Instr::SetGlobal { upvalue, key, src },
                _ => {
                    let table = self.read_register(table, line)?;
                    Instr::Set { table, key: self.read(key, line)?, src }
                }
            },
        };
        self.emit(instr, line);
        self.free = free;
        Ok(())
    }
}
