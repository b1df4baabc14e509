//! Generates expressions for their values.
//!
//! Invariant: a variable's register is written only by the last instruction of an expression, so
//! an operand or an error handler never sees a partial result.

use super::{Generator, Result};
use crate::ast::{ExprId, ExprKind, Field, LIST_BATCH, List, Literal, Table, VarId};
use crate::budget::OVERHEAD;
use crate::{Constant, Count, Instr, Reg, Src, Template};

/// From this register on, items are stored at once, to leave room for evaluating the next.
const CROWDED: Reg = 240;

/// A value that has been evaluated, or a variable to read when the value is needed. The reference
/// reads those variables late too, which shows if something assigns them in between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Ready(Src),
    Cell(VarId),
    Upvalue(u8),
}

/// The operand to evaluate first, for the kinds of expression that chain without limit.
fn left_child(kind: ExprKind) -> Option<ExprId> {
    match kind {
        ExprKind::Index { table: left, .. }
        | ExprKind::Method { object: left, .. }
        | ExprKind::Call { callee: left, .. }
        | ExprKind::Arith(_, left, _)
        | ExprKind::Compare(_, left, _) => Some(left),
        _ => None,
    }
}

impl Generator<'_, '_> {
    /// Evaluates `expr` into a new temporary.
    pub(super) fn push(&mut self, expr: ExprId) -> Result<Reg> {
        self.blame = self.tree[expr].blame;
        let reg = self.reserve(1)?;
        self.evaluate(expr, reg)?;
        Ok(reg)
    }

    /// Evaluates `expr`, using a temporary only if it must.
    pub(super) fn operand(&mut self, expr: ExprId) -> Result<Operand> {
        Ok(match self.tree[expr].kind {
            ExprKind::Const(value) => Operand::Ready(Src::Const(self.constant(value))),
            ExprKind::Local(var) => self.local(var),
            ExprKind::Paren(inner) => self.operand(inner)?,
            _ => Operand::Ready(Src::Reg(self.push(expr)?)),
        })
    }

    /// Like [`Self::operand`], for a value that is about to be indexed.
    pub(super) fn table_operand(&mut self, expr: ExprId) -> Result<Operand> {
        match self.tree[expr].kind {
            ExprKind::Upvalue(index) => Ok(Operand::Upvalue(index)),
            _ => self.operand(expr),
        }
    }

    pub(super) fn local(&self, var: VarId) -> Operand {
        if self.tree[var].captured {
            Operand::Cell(var)
        } else {
            Operand::Ready(Src::Reg(self.register_of(var)))
        }
    }

    pub(super) fn load(&mut self, operand: Operand, dst: Reg, line: u32) {
        let instr = match operand {
            Operand::Ready(src) if src == Src::Reg(dst) => return,
            Operand::Ready(src) => Instr::Move { dst, src },
            Operand::Cell(var) => {
                let constant = !self.tree[var].assigned;
                Instr::GetCell { dst, cell: self.register_of(var), constant }
            }
            Operand::Upvalue(upvalue) => Instr::GetUpvalue { dst, upvalue },
        };
        self.emit(instr, line);
    }

    /// Reads `operand` into a new temporary.
    pub(super) fn copy(&mut self, operand: Operand, line: u32) -> Result<Reg> {
        let reg = self.reserve(1)?;
        self.load(operand, reg, line);
        Ok(reg)
    }

    pub(super) fn read(&mut self, operand: Operand, line: u32) -> Result<Src> {
        match operand {
            Operand::Ready(src) => Ok(src),
            _ => self.copy(operand, line).map(Src::Reg),
        }
    }

    pub(super) fn read_register(&mut self, operand: Operand, line: u32) -> Result<Reg> {
        match operand {
            Operand::Ready(Src::Reg(reg)) => Ok(reg),
            _ => self.copy(operand, line),
        }
    }

    /// Evaluates `expr` into whichever register is cheapest.
    pub(super) fn any_register(&mut self, expr: ExprId) -> Result<Reg> {
        let operand = self.operand(expr)?;
        self.read_register(operand, self.tree[expr].line)
    }

    /// The index of `key`, if it is a string constant.
    pub(super) fn string_key(&self, key: Operand) -> Option<u32> {
        let Operand::Ready(Src::Const(index)) = key else { return None };
        matches!(self.function.constants[index as usize], Constant::Str(_)).then_some(index)
    }

