//! What made the program slower than it need be, the costliest first.
//!
//! Invariant: a finding's cost is time that was measured in what it names. Only a run that is too
//! short to measure gets findings that cost nothing.

use std::collections::{BTreeMap, BTreeSet};

use moonwake_optimizer::{Escape, Forcing};

use crate::calls::{self, callee};
use crate::exits::{describe_exit, describe_setback};
use crate::profile::total;
use crate::steady::Steady;
use crate::text::times;
use crate::{
    Aspect, Cause, Compilation, Culprit, Exit, Obstacle, Place, Profile, Setback, Spot, Unit, Work,
    allocations,
};

/// What takes less than this share of the run is not worth changing.
const NEGLIGIBLE: f64 = 0.005;
/// A few samples, which chance alone may give to anything.
const NOISE_SECONDS: f64 = 0.0035;
/// About how many times as long the interpreter takes for what compiled code does inline, by the
/// geometric mean of Are We Fast Yet.
const SPEEDUP: f64 = 8.0;

#[derive(Default)]
pub struct Finding {
    /// The unit in which it cost most.
    pub unit: Option<u64>,
    /// That unit's exit, if it is about one.
    pub exit: Option<u32>,
    pub place: Option<Place>,
    /// What happens there, and why.
    text: String,
    /// How often it happened, where that is counted.
    times: u64,
    /// Findings with the same cause are one, wherever they are.
    cause: Option<String>,
    pub advice: &'static str,
    pub seconds: f64,
}

impl Finding {
    fn new(unit: &Unit, place: Option<Place>, told: (String, &'static str), seconds: f64) -> Self {
        let (text, advice) = told;
        Finding { unit: Some(unit.id), place, text, advice, seconds, ..Finding::default() }
    }

    /// The text with its count.
    pub fn sentence(&self) -> String {
        if self.times == 0 {
            self.text.clone()
        } else {
            format!("{} ({})", self.text, times(self.times))
        }
    }
}

/// What the findings of all units are measured against.
struct Survey<'a> {
    profile: &'a Profile,
    is_unranked: bool,
    interpreted: BTreeMap<Option<Place>, f64>,
    /// How many such exits the units of each place have. They share its time.
    shunned: BTreeMap<Option<Place>, usize>,
    /// What a second of allocating costs, with its share of the collector's time.
    allocation_markup: f64,
}

fn makes_string(name: &str) -> bool {
    matches!(name, "concat" | "slice" | "join")
}

fn allocates(spot: &Spot) -> bool {
    spot.work == Work::Allocation || matches!(&spot.work, Work::Call(name) if makes_string(name))
}

/// A unit that does too little before it leaves is not entered, and so never takes its exit.
fn is_shunned(unit: &Unit, exit: &Exit) -> bool {
    let is_untaken = !exit.is_bridged && exit.count == 0;
    matches!(exit.cause, Cause::Unsupported(_)) && is_untaken && unit.seconds() == 0.0
}

impl<'a> Survey<'a> {
    fn new(profile: &'a Profile) -> Self {
        // The interpreter and the library allocate too, in an unknown part of their time.
        const ALLOCATING: f64 = 0.25;
        let of_units = |counts: fn(&Spot) -> bool| {
            profile.units.iter().map(|unit| unit.seconds_in(counts)).sum::<f64>()
        };
        let calling = of_units(|spot| matches!(spot.work, Work::Call(_)) && !allocates(spot));
        let elsewhere = ALLOCATING * (calling + total(&profile.time.interpreter));
        let allocating = (of_units(allocates) + elsewhere).max(f64::EPSILON);
        let mut shunned = BTreeMap::new();
        for unit in &profile.units {
            let exits = unit.exits.iter().filter(|exit| is_shunned(unit, exit));
            *shunned.entry(unit.place).or_default() += exits.count();
        }
        Survey {
            profile,
            shunned,
            is_unranked: profile.is_too_short_to_rank(),
            interpreted: profile.time.interpreter.iter().copied().collect(),
            allocation_markup: 1.0 + profile.time.collector / allocating,
        }
    }

    /// The interpreter's time on the lines that a unit is for.
    fn interpreted_in(&self, unit: &Unit, also: Option<Place>) -> f64 {
        let sites = unit.compilation.iter().flat_map(|compilation| &compilation.sites);
        let own = sites.filter(|site| site.lines.len() == 1).map(|site| site.lines[0]);
        let places: BTreeSet<_> = own.chain(unit.place).chain(also).collect();
        places.into_iter().filter_map(|place| self.interpreted.get(&Some(place))).sum()
    }

