//! Bounds the work of a run, and the growth of its output.
//!
//! Invariant: both are linear in the size of the raw graph. Sizes count raw operations.

use moonwake_ir::Graph;

use crate::Error;
use crate::control::Stop;

/// How many operations may be run for each raw one before loops are no longer optimized.
const WORK_PER_OP: usize = 40;
/// The output's frames may hold so many values, and so many for each in the raw graph's. Only the copies
/// that untangle many irreducible loops come near that.
const SAVED_VALUES: usize = 500_000;
const COPIES_OF_SAVED_VALUES: usize = 3;

/// How many operations may still be copied. A failed attempt gives back what it took.
#[derive(Clone, Copy)]
pub struct Copies {
    for_versions: usize,
    for_peeling: usize,
}

pub struct Budget {
    /// The number of operations run so far, in failed attempts too.
    work: usize,
    work_limit: usize,
    most_saved_values: usize,
    copies: Copies,
}

impl Budget {
    pub fn new(raw: &Graph, size: usize) -> Budget {
        let copies = Copies { for_versions: (size / 16).max(400), for_peeling: 400 + size / 8 };
        let saved: usize = raw.frames.iter().map(|frame| frame.values.len()).sum();
        let most_saved_values = SAVED_VALUES + COPIES_OF_SAVED_VALUES * saved;
        Budget { work: 0, work_limit: WORK_PER_OP * (size + 1000), most_saved_values, copies }
    }

    /// Makes sure that an output whose frames have so many values may grow.
    pub fn check_room(&self, saved_values: usize) -> Result<(), Stop> {
        (saved_values <= self.most_saved_values).then_some(()).ok_or(Stop::Error(Error::TooLarge))
    }

    /// Counts operations that are about to be run.
    pub fn add_work(&mut self, size: usize) -> Result<(), Stop> {
        self.work += size;
        if self.work > 4 * self.work_limit { Err(Stop::Error(Error::TooLarge)) } else { Ok(()) }
    }

    /// Whether only the cheapest treatment of loops is left.
    pub fn is_exhausted(&self) -> bool {
        self.work > self.work_limit
    }

    /// Pays for another version of a block or a loop, if it can.
    pub fn try_version(&mut self, size: usize) -> bool {
        let can_pay = size <= self.copies.for_versions && !self.is_exhausted();
        self.charge_versions(if can_pay { size } else { 0 });
        can_pay
    }

    /// Pays for growth that versions have already caused.
    pub fn charge_versions(&mut self, size: usize) {
        self.copies.for_versions = self.copies.for_versions.saturating_sub(size);
    }

    /// Pays for a peeled iteration, if it can.
    pub fn try_peeling(&mut self, size: usize) -> bool {
        let left = self.copies.for_peeling.checked_sub(size);
        left.inspect(|&left| self.copies.for_peeling = left).is_some()
    }

    pub fn checkpoint(&self) -> Copies {
        self.copies
    }

    pub fn roll_back(&mut self, to: Copies) {
        self.copies = to;
    }
}
