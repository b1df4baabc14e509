//! Calls and returns, as changes to the heap frames.

use std::ops::Range;

use moonwake_heap::{Closure, Event, Frame, Gc, Native, Proto, Value, Want};
use moonwake_syntax::Instr;

use crate::error::{Error, Fault, Halt, Result};
use crate::native::{Access, Args, Defined, Ret, Unfinished};
use crate::vm::{Pending, Vm};

/// How many frames that look native, or how many coroutines, may wait for each other.
pub const DEEPEST_NESTING: u8 = 200;
/// Inlined builtins and coroutines are not counted, so only the interpreter runs near that limit,
/// and on the whole stack.
pub const DEEPEST_COMPILED_NESTING: u8 = DEEPEST_NESTING - 30;
/// How far past the limits a message handler may go.
const SPARE_FRAMES: usize = 5000;
const SPARE_NESTING: u8 = 20;
/// Frames with many varargs reach this before the limit on frames.
const VALUES_PER_FRAME: usize = 64;

/// A call whose function and arguments are on the stack.
#[derive(Clone, Copy)]
pub struct Call {
    pub function: usize,
    pub args: usize,
    pub results: usize,
    pub want: Want,
    /// What the callee's frame gets besides the flags that it inherits.
    pub flags: u8,
}

impl Call {
    /// A call whose results replace its function.
    #[inline(always)]
    pub fn in_place(function: usize, args: usize, want: Want) -> Call {
        Call { function, args, results: function, want, flags: 0 }
    }
}

/// Moves `count` values down the stack.
#[inline(always)]
fn move_down(values: &mut [Value], from: usize, to: usize, count: usize) {
    debug_assert!(to <= from || count == 0);
    (0..count).for_each(|n| values[to + n] = Value::copy_of(&values[from + n]));
}

#[inline(always)]
fn copy(from: &[Value], to: &mut [Value]) {
    to[..from.len()].iter_mut().zip(from).for_each(|(to, from)| *to = Value::copy_of(from));
}

impl Vm {
    #[inline(always)]
    pub fn frame(&self) -> &Frame {
        self.stack.frames.last().expect("a function is running")
    }

    #[inline(always)]
    pub fn frame_mut(&mut self) -> &mut Frame {
        self.stack.frames.last_mut().expect("a function is running")
    }

    /// The closure of the innermost frame, which is a Lua frame.
    #[inline(always)]
    pub fn closure(&self) -> Gc<Closure> {
        self.stack.closure(self.frame()).expect("a Lua function is running")
    }

    /// Makes the stack at least `len` long.
    #[inline(always)]
    pub fn reserve_stack(&mut self, len: usize) -> Result<()> {
        Ok(self.stack.reserve(&self.heap, len)?)
    }

    #[inline(always)]
    fn push(&mut self, frame: Frame) -> Result<()> {
        Ok(self.stack.push(&self.heap, frame)?)
    }

    /// Puts `values` on the stack from `at` on.
    #[inline(always)]
    pub fn place(&mut self, at: usize, values: &[Value]) -> Result<()> {
        self.reserve_stack(at + values.len())?;
        copy(values, &mut self.stack.values[at..]);
        Ok(())
    }

    /// Calls the first of `call` with the others, on the stack from `at` up.
    pub fn call_above(&mut self, at: usize, call: &[Value], want: Want) -> Result<()> {
        self.place(at, call)?;
        self.call(Call::in_place(at, call.len() - 1, want))
    }

    /// Calls a metamethod above the running frame, with its results going to `results`.
    #[inline]
    pub fn call_metamethod(&mut self, values: &[Value], results: usize, want: Want) -> Result<()> {
        let function = self.stack.frame_end();
        self.place(function, values)?;
        let call = Call { function, args: values.len() - 1, results, want, flags: 0 };
        match values[0].as_closure() {
            Some(closure) => self.push_frame(closure.proto, call),
            None => self.call(call),
        }
    }

