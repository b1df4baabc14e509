//! Decides comparisons of integers, floats and references from what the path knows.
//!
//! Invariant: a fact holds for the wrapped 64-bit value. Reasoning that needs an operation not to
//! wrap first proves that, from the ranges or from an overflow guard.

use moonwake_ir::{Const, Kind, Opcode};

use crate::Pass;
use crate::facts::fact::{Bound, Contents, Fact, RefFact};
use crate::facts::range::Range;
use crate::facts::state::Facts;
use crate::facts::values::{Def, Expr, Val};

/// How many definitions a proof may follow.
const DEPTH: u32 = 3;

/// A comparison as one of `<`, unsigned `<`, `<=` of floats and `==`, and whether it is negated.
pub fn canonical(expr: Expr) -> Option<(Expr, bool)> {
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
/// Puts the arguments of a commutative operation in one order, with a constant last.
pub fn ordered(facts: &Facts, expr: Expr) -> Expr {
    use Opcode::*;
    let [a, b] = expr.args;
    let commutes = match expr.opcode {
        IntAdd | IntMul | IntAnd | IntOr | IntXor | IntMin | IntMax | UintMulHigh => true,
        IntEq | IntNe | PtrEq | PtrNe | FloatEq | FloatNe | GuardValue => true,
        // Of two NaNs, the first gives the result its sign.
        FloatAdd | FloatMul => {
            facts.descrs().ignores_nan_signs || is_never_nan(facts, a) || is_never_nan(facts, b)
        }
        _ => false,
    };
    let rank = |value| (facts.as_const(value).is_some(), value);
    if commutes && rank(a) > rank(b) { Expr { args: [b, a], ..expr } } else { expr }
}
fn is_never_nan(facts: &Facts, float: Val) -> bool {
    match facts.def(float) {
        Def::Const(Const::Float(bits)) => !f64::from_bits(bits).is_nan(),
        Def::Expr(expr) => expr.opcode == Opcode::CastIntToFloat,
        _ => false,
    }
}

/// The outcome that the path has learned for a condition.
pub fn known_outcome(facts: &Facts, condition: Expr) -> Option<bool> {
    let value = facts.values().find(ordered(facts, condition))?;
    facts.as_int(facts.resolve(value)).map(|outcome| outcome != 0)
}

/// Whether an integer is not zero.
pub fn truth(facts: &mut Facts, value: Val) -> Option<bool> {
    let (value, zero) = (facts.resolve(value), facts.int(0));
    let is_zero = ints_equal(facts, value, zero);
    is_zero.map(|zero| !zero).or_else(|| compare(facts, facts.values().as_expr(value)?))
}

/// The outcome of a comparison.
pub fn compare(facts: &Facts, expr: Expr) -> Option<bool> {
    let (Expr { opcode, args, .. }, negated) = canonical(expr)?;
    let [a, b] = args.map(|arg| facts.resolve(arg));
    let outcome = match opcode {
        Opcode::IntLt => less(facts, a, b),
        Opcode::UintLt => below(facts, a, b),
        Opcode::IntEq => ints_equal(facts, a, b),
        Opcode::PtrEq => same_object(facts, a, b),
        Opcode::FloatLt if a == b => Some(false),
        _ => known_outcome(facts, Expr::new(opcode, a, b)),
    };
    outcome.map(|outcome| outcome != negated)
}

fn less(facts: &Facts, a: Val, b: Val) -> Option<bool> {
    let (left, right) = (facts.range(a), facts.range(b));
    if left.hi < right.lo || left.lo >= right.hi {
        return Some(left.hi < right.lo);
    }
    let has_constant = left.lo == left.hi || right.lo == right.hi;
    if has_constant && facts.has(Pass::Ranges) {
        return None;
    }
    if is_at_most(facts, a, b, -1) {
        return Some(true);
    }
    if is_at_most(facts, b, a, 0)
        || known_outcome(facts, Expr::new(Opcode::IntLt, b, a)) == Some(true)
    {
        return Some(false);
    }
    known_outcome(facts, Expr::new(Opcode::IntLt, a, b))
}

fn below(facts: &Facts, a: Val, b: Val) -> Option<bool> {
    let (left, right) = (facts.range(a), facts.range(b));
    let ((a_lo, a_hi), (b_lo, b_hi)) = (left.unsigned_bounds(), right.unsigned_bounds());
    if a_hi < b_lo || a_lo >= b_hi || a == b {
        return Some(a_hi < b_lo);
    }
    let signed = if left.lo >= 0 && right.lo >= 0 { less(facts, a, b) } else { None };
    signed.or_else(|| known_outcome(facts, Expr::new(Opcode::UintLt, a, b)))
}

/// Whether two resolved integers are equal.
pub fn ints_equal(facts: &Facts, a: Val, b: Val) -> Option<bool> {
    let (left, right) = (facts.range(a), facts.range(b));
    if a == b || left.lo == left.hi && left == right {
        return Some(true);
    }
    if left.meet(right).is_none()
        || facts.values().offset(a).0 == facts.values().offset(b).0
            && facts.values().offset(a).1 != facts.values().offset(b).1
    {
        return Some(false);
    }
    let is_less = |a, b| known_outcome(facts, Expr::new(Opcode::IntLt, a, b)) == Some(true);
    if left.lo != left.hi && right.lo != right.hi && (is_less(a, b) || is_less(b, a)) {
        return Some(false);
    }
    known_outcome(facts, Expr::new(Opcode::IntEq, a, b))
}

/// Whether `a <= b + slack` can be proved, for resolved integers and without wrapping.
pub fn is_at_most(facts: &Facts, a: Val, b: Val, slack: i64) -> bool {
    let (b, offset) = exact_offset(facts, b).unwrap_or((b, 0));
    proves_at_most(facts, a, b, slack + i64::from(offset), DEPTH)
}

fn proves_at_most(facts: &Facts, a: Val, b: Val, slack: i64, depth: u32) -> bool {
    if a == b {
        return slack >= 0;
    }
    let through = |(limit, offset): (Val, i32)| {
        proves_at_most(facts, limit, b, slack - i64::from(offset), depth - 1)
    };
    let own = own_bound(facts, a).map(|bound| (facts.resolve(bound.limit), bound.slack));
    i128::from(facts.range(a).hi) <= i128::from(facts.range(b).lo) + i128::from(slack)
        || depth > 0 && (own.is_some_and(through) || exact_offset(facts, a).is_some_and(through))
}

/// `value` as another one plus a small constant, where that sum cannot wrap.
fn exact_offset(facts: &Facts, value: Val) -> Option<(Val, i32)> {
    let (base, offset) = facts.values().with_constant(Opcode::IntAdd, value)?;
    let small = i16::try_from(offset).ok().filter(|_| facts.has(Pass::Ranges))?;
    let wraps = Range::overflows(Opcode::IntAdd, facts.range(base), Range::constant(offset));
    (wraps == Some(false)).then(|| (facts.resolve(base), small.into()))
}

pub fn own_bound(facts: &Facts, value: Val) -> Option<Bound> {
    match facts.entry(value).fact {
        Fact::Int(_, bound) => bound,
        _ => None,
    }
}

/// A value that `value` does not exceed, such as the limit of the loop that it counts.
fn bound(facts: &Facts, value: Val) -> Option<Bound> {
    own_bound(facts, value).or_else(|| match exact_offset(facts, value)? {
        (limit, slack @ ..0) => Some(Bound { limit, slack }),
        (base, offset) => {
            let bound = own_bound(facts, base)?;
            Some(Bound { slack: bound.slack.checked_add(offset)?, ..bound })
        }
    })
}

/// Whether a sum, a difference or a product overflows.
pub fn overflows(facts: &Facts, expr: Expr) -> Option<bool> {
    let [a, b] = expr.args;
    if expr.opcode == Opcode::IntSub && a == b {
        return Some(false);
    }
    Range::overflows(expr.opcode, facts.range(a), facts.range(b))
        .or_else(|| known_outcome(facts, overflow_of(expr)))
}
/// Whether two resolved references are equal, if the path knows.
pub fn same_object(facts: &Facts, a: Val, b: Val) -> Option<bool> {
    if a == b {
        return Some(true);
    }
    let (left, right) = (facts.ref_fact(a), facts.ref_fact(b));
    // A slice or a concatenation may turn out to be the very array that it is made of.
    let is_string_of = |value, array: &Contents| {
        facts
            .contents_of(value)
            .is_some_and(|other| other.is_string() && other.ty.type_id() == array.ty.type_id())
    };
    let is_apart = |a: Val, b: Val, fact: RefFact| {
        facts.as_const(b) == Some(Const::Ref(0)) && fact.nonnull
            || facts.contents_of(a).is_some_and(|new| !new.is_string() && !is_string_of(b, new))
            || fact
                .allocated_before
                .is_some_and(|allocated_before| existed_before(facts, b, allocated_before))
    };
    let differ = facts.as_const(a).and(facts.as_const(b)).is_some()
        || left.allocated_before.and(right.allocated_before).is_some()
        || left.class.zip(right.class).is_some_and(|(left, right)| left != right)
        || is_apart(a, b, left)
        || is_apart(b, a, right)
        || differ_in_length(facts, a, b);
    if differ { Some(false) } else { known_outcome(facts, Expr::new(Opcode::PtrEq, a, b)) }
}

/// Whether `value` was settled before the value `moment` was made.
fn existed_before(facts: &Facts, value: Val, moment: Val) -> bool {
    let source = facts.values().args_of(Opcode::Unbox, value).map_or(value, |[whole, _]| whole);
    match facts.def(source) {
        Def::Const(_) | Def::Input => true,
        Def::Opaque => source < moment,
        _ => false,
    }
}

fn differ_in_length(facts: &Facts, a: Val, b: Val) -> bool {
    let lengths = |array| Some(facts.range(facts.values().find(Expr::length_of(array))?));
    lengths(a).is_some_and(|a| lengths(b).is_some_and(|b| a.meet(b).is_none()))
}
/// What is known of `value` that could also be said of another one.
pub fn summary(facts: &Facts, value: Val) -> Fact {
    let value = facts.resolve(value);
    match facts.kind(value) {
        Kind::Int => Fact::Int(facts.range(value), bound(facts, value)),
        Kind::Dyn => Fact::Int(facts.range(value), None),
        Kind::Ref => Fact::Ref(RefFact { allocated_before: None, ..facts.ref_fact(value) }),
        Kind::Float => Fact::Unknown,
    }
}
