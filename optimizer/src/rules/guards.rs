//! `guards`: states what a guard tests in its simplest form.
//!
//! Invariant: the condition holds exactly when the raw guard passes.

use moonwake_ir::{Const, Descr, Op, Opcode};

use crate::Pass;
use crate::facts::{Condition, Expr, Facts, Val, prove, tags};

pub fn condition_of(facts: &mut Facts, guard: &Op, a: Val, b: Val) -> Condition {
    let (a, b) = (facts.resolve(a), facts.resolve(b));
    match (guard.opcode, guard.descr) {
        (Opcode::GuardTrue, _) => truth_condition(facts, a, true),
        (Opcode::GuardFalse, _) => truth_condition(facts, a, false),
        (Opcode::GuardIsnull, _) => Condition::Null(a, true),
        (Opcode::GuardNonnull, _) => Condition::Null(a, false),
        (Opcode::GuardValue, _) => equality_condition(facts, a, b),
        (Opcode::GuardClass, Descr::Type(class)) => Condition::Class(a, class, false),
        (Opcode::GuardNonnullClass, Descr::Type(class)) => {
            Condition::Class(a, class, !facts.ref_fact(a).nonnull)
        }
        (Opcode::GuardTag, Descr::Tag(tag)) => Condition::Tag(a, tag),
        (Opcode::GuardNoException, _) => Condition::NoException,
        _ => Condition::Opaque,
    }
}

/// Lets the guard make a comparison itself where it can, which saves an operation.
fn truth_condition(facts: &mut Facts, value: Val, truth: bool) -> Condition {
    use Opcode::*;
    let Some(Expr { opcode, args, .. }) =
        facts.values().as_expr(value).filter(|_| facts.has(Pass::Guards))
    else {
        return Condition::Truth(value, truth);
    };
    let [a, b] = args.map(|arg| facts.resolve(arg));
    let equal = truth == matches!(opcode, IntEq | PtrEq | IntIsZero);
    match (opcode, facts.as_const(b)) {
        (IntIsTrue | IntIsZero, _) | (IntEq | IntNe, Some(Const::Int(0))) => {
            Condition::Truth(a, !equal)
        }
        (PtrEq | PtrNe, Some(Const::Ref(0))) => Condition::Null(a, equal),
        (IntEq | IntNe | PtrEq | PtrNe, Some(_)) if equal => Condition::Equal(a, b),
        _ => Condition::Truth(value, truth),
    }
}

fn equality_condition(facts: &mut Facts, a: Val, b: Val) -> Condition {
    let [a, b] = prove::ordered(facts, Expr::new(Opcode::GuardValue, a, b)).args;
    match (tags::split(facts, a), tags::split(facts, b), facts.as_const(b)) {
        (Some((left, a)), Some((right, b)), _) if left == right => {
            equality_condition(facts, facts.resolve(a), facts.resolve(b))
        }
        (.., Some(Const::Dyn(tag, _))) if facts.payload_kind(tag).is_none() => {
            Condition::Tag(a, tag)
        }
        _ => Condition::Equal(a, b),
    }
}

/// The opcode, descriptor and arguments of a guard that tests `condition`, which is that of `raw`.
pub fn restate(raw: &Op, raw_args: [Val; 2], condition: Condition) -> (Opcode, Descr, [Val; 2]) {
    match condition {
        Condition::Truth(value, true) => (Opcode::GuardTrue, raw.descr, [value, Val::NONE]),
        Condition::Truth(value, false) => (Opcode::GuardFalse, raw.descr, [value, Val::NONE]),
        Condition::Null(value, true) => (Opcode::GuardIsnull, raw.descr, [value, Val::NONE]),
        Condition::Null(value, false) => (Opcode::GuardNonnull, raw.descr, [value, Val::NONE]),
        Condition::Equal(a, b) => (Opcode::GuardValue, raw.descr, [a, b]),
        Condition::Class(value, _, false) => (Opcode::GuardClass, raw.descr, [value, Val::NONE]),
        Condition::Tag(value, tag) => (Opcode::GuardTag, Descr::Tag(tag), [value, Val::NONE]),
        _ => (raw.opcode, raw.descr, raw_args),
    }
}
