//! Tokens, and the table of the names and strings that they carry.
//!
//! Invariant: two symbols of one table are equal exactly when their texts are.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher, RandomState};

use crate::budget::OVERHEAD;

/// An interned name or string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol(pub u32);

/// A hash that is quick for short texts. The source chooses those, so it has a random seed.
#[derive(Clone, Copy)]
struct Seeded {
    state: u64,
    seed: u64,
}

impl Default for Seeded {
    fn default() -> Seeded {
        let seed = RandomState::new().hash_one(()) | 1;
        Seeded { state: seed.rotate_left(32), seed }
    }
}

impl BuildHasher for Seeded {
    type Hasher = Seeded;

    fn build_hasher(&self) -> Seeded {
        *self
    }
}

impl Hasher for Seeded {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<8>();
        words.iter().for_each(|word| self.write_u64(u64::from_le_bytes(*word)));
        self.write_u64(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }

    #[inline]
    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.state ^ word) * u128::from(self.seed);
        self.state = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.state
    }
}

#[derive(Default)]
pub struct Symbols<'a> {
    by_text: HashMap<Cow<'a, [u8]>, Symbol, Seeded>,
    texts: Vec<Cow<'a, [u8]>>,
    /// The memory that it has taken since [`Symbols::take_growth`].
    growth: usize,
}

impl<'a> Symbols<'a> {
    pub fn intern(&mut self, text: impl Into<Cow<'a, [u8]>>) -> Symbol {
        *self.by_text.entry(text.into()).or_insert_with_key(|text| {
            let copied = if let Cow::Owned(text) = text { 2 * (text.len() + OVERHEAD) } else { 0 };
            self.growth += 4 * size_of::<Cow<[u8]>>() + copied;
            self.texts.push(text.clone());
            Symbol(self.texts.len() as u32 - 1)
        })
    }

    pub fn reserve(&mut self, count: usize) {
        self.by_text.reserve(count);
        self.texts.reserve(count);
    }

    pub fn count(&self) -> usize {
        self.texts.len()
    }

    pub fn take_growth(&mut self) -> usize {
        std::mem::take(&mut self.growth)
    }

    pub fn text(&self, symbol: Symbol) -> &[u8] {
        &self.texts[symbol.0 as usize]
    }

    /// The text of a symbol that came from a name, and so is ASCII.
    pub fn name(&self, symbol: Symbol) -> Cow<'_, str> {
        let text = self.text(symbol);
        str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed)
    }
}

macro_rules! tokens {
    (keywords: $($keyword:ident $word:literal)*; signs: $($sign:ident $spelling:literal)*;) => {
        /// The kind of a token.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Token {
            $($keyword,)*
            $($sign,)*
            Name,
            Number,
            String,
            /// A byte that starts no token.
            Stray,
            Eof,
        }

        impl Token {
            pub fn of_word(word: &[u8]) -> Token {
                match word {
                    $($word => Token::$keyword,)*
                    _ => Token::Name,
                }
            }

            /// How messages refer to this kind of token.
            pub fn quoted(self) -> String {
                let spelling: &[u8] = match self {
                    $(Token::$keyword => $word,)*
                    $(Token::$sign => $spelling,)*
                    _ => return format!("<{self:?}>").to_lowercase(),
                };
                format!("'{}'", String::from_utf8_lossy(spelling))
            }
        }
    };
}

tokens! {
    keywords:
    And b"and" Break b"break" Do b"do" Else b"else" Elseif b"elseif" End b"end" False b"false"
    For b"for" Function b"function" Goto b"goto" If b"if" In b"in" Local b"local" Nil b"nil"
    Not b"not" Or b"or" Repeat b"repeat" Return b"return" Then b"then" True b"true"
    Until b"until" While b"while";
    signs:
    Plus b"+" Minus b"-" Star b"*" Slash b"/" DoubleSlash b"//" Percent b"%" Caret b"^" Hash b"#"
    Ampersand b"&" Tilde b"~" Bar b"|" ShiftLeft b"<<" ShiftRight b">>" Equal b"==" NotEqual b"~="
    Less b"<" LessEqual b"<=" Greater b">" GreaterEqual b">=" Assign b"=" OpenParen b"("
    CloseParen b")" OpenBrace b"{" CloseBrace b"}" OpenBracket b"[" CloseBracket b"]"
    Semicolon b";" Colon b":" DoubleColon b"::" Comma b"," Dot b"." DoubleDot b".." Ellipsis b"...";
}
