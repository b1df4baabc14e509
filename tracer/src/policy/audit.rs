//! Notices code that costs more to leave than it saves, such as a loop that resumes ever different
//! coroutines, or a recursion that mostly ends in an error.
//!
//! Exits rebuild frames, and those are counted. When they take much of the time, each unit's frames
//! are weighed against the instructions that its code has run, going by its polls.
//!
//! Invariant: a unit is only found futile by the polls of quick code, since a strip passes one poll
//! for many iterations. It must have stopped growing, since a bridge may be all that it lacks.

use std::cell::Cell;

use super::Clock;

/// The frames between two looks at the clock.
pub const PERIOD: usize = 1 << 14;
/// Frames that are more seconds apart than this are a small part of the time.
const SPARSE: f64 = 600e-9;
/// Rebuilding a frame takes about as long as interpreting this many instructions.
const FRAME_COST: usize = 20;
/// Fewer frames of a unit in one period say nothing.
const FEWEST_FRAMES: usize = 16;
/// A unit is futile once it has lost in this many periods, and won in none.
pub const LOSSES: u32 = 4;
/// A unit that passes so many polls in one period has saved more than all its frames can cost.
const WINNING_POLLS: i64 = (PERIOD * FRAME_COST / 2) as i64;

/// How many usual frames one with so many values counts for.
#[inline(always)]
pub fn weight_of_frame(values: usize) -> usize {
    1 + values / 12
}

/// The frames that all units have rebuilt lately.
#[derive(Default)]
pub struct Audit {
    frames: usize,
    /// When the period began.
    since: f64,
}

impl Audit {
    /// Counts some, and tells whether the period is over.
    #[inline(always)]
    pub fn count(&mut self, frames: usize) -> bool {
        self.frames += frames;
        self.is_due()
    }

    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.frames >= PERIOD
    }

    /// Begins the next period. Tells whether frames took much of the one before.
    pub fn look(&mut self, clock: &impl Clock) -> bool {
        let ended = std::mem::replace(self, Audit { frames: 0, since: clock.now() });
        self.since - ended.since < SPARSE * ended.frames as f64
    }
}

/// What one unit has cost and saved in this period.
#[derive(Default)]
pub struct Balance {
    departures: Cell<usize>,
    frames: Cell<usize>,
    /// The polls that its code had passed when the period began.
    polls_before: i64,
    /// In how many periods in a row it has cost more than it was seen to save.
    losses: u32,
    /// It has lost the latest period, whatever has been forgiven since.
    is_suspect: bool,
    /// Its quick code has saved more than it cost, so better code will too.
    has_won: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    /// Compile it as quick code, to see.
    Count,
    /// Inlining may spare its exits, as where it catches an error or resumes a coroutine.
    Promote,
    Futile,
}

impl Balance {
    #[inline(always)]
    pub fn count_departure(&self, frames: usize) {
        self.departures.update(|count| count + 1);
        self.count_frames(frames);
    }

    #[inline(always)]
    pub fn count_frames(&self, frames: usize) {
        self.frames.update(|count| count + frames);
    }

    pub fn has_left(&self) -> bool {
        self.frames.get() >= FEWEST_FRAMES
    }

    /// Whether its code must stay quick for now, after so many `polls` in all.
    pub fn is_on_trial(&self, polls: i64) -> bool {
        self.is_suspect && polls - self.polls_before < WINNING_POLLS
    }

    /// The unit has changed, so its losses so far say nothing.
    pub fn forgive(&mut self) {
        self.losses = 0;
    }

    /// Ends a period that does not count.
    pub fn skip(&mut self, polls: i64) {
        (self.departures, self.frames, self.polls_before) = (Cell::new(0), Cell::new(0), polls);
    }

    /// Ends one in which its frames did no harm.
    pub fn acquit(&mut self, polls: i64) {
        (self.losses, self.is_suspect) = (0, false);
        self.skip(polls);
    }

    /// Ends any other. A poll or a departure stands for `stretch` instructions.
    pub fn settle(&mut self, polls: i64, stretch: usize, is_quick: bool) -> Verdict {
        let passed = usize::try_from(polls - self.polls_before).unwrap_or(0);
        let has_paid = (passed + self.departures.get()) * stretch >= self.frames.get() * FRAME_COST;
        if has_paid || self.has_won && !is_quick {
            self.has_won |= is_quick;
            self.acquit(polls);
            return Verdict::Keep;
        }
        (self.losses, self.is_suspect) = (self.losses + 1, true);
        self.skip(polls);
        match (self.losses >= LOSSES, is_quick) {
            (false, _) => Verdict::Keep,
            (true, false) => Verdict::Count,
            (true, true) => Verdict::Futile,
        }
    }
}
