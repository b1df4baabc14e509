//! Names descriptors and constants for the printer, and declares the descriptors that it named.
//!
//! Invariant: different things get different names, which the parser accepts, whatever the guest
//! called them. No name depends on an address.

use std::collections::BTreeSet;
use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lexer::{is_identifier, quote};
use super::snapshots::is_numbered;
use crate::{
    Areas, Const, Descr, Descrs, Effects, FieldId, FunctionId, Layout, Place, Role, Tag, TypeId,
};

/// Whether the parser would take a tag of this name for something else.
pub(super) fn is_reserved(name: &str) -> bool {
    let words = ["NULL", "NaN", "Inf", "at", "exit", "descr", "setfield_gc", "setarrayitem_gc"];
    words.contains(&name) || "ifpdvF".chars().any(|letter| is_numbered(name, letter))
}

/// Among what a name must be unique.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    TypesAndTags,
    Functions,
    Areas,
    Fields(TypeId),
}

pub(super) struct Names<'a> {
    descrs: &'a Descrs,
    given: FxHashMap<Descr, String>,
    taken: FxHashSet<(Scope, String)>,
    areas: FxHashMap<u32, String>,
    refs: FxHashMap<u64, String>,
    /// How many references have had each name, or none.
    namesakes: FxHashMap<Option<&'a str>, u32>,
}

impl<'a> Names<'a> {
    pub fn new(descrs: &'a Descrs) -> Self {
        Names {
            descrs,
            given: FxHashMap::default(),
            taken: ["all", "none"].map(|name| (Scope::Areas, name.into())).into_iter().collect(),
            areas: FxHashMap::default(),
            refs: FxHashMap::default(),
            namesakes: FxHashMap::default(),
        }
    }

    fn unique(&mut self, scope: Scope, wish: &str) -> String {
        let identifier = |part: &str| {
            let part = part.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            if is_identifier(&part) { part } else { format!("_{part}") }
        };
        let stem = match scope {
            Scope::Functions => wish.split('.').map(identifier).collect::<Vec<_>>().join("."),
            _ => identifier(wish),
        };
        let mut name = stem.clone();
        let mut copy = 1;
        while !self.taken.insert((scope, name.clone())) {
            copy += 1;
            name = format!("{stem}_{copy}");
        }
        name
    }

    /// A descriptor's own name, which for a field is without its owner's.
    pub fn short(&mut self, descr: Descr) -> String {
        if let Some(name) = self.given.get(&descr) {
            return name.clone();
        }
        let descrs = self.descrs;
        let name = match descr {
            Descr::None => String::new(),
            Descr::Type(id) => self.unique(Scope::TypesAndTags, &descrs[id].name),
            Descr::Field(id) => self.unique(Scope::Fields(descrs[id].owner), &descrs[id].name),
            Descr::Function(id) => self.unique(Scope::Functions, &descrs[id].name),
            Descr::Tag(tag) => {
                let name = &descrs[tag].name;
                let escape = if is_reserved(name) { "_" } else { "" };
                self.unique(Scope::TypesAndTags, &format!("{name}{escape}"))
            }
        };
        self.given.insert(descr, name.clone());
        name
    }

    pub fn descr(&mut self, descr: Descr) -> String {
        let Descr::Field(id) = descr else { return self.short(descr) };
        format!("{}.{}", self.short(Descr::Type(self.descrs[id].owner)), self.short(descr))
    }

    pub fn constant(&mut self, constant: Const) -> String {
        match constant {
            Const::Int(value) => value.to_string(),
            Const::Float(bits) => float(bits),
            Const::Ref(0) => "NULL".into(),
            Const::Ref(address) => self.reference(address),
            Const::Dyn(tag, _) => {
                let name = self.short(Descr::Tag(tag));
                let Some(kind) = self.descrs[tag].payload else { return name };
                format!("{name}({})", self.constant(Const::from_slot(kind, constant.to_slot())))
            }
        }
    }

    fn reference(&mut self, address: u64) -> String {
        let name = self.refs.entry(address).or_insert_with(|| {
            let wish = self.descrs.ref_names.get(&address).map(String::as_str);
            let copy = self.namesakes.entry(wish).or_default();
            *copy += 1;
            let Some(wish) = wish else { return format!("@{copy}") };
            let name = if wish.split('.').all(is_identifier) { wish.into() } else { quote(wish) };
            if *copy == 1 { format!("@{name}") } else { format!("@{name}~{copy}") }
        });
        name.clone()
    }

