//! Constant fields of table constructors, packed into bytes.
//!
//! A data file would otherwise take a node, an instruction and a constant for each value, which is
//! fifty times its text. Packed, it takes about as much as the text.
//!
//! Invariant: a run of fields is a program for a stack machine. Each field is its value and then
//! [`Packed::Item`], or its value, its key and then [`Packed::Field`]. A value that is a table is its
//! fields between [`Packed::Open`] and [`Packed::Close`]. No key or value is nil or NaN.

/// One step of a run of packed fields.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Packed<'a> {
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'a [u8]),
    Open,
    Close,
    Item,
    Field,
}

const FALSE: u8 = 0;
const TRUE: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const STR: u8 = 4;
const OPEN: u8 = 5;
const CLOSE: u8 = 6;
const ITEM: u8 = 7;
const FIELD: u8 = 8;
/// The codes from here on are the integers from 0 on.
const ZERO: u8 = 9;

/// Seven bits to a byte, the lowest first.
fn write_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().position(|&byte| byte < 0x80)?)?;
    Some(digits.iter().rfold(0, |number, &digit| number << 7 | u64::from(digit & 0x7f)))
}

impl<'a> Packed<'a> {
    /// Appends its bytes.
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Packed::Bool(value) => out.push(if value { TRUE } else { FALSE }),
            Packed::Int(int) if (0..=i64::from(u8::MAX - ZERO)).contains(&int) => {
                out.push(ZERO + int as u8);
            }
            Packed::Int(int) => {
                out.push(INT);
                // The sign goes into the lowest bit, so that small negative numbers are short.
                write_number((int << 1 ^ int >> 63) as u64, out);
            }
            Packed::Float(float) => {
                out.push(FLOAT);
                write_number(float.to_bits().swap_bytes(), out);
            }
            Packed::Str(text) => {
                out.push(STR);
                write_number(text.len() as u64, out);
                out.extend_from_slice(text);
            }
            Packed::Open => out.push(OPEN),
            Packed::Close => out.push(CLOSE),
            Packed::Item => out.push(ITEM),
            Packed::Field => out.push(FIELD),
        }
    }

    /// Takes the first step off `bytes`, unless they have no whole one.
    #[inline]
    pub fn read(bytes: &mut &'a [u8]) -> Option<Packed<'a>> {
        Some(match *bytes.split_off_first()? {
            FALSE => Packed::Bool(false),
            TRUE => Packed::Bool(true),
            INT => read_number(bytes).map(|n| Packed::Int((n >> 1) as i64 ^ -((n & 1) as i64)))?,
            FLOAT => Packed::Float(f64::from_bits(read_number(bytes)?.swap_bytes())),
            STR => {
                let len = read_number(bytes)?.try_into().ok()?;
                Packed::Str(bytes.split_off(..len)?)
            }
            OPEN => Packed::Open,
            CLOSE => Packed::Close,
            ITEM => Packed::Item,
            FIELD => Packed::Field,
            code => Packed::Int((code - ZERO).into()),
        })
    }
}
