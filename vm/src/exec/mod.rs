//! The interpreter.
//!
//! `step` gives every instruction its whole meaning, in safe code. `fast` runs the common cases of
//! a lowered form, and hands the rest to `step`. Neither ever recurses: calls, metamethods, errors
//! and coroutine switches only change the heap frames.

mod call;
mod code;
mod common;
mod fast;
mod hook;
mod inspect;
mod limits;
mod operators;
mod raise;
mod step;
mod switch;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub use call::{Call, DEEPEST_NESTING};
pub use code::{Code, Op, lower};
pub use common::lookup_name;
pub use hook::Hook;
pub use limits::Fuel;
pub use operators::{LONGEST_CHAIN, arith_event, compare_primitives};

use crate::error::{Error, Fault, Halt, Limit, Result};
use crate::heap::{OutOfMemory, interrupt};
use crate::object::{Frame, Want};
use crate::value::Value;
use crate::vm::Vm;

impl Vm {
    /// Calls the first of `call` with the others, while no Lua code is running or from a native
    /// that has a frame. The function must catch its own errors, and must not yield.
    pub fn call_from_host(&mut self, call: &[Value]) -> std::result::Result<Vec<Value>, Halt> {
        let mut outcome = self.call_above(self.stack.frame_end(), call, Want::HOST);
        let halt = loop {
            outcome = match outcome {
                Err(Error(fault)) => match *fault {
                    Fault::Halt(halt) => break halt,
                    fault => self.catching_exhaustion(|vm| vm.raise(fault)),
                },
                Ok(()) => self.catching_exhaustion(Vm::run),
            };
        };
        self.stop_recording();
        match halt {
            Halt::Returned => Ok(std::mem::take(&mut self.returns)),
            halt => Err(halt),
        }
    }

    /// Runs `action`, and turns a failed allocation into the error for it.
    #[inline(always)]
    pub fn catching_exhaustion<T>(
        &mut self,
        action: impl FnOnce(&mut Vm) -> Result<T>,
    ) -> Result<T> {
        catch_unwind(AssertUnwindSafe(|| action(self))).unwrap_or_else(|payload| {
            if !payload.is::<OutOfMemory>() {
                resume_unwind(payload);
            }
            Err(self.memory_error())
        })
    }

    fn memory_error(&mut self) -> Error {
        self.heap.request(interrupt::COLLECT);
        if self.heap.has_limit() {
            return Halt::Limit(Limit::Memory).into();
        }
        Fault::Handled(self.memory_message.into()).into()
    }

    /// Interprets until an error or a halt.
    fn run(&mut self) -> Result<()> {
        loop {
            if !self.stepping {
                fast::run(self)?;
            } else if !self.call_hook()? {
                self.compile_library();
                self.record_step();
                self.step()?;
            }
        }
    }

    pub fn update_stepping(&mut self) {
        self.stepping = self.jit.is_recording() || self.thread.has_hook();
    }

    /// Serves the requests that wait for a safe moment, and tells whether that made a call.
    /// The running frame's values from `top` up are dead.
    fn serve_requests(&mut self, top: usize) -> Result<bool> {
        self.check_interruption()?;
        self.observe_poll();
        self.attend_to_units();
        let is_refused = self.heap.take_request(interrupt::OUT_OF_MEMORY);
        if is_refused || self.heap.take_request(interrupt::COLLECT) {
            let stack = self.stack.external_size();
            let is_exhausted = is_refused || self.heap.is_exhausted(stack);
            self.collect(is_exhausted, top);
            if is_exhausted && self.heap.is_exhausted(stack) || self.heap.is_over_limit() {
                return Err(self.memory_error());
            }
        }
        if self.heap.take_request(interrupt::FINALIZE)
            && self.frame().flags & Frame::FINALIZING == 0
        {
            let finalize = self.field(self.private, "run_finalizers");
            self.stop_recording();
            self.call_above(self.stack.frame_end(), &[finalize], Want::NONE)?;
            return Ok(true);
        }
        Ok(false)
    }
}
