//! Reads the declarations that open a text trace, and lays their objects out.
//!
//! Invariant: every field has bytes of its own, after the header and its parent's fields, and
//! every type has a class number of its own. So a parsed graph can be compiled and run.

use rustc_hash::FxHashMap;

use super::lexer::{Offset, Parsed, Token, Tokens};
use super::{KINDS, STORAGES, libm};
use crate::{
    Areas, Descr, Descrs, Effects, FieldDescr, FieldId, FunctionDescr, HEADER_SIZE, Kind, Layout,
    Place, Role, Tag, TagDescr, TypeDescr, TypeId,
};

/// The descriptors declared so far, and their names.
#[derive(Default)]
pub(super) struct Declarations<'a> {
    pub descrs: Descrs,
    pub types: FxHashMap<&'a str, TypeId>,
    pub tags: FxHashMap<&'a str, Tag>,
    pub functions: FxHashMap<&'a str, crate::FunctionId>,
    fields: FxHashMap<(TypeId, &'a str), FieldId>,
}

impl<'a> Declarations<'a> {
    pub fn read(tokens: &mut Tokens<'a>) -> Parsed<Self> {
        let mut this = Declarations::default();
        this.descrs.ignores_nan_signs = true;
        tokens.skip_blank_lines();
        loop {
            let declare = match tokens.peek() {
                Token::Word("class") => Self::class,
                Token::Word("struct") => Self::structure,
                Token::Word("array") => Self::array,
                Token::Word("function") => Self::function,
                Token::Word("tag") => Self::tag,
                Token::Word("signed_nans") => Self::signed_nans,
                _ => break,
            };
            tokens.advance();
            declare(&mut this, tokens)?;
            tokens.end_of_line()?;
        }
        this.pad_tags(1);
        Ok(this)
    }

    /// The field of this name in `owner` or the nearest of its ancestors.
    pub fn field(&self, owner: TypeId, name: &str) -> Option<FieldId> {
        let parent = |id: &TypeId| match self.descrs[*id].layout {
            Layout::Class { parent, .. } => parent,
            Layout::Struct { .. } | Layout::Array(_) => None,
        };
        std::iter::successors(Some(owner), parent)
            .find_map(|id| self.fields.get(&(id, name)).copied())
    }

    /// The field that `Type.field` names.
    pub fn qualified_field(&self, path: &str) -> Option<FieldId> {
        let (owner, name) = path.split_once('.')?;
        self.field(*self.types.get(owner)?, name)
    }

    /// The type, tag or field of this name.
    pub fn descr(&self, name: &str) -> Option<Descr> {
        let as_type = self.types.get(name).map(|&id| Descr::Type(id));
        let as_tag = || self.tags.get(name).map(|&tag| Descr::Tag(tag));
        as_type.or_else(as_tag).or_else(|| self.qualified_field(name).map(Descr::Field))
    }

    fn new_name(&self, tokens: &mut Tokens<'a>) -> Parsed<(&'a str, Offset)> {
        let at = tokens.offset();
        let name = tokens.identifier("a name")?;
        match self.descr(name) {
            Some(_) => Err(tokens.error_at(at, format!("`{name}` is declared twice"))),
            None => Ok((name, at)),
        }
    }

    fn new_type(&mut self, tokens: &mut Tokens<'a>) -> Parsed<TypeId> {
        let (name, at) = self.new_name(tokens)?;
        let class = u16::try_from(self.descrs.types.len() + 1)
            .map_err(|_| tokens.error_at(at, "there are more than 65535 types"))?;
        let layout = Layout::Struct { size: HEADER_SIZE };
        let id = self.descrs.add_type(TypeDescr { name: name.into(), class, layout });
        self.types.insert(name, id);
        Ok(id)
    }

    fn class(&mut self, tokens: &mut Tokens<'a>) -> Parsed<()> {
        let id = self.new_type(tokens)?;
        let (mut parent, mut start) = (None, HEADER_SIZE);
        if tokens.eat_symbol(':') {
            (parent, start) = tokens.word_as("a declared class", |name| {
                let parent = *self.types.get(name)?;
                let Layout::Class { size, .. } = self.descrs[parent].layout else { return None };
                Some((Some(parent), size))
            })?;
        }
        let size = self.field_list(tokens, id, start)?;
        self.descrs.types[id.index()].layout = Layout::Class { parent, size };
        Ok(())
    }

    fn structure(&mut self, tokens: &mut Tokens<'a>) -> Parsed<()> {
        let id = self.new_type(tokens)?;
        let size = self.field_list(tokens, id, HEADER_SIZE)?;
        self.descrs.types[id.index()].layout = Layout::Struct { size };
        Ok(())
    }

    fn array(&mut self, tokens: &mut Tokens<'a>) -> Parsed<()> {
        let id = self.new_type(tokens)?;
        tokens.word_as("`of`", |word| (word == "of").then_some(()))?;
        self.descrs.types[id.index()].layout = Layout::Array(self.place(tokens, HEADER_SIZE)?);
        Ok(())
    }

    /// Reads the fields of `owner`, which start at `end`, and gives its size.
    fn field_list(&mut self, tokens: &mut Tokens<'a>, owner: TypeId, mut end: u32) -> Parsed<u32> {
        let mut more = tokens.eat_symbol('{') && !tokens.eat_symbol('}');
        while more {
            let at = tokens.offset();
            let name = tokens.identifier("a field's name")?;
            tokens.symbol(':')?;
            let place = self.place(tokens, end)?;
            end = place.offset + place.storage.size();
            if end > crate::MAX_OFFSET {
                return Err(tokens.error_at(at, "this type is too large"));
            }
            let id = self.descrs.add_field(FieldDescr { owner, name: name.into(), place });
            if self.fields.insert((owner, name), id).is_some() {
                return Err(tokens.error_at(at, format!("`{name}` is declared twice")));
            }
            more = tokens.list_goes_on('}')?;
        }
        Ok(end.next_multiple_of(8))
    }

