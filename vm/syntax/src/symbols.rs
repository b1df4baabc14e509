//! The table of the names and strings in a source.
//!
//! Invariant: two symbols of one table are equal exactly when their texts are.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};

use crate::budget::OVERHEAD;

/// An interned name or string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol(pub u32);

/// The first eight bytes of `text` as a word, with zeros for those that it lacks.
#[inline(always)]
pub const fn head_of(text: &[u8]) -> u64 {
    if let Some(bytes) = text.first_chunk() {
        return u64::from_le_bytes(*bytes);
    }
    let (mut head, mut rest) = (0, text);
    while let [others @ .., last] = rest {
        (head, rest) = (head << 8 | *last as u64, others);
    }
    head
}

/// Most names have at most eight bytes, and are found without a look at any text.
#[derive(Clone, Copy)]
struct Slot {
    head: u64,
    len: u32,
    symbol: Symbol,
}

const EMPTY: Slot = Slot { head: 0, len: u32::MAX, symbol: Symbol(0) };

pub struct Symbols<'a> {
    /// A hash table with linear probing. Its length is a power of two, and at most half is used.
    slots: Vec<Slot>,
    texts: Vec<Cow<'a, [u8]>>,
    /// The source chooses the texts, so it must not know their hashes.
    seed: u64,
    /// The memory that it has taken since [`Symbols::take_growth`].
    growth: usize,
}

impl<'a> Symbols<'a> {
    pub fn with_capacity(count: usize) -> Symbols<'a> {
        Symbols {
            slots: vec![EMPTY; (2 * count).next_power_of_two()],
            texts: Vec::with_capacity(count),
            seed: RandomState::new().hash_one(()) | 1,
            growth: 0,
        }
    }

    #[inline(always)]
    fn hash(&self, head: u64, text: &[u8]) -> usize {
        let mix = |state: u64, word: u64| {
            let product = u128::from(state ^ word) * u128::from(self.seed);
            product as u64 ^ (product >> 64) as u64
        };
        let hash = mix(self.seed.rotate_left(32), head);
        let Some(last) = text.last_chunk().filter(|_| text.len() > 8) else { return hash as usize };
        let words = text[8..].as_chunks().0.iter().chain([last]);
        words.fold(hash ^ text.len() as u64, |hash, word| mix(hash, u64::from_le_bytes(*word)))
            as usize
    }

    /// The symbol of `text`, which starts with `head`, or else the place of its slot.
    #[inline(always)]
    fn find(&self, head: u64, text: &[u8]) -> Result<Symbol, usize> {
        let mut place = self.hash(head, text);
        loop {
            place &= self.slots.len() - 1;
            let slot = self.slots[place];
            if slot.head == head
                && slot.len as usize == text.len()
                && (text.len() <= 8 || self.text(slot.symbol) == text)
            {
                return Ok(slot.symbol);
            } else if slot.len == EMPTY.len {
                return Err(place);
            }
            place += 1;
        }
    }

    #[inline(never)]
    pub fn intern(&mut self, text: impl Into<Cow<'a, [u8]>>) -> Symbol {
        let text = text.into();
        self.find(head_of(&text), &text).unwrap_or_else(|place| self.add(place, text))
    }

    /// The same for one who knows the [`head_of`] the text.
    #[inline(always)]
    pub fn intern_name(&mut self, head: u64, text: &'a [u8]) -> Symbol {
        self.find(head, text).unwrap_or_else(|place| self.add(place, text.into()))
    }

    #[inline(never)]
    fn add(&mut self, place: usize, text: Cow<'a, [u8]>) -> Symbol {
        let symbol = Symbol(self.texts.len() as u32);
        let copied = if let Cow::Owned(text) = &text { 2 * text.len() + OVERHEAD } else { 0 };
        self.growth += 4 * size_of::<Slot>() + 2 * size_of::<Cow<[u8]>>() + copied;
        self.slots[place] = Slot { head: head_of(&text), len: text.len() as u32, symbol };
        self.texts.push(text);
        if 2 * self.texts.len() > self.slots.len() {
            self.grow();
        }
        symbol
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![EMPTY; 2 * self.slots.len()];
        let slots = std::mem::replace(&mut self.slots, larger);
        for slot in slots.into_iter().filter(|slot| slot.len != EMPTY.len) {
            let place = self.find(slot.head, self.text(slot.symbol)).expect_err("texts differ");
            self.slots[place] = slot;
        }
    }

    pub fn count(&self) -> usize {
        self.texts.len()
    }

    pub fn take_growth(&mut self) -> usize {
        std::mem::take(&mut self.growth)
    }

    #[inline]
    pub fn text(&self, symbol: Symbol) -> &[u8] {
        &self.texts[symbol.0 as usize]
    }

    /// The text of a symbol that came from a name, and so is ASCII.
    pub fn name(&self, symbol: Symbol) -> Cow<'_, str> {
        String::from_utf8_lossy(self.text(symbol))
    }
}
