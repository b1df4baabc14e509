//! C functions as natives: starting one on a fiber, and serving what it asks for.
//!
//! Invariant: a C function that has started and not ended is running, or is in its state's list of
//! those that wait, or is in the one call that compiled code has left unfinished.

use std::ffi::c_int;
use std::ops::{ControlFlow, Range};

use moonwake_heap::{Frame, OutOfMemory, Value};
use moonwake_vm::foreign::{
    Access, Args, Context, Defined, Error, Fault, NativeDef, Result, Ret, Shortcut, Slot,
    Unfinished, Vm, call_and_continue, enter_native, leave_shortcut, take_shortcut,
};

use crate::abi::status;
use crate::control::{DEEPEST_CALLS, SPARE_CALLS, keep};
use crate::fiber::Fiber;
use crate::stack::{Stack, Window};
use crate::state::{CFunction, Request, Sequel, State, Waiting};

pub static C_FUNCTION: NativeDef = NativeDef {
    in_place: Some(call_in_place),
    entry: Some(enter_from_compiled_code),
    continuation: Some(go_on),
    is_foreign: true,
    ..NativeDef::new("c.function", Access::Frames, call)
};

/// One that is no level of the stack, such as the function that calls a hook.
pub static HIDDEN_C_FUNCTION: NativeDef =
    NativeDef { is_helper: true, in_place: None, entry: None, ..C_FUNCTION };

/// The first upvalue of a native that runs `function`.
pub fn address_value(function: CFunction) -> Value {
    Value::light(function as usize)
}

/// A C function without upvalues. There is one such value for each address, so they compare equal.
pub fn light_function(
    state: &State,
    def: &'static NativeDef,
    function: CFunction,
) -> Result<Value> {
    let address = address_value(function);
    keep(state, address, |vm| vm.new_native(def, &[address]).into())
}

/// Gives a C function its window, and gives the window to go back to.
#[inline(always)]
fn enter(vm: &mut Vm, args: Args) -> Result<(&'static State, Window)> {
    let state = State::of(vm, vm.thread)?;
    let outer = match state.stack.try_enter(args.all()) {
        Some(outer) => outer,
        None => grow_and_enter(vm, state, args)?,
    };
    vm.heap.barrier(vm.thread);
    // SAFETY: these natives are made from a `CFunction`, and nothing can set that upvalue.
    state.job.set(unsafe {
        let native = args.all().get_unchecked(0).as_native().unwrap_unchecked();
        let address = native.upvalues().as_ptr().read().get().bits() as usize;
        std::mem::transmute::<usize, CFunction>(address)
    });
    Ok((state, outer))
}

#[cold]
fn grow_and_enter(vm: &mut Vm, state: &State, args: Args) -> Result<Window> {
    state.shared.lend(vm);
    state.make_room(args.all().len())?;
    Ok(state.stack.try_enter(args.all()).expect("there is room"))
}

/// Ends a C function with its last `count` values, and hands those to `deliver`.
#[inline(always)]
fn leave<T>(
    vm: &mut Vm,
    (stack, outer): (&Stack, Window),
    count: usize,
    deliver: impl Fn(&mut Vm, Result<Ret>) -> T,
) -> T {
    if count == 0 {
        stack.leave(outer);
        deliver(vm, Ok(Ret::None))
    } else if count == 1 {
        let result = stack.get(-1);
        stack.leave(outer);
        deliver(vm, Ret::one(result))
    } else {
        let outcome = stack.last(count, |results| return_many(vm, results));
        stack.leave(outer);
        deliver(vm, outcome)
    }
}

#[inline(never)]
fn return_many(vm: &mut Vm, results: &[Value]) -> Result<Ret> {
    vm.return_all(results.iter().map(Value::copy_of))
}

/// A C function that has a frame and a fiber.
struct Activation {
    state: &'static State,
    /// The window to go back to when it ends.
    outer: Window,
    fiber: Box<Fiber<State>>,
}

/// What becomes of a C function's request: it goes on, or its native ends for now.
type Served = ControlFlow<Result<Ret>, Activation>;

