//! C functions as natives: starting one on a fiber, and serving what it asks for.
//!
//! Invariant: a C function that has started and not ended is running, or is in its state's list of
//! those that wait, or is in the one call that compiled code has left unfinished.

use std::ffi::c_int;

use moonwake_heap::{Frame, OutOfMemory, Value};
use moonwake_vm::foreign::{
    Access, Args, Error, Fault, NativeDef, Result, Ret, Unfinished, Vm, call_and_continue,
};

use crate::abi::status;
use crate::control::{DEEPEST_CALLS, SPARE_CALLS, keep};
use crate::fiber::Fiber;
use crate::state::{CFunction, Request, Sequel, State, Waiting, Window};

pub static C_FUNCTION: NativeDef = NativeDef {
    in_place: Some(call_in_place),
    continuation: Some(go_on),
    is_foreign: true,
    ..NativeDef::new("c.function", Access::Frames, call)
};

/// One that is no level of the stack, such as the function that calls a hook.
pub static HIDDEN_C_FUNCTION: NativeDef =
    NativeDef { is_helper: true, in_place: None, ..C_FUNCTION };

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

/// A C function that has started.
struct Activation {
    state: &'static State,
    window: Window,
    fiber: Box<Fiber<State>>,
}

impl Activation {
    #[inline(always)]
    fn new(vm: &mut Vm, args: Args) -> Result<Activation> {
        let state = State::of(vm, vm.thread)?;
        let (stack, outer_base) = (&state.stack, state.stack.base());
        let window = Window { start: stack.top(), outer_base };
        if !stack.try_enter(args.from(0)) {
            state.shared.lend(vm);
            state.make_room(1 + args.len())?;
            stack.try_enter(args.from(0));
        }
        vm.heap.barrier(state.thread);
        let address = args.callee().upvalues()[0].get().bits() as usize;
        // SAFETY: these natives are made from a `CFunction`, and nothing can set that upvalue.
        state.job.set(unsafe { std::mem::transmute::<usize, CFunction>(address) });
        Activation::on_new_fiber(state, window)
    }

    #[inline(always)]
    fn on_new_fiber(state: &'static State, window: Window) -> Result<Activation> {
        let Some(fiber) = state.shared.fibers.take() else {
            state.abandon(window);
            return Err(OutOfMemory.into());
        };
        Ok(Activation { state, window, fiber })
    }

    /// Runs the C code, and gives the number of its results unless it asks for something.
    #[inline(always)]
    fn resume(&mut self, vm: &mut Vm) -> Option<usize> {
        self.state.shared.lend(vm);
        // SAFETY: a state outlives the frames of its coroutine, and their fibers.
        let count = unsafe { self.fiber.resume(self.state) };
        self.state.shared.running.set(None);
        count
    }

    #[inline(always)]
    fn finish(self, vm: &mut Vm, count: usize) -> Result<Ret> {
        let Activation { state, window, fiber } = self;
        state.shared.fibers.release(fiber);
        let outcome = match count {
            0 => Ok(Ret::None),
            1 => Ret::one(state.stack.get(-1)),
            _ => state.stack.last(count, |results| vm.return_all(results.iter().copied())),
        };
        state.stack.set_window(window.outer_base, window.start);
        outcome
    }

    fn fail(self, error: Error) -> Result<Ret> {
        self.state.shared.fibers.give_up(self.fiber);
        self.state.abandon(self.window);
        Err(error)
    }

    /// Runs it, in its frame, until it ends or waits for a call.
    #[inline(always)]
    fn run(mut self, vm: &mut Vm) -> Result<Ret> {
        match self.resume(vm) {
            Some(count) => self.finish(vm, count),
            None => self.serve(vm),
        }
    }

    #[inline(never)]
    fn serve(self, vm: &mut Vm) -> Result<Ret> {
        match self.state.shared.request.take() {
            Request::Frames => self.run(vm),
            Request::Raise(error) => self.fail(error),
            Request::Call { count, sequel, keeps_fiber } => {
                self.wait(vm, count, sequel, keeps_fiber)
            }
        }
    }

