//! Entering compiled code, and turning what it leaves behind into heap frames again.
//!
//! Invariant: the interpreter only goes on with a stack that is whole, or with one segment. Once a
//! segment has been cut, all rebuilding waits for the outermost interpreter, so each frame is
//! rebuilt once however deep it lies.

use moonwake_heap::{Gc, Thread, Want};
use moonwake_ir::Slot;
use moonwake_tracer::{Departure, Entry, Frame, Tracer};

use super::Engine;
use super::frames::{Placement, value};
use super::position::Activity;
use crate::error::Result;
use crate::exec::Call;
use crate::native::Unfinished;
use crate::vm::{Cut, Pending, Vm};

/// No Lua frame, however deeply inlined, takes less native stack than this.
pub(super) const SMALLEST_FRAME: usize = 8;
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
    pub fn run_compiled(&mut self, entry: Entry, varargs: u32) -> Result<()> {
        let all_varargs = std::mem::replace(&mut self.frame_mut().varargs, varargs);
        let outer = std::mem::replace(&mut self.varargs_on_stack, all_varargs);
        let count = self.enter_compiled(entry);
        self.varargs_on_stack = outer;
        self.finish_compiled(count, all_varargs)
    }

    /// The first half of that, for a frame that has the varargs which the code sees. Gives the
    /// number of results, which are in the context, unless the code has left.
    #[inline(always)]
    pub fn enter_compiled(&mut self, entry: Entry) -> Option<usize> {
        let (start, depth) = (self.frame().start(), self.stack.frames.len());
        let most_stack = self.frame_limit.saturating_sub(depth) * SMALLEST_FRAME;
        let slots = self.stack.values[start..].as_ptr().cast::<Slot>();
        let thread = self.thread;
        // SAFETY: the entry is for this frame. Helpers leave the stack alone, and at most invalidate.
        // `nested` interprets on other stacks, and keeps to the rules of segments.
        let count = unsafe { Tracer::run(self, entry, slots, most_stack) };
        self.jit.entered_from = Some(thread);
        count
    }

    /// The second half, for a frame that has so many `varargs` in all.
    #[inline(never)]
    pub fn finish_compiled(&mut self, count: Option<usize>, varargs: u32) -> Result<()> {
        if let Some(count) = count {
            let start = self.frame().start();
            self.place_results(start, count)?;
            return self.return_values(start, count);
        } else if self.segments.is_in_use() && self.segments.is_unwinding {
            return Err(self.unwind_segment(Pending::Rebuild { varargs }));
        }
        self.segments.is_unwinding = false;
        let (mut owner, mut varargs) = (self.jit.entered_from.expect("code has run"), varargs);
        loop {
            let cut = self.segments.take_cut();
            let inner = cut.as_ref().map_or(0, |cut| cut.inner_exits);
            let (rebuilt, departure) = self.rebuild_innermost(owner, varargs, inner);
            let Some(Cut { stack, pending, .. }) = cut else {
                return self.go_on_after(rebuilt, departure);
            };
            let call = rebuilt.outside.expect("compiled code called the segment").call;
            let first = self.new_frame(call);
            self.paste(&stack, call.function, first);
            Tracer::moved(self, departure, stack.frames.len());
            let top = stack.top;
            self.segments.recycle(stack);
            self.note_rebuilding();
            return match pending {
                Pending::Rebuild { varargs: inner } => {
                    (owner, varargs) = (rebuilt.owner, inner);
                    continue;
                }
                Pending::Step => Ok(()),
                Pending::Error(error) => Err(error),
                Pending::Native => self.run_native_frame(),
                Pending::Rest(rest) => self.run_rest_of_native(rest),
                Pending::Return => self.deliver(call.function, top, call.results, call.want),
            };
        }
    }

    /// Replaces the innermost frame, which is `owner`'s and has so many `varargs`, by those of the
    /// activations that have left, but for the `inner` ones.
    #[inline(always)]
    fn rebuild_innermost(
        &mut self,
        owner: Gc<Thread>,
        varargs: u32,
        inner: usize,
    ) -> (Rebuilding, Departure) {
        let (depth, is_blind) = (self.stack.frames.len(), self.frame().varargs != varargs);
        let placement = Placement::replacing(&mut self.stack, 0);
        let mut rebuilding = Rebuilding { owner, placement, outside: None };
        // SAFETY: the code has just left.
        let departure = unsafe { Tracer::resume_outer(self, &mut rebuilding, inner) };
        if is_blind && owner == rebuilding.owner {
            self.stack.frames[depth - 1].varargs = varargs;
        } else if is_blind {
            owner.stack.borrow().frames[depth - 1].varargs = varargs;
        }
        (rebuilding, departure)
    }

    /// Makes the frames of the activations that have left the first of an empty segment.
    #[inline(always)]
    pub(super) fn rebuild_in_segment(&mut self) -> Result<()> {
        let placement = Placement::new(Call::in_place(0, 0, Want::COMPILED), 0);
        let mut rebuilding = Rebuilding { owner: self.thread, placement, outside: None };
        // SAFETY: only the finisher calls this.
        let departure = unsafe { Tracer::resume(self, &mut rebuilding) };
        self.go_on_after(rebuilding, departure)
    }

    #[inline(always)]
    fn go_on_after(&mut self, rebuilt: Rebuilding, departure: Departure) -> Result<()> {
        self.note_rebuilding();
        let may_record = match rebuilt.outside {
            Some(outside) => self.finish_outside_call(outside)?,
            None => true,
        };
        Tracer::left(self, departure, may_record);
        Ok(())
    }

    #[inline(always)]
    fn note_rebuilding(&mut self) {
        self.heap.notice_growth();
        if self.jit.garbage_clock.value.get() <= 0 {
            self.jit.garbage_clock.value.set(POLLS_PER_TICK);
            self.heap.charge_removed_garbage(POLLS_PER_TICK as usize * GARBAGE_PER_POLL);
        }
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
