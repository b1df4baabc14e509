//! `algebra`: identities of wrapping integers, and the few that floats have.
//!
//! Invariant: a rule holds for all arguments, with NaN, infinities and -0.0, and never needs more
//! operations than it replaces. Constants stand on the right, and `x - c` becomes `x + -c`.

use moonwake_ir::{Const, Opcode, Opcode::*};

use crate::Pass;
use crate::engine::Optimizer;
use crate::range::Range;
use crate::values::{Expr, Val};

/// How many rules may be applied inside one another.
const MAX_NESTING: u32 = 12;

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

type Rule = Option<(&'static str, Replacement)>;

impl Optimizer<'_> {
    pub fn simplify(&mut self, expr: Expr) -> Option<Val> {
        if !self.has(Pass::Algebra) || self.nesting == MAX_NESTING {
            return None;
        }
        let [a, b] = expr.args;
        let (rule, replacement) = match expr.opcode {
            IntAdd => self.sum(a, b),
            IntSub => self.difference(a, b),
            IntMul => self.product(a, b),
            IntAnd => self.conjunction(a, b),
            IntOr | IntXor => self.disjunction(expr.opcode, a, b),
            IntLshift | IntRshift | UintRshift => self.shift(expr.opcode, a, b),
            IntEq | IntNe => self.equality(expr.opcode, a, b),
            IntNeg | IntInvert | IntIsTrue | IntIsZero => self.unary(expr.opcode, a),
            IntMin | IntMax => {
                let ordered = self.compare(Expr::new(IntLe, a, b))?;
                Some(("known order", Value(if ordered == (expr.opcode == IntMin) { a } else { b })))
            }
            opcode => self.float(opcode, a, b),
        }?;
        self.credit(Pass::Algebra, rule);
        self.nesting += 1;
        let value = match replacement {
            Value(value) => value,
            Int(constant) => self.values.int(constant),
            Unary(opcode, a) => self.compute(opcode, a, Val::NONE),
            Binary(opcode, a, b) => self.compute(opcode, a, b),
            With(opcode, a, b) => self.compute_with(opcode, a, b),
            Minus(constant, b) => {
                let a = self.values.int(constant);
                self.compute(IntSub, a, b)
            }
            TimesFloat(a, factor) => {
                let b = self.values.constant(Const::Float(factor.to_bits()));
                self.compute(FloatMul, a, b)
            }
        };
        self.nesting -= 1;
        Some(value)
    }

    /// The other argument of `whole`, if the commutative `opcode` computes it from `part`.
    fn other_argument(&self, opcode: Opcode, whole: Val, part: Val) -> Option<Val> {
        let [x, y] = self.values.args_of(opcode, whole)?;
        if x == part { Some(y) } else { (y == part).then_some(x) }
    }

    /// The constant and the value of `c - x` or `-x`.
    fn subtracted(&self, value: Val) -> Option<(i64, Val)> {
        match self.values.as_expr(value)? {
            Expr { opcode: IntNeg, args: [x, _], .. } => Some((0, x)),
            Expr { opcode: IntSub, args: [c, x], .. } => Some((self.values.as_int(c)?, x)),
            _ => None,
        }
    }

    /// Two masks of one value, combined by `opcode`.
    fn merged_masks(&self, opcode: Opcode, a: Val, b: Val) -> Rule {
        let (x, left) = self.values.with_constant(IntAnd, a)?;
        let (y, right) = self.values.with_constant(IntAnd, b)?;
        let mask = if opcode == IntXor { left ^ right } else { left | right };
        (x == y && (opcode != IntAdd || left & right == 0))
            .then_some(("masks of one value", With(IntAnd, x, mask)))
    }

    fn sum(&self, a: Val, b: Val) -> Rule {
        if let Some(c) = self.values.as_int(b) {
            return if c == 0 {
                Some(("x + 0", Value(a)))
            } else if let Some((x, d)) = self.values.with_constant(IntAdd, a) {
                Some(("(x + c) + d", With(IntAdd, x, c.wrapping_add(d))))
            } else {
                self.subtracted(a).map(|(d, x)| ("(c - x) + d", Minus(c.wrapping_add(d), x)))
            };
        }
        for (a, b) in [(a, b), (b, a)] {
            if let Some([x, _]) = self.values.args_of(IntSub, a).filter(|args| args[1] == b) {
                return Some(("(x - y) + y", Value(x)));
            }
            if let Some([y, _]) = self.values.args_of(IntNeg, b) {
                return Some(("x + -y", Binary(IntSub, a, y)));
            }
        }
        self.merged_masks(IntAdd, a, b)
    }

    fn difference(&self, a: Val, b: Val) -> Rule {
        let ((x, c), (y, d)) = (self.values.offset(a), self.values.offset(b));
        let left = self.values.as_int(a);
        Some(if let Some(c) = self.values.as_int(b) {
            ("x - c", With(IntAdd, a, c.wrapping_neg()))
        } else if x == y {
            ("(x + c) - (x + d)", Int(c.wrapping_sub(d)))
        } else if left == Some(0) {
            ("0 - x", Unary(IntNeg, b))
        } else if let Some(c) = left.filter(|_| d != 0) {
            ("c - (x + d)", Minus(c.wrapping_sub(d), y))
        } else if let Some(x) = self.other_argument(IntAdd, a, b) {
            ("(x + y) - y", Value(x))
        } else if let Some(y) = self.other_argument(IntAdd, b, a) {
            ("x - (x + y)", Unary(IntNeg, y))
        } else if let Some([_, y]) = self.values.args_of(IntSub, b).filter(|args| args[0] == a) {
            ("x - (x - y)", Value(y))
        } else {
            ("x - -y", Binary(IntAdd, a, self.values.args_of(IntNeg, b)?[0]))
        })
    }

    fn product(&self, a: Val, b: Val) -> Rule {
        let c = self.values.as_int(b)?;
        let scaled = self.values.with_constant(IntMul, a).or_else(|| {
            self.values.with_constant(IntLshift, a).map(|(x, count)| (x, 1 << (count & 63)))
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
    fn bitwise_sides(&self, value: Val) -> Option<[Val; 2]> {
        let Expr { opcode, args: [x, y], .. } = self.values.as_expr(value)?;
        let carries_nothing = || opcode == IntAdd && self.range(x).shares_no_bit(self.range(y));
        (matches!(opcode, IntOr | IntXor) || carries_nothing()).then_some([x, y])
    }

    fn conjunction(&self, a: Val, b: Val) -> Rule {
        for (a, b) in [(a, b), (b, a)] {
            let (kept, mask) = (self.range(a), self.range(b));
            if a == b || kept.zeros | mask.ones == u64::MAX {
                return Some(("mask changes nothing", Value(a)));
            }
            if self.other_argument(IntOr, b, a).or(self.other_argument(IntAnd, a, b)).is_some() {
                return Some(("absorption", Value(a)));
            }
        }
        let c = self.values.as_int(b)?;
        if let Some((x, d)) = self.values.with_constant(IntAnd, a) {
            return Some(("(x & c) & d", With(IntAnd, x, c & d)));
        }
        let [x, y] = self.bitwise_sides(a)?;
        let is_masked_out = |side| self.range(side).shares_no_bit(Range::constant(c));
        let kept = if is_masked_out(x) { y } else { is_masked_out(y).then_some(x)? };
        Some(("one side is masked out", With(IntAnd, kept, c)))
    }

    fn disjunction(&self, opcode: Opcode, a: Val, b: Val) -> Rule {
        if a == b {
            return Some(if opcode == IntOr { ("x | x", Value(a)) } else { ("x ^ x", Int(0)) });
        }
        for (a, b) in [(a, b), (b, a)] {
            let inner = self.other_argument(opcode, a, b);
            if opcode == IntXor {
                if let Some(x) = inner {
                    return Some(("(x ^ y) ^ y", Value(x)));
                }
            } else if self.range(a).ones | self.range(b).zeros == u64::MAX {
                return Some(("sets no new bit", Value(a)));
            } else if inner.or(self.other_argument(IntAnd, b, a)).is_some() {
                return Some(("absorption", Value(a)));
            }
        }
        match (self.values.as_int(b), self.values.with_constant(opcode, a), opcode) {
            (Some(0), ..) => Some(("x ^ 0", Value(a))),
            (Some(c), Some((x, d)), IntOr) => Some(("(x | c) | d", With(IntOr, x, c | d))),
            (Some(c), Some((x, d)), _) => Some(("(x ^ c) ^ d", With(IntXor, x, c ^ d))),
            (Some(-1), _, IntXor) => Some(("x ^ -1", Unary(IntInvert, a))),
            _ if self.range(a).shares_no_bit(self.range(b)) => {
                Some(("no common bit", Binary(IntAdd, a, b)))
            }
            _ => self.merged_masks(opcode, a, b),
        }
    }

    fn shift(&self, opcode: Opcode, a: Val, b: Val) -> Rule {
        if let Some((count, _)) = self.values.with_constant(IntAnd, b).filter(|m| m.1 & 63 == 63) {
            return Some(("shifts mask their count", Binary(opcode, a, count)));
        }
        let count = self.values.as_int(b)? & 63;
        let shifted = |opcode, value| {
            self.values.with_constant(opcode, value).map(|(x, count)| (x, count & 63))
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
            let (inner, mask) = self.values.with_constant(IntAnd, a).unwrap_or((a, -1));
            let (x, first) = shifted(IntRshift, inner).or(shifted(UintRshift, inner))?;
            return (first == count).then_some(("(x >> c) << c", With(IntAnd, x, mask << count)));
        }
        let (x, _) = shifted(IntLshift, a).filter(|&(_, first)| first == count)?;
        if opcode == UintRshift {
            return Some(("(x << c) >> c", With(IntAnd, x, (u64::MAX >> count) as i64)));
        }
        let survives = Range::between(i64::MIN >> count, i64::MAX >> count);
        self.range(x).within(survives).then_some(("(x << c) >> c", Value(x)))
    }

    fn equality(&self, opcode: Opcode, a: Val, b: Val) -> Rule {
        for (a, b) in [(a, b), (b, a)] {
            if let Some(y) = self.other_argument(IntAdd, a, b) {
                return Some(("x + y == x", With(opcode, y, 0)));
            }
        }
        let c = self.values.as_int(b)?;
        if self.range(a).within(Range::BOOL) && (c == 0 || c == 1) {
            let keeps = (c == 1) == (opcode == IntEq);
            return Some(("test of a boolean", if keeps { Value(a) } else { Unary(IntIsZero, a) }));
        }
        let Expr { opcode: inner, args: [x, y], .. } = self.values.as_expr(a)?;
        Some(match (inner, self.values.as_int(y)) {
            (IntAdd, Some(d)) => ("x + c == d", With(opcode, x, c.wrapping_sub(d))),
            (IntXor, Some(d)) => ("x ^ c == d", With(opcode, x, c ^ d)),
            (IntSub | IntXor, _) if c == 0 => ("x - y == 0", Binary(opcode, x, y)),
            (IntNeg, _) => ("-x == c", With(opcode, x, c.wrapping_neg())),
            // Stepping away from a reserved value never lands on it.
            (IntSub, _) if self.values.with_constant(IntEq, y) == Some((x, c)) => {
                ("x - (x == c) == c", Int((opcode == IntNe).into()))
            }
            _ => return None,
        })
    }

    fn unary(&self, opcode: Opcode, a: Val) -> Rule {
        if opcode == IntIsTrue && self.range(a).within(Range::BOOL) {
            return Some(("test of a boolean", Value(a)));
        }
        let Expr { opcode: inner, args: [x, y], .. } = self.values.as_expr(a)?;
        Some(match (opcode, inner) {
            (IntNeg, IntNeg) | (IntInvert, IntInvert) => ("undoes itself", Value(x)),
            (IntNeg, IntSub) => ("-(x - y)", Binary(IntSub, y, x)),
            (IntIsZero | IntIsTrue, IntAdd) => {
                let test = if opcode == IntIsZero { IntEq } else { IntNe };
                ("x + c == 0", With(test, x, self.values.as_int(y)?.wrapping_neg()))
            }
            (IntIsZero, IntIsZero) => ("negated comparison", Unary(IntIsTrue, x)),
            (IntIsZero, IntIsTrue) => ("negated comparison", Unary(IntIsZero, x)),
            (IntIsZero, _) => ("negated comparison", Binary(negation(inner)?, x, y)),
            _ => return None,
        })
    }

    /// The integer that a float equals exactly, if it is the conversion of one.
    fn exact_integer(&self, value: Val) -> Option<Val> {
        let [integer, _] = self.values.args_of(CastIntToFloat, value)?;
        self.range(integer).within(Range::between(-1 << 53, 1 << 53)).then_some(integer)
    }

    fn float(&self, opcode: Opcode, a: Val, b: Val) -> Rule {
        let inner = self.values.as_expr(a).map(|expr| (expr.opcode, expr.args[0]));
        if let Some(Const::Float(bits)) = self.values.as_const(b) {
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
            (CastFloatToInt, _) => ("exact conversion", Value(self.exact_integer(a)?)),
            (FloatEq | FloatNe, (CastIntToFloat, _)) if a == b => {
                ("an integer is not NaN", Int((opcode == FloatEq).into()))
            }
            _ => {
                let on_integers = integer_comparison(opcode)?;
                let (x, y) = (self.exact_integer(a)?, self.exact_integer(b)?);
                ("exact conversion", Binary(on_integers, x, y))
            }
        })
    }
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
