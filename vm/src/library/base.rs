//! The basic functions that neither iterate, load, collect nor handle errors.

use std::borrow::Cow;

use moonwake_heap::{Event, Gc, Table, Tag, Value};

use super::Part;
use super::arguments::before_zero;
use super::buffer::Buffer;
use super::io::{Stream, delegating, interruptibly};
use crate::error::{Error, FAILED_ASSERTION, Fault, Result, compose};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::text::{Digits, is_space};
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        &NativeDef::new("assert", Access::NoTables, assert),
        &NativeDef::new("type", Access::NoTables, |vm, args| {
            Ret::one(vm.type_names[args.any(1)?.tag() as usize])
        }),
        &NativeDef::new("select", Access::NoTables, select),
        &NativeDef::new("tonumber", Access::NoTables, tonumber),
        &NativeDef::new("tostring", Access::ReadsTables, tostring)
            .with_body(|vm, args| args.len() > 0 && has_custom_text(vm, args.get(1))),
        &NativeDef::new("print", Access::ReadsTables, |vm, args| interruptibly(vm, args, print))
            .with_body(|vm, args| args.from(1).any(|value| has_custom_text(vm, value))),
        &delegating!("warn", warn),
        &NativeDef::new("rawequal", Access::NoTables, |_, args| {
            Ret::one(args.any(1)?.raw_equals(args.any(2)?))
        }),
        &NativeDef::new("rawlen", Access::ReadsTables, rawlen),
        &NativeDef::new("rawget", Access::ReadsTables, |_, args| {
            Ret::one(args.table(1)?.raw_get(args.any(2)?))
        }),
        &NativeDef::new("rawset", Access::WritesTables, |vm, args| {
            args.table(1)?.raw_set(&mut vm.heap, args.any(2)?, args.any(3)?)?;
            Ret::one(args.get(1))
        }),
        &NativeDef::new("getmetatable", Access::WritesTables, getmetatable),
        &NativeDef::new("setmetatable", Access::WritesTables, setmetatable),
        &NativeDef::helper("plain_text", Access::ReadsTables, tostring),
        &NativeDef::helper("check_text", Access::NoTables, |vm, args| {
            let text = vm.coerce_to_string(args.get(1));
            Ret::one(text.ok_or_else(|| Error::library("'__tostring' must return a string"))?)
        }),
        &NativeDef::helper("print_piece", Access::NoTables, |vm, args| {
            interruptibly(vm, args, print_piece)
        }),
        &NativeDef::helper("fail", Access::NoTables, |vm, args| {
            Err(Fault::Message(args.string(vm, 1)?).into())
        }),
    ],
    code: r#"
        function body_tostring(value) return (text_of(value)) end

        function body_print(...)
          local values = table_pack(...)
          for n = 1, values.n do print_piece(text_of(values[n]), n, values.n) end
        end"#,
    finish: |vm, globals| {
        let version = vm.word("Lua 5.4");
        Ok(globals.set_field(&mut vm.heap, "_VERSION", version)?)
    },
};

#[inline]
pub(super) fn has_custom_text(vm: &Vm, value: Value) -> bool {
    !vm.metamethod(value, Event::ToString).is_nil()
}

/// What `%p` shows for a value that has an identity.
pub(super) fn address_of(value: Value) -> Option<u64> {
    let block = value.as_userdata().and_then(|userdata| userdata.block());
    let own = (value.is_collectable() || value.tag() == Tag::Light).then(|| value.bits());
    block.map(|block| block.addr().get() as u64).or(own)
}

/// Gives `use_text` what `tostring` makes of a value without `__tostring`.
#[inline]
pub(super) fn with_plain_text<T>(vm: &Vm, value: Value, use_text: impl FnOnce(&[u8]) -> T) -> T {
    if let Some(string) = value.as_str() {
        use_text(string.bytes())
    } else if let Some(digits) = Digits::of(value) {
        use_text(digits.bytes())
    } else {
        use_text(&describe(vm, value))
    }
}

fn describe(vm: &Vm, value: Value) -> Cow<'static, [u8]> {
    match (value.tag(), address_of(value)) {
        (Tag::True, _) => b"true".into(),
        (Tag::False, _) => b"false".into(),
        (_, None) => b"nil".into(),
        (_, Some(address)) => {
            let name = vm.metamethod(value, Event::Name).as_str();
            let name = name.as_ref().map_or(value.type_name().as_bytes(), Gc::bytes);
            let address = if address == 0 { ": (nil)".into() } else { format!(": {address:#x}") };
            compose(&[name, address.as_bytes()]).into()
        }
    }
}

fn tostring(vm: &mut Vm, args: Args) -> Result<Ret> {
    let value = args.any(1)?;
    match vm.coerce_to_string(value) {
        Some(text) => Ret::one(text),
        None => Ret::one(vm.string(describe(vm, value))?),
    }
}

