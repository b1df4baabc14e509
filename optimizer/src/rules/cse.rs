//! `cse`: computes a pure operation, an immutable load or a call without effects once on a path.
//!
//! Invariant: an expression is one value however often it is written, and a path reuses it only
//! if its own state has a variable for it.

use moonwake_ir::{Areas, Descr, Kind};

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::learn::refine;
use crate::facts::names::name_expr;
use crate::facts::{Access, Expr, Fact, Facts, Val, memory};
use crate::rules::force::emit_value;
use crate::rules::operations::Call;

/// What the path already has for the expression `value`.
pub fn reuse(facts: &mut Facts, out: &mut Emitter, value: Val) -> Option<Val> {
    let simplest = facts.resolve(value);
    if !facts.is_available(simplest) {
        return None;
    }
    out.note_rule(Pass::Cse, "computed before");
    Some(if facts.entry(value).location.is_some() { value } else { simplest })
}

/// The value of `expr`, which is emitted unless the path has it.
pub fn share(facts: &mut Facts, out: &mut Emitter, expr: Expr, kind: Kind, fact: Fact) -> Val {
    share_as(facts, out, expr, expr.descr, kind, fact)
}

/// Like `share`, for an operation whose descriptor does not affect its result.
pub fn share_as(
    facts: &mut Facts,
    out: &mut Emitter,
    expr: Expr,
    descr: Descr,
    kind: Kind,
    fact: Fact,
) -> Val {
    let value = name_expr(facts, expr, kind);
    if let Some(known) = reuse(facts, out, value) {
        refine(facts, known, fact);
        return known;
    }
    match facts.entry(value).fact {
        Fact::Unknown => emit_value(facts, out, value, fact, expr.opcode, descr, &expr.args),
        earlier => {
            emit_value(facts, out, value, earlier, expr.opcode, descr, &expr.args);
            refine(facts, value, fact);
        }
    }
    value
}

pub fn repeated_call(facts: &mut Facts, out: &mut Emitter, call: &Call) -> Option<Val> {
    let result = match facts.descrs()[call.function].effects.reads {
        Areas::NONE => reuse(facts, out, call.name),
        _ => memory::cached(facts, memory::resolve(facts, call.as_access())),
    }?;
    out.note_rule(Pass::Cse, "called before");
    Some(result)
}

/// What the path already has for a load of an immutable place.
pub fn repeated_load(facts: &mut Facts, out: &mut Emitter, access: Access) -> Option<Val> {
    let name = facts.values().find(access.as_load())?;
    reuse(facts, out, name)
}
