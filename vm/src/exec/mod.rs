//! The interpreter.
//!
//! `step` gives every instruction its whole meaning, in safe code. `fast` runs the common cases of
//! a lowered form, and hands the rest to `step`. Neither ever recurses: calls, metamethods, errors
//! and coroutine switches only change the heap frames.

mod call;
mod code;
mod collect;
mod common;
mod fast;
mod hook;
mod inspect;
mod limits;
mod operators;
mod raise;
mod step;
mod switch;

pub use call::{Call, DEEPEST_NESTING};
pub use code::{Op, assign_role, code_of, lower};
pub use common::lookup_name;
pub use inspect::{Levels, position_prefix};
pub use limits::Fuel;
pub use operators::{LONGEST_CHAIN, arith_event, compare_primitives};
pub use raise::pending_closables;

use moonwake_heap::{Frame, Value, Want, interrupt};

use crate::error::{Error, Fault, Halt, Result};
use crate::vm::Vm;

impl Vm {
    /// Calls the first of `call` with the others, while no Lua code is running or from a native
    /// that has a frame. The function must catch its own errors, and must not yield.
    /// After [`Halt::Returned`] its results are in transit.
    pub fn call_from_host(&mut self, call: &[Value]) -> Halt {
        let mut outcome = self.call_above(self.stack.frame_end(), call, Want::HOST);
        let halt = loop {
            outcome = match outcome {
                Err(Error(fault)) => match *fault {
                    Fault::Halt(halt) => break halt,
                    Fault::OutOfMemory => Err(self.memory_error()),
                    fault => self.raise(fault),
                },
                Ok(()) => self.run(),
            };
        };
        self.stop_recording();
        halt
    }

    /// Interprets until an error or a halt.
    fn run(&mut self) -> Result<()> {
        loop {
            if !self.stepping {
                fast::run(self)?;
            } else if !self.call_hook()? {
                self.compile_library()?;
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
        self.serve_collection(top)?;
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
