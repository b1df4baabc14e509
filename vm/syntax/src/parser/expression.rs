//! Parses expressions, and folds those that are constant.
//!
//! Invariant: folding never hides an error and never makes a NaN.

use super::Parser;
use crate::ast::{Comparison, ExprId, ExprKind, List, Literal};
use crate::lexer::Result;
use crate::symbols::Symbol;
use crate::token::Token;
use crate::{ArithOp, CompareOp, Number, UnaryOp, arith};

const UNARY_POWER: u8 = 11;

#[derive(Clone, Copy)]
enum Binary {
    Logical { stop_at: bool },
    Compare(Comparison),
    Concat,
    Arith(ArithOp),
}

/// A binary operator, and how tightly it binds.
#[inline(always)]
fn binary_operator(token: Token) -> Option<(Binary, u8)> {
    let compare = |op, swapped, negated| (Binary::Compare(Comparison { op, swapped, negated }), 3);
    Some(match token {
        Token::Or => (Binary::Logical { stop_at: true }, 1),
        Token::And => (Binary::Logical { stop_at: false }, 2),
        Token::Equal => compare(CompareOp::Eq, false, false),
        Token::NotEqual => compare(CompareOp::Eq, false, true),
        Token::Less => compare(CompareOp::Lt, false, false),
        Token::LessEqual => compare(CompareOp::Le, false, false),
        Token::Greater => compare(CompareOp::Lt, true, false),
        Token::GreaterEqual => compare(CompareOp::Le, true, false),
        Token::Bar => (Binary::Arith(ArithOp::Or), 4),
        Token::Tilde => (Binary::Arith(ArithOp::Xor), 5),
        Token::Ampersand => (Binary::Arith(ArithOp::And), 6),
        Token::ShiftLeft => (Binary::Arith(ArithOp::Shl), 7),
        Token::ShiftRight => (Binary::Arith(ArithOp::Shr), 7),
        Token::DoubleDot => (Binary::Concat, 8),
        Token::Plus => (Binary::Arith(ArithOp::Add), 9),
        Token::Minus => (Binary::Arith(ArithOp::Sub), 9),
        Token::Star => (Binary::Arith(ArithOp::Mul), 10),
        Token::Slash => (Binary::Arith(ArithOp::Div), 10),
        Token::DoubleSlash => (Binary::Arith(ArithOp::FloorDiv), 10),
        Token::Percent => (Binary::Arith(ArithOp::Mod), 10),
        Token::Caret => (Binary::Arith(ArithOp::Pow), 12),
        _ => return None,
    })
}

fn unary_operator(token: Token) -> Option<UnaryOp> {
    match token {
        Token::Minus => Some(UnaryOp::Neg),
        Token::Tilde => Some(UnaryOp::BitNot),
        Token::Not => Some(UnaryOp::Not),
        Token::Hash => Some(UnaryOp::Len),
        _ => None,
    }
}

fn fold_unary(op: UnaryOp, operand: Literal) -> Option<Literal> {
    Some(match (op, operand.number()) {
        (UnaryOp::Not, _) => Literal::Bool(!operand.is_true()),
        (UnaryOp::Neg, Some(Number::Int(int))) => Literal::Int(int.wrapping_neg()),
        (UnaryOp::Neg, Some(Number::Float(float))) => Number::Float(-float).into(),
        (UnaryOp::BitNot, Some(number)) => Literal::Int(!number.to_int()?),
        _ => return None,
    })
}

impl Parser<'_, '_> {
    pub(super) fn expression(&mut self) -> Result<ExprId> {
        self.operators_above(0)
    }

    pub(super) fn expression_list(&mut self) -> Result<List> {
        let mark = self.open_lists.len();
        loop {
            let item = self.expression()?;
            self.open_lists.push(item);
            if !self.eat(Token::Comma)? {
                return Ok(self.close_list(mark));
            }
            self.settle(item);
        }
    }

    pub(super) fn constant(&self, expr: ExprId) -> Option<Literal> {
        match self.tree[expr].kind {
            ExprKind::Const(value) => Some(value),
            _ => None,
        }
    }

    /// Parses an expression whose operators all bind tighter than `floor`.
    fn operators_above(&mut self, floor: u8) -> Result<ExprId> {
        self.descend()?;
        self.check_crowding();
        let mut lhs = match unary_operator(self.token()) {
            Some(op) => self.unary(op)?,
            None => self.simple_expression()?,
        };
        while let Some((op, power)) = binary_operator(self.token()).filter(|op| op.1 > floor) {
            let line = self.lexer.line;
            self.advance()?;
            self.settle(lhs);
            let leans_right = matches!(op, Binary::Concat | Binary::Arith(ArithOp::Pow));
            let rhs = self.operators_above(power - u8::from(leans_right))?;
            lhs = self.binary(op, lhs, rhs, line);
        }
        self.depth -= 1;
        Ok(lhs)
    }

    fn unary(&mut self, op: UnaryOp) -> Result<ExprId> {
        let line = self.lexer.line;
        self.advance()?;
        let operand = self.operators_above(UNARY_POWER)?;
        Ok(match self.constant(operand).and_then(|value| fold_unary(op, value)) {
            Some(value) => self.node(ExprKind::Const(value)),
            None if op == UnaryOp::Not => self.node(ExprKind::Unary(op, operand)),
            None => self.node_at(ExprKind::Unary(op, operand), line),
        })
    }

