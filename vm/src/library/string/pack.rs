//! `string.pack`, `string.unpack` and `string.packsize`.

use moonwake_heap::{Str, Value};

use super::start_offset;
use crate::error::{Error, Result};
use crate::library::arguments::{before_zero, ensure};
use crate::library::buffer::Buffer;
use crate::native::{Args, Ret};
use crate::vm::Vm;

const WIDEST_INTEGER: usize = 16;
const NATIVE_ALIGNMENT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    /// A string of the field's size.
    Fixed,
    /// A string after its length, which has the field's size.
    Counted,
    /// A string and a zero.
    Terminated,
    Padding,
    /// Padding to the alignment of the next option.
    Align,
    /// An option that only changes the settings.
    Setting,
}

struct Field {
    kind: Kind,
    size: usize,
    /// How many bytes come before it, to align it.
    gap: usize,
}

struct Format<'a> {
    rest: &'a [u8],
    is_little_endian: bool,
    most_alignment: usize,
}

impl<'a> Format<'a> {
    fn new(text: &'a [u8]) -> Self {
        let rest = before_zero(text);
        Format { rest, is_little_endian: cfg!(target_endian = "little"), most_alignment: 1 }
    }

    /// Digits that would make the number too large are left to be an invalid option.
    fn number(&mut self) -> Option<usize> {
        let mut number = None;
        while let [digit @ b'0'..=b'9', after @ ..] = self.rest
            && number.unwrap_or(0) <= (Str::MAX_LEN - 9) / 10
        {
            number = Some(number.unwrap_or(0) * 10 + usize::from(digit - b'0'));
            self.rest = after;
        }
        number
    }

    fn integer_size(&mut self, default: usize) -> Result<usize> {
        match self.number().unwrap_or(default) {
            size @ 1..=WIDEST_INTEGER => Ok(size),
            size => Err(Error::library(format!("integral size ({size}) out of limits [1,16]"))),
        }
    }

    fn option(&mut self) -> Result<Option<(Kind, usize)>> {
        let Some(&letter) = self.rest.split_off_first() else { return Ok(None) };
        let integer = if letter.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
        match letter {
            b'<' | b'>' => self.is_little_endian = letter == b'<',
            b'=' => self.is_little_endian = cfg!(target_endian = "little"),
            b'!' => self.most_alignment = self.integer_size(NATIVE_ALIGNMENT)?,
            _ => {}
        }
        let missing_size = || Error::library("missing size for format option 'c'");
        Ok(Some(match letter {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'i' | b'I' => (integer, self.integer_size(4)?),
            b'l' | b'L' | b'j' | b'J' | b'T' => (integer, 8),
            b'f' => (Kind::Float, 4),
            b'd' | b'n' => (Kind::Float, 8),
            b'c' => (Kind::Fixed, self.number().ok_or_else(missing_size)?),
            b's' => (Kind::Counted, self.integer_size(8)?),
            b'z' => (Kind::Terminated, 0),
            b'x' => (Kind::Padding, 1),
            b'X' => (Kind::Align, 0),
            b' ' | b'<' | b'>' | b'=' | b'!' => (Kind::Setting, 0),
            _ => {
                let message = [&b"invalid format option '"[..], &[letter], b"'"].concat();
                return Err(Error::library(message));
            }
        }))
    }

    /// The field that comes after `offset` bytes.
    fn next(&mut self, offset: usize) -> Result<Option<Field>> {
        let Some((kind, size)) = self.option()? else { return Ok(None) };
        let alignment = match kind {
            Kind::Align => match self.option()? {
                Some((kind, size)) if kind != Kind::Fixed && size > 0 => size,
                _ => return Err(Error::argument(1, "invalid next option for option 'X'")),
            },
            Kind::Fixed => 1,
            _ => size,
        };
        let alignment = alignment.clamp(1, self.most_alignment);
        ensure(alignment.is_power_of_two(), 1, "format asks for alignment not power of 2")?;
        Ok(Some(Field { kind, size, gap: offset.wrapping_neg() & (alignment - 1) }))
    }

    fn write(&self, out: &mut Buffer, bits: i128, size: usize) -> Result<()> {
        match self.is_little_endian {
            true => out.add(&bits.to_le_bytes()[..size])?,
            false => out.add(&bits.to_be_bytes()[WIDEST_INTEGER - size..])?,
        }
        Ok(())
    }

    fn read(&self, bytes: &[u8], is_signed: bool) -> Result<i64> {
        let append = |bits: u128, &byte: &u8| bits << 8 | u128::from(byte);
        let bits = match self.is_little_endian {
            true => bytes.iter().rev().fold(0, append),
            false => bytes.iter().fold(0, append),
        };
        let unused = 8 * (WIDEST_INTEGER - bytes.len());
        let int = match is_signed {
            true => i64::try_from((bits << unused) as i128 >> unused),
            false => u64::try_from(bits).map(u64::cast_signed),
        };
        let size = bytes.len();
        int.map_err(|_| {
            Error::library(format!("{size}-byte integer does not fit into Lua Integer"))
        })
    }
}

