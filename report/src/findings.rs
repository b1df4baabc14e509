//! What made the program slower than it need be, the costliest first.
//!
//! Invariant: a cost is an estimate in seconds. It orders the findings, and is never shown.

use std::collections::BTreeMap;

use crate::profile::total;
use crate::steady::{Steady, callee};
use crate::{Aspect, Cause, Exit, Obstacle, Place, Profile, Setback, Unit, allocations};

/// Roughly what it takes to leave compiled code, interpret a little, and come back.
const SECONDS_PER_EXIT: f64 = 1e-7;
/// What takes less than this share of the run is not worth changing.
const NEGLIGIBLE: f64 = 0.01;

pub struct Finding {
    pub unit: Option<u64>,
    pub place: Option<Place>,
    /// What happens there, and why.
    pub text: String,
    /// How often it happened, where that is counted.
    pub times: u64,
    pub advice: &'static str,
    cost: f64,
}

pub fn times(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    if count == 1 { "once".into() } else { groups.collect::<Vec<_>>().join(",") + " times" }
}

impl Finding {
    /// The text with its count.
    pub fn sentence(&self) -> String {
        if self.times == 0 {
            self.text.clone()
        } else {
            format!("{} ({})", self.text, times(self.times))
        }
    }
}

/// What happens at an exit, and what to do about it.
pub fn describe_exit(exit: &Exit) -> (String, &'static str) {
    match &exit.cause {
        Cause::Guard { aspect, subject, expected, saw } => {
            let advice = match aspect {
                Aspect::Type => {
                    "Each type gets its own code. Keep to one: 0.0 is a float, 0 is not."
                }
                Aspect::Shape => {
                    "Give these tables the same fields, in the same order, from the start."
                }
                Aspect::Callee => "Each function gets its own code. Group the work by function.",
                Aspect::Value => "Move the unusual case out of the loop, if it is frequent.",
            };
            (format!("a guard expected {subject} to be {expected}, and saw {saw}"), advice)
        }
        Cause::Branch => (
            "a branch led here before this path was compiled".into(),
            "This ends once the path is compiled. Fewer paths in one loop compile sooner.",
        ),
        Cause::LoopEnd => ("the loop ended".into(), ""),
        Cause::Call => (
            "a call could not be finished in compiled code".into(),
            "The callee is not compiled yet, recurses very deeply, or leaves compiled code itself.",
        ),
        Cause::Unsupported(what) => (
            format!("{what} is not compiled, and is left to the interpreter"),
            "Move it out of the hot code, or do more work between two of them.",
        ),
        Cause::Full => (
            "this path is not compiled, because its loop or function is too large".into(),
            "Move rare cases into functions of their own.",
        ),
    }
}

/// What became of a unit, and what to do about it.
pub fn describe_setback(setback: &Setback) -> (String, &'static str) {
    let discarded = |why: &str, advice| (format!("was discarded, because {why}"), advice);
    let early = "Do that before the hot code first runs.";
    match setback {
        Setback::Assigned(name) => discarded(
            &format!("it took '{name}' for a constant, and that was assigned"),
            "Keep a value that changes in a local variable, or pass it as an argument.",
        ),
        Setback::Metatable => discarded("a table that it relies on got another metatable", early),
        Setback::Table => discarded("a table that it relies on was reorganized or is weak", early),
        Setback::TypeMetatable => discarded("the metatable of a whole type was set", early),
        Setback::DebugLibrary => discarded("the debug library changed a variable", early),
        Setback::Finalizers => discarded("finalizers or weak tables came into use", early),
        Setback::Collected => discarded(
            "a function or table that it was specialized for was collected",
            "Make functions and metatables once, rather than for each use.",
        ),
        Setback::Memory => discarded(
            "the program came near its memory limit",
            "Allow more memory. The JIT only uses what the program leaves.",
        ),
        Setback::Unrecorded => (
            "is not compiled, because none of it could be recorded".into(),
            "Look for a debug hook or a coroutine switch at its start.",
        ),
        Setback::Refused(why) => {
            (format!("is not compiled: {why}"), "Split it into smaller functions.")
        }
    }
}

fn of_exits(profile: &Profile, unit: &Unit, is_hot: bool) -> Vec<Finding> {
    let interpreted = |place| {
        let samples = profile.time.interpreter.iter();
        samples.filter(|sample| sample.0 == place).map(|sample| sample.1).sum::<f64>()
    };
    let finding = |exit: &Exit| {
        let mut cost = exit.count as f64 * SECONDS_PER_EXIT;
        let is_notable = match exit.cause {
            Cause::LoopEnd => return None,
            Cause::Unsupported(_) => {
                let nearby = interpreted(exit.place).max(interpreted(unit.place));
                // A little of that is only the warming up of code that was compiled after all.
                if nearby > profile.seconds() / 5.0 {
                    cost = cost.max(nearby);
                }
                is_hot && exit.count > 0
            }
            Cause::Guard { aspect, .. } => is_hot && aspect != Aspect::Value,
            _ => false,
        };
        let ((text, advice), times) = (describe_exit(exit), exit.count);
        let finding = Finding { unit: Some(unit.id), place: exit.place, text, times, advice, cost };
        (is_notable || cost > profile.seconds() * NEGLIGIBLE).then_some(finding)
    };
    unit.exits.iter().filter_map(finding).collect()
}