    fn of_exit(&self, unit: &Unit, exit: &Exit) -> Option<Finding> {
        let mut seconds = exit.seconds;
        let is_notable = match exit.cause {
            Cause::LoopEnd => return None,
            // That was only the warming up of a path which then got its code.
            Cause::Branch | Cause::Guard { aspect: Aspect::Value, .. } if exit.is_bridged => {
                return None;
            }
            Cause::Unsupported(_) => {
                if is_shunned(unit, exit) {
                    let time = self.interpreted_in(unit, exit.place);
                    seconds = time / self.shunned[&unit.place] as f64;
                    time > self.profile.seconds() / 5.0
                } else {
                    exit.count > 0 || seconds > self.profile.seconds() / 5.0
                }
            }
            Cause::Guard { aspect: Aspect::Value, .. } => false,
            Cause::Guard { .. } => {
                seconds += unit.seconds_in(|spot| spot.bridge_of == Some(exit.id));
                true
            }
            _ => false,
        };
        let finding = Finding::new(unit, exit.place, describe_exit(exit), seconds);
        let finding = Finding { exit: Some(exit.id), times: exit.count, ..finding };
        (is_notable || !self.is_unranked).then_some(finding)
    }

    fn of_allocations(&self, unit: &Unit, steady: &Steady) -> Vec<Finding> {
        let (compilation, mut found) = (steady.compilation, BTreeMap::new());
        let forcings = compilation.journal.forcings.iter();
        let forcings = forcings.filter(|f| !f.peeled && steady.kept.contains(&f.allocation));
        let (held, holders): (Vec<&Forcing>, _) = forcings.partition(|f| f.reason == Escape::Held);
        for forcing in holders.into_iter().chain(held) {
            let allocation = compilation.raw_op(forcing.allocation);
            let place = compilation.place_of(allocation);
            let work = callee(&compilation.raw, allocation);
            let is_its = |spot: &Spot| match &spot.work {
                _ if spot.place != place || spot.is_library => false,
                Work::Call(name) => work == Some(name),
                other => *other == Work::Allocation && work.is_none(),
            };
            let seconds = unit.seconds_in(is_its) * self.allocation_markup;
            if seconds == 0.0 && !self.is_unranked {
                continue;
            }
            let escaping = allocations::describe(self.profile, compilation, forcing);
            let text = format!("{} is allocated, because {}", escaping.object, escaping.reason);
            // Time is known by line, so one object stands for those of its line.
            let key = (place, work, place.is_none().then(|| text.clone()));
            if !escaping.advice.is_empty() || place.is_none() {
                let finding = Finding::new(unit, place, (text, escaping.advice), seconds);
                found.entry(key).or_insert(finding);
            }
        }
        found.into_values().collect()
    }

    fn of_calls(&self, unit: &Unit, steady: Option<&Steady>) -> Vec<Finding> {
        let measured = unit.samples.iter().filter_map(|(spot, seconds)| match &spot.work {
            Work::Call(name) if !spot.is_library => Some((spot.place, &name[..], *seconds)),
            _ => None,
        });
        let listed = steady.iter().flat_map(|Steady { compilation, emitted, .. }| {
            emitted.iter().filter_map(|op| {
                let is_own = compilation.site_of(op).is_some_and(|site| !site.is_library);
                let name = callee(&compilation.optimized, op).filter(|_| is_own)?;
                Some((compilation.place_of(op), name, 0.0))
            })
        });
        let all = measured.chain(listed);
        // Where a short string is made, the finding is about why it has to be.
        let all = all.filter(|&(_, name, _)| !matches!(name, "concat" | "slice"));
        let all = all.filter(|&(_, name, _)| !self.is_unranked || calls::is_always_slow(name));
        let finding = |(place, name, seconds): (_, &str, f64)| {
            let markup = if makes_string(name) { self.allocation_markup } else { 1.0 };
            Some(Finding::new(unit, place, calls::describe(name)?, seconds * markup))
        };
        all.filter_map(finding).collect()
    }

    /// A store that rarely takes the general way still slows each round, if that is what keeps its
    /// loop from running on vectors. So it costs the time of its whole line.
    fn of_scalar_loops(&self, unit: &Unit, compilation: &Compilation) -> Vec<Finding> {
        const STORE: &str = "set_index";
        let obstacles = compilation.journal.scalar_loops.iter().map(|it| compilation.raw_op(it.by));
        let lines: BTreeSet<_> = obstacles.filter_map(|op| compilation.place_of(op)).collect();
        let graph = &compilation.optimized;
        // Every loop that fills a list may push, so only its time can make that a finding.
        let is_general = |name| name == STORE || name == "push" && !self.is_unranked;
        let stores = graph.ops().filter(|op| callee(graph, op).is_some_and(is_general));
        let sites = stores.filter_map(|op| compilation.site_of(op)).filter(|it| !it.is_library);
        let places = sites.filter_map(|site| site.lines.first().copied());
        let places: BTreeSet<_> = places.filter(|place| lines.contains(place)).collect();
        let finding = |place| {
            let is_its = |spot: &Spot| spot.place == Some(place) && spot.work == Work::Inline;
            Some(Finding::new(unit, Some(place), calls::describe(STORE)?, unit.seconds_in(is_its)))
        };
        places.into_iter().filter_map(finding).collect()
    }