impl Activation {
    #[inline(always)]
    fn new(state: &'static State, outer: Window) -> Result<Activation> {
        let Some(fiber) = state.shared.fibers.take() else {
            state.abandon(outer);
            return Err(OutOfMemory.into());
        };
        Ok(Activation { state, outer, fiber })
    }

    /// Runs it until it ends or waits for a call. It may have made a request already.
    fn run(mut self, vm: &mut Vm, mut has_asked: bool) -> Result<Ret> {
        let state = self.state;
        loop {
            if !std::mem::take(&mut has_asked) {
                state.shared.lend(vm);
                // SAFETY: a state outlives the frames of its coroutine, and their fibers.
                let count = unsafe { self.fiber.resume(state) };
                state.shared.running.set(None);
                if let Some(count) = count {
                    state.shared.fibers.release(self.fiber);
                    return leave(vm, (&state.stack, self.outer), count, |_, outcome| outcome);
                }
            }
            self = match state.shared.request.take() {
                Request::Frames => self,
                Request::Raise(error) => return self.fail(error),
                Request::RaiseFor { count, error } => {
                    return self.fail(state.stack.last(count, |call| vm.blame_native(call, error)));
                }
                Request::Call { count, sequel, keeps_fiber } => {
                    match self.call(vm, count, sequel, keeps_fiber) {
                        ControlFlow::Continue(this) => this,
                        ControlFlow::Break(outcome) => return outcome,
                    }
                }
            };
        }
    }

    #[cold]
    fn fail(self, error: Error) -> Result<Ret> {
        self.state.shared.fibers.give_up(self.fiber);
        self.state.abandon(self.outer);
        Err(error)
    }

    /// Starts the call that its last `count` values are, and ends that too if it has a shortcut.
    #[inline(always)]
    fn call(self, vm: &mut Vm, count: usize, sequel: Sequel, keeps_fiber: bool) -> Served {
        let Activation { state, outer, .. } = self;
        let shared = &*state.shared;
        if shared.fibers.busy() >= DEEPEST_CALLS
            && let Err(overflow) = check_spare_depth(vm, shared.fibers.busy())
        {
            return ControlFlow::Break(self.fail(overflow));
        }
        let (frame, flags) = (vm.stack.frames.len() - 1, vm.frame().flags);
        // The VM ends a hidden function's frame when that fails, so it must then be innermost.
        let is_visible =
            vm.stack.function(vm.frame()).as_native().is_some_and(|own| !own.def().is_helper);
        if sequel.continuation.is_none() {
            vm.frame_mut().flags |= Frame::NO_YIELD;
        }
        let started = state.stack.last(
            count,
            #[inline(always)]
            |call| call_and_continue(vm, call),
        );
        if let Err(error) = started {
            return ControlFlow::Break(self.fail(error));
        }
        state.stack.drop(count);
        // Other C code may use this state meanwhile, and must not take these values for the callee's.
        let own = if sequel.shows_values { state.stack.window() } else { state.stack.hide() };
        let may_hurry = keeps_fiber && is_visible && !shared.is_leaving_shortcut.get();
        let shortcut = if may_hurry { take_shortcut(vm) } else { Shortcut::Untaken };
        if let Shortcut::Returned(count) = shortcut {
            vm.frame_mut().flags = flags;
            state.stack.restore(own);
            shared.lend(vm);
            return match state.receive(|vm| vm.compiled_results(count), sequel) {
                Ok(ending) => {
                    state.status.set(ending);
                    ControlFlow::Continue(self)
                }
                Err(error) => ControlFlow::Break(self.fail(error)),
            };
        }
        let mut fiber = Some(self.fiber);
        fiber.take_if(|_| !keeps_fiber).into_iter().for_each(|fiber| shared.fibers.give_up(fiber));
        state.waiting.borrow_mut().push(Waiting { frame, flags, outer, own, sequel, fiber });
        let mut outcome = Ok(());
        if shortcut == Shortcut::Left {
            shared.is_leaving_shortcut.set(true);
            outcome = leave_shortcut(vm);
            shared.is_leaving_shortcut.set(false);
        }
        ControlFlow::Break(outcome.and(Ok(Ret::Switched)))
    }
}

