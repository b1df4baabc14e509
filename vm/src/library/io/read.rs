//! The formats of `read` and `lines`.

use moonwake_heap::Value;

use super::Stream;
use crate::error::{Error, Result};
use crate::library::buffer::Buffer;
use crate::text::is_space;
use crate::vm::Vm;

/// Reads by each of `formats`, the first of which is argument `n`, until one gives nothing. The
/// values go to `vm.returns`.
pub fn read(
    vm: &mut Vm,
    stream: &mut Stream,
    formats: impl ExactSizeIterator<Item = Value>,
    n: usize,
) -> Result<std::io::Result<()>> {
    vm.returns.clear();
    stream.locked(|stream| {
        if formats.len() == 0 {
            let line = read_line(vm, stream, false)?;
            vm.returns.push(line);
        }
        for (format, n) in formats.zip(n..) {
            let value = read_one(vm, stream, format, n)?;
            vm.returns.push(value);
            if value.is_nil() || stream.has_failed() {
                break;
            }
        }
        Ok(stream.take_error())
    })
}

fn read_one(vm: &mut Vm, stream: &mut Stream, format: Value, n: usize) -> Result<Value> {
    if format.as_number().is_some() {
        let inexact = || Error::argument(n, "number has no integer representation");
        return read_count(vm, stream, format.coerce_to_int().ok_or_else(inexact)? as usize);
    }
    let word = format.as_str().ok_or_else(|| Error::argument_type(n, "string", Some(format)))?;
    Ok(match word.bytes().strip_prefix(b"*").unwrap_or(word.bytes()).first() {
        Some(b'n') => read_number(stream),
        Some(b'l') => read_line(vm, stream, false)?,
        Some(b'L') => read_line(vm, stream, true)?,
        Some(b'a') => {
            let mut text = Buffer::take(vm);
            stream.read_up_to(usize::MAX, &mut text)?;
            text.finish(vm)?
        }
        _ => return Err(Error::argument(n, "invalid format")),
    })
}

fn read_count(vm: &mut Vm, stream: &mut Stream, count: usize) -> Result<Value> {
    let (mut text, mut has_more) = (Buffer::take(vm), false);
    if count == 0 {
        stream.read_if(|_| std::mem::replace(&mut has_more, true));
    }
    stream.read_up_to(count, &mut text)?;
    has_more |= text.len() > 0;
    finish_if(vm, text, has_more)
}

fn read_line(vm: &mut Vm, stream: &mut Stream, keeps_newline: bool) -> Result<Value> {
    let mut line = Buffer::take(vm);
    let is_found = stream.read_line(&mut line, keeps_newline)?;
    finish_if(vm, line, is_found)
}

fn finish_if(vm: &mut Vm, text: Buffer, is_found: bool) -> Result<Value> {
    if is_found {
        return Ok(text.finish(vm)?);
    }
    text.release(vm);
    Ok(Value::NIL)
}

/// The longest prefix of a stream that could start a numeral.
struct Numeral<'a> {
    stream: &'a mut Stream,
    text: Vec<u8>,
    is_too_long: bool,
}

impl Numeral<'_> {
    const LONGEST: usize = 200;

    fn accept(&mut self, test: impl Fn(&u8) -> bool) -> bool {
        let byte = self.stream.read_if(|byte| {
            self.is_too_long |= test(&byte) && self.text.len() == Numeral::LONGEST;
            test(&byte) && !self.is_too_long
        });
        self.text.extend(byte);
        byte.is_some()
    }

    fn accept_any(&mut self, bytes: &[u8]) -> bool {
        self.accept(|byte| bytes.contains(byte))
    }

    /// Takes a run of digits, and tells whether there were any.
    fn digits(&mut self, is_hex: bool) -> bool {
        let start = self.text.len();
        while self.accept(if is_hex { u8::is_ascii_hexdigit } else { u8::is_ascii_digit }) {}
        self.text.len() > start
    }
}

fn read_number(stream: &mut Stream) -> Value {
    while stream.read_if(is_space).is_some() {}
    let mut numeral = Numeral { stream, text: Vec::new(), is_too_long: false };
    numeral.accept_any(b"+-");
    let has_zero = numeral.accept_any(b"0");
    let is_hex = has_zero && numeral.accept_any(b"xX");
    let has_whole = numeral.digits(is_hex) || has_zero && !is_hex;
    let has_fraction = numeral.accept_any(b".") && numeral.digits(is_hex);
    if (has_whole || has_fraction) && numeral.accept_any(if is_hex { b"pP" } else { b"eE" }) {
        numeral.accept_any(b"+-");
        numeral.digits(false);
    }
    moonwake_syntax::parse_number(&numeral.text).filter(|_| !numeral.is_too_long).into()
}
