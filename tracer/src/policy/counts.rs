//! What the policy remembers of each anchor, unit and exit.
//!
//! Invariant: the tracer reports events to these and reads them. Only the policy decides by them.

use super::audit::Balance;
use crate::observer::Reason;

/// A unit is full at this many recorded operations, unless its room has been extended.
pub const MOST_OPS: usize = 16_000;
/// Code that cannot be bettered does not show whether it runs, so it counts as idle after this many looks.
pub(super) const UNSEEN_LOOKS: u32 = 20;
/// New values tend to need new traces for a while, so this many instructions after one are not skimmed.
pub(super) const WAKE: usize = 12;
/// One in so many of a unit's calls is taken to lie between two polls.
const SITES_PER_CALL: usize = 3;
/// A unit's code has no hunches once they have failed in this many compilations.
const MOST_WRONG_HUNCHES: u32 = 3;

/// How much work a unit is worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tier {
    /// It should inline only what is about as small as a call, so that a function is compiled once.
    #[default]
    Warm,
    /// It should inline whatever pays.
    Hot,
}

/// What has happened at an anchor.
#[derive(Default)]
pub struct History {
    /// It has been counted down, or compiled code wants to call it.
    pub(super) is_warm: bool,
    /// It was warm when it was last looked at, and got no unit for lack of time or memory.
    pub(super) is_rationed: bool,
    /// Compiled code has come to call it since it last had a unit.
    pub(super) is_called: bool,
    pub(super) tier: Tier,
    /// A unit of the hot tier has proved too large.
    pub(super) has_overgrown: bool,
    pub(super) discards: u32,
    pub(super) postponements: u32,
    /// How often it has been hot and had no unit.
    pub(super) proofs: u32,
    /// When the next discard is forgotten, and the seconds between that and each further one.
    pub(super) forgets_at: f64,
    pub(super) forgets_every: f64,
    pub(super) rests_until: Option<f64>,
}

impl History {
    /// Compiled code wants to call it. Tells whether the interpreter should look at it soon.
    pub fn demand(&mut self) -> bool {
        self.is_warm |= self.discards == 0;
        self.proofs = u32::MAX;
        self.discards == 0
    }

    /// Why an anchor with this history has no unit.
    pub fn reason(&self) -> Reason {
        match self {
            History { is_rationed: true, .. } => Reason::Rationed,
            History { discards: 1.., .. } => Reason::GivenUp,
            _ => Reason::Cold,
        }
    }

    /// Its next unit is of the hot tier, and is begun at once.
    pub(super) fn promote(&mut self) {
        (self.tier, self.is_warm) = (Tier::Hot, true);
    }

    pub(super) fn forget(&mut self, now: f64) {
        while self.discards > 0 && self.forgets_at <= now {
            self.discards -= 1;
            self.forgets_at += self.forgets_every;
        }
    }
}

/// How far a unit has come.
#[derive(Default)]
pub struct Progress {
    /// The operations and instructions in its traces.
    pub(super) ops: usize,
    pub(super) steps: usize,
    /// Instructions that were seen since the last one that added to a trace.
    pub(super) quiet_steps: usize,
    pub(super) explorations: u32,
    /// How many of those came to where its code would leave, and the instructions that all have seen.
    pub(super) ends: usize,
    pub(super) seen: usize,
    pub(super) is_compiling: bool,
    pub(super) compilations: u32,
    pub(super) compile_seconds: f64,
    /// How many instructions the latest compilation had.
    pub(super) steps_compiled: usize,
    /// The activations that failures of its exits have unwound since then.
    pub(super) failures: usize,
    /// When the first of those was.
    pub(super) fails_since: f64,
    pub(super) pays_to_enter: bool,
    pub(super) skims: bool,
    pub(super) tier: Tier,
    /// What was left of its heat at the latest look for idle units, and at how many looks in a row.
    pub(super) looks: (i64, u32),
    /// Its code has run for long enough to repay its compilation.
    pub(super) has_paid: bool,
    /// Its traces have a branch, whose other way exploring may find.
    pub(super) has_branch: bool,
    pub(super) has_returned: bool,
    /// It calls a function that the hot tier would inline.
    pub(super) would_inline: bool,
    /// At how many places it does.
    pub(super) postponed_calls: usize,
    /// Its latest compilation is a refinement.
    pub(super) is_refined: bool,
    /// How many of its instructions the hot tier would give more versions.
    pub(super) spared_versions: usize,
    /// One of its instructions has a fallback, where the hot tier would have versions.
    pub(super) has_fallback: bool,
    /// The polls that its code has been seen to pass.
    pub(super) polls: i64,
    /// A hunch of its code has failed, and how many earlier compilations that happened to.
    pub(super) has_wrong_hunch: bool,
    pub(super) wrong_hunches: u32,
    pub(super) balance: Balance,
    /// The failures that it has lately had no room to mend, and when the first of them was.
    pub(super) overflow: (usize, f64),
    /// How often its room has doubled.
    pub(super) extensions: u32,
    pub(super) stays_warm: bool,
}

