//! Generates statements and the control flow between them.
//!
//! Invariant: every way out of a scope closes its to-be-closed variables, newest first.

use super::{Generator, Result, Target};
use crate::ast::{Block, ExprId, ExprKind, For, LabelId, List, Literal, Stat, StatKind, VarId};
use crate::{Count, Instr, Reg};

impl Generator<'_, '_> {
    pub(super) fn statements(&mut self, stats: &[Stat]) -> Result<()> {
        for stat in stats {
            self.statement(stat)?;
            self.check_budget()?;
            self.free = self.level();
        }
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        let level = self.level();
        self.statements(&block.stats)?;
        self.leave_scope(level, block.last_line);
        Ok(())
    }

    fn statement(&mut self, stat: &Stat) -> Result<()> {
        let line = stat.line;
        match &stat.kind {
            StatKind::Local { vars, values } => self.declare(vars.clone(), *values, line),
            StatKind::LocalFunction { var, function, recursive } => {
                self.declare_function(*var, *function, *recursive)
            }
            StatKind::Assign { targets, values } => self.assign(*targets, *values, line),
            StatKind::Call(call) => self.push_many(*call, Some(0)),
            StatKind::Do(block) => self.block(block),
            StatKind::If { arms, otherwise } => self.if_statement(arms, otherwise.as_ref()),
            StatKind::While { condition, body } => self.while_loop(*condition, body),
            StatKind::Repeat { body, condition } => self.repeat_loop(body, *condition),
            StatKind::NumericFor(header) => self.numeric_for(header),
            StatKind::GenericFor(header) => self.generic_for(header, line),
            StatKind::Return(values) => self.return_statement(*values, line),
            StatKind::Label(label) => {
                self.label(*label, line);
                Ok(())
            }
            StatKind::Break | StatKind::Goto(_) => {
                let (target, level) = self.destination(stat).expect("the parser resolves jumps");
                self.close_down_to(level, false, line);
                self.jump(target, line);
                self.extend_goto_loop(stat);
                Ok(())
            }
        }
    }

    /// Where `stat` goes if it is a jump, and the level there.
    fn destination(&self, stat: &Stat) -> Option<(Target, Reg)> {
        match stat.kind {
            StatKind::Break => self.loops.last().copied(),
            StatKind::Goto(goto) => self.tree[goto].map(|to| (Target(to.0), self.level_at(to))),
            _ => None,
        }
    }

    fn level_at(&self, label: LabelId) -> Reg {
        self.held.partition_point(|held| held.owner < self.tree[label].first_outside) as Reg
    }

    fn label(&mut self, label: LabelId, line: u32) {
        self.leave_scope(self.level_at(label), line);
        if self.tree[label].starts_loop {
            self.start_loop(Target(label.0));
        } else {
            self.bind(Target(label.0));
        }
    }

    /// If `stat` jumps backward, makes the loop that it closes reach this far.
    fn extend_goto_loop(&mut self, stat: &Stat) {
        if let StatKind::Goto(goto) = stat.kind
            && let Some(label) = self.tree[goto]
            && self.tree[label].starts_loop
        {
            self.end_loop(Target(label.0));
        }
    }

    fn start_loop(&mut self, header: Target) {
        self.bind(header);
        self.emit(Instr::Loop { end: self.pc() + 1, live: self.level() }, 0);
    }

    /// Makes the loop at `header` end here, if it has started.
    fn end_loop(&mut self, header: Target) {
        let (start, here) = (self.shared.targets[header.0 as usize].0, self.pc());
        if let Instr::Loop { end, .. } = &mut self.function.code[start as usize] {
            *end = here;
        }
    }

    fn if_statement(&mut self, arms: &[(ExprId, Block)], otherwise: Option<&Block>) -> Result<()> {
        let end = self.new_target();
        for (index, (condition, block)) in arms.iter().enumerate() {
            // A lone jump needs no instruction, unless it is a `goto` that a line hook would miss.
            if let [stat] = &block.stats[..]
                && (matches!(stat.kind, StatKind::Break) || stat.line == self.tree[*condition].line)
                && let Some((target, level)) = self.destination(stat)
                && !self.must_close_down_to(level)
            {
                self.branch(*condition, true, target)?;
                self.extend_goto_loop(stat);
                continue;
            }
            let next = self.new_target();
            self.branch(*condition, false, next)?;
            self.block(block)?;
            if index + 1 < arms.len() || otherwise.is_some() {
                self.jump(end, block.last_line);
            }
            self.bind(next);
        }
        if let Some(block) = otherwise {
            self.block(block)?;
        }
        self.bind(end);
        Ok(())
    }

