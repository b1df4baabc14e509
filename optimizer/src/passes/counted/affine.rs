//! Finds the values of a loop that change by the same amount in every iteration.
//!
//! Invariant: in iteration `t` a value with a *slope* is its first value plus `t` times that slope,
//! wrapping like any integer. Its first value can be computed from the header's parameters by total
//! operations, even if the first iteration would not get to it.

use moonwake_ir::{Graph, Kind, Op, OpClass, Opcode, Operand, Var};
use rustc_hash::FxHashMap;

use super::body::Body;

/// The steepest slope, which keeps products with counts of iterations small.
const MAX_SLOPE: u64 = 1 << 20;

/// A variable plus a constant.
pub type Sum = (Var, i64);

#[derive(Default)]
pub struct Affine {
    /// The variables of the loop that are sums of another. That one is no such sum.
    sums: FxHashMap<Var, Sum>,
    /// By variable of the loop that is no such sum. `None` if it has no slope.
    slopes: FxHashMap<Var, Option<i64>>,
}

impl Affine {
    pub fn find(graph: &Graph, body: &Body) -> Affine {
        let mut this = Affine::default();
        for (number, (id, block)) in body.blocks().iter().enumerate() {
            for (at, &param) in block.params.iter().enumerate().filter(|_| number > 0) {
                let sum = this.shared_sum(body.edges_to(*id).map(|edge| edge.args[at]));
                this.sums.extend(sum.filter(|_| graph[param] == Kind::Int).map(|sum| (param, sum)));
            }
            for op in &block.ops {
                let sum = this.sum_made_by(op);
                this.sums.extend(op.result.zip(sum));
            }
        }
        for (number, (id, block)) in body.blocks().iter().enumerate() {
            for (at, &param) in block.params.iter().enumerate() {
                let passed = body.edges_to(*id).map(|edge| edge.args[at]);
                let next = this.shared_sum(passed).filter(|next| number == 0 && next.0 == param);
                this.set_slope(param, next.map(|next| next.1));
            }
            for op in &block.ops {
                let slope = this.slope_of(op);
                op.result.inspect(|&result| this.set_slope(result, slope));
            }
        }
        this
    }

    fn set_slope(&mut self, var: Var, slope: Option<i64>) {
        self.slopes.insert(var, slope.filter(|slope| slope.unsigned_abs() <= MAX_SLOPE));
    }

    /// `var` as a sum, in which the constant may be 0.
    pub fn as_sum(&self, var: Var) -> Sum {
        self.sums.get(&var).copied().unwrap_or((var, 0))
    }

    fn shared_sum(&self, operands: impl Iterator<Item = Operand>) -> Option<Sum> {
        let mut sums = operands.map(|operand| operand.as_var().map(|var| self.as_sum(var)));
        let first = sums.next()?;
        first.filter(|_| sums.all(|sum| sum == first))
    }

    fn sum_made_by(&self, op: &Op) -> Option<Sum> {
        let added = match op.opcode {
            Opcode::IntAdd => op.args[1].as_int()?,
            Opcode::IntSub => op.args[1].as_int()?.wrapping_neg(),
            _ => return None,
        };
        let (base, constant) = self.as_sum(op.args[0].as_var()?);
        Some((base, constant.wrapping_add(added)))
    }

    /// It is 0 for whatever the loop does not change.
    pub fn slope(&self, operand: Operand) -> Option<i64> {
        let known = operand.as_var().and_then(|var| self.slopes.get(&self.as_sum(var).0));
        known.copied().unwrap_or(Some(0))
    }

    fn slope_of(&self, op: &Op) -> Option<i64> {
        // A payload exists only behind the guard of its tag.
        if op.opcode.class() != OpClass::Pure || matches!(op.opcode, Opcode::Box | Opcode::Unbox) {
            return None;
        }
        let slope = |at: usize| self.slope(op.args[at]);
        match op.opcode {
            _ if op.args.iter().all(|&arg| self.slope(arg) == Some(0)) => Some(0),
            Opcode::IntAdd => Some(slope(0)? + slope(1)?),
            Opcode::IntSub => Some(slope(0)? - slope(1)?),
            Opcode::IntNeg => Some(-slope(0)?),
            Opcode::IntMul => slope(0)?.checked_mul(op.args[1].as_int()?),
            Opcode::IntLshift => {
                Some(slope(0)? << op.args[1].as_int().filter(|n| (0..32).contains(n))?)
            }
            _ => None,
        }
    }
}
