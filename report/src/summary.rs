//! The account that fits one screen.
//!
//! Invariant: names from the program cannot move the cursor or start a line of their own.

use std::collections::BTreeMap;

use moonwake_ir::{Op, Opcode};
use moonwake_optimizer::Hindrance;

use crate::calls::{purpose, purpose_of};
use crate::profile::total;
use crate::steady::Steady;
use crate::{Place, Profile, Unit, Work, findings};

const MOST_HOT_SPOTS: usize = 4;
const MOST_CALLS: usize = 2;
const MOST_FINDINGS: usize = 5;
/// A smaller share of the run is no hot spot.
const SMALLEST_SHARE: f64 = 0.02;

impl Profile {
    /// Where the time went, what the hot code kept, and what the user could change.
    pub fn explain(&self) -> String {
        let mut lines = vec![self.account_of_time()];
        lines.extend(self.account_of_interpreter());
        let hot_spots = self.hot_spots();
        if !hot_spots.is_empty() {
            lines.extend(["".into(), "Hot code".into()]);
            lines.extend(hot_spots);
        }
        let findings = findings::of(self);
        let heading = if findings.is_empty() { "Found nothing to change." } else { "Findings" };
        lines.extend(["".into(), heading.into()]);
        let mut given = vec![""];
        for (number, finding) in (1..).zip(findings.iter().take(MOST_FINDINGS)) {
            let place = finding.place.map(|place| self.name_of(Some(place)) + ": ");
            let share = (!self.is_too_short_to_rank())
                .then(|| format!("{:.0}% ", self.percent(finding.seconds).max(1.0)));
            let [share, place] = [share, place].map(Option::unwrap_or_default);
            lines.push(format!("{number:4}. {share}{place}{}", finding.sentence()));
            if !given.contains(&finding.advice) {
                given.push(finding.advice);
                lines.push(format!("      {}", finding.advice));
            }
        }
        if findings.len() > MOST_FINDINGS {
            lines.push(format!(
                "      --report=FILE shows {} more.",
                findings.len() - MOST_FINDINGS
            ));
        }
        lines.iter().map(|line| line.replace(char::is_control, "?") + "\n").collect()
    }

