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

/// The magnitude of `float` in units of its last of `decimals`, rounded exactly and ties to even,
/// if 128 bits suffice to tell.
pub fn scale(float: f64, decimals: usize) -> Option<u64> {
    let shift =
        Some(1075 - (float.to_bits() >> 52 & 0x7ff) as i32).filter(|n| (1..128).contains(n))?;
    let mantissa = u128::from(float.to_bits() & ((1 << 52) - 1) | 1 << 52);
    let scaled = mantissa * u128::from(10_u64.checked_pow(decimals as u32)?);
    let to_even = (1 << (shift - 1)) - 1 + (scaled >> shift & 1);
    u64::try_from((scaled + to_even) >> shift).ok()
}

/// The text of a number, without an allocation.
pub struct Digits {
    bytes: [u8; 32],
    range: std::ops::Range<usize>,
}

impl Digits {
    #[inline]
    pub fn of_int(int: i64) -> Digits {
        let (mut bytes, mut rest) = ([b'-'; 32], int.unsigned_abs());
        let mut start = bytes.len();
        loop {
            start -= 1;
            bytes[start] = b'0' + (rest % 10) as u8;
            rest /= 10;
            if rest == 0 {
                return Digits { bytes, range: start - usize::from(int < 0)..bytes.len() };
            }
        }
    }

    /// What C's `%g` writes with up to 15 `significant` digits, unless that has an exponent or the
    /// float is zero.
    pub fn of_moderate_float(float: f64, significant: usize) -> Option<Digits> {
        const POWERS: [f64; 19] = [
            1e-4, 1e-3, 1e-2, 1e-1, 1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11,
            1e12, 1e13, 1e14,
        ];
        let place = POWERS.partition_point(|&power| power <= float.abs()).checked_sub(1)?;
        let decimals = (significant + 3).checked_sub(place).filter(|_| significant <= 15)?;
        let units =
            scale(float, decimals).filter(|&units| units < 10_u64.pow(significant as u32))?;
        let Digits { mut bytes, range } = Digits::of_int(units as i64);
        let point = range.end - decimals - 1;
        let start = (range.start - 1).min(point - 1);
        bytes[start..range.start].fill(b'0');
        bytes.copy_within(start + 1..=point, start);
        bytes[point] = b'.';
        let last = bytes.iter().rposition(|&byte| byte != b'0')?;
        let range = start - usize::from(float < 0.0)..last + usize::from(last > point);
        Some(Digits { bytes, range })
    }

    /// Fourteen significant digits, and `.0` if they would look like an integer.
    pub fn of_float(float: f64) -> Digits {
        if let Some(digits) = Digits::of_moderate_float(float, 14) {
            return digits.marked_as_float();
        }
        let mut bytes = [0; 32];
        // SAFETY: the format takes one double, and the call writes no more than the size given.
        let len = in_c_locale(|| unsafe {
            libc::snprintf(bytes.as_mut_ptr().cast(), bytes.len(), c"%.14g".as_ptr(), float)
        });
        Digits { bytes, range: 0..len as usize }.marked_as_float()
    }

    fn marked_as_float(mut self) -> Digits {
        if self.bytes().iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) {
            let len = self.range.len();
            self.bytes.copy_within(self.range, 0);
            self.bytes[len..len + 2].copy_from_slice(b".0");
            self.range = 0..len + 2;
        }
        self
    }

    #[inline]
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
