//! Kinds of argument that several parts of the library take.

use crate::error::{Error, Result};
use crate::heap::Gc;
use crate::native::Args;
use crate::object::Str;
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
    pub(super) fn bytes_or<'a>(self, vm: &mut Vm, n: usize, default: &'a [u8]) -> Result<&'a [u8]> {
        Ok(self.optional_string(vm, n)?.map_or(default, Gc::bytes))
    }

    /// The meaning of the word that argument `n` is, or `default` is in its absence.
    pub(super) fn choice<T: Copy>(
        self,
        vm: &mut Vm,
        n: usize,
        default: Option<&str>,
        choices: &[(&str, T)],
    ) -> Result<T> {
        let word = match default {
            Some(default) => self.bytes_or(vm, n, default.as_bytes())?,
            None => self.string(vm, n)?.bytes(),
        };
        let chosen = choices.iter().find(|(name, _)| name.as_bytes() == word);
        let error = || Error::argument(n, [b"invalid option '", word, b"'"].concat());
        chosen.map(|&(_, meaning)| meaning).ok_or_else(error)
    }
}

/// Complains about argument `n` unless `holds`.
#[inline]
pub(super) fn ensure(holds: bool, n: usize, complaint: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::argument(n, complaint)) }
}
