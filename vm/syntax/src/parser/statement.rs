//! Parses statements.
//!
//! Invariant: every variable that a statement can change is marked as assigned.

use super::Parser;
use crate::ast::{Attribute, Block, ExprId, ExprKind, For, List, Literal, Stat, StatKind, VarId};
use crate::lexer::Result;
use crate::symbols::Symbol;
use crate::token::Token;

impl Parser<'_, '_> {
    fn at_block_end(&self) -> bool {
        matches!(self.token(), Token::Else | Token::Elseif | Token::End | Token::Until | Token::Eof)
    }

    pub(super) fn statements(&mut self) -> Result<Vec<Stat>> {
        let mut stats = Vec::new();
        while !self.at_block_end() {
            let is_last = self.token() == Token::Return;
            // Most blocks are short, and a vector starts with room for four.
            self.budget.spend(size_of::<Stat>() * if stats.is_empty() { 5 } else { 2 });
            self.statement(&mut stats)?;
            if is_last {
                break;
            }
        }
        Ok(stats)
    }

    fn block(&mut self, is_loop: bool) -> Result<Block> {
        let enclosing = self.open_block(is_loop);
        let stats = self.statements()?;
        self.close_block(enclosing);
        Ok(Block { stats, last_line: self.last_line })
    }

    fn statement(&mut self, stats: &mut Vec<Stat>) -> Result<()> {
        self.descend()?;
        self.check_crowding();
        let line = self.lexer.line;
        match self.token() {
            Token::Semicolon => self.advance()?,
            Token::DoubleColon => self.label(stats, line)?,
            Token::Function => stats.push(Stat { kind: self.function_statement(line)?, line }),
            _ => stats.push(Stat { kind: self.plain_statement(line)?, line: self.last_line }),
        }
        self.depth -= 1;
        Ok(())
    }

    fn plain_statement(&mut self, line: u32) -> Result<StatKind> {
        let parse_rest = match self.token() {
            Token::If => Self::if_statement,
            Token::While => Self::while_statement,
            Token::Do => Self::do_statement,
            Token::For => Self::for_statement,
            Token::Repeat => Self::repeat_statement,
            Token::Local => Self::local_statement,
            Token::Return => Self::return_statement,
            Token::Break => Self::break_statement,
            Token::Goto => Self::goto_statement,
            _ => return self.call_or_assignment(),
        };
        self.advance()?;
        parse_rest(self, line)
    }

    fn if_statement(&mut self, line: u32) -> Result<StatKind> {
        let mut arms = Vec::new();
        while arms.is_empty() || self.eat(Token::Elseif)? {
            let condition = self.expression()?;
            self.expect(Token::Then)?;
            self.settle(condition);
            // The reference tests a value on the line of the `then`.
            let kind = self.tree[condition].kind;
            let tested = match kind {
                ExprKind::Call { .. } => self.node(ExprKind::Paren(condition)),
                _ => condition,
            };
            arms.push((tested, self.block(false)?));
        }
        let otherwise = self.eat(Token::Else)?.then(|| self.block(false)).transpose()?;
        self.expect_closing(Token::End, Token::If, line)?;
        Ok(StatKind::If { arms, otherwise })
    }

    fn while_statement(&mut self, line: u32) -> Result<StatKind> {
        let condition = self.expression()?;
        self.expect(Token::Do)?;
        let body = self.block(true)?;
        self.expect_closing(Token::End, Token::While, line)?;
        Ok(StatKind::While { condition, body })
    }

    fn do_statement(&mut self, line: u32) -> Result<StatKind> {
        let block = self.block(false)?;
        self.expect_closing(Token::End, Token::Do, line)?;
        Ok(StatKind::Do(block))
    }

    fn repeat_statement(&mut self, line: u32) -> Result<StatKind> {
        let enclosing = self.open_block(true);
        let stats = self.statements()?;
        self.expect_closing(Token::Until, Token::Repeat, line)?;
        let condition = self.expression()?;
        self.close_block(enclosing);
        Ok(StatKind::Repeat { body: Block { stats, last_line: self.last_line }, condition })
    }

