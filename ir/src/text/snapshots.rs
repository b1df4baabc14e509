//! Reads what is inside a guard's brackets: its exit, frames, virtuals and pending stores.
//!
//! Invariant: a virtual that is defined in a pair of brackets has that definition throughout
//! them. Any other name of a virtual, a frame or an exit means its latest definition in the text.

use rustc_hash::FxHashMap;

use super::lexer::{Offset, Parsed, Token};
use super::parser::Parser;
use crate::{
    Const, Descr, Frame, FrameId, Operand, PendingStore, Saved, Snapshot, SnapshotId, TypeId,
    Virtual, VirtualId,
};

#[derive(Default)]
pub(super) struct SnapshotNames<'a> {
    exits: FxHashMap<u32, SnapshotId>,
    frames: FxHashMap<&'a str, FrameId>,
    virtuals: FxHashMap<&'a str, VirtualId>,
    /// Equal frames and snapshots are shared, as a recorder shares them.
    known_frames: FxHashMap<Frame, FrameId>,
    known_snapshots: FxHashMap<Snapshot, SnapshotId>,
}

/// Whether `word` is `letter` and then digits.
pub(super) fn is_numbered(word: &str, letter: char) -> bool {
    word.strip_prefix(letter)
        .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_digit()))
}

impl Parser<'_> {
    pub(super) fn snapshot(&mut self) -> Parsed<SnapshotId> {
        let (mut exit, mut frame, mut pending) = (None, None, Vec::new());
        if self.tokens.eat_symbol('[') {
            if self.tokens.eat_word("exit") {
                let at = self.tokens.offset();
                let number = self.tokens.word_as("a number", |word| word.parse().ok())?;
                if self.tokens.eat_word("again") {
                    self.tokens.symbol(']')?;
                    let earlier = self.snapshot_names.exits.get(&number).copied();
                    return earlier.ok_or_else(|| self.error(at, "no earlier guard has this exit"));
                }
                exit = Some(number);
                self.end_section()?;
            }
            self.name_virtuals()?;
            while !self.tokens.eat_symbol(']') {
                match (self.tokens.peek(), self.tokens.peek_second()) {
                    (Token::Word(name), Token::Symbol('=')) if is_numbered(name, 'v') => {
                        self.tokens.advance();
                        self.tokens.advance();
                        let id = self.snapshot_names.virtuals[name];
                        self.graph[id] = self.virtual_object()?;
                    }
                    (Token::Word("setfield_gc"), _) => pending.push(self.pending_store(false)?),
                    (Token::Word("setarrayitem_gc"), _) => pending.push(self.pending_store(true)?),
                    _ => frame = Some(self.frame(frame)?),
                }
                self.end_section()?;
            }
        }
        let empty = Frame { parent: None, position: 0, values: Vec::new() };
        let frame = frame.unwrap_or_else(|| self.share_frame(empty));
        let known = self.snapshot_names.known_snapshots.entry(Snapshot { exit, frame, pending });
        let id = *known.or_insert_with_key(|snapshot| self.graph.add_snapshot(snapshot.clone()));
        self.snapshot_names.exits.extend(exit.map(|exit| (exit, id)));
        Ok(id)
    }

    fn error(&self, at: Offset, cause: &str) -> super::ParseError {
        self.tokens.error_at(at, cause)
    }

    fn is_at_section_end(&self) -> bool {
        matches!(self.tokens.peek(), Token::Symbol(';' | ']'))
    }

    fn end_section(&mut self) -> Parsed<()> {
        if !self.is_at_section_end() {
            return Err(self.tokens.expected("`,`, `;` or `]`"));
        }
        self.tokens.eat_symbol(';');
        Ok(())
    }

    /// Numbers the virtuals that these brackets define, since they may be used first.
    fn name_virtuals(&mut self) -> Parsed<()> {
        let first = self.graph.virtuals.len();
        for (name, at) in self.tokens.assigned_in_brackets() {
            if is_numbered(name, 'v') {
                let id = self.graph.add_virtual(Virtual::Array(TypeId(0), Vec::new()));
                let earlier = self.snapshot_names.virtuals.insert(name, id);
                if earlier.is_some_and(|earlier| earlier.index() >= first) {
                    return Err(self.error(at, &format!("`{name}` is defined twice")));
                }
            }
        }
        Ok(())
    }

    fn share_frame(&mut self, frame: Frame) -> FrameId {
        let known = self.snapshot_names.known_frames.entry(frame);
        *known.or_insert_with_key(|frame| self.graph.add_frame(frame.clone()))
    }

    fn frame(&mut self, parent: Option<FrameId>) -> Parsed<FrameId> {
        let mut label = None;
        if let Token::Word(name) = self.tokens.peek()
            && is_numbered(name, 'F')
        {
            let at = self.tokens.offset();
            self.tokens.advance();
            if self.is_at_section_end() {
                return match (parent, self.snapshot_names.frames.get(name)) {
                    (None, Some(&frame)) => Ok(frame),
                    (Some(_), _) => Err(self.error(at, "an earlier guard's frame must come first")),
                    (_, None) => Err(self.error(at, &format!("no earlier frame is `{name}`"))),
                };
            }
            label = Some(name);
        }
        let mut position = 0;
        if self.tokens.eat_word("at") {
            position = self.tokens.word_as("a position", |word| word.parse().ok())?;
            self.tokens.symbol(':')?;
        }
        let mut values = Vec::new();
        while !self.is_at_section_end() {
            values.push(self.saved()?);
            if !self.tokens.eat_symbol(',') {
                break;
            }
        }
        let id = self.share_frame(Frame { parent, position, values });
        self.snapshot_names.frames.extend(label.map(|label| (label, id)));
        Ok(id)
    }

    /// Takes the name of a virtual, if one is next.
    fn virtual_name(&mut self) -> Parsed<Option<VirtualId>> {
        if !matches!(self.tokens.peek(), Token::Word(name) if is_numbered(name, 'v')) {
            return Ok(None);
        }
        let names = &self.snapshot_names.virtuals;
        self.tokens.word_as("a virtual that is defined", |name| names.get(name).copied()).map(Some)
    }

    fn saved(&mut self) -> Parsed<Saved> {
        let (tag, kind) = match self.tag() {
            Some((tag, Some(kind))) => (tag, kind),
            Some((tag, None)) => return Ok(Saved::Value(Const::Dyn(tag, 0).into())),
            None => match self.virtual_name()? {
                Some(id) => return Ok(Saved::Virtual(id)),
                None => return self.untagged_operand().map(Saved::Value),
            },
        };
        self.tokens.symbol('(')?;
        let saved = match self.virtual_name()? {
            Some(id) => Saved::BoxedVirtual(tag, id),
            None => match self.untagged_operand()? {
                Operand::Const(payload) if payload.kind() == kind => {
                    Saved::Value(Const::Dyn(tag, payload.to_slot().bits).into())
                }
                payload => Saved::Boxed(tag, payload),
            },
        };
        self.tokens.symbol(')')?;
        Ok(saved)
    }

    fn virtual_object(&mut self) -> Parsed<Virtual> {
        let declared = &self.declared;
        if self.tokens.peek_second() == Token::Symbol('(') {
            let function = self
                .tokens
                .word_as("a declared function", |name| declared.functions.get(name).copied())?;
            return Ok(Virtual::Call(function, self.list('(', ')', Self::saved)?));
        }
        let id =
            self.tokens.word_as("a declared type", |name| declared.types.get(name).copied())?;
        if self.tokens.peek() == Token::Symbol('[') {
            return Ok(Virtual::Array(id, self.list('[', ']', Self::saved)?));
        }
        let fields = self.list('{', '}', |this| {
            let declared = &this.declared;
            let field = this.tokens.word_as("a field of this type", |name| {
                declared.field(id, name).or_else(|| declared.qualified_field(name))
            })?;
            this.tokens.symbol(':')?;
            Ok((field, this.saved()?))
        })?;
        Ok(Virtual::Object(id, fields))
    }

    fn pending_store(&mut self, has_index: bool) -> Parsed<PendingStore> {
        self.tokens.advance();
        self.tokens.symbol('(')?;
        let object = self.operand()?;
        self.tokens.symbol(',')?;
        let mut index = None;
        if has_index {
            index = Some(self.operand()?);
            self.tokens.symbol(',')?;
        }
        let value = self.saved()?;
        self.tokens.symbol(',')?;
        self.tokens.word_as("`descr`", |word| (word == "descr").then_some(()))?;
        self.tokens.symbol('=')?;
        let descr: Descr =
            self.tokens.word_as("a declared field or array", |name| self.declared.descr(name))?;
        self.tokens.symbol(')')?;
        Ok(PendingStore { object, descr, index, value })
    }
}
