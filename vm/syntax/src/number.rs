//! Lua's numbers: their arithmetic, their order, and how text converts to them.
//!
//! These are the only definitions, so folding a constant gives what running the code would.

use std::ops::{Add, Mul};

use crate::ArithOp;

/// A Lua number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An integer, which wraps around.
    Int(i64),
    /// A float.
    Float(f64),
}

/// Why an operation on two numbers has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArithError {
    /// Integer `//` by zero.
    DivideByZero,
    /// Integer `%` by zero.
    ModuloByZero,
    /// A bitwise operand is a float that equals no integer.
    NoIntegerRepresentation,
}

const TWO_TO_THE_63: f64 = -(i64::MIN as f64);

impl Number {
    /// The nearest float.
    #[inline]
    pub fn to_float(self) -> f64 {
        match self {
            Number::Int(int) => int as f64,
            Number::Float(float) => float,
        }
    }

    /// The integer of exactly this value, if there is one.
    #[inline]
    pub fn to_int(self) -> Option<i64> {
        match self {
            Number::Int(int) => Some(int),
            Number::Float(float) => float_to_int(float),
        }
    }
}

/// `a op b`.
#[inline]
pub fn arith(op: ArithOp, a: Number, b: Number) -> Result<Number, ArithError> {
    use Number::{Float, Int};
    let bits = |number: Number| number.to_int().ok_or(ArithError::NoIntegerRepresentation);
    Ok(match (op, a, b) {
        (ArithOp::Add, Int(a), Int(b)) => Int(a.wrapping_add(b)),
        (ArithOp::Sub, Int(a), Int(b)) => Int(a.wrapping_sub(b)),
        (ArithOp::Mul, Int(a), Int(b)) => Int(a.wrapping_mul(b)),
        (ArithOp::Mod, Int(_), Int(0)) => return Err(ArithError::ModuloByZero),
        (ArithOp::Mod, Int(a), Int(b)) => Int(int_mod(a, b)),
        (ArithOp::FloorDiv, Int(_), Int(0)) => return Err(ArithError::DivideByZero),
        (ArithOp::FloorDiv, Int(a), Int(b)) => Int(int_floor_div(a, b)),
        (ArithOp::Add, ..) => Float(in_order(a.to_float(), b.to_float(), f64::add)),
        (ArithOp::Sub, ..) => Float(a.to_float() - b.to_float()),
        (ArithOp::Mul, ..) => Float(in_order(a.to_float(), b.to_float(), f64::mul)),
        (ArithOp::Mod, ..) => Float(float_mod(a.to_float(), b.to_float())),
        (ArithOp::Pow, ..) => Float(float_pow(a.to_float(), b.to_float())),
        (ArithOp::Div, ..) => Float(a.to_float() / b.to_float()),
        (ArithOp::FloorDiv, ..) => Float((a.to_float() / b.to_float()).floor()),
        (ArithOp::And, ..) => Int(bits(a)? & bits(b)?),
        (ArithOp::Or, ..) => Int(bits(a)? | bits(b)?),
        (ArithOp::Xor, ..) => Int(bits(a)? ^ bits(b)?),
        (ArithOp::Shl, ..) => Int(shift_left(bits(a)?, bits(b)?)),
        (ArithOp::Shr, ..) => Int(shift_left(bits(a)?, bits(b)?.wrapping_neg())),
    })
}

/// Adds or multiplies. Of two NaNs it gives the first, although Rust may swap the operands.
#[inline]
fn in_order(a: f64, b: f64, operation: impl Fn(f64, f64) -> f64) -> f64 {
    /// Subtraction chooses between NaNs in the same way, and does not commute.
    #[cold]
    #[inline(never)]
    fn first_nan(a: f64, b: f64) -> f64 {
        a - b
    }
    if a.is_nan() { first_nan(a, b) } else { operation(a, b) }
}

/// `a // b`, rounded down.
///
/// # Panics
/// If `b` is zero.
#[inline]
pub fn int_floor_div(a: i64, b: i64) -> i64 {
    let rounded_up = a.wrapping_rem(b) != 0 && (a ^ b) < 0;
    a.wrapping_div(b) - i64::from(rounded_up)
}

/// `a % b`, with the sign of `b`.
///
/// # Panics
/// If `b` is zero.
#[inline]
pub fn int_mod(a: i64, b: i64) -> i64 {
    let rest = a.wrapping_rem(b);
    if rest != 0 && (rest ^ b) < 0 { rest + b } else { rest }
}

/// `a % b`, with the sign of `b` unless it is zero.
#[inline]
pub fn float_mod(a: f64, b: f64) -> f64 {
    const WHOLE_FROM: f64 = (1_u64 << 52) as f64;
    if a > 0.0 && b > 0.0 && b.is_finite() && a / b < WHOLE_FROM {
        // C's `fmod` works bit by bit. This quotient is right or one too large, and either way
        // the fused remainder is exact.
        let rest = ((a / b) as i64 as f64).mul_add(-b, a);
        return if rest < 0.0 { rest + b } else { rest };
    }
    let rest = a % b;
    if (rest > 0.0 && b < 0.0) || (rest < 0.0 && b > 0.0) { rest + b } else { rest }
}

/// `a ^ b`.
#[inline]
pub fn float_pow(a: f64, b: f64) -> f64 {
    if b == 2.0 { a * a } else { a.powf(b) }
}

