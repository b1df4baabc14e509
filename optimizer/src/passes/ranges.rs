//! `ranges`: bounds and known bits, carried forward through operations and back from guards, and
//! the comparisons that they and earlier comparisons decide.
//!
//! Invariant: a fact holds for the wrapped 64-bit value. Reasoning that needs an operation not to
//! wrap first proves that, from the ranges or from an overflow guard.

use moonwake_ir::{Const, Descr, Kind, Opcode, Tag};

use crate::Pass;
use crate::engine::Optimizer;
use crate::range::Range;
use crate::state::{Bound, Fact};
use crate::values::{Def, Expr, Val};

/// How many definitions a new fact is carried back through, and a proof may follow.
const DEPTH: u32 = 3;

/// A comparison as one of `<`, unsigned `<`, `<=` of floats and `==`, and whether it is negated.
fn canonical(expr: Expr) -> Option<(Expr, bool)> {
    use Opcode::*;
    let [a, b] = expr.args;
    let (opcode, a, b, negated) = match expr.opcode {
        IntLt | UintLt | IntEq | PtrEq | FloatLt | FloatLe | FloatEq => (expr.opcode, a, b, false),
        IntGt => (IntLt, b, a, false),
        IntGe => (IntLt, a, b, true),
        IntLe => (IntLt, b, a, true),
        UintGt => (UintLt, b, a, false),
        UintGe => (UintLt, a, b, true),
        UintLe => (UintLt, b, a, true),
        IntNe => (IntEq, a, b, true),
        PtrNe => (PtrEq, a, b, true),
        FloatGt => (FloatLt, b, a, false),
        FloatGe => (FloatLe, b, a, false),
        FloatNe => (FloatEq, a, b, true),
        _ => return None,
    };
    Some((Expr::new(opcode, a, b), negated))
}

/// Stands for whether `expr`, a sum, a difference or a product, overflows.
pub fn overflow_of(expr: Expr) -> Expr {
    let opcode = match expr.opcode {
        Opcode::IntAdd => Opcode::IntAddOvf,
        Opcode::IntSub => Opcode::IntSubOvf,
        _ => Opcode::IntMulOvf,
    };
    Expr { opcode, ..expr }
}

