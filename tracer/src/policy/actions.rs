//! What the policy answers.
//!
//! Invariant: these are plain data. The tracer carries them out.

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

/// What becomes of a unit that is about to be compiled, and that would take over a refined loop.
#[derive(Debug, PartialEq, Eq)]
pub enum WhenCovering {
    /// The compiler has more urgent work than to make up for that.
    Compile,
    /// Compile it as a refinement.
    Refine,
    /// Record it again, in the hot tier.
    Restart,
    /// The same for one that has code, which serves meanwhile.
    Promote,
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
