//! How a native ends, and how compiled code that called it learns of that.

use moonwake_heap::{Value, interrupt};
use moonwake_ir::{MAX_RESULTS, Slot};

use super::Vm;
use crate::error::Result;

/// How a call of a native ends.
#[derive(Clone, Copy)]
pub enum Ret {
    None,
    One(Value),
    /// With the values in [`Vm::returns`].
    Many,
    /// By a call of the first value in [`Vm::returns`] with the others, in the native's place.
    Instead,
    /// It does not: another coroutine is running now, or a function that the native has called.
    Switched,
}

impl Ret {
    pub fn one(value: impl Into<Value>) -> Result<Ret> {
        Ok(Ret::One(value.into()))
    }
}

/// How a native that compiled code called has ended, if not by simply returning.
pub enum Unfinished {
    /// It has not run, and needs frames to.
    Deferred,
    Ended(Result<Ret>),
    /// It has begun, and this runs the rest once it has a frame.
    Waiting(Box<Rest>),
}

pub type Rest = dyn FnOnce(&mut Vm) -> Result<Ret>;

impl Vm {
    /// Gives the count that tells compiled code to leave its call of a native to the interpreter.
    #[cold]
    pub fn leave_unfinished(&mut self, unfinished: Unfinished) -> i64 {
        self.unfinished = Some((Vec::new(), unfinished));
        -1
    }

    /// Runs a native, and gives the number of its results, which are in the context, or else -1.
    /// The outcome is taken apart where it lies, since copying it would stall the processor.
    #[inline(always)]
    pub fn run_for_compiled_code(&mut self, run: impl FnOnce(&mut Vm) -> Result<Ret>) -> i64 {
        let outcome = run(self);
        let may_go_on = self.heap.requests() & interrupt::INVALIDATED == 0;
        let results = &mut self.heap.context.results;
        match outcome {
            Ok(Ret::One(value)) if may_go_on => {
                results[0] = value.to_slot();
                1
            }
            Ok(Ret::None) if may_go_on => {
                results[0] = Slot::default();
                0
            }
            Ok(Ret::Many) if may_go_on && self.returns.len() <= MAX_RESULTS => {
                results[0] = Slot::default();
                results.iter_mut().zip(&self.returns).for_each(|(to, from)| *to = from.to_slot());
                self.returns.len() as i64
            }
            outcome => self.leave_unfinished(Unfinished::Ended(outcome)),
        }
    }

    /// The first `count` results of the compiled code that has just returned.
    #[inline(always)]
    pub fn compiled_results(&self, count: usize) -> &[Value] {
        let results = &self.heap.context.results[..count];
        // SAFETY: they are values of this VM, and slots are laid out like values.
        unsafe { std::slice::from_raw_parts(results.as_ptr().cast(), count) }
    }

    /// The outcome for which [`Vm::run_for_compiled_code`] has just given `count`.
    pub fn outcome_of_count(&mut self, count: i64) -> Result<Ret> {
        if let Some((_, Unfinished::Ended(outcome))) = self.unfinished.take_if(|_| count < 0) {
            return outcome;
        }
        let results = &self.heap.context.results[..count as usize];
        self.returns.clear();
        // SAFETY: the results are values of this VM.
        self.returns.extend(results.iter().map(|&slot| unsafe { Value::from_slot(slot) }));
        Ok(Ret::Many)
    }
}
