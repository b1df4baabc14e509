//! `algebra`: identities of wrapping integers, and the few that floats have.
//!
//! Invariant: a rule holds for all arguments, with NaNs of either sign, infinities and -0.0, and
//! never needs more operations than it replaces. Constants stand on the right, and `x - c` becomes
//! `x + -c`.

use moonwake_ir::Const;
use moonwake_ir::Opcode::{self, *};

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::{Expr, Facts, Range, Val, prove};
use crate::rules::{compute, compute_with};

/// What a rule puts in an expression's place.
#[derive(Clone, Copy)]
enum Replacement {
    Value(Val),
    Int(i64),
    Unary(Opcode, Val),
    Binary(Opcode, Val, Val),
    /// An operation with a constant on the right.
    With(Opcode, Val, i64),
    /// A constant minus a value.
    Minus(i64, Val),
    TimesFloat(Val, f64),
}
use Replacement::*;

/// The name of an identity that applies, and its other side.
type Identity = Option<(&'static str, Replacement)>;

pub fn simplify(facts: &mut Facts, out: &mut Emitter, expr: &Expr) -> Option<Val> {
    let (name, replacement) = find_identity(facts, *expr)?;
    out.nested(|out| {
        out.note_rule(Pass::Algebra, name);
        Some(replace(facts, out, replacement))
    })
}

fn find_identity(facts: &Facts, expr: Expr) -> Identity {
    let [a, b] = expr.args;
    match expr.opcode {
        IntAdd => add(facts, a, b),
        IntSub => sub(facts, a, b),
        IntMul => mul(facts, a, b),
        IntAnd => and(facts, a, b),
        IntOr | IntXor => or_and_xor(facts, expr.opcode, a, b),
        IntLshift | IntRshift | UintRshift => shift(facts, expr.opcode, a, b),
        IntEq | IntNe => equality(facts, expr.opcode, a, b),
        IntNeg | IntInvert | IntIsTrue | IntIsZero => unary(facts, expr.opcode, a),
        IntMin | IntMax => {
            // Either will do where they are equal.
            let at_most = |a, b| prove::compare(facts, Expr::new(IntLe, a, b));
            let ordered = at_most(a, b).or_else(|| Some(!at_most(b, a)?))?;
            Some(("known order", Value(if ordered == (expr.opcode == IntMin) { a } else { b })))
        }
        opcode => float(facts, opcode, a, b),
    }
}

fn replace(facts: &mut Facts, out: &mut Emitter, replacement: Replacement) -> Val {
    match replacement {
        Value(value) => value,
        Int(constant) => facts.int(constant),
        Unary(opcode, a) => compute(facts, out, opcode, a, Val::NONE),
        Binary(opcode, a, b) => compute(facts, out, opcode, a, b),
        With(opcode, a, b) => compute_with(facts, out, opcode, a, b),
        Minus(constant, b) => {
            let a = facts.int(constant);
            compute(facts, out, IntSub, a, b)
        }
        TimesFloat(a, factor) => {
            let b = facts.constant(Const::Float(factor.to_bits()));
            compute(facts, out, FloatMul, a, b)
        }
    }
}

/// The other argument of `whole`, if the commutative `opcode` computes it from `part`.
fn other_argument(facts: &Facts, opcode: Opcode, whole: Val, part: Val) -> Option<Val> {
    let [x, y] = facts.values().args_of(opcode, whole)?;
    if x == part { Some(y) } else { (y == part).then_some(x) }
}

/// The constant and the value of `c - x` or `-x`.
fn subtracted(facts: &Facts, value: Val) -> Option<(i64, Val)> {
    match facts.values().as_expr(value)? {
        Expr { opcode: IntNeg, args: [x, _], .. } => Some((0, x)),
        Expr { opcode: IntSub, args: [c, x], .. } => Some((facts.as_int(c)?, x)),
        _ => None,
    }
}

/// Two masks of one value, combined by `opcode`.
fn merged_masks(facts: &Facts, opcode: Opcode, a: Val, b: Val) -> Identity {
    let (x, left) = facts.values().with_constant(IntAnd, a)?;
    let (y, right) = facts.values().with_constant(IntAnd, b)?;
    let mask = if opcode == IntXor { left ^ right } else { left | right };
    (x == y && (opcode != IntAdd || left & right == 0))
        .then_some(("masks of one value", With(IntAnd, x, mask)))
}

fn add(facts: &Facts, a: Val, b: Val) -> Identity {
    if let Some(c) = facts.as_int(b) {
        return if c == 0 {
            Some(("x + 0", Value(a)))
        } else if let Some((x, d)) = facts.values().with_constant(IntAdd, a) {
            Some(("(x + c) + d", With(IntAdd, x, c.wrapping_add(d))))
        } else {
            subtracted(facts, a).map(|(d, x)| ("(c - x) + d", Minus(c.wrapping_add(d), x)))
        };
    }
    for (a, b) in [(a, b), (b, a)] {
        if let Some([x, _]) = facts.values().args_of(IntSub, a).filter(|args| args[1] == b) {
            return Some(("(x - y) + y", Value(x)));
        }
        if let Some([y, _]) = facts.values().args_of(IntNeg, b) {
            return Some(("x + -y", Binary(IntSub, a, y)));
        }
    }
    merged_masks(facts, IntAdd, a, b)
}

fn sub(facts: &Facts, a: Val, b: Val) -> Identity {
    let ((x, c), (y, d)) = (facts.values().offset(a), facts.values().offset(b));
    let left = facts.as_int(a);
    Some(if let Some(c) = facts.as_int(b) {
        ("x - c", With(IntAdd, a, c.wrapping_neg()))
    } else if x == y {
        ("(x + c) - (x + d)", Int(c.wrapping_sub(d)))
    } else if left == Some(0) {
        ("0 - x", Unary(IntNeg, b))
    } else if let Some(c) = left.filter(|_| d != 0) {
        ("c - (x + d)", Minus(c.wrapping_sub(d), y))
    } else if let Some(x) = other_argument(facts, IntAdd, a, b) {
        ("(x + y) - y", Value(x))
    } else if let Some(y) = other_argument(facts, IntAdd, b, a) {
        ("x - (x + y)", Unary(IntNeg, y))
    } else if let Some([_, y]) = facts.values().args_of(IntSub, b).filter(|args| args[0] == a) {
        ("x - (x - y)", Value(y))
    } else {
        ("x - -y", Binary(IntAdd, a, facts.values().args_of(IntNeg, b)?[0]))
    })
}

fn mul(facts: &Facts, a: Val, b: Val) -> Identity {
    let c = facts.as_int(b)?;
    let scaled = facts.values().with_constant(IntMul, a).or_else(|| {
        facts.values().with_constant(IntLshift, a).map(|(x, count)| (x, 1 << (count & 63)))
    });
    Some(match (c, scaled) {
        (0, _) => ("x * 0", Int(0)),
        (1, _) => ("x * 1", Value(a)),
        (_, Some((x, d))) => ("(x * c) * d", With(IntMul, x, c.wrapping_mul(d))),
        (-1, _) => ("x * -1", Unary(IntNeg, a)),
        _ if c.count_ones() == 1 => ("x * 2^k", With(IntLshift, a, c.trailing_zeros().into())),
        _ => return None,
    })
}

/// The two sides of `|`, of `^`, or of a `+` that carries nothing.
fn bitwise_sides(facts: &Facts, value: Val) -> Option<[Val; 2]> {
    let Expr { opcode, args: [x, y], .. } = facts.values().as_expr(value)?;
    let carries_nothing = || opcode == IntAdd && facts.range(x).shares_no_bit(facts.range(y));
    (matches!(opcode, IntOr | IntXor) || carries_nothing()).then_some([x, y])
}

fn and(facts: &Facts, a: Val, b: Val) -> Identity {
    for (a, b) in [(a, b), (b, a)] {
        let (kept, mask) = (facts.range(a), facts.range(b));
        if a == b || kept.zeros | mask.ones == u64::MAX {
            return Some(("mask changes nothing", Value(a)));
        }
        if other_argument(facts, IntOr, b, a).or(other_argument(facts, IntAnd, a, b)).is_some() {
            return Some(("absorption", Value(a)));
        }
    }
    let c = facts.as_int(b)?;
    if let Some((x, d)) = facts.values().with_constant(IntAnd, a) {
        return Some(("(x & c) & d", With(IntAnd, x, c & d)));
    }
    let [x, y] = bitwise_sides(facts, a)?;
    let is_masked_out = |side| facts.range(side).shares_no_bit(Range::constant(c));
    let kept = if is_masked_out(x) { y } else { is_masked_out(y).then_some(x)? };
    Some(("one side is masked out", With(IntAnd, kept, c)))
}

fn or_and_xor(facts: &Facts, opcode: Opcode, a: Val, b: Val) -> Identity {
    if a == b {
        return Some(if opcode == IntOr { ("x | x", Value(a)) } else { ("x ^ x", Int(0)) });
    }
    for (a, b) in [(a, b), (b, a)] {
        let inner = other_argument(facts, opcode, a, b);
        if opcode == IntXor {
            if let Some(x) = inner {
                return Some(("(x ^ y) ^ y", Value(x)));
            }
        } else if facts.range(a).ones | facts.range(b).zeros == u64::MAX {
            return Some(("sets no new bit", Value(a)));
        } else if inner.or(other_argument(facts, IntAnd, b, a)).is_some() {
            return Some(("absorption", Value(a)));
        }
    }
    match (facts.as_int(b), facts.values().with_constant(opcode, a), opcode) {
        (Some(0), ..) => Some(("x ^ 0", Value(a))),
        (Some(c), Some((x, d)), IntOr) => Some(("(x | c) | d", With(IntOr, x, c | d))),
        (Some(c), Some((x, d)), _) => Some(("(x ^ c) ^ d", With(IntXor, x, c ^ d))),
        (Some(-1), _, IntXor) => Some(("x ^ -1", Unary(IntInvert, a))),
        _ if facts.range(a).shares_no_bit(facts.range(b)) => {
            Some(("no common bit", Binary(IntAdd, a, b)))
        }
        _ => merged_masks(facts, opcode, a, b),
    }
}

fn shift(facts: &Facts, opcode: Opcode, a: Val, b: Val) -> Identity {
    if let Some((count, _)) = facts.values().with_constant(IntAnd, b).filter(|m| m.1 & 63 == 63) {
        return Some(("shifts mask their count", Binary(opcode, a, count)));
    }
    let count = facts.as_int(b)? & 63;
    let shifted = |opcode, value| {
        facts.values().with_constant(opcode, value).map(|(x, count)| (x, count & 63))
    };
    if count == 0 {
        return Some(("shift by 0", Value(a)));
    }
    if let Some((x, first)) = shifted(opcode, a) {
        let total = first + count;
        let vanishes = total > 63 && opcode != IntRshift;
        return Some((
            "two shifts",
            if vanishes { Int(0) } else { With(opcode, x, total.min(63)) },
        ));
    }
    if opcode == IntLshift {
        let (inner, mask) = facts.values().with_constant(IntAnd, a).unwrap_or((a, -1));
        let (x, first) = shifted(IntRshift, inner).or(shifted(UintRshift, inner))?;
        return (first == count).then_some(("(x >> c) << c", With(IntAnd, x, mask << count)));
    }
    let (x, _) = shifted(IntLshift, a).filter(|&(_, first)| first == count)?;
    if opcode == UintRshift {
        return Some(("(x << c) >> c", With(IntAnd, x, (u64::MAX >> count) as i64)));
    }
    let survives = Range::between(i64::MIN >> count, i64::MAX >> count);
    facts.range(x).within(survives).then_some(("(x << c) >> c", Value(x)))
}

fn equality(facts: &Facts, opcode: Opcode, a: Val, b: Val) -> Identity {
    for (a, b) in [(a, b), (b, a)] {
        if let Some(y) = other_argument(facts, IntAdd, a, b) {
            return Some(("x + y == x", With(opcode, y, 0)));
        }
    }
    let c = facts.as_int(b)?;
    if facts.range(a).within(Range::BOOL) && (c == 0 || c == 1) {
        let keeps = (c == 1) == (opcode == IntEq);
        return Some(("test of a boolean", if keeps { Value(a) } else { Unary(IntIsZero, a) }));
    }
    let Expr { opcode: inner, args: [x, y], .. } = facts.values().as_expr(a)?;
    Some(match (inner, facts.as_int(y)) {
        (IntAdd, Some(d)) => ("x + c == d", With(opcode, x, c.wrapping_sub(d))),
        (IntXor, Some(d)) => ("x ^ c == d", With(opcode, x, c ^ d)),
        (IntSub | IntXor, _) if c == 0 => ("x - y == 0", Binary(opcode, x, y)),
        (IntNeg, _) => ("-x == c", With(opcode, x, c.wrapping_neg())),
        // Stepping away from a reserved value never lands on it.
        (IntSub, _) if facts.values().with_constant(IntEq, y) == Some((x, c)) => {
            ("x - (x == c) == c", Int((opcode == IntNe).into()))
        }
        _ => return None,
    })
}

fn unary(facts: &Facts, opcode: Opcode, a: Val) -> Identity {
    if opcode == IntIsTrue && facts.range(a).within(Range::BOOL) {
        return Some(("test of a boolean", Value(a)));
    }
    let Expr { opcode: inner, args: [x, y], .. } = facts.values().as_expr(a)?;
    Some(match (opcode, inner) {
        (IntNeg, IntNeg) | (IntInvert, IntInvert) => ("undoes itself", Value(x)),
        (IntNeg, IntSub) => ("-(x - y)", Binary(IntSub, y, x)),
        (IntIsZero | IntIsTrue, IntAdd) => {
            let test = if opcode == IntIsZero { IntEq } else { IntNe };
            ("x + c == 0", With(test, x, facts.as_int(y)?.wrapping_neg()))
        }
        (IntIsZero, IntIsZero) => ("negated comparison", Unary(IntIsTrue, x)),
        (IntIsZero, IntIsTrue) => ("negated comparison", Unary(IntIsZero, x)),
        (IntIsZero, _) => ("negated comparison", Binary(negation(inner)?, x, y)),
        _ => return None,
    })
}

/// The integer that a float equals exactly, if it is the conversion of one.
fn exact_integer(facts: &Facts, value: Val) -> Option<Val> {
    let [integer, _] = facts.values().args_of(CastIntToFloat, value)?;
    facts.range(integer).within(Range::between(-1 << 53, 1 << 53)).then_some(integer)
}

fn float(facts: &Facts, opcode: Opcode, a: Val, b: Val) -> Identity {
    let inner = facts.values().as_expr(a).map(|expr| (expr.opcode, expr.args[0]));
    if let Some(Const::Float(bits)) = facts.as_const(b) {
        let c = f64::from_bits(bits);
        let is_power_of_two = bits << 12 == 0 && c.is_normal() && c.recip().is_normal();
        return Some(match opcode {
            FloatMul | FloatTrueDiv if c == 1.0 => ("x * 1.0", Value(a)),
            FloatMul if c == 2.0 => ("x * 2.0", Binary(FloatAdd, a, a)),
            FloatTrueDiv if is_power_of_two => ("x / 2^k", TimesFloat(a, c.recip())),
            FloatSub if bits == 0 => ("x - 0.0", Value(a)),
            FloatAdd if bits == 1 << 63 => ("x + -0.0", Value(a)),
            _ => return None,
        });
    }
    Some(match (opcode, inner?) {
        (FloatNeg, (FloatNeg, x)) => ("undoes itself", Value(x)),
        (FloatAbs, (FloatNeg | FloatAbs, x)) => ("sign is dropped", Unary(FloatAbs, x)),
        (FloatFloor | FloatCeil, (FloatFloor | FloatCeil | CastIntToFloat, _)) => {
            ("already whole", Value(a))
        }
        (CastFloatToInt, _) => ("exact conversion", Value(exact_integer(facts, a)?)),
        (FloatEq | FloatNe, (CastIntToFloat, _)) if a == b => {
            ("an integer is not NaN", Int((opcode == FloatEq).into()))
        }
        _ => {
            let on_integers = integer_comparison(opcode)?;
            let (x, y) = (exact_integer(facts, a)?, exact_integer(facts, b)?);
            ("exact conversion", Binary(on_integers, x, y))
        }
    })
}

/// The comparison with the opposite outcome. Ordered comparisons of floats have none.
fn negation(opcode: Opcode) -> Option<Opcode> {
    let pairs = [
        (IntLt, IntGe),
        (IntLe, IntGt),
        (IntEq, IntNe),
        (UintLt, UintGe),
        (UintLe, UintGt),
        (PtrEq, PtrNe),
        (FloatEq, FloatNe),
    ];
    pairs.iter().find_map(|&(a, b)| if opcode == a { Some(b) } else { (opcode == b).then_some(a) })
}

fn integer_comparison(opcode: Opcode) -> Option<Opcode> {
    Some(match opcode {
        FloatLt => IntLt,
        FloatLe => IntLe,
        FloatEq => IntEq,
        FloatNe => IntNe,
        FloatGt => IntGt,
        FloatGe => IntGe,
        _ => return None,
    })
}
