//! `division`: replaces divisions and remainders by multiplications, shifts and masks.
//!
//! Invariant: for `0 <= x < 2^n` and `2^(l-1) < d <= 2^l`, the quotient `x / d` is the product of
//! `x` and `2^(n+l) / d + 1`, shifted right by `n + l` (Granlund and Montgomery's method). If
//! `n + l <= 64`, the low word of the product of `x` and `2^64 / d + 1` is the quotient's fraction,
//! and `d` times that is the remainder (Lemire, Kaser and Kurz's).

use moonwake_ir::Opcode::*;

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::{Expr, Facts, Val};
use crate::rules::{compute, compute_with};

pub fn divide(facts: &mut Facts, out: &mut Emitter, expr: &Expr) -> Option<Val> {
    if !matches!(expr.opcode, IntFloorDiv | IntFloorMod | UintDiv) {
        return None;
    }
    let [x, divisor] = expr.args;
    let (dividends, divisors) = (facts.range(x), facts.range(divisor));
    let (is_natural, constant) = (dividends.lo >= 0, facts.as_int(divisor));
    if divisors.lo <= 0 || !is_natural && constant.is_none() {
        return None;
    }
    if let Some(d) = constant.filter(|d| d.count_ones() == 1) {
        out.note_rule(Pass::Division, "power of two");
        return Some(match expr.opcode {
            IntFloorMod => compute_with(facts, out, IntAnd, x, d - 1),
            IntFloorDiv => compute_with(facts, out, IntRshift, x, d.ilog2().into()),
            _ => compute_with(facts, out, UintRshift, x, d.ilog2().into()),
        });
    }
    if expr.opcode == IntFloorMod && is_natural && dividends.hi < divisors.lo {
        out.note_rule(Pass::Division, "dividend is below the divisor");
        return Some(x);
    }
    if let Some(d) = constant.filter(|d| expr.opcode == IntFloorMod && dividends.hi / 2 < *d)
        && is_natural
    {
        out.note_rule(Pass::Division, "dividend is below twice the divisor");
        let less = compute_with(facts, out, IntSub, x, d);
        let sign = compute_with(facts, out, IntRshift, less, 63);
        let excess = compute_with(facts, out, IntAnd, sign, d);
        return Some(compute(facts, out, IntAdd, less, excess));
    }
    if let Some(d) = constant.filter(|d| dividends.hi >> (63 - d.ilog2()) == 0)
        && expr.opcode == IntFloorMod
        && is_natural
    {
        out.note_rule(Pass::Division, "remainder from the quotient's fraction");
        let fraction = compute_with(facts, out, IntMul, x, (u64::MAX / d as u64 + 1) as i64);
        return Some(compute_with(facts, out, UintMulHigh, fraction, d));
    }
    if expr.opcode == UintDiv && !(is_natural && constant.is_some()) {
        return None;
    }
    let rule = if constant.is_some() { "constant divisor" } else { "no negative operand" };
    out.note_rule(Pass::Division, rule);
    let quotient = match constant {
        None => compute(facts, out, UintDiv, x, divisor),
        Some(d) if is_natural => natural_quotient(facts, out, x, dividends.hi, d),
        Some(d) => {
            // Rounding down commutes with inverting all bits, which makes `x` non-negative.
            let sign = compute_with(facts, out, IntRshift, x, 63);
            let natural = compute(facts, out, IntXor, x, sign);
            let quotient =
                natural_quotient(facts, out, natural, dividends.hi.max(!dividends.lo), d);
            compute(facts, out, IntXor, quotient, sign)
        }
    };
    if expr.opcode != IntFloorMod {
        return Some(quotient);
    }
    let multiple = compute(facts, out, IntMul, quotient, divisor);
    Some(compute(facts, out, IntSub, x, multiple))
}

/// `x / divisor`, for `0 <= x <= most` and a divisor above 2 that is no power of two.
fn natural_quotient(facts: &mut Facts, out: &mut Emitter, x: Val, most: i64, divisor: i64) -> Val {
    let log = divisor.ilog2() + 1;
    let multiplier = |bits: u32| ((1u128 << (bits + log)) / divisor as u128 + 1) as i64;
    if most < 1 << 31 && log <= 31 {
        let product = compute_with(facts, out, IntMul, x, multiplier(31));
        return compute_with(facts, out, UintRshift, product, (31 + log).into());
    }
    // A dividend with `log` bits to spare needs no shift after the multiplication.
    let bits = if most >> (64 - log) == 0 { 64 - log } else { 63 };
    let high = compute_with(facts, out, UintMulHigh, x, multiplier(bits));
    match bits + log - 64 {
        0 => high,
        count => compute_with(facts, out, UintRshift, high, count.into()),
    }
}
