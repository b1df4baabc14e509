//! Parses table constructors, and packs the constant fields of large chunks.
//!
//! Invariant: unless the source is huge, a run of packed fields lies on one line, so a line hook
//! cannot tell that it is one instruction.

use super::Parser;
use crate::ast::{ExprId, ExprKind, Field, LIST_BATCH, Literal, Run, Table, TableId};
use crate::budget::OVERHEAD;
use crate::lexer::Result;
use crate::token::Token;
use crate::{Packed, ast};

/// Which constant fields are packed, where they run once.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    None,
    WithinLines,
    AcrossLines,
}

impl Packing {
    /// A large source may well be data, and is unlikely to run often. A huge one is sure to be.
    pub fn for_source(bytes: usize) -> Packing {
        match bytes >> 10 {
            ..32 => Packing::None,
            32..1024 => Packing::WithinLines,
            _ => Packing::AcrossLines,
        }
    }

    fn joins(self, line: u32, other: u32) -> bool {
        line == other || self == Packing::AcrossLines
    }
}

const MAX_TEMPLATE_KEYS: usize = 64;
const MAX_LATER_KEYS: usize = 16;
/// A store in an inner block may not happen, and a record of many optional fields has no use for slots.
const MAX_DOUBTFUL_KEYS: usize = 4;
/// The VM holds the values of a run before it stores them.
const LONGEST_RUN: u16 = 4096;
const TABLE_BYTES: usize = size_of::<Table>() + 2 * (OVERHEAD + size_of::<Field>());

/// How much had been parsed when a field began.
struct Mark {
    line: u32,
    exprs: usize,
    tables: usize,
    packed: usize,
}

impl Parser<'_, '_> {
    pub(super) fn constructor(&mut self) -> Result<ExprId> {
        let (line, id) = (self.lexer.line, TableId(self.tree.tables.len() as u32));
        self.budget.spend(TABLE_BYTES);
        self.tree.tables.push(Table::default());
        let expr = self.node(ExprKind::Table(id));
        let packs = self.packing != Packing::None && self.runs_once();
        if packs {
            // In case it turns out to be a constant value in another.
            self.pack(Packed::Open);
        }
        self.advance()?;
        let (mut ends_with_scalar_item, outer_items) = (false, self.stubs.items);
        while self.token() != Token::CloseBrace {
            let mark = self.mark();
            let (key, value) = self.field(id)?;
            let is_scalar = self.constant(value).is_some();
            let is_packed = packs && self.pack_field(id, key, value, mark);
            if !is_packed {
                self.budget.spend(size_of::<Field>() * if key.is_some() { 2 } else { 1 });
                self.tree[id].fields.push(Field::Plain { key, value, line: self.last_line });
            }
            ends_with_scalar_item = is_scalar && key.is_none();
            let waiting = self.stubs.items + usize::from(key.is_none());
            self.stubs.items = waiting.min(outer_items + usize::from(LIST_BATCH));
            if !self.eat(Token::Comma)? && !self.eat(Token::Semicolon)? {
                break;
            }
            self.settle_last_item(id, ends_with_scalar_item);
        }
        self.expect_closing(Token::CloseBrace, Token::OpenBrace, line)?;
        self.settle_last_item(id, ends_with_scalar_item);
        self.stubs.items = outer_items;
        let table = &mut self.tree[id];
        table.last_line = self.last_line;
        if table.keys.len() > MAX_TEMPLATE_KEYS {
            table.keys.clear();
        }
        Ok(expr)
    }

    /// Notes that the value of the last field is needed here, if that is positional.
    fn settle_last_item(&mut self, table: TableId, is_scalar_item: bool) {
        match self.tree[table].fields.last_mut() {
            Some(&mut Field::Plain { key: None, value, .. }) => self.settle(value),
            Some(Field::Packed(run)) if is_scalar_item && run.fields == 1 => {
                run.line = self.last_line
            }
            _ => {}
        }
    }

    /// Parses a field, and gives its key and its value.
    fn field(&mut self, table: TableId) -> Result<(Option<ExprId>, ExprId)> {
        let key = if self.token() == Token::Name && self.peek()? == Token::Assign {
            let name = self.name()?;
            Some(self.node(ExprKind::Const(Literal::Str(name))))
        } else if self.token() == Token::OpenBracket {
            Some(self.bracketed_key()?)
        } else {
            None
        };
        if let Some(key) = key {
            self.expect(Token::Assign)?;
            if let Some(Literal::Str(name)) = self.constant(key)
                && self.tree[table].keys.len() <= MAX_TEMPLATE_KEYS
                && !self.tree[table].keys.contains(&name)
            {
                self.tree[table].keys.push(name);
            }
        }
        Ok((key, self.expression()?))
    }

    fn mark(&self) -> Mark {
        let ast::Tree { exprs, tables, packed, .. } = &self.tree;
        Mark {
            line: self.lexer.line,
            exprs: exprs.len(),
            tables: tables.len(),
            packed: packed.len(),
        }
    }

