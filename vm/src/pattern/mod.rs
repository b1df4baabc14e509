//! Compiles patterns to lists of items.
//!
//! Invariant: a fault in a pattern becomes an item too, so that as in the reference it is an error
//! only for a match that gets that far.

mod cache;

use std::ops::Range;

use moonwake_heap::{Charge, Heap, List, OutOfMemory, allocation_cost};

pub use self::cache::PatternCache;
use crate::text::is_space;

pub const MOST_CAPTURES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ByteSet([u64; 4]);

/// The set of the bytes that pass a test, computed at compile time.
macro_rules! class {
    (|$byte:ident| $test:expr) => {
        const {
            let (mut set, mut $byte) = (ByteSet::EMPTY, 0_u8);
            while $byte < 128 {
                set.0[$byte as usize / 64] |= ($test as u64) << ($byte % 64);
                $byte += 1;
            }
            set
        }
    };
}

impl ByteSet {
    const EMPTY: ByteSet = ByteSet([0; 4]);
    pub const ALL: ByteSet = ByteSet([u64::MAX; 4]);

    #[inline(always)]
    pub fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte >> 6)] >> (byte & 63) & 1 != 0
    }

    /// A bit for each byte, from the lowest bit of the first.
    pub fn bitmap(self) -> [u8; 32] {
        std::array::from_fn(|index| self.0[index / 8].to_le_bytes()[index % 8])
    }

    fn range(first: u8, last: u8) -> ByteSet {
        let mut set = ByteSet::EMPTY;
        (first..=last).for_each(|byte| set.0[usize::from(byte >> 6)] |= 1 << (byte & 63));
        set
    }

    fn of(byte: u8) -> ByteSet {
        ByteSet::range(byte, byte)
    }

    fn union(self, other: ByteSet) -> ByteSet {
        ByteSet(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    fn complement(self) -> ByteSet {
        ByteSet(self.0.map(|word| !word))
    }

    fn is_disjoint(self, other: ByteSet) -> bool {
        self.0.iter().zip(other.0).all(|(a, b)| a & b == 0)
    }

    /// Its byte, if it has exactly one.
    fn only(self) -> Option<u8> {
        let word = self.0.iter().position(|&word| word != 0)?;
        let byte = word as u8 * 64 + self.0[word].trailing_zeros() as u8;
        (self == ByteSet::of(byte)).then_some(byte)
    }

    /// What `%` and `letter` stand for.
    fn escaped(letter: u8) -> ByteSet {
        let class = match letter.to_ascii_lowercase() {
            b'a' => class!(|byte| byte.is_ascii_alphabetic()),
            b'c' => class!(|byte| byte.is_ascii_control()),
            b'd' => class!(|byte| byte.is_ascii_digit()),
            b'g' => class!(|byte| byte.is_ascii_graphic()),
            b'l' => class!(|byte| byte.is_ascii_lowercase()),
            b'p' => class!(|byte| byte.is_ascii_punctuation()),
            b's' => class!(|byte| is_space(byte)),
            b'u' => class!(|byte| byte.is_ascii_uppercase()),
            b'w' => class!(|byte| byte.is_ascii_alphanumeric()),
            b'x' => class!(|byte| byte.is_ascii_hexdigit()),
            b'z' => ByteSet::of(0),
            _ => return ByteSet::of(letter),
        };
        if letter.is_ascii_uppercase() { class.complement() } else { class }
    }
}

#[derive(Clone, Copy)]
pub enum Flaw {
    Malformed(&'static str),
    BadReference(u8),
}

#[derive(Clone, Copy)]
pub enum Item {
    One(ByteSet),
    /// The first so many of these bytes.
    Literal([u8; 32], u8),
    Optional(ByteSet),
    /// As many as there are, and then fewer until the rest matches.
    Greedy(ByteSet),
    /// As many as there are. The rest cannot match after fewer unless it matches after these.
    Possessive(ByteSet),
    /// Everything before the next such byte, likewise.
    Until(u8),
    /// As few as let the rest match.
    Lazy(ByteSet),
    /// Follows an item that backtracks: the rest can only match before one of these bytes, or at the end.
    Expect(ByteSet),
    Open(u8),
    Close(u8),
    Balanced(u8, u8),
    Frontier(ByteSet),
    Again(u8),
    End,
    Flaw(Flaw),
}

/// What a match must start with.
#[derive(Clone, Copy)]
pub enum Start {
    Anything,
    Byte(u8),
    Set(ByteSet),
}

/// A whole pattern of the kind that lexers use: a byte of one set, and all that follow of another.
#[derive(Clone, Copy)]
pub struct Token {
    first: ByteSet,
    rest: ByteSet,
}

impl Token {
    /// Its first match in `subject`, which needs no backtracking.
    #[inline(always)]
    pub fn find(&self, subject: &[u8], is_anchored: bool) -> Option<Range<usize>> {
        let window = if is_anchored { subject.get(..1)? } else { subject };
        let start = window.iter().position(|&byte| self.first.has(byte))?;
        let run = subject[start + 1..].iter().take_while(|&&byte| self.rest.has(byte));
        Some(start..start + 1 + run.count())
    }
}

pub struct Pattern {
    /// Empty if it is too long for the cache.
    text: List<u8>,
    /// Counts the `Rc` that it lies in.
    _charge: Charge,
    honours_anchor: bool,
    pub is_anchored: bool,
    /// It has no special byte, so `find` takes it literally.
    pub is_plain: bool,
    pub items: List<Item>,
    pub start: Start,
    pub token: Option<Token>,
    pub captures: usize,
    /// A bit for each capture that is a position.
    pub positions: u32,
    /// A bit for each capture that is never closed.
    pub unfinished: u32,
}

type Parsed<T> = Result<T, Flaw>;

/// Reads a set, whose `[` has been read.
fn parse_set(rest: &mut &[u8]) -> Parsed<ByteSet> {
    let is_complement = rest.first() == Some(&b'^');
    let text = &rest[usize::from(is_complement)..];
    let mut len = 0;
    while len == 0 || text.get(len) != Some(&b']') {
        let byte = text.get(len).ok_or(Flaw::Malformed("malformed pattern (missing ']')"))?;
        len += if *byte == b'%' { 2 } else { 1 };
    }
    *rest = &text[len + 1..];
    let (mut set, mut members) = (ByteSet::EMPTY, &text[..len]);
    loop {
        let (more, after) = match *members {
            [] => return Ok(if is_complement { set.complement() } else { set }),
            [b'%', letter, ref after @ ..] => (ByteSet::escaped(letter), after),
            [first, b'-', last, ref after @ ..] => (ByteSet::range(first, last), after),
            [byte, ref after @ ..] => (ByteSet::of(byte), after),
        };
        (set, members) = (set.union(more), after);
    }
}

/// The bytes that `items` can start with, if they can only match by starting with one of those.
/// With `or_end`, they may also match at the end of the subject.
fn first_bytes(items: &[Item], or_end: bool) -> Option<ByteSet> {
    let mut first = ByteSet::EMPTY;
    for item in items.iter().take(8) {
        match *item {
            Item::One(set) => return Some(first.union(set)),
            Item::Balanced(open, _) => return Some(first.union(ByteSet::of(open))),
            Item::Optional(set) | Item::Greedy(set) | Item::Possessive(set) | Item::Lazy(set) => {
                first = first.union(set);
            }
            Item::Open(_) | Item::Close(_) | Item::Expect(_) => {}
            Item::End if or_end => return Some(first),
            _ => return None,
        }
    }
    None
}

/// Whether giving back bytes of `set` is of no use to `rest`.
fn never_gives_back(set: ByteSet, rest: &[Item]) -> bool {
    let next = rest.iter().find(|item| !matches!(item, Item::Open(_) | Item::Close(_)));
    matches!(next, None | Some(Item::End))
        || first_bytes(rest, false).is_some_and(|f| f.is_disjoint(set))
}

impl Pattern {
    fn compile(heap: &Heap, text: &[u8], honours_anchor: bool) -> Result<Pattern, OutOfMemory> {
        let kept = if text.len() <= PatternCache::LONGEST_KEPT { text } else { &[] };
        let is_anchored = honours_anchor && text.starts_with(b"^");
        let mut pattern = Pattern {
            text: heap.meter().list_of(kept.iter().copied()),
            _charge: heap.meter().charge(allocation_cost(size_of::<Pattern>())),
            honours_anchor,
            is_anchored,
            is_plain: is_plain(text),
            items: heap.meter().list(),
            start: Start::Anything,
            token: None,
            captures: 0,
            positions: 0,
            unfinished: 0,
        };
        // No byte makes more than one item, and `plan` adds a few.
        heap.reserve(&mut pattern.items, text.len() + text.len().min(32))?;
        let rest = &mut &text[usize::from(is_anchored)..];
        while !rest.is_empty() {
            let item = pattern.parse_item(rest).unwrap_or_else(|flaw| {
                *rest = &[];
                Item::Flaw(flaw)
            });
            pattern.items.push(item);
        }
        pattern.plan();
        Ok(pattern)
    }

    /// Spares the matcher the attempts that are bound to fail.
    fn plan(&mut self) {
        if let Some(set) = first_bytes(&self.items, false) {
            self.start = set.only().map_or(Start::Set(set), Start::Byte);
        }
        for index in 0..self.items.len() {
            if let Item::Greedy(set) = self.items[index]
                && never_gives_back(set, &self.items[index + 1..])
            {
                self.items[index] =
                    set.complement().only().map_or(Item::Possessive(set), Item::Until);
            }
        }
        // Inserting takes time and room, so it is only done near the end of a long pattern.
        for index in (0..self.items.len()).rev().take(32) {
            let rest = &self.items[index + 1..];
            if let Item::Greedy(_) | Item::Lazy(_) = self.items[index]
                && !matches!(rest, [Item::One(_), ..])
                && let Some(set) = first_bytes(rest, true)
            {
                self.items.insert(index + 1, Item::Expect(set));
            }
        }
        self.items.dedup_by(|next, item| {
            let Item::One(next) = next else { return false };
            match (&mut *item, next.only()) {
                (Item::One(set), Some(second)) if let Some(first) = set.only() => {
                    let mut bytes = [second; 32];
                    bytes[0] = first;
                    *item = Item::Literal(bytes, 2);
                }
                (Item::Literal(bytes, len @ ..32), Some(byte)) => {
                    bytes[usize::from(*len)] = byte;
                    *len += 1;
                }
                _ => return false,
            }
            true
        });
        self.items.shrink_to_fit();
        self.token = match self.items[..] {
            // `memchr` is quicker at finding one byte.
            _ if !self.is_anchored && matches!(self.start, Start::Byte(_)) => None,
            [Item::One(first)] => Some(Token { first, rest: ByteSet::EMPTY }),
            [Item::One(first), Item::Possessive(rest)] if rest != ByteSet::ALL => {
                Some(Token { first, rest })
            }
            _ => None,
        };
    }

    /// Its bytes, if it matches exactly one of them and has no captures.
    pub fn single_class(&self) -> Option<ByteSet> {
        if let [Item::One(set)] = self.items[..] { Some(set) } else { None }
    }

    fn open(&mut self, is_position: bool) -> Parsed<Item> {
        if self.captures == MOST_CAPTURES {
            return Err(Flaw::Malformed("too many captures"));
        }
        let kind = if is_position { &mut self.positions } else { &mut self.unfinished };
        *kind |= 1 << self.captures;
        self.captures += 1;
        Ok(Item::Open(self.captures as u8 - 1))
    }

    fn parse_item(&mut self, rest: &mut &[u8]) -> Parsed<Item> {
        let malformed = |message| Err(Flaw::Malformed(message));
        let (item, len) = match **rest {
            [b'(', b')', ..] => (self.open(true)?, 2),
            [b'(', ..] => (self.open(false)?, 1),
            [b')', ..] if self.unfinished == 0 => return malformed("invalid pattern capture"),
            [b')', ..] => {
                let innermost = self.unfinished.ilog2();
                self.unfinished ^= 1 << innermost;
                (Item::Close(innermost as u8), 1)
            }
            [b'$'] => (Item::End, 1),
            [b'%'] => return malformed("malformed pattern (ends with '%')"),
            [b'%', b'b', open, close, ..] => (Item::Balanced(open, close), 4),
            [b'%', b'b', ..] => return malformed("malformed pattern (missing arguments to '%b')"),
            [b'%', b'f', b'[', ..] => {
                *rest = &rest[3..];
                (Item::Frontier(parse_set(rest)?), 0)
            }
            [b'%', b'f', ..] => return malformed("missing '[' after '%f' in pattern"),
            [b'%', digit @ b'0'..=b'9', ..] => {
                let index = digit.wrapping_sub(b'1');
                if usize::from(index) >= self.captures || self.unfinished >> index & 1 != 0 {
                    return Err(Flaw::BadReference(digit));
                }
                let is_position = self.positions >> index & 1 != 0;
                (if is_position { Item::One(ByteSet::EMPTY) } else { Item::Again(index) }, 2)
            }
            _ => return self.parse_repetition(rest),
        };
        *rest = &rest[len..];
        Ok(item)
    }

    fn parse_repetition(&mut self, rest: &mut &[u8]) -> Parsed<Item> {
        let first = rest[0];
        *rest = &rest[1..];
        let set = match first {
            b'.' => ByteSet::ALL,
            b'[' => parse_set(rest)?,
            b'%' => ByteSet::escaped(rest.split_off_first().copied().unwrap_or(b'%')),
            byte => ByteSet::of(byte),
        };
        let item = match rest.first() {
            Some(b'?') => Item::Optional(set),
            Some(b'-') => Item::Lazy(set),
            Some(b'*') => Item::Greedy(set),
            Some(b'+') => {
                self.items.push(Item::One(set));
                Item::Greedy(set)
            }
            _ => return Ok(Item::One(set)),
        };
        *rest = &rest[1..];
        Ok(item)
    }
}

/// Whether a pattern starts with `^` and then with plain bytes that `subject` does not start with.
/// A router or a lexer tries many such patterns, and this spares most of them their compilation.
#[inline]
pub fn is_hopeless(pattern: &[u8], subject: &[u8]) -> bool {
    let [b'^', pattern @ ..] = pattern else { return false };
    for (at, &byte) in pattern.iter().enumerate() {
        if is_special(byte) || byte == b')' {
            return false;
        } else if subject.get(at) != Some(&byte) {
            return !matches!(pattern.get(at + 1), Some(b'*' | b'?' | b'-'));
        }
    }
    false
}

pub fn is_plain(pattern: &[u8]) -> bool {
    !pattern.iter().any(|&byte| is_special(byte))
}

/// Whether a pattern with this byte is more than plain text.
#[inline(always)]
fn is_special(byte: u8) -> bool {
    class!(|byte| matches!(
        byte,
        b'^' | b'$' | b'*' | b'+' | b'?' | b'.' | b'(' | b'[' | b'%' | b'-'
    ))
    .has(byte)
}