    /// Starts a call. If the callee needs no frame, also finishes it.
    pub fn call(&mut self, mut call: Call) -> Result<()> {
        let callee = self.resolve_callee(&mut call)?;
        match (callee.as_closure(), callee.as_native()) {
            (Some(closure), _) => self.push_frame(closure.proto, call),
            (_, native) => self.call_native(native.expect("it was resolved"), call),
        }
    }

    /// Follows `__call` until the called value is a function.
    #[inline(always)]
    fn resolve_callee(&mut self, call: &mut Call) -> Result<Value> {
        let callee = self.stack.values[call.function];
        if callee.is_function() { Ok(callee) } else { self.follow_call_events(call) }
    }

    fn follow_call_events(&mut self, call: &mut Call) -> Result<Value> {
        for depth in 0..super::LONGEST_CHAIN * 10 {
            let callee = self.stack.values[call.function];
            if callee.is_function() {
                return Ok(callee);
            }
            let handler = self.metamethod(callee, Event::Call);
            if handler.is_nil() {
                return Err(self.call_error(callee, depth == 0));
            }
            let end = call.function + 1 + call.args;
            self.reserve_stack(end + 1)?;
            self.stack.values.copy_within(call.function..end, call.function + 1);
            self.stack.values[call.function] = handler;
            call.args += 1;
        }
        Err(Error::runtime("'__call' chain too long"))
    }

    /// Replaces the running frame by a call, unless the callee is a native. That is an ordinary
    /// call, and the next instruction returns its results.
    pub fn tail_call(&mut self, function: usize, args: usize) -> Result<()> {
        let mut call = Call::in_place(function, args, Want::ALL);
        let Some(closure) = self.resolve_callee(&mut call)?.as_closure() else {
            return self.call(call);
        };
        let replaced = *self.frame();
        let start = replaced.start();
        self.check_depth(self.stack.frames.len() - 1, start + call.args)?;
        self.ensure_code(closure.proto)?;
        // Nothing may fail once the frame is gone.
        self.reserve_stack(start + 1 + call.args + closure.proto.frame_size as usize)?;
        self.stack.frames.pop();
        move_down(&mut self.stack.values, function, start, 1 + call.args);
        let flags = Frame::TAIL | replaced.flags & Frame::AWAITED;
        let results = replaced.results as usize;
        let call = Call { function: start, args: call.args, results, want: replaced.want, flags };
        self.push_frame(closure.proto, call)
    }

    /// Checks that a frame that ends at `values` may be added to this many `frames`.
    #[inline]
    pub fn check_depth(&mut self, frames: usize, values: usize) -> Result<()> {
        let is_within = |limit: usize| {
            frames < limit && values < limit.saturating_mul(VALUES_PER_FRAME) + 2 * Vm::MOST_VALUES
        };
        if is_within(self.frame_limit) {
            return Ok(());
        } else if self.segments.is_in_use() {
            // A segment's limit is short of the true one.
            self.unwind_soon();
            return Ok(());
        }
        self.overflow("stack overflow", is_within(self.frame_limit + SPARE_FRAMES))
    }

    /// Checks the running frame against the limit on nesting.
    pub fn check_nesting(&mut self) -> Result<()> {
        if self.segments.is_in_use()
            && self.frame().nesting.saturating_add(self.segments.outer_nesting)
                >= DEEPEST_COMPILED_NESTING
        {
            self.unwind_soon();
        }
        match self.frame().nesting.checked_sub(DEEPEST_NESTING) {
            None => Ok(()),
            Some(excess) => self.overflow("C stack overflow", excess < SPARE_NESTING),
        }
    }

    #[cold]
    fn overflow(&mut self, message: &str, is_within_spare: bool) -> Result<()> {
        if self.stack.frames.last().is_none_or(|frame| frame.flags & Frame::HANDLING == 0) {
            Err(Error::runtime(message))
        } else if is_within_spare {
            Ok(())
        } else {
            Err(Fault::Handled(self.word("error in error handling")).into())
        }
    }

