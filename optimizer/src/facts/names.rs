//! The values that stand for expressions and calls, whether or not a path has computed them.
//!
//! Invariant: with `cse` on, equal expressions and equal calls have one name.

use moonwake_ir::{Descr, Kind, Opcode, TypeId};
use smallvec::SmallVec;

use crate::Pass;
use crate::analysis::{is_computable, is_number};
use crate::facts::fact::{Contents, VirtualType};
use crate::facts::formula::Formula;
use crate::facts::state::Facts;
use crate::facts::values::{Def, Expr, Val};

/// The most nodes in a formula.
const MAX_SIZE: usize = 16;

pub fn name_expr(facts: &mut Facts, expr: Expr, kind: Kind) -> Val {
    if facts.has(Pass::Cse) {
        facts.values_mut().expr(expr, kind)
    } else {
        facts.fresh(Def::Expr(expr), kind)
    }
}

/// One value that stands for a call of a function on these arguments.
pub fn name_call(facts: &mut Facts, function: Descr, args: &[Val], kind: Kind) -> Val {
    let list = args.iter().fold(Val::NONE, |list, &arg| {
        let link = Expr::new(Opcode::Call, list, facts.resolve(arg));
        facts.values_mut().expr(link, Kind::Int)
    });
    // The second argument keeps apart calls that take the result as different kinds.
    let form = facts.int(kind as i64);
    name_expr(facts, Expr { opcode: Opcode::Call, descr: function, args: [list, form] }, kind)
}

/// A value that stands for the content of a string of type `ty`. Virtual strings that are made in the
/// same way from the same parts have the same one.
pub fn name_string(facts: &mut Facts, string: Val, ty: TypeId) -> Val {
    let Some(Contents { ty: made_by, slots }) =
        facts.virtual_string(facts.resolve(string), ty).cloned()
    else {
        return string;
    };
    let parts: SmallVec<[Val; 6]> =
        slots.iter().map(|slot| name_string(facts, slot.1, ty)).collect();
    let descr = match made_by {
        VirtualType::String(_, function) => Descr::Function(function),
        _ => Descr::Type(ty),
    };
    name_call(facts, descr, &parts, Kind::Ref)
}

/// The arguments in a list that `name_call` has made.
fn call_arguments(facts: &Facts, mut list: Val) -> SmallVec<[Val; 4]> {
    let mut args = SmallVec::new();
    while let Some([rest, last]) = facts.values().args_of(Opcode::Call, list) {
        args.insert(0, last);
        list = rest;
    }
    args
}

/// The formula of a value, down to those that `leaf` numbers.
pub fn formula_of(
    facts: &Facts,
    value: Val,
    mut leaf: impl FnMut(Val) -> Option<usize>,
) -> Option<Formula> {
    subformula(facts, value, &mut leaf, &mut { MAX_SIZE })
}

fn subformula(
    facts: &Facts,
    value: Val,
    leaf: &mut impl FnMut(Val) -> Option<usize>,
    room: &mut usize,
) -> Option<Formula> {
    let value = facts.resolve(value);
    let kind = Some(facts.kind(value)).filter(|&kind| is_number(kind))?;
    *room = room.checked_sub(1)?;
    if let Some(constant) = facts.as_const(value) {
        return Some(Formula::Const(constant));
    }
    if let Some(index) = leaf(value) {
        return Some(Formula::Leaf(index, kind));
    }
    let Expr { opcode, descr, args } = facts.values().as_expr(value)?;
    let mut all = |args: &[Val]| -> Option<Vec<Formula>> {
        args.iter().map(|&arg| subformula(facts, arg, leaf, room)).collect()
    };
    match descr {
        Descr::Function(function) if is_computable(facts.descrs(), function) => {
            Some(Formula::Call(function, kind, all(&call_arguments(facts, args[0]))?))
        }
        _ => Some(Formula::Apply(opcode, all(&args[..opcode.signature()?.0.len()])?)),
    }
}
