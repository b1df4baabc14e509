//! Numbers as text, in the C locale's forms whatever locale the host has set.

use std::sync::OnceLock;

use moonwake_heap::Value;

/// Runs calls of the C library in the C locale. No other thread notices. `call` must not unwind.
pub fn in_c_locale<T>(call: impl FnOnce() -> T) -> T {
    static C_LOCALE: OnceLock<usize> = OnceLock::new();
    let locale = *C_LOCALE.get_or_init(|| {
        // SAFETY: the name is a C string, and there is no base locale to take over.
        unsafe { libc::newlocale(libc::LC_ALL_MASK, c"C".as_ptr(), std::ptr::null_mut()) }
            .expose_provenance()
    });
    // SAFETY: the locale is never freed.
    let hosts = unsafe { libc::uselocale(std::ptr::with_exposed_provenance_mut(locale)) };
    let result = call();
    // SAFETY: the thread was using it a moment ago.
    unsafe { libc::uselocale(hosts) };
    result
}

/// The powers of ten that fit in 64 bits.
const TENS: [u64; 20] = {
    let (mut powers, mut n) = ([1; 20], 1);
    while n < powers.len() {
        powers[n] = 10 * powers[n - 1];
        n += 1;
    }
    powers
};

/// The magnitude of `float` in units of its last of `decimals`, rounded exactly and ties to even,
/// if 128 bits suffice to tell.
#[inline]
pub fn scale(float: f64, decimals: usize) -> Option<u64> {
    let shift =
        Some(1075 - (float.to_bits() >> 52 & 0x7ff) as i32).filter(|n| (1..128).contains(n))?;
    let mantissa = u128::from(float.to_bits() & ((1 << 52) - 1) | 1 << 52);
    let scaled = mantissa * u128::from(*TENS.get(decimals)?);
    let to_even = (1 << (shift - 1)) - 1 + (scaled >> shift & 1);
    u64::try_from((scaled + to_even) >> shift).ok()
}

/// The same with so many `significant` digits, and how many of those are decimals, if C's `%g` would
/// write no exponent.
#[inline(always)]
pub fn round_to(float: f64, significant: usize) -> Option<(u64, usize)> {
    const POWERS: [f64; 19] = [
        1e-4, 1e-3, 1e-2, 1e-1, 1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12,
        1e13, 1e14,
    ];
    let place = POWERS.partition_point(|&power| power <= float.abs()).checked_sub(1)?;
    let (decimals, end) = ((significant + 3).checked_sub(place)?, *TENS.get(significant)?);
    Some((scale(float, decimals).filter(|&units| units < end)?, decimals))
}

/// The text of a number, without an allocation.
#[derive(Default)]
pub struct Digits {
    bytes: [u8; 32],
    range: std::ops::Range<usize>,
}

const ZEROS: u128 = u128::from_le_bytes([b'0'; 16]);

/// The eight decimal digits of a number below 10^8, the first in the lowest byte. Each step halves
/// all the groups of digits at once.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    tens | (twos - 10 * tens) << 8
}

/// The same for a number below 10^16.
#[inline(always)]
fn sixteen_digits(number: u64) -> u128 {
    const HALF: u64 = 100_000_000;
    match number {
        ..HALF => u128::from(eight_digits(number)) << 64,
        _ => {
            u128::from(eight_digits(number / HALF)) | u128::from(eight_digits(number % HALF)) << 64
        }
    }
}

/// The text and the length of a string of up to three bytes, or of an integer of up to four digits.
/// The first byte is lowest.
#[inline(always)]
fn packed(part: Value) -> Option<(u64, usize)> {
    let Some(int) = part.as_int() else {
        let string = part.as_str().filter(|string| string.len() < 4)?;
        let word = string.bytes().iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        return Some((word, string.len()));
    };
    let number = (int.unsigned_abs() < 10_000).then_some(int.unsigned_abs() as u32)?;
    let digits = u32::from_le_bytes([1000, 100, 10, 1].map(|unit| (number / unit % 10) as u8));
    let len = [10, 100, 1000].iter().fold(1, |len, &least| len + usize::from(number >= least));
    let word = u64::from(digits | ZEROS as u32) >> (8 * (4 - len));
    Some(if int < 0 { (word << 8 | u64::from(b'-'), len + 1) } else { (word, len) })
}

/// The bytes and the length of a key such as `x .. "," .. y`, if it has fewer than eight. It is put
/// together in a register, since hashing would wait for bytes that had been written part by part.
#[inline(always)]
pub fn join_tiny(parts: impl Iterator<Item = Value>) -> Option<([u8; 8], usize)> {
    let (mut text, mut len) = (0_u64, 0);
    for part in parts {
        let (word, more) = packed(part).filter(|(_, more)| len + more < 8)?;
        (text, len) = (text | word << (8 * len), len + more);
    }
    Some((text.to_le_bytes(), len))
}