    #[inline(always)]
    pub fn new_frame(&self, call: Call) -> Frame {
        let caller = self.stack.frames.last();
        Frame {
            pc: std::ptr::null(),
            base: call.function as u32 + 1,
            results: call.results as u32,
            varargs: call.args as u32,
            want: call.want,
            flags: call.flags | caller.map_or(0, |caller| caller.flags & Frame::INHERITED),
            nesting: caller.map_or(0, |caller| caller.nesting),
        }
    }

    #[inline(always)]
    pub fn push_frame(&mut self, proto: Gc<Proto>, call: Call) -> Result<()> {
        if call.flags & Frame::HANDLING == 0 {
            self.check_depth(self.stack.frames.len(), call.function + call.args)?;
        }
        self.ensure_code(proto)?;
        let params = usize::from(proto.function.params);
        let varargs = if proto.function.is_vararg { call.args.saturating_sub(params) } else { 0 };
        let base = call.function + 1 + varargs;
        self.reserve_stack(base + proto.frame_size as usize)?;
        let values = &mut self.stack.values;
        if varargs > 0 {
            values[call.function..base + params].rotate_left(1 + params);
        } else if call.args < params {
            values[base + call.args..base + params].fill(Value::NIL);
        }
        let (pc, base, varargs) = (proto.code_at(0), base as u32, varargs as u32);
        self.push(Frame { pc, base, varargs, ..self.new_frame(call) })?;
        Ok(())
    }

    #[inline]
    pub fn call_native(&mut self, native: Gc<Native>, call: Call) -> Result<()> {
        let call_values = &self.stack.values[call.function..=call.function + call.args];
        // SAFETY: the slice is the native and its arguments, and nothing here moves the stack.
        let args = unsafe { Args::new(call_values.as_ptr(), call.args) };
        if let Some(body) = native.def().body
            && (body.when)(self, args)
        {
            let closure = self.body_of(native)?;
            self.stack.values[call.function] = closure.into();
            return self.push_frame(closure.proto, call);
        }
        let is_hooked = self.stepping && self.thread.has_hook();
        if native.def().access == Access::Frames || is_hooked {
            // A frame would unwind the compiled callers, which most calls of these do not need.
            if let Some(in_place) =
                native.def().in_place.filter(|_| self.segments.is_in_use() && !is_hooked)
            {
                let count = in_place(self, args);
                return self.finish_in_place(call, count);
            }
            self.push(self.new_frame(call))?;
            return if self.hook_native_call()? { Ok(()) } else { self.run_native_frame() };
        }
        let outcome = (native.def().call)(self, args);
        self.finish_native(call, outcome)
    }

    /// Ends a call on a segment, for which a native has given the `count` that compiled code gets.
    fn finish_in_place(&mut self, call: Call, count: i64) -> Result<()> {
        let pending = match self.unfinished.take().map(|(_, unfinished)| unfinished) {
            None => {
                let outcome = self.outcome_of_count(count);
                return self.finish_native(call, outcome);
            }
            Some(Unfinished::Ended(outcome)) => return self.finish_native(call, outcome),
            Some(Unfinished::Deferred) => Pending::Native,
            Some(Unfinished::Waiting(rest)) => Pending::Rest(rest),
        };
        self.push(self.new_frame(call))?;
        Err(self.unwind_segment(pending))
    }

    /// The body of a native that has one.
    #[inline]
    pub fn body_of(&mut self, native: Gc<Native>) -> Result<Gc<Closure>> {
        if native.body.get().is_none() {
            (self.services.compile_body)(self, native)?;
        }
        Ok(native.body.get().expect("it has been compiled"))
    }

    /// Runs the native whose frame is innermost.
    pub fn run_native_frame(&mut self) -> Result<()> {
        if self.segments.is_in_use() {
            return Err(self.unwind_segment(Pending::Native));
        }
        self.run_in_native_frame(|vm, args| (args.callee().def().call)(vm, args))
    }

    /// Gives a native that compiled code has begun its frame, and runs the `rest` of it.
    pub fn continue_native(
        &mut self,
        call: Call,
        rest: impl FnOnce(&mut Vm) -> Result<Ret>,
    ) -> Result<()> {
        self.push(self.new_frame(call))?;
        self.run_rest_of_native(rest)
    }

