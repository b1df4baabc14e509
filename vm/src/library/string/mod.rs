//! The `string` module, and the metatable of strings.

mod format;
mod matching;
mod pack;
mod substitute;

use moonwake_heap::{Gc, Str, Table, Value};
use moonwake_syntax::{ArithError, ArithOp, Number, arith};

pub use self::format::plain_pieces;
pub use self::matching::Search;
use super::arguments::ensure;
use super::base::has_custom_text;
use super::buffer::Buffer;
use super::{Part, dump};
use crate::error::{Error, Result};
use crate::native::{Access, Args, NativeDef, NativeFn, Ret};
use crate::vm::Vm;

const fn def(name: &'static str, call: NativeFn) -> NativeDef {
    NativeDef::new(name, Access::NoTables, call).repeatable()
}

/// A metamethod that converts strings to numbers, or defers to its second operand's.
macro_rules! operator {
    ($event:literal, $op:ident) => {
        def(concat!("strings.__", $event), |_, args| arithmetic(args, $event, ArithOp::$op))
            .with_body(|vm, args| {
                args.get(2).as_str().is_none() && vm.metatable(args.get(2)).is_some()
            })
    };
}

pub(super) const PART: Part = Part {
    module: "string",
    natives: &[
        &def("string.len", |vm, args| Ret::one(args.string(vm, 1)?.len() as i64)),
        &def("string.sub", sub),
        &def("string.byte", byte),
        &def("string.char", from_bytes),
        &def("string.rep", rep),
        &def("string.lower", |vm, args| transform(vm, args, <[u8]>::make_ascii_lowercase)),
        &def("string.upper", |vm, args| transform(vm, args, <[u8]>::make_ascii_uppercase)),
        &def("string.reverse", |vm, args| transform(vm, args, <[u8]>::reverse)),
        &def("string.find", matching::find),
        &def("string.match", matching::first_match),
        &def("string.gmatch", matching::gmatch),
        &NativeDef::new("string.gsub", Access::ReadsTables, substitute::gsub)
            .repeatable()
            .with_body(substitute::calls_back),
        &NativeDef::new("string.format", Access::ReadsTables, format::format)
            .repeatable()
            .with_body(|vm, args| args.from(2).any(|value| has_custom_text(vm, value))),
        &def("string.pack", pack::pack),
        &def("string.packsize", pack::packsize),
        &def("string.unpack", pack::unpack),
        &def("string.dump", dump::dump),
        &operator!("add", Add),
        &operator!("sub", Sub),
        &operator!("mul", Mul),
        &operator!("mod", Mod),
        &operator!("pow", Pow),
        &operator!("div", Div),
        &operator!("idiv", FloorDiv),
        &def("strings.__unm", negate),
        &NativeDef::helper("gsub_start", Access::NoTables, substitute::start),
        &NativeDef::helper("gsub_step", Access::NoTables, substitute::step),
        &NativeDef::helper("gsub_captures", Access::NoTables, substitute::captures),
        &NativeDef::helper("text_arguments", Access::NoTables, format::text_arguments),
        &NativeDef::helper("format_plainly", Access::ReadsTables, format::format),
    ],
    code: r#"
        function body_string_gsub(text, pattern, replacement, limit)
          local job, first, second, has_many = gsub_start(text, pattern, replacement, limit)
          if not job then return first, 0 end
          local is_table = type(replacement) == "table"
          while true do
            local value
            if is_table then value = replacement[first]
            elseif not has_many then value = replacement(first)
            elseif second then value = replacement(first, second)
            else value = replacement(gsub_captures(job, text)) end
            local following, count, next_second = gsub_step(job, text, value)
            if count then return following, count end
            first, second = following, next_second
          end
        end

        function body_string_format(...)
          local args, wanted = table_pack(...), text_arguments(...)
          for n = 1, #wanted do args[wanted[n]] = text_of(args[wanted[n]]) end
          return (format_plainly(spread(args, args.n)))
        end

        function defer(a, b, event)
          local custom = metafield(b, "__" .. event)
          if custom ~= nil then return (custom(a, b)) end
          fail("attempt to " .. event .. " a '" .. type(a) .. "' with a '" .. type(b) .. "'")
        end
        function are_numeric(a, b) return type(b) == "number" and tonumber(a) end
        function body_strings___add(a, b)
          return are_numeric(a, b) and tonumber(a) + b or defer(a, b, "add")
        end
        function body_strings___sub(a, b)
          return are_numeric(a, b) and tonumber(a) - b or defer(a, b, "sub")
        end
        function body_strings___mul(a, b)
          return are_numeric(a, b) and tonumber(a) * b or defer(a, b, "mul")
        end
        function body_strings___mod(a, b)
          return are_numeric(a, b) and tonumber(a) % b or defer(a, b, "mod")
        end
        function body_strings___pow(a, b)
          return are_numeric(a, b) and tonumber(a) ^ b or defer(a, b, "pow")
        end
        function body_strings___div(a, b)
          return are_numeric(a, b) and tonumber(a) / b or defer(a, b, "div")
        end
        function body_strings___idiv(a, b)
          return are_numeric(a, b) and tonumber(a) // b or defer(a, b, "idiv")
        end"#,
    finish,
};

