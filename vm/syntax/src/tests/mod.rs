//! The compiler's tests. Everything that they compile is verified.

mod analysis;
mod code;
mod errors;
mod mutation;
mod numbers;
mod stubs;
mod verify;

use crate::{Function, SyntaxError};

fn try_compile(source: impl AsRef<[u8]>) -> Result<Function, SyntaxError> {
    crate::compile(source.as_ref()).inspect(verify::verify)
}

fn compile(source: &str) -> Function {
    try_compile(source).unwrap()
}
