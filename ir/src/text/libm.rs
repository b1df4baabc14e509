//! The functions that a text trace can declare as `libm`, so that the optimizer can compute them.
//!
//! Invariant: each is total. An argument that is missing or is no float counts as 0.0.

use crate::Const;

fn argument(args: &[Const], index: usize) -> f64 {
    match args.get(index) {
        Some(&Const::Float(bits)) => f64::from_bits(bits),
        _ => 0.0,
    }
}

fn float(value: f64) -> Const {
    Const::Float(value.to_bits())
}

pub(super) const NAMES: &str = "sin, cos, tan, exp, log and pow";

pub(super) fn folder(name: &str) -> Option<fn(&[Const]) -> Const> {
    Some(match name {
        "sin" => |args| float(argument(args, 0).sin()),
        "cos" => |args| float(argument(args, 0).cos()),
        "tan" => |args| float(argument(args, 0).tan()),
        "exp" => |args| float(argument(args, 0).exp()),
        "log" => |args| float(argument(args, 0).ln()),
        "pow" => |args| float(argument(args, 0).powf(argument(args, 1))),
        _ => return None,
    })
}