    /// The parts of the run, with their seconds.
    pub(crate) fn parts(&self) -> [(&'static str, f64); 4] {
        [
            ("compiled code", self.compiled_seconds()),
            ("interpreter", total(&self.time.interpreter)),
            ("collector", self.time.collector),
            ("compiler", self.time.compiler),
        ]
    }

    /// The compiler's seconds on its own thread.
    pub(crate) fn background_seconds(&self) -> f64 {
        let all = self.units.iter().fold(0.0, |sum, unit| sum + unit.compile_seconds);
        (all - self.time.compiler).max(0.0)
    }

    /// Whether there are too few samples to tell hot code from the rest.
    pub(crate) fn is_too_short_to_rank(&self) -> bool {
        // On a busy machine, a short run has its samples wherever it was kept waiting.
        let sampled = self.compiled_seconds() + total(&self.time.interpreter);
        sampled.min(self.time.processor.unwrap_or(sampled)) < 0.1
    }

    fn percent(&self, seconds: f64) -> f64 {
        100.0 * seconds / self.seconds().max(f64::EPSILON)
    }

    fn account_of_time(&self) -> String {
        if self.seconds() == 0.0 {
            return "No time was sampled.".into();
        }
        let parts = self.parts().map(|(name, time)| format!("{:.0}% {name}", self.percent(time)));
        let mut text = format!("{:.2} s: {}", self.seconds(), parts.join(", "));
        if self.background_seconds() >= 0.005 {
            text += &format!(" (plus {:.2} s on its own thread)", self.background_seconds());
        }
        text
    }

    fn account_of_interpreter(&self) -> Option<String> {
        let reasons = self.time.reasons.iter().filter(|reason| self.percent(reason.1) >= 0.5);
        let reasons: Vec<_> =
            reasons.map(|&(name, time)| format!("{:.0}% {name}", self.percent(time))).collect();
        let is_told =
            !reasons.is_empty() && !self.is_too_short_to_rank() && self.obstacle.is_none();
        is_told.then(|| format!("Interpreted: {}", reasons.join(", ")))
    }

    fn hot_spots(&self) -> Vec<String> {
        let smallest = self.seconds() * SMALLEST_SHARE;
        let mut spots = Vec::new();
        let compiled = self.ranked_units().into_iter().filter(|unit| unit.compilation.is_some());
        for (rank, unit) in compiled.take(MOST_HOT_SPOTS).enumerate() {
            if rank == 0 || unit.seconds() > smallest || self.is_too_short_to_rank() {
                spots.push((unit.seconds(), self.account_of_unit(unit)));
            }
        }
        for &(place, seconds) in &self.time.interpreter {
            if place.is_some() && seconds > smallest {
                spots.push((seconds, vec![format!("interpreted, near {}", self.name_of(place))]));
            }
        }
        spots.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut lines = Vec::new();
        for (seconds, account) in spots.iter().take(MOST_HOT_SPOTS) {
            let share = (self.seconds() > 0.0).then(|| format!("{:.0}%", self.percent(*seconds)));
            lines.push(format!("{:>5} {}", share.unwrap_or_default(), account[0]));
            lines.extend(account[1..].iter().map(|line| format!("      {line}")));
        }
        lines
    }

    fn account_of_unit(&self, unit: &Unit) -> Vec<String> {
        let Some(steady) = Steady::of(unit) else { return vec![self.title_of(unit)] };
        let mut lines = vec![format!("{} {}", self.title_of(unit), steady.balance())];
        let compilation = steady.compilation;
        let call = |&op| Some((purpose(&compilation.optimized, op)?, compilation.place_of(op)));
        let mut times: BTreeMap<(&str, Option<Place>), f64> =
            steady.emitted.iter().filter_map(call).map(|call| (call, 0.0)).collect();
        for (spot, seconds) in &unit.samples {
            if let Work::Call(name) = &spot.work {
                *times.entry((purpose_of(name), spot.place)).or_default() += seconds;
            }
        }
        let mut calls: Vec<_> = times.keys().copied().collect();
        calls.sort_by(|a, b| times[b].total_cmp(&times[a]));
        let shown = calls.iter().take(MOST_CALLS);
        let mut shown: Vec<_> =
            shown.map(|&(purpose, place)| self.with_line(purpose, place)).collect();
        shown.extend(
            (calls.len() > MOST_CALLS).then(|| format!("{} more", calls.len() - MOST_CALLS)),
        );
        lines.extend((!shown.is_empty()).then(|| format!("calls out for {}", shown.join(", "))));
        lines.extend(self.account_of_vectors(unit, &steady));
        lines
    }

    /// Whether the hottest of a unit's loops over arrays runs on vectors, or what keeps it from that.
    fn account_of_vectors(&self, unit: &Unit, steady: &Steady) -> Option<String> {
        let compilation = steady.compilation;
        let seconds = |place: &Option<Place>| unit.seconds_in(|spot| spot.place == *place);
        let hotter = |a: &Option<Place>, b: &Option<Place>| seconds(a).total_cmp(&seconds(b));
        let is_access = |op: &&&Op| matches!(op.opcode, Opcode::VecLoad | Opcode::VecStore);
        let accesses = steady.emitted.iter().filter(is_access);
        let vectorized = accesses.map(|op| (compilation.place_of(op), "vectorized".to_owned()));
        // A loop that calls out is seldom one over numbers, and the account has named its calls.
        let scalar =
            compilation.journal.scalar_loops.iter().filter(|it| it.reason != Hindrance::Call);
        let scalar = scalar.map(|scalar| {
            let place = compilation.place_of(compilation.raw_op(scalar.by));
            (place, format!("not vectorized, because {}", scalar.reason))
        });
        let (place, text) = scalar.chain(vectorized).max_by(|a, b| hotter(&a.0, &b.0))?;
        Some(self.with_line(&text, place))
    }

    fn with_line(&self, text: &str, place: Option<Place>) -> String {
        if place.is_some() { format!("{text} ({})", self.name_of(place)) } else { text.into() }
    }
}
