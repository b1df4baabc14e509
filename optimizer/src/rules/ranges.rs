//! `ranges`: carries bounds and known bits forward through an operation, which may settle it.

use moonwake_ir::{Kind, Opcode};

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::{Expr, Fact, Facts, Range, Val, prove};

/// The constant that `expr` must give, or else what is known of its result.
pub fn predict(facts: &mut Facts, out: &mut Emitter, expr: Expr) -> Result<Val, Fact> {
    use Opcode::*;
    let [a, b] = expr.args;
    let outcome = match expr.opcode {
        IntIsTrue => prove::truth(facts, a),
        IntIsZero => prove::truth(facts, a).map(|truth| !truth),
        _ if prove::canonical(expr).is_some() => prove::compare(facts, expr),
        _ if expr.opcode.signature().is_some_and(|(_, result)| result == Kind::Int)
            && facts.has(Pass::Ranges) =>
        {
            let range = match (expr.opcode, a == b) {
                (CastFloatToInt | CastPtrToInt, _) => Range::ALL,
                (IntAdd, true) => Range::apply(IntLshift, facts.range(a), Range::constant(1)),
                (opcode, _) => Range::apply(opcode, facts.range(a), facts.range(b)),
            };
            let constant = range.as_constant().ok_or(Fact::Int(range, None))?;
            out.note_rule(Pass::Ranges, "one possible result");
            return Ok(facts.int(constant));
        }
        _ => return Err(Fact::Unknown),
    };
    let pass = if facts.has(Pass::Ranges) { Pass::Ranges } else { Pass::Guards };
    let outcome = outcome.filter(|_| facts.has(pass)).ok_or(Fact::Int(Range::BOOL, None))?;
    out.note_rule(pass, "known comparison");
    Ok(facts.int(outcome.into()))
}