pub fn pack(vm: &mut Vm, args: Args) -> Result<Ret> {
    let layout = args.string(vm, 1)?;
    let (mut format, mut out, mut n) = (Format::new(layout.bytes()), Buffer::take(vm), 1);
    while let Some(Field { kind, size, gap }) = format.next(out.len())? {
        out.pad(0, gap)?;
        n += usize::from(!matches!(kind, Kind::Padding | Kind::Align | Kind::Setting));
        let fits = |magnitude: u64| size >= 8 || magnitude >> (8 * size) == 0;
        match kind {
            Kind::Signed => {
                let int = args.int(n)?;
                ensure(fits(((int ^ int >> 63) as u64) << 1), n, "integer overflow")?;
                format.write(&mut out, int.into(), size)?;
            }
            Kind::Unsigned => {
                let int = args.int(n)? as u64;
                ensure(fits(int), n, "unsigned overflow")?;
                format.write(&mut out, int.into(), size)?;
            }
            Kind::Float if size == 4 => {
                format.write(&mut out, (args.float(n)? as f32).to_bits().into(), size)?;
            }
            Kind::Float => format.write(&mut out, args.float(n)?.to_bits().into(), size)?,
            Kind::Fixed => {
                let text = args.string(vm, n)?;
                let text = text.bytes();
                ensure(text.len() <= size, n, "string longer than given size")?;
                out.pad(0, size)?[..text.len()].copy_from_slice(text);
            }
            Kind::Counted => {
                let text = args.string(vm, n)?;
                let text = text.bytes();
                ensure(fits(text.len() as u64), n, "string length does not fit in given size")?;
                format.write(&mut out, text.len() as i128, size)?;
                out.add(text)?;
            }
            Kind::Terminated => {
                let text = args.string(vm, n)?;
                let text = text.bytes();
                ensure(!text.contains(&0), n, "string contains zeros")?;
                out.add(text)?;
                out.push(0)?;
            }
            Kind::Padding => out.push(0)?,
            Kind::Align | Kind::Setting => {}
        }
    }
    Ret::one(out.finish(vm)?)
}

pub fn packsize(vm: &mut Vm, args: Args) -> Result<Ret> {
    let layout = args.string(vm, 1)?;
    let (mut format, mut total) = (Format::new(layout.bytes()), 0);
    while let Some(Field { kind, size, gap }) = format.next(total)? {
        ensure(!matches!(kind, Kind::Counted | Kind::Terminated), 1, "variable-length format")?;
        total += gap + size;
        ensure(total <= Str::MAX_LEN, 1, "format result too large")?;
    }
    Ret::one(total as i64)
}

pub fn unpack(vm: &mut Vm, args: Args) -> Result<Ret> {
    let layout = args.string(vm, 1)?;
    let (mut format, data) = (Format::new(layout.bytes()), args.string(vm, 2)?);
    let data = data.bytes();
    let mut at = start_offset(args.int_or(3, 1)?, data.len());
    ensure(at <= data.len(), 3, "initial position out of string")?;
    let take = |at: &mut usize, len: usize| {
        let taken = data[*at..].get(..len);
        let taken = taken.ok_or_else(|| Error::argument(2, "data string too short"))?;
        *at += len;
        Ok::<_, Error>(taken)
    };
    vm.returns.clear();
    while let Some(Field { kind, size, gap }) = format.next(at)? {
        let bytes = &take(&mut at, gap + size)?[gap..];
        let value: Value = match kind {
            Kind::Signed | Kind::Unsigned => format.read(bytes, kind == Kind::Signed)?.into(),
            Kind::Float if size == 4 => {
                f64::from(f32::from_bits(format.read(bytes, false)? as u32)).into()
            }
            Kind::Float => f64::from_bits(format.read(bytes, false)? as u64).into(),
            Kind::Fixed => vm.string(bytes)?,
            Kind::Counted => vm.string(take(&mut at, format.read(bytes, false)? as usize)?)?,
            Kind::Terminated => {
                let text = before_zero(&data[at..]);
                at += text.len() + 1;
                ensure(at <= data.len(), 2, "unfinished string for format 'z'")?;
                vm.string(text)?
            }
            Kind::Padding | Kind::Align | Kind::Setting => continue,
        };
        if vm.returns.len() + 2 >= Vm::MOST_VALUES {
            return Err(Error::library("stack overflow (too many results)"));
        }
        vm.returns.push(value);
    }
    vm.returns.push((at as i64 + 1).into());
    Ok(Ret::Many)
}
