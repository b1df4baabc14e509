//! Binary chunks: Lua 5.4's header, then the source of a function and what it sees around it.
//!
//! Invariant: loading trusts nothing. It checks every field and compiles the source anew, so no
//! chunk can break memory safety, and none depends on today's bytecode.
//!
//! After the header come a version byte, a byte that says whether the chunk is stripped, and four
//! fields, each after its length in eight little-endian bytes: the chunk's name, a source, a
//! *place*, and the function's [`outline`]. A checksum of all the bytes before it ends the chunk.
//!
//! | Format | Source | Place |
//! |---|---|---|
//! | 1 | The whole chunk | The function's number in the order of the text, in four bytes |
//! | 2, for a main function | The whole chunk | Empty |
//! | 2, for another | The function from its parameters on | See [`describe_place`] |

use moonwake_heap::{Gc, Str, Value};
use moonwake_syntax::{Capture, Constant, Excerpt, Function, Nested, Origin, Packed, Upvalue};

use super::buffer::Buffer;
use super::load::Loaded;
use crate::error::{Error, Result, compose};
use crate::native::{Args, Ret};
use crate::vm::Vm;

/// The first byte of a binary chunk, which cannot start a program.
pub(super) const ESCAPE: u8 = 0x1b;

/// A new format gets the next number, and [`decode`] must go on reading the earlier ones.
/// `tests/chunks` has samples of each.
const FORMAT_VERSION: u8 = 2;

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

/// A list of packed values: the line of the `function`, the line of the parameters, whether it is a
/// method, and the names of its upvalues. Each folded variable follows, as an `Open`, its name, and
/// its value or for nil a `Close`.
fn describe_place(function: &Function) -> Vec<u8> {
    let (origin, mut out) = (&function.origin, Vec::new());
    let lines = [function.first_line, origin.line].map(|line| Packed::Int(line.into()));
    let upvalues = function.upvalues.iter().map(|upvalue| Packed::Str(upvalue.name.as_bytes()));
    let folded = origin.folded.iter().flat_map(|(name, value)| {
        let value = match value {
            Constant::Nil => Packed::Close,
            Constant::Bool(value) => Packed::Bool(*value),
            Constant::Int(value) => Packed::Int(*value),
            Constant::Float(value) => Packed::Float(*value),
            Constant::Str(text) => Packed::Str(text),
        };
        [Packed::Open, Packed::Str(name.as_bytes()), value]
    });
    let steps = lines.into_iter().chain([Packed::Bool(origin.is_method)]).chain(upvalues);
    steps.chain(folded).for_each(|step| step.write(&mut out));
    out
}

/// What [`describe_place`] has written.
struct Place {
    first_line: u32,
    upvalues: Vec<Upvalue>,
    origin: Origin,
}

/// No function can name more variables around it: 200 in each of 200 functions.
const MOST_VARIABLES: usize = 40_000;

fn read_place(mut bytes: &[u8]) -> Option<Place> {
    let mut next = || Packed::read(&mut bytes);
    let (Packed::Int(first_line), Packed::Int(line), Packed::Bool(is_method)) =
        (next()?, next()?, next()?)
    else {
        return None;
    };
    let line = u32::try_from(line).ok().filter(|line| (1..=1 << 30).contains(line))?;
    let first_line = u32::try_from(first_line).ok().filter(|first| (1..=line).contains(first))?;
    let (mut upvalues, mut folded) = (Vec::new(), Vec::new());
    while let Some(step) = next() {
        if let Packed::Str(name) = step {
            upvalues.push(Upvalue {
                name: name.into(),
                capture: Capture::Upvalue(0),
                constant: true,
            });
        } else if let (Packed::Open, Packed::Str(name)) = (step, next()?) {
            let value = match next()? {
                Packed::Close => Constant::Nil,
                Packed::Bool(value) => Constant::Bool(value),
                Packed::Int(value) => Constant::Int(value),
                Packed::Float(value) if !value.is_nan() => Constant::Float(value),
                Packed::Str(text) => Constant::Str(text.into()),
                _ => return None,
            };
            folded.push((str::from_utf8(name).ok()?.as_bytes().into(), value));
        } else {
            return None;
        }
        (upvalues.len() + folded.len() <= MOST_VARIABLES).then_some(())?;
    }
    // The text will follow as many newlines as put it on its line.
    Some(Place {
        first_line,
        upvalues,
        origin: Origin { text: line - 1..u32::MAX, line, is_method, folded },
    })
}