/// `a << count`. A negative count shifts zeros in from the left.
#[inline]
pub fn shift_left(a: i64, count: i64) -> i64 {
    match count {
        0..=63 => a << count,
        -63..=-1 => (a as u64 >> -count) as i64,
        _ => 0,
    }
}

/// The integer that equals `float`, if there is one.
#[inline]
pub fn float_to_int(float: f64) -> Option<i64> {
    let int = float as i64;
    // The cast saturates, and `i64::MAX` converts back to 2^63.
    (int as f64 == float && int != i64::MAX).then_some(int)
}

/// `a < b`, on their exact values.
#[inline]
pub fn number_lt(a: Number, b: Number) -> bool {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => a < b,
        (Number::Float(a), Number::Float(b)) => a < b,
        (Number::Int(a), Number::Float(b)) => {
            b >= TWO_TO_THE_63 || (b > -TWO_TO_THE_63 && a < b.ceil() as i64)
        }
        (Number::Float(a), Number::Int(b)) => {
            a < -TWO_TO_THE_63 || (a < TWO_TO_THE_63 && (a.floor() as i64) < b)
        }
    }
}

/// `a <= b`, on their exact values.
#[inline]
pub fn number_le(a: Number, b: Number) -> bool {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => a <= b,
        (Number::Float(a), Number::Float(b)) => a <= b,
        (Number::Int(_), Number::Float(float)) | (Number::Float(float), Number::Int(_)) => {
            !float.is_nan() && !number_lt(b, a)
        }
    }
}

/// `a == b`, on their exact values.
#[inline]
pub fn number_eq(a: Number, b: Number) -> bool {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => a == b,
        (Number::Float(a), Number::Float(b)) => a == b,
        (Number::Int(int), Number::Float(float)) | (Number::Float(float), Number::Int(int)) => {
            float_to_int(float) == Some(int)
        }
    }
}

/// Unlike [`u8::is_ascii_whitespace`], this includes the vertical tab.
pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Converts a numeral, with an optional sign and surrounding spaces, as `tonumber` does.
///
/// Hexadecimal integers wrap around, and decimal ones that don't fit become floats.
pub fn parse_number(text: &[u8]) -> Option<Number> {
    let start = text.iter().position(|&byte| !is_space(byte))?;
    let end = text.iter().rposition(|&byte| !is_space(byte))?;
    let text = &text[start..=end];
    match split_sign(text) {
        (negative, [b'0', b'x' | b'X', digits @ ..]) => Some(match parse_hex(digits)? {
            Number::Int(int) if negative => Number::Int(int.wrapping_neg()),
            Number::Float(float) if negative => Number::Float(-float),
            number => number,
        }),
        // Rust's numerals are Lua's, but for "inf" and "nan".
        (_, [b'0'..=b'9' | b'.', ..]) => {
            let text = std::str::from_utf8(text).ok()?;
            text.parse().map(Number::Int).or_else(|_| text.parse().map(Number::Float)).ok()
        }
        _ => None,
    }
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Converts what follows `0x`.
fn parse_hex(text: &[u8]) -> Option<Number> {
    let (digits, power) = match text.iter().position(|byte| matches!(byte, b'p' | b'P')) {
        Some(at) => (&text[..at], Some(parse_exponent(&text[at + 1..])?)),
        None => (text, None),
    };
    if matches!(digits, b"" | b".") {
        return None;
    }
    let (mut wrapped, mut mantissa) = (0u64, 0u64);
    let mut exponent = power.unwrap_or(0);
    let mut in_fraction = false;
    for &byte in digits {
        if byte == b'.' && !in_fraction {
            in_fraction = true;
            continue;
        }
        let digit = u64::from(char::from(byte).to_digit(16)?);
        wrapped = wrapped << 4 | digit;
        if mantissa >> 60 == 0 {
            mantissa = mantissa << 4 | digit;
        } else {
            // Digits this far down can only break a tie.
            mantissa |= u64::from(digit != 0);
            exponent += 4;
        }
        if in_fraction {
            exponent -= 4;
        }
    }
    Some(if in_fraction || power.is_some() {
        Number::Float(scale(mantissa, exponent))
    } else {
        Number::Int(wrapped as i64)
    })
}

fn parse_exponent(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    let size = digits.iter().try_fold(0i64, |size, &byte| {
        Some((size * 10 + i64::from(char::from(byte).to_digit(10)?)).min(1 << 50))
    })?;
    (!digits.is_empty()).then_some(if negative { -size } else { size })
}

/// `mantissa * 2^exponent`, rounded once, to even.
fn scale(mantissa: u64, exponent: i64) -> f64 {
    const LOWEST_BIT: i64 = -1074;
    if mantissa == 0 {
        return 0.0;
    }
    let highest_bit = exponent + i64::from(mantissa.ilog2());
    if highest_bit > 1023 {
        return f64::INFINITY;
    }
    let last_bit = (highest_bit - 52).max(LOWEST_BIT);
    let significand = match last_bit - exponent {
        dropped @ ..=0 => mantissa << -dropped,
        dropped @ 1..=64 => {
            let wide = u128::from(mantissa);
            let odd = wide >> dropped & 1;
            ((wide + (1 << (dropped - 1)) - 1 + odd) >> dropped) as u64
        }
        _ => 0,
    };
    // The significand's leading bit, and any carry out of it, add to the exponent field.
    f64::from_bits((((last_bit - LOWEST_BIT) as u64) << 52) + significand)
}