    fn place(&mut self, tokens: &mut Tokens<'a>, start: u32) -> Parsed<Place> {
        let immutable = tokens.eat_word("const");
        let storage = tokens.word_as("int, float, ref, dyn, u8 or u32", |word| {
            STORAGES.into_iter().find(|storage| storage.to_string() == word)
        })?;
        let area = if tokens.eat_word("in") { self.areas(tokens)? } else { Areas::ALL };
        Ok(Place {
            offset: start.next_multiple_of(storage.size().min(8)),
            storage,
            immutable,
            area,
            unmanaged: false,
        })
    }

    /// Reads `all`, `none`, `a|b`, or `!a|b` for every area but those. Naming an area declares it.
    fn areas(&mut self, tokens: &mut Tokens<'a>) -> Parsed<Areas> {
        let complement = tokens.eat_symbol('!');
        let mut bits = 0;
        loop {
            let at = tokens.offset();
            let names = &mut self.descrs.areas;
            bits |= match tokens.identifier("an area")? {
                "all" => u64::MAX,
                "none" => 0,
                name => match names.iter().position(|known| known == name) {
                    Some(bit) => 1 << bit,
                    None if names.len() == 64 => {
                        return Err(tokens.error_at(at, "there are more than 64 areas"));
                    }
                    None => {
                        names.push(name.into());
                        1 << (names.len() - 1)
                    }
                },
            };
            if !tokens.eat_symbol('|') {
                return Ok(Areas(if complement { !bits } else { bits }));
            }
        }
    }

    fn function(&mut self, tokens: &mut Tokens<'a>) -> Parsed<()> {
        let at = tokens.offset();
        let name = tokens.path("a function's name")?;
        let is_bare = !matches!(tokens.peek(), Token::Word(_));
        let mut effects = if is_bare { Effects::ANY } else { Effects::PURE };
        let (mut role, mut fold) = (None, None);
        while let Token::Word(word) = tokens.peek() {
            let known = ["pure", "external", "raises", "reads", "writes"].contains(&word)
                || ["concat", "slice", "equal", "key", "splice", "libm"].contains(&word);
            tokens.word_as("an effect or a role", |_| known.then_some(()))?;
            match word {
                "pure" => {}
                "libm" => {
                    let unknown = || tokens.error_at(at, format!("libm has only {}", libm::NAMES));
                    fold = Some(libm::folder(name).ok_or_else(unknown)?);
                }
                "external" => effects.external = true,
                "raises" => effects.raises = true,
                _ => {
                    tokens.symbol('(')?;
                    match word {
                        "reads" => effects.reads = self.areas(tokens)?,
                        "writes" => effects.writes = self.areas(tokens)?,
                        "concat" => role = Some(Role::Concat(self.string_type(tokens)?)),
                        "slice" => role = Some(Role::Slice(self.string_type(tokens)?)),
                        "splice" => role = Some(Role::Splice(self.string_type(tokens)?)),
                        "key" => role = Some(Role::Key(self.string_type(tokens)?)),
                        _ => role = Some(Role::Equal(self.string_type(tokens)?)),
                    }
                    tokens.symbol(')')?;
                }
            }
        }
        let function = FunctionDescr {
            has_exact_effects: true,
            role,
            fold,
            ..FunctionDescr::new(name, 0, effects)
        };
        match self.functions.insert(name, self.descrs.add_function(function)) {
            Some(_) => Err(tokens.error_at(at, format!("`{name}` is declared twice"))),
            None => Ok(()),
        }
    }

    fn signed_nans(&mut self, _: &mut Tokens<'a>) -> Parsed<()> {
        self.descrs.ignores_nan_signs = false;
        Ok(())
    }

    fn string_type(&self, tokens: &mut Tokens<'a>) -> Parsed<TypeId> {
        tokens.word_as("an array of `const u8`", |name| {
            self.types.get(name).copied().filter(|&id| self.descrs.is_string(id))
        })
    }

    fn tag(&mut self, tokens: &mut Tokens<'a>) -> Parsed<()> {
        let (name, at) = self.new_name(tokens)?;
        let mut number = None;
        if tokens.eat_symbol('=') {
            number = Some(tokens.word_as("a number below 256", |word| word.parse::<u8>().ok())?);
        }
        let mut payload = None;
        if tokens.eat_word("of") {
            payload = Some(tokens.word_as("int, float or ref", |word| {
                KINDS.into_iter().find(|&kind| kind != Kind::Dyn && kind.to_string() == word)
            })?);
        }
        let next = self.descrs.tags.len().max(usize::from(payload.is_some()));
        let number = number.map_or(next, usize::from);
        let fault = match number {
            _ if super::names::is_reserved(name) => "a tag cannot have the name of a value",
            0 if payload.is_some() => "tag 0 has no payload",
            256.. => "there are more than 256 tags",
            _ if number < next => "tags are declared in the order of their numbers",
            _ => {
                self.pad_tags(number);
                let tag = self.descrs.add_tag(TagDescr { name: name.into(), payload });
                self.tags.insert(name, tag);
                return Ok(());
            }
        };
        Err(tokens.error_at(at, fault))
    }

    /// Gives the undeclared numbers below `count` tags without a payload.
    fn pad_tags(&mut self, count: usize) {
        for number in self.descrs.tags.len()..count {
            self.descrs.add_tag(TagDescr { name: format!("tag{number}"), payload: None });
        }
    }
}
