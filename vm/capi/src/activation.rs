//! C functions as natives: starting one on a fiber, and serving what it asks for.
//!
//! Invariant: a C function that has started and not ended is running, or is in its state's list of
//! those that wait, or is in the one call that compiled code has left unfinished.

use std::ffi::c_int;
use std::ops::Range;

use moonwake_heap::{Frame, OutOfMemory, Value};
use moonwake_vm::foreign::{
    Access, Args, Error, Fault, NativeDef, Result, Ret, Unfinished, Vm, call_and_continue,
};

use crate::abi::status;
use crate::control::{DEEPEST_CALLS, SPARE_CALLS, keep};
use crate::fiber::Fiber;
use crate::stack::Window;
use crate::state::{CFunction, Request, Sequel, State, Waiting};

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
    /// The window to go back to when it ends.
    outer: Window,
    fiber: Box<Fiber<State>>,
}

impl Activation {
    #[inline(always)]
    fn new(vm: &mut Vm, args: Args) -> Result<Activation> {
        let state = State::of(vm, vm.thread)?;
        let outer = match state.stack.try_enter(args.all()) {
            Some(outer) => outer,
            None => grow_and_enter(vm, state, args)?,
        };
        vm.heap.barrier(state.thread);
        // SAFETY: these natives are made from a `CFunction`, and nothing can set that upvalue.
        state.job.set(unsafe {
            let native = args.all()[0].as_native().unwrap_unchecked();
            std::mem::transmute::<usize, CFunction>(
                native.upvalues().get_unchecked(0).get().bits() as usize
            )
        });
        Activation::on_new_fiber(state, outer)
    }

    #[inline(always)]
    fn on_new_fiber(state: &'static State, outer: Window) -> Result<Activation> {
        let Some(fiber) = state.shared.fibers.take() else {
            state.abandon(outer);
            return Err(OutOfMemory.into());
        };
        Ok(Activation { state, outer, fiber })
    }

    /// Runs the C code, and gives the number of its results unless it asks for something.
    #[inline(always)]
    fn resume(&mut self, vm: &mut Vm, is_under_compiled_code: bool) -> Option<usize> {
        let shared = &*self.state.shared;
        shared.lend(vm);
        shared.is_under_compiled_code.set(is_under_compiled_code);
        // SAFETY: a state outlives the frames of its coroutine, and their fibers.
        let count = unsafe { self.fiber.resume(self.state) };
        let shared = &*self.state.shared;
        shared.running.set(None);
        shared.is_under_compiled_code.set(false);
        count
    }

    #[inline(always)]
    fn end(self) {
        self.state.shared.fibers.release(self.fiber);
        self.state.stack.restore(self.outer);
    }

    /// Ends it with its last `count` values, and hands those to `deliver`.
    #[inline(always)]
    fn finish<T>(
        self,
        vm: &mut Vm,
        count: usize,
        deliver: impl Fn(&mut Vm, Result<Ret>) -> T,
    ) -> T {
        let stack = &self.state.stack;
        if count == 0 {
            self.end();
            deliver(vm, Ok(Ret::None))
        } else if count == 1 {
            let result = stack.get(-1);
            self.end();
            deliver(vm, Ret::one(result))
        } else {
            let outcome = stack.last(count, |results| return_many(vm, results));
            self.end();
            deliver(vm, outcome)
        }
    }

    #[cold]
    fn fail(self, error: Error) -> Result<Ret> {
        self.state.shared.fibers.give_up(self.fiber);
        self.state.abandon(self.outer);
        Err(error)
    }

    /// Runs it, in its frame, until it ends or waits for a call.
    #[inline(always)]
    fn run(mut self, vm: &mut Vm) -> Result<Ret> {
        match self.resume(vm, false) {
            Some(count) => self.finish(vm, count, |_, outcome| outcome),
            None => self.serve(vm),
        }
    }

