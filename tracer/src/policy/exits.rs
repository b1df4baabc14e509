//! What the policy makes of code that leaves: by its exits, or by calling the interpreter.
//!
//! Invariant: the usual exit only counts. The clock is read once in many.

use super::numbers::*;
use super::{AtExit, Clock, ExitCounts, History, Policy, Progress, Tier, Verdict};

impl<C: Clock> Policy<C> {
    /// Compiled code has left by an exit that a trace could follow, whose failure has been counted.
    /// That took `unwound` activations with it.
    #[inline]
    pub fn left(
        &mut self,
        progress: &mut Progress,
        exit: &mut ExitCounts,
        unwound: usize,
        may_record: bool,
        has_memory: bool,
    ) -> AtExit {
        if progress.failures == 0 && unwound > 0 && !self.is_eager {
            progress.fails_since = self.clock.now();
        }
        // A rare failure at the bottom of a deep recursion costs as much as many shallow ones.
        progress.failures += unwound;
        self.budget.count_failure();
        let hot_exit = self.thresholds.hot_exit;
        progress.has_wrong_hunch |= exit.is_hunch;
        let is_hot = !exit.is_hunch
            && exit.failures.is_multiple_of(hot_exit)
            && exit.failures / hot_exit >= 1 << (2 * exit.explorations).min(30);
        if progress.is_full() && unwound == 0 && self.has_outgrown(progress) {
            match progress.tier {
                Tier::Warm => progress.extensions = MOST_EXTENSIONS.min(progress.extensions + 1),
                Tier::Hot => return AtExit::Demote,
            }
        }
        let is_hot = is_hot && !progress.is_full();
        let is_worth_exploring = progress.steps < 2 * progress.steps_compiled + 200;
        // A busy compiler does more good with code that has none yet.
        let usual = match self.budget.backlog() {
            0 if !self.is_eager && self.clock.has_spare_core() => 20 + progress.ops / 8,
            backlog => (20 + progress.ops / 2) * (1 + backlog),
        };
        let price = if self.is_eager { 1 + progress.ops / 64 } else { usual };
        let doublings = (progress.compilations / self.thresholds.doubling).min(20);
        let raised_price = (price << doublings).min(HIGHEST_PRICE_PER_OP * progress.ops);
        let is_trifling =
            || !self.is_eager && progress.compile_seconds < TRIFLING_SHARE * self.clock.now();
        let is_needless = (exit.is_speculative || exit.is_hunch) && exit.failures > hot_exit;
        let is_due = (progress.has_new_traces() || is_needless)
            && !progress.is_compiling
            && progress.failures >= price
            && (progress.failures >= raised_price || is_trifling());
        if !has_memory || self.is_stopped {
            AtExit::Wait
        } else if is_hot && is_worth_exploring && may_record && self.allows_recording() {
            exit.explorations = (exit.explorations + 1).min(15);
            progress.quiet_steps = 0;
            AtExit::Explore
        } else if self.is_outrun_by_predecessor(progress, unwound) {
            AtExit::FallBack
        } else if !is_due || !self.allows_compiling() {
            AtExit::Wait
        } else if progress.is_refined
            && !self.is_eager
            && self.failure_rate(progress) < TOLERATED_FAILURES
        {
            AtExit::Refine
        } else {
            AtExit::Compile
        }
    }

    /// A full unit has left by an exit that has no bridge. Tells whether that is frequent.
    #[cold]
    fn has_outgrown(&self, progress: &mut Progress) -> bool {
        if self.is_eager {
            return false;
        }
        let (failures, since) = &mut progress.overflow;
        if *failures == 0 {
            *since = self.clock.now();
        }
        let (count, seconds) = OVERFLOW[usize::from(progress.tier == Tier::Hot)];
        *failures = (*failures + 1) % count;
        *failures == 0 && self.clock.now() - *since < seconds
    }

    /// How often a unit's exits have failed in a second, of those that its next code will not have.
    fn failure_rate(&self, progress: &Progress) -> f64 {
        progress.failures as f64 / (self.clock.now() - progress.fails_since)
    }

    /// Whether a promoted unit spends its time in exits while it waits for their bridges. The latest
    /// has `unwound` so many activations.
    fn is_outrun_by_predecessor(&self, progress: &Progress, unwound: usize) -> bool {
        progress.is_compiling
            && !self.is_eager
            && progress.tier == Tier::Hot
            && progress.failures % FAILURES_PER_LOOK < unwound
            && progress.failures >= FAILURES_PER_LOOK
            && self.failure_rate(progress) > CRIPPLING_FAILURES
    }

    /// Compiled code calls the interpreter. Tells whether it should unwind instead, as a sample.
    #[inline(always)]
    pub fn crossed(&mut self) -> bool {
        self.crossings.count() && !self.is_eager && self.crossings.look(&self.clock)
    }

    /// A unit has left at a call. Tells whether it should rest.
    pub fn left_at_call(&mut self, history: &mut History, progress: &Progress) -> bool {
        let rests = self.crossings.take_sample() && progress.steps <= LARGEST_RESTING;
        if rests {
            let now = self.clock.now();
            history.rests_until = Some(now + REST);
            self.crossings.start_over(now);
        }
        rests
    }

    /// Exits have rebuilt so many frames. Tells whether it is time for an audit.
    #[inline(always)]
    pub fn rebuilt(&mut self, frames: usize) -> bool {
        !self.is_eager && self.audit.count(frames)
    }

    pub fn wants_audit(&self) -> bool {
        self.audit.is_due()
    }

    /// Begins an audit. Tells whether exits have been costly, and not for want of time to mend them.
    pub fn ends_costly_period(&mut self) -> bool {
        self.audit.look(&self.clock) && self.allows_recording() && self.allows_compiling()
    }

    /// The audit of a unit that has so much heat left. If it is to be judged, its recordings have
    /// passed `polls_seen`.
    pub fn audited(
        &self,
        history: &mut History,
        progress: &mut Progress,
        heat: i64,
        polls_seen: Option<usize>,
    ) -> Verdict {
        let full = self.heat(progress).unwrap_or(0);
        let polls = progress.polls + (full - heat.min(full));
        match polls_seen {
            _ if progress.is_compiling || self.is_stopped => progress.balance.skip(polls),
            None => progress.balance.acquit(polls),
            Some(seen) => {
                let stretch = progress.seen.div_ceil(seen + progress.explorations.max(1) as usize);
                let verdict = progress.balance.settle(polls, stretch, !progress.is_refined);
                if verdict == Verdict::Keep || !progress.may_be_promoted() {
                    return verdict;
                }
                history.promote();
                return Verdict::Promote;
            }
        }
        Verdict::Keep
    }
}
