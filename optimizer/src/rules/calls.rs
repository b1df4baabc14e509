//! Emits calls: what they let escape, and what they make the path forget.
//!
//! Invariant: an emitted call sees the areas that it touches as the raw graph would have left it.

use moonwake_ir::{Areas, Descr, Effects, Exit, Kind, Opcode, Operand, Var};
use smallvec::SmallVec;

use crate::Escape;
use crate::analysis::{Summary, may_touch};
use crate::emitter::Emitter;
use crate::facts::formula::Formula;
use crate::facts::names::name_call;
use crate::facts::{Fact, Facts, Val, memory};
use crate::rules::compute;
use crate::rules::cse::reuse;
use crate::rules::force::{add_param, flush_stores, operand, operands};
use crate::rules::operations::Call;

/// Emits a call that matters only for its result, so that an equal one can share that.
pub fn keep_removable(facts: &mut Facts, out: &mut Emitter, call: &Call) -> Val {
    let (descr, kind) = (Descr::Function(call.function), facts.kind(call.name));
    let var = emit_call(facts, out, Opcode::Call, descr, &call.args, Some(kind));
    let var = var.expect("the call has a result");
    if facts.descrs()[call.function].effects.reads == Areas::NONE {
        facts.set_location(call.name, var);
        return call.name;
    }
    let result = facts.opaque(var, kind);
    memory::remember_load(facts, call.as_access(), result, out.source());
    result
}

/// Emits a `call_` or a `call_unit`, with a result of this kind if any.
pub fn keep(
    facts: &mut Facts,
    out: &mut Emitter,
    opcode: Opcode,
    descr: Descr,
    args: &[Val],
    result: Option<Kind>,
) -> Val {
    let var = emit_call(facts, out, opcode, descr, args, result);
    // The result may be one of the objects just forced, so it must be younger than they are.
    var.zip(result).map_or(Val::NONE, |(var, kind)| facts.opaque(var, kind))
}

fn emit_call(
    facts: &mut Facts,
    out: &mut Emitter,
    opcode: Opcode,
    descr: Descr,
    args: &[Val],
    result: Option<Kind>,
) -> Option<Var> {
    let effects = match descr {
        Descr::Function(function) => facts.descrs()[function].effects,
        _ => Effects::ANY,
    };
    flush_stores(facts, out, |facts, delayed| may_touch(facts.descrs(), descr, delayed.descr));
    out.set_escape(Escape::Passed);
    let args: SmallVec<[Operand; 8]> = args.iter().map(|&arg| operand(facts, out, arg)).collect();
    let var = result.map(|kind| out.new_var(kind));
    out.emit(opcode, descr, &args, var, Exit::None);
    apply_effects(facts, effects);
    var
}

/// Forgets what a call that was just emitted may have changed.
pub fn apply_effects(facts: &mut Facts, effects: Effects) {
    memory::forget_areas(facts, effects.writes);
    facts.flags_mut().may_have_raised |= effects.raises;
    facts.flags_mut().results_may_be_packed = false;
    facts.flags_mut().has_polled = false;
}

/// The same for a call of a worker, which without a summary may do anything.
pub fn apply_summary(facts: &mut Facts, summary: Option<&Summary>) {
    apply_effects(facts, summary.map_or(Effects::ANY, |summary| summary.effects));
    for &descr in summary.iter().flat_map(|summary| &summary.stored) {
        memory::forget_stored(facts, descr, |_, _| true);
    }
}

/// The usable value of a formula, for which it emits what the path lacks. With `as_input`, the
/// result of an outermost call becomes a parameter of the current block instead.
pub fn compute_formula(
    facts: &mut Facts,
    out: &mut Emitter,
    formula: &Formula,
    leaves: &[Val],
    as_input: bool,
) -> Val {
    let mut all = |args: &[Formula]| -> SmallVec<[Val; 4]> {
        args.iter().map(|arg| compute_formula(facts, out, arg, leaves, false)).collect()
    };
    match formula {
        Formula::Leaf(index, _) => leaves[*index],
        Formula::Const(constant) => facts.constant(*constant),
        Formula::Apply(opcode, args) => {
            let args = all(args);
            compute(facts, out, *opcode, args[0], args.get(1).copied().unwrap_or(Val::NONE))
        }
        &Formula::Call(function, kind, ref args) => {
            let (args, descr) = (all(args), Descr::Function(function));
            let call = name_call(facts, descr, &args, kind);
            if as_input {
                add_param(facts, out, call, Fact::Unknown);
            }
            reuse(facts, out, call).unwrap_or_else(|| {
                let args = operands(facts, out, &args);
                facts.set_location(call, out.emit_var(Opcode::Call, descr, &args, kind));
                call
            })
        }
    }
}
