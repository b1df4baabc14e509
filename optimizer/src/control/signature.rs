//! The signature of a *worker*: the second body of a recursive function, which takes and returns
//! bare payloads and fields where the function's calls of itself pass boxes and new objects.
//!
//! Invariant: an object crosses a call as its fields only if the side that gives it up can no
//! longer reach it, and it is reached in one way. So the copy made on the other side is the only
//! one.

use moonwake_ir::{Const, Kind, Tag};
use rustc_hash::FxHashSet;

use crate::control::binding_times::BindingTimes;
use crate::control::premises::Premises;
use crate::emitter::Emitter;
use crate::facts::formula::Formula;
use crate::facts::{Contents, Facts, Val, VirtualType, tags};

/// The most values that a worker takes, and the most that it gives.
const MAX_LEAVES: usize = 24;

/// How deeply the objects in a signature may nest.
const MAX_DEPTH: usize = 3;

/// The most raw operations in a function that gets a worker although it passes no object.
const MAX_PLAIN_SIZE: usize = 400;

/// How one value crosses a call. Only the leaves are passed.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Leaf(Kind),
    Const(Const),
    Boxed(Tag, Box<Form>),
    Object(VirtualType, Vec<(u32, Form)>),
}

impl Form {
    fn kind(&self) -> Kind {
        match self {
            Form::Leaf(kind) => *kind,
            Form::Const(constant) => constant.kind(),
            Form::Boxed(..) => Kind::Dyn,
            Form::Object(..) => Kind::Ref,
        }
    }

    /// The most detailed form that both fit.
    fn common(self, other: Form) -> Form {
        let kind = self.kind();
        match (self, other) {
            (a, b) if a == b => a,
            (Form::Boxed(tag, a), Form::Boxed(other, b)) if tag == other => {
                Form::Boxed(tag, Box::new(a.common(*b)))
            }
            (Form::Object(ty, a), Form::Object(other, b))
                if ty == other && a.iter().map(|s| s.0).eq(b.iter().map(|s| s.0)) =>
            {
                let slots = a.into_iter().zip(b).map(|((key, a), (_, b))| (key, a.common(b)));
                Form::Object(ty, slots.collect())
            }
            _ => Form::Leaf(kind),
        }
    }

    fn count(&self, is_counted: fn(&Form) -> bool) -> usize {
        let inner = match self {
            Form::Boxed(_, payload) => payload.count(is_counted),
            Form::Object(_, slots) => slots.iter().map(|slot| slot.1.count(is_counted)).sum(),
            Form::Leaf(_) | Form::Const(_) => 0,
        };
        inner + usize::from(is_counted(self))
    }
}

fn count(forms: &[Form], is_counted: fn(&Form) -> bool) -> usize {
    forms.iter().map(|form| form.count(is_counted)).sum()
}

pub fn count_leaves(forms: &[Form]) -> usize {
    count(forms, |form| matches!(form, Form::Leaf(_)))
}

fn is_detailed(forms: &[Form]) -> bool {
    !forms.iter().all(|form| matches!(form, Form::Leaf(_)))
}

/// The forms that all lists seen so far fit.
#[derive(Clone, Default)]
pub enum Seen {
    #[default]
    Nothing,
    Forms(Vec<Form>),
    Unlike,
}

impl Seen {
    pub fn add(&mut self, new: Vec<Form>) {
        *self = match std::mem::take(self) {
            Seen::Nothing => Seen::Forms(new),
            Seen::Forms(old) if old.iter().map(Form::kind).eq(new.iter().map(Form::kind)) => {
                Seen::Forms(old.into_iter().zip(new).map(|(a, b)| a.common(b)).collect())
            }
            _ => Seen::Unlike,
        };
    }

    pub fn usable(self) -> Option<Vec<Form>> {
        let Seen::Forms(forms) = self else { return None };
        (count_leaves(&forms) <= MAX_LEAVES).then_some(forms)
    }

    /// The forms of results, if their leaves say less than they do.
    pub fn packed(self) -> Option<Vec<Form>> {
        self.usable().filter(|forms| is_detailed(forms))
    }
}

#[derive(Clone)]
pub struct Signature {
    pub inputs: Vec<Form>,
    /// The calls on green inputs, whose results are passed after the leaves.
    pub green: Vec<Formula>,
    /// Without it, the worker finishes as the function does.
    pub results: Option<Vec<Form>>,
    pub premises: Premises,
}

impl Signature {
    /// One that promises nothing but forms.
    pub fn plain(inputs: Vec<Form>, results: Option<Vec<Form>>) -> Signature {
        Signature { inputs, green: Vec::new(), results, premises: Premises::default() }
    }

