//! `peel`: runs the first iteration of an innermost loop ahead of the loop.
//!
//! Invariant: nothing is moved. The loop is entered from the end of that iteration, so it inherits
//! its guards, loads, results and virtuals, and the other passes remove what repeats them.

use crate::Pass;
use crate::engine::{Optimizer, Stop};
use crate::flow::Loop;

/// The most raw operations in a loop that is peeled.
const MAX_SIZE: usize = 2500;

/// The number of operations that peeling may copy in a graph of this size.
pub fn budget(size: usize) -> usize {
    2 * MAX_SIZE + size / 4
}

impl Optimizer<'_> {
    /// Tells whether it ran the loop at `start` once, leaving its back edges to wait at the head.
    pub fn peel(&mut self, start: usize, found: &Loop) -> Result<bool, Stop> {
        let is_worthwhile = self.has(Pass::Peel) && self.has(Pass::Joins) && found.innermost;
        let is_affordable = found.size <= MAX_SIZE.min(self.loops.peel_budget);
        if !is_worthwhile || !is_affordable || self.work > self.effort() {
            return Ok(false);
        }
        self.loops.peel_budget -= found.size;
        self.loops.peeling = true;
        self.run_waiting(self.flow.order[start])?;
        self.run_blocks(start + 1, found.end)?;
        self.loops.peeling = false;
        Ok(true)
    }
}
