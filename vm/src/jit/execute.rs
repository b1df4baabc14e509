//! Entering compiled code, and turning what it leaves behind into heap frames again.
//!
//! Invariant: when this returns, no compiled frame exists. A guard that fails deep in a chain of
//! compiled calls unwinds all of them, so the collector, errors, coroutines and the debug library
//! only ever see heap frames.

use moonwake_heap::{Gc, Thread};
use moonwake_ir::Slot;
use moonwake_tracer::{Entry, Frame, Tracer};

use super::Engine;
use super::frames::{Placement, value};
use super::position::Activity;
use crate::error::Result;
use crate::exec::Call;
use crate::native::Unfinished;
use crate::vm::Vm;

/// No Lua frame, however deeply inlined, takes less native stack than this.
const SMALLEST_FRAME: usize = 8;
/// How many polls of compiled code pass between two counts of the garbage that was optimized away.
const POLLS_PER_TICK: i64 = 30_000;
/// The bytes of such garbage that one poll stands for.
const GARBAGE_PER_POLL: usize = 32;

/// A call that an activation was waiting for.
struct Outside {
    call: Call,
    varargs: usize,
    count: i64,
}

/// How far the frames have been rebuilt.
pub struct Rebuilding {
    /// The coroutine whose stack the VM has.
    owner: Gc<Thread>,
    placement: Placement,
    /// The latest frame, if it was a call.
    outside: Option<Outside>,
}

impl Rebuilding {
    #[inline(always)]
    pub(super) fn push(&mut self, vm: &mut Vm, frame: Frame<Engine, Slot>) {
        let Frame { position, layout: template, values, is_often_unwound, .. } = frame;
        if position.activity == Activity::Outside {
            let (call, count) = (self.placement.call(position.link), values[0].bits as i64);
            self.outside = Some(Outside { call, varargs: position.varargs as usize, count });
            self.placement = Placement::new(call, 0);
            return;
        }
        self.outside = None;
        self.placement.push(&mut vm.stack, template, values);
        if is_often_unwound {
            template.continuation.inspect(|anchor| anchor.divert(true));
        }
        if let Activity::Resuming(by) = position.activity {
            let resumed = value(values[1]).as_thread().expect("the trace checked its tag");
            resumed.resumed_by.set(by);
            resumed.depth.set(self.owner.depth.get().saturating_add(1));
            self.owner.stack.swap(&mut vm.stack);
            resumed.stack.swap(&mut vm.stack);
            vm.heap.barrier(std::mem::replace(&mut self.owner, resumed));
            self.placement = Placement::replacing(&mut vm.stack, position.base() + 1);
        }
    }
}

impl Engine {
    /// Runs `entry` in place of the running frame, which is at that code's anchor.
    /// Unless the code sees all the frame's `varargs`, it is a loop, and so will not end the frame.
    pub(super) fn run_compiled(&mut self, entry: Entry, varargs: u32) -> Result<()> {
        let all_varargs = std::mem::replace(&mut self.frame_mut().varargs, varargs);
        let (start, thread, depth) = (self.frame().start(), self.thread, self.stack.frames.len());
        let most_stack = self.frame_limit.saturating_sub(depth) * SMALLEST_FRAME;
        let slots = self.stack.values[start..].as_ptr().cast::<Slot>();
        // SAFETY: the entry is for this frame. Helpers leave the stack alone, and at most invalidate.
        if let Some(count) = unsafe { Tracer::run(self, entry, slots, most_stack) } {
            self.place_results(start, count)?;
            return self.return_values(start, count);
        }
        let placement = Placement::replacing(&mut self.stack, 0);
        let mut rebuilding = Rebuilding { owner: thread, placement, outside: None };
        // SAFETY: the code has just left.
        let departure = unsafe { Tracer::resume(self, &mut rebuilding) };
        if all_varargs != varargs {
            let mut parked = thread.stack.borrow();
            let stack = if thread == self.thread { &mut self.stack } else { &mut *parked };
            stack.frames[depth - 1].varargs = all_varargs;
        }
        self.heap.notice_growth();
        if self.jit.garbage_clock.value.get() <= 0 {
            self.jit.garbage_clock.value.set(POLLS_PER_TICK);
            self.heap.charge_removed_garbage(POLLS_PER_TICK as usize * GARBAGE_PER_POLL);
        }
        let may_record = match rebuilding.outside {
            Some(outside) => self.finish_outside_call(outside)?,
            None => true,
        };
        Tracer::left(self, departure, may_record);
        Ok(())
    }

    fn place_results(&mut self, at: usize, count: usize) -> Result<()> {
        self.reserve_stack(at + count)?;
        let results = &self.vm.heap.context.results[..count];
        self.vm.stack.values[at..]
            .iter_mut()
            .zip(results)
            .for_each(|(to, &slot)| *to = value(slot));
        Ok(())
    }

    /// Ends a call whose callee left no frames, and tells whether it simply returned.
    fn finish_outside_call(&mut self, Outside { call, varargs, count }: Outside) -> Result<bool> {
        if let Ok(count) = usize::try_from(count) {
            self.place_results(call.function, count)?;
            self.deliver(call.function, count, call.results, call.want)?;
            return Ok(true);
        }
        let (values, unfinished) = self.unfinished.take().unwrap_or_else(|| {
            // The native stack had no room. The inputs are a frame, with the varargs in front.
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
