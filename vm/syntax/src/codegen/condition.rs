//! Generates expressions as jumps: conditions, comparisons, `and` and `or`.
//!
//! Invariant: a branch leaves no temporaries behind, on either of its paths.

use super::expression::Operand;
use super::{Generator, Result, Target};
use crate::ast::{Comparison, ExprId, ExprKind, Literal};
use crate::{Instr, Reg, Src, UnaryOp};

/// Where to go if an expression has a certain truth.
#[derive(Clone, Copy)]
struct Exit {
    when: bool,
    target: Target,
    /// The register that must hold the expression's value if the exit is taken.
    result: Option<Reg>,
}

impl Generator<'_, '_> {
    /// Goes to `target` if the truth of `condition` equals `when`.
    pub(super) fn branch(&mut self, condition: ExprId, when: bool, target: Target) -> Result<()> {
        self.exit_on(condition, Exit { when, target, result: None }, 0)
    }

    /// A plain value is tested on its own line, or on `test_line` if that is later.
    fn exit_on(&mut self, expr: ExprId, exit: Exit, test_line: u32) -> Result<()> {
        let (kind, line, free) = (self.tree[expr].kind, self.tree[expr].line, self.free);
        let test_line = test_line.max(line);
        match (kind, exit.result) {
            (ExprKind::Paren(inner), _) => self.exit_on(inner, exit, test_line)?,
            (ExprKind::Const(value), _) if value.is_true() != exit.when => {}
            (ExprKind::Const(value), _) => self.take_exit_with(value, exit, test_line),
            (ExprKind::Logical { stop_at, .. }, _) => {
                let skip = self.new_target();
                let to_skip = Exit { when: stop_at, target: skip, result: None };
                let last =
                    self.all_but_last(expr, if stop_at == exit.when { exit } else { to_skip })?;
                self.exit_on(last, exit, test_line)?;
                self.bind(skip);
            }
            (ExprKind::Unary(UnaryOp::Not, operand), None) => {
                self.exit_on(operand, Exit { when: !exit.when, ..exit }, test_line)?;
            }
            (ExprKind::Compare(comparison, lhs, rhs), None) => {
                let left = self.operand(lhs)?;
                self.compare(comparison, left, rhs, exit.when, exit.target, line)?;
            }
            (ExprKind::Unary(UnaryOp::Not, _) | ExprKind::Compare(..), Some(_)) => {
                let skip = self.new_target();
                self.branch(expr, !exit.when, skip)?;
                self.take_exit_with(Literal::Bool(exit.when), exit, test_line);
                self.bind(skip);
            }
            (_, Some(result)) if result >= self.level() => {
                self.evaluate(expr, result)?;
                self.test(result, exit, test_line);
            }
            _ => {
                let src = self.any_register(expr)?;
                self.test(src, exit, test_line);
            }
        }
        self.free = free;
        Ok(())
    }

    fn test(&mut self, src: Reg, exit: Exit, line: u32) {
        if let Some(dst) = exit.result.filter(|&result| result != src) {
            let skip = self.new_target();
            self.emit(Instr::Test { src, jump_if: !exit.when, target: skip.0 }, line);
            self.emit(Instr::Move { dst, src: Src::Reg(src) }, line);
            self.jump(exit.target, line);
            self.bind(skip);
        } else {
            self.emit(Instr::Test { src, jump_if: exit.when, target: exit.target.0 }, line);
        }
    }

    fn take_exit_with(&mut self, value: Literal, exit: Exit, line: u32) {
        if let Some(dst) = exit.result {
            self.load_constant(value, dst, line);
        }
        self.jump(exit.target, line);
    }

    fn load_constant(&mut self, value: Literal, dst: Reg, line: u32) {
        let src = Src::Const(self.constant(value));
        self.emit(Instr::Move { dst, src }, line);
    }

    /// Lets each operand of a chain of `and`s or of `or`s take `exit`, but for the last, which it
    /// gives.
    fn all_but_last(&mut self, chain: ExprId, exit: Exit) -> Result<ExprId> {
        let mark = self.shared.waiting.len();
        let mut operand = chain;
        while let ExprKind::Logical { stop_at, lhs, rhs } = self.tree[operand].kind
            && stop_at == exit.when
        {
            self.shared.waiting.push(rhs);
            operand = lhs;
        }
        for index in (mark..self.shared.waiting.len()).rev() {
            self.exit_on(operand, exit, 0)?;
            operand = self.shared.waiting[index];
        }
        self.shared.waiting.truncate(mark);
        Ok(operand)
    }

    pub(super) fn logical_value(&mut self, expr: ExprId, stop_at: bool, dst: Reg) -> Result<()> {
        let end = self.new_target();
        let last =
            self.all_but_last(expr, Exit { when: stop_at, target: end, result: Some(dst) })?;
        self.evaluate(last, dst)?;
        self.bind(end);
        Ok(())
    }

    /// Goes to `target` if the result of comparing `left` with `rhs` equals `when`.
    pub(super) fn compare(
        &mut self,
        Comparison { op, swapped, negated }: Comparison,
        left: Operand,
        rhs: ExprId,
        when: bool,
        target: Target,
        line: u32,
    ) -> Result<()> {
        let right = self.operand(rhs)?;
        let (left, right) = (self.read(left, line)?, self.read(right, line)?);
        let (lhs, rhs) = if swapped { (right, left) } else { (left, right) };
        self.emit(
            Instr::Compare { op, lhs, rhs, jump_if: when != negated, target: target.0 },
            line,
        );
        Ok(())
    }

    /// Sets `dst` to whether control arrived by way of `is_true`.
    pub(super) fn truth_value(&mut self, is_true: Target, dst: Reg, line: u32) {
        let end = self.new_target();
        self.load_constant(Literal::Bool(false), dst, line);
        self.jump(end, line);
        self.bind(is_true);
        self.load_constant(Literal::Bool(true), dst, line);
        self.bind(end);
    }
}
