//! What is known of the tag and the payload of a dynamic value.
//!
//! Invariant: a payload is named only on paths that know its tag.

use moonwake_ir::{Const, Kind, Slot, Tag};

use crate::Pass;
use crate::facts::fact::Fact;
use crate::facts::state::Facts;
use crate::facts::values::{Def, Expr, Val};

/// Null is never boxed on a path that is really taken, so any valid constant will do for it.
pub fn boxed_constant(tag: Tag, payload: Const) -> Const {
    match payload {
        Const::Ref(0) => Const::zero(Kind::Dyn),
        _ => Const::Dyn(tag, payload.to_slot().bits),
    }
}

/// The dynamic value with this tag and this payload.
pub fn boxed(facts: &mut Facts, tag: Tag, payload: Val) -> Val {
    match facts.def(payload) {
        Def::Const(constant) => facts.constant(boxed_constant(tag, constant)),
        Def::Expr(expr) if expr == Expr::unbox(tag, expr.args[0]) => expr.args[0],
        _ => facts.values_mut().boxed(tag, payload),
    }
}

/// The tag of a dynamic value, if the path knows it.
#[inline]
pub fn known_tag(facts: &Facts, value: Val) -> Option<Tag> {
    match facts.def(value) {
        Def::Boxed(tag, _) | Def::Const(Const::Dyn(tag, _)) => Some(tag),
        _ => match facts.entry(value).fact {
            Fact::Int(range, _) => range.as_constant().map(|tag| Tag(tag as u8)),
            Fact::Same(simpler) => known_tag(facts, simpler),
            _ => None,
        },
    }
}

/// The tag and the payload, if `value` is dynamic and its known tag has one.
pub fn split(facts: &mut Facts, value: Val) -> Option<(Tag, Val)> {
    if facts.kind(value) != Kind::Dyn || !facts.has(Pass::Boxes) {
        return None;
    }
    let value = facts.resolve(value);
    let tag = known_tag(facts, value)?;
    let kind = facts.payload_kind(tag)?;
    let payload = match facts.def(value) {
        Def::Boxed(_, payload) => payload,
        Def::Const(constant) => {
            let slot = Slot { tag: 0, bits: constant.to_slot().bits };
            facts.constant(Const::from_slot(kind, slot))
        }
        _ => facts.values_mut().expr(Expr::unbox(tag, value), kind),
    };
    Some((tag, payload))
}

/// Like [`split`] for a resolved value, but only if the payload need not be read out first.
#[inline]
pub fn split_if_available(facts: &Facts, value: Val) -> Option<(Tag, Val)> {
    if let Def::Boxed(tag, payload) = facts.def(value) {
        return Some((tag, payload));
    }
    if facts.kind(value) != Kind::Dyn || !facts.has(Pass::Boxes) {
        return None;
    }
    let tag = known_tag(facts, value)?;
    let payload = facts.resolve(facts.values().find(Expr::unbox(tag, value))?);
    facts.is_available(payload).then_some((tag, payload))
}

/// The constant that `value` is known to be, also when only its parts are known.
pub fn constant_of(facts: &Facts, value: Val) -> Option<Const> {
    let value = facts.resolve(value);
    facts.as_const(value).or_else(|| {
        let (tag, payload) = split_if_available(facts, value)?;
        Some(boxed_constant(tag, facts.as_const(facts.resolve(payload))?))
    })
}

/// Whether two usable values are known to have the same bits.
pub fn is_same(facts: &Facts, a: Val, b: Val) -> bool {
    let (a, b) = (facts.resolve(a), facts.resolve(b));
    if a == b || facts.kind(a) != Kind::Dyn {
        return a == b;
    }
    match (split_if_available(facts, a), split_if_available(facts, b)) {
        (Some(a), Some(b)) => a.0 == b.0 && facts.resolve(a.1) == facts.resolve(b.1),
        _ => constant_of(facts, a).is_some_and(|a| constant_of(facts, b) == Some(a)),
    }
}
