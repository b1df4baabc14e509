//! Which calls may be removed, shared, or computed by the optimizer.

use moonwake_ir::{Areas, Descrs, Effects, FunctionId, Kind};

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
