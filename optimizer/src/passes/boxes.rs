//! `boxes`: treats a dynamic value of known tag as its payload, and boxes only where one is needed.
//!
//! Invariant: a payload is read out of a dynamic value only on paths that know its tag.

use moonwake_ir::{Const, Descr, Kind, Opcode, Slot, Tag, Var};

use crate::Pass;
use crate::engine::Optimizer;
use crate::range::Range;
use crate::state::{Entry, Fact};
use crate::values::{Def, Expr, Val};

fn unboxing(tag: Tag, value: Val) -> Expr {
    Expr::about(Opcode::Unbox, Descr::Tag(tag), value)
}

/// Null is never boxed on a path that is really taken, so any valid constant will do for it.
pub fn boxed_constant(tag: Tag, payload: Const) -> Const {
    match payload {
        Const::Ref(0) => Const::zero(Kind::Dyn),
        _ => Const::Dyn(tag, payload.to_slot().bits),
    }
}

impl Optimizer<'_> {
    pub fn run_box(&mut self, tag: Tag, payload: Val) -> Val {
        if self.has(Pass::Boxes) || self.values.as_const(self.resolve(payload)).is_some() {
            self.credit(Pass::Boxes, "boxed only where needed");
            return self.boxed(tag, payload);
        }
        let expr = Expr::about(Opcode::Box, Descr::Tag(tag), self.resolve(payload));
        let value = self.values.fresh(Def::Expr(expr), Kind::Dyn);
        self.emit_value(value, Fact::Unknown, expr.opcode, expr.descr, &expr.args);
        value
    }

    pub fn run_unbox(&mut self, tag: Tag, kind: Kind, value: Val) -> Val {
        let value = self.resolve(value);
        if self.has(Pass::Boxes) {
            self.narrow(value, Range::constant(tag.0.into()));
            if matches!(self.values.def(value), Def::Boxed(..) | Def::Const(_))
                && let Some((_, payload)) = self.parts(value).filter(|parts| parts.0 == tag)
            {
                self.credit(Pass::Boxes, "known payload");
                return payload;
            }
            if self.tag(value) == Some(tag) {
                let payload = self.values.expr(unboxing(tag, value), kind);
                if self.is_available(self.resolve(payload)) {
                    self.credit(Pass::Boxes, "known payload");
                } else {
                    self.emit_unbox(payload);
                }
                return payload;
            }
        }
        self.share(unboxing(tag, value), kind, Fact::Unknown)
    }

    pub fn run_tag_of(&mut self, value: Val) -> Val {
        let value = self.resolve(value);
        if let Some(tag) = self.tag(value).filter(|_| self.has(Pass::Boxes)) {
            self.credit(Pass::Boxes, "known tag");
            return self.values.int(tag.0.into());
        }
        self.share(Expr::new(Opcode::TagOf, value, Val::NONE), Kind::Int, Fact::Unknown)
    }

    pub fn boxed(&mut self, tag: Tag, payload: Val) -> Val {
        match self.values.def(payload) {
            Def::Const(constant) => self.values.constant(boxed_constant(tag, constant)),
            Def::Expr(expr) if expr == unboxing(tag, expr.args[0]) => expr.args[0],
            _ => self.values.boxed(tag, payload),
        }
    }

    /// The tag of a dynamic value, if the path knows it.
    #[inline]
    pub fn tag(&self, value: Val) -> Option<Tag> {
        match self.values.def(value) {
            Def::Boxed(tag, _) | Def::Const(Const::Dyn(tag, _)) => Some(tag),
            _ => match self.entry(value).fact {
                Fact::Int(range, _) => range.as_constant().map(|tag| Tag(tag as u8)),
                Fact::Same(simpler) => self.tag(simpler),
                _ => None,
            },
        }
    }

    pub fn payload_kind(&self, tag: Tag) -> Option<Kind> {
        self.raw.descrs.tags.get(usize::from(tag.0))?.payload
    }

    /// The tag and the payload, if `value` is dynamic and its known tag has one.
    pub fn parts(&mut self, value: Val) -> Option<(Tag, Val)> {
        if self.values.kind(value) != Kind::Dyn || !self.has(Pass::Boxes) {
            return None;
        }
        let value = self.resolve(value);
        let tag = self.tag(value)?;
        let kind = self.payload_kind(tag)?;
        let payload = match self.values.def(value) {
            Def::Boxed(_, payload) => payload,
            Def::Const(constant) => {
                let slot = Slot { tag: 0, bits: constant.to_slot().bits };
                self.values.constant(Const::from_slot(kind, slot))
            }
            _ => self.values.expr(unboxing(tag, value), kind),
        };
        Some((tag, payload))
    }

    /// Like `parts` for a resolved value, but only if the payload need not be read out first.
    #[inline]
    pub fn parts_at_hand(&self, value: Val) -> Option<(Tag, Val)> {
        if let Def::Boxed(tag, payload) = self.values.def(value) {
            return Some((tag, payload));
        }
        if self.values.kind(value) != Kind::Dyn || !self.has(Pass::Boxes) {
            return None;
        }
        let tag = self.tag(value)?;
        let payload = self.resolve(self.values.find(unboxing(tag, value))?);
        self.is_available(payload).then_some((tag, payload))
    }

    /// The constant that `value` is known to be, also when only its parts are known.
    pub fn constant_of(&self, value: Val) -> Option<Const> {
        let value = self.resolve(value);
        self.values.as_const(value).or_else(|| {
            let (tag, payload) = self.parts_at_hand(value)?;
            Some(boxed_constant(tag, self.values.as_const(self.resolve(payload))?))
        })
    }

    /// Whether two usable values are known to have the same bits.
    pub fn is_same(&self, a: Val, b: Val) -> bool {
        let (a, b) = (self.resolve(a), self.resolve(b));
        if a == b || self.values.kind(a) != Kind::Dyn {
            return a == b;
        }
        match (self.parts_at_hand(a), self.parts_at_hand(b)) {
            (Some(a), Some(b)) => a.0 == b.0 && self.resolve(a.1) == self.resolve(b.1),
            _ => self.constant_of(a).is_some_and(|a| self.constant_of(b) == Some(a)),
        }
    }

    /// Reads out a payload that `parts` has named.
    pub fn emit_unbox(&mut self, payload: Val) -> Var {
        let expr = self.values.as_expr(payload).filter(|expr| expr.opcode == Opcode::Unbox);
        let expr = expr.expect("only a payload is usable without being computed");
        let whole = self.operand(expr.args[0]);
        let var = self.emit_var(expr.opcode, expr.descr, &[whole], self.values.kind(payload));
        self.set_entry(payload, Entry { location: Some(var), fact: self.entry(payload).fact });
        var
    }
}
