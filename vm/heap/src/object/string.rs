//! Strings: bytes that no program sees change. Short ones are interned, and long ones hash on demand.
//!
//! Invariant: a zero byte follows the last one, so C can read a string where it lies.

use std::cell::Cell;
use std::cmp::Ordering;

use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::OutOfMemory;

#[repr(C)]
pub struct Str {
    /// Its flags hold the number of the metamethod that it names, plus one.
    pub(super) header: Header,
    /// Zero in a long string that nobody has hashed.
    pub(crate) hash: Cell<u32>,
}

#[inline(always)]
pub(super) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// A seeded hash of every byte. The last one only adds to it, so that numbered names, which tend to
/// be used in order, are neighbours in a table that no cache holds.
#[inline(always)]
pub(super) fn hash_bytes(bytes: &[u8], seed: u64) -> u32 {
    // A few places further, and with other high bits, which the table of strings compares first.
    const NEXT: u32 = 37 << 25 | 5;
    let Some((&last, others)) = bytes.split_last() else { return 0 };
    scramble(others, seed).wrapping_add(NEXT.wrapping_mul(last.into()))
}

#[inline(always)]
fn scramble(bytes: &[u8], seed: u64) -> u32 {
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
pub fn copy_bytes(from: &[u8], to: &mut [u8]) {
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

/// Few enough bytes are compared without a call.
#[inline(always)]
pub(super) fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> [Option<&[u8; N]>; 2] {
        [bytes.first_chunk(), bytes.last_chunk()]
    }
    match a.len() {
        len if len != b.len() => false,
        1 => a[0] == b[0],
        2..=3 => ends::<2>(a) == ends(b),
        4..=7 => ends::<4>(a) == ends(b),
        8..=16 => ends::<8>(a) == ends(b),
        _ => a == b,
    }
}

impl Str {
    pub const LONGEST_SHORT: usize = 40;
    /// Up to this length a string is a small object, which can be made without a way to fail.
    pub const LONGEST_SMALL: usize = 8000;
    /// The length of the longest string.
    pub const MAX_LEN: usize = i32::MAX as usize;
    pub const BYTES_OFFSET: usize = size_of::<Str>();
    /// How many bytes [`head`](Gc::head) gives.
    pub const HEAD: usize = 12;
}

#[expect(clippy::len_without_is_empty)]
impl Gc<Str> {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.header.len.get() as usize
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: it was allocated with this many bytes.
        unsafe { self.trailing(Str::BYTES_OFFSET, self.len()) }
    }

    /// Its first bytes, and anything in place of those that it lacks. The lengths of short pieces
    /// cannot be predicted, and copying this takes no branch.
    #[inline(always)]
    pub fn head(self) -> [u8; Str::HEAD] {
        const { assert!(Str::BYTES_OFFSET == 12) };
        // Objects are whole words. With its closing zero, one of four bytes or more has a third.
        let word = std::hint::select_unpredictable(self.len() >= 4, 16, 8);
        // SAFETY: both lie in the object, whose padding was zeroed when it was allocated.
        let (first, rest) = unsafe {
            let at = |offset| (self.address() + offset) as *const u8;
            (at(Str::BYTES_OFFSET).cast::<[u8; 4]>().read(), at(word).cast::<[u8; 8]>().read())
        };
        let mut head = [0; Str::HEAD];
        head[..4].copy_from_slice(&first);
        head[4..].copy_from_slice(&rest);
        head
    }

    /// The address of its bytes and the zero after them.
    #[inline(always)]
    pub fn as_c_str(self) -> *const std::ffi::c_char {
        (self.address() + Str::BYTES_OFFSET) as *const _
    }

    /// Whether it is the name of an [`Event`](super::Event).
    #[inline]
    pub fn names_event(self) -> bool {
        self.header.flags.get() != 0
    }

    #[expect(clippy::disallowed_types, reason = "the heap does not keep it")]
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

    pub(super) fn long_hash(self, seed: u64) -> u32 {
        if self.hash.get() == 0 {
            self.hash.set(hash_bytes(self.bytes(), seed) | 1 << 31);
        }
        self.hash.get()
    }

    /// Whether these are its bytes.
    #[inline(always)]
    pub fn holds(self, bytes: &[u8]) -> bool {
        same_bytes(self.bytes(), bytes)
    }

    /// How it sorts beside `other`. Most pairs differ in their first byte, and need no call.
    #[inline(always)]
    pub fn order(self, other: Gc<Str>) -> Ordering {
        let (own, other) = (self.bytes(), other.bytes());
        own.first().cmp(&other.first()).then_with(|| own.cmp(other))
    }

    #[inline(always)]
    pub fn equals(self, other: Gc<Str>) -> bool {
        self == other || !self.is_short() && self.bytes() == other.bytes()
    }
}

