//! The *premises* of a worker: what every call of it knows about the objects that it passes, and
//! about constant ones. The worker starts with that knowledge, so it repeats none of those guards.
//!
//! Invariant: a call goes to the worker only from a path that knows all its premises. A place is
//! only named if that path has read or written it, so the worker may load it too.

use moonwake_ir::{Const, Descr, FieldId, Kind, Tag, TypeId};
use smallvec::SmallVec;

use crate::analysis::Summary;
use crate::emitter::Emitter;
use crate::facts::conditions::assume;
use crate::facts::{Access, Condition, Facts, Val, memory, tags};
use crate::rules;

/// How many fields may lead to a place.
const MAX_DEPTH: usize = 5;
const MAX_PREMISES: usize = 96;

#[derive(Clone, Copy, PartialEq)]
enum Root {
    Input(usize),
    Const(Const),
}

/// The value that some fields lead to. Each but the last holds an object, which may be in a box.
#[derive(Clone, PartialEq)]
struct Place {
    root: Root,
    fields: SmallVec<[FieldId; MAX_DEPTH]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Claim {
    /// Only that it has been accessed, so that the worker may load it at once.
    Exists,
    Tag(Tag),
    /// These two are about the payload, if there is one.
    Equal(Const),
    Class(TypeId),
}

/// What is claimed of a place comes before any place that it leads to.
#[derive(Clone, Default)]
pub struct Premises(Vec<(Place, Claim)>);

impl Premises {
    /// All that the current path knows, for a call with these inputs.
    pub fn known(facts: &mut Facts, inputs: &[Val], summary: &Summary) -> Premises {
        let mut roots: Vec<_> = (0..).map(Root::Input).zip(inputs.iter().copied()).collect();
        for entry in facts.cache().entries() {
            let object = facts.resolve(entry.access.object);
            let root = facts.as_const(object).map(|constant| (Root::Const(constant), object));
            roots.extend(root.filter(|root| !roots.contains(root)));
        }
        let start = |(root, value)| (Place { root, fields: SmallVec::new() }, value);
        let mut places: Vec<_> = roots.into_iter().map(start).collect();
        let (mut premises, mut next) = (Vec::new(), 0);
        while let Some((place, value)) = places.get(next).cloned() {
            next += 1;
            // An object that the call allocates, or takes apart, is the signature's business.
            if facts.made_object(value).is_some() {
                continue;
            }
            let value = facts.resolve(value);
            let claims = claims_about(facts, value).into_iter().flatten();
            // What the function writes is better loaded where it is needed.
            let is_stable = |&field: &FieldId| !summary.stored.contains(&Descr::Field(field));
            let is_useful = |claim: &Claim| {
                *claim != Claim::Exists || place.fields.last().is_some_and(is_stable)
            };
            premises.extend(claims.filter(is_useful).map(|claim| (place.clone(), claim)));
            let object = payload(facts, value);
            if facts.kind(object) != Kind::Ref || place.fields.len() == MAX_DEPTH {
                continue;
            }
            for field in (0..facts.descrs().fields.len() as u32).map(FieldId) {
                if let Some(content) = content(facts, object, field)
                    && places.len() < MAX_PREMISES
                {
                    let fields = place.fields.iter().copied().chain([field]).collect();
                    places.push((Place { fields, ..place }, content));
                }
            }
        }
        Premises(premises)
    }

    pub fn keep_shared(&mut self, other: &Premises) {
        self.0.retain(|premise| other.0.contains(premise));
    }

    /// Whether the current path knows them all, for a call with these inputs.
    pub fn hold(&self, facts: &mut Facts, inputs: &[Val]) -> bool {
        self.0.iter().all(|(place, claim)| {
            let value = place.value(facts, inputs, content);
            value.is_some_and(|value| claims_about(facts, value).contains(&Some(*claim)))
        })
    }

    /// Starts the worker. What it does not come to use of these loads is dead code.
    pub fn assume(&self, facts: &mut Facts, out: &mut Emitter, inputs: &[Val]) {
        for (place, claim) in &self.0 {
            let load = |facts: &mut Facts, object, field| {
                Some(rules::load(facts, out, field_of(object, field)))
            };
            let Some(value) = place.value(facts, inputs, load) else { continue };
            let inner = payload(facts, value);
            let condition = match *claim {
                Claim::Exists => continue,
                Claim::Tag(tag) => Condition::Tag(value, tag),
                Claim::Equal(constant) => Condition::Equal(inner, facts.constant(constant)),
                Claim::Class(class) => Condition::Class(inner, class, false),
            };
            assume(facts, condition, true);
        }
    }
}

impl Place {
    fn value(
        &self,
        facts: &mut Facts,
        inputs: &[Val],
        mut read: impl FnMut(&mut Facts, Val, FieldId) -> Option<Val>,
    ) -> Option<Val> {
        let mut value = match self.root {
            Root::Input(index) => inputs[index],
            Root::Const(constant) => facts.constant(constant),
        };
        for &field in &self.fields {
            let object = payload(facts, value);
            (facts.kind(object) == Kind::Ref).then_some(())?;
            value = read(facts, object, field)?;
        }
        Some(facts.resolve(value))
    }
}

fn field_of(object: Val, field: FieldId) -> Access {
    Access { descr: Descr::Field(field), object, index: Val::NONE }
}

/// The payload of a value of known tag, and otherwise the value.
fn payload(facts: &mut Facts, value: Val) -> Val {
    let inner = tags::split(facts, value).map_or(value, |(_, payload)| payload);
    facts.resolve(inner)
}

/// What the path knows a field to hold.
fn content(facts: &mut Facts, object: Val, field: FieldId) -> Option<Val> {
    let access = field_of(object, field);
    if !facts.place(access.descr).immutable {
        return memory::cached(facts, access);
    }
    let value = facts.resolve(facts.values().find(access.as_load())?);
    facts.is_available(value).then_some(value)
}

fn claims_about(facts: &mut Facts, value: Val) -> [Option<Claim>; 4] {
    let tag = (facts.kind(value) == Kind::Dyn).then(|| tags::known_tag(facts, value)).flatten();
    let inner = payload(facts, value);
    let constant = facts.as_const(inner).filter(|constant| constant.kind() != Kind::Dyn);
    let class = (facts.kind(inner) == Kind::Ref).then(|| facts.ref_fact(inner).class).flatten();
    [Some(Claim::Exists), tag.map(Claim::Tag), class.map(Claim::Class), constant.map(Claim::Equal)]
}
