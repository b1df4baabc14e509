//! `string.format`.
//!
//! Invariant: C's `snprintf` sees only a checked conversion of one float, whose text is bounded.

use moonwake_heap::{Tag, Value};

use crate::error::{Error, Result};
use crate::library::arguments::ensure;
use crate::library::base::{address_of, with_plain_text};
use crate::library::buffer::Buffer;
use crate::native::{Args, Ret};
use crate::text::{Digits, in_c_locale, round_to, scale};
use crate::vm::Vm;

/// What follows a `%`.
#[derive(Clone, Copy)]
struct Conversion<'a> {
    /// The flags, width and precision as they are written.
    modifiers: &'a [u8],
    letter: Option<u8>,
}

/// Modifiers that suit their conversion.
#[derive(Clone, Copy, Default)]
struct Layout<'a> {
    flags: &'a [u8],
    width: usize,
    precision: Option<usize>,
}

/// Splits off the literal text at the start of `rest`, and the conversion after it.
#[inline]
fn next_piece<'a>(rest: &mut &'a [u8]) -> (&'a [u8], Option<Conversion<'a>>) {
    let text = std::mem::take(rest);
    let Some(percent) = text.iter().position(|&byte| byte == b'%') else { return (text, None) };
    let after = &text[percent + 1..];
    if after.starts_with(b"%") {
        *rest = &after[1..];
        return (&text[..=percent], None);
    }
    let is_modifier = |byte: &&u8| matches!(byte, b'-' | b'+' | b' ' | b'#' | b'.' | b'0'..=b'9');
    let len = after.iter().take_while(is_modifier).count();
    *rest = after.get(len + 1..).unwrap_or_default();
    let letter = after.get(len).copied().filter(|&letter| letter != 0);
    (&text[..percent], Some(Conversion { modifiers: &after[..len], letter }))
}

fn pieces(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], Option<Conversion<'_>>)> {
    std::iter::from_fn(move || (!rest.is_empty()).then(|| next_piece(&mut rest)))
}

/// The pieces of a format whose only conversions are a bare `%s` or `%d`: each literal text, and the
/// letter that follows it if one does.
pub fn plain_pieces(text: &[u8]) -> Option<Vec<(&[u8], Option<u8>)>> {
    let plain = pieces(text).map(|piece| match piece {
        (text, None) => Some((text, None)),
        (text, Some(Conversion { modifiers: [], letter: letter @ Some(b's' | b'd') })) => {
            Some((text, letter))
        }
        _ => None,
    });
    plain.collect()
}

fn take_number(rest: &mut &[u8]) -> usize {
    let len = rest.iter().take(2).take_while(|byte| byte.is_ascii_digit()).count();
    let digits = rest.split_off(..len).unwrap_or_default();
    digits.iter().fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}

impl<'a> Conversion<'a> {
    const MOST_MODIFIERS: usize = 20;

    fn error(self, before: &str, after: &str) -> Error {
        let parts = [before.as_bytes(), b"'%", self.modifiers, self.letter.as_slice(), b"'"];
        Error::library([&parts.concat(), after.as_bytes()].concat())
    }

    #[inline]
    fn layout(self, allowed_flags: &[u8], has_precision: bool) -> Result<Layout<'a>> {
        if self.modifiers.is_empty() {
            return Ok(Layout::default());
        }
        let flag_count = self.modifiers.iter().take_while(|f| allowed_flags.contains(f)).count();
        let (flags, mut rest) = self.modifiers.split_at(flag_count);
        let mut layout = Layout { flags, width: 0, precision: None };
        if !rest.starts_with(b"0") {
            layout.width = take_number(&mut rest);
            if has_precision && rest.starts_with(b".") {
                rest = &rest[1..];
                layout.precision = Some(take_number(&mut rest));
            }
        }
        match rest {
            [] => Ok(layout),
            _ => Err(self.error("invalid conversion specification: ", "")),
        }
    }
}