    fn for_statement(&mut self, line: u32) -> Result<StatKind> {
        let name = self.name()?;
        let is_numeric = match self.token() {
            Token::Assign => true,
            Token::Comma | Token::In => false,
            _ => return Err(self.error("'=' or 'in' expected")),
        };
        let enclosing = self.open_block(false);
        let (first_var, hidden) = (self.next_var(), self.lexer.symbols.intern(b"(for state)"));
        for _ in 0..if is_numeric { 3 } else { 4 } {
            self.declare(hidden)?;
        }
        self.declare(name)?;
        while self.eat(Token::Comma)? {
            self.declare_name()?;
        }
        let vars = first_var..self.next_var();
        self.expect(if is_numeric { Token::Assign } else { Token::In })?;
        let step_line = if is_numeric { line } else { self.lexer.line };
        let values = if is_numeric { self.loop_bounds()? } else { self.expression_list()? };
        self.expect(Token::Do)?;
        let do_line = self.last_line;
        self.activate_vars();
        let body = self.block(true)?;
        self.close_block(enclosing);
        self.expect_closing(Token::End, Token::For, line)?;
        let header = Box::new(For { vars, values, body, do_line, step_line });
        Ok(if is_numeric { StatKind::NumericFor(header) } else { StatKind::GenericFor(header) })
    }

    /// The start, limit and step of a numeric `for`.
    fn loop_bounds(&mut self) -> Result<List> {
        let start = self.expression()?;
        self.expect(Token::Comma)?;
        let limit = self.expression()?;
        let step = if self.eat(Token::Comma)? {
            self.expression()?
        } else {
            self.node(ExprKind::Const(Literal::Int(1)))
        };
        let mark = self.open_lists.len();
        self.open_lists.extend([start, limit, step]);
        Ok(self.close_list(mark))
    }

    pub(super) fn declare_name(&mut self) -> Result<VarId> {
        let name = self.name()?;
        self.declare(name)
    }

    fn local_statement(&mut self, _line: u32) -> Result<StatKind> {
        if self.eat(Token::Function)? {
            let var = self.declare_name()?;
            self.activate_vars();
            let function = self.function(false, self.lexer.line)?;
            let recursive = self.tree[var].captured;
            return Ok(StatKind::LocalFunction { var, function, recursive });
        }
        let mut vars = self.next_var()..self.next_var();
        let mut closes = false;
        while vars.is_empty() || self.eat(Token::Comma)? {
            let var = self.declare_name()?;
            self.tree[var].attribute = self.attribute()?;
            if self.tree[var].attribute == Attribute::Close && std::mem::replace(&mut closes, true)
            {
                return Err(self.lexer.error("multiple to-be-closed variables in local list"));
            }
            vars.end += 1;
        }
        let has_values = self.eat(Token::Assign)?;
        let mut values = if has_values { self.expression_list()? } else { List::default() };
        for (var, index) in vars.clone().zip(0..values.len as usize) {
            self.tree[VarId(var)].table = self.constructor_behind(self.tree.list(values)[index]);
        }
        let last = VarId(vars.end - 1);
        if self.tree[last].attribute == Attribute::Const
            && values.len as usize == vars.len()
            && let Some(value) = self.constant(self.tree.list(values)[vars.len() - 1])
        {
            self.tree[last].attribute = Attribute::Folded(value);
            vars.end -= 1;
            values.len -= 1;
        }
        self.activate_vars();
        Ok(StatKind::Local { vars, values })
    }

    fn attribute(&mut self) -> Result<Attribute> {
        if !self.eat(Token::Less)? {
            return Ok(Attribute::None);
        }
        let name = self.name()?;
        self.expect(Token::Greater)?;
        match &*self.lexer.symbols.name(name) {
            "const" => Ok(Attribute::Const),
            "close" => Ok(Attribute::Close),
            other => Err(self.lexer.error(format!("unknown attribute '{other}'"))),
        }
    }

