//! Records `string.format` as a concatenation, where its format only inserts its arguments.
//!
//! Invariant: `%s` gets a string or a number without `__tostring`, and `%d` an integer. Those have the
//! text that `..` gives them. A concatenation spends no fuel, so this is only done while none is counted.

use moonwake_heap::{Event, Str, Tag};

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use crate::library::plain_pieces;

/// The most parts of such a concatenation.
const MOST_PARTS: usize = 12;
/// A call that sees more formats, or more types of arguments, leaves the others to the library.
const MOST_VERSIONS: u8 = 3;

impl Recorder<'_, '_> {
    pub(super) fn format(&mut self, args: &mut [Traced]) -> Recorded<Option<Symbol>> {
        let [format, values @ ..] = args else { return Ok(None) };
        let is_worthwhile = self.version() < MOST_VERSIONS && self.vm.fuel.left().is_none();
        let text = format.value.as_str().filter(|_| is_worthwhile);
        let Some(pieces) = text.as_ref().and_then(|text| plain_pieces(text.bytes())) else {
            return Ok(None);
        };
        let letters = || pieces.iter().filter_map(|piece| piece.1);
        let fits = |(letter, value): (u8, &Traced)| match value.tag() {
            Tag::Int => true,
            tag => letter == b's' && matches!(tag, Tag::Str | Tag::Float),
        };
        let literals = pieces.iter().map(|piece| piece.0.len().div_ceil(Str::LONGEST_SHORT));
        if !(1..=values.len()).contains(&letters().count())
            || letters().count() + literals.sum::<usize>() > MOST_PARTS
            || !letters().zip(&*values).all(fits)
        {
            return Ok(None);
        }
        self.promote(format);
        let (mut parts, mut values) = (Vec::new(), values.iter_mut());
        for &(literal, letter) in &pieces {
            parts.extend(self.short_pieces(literal));
            if let Some(value) = letter.and_then(|_| values.next()) {
                self.tag(value);
                if self.metamethod(value, Event::ToString)?.is_some() {
                    return Ok(None);
                }
                parts.push(*value);
            }
        }
        self.join(&mut parts).map(Some)
    }
}