    /// Evaluates `expr` into `dst`, which is a variable's register or the highest temporary.
    pub(super) fn evaluate(&mut self, expr: ExprId, dst: Reg) -> Result<()> {
        let (kind, line, free) = (self.tree[expr].kind, self.tree[expr].line, self.free);
        if dst >= self.level() {
            self.free = dst;
        }
        let base = self.free;
        match kind {
            ExprKind::Const(_) | ExprKind::Local(_) | ExprKind::Upvalue(_) => {
                let operand = self.table_operand(expr)?;
                self.load(operand, dst, line);
            }
            ExprKind::Vararg => self.emit(Instr::Vararg { dst, count: Count::Fixed(1) }, line),
            ExprKind::Paren(inner) => self.evaluate(inner, dst)?,
            ExprKind::Function(body) => {
                let child = self.child(body)?;
                self.emit(Instr::Closure { dst, child }, line);
            }
            ExprKind::Table(table) => self.constructor(&self.tree[table], dst, line)?,
            ExprKind::Unary(op, operand) => {
                let src = self.any_register(operand)?;
                self.emit(Instr::Unary { op, dst, src }, line);
            }
            ExprKind::Concat(..) => self.concat(expr, dst)?,
            ExprKind::Logical { stop_at, .. } => self.logical_value(expr, stop_at, dst)?,
            ExprKind::Index { .. }
            | ExprKind::Method { .. }
            | ExprKind::Call { .. }
            | ExprKind::Arith(..)
            | ExprKind::Compare(..) => {
                let left = self.left_operand(expr)?;
                self.apply(expr, left, base, dst)?;
            }
        }
        self.free = free;
        Ok(())
    }

    /// Evaluates the [`left_child`] of `expr`, in a loop over however long a chain.
    fn left_operand(&mut self, expr: ExprId) -> Result<Operand> {
        let (mark, base) = (self.shared.waiting.len(), self.free);
        let (mut parent, mut leftmost) = (expr, expr);
        while let Some(left) = left_child(self.tree[leftmost].kind) {
            self.shared.waiting.push(leftmost);
            (parent, leftmost) = (leftmost, left);
        }
        let mut operand = match self.tree[parent].kind {
            ExprKind::Index { .. } => self.table_operand(leftmost)?,
            _ => self.operand(leftmost)?,
        };
        for index in (mark + 1..self.shared.waiting.len()).rev() {
            self.apply(self.shared.waiting[index], operand, base, base)?;
            self.free = base;
            operand = Operand::Ready(Src::Reg(self.reserve(1)?));
        }
        self.shared.waiting.truncate(mark);
        Ok(operand)
    }

    /// Finishes `expr` into `dst`, given its left operand. Its temporaries start at `base`.
    fn apply(&mut self, expr: ExprId, left: Operand, base: Reg, dst: Reg) -> Result<()> {
        let line = self.tree[expr].line;
        let instr = match self.tree[expr].kind {
            ExprKind::Index { key, .. } => {
                let key = self.operand(key)?;
                if let (Operand::Upvalue(upvalue), Some(key)) = (left, self.string_key(key)) {
                    Instr::GetGlobal { dst, upvalue, key }
                } else {
                    let table = self.read_register(left, line)?;
                    Instr::Get { dst, table, key: self.read(key, line)? }
                }
            }
            ExprKind::Method { name, .. } => {
                let object = self.read_register(left, line)?;
                Instr::Method { dst, object, key: self.constant(Literal::Str(name)) }
            }
            ExprKind::Call { callee, args } => {
                let args = self.arguments(callee, left, args, base)?;
                self.emit(Instr::Call { func: base, args, results: Count::Fixed(1) }, line);
                self.load(Operand::Ready(Src::Reg(base)), dst, line);
                return Ok(());
            }
            ExprKind::Arith(op, _, rhs) => {
                let right = self.operand(rhs)?;
                Instr::Arith { op, dst, lhs: self.read(left, line)?, rhs: self.read(right, line)? }
            }
            ExprKind::Compare(comparison, _, rhs) => {
                let is_true = self.new_target();
                self.compare(comparison, left, rhs, true, is_true, line)?;
                self.truth_value(is_true, dst, line);
                return Ok(());
            }
            _ => unreachable!("this kind of expression has no left child"),
        };
        self.emit(instr, line);
        Ok(())
    }

    /// Puts a callee in `base` and its arguments above it, and counts the arguments.
    fn arguments(&mut self, callee: ExprId, func: Operand, args: List, base: Reg) -> Result<Count> {
        self.free = base;
        self.copy(func, self.tree[callee].line)?;
        if matches!(self.tree[callee].kind, ExprKind::Method { .. }) {
            self.reserve(1)?;
        }
        self.push_all(args, base + 1)
    }

    /// Readies the call `expr` in new temporaries, and gives its function and argument count.
    pub(super) fn prepare_call(&mut self, expr: ExprId) -> Result<(Reg, Count)> {
        let ExprKind::Call { callee, args } = self.tree[expr].kind else {
            unreachable!("only calls are prepared")
        };
        let base = self.free;
        let func = self.left_operand(expr)?;
        Ok((base, self.arguments(callee, func, args, base)?))
    }

    /// Evaluates a call or `...` into `count` new temporaries. Open values reserve none.
    pub(super) fn push_many(&mut self, expr: ExprId, count: Option<usize>) -> Result<()> {
        let (first, line) = (self.free, self.tree[expr].line);
        self.blame = self.tree[expr].blame;
        self.reserve(count.unwrap_or(1).max(1))?;
        self.free = first;
        let results = count.map_or(Count::Open, |count| Count::Fixed(count as u8));
        if matches!(self.tree[expr].kind, ExprKind::Call { .. }) {
            let (func, args) = self.prepare_call(expr)?;
            self.emit(Instr::Call { func, args, results }, line);
        } else if count != Some(0) {
            self.emit(Instr::Vararg { dst: first, count: results }, line);
        }
        self.free = first + count.unwrap_or(0) as u8;
        Ok(())
    }