impl Optimizer<'_> {
    /// The constant that `expr` must give, or else what is known of its result.
    pub fn predict(&mut self, expr: Expr) -> Result<Val, Fact> {
        use Opcode::*;
        let [a, b] = expr.args;
        let outcome = match expr.opcode {
            IntIsTrue => self.truth(a),
            IntIsZero => self.truth(a).map(|truth| !truth),
            _ if canonical(expr).is_some() => self.compare(expr),
            _ if expr.opcode.signature().is_some_and(|(_, result)| result == Kind::Int)
                && self.has(Pass::Ranges) =>
            {
                let range = match (expr.opcode, a == b) {
                    (CastFloatToInt, _) => Range::ALL,
                    (IntAdd, true) => Range::apply(IntLshift, self.range(a), Range::constant(1)),
                    (opcode, _) => Range::apply(opcode, self.range(a), self.range(b)),
                };
                let constant = range.as_constant().ok_or(Fact::Int(range, None))?;
                self.credit(Pass::Ranges, "one possible result");
                return Ok(self.values.int(constant));
            }
            _ => return Err(Fact::Unknown),
        };
        let pass = if self.has(Pass::Ranges) { Pass::Ranges } else { Pass::Guards };
        let outcome = outcome.filter(|_| self.has(pass)).ok_or(Fact::Int(Range::BOOL, None))?;
        self.credit(pass, "known comparison");
        Ok(self.values.int(outcome.into()))
    }

    /// Adds what `predict` found to what is known of `value`.
    pub fn refine(&mut self, value: Val, fact: Fact) {
        if let Fact::Int(range, _) = fact {
            self.narrow_within(value, range, 0);
        }
    }

    /// The outcome that the path has noted for a condition.
    pub fn noted(&self, condition: Expr) -> Option<bool> {
        let value = self.values.find(self.ordered(condition))?;
        self.values.as_int(self.resolve(value)).map(|outcome| outcome != 0)
    }

    pub fn note_outcome(&mut self, condition: Expr, outcome: bool) {
        let value = self.values.expr(self.ordered(condition), Kind::Int);
        let outcome = self.values.int(outcome.into());
        self.set_fact(value, Fact::Same(outcome));
    }

    /// Whether an integer is not zero.
    pub fn truth(&mut self, value: Val) -> Option<bool> {
        let (value, zero) = (self.resolve(value), self.values.int(0));
        let is_zero = self.ints_equal(value, zero);
        is_zero.map(|zero| !zero).or_else(|| self.compare(self.values.as_expr(value)?))
    }

    pub fn compare(&self, expr: Expr) -> Option<bool> {
        let (Expr { opcode, args, .. }, negated) = canonical(expr)?;
        let [a, b] = args.map(|arg| self.resolve(arg));
        let outcome = match opcode {
            Opcode::IntLt => self.less(a, b),
            Opcode::UintLt => self.below(a, b),
            Opcode::IntEq => self.ints_equal(a, b),
            Opcode::PtrEq => self.same_object(a, b),
            Opcode::FloatLt if a == b => Some(false),
            _ => self.noted(Expr::new(opcode, a, b)),
        };
        outcome.map(|outcome| outcome != negated)
    }

    fn less(&self, a: Val, b: Val) -> Option<bool> {
        let (left, right) = (self.range(a), self.range(b));
        if left.hi < right.lo || left.lo >= right.hi {
            return Some(left.hi < right.lo);
        }
        let has_constant = left.lo == left.hi || right.lo == right.hi;
        if has_constant && self.has(Pass::Ranges) {
            return None;
        }
        if self.is_at_most(a, b, -1) {
            return Some(true);
        }
        if self.is_at_most(b, a, 0) || self.noted(Expr::new(Opcode::IntLt, b, a)) == Some(true) {
            return Some(false);
        }
        self.noted(Expr::new(Opcode::IntLt, a, b))
    }

    fn below(&self, a: Val, b: Val) -> Option<bool> {
        let (left, right) = (self.range(a), self.range(b));
        let ((a_lo, a_hi), (b_lo, b_hi)) = (left.unsigned_bounds(), right.unsigned_bounds());
        if a_hi < b_lo || a_lo >= b_hi || a == b {
            return Some(a_hi < b_lo);
        }
        let signed = if left.lo >= 0 && right.lo >= 0 { self.less(a, b) } else { None };
        signed.or_else(|| self.noted(Expr::new(Opcode::UintLt, a, b)))
    }

    /// Whether two resolved integers are equal.
    pub fn ints_equal(&self, a: Val, b: Val) -> Option<bool> {
        let (left, right) = (self.range(a), self.range(b));
        if a == b || left.lo == left.hi && left == right {
            return Some(true);
        }
        if left.meet(right).is_none()
            || self.values.offset(a).0 == self.values.offset(b).0
                && self.values.offset(a).1 != self.values.offset(b).1
        {
            return Some(false);
        }
        let is_less = |a, b| self.noted(Expr::new(Opcode::IntLt, a, b)) == Some(true);
        if left.lo != left.hi && right.lo != right.hi && (is_less(a, b) || is_less(b, a)) {
            return Some(false);
        }
        self.noted(Expr::new(Opcode::IntEq, a, b))
    }

    /// Whether `a <= b + slack` can be proved, for resolved integers and without wrapping.
    pub fn is_at_most(&self, a: Val, b: Val, slack: i64) -> bool {
        let (b, offset) = self.exact_offset(b).unwrap_or((b, 0));
        self.proves_at_most(a, b, slack + i64::from(offset), DEPTH)
    }

    fn proves_at_most(&self, a: Val, b: Val, slack: i64, depth: u32) -> bool {
        if a == b {
            return slack >= 0;
        }
        let through = |(limit, offset): (Val, i32)| {
            self.proves_at_most(limit, b, slack - i64::from(offset), depth - 1)
        };
        let own = self.own_bound(a).map(|bound| (self.resolve(bound.limit), bound.slack));
        i128::from(self.range(a).hi) <= i128::from(self.range(b).lo) + i128::from(slack)
            || depth > 0 && (own.is_some_and(through) || self.exact_offset(a).is_some_and(through))
    }

    /// `value` as another one plus a small constant, where that sum cannot wrap.
    fn exact_offset(&self, value: Val) -> Option<(Val, i32)> {
        let (base, offset) = self.values.with_constant(Opcode::IntAdd, value)?;
        let small = i16::try_from(offset).ok().filter(|_| self.has(Pass::Ranges))?;
        let wraps = Range::overflows(Opcode::IntAdd, self.range(base), Range::constant(offset));
        (wraps == Some(false)).then(|| (self.resolve(base), small.into()))
    }

    fn own_bound(&self, value: Val) -> Option<Bound> {
        match self.entry(value).fact {
            Fact::Int(_, bound) => bound,
            _ => None,
        }
    }

    /// A value that `value` does not exceed, such as the limit of the loop that it counts.
    pub fn bound(&self, value: Val) -> Option<Bound> {
        self.own_bound(value).or_else(|| match self.exact_offset(value)? {
            (limit, slack @ ..0) => Some(Bound { limit, slack }),
            (base, offset) => {
                let bound = self.own_bound(base)?;
                Some(Bound { slack: bound.slack.checked_add(offset)?, ..bound })
            }
        })
    }

    /// Whether a sum, a difference or a product overflows.
    pub fn overflows(&self, expr: Expr) -> Option<bool> {
        let [a, b] = expr.args;
        if expr.opcode == Opcode::IntSub && a == b {
            return Some(false);
        }
        Range::overflows(expr.opcode, self.range(a), self.range(b))
            .or_else(|| self.noted(overflow_of(expr)))
    }

    /// Notes that `result`, the value of `expr`, did not overflow.
    pub fn learn_exact(&mut self, expr: Expr, result: Val) {
        self.note_outcome(overflow_of(expr), false);
        let [a, b] = expr.args;
        let (mut lo, hi) = Range::exact_bounds(expr.opcode, self.range(a), self.range(b));
        if expr.opcode == Opcode::IntMul && a == b {
            lo = 0;
        }
        self.narrow_within(result, Range::clamped((lo, hi)), 0);
        self.narrow_arguments(expr, self.range(result), DEPTH);
    }

    pub fn learn_truth(&mut self, value: Val, truth: bool) {
        let zero = self.values.int(0);
        self.learn_ints_equal(self.resolve(value), zero, !truth, DEPTH + 1);
    }

    pub fn learn_ints_equal(&mut self, a: Val, b: Val, equal: bool, depth: u32) {
        let (left, right) = (self.range(a), self.range(b));
        if equal {
            self.narrow_within(a, right, depth);
            self.narrow_within(b, left, depth);
        } else if let Some(constant) = right.as_constant() {
            self.narrow_within(a, left.without(constant), depth);
        } else if let Some(constant) = left.as_constant() {
            self.narrow_within(b, right.without(constant), depth);
        }
        if self.ints_equal(self.resolve(a), self.resolve(b)).is_none() {
            self.note_outcome(Expr::new(Opcode::IntEq, a, b), equal);
        }
    }

    fn learn_comparison(&mut self, expr: Expr, outcome: bool, depth: u32) {
        let Some((Expr { opcode, args, .. }, negated)) = canonical(expr) else { return };
        let ([a, b], holds) = (args.map(|arg| self.resolve(arg)), outcome != negated);
        let (small, large, slack) = if holds { (a, b, -1) } else { (b, a, 0) };
        match opcode {
            Opcode::IntEq => return self.learn_ints_equal(a, b, holds, depth),
            Opcode::PtrEq => return self.learn_same_object(a, b, holds),
            Opcode::IntLt => {
                self.learn_at_most(small, large, slack, true, depth);
                let has_constant = self.values.as_int(a).or(self.values.as_int(b)).is_some();
                if has_constant && self.has(Pass::Ranges) {
                    return;
                }
            }
            Opcode::UintLt if self.range(large).lo >= 0 => {
                self.narrow_within(small, Range::between(0, i64::MAX), 0);
                self.learn_at_most(small, large, slack, false, depth);
            }
            Opcode::UintLt if holds => self.narrow_within(b, self.range(b).without(0), depth),
            _ => {}
        }
        self.note_outcome(Expr::new(opcode, a, b), holds);
    }

    /// Notes `a <= b + slack`. A value has room for one bound, which `replace` overwrites.
    fn learn_at_most(&mut self, a: Val, b: Val, slack: i32, replace: bool, depth: u32) {
        let (left, right) = (self.range(a), self.range(b));
        let highest = Range::clamped((left.lo.into(), i128::from(right.hi) + i128::from(slack)));
        let lowest = Range::clamped((i128::from(left.lo) - i128::from(slack), right.hi.into()));
        self.narrow_within(a, highest, depth);
        self.narrow_within(b, lowest, depth);
        let is_variable = |value| self.range(value).as_constant().is_none();
        if self.has(Pass::Ranges)
            && is_variable(a)
            && is_variable(b)
            && (replace || self.own_bound(a).is_none())
        {
            self.set_fact(a, Fact::Int(self.range(a), Some(Bound { limit: b, slack })));
        }
    }

    /// Notes that an integer, or the tag of a dynamic value, lies in `range`.
    pub fn narrow(&mut self, value: Val, range: Range) {
        self.narrow_within(value, range, DEPTH);
    }

    fn narrow_within(&mut self, value: Val, range: Range, depth: u32) {
        let value = self.resolve(value);
        let def = self.values.def(value);
        if let Def::Expr(Expr { opcode: Opcode::TagOf, args: [whole, _], .. }) = def {
            return self.narrow_within(whole, range, 0);
        }
        let old = self.range(value);
        if old.within(range) {
            return;
        }
        // An empty meet means that this point is never reached, where any fact will do.
        let Some(new) = old.meet(range) else { return };
        let constant = match (new.as_constant(), self.values.kind(value)) {
            (Some(constant), Kind::Int) => Some(Const::Int(constant)),
            (Some(tag), _) => {
                let found = self.raw.descrs.tags.get(tag as usize);
                found.filter(|tag| tag.payload.is_none()).map(|_| Const::Dyn(Tag(tag as u8), 0))
            }
            (None, Kind::Int) if !self.has(Pass::Ranges) => return,
            (None, _) => None,
        };
        let fact = match constant {
            Some(constant) => Fact::Same(self.values.constant(constant)),
            None => Fact::Int(new, self.own_bound(value)),
        };
        self.set_fact(value, fact);
        if let (Def::Expr(expr), 1..) = (def, depth) {
            self.narrow_arguments(expr, new, depth - 1);
        }
    }

    /// Carries the range of an expression's result back to its arguments.
    fn narrow_arguments(&mut self, expr: Expr, result: Range, depth: u32) {
        use Opcode::*;
        let [a, b] = expr.args;
        if let Some(outcome) = result.as_constant().map(|outcome| outcome != 0) {
            match (expr.opcode, expr.descr) {
                (IntIsTrue | IntIsZero, _) => {
                    let (a, zero) = (self.resolve(a), self.values.int(0));
                    self.learn_ints_equal(a, zero, outcome == (expr.opcode == IntIsZero), depth);
                }
                (_, Descr::None) => self.learn_comparison(expr, outcome, depth),
                _ => {}
            }
        }
        if !self.has(Pass::Ranges) {
            return;
        }
        // Adding a constant can be undone even if it wraps, so only the others ask about overflow.
        let is_exact = |this: &Self| this.noted(overflow_of(expr)) == Some(false);
        let undo = |opcode, a, b, exact| match exact {
            true => Range::clamped(Range::exact_bounds(opcode, a, b)),
            false => Range::apply(opcode, a, b),
        };
        match expr.opcode {
            IntAdd => {
                let exact = is_exact(self);
                self.narrow_within(a, undo(IntSub, result, self.range(b), exact), depth);
                self.narrow_within(b, undo(IntSub, result, self.range(a), exact), depth);
            }
            IntSub => {
                let exact = is_exact(self);
                self.narrow_within(a, undo(IntAdd, result, self.range(b), exact), depth);
                self.narrow_within(b, undo(IntSub, self.range(a), result, exact), depth);
            }
            IntMul if self.overflows(expr) == Some(false) => {
                for (factor, other) in [(a, b), (b, a)] {
                    if self.range(other).lo > 0 {
                        let quotient = Range::apply(IntFloorDiv, result, self.range(other));
                        self.narrow_within(factor, quotient, depth);
                    }
                }
            }
            IntNeg | IntInvert => {
                self.narrow_within(a, Range::apply(expr.opcode, result, result), depth);
            }
            IntAnd | IntOr | IntXor => {
                for (operand, other) in [(a, b), (b, a)] {
                    let other = self.range(other);
                    let bits = match expr.opcode {
                        IntAnd => Range::with_bits(result.zeros & other.ones, result.ones),
                        IntOr => Range::with_bits(result.zeros, result.ones & other.zeros),
                        _ => Range::apply(IntXor, result, other),
                    };
                    self.narrow_within(operand, bits, depth);
                }
            }
            IntLshift | IntRshift | UintRshift => {
                let Some(count) = self.values.as_int(b).map(|count| count & 63) else { return };
                let back =
                    |bits| if expr.opcode == IntLshift { bits >> count } else { bits << count };
                self.narrow_within(
                    a,
                    Range::with_bits(back(result.zeros), back(result.ones)),
                    depth,
                );
            }
            _ => {}
        }
    }
}
