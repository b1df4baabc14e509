//! Interprets for compiled callers: a callee that has no code, and the rest of one that has left
//! its code. Either way the callers stay compiled.
//!
//! Invariant: compiled code gets a count only if none of its assumptions has broken meanwhile.
//! Whenever it gets -1 instead, all compiled frames leave.

use std::mem::MaybeUninit;

use moonwake_backend::Context;
use moonwake_heap::{Frame, Value, Want, interrupt};
use moonwake_ir::{MAX_RESULTS, Slot};
use moonwake_tracer::{Errand, Phase, Tracer};

use super::Engine;
use super::anchors::{Anchor, MOST_VARARGS};
use super::execute::SMALLEST_FRAME;
use crate::error::{Error, Fault, Halt, Result};
use crate::exec::DEEPEST_COMPILED_NESTING;
use crate::native::Unfinished;
use crate::vm::{Pending, Vm};

/// A segment's limit on frames keeps this far from the true one, since it is only served at a poll.
const SPARE_FRAMES: usize = 64;

/// # Safety
/// Compiled code passed `context` on from `run`, so it is the engine's address and nobody uses that.
#[inline(always)]
unsafe fn engine_of<'a>(context: *mut Context) -> &'a mut Engine {
    // SAFETY: the caller's promise.
    unsafe { &mut *context.cast::<Engine>() }
}

/// The instance of a generic function for a count of at most [`MOST_VARARGS`].
macro_rules! instance {
    ($function:ident, $count:expr) => {
        instance!($function, $count, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24)
    };
    ($function:ident, $count:expr, $($each:literal)*) => {{
        let all: [_; MOST_VARARGS as usize + 1] = [$($function::<$each> as *const ()),*];
        all.get($count as usize).map(|function| function.expose_provenance())
    }};
}

/// What stands in for the code of a function that is called with so many varargs.
pub fn entry_without_code(varargs: u32) -> usize {
    unsafe extern "C" fn entry<const VARARGS: usize>(
        context: *mut Context,
        inputs: *const Slot,
    ) -> i64 {
        // SAFETY: only compiled code calls this, with a frame. Slots are laid out like values.
        unsafe { engine_of(context).interpret_call(inputs.cast(), VARARGS) }
    }
    instance!(entry, varargs).expect("no unit has more varargs")
}

/// What calls any function with so many arguments, for a caller that cannot lay out its frame.
pub(super) fn entry_of_any_function(args: usize) -> Option<usize> {
    unsafe extern "C" fn entry<const ARGS: usize>(context: *mut Context, call: *const Slot) -> i64 {
        // SAFETY: only compiled code calls this, with a closure and its arguments.
        unsafe { call_any(context, std::slice::from_raw_parts(call.cast(), 1 + ARGS)) }
    }
    instance!(entry, args)
}

/// Lays out the frame for a closure and its arguments, and calls it as compiled code would.
///
/// # Safety
/// As for [`engine_of`].
#[inline(never)]
unsafe fn call_any(context: *mut Context, call: &[Value]) -> i64 {
    let mut frame = [MaybeUninit::<Value>::uninit(); 1 + MOST_VARARGS as usize];
    let callee = Value::copy_of(&call[0]).as_closure().and_then(|closure| {
        let (proto, params) = (closure.proto, usize::from(closure.proto.function.params));
        let extra = (call.len() - 1).saturating_sub(params);
        let varargs = if proto.function.is_vararg { extra } else { 0 };
        let entry = Anchor { proto, pc: 0, varargs: varargs as u32 }.entry()?;
        Some((entry, varargs, frame.get_mut(..varargs + 1 + params)?))
    });
    let Some((entry, varargs, frame)) = callee else {
        // SAFETY: the caller's promise.
        return unsafe { engine_of(context) }.interpret_any(call);
    };
    let fixed = frame.len() - varargs;
    let sources = (fixed..frame.len()).chain(0..fixed);
    for (slot, source) in frame.iter_mut().zip(sources) {
        slot.write(call.get(source).map_or(Value::NIL, Value::copy_of));
    }
    // SAFETY: the entry is for a frame with so many varargs, and this one stays while that runs.
    unsafe {
        let entry: unsafe extern "C" fn(*mut Context, *const Slot) -> i64 =
            std::mem::transmute(std::ptr::with_exposed_provenance::<u8>(entry));
        entry(context, frame.as_ptr().cast())
    }
}

/// The finisher of most units.
///
/// # Safety
/// Only the exits of compiled code call this.
pub(super) unsafe extern "C" fn finish(context: *mut Context, has_caller: bool) -> i64 {
    // SAFETY: the caller's promise.
    let vm = unsafe { engine_of(context) };
    let is_begun = matches!(vm.unfinished, Some((_, Unfinished::Waiting(_))));
    if is_begun || vm.heap.context.refused.is_some() || has_caller && !vm.may_interpret() {
        vm.segments.is_unwinding = true;
    }
    if !has_caller || vm.segments.is_unwinding {
        return -1;
    }
    vm.interpret_in_segment(Errand::Finish, Engine::rebuild_in_segment)
}

/// The finisher of a unit that resumes coroutines. Its frames may belong on several stacks.
///
/// # Safety
/// As above.
pub(super) unsafe extern "C" fn unwind_all(context: *mut Context, _: bool) -> i64 {
    // SAFETY: the caller's promise.
    unsafe { engine_of(context) }.segments.is_unwinding = true;
    -1
}