#[cold]
fn check_spare_depth(vm: &mut Vm, depth: usize) -> Result<()> {
    if vm.frame().flags & Frame::HANDLING == 0 {
        Err(Error::runtime("C stack overflow"))
    } else if depth < DEEPEST_CALLS + SPARE_CALLS {
        Ok(())
    } else {
        Err(Fault::Handled(vm.word("error in error handling")).into())
    }
}

fn call(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (state, outer) = enter(vm, args)?;
    Activation::new(state, outer)?.run(vm, false)
}

/// # Safety
/// Only compiled code may call this.
#[expect(clippy::redundant_closure, reason = "a function passed by name is not inlined")]
unsafe extern "C" fn enter_from_compiled_code(
    context: *mut Context,
    slots: *const Slot,
    count: usize,
) -> Slot {
    // SAFETY: the caller's promise.
    unsafe {
        enter_native(
            (context, slots, count),
            #[inline(always)]
            |vm, args| call_in_place(vm, args),
        )
    }
}

#[inline(always)]
fn call_in_place(vm: &mut Vm, args: Args) -> i64 {
    let (state, outer) = match enter(vm, args) {
        Ok(entered) => entered,
        Err(error) => return vm.leave_unfinished(Unfinished::Ended(Err(error))),
    };
    let shared = &*state.shared;
    shared.lend(vm);
    shared.is_under_compiled_code.set(true);
    // SAFETY: a state outlives its fibers. Under compiled code, whatever may run another C function
    // asks for frames first.
    let outcome = unsafe { shared.fibers.start_in_place(state) };
    shared.running.set(None);
    shared.is_under_compiled_code.set(false);
    let Some(Some(count)) = outcome else {
        return leave_compiled_code(vm, state, outer, outcome.is_some());
    };
    leave(
        vm,
        (&state.stack, outer),
        count,
        #[inline(always)]
        |vm, outcome| vm.run_for_compiled_code(|_| outcome),
    )
}

#[cold]
fn leave_compiled_code(vm: &mut Vm, state: &'static State, outer: Window, has_asked: bool) -> i64 {
    vm.leave_unfinished(match Activation::new(state, outer) {
        Ok(activation) => Unfinished::Waiting(Box::new(move |vm| activation.run(vm, has_asked))),
        Err(error) => Unfinished::Ended(Err(error)),
    })
}

/// The call that a C function waits for has returned.
fn go_on(vm: &mut Vm, results: Range<usize>) -> Result<Ret> {
    let state = State::of(vm, vm.thread)?;
    let waiting = state.waiting.borrow_mut().pop().expect("its frame waits");
    let Waiting { flags, outer, own, sequel, fiber, .. } = waiting;
    vm.frame_mut().flags = flags;
    state.stack.restore(own);
    state.shared.lend(vm);
    match (state.receive(|vm| &vm.stack.values[results.clone()], sequel), fiber) {
        (Ok(status::OK), Some(fiber)) => {
            state.status.set(status::OK);
            Activation { state, outer, fiber }.run(vm, false)
        }
        (ending, fiber) => go_on_unusually(vm, state, outer, ending, sequel, fiber),
    }
}

/// The call has failed, or the coroutine has yielded during it.
#[inline(never)]
fn go_on_unusually(
    vm: &mut Vm,
    state: &'static State,
    outer: Window,
    ending: Result<c_int>,
    sequel: Sequel,
    mut fiber: Option<Box<Fiber<State>>>,
) -> Result<Ret> {
    extern "C" fn run_continuation(state: &State) -> c_int {
        let (function, context) = state.continuation.take().expect("the call had one");
        function(state, state.status.get(), context)
    }
    // Where a call could have yielded, its error goes to the continuation too.
    let is_over =
        |_: &mut _| ending.is_err() || sequel.continuation.is_some() && state.is_yieldable();
    fiber.take_if(is_over).into_iter().for_each(|fiber| state.shared.fibers.give_up(fiber));
    let ending = ending.inspect_err(|_| state.abandon(outer))?;
    state.status.set(if ending == status::OK { status::YIELD } else { ending });
    if let Some(fiber) = fiber {
        return Activation { state, outer, fiber }.run(vm, false);
    }
    state.continuation.set(sequel.continuation);
    state.job.set(run_continuation);
    Activation::new(state, outer)?.run(vm, false)
}
