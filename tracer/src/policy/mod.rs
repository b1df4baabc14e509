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

mod actions;
mod audit;
mod budget;
mod counts;
mod crossings;
mod discards;
mod exits;
mod numbers;
#[cfg(test)]
mod tests;

pub use self::actions::{AfterRecording, AtAnchor, AtExit, Discard, WhenCovering, WhenHeated};
use self::audit::Audit;
pub use self::audit::{Verdict, weight_of_frame};
use self::budget::{Budget, SHORT_RUN};
pub use self::budget::{Clock, SystemClock};
pub use self::counts::{ExitCounts, History, MOST_OPS, Progress, Tier};
use self::crossings::Crossings;
pub use self::numbers::MOST_MEMORY;
use self::numbers::*;
use crate::{JitMode, UnitKind};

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
        let growth = if progress.has_fallback { growth.max(OPS_OF_FALLBACKS) } else { growth };
        let is_idle = self.has_idle_compiler();
        let price = match self.is_eager {
            true => usize::from(progress.has_fallback) * EAGER_POLLS_OF_FALLBACKS,
            false => growth * POLLS_PER_NEW_OP.min(growth / 16) / progress.calls_per_poll(),
        };
        let has_earned = progress.polls >= price as i64;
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

    pub fn has_idle_compiler(&self) -> bool {
        self.is_eager || self.budget.is_idle(&self.clock)
    }

    /// Whether a unit's latest compilation is as good as any will be, until it gets new bridges.
    pub fn has_best_code(&self, progress: &Progress) -> bool {
        !self.has_tiers || progress.is_refined && !progress.may_be_promoted()
    }

    /// Whether a unit may be compiled again now, for the sake of its copies of callees.
    pub fn may_relink(&self, progress: &Progress) -> bool {
        !progress.is_compiling && !self.is_stopped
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

    /// A unit is about to be compiled, and runs a loop that has a refined unit of the tier `inner`.
    /// Quick code, or code that inlines less, would make that loop slower than it is.
    pub fn covers(&self, history: &mut History, progress: &Progress, inner: Tier) -> WhenCovering {
        if !self.has_idle_compiler() {
            WhenCovering::Compile
        } else if inner == Tier::Hot && progress.may_be_promoted() && self.allows_recording() {
            history.promote();
            if progress.compilations == 0 { WhenCovering::Restart } else { WhenCovering::Promote }
        } else {
            WhenCovering::Refine
        }
    }

    /// A unit's graph goes to the compiler. It `repeats` if it loops or calls.
    pub fn submitted(&mut self, progress: &mut Progress, repeats: bool, is_refinement: bool) {
        self.budget.begin_job();
        // Only a unit's step from quick code to refined code is free of charge.
        let is_free = is_refinement && !progress.is_refined && progress.compilations > 0;
        progress.compilations += u32::from(!is_free);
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
}
