//! Reads the blocks and operations of a text trace.
//!
//! Invariant: nothing here recurses, and only a graph that the verifier accepts is returned.

use rustc_hash::FxHashMap;

use super::declarations::Declarations;
use super::lexer::{Offset, Parsed, Token, Tokens, is_identifier, unquote};
use super::snapshots::SnapshotNames;
use super::{KINDS, ParseError, VECTOR_PREFIX, has_bare_descr, prefix, suffix};
use crate::{
    Block, BlockId, Const, Descr, Edge, Exit, Graph, Kind, Op, OpClass, Opcode, Operand, Tag, Var,
};

/// Reads a text trace and verifies it.
///
/// Functions get the address 0, and constant references get addresses that lead nowhere.
pub fn parse(text: &str) -> Result<Graph, ParseError> {
    let mut tokens = Tokens::new(text)?;
    let declared = Declarations::read(&mut tokens)?;
    let parser = Parser {
        tokens,
        declared,
        graph: Graph::default(),
        snapshot_names: SnapshotNames::default(),
        opcodes: Opcode::ALL.iter().map(|&opcode| (opcode.name(), opcode)).collect(),
        vars: FxHashMap::default(),
        mentions: Vec::new(),
        refs: FxHashMap::default(),
        labels: FxHashMap::default(),
        targets: Vec::new(),
        offsets: Vec::new(),
    };
    parser.graph()
}

pub(super) struct Parser<'a> {
    pub tokens: Tokens<'a>,
    pub declared: Declarations<'a>,
    pub graph: Graph,
    pub snapshot_names: SnapshotNames<'a>,
    opcodes: FxHashMap<&'static str, Opcode>,
    vars: FxHashMap<&'a str, Var>,
    /// Indexed by [`Var`].
    mentions: Vec<Mention<'a>>,
    refs: FxHashMap<(Token<'a>, u32), u64>,
    labels: FxHashMap<&'a str, BlockId>,
    /// The edges that name a label: their block, their operation, and the name with its place.
    targets: Vec<(usize, usize, &'a str, Offset)>,
    /// For each block, where it starts and then where its operations do.
    offsets: Vec<Vec<Offset>>,
}

struct Mention<'a> {
    name: &'a str,
    first: Offset,
    is_defined: bool,
}

impl<'a> Parser<'a> {
    fn graph(mut self) -> Parsed<Graph> {
        if !self.is_at_block() {
            return Err(self.tokens.expected("a declaration or the list of inputs"));
        }
        while self.tokens.peek() != Token::End {
            let at = self.tokens.offset();
            if self.is_at_block() {
                self.offsets.push(Vec::new());
                self.block_header()?;
            } else {
                let op = self.op()?;
                self.graph.blocks[self.offsets.len() - 1].ops.push(op);
            }
            self.offsets[self.graph.blocks.len() - 1].push(at);
            self.tokens.end_of_line()?;
        }
        for &(block, op, label, at) in &self.targets {
            let missing = || self.tokens.error_at(at, format!("no block is labelled `{label}`"));
            if let Exit::Edge(edge) = &mut self.graph.blocks[block].ops[op].exit {
                edge.target = *self.labels.get(label).ok_or_else(missing)?;
            }
        }
        if let Some(Mention { name, first, .. }) = self.mentions.iter().find(|m| !m.is_defined) {
            return Err(self.tokens.error_at(*first, format!("`{name}` is never defined")));
        }
        self.graph.descrs = self.declared.descrs;
        let Err(error) = crate::verify(&self.graph) else { return Ok(self.graph) };
        let at = self.offsets[error.block.index()][error.op.map_or(0, |op| op + 1)];
        let cause = match error.var {
            Some(var) => format!("`{}` {}", self.mentions[var.index()].name, error.cause),
            None => error.cause,
        };
        Err(self.tokens.error_at(at, cause))
    }

    fn is_at_block(&self) -> bool {
        self.tokens.peek() == Token::Symbol('[') || self.tokens.peek_second() == Token::Symbol(':')
    }

