//! Polls: the loop headers and function entries at which anything may happen.

use moonwake_heap::{Frame, Gc, Proto, Want, interrupt};
use moonwake_syntax::Pc;

use crate::error::Result;
use crate::jit::Engine;
use crate::vm::Pending;

impl Engine {
    /// Serves requests, counts towards hotness, and may run compiled code. The running frame's
    /// values from `top` up are dead.
    #[inline]
    pub(super) fn poll(&mut self, proto: Gc<Proto>, pc: Pc, top: usize) -> Result<()> {
        if self.jit.collects_at_every_poll() && !self.heap.is_stopped() {
            if !self.segments.is_in_use() {
                self.collect_garbage(false, top);
            } else if self.jit.is_time_to_unwind() {
                self.unwind_soon();
            }
        }
        if self.heap.requests() != 0 {
            return self.busy_poll(&proto, top, |this| this.reach_anchor(proto, pc));
        }
        self.reach_anchor(proto, pc)
    }

    /// Lets compiled code take over after a call or at a hint, or else runs the instruction that is there.
    #[inline(never)]
    pub(super) fn step_diverted(&mut self) -> Result<()> {
        let (proto, code) = (self.closure().proto, self.frame().pc);
        self.with_compiled_metering(|this| this.look_at_diversion(proto, proto.pc_of(code)))?;
        if self.frame().pc == code && !self.stepping { self.step_and_poll() } else { Ok(()) }
    }

    /// The rest of a poll that found requests, which may run compiled code.
    #[inline(never)]
    fn busy_poll(
        &mut self,
        proto: &Proto,
        top: usize,
        go_on: impl FnOnce(&mut Engine) -> Result<()>,
    ) -> Result<()> {
        if self.fuel.tank(proto).is_some() {
            self.fuel.burn(1)?;
        }
        if self.heap.requests() != interrupt::METERED && self.serve_requests(top)? {
            return Ok(());
        }
        self.with_compiled_metering(go_on)
    }

    /// Runs `go_on`, which may run compiled code.
    #[inline]
    fn with_compiled_metering(
        &mut self,
        go_on: impl FnOnce(&mut Engine) -> Result<()>,
    ) -> Result<()> {
        if !self.fuel.is_metered() {
            return go_on(self);
        }
        // Compiled code counts for itself, and would take the standing request for a real one.
        self.heap.take_request(interrupt::METERED);
        let outcome = go_on(self);
        self.meter_polls();
        outcome
    }

    /// Serves the requests that wait for a safe moment, and tells whether that made a call.
    /// The running frame's values from `top` up are dead.
    fn serve_requests(&mut self, top: usize) -> Result<bool> {
        if self.segments.is_in_use() {
            if self.needs_whole_stack() {
                return Err(self.unwind_segment(Pending::Step));
            }
            self.attend_to_units();
            return Ok(false);
        }
        self.check_interruption()?;
        // C code may have set a hook from a signal handler.
        self.update_stepping();
        self.observe_poll();
        self.attend_to_units();
        self.serve_collection(top)?;
        if self.heap.take_request(interrupt::FINALIZE)
            && self.frame().flags & Frame::FINALIZING == 0
        {
            let finalize = self.vm.field(self.vm.private, "run_finalizers");
            self.stop_recording();
            self.vm.call_above(self.vm.stack.frame_end(), &[finalize], Want::NONE)?;
            return Ok(true);
        }
        Ok(false)
    }
}
