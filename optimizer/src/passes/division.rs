//! `division`: replaces divisions and remainders by multiplications, shifts and masks.
//!
//! Invariant: for `0 <= x < 2^n` and `2^(l-1) < d <= 2^l`, the quotient `x / d` is the product of
//! `x` and `2^(n+l) / d + 1`, shifted right by `n + l` (Granlund and Montgomery's method).

use moonwake_ir::Opcode::*;

use crate::Pass;
use crate::engine::Optimizer;
use crate::values::{Expr, Val};

impl Optimizer<'_> {
    pub fn divide(&mut self, expr: Expr) -> Option<Val> {
        if !matches!(expr.opcode, IntFloorDiv | IntFloorMod | UintDiv) || !self.has(Pass::Division)
        {
            return None;
        }
        let [x, divisor] = expr.args;
        let (dividends, divisors) = (self.range(x), self.range(divisor));
        let (is_natural, constant) = (dividends.lo >= 0, self.values.as_int(divisor));
        if divisors.lo <= 0 || !is_natural && constant.is_none() {
            return None;
        }
        if let Some(d) = constant.filter(|d| d.count_ones() == 1) {
            self.credit(Pass::Division, "power of two");
            return Some(match expr.opcode {
                IntFloorMod => self.compute_with(IntAnd, x, d - 1),
                IntFloorDiv => self.compute_with(IntRshift, x, d.ilog2().into()),
                _ => self.compute_with(UintRshift, x, d.ilog2().into()),
            });
        }
        if expr.opcode == IntFloorMod && is_natural && dividends.hi < divisors.lo {
            self.credit(Pass::Division, "dividend is below the divisor");
            return Some(x);
        }
        if expr.opcode == UintDiv && !(is_natural && constant.is_some()) {
            return None;
        }
        let rule = if constant.is_some() { "constant divisor" } else { "no negative operand" };
        self.credit(Pass::Division, rule);
        let quotient = match constant {
            None => self.compute(UintDiv, x, divisor),
            Some(d) if is_natural => self.natural_quotient(x, dividends.hi, d),
            Some(d) => {
                // Rounding down commutes with inverting all bits, which makes `x` non-negative.
                let sign = self.compute_with(IntRshift, x, 63);
                let natural = self.compute(IntXor, x, sign);
                let quotient = self.natural_quotient(natural, dividends.hi.max(!dividends.lo), d);
                self.compute(IntXor, quotient, sign)
            }
        };
        if expr.opcode != IntFloorMod {
            return Some(quotient);
        }
        let multiple = self.compute(IntMul, quotient, divisor);
        Some(self.compute(IntSub, x, multiple))
    }

    /// `x / divisor`, for `0 <= x <= most` and a divisor above 2 that is no power of two.
    fn natural_quotient(&mut self, x: Val, most: i64, divisor: i64) -> Val {
        let log = divisor.ilog2() + 1;
        let multiplier = |bits: u32| ((1u128 << (bits + log)) / divisor as u128 + 1) as i64;
        if most < 1 << 31 && log <= 31 {
            let product = self.compute_with(IntMul, x, multiplier(31));
            return self.compute_with(UintRshift, product, (31 + log).into());
        }
        // A dividend with `log` bits to spare needs no shift after the multiplication.
        let bits = if most >> (64 - log) == 0 { 64 - log } else { 63 };
        let high = self.compute_with(UintMulHigh, x, multiplier(bits));
        match bits + log - 64 {
            0 => high,
            count => self.compute_with(UintRshift, high, count.into()),
        }
    }
}
