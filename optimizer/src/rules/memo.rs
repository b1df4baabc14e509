//! `memo`: turns a call into a lookup, if its arguments are computed from a few small integers.
//!
//! Invariant: the index is made of the integers' low bits, in the order in which the table has
//! them.

use moonwake_ir::{Descr, Kind, Opcode, Operand};
use smallvec::SmallVec;

use crate::Pass;
use crate::analysis::is_computable;
use crate::emitter::Emitter;
use crate::facts::names::formula_of;
use crate::facts::{Bounds, Facts, Val, tables};
use crate::rules::force::operand;
use crate::rules::operations::Call;
use crate::rules::{compute, compute_with};

/// The result of a pure call, if a table can give it.
pub fn tabulate(facts: &mut Facts, out: &mut Emitter, call: &Call) -> Option<Val> {
    if !is_computable(facts.descrs(), call.function) {
        return None;
    }
    let call = call.name;
    let (mut leaves, mut bounds) = (SmallVec::<[Val; 2]>::new(), Bounds::new());
    let formula = formula_of(facts, call, |value| {
        let range = facts.range(value);
        let is_small = facts.kind(value) == Kind::Int
            && tables::is_small((range.lo, range.hi))
            && facts.is_available(value);
        if is_small && !leaves.contains(&value) {
            leaves.push(value);
            bounds.push((range.lo, range.hi));
        }
        leaves.iter().position(|&leaf| leaf == value)
    });
    let formula = formula.filter(|_| !leaves.is_empty())?;
    let kind = facts.kind(call);
    let descrs = facts.descrs();
    let (entries, widths) = facts.memo_tables().get(descrs, &formula, kind, bounds)?;
    let mut args: Vec<Operand> = entries.iter().map(|&entry| entry.into()).collect();

    out.note_rule(Pass::Memo, "few possible arguments");
    let mut index = leaves.pop()?;
    for (&leaf, &width) in leaves.iter().zip(&widths).rev() {
        let high = compute_with(facts, out, Opcode::IntLshift, index, width.into());
        let low = compute_with(facts, out, Opcode::IntAnd, leaf, (1 << width) - 1);
        index = compute(facts, out, Opcode::IntOr, high, low);
    }
    args.insert(0, operand(facts, out, index));
    facts.set_location(call, out.emit_var(Opcode::Lookup, Descr::None, &args, kind));
    Some(call)
}

/// A `lookup_` that the raw graph already has.
pub fn lookup(
    facts: &mut Facts,
    out: &mut Emitter,
    index: Val,
    table: &[Operand],
    kind: Kind,
) -> Val {
    let index = operand(facts, out, index);
    if let Some(index) = index.as_int().filter(|_| facts.has(Pass::Fold))
        && let Some(entry) = table[index as usize % table.len()].as_const()
    {
        out.note_rule(Pass::Fold, "constant arguments");
        return facts.constant(entry);
    }
    let var = out.emit_var(Opcode::Lookup, Descr::None, &[&[index], table].concat(), kind);
    facts.opaque(var, kind)
}