    fn pack(&mut self, step: Packed) {
        self.budget.spend(2);
        step.write(&mut self.tree.packed);
    }

    fn pack_literal(&mut self, literal: Literal) {
        let before = self.tree.packed.len();
        let step = match literal {
            Literal::Nil => unreachable!("nil is not packed"),
            Literal::Bool(value) => Packed::Bool(value),
            Literal::Int(value) => Packed::Int(value),
            Literal::Float(bits) => Packed::Float(f64::from_bits(bits)),
            Literal::Str(text) => Packed::Str(self.lexer.symbols.text(text)),
        };
        step.write(&mut self.tree.packed);
        self.budget.spend(2 * (self.tree.packed.len() - before));
    }

    /// Packs the field that has been parsed since `mark`, if it can, and then drops its nodes.
    fn pack_field(&mut self, id: TableId, key: Option<ExprId>, value: ExprId, mark: Mark) -> bool {
        // A long string could be a folded variable, and would be copied for each use.
        let is_cheap = |literal: &Literal| match *literal {
            Literal::Str(text) => self.lexer.symbols.text(text).len() <= 256,
            _ => *literal != Literal::Nil,
        };
        let literal = |expr| self.constant(expr).filter(is_cheap);
        let (key, constant) = (key.map(literal), literal(value));
        let packed_by_field = self.tree.packed.len() - mark.packed;
        // Folding may have dropped a constructor, whose bytes would be in the way.
        let is_constant = match (self.tree[value].kind, constant) {
            (ExprKind::Table(table), _) if table.0 as usize == mark.tables => {
                match self.tree[table].fields[..] {
                    [] => packed_by_field == 1,
                    [Field::Packed(run)] => packed_by_field == 1 + run.len as usize,
                    _ => false,
                }
            }
            (_, constant) => constant.is_some() && packed_by_field == 0,
        };
        let fits = self.tree.packed.len() < u32::MAX as usize / 2;
        if !is_constant
            || key == Some(None)
            || !self.packing.joins(mark.line, self.last_line)
            || !fits
        {
            return false;
        }
        match constant {
            Some(constant) => self.pack_literal(constant),
            None => self.pack(Packed::Close),
        }
        key.flatten().into_iter().for_each(|key| self.pack_literal(key));
        self.pack(if key.is_some() { Packed::Field } else { Packed::Item });
        self.add_to_run(id, &mark, key.is_none());
        self.drop_nodes(&mark);
        true
    }

    fn add_to_run(&mut self, table: TableId, mark: &Mark, is_item: bool) {
        let (start, len) = (mark.packed as u32, (self.tree.packed.len() - mark.packed) as u32);
        let (fields, items) = (&mut self.tree[table].fields, u16::from(is_item));
        match fields.last_mut() {
            Some(Field::Packed(run))
                if self.packing.joins(run.line, mark.line)
                    && run.start + run.len == start
                    && run.fields < LONGEST_RUN =>
            {
                *run = Run {
                    len: run.len + len,
                    fields: run.fields + 1,
                    items: run.items + items,
                    ..*run
                };
            }
            _ => {
                fields.push(Field::Packed(Run { start, len, fields: 1, items, line: mark.line }));
                self.budget.spend(size_of::<Field>());
            }
        }
    }

    fn drop_nodes(&mut self, mark: &Mark) {
        self.budget.refund((self.tree.exprs.len() - mark.exprs) * Parser::NODE_BYTES);
        self.tree.exprs.truncate(mark.exprs);
        for table in self.tree.tables.drain(mark.tables..) {
            self.budget.refund(TABLE_BYTES + size_of_val(&table.fields[..]));
        }
    }

    /// The constructor in `{…}` or `f({…}, …)`, which probably made the value of `expr`.
    pub(super) fn constructor_behind(&self, expr: ExprId) -> Option<TableId> {
        let source = match self.tree[expr].kind {
            ExprKind::Call { args, .. } => *self.tree.list(args).first()?,
            _ => expr,
        };
        match self.tree[source].kind {
            ExprKind::Table(table) => Some(table),
            _ => None,
        }
    }

    /// Counts `table[key] = …` towards the size of the constructor that made the table.
    pub(super) fn note_later_key(&mut self, table: ExprId, key: ExprId) {
        if let ExprKind::Local(var) = self.tree[table].kind
            && let Some(table) = self.tree[var].table
            && let Some(Literal::Str(name)) = self.constant(key)
            && self.tree[table].later_keys.len()
                < if self.is_of_this_block(var) { MAX_LATER_KEYS } else { MAX_DOUBTFUL_KEYS }
            && !self.tree[table].keys.contains(&name)
            && !self.tree[table].later_keys.contains(&name)
        {
            self.tree[table].later_keys.push(name);
        }
    }
}