fn finish(vm: &mut Vm, string: Gc<Table>) -> Result<()> {
    let metatable = super::table_of(vm, &PART, "strings")?;
    metatable.set_field(&mut vm.heap, "__index", string)?;
    let any_string = vm.word("");
    vm.set_metatable(any_string, Some(metatable));
    Ok(())
}

fn operands(args: Args, event: &str) -> Result<(Number, Number)> {
    let (a, b) = (args.get(1), args.get(2));
    a.coerce_to_number().zip(b.coerce_to_number()).ok_or_else(|| {
        let (a, b) = (a.type_name(), b.type_name());
        Error::library(format!("attempt to {event} a '{a}' with a '{b}'"))
    })
}

fn arithmetic(args: Args, event: &str, op: ArithOp) -> Result<Ret> {
    let (a, b) = operands(args, event)?;
    Ret::one(arith(op, a, b).map_err(|error| match error {
        ArithError::ModuloByZero => Error::runtime("attempt to perform 'n%0'"),
        _ => Error::runtime("attempt to divide by zero"),
    })?)
}

fn negate(_: &mut Vm, args: Args) -> Result<Ret> {
    match operands(args, "unm")?.1 {
        Number::Int(int) => Ret::one(int.wrapping_neg()),
        Number::Float(float) => Ret::one(-float),
    }
}

/// The offset at which a slice from `position` starts. It may lie past the end.
#[inline]
fn start_offset(position: i64, len: usize) -> usize {
    match position {
        1.. => position as usize - 1,
        0 => 0,
        _ => len.saturating_sub(position.unsigned_abs() as usize),
    }
}

/// The bytes from `first` to `last`, which count from the end if they are negative.
#[inline]
fn slice(bytes: &[u8], first: i64, last: i64) -> &[u8] {
    let end = match last {
        0.. => bytes.len().min(last as usize),
        _ => (bytes.len() + 1).saturating_sub(last.unsigned_abs() as usize),
    };
    bytes.get(start_offset(first, bytes.len())..end).unwrap_or_default()
}

/// The string for a slice of `whole`.
#[inline]
fn substring(vm: &mut Vm, whole: Gc<Str>, part: &[u8]) -> Result<Value> {
    Ok(if part.len() == whole.len() { whole } else { vm.short_or_new_string(part)? }.into())
}

fn sub(vm: &mut Vm, args: Args) -> Result<Ret> {
    let string = args.string(vm, 1)?;
    Ret::one(substring(vm, string, slice(string.bytes(), args.int(2)?, args.int_or(3, -1)?))?)
}

fn byte(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (string, first) = (args.string(vm, 1)?, args.int_or(2, 1)?);
    match slice(string.bytes(), first, args.int_or(3, first)?) {
        &[byte] => Ret::one(i64::from(byte)),
        bytes if bytes.len() < Vm::MOST_VALUES => {
            vm.return_all(bytes.iter().map(|&byte| i64::from(byte).into()))
        }
        _ => Err(Error::library("stack overflow (string slice too long)")),
    }
}

fn from_bytes(vm: &mut Vm, args: Args) -> Result<Ret> {
    let mut text = Buffer::take(vm);
    for n in 1..=args.len() {
        let code = args.int(n)?;
        ensure((0..=255).contains(&code), n, "value out of range")?;
        text.push(code as u8)?;
    }
    Ret::one(text.finish(vm)?)
}

fn rep(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (text, count) = (args.string(vm, 1)?, args.int(2)?.max(0) as usize);
    let separator = args.optional_string(vm, 3)?;
    let (text, separator) = (text.bytes(), separator.as_ref().map_or(&[][..], Gc::bytes));
    let period = text.len() + separator.len();
    if period.saturating_mul(count) > Str::MAX_LEN {
        return Err(Error::library("resulting string too large"));
    }
    vm.spend((period * count / 16) as u64)?;
    let len = (period * count).saturating_sub(separator.len());
    Ret::one(vm.heap.string_with(len, |result| {
        let first = text.iter().chain(separator);
        result.iter_mut().zip(first).for_each(|(byte, &original)| *byte = original);
        let mut filled = period;
        while filled < len {
            result.copy_within(..filled.min(len - filled), filled);
            filled *= 2;
        }
    })?)
}

#[inline]
fn transform(vm: &mut Vm, args: Args, change: impl FnOnce(&mut [u8])) -> Result<Ret> {
    let original = args.string(vm, 1)?;
    Ret::one(vm.heap.string_with(original.len(), |result| {
        result.copy_from_slice(original.bytes());
        change(result);
    })?)
}
