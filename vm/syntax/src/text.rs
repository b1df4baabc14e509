//! The strings that a function owns. Most are short, and take no allocation.

use std::fmt;
use std::ops::Deref;

const INLINE: usize = 22;

/// Any bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Text(Bytes);

#[derive(Clone, PartialEq, Eq)]
enum Bytes {
    Inline([u8; INLINE], u8),
    Boxed(Box<[u8]>),
}

impl Text {
    /// How many bytes it has allocated.
    #[inline]
    pub fn allocated(&self) -> usize {
        if let Bytes::Boxed(bytes) = &self.0 { bytes.len() } else { 0 }
    }
}

impl From<&[u8]> for Text {
    #[inline]
    fn from(bytes: &[u8]) -> Text {
        let mut inline = [0; INLINE];
        let Some(room) = inline.get_mut(..bytes.len()) else {
            return Text(Bytes::Boxed(bytes.into()));
        };
        room.copy_from_slice(bytes);
        Text(Bytes::Inline(inline, bytes.len() as u8))
    }
}

impl Deref for Text {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Bytes::Inline(bytes, len) => &bytes[..usize::from(*len)],
            Bytes::Boxed(bytes) => bytes,
        }
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{}\"", self.escape_ascii())
    }
}

/// The name of a variable, which is ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(pub Text);

impl From<&[u8]> for Name {
    #[inline]
    fn from(bytes: &[u8]) -> Name {
        Name(bytes.into())
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or("?")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self)
    }
}
