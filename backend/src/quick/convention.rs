//! Where calls pass their values, and which registers they preserve.
//!
//! Invariant: this agrees with Cranelift, whose code may call this generator's, or be called by it.

use cranelift_codegen::ir::types::F64;
use cranelift_codegen::ir::{Function, Value};
use cranelift_codegen::isa::CallConv;
use smallvec::SmallVec;

use super::allocate::Place;
use super::assembler::{RBP, RBX, RCX, RDI, RDX, RSI, Register};

/// The registers of these arguments, unless some would go on the stack.
pub fn argument_places(function: &Function, args: &[Value]) -> Option<SmallVec<[Place; 8]>> {
    let (mut integers, mut floats) = ([RDI, RSI, RDX, RCX, 8, 9].into_iter(), 0..8);
    let place = |&arg: &Value| match function.dfg.value_type(arg) {
        F64 => floats.next().map(Place::Float),
        _ => integers.next().map(Place::Integer),
    };
    args.iter().map(place).collect()
}

/// A worker's convention preserves only what Cranelift takes for the frame pointer.
pub fn preserved_by(convention: CallConv) -> &'static [Register] {
    if convention == CallConv::Winch { &[RBP] } else { &[RBX, RBP, 12, 13, 14, 15] }
}
