//! Arithmetic and calls that the optimizer can compute, as trees over a few chosen values.
//!
//! Invariant: a formula is total, takes and gives only numbers, and equals the value that it was
//! read from on every path.

use moonwake_ir::{Const, Descr, Descrs, Effects, Exit, FunctionId, Kind, Opcode};
use smallvec::SmallVec;

use crate::engine::Optimizer;
use crate::state::Entry;
use crate::values::{Expr, Val};

/// The most nodes in a formula.
const MAX_SIZE: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    Leaf(usize, Kind),
    Const(Const),
    Apply(Opcode, Vec<Formula>),
    Call(FunctionId, Kind, Vec<Formula>),
}

pub fn is_number(kind: Kind) -> bool {
    matches!(kind, Kind::Int | Kind::Float)
}

/// Whether a function is pure and has a folder, so that it may be called on any numbers.
pub fn is_computable(descrs: &Descrs, function: FunctionId) -> bool {
    descrs[function].fold.is_some() && descrs[function].effects == Effects::PURE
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

impl Optimizer<'_> {
    /// The formula of a value, down to those that `leaf` numbers.
    pub fn formula(
        &self,
        value: Val,
        mut leaf: impl FnMut(Val) -> Option<usize>,
    ) -> Option<Formula> {
        self.subformula(value, &mut leaf, &mut { MAX_SIZE })
    }

    fn subformula(
        &self,
        value: Val,
        leaf: &mut impl FnMut(Val) -> Option<usize>,
        room: &mut usize,
    ) -> Option<Formula> {
        let value = self.resolve(value);
        let kind = Some(self.values.kind(value)).filter(|&kind| is_number(kind))?;
        *room = room.checked_sub(1)?;
        if let Some(constant) = self.values.as_const(value) {
            return Some(Formula::Const(constant));
        }
        if let Some(index) = leaf(value) {
            return Some(Formula::Leaf(index, kind));
        }
        let Expr { opcode, descr, args } = self.values.as_expr(value)?;
        let mut all = |args: &[Val]| -> Option<Vec<Formula>> {
            args.iter().map(|&arg| self.subformula(arg, leaf, room)).collect()
        };
        match descr {
            Descr::Function(function) if is_computable(&self.raw.descrs, function) => {
                Some(Formula::Call(function, kind, all(&self.call_arguments(args[0]))?))
            }
            _ => Some(Formula::Apply(opcode, all(&args[..opcode.signature()?.0.len()])?)),
        }
    }

    /// The usable value of a formula, for which it emits what the path lacks. If the formula is a
    /// call, `provide` may first put its result in place.
    pub fn compute_formula(
        &mut self,
        formula: &Formula,
        leaves: &[Val],
        provide: Option<fn(&mut Self, Val)>,
    ) -> Val {
        let mut all = |args: &[Formula]| -> SmallVec<[Val; 4]> {
            args.iter().map(|arg| self.compute_formula(arg, leaves, None)).collect()
        };
        match formula {
            Formula::Leaf(index, _) => leaves[*index],
            Formula::Const(constant) => self.values.constant(*constant),
            Formula::Apply(opcode, args) => {
                let args = all(args);
                self.compute(*opcode, args[0], args.get(1).copied().unwrap_or(Val::NONE))
            }
            &Formula::Call(function, kind, ref args) => {
                let (args, descr) = (all(args), Descr::Function(function));
                let call = self.name_call(descr, &args, kind);
                provide.inspect(|provide| provide(self, call));
                self.reuse(call).unwrap_or_else(|| {
                    let (args, location) = (self.operands(&args), Some(self.out.add_var(kind)));
                    self.emit(Opcode::Call, descr, &args, location, Exit::None);
                    self.set_entry(call, Entry { location, fact: self.entry(call).fact });
                    call
                })
            }
        }
    }
}
