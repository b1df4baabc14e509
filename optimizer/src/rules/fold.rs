//! `fold`: computes operations and pure calls whose arguments are constants.
//!
//! Invariant: a result comes from the same code as the reference evaluator's.

use moonwake_ir::{Areas, Const, Descr, Kind, Opcode, TypeId};
use smallvec::SmallVec;

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::{Expr, Fact, Facts, Range, Val, tags};
use crate::rules::cse::share;
use crate::rules::operations::Call;

pub fn constant_result(facts: &Facts, opcode: Opcode, a: Val, b: Val) -> Option<Const> {
    let a = facts.as_const(a).filter(|_| facts.has(Pass::Fold))?;
    match b {
        Val::NONE => opcode.apply(&[a]),
        b => opcode.apply(&[a, facts.as_const(b)?]),
    }
}

pub fn constant_call(facts: &mut Facts, out: &mut Emitter, call: &Call) -> Option<Val> {
    let function = &facts.descrs()[call.function];
    let folder = function.fold.filter(|_| function.effects.reads == Areas::NONE)?;
    let constants: Option<SmallVec<[Const; 4]>> =
        call.args.iter().map(|&arg| tags::constant_of(facts, arg)).collect();
    let result =
        Some(folder(&constants?)).filter(|result| result.kind() == facts.kind(call.name))?;
    out.note_rule(Pass::Fold, "pure call of constants");
    Some(facts.constant(result))
}

pub fn instance_of(facts: &mut Facts, out: &mut Emitter, object: Val, ancestor: TypeId) -> Val {
    let object = facts.resolve(object);
    if let Some(class) = facts.ref_fact(object).class.filter(|_| facts.has(Pass::Fold)) {
        out.note_rule(Pass::Fold, "known class");
        return facts.int(facts.descrs().is_subclass(class, ancestor).into());
    }
    let expr = Expr::with_descr(Opcode::InstanceOf, Descr::Type(ancestor), object);
    share(facts, out, expr, Kind::Int, Fact::Int(Range::BOOL, None))
}