    fn area_set(&mut self, areas: Areas) -> String {
        let (sign, bits) = match areas {
            Areas::ALL => return "all".into(),
            Areas::NONE => return "none".into(),
            Areas(bits) if bits.count_ones() > 32 => ("!", !bits),
            Areas(bits) => ("", bits),
        };
        let mut names = Vec::new();
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            if !self.areas.contains_key(&bit) {
                let wish = self.descrs.areas.get(bit as usize).cloned();
                let name = self.unique(Scope::Areas, &wish.unwrap_or(format!("area{bit}")));
                self.areas.insert(bit, name);
            }
            names.push(self.areas[&bit].clone());
        }
        names.sort();
        format!("{sign}{}", names.join("|"))
    }

    fn place(&mut self, place: Place) -> String {
        let mut text = format!("{}{}", if place.immutable { "const " } else { "" }, place.storage);
        if place.area != Areas::ALL {
            _ = write!(text, " in {}", self.area_set(place.area));
        }
        text
    }

    /// Declares what has been named so far, and what that refers to.
    pub fn declarations(&mut self) -> String {
        let descrs = self.descrs;
        let (mut tags, mut types, mut fields, mut functions) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for &descr in self.given.keys() {
            match descr {
                Descr::None => {}
                Descr::Tag(tag) => _ = tags.insert(tag),
                Descr::Type(id) => _ = types.insert(id),
                Descr::Field(id) => {
                    types.insert(descrs[id].owner);
                    fields.insert((descrs[id].owner, id));
                }
                Descr::Function(id) => {
                    types.extend(descrs[id].role.map(Role::string_type));
                    functions.insert(id);
                }
            }
        }
        for mut id in types.clone() {
            while let Layout::Class { parent: Some(parent), .. } = descrs[id].layout
                && types.insert(parent)
            {
                id = parent;
            }
        }
        let mut lines: Vec<_> = tags.into_iter().map(|tag| self.declare_tag(tag)).collect();
        for id in types {
            let own = fields.range((id, FieldId(0))..=(id, FieldId(u32::MAX)));
            lines.push(self.declare_type(id, own.map(|&(_, field)| field)));
        }
        lines.extend(functions.into_iter().map(|id| self.declare_function(id)));
        lines.into_iter().map(|line| line + "\n").collect()
    }

    fn declare_tag(&mut self, tag: Tag) -> String {
        let payload = self.descrs[tag].payload.map(|kind| format!(" of {kind}"));
        format!("tag {} = {}{}", self.short(Descr::Tag(tag)), tag.0, payload.unwrap_or_default())
    }

    fn declare_type(&mut self, id: TypeId, fields: impl Iterator<Item = FieldId>) -> String {
        let name = self.short(Descr::Type(id));
        let head = match self.descrs[id].layout {
            Layout::Array(items) => return format!("array {name} of {}", self.place(items)),
            Layout::Struct { .. } => format!("struct {name}"),
            Layout::Class { parent: None, .. } => format!("class {name}"),
            Layout::Class { parent: Some(parent), .. } => {
                format!("class {name} : {}", self.short(Descr::Type(parent)))
            }
        };
        let declare =
            |id| format!("{}: {}", self.short(Descr::Field(id)), self.place(self.descrs[id].place));
        match fields.map(declare).collect::<Vec<_>>().join(", ") {
            fields if fields.is_empty() => format!("{head} {{}}"),
            fields => format!("{head} {{ {fields} }}"),
        }
    }

    fn declare_function(&mut self, id: FunctionId) -> String {
        let (effects, role) = (self.descrs[id].effects, self.descrs[id].role);
        let name = self.short(Descr::Function(id)).to_string();
        let is_libm = self.descrs[id].fold.and(super::libm::folder(&name)).is_some();
        let mut text = format!("function {name}");
        if effects == Effects::ANY && role.is_none() {
            return text;
        }
        for (verb, areas) in [("reads", effects.reads), ("writes", effects.writes)] {
            if areas != Areas::NONE {
                _ = write!(text, " {verb}({})", self.area_set(areas));
            }
        }
        let flags = [
            (" pure", effects == Effects::PURE),
            (" external", effects.external),
            (" raises", effects.raises),
            (" libm", is_libm),
        ];
        text.extend(flags.into_iter().filter_map(|(word, is_set)| is_set.then_some(word)));
        if let Some(role) = role {
            let word = match role {
                Role::Concat(_) => "concat",
                Role::Slice(_) => "slice",
                Role::Equal(_) => "equal",
                Role::Key(_) => "key",
                Role::Splice(_) => "splice",
            };
            _ = write!(text, " {word}({})", self.short(Descr::Type(role.string_type())));
        }
        text
    }
}

fn float(bits: u64) -> String {
    match f64::from_bits(bits) {
        _ if bits == f64::NAN.to_bits() => "NaN".into(),
        value if value.is_nan() => format!("NaN({bits:#x})"),
        f64::INFINITY => "Inf".into(),
        f64::NEG_INFINITY => "-Inf".into(),
        value => match format!("{value:?}") {
            text if text.contains('.') => text,
            text => text.replace('e', ".0e"),
        },
    }
}