impl Layout<'_> {
    #[inline]
    fn has(self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    /// Writes a prefix, some zeros and a text, padded with spaces.
    #[inline]
    fn write(self, out: &mut Buffer, prefix: &[u8], zeros: usize, text: &[u8]) -> Result<()> {
        let spaces = self.width.saturating_sub(prefix.len() + zeros + text.len());
        if spaces > 0 && !self.has(b'-') {
            out.pad(b' ', spaces)?;
        }
        out.add(prefix)?;
        if zeros > 0 {
            out.pad(b'0', zeros)?;
        }
        out.add(text)?;
        if spaces > 0 && self.has(b'-') {
            out.pad(b' ', spaces)?;
        }
        Ok(())
    }

    fn sign(self, is_negative: bool) -> &'static [u8] {
        match (is_negative, self.has(b'+'), self.has(b' ')) {
            (true, ..) => b"-",
            (_, true, _) => b"+",
            (.., true) => b" ",
            _ => b"",
        }
    }

    /// How many zeros the `0` flag puts before `len` bytes.
    fn filling_zeros(self, len: usize) -> usize {
        if self.has(b'0') && !self.has(b'-') { self.width.saturating_sub(len) } else { 0 }
    }

    fn write_integer(self, out: &mut Buffer, letter: u8, int: i64) -> Result<()> {
        let mut space = [0; 24];
        let (prefix, digits) = match letter {
            b'd' | b'i' => (self.sign(int < 0), digits::<10>(&mut space, int.unsigned_abs())),
            b'u' => (&b""[..], digits::<10>(&mut space, int as u64)),
            b'o' => (&b""[..], digits::<8>(&mut space, int as u64)),
            _ if int == 0 || !self.has(b'#') => (&b""[..], digits::<16>(&mut space, int as u64)),
            b'x' => (&b"0x"[..], digits::<16>(&mut space, int as u64)),
            _ => (&b"0X"[..], digits::<16>(&mut space, int as u64)),
        };
        if letter == b'X' {
            digits.make_ascii_uppercase();
        }
        let wanted = self.precision.unwrap_or(self.filling_zeros(prefix.len()).max(1));
        let is_marked_octal = letter == b'o' && self.has(b'#');
        let zeros = wanted.saturating_sub(digits.len()).max(is_marked_octal.into());
        self.write(out, prefix, zeros, digits)?;
        Ok(())
    }

    /// Writes the common cases of `%f`, and tells whether this is one.
    fn write_fixed(self, out: &mut Buffer, float: f64) -> Result<bool> {
        let decimals = self.precision.unwrap_or(6);
        let Some(units) = scale(float, decimals).filter(|_| decimals > 0) else { return Ok(false) };
        self.write_decimal(out, float < 0.0, units, decimals).and(Ok(true))
    }

    /// Writes a number that is so many `units` of the last of its `decimals`.
    fn write_decimal(
        self,
        out: &mut Buffer,
        is_negative: bool,
        units: u64,
        decimals: usize,
    ) -> Result<()> {
        let mut space = [b'0'; 24];
        let len = digits::<10>(&mut space, units).len().max(decimals + 1);
        let (start, point) = (space.len() - len - 1, space.len() - decimals - 1);
        space.copy_within(start + 1..=point, start);
        space[point] = b'.';
        let end = if decimals == 0 { point } else { space.len() };
        let (sign, text) = (self.sign(is_negative), &space[start..end]);
        self.write(out, sign, self.filling_zeros(sign.len() + text.len()), text)
    }
}