    fn check_depth(&self, vm: &mut Vm) -> Result<()> {
        match self.state.shared.fibers.busy().checked_sub(DEEPEST_CALLS) {
            None => Ok(()),
            Some(_) if vm.frame().flags & Frame::HANDLING == 0 => {
                Err(Error::runtime("C stack overflow"))
            }
            Some(..SPARE_CALLS) => Ok(()),
            Some(_) => Err(Fault::Handled(vm.word("error in error handling")).into()),
        }
    }

    /// Starts the call that its last `count` values are.
    fn wait(self, vm: &mut Vm, count: usize, sequel: Sequel, keeps_fiber: bool) -> Result<Ret> {
        if let Err(overflow) = self.check_depth(vm) {
            return self.fail(overflow);
        }
        let (frame, flags) = (vm.stack.frames.len() - 1, vm.frame().flags);
        if sequel.continuation.is_none() {
            vm.frame_mut().flags |= Frame::NO_YIELD;
        }
        if let Err(error) = self.state.stack.last(count, |call| call_and_continue(vm, call)) {
            return self.fail(error);
        }
        let Activation { state, window, fiber } = self;
        state.stack.drop(count);
        let (base, top) = (state.stack.base(), state.stack.top());
        // Other C code may use this state meanwhile, and must find it empty.
        state.stack.set_window(top, top);
        let mut waiting = Waiting { frame, flags, window, base, top, sequel, fiber: None };
        match keeps_fiber {
            true => waiting.fiber = Some(fiber),
            false => state.shared.fibers.give_up(fiber),
        }
        state.waiting.borrow_mut().push(waiting);
        Ok(Ret::Switched)
    }
}

fn call(vm: &mut Vm, args: Args) -> Result<Ret> {
    Activation::new(vm, args)?.run(vm)
}

fn call_in_place(vm: &mut Vm, args: Args) -> i64 {
    let mut activation = match Activation::new(vm, args) {
        Ok(activation) => activation,
        Err(error) => return vm.leave_unfinished(Unfinished::Ended(Err(error))),
    };
    let shared = &activation.state.shared;
    shared.is_under_compiled_code.set(true);
    let count = activation.resume(vm);
    shared.is_under_compiled_code.set(false);
    match count {
        Some(count) => vm.run_for_compiled_code(|vm| activation.finish(vm, count)),
        None => leave_compiled_code(vm, activation),
    }
}

#[cold]
fn leave_compiled_code(vm: &mut Vm, activation: Activation) -> i64 {
    vm.leave_unfinished(Unfinished::Waiting(Box::new(|vm| activation.serve(vm))))
}

extern "C" fn run_continuation(state: &State) -> c_int {
    let (function, context) = state.continuation.take().expect("`go_on` put it there");
    function(state, state.status.get(), context)
}

/// The call that a C function waits for has returned.
fn go_on(vm: &mut Vm, _: Args) -> Result<Ret> {
    let state = State::of(vm, vm.thread)?;
    let waiting = state.waiting.borrow_mut().pop().expect("its frame waits");
    let Waiting { flags, window, base, top, sequel, mut fiber, .. } = waiting;
    vm.frame_mut().flags = flags;
    state.stack.set_window(base, top);
    state.shared.lend(vm);
    let outcome = state.receive(sequel);
    // Where a call could have yielded, its error goes to the continuation too.
    let is_continued =
        |ending| ending != status::OK && sequel.continuation.is_some() && state.is_yieldable();
    if let Some(fiber) =
        fiber.take_if(|_| outcome.as_ref().map_or(true, |&ending| is_continued(ending)))
    {
        state.shared.fibers.give_up(fiber);
    }
    let ending = outcome.inspect_err(|_| state.abandon(window))?;
    if let Some(fiber) = fiber {
        state.status.set(ending);
        return Activation { state, window, fiber }.run(vm);
    }
    state.status.set(if ending == status::OK { status::YIELD } else { ending });
    state.continuation.set(sequel.continuation);
    state.job.set(run_continuation);
    Activation::on_new_fiber(state, window)?.run(vm)
}
