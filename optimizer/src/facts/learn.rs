//! Adds to what the path knows, and carries each new range back to the arguments behind it.
//!
//! Invariant: a fact holds for the wrapped 64-bit value, and is only ever narrowed.

use moonwake_ir::{Const, Descr, Kind, Opcode, Operand, Tag, TypeId};

use crate::Pass;
use crate::facts::fact::{Bound, Fact, RefFact};
use crate::facts::prove;
use crate::facts::range::Range;
use crate::facts::state::Facts;
use crate::facts::values::{Def, Expr, Val};

/// How many definitions a new fact is carried back through.
pub const DEPTH: u32 = 3;

/// Adds the range in `fact` to what is known of `value`.
pub fn refine(facts: &mut Facts, value: Val, fact: Fact) {
    if let Fact::Int(range, _) = fact {
        narrow_within(facts, value, range, 0);
    }
}

pub fn learn_outcome(facts: &mut Facts, condition: Expr, outcome: bool) {
    let condition = prove::ordered(facts, condition);
    let value = facts.values_mut().expr(condition, Kind::Int);
    let outcome = facts.int(outcome.into());
    facts.set_fact(value, Fact::Same(outcome));
}

/// Notes that `result`, the value of `expr`, did not overflow.
pub fn learn_no_overflow(facts: &mut Facts, expr: Expr, result: Val) {
    learn_outcome(facts, prove::overflow_of(expr), false);
    let [a, b] = expr.args;
    let (mut lo, hi) = Range::exact_bounds(expr.opcode, facts.range(a), facts.range(b));
    if expr.opcode == Opcode::IntMul && a == b {
        lo = 0;
    }
    narrow_within(facts, result, Range::clamped((lo, hi)), 0);
    narrow_arguments(facts, expr, facts.range(result), DEPTH);
}

pub fn learn_truth(facts: &mut Facts, value: Val, truth: bool) {
    let zero = facts.int(0);
    learn_ints_equal(facts, facts.resolve(value), zero, !truth, DEPTH + 1);
}

pub fn learn_ints_equal(facts: &mut Facts, a: Val, b: Val, equal: bool, depth: u32) {
    let (left, right) = (facts.range(a), facts.range(b));
    if equal {
        narrow_within(facts, a, right, depth);
        narrow_within(facts, b, left, depth);
    } else if let Some(constant) = right.as_constant() {
        narrow_within(facts, a, left.without(constant), depth);
    } else if let Some(constant) = left.as_constant() {
        narrow_within(facts, b, right.without(constant), depth);
    }
    if prove::ints_equal(facts, facts.resolve(a), facts.resolve(b)).is_none() {
        learn_outcome(facts, Expr::new(Opcode::IntEq, a, b), equal);
    }
}

fn learn_comparison(facts: &mut Facts, expr: Expr, outcome: bool, depth: u32) {
    let Some((Expr { opcode, args, .. }, negated)) = prove::canonical(expr) else { return };
    let ([a, b], holds) = (args.map(|arg| facts.resolve(arg)), outcome != negated);
    let (small, large, slack) = if holds { (a, b, -1) } else { (b, a, 0) };
    match opcode {
        Opcode::IntEq => return learn_ints_equal(facts, a, b, holds, depth),
        Opcode::PtrEq => return learn_same_object(facts, a, b, holds),
        Opcode::IntLt => {
            learn_at_most(facts, small, large, slack, true, depth);
            let has_constant = facts.as_int(a).or(facts.as_int(b)).is_some();
            if has_constant && facts.has(Pass::Ranges) {
                return;
            }
        }
        Opcode::UintLt if facts.range(large).lo >= 0 => {
            narrow_within(facts, small, Range::between(0, i64::MAX), 0);
            learn_at_most(facts, small, large, slack, false, depth);
        }
        Opcode::UintLt if holds => narrow_within(facts, b, facts.range(b).without(0), depth),
        _ => {}
    }
    learn_outcome(facts, Expr::new(opcode, a, b), holds);
}

/// Notes `a <= b + slack`. A value has room for one bound, which `replace` overwrites.
fn learn_at_most(facts: &mut Facts, a: Val, b: Val, slack: i32, replace: bool, depth: u32) {
    let (left, right) = (facts.range(a), facts.range(b));
    let highest = Range::clamped((left.lo.into(), i128::from(right.hi) + i128::from(slack)));
    let lowest = Range::clamped((i128::from(left.lo) - i128::from(slack), right.hi.into()));
    narrow_within(facts, a, highest, depth);
    narrow_within(facts, b, lowest, depth);
    let is_variable = |value| facts.range(value).as_constant().is_none();
    if facts.has(Pass::Ranges)
        && is_variable(a)
        && is_variable(b)
        && (replace || prove::own_bound(facts, a).is_none())
    {
        facts.set_fact(a, Fact::Int(facts.range(a), Some(Bound { limit: b, slack })));
    }
}

/// Notes that an integer, or the tag of a dynamic value, lies in `range`.
pub fn narrow(facts: &mut Facts, value: Val, range: Range) {
    narrow_within(facts, value, range, DEPTH);
}

