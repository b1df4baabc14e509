//! Numbers as text.

use std::io::Write;

use crate::heap::{Gc, Heap};
use crate::object::Str;
use crate::value::Value;

/// The text of a number, without an allocation.
pub struct Digits {
    bytes: [u8; 32],
    range: std::ops::Range<usize>,
}

impl Digits {
    #[inline]
    pub fn of_int(int: i64) -> Digits {
        let (mut bytes, mut rest) = ([b'-'; 32], int.unsigned_abs());
        let mut start = bytes.len();
        loop {
            start -= 1;
            bytes[start] = b'0' + (rest % 10) as u8;
            rest /= 10;
            if rest == 0 {
                return Digits { bytes, range: start - usize::from(int < 0)..bytes.len() };
            }
        }
    }

    /// Fourteen significant digits, and `.0` if they would look like an integer.
    pub fn of_float(float: f64) -> Digits {
        let mut bytes = [0; 32];
        // SAFETY: the format takes one double, and the call writes no more than the size given.
        let len = unsafe {
            libc::snprintf(bytes.as_mut_ptr().cast(), bytes.len(), c"%.14g".as_ptr(), float)
        };
        let mut len = len as usize;
        if bytes[..len].iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) {
            len += (&mut bytes[len..]).write(b".0").unwrap_or(0);
        }
        Digits { bytes, range: 0..len }
    }

    #[inline]
    pub fn of(value: Value) -> Option<Digits> {
        value.as_int().map(Digits::of_int).or_else(|| value.as_float().map(Digits::of_float))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.range.clone()]
    }
}

impl Heap {
    /// The string itself, or the text of a number.
    #[inline]
    pub fn coerce_to_string(&mut self, value: Value) -> Option<Gc<Str>> {
        value.as_str().or_else(|| Some(self.string(Digits::of(value)?.bytes())))
    }
}