    /// Generates a body whose `break`s go to `exit`, where `level` registers are held.
    fn loop_body(&mut self, body: &Block, exit: Target, level: Reg) -> Result<()> {
        self.loops.push((exit, level));
        self.statements(&body.stats)?;
        self.loops.pop();
        Ok(())
    }

    fn while_loop(&mut self, condition: ExprId, body: &Block) -> Result<()> {
        let (header, exit, level) = (self.new_target(), self.new_target(), self.level());
        self.start_loop(header);
        self.branch(condition, false, exit)?;
        self.loop_body(body, exit, level)?;
        self.leave_scope(level, body.last_line);
        self.jump(header, body.last_line);
        self.end_loop(header);
        self.bind(exit);
        Ok(())
    }

    fn repeat_loop(&mut self, body: &Block, condition: ExprId) -> Result<()> {
        let (header, exit, level) = (self.new_target(), self.new_target(), self.level());
        self.start_loop(header);
        self.loop_body(body, exit, level)?;
        let done = self.new_target();
        if self.must_close_down_to(level) {
            self.branch(condition, true, done)?;
            self.close_down_to(level, false, body.last_line);
            self.jump(header, body.last_line);
        } else {
            self.branch(condition, false, header)?;
        }
        self.end_loop(header);
        self.bind(done);
        self.leave_scope(level, body.last_line);
        self.bind(exit);
        Ok(())
    }

    fn numeric_for(&mut self, source: &For) -> Result<()> {
        let (header, exit, base) = (self.new_target(), self.new_target(), self.level());
        let (values, variable) = (self.tree.list(source.values), source.vars.end - 1);
        for &value in values {
            self.push(value)?;
        }
        let step = match self.tree[values[2]].kind {
            ExprKind::Const(Literal::Int(step)) => i8::try_from(step).unwrap_or(0),
            _ => 0,
        };
        self.hold_vars(source.vars.start..variable);
        self.emit(Instr::ForPrep { base, step, exit: exit.0 }, source.do_line);
        self.reserve(1)?;
        self.hold_vars(variable..source.vars.end);
        self.start_loop(header);
        self.make_cells(variable..source.vars.end, base + 3);
        self.loop_body(&source.body, exit, base + 3)?;
        self.leave_scope(base + 3, source.body.last_line);
        self.emit(Instr::ForLoop { base, step, header: header.0 }, source.step_line);
        self.end_loop(header);
        self.release_down_to(base);
        self.bind(exit);
        Ok(())
    }

    fn generic_for(&mut self, source: &For, end_line: u32) -> Result<()> {
        let (header, exit, base) = (self.new_target(), self.new_target(), self.level());
        let variables = source.vars.start + 4..source.vars.end;
        self.push_exactly(source.values, 4, source.do_line)?;
        let cursor = self.reserve(1)?;
        self.emit(Instr::LoadNil { first: cursor, count: 1 }, source.do_line);
        self.hold_vars(source.vars.start..variables.start);
        self.hold(VarId(variables.start - 1), Some(b"(for cursor)"));
        self.make_closable(base + 3, source.do_line);

        self.start_loop(header);
        let (first, results) = (self.reserve(variables.len().max(3))?, variables.len() as u8);
        self.free = first + results;
        self.emit(Instr::IterCall { base, results }, source.step_line);
        self.emit(Instr::IterNext { base, exit: exit.0 }, source.step_line);
        self.hold_vars(variables.clone());
        self.make_cells(variables, first);
        self.loop_body(&source.body, exit, first)?;
        self.leave_scope(first, source.body.last_line);
        // The reference has no instruction here, so this one must not start a new line.
        self.jump(header, self.function.lines[self.pc() as usize - 1]);
        self.end_loop(header);
        self.bind(exit);
        self.leave_scope(base, end_line);
        Ok(())
    }

    fn return_statement(&mut self, values: List, line: u32) -> Result<()> {
        let closes = self.must_close_down_to(0);
        let (first, count) = match *self.tree.list(values) {
            [] => (0, Count::Fixed(0)),
            [call] if !closes && matches!(self.tree[call].kind, ExprKind::Call { .. }) => {
                let (func, args) = self.prepare_call(call)?;
                self.emit(Instr::TailCall { func, args }, self.tree[call].line);
                (func, Count::Open)
            }
            [value] if !closes && !self.tree[value].kind.is_multivalued() => {
                (self.any_register(value)?, Count::Fixed(1))
            }
            _ => (self.free, self.push_all(values, self.free)?),
        };
        self.close_down_to(0, count == Count::Open, line);
        self.emit(Instr::Return { first, count }, line);
        Ok(())
    }
}
