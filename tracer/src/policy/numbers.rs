//! The numbers that the policy goes by.
//!
//! Invariant: none of them changes what a program computes, only when it is compiled.

/// The JIT stops growing at this many bytes, whatever the guest allows, and evicts what is idle.
pub const MOST_MEMORY: usize = 32 << 20;
/// The seconds between two looks for idle units.
pub const EVICTION_PERIOD: f64 = 0.1;
/// An anchor with this many discards against it stays in the interpreter until one is forgotten.
pub const MOST_DISCARDS: u32 = 10;
/// A discard is forgotten after this many times the seconds that its unit took to compile, so
/// that an anchor whose code never lasts takes a bounded share of the time.
pub const FORGETTING: f64 = 8.0;
pub const SHORTEST_FORGETTING: f64 = 0.002;
/// The seconds for a unit that recorded nothing. That seldom changes, and finding it out is slow.
pub const RETRY_EMPTY: f64 = 1.0;
/// Those for one that cost more than it saved, the first time and at most.
pub const RETRY_FUTILE: [f64; 2] = [0.25, 2.0];
/// An anchor is looked at again after at most its threshold times two to this power.
pub const LONGEST_WAIT: u32 = 10;
/// Entering a loop and leaving it costs about as much as interpreting this many instructions.
pub const SHORTEST_RUN: usize = 30;
/// The same for a function, which returns without an exit.
pub const SHORTEST_FUNCTION: usize = 8;
/// A unit of at most so many instructions saves less than its calls of the interpreter cost. If it
/// keeps making them, it *rests* for these seconds, in which its code is not used.
pub const LARGEST_RESTING: usize = 2 * SHORTEST_RUN;
pub const REST: f64 = 0.02;
/// The threshold for functions doubles, at most so often, for each so many that have died
/// before their code had paid.
pub const MOST_WASTE_DOUBLINGS: u32 = 4;
pub const WASTED_FUNCTIONS: u32 = 32;
/// A loop that ends sooner is left to the unit around it, unless it has become hot this often.
pub const MOST_POSTPONEMENTS: u32 = 5;
/// A loop that has run at most so many times for each call of its function is left to that function.
pub const FEW_ITERATIONS: i64 = 64;
/// The price of compiling a unit again does not double while that has taken less than this share of
/// the time.
pub const TRIFLING_SHARE: f64 = 0.02;
/// So many failures take about as long as compiling one operation, so the price doubles no further.
pub const HIGHEST_PRICE_PER_OP: usize = 4;
/// A refined unit gets its bridges as refined code if its exits fail less often than this in a second.
pub const TOLERATED_FAILURES: f64 = 1e6;
/// A promoted unit whose exits fail more often than this gives way to its predecessor until their
/// bridges are compiled. That is looked at after each so many failures.
pub const CRIPPLING_FAILURES: f64 = 5e5;
pub const FAILURES_PER_LOOK: usize = 128;
/// A full unit is changed if so many of its exits fail within so many seconds, for want of room. By
/// tier: a warm one only gets more room, while a hot one is lost.
pub const OVERFLOW: [(usize, f64); 2] = [(500, 0.5), (50_000, 0.5)];
/// How often the room of a warm unit may double.
pub const MOST_EXTENSIONS: u32 = 2;
/// Skimming so many instructions takes as long as recording one.
pub const SKIMMED_PER_STEP: usize = 6;
/// How many megamorphic instructions make a unit start over before it is first compiled.
pub const MOST_RESTARTS: usize = 12;
/// Starting the JIT takes some milliseconds, which a short command with only lukewarm code never
/// gets back. So early in a run, this many first units need more proof that their anchors are hot.
pub const FIRST_UNITS: usize = 3;
/// Recording an operation, and leaving by its exits until they have bridges, takes as long as inlining
/// saves in about so many polls. A small unit needs fewer, since it is more likely to be complete.
pub const POLLS_PER_NEW_OP: usize = 700;
/// About how many operations the further versions of an instruction come to.
pub const OPS_OF_VERSIONS: usize = 300;
/// And those that would replace a unit's fallbacks, with all that must be recorded again.
pub const OPS_OF_FALLBACKS: usize = 1200;
/// Eager mode promotes at once, but lets fallbacks run for so many polls, or no test would see them.
pub const EAGER_POLLS_OF_FALLBACKS: usize = 300;
/// A function that a trace calls is hot after this many more calls, early in a run and later.
pub const CALLS_OF_CALLEE: [i64; 2] = [400, 50];
/// A unit is compiled after this many recordings, even if they still add traces.
pub const MOST_EXPLORATIONS: u32 = 400;

pub struct Thresholds {
    /// Iterations before a loop is explored.
    pub hot_loop: i64,
    /// Calls before a function is.
    pub hot_function: i64,
    /// How often either must be reached for one of the [`FIRST_UNITS`].
    pub proofs: u32,
    /// Failures before an exit is.
    pub hot_exit: u32,
    /// Discards that do not lengthen the wait. The first ones mostly teach what not to assume.
    pub free_discards: u32,
    /// Unwindings at a call before the interpreter stops after it. The second time, it explores.
    pub hot_unwinding: u32,
    /// Instructions that add no trace after which exploring ends, besides those of the unit's size.
    /// By tier.
    pub quiet_steps: [usize; 2],
    /// The price of compiling again doubles after each so many compilations.
    pub doubling: u32,
    /// Polls of code before it is looked at again, besides those for each of its operations.
    pub heat: i64,
    pub heat_per_op: i64,
}

pub const USUAL: Thresholds = Thresholds {
    hot_loop: 120,
    hot_function: 800,
    proofs: 16,
    hot_exit: 12,
    free_discards: 2,
    hot_unwinding: 10_000,
    quiet_steps: [60, 200],
    doubling: 8,
    heat: 10_000,
    heat_per_op: 100,
};
pub const EAGER: Thresholds = Thresholds {
    hot_loop: 3,
    hot_function: 4,
    proofs: 0,
    hot_exit: 2,
    free_discards: 0,
    hot_unwinding: 3,
    quiet_steps: [0; 2],
    doubling: 2,
    heat: 5,
    heat_per_op: 0,
};
