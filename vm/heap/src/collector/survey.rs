//! Looks through weak tables in slices, so that the last step of marking need only visit the
//! entries that may die.
//!
//! Invariant: of the entries that a survey has passed, each is *doubtful*, or holds only what has
//! been reached, or has passed the write barrier since the last slice.

use std::ops::Range;

use super::weak::Weakness;
use super::{Marker, Object};
use crate::gc::{Gc, Header};
use crate::memory::{List, Map, Meter};

/// A part that keeps being rewritten is given up after this many tries, so that marking ends.
const MOST_TRIES: u8 = 3;

struct Survey {
    weakness: Weakness,
    /// The first entry that it has not passed, until it has passed them all.
    next: Option<usize>,
    doubtful: List<u32>,
    tries: u8,
}

/// The surveys of hash parts and arrays.
pub(super) struct Surveys {
    by_part: Map<Gc<Header>, Survey>,
    unfinished: List<Gc<Header>>,
}

impl Surveys {
    pub fn new(meter: &Meter) -> Surveys {
        Surveys { by_part: meter.map(), unfinished: meter.list() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_part.is_empty()
    }

    pub fn add(&mut self, part: Gc<Header>, weakness: Weakness) {
        self.by_part.entry(part).or_insert_with(|| {
            self.unfinished.push(part);
            Survey {
                weakness,
                next: Some(0),
                doubtful: self.unfinished.allocator().list(),
                tries: 1,
            }
        });
    }

    /// An entry of `part` has been written to.
    pub fn doubt(&mut self, part: Gc<Header>, index: usize) {
        let is_past = |survey: &&mut Survey| survey.next.is_none_or(|next| index < next);
        if let Some(survey) = self.by_part.get_mut(&part).filter(is_past) {
            survey.doubtful.push(index as u32);
        }
    }

    /// Any entry of `part` may have been written to.
    pub fn start_over(&mut self, part: Gc<Header>) {
        let Some(survey) = self.by_part.get_mut(&part) else { return };
        survey.doubtful.clear();
        survey.tries = survey.tries.saturating_add(u8::from(survey.next != Some(0)));
        if survey.next.replace(0).is_none() {
            self.unfinished.push(part);
        }
    }

    /// The only entries of `part` that may die, if that is known.
    pub fn doubtful(&self, part: Gc<Header>, weakness: Weakness) -> Option<&[u32]> {
        let survey = self.by_part.get(&part)?;
        (survey.next.is_none() && survey.weakness == weakness).then_some(&survey.doubtful[..])
    }

    /// Moves an unfinished survey on by at most `count` entries, and gives those.
    fn take_piece(&mut self, count: usize) -> Option<(Gc<Header>, Weakness, Range<usize>)> {
        let part = self.unfinished.pop()?;
        let survey = self.by_part.get_mut(&part).expect("it was added to both");
        let first = survey.next.expect("it is unfinished");
        if survey.tries > MOST_TRIES {
            return Some((part, survey.weakness, 0..0));
        }
        let len = match part.classify() {
            Object::Hash(hash) => hash.entries().len(),
            Object::Values(array) => array.values().len(),
            _ => 0,
        };
        survey.next = Some(first + count).filter(|&next| next < len);
        self.unfinished.extend(survey.next.map(|_| part));
        Some((part, survey.weakness, first.min(len)..len.min(first + count)))
    }
}

impl Marker {
    /// Surveys at most `count` entries, and tells whether any were left. Where the weak half of an
    /// entry has been reached, it marks the strong half.
    pub(super) fn survey(&mut self, count: usize) -> bool {
        let Some((part, weakness, piece)) = self.weak.surveys.take_piece(count) else {
            return false;
        };
        self.count_work(2 * piece.len() + 1);
        for index in piece {
            let is_safe = match part.classify() {
                Object::Hash(hash) => hash.live_entries_in(index..index + 1).all(|(key, value)| {
                    let is_safe = (!weakness.keys || self.survives(key))
                        && (!weakness.values || self.survives(value.get()));
                    if is_safe {
                        self.value(key);
                        self.value(value.get());
                    }
                    is_safe
                }),
                Object::Values(array) => self.survives(array.values()[index].get()),
                _ => true,
            };
            if !is_safe {
                self.weak.surveys.doubt(part, index);
            }
        }
        true
    }
}
