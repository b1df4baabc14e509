//! `strengthen`: lets an earlier guard make a later one's stricter test, so that one guard is left.
//!
//! Invariant: both guards leave by the same exit, and nothing with an effect or with another exit
//! lies between them. Failing earlier only makes the guest redo some pure work.

use moonwake_ir::{Exit, Op, OpClass, Opcode, Operand};
use smallvec::SmallVec;

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::Facts;
use crate::rules::operations::Guard;

/// How many operations back the weaker guard may be.
const REACH: usize = 8;

/// The guard that tests both, if the later one implies the `earlier` one or can include it.
fn combined(earlier: &Op, later: Opcode, args: &[Operand]) -> Option<Opcode> {
    let is_object = |arg: &Operand| arg.as_const().is_some() && *arg != Operand::NULL;
    let is_nonzero = |arg: &Operand| arg.as_int().is_some_and(|value| value != 0);
    if earlier.args.first() != args.first() {
        return None;
    }
    match (earlier.opcode, later) {
        (Opcode::GuardNonnull, Opcode::GuardClass) => Some(Opcode::GuardNonnullClass),
        (Opcode::GuardNonnull, Opcode::GuardValue) if is_object(&args[1]) => Some(later),
        (Opcode::GuardTrue, Opcode::GuardValue) if is_nonzero(&args[1]) => Some(later),
        _ => None,
    }
}

/// The variable that a comparison bounds by a constant, and whether from above when it holds.
fn bounded(comparison: &Op) -> Option<(Operand, bool)> {
    let above = match comparison.opcode {
        Opcode::IntLt | Opcode::IntLe => true,
        Opcode::IntGt | Opcode::IntGe => false,
        _ => return None,
    };
    comparison.args[1].as_int().map(|_| (comparison.args[0], above))
}

/// Lets an earlier guard take over the test of the one about to be emitted.
pub fn merge_into_earlier(facts: &mut Facts, out: &mut Emitter, guard: &Guard) -> Option<()> {
    let &Guard { opcode, descr, ref args, exit } = guard;
    let (args, ops) = (&args[..], out.ops());
    for index in (ops.len().saturating_sub(REACH)..ops.len()).rev() {
        let earlier = &ops[index];
        match (earlier.opcode.class(), &earlier.exit) {
            (OpClass::Pure | OpClass::Load, _) => continue,
            (OpClass::Guard, Exit::Resume(other)) if out.graph()[*other].exit == exit => {}
            _ => return None,
        }
        if let Some(opcode) = combined(earlier, opcode, args) {
            let guard = &mut out.ops_mut()[index];
            (guard.opcode, guard.descr, guard.args) = (opcode, descr, SmallVec::from(args));
        } else if tightens(facts, ops, index, opcode, args) {
            // The stricter comparison is the last operation, and moves up before the guard.
            let ops = out.ops_mut();
            ops[index].args[0] = args[0];
            ops[index..].rotate_right(1);
        } else {
            continue;
        }
        out.note_rule(Pass::Strengthen, "merged into an earlier guard");
        return Some(());
    }
    None
}

/// Whether the new guard and the one at `index` bound one variable from the same side. The new
/// one is then the stricter, or the ranges would have removed it.
fn tightens(facts: &Facts, ops: &[Op], index: usize, opcode: Opcode, args: &[Operand]) -> bool {
    let bound_by = |comparison: &Op, tested: Option<&Operand>| {
        bounded(comparison).filter(|_| comparison.result.map(Operand::Var).as_ref() == tested)
    };
    facts.has(Pass::Ranges)
        && facts.has(Pass::Guards)
        && matches!(opcode, Opcode::GuardTrue | Opcode::GuardFalse)
        && ops[index].opcode == opcode
        && index > 0
        && bound_by(&ops[index - 1], ops[index].args.first())
            .is_some_and(|bound| bound_by(&ops[ops.len() - 1], args.first()) == Some(bound))
}
