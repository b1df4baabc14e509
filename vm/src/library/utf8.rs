//! The `utf8` module, which like Lua's escapes reaches up to 31 bits.

use moonwake_heap::Value;

use super::arguments::ensure;
use super::buffer::Buffer;
use super::{Part, private};
use crate::error::{Error, Result};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "utf8",
    natives: &[
        &NativeDef::new("utf8.char", Access::NoTables, from_codes),
        &NativeDef::new("utf8.codepoint", Access::NoTables, codepoint),
        &NativeDef::new("utf8.len", Access::NoTables, len),
        &NativeDef::new("utf8.offset", Access::NoTables, offset),
        &NativeDef::new("utf8.codes", Access::ReadsTables, codes),
        &NativeDef::new("codes.strict", Access::NoTables, |vm, args| next_code(vm, args, false)),
        &NativeDef::new("codes.lax", Access::NoTables, |vm, args| next_code(vm, args, true)),
    ],
    code: "",
    finish: |vm, utf8| {
        let pattern = vm.string(b"[\0-\x7F\xC2-\xFD][\x80-\xBF]*")?;
        Ok(utf8.set_field(&mut vm.heap, "charpattern", pattern)?)
    },
};

const INVALID: &str = "invalid UTF-8 code";

/// The least code that takes each number of continuation bytes.
const LEAST_CODES: [u32; 6] = [0, 0x80, 0x800, 0x1_0000, 0x20_0000, 0x400_0000];

fn continues(text: &[u8], at: usize) -> bool {
    text.get(at).is_some_and(|byte| byte & 0xc0 == 0x80)
}

/// The code that starts at the offset `at`, and the offset after it.
#[inline]
fn decode(text: &[u8], at: usize, is_lax: bool) -> Option<(i64, usize)> {
    let first = *text.get(at)?;
    if first.is_ascii() {
        return Some((first.into(), at + 1));
    }
    let len = Some(first.leading_ones() as usize).filter(|len| (2..=6).contains(len))?;
    let code = (at + 1..at + len).try_fold(u32::from(first & 0x7f >> len), |code, at| {
        continues(text, at).then(|| code << 6 | u32::from(text[at] & 0x3f))
    })?;
    let is_valid = code >= LEAST_CODES[len - 1] && (is_lax || char::from_u32(code).is_some());
    is_valid.then_some((code.into(), at + len))
}

fn from_codes(vm: &mut Vm, args: Args) -> Result<Ret> {
    let mut text = Buffer::take(vm);
    for n in 1..=args.len() {
        let code = args.int(n)?;
        ensure((0..1 << 31).contains(&code), n, "value out of range")?;
        let more = LEAST_CODES.iter().rposition(|&least| code >= least.into()).unwrap_or(0);
        let lead = if more == 0 { 0 } else { 0xff << (7 - more) };
        text.push(lead | (code >> (6 * more)) as u8)?;
        (0..more)
            .rev()
            .try_for_each(|place| text.push(0x80 | (code >> (6 * place)) as u8 & 0x3f))?;
    }
    Ret::one(text.finish(vm)?)
}

/// Argument `n` as a position that counts from the start, or 0 if it lies before that.
fn position(args: Args, n: usize, default: i64, text: &[u8]) -> Result<usize> {
    let given = args.int_or(n, default)?;
    Ok(if given < 0 { (given + text.len() as i64 + 1).max(0) } else { given } as usize)
}

fn codepoint(vm: &mut Vm, args: Args) -> Result<Ret> {
    let text = args.string(vm, 1)?;
    let text = text.bytes();
    let first = position(args, 2, 1, text)?;
    let last = position(args, 3, first as i64, text)?;
    ensure(first >= 1, 2, "out of bounds")?;
    ensure(last <= text.len(), 3, "out of bounds")?;
    if last.saturating_sub(first) >= Vm::MOST_VALUES {
        return Err(Error::library("stack overflow (string slice too long)"));
    }
    vm.returns.clear();
    let mut at = first - 1;
    while at < last {
        let decoded = decode(text, at, args.get(4).is_truthy());
        let (code, after) = decoded.ok_or_else(|| Error::library(INVALID))?;
        vm.returns.push(code.into());
        at = after;
    }
    Ok(Ret::Many)
}

fn len(vm: &mut Vm, args: Args) -> Result<Ret> {
    let text = args.string(vm, 1)?;
    let text = text.bytes();
    let (first, last) = (position(args, 2, 1, text)?, position(args, 3, -1, text)?);
    ensure((1..=text.len() + 1).contains(&first), 2, "initial position out of bounds")?;
    ensure(last <= text.len(), 3, "final position out of bounds")?;
    let (mut at, mut count, is_lax) = (first - 1, 0, args.get(4).is_truthy());
    while at < last {
        let Some((_, after)) = decode(text, at, is_lax) else {
            return vm.return_all([Value::NIL, (at as i64 + 1).into()]);
        };
        (at, count) = (after, count + 1);
    }
    Ret::one(count)
}

fn offset(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (text, n) = (args.string(vm, 1)?, args.int(2)?);
    let text = text.bytes();
    let from = position(args, 3, if n >= 0 { 1 } else { text.len() as i64 + 1 }, text)?;
    ensure((1..=text.len() + 1).contains(&from), 3, "position out of bounds")?;
    let (at, skipped) = (from - 1, (n.unsigned_abs() as usize).saturating_sub(1));
    if n != 0 && continues(text, at) {
        return Err(Error::library("initial position is a continuation byte"));
    }
    let starts = |&at: &usize| at == 0 || !continues(text, at);
    let found = match n {
        0 => (0..=at).rfind(starts),
        1.. => (at..=text.len()).filter(starts).nth(skipped),
        _ => (0..at).rev().filter(starts).nth(skipped),
    };
    Ret::one(found.map(|at| at as i64 + 1))
}

fn codes(vm: &mut Vm, args: Args) -> Result<Ret> {
    let text = args.string(vm, 1)?;
    ensure(!continues(text.bytes(), 0), 1, INVALID)?;
    let iterator = private(vm, if args.get(2).is_truthy() { "codes_lax" } else { "codes_strict" });
    vm.return_all([iterator, text.into(), 0.into()])
}

fn next_code(vm: &mut Vm, args: Args, is_lax: bool) -> Result<Ret> {
    let text = args.string(vm, 1)?;
    let text = text.bytes();
    let previous = args.get(2).coerce_to_int().unwrap_or(0) as usize;
    let Some(at) = (previous..text.len()).find(|&at| !continues(text, at)) else {
        return Ok(Ret::None);
    };
    match decode(text, at, is_lax).filter(|&(_, after)| !continues(text, after)) {
        Some((code, _)) => vm.return_all([(at as i64 + 1).into(), code.into()]),
        None => Err(Error::library(INVALID)),
    }
}
