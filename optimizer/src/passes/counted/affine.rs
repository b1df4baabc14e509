//! Finds the values of a loop that change by the same amount in every iteration.
//!
//! Invariant: in iteration `t` a value with a *slope* is its first value plus `t` times that slope,
//! wrapping like any integer. Its first value can be computed from the header's parameters by total
//! operations, even if the first iteration would not get to it.

use moonwake_ir::{Graph, Kind, Op, OpClass, Opcode, Operand, Var};
use rustc_hash::FxHashMap;

use super::body::Body;

/// The steepest slope, which keeps products with counts of iterations small.
pub const MAX_SLOPE: u64 = 1 << 20;

/// A constant, which may be multiplied by a *stride*: a variable that the loop does not change.
/// Strips only run while strides are positive, so the constant gives the direction.
#[derive(Clone, Copy, PartialEq)]
pub struct Slope {
    pub times: i64,
    pub stride: Option<Operand>,
}

impl Slope {
    pub const FLAT: Slope = Slope::of(0);

    pub const fn of(times: i64) -> Slope {
        Slope { times, stride: None }
    }

    fn scaled(self, factor: i64) -> Option<Slope> {
        let times = self.times.checked_mul(factor)?;
        Some(Slope { times, stride: self.stride.filter(|_| times != 0) })
    }

    /// This plus `factor` times `other`.
    pub fn plus(self, factor: i64, other: Slope) -> Option<Slope> {
        let stride = if self == Slope::FLAT { other.stride } else { self.stride };
        (other == Slope::FLAT || other.stride == stride).then_some(())?;
        Slope { times: 1, stride }.scaled(self.times + factor * other.times)
    }
}

/// A variable plus a constant.
pub type Sum = (Var, i64);

#[derive(Default)]
pub struct Affine {
    /// The variables of the loop that are sums of another. That one is no such sum.
    sums: FxHashMap<Var, Sum>,
    /// By variable of the loop that is no such sum. `None` if it has no slope.
    slopes: FxHashMap<Var, Option<Slope>>,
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
                let next = this.shared_sum(passed).filter(|_| number == 0);
                this.set_slope(param, next.and_then(|next| this.step(body, param, next)));
            }
            for op in &block.ops {
                let slope = this.slope_of(op);
                op.result.inspect(|&result| this.set_slope(result, slope));
            }
        }
        this
    }

    /// The slope of a parameter of the header, if all back edges pass it this sum.
    fn step(&self, body: &Body, param: Var, (next, constant): Sum) -> Option<Slope> {
        if next == param {
            return Some(Slope::of(constant));
        }
        let (op, own) = (body.definition(next).filter(|_| constant == 0)?, Operand::Var(param));
        let (times, stride) = match (op.opcode, &op.args[..]) {
            (Opcode::IntAdd, &[a, b]) if a == own => (1, b),
            (Opcode::IntAdd, &[a, b]) if b == own => (1, a),
            (Opcode::IntSub, &[a, b]) if a == own => (-1, b),
            _ => return None,
        };
        (!body.defines(stride.as_var()?)).then_some(Slope { times, stride: Some(stride) })
    }

    fn set_slope(&mut self, var: Var, slope: Option<Slope>) {
        self.slopes.insert(var, slope.filter(|slope| slope.times.unsigned_abs() <= MAX_SLOPE));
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

    /// It is flat for whatever the loop does not change.
    pub fn any_slope(&self, operand: Operand) -> Option<Slope> {
        let known = operand.as_var().and_then(|var| self.slopes.get(&self.as_sum(var).0));
        known.copied().unwrap_or(Some(Slope::FLAT))
    }

    /// The same, if it has no stride.
    pub fn slope(&self, operand: Operand) -> Option<i64> {
        self.any_slope(operand).filter(|slope| slope.stride.is_none()).map(|slope| slope.times)
    }

    fn slope_of(&self, op: &Op) -> Option<Slope> {
        // A payload exists only behind the guard of its tag.
        if op.opcode.class() != OpClass::Pure || matches!(op.opcode, Opcode::Box | Opcode::Unbox) {
            return None;
        }
        let slope = |at: usize| self.any_slope(op.args[at]);
        match op.opcode {
            _ if op.args.iter().all(|&arg| self.slope(arg) == Some(0)) => Some(Slope::FLAT),
            Opcode::IntAdd => slope(0)?.plus(1, slope(1)?),
            Opcode::IntSub => slope(0)?.plus(-1, slope(1)?),
            Opcode::IntNeg => slope(0)?.scaled(-1),
            Opcode::IntMul if let Some(factor) = op.args[1].as_int() => slope(0)?.scaled(factor),
            Opcode::IntMul => match [self.slope(op.args[0])?, self.slope(op.args[1])?] {
                [times, 0] => Some(Slope { times, stride: Some(op.args[1]) }),
                [0, times] => Some(Slope { times, stride: Some(op.args[0]) }),
                _ => None,
            },
            Opcode::IntLshift => {
                slope(0)?.scaled(1 << op.args[1].as_int().filter(|n| (0..32).contains(n))?)
            }
            _ => None,
        }
    }
}
