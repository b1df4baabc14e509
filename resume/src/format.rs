//! The bytes of resume data, in which a `number` takes a byte for every seven bits:
//!
//! ```text
//! exit    = number(guest's name + 1, or 0) number(frame's start) number(count) store…
//! store   = value(object) value(index) place value
//! frame   = number(parent's start + 1, or 0) number(position) number(count) value…
//! virtual = OBJECT number(count) number(class) number(size) (place value)…
//!         | ARRAY number(count) number(class) place value…
//!         | CALL number(count) number(constant) value…
//! place   = number(offset * 8 + storage)
//! value   = byte(source | KEEPS_TAG | HAS_TAG) [byte(tag)] number(index)
//! ```
//!
//! Invariant: only this crate's encoder makes such bytes, so reading them cannot fail.

use moonwake_ir::Storage;

pub(crate) const OBJECT: u8 = 0;
pub(crate) const ARRAY: u8 = 1;
pub(crate) const CALL: u8 = 2;

pub(crate) const SLOT: u8 = 0;
pub(crate) const INPUT: u8 = 1;
pub(crate) const CONSTANT: u8 = 2;
pub(crate) const VIRTUAL: u8 = 3;
pub(crate) const SOURCE_MASK: u8 = 3;
/// The slot or input is a dynamic value with its own tag.
pub(crate) const KEEPS_TAG: u8 = 4;
/// A tag follows. With neither flag the tag is 0.
pub(crate) const HAS_TAG: u8 = 8;

const STORAGES: [Storage; 6] =
    [Storage::U8, Storage::U32, Storage::Int, Storage::Float, Storage::Ref, Storage::Dyn];

pub(crate) fn write_number(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

pub(crate) fn write_place(bytes: &mut Vec<u8>, offset: u32, storage: Storage) {
    let code = STORAGES.iter().take_while(|&&other| other != storage).count();
    write_number(bytes, offset as usize * 8 + code);
}

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl Reader<'_> {
    #[inline]
    pub fn byte(&mut self) -> u8 {
        self.at += 1;
        self.bytes[self.at - 1]
    }

    #[inline]
    pub fn number(&mut self) -> usize {
        let mut byte = self.byte();
        let mut number = usize::from(byte & 0x7F);
        let mut shift = 0;
        while byte >= 0x80 {
            byte = self.byte();
            shift += 7;
            number |= usize::from(byte & 0x7F) << shift;
        }
        number
    }

    #[inline]
    pub fn place(&mut self) -> (usize, Storage) {
        let number = self.number();
        (number / 8, STORAGES[number % 8])
    }
}
