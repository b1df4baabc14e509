//! The text format of traces, which `docs/traces.md` describes.
//!
//! Invariant: whatever is printed for a verified graph reads back, and then prints the same, apart
//! from comments. Text names things and never shows where they lie: offsets, sizes, class numbers
//! and addresses are made up by the parser.

mod declarations;
mod lexer;
mod libm;
mod names;
mod parser;
mod printer;
mod snapshots;

use std::fmt;

pub use parser::parse;

use crate::{Kind, Opcode, Storage};

/// Why a text is not a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    /// In characters, counted from 1.
    pub column: usize,
    /// What is wrong there.
    pub cause: String,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.line, self.column, self.cause)
    }
}

impl std::error::Error for ParseError {}

const KINDS: [Kind; 4] = [Kind::Int, Kind::Float, Kind::Ref, Kind::Dyn];
const STORAGES: [Storage; 6] =
    [Storage::U8, Storage::U32, Storage::Int, Storage::Float, Storage::Ref, Storage::Dyn];

/// What the name of a vector has before the letter of its kind.
const VECTOR_PREFIX: &str = "x";

/// The letter that starts the name of a variable.
fn prefix(kind: Kind) -> char {
    match kind {
        Kind::Int => 'i',
        Kind::Float => 'f',
        Kind::Ref => 'p',
        Kind::Dyn => 'd',
    }
}

/// The letter that ends the name of an operation with several forms.
fn suffix(result: Option<Kind>) -> char {
    match result {
        None => 'n',
        Some(Kind::Ref) => 'r',
        Some(kind) => prefix(kind),
    }
}

/// Whether the descriptor is written as a plain last argument, without `descr=`.
fn has_bare_descr(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::GuardClass | Opcode::GuardNonnullClass | Opcode::GuardTag)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::Int => "int",
            Kind::Float => "float",
            Kind::Ref => "ref",
            Kind::Dyn => "dyn",
        })
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Storage::U8 => f.write_str("u8"),
            Storage::U32 => f.write_str("u32"),
            _ => self.kind().fmt(f),
        }
    }
}
