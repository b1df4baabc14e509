//! `fold`: computes what has constant arguments. Every pure operation starts here.
//!
//! Invariant: the result of [`Optimizer::compute`] is usable and equals what the operation gives.
//! Rules only call it on simpler expressions, so it ends.

use moonwake_ir::{Const, Descr, FunctionId, Kind, Op, Opcode};
use smallvec::SmallVec;

use crate::Pass;
use crate::engine::Optimizer;
use crate::values::{Expr, Val};

/// The operation that wraps where `opcode` tells of an overflow.
pub fn wrapping(opcode: Opcode) -> Opcode {
    match opcode {
        Opcode::IntAddOvf => Opcode::IntAdd,
        Opcode::IntSubOvf => Opcode::IntSub,
        Opcode::IntMulOvf => Opcode::IntMul,
        other => other,
    }
}

impl Optimizer<'_> {
    pub fn run_pure(&mut self, op: &Op, kind: Kind, a: Val, b: Val) -> Val {
        match (op.opcode, op.descr) {
            (Opcode::Box, Descr::Tag(tag)) => self.run_box(tag, a),
            (Opcode::Unbox, Descr::Tag(tag)) => self.run_unbox(tag, kind, a),
            (Opcode::TagOf, _) => self.run_tag_of(a),
            (Opcode::Lookup, _) => self.run_lookup(op, kind, a),
            (opcode, _) => self.compute(wrapping(opcode), a, b),
        }
    }

    /// The value of arithmetic or of a comparison, emitted only if no pass can avoid it.
    pub fn compute(&mut self, opcode: Opcode, a: Val, b: Val) -> Val {
        let (a, b) = (self.resolve(a), self.resolve(b));
        if matches!(opcode, Opcode::IntLt | Opcode::IntLe)
            && let Some(start) = self.values.as_int(a)
        {
            self.state.likely_count = Some((start, b));
        }
        if let Some(constant) = self.fold(opcode, a, b) {
            self.credit(Pass::Fold, "constant arguments");
            return self.values.constant(constant);
        }
        let expr = self.ordered(Expr::new(opcode, a, b));
        let fact = match self.predict(expr) {
            Ok(constant) => return constant,
            Err(fact) => fact,
        };
        if let Some(simpler) = self.simplify(expr).or_else(|| self.divide(expr)) {
            self.refine(simpler, fact);
            return simpler;
        }
        let kind = opcode.signature().map_or(Kind::Int, |(_, result)| result);
        self.share(expr, kind, fact)
    }

    /// Computes `opcode` with a constant on the right.
    pub fn compute_with(&mut self, opcode: Opcode, a: Val, b: i64) -> Val {
        let b = self.values.int(b);
        self.compute(opcode, a, b)
    }

    pub fn fold(&self, opcode: Opcode, a: Val, b: Val) -> Option<Const> {
        let a = self.values.as_const(a).filter(|_| self.has(Pass::Fold))?;
        match b {
            Val::NONE => opcode.apply(&[a]),
            b => opcode.apply(&[a, self.values.as_const(b)?]),
        }
    }

    pub fn fold_call(&mut self, function: FunctionId, args: &[Val], kind: Kind) -> Option<Val> {
        let fold = self.raw.descrs[function].fold.filter(|_| self.has(Pass::Fold))?;
        let constants: Option<SmallVec<[Const; 4]>> =
            args.iter().map(|&arg| self.constant_of(arg)).collect();
        let result = Some(fold(&constants?)).filter(|result| result.kind() == kind)?;
        self.credit(Pass::Fold, "pure call of constants");
        Some(self.values.constant(result))
    }
}