    fn return_statement(&mut self, _line: u32) -> Result<StatKind> {
        let is_empty = self.at_block_end() || self.token() == Token::Semicolon;
        let values = if is_empty { List::default() } else { self.expression_list()? };
        self.eat(Token::Semicolon)?;
        Ok(StatKind::Return(values))
    }

    fn break_statement(&mut self, line: u32) -> Result<StatKind> {
        self.note_break(line);
        Ok(StatKind::Break)
    }

    fn goto_statement(&mut self, _line: u32) -> Result<StatKind> {
        let line = self.lexer.line;
        let name = self.name()?;
        Ok(StatKind::Goto(self.new_goto(name, line)))
    }

    /// Also takes the empty statements after the label, to see whether it ends its block.
    fn label(&mut self, stats: &mut Vec<Stat>, line: u32) -> Result<()> {
        self.advance()?;
        let name = self.name()?;
        self.expect(Token::DoubleColon)?;
        while matches!(self.token(), Token::Semicolon | Token::DoubleColon) {
            self.statement(stats)?;
        }
        let ends_block = self.at_block_end() && self.token() != Token::Until;
        stats.push(Stat { kind: StatKind::Label(self.new_label(name, line, ends_block)?), line });
        Ok(())
    }

    fn function_statement(&mut self, line: u32) -> Result<StatKind> {
        self.advance()?;
        let first_name = self.current_name();
        let mut target = self.variable()?;
        let mut is_method = false;
        while !is_method && matches!(self.token(), Token::Dot | Token::Colon) {
            is_method = self.token() == Token::Colon;
            self.advance()?;
            let name = self.name()?;
            target = self.field_of(target, name);
        }
        let function = self.function(is_method, line)?;
        self.note_assignment(target, first_name)?;
        Ok(StatKind::Assign { targets: self.list_of(target), values: self.list_of(function) })
    }

    fn call_or_assignment(&mut self) -> Result<StatKind> {
        let mut first_name = self.current_name();
        let mut target = self.suffixed_expression()?;
        if !matches!(self.token(), Token::Assign | Token::Comma) {
            return match self.tree[target].kind {
                ExprKind::Call { .. } => Ok(StatKind::Call(target)),
                _ => Err(self.error("syntax error")),
            };
        }
        let (mark, depth) = (self.open_lists.len(), self.depth);
        loop {
            self.note_assignment(target, first_name)?;
            self.open_lists.push(target);
            if !self.eat(Token::Comma)? {
                break;
            }
            first_name = self.current_name();
            target = self.suffixed_expression()?;
            // As in the reference, this bounds the number of targets.
            self.descend()?;
        }
        let targets = self.close_list(mark);
        self.expect(Token::Assign)?;
        let values = self.expression_list()?;
        self.depth = depth;
        Ok(StatKind::Assign { targets, values })
    }

    fn current_name(&self) -> Option<Symbol> {
        match (self.token(), self.lexer.current.value) {
            (Token::Name, Literal::Str(name)) => Some(name),
            _ => None,
        }
    }

    /// Checks that `target`, whose text starts with `first_name`, can be assigned.
    fn note_assignment(&mut self, target: ExprId, first_name: Option<Symbol>) -> Result<()> {
        match (self.tree[target].kind, first_name.and_then(|name| self.variable_named(name))) {
            (ExprKind::Index { table, key }, _) => self.note_later_key(table, key),
            (ExprKind::Local(_) | ExprKind::Upvalue(_) | ExprKind::Const(_), Some(var)) => {
                if self.tree[var].attribute != Attribute::None {
                    let name = self.lexer.symbols.name(self.tree[var].name);
                    let message = format!("attempt to assign to const variable '{name}'");
                    return Err(self.lexer.error(message));
                }
                self.tree[var].assigned = true;
            }
            _ => return Err(self.error("syntax error")),
        }
        Ok(())
    }
}