    /// The signature for what a survey has seen, if a worker pays for being compiled. It does if
    /// its calls keep facts, and then there are `premises`.
    pub fn choose(
        inputs: Seen,
        results: Seen,
        times: BindingTimes,
        premises: Option<Premises>,
        size: usize,
    ) -> Option<Signature> {
        let (inputs, results) = (inputs.usable()?, results.packed());
        let lists = || std::iter::once(&inputs).chain(&results);
        let has_object = lists().any(|forms| count(forms, |f| matches!(f, Form::Object(..))) > 0);
        let green = times.green_calls(|input, kind| match &inputs[input] {
            Form::Boxed(_, payload) => **payload == Form::Leaf(kind),
            form => *form == Form::Leaf(kind),
        });
        let saves_work = !green.is_empty() || lists().any(|forms| is_detailed(forms));
        let pays = has_object || premises.is_some() || size <= MAX_PLAIN_SIZE && saves_work;
        pays.then(|| Signature { inputs, green, results, premises: premises.unwrap_or_default() })
    }
}

/// The virtuals that must not be taken apart: those that `passed` reaches in several ways,
/// and all that they or `kept` reach.
pub fn shared_virtuals(facts: &Facts, passed: &[Val], mut kept: Vec<Val>) -> FxHashSet<Val> {
    let slots = |object| facts.contents_of(object).into_iter().flat_map(|c| &c.slots);
    let (mut work, mut seen) = (passed.to_vec(), FxHashSet::default());
    while let Some(value) = work.pop() {
        match facts.virtual_in(value) {
            Some(object) if seen.insert(object) => work.extend(slots(object).map(|s| s.1)),
            Some(object) => kept.push(object),
            None => {}
        }
    }
    let mut shared = FxHashSet::default();
    while let Some(value) = kept.pop() {
        if let Some(object) = facts.virtual_in(value).filter(|&object| shared.insert(object)) {
            kept.extend(slots(object).map(|slot| slot.1));
        }
    }
    shared
}

/// The contents of a virtual that may be taken apart, with its slots in order.
fn unshared_contents(facts: &Facts, value: Val, shared: &FxHashSet<Val>) -> Option<Contents> {
    let contents = facts.contents_of(value).filter(|contents| !contents.is_string());
    let mut contents = contents.filter(|_| !shared.contains(&value))?.clone();
    contents.slots.sort_unstable_by_key(|slot| slot.0);
    Some(contents)
}

/// The most detailed forms that the values fit.
pub fn forms_of(facts: &mut Facts, values: &[Val], shared: &FxHashSet<Val>) -> Vec<Form> {
    values.iter().map(|&value| form_of(facts, value, shared, 0)).collect()
}

fn form_of(facts: &mut Facts, value: Val, shared: &FxHashSet<Val>, depth: usize) -> Form {
    if let Some((tag, payload)) = tags::split(facts, value) {
        return Form::Boxed(tag, Box::new(form_of(facts, payload, shared, depth)));
    }
    if let Some(constant) = tags::constant_of(facts, value) {
        return Form::Const(constant);
    }
    let Some(contents) = unshared_contents(facts, value, shared).filter(|_| depth < MAX_DEPTH)
    else {
        return Form::Leaf(facts.kind(value));
    };
    let slots = contents.slots.iter().map(|&(key, v)| (key, form_of(facts, v, shared, depth + 1)));
    Form::Object(contents.ty, slots.collect())
}

/// The values at the leaves, if the values fit the forms.
pub fn leaves_of(
    facts: &mut Facts,
    forms: &[Form],
    values: &[Val],
    shared: &FxHashSet<Val>,
) -> Option<Vec<Val>> {
    let mut leaves = Vec::new();
    let fits = forms.len() == values.len()
        && forms.iter().zip(values).all(|(form, &v)| fits(facts, form, v, shared, &mut leaves));
    fits.then_some(leaves)
}

fn fits(
    facts: &mut Facts,
    form: &Form,
    value: Val,
    shared: &FxHashSet<Val>,
    leaves: &mut Vec<Val>,
) -> bool {
    match form {
        Form::Leaf(kind) => {
            leaves.push(value);
            *kind == facts.kind(value)
        }
        Form::Const(constant) => tags::constant_of(facts, value) == Some(*constant),
        Form::Boxed(tag, inner) => tags::split(facts, value).is_some_and(|(found, payload)| {
            found == *tag && fits(facts, inner, payload, shared, leaves)
        }),
        Form::Object(ty, slots) => {
            unshared_contents(facts, value, shared).is_some_and(|contents| {
                contents.ty == *ty
                    && contents.slots.len() == slots.len()
                    && slots.iter().zip(&contents.slots).all(|((key, form), &(found, value))| {
                        *key == found && fits(facts, form, value, shared, leaves)
                    })
            })
        }
    }
}

/// Puts a value together from the leaves that `leaf` gives.
pub fn assemble(
    facts: &mut Facts,
    out: &mut Emitter,
    form: &Form,
    leaf: &mut impl FnMut(&mut Facts, &mut Emitter, Kind) -> Val,
) -> Val {
    match form {
        Form::Leaf(kind) => leaf(facts, out, *kind),
        Form::Const(constant) => facts.constant(*constant),
        Form::Boxed(tag, inner) => {
            let payload = assemble(facts, out, inner, leaf);
            tags::boxed(facts, *tag, payload)
        }
        Form::Object(ty, slots) => {
            let slots = slots.iter().map(|(key, form)| (*key, assemble(facts, out, form, leaf)));
            let contents = Contents { ty: *ty, slots: slots.collect() };
            facts.new_virtual(out.source(), contents)
        }
    }
}
