//! `thread`: keeps a path out of a join when one of the block's first guards is sure to fail on it.
//!
//! Invariant: looking ahead emits nothing and learns nothing. The copy that such a path runs ends
//! at that guard, so it holds only the few pure operations before it.

use moonwake_ir::{Descr, Kind, Op, OpClass, Opcode};

use crate::Pass;
use crate::control::bindings::Bindings;
use crate::facts::{Expr, Facts, Val, conditions, prove, tags};
use crate::rules::{fold, guards};

/// How many operations into the block the deciding guard may be.
pub const LOOKAHEAD: usize = 12;

/// The position of the guard that must fail, if all before it must pass.
pub fn failing_guard(facts: &mut Facts, bindings: &mut Bindings, ops: &[Op]) -> Option<usize> {
    for (position, op) in ops.iter().enumerate().take(LOOKAHEAD) {
        let [a, b, _] = bindings.first_args(facts, op).map(|arg| facts.resolve(arg));
        let is_known = op.args.len() <= 2 && ![a, b][..op.args.len()].contains(&Val::NONE);
        match op.opcode.class() {
            OpClass::Pure => {
                let value = is_known.then(|| peek(facts, op.opcode, op.descr, a, b)).flatten();
                bindings.define(op, value.unwrap_or(Val::NONE));
            }
            OpClass::Guard if is_known => {
                let condition = guards::condition_of(facts, op, a, b);
                if !conditions::decide(facts, condition)? {
                    return Some(position);
                }
            }
            _ => return None,
        }
    }
    None
}

/// A value that stands for the result of a pure operation, without computing it.
fn peek(facts: &mut Facts, opcode: Opcode, descr: Descr, a: Val, b: Val) -> Option<Val> {
    let expr = Expr::new(opcode, a, b);
    match (opcode, descr) {
        (Opcode::Box, Descr::Tag(tag)) if a != Val::NONE && facts.has(Pass::Boxes) => {
            Some(tags::boxed(facts, tag, a))
        }
        (Opcode::Unbox, Descr::Tag(tag)) => {
            tags::split(facts, a).filter(|parts| parts.0 == tag).map(|parts| parts.1)
        }
        (Opcode::TagOf, _) => Some(facts.values_mut().expr(expr, Kind::Int)),
        _ => match fold::constant_result(facts, opcode, a, b) {
            Some(constant) => Some(facts.constant(constant)),
            None => prove::compare(facts, expr).map(|outcome| facts.int(outcome.into())),
        },
    }
}