fn print(vm: &mut Vm, args: Args) -> Result<Ret> {
    let mut line = Buffer::take(vm);
    for (index, value) in args.from(1).enumerate() {
        line.add(if index > 0 { b"\t" } else { b"" })?;
        with_plain_text(vm, value, |text| line.add(text))?;
    }
    line.push(b'\n')?;
    Stream::output().show(line.bytes());
    line.release(vm);
    Ok(Ret::None)
}

/// Prints a text that is the `n`th of `count`.
fn print_piece(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (text, n, count) = (args.string(vm, 1)?, args.int(2)?, args.int(3)?);
    let before: &[u8] = if n > 1 { b"\t" } else { b"" };
    let after: &[u8] = if n == count { b"\n" } else { b"" };
    let mut piece = Buffer::take(vm);
    [before, text.bytes(), after].into_iter().try_for_each(|part| piece.add(part))?;
    Stream::output().show(piece.bytes());
    piece.release(vm);
    Ok(Ret::None)
}

fn warn(vm: &mut Vm, args: Args) -> Result<Ret> {
    let mut message = Buffer::take(vm);
    for n in 1..=args.len().max(1) {
        message.add(before_zero(args.string(vm, n)?.bytes()))?;
    }
    match message.bytes() {
        _ if !vm.library.roots.warner.is_nil() => {
            return vm.call_instead(vm.library.roots.warner, args.from(1));
        }
        b"@on" if args.len() == 1 => vm.library.shows_warnings = true,
        b"@off" if args.len() == 1 => vm.library.shows_warnings = false,
        [b'@', ..] if args.len() == 1 => {}
        message => super::warn(vm, message),
    }
    Ok(Ret::None)
}

fn assert(vm: &mut Vm, args: Args) -> Result<Ret> {
    match (args.any(1)?.is_truthy(), args.len()) {
        (true, 1) => Ret::one(args.get(1)),
        (true, _) => vm.return_all(args.from(1)),
        (false, 1) => Err(Error::library(FAILED_ASSERTION)),
        (false, _) => Err(match args.get(2).as_str() {
            Some(message) => Fault::Message(message).into(),
            None => Error::value(args.get(2)),
        }),
    }
}

fn select(vm: &mut Vm, args: Args) -> Result<Ret> {
    let count = args.len() as i64 - 1;
    if args.get(1).as_str().is_some_and(|selector| selector.bytes().starts_with(b"#")) {
        return Ret::one(count);
    }
    let skipped = match args.int(1)? {
        n if n > 0 => (n - 1).min(count),
        n if n < 0 && n >= -count => count + n,
        _ => return Err(Error::argument(1, "index out of range")),
    };
    vm.return_all(args.from(2 + skipped as usize))
}

fn tonumber(_: &mut Vm, args: Args) -> Result<Ret> {
    if args.get(2).is_nil() {
        return Ret::one(args.any(1)?.coerce_to_number());
    }
    let base = args.int(2)?;
    let text = args.get(1).as_str().ok_or_else(|| args.type_error(1, "string"))?;
    if !(2..=36).contains(&base) {
        return Err(Error::argument(2, "base out of range"));
    }
    Ret::one(parse_in_base(text.bytes(), base))
}

fn parse_in_base(text: &[u8], base: i64) -> Option<i64> {
    let start = text.iter().position(|&byte| !is_space(byte))?;
    let end = text.iter().rposition(|&byte| !is_space(byte))?;
    let (sign, digits) = match &text[start..=end] {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let magnitude = digits.iter().try_fold(0_i64, |total, &digit| {
        Some(total.wrapping_mul(base).wrapping_add(char::from(digit).to_digit(base as u32)?.into()))
    })?;
    (!digits.is_empty()).then(|| magnitude.wrapping_mul(sign))
}

fn rawlen(_: &mut Vm, args: Args) -> Result<Ret> {
    let value = args.get(1);
    let len = value.as_table().map(Gc::<Table>::len).or_else(|| value.as_str().map(|s| s.len()));
    Ret::one(len.ok_or_else(|| args.type_error(1, "table or string"))? as i64)
}

fn getmetatable(vm: &mut Vm, args: Args) -> Result<Ret> {
    let value = args.any(1)?;
    let disguise = vm.metamethod(value, Event::Metatable);
    Ret::one(if disguise.is_nil() { vm.shown_metatable(value).into() } else { disguise })
}

/// Argument 2 of a function that sets a metatable.
#[inline]
pub(super) fn new_metatable(args: Args) -> Result<Option<Gc<Table>>> {
    match args.get(2).as_table() {
        None if args.len() < 2 || !args.get(2).is_nil() => Err(args.type_error(2, "nil or table")),
        metatable => Ok(metatable),
    }
}

fn setmetatable(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (table, metatable) = (Value::from(args.writable_table(1)?), new_metatable(args)?);
    if !vm.metamethod(table, Event::Metatable).is_nil() {
        return Err(Error::library("cannot change a protected metatable"));
    }
    vm.set_metatable(table, metatable);
    Ret::one(table)
}