/// These write in place, since a copy of bytes that have just been written waits for them.
impl Digits {
    /// Gives it the text of `value`, if that is a number.
    #[inline(always)]
    pub fn spell(&mut self, value: Value) -> Option<&[u8]> {
        match value.as_int() {
            Some(int) => self.spell_int(int),
            None => self.spell_float(value.as_float()?),
        }
        Some(self.bytes())
    }

    #[inline]
    fn spell_int(&mut self, int: i64) {
        const LOW: u64 = 10_u64.pow(16);
        let (mut magnitude, mut high) = (int.unsigned_abs(), 0);
        if magnitude >= LOW {
            (high, magnitude) = (sixteen_digits(magnitude / LOW), magnitude % LOW);
            self.bytes[..16].copy_from_slice(&(high | ZEROS).to_le_bytes());
        }
        let low = sixteen_digits(magnitude);
        self.bytes[16..].copy_from_slice(&(low | ZEROS).to_le_bytes());
        let zeros =
            if high == 0 { 128 + low.trailing_zeros().min(120) } else { high.trailing_zeros() };
        self.set_range(zeros as usize / 8..32, int < 0);
    }

    #[inline(always)]
    fn set_range(&mut self, range: std::ops::Range<usize>, is_negative: bool) {
        self.range = range;
        if is_negative {
            self.range.start -= 1;
            self.bytes[self.range.start] = b'-';
        }
    }

    /// Tells whether there is a point in the text, if there is a text.
    #[inline(always)]
    fn spell_moderate_float(&mut self, float: f64, significant: usize) -> Option<bool> {
        let (units, decimals) = (significant <= 15).then(|| round_to(float, significant))??;
        // The digits end with the bytes, and those before the point move one place to the left.
        let (digits, point) = (sixteen_digits(units), 31 - decimals);
        let (mut high, mut low) = (ZEROS, digits | ZEROS);
        match point.checked_sub(16) {
            Some(at) => {
                let whole = (1 << (8 * at)) - 1;
                low = low >> 8 & whole | u128::from(b'.') << (8 * at) | low & !whole << 8;
            }
            None => high ^= u128::from(b'0' ^ b'.') << (8 * point),
        }
        self.bytes[..16].copy_from_slice(&high.to_le_bytes());
        self.bytes[16..].copy_from_slice(&low.to_le_bytes());
        let (first, end) = (16 + digits.trailing_zeros() / 8, 32 - digits.leading_zeros() / 8);
        let has_fraction = end as usize > point + 1;
        let end = if has_fraction { end as usize } else { point };
        self.set_range((first as usize).min(point) - 1..end, float < 0.0);
        Some(has_fraction)
    }

    /// Fourteen significant digits, and `.0` if they would look like an integer.
    fn spell_float(&mut self, float: f64) {
        let has_fraction = self.spell_moderate_float(float, 14).unwrap_or_else(|| {
            let bytes = &mut self.bytes;
            // SAFETY: the format takes one double, and the call writes no more than the size given.
            let len = in_c_locale(|| unsafe {
                libc::snprintf(bytes.as_mut_ptr().cast(), bytes.len(), c"%.14g".as_ptr(), float)
            });
            self.range = 0..len as usize;
            !self.bytes().iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'))
        });
        if !has_fraction {
            let len = self.range.len();
            self.bytes.copy_within(self.range.clone(), 0);
            self.bytes[len..len + 2].copy_from_slice(b".0");
            self.range = 0..len + 2;
        }
    }
}

impl Digits {
    #[inline(always)]
    pub fn of_int(int: i64) -> Digits {
        let mut digits = Digits::default();
        digits.spell_int(int);
        digits
    }

    /// What C's `%g` writes with up to 15 `significant` digits, unless that has an exponent or the
    /// float is zero.
    pub fn of_moderate_float(float: f64, significant: usize) -> Option<Digits> {
        let mut digits = Digits::default();
        digits.spell_moderate_float(float, significant).map(|_| digits)
    }

    #[inline(always)]
    pub fn of_float(float: f64) -> Digits {
        let mut digits = Digits::default();
        digits.spell_float(float);
        digits
    }

    #[inline(always)]
    pub fn of(value: Value) -> Option<Digits> {
        value.as_int().map(Digits::of_int).or_else(|| value.as_float().map(Digits::of_float))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.range.clone()]
    }
}

/// C's notion of white space, which unlike Rust's has the vertical tab.
pub const fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}
