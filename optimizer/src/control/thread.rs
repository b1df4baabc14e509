//! `thread`: keeps a path out of a join when one of the first guards that follow is sure to fail,
//! or when it is sure to pass the only branches of a short block.
//!
//! Invariant: looking ahead emits nothing and learns nothing. The copy that such a path runs ends
//! at that guard, so it holds only the few pure operations and polls before it.

use moonwake_ir::{Descr, Edge, Kind, Op, OpClass, Opcode};

use crate::Pass;
use crate::control::bindings::Bindings;
use crate::facts::{Expr, Facts, Val, conditions, prove, tags};
use crate::rules::{fold, guards};

/// How many operations into the block the deciding guard may be.
pub const LOOKAHEAD: usize = 12;

/// What is sure to happen to a path early in a block.
pub enum Fate<'a> {
    /// The guard at this position fails, and all before it pass.
    Fails(usize),
    /// All guards pass, and the block ends with this edge. The flag tells if one was a branch.
    Follows(&'a Edge, bool),
}

pub fn foresee<'a>(facts: &mut Facts, bindings: &mut Bindings, ops: &'a [Op]) -> Option<Fate<'a>> {
    for (position, op) in ops.iter().enumerate().take(LOOKAHEAD) {
        let [a, b, _] = bindings.first_args(facts, op).map(|arg| facts.resolve(arg));
        let is_known = op.args.len() <= 2 && ![a, b][..op.args.len()].contains(&Val::NONE);
        match op.opcode.class() {
            OpClass::Pure => {
                let value = is_known.then(|| peek(facts, op.opcode, op.descr, a, b)).flatten();
                bindings.define(op, value.unwrap_or(Val::NONE));
            }
            _ if matches!(op.opcode, Opcode::GuardNoInterrupt | Opcode::GuardFutureCondition)
                && op.edge().is_none() => {}
            OpClass::Guard if is_known => {
                let condition = guards::condition_of(facts, op, a, b);
                if !conditions::decide(facts, condition)? {
                    return Some(Fate::Fails(position));
                }
            }
            OpClass::Terminator => {
                return op.edge().map(|edge| Fate::Follows(edge, ops.iter().any(Op::is_branch)));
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
