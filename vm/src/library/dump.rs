//! Binary chunks: Lua 5.4's header, then the source of a chunk and which function of it is meant.
//!
//! Invariant: loading trusts nothing. It checks every field and compiles the source anew, so no
//! chunk can break memory safety, and none depends on today's bytecode.
//!
//! After the header come a version byte, a byte that says whether the chunk is stripped, and four
//! fields, each after its length in eight little-endian bytes: the chunk's name, its source, the
//! function's number in the order of the text, and the function's [`outline`]. A checksum of all
//! the bytes before it ends the chunk.

use moonwake_heap::Value;
use moonwake_syntax::Function;

use super::buffer::Buffer;
use super::load::Loaded;
use crate::error::{Error, Result, compose};
use crate::native::{Args, Ret};
use crate::vm::Vm;

/// The first byte of a binary chunk, which cannot start a program.
pub(super) const ESCAPE: u8 = 0x1b;

/// A new format gets the next number, and [`decode`] must go on reading the earlier ones.
/// `tests/chunks` has samples of each.
const FORMAT_VERSION: u8 = 1;

/// Each part of the header, and what is wrong with a chunk that differs there.
const HEADER: &[(&[u8], &str)] = &[
    (b"\x1bLua", "not a binary chunk"),
    (&[0x54], "version mismatch"),
    (&[0], "format mismatch"),
    (b"\x19\x93\r\n\x1a\n", "corrupted chunk"),
    (&[4], "Instruction size mismatch"),
    (&[8], "lua_Integer size mismatch"),
    (&[8], "lua_Number size mismatch"),
    (&0x5678_i64.to_ne_bytes(), "integer format mismatch"),
    (&370.5_f64.to_ne_bytes(), "float format mismatch"),
    (b"Moonwake", "made by another implementation of Lua"),
    (&[FORMAT_VERSION], "made by another version of Moonwake"),
];

/// FNV-1a.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step).to_le_bytes()
}

/// What a program can tell of a function without calling it. It is part of the format, so the
/// compiler's order of functions and of upvalues cannot change.
fn outline(function: &Function) -> Vec<u8> {
    let Function { first_line, last_line, params, .. } = function;
    let upvalues: Vec<&str> = function.upvalues.iter().map(|upvalue| &*upvalue.name).collect();
    format!("{first_line} {last_line} {params} {}", upvalues.join(" ")).into_bytes()
}

pub(super) fn dump(vm: &mut Vm, args: Args) -> Result<Ret> {
    let closure = args.function(1)?.as_closure();
    let proto = closure.ok_or_else(|| Error::library("unable to dump given function"))?.proto;
    let is_stripped = args.get(2).is_truthy() || proto.chunk.is_stripped;
    let name: &[u8] = if is_stripped { b"=?" } else { proto.chunk.name.bytes() };
    let mut out = Buffer::take(vm);
    HEADER.iter().try_for_each(|(part, _)| out.add(part))?;
    out.push(is_stripped.into())?;
    let (ordinal, outline) = (proto.ordinal.to_le_bytes(), outline(&proto.function));
    for field in [name, proto.chunk.source.bytes(), &ordinal, &outline] {
        out.add(&(field.len() as u64).to_le_bytes())?;
        out.add(field)?;
    }
    out.add(&checksum(out.bytes()))?;
    Ret::one(out.finish(vm)?)
}

type Decoded<T> = std::result::Result<T, &'static str>;

const CORRUPTED: &str = "corrupted chunk";

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Decoded<&'a [u8]> {
    rest.split_off(..count).ok_or("truncated chunk")
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Decoded<&'a [u8]> {
    let len = u64::from_le_bytes(take(rest, 8)?.try_into().or(Err(CORRUPTED))?);
    take(rest, len as usize)
}

fn nth_function(main: Function, ordinal: u32) -> Option<Function> {
    let mut ahead = vec![main];
    for _ in 0..ordinal {
        let passed = ahead.pop()?;
        ahead.extend(passed.children.into_iter().rev());
    }
    ahead.pop()
}

/// The fields of a chunk.
struct Dumped<'a> {
    is_stripped: bool,
    name: &'a [u8],
    source: &'a [u8],
    ordinal: u32,
    outline: &'a [u8],
}

fn decode(bytes: &[u8]) -> Decoded<Dumped<'_>> {
    let rest = &mut &*bytes;
    for &(part, problem) in HEADER {
        if take(rest, part.len())? != part {
            return Err(problem);
        }
    }
    let is_stripped = take(rest, 1)? != [0];
    let (name, source) = (take_field(rest)?, take_field(rest)?);
    let (ordinal, outline) = (take_field(rest)?, take_field(rest)?);
    let covered = &bytes[..bytes.len() - rest.len()];
    if take(rest, 8)? != checksum(covered) {
        return Err(CORRUPTED);
    }
    let ordinal = u32::from_le_bytes(ordinal.try_into().or(Err(CORRUPTED))?);
    Ok(Dumped { is_stripped, name, source, ordinal, outline })
}

pub(super) fn load(vm: &mut Vm, bytes: &[u8], name: &[u8], environment: Value) -> Loaded {
    let refuse = |problem: &str| {
        let name = match name {
            [b'@' | b'=', name @ ..] => name,
            [ESCAPE, ..] => b"binary string",
            _ => name,
        };
        Ok(Err(compose(&[name, b": bad binary format (", problem.as_bytes(), b")"])))
    };
    let dumped = match decode(bytes) {
        Ok(dumped) => dumped,
        Err(problem) => return refuse(problem),
    };
    let found = vm.compile(dumped.source)?.ok().and_then(|main| nth_function(main, dumped.ordinal));
    let Some(function) = found.filter(|found| outline(found) == dumped.outline) else {
        return refuse(CORRUPTED);
    };
    let (name, source) = (vm.heap.string(dumped.name)?, vm.heap.string(dumped.source)?);
    let chunk = vm.heap.new_chunk(name, source, dumped.is_stripped);
    vm.instantiate(function, chunk, dumped.ordinal, environment).map(Ok)
}
