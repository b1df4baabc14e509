//! The conditions that guards test: whether the path knows one to hold, and what follows from it.
//!
//! Invariant: the path after a guard learns that its condition held, and its bridge that it did
//! not.

use moonwake_ir::{Const, Descr, Kind, Opcode, Tag, TypeId};

use crate::Pass;
use crate::facts::fact::Fact;
use crate::facts::learn::{
    DEPTH, learn_ints_equal, learn_no_overflow, learn_object, learn_outcome, learn_same_object,
    learn_truth, narrow,
};
use crate::facts::range::Range;
use crate::facts::state::Facts;
use crate::facts::values::{Expr, Val};
use crate::facts::{prove, tags};

/// What a guard demands, of resolved values.
#[derive(Clone, Copy)]
pub enum Condition {
    /// That the integer is not zero, or that it is.
    Truth(Val, bool),
    /// That the reference is null, or that it is not.
    Null(Val, bool),
    Equal(Val, Val),
    /// That the reference has this class, and whether it must be tested for null.
    Class(Val, TypeId, bool),
    Tag(Val, Tag),
    /// That the expression with this result overflows, or that it does not.
    Overflow(Expr, Val, bool),
    NoException,
    /// Something that only the running code can tell.
    Opaque,
}

/// Whether the condition holds, if the path knows.
pub fn decide(facts: &mut Facts, condition: Condition) -> Option<bool> {
    match condition {
        Condition::Truth(value, truth) => prove::truth(facts, value).map(|found| found == truth),
        Condition::Null(value, null) => {
            let nothing = facts.constant(Const::Ref(0));
            prove::same_object(facts, value, nothing).map(|found| found == null)
        }
        Condition::Equal(a, b) => match facts.kind(a) {
            Kind::Int => prove::ints_equal(facts, a, b),
            Kind::Ref => prove::same_object(facts, a, b),
            _ if a == b => Some(true),
            Kind::Dyn if facts.range(a).meet(facts.range(b)).is_none() => Some(false),
            _ if facts.as_const(a).and(facts.as_const(b)).is_some() => Some(false),
            _ => prove::known_outcome(facts, Expr::new(Opcode::GuardValue, a, b)),
        },
        Condition::Class(value, ..) if facts.as_const(value) == Some(Const::Ref(0)) => Some(false),
        Condition::Class(value, class, _) => match facts.ref_fact(value).class {
            Some(known) => Some(known == class),
            None => prove::known_outcome(
                facts,
                Expr::with_descr(Opcode::GuardClass, Descr::Type(class), value),
            ),
        },
        Condition::Tag(value, tag) => match tags::known_tag(facts, value) {
            Some(known) => Some(known == tag),
            None if facts.range(value).meet(Range::constant(tag.0.into())).is_none() => Some(false),
            None => {
                // A failed test of the tag has named `tag_of`, and most values have had none.
                facts.values().find(Expr::new(Opcode::TagOf, value, Val::NONE))?;
                let (number, expected) = tag_comparison(facts, value, tag);
                prove::ints_equal(facts, number, expected)
            }
        },
        Condition::NoException => (!facts.flags().may_have_raised).then_some(true),
        Condition::Overflow(..) | Condition::Opaque => None,
    }
}

fn tag_comparison(facts: &mut Facts, value: Val, tag: Tag) -> (Val, Val) {
    let number = facts.values_mut().expr(Expr::new(Opcode::TagOf, value, Val::NONE), Kind::Int);
    (number, facts.int(tag.0.into()))
}

/// Adds to the path's knowledge that the condition holds, or that it does not.
pub fn assume(facts: &mut Facts, condition: Condition, holds: bool) {
    if !facts.has(Pass::Guards) {
        return;
    }
    match condition {
        Condition::Truth(value, truth) => learn_truth(facts, value, truth == holds),
        Condition::Null(value, null) => {
            let nothing = facts.constant(Const::Ref(0));
            learn_same_object(facts, value, nothing, null == holds);
        }
        Condition::Equal(a, b) => match facts.kind(a) {
            Kind::Int => learn_ints_equal(facts, a, b, holds, DEPTH),
            Kind::Ref => learn_same_object(facts, a, b, holds),
            _ if holds && facts.as_const(b).is_some() => facts.set_fact(a, Fact::Same(b)),
            _ => learn_outcome(facts, Expr::new(Opcode::GuardValue, a, b), holds),
        },
        Condition::Class(value, class, _) if holds => learn_object(facts, value, Some(class)),
        Condition::Class(value, class, _) => {
            learn_outcome(
                facts,
                Expr::with_descr(Opcode::GuardClass, Descr::Type(class), value),
                false,
            );
        }
        Condition::Tag(value, tag) if holds => narrow(facts, value, Range::constant(tag.0.into())),
        Condition::Tag(value, tag) => {
            let (number, expected) = tag_comparison(facts, value, tag);
            learn_ints_equal(facts, number, expected, false, 0);
        }
        Condition::Overflow(expr, _, expected) if expected == holds => {
            learn_outcome(facts, prove::overflow_of(expr), true);
        }
        Condition::Overflow(expr, result, _) => learn_no_overflow(facts, expr, result),
        Condition::NoException => facts.flags_mut().may_have_raised = !holds,
        Condition::Opaque => {}
    }
}