    /// Pushes all the values of `list`, and counts the values from `first` on.
    pub(super) fn push_all(&mut self, list: List, first: Reg) -> Result<Count> {
        let mut rest = self.tree.list(list);
        while let [item, others @ ..] = rest {
            if others.is_empty() && self.tree[*item].kind.is_multivalued() {
                self.push_many(*item, None)?;
                return Ok(Count::Open);
            }
            self.push(*item)?;
            rest = others;
        }
        Ok(Count::Fixed(self.free - first))
    }

    /// Evaluates all of `list`, and leaves exactly `wanted` values in new temporaries.
    pub(super) fn push_exactly(&mut self, list: List, wanted: usize, line: u32) -> Result<()> {
        let end = usize::from(self.free) + wanted;
        for (index, &item) in self.tree.list(list).iter().enumerate() {
            if index + 1 == list.len as usize && self.tree[item].kind.is_multivalued() {
                self.push_many(item, Some(wanted.saturating_sub(index)))?;
            } else {
                self.push(item)?;
            }
        }
        if let count @ 1.. = end.saturating_sub(self.free.into()) {
            let first = self.reserve(count)?;
            self.emit(Instr::LoadNil { first, count: count as u8 }, line);
        }
        self.free = end as Reg;
        Ok(())
    }

    fn concat(&mut self, mut expr: ExprId, dst: Reg) -> Result<()> {
        let (first, mut line) = (self.free, 0);
        while let ExprKind::Concat(lhs, rhs) = self.tree[expr].kind {
            self.push(lhs)?;
            (line, expr) = (self.tree[expr].line, rhs);
        }
        self.push(expr)?;
        self.emit(Instr::Concat { first, count: self.free - first }, line);
        self.load(Operand::Ready(Src::Reg(first)), dst, line);
        Ok(())
    }

    fn constructor(&mut self, source: &Table, dst: Reg, line: u32) -> Result<()> {
        let (fields, open_item) = match source.fields.split_last() {
            Some((&Field::Plain { key: None, value, .. }, fields))
                if self.tree[value].kind.is_multivalued() =>
            {
                (fields, Some(value))
            }
            _ => (&source.fields[..], None),
        };
        let table = if source.fields.is_empty() { dst } else { self.reserve(1)? };
        let items = fields.iter().map(|field| match field {
            Field::Plain { key, .. } => usize::from(key.is_none()),
            Field::Packed(run) => run.items.into(),
        });
        let template = self.template(source, items.sum());
        self.emit(Instr::NewTable { dst: table, template }, line);

        let (mut stored, mut pending) = (0, 0);
        for &field in fields {
            let (is_flushed, line) = match field {
                Field::Plain { key: Some(key), value, line } => {
                    let (key, value) = (self.operand(key)?, self.operand(value)?);
                    let (key, src) = (self.read(key, line)?, self.read(value, line)?);
                    self.emit(Instr::Set { table, key, src }, line);
                    (false, line)
                }
                Field::Plain { key: None, value, line } => {
                    self.push(value)?;
                    pending += 1;
                    (pending == LIST_BATCH || self.free >= CROWDED, line)
                }
                Field::Packed(run) => (pending > 0 && run.items > 0, run.line),
            };
            if is_flushed {
                self.emit(Instr::SetList { table, count: Count::Fixed(pending), stored }, line);
                stored += u32::from(std::mem::take(&mut pending));
            }
            if let Field::Packed(run) = field {
                let (start, end) = (run.start, run.start + run.len);
                self.emit(Instr::SetPacked { table, stored, start, end }, line);
                stored += u32::from(run.items);
            }
            self.free = table + 1 + pending;
        }
        if let Some(item) = open_item {
            self.push_many(item, None)?;
            self.emit(Instr::SetList { table, count: Count::Open, stored }, source.last_line);
        } else if pending > 0 {
            let count = Count::Fixed(pending);
            self.emit(Instr::SetList { table, count, stored }, source.last_line);
        } else if !stored.is_multiple_of(LIST_BATCH.into())
            && self.function.lines.last() != Some(&source.last_line)
        {
            // The reference stores the last items on this line, and a line hook must see that.
            self.emit(Instr::Move { dst: table, src: Src::Reg(table) }, source.last_line);
        }
        self.load(Operand::Ready(Src::Reg(table)), dst, source.last_line);
        Ok(())
    }

    fn template(&mut self, source: &Table, items: usize) -> u32 {
        let template = Template {
            keys: source.keys.iter().map(|&key| self.constant(Literal::Str(key))).collect(),
            later_keys: source.later_keys.len() as u32,
            items: items as u32,
            second_argument: source.second_argument,
        };
        self.shared
            .budget
            .spend(size_of::<Template>() + size_of_val(&template.keys[..]) + OVERHEAD);
        self.function.templates.push(template);
        self.function.templates.len() as u32 - 1
    }
}
