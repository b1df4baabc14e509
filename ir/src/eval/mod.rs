//! The reference evaluator: what a graph means, in safe code over a model of the heap.
//!
//! [`World::random`] makes up inputs, objects and the behaviour of functions. [`evaluate`] runs a
//! graph there, and [`compare`] runs two in many worlds to see whether one may replace the other.
//!
//! Invariant: nothing that a function or a comparison observes depends on when, or whether, an
//! object that it cannot reach was allocated. Every graph given to this module is a verified one.

mod heap;
mod machine;
mod palette;
mod vectors;
mod view;
mod world;

use std::fmt;

#[doc(hidden)]
pub use heap::{Heap, Object};
pub use machine::evaluate;
#[doc(hidden)]
pub use palette::Random;
pub use world::World;

use crate::{Areas, Const, Descrs, Graph};

/// The graph did something that has no meaning, such as following a null reference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undefined(String);

impl fmt::Display for Undefined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Undefined {}

fn undefined<T>(cause: &str) -> Result<T, Undefined> {
    Err(Undefined(cause.into()))
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// With these results.
    Finished(Vec<Const>),
    /// Through a snapshot, whose virtuals have been built and whose stores have been done.
    Resumed {
        /// The guest's name for the way out.
        exit: Option<u32>,
        /// The position and the values of each frame, outermost first.
        frames: Vec<(u32, Vec<Const>)>,
    },
    /// With `finish_call` of -1.
    Unwound,
    /// It did not, within [`World::steps`].
    OutOfSteps,
}

/// What a run did.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// How it ended.
    pub end: End,
    /// The final heap, and the calls that were made.
    pub world: World,
    /// How many guards with a snapshot it passed.
    pub guards_passed: usize,
}

impl Outcome {
    /// The end without its values, and those values with all of the heap that still matters.
    fn observe(&self, descrs: &Descrs) -> (String, view::View) {
        let (mut head, mut roots) = (String::new(), Vec::new());
        for end in std::iter::once(&self.end).chain(self.world.left.iter().rev()) {
            head += if head.is_empty() { "" } else { ", " };
            match end {
                End::Finished(values) => {
                    head += "finish";
                    roots.extend(values);
                }
                End::Resumed { exit, frames } => {
                    head += &exit.map_or("resume".into(), |exit| format!("resume exit {exit}"));
                    head.extend(
                        frames.iter().map(|(at, values)| format!(" {}@{at}", values.len())),
                    );
                    roots.extend(frames.iter().flat_map(|frame| &frame.1));
                }
                End::Unwound => head += "unwind",
                End::OutOfSteps => head += "run on",
            }
        }
        if let Some(inputs) = &self.world.refused {
            head += ", refused";
            roots.extend(inputs);
        }
        (head, self.world.view(descrs, &roots, Areas::ALL, true).0)
    }

    /// Whether both runs made the same calls and ended in the same state, up to the addresses of
    /// new objects and the payloads of NaNs. Of a run that did not end, only the calls so far count.
    pub fn agrees_with(&self, other: &Outcome, descrs: &Descrs) -> bool {
        let (ours, theirs) = (&self.world.calls, &other.world.calls);
        match (self.end == End::OutOfSteps, other.end == End::OutOfSteps) {
            (true, true) => ours.starts_with(theirs) || theirs.starts_with(ours),
            (true, false) => theirs.starts_with(ours),
            (false, true) => ours.starts_with(theirs),
            (false, false) => ours == theirs && self.observe(descrs) == other.observe(descrs),
        }
    }

    /// The calls with effects, the end and the final heap, as text.
    pub fn describe(&self, descrs: &Descrs) -> String {
        let calls =
            self.world.calls.iter().map(|(callee, seen)| {
                format!("call {}{}", callee.name(descrs), seen.describe(descrs))
            });
        let (head, seen) = self.observe(descrs);
        calls.chain([head + &seen.describe(descrs)]).collect()
    }
}

/// Runs both graphs in the worlds of seeds `0..seeds`, and describes the first difference.
///
/// The graphs number their descriptors alike, as they do before and after optimization. Gives the
/// number of worlds in which `before` has a meaning; the others prove nothing.
pub fn compare(before: &Graph, after: &Graph, seeds: u64) -> Result<usize, String> {
    (0..seeds).try_fold(0, |count, seed| {
        let compared = compare_in(&World::random(before, seed), before, after);
        Ok(count + usize::from(compared.map_err(|text| format!("with seed {seed}, {text}"))?))
    })
}

/// Like [`compare`], in one world. Says whether `before` has a meaning there.
///
/// Where `before` leaves through a snapshot, `after` may leave at any guard before that one, since
/// guards may be merged. It may also leave at any `guard_future_condition` that `before` passes. It
/// must then resume with exactly the state that `before` had there.
pub fn compare_in(world: &World, before: &Graph, after: &Graph) -> Result<bool, String> {
    let descrs = &after.descrs;
    let Ok(expected) = evaluate(before, world) else { return Ok(false) };
    let has_ended = expected.end != End::OutOfSteps;
    let mut generous = world.clone();
    generous.steps = world.steps.saturating_mul(if has_ended { 10 } else { 1 });
    let actual = match evaluate(after, &generous) {
        Ok(Outcome { end: End::OutOfSteps, .. }) if has_ended => {
            return Err("only the second graph never ends".into());
        }
        Ok(actual) => actual,
        // The second graph may have got further in its steps, to where the first fails too.
        Err(_) if !has_ended && may_fail_later(world, before) => return Ok(false),
        Err(error) => return Err(format!("only the second graph is undefined: {error}")),
    };
    let leaves_at = |guard: usize| {
        let mut world = world.clone();
        world.failing_guard = Some(guard);
        evaluate(before, &world).is_ok_and(|earlier| earlier.agrees_with(&actual, descrs))
    };
    let has_left = matches!(expected.end, End::Resumed { .. });
    if expected.agrees_with(&actual, descrs)
        || expected.world.future_conditions.iter().copied().any(leaves_at)
        || has_left && (0..expected.guards_passed).rev().any(leaves_at)
    {
        return Ok(true);
    }
    Err(format!(
        "on inputs{}the first graph does\n{}but the second does\n{}",
        world.view(descrs, &world.inputs, Areas::ALL, true).0.describe(descrs),
        expected.describe(descrs),
        actual.describe(descrs),
    ))
}

/// Whether `graph` fails when it has many more steps, or spends them on large arrays and strings
/// and so never gets as far as a graph that makes none.
fn may_fail_later(world: &World, graph: &Graph) -> bool {
    let mut generous = world.clone();
    (generous.steps, generous.operations) = (world.steps.saturating_mul(100), 0);
    let Ok(run) = evaluate(graph, &generous) else { return true };
    run.end == End::OutOfSteps && run.world.operations < world.steps.saturating_mul(10)
}