    fn of_setback(&self, unit: &Unit) -> Option<Finding> {
        let (fate, advice) = describe_setback(self.profile, unit)?;
        let is_same = |other: &&Unit| (other.place, &other.kind) == (unit.place, &unit.kind);
        let attempts = || self.profile.units.iter().filter(is_same);
        // Code that was not needed again is no loss. The attempts share the time without code.
        let is_refused = matches!(
            unit.setback,
            Some(Setback::Unrecorded | Setback::Futile | Setback::Refused(_))
        );
        let is_missed = is_refused || attempts().any(|other| other.id > unit.id);
        let interpreted = if is_missed { self.interpreted_in(unit, None) } else { 0.0 };
        let seconds = interpreted / attempts().count() as f64;
        let told = (format!("this {} {fate}", unit.kind), advice);
        let finding = Finding::new(unit, unit.place, told, seconds);
        let cause = match (&unit.setback, &unit.culprit) {
            (Some(Setback::Collected), Some(Culprit::Dead(object, _))) => Some(object.clone()),
            (_, Some(_)) => Some(fate),
            (_, None) => None,
        };
        Some(Finding { times: 1, cause, ..finding })
    }

    fn of_unit(&self, unit: &Unit) -> Vec<Finding> {
        let steady = (self.is_unranked || unit.seconds() > 0.0).then(|| Steady::of(unit)).flatten();
        let mut all: Vec<_> = unit.exits.iter().filter_map(|it| self.of_exit(unit, it)).collect();
        all.extend(self.of_setback(unit));
        all.extend(steady.iter().flat_map(|steady| self.of_allocations(unit, steady)));
        all.extend(steady.iter().flat_map(|it| self.of_scalar_loops(unit, it.compilation)));
        all.extend(self.of_calls(unit, steady.as_ref().filter(|_| self.is_unranked)));
        all
    }
}

fn of_obstacle(profile: &Profile) -> Option<Finding> {
    let (text, advice) = match profile.obstacle? {
        Obstacle::Off => ("nothing is compiled, because the JIT is off", "Leave out --jit=off."),
        Obstacle::Hook => (
            "nothing is compiled while a debug hook is set",
            "Remove it with debug.sethook() before the hot code runs.",
        ),
        Obstacle::NoExecutableMemory => (
            "nothing is compiled, because the system denies this process executable memory",
            "Look for systemd's MemoryDenyWriteExecute, SELinux's execmem or a seccomp filter.",
        ),
        Obstacle::UnsupportedHost => (
            "nothing is compiled, because there is no code generator for this machine",
            "The JIT needs a 64-bit Unix on a processor that Cranelift supports.",
        ),
    };
    let seconds = total(&profile.time.interpreter);
    Some(Finding { text: text.into(), advice, seconds, ..Finding::default() })
}

/// The program asked for this, so it is told whatever it cost.
fn of_wasted_hint(&(name, place): &(&str, Option<Place>)) -> Finding {
    let text = format!("the hint `{name}` is ignored, because it sees too many values");
    let advice = "Give a hint only values that are few, and that come again and again.";
    Finding { place, text, advice, ..Finding::default() }
}

/// Weighs what the program waited for the JIT against what the compiled code has saved it.
fn of_balance(profile: &Profile) -> Option<Finding> {
    let spent = profile.time.recorder + profile.time.compiler;
    let is_inline = |spot: &Spot| !matches!(spot.work, Work::Call(_));
    let inline: f64 = profile.units.iter().map(|unit| unit.seconds_in(is_inline)).sum();
    let is_loss = spent > inline * (SPEEDUP - 1.0) && !profile.is_too_short_to_rank();
    let text = format!(
        "the JIT did not pay: the program waited {spent:.2} s for it, and ran compiled code for \
         {:.2} s",
        profile.compiled_seconds()
    );
    let advice = "Its time is spread over much code, or it ends too soon. Try --jit=off.";
    is_loss.then(|| Finding { text, advice, seconds: spent, ..Finding::default() })
}

pub fn of(profile: &Profile) -> Vec<Finding> {
    let survey = Survey::new(profile);
    let mut all: Vec<_> = profile.units.iter().flat_map(|unit| survey.of_unit(unit)).collect();
    all.extend(of_balance(profile));
    let by_cost =
        |a: &Finding, b: &Finding| b.seconds.total_cmp(&a.seconds).then(b.times.cmp(&a.times));
    all.sort_by(by_cost);
    // A line that is inlined in several units is still one thing to change.
    let mut merged = BTreeMap::<_, Finding>::new();
    for finding in all {
        let (seconds, times) = (finding.seconds, finding.times);
        let own = || (finding.place, finding.text.clone());
        let same = merged.entry(finding.cause.clone().map_or_else(own, |cause| (None, cause)));
        let same = same.or_insert(Finding { seconds: 0.0, times: 0, ..finding });
        (same.seconds, same.times) = (same.seconds + seconds, same.times + times);
    }
    let least = (profile.seconds() * NEGLIGIBLE).max(NOISE_SECONDS);
    let matters = |finding: &Finding| survey.is_unranked || finding.seconds >= least;
    let mut findings: Vec<_> = merged.into_values().filter(matters).collect();
    findings.extend(of_obstacle(profile));
    findings.sort_by(by_cost);
    profile.wasted_hints.iter().map(of_wasted_hint).chain(findings).collect()
}