impl Progress {
    pub fn ops(&self) -> usize {
        self.ops
    }

    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// One look for idle units, at which it has so much heat left. Tells whether it is idle.
    pub fn look(&mut self, heat: i64) -> bool {
        self.looks = (heat, if heat == self.looks.0 { self.looks.1 + 1 } else { 0 });
        let is_counted = heat != i64::MAX || self.compilations == 0;
        !self.is_compiling && self.looks.1 >= if is_counted { 1 } else { UNSEEN_LOOKS }
    }

    /// An activation of its code has left, with so many frames.
    #[inline(always)]
    pub fn count_departure(&self, frames: usize) {
        self.balance.count_departure(frames);
    }

    /// It has cost so many more.
    pub fn count_frames(&self, frames: usize) {
        self.balance.count_frames(frames);
    }

    /// Its losses so far say nothing.
    pub fn forgive(&mut self) {
        self.balance.forgive();
    }

    /// Whether it has cost enough frames since the last audit to be judged.
    pub fn has_left(&self) -> bool {
        self.balance.has_left()
    }

    pub fn note_return(&mut self) {
        self.has_returned = true;
    }

    pub fn note_branch(&mut self) {
        self.has_branch = true;
    }

    pub fn note_would_inline(&mut self) {
        self.would_inline = true;
    }

    pub fn count_postponed_call(&mut self) {
        (self.would_inline, self.postponed_calls) = (true, self.postponed_calls + 1);
    }

    /// About how many calls inlining would save for each poll. With versions it would add more.
    pub(super) fn calls_per_poll(&self) -> usize {
        let is_plain = self.spared_versions == 0 && !self.has_fallback;
        if is_plain { (self.postponed_calls / SITES_PER_CALL).max(1) } else { 1 }
    }

    pub fn note_spared_versions(&mut self, is_new: bool) {
        self.would_inline = true;
        self.spared_versions += usize::from(is_new);
    }

    pub fn note_fallback(&mut self) {
        (self.would_inline, self.has_fallback) = (true, true);
    }

    pub fn may_be_promoted(&self) -> bool {
        self.tier == Tier::Warm && self.would_inline && !self.stays_warm && self.ops < MOST_OPS
    }

    pub fn is_refined(&self) -> bool {
        self.is_refined
    }

    pub fn compilations(&self) -> u32 {
        self.compilations
    }

    /// Whether entering its latest compilation saves the interpreter more than it costs.
    pub fn pays_to_enter(&self) -> bool {
        self.pays_to_enter
    }

    /// Whether it has recorded anything since its latest compilation.
    pub fn has_new_traces(&self) -> bool {
        self.steps > self.steps_compiled
    }

    /// Whether its next code should have the guard of this exit.
    pub fn keeps_guard(&self, exit: &ExitCounts) -> bool {
        !exit.is_hunch || exit.failures == 0 && self.wrong_hunches < MOST_WRONG_HUNCHES
    }

    /// Whether its next code will lack a hunch that the present one has.
    pub fn has_wrong_hunch(&self) -> bool {
        self.has_wrong_hunch
    }

    /// A recording has followed a trace, and found that the hunch with this exit does not hold.
    pub fn note_wrong_hunch(&mut self, exit: &ExitCounts) {
        self.has_wrong_hunch |= self.compilations > 0 && self.keeps_guard(exit);
    }

    /// Whether a recording that is a trace's so many-th visitor may skim it.
    pub fn may_skim(&self, visits: u8) -> bool {
        self.skims && self.quiet_steps >= WAKE && !visits.is_power_of_two()
    }

    pub fn is_full(&self) -> bool {
        self.ops >= MOST_OPS << self.extensions
    }

    pub fn count_recording(&mut self) {
        self.explorations += 1;
    }

    /// A recording has passed the end of its loop, or has met an instruction that it cannot record.
    pub fn count_end(&mut self) {
        self.ends += 1;
    }

    /// An instruction has added `ops` operations to a trace.
    pub fn count_new_step(&mut self, ops: usize) {
        (self.ops, self.steps, self.quiet_steps) = (self.ops + ops + 1, self.steps + 1, 0);
        self.balance.forgive();
    }

    /// An instruction has added nothing.
    pub fn count_quiet_step(&mut self) {
        self.quiet_steps += 1;
    }
}

/// What has happened at an exit.
#[derive(Default)]
pub struct ExitCounts {
    pub(super) failures: u32,
    /// How many recordings have started here.
    pub(super) explorations: u8,
    /// How many have left by it the trace that they followed.
    pub(super) divergences: u16,
    pub(super) is_speculative: bool,
    pub(super) is_hunch: bool,
}

impl ExitCounts {
    /// For the exit of guards that are tested ahead of their loop. Compiling again helps it even
    /// without a new trace.
    pub fn speculative() -> ExitCounts {
        ExitCounts { is_speculative: true, ..ExitCounts::default() }
    }

    /// For the exit of a guard that the code can do without.
    pub fn of_hunch() -> ExitCounts {
        ExitCounts { is_hunch: true, ..ExitCounts::default() }
    }

    pub fn is_hunch(&self) -> bool {
        self.is_hunch
    }

    pub fn is_speculative(&self) -> bool {
        self.is_speculative
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn divergences(&self) -> u32 {
        self.divergences.into()
    }

    pub fn count_divergence(&mut self) {
        self.divergences = self.divergences.saturating_add(1);
    }

    #[inline]
    pub fn count_failure(&mut self) {
        self.failures = self.failures.saturating_add(1);
    }
}
