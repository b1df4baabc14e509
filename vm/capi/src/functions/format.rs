//! Formatted strings, for the functions in `variadic.c`.

use std::ffi::{c_int, c_long};

use moonwake_vm::foreign::{Digits, Error, Fault, Result};

use crate::abi::Text;
use crate::state::State;

/// Points to a `va_list`, whose next argument has the type that its function's contract says.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Arguments(*mut std::ffi::c_void);

unsafe extern "C" {
    pub safe fn moonwake_next_int(arguments: Arguments) -> c_int;
    safe fn moonwake_next_long(arguments: Arguments) -> c_long;
    safe fn moonwake_next_integer(arguments: Arguments) -> i64;
    safe fn moonwake_next_number(arguments: Arguments) -> f64;
    safe fn moonwake_next_pointer(arguments: Arguments) -> Text;
}

/// UTF-8 as first designed, with up to six bytes.
fn add_utf8(out: &mut Vec<u8>, code: u32) {
    let followers = match code {
        0..0x80 => return out.push(code as u8),
        _ => (code.ilog2() - 1) / 5,
    };
    let followers = followers.min(5);
    out.push(!(0x7f >> followers) | (code >> (6 * followers)) as u8);
    out.extend((0..followers).rev().map(|n| 0x80 | (code >> (6 * n)) as u8 & 0x3f));
}

fn format(pattern: &[u8], arguments: Arguments) -> Result<Vec<u8>> {
    let (mut out, mut rest) = (Vec::with_capacity(64), pattern.iter().copied());
    while let Some(byte) = rest.next() {
        if byte != b'%' {
            out.push(byte);
            continue;
        }
        match rest.next().unwrap_or(0) {
            b'%' => out.push(b'%'),
            b'c' => out.push(moonwake_next_int(arguments) as u8),
            b'd' => out.extend(Digits::of_int(moonwake_next_int(arguments).into()).bytes()),
            b'I' => out.extend(Digits::of_int(moonwake_next_integer(arguments)).bytes()),
            b'f' => out.extend(Digits::of_float(moonwake_next_number(arguments)).bytes()),
            b'U' => add_utf8(&mut out, moonwake_next_long(arguments) as u32),
            b's' => out.extend(
                moonwake_next_pointer(arguments).given().unwrap_or(c"(null)".into()).bytes(),
            ),
            b'p' => match moonwake_next_pointer(arguments).given() {
                Some(address) => out.extend(format!("{:p}", address.pointer()).bytes()),
                None => out.extend(b"(nil)"),
            },
            other => {
                let letter = char::from(other);
                return Err(Error::runtime(format!(
                    "invalid conversion '%{letter}' to 'lua_pushfstring'"
                )));
            }
        }
    }
    Ok(out)
}

#[unsafe(no_mangle)]
extern "C" fn moonwake_push_formatted(l: &State, pattern: Text, arguments: Arguments) -> Text {
    l.push_owned(l.or_raise(format(pattern.bytes(), arguments))).into()
}

#[unsafe(no_mangle)]
extern "C" fn moonwake_raise_formatted(l: &State, pattern: Text, arguments: Arguments) -> c_int {
    let message = l.push_owned(l.or_raise(format(pattern.bytes(), arguments)));
    l.stack.drop(1);
    l.raise(Fault::Message(message).into())
}
