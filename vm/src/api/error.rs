//! The errors of the API.

use std::fmt;

use super::{Bytes, ExternalError, Limit};
use crate::vm::Vm;

/// The outcome of anything that uses a VM.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something that uses a VM failed. The VM can be used again after any of these.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A chunk could not be read or compiled, so none of it ran.
    Load(Bytes),
    /// Lua code raised an error.
    #[non_exhaustive]
    Runtime {
        /// The error itself, or what its `__tostring` gave, or else a mention of its type.
        message: Bytes,
        /// The calls that were in progress, unless the error describes itself.
        traceback: Option<Bytes>,
    },
    /// A limit ended the program, which could not catch that.
    Limit(Limit),
    /// The program called `os.exit` with this status.
    Exit(i32),
    /// A value does not suit the type that it should become.
    #[non_exhaustive]
    Conversion {
        /// Which of several arguments or results it was, counting from 1.
        position: Option<usize>,
        /// What is wrong with it.
        problem: String,
    },
    /// The API was used in a way that it does not allow, such as a handle with another VM.
    Misuse(&'static str),
    /// An error of the host's own type, from [`Error::external`].
    External(ExternalError),
}

impl Error {
    /// An error for a Rust function to raise in Lua, where it is this text.
    pub fn runtime(message: impl fmt::Display) -> Error {
        Error::Runtime { message: message.to_string().into(), traceback: None }
    }

    /// An error that keeps its type on its way through Lua, for [`Error::downcast_ref`].
    ///
    /// In Lua it is a userdata, which `tostring` and `..` turn into its text.
    pub fn external(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::External(ExternalError(error.into().into()))
    }

    /// The error that was given to [`Error::external`], if that is a `T`.
    pub fn downcast_ref<T: std::error::Error + 'static>(&self) -> Option<&T> {
        let Error::External(external) = self else { return None };
        external.0.downcast_ref()
    }

    /// Whether Lua could have caught it.
    pub(super) fn is_raised(&self) -> bool {
        matches!(self, Error::Runtime { .. } | Error::External(_))
    }

    /// An error for [`FromLua`](super::FromLua) and [`IntoLua`](super::IntoLua) to give.
    pub fn conversion(problem: impl Into<String>) -> Error {
        Error::Conversion { position: None, problem: problem.into() }
    }

    /// For an allocation that `vm` has refused.
    pub(super) fn out_of_memory(vm: &Vm) -> Error {
        match vm.heap.limit() {
            Some(_) => Error::Limit(Limit::Memory),
            None => Error::runtime("not enough memory"),
        }
    }

    /// Whether it is a syntax error that more text could cure.
    pub fn is_incomplete_input(&self) -> bool {
        matches!(self, Error::Load(message) if message.ends_with(b"<eof>"))
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Limit::Fuel => "fuel limit exceeded",
            Limit::Time => "time limit exceeded",
            Limit::Memory => "memory limit exceeded",
            Limit::Stopped => "stopped by the host",
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Load(message) | Error::Runtime { message, traceback: None } => message.fmt(f),
            Error::Runtime { message, traceback: Some(calls) } => write!(f, "{message}\n{calls}"),
            Error::Limit(limit) => limit.fmt(f),
            Error::Exit(status) => write!(f, "the program exited with status {status}"),
            Error::Conversion { position: Some(n), problem } => {
                write!(f, "bad value #{n} ({problem})")
            }
            Error::Conversion { problem, .. } => f.write_str(problem),
            Error::Misuse(problem) => f.write_str(problem),
            Error::External(external) => external.0.fmt(f),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let Error::External(external) = self else { return None };
        external.0.source()
    }
}
