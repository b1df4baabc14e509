//! Strings: immutable bytes. Short ones are interned, and long ones hash on demand.

use std::cell::Cell;

use crate::heap::{Class, Gc, Header, Heap, out_of_memory};

#[repr(C)]
pub struct Str {
    /// Its flags hold the number of the metamethod that it names, plus one.
    pub header: Header,
    /// Zero in a long string that nobody has hashed.
    hash: Cell<u32>,
}

#[inline(always)]
pub(super) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// A seeded hash of every byte.
#[inline]
pub fn hash_bytes(bytes: &[u8], seed: u64) -> u32 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let (words, rest) = bytes.as_chunks::<8>();
    let last = match (bytes.last_chunk::<8>(), rest.first_chunk::<4>(), rest.last_chunk::<4>()) {
        (Some(word), ..) => u64::from_le_bytes(*word),
        (_, Some(low), Some(high)) => {
            u64::from(u32::from_le_bytes(*low)) | u64::from(u32::from_le_bytes(*high)) << 32
        }
        _ => rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    let start = seed.wrapping_mul(2 * bytes.len() as u64 + 1);
    let state = words.iter().fold(start, |state, word| mix(state ^ u64::from_le_bytes(*word), ODD));
    (mix(state ^ last, ODD).wrapping_mul(seed) >> 32) as u32
}

/// Copies between slices of one length. Few enough bytes are copied without a call.
#[inline(always)]
fn copy_bytes(from: &[u8], to: &mut [u8]) {
    fn ends<const N: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..last + N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        1 => to[0] = from[0],
        2..=3 => ends::<2>(from, to),
        4..=7 => ends::<4>(from, to),
        8..=16 => ends::<8>(from, to),
        _ => to.copy_from_slice(from),
    }
}

impl Str {
    pub const LONGEST_SHORT: usize = 40;
    /// The length of the longest string.
    pub const MAX_LEN: usize = i32::MAX as usize;
    pub const BYTES_OFFSET: usize = size_of::<Str>();
}

impl Gc<Str> {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.header.len.get() as usize
    }

    #[inline(always)]
    pub fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: `new_string` put this many bytes there.
        unsafe { self.trailing(Str::BYTES_OFFSET, self.len()) }
    }

    pub fn to_text(self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[inline(always)]
    pub fn is_short(self) -> bool {
        self.len() <= Str::LONGEST_SHORT
    }

    #[inline(always)]
    pub fn short_hash(self) -> u32 {
        self.hash.get()
    }

    pub fn long_hash(self, seed: u64) -> u32 {
        if self.hash.get() == 0 {
            self.hash.set(hash_bytes(self.bytes(), seed) | 1 << 31);
        }
        self.hash.get()
    }

    /// Whether these are its bytes. Few enough are compared without a call.
    #[inline(always)]
    pub fn holds(self, bytes: &[u8]) -> bool {
        fn ends<const N: usize>(bytes: &[u8]) -> [Option<&[u8; N]>; 2] {
            [bytes.first_chunk(), bytes.last_chunk()]
        }
        let own = self.bytes();
        match own.len() {
            len if len != bytes.len() => false,
            1 => own[0] == bytes[0],
            2..=3 => ends::<2>(own) == ends(bytes),
            4..=7 => ends::<4>(own) == ends(bytes),
            8..=16 => ends::<8>(own) == ends(bytes),
            _ => own == bytes,
        }
    }

    #[inline(always)]
    pub fn equals(self, other: Gc<Str>) -> bool {
        self == other || !self.is_short() && self.bytes() == other.bytes()
    }
}

impl Heap {
    /// Makes a string without interning it.
    #[inline]
    pub(crate) fn new_string(
        &mut self,
        len: usize,
        hash: u32,
        fill: impl FnOnce(&mut [u8]),
    ) -> Gc<Str> {
        if len > Str::MAX_LEN {
            out_of_memory();
        }
        let fixed = Str { header: Header::new(Class::Str, len as u32), hash: Cell::new(hash) };
        let string = self.allocate(fixed, Str::BYTES_OFFSET + len);
        let content = (string.address() + Str::BYTES_OFFSET) as *mut u8;
        // SAFETY: the bytes were just allocated and zeroed, and nobody else has seen the string.
        fill(unsafe { std::slice::from_raw_parts_mut(content, len) });
        string
    }

    /// The string of `len` bytes that `fill` writes.
    #[inline]
    pub fn string_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Gc<Str> {
        match [0; Str::LONGEST_SHORT].get_mut(..len) {
            Some(short) => {
                fill(short);
                self.string(short)
            }
            None => self.new_string(len, 0, fill),
        }
    }

    /// The concatenation of `parts`.
    #[inline]
    pub fn concat<'a>(&mut self, parts: impl Iterator<Item = &'a [u8]> + Clone) -> Gc<Str> {
        self.string_with(parts.clone().map(<[u8]>::len).sum(), |mut rest| {
            for part in parts {
                let (filled, after) = rest.split_at_mut(part.len());
                copy_bytes(part, filled);
                rest = after;
            }
        })
    }
}
