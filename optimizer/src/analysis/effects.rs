//! Which calls may be removed, shared, or computed by the optimizer, and what they touch.

use moonwake_ir::{Areas, Descr, Descrs, Effects, FunctionId, Kind, Op, Opcode};

/// What an operation may do, if it is a call.
pub fn effects_of(descrs: &Descrs, op: &Op) -> Effects {
    match (op.opcode, op.descr) {
        (Opcode::CallUnit, _) => Effects::ANY,
        (Opcode::Call, Descr::Function(function)) => descrs[function].effects,
        _ => Effects::PURE,
    }
}

/// Whether a call matters only for its result.
pub fn is_removable(effects: Effects) -> bool {
    effects.writes == Areas::NONE && !effects.external && !effects.raises
}
pub fn is_number(kind: Kind) -> bool {
    matches!(kind, Kind::Int | Kind::Float)
}

/// Whether a function is pure and has a folder, so that it may be called on any numbers.
pub fn is_computable(descrs: &Descrs, function: FunctionId) -> bool {
    descrs[function].fold.is_some() && descrs[function].effects == Effects::PURE
}

/// Whether the call with this descriptor needs the stores to a field or an array type to be done.
pub fn may_touch(descrs: &Descrs, call: Descr, stored: Descr) -> bool {
    let (Descr::Function(function), Some(place)) = (call, descrs.place(stored)) else {
        return true;
    };
    let function = &descrs[function];
    let areas = Areas(function.effects.reads.0 | function.effects.writes.0);
    let is_exact = function.has_exact_effects || function.role.is_some() || function.fold.is_some();
    !is_exact || areas == Areas::ALL || areas.overlaps(place.area)
}