/// # Safety
/// The string must be new.
#[inline(always)]
unsafe fn fill_string(string: Gc<Str>, fill: impl FnOnce(&mut [u8])) -> Gc<Str> {
    let content = (string.address() + Str::BYTES_OFFSET) as *mut u8;
    // SAFETY: nobody else has seen the string.
    fill(unsafe { std::slice::from_raw_parts_mut(content, string.len()) });
    string
}

#[inline(always)]
fn copy_parts(parts: impl Iterator<Item = Gc<Str>>, mut rest: &mut [u8]) {
    parts.for_each(|part| put(part.bytes(), &mut rest));
}

/// Fills the start of `rest`, and moves that on.
#[inline(always)]
pub(super) fn put(bytes: &[u8], rest: &mut &mut [u8]) {
    copy_bytes(bytes, rest.split_off_mut(..bytes.len()).expect("the lengths were added up"));
}

impl Heap {
    /// Makes a string without interning it.
    #[inline]
    pub(super) fn new_small_string(
        &mut self,
        len: usize,
        hash: u32,
        fill: impl FnOnce(&mut [u8]),
    ) -> Gc<Str> {
        assert!(len <= Str::MAX_LEN);
        let fixed = Str { header: Header::new(Class::Str, len as u32), hash: Cell::new(hash) };
        // SAFETY: it has just been allocated.
        unsafe { fill_string(self.allocate(fixed, len + 1), fill) }
    }

    /// With `fills_all`, the bytes that `fill` gets need not be zero.
    #[inline]
    pub(super) fn new_long_string(
        &mut self,
        len: usize,
        fills_all: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Gc<Str>, OutOfMemory> {
        if len > Str::MAX_LEN {
            return Err(OutOfMemory);
        }
        let fixed = Str { header: Header::new(Class::Str, len as u32), hash: Cell::new(0) };
        let filled = if fills_all { len } else { 0 };
        // SAFETY: it has just been allocated. Bytes that are not zeroed hold what they held before.
        Ok(unsafe { fill_string(self.try_allocate(fixed, len + 1, filled)?, fill) })
    }

    /// The string of `len` bytes that `fill` writes.
    #[inline]
    pub fn string_with(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Gc<Str>, OutOfMemory> {
        match [0; Str::LONGEST_SHORT].get_mut(..len) {
            Some(short) => {
                fill(short);
                Ok(self.short_string(short))
            }
            None => self.new_long_string(len, false, fill),
        }
    }

    /// The concatenation of `parts`. A long one is never one of them, which appending relies on.
    #[inline]
    pub fn concat(
        &mut self,
        parts: impl Iterator<Item = Gc<Str>> + Clone,
    ) -> Result<Gc<Str>, OutOfMemory> {
        match parts.clone().map(Gc::<Str>::len).sum() {
            len @ ..=Str::LONGEST_SHORT => self.string_with(len, |to| copy_parts(parts, to)),
            len => self.new_long_string(len, true, |to| copy_parts(parts, to)),
        }
    }

    /// The string of `pieces`, one after the other.
    #[inline]
    pub fn join<'a>(
        &mut self,
        pieces: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<Gc<Str>, OutOfMemory> {
        let len = pieces.clone().map(<[u8]>::len).sum();
        let fill = |mut rest: &mut [u8]| pieces.for_each(|piece| put(piece, &mut rest));
        match len {
            ..=Str::LONGEST_SHORT => self.string_with(len, fill),
            _ => self.new_long_string(len, true, fill),
        }
    }

    /// The concatenation of `parts`, which have at most [`Str::LONGEST_SMALL`] bytes together.
    #[inline]
    pub fn concat_small(&mut self, parts: impl Iterator<Item = Gc<Str>> + Clone) -> Gc<Str> {
        let len = parts.clone().map(Gc::<Str>::len).sum();
        if len > Str::LONGEST_SHORT {
            return self.new_small_string(len, 0, |to| copy_parts(parts, to));
        }
        let (mut short, mut end) = ([0; Str::LONGEST_SHORT + Str::HEAD], 0);
        for part in parts {
            match part.len() {
                ..=Str::HEAD => short[end..][..Str::HEAD].copy_from_slice(&part.head()),
                len => copy_bytes(part.bytes(), &mut short[end..][..len]),
            }
            end += part.len();
        }
        self.short_string(&short[..len])
    }

    /// A hash of any string, which differs from one heap to the next.
    #[inline]
    pub fn hash_of(&self, string: Gc<Str>) -> u32 {
        if string.is_short() { string.short_hash() } else { string.long_hash(self.seed) }
    }
}
