//! The polls that a unit's code may still pass before it is looked at again.
//!
//! A callee that installs new code also takes the interrupt that announced it, so its callers would
//! never hear of that. A loop that allocates nothing would go on in its old code to the end.
//!
//! Invariant: each compilation counts in another word than the one before, and code that has been
//! replaced has no polls left.

use std::cell::Cell;

use moonwake_ir::Operand;

use crate::Word;

/// What is left to code that does not count.
pub const UNCOUNTED: i64 = i64::MAX;

pub struct Heat {
    words: [Word; 2],
    /// The index of the word of the installed code.
    installed: Cell<usize>,
}

impl Heat {
    pub fn new() -> Heat {
        Heat { words: [UNCOUNTED; 2].map(Word::new), installed: Cell::new(0) }
    }

    #[inline]
    pub fn left(&self) -> i64 {
        self.words[self.installed.get()].value.get()
    }

    pub fn set(&self, polls: i64) {
        self.words[self.installed.get()].value.set(polls);
    }

    /// Gives the word for the next code, which is to count so many polls if any.
    pub fn prepare(&self, polls: Option<i64>) -> Option<Operand> {
        self.words.iter().for_each(|word| word.value.set(polls.unwrap_or(UNCOUNTED)));
        polls.map(|_| self.words[1 - self.installed.get()].operand())
    }

    /// That code has been installed.
    pub fn replace(&self) {
        self.set(0);
        self.installed.update(|index| 1 - index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaced_code_has_no_polls_left_and_new_code_has_all() {
        let heat = Heat::new();
        let polls_in =
            |word| heat.words.iter().find(|it| it.operand() == word).unwrap().value.get();
        let first = heat.prepare(Some(100)).unwrap();
        heat.replace();
        let second = heat.prepare(Some(200)).unwrap();
        assert!(polls_in(first) > 0, "it runs on while the next is compiled");
        heat.replace();
        assert_eq!([polls_in(first), polls_in(second), heat.left()], [0, 200, 200]);
    }
}