    #[inline(always)]
    fn serve(self, vm: &mut Vm) -> Result<Ret> {
        match self.state.shared.request.take() {
            Request::Call { count, sequel, keeps_fiber } => {
                self.wait(vm, count, sequel, keeps_fiber)
            }
            other => self.serve_rare(vm, other),
        }
    }

    #[inline(never)]
    fn serve_rare(self, vm: &mut Vm, request: Request) -> Result<Ret> {
        match request {
            Request::Raise(error) => self.fail(error),
            Request::RaiseFor { count, error } => {
                let error = self.state.stack.last(count, |call| vm.blame_native(call, error));
                self.fail(error)
            }
            Request::Frames | Request::Call { .. } => self.run(vm),
        }
    }

    #[cold]
    fn check_spare_depth(&self, vm: &mut Vm) -> Result<()> {
        if vm.frame().flags & Frame::HANDLING == 0 {
            Err(Error::runtime("C stack overflow"))
        } else if self.state.shared.fibers.busy() < DEEPEST_CALLS + SPARE_CALLS {
            Ok(())
        } else {
            Err(Fault::Handled(vm.word("error in error handling")).into())
        }
    }

    /// Starts the call that its last `count` values are.
    #[inline(always)]
    fn wait(self, vm: &mut Vm, count: usize, sequel: Sequel, keeps_fiber: bool) -> Result<Ret> {
        if self.state.shared.fibers.busy() >= DEEPEST_CALLS
            && let Err(overflow) = self.check_spare_depth(vm)
        {
            return self.fail(overflow);
        }
        let (frame, flags) = (vm.stack.frames.len() - 1, vm.frame().flags);
        if sequel.continuation.is_none() {
            vm.frame_mut().flags |= Frame::NO_YIELD;
        }
        if let Err(error) = self.state.stack.last(count, |call| call_and_continue(vm, call)) {
            return self.fail(error);
        }
        let Activation { state, outer, fiber } = self;
        state.stack.drop(count);
        // Other C code may use this state meanwhile, and must find it empty.
        let own = state.stack.hide();
        let fiber = if keeps_fiber {
            Some(fiber)
        } else {
            state.shared.fibers.give_up(fiber);
            None
        };
        state.waiting.borrow_mut().push(Waiting { frame, flags, outer, own, sequel, fiber });
        Ok(Ret::Switched)
    }
}

#[cold]
fn grow_and_enter(vm: &mut Vm, state: &State, args: Args) -> Result<Window> {
    state.shared.lend(vm);
    state.make_room(args.all().len())?;
    Ok(state.stack.try_enter(args.all()).expect("there is room"))
}

#[inline(never)]
fn return_many(vm: &mut Vm, results: &[Value]) -> Result<Ret> {
    vm.return_all(results.iter().map(Value::copy_of))
}

fn call(vm: &mut Vm, args: Args) -> Result<Ret> {
    Activation::new(vm, args)?.run(vm)
}

fn call_in_place(vm: &mut Vm, args: Args) -> i64 {
    let mut activation = match Activation::new(vm, args) {
        Ok(activation) => activation,
        Err(error) => return vm.leave_unfinished(Unfinished::Ended(Err(error))),
    };
    match activation.resume(vm, true) {
        Some(count) => activation.finish(
            vm,
            count,
            #[inline(always)]
            |vm, outcome| vm.run_for_compiled_code(|_| outcome),
        ),
        None => leave_compiled_code(vm, activation),
    }
}

#[cold]
fn leave_compiled_code(vm: &mut Vm, activation: Activation) -> i64 {
    vm.leave_unfinished(Unfinished::Waiting(Box::new(|vm| activation.serve(vm))))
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
            Activation { state, outer, fiber }.run(vm)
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
        return Activation { state, outer, fiber }.run(vm);
    }
    state.continuation.set(sequel.continuation);
    state.job.set(run_continuation);
    Activation::on_new_fiber(state, outer)?.run(vm)
}