/// The digits of `number` at the end of `space`. Zero has none.
#[inline]
fn digits<const BASE: u64>(space: &mut [u8; 24], mut number: u64) -> &mut [u8] {
    let mut start = space.len();
    while number > 0 {
        start -= 1;
        space[start] = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
    &mut space[start..]
}

/// `modifiers` have passed [`Conversion::layout`], and `letter` converts a float.
fn write_float(out: &mut Buffer, modifiers: &[u8], letter: u8, float: f64) -> Result<()> {
    let mut format = [0; Conversion::MOST_MODIFIERS + 3];
    format[0] = b'%';
    format[1..][..modifiers.len()].copy_from_slice(modifiers);
    format[modifiers.len() + 1] = letter;
    // The longest text is a sign, 309 digits, a point and 99 decimals.
    let mut text = [0_u8; 416];
    // SAFETY: the format ends in a zero and takes one double. No more than the size is written.
    let len = in_c_locale(|| unsafe {
        libc::snprintf(text.as_mut_ptr().cast(), text.len(), format.as_ptr().cast(), float)
    });
    out.add(&text[..len.max(0) as usize])?;
    Ok(())
}

fn write_quoted(out: &mut Buffer, text: &[u8]) -> Result<()> {
    out.push(b'"')?;
    for (index, &byte) in text.iter().enumerate() {
        if matches!(byte, b'"' | b'\\' | b'\n') {
            out.add(&[b'\\', byte])?;
        } else if byte.is_ascii_control() {
            let precision = text.get(index + 1).is_some_and(u8::is_ascii_digit).then_some(3);
            out.push(b'\\')?;
            Layout { precision, ..Layout::default() }.write_integer(out, b'd', byte.into())?;
        } else {
            out.push(byte)?;
        }
    }
    out.push(b'"')?;
    Ok(())
}

fn write_literal(vm: &Vm, out: &mut Buffer, value: Value, n: usize) -> Result<()> {
    match (value.as_str(), value.as_float()) {
        (Some(string), _) => write_quoted(out, string.bytes())?,
        (_, Some(f64::INFINITY)) => out.add(b"1e9999")?,
        (_, Some(f64::NEG_INFINITY)) => out.add(b"-1e9999")?,
        (_, Some(float)) if float.is_nan() => out.add(b"(0/0)")?,
        (_, Some(float)) => write_float(out, b"", b'a', float)?,
        _ if value.as_int() == Some(i64::MIN) => out.add(b"0x8000000000000000")?,
        _ if value.tag() <= Tag::Int => with_plain_text(vm, value, |text| out.add(text))?,
        _ => return Err(Error::argument(n, "value has no literal form")),
    }
    Ok(())
}

#[inline]
fn convert(vm: &Vm, out: &mut Buffer, conversion: Conversion, args: Args, n: usize) -> Result<()> {
    let (Conversion { modifiers, letter }, value) = (conversion, args.get(n));
    ensure(n <= args.len(), n, "no value")?;
    if modifiers.len() > Conversion::MOST_MODIFIERS {
        return Err(Error::library("invalid format (too long)"));
    }
    match letter.unwrap_or(0) {
        b'd' if modifiers.is_empty() => out.add(Digits::of_int(args.int(n)?).bytes())?,
        b's' if modifiers.is_empty() => with_plain_text(vm, value, |text| out.add(text))?,
        b's' => with_plain_text(vm, value, |text| {
            ensure(!text.contains(&0), n, "string contains zeros")?;
            let layout = conversion.layout(b"-", true)?;
            let shown = layout.precision.and_then(|len| text.get(..len)).unwrap_or(text);
            layout.write(out, b"", 0, shown)
        })?,
        letter @ (b'd' | b'i' | b'u' | b'o' | b'x' | b'X') => {
            let int = args.int(n)?;
            let flags: &[u8] = match letter {
                b'd' | b'i' => b"-+0 ",
                b'u' => b"-0",
                _ => b"-#0",
            };
            conversion.layout(flags, true)?.write_integer(out, letter, int)?;
        }
        letter @ (b'a' | b'A' | b'e' | b'E' | b'f' | b'g' | b'G') => {
            let layout = conversion.layout(b"-+ #0", true);
            // Of two faults, the reference reports the layout's for these letters only.
            let float =
                if matches!(letter, b'a' | b'A') && layout.is_err() { 0.0 } else { args.float(n)? };
            let layout = layout?;
            let is_plain_general = letter == b'g' && layout.flags.is_empty();
            let significant = is_plain_general.then(|| layout.precision.unwrap_or(6).max(1));
            if let Some(digits) = significant.and_then(|n| Digits::of_moderate_float(float, n)) {
                layout.write(out, b"", 0, digits.bytes())?;
            } else if let Some((mut units, mut decimals)) =
                significant.and_then(|n| round_to(float, n))
            {
                while decimals > 0 && units.is_multiple_of(10) {
                    (units, decimals) = (units / 10, decimals - 1);
                }
                layout.write_decimal(out, float < 0.0, units, decimals)?;
            } else if letter != b'f' || !layout.write_fixed(out, float)? {
                write_float(out, modifiers, letter, float)?;
            }
        }
        b'c' => conversion.layout(b"-", false)?.write(out, b"", 0, &[args.int(n)? as u8])?,
        b'p' => {
            let address = address_of(value).filter(|&address| address != 0);
            let text = address.map_or("(null)".into(), |address| format!("{address:#x}"));
            conversion.layout(b"-", false)?.write(out, b"", 0, text.as_bytes())?;
        }
        b'q' if modifiers.is_empty() => write_literal(vm, out, value, n)?,
        b'q' => return Err(Error::library("specifier '%q' cannot have modifiers")),
        _ => return Err(conversion.error("invalid conversion ", " to 'format'")),
    }
    Ok(())
}

/// Formats without regard to `__tostring`.
pub fn format(vm: &mut Vm, args: Args) -> Result<Ret> {
    let text = args.string(vm, 1)?;
    let (mut rest, mut n) = (text.bytes(), 1);
    let mut out = Buffer::take(vm);
    while !rest.is_empty() {
        let (literal, conversion) = next_piece(&mut rest);
        out.add(literal)?;
        if let Some(conversion) = conversion {
            n += 1;
            convert(vm, &mut out, conversion, args, n)?;
        }
    }
    Ret::one(out.finish(vm)?)
}

/// Takes `format`'s arguments, and lists the numbers of those that `%s` converts.
pub fn text_arguments(vm: &mut Vm, args: Args) -> Result<Ret> {
    let text = args.string(vm, 1)?;
    let numbered = pieces(text.bytes()).filter_map(|piece| piece.1).zip(2..=args.len() as i64);
    let wanted = numbered.filter(|(conversion, _)| conversion.letter == Some(b's'));
    Ret::one(vm.heap.new_list(&wanted.map(|(_, n)| n.into()).collect::<Vec<_>>())?)
}
