//! `cse`: computes a pure operation, an immutable load or a call without effects once on a path.
//!
//! Invariant: an expression is one value however often it is written, and a path reuses it only
//! if its own state has a variable for it.

use moonwake_ir::{Descr, Kind, Opcode};
use smallvec::SmallVec;

use crate::Pass;
use crate::engine::Optimizer;
use crate::state::Fact;
use crate::values::{Def, Expr, Val};

impl Optimizer<'_> {
    /// Puts the arguments of a commutative operation in one order, with a constant last.
    pub fn ordered(&self, expr: Expr) -> Expr {
        use Opcode::*;
        let commutes = matches!(expr.opcode, IntAdd | IntMul | IntAnd | IntOr | IntXor | IntMin)
            || matches!(expr.opcode, IntMax | IntEq | IntNe | UintMulHigh | PtrEq | PtrNe)
            || matches!(expr.opcode, FloatAdd | FloatMul | FloatEq | FloatNe | GuardValue);
        let [a, b] = expr.args;
        let rank = |value| (self.values.as_const(value).is_some(), value);
        if commutes && rank(a) > rank(b) { Expr { args: [b, a], ..expr } } else { expr }
    }

    /// The value that stands for `expr`, whether or not the path has computed it.
    pub fn name(&mut self, expr: Expr, kind: Kind) -> Val {
        if self.has(Pass::Cse) {
            self.values.expr(expr, kind)
        } else {
            self.values.fresh(Def::Expr(expr), kind)
        }
    }

    /// What the path already has for the expression `value`.
    pub fn reuse(&mut self, value: Val) -> Option<Val> {
        let simplest = self.resolve(value);
        if !self.is_available(simplest) {
            return None;
        }
        self.credit(Pass::Cse, "computed before");
        Some(if self.entry(value).location.is_some() { value } else { simplest })
    }

    /// The value of `expr`, which is emitted unless the path has it.
    pub fn share(&mut self, expr: Expr, kind: Kind, fact: Fact) -> Val {
        self.share_as(expr, expr.descr, kind, fact)
    }

    /// Like `share`, for an operation whose descriptor does not affect its result.
    pub fn share_as(&mut self, expr: Expr, descr: Descr, kind: Kind, fact: Fact) -> Val {
        let value = self.name(expr, kind);
        if let Some(known) = self.reuse(value) {
            self.refine(known, fact);
            return known;
        }
        match self.entry(value).fact {
            Fact::Unknown => self.emit_value(value, fact, expr.opcode, descr, &expr.args),
            earlier => {
                self.emit_value(value, earlier, expr.opcode, descr, &expr.args);
                self.refine(value, fact);
            }
        }
        value
    }

    /// One value that stands for a call of a function on these arguments.
    pub fn name_call(&mut self, function: Descr, args: &[Val], kind: Kind) -> Val {
        let list = args.iter().fold(Val::NONE, |list, &arg| {
            let link = Expr::new(Opcode::Call, list, self.resolve(arg));
            self.values.expr(link, Kind::Int)
        });
        // The second argument keeps apart calls that take the result as different kinds.
        let form = self.values.int(kind as i64);
        self.name(Expr { opcode: Opcode::Call, descr: function, args: [list, form] }, kind)
    }

    /// The arguments in a list that `name_call` has made.
    pub fn call_arguments(&self, mut list: Val) -> SmallVec<[Val; 4]> {
        let mut args = SmallVec::new();
        while let Some([rest, last]) = self.values.args_of(Opcode::Call, list) {
            args.insert(0, last);
            list = rest;
        }
        args
    }
}