pub(super) fn dump(vm: &mut Vm, args: Args) -> Result<Ret> {
    let closure = args.function(1)?.as_closure();
    let proto = closure.ok_or_else(|| Error::library("unable to dump given function"))?.proto;
    let is_stripped = args.get(2).is_truthy() || proto.chunk.is_stripped;
    let name: &[u8] = if is_stripped { b"=?" } else { proto.chunk.name.bytes() };
    let mut out = Buffer::take(vm);
    HEADER.iter().try_for_each(|(part, _)| out.add(part))?;
    out.add(&[FORMAT_VERSION, is_stripped.into()])?;
    let (whole, text) = (proto.chunk.source.bytes(), &proto.function.origin.text);
    let (source, place) = match whole.get(text.start as usize..text.end as usize) {
        Some(part @ [_, ..]) => (part, describe_place(&proto.function)),
        _ => (whole, Vec::new()),
    };
    for field in [name, source, &place, &outline(&proto.function)] {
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
    version: u8,
    is_stripped: bool,
    name: &'a [u8],
    source: &'a [u8],
    place: &'a [u8],
    outline: &'a [u8],
}

fn decode(bytes: &[u8]) -> Decoded<Dumped<'_>> {
    let rest = &mut &*bytes;
    for &(part, problem) in HEADER {
        if take(rest, part.len())? != part {
            return Err(problem);
        }
    }
    let version = take(rest, 1)?[0];
    if !(1..=FORMAT_VERSION).contains(&version) {
        return Err("made by another version of Moonwake");
    }
    let is_stripped = take(rest, 1)? != [0];
    let (name, source) = (take_field(rest)?, take_field(rest)?);
    let (place, outline) = (take_field(rest)?, take_field(rest)?);
    let covered = &bytes[..bytes.len() - rest.len()];
    if take(rest, 8)? != checksum(covered) {
        return Err(CORRUPTED);
    }
    Ok(Dumped { version, is_stripped, name, source, place, outline })
}

/// The function that `dumped` is about, with the source that its offsets and lines refer to.
fn compile(vm: &mut Vm, dumped: &Dumped) -> Result<Option<(Function, Gc<Str>)>> {
    if dumped.version == 1 || dumped.place.is_empty() {
        let ordinal = match dumped.version {
            1 => dumped.place.try_into().ok().map(u32::from_le_bytes),
            _ => Some(0),
        };
        let nested = if ordinal == Some(0) { Nested::Stubs } else { Nested::Compiled };
        let main = vm.compile(dumped.source, None, nested)?.ok();
        let function = main.zip(ordinal).and_then(|(main, ordinal)| nth_function(main, ordinal));
        return Ok(function.zip(Some(vm.heap.string(dumped.source)?)));
    }
    let Some(Place { first_line, upvalues, origin }) = read_place(dumped.place) else {
        return Ok(None);
    };
    let start = origin.text.start as usize;
    let source = vm.heap.string_with(start + dumped.source.len(), |bytes| {
        bytes[..start].fill(b'\n');
        bytes[start..].copy_from_slice(dumped.source);
    })?;
    let excerpt = Excerpt { origin: &origin, first_line, upvalues: &upvalues };
    Ok(vm.compile(source.bytes(), Some(&excerpt), Nested::Stubs)?.ok().zip(Some(source)))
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
    let found = compile(vm, &dumped)?.filter(|(found, _)| outline(found) == dumped.outline);
    let Some((function, source)) = found else { return refuse(CORRUPTED) };
    let name = vm.heap.string(dumped.name)?;
    let chunk = vm.heap.new_chunk(name, source, dumped.is_stripped);
    vm.instantiate(function, chunk, environment).map(Ok)
}
