//! The recorder. It sees each instruction just before the interpreter runs it, and writes down as
//! resops what the instruction is about to do with the values that it has.
//!
//! Invariant: the operations for an instruction are right for any values that pass their guards,
//! whatever the interpreter then does. So a recording may stop between any two instructions.

mod builtins;
mod callbacks;
mod calls;
mod coroutines;
mod emit;
mod entries;
mod errors;
mod fallbacks;
mod fields;
mod formats;
mod greens;
mod hints;
mod instructions;
mod items;
mod lookups;
mod loops;
mod metatables;
mod natives;
mod operators;
mod patterns;
mod shadow;
mod stacks;
mod stores;
mod tabulate;
mod traversals;
mod unrolling;
mod varargs;

use moonwake_tracer::{Sequel, Tracer, Untraceable};

pub use self::greens::GreenCalls;
use self::shadow::Inlined;
pub use self::shadow::{CallSite, Shadow};
pub use self::tabulate::Tabulations;
pub use self::varargs::only_picks_varargs;
use crate::jit::Engine;

type Recorded<T> = Result<T, Untraceable>;

impl Engine {
    /// Records the instruction that is about to run.
    pub fn record_step(&mut self) {
        let is_skipped = self.jit.shadow.skips_above.is_some_and(|it| self.stack.frames.len() > it);
        if self.jit.is_recording() && !is_skipped {
            self.attend_to_units();
            Tracer::record(self);
        }
    }

    pub fn stop_recording(&mut self) {
        Tracer::stop_recording(self);
    }

    /// Lets a recording go on if the frame that it waited for has just returned.
    pub fn resume_recording(&mut self) {
        if let Some(key) = self.recorded.returned.take() {
            self.update_stepping();
            Tracer::call_returned(self, key);
        }
    }

    /// Runs `action` with the shadow taken out, so that the VM can be used beside it.
    pub(super) fn with_shadow<T>(
        &mut self,
        action: impl FnOnce(&mut Shadow, &mut Engine) -> T,
    ) -> T {
        let mut shadow = std::mem::take(&mut self.jit.shadow);
        let result = action(&mut shadow, self);
        self.jit.shadow = shadow;
        result
    }
}
