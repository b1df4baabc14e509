//! Counts of what the JIT did.

macro_rules! stats {
    ($($(#[doc = $doc:literal])* $name:ident: $type:ty,)*) => {
        /// What the JIT of one program has done so far.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[doc = $doc])* pub $name: $type,)*
        }

        impl Stats {
            /// Every figure, with the name of its field.
            pub fn figures(&self) -> Vec<(&'static str, f64)> {
                vec![$((stringify!($name), self.$name as f64)),*]
            }
        }
    };
}

stats! {
    /// Loops compiled.
    loops: u64,
    /// Functions compiled.
    functions: u64,
    /// Parts of functions compiled for frames to go on in after they were unwound at a call.
    continuations: u64,
    /// Bridges compiled into those.
    bridges: u64,
    /// Times that a loop or function was compiled again, to take in new bridges.
    recompilations: u64,
    /// Loops and functions that became so hot that they were recorded again, with more inlining.
    promotions: u64,
    /// Times that refined code took the place of quick code.
    refinements: u64,
    /// Copies of callees that were compiled into their callers' code.
    copies: u64,
    /// Recordings or compilations given up.
    aborts: u64,
    /// Compiled loops and functions discarded because an assumption broke.
    invalidations: u64,
    /// Exits from compiled code.
    guard_failures: u64,
    /// Units discarded to keep the JIT's memory within its bound.
    evictions: u64,
    /// Instructions that the recorder has looked at.
    steps_recorded: u64,
    /// Operations given to the optimizer.
    ops_recorded: u64,
    /// Operations that it left.
    ops_emitted: u64,
    /// Guards given to the optimizer.
    guards_recorded: u64,
    /// Guards that it left.
    guards_emitted: u64,
    /// Allocations given to the optimizer.
    allocations_recorded: u64,
    /// Allocations that it left.
    allocations_emitted: u64,
    /// Operations that compiled code has run, if [`JitOptions`](crate::JitOptions) asks to count them.
    ops_run: u64,
    /// The guards among those.
    guards_run: u64,
    /// The allocations among those.
    allocations_run: u64,
    /// Bytes of machine code made.
    code_bytes: u64,
    /// Bytes that the JIT holds now: traces, code, resume data, queued graphs and profiles.
    held_bytes: u64,
    /// Processor time spent in the optimizer.
    optimize_seconds: f64,
    /// Processor time spent in the optimizer and the backend together.
    compile_seconds: f64,
    /// The program's time in compiled code, and in the functions that it calls. This and the rest
    /// are sampled, if [`JitOptions`](crate::JitOptions) asks for an account of time.
    compiled_seconds: f64,
    /// Its time in the collector.
    collector_seconds: f64,
    /// Its time in the recorder.
    recording_seconds: f64,
    /// Its time in the interpreter, and in the functions that it calls. The rest are parts of this.
    interpreted_seconds: f64,
    /// In the guest's builtins, where the interpreter called them.
    builtin_seconds: f64,
    /// In code that had not run often enough.
    cold_seconds: f64,
    /// The same, where compiled code had called it.
    callee_seconds: f64,
    /// In code that could not be recorded, or whose compiled code did not last.
    given_up_seconds: f64,
    /// In hot code for which the JIT had no time or no memory.
    rationed_seconds: f64,
    /// In code that was being explored or compiled.
    waiting_seconds: f64,
    /// After an exit from compiled code.
    exit_seconds: f64,
    /// The same, where the unit was too large to get the bridge.
    too_large_seconds: f64,
}

impl Stats {
    pub(crate) fn add_compilation(&mut self, account: &crate::compile::Account) {
        self.ops_recorded += account.recorded.ops;
        self.ops_emitted += account.emitted.ops;
        self.guards_recorded += account.recorded.guards;
        self.guards_emitted += account.emitted.guards;
        self.allocations_recorded += account.recorded.allocations;
        self.allocations_emitted += account.emitted.allocations;
        self.optimize_seconds += account.optimize_seconds;
        self.compile_seconds += account.seconds;
    }
}
