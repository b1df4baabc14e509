//! What is recorded and compiled, and when: a function from events to actions.
//!
//! A hot anchor gets a unit, which is *explored*: the recorder follows the program through the
//! traces that it has, and adds one wherever the program goes another way. So most bridges are in
//! the first compilation. Later, hot exits are explored likewise, and the unit is compiled again
//! once they have failed often enough to pay for that. The price rises until those failures take as
//! long as the compilation would.
//!
//! A unit starts *warm*: it inlines little, and gets quick code that counts its polls. So each
//! function is compiled about once. When the count runs out and the compiler is idle, the unit is
//! *refined*. It is *promoted* to one that inlines freely once it has run for long enough to repay
//! recording its callees again.
//!
//! Invariant: this sees only counts and a clock, and does nothing itself. In eager mode it never
//! reads the clock.

mod audit;
mod budget;
mod counts;
mod crossings;
mod numbers;
#[cfg(test)]
mod tests;

use self::audit::Audit;
pub use self::audit::{Verdict, weight_of_frame};
use self::budget::{Budget, SHORT_RUN};
pub use self::budget::{Clock, SystemClock};
pub use self::counts::{ExitCounts, History, MOST_OPS, Progress, Tier};
use self::crossings::Crossings;
pub use self::numbers::MOST_MEMORY;
use self::numbers::*;
use crate::{JitMode, UnitKind};

#[derive(Debug, PartialEq, Eq)]
pub enum AtAnchor {
    /// Let the interpreter pass this many times.
    Snooze(i64),
    /// Record from here, in a new unit if there is none.
    Explore,
    /// Its unit has rested, so publish the code again.
    Wake,
}

#[derive(Debug, PartialEq, Eq)]
pub enum AfterRecording {
    Wait,
    Compile,
    Discard(Discard),
}

#[derive(Debug, PartialEq, Eq)]
pub enum AtExit {
    Wait,
    Explore,
    Compile,
    /// Compile it as a refinement, so that it does not fall back to quick code.
    Refine,
    /// Until its bridges are compiled, the code of the tier before is faster.
    FallBack,
    /// Inlining has filled it, and has left no room for paths that are hot.
    Demote,
}

#[derive(Debug, PartialEq, Eq)]
pub enum WhenHeated {
    Wait,
    /// Record it again, in the hot tier.
    Promote,
    /// Compile it again, with all passes and the better register allocator.
    Refine,
}

/// Why a unit goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    /// An assumption broke, an object died, or its memory is needed.
    Invalid,
    /// None of it could be recorded.
    Empty,
    /// It is a loop that ends too soon to be worth entering.
    Brief,
    /// Its traces have specialized a megamorphic instruction wherever they inlined it, in vain.
    Restart,
    /// It is of the hot tier and full, and its anchor is better off with a warm one.
    Overgrown,
    /// Leaving its code costs more than running it saves.
    Futile,
    /// A unit of the hot tier has taken its place.
    Superseded,
}

pub struct Policy<C> {
    thresholds: Thresholds,
    is_eager: bool,
    /// Units start warm, and their code is quick at first.
    has_tiers: bool,
    /// The JIT is off, or the host cannot run its code.
    is_stopped: bool,
    clock: C,
    budget: Budget,
    /// The units that exist, and those that went with their function.
    units: usize,
    /// How many functions have died before their code had paid. Code that pays halves it.
    wasted_functions: u32,
    crossings: Crossings,
    audit: Audit,
    evicts_at: f64,
}

impl<C: Clock> Policy<C> {
    pub fn new(mode: JitMode, clock: C) -> Self {
        let is_eager = mode == JitMode::Eager;
        Policy {
            thresholds: if is_eager { EAGER } else { USUAL },
            is_eager,
            has_tiers: !is_eager,
            is_stopped: mode == JitMode::Off,
            clock,
            budget: Budget::default(),
            units: 0,
            wasted_functions: 0,
            crossings: Crossings::default(),
            audit: Audit::default(),
            evicts_at: 0.0,
        }
    }

    pub fn with_tiers(self, has_tiers: bool) -> Self {
        Policy { has_tiers, ..self }
    }

