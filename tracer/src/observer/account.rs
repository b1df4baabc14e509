//! Says where the program's time went, and why each part that was interpreted had no code to run.
//!
//! Time is sampled. When a sample finds the interpreter, that is asked where it is, and the state
//! of the anchors around that place gives the reason.
//!
//! Invariant: each interpreted second has exactly one reason.

use super::Phase;
use super::sampler::{Mark, Sampler};
use crate::Stats;
use crate::interrupt::InterruptHandle;

/// Why code is interpreted. Where several hold, the last is the one that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Cold,
    Callee,
    GivenUp,
    Rationed,
    Waiting,
    Exit,
    TooLarge,
}

/// In the order of [`Reason`].
const NAMES: [&str; 7] = [
    "cold",
    "callee not compiled",
    "given up",
    "rationed",
    "waiting for the compiler",
    "left by an exit",
    "too large",
];

pub struct Account {
    sampler: Sampler,
    seconds: [f64; NAMES.len()],
    builtin: Mark,
}

impl Account {
    pub fn start(interrupt: InterruptHandle) -> std::io::Result<Account> {
        let sampler = Sampler::start(interrupt)?;
        Ok(Account { sampler, seconds: Default::default(), builtin: Mark::fresh() })
    }

    #[inline]
    pub fn set_phase(&self, phase: Phase) {
        self.sampler.set(phase.into());
    }

    pub fn set_in_builtin(&self, is_inside: bool) {
        self.sampler.set(if is_inside { self.builtin } else { Phase::Interpreter.into() });
    }

    /// Gives `reason` the interpreter's time since the last call.
    pub fn charge(&mut self, reason: Reason) {
        self.seconds[reason as usize] += self.sampler.take_interpreted();
    }

    pub fn recording_seconds(&self) -> f64 {
        self.sampler.seconds(Phase::Recorder.into())
    }

    /// The reasons that have any time, with their seconds, largest first.
    pub fn ranked(&self) -> Vec<(&'static str, f64)> {
        let recording = ("being recorded", self.recording_seconds());
        let builtins = ("in builtins", self.sampler.seconds(self.builtin));
        let all = NAMES.into_iter().zip(self.seconds).chain([recording, builtins]);
        let mut reasons: Vec<_> = all.filter(|reason| reason.1 > 0.0).collect();
        reasons.sort_by(|a, b| b.1.total_cmp(&a.1));
        reasons
    }

    pub fn add_to(&self, stats: Stats) -> Stats {
        let of = |phase: Phase| self.sampler.seconds(phase.into());
        let [cold, callee, given_up, rationed, waiting, exit, too_large] = self.seconds;
        // No poll has come since these samples, so it is not a loop or a call that took the time.
        let cold = cold + of(Phase::Interpreter);
        let builtin = self.sampler.seconds(self.builtin);
        let own = cold + callee + given_up + rationed + waiting + exit + too_large;
        Stats {
            compiled_seconds: of(Phase::Compiled),
            collector_seconds: of(Phase::Collector),
            recording_seconds: of(Phase::Recorder),
            interpreted_seconds: own + builtin,
            builtin_seconds: builtin,
            cold_seconds: cold,
            callee_seconds: callee,
            given_up_seconds: given_up,
            rationed_seconds: rationed,
            waiting_seconds: waiting,
            exit_seconds: exit,
            too_large_seconds: too_large,
            ..stats
        }
    }
}
