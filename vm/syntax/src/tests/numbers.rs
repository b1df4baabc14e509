//! Arithmetic, comparison and conversion at their edges.

use crate::Number::{Float, Int};
use crate::*;

#[test]
fn numerals_convert() {
    let cases = [
        (" \t10\x0b", Int(10)),
        ("+7", Int(7)),
        ("-9223372036854775808", Int(i64::MIN)),
        ("9223372036854775808", Float(2f64.powi(63))),
        ("0x1ffffffffffffffff", Int(-1)),
        ("-0XA", Int(-10)),
        ("1.", Float(1.0)),
        (".5e+1", Float(5.0)),
        ("1e999", Float(f64::INFINITY)),
        ("0x.8", Float(0.5)),
        ("0xAp-1", Float(5.0)),
        ("0x1p-1074", Float(f64::from_bits(1))),
        ("0x1p-1075", Float(0.0)),
        ("0x1.0000000000000000001p-1075", Float(f64::from_bits(1))),
        ("0x1.00000000000008", Float(1.0)),
        ("0x1.00000000000018", Float(1.0 + 2.0 * f64::EPSILON)),
        ("0x1.fffffffffffffp1023", Float(f64::MAX)),
        ("0x1.fffffffffffff8p1023", Float(f64::INFINITY)),
        ("0x1p99999999999999999999", Float(f64::INFINITY)),
    ];
    for (text, number) in cases {
        assert_eq!(parse_number(text.as_bytes()), Some(number), "{text}");
    }
    for text in ["", " ", ".", "-", "1e", "0x", "0x.", "0x1p", "inf", "-nan", "1 2", "- 1", "1\0"] {
        assert_eq!(parse_number(text.as_bytes()), None, "{text}");
    }
}

#[test]
fn arithmetic_floors_and_wraps() {
    let cases = [
        (ArithOp::FloorDiv, Int(-7), Int(2), Ok(Int(-4))),
        (ArithOp::FloorDiv, Int(i64::MIN), Int(-1), Ok(Int(i64::MIN))),
        (ArithOp::FloorDiv, Int(1), Int(0), Err(ArithError::DivideByZero)),
        (ArithOp::Mod, Int(7), Int(-2), Ok(Int(-1))),
        (ArithOp::Mod, Int(i64::MIN), Int(-1), Ok(Int(0))),
        (ArithOp::Mod, Int(1), Int(0), Err(ArithError::ModuloByZero)),
        (ArithOp::Mod, Int(-1), Float(f64::INFINITY), Ok(Float(f64::INFINITY))),
        (ArithOp::Mod, Float(-1e-200), Float(1e-200 * 4.0), Ok(Float(1e-200 * 3.0))),
        (ArithOp::Div, Int(4), Int(2), Ok(Float(2.0))),
        (ArithOp::Shr, Int(-1), Int(63), Ok(Int(1))),
        (ArithOp::Shr, Int(-1), Int(i64::MIN), Ok(Int(0))),
        (ArithOp::Shl, Float(1.0), Int(64), Ok(Int(0))),
        (ArithOp::Or, Float(2f64.powi(63)), Int(0), Err(ArithError::NoIntegerRepresentation)),
    ];
    for (op, a, b, result) in cases {
        assert_eq!(arith(op, a, b), result, "{op:?} {a:?} {b:?}");
    }
}

#[test]
fn mixed_comparisons_are_exact() {
    let edges = [i64::MIN, -(1 << 53), -1, 0, 1 << 53, i64::MAX];
    let ints = edges.iter().flat_map(|edge| (-1..=1).map(|offset| edge.saturating_add(offset)));
    let mut floats = vec![-1e30, -0.5, 0.5, 1e30];
    floats.extend(edges.map(|edge| edge as f64));
    for int in ints {
        for &float in &floats {
            let order = (i128::from(int) * 2).cmp(&((float * 2.0) as i128));
            let (a, b) = (Int(int), Float(float));
            let found = [number_lt(a, b), number_le(a, b), number_eq(a, b)];
            assert_eq!(found, [order.is_lt(), order.is_le(), order.is_eq()], "{a:?} {b:?}");
            assert_eq!([number_lt(b, a), number_le(b, a)], [order.is_gt(), order.is_ge()]);
        }
        for compare in [number_lt, number_le, number_eq] {
            assert!(!compare(Int(int), Float(f64::NAN)) && !compare(Float(f64::NAN), Int(int)));
        }
    }
}