    /// The progress of a new unit.
    pub fn begin(&self, history: &History) -> Progress {
        let tier = if self.has_tiers { history.tier } else { Tier::Hot };
        Progress {
            tier,
            skims: self.has_tiers,
            stays_warm: history.has_overgrown,
            ..Progress::default()
        }
    }

    /// How many polls code may pass before it is [`heated`](Self::heated). Without tiers no
    /// code counts them.
    pub fn heat(&self, progress: &Progress) -> Option<i64> {
        let Thresholds { heat, heat_per_op, .. } = self.thresholds;
        self.has_tiers.then_some(heat + heat_per_op * progress.ops as i64)
    }

    /// A unit's code has passed that many polls, and inlining would add about `growth` operations to
    /// it. Refining can wait until the compiler has nothing else to do.
    pub fn heated(
        &mut self,
        history: &mut History,
        progress: &mut Progress,
        growth: usize,
    ) -> WhenHeated {
        if !progress.has_paid {
            self.wasted_functions /= 2;
            self.budget.count_payment();
        }
        progress.has_paid = true;
        progress.polls += self.heat(progress).unwrap_or(0);
        let growth = growth + progress.spared_versions * OPS_OF_VERSIONS;
        let is_idle = self.is_eager || self.budget.is_idle(&self.clock);
        let has_earned =
            self.is_eager || progress.polls >= (growth * POLLS_PER_NEW_OP.min(growth / 16)) as i64;
        let is_worth_promoting = progress.may_be_promoted() && has_earned;
        if progress.is_compiling || self.is_stopped || progress.balance.is_on_trial(progress.polls)
        {
            WhenHeated::Wait
        } else if is_worth_promoting && self.allows_compiling() && self.allows_recording() {
            history.promote();
            WhenHeated::Promote
        } else if progress.is_refined || !is_idle {
            WhenHeated::Wait
        } else {
            WhenHeated::Refine
        }
    }

    /// No code can be made, so nothing more is worth recording.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// How long to snooze at an anchor that cannot have a unit now.
    pub fn passes_to_ignore(&self) -> i64 {
        if self.is_stopped { i64::MAX } else { self.thresholds.hot_function }
    }

    pub fn hot_exit(&self) -> u32 {
        self.thresholds.hot_exit
    }

    /// How often a green place is reached before it gets a cell.
    pub fn hot_place(&self) -> u32 {
        self.thresholds.hot_loop as u32
    }

    #[inline]
    pub fn hot_unwinding(&self) -> u32 {
        self.thresholds.hot_unwinding
    }

    fn allows_recording(&self) -> bool {
        self.is_eager || self.budget.allows_recording(&self.clock)
    }

    fn allows_compiling(&self) -> bool {
        self.is_eager || self.budget.allows_compiling(&self.clock)
    }

    fn threshold(&self, kind: UnitKind) -> i64 {
        let Thresholds { hot_loop, hot_function, .. } = self.thresholds;
        let hot_function =
            hot_function << (self.wasted_functions / WASTED_FUNCTIONS).min(MOST_WASTE_DOUBLINGS);
        // In a large program much is lukewarm, and only the hotter parts repay their compilation.
        let most = || if self.clock.has_spare_core() { 2 } else { 16 };
        let crowding =
            if self.is_eager || self.units < 8 { 0 } else { (self.units / 8).min(most()) };
        (if kind == UnitKind::Function { hot_function } else { hot_loop }) * (1 + crowding as i64)
    }

    fn awaits_proof(&self, history: &mut History) -> bool {
        history.proofs = history.proofs.saturating_add(1);
        let is_unproved = self.units < FIRST_UNITS && history.proofs < self.thresholds.proofs;
        is_unproved && self.clock.now() < SHORT_RUN
    }