fn of_code(profile: &Profile, unit: &Unit, steady: &Steady) -> Vec<Finding> {
    let compilation = steady.compilation;
    let mut found = BTreeMap::new();
    // Collecting is the other part of an allocation's price.
    let markup = 1.0 + profile.time.collector / profile.compiled_seconds().max(f64::EPSILON);
    let forcings = compilation.journal.forcings.iter();
    for forcing in forcings.filter(|f| !f.peeled && steady.kept.contains(&f.allocation)) {
        let place = compilation.place_of(compilation.raw_op(forcing.allocation));
        let escaping = allocations::describe(profile, compilation, forcing);
        let text = format!("{} is allocated, because {}", escaping.object, escaping.reason);
        let cost = unit.seconds_at(place).max(unit.seconds() * NEGLIGIBLE) * markup;
        let subject = if place.is_some() { escaping.object.into() } else { text.clone() };
        found.entry((place, subject)).or_insert((text, escaping.advice, cost));
    }
    for &op in &steady.emitted {
        let (text, advice) = match callee(&compilation.optimized, op) {
            Some("get_name" | "look_up") => (
                "a field is looked up by name each time, because the tables here vary too much",
                "Give these tables the same fields, in the same order, from the start.",
            ),
            Some("join") => (
                "a string is allocated, because it is built from a number or is long",
                "Use numbers as keys, or collect the parts for one table.concat.",
            ),
            _ => continue,
        };
        let place = compilation.place_of(op);
        found.insert((place, text.into()), (text.into(), advice, unit.seconds_at(place)));
    }
    let finding = |((place, _), (text, advice, cost))| Finding {
        unit: Some(unit.id),
        place,
        text,
        times: 0,
        advice,
        cost,
    };
    found.into_iter().map(finding).collect()
}

fn of_setback(unit: &Unit) -> Option<Finding> {
    let (fate, advice) = describe_setback(unit.setback.as_ref()?);
    let (text, cost) = (format!("this {} {fate}", unit.kind), unit.compile_seconds);
    Some(Finding { unit: Some(unit.id), place: unit.place, text, times: 1, advice, cost })
}

fn of_obstacle(profile: &Profile) -> Option<Finding> {
    let cost = total(&profile.time.interpreter);
    let is_behind = cost > profile.seconds() / 2.0 && profile.background_seconds() > cost / 10.0;
    let (text, advice) = match profile.obstacle {
        None if !is_behind || profile.is_too_short_to_rank() => return None,
        None => (
            "most of the run was interpreted, while the compiler was still at work",
            "Its time is spread over much code. A longer run, or a spare core, gets further.",
        ),
        Some(Obstacle::Off) => {
            ("nothing is compiled, because the JIT is off", "Leave out --jit=off.")
        }
        Some(Obstacle::Hook) => (
            "nothing is compiled while a debug hook is set",
            "Remove it with debug.sethook() before the hot code runs.",
        ),
        Some(Obstacle::NoExecutableMemory) => (
            "nothing is compiled, because the system denies this process executable memory",
            "Look for systemd's MemoryDenyWriteExecute, SELinux's execmem or a seccomp filter.",
        ),
        Some(Obstacle::UnsupportedHost) => (
            "nothing is compiled, because there is no code generator for this machine",
            "The JIT needs a 64-bit Unix on a processor that Cranelift supports.",
        ),
    };
    Some(Finding { unit: None, place: None, text: text.into(), times: 0, advice, cost })
}

pub fn of(profile: &Profile) -> Vec<Finding> {
    let mut all: Vec<_> = of_obstacle(profile).into_iter().collect();
    let negligible = profile.seconds() * NEGLIGIBLE;
    for (rank, unit) in profile.ranked_units().into_iter().enumerate() {
        let is_hot = rank == 0 || unit.seconds() > negligible || profile.is_too_short_to_rank();
        all.extend(of_exits(profile, unit, is_hot));
        all.extend(of_setback(unit));
        if is_hot && let Some(steady) = Steady::of(unit) {
            all.extend(of_code(profile, unit, &steady));
        }
    }
    // A line that is inlined in several units is still one thing to change.
    let mut merged = BTreeMap::<_, Finding>::new();
    for finding in all {
        let (cost, times) = (finding.cost, finding.times);
        let same = merged.entry((finding.place, finding.text.clone()));
        let same = same.or_insert(Finding { cost: 0.0, times: 0, ..finding });
        (same.cost, same.times) = (same.cost + cost, same.times + times);
    }
    let mut findings: Vec<_> = merged.into_values().collect();
    findings.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    findings
}