    fn binary(&mut self, op: Binary, lhs: ExprId, rhs: ExprId, line: u32) -> ExprId {
        match op {
            Binary::Logical { stop_at } => match self.constant(lhs) {
                Some(value) if value.is_true() != stop_at => self.parenthesized(rhs),
                _ => self.node(ExprKind::Logical { stop_at, lhs, rhs }),
            },
            Binary::Compare(comparison) => self.node(ExprKind::Compare(comparison, lhs, rhs)),
            Binary::Concat => self.node_at(ExprKind::Concat(lhs, rhs), line),
            Binary::Arith(op) => match self.fold_arith(op, lhs, rhs) {
                Some(value) => self.node(ExprKind::Const(value.into())),
                None => self.node_at(ExprKind::Arith(op, lhs, rhs), line),
            },
        }
    }

    fn fold_arith(&self, op: ArithOp, lhs: ExprId, rhs: ExprId) -> Option<Number> {
        let result = arith(op, self.constant(lhs)?.number()?, self.constant(rhs)?.number()?);
        result.ok().filter(|number| !number.to_float().is_nan())
    }

    fn parenthesized(&mut self, inner: ExprId) -> ExprId {
        self.settle(inner);
        if self.constant(inner).is_some() { inner } else { self.node(ExprKind::Paren(inner)) }
    }

    fn simple_expression(&mut self) -> Result<ExprId> {
        let kind = match self.token() {
            Token::Number | Token::String => ExprKind::Const(self.lexer.current.value),
            Token::Nil => ExprKind::Const(Literal::Nil),
            Token::True => ExprKind::Const(Literal::Bool(true)),
            Token::False => ExprKind::Const(Literal::Bool(false)),
            Token::Ellipsis if self.body().is_vararg => ExprKind::Vararg,
            Token::Ellipsis => return Err(self.error("cannot use '...' outside a vararg function")),
            Token::OpenBrace => return self.constructor(),
            Token::Function => {
                self.advance()?;
                return self.function(false, self.lexer.line);
            }
            _ => return self.suffixed_expression(),
        };
        self.advance()?;
        Ok(self.node(kind))
    }

    pub(super) fn variable(&mut self) -> Result<ExprId> {
        let name = self.name()?;
        if let Some(kind) = self.resolve(name)? {
            return Ok(self.node(kind));
        }
        let env = self.resolve(self.env)?.expect("_ENV is always in scope");
        let table = self.node(env);
        Ok(self.field_of(table, name))
    }

    pub(super) fn field_of(&mut self, table: ExprId, name: Symbol) -> ExprId {
        let key = self.node(ExprKind::Const(Literal::Str(name)));
        self.node(ExprKind::Index { table, key })
    }

    pub(super) fn suffixed_expression(&mut self) -> Result<ExprId> {
        let line = self.lexer.line;
        let mut expr = if self.token() == Token::Name {
            self.variable()?
        } else if self.eat(Token::OpenParen)? {
            let inner = self.expression()?;
            self.expect_closing(Token::CloseParen, Token::OpenParen, line)?;
            self.parenthesized(inner)
        } else {
            return Err(self.error("unexpected symbol"));
        };
        loop {
            expr = match self.token() {
                Token::Dot => {
                    self.advance()?;
                    let name = self.name()?;
                    self.field_of(expr, name)
                }
                Token::OpenBracket => {
                    let key = self.bracketed_key()?;
                    self.node(ExprKind::Index { table: expr, key })
                }
                Token::Colon => {
                    self.advance()?;
                    let name = self.name()?;
                    self.settle(expr);
                    let method = self.node(ExprKind::Method { object: expr, name });
                    self.call(method)?
                }
                Token::OpenParen | Token::String | Token::OpenBrace => self.call(expr)?,
                _ => return Ok(expr),
            };
        }
    }

    pub(super) fn bracketed_key(&mut self) -> Result<ExprId> {
        self.advance()?;
        let key = self.expression()?;
        self.expect(Token::CloseBracket)?;
        Ok(key)
    }

    fn call(&mut self, callee: ExprId) -> Result<ExprId> {
        let line = self.lexer.line;
        let args = if matches!(self.token(), Token::String | Token::OpenBrace) {
            let argument = self.simple_expression()?;
            self.list_of(argument)
        } else if self.eat(Token::OpenParen)? {
            let is_empty = self.token() == Token::CloseParen;
            let args = if is_empty { List::default() } else { self.expression_list()? };
            self.expect_closing(Token::CloseParen, Token::OpenParen, line)?;
            args
        } else {
            return Err(self.error("function arguments expected"));
        };
        if let Some(&last) = self.tree.list(args).last() {
            self.settle(last);
        }
        if let Some(&second) = self.tree.list(args).get(1)
            && let ExprKind::Table(table) = self.tree[second].kind
        {
            self.tree[table].second_argument = true;
        }
        Ok(self.node_at(ExprKind::Call { callee, args }, line))
    }

    /// Parses a function from its parameters on.
    pub(super) fn function(&mut self, is_method: bool, line: u32) -> Result<ExprId> {
        self.open_function(line);
        let parsed_before = self.function_start();
        let (start, start_line) = (self.lexer.current.start, self.lexer.line);
        self.expect(Token::OpenParen)?;
        if is_method {
            let name = self.lexer.symbols.intern(b"self");
            self.declare(name)?;
        }
        let mut more = self.token() != Token::CloseParen;
        while more {
            if self.eat(Token::Ellipsis)? {
                self.body().is_vararg = true;
                break;
            }
            if self.token() != Token::Name {
                return Err(self.error("<name> or '...' expected"));
            }
            self.declare_name()?;
            more = self.eat(Token::Comma)?;
        }
        self.activate_params();
        self.expect(Token::CloseParen)?;
        let stats = self.statements()?;
        let text = start..self.lexer.current.end;
        let body = self.body();
        (body.text, body.text_line, body.is_method) = (text, start_line, is_method);
        self.expect_closing(Token::End, Token::Function, line)?;
        let body = self.close_function(stats, parsed_before)?;
        Ok(self.node(ExprKind::Function(body)))
    }
}
