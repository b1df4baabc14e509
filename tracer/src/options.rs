//! The JIT's settings.

/// When the JIT compiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum JitMode {
    /// Hot code is compiled on a background thread.
    #[default]
    On,
    /// Everything is interpreted.
    Off,
    /// Barely warm code is compiled at once, on the program's thread. Runs are reproducible.
    Eager,
}

/// Which stages are printed to standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dumps {
    /// The bytecode of each chunk that is loaded, which the guest prints.
    pub bytecode: bool,
    /// Each unit as it was recorded.
    pub raw: bool,
    /// Each unit after the optimizer.
    pub opt: bool,
    /// The resume data of its guards.
    pub resume: bool,
    /// Its Cranelift IR.
    pub clif: bool,
    /// Its machine code.
    pub asm: bool,
}

/// How the JIT compiles.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JitOptions {
    /// When it compiles.
    pub mode: JitMode,
    /// The optimizer's passes.
    pub passes: moonwake_optimizer::Options,
    /// What it prints.
    pub dumps: Dumps,
    /// It prints only the units that include this place.
    pub dump_at: Option<crate::Selection>,
    /// Compiled code counts the operations that it runs, for the statistics. That slows it down.
    pub counts_operations: bool,
    /// The statistics say where the time went, and why any was spent in the interpreter. That
    /// takes a thread. It has no effect in eager mode, which would not be reproducible with it.
    pub accounts_for_time: bool,
    /// For testing: compiled code takes each of its exits in turn, although it need not.
    #[doc(hidden)]
    pub stress_guards: bool,
    /// For testing: the guest collects at every poll.
    #[doc(hidden)]
    pub stress_collector: bool,
    /// For testing: every call between compiled functions unwinds into heap frames.
    #[doc(hidden)]
    pub stress_unwinding: bool,
    /// For testing: eager mode starts units in the first tier too, and soon promotes them.
    #[doc(hidden)]
    pub stress_tiers: bool,
}

impl Dumps {
    /// Whether any stage of a unit is printed.
    pub(crate) fn shows_traces(self) -> bool {
        self.raw || self.opt || self.resume || self.clif || self.asm
    }
}
