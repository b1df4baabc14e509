//! Entering compiled code, and turning what it leaves behind into heap frames again.
//!
//! Invariant: when this returns, no compiled frame exists. A guard that fails deep in a chain of
//! compiled calls unwinds all of them, so the collector, errors, coroutines and the debug library
//! only ever see heap frames.

use moonwake_backend::{Context, ResumedFrame, run, take_exit};
use moonwake_heap::{Gc, Thread};
use moonwake_ir::Slot;

use super::frames::{Placement, value};
use super::helpers::Unfinished;
use super::unit::{Activity, ExitId, UnitId};
use crate::error::Result;
use crate::exec::Call;
use crate::vm::Vm;

/// No Lua frame, however deeply inlined, takes less native stack than this.
const SMALLEST_FRAME: usize = 8;

/// How the innermost activation left.
pub struct Departure {
    pub unit: UnitId,
    pub exit: ExitId,
    /// How many activations it took with it, itself included.
    pub unwound: usize,
}

/// A call that an activation was waiting for.
struct Outside {
    call: Call,
    varargs: usize,
    count: i64,
}

impl Vm {
    /// Runs the code at `entry` in place of the running frame, which is at that code's anchor.
    /// Unless the code sees all the frame's `varargs`, it is a loop, and so will not end the frame.
    pub(super) fn run_compiled(&mut self, entry: usize, varargs: u32) -> Result<()> {
        let all_varargs = std::mem::replace(&mut self.frame_mut().varargs, varargs);
        let (start, thread, depth) = (self.frame().start(), self.thread, self.stack.frames.len());
        let room = self.frame_limit.saturating_sub(depth);
        let most =
            if self.jit.options.stress_unwinding { 0 } else { self.jit.native_stack.budget() };
        let budget = most.min(room * SMALLEST_FRAME);
        let inputs = self.stack.values[start..].as_ptr().cast::<Slot>();
        let context = std::ptr::from_mut(self).cast::<Context>();
        // SAFETY: the code is installed, and was recorded for this frame's layout. The context is
        // the start of the VM, which is not used until the call returns, and helpers leave the
        // stack alone. Code is only dropped by the interpreter.
        let count = unsafe { run(context, entry, inputs, budget) };
        self.jit.observe_phase(super::Phase::Interpreter);
        if let Ok(count) = usize::try_from(count) {
            self.place_results(start, count)?;
            return self.return_values(start, count);
        }
        let (departure, outside) = self.rebuild_frames(thread);
        if all_varargs != varargs {
            let mut parked = thread.stack.borrow();
            let stack = if thread == self.thread { &mut self.stack } else { &mut *parked };
            stack.frames[depth - 1].varargs = all_varargs;
        }
        self.heap.notice_growth();
        let may_extend = match outside {
            Some(outside) => self.finish_outside_call(outside)?,
            None => true,
        };
        self.jit.stats.guard_failures += 1;
        self.observe_exit(&departure);
        self.count_exit(departure, may_extend);
        Ok(())
    }

    fn place_results(&mut self, at: usize, count: usize) -> Result<()> {
        self.reserve_stack(at + count)?;
        let results = &self.heap.context.results[..count];
        self.stack.values[at..].iter_mut().zip(results).for_each(|(to, &slot)| *to = value(slot));
        Ok(())
    }

    /// Replaces the running frame by the frames of every activation that has left. The VM's stack
    /// is still that of `owner`.
    fn rebuild_frames(&mut self, mut owner: Gc<Thread>) -> (Departure, Option<Outside>) {
        let mut placement = Placement::replacing(&mut self.stack, 0);
        let mut resumed = self.jit.resumed.take().unwrap_or_default();
        let (mut last, mut unwound) = (None, 0);
        let context = |vm: &mut Vm| std::ptr::from_mut(vm).cast::<Context>();
        // SAFETY: as for `run`, and nothing has collected or dropped code since.
        while let Some(token) = unsafe { take_exit(context(self), &mut resumed) } {
            let (unit, mut outside) = (&self.jit.units[&UnitId(token)], None);
            for ResumedFrame { position: id, values, .. } in resumed.frames() {
                let position = unit.position(id);
                if position.activity == Activity::Outside {
                    let (call, count) = (placement.call(position.link), values[0].bits as i64);
                    outside = Some(Outside { call, varargs: position.varargs as usize, count });
                    placement = Placement::new(call, 0);
                    continue;
                }
                placement.push(&mut self.stack, unit.template(id), values);
                unit.template(id).count_unwinding(self.jit.thresholds.hot_unwinding);
                if let Activity::Resuming(by) = position.activity {
                    let resumed = value(values[1]).as_thread().expect("the trace checked its tag");
                    resumed.resumed_by.set(by);
                    resumed.depth.set(owner.depth.get().saturating_add(1));
                    owner.stack.swap(&mut self.stack);
                    resumed.stack.swap(&mut self.stack);
                    self.heap.barrier(std::mem::replace(&mut owner, resumed));
                    placement = Placement::replacing(&mut self.stack, position.base() + 1);
                }
            }
            let exit = resumed.exit().expect("the recorder names every exit");
            unwound += 1;
            last = Some((Departure { unit: unit.id, exit, unwound }, outside));
        }
        self.jit.resumed = Some(resumed);
        last.expect("compiled code left through a snapshot")
    }

    /// Ends a call whose callee left no frames, and tells whether it simply returned.
    fn finish_outside_call(&mut self, Outside { call, varargs, count }: Outside) -> Result<bool> {
        if let Ok(count) = usize::try_from(count) {
            self.place_results(call.function, count)?;
            self.deliver(call.function, count, call.results, call.want)?;
            return Ok(true);
        }
        let (values, unfinished) = self.jit.unfinished.take().unwrap_or_else(|| {
            // The native stack had no room. The inputs are a frame, with the varargs in front.
            self.jit.native_stack.find_more();
            let count = self.heap.context.refused.take().expect("a call fails for some reason");
            let mut values: Vec<_> =
                self.heap.context.results[..count].iter().copied().map(value).collect();
            values.rotate_left(varargs);
            (values, Unfinished::Deferred)
        });
        self.place(call.function, &values)?;
        let call = Call { args: values.len() - 1, ..call };
        match unfinished {
            Unfinished::Deferred => self.call(call)?,
            Unfinished::Ended(outcome) => self.finish_native(call, outcome)?,
            Unfinished::Waiting(rest) => self.continue_native(call, rest)?,
        }
        Ok(false)
    }
}