    /// The interpreter is at an anchor that has no code for it, and has stopped snoozing.
    pub fn reached(
        &mut self,
        kind: UnitKind,
        history: &mut History,
        unit: Option<&Progress>,
        has_memory: bool,
    ) -> AtAnchor {
        if let Some(end) = history.rests_until.take().filter(|_| unit.is_some()) {
            let now = self.clock.now();
            if now < end {
                history.rests_until = Some(end);
                return AtAnchor::Snooze(self.thresholds.hot_function);
            }
            self.crossings.start_over(now);
            return AtAnchor::Wake;
        } else if self.is_stopped {
            return AtAnchor::Snooze(i64::MAX);
        }
        if history.discards > 0 && !self.is_eager {
            history.forget(self.clock.now());
        }
        let (threshold, was_warm) =
            (self.threshold(kind), std::mem::replace(&mut history.is_warm, true));
        let may_record = || has_memory && self.allows_recording();
        // Without a clock nothing is forgotten, so there is no reason to look again soon.
        let longest = if self.is_eager { 2 * MOST_DISCARDS } else { LONGEST_WAIT };
        history.is_rationed = false;
        let doublings = match unit {
            // Its code is on the way, or is only worth calling from other compiled code.
            Some(progress) if progress.compilations > 0 => LONGEST_WAIT,
            Some(_) if may_record() => return AtAnchor::Explore,
            Some(_) => 0,
            None if history.discards >= MOST_DISCARDS => longest,
            None if was_warm && self.awaits_proof(history) => 0,
            None if was_warm && self.allows_compiling() && may_record() => {
                self.units += 1;
                return AtAnchor::Explore;
            }
            None => {
                history.is_rationed = was_warm;
                let discards = history.discards.saturating_sub(self.thresholds.free_discards);
                (2 * discards.max(history.postponements)).min(longest)
            }
        };
        AtAnchor::Snooze(threshold << doublings)
    }

    /// A trace calls a function that has no unit. Gives the calls after which to look at that, unless
    /// its count is to stand. The trace may be of a rare path, so even this function must show a little.
    pub fn called(&self, history: &mut History) -> Option<i64> {
        if self.is_eager {
            return history.demand().then_some(0);
        }
        let is_first = history.demand() && !std::mem::replace(&mut history.is_called, true);
        is_first.then(|| CALLS_OF_CALLEE[usize::from(self.clock.now() >= SHORT_RUN)])
    }

    /// A loop without a unit has stopped snoozing, in a function that has had so many `calls`. Tells
    /// whether to compile the function instead, which would soon compile the loop a second time.
    pub fn prefers_function(&self, history: &mut History, calls: i64) -> bool {
        let is_short = calls.saturating_mul(FEW_ITERATIONS) >= self.threshold(UnitKind::Loop);
        let is_first_time = history.is_warm && history.postponements == 0;
        let prefers = !self.is_eager && is_short && is_first_time && history.tier == Tier::Warm;
        if prefers {
            (history.is_warm, history.postponements) = (false, 2);
        }
        prefers
    }

    /// The recorder is about to look at an instruction.
    pub fn stepped(&mut self, progress: &mut Progress, is_skimming: bool) {
        if !is_skimming || progress.seen.is_multiple_of(SKIMMED_PER_STEP) {
            self.budget.count_step();
        }
        progress.seen += 1;
    }

    pub fn steps(&self) -> u64 {
        self.budget.steps()
    }

    /// The JIT's memory is used up. Tells whether to look for units that have been idle since the
    /// last look. They are far enough apart that a unit which still runs has shown that.
    pub fn is_time_to_evict(&mut self) -> bool {
        let is_due = !self.is_eager && self.clock.now() >= self.evicts_at;
        if is_due {
            self.evicts_at = self.clock.now() + EVICTION_PERIOD;
        }
        is_due
    }

    /// Whether exploring a unit has stopped adding traces.
    pub fn is_explored(&self, progress: &Progress) -> bool {
        let quiet_steps = self.thresholds.quiet_steps[usize::from(progress.tier == Tier::Hot)];
        let patience =
            if progress.compilations == 0 { quiet_steps + progress.steps } else { quiet_steps / 2 };
        progress.quiet_steps > patience.min(quiet_steps * 6)
    }