impl Engine {
    #[inline(always)]
    fn may_interpret(&mut self) -> bool {
        !self.needs_whole_stack()
            && self.heap.context.stack_room() > 4 * SPARE_FRAMES * SMALLEST_FRAME
            && self.jit.tracer.has_room_to_interpret()
    }

    /// # Safety
    /// `inputs` must point to the varargs, a closure and its parameters.
    #[inline(never)]
    unsafe fn interpret_call(&mut self, inputs: *const Value, varargs: usize) -> i64 {
        // SAFETY: the caller's promise.
        let (proto, inputs) = unsafe {
            let proto =
                Value::read_fresh(inputs.add(varargs)).as_closure().unwrap_unchecked().proto;
            let count = varargs + 1 + usize::from(proto.function.params);
            (proto, std::slice::from_raw_parts(inputs, count))
        };
        if !self.may_interpret() || self.jit.tracer.samples_call() {
            return self.defer(inputs, varargs);
        }
        self.interpret_in_segment(Errand::Call, |this| {
            let (base, varargs) = (varargs as u32 + 1, varargs as u32);
            this.vm.ensure_code(proto)?;
            let Vm { stack, heap, .. } = &mut this.vm;
            stack.reserve(heap, (base + proto.frame_size) as usize)?;
            stack.values.iter_mut().zip(inputs).for_each(|(to, from)| *to = Value::copy_of(from));
            let (pc, want) = (proto.code_at(0), Want::COMPILED);
            let frame = Frame { pc, base, results: 0, varargs, want, flags: 0, nesting: 0 };
            Ok(stack.push(heap, frame)?)
        })
    }

    #[inline(never)]
    fn interpret_any(&mut self, call: &[Value]) -> i64 {
        if !self.may_interpret() {
            return self.defer(call, 0);
        }
        self.interpret_in_segment(Errand::Call, |this| this.call_above(0, call, Want::COMPILED))
    }

    /// Leaves a call to the outermost interpreter. Its function comes after so many `varargs`.
    #[cold]
    fn defer(&mut self, inputs: &[Value], varargs: usize) -> i64 {
        let mut call: Vec<_> = inputs.iter().map(Value::copy_of).collect();
        call.rotate_left(varargs);
        (self.unfinished, self.segments.is_unwinding) = (Some((call, Unfinished::Deferred)), true);
        -1
    }

    /// Runs the frames that `start` puts on a new segment, and gives what compiled code would.
    #[inline(always)]
    fn interpret_in_segment(
        &mut self,
        errand: Errand,
        start: impl FnOnce(&mut Engine) -> Result<()>,
    ) -> i64 {
        let nesting_left = self.jit.nesting_left.value.get();
        let outer = (self.frame_limit, self.segments.outer_nesting);
        // The budget of native stack was chosen to keep compiled frames within the true limit.
        self.frame_limit = self.heap.context.stack_room() / SMALLEST_FRAME - SPARE_FRAMES;
        self.segments.outer_nesting = DEEPEST_COMPILED_NESTING - nesting_left as u8;
        self.vm.segments.enter(&mut self.vm.stack, self.vm.heap.meter());
        self.jit.observe_phase(Phase::Interpreter);
        let outer_errand = self.jit.tracer.set_errand(Some(errand));
        if self.fuel.is_metered() {
            self.meter_polls();
        }

        let outcome = start(self).and_then(|()| (self.services.interpret)(self));
        if outcome.is_ok() {
            // Otherwise the caller would leave at its next poll, only to do this.
            Tracer::attend(self);
        }
        let count = match outcome {
            Ok(()) if !self.is_invalidated() => {
                let count = self.stack.top as i64;
                self.vm.segments.leave(&mut self.vm.stack);
                count
            }
            outcome => self.leave_segment(outcome),
        };

        if count >= 0 && (self.stepping || self.heap.requests() != 0) {
            self.stop_recording();
            self.heap.take_request(interrupt::METERED);
        }
        self.jit.tracer.set_errand(outer_errand);
        self.jit.observe_phase(Phase::Compiled);
        (self.frame_limit, self.segments.outer_nesting) = outer;
        self.jit.nesting_left.value.set(nesting_left);
        count
    }

    #[inline(always)]
    fn is_invalidated(&self) -> bool {
        self.segments.is_unwinding || self.heap.requests() & interrupt::INVALIDATED != 0
    }

    /// Ends a segment whose results are in the context, or in transit, or that must be cut.
    #[inline(never)]
    fn leave_segment(&mut self, outcome: Result<()>) -> i64 {
        let error = match outcome {
            Err(error) if !matches!(*error.0, Fault::Halt(Halt::Returned)) => error,
            Err(returned) if self.returns.len() <= MAX_RESULTS && !self.is_invalidated() => {
                self.returned = Some(returned);
                let count = self.run_for_compiled_code(|_| Ok(crate::native::Ret::Many));
                self.vm.segments.leave(&mut self.vm.stack);
                return count;
            }
            Err(_) => self.keep_results(),
            Ok(()) => {
                let _ = self.vm.outcome_of_count(self.vm.stack.top as i64);
                self.keep_results()
            }
        };
        let inner_exits = self.heap.context.pending_exits();
        self.vm.segments.cut(&mut self.vm.stack, error, inner_exits);
        -1
    }

    /// Puts the values in transit on the segment, to be returned once the stack is whole.
    fn keep_results(&mut self) -> Error {
        match self.place_returns(0) {
            Ok(count) => {
                self.stack.top = count;
                self.unwind_segment(Pending::Return)
            }
            Err(error) => error,
        }
    }
}