    /// The same for a native whose frame is innermost.
    pub fn run_rest_of_native(&mut self, rest: impl FnOnce(&mut Vm) -> Result<Ret>) -> Result<()> {
        self.meter_polls();
        self.run_in_native_frame(|vm, _| rest(vm))
    }

    /// Lets the running native, which has a frame, wait for the Lua function that is the first of
    /// `call`. A native would return at once, and a series of those would recurse in Rust.
    #[inline(always)]
    pub fn call_and_continue(&mut self, call: &[Value]) -> Result<Ret> {
        let (at, closure) = (self.stack.frame_end(), call[0].as_closure());
        self.place(at, call)?;
        let proto = closure.expect("the callee is in Lua").proto;
        self.push_frame(proto, Call::in_place(at, call.len() - 1, Want::CONTINUATION))?;
        Ok(Ret::Switched)
    }

    #[inline(never)]
    fn run_continuation(&mut self, results: Range<usize>) -> Result<()> {
        let native = self.stack.function(self.frame()).as_native();
        let def = native.expect("a native waits").def();
        match def.continuation.expect("it has asked to go on")(self, results) {
            Ok(Ret::Switched) => Ok(()),
            Err(error) if !def.is_helper => Err(error),
            outcome => self.run_in_native_frame(|_, _| outcome),
        }
    }

    /// Pushes the frame that stands for the host during its call of Lua, at `at`. That catches errors,
    /// and then returns false and the error.
    #[inline(always)]
    pub fn push_host_frame(&mut self, at: usize) -> Result<()> {
        self.place(at, &[self.library.roots.host])?;
        let frame =
            self.new_frame(Call { flags: Frame::NO_YIELD, ..Call::in_place(at, 0, Want::HOST) });
        self.push(Frame { nesting: frame.nesting.saturating_add(1), ..frame })
    }

    #[inline(always)]
    fn run_in_native_frame(
        &mut self,
        run: impl FnOnce(&mut Vm, Args) -> Result<Ret>,
    ) -> Result<()> {
        let Frame { base, varargs, results, want, .. } = *self.frame();
        let (function, count) = (base as usize - 1, varargs as usize);
        let call = Call { function, args: count, results: results as usize, want, flags: 0 };
        let call_values = &self.stack.values[function..=function + count];
        // SAFETY: the slice is the native and its arguments, and nothing here moves the stack.
        let args = unsafe { Args::new(call_values.as_ptr(), count) };
        let def = args.callee().def();
        let outcome = run(self, args);
        self.update_stepping();
        match outcome {
            Ok(Ret::Switched) => Ok(()),
            Ok(ret) if self.stepping && self.hook_native_return(ret)? => Ok(()),
            Err(error) if !def.is_helper => Err(error),
            outcome => {
                self.stack.frames.pop();
                self.finish_native(call, outcome)
            }
        }
    }

    /// Ends the call of a native that has no frame.
    #[inline]
    pub fn finish_native(&mut self, call: Call, outcome: Result<Ret>) -> Result<()> {
        let count = match outcome {
            Ok(Ret::None | Ret::Switched) => 0,
            Ok(Ret::One(value)) => {
                self.stack.values[call.function] = value;
                1
            }
            Ok(Ret::Many) => self.place_returns(call.function)?,
            Ok(Ret::Instead) => {
                let args = self.place_returns(call.function)? - 1;
                return self.call(Call { args, ..call });
            }
            Err(error) => return self.fail_native(call, error),
        };
        self.deliver(call.function, count, call.results, call.want)
    }

