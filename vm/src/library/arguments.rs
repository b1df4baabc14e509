//! Kinds of argument that several parts of the library take.

use moonwake_heap::{Gc, Str};

use crate::error::{Error, Result, compose};
use crate::native::Args;
use crate::vm::Vm;

/// What C sees of a string: the bytes before the first zero.
pub(super) fn before_zero(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

impl Args {
    #[inline]
    pub(super) fn optional_string(self, vm: &mut Vm, n: usize) -> Result<Option<Gc<Str>>> {
        if self.get(n).is_nil() { Ok(None) } else { self.string(vm, n).map(Some) }
    }

    #[inline]
    pub(super) fn string_or(self, vm: &mut Vm, n: usize, default: &'static str) -> Result<Gc<Str>> {
        let given = self.optional_string(vm, n)?;
        Ok(given.unwrap_or_else(|| vm.heap.small_string(default.as_bytes())))
    }

    /// The meaning of the word that argument `n` is, or `default` is in its absence.
    pub(super) fn choice<T: Copy>(
        self,
        vm: &mut Vm,
        n: usize,
        default: Option<&'static str>,
        choices: &[(&str, T)],
    ) -> Result<T> {
        let word = match default {
            Some(default) => self.string_or(vm, n, default)?,
            None => self.string(vm, n)?,
        };
        let word = before_zero(word.bytes());
        let chosen = choices.iter().find(|(name, _)| name.as_bytes() == word);
        let error = || Error::argument(n, compose(&[b"invalid option '", word, b"'"]));
        chosen.map(|&(_, meaning)| meaning).ok_or_else(error)
    }
}

/// Complains about argument `n` unless `holds`.
#[inline]
pub(super) fn ensure(holds: bool, n: usize, complaint: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::argument(n, complaint)) }
}

/// What a system call or a message is given of a program's name, path or command.
pub(super) fn name_in(bytes: &[u8]) -> &[u8] {
    before_zero(crate::error::clip(bytes))
}
