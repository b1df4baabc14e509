//! Compiles Lua 5.4 source to register bytecode.
//!
//! This crate knows nothing of the heap or the JIT: a [`Function`] is plain data.
//!
//! A whole chunk is parsed before any code is generated, because a declaration's code depends on
//! whether the variable is captured later.
//!
//! This crate is internal to Moonwake, and any release may change it. Depend on `moonwake` instead.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod appends;
mod ast;
mod budget;
mod bytecode;
mod codegen;
mod describe;
mod flow;
mod lexer;
mod listing;
mod number;
mod packed;
mod parser;
mod symbols;
#[cfg(test)]
mod tests;
mod text;
mod token;

use budget::Budget;
pub use budget::TooLarge;
pub use bytecode::*;
pub use flow::RegSet;
pub use number::{
    ArithError, Number, arith, float_mod, float_pow, float_to_int, int_floor_div, int_mod,
    number_eq, number_le, number_lt, parse_number, shift_left,
};
pub use packed::Packed;
pub use text::{Name, Text};

/// No byte of source makes more than three nodes or instructions, so their indexes fit 32 bits.
const MAX_SOURCE_BYTES: usize = 1 << 30;

/// Why a chunk does not compile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    /// The line that the error was noticed on.
    pub line: u32,
    /// The reference's wording, without the chunk's name and line. It may quote any bytes.
    pub message: Vec<u8>,
}

impl std::fmt::Display for SyntaxError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.line, String::from_utf8_lossy(&self.message))
    }
}

impl std::error::Error for SyntaxError {}

/// Compiles a chunk of at most 1 GiB to its main function.
///
/// The caller removes any byte-order mark or `#` line.
///
/// ```
/// let main = moonwake_syntax::compile(b"return 6 * 7").unwrap();
/// assert_eq!(main.constants, [moonwake_syntax::Constant::Int(42)]);
///
/// let error = moonwake_syntax::compile(b"x = = 1").unwrap_err();
/// assert_eq!(error.to_string(), "1: unexpected symbol near '='");
/// ```
pub fn compile(source: &[u8]) -> Result<Function, SyntaxError> {
    compile_within(source, &|_| true).expect("any size is allowed")
}

/// Like [`compile`], but gives up once `allows` refuses the bytes that it would hold.
pub fn compile_within(
    source: &[u8],
    allows: &dyn Fn(usize) -> bool,
) -> Result<Result<Function, SyntaxError>, TooLarge> {
    compile_part(source, None, Nested::Compiled, allows)
}

/// One function of a chunk, and what it sees of the rest.
pub struct Excerpt<'a> {
    /// Its [`Function::origin`], whose text must reach to the end of the source.
    pub origin: &'a Origin,
    /// Its [`Function::first_line`].
    pub first_line: u32,
    /// Its upvalues. Where their cells come from does not matter.
    pub upvalues: &'a [Upvalue],
}

/// What becomes of the functions inside the one that is compiled. Their errors are found either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nested {
    /// All get their code.
    Compiled,
    /// Most are [stubs](Function::is_stub), since most functions of a module are never called.
    Stubs,
}

/// Like [`compile_within`], but with an `excerpt` it compiles only that function.
pub fn compile_part<'a>(
    source: &'a [u8],
    excerpt: Option<&Excerpt<'a>>,
    nested: Nested,
    allows: &'a dyn Fn(usize) -> bool,
) -> Result<Result<Function, SyntaxError>, TooLarge> {
    if source.len() > MAX_SOURCE_BYTES {
        return Ok(Err(SyntaxError { line: 1, message: b"chunk is larger than 1 GiB".to_vec() }));
    }
    let mut budget = Budget::new(allows);
    let chunk = match parser::parse(source, excerpt, nested, &mut budget) {
        Ok(chunk) => chunk,
        Err(error) => return budget.check().and(Ok(Err(*error))),
    };
    match codegen::generate(chunk, budget) {
        Ok(function) if excerpt.is_some() => Ok(Ok(function)),
        Ok(main) => Ok(Ok(Function { last_line: 0, ..main })),
        Err(codegen::Failure::TooLarge) => Err(TooLarge),
        Err(codegen::Failure::OutOfRegisters(offset)) => {
            let message = "function or expression needs too many registers";
            Ok(Err(*lexer::error_at_offset(source, offset, message)))
        }
    }
}
