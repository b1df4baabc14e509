//! `boxes`: treats a dynamic value of known tag as its payload, and boxes only where one is needed.
//!
//! Invariant: a payload is read out of a dynamic value only on paths that know its tag.

use moonwake_ir::{Descr, Kind, Opcode, Tag};

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::learn::narrow;
use crate::facts::{Def, Expr, Fact, Facts, Range, Val, tags};
use crate::rules::cse::share;
use crate::rules::force::{emit_unbox, emit_value};

pub fn box_payload(facts: &mut Facts, out: &mut Emitter, tag: Tag, payload: Val) -> Val {
    if facts.has(Pass::Boxes) || facts.as_const(facts.resolve(payload)).is_some() {
        out.note_rule(Pass::Boxes, "boxed only where needed");
        return tags::boxed(facts, tag, payload);
    }
    let expr = Expr::with_descr(Opcode::Box, Descr::Tag(tag), facts.resolve(payload));
    let value = facts.fresh(Def::Expr(expr), Kind::Dyn);
    emit_value(facts, out, value, Fact::Unknown, expr.opcode, expr.descr, &expr.args);
    value
}

pub fn unbox(facts: &mut Facts, out: &mut Emitter, tag: Tag, kind: Kind, value: Val) -> Val {
    let value = facts.resolve(value);
    if facts.has(Pass::Boxes) {
        narrow(facts, value, Range::constant(tag.0.into()));
        if matches!(facts.def(value), Def::Boxed(..) | Def::Const(_))
            && let Some((_, payload)) = tags::split(facts, value).filter(|parts| parts.0 == tag)
        {
            out.note_rule(Pass::Boxes, "known payload");
            return payload;
        }
        if tags::known_tag(facts, value) == Some(tag) {
            let payload = facts.values_mut().expr(Expr::unbox(tag, value), kind);
            if facts.is_available(facts.resolve(payload)) {
                out.note_rule(Pass::Boxes, "known payload");
            } else {
                emit_unbox(facts, out, payload);
            }
            return payload;
        }
    }
    share(facts, out, Expr::unbox(tag, value), kind, Fact::Unknown)
}

pub fn tag_of(facts: &mut Facts, out: &mut Emitter, value: Val) -> Val {
    let value = facts.resolve(value);
    if let Some(tag) = tags::known_tag(facts, value).filter(|_| facts.has(Pass::Boxes)) {
        out.note_rule(Pass::Boxes, "known tag");
        return facts.int(tag.0.into());
    }
    share(facts, out, Expr::new(Opcode::TagOf, value, Val::NONE), Kind::Int, Fact::Unknown)
}
