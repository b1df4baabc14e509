//! Errors on their way to being raised.
//!
//! An [`Error`] says what went wrong but not where: compiled code has no frames to ask. The place
//! and the function's name are added when the interpreter raises it.

use moonwake_heap::{Gc, OutOfMemory, Str, Unstored, Value};

pub type Result<T> = std::result::Result<T, Error>;

pub const FROZEN: &str = "attempt to change a frozen table";
pub const FAILED_ASSERTION: &str = "assertion failed!";

pub struct Error(pub Box<Fault>);

pub enum Fault {
    /// An instruction failed.
    Runtime(Vec<u8>),
    /// A native failed. The message gets its caller's position.
    Library(Vec<u8>),
    /// Likewise, with a message of the program's, which may be of any size.
    Message(Gc<Str>),
    Argument(usize, Vec<u8>),
    /// The argument's number, what was expected, and what was there.
    ArgumentType(usize, &'static str, Option<Value>),
    /// This value is raised as it is.
    Value(Value),
    /// This value goes straight to whoever catches it, past any message handler.
    Handled(Value),
    /// An allocation failed. Under a limit that is a halt, and otherwise an error like any other.
    OutOfMemory,
    /// The interpreter stops, and nothing catches that.
    Halt(Halt),
    /// The interpreter of a segment stops, to go on once the stack is whole.
    Unwind,
}

/// Why the interpreter stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The call of the host or of compiled code is over, and its results are in `Vm::returns`.
    Returned,
    /// The program asked to exit with this status, perhaps after closing the VM.
    Exit {
        status: i32,
        close: bool,
    },
    Limit(Limit),
    /// A function of the host's has panicked.
    Panic,
}

/// What ended a program from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Its fuel ran out.
    Fuel,
    /// Its deadline passed.
    Time,
    /// It needed more memory than it may have.
    Memory,
    /// An [`Interrupter`](crate::Interrupter) stopped it.
    Stopped,
}

/// As much of a program's text as a message or a system call is given. No name or path is near it.
pub fn clip(text: &[u8]) -> &[u8] {
    &text[..text.len().min(256 << 10)]
}

/// A message that quotes a program's text. Since that is clipped, it needs no way to fail.
pub fn compose(parts: &[&[u8]]) -> Vec<u8> {
    let mut message = Vec::with_capacity(parts.iter().map(|part| clip(part).len()).sum());
    parts.iter().for_each(|part| message.extend_from_slice(clip(part)));
    message
}

impl Error {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(*self.0, Fault::OutOfMemory)
    }

    #[cold]
    pub fn runtime(message: impl Into<Vec<u8>>) -> Error {
        Fault::Runtime(message.into()).into()
    }

    #[cold]
    pub fn library(message: impl Into<Vec<u8>>) -> Error {
        Fault::Library(message.into()).into()
    }

    /// "bad argument #n to 'f' (`message`)"
    #[cold]
    pub fn argument(n: usize, message: impl Into<Vec<u8>>) -> Error {
        Fault::Argument(n, message.into()).into()
    }

    #[cold]
    pub fn argument_type(n: usize, expected: &'static str, got: Option<Value>) -> Error {
        Fault::ArgumentType(n, expected, got).into()
    }

    #[cold]
    pub fn value(value: impl Into<Value>) -> Error {
        Fault::Value(value.into()).into()
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        Error(Box::new(fault))
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Error {
        Fault::Halt(halt).into()
    }
}

impl From<OutOfMemory> for Error {
    #[cold]
    fn from(_: OutOfMemory) -> Error {
        Fault::OutOfMemory.into()
    }
}

impl From<Unstored> for Error {
    #[cold]
    fn from(why: Unstored) -> Error {
        match why {
            Unstored::NilKey => Error::runtime("table index is nil"),
            Unstored::NanKey => Error::runtime("table index is NaN"),
            Unstored::Frozen => Error::runtime(FROZEN),
            Unstored::OutOfMemory => OutOfMemory.into(),
        }
    }
}
