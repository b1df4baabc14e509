//! Puts into words why compiled code was left, and why it was discarded.

use crate::{Aspect, Cause, Culprit, Exit, Profile, Setback, Unit};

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
            "Fewer paths in one loop compile sooner: move rare cases into functions of their own.",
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
pub fn describe_setback(profile: &Profile, unit: &Unit) -> Option<(String, &'static str)> {
    let there = match unit.culprit {
        Some(Culprit::Write(place)) => format!(" at {}", profile.name_of(Some(place))),
        Some(Culprit::Before(place)) => format!(" shortly before {}", profile.name_of(Some(place))),
        Some(Culprit::Dead(..)) | None => String::new(),
    };
    let discarded = |why: &str, advice| (format!("was discarded, because {why}{there}"), advice);
    let early = "Do that before the hot code first runs.";
    Some(match unit.setback.as_ref()? {
        Setback::Assigned(name) => discarded(
            &format!("it took '{name}' for a constant, and that was assigned"),
            "Keep a value that changes in a local variable, or pass it as an argument.",
        ),
        Setback::Retyped(name) => discarded(
            &format!(
                "it relied on what the field '{name}' held, and that got another kind of value"
            ),
            "Give a field values of one type, from its constructor on.",
        ),
        Setback::Metatable => discarded("a table that it relies on got another metatable", early),
        Setback::Table => discarded("a table that it relies on was reorganized or is weak", early),
        Setback::TypeMetatable => discarded("the metatable of a whole type was set", early),
        Setback::DebugLibrary => discarded("the debug library changed a variable", early),
        Setback::Finalizers => discarded("finalizers or weak tables came into use", early),
        Setback::Collected => {
            let (dead, user) = match &unit.culprit {
                Some(Culprit::Dead(object, user)) => (&object[..], *user),
                _ => ("a function or a table", None),
            };
            let is_elsewhere = user.is_some() && user != unit.place;
            let user = if is_elsewhere { profile.name_of(user) } else { "it".into() };
            discarded(
                &format!("{user} was specialized for {dead}, and that was collected"),
                "Make functions and metatables once, rather than for each use.",
            )
        }
        Setback::Memory => (
            "was discarded, because the JIT came near its share of memory".into(),
            "If there is a limit on memory, raise it: the JIT only uses what the program leaves.",
        ),
        Setback::Unrecorded => (
            "is not compiled, because none of it could be recorded".into(),
            "Look for a debug hook or a coroutine switch at its start.",
        ),
        Setback::Futile => (
            "is interpreted, because leaving its code cost more than running it saved".into(),
            "Do more work between two errors or coroutine switches.",
        ),
        Setback::Refused(why) => {
            (format!("is not compiled: {why}"), "Split it into smaller functions.")
        }
    })
}