fn narrow_within(facts: &mut Facts, value: Val, range: Range, depth: u32) {
    let value = facts.resolve(value);
    let def = facts.def(value);
    if let Def::Expr(Expr { opcode: Opcode::TagOf, args: [whole, _], .. }) = def {
        return narrow_within(facts, whole, range, 0);
    }
    let old = facts.range(value);
    if old.within(range) {
        return;
    }
    // An empty meet means that this point is never reached, where any fact will do.
    let Some(new) = old.meet(range) else { return };
    let constant = match (new.as_constant(), facts.kind(value)) {
        (Some(constant), Kind::Int) => Some(Const::Int(constant)),
        (Some(tag), _) => {
            let found = facts.descrs().tags.get(tag as usize);
            found.filter(|tag| tag.payload.is_none()).map(|_| Const::Dyn(Tag(tag as u8), 0))
        }
        (None, Kind::Int) if !facts.has(Pass::Ranges) => return,
        (None, _) => None,
    };
    let fact = match constant {
        Some(constant) => Fact::Same(facts.constant(constant)),
        None => Fact::Int(new, prove::own_bound(facts, value)),
    };
    facts.set_fact(value, fact);
    if let (Def::Expr(expr), 1..) = (def, depth) {
        narrow_arguments(facts, expr, new, depth - 1);
    }
}

/// Carries the range of an expression's result back to its arguments.
fn narrow_arguments(facts: &mut Facts, expr: Expr, result: Range, depth: u32) {
    use Opcode::*;
    let [a, b] = expr.args;
    if let Some(outcome) = result.as_constant().map(|outcome| outcome != 0) {
        match (expr.opcode, expr.descr) {
            (IntIsTrue | IntIsZero, _) => {
                let (a, zero) = (facts.resolve(a), facts.int(0));
                learn_ints_equal(facts, a, zero, outcome == (expr.opcode == IntIsZero), depth);
            }
            (_, Descr::None) => learn_comparison(facts, expr, outcome, depth),
            _ => {}
        }
    }
    if !facts.has(Pass::Ranges) {
        return;
    }
    // Adding a constant can be undone even if it wraps, so only the others ask about overflow.
    let is_exact =
        |facts: &Facts| prove::known_outcome(facts, prove::overflow_of(expr)) == Some(false);
    let undo = |opcode, a, b, exact| match exact {
        true => Range::clamped(Range::exact_bounds(opcode, a, b)),
        false => Range::apply(opcode, a, b),
    };
    match expr.opcode {
        IntAdd => {
            let exact = is_exact(facts);
            narrow_within(facts, a, undo(IntSub, result, facts.range(b), exact), depth);
            narrow_within(facts, b, undo(IntSub, result, facts.range(a), exact), depth);
        }
        IntSub => {
            let exact = is_exact(facts);
            narrow_within(facts, a, undo(IntAdd, result, facts.range(b), exact), depth);
            narrow_within(facts, b, undo(IntSub, facts.range(a), result, exact), depth);
        }
        IntMul if prove::overflows(facts, expr) == Some(false) => {
            for (factor, other) in [(a, b), (b, a)] {
                if facts.range(other).lo > 0 {
                    let quotient = Range::apply(IntFloorDiv, result, facts.range(other));
                    narrow_within(facts, factor, quotient, depth);
                }
            }
        }
        IntNeg | IntInvert => {
            narrow_within(facts, a, Range::apply(expr.opcode, result, result), depth);
        }
        IntAnd | IntOr | IntXor => {
            for (operand, other) in [(a, b), (b, a)] {
                let other = facts.range(other);
                let bits = match expr.opcode {
                    IntAnd => Range::with_bits(result.zeros & other.ones, result.ones),
                    IntOr => Range::with_bits(result.zeros, result.ones & other.zeros),
                    _ => Range::apply(IntXor, result, other),
                };
                narrow_within(facts, operand, bits, depth);
            }
        }
        IntLshift | IntRshift | UintRshift => {
            let Some(count) = facts.as_int(b).map(|count| count & 63) else { return };
            let back = |bits| if expr.opcode == IntLshift { bits >> count } else { bits << count };
            narrow_within(facts, a, Range::with_bits(back(result.zeros), back(result.ones)), depth);
        }
        _ => {}
    }
}
/// Notes that a resolved reference is an object, and perhaps of which class.
pub fn learn_object(facts: &mut Facts, value: Val, class: Option<TypeId>) {
    let old = facts.ref_fact(value);
    let new = RefFact { nonnull: true, class: old.class.or(class), ..old };
    if new != old {
        facts.set_fact(value, Fact::Ref(new));
    }
}
/// Notes whether two resolved references are equal.
pub fn learn_same_object(facts: &mut Facts, a: Val, b: Val, same: bool) {
    let comparison = prove::ordered(facts, Expr::new(Opcode::PtrEq, a, b));
    let [a, b] = comparison.args;
    if facts.as_const(a).is_some() || facts.contents_of(a).or(facts.contents_of(b)).is_some() {
        return;
    }
    match (facts.as_const(b).map(Operand::Const), same) {
        (Some(Operand::NULL), false) => learn_object(facts, a, None),
        (Some(_), true) => {
            if let Some(class) = facts.ref_fact(a).class {
                learn_object(facts, b, Some(class));
            }
            facts.set_fact(a, Fact::Same(b));
        }
        _ => learn_outcome(facts, comparison, same),
    }
}
/// Notes the length of an array that was just made.
pub fn learn_length(facts: &mut Facts, array: Val, length: Val) {
    let value = facts.values_mut().expr(Expr::length_of(array), Kind::Int);
    facts.set_fact(value, Fact::Same(length));
    narrow(facts, length, Range::U32);
}

/// An access is within bounds, so the array is an object and at least so long.
pub fn learn_access(facts: &mut Facts, object: Val, index: Val) {
    learn_object(facts, object, None);
    if let Some(index @ 0..0xffff_ffff) = facts.as_int(index) {
        let length = facts.values_mut().expr(Expr::length_of(object), Kind::Int);
        narrow(facts, length, Range::between(index + 1, Range::U32.hi));
    }
}