    fn block_header(&mut self) -> Parsed<()> {
        let id = self.graph.add_block(Block::default());
        if id != BlockId(0) || self.tokens.peek() != Token::Symbol('[') {
            let at = self.tokens.offset();
            let label = self.tokens.identifier("a label or an operation")?;
            self.tokens.symbol(':')?;
            if self.labels.insert(label, id).is_some() {
                return Err(self.tokens.error_at(at, format!("`{label}` labels two blocks")));
            }
        }
        self.graph[id].params = self.list('[', ']', Self::definition)?;
        Ok(())
    }

    pub fn list<T>(
        &mut self,
        open: char,
        close: char,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.tokens.symbol(open)?;
        let mut items = Vec::new();
        let mut more = !self.tokens.eat_symbol(close);
        while more {
            items.push(item(self)?);
            more = self.tokens.list_goes_on(close)?;
        }
        Ok(items)
    }

    fn op(&mut self) -> Parsed<Op> {
        let mut result = None;
        if self.tokens.peek_second() == Token::Symbol('=') {
            result = Some(self.definition()?);
            self.tokens.advance();
        }
        let mut op = Op::new(self.opcode(result)?, &[]);
        op.result = result;
        self.list('(', ')', |this| this.argument(&mut op))?;
        let is_guard = op.opcode.class() == OpClass::Guard;
        if op.opcode == Opcode::Jump {
            if self.tokens.eat(Token::Arrow) {
                self.target()?;
            }
            let args = std::mem::take(&mut op.args).into_vec();
            op.exit = Exit::Edge(Box::new(Edge { target: BlockId(0), args }));
        } else if is_guard && self.tokens.eat(Token::Arrow) {
            self.target()?;
            let args = self.list('(', ')', Self::operand)?;
            op.exit = Exit::Edge(Box::new(Edge { target: BlockId(0), args }));
        } else if is_guard || op.opcode == Opcode::Leave {
            op.exit = Exit::Resume(self.snapshot()?);
        }
        Ok(op)
    }

    fn opcode(&mut self, result: Option<Var>) -> Parsed<Opcode> {
        let at = self.tokens.offset();
        let name = self.tokens.identifier("an operation")?;
        let letter = suffix(result.map(|var| self.graph[var]));
        let stem = &name[..name.len() - 1];
        let cause = match (self.opcodes.get(name), self.opcodes.get(stem)) {
            (Some(&opcode), _) if !name.ends_with('_') => return Ok(opcode),
            (_, Some(&opcode)) if stem.ends_with('_') && name.ends_with(letter) => {
                return Ok(opcode);
            }
            (_, Some(_)) if stem.ends_with('_') && result.is_none() => {
                format!("`{name}` needs a result")
            }
            (_, Some(_)) if stem.ends_with('_') => {
                format!("this result needs `{stem}{letter}`, not `{name}`")
            }
            _ => format!("`{name}` is not an operation"),
        };
        Err(self.tokens.error_at(at, cause))
    }

    /// Reads an operand or the descriptor into `op`.
    pub fn argument(&mut self, op: &mut Op) -> Parsed<()> {
        if op.descr != Descr::None {
            return Err(self.tokens.expected("`)` after the descriptor"));
        }
        if self.tokens.eat_word("descr") {
            self.tokens.symbol('=')?;
        } else if !has_bare_descr(op.opcode) || op.args.is_empty() {
            op.args.push(self.operand()?);
            return Ok(());
        }
        let declared = &self.declared;
        op.descr = match op.opcode {
            Opcode::Call => self.tokens.word_as("a declared function", |name| {
                declared.functions.get(name).map(|&id| Descr::Function(id))
            })?,
            _ => {
                self.tokens.word_as("a declared type, field or tag", |name| declared.descr(name))?
            }
        };
        Ok(())
    }

    /// Reads the label that the current operation's edge leads to.
    fn target(&mut self) -> Parsed<()> {
        let at = self.tokens.offset();
        let label = self.tokens.identifier("a label")?;
        let block = self.graph.blocks.len() - 1;
        self.targets.push((block, self.graph.blocks[block].ops.len(), label, at));
        Ok(())
    }