    /// A recording has ended. The unit began with `known` megamorphic instructions, and has `found`.
    pub fn recorded(
        &self,
        kind: UnitKind,
        history: &History,
        progress: &Progress,
        (known, found): (usize, usize),
    ) -> AfterRecording {
        let is_brief = !self.is_eager
            && kind == UnitKind::Loop
            && history.tier == Tier::Warm
            && progress.seen < progress.ends * SHORTEST_RUN;
        let is_straight =
            kind == UnitKind::Function && !progress.has_branch && progress.has_returned;
        if progress.compilations > 0 || self.is_stopped {
            AfterRecording::Wait
        } else if found > known && known < MOST_RESTARTS {
            AfterRecording::Discard(Discard::Restart)
        } else if !is_straight
            && !self.is_explored(progress)
            && progress.explorations <= MOST_EXPLORATIONS
        {
            AfterRecording::Wait
        } else if is_brief && history.postponements < MOST_POSTPONEMENTS {
            AfterRecording::Discard(Discard::Brief)
        } else {
            AfterRecording::Compile
        }
    }

    /// Compiled code has left by an exit that a trace could follow, whose failure has been counted.
    /// That took `unwound` activations with it.
    #[inline]
    pub fn left(
        &self,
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

    /// A unit's graph goes to the compiler. It `repeats` if it loops or calls.
    pub fn submitted(&mut self, progress: &mut Progress, repeats: bool, is_refinement: bool) {
        self.budget.begin_job();
        // Only a unit's step from quick code to refined code is free of charge.
        progress.compilations += u32::from(!is_refinement || progress.is_refined);
        (progress.is_compiling, progress.is_refined, progress.failures) = (true, is_refinement, 0);
        progress.steps_compiled = progress.steps;
        progress.wrong_hunches += u32::from(std::mem::take(&mut progress.has_wrong_hunch));
        progress.pays_to_enter = self.is_eager || repeats || progress.steps > SHORTEST_FUNCTION;
    }

    /// A job is over. A unit that is not `installed` stays marked as compiling, so it is not tried
    /// again.
    pub fn finished(&mut self, seconds: f64, installed: Option<&mut Progress>) {
        self.budget.end_job(seconds);
        if let Some(progress) = installed {
            progress.is_compiling = false;
            progress.balance.forgive();
            progress.compile_seconds += seconds;
        }
    }

    /// A unit is gone. Its anchor may get a new one, after a wait that grows with recent discards.
    pub fn discarded(&mut self, history: &mut History, progress: &Progress, why: Discard) {
        self.units -= 1;
        if why == Discard::Superseded {
            return;
        }
        (history.is_warm, history.is_called) = (why == Discard::Restart, false);
        history.postponements += u32::from(why == Discard::Brief);
        if why == Discard::Overgrown {
            (history.tier, history.is_warm, history.has_overgrown) = (Tier::Warm, true, true);
            return;
        } else if why == Discard::Futile {
            history.discards = MOST_DISCARDS;
            let [shortest, longest] = RETRY_FUTILE;
            history.forgets_every = (4.0 * history.forgets_every).clamp(shortest, longest);
            history.forgets_at = self.clock.now() + history.forgets_every;
            return;
        } else if why != Discard::Empty && progress.compilations == 0 {
            return;
        } else if progress.has_paid && !self.is_eager {
            (history.discards, history.postponements) = (history.discards / 2, 0);
            return;
        }
        if !self.is_eager {
            let now = self.clock.now();
            history.forget(now);
            let shortest = if why == Discard::Empty { RETRY_EMPTY } else { SHORTEST_FORGETTING };
            history.forgets_every = (FORGETTING * progress.compile_seconds).max(shortest);
            history.forgets_at = now + history.forgets_every;
        }
        history.discards += 1;
    }

    /// An object that a unit names has died. Tells whether its successors should stop specializing
    /// for that kind of object, since their code would not last either.
    pub fn distrusts_mortals(&self, history: &History, progress: &Progress) -> bool {
        !self.is_eager && !progress.has_paid && history.discards > 0
    }

    /// A unit went because its function died. Code that is loaded, run and dropped crowds the
    /// program as much as code that stays.
    pub fn count_dead_function(&mut self, progress: &Progress) {
        self.units += 1;
        self.wasted_functions += u32::from(!self.is_eager && !progress.has_paid);
    }
}
