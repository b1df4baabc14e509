//! The record of what the optimizer did to each operation, and why allocations stayed.
//!
//! Invariant: the journal only observes. The optimized graph is the same with it and without.

use std::fmt;

use moonwake_ir::BlockId;

use crate::Pass;

/// The place of an operation in the raw graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OpRef {
    /// Its block.
    pub block: BlockId,
    /// Its position among the block's operations.
    pub index: usize,
}

/// A pass removed or changed one copy of a raw operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewrite {
    /// The raw operation.
    pub op: OpRef,
    /// The pass that did it.
    pub pass: Pass,
    /// The rule that applied, in a few words.
    pub rule: &'static str,
    /// Whether this copy is in the peeled first iteration of a loop.
    pub peeled: bool,
}

/// Why an object had to be allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Escape {
    /// It was stored into an object that exists.
    Stored,
    /// It was an argument of a call.
    Passed,
    /// It was a result of the graph.
    Returned,
    /// An object that holds it escaped.
    Held,
    /// An operation needed the object itself, such as an access at a variable index.
    Accessed,
    /// Its length is large or not constant.
    Length,
    /// It met a different value where paths join.
    Joined,
    /// It does not keep one form around a loop.
    Carried,
    /// A snapshot could not describe so many objects.
    Snapshot,
    /// It is a string that may be needed between a call and the reading of its results.
    Results,
}

impl fmt::Display for Escape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Escape::Stored => "it is stored into an object on the heap",
            Escape::Passed => "it is passed to a call",
            Escape::Returned => "it is returned",
            Escape::Held => "an object that holds it escapes",
            Escape::Accessed => "it is accessed in a way that varies",
            Escape::Length => "its length is large or varies",
            Escape::Joined => "it meets a different value where paths join",
            Escape::Carried => "it does not keep one form around a loop",
            Escape::Snapshot => "too many objects are live at a guard",
            Escape::Results => "it is in use while the results of a call are read",
        })
    }
}

/// One copy of an allocation stayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forcing {
    /// The raw operation that makes the object or the string.
    pub allocation: OpRef,
    /// The raw operation that needs it to exist.
    pub by: OpRef,
    /// Why it does.
    pub reason: Escape,
    /// Whether this copy is in the peeled first iteration of a loop.
    pub peeled: bool,
}

/// Why a loop over an array of numbers was not vectorized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hindrance {
    /// It is too large, or the graph has too many such loops.
    Size,
    /// It calls or allocates.
    Call,
    /// No counter tells how many iterations are left.
    Uncounted,
    /// It has several paths, or a guard that cannot be tested ahead.
    Branch,
    /// The items are not all integers or all floats.
    Items,
    /// An index does not rise by one in each iteration, or the array changes.
    Stride,
    /// An iteration needs a result of the one before.
    Dependence,
    /// It combines floats, whose order matters.
    FloatReduction,
    /// An operation has no vector form, or a slow one.
    Operation,
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Hindrance::Size => "the loop is too large",
            Hindrance::Call => "it calls out or allocates",
            Hindrance::Uncounted => "its number of iterations is not known in advance",
            Hindrance::Branch => "it branches, or tests what it loads",
            Hindrance::Items => "the items are not all integers or all floats",
            Hindrance::Stride => "it does not go through one array item by item, upwards",
            Hindrance::Dependence => "an iteration needs a result of the one before",
            Hindrance::FloatReduction => "reordering floats would change the result",
            Hindrance::Operation => "an operation has no fast vector form",
        })
    }
}

/// A loop over an array of numbers stayed scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScalarLoop {
    /// The raw operation that stands in the way.
    pub by: OpRef,
    /// How it does.
    pub reason: Hindrance,
}

/// What one run of the optimizer did. Peeling and versions copy operations, so a raw operation
/// may have several entries. One with no rewrite and no copy in `sources` is never reached.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Journal {
    /// The operations that were removed or changed.
    pub rewrites: Vec<Rewrite>,
    /// The allocations that stayed although `virtuals` or `strings` was on.
    pub forcings: Vec<Forcing>,
    /// The innermost loops over arrays of numbers that stayed scalar although `vectorize` was on.
    pub scalar_loops: Vec<ScalarLoop>,
    /// For each block of the optimized graph, the raw operation behind each of its operations.
    pub sources: Vec<Vec<OpRef>>,
}