    fn variable(&mut self, what: &str) -> Parsed<Var> {
        let first = self.tokens.offset();
        let (name, kind) = self.tokens.word_as(what, |name| {
            let scalar = name.strip_prefix(VECTOR_PREFIX).unwrap_or(name);
            let kind = KINDS.into_iter().find(|&kind| scalar.starts_with(prefix(kind)))?;
            (is_identifier(name) && !self.declared.tags.contains_key(name)).then_some((name, kind))
        })?;
        Ok(*self.vars.entry(name).or_insert_with(|| {
            self.mentions.push(Mention { name, first, is_defined: false });
            match name.starts_with(VECTOR_PREFIX) {
                true => self.graph.add_vector(kind),
                false => self.graph.add_var(kind),
            }
        }))
    }

    fn definition(&mut self) -> Parsed<Var> {
        let at = self.tokens.offset();
        let var = self.variable("a variable, whose name starts with i, f, p or d")?;
        let mention = &mut self.mentions[var.index()];
        if std::mem::replace(&mut mention.is_defined, true) {
            return Err(self.tokens.error_at(at, format!("`{}` is defined twice", mention.name)));
        }
        Ok(var)
    }

    /// Takes a tag, if one is next.
    pub fn tag(&mut self) -> Option<(Tag, Option<Kind>)> {
        let Token::Word(name) = self.tokens.peek() else { return None };
        let tag = *self.declared.tags.get(name)?;
        self.tokens.advance();
        Some((tag, self.declared.descrs[tag].payload))
    }

    pub fn operand(&mut self) -> Parsed<Operand> {
        let at = self.tokens.offset();
        match self.tag() {
            None => self.untagged_operand(),
            Some((tag, None)) => Ok(Const::Dyn(tag, 0).into()),
            Some((tag, Some(kind))) => {
                self.tokens.symbol('(')?;
                let payload = self.untagged_operand()?.as_const().filter(|c| c.kind() == kind);
                self.tokens.symbol(')')?;
                let wrong =
                    || self.tokens.error_at(at, format!("this tag takes a constant {kind}"));
                Ok(Const::Dyn(tag, payload.ok_or_else(wrong)?.to_slot().bits).into())
            }
        }
    }

    pub fn untagged_operand(&mut self) -> Parsed<Operand> {
        if self.tokens.eat_symbol('@') {
            return self.constant_ref();
        }
        if self.tokens.eat_symbol('&') {
            return self.tokens.word_as("a number", |word| word.parse().ok().map(Operand::int));
        }
        if self.tokens.eat_word("NULL") {
            return Ok(Operand::NULL);
        }
        if self.tokens.eat_word("NaN") {
            let mut value = f64::NAN;
            if self.tokens.eat_symbol('(') {
                value = self.tokens.word_as("the bits of a NaN", |word| {
                    Some(f64::from_bits(hexadecimal(word)?)).filter(|value| value.is_nan())
                })?;
                self.tokens.symbol(')')?;
            }
            return Ok(Operand::float(value));
        }
        match self.tokens.peek() {
            Token::Word(word) if word == "Inf" || !word.starts_with(char::is_alphabetic) => {
                self.tokens.word_as("a 64-bit integer or a float", number)
            }
            _ => self.variable("a variable or a constant").map(Operand::Var),
        }
    }

    fn constant_ref(&mut self) -> Parsed<Operand> {
        let token = self.tokens.peek();
        let name = match token {
            Token::Word(number) if number.parse::<u32>().is_ok() => None,
            Token::Word(name) => Some(name.to_string()),
            Token::Quoted(text) => Some(unquote(text)),
            _ => return Err(self.tokens.expected("a name, a number or quoted text")),
        };
        self.tokens.advance();
        let mut copy = 1;
        if self.tokens.eat_symbol('~') {
            copy = self.tokens.word_as("a number", |word| word.parse().ok())?;
        }
        let unused = 0x1000 + 0x10 * self.refs.len() as u64;
        let address = *self.refs.entry((token, copy)).or_insert(unused);
        self.declared.descrs.ref_names.extend(name.map(|name| (address, name)));
        Ok(Const::Ref(address).into())
    }
}

fn hexadecimal(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

fn number(word: &str) -> Option<Operand> {
    if let Some(bits) = hexadecimal(word) {
        Some(Operand::int(bits as i64))
    } else if word.contains(['.', 'e', 'E', 'I']) {
        word.parse().ok().map(Operand::float)
    } else {
        word.parse().ok().map(Operand::int)
    }
}
