//! Notices when the time goes to *crossings*: calls that compiled code makes of the interpreter.
//!
//! A small loop whose callees never get code, since fresh ones keep coming, is faster interpreted.
//! Only unwinding shows which unit makes the calls, so that is done for a sample.
//!
//! Invariant: samples that lead to nothing become rarer, so they take a bounded share of the time.

use super::Clock;

/// The crossings between two looks at the clock, at least and at most.
const SHORTEST_PERIOD: u32 = 1 << 13;
const LONGEST_PERIOD: u32 = 1 << 23;
/// Crossings that are more seconds apart than this are a small part of the time.
const SPARSE: f64 = 300e-9;

pub struct Crossings {
    period: u32,
    left: u32,
    /// When the period began.
    since: f64,
    is_sampling: bool,
}

impl Default for Crossings {
    fn default() -> Self {
        Crossings { period: SHORTEST_PERIOD, left: SHORTEST_PERIOD, since: 0.0, is_sampling: false }
    }
}

impl Crossings {
    /// Counts one, and tells whether it ends the period.
    #[inline(always)]
    pub fn count(&mut self) -> bool {
        self.left = self.left.saturating_sub(1);
        self.left == 0
    }

    /// Begins the next period. Tells whether to sample the crossing that has ended this one.
    pub fn look(&mut self, clock: &impl Clock) -> bool {
        let began = std::mem::replace(&mut self.since, clock.now());
        self.is_sampling = self.since - began < SPARSE * f64::from(self.period);
        if self.is_sampling {
            self.period = (4 * self.period).min(LONGEST_PERIOD);
        }
        self.left = self.period;
        self.is_sampling
    }

    /// Compiled code has left. Tells whether that was for a sample.
    #[inline]
    pub fn take_sample(&mut self) -> bool {
        std::mem::take(&mut self.is_sampling)
    }

    /// The sample was of use, so the next one comes early. Its period begins at `since`.
    pub fn start_over(&mut self, since: f64) {
        *self = Crossings { since, ..Crossings::default() };
    }
}