    #[cold]
    fn fail_native(&mut self, call: Call, mut error: Error) -> Result<()> {
        let Some(def) = self.stack.values[call.function].as_native().map(|native| native.def())
        else {
            return Err(error);
        };
        if error.is_out_of_memory() && def.is_repeatable {
            if self.segments.is_in_use() {
                self.push(self.new_frame(call))?;
                return self.run_native_frame();
            }
            let end = call.function + 1 + call.args;
            self.collect(true, self.stack.frame_end().max(end));
            // SAFETY: the slice is the native and its arguments, and nothing here moves the stack.
            let args =
                unsafe { Args::new(self.stack.values[call.function..end].as_ptr(), call.args) };
            match (def.call)(self, args) {
                Err(again) => error = again,
                outcome => return self.finish_native(call, outcome),
            }
        }
        // The message and the handler need to see the function that failed.
        if !def.is_helper {
            self.push(self.new_frame(call))?;
        }
        Err(error)
    }

    /// Gives a frame to the first of `call`, a native that the running one has called and seen fail.
    #[cold]
    pub fn blame_native(&mut self, call: &[Value], error: Error) -> Error {
        let at = self.stack.frame_end();
        let frame = self.new_frame(Call::in_place(at, call.len() - 1, Want::NONE));
        self.place(at, call).and_then(|()| self.push(frame)).err().unwrap_or(error)
    }

    /// Puts the values in transit on the stack, and counts them.
    #[inline]
    pub fn place_returns(&mut self, at: usize) -> Result<usize> {
        let count = self.returns.len();
        self.reserve_stack(at + count)?;
        copy(&self.returns, &mut self.stack.values[at..]);
        Ok(count)
    }

    /// Ends the innermost frame with the `count` values from `first` on.
    #[inline]
    pub fn return_values(&mut self, first: usize, count: usize) -> Result<()> {
        let frame = self.stack.frames.pop().expect("a function is running");
        self.deliver(first, count, frame.results as usize, frame.want)?;
        if frame.flags & Frame::AWAITED != 0 {
            self.recorded.returned = Some((self.thread.address(), self.stack.frames.len()));
            self.stepping = true;
        }
        Ok(())
    }

    /// Hands a finished call's results to the innermost frame.
    #[inline]
    pub fn deliver(&mut self, first: usize, count: usize, to: usize, want: Want) -> Result<()> {
        let values = &mut self.stack.values;
        let result = if count > 0 { values[first] } else { Value::NIL };
        match want {
            Want::ONE => values[to] = result,
            Want::NONE => {}
            Want::ALL => {
                move_down(values, first, to, count);
                self.stack.top = to + count;
            }
            Want::BRANCH | Want::BRANCH_NOT => {
                self.finish_comparison(result.is_truthy() == (want == Want::BRANCH));
            }
            Want::RETRY => {
                values[to] = result;
                self.repeat_instruction();
            }
            Want::KEEP_TOP => self.stack.top = to,
            Want::HOOK => self.finish_hook(to),
            Want::NATIVE_CALL => return self.run_native_frame(),
            Want::NATIVE_RETURN => return self.return_values(to, self.stack.frame_end() - to),
            Want::CONTINUATION => return self.run_continuation(first..first + count),
            Want::HOST | Want::COMPILED | Want::RESUMER => {
                self.returns.clear();
                for result in &values[first..first + count] {
                    self.returns.push(Value::copy_of(result));
                }
                return match want {
                    Want::RESUMER => self.finish_coroutine(),
                    _ => Err(self.returned.take().unwrap_or_else(|| Halt::Returned.into())),
                };
            }
            Want(wanted) => {
                let (wanted, given) = (wanted as usize, count.min(wanted as usize));
                move_down(values, first, to, given);
                values[to + given..to + wanted].fill(Value::NIL);
            }
        }
        Ok(())
    }

    pub fn repeat_instruction(&mut self) {
        let frame = self.frame_mut();
        frame.pc = frame.pc.wrapping_sub(1);
    }

    /// Jumps if the comparison in progress says so, now that its truth is known.
    fn finish_comparison(&mut self, truth: bool) {
        let proto = self.closure().proto;
        let frame = self.frame_mut();
        if let Instr::Compare { jump_if, target, .. } = proto.instr(proto.pc_of(frame.pc) - 1)
            && truth == jump_if
        {
            frame.pc = proto.code_at(target);
        }
    }
}
