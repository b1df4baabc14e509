//! Arithmetic and calls that the optimizer can compute, as trees over a few chosen values.
//!
//! Invariant: a formula is total, takes and gives only numbers, and equals the value that it was
//! read from on every path.

use moonwake_ir::{Const, Descrs, FunctionId, Kind, Opcode};
use smallvec::SmallVec;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    Leaf(usize, Kind),
    Const(Const),
    Apply(Opcode, Vec<Formula>),
    Call(FunctionId, Kind, Vec<Formula>),
}

impl Formula {
    /// Its value, unless a folder gives the wrong kind.
    pub fn evaluate(&self, descrs: &Descrs, leaves: &[i64]) -> Option<Const> {
        let all = |args: &[Formula]| -> Option<SmallVec<[Const; 4]>> {
            args.iter().map(|arg| arg.evaluate(descrs, leaves)).collect()
        };
        match self {
            Formula::Leaf(index, _) => Some(Const::Int(leaves[*index])),
            Formula::Const(constant) => Some(*constant),
            Formula::Apply(opcode, args) => opcode.apply(&all(args)?),
            Formula::Call(function, kind, args) => {
                Some(descrs[*function].fold?(&all(args)?)).filter(|result| result.kind() == *kind)
            }
        }
    }

    pub fn all_leaves(&self, holds: &impl Fn(usize, Kind) -> bool) -> bool {
        match self {
            Formula::Leaf(index, kind) => holds(*index, *kind),
            Formula::Const(_) => true,
            Formula::Apply(_, args) | Formula::Call(.., args) => {
                args.iter().all(|arg| arg.all_leaves(holds))
            }
        }
    }
}
