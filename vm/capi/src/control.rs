//! Calls, errors, yields and collections, from the side of the C code that asks for them.
//!
//! The running C function asks its caller, by suspending its fiber. Other C code has no caller to
//! ask: it uses a coroutine that is not running, or a VM of its own. Its calls start an interpreter.
//!
//! Invariant: any method here may collect garbage or never return. So its caller keeps each object
//! that it needs on a stack, and holds nothing that has a destructor.

use std::ffi::c_int;
use std::io::Write;

use moonwake_heap::{Event, Frame, Gc, Resumer, Stack, Value, interrupt};
use moonwake_vm::foreign::{
    Access, Args, Defined, Error, Fault, Halt, NativeDef, Result, Ret, Vm, call_on,
};

use crate::abi::{ALL_RESULTS, status};
use crate::fiber::{Job, Suspender};
use crate::stack::sink_last;
use crate::state::{Continuation, Request, Sequel, State};

/// How many C functions may wait for each other, and how many more may handle the error for that.
pub const DEEPEST_CALLS: usize = 200;
pub const SPARE_CALLS: usize = 20;

/// The requests that C code serves after it has allocated.
const URGENT: u8 =
    interrupt::COLLECT | interrupt::FINALIZE | interrupt::OUT_OF_MEMORY | interrupt::HALT;

static YIELD: NativeDef = NativeDef::helper("c.yield", Access::Frames, |vm, args| {
    vm.return_all(args.from(1))?;
    vm.yield_to_resumer()
});

unsafe extern "C" {
    safe fn moonwake_set_errno(number: c_int);
}

/// Modules read `errno` after they have pushed a message, and expect it to be their own.
fn keeping_errno(action: impl FnOnce()) {
    let number = errno();
    action();
    moonwake_set_errno(number);
}

pub fn errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

impl Job for State {
    #[inline(always)]
    fn run(&self, suspender: Suspender<State>) -> c_int {
        self.shared.running.set(Some(suspender));
        let count = self.job.get()(self).max(0);
        if self.last_closable.get() != 0 {
            close_and_return(self, 0, count as isize)
        } else {
            count
        }
    }
}

/// Ends a C function whose last `count` values are its results. A `__close` may yield here.
extern "C" fn close_and_return(state: &State, _: c_int, count: isize) -> c_int {
    state.close_slots(state.stack.base(), Some((close_and_return, count)));
    count as c_int
}

/// The status of a call that has raised `error`.
pub fn status_of(vm: &Vm, error: Value) -> c_int {
    match error.as_str() {
        Some(message) if message == vm.memory_message => status::MEMORY,
        Some(message) if message.holds(b"error in error handling") => status::HANDLER,
        _ => status::RUNTIME,
    }
}

/// Values.
impl State {
    #[inline(always)]
    pub fn push(&self, value: impl Into<Value>) {
        let value = value.into();
        if self.stack.try_push(value) { self.note_store(value) } else { self.grow_and_push(value) }
    }

    #[cold]
    #[inline(never)]
    fn grow_and_push(&self, value: Value) {
        self.or_raise(self.make_room(1));
        self.push(value);
    }

    #[inline(always)]
    pub fn pop(&self) -> Value {
        let value = self.stack.get(-1).unwrap_or(Value::NIL);
        self.stack.drop(1);
        value
    }

    /// Puts `value` below the last `count` values.
    pub fn insert(&self, count: usize, value: Value) {
        self.push(value);
        self.stack.last(count + 1, sink_last);
    }

    /// Replaces the last `count` values by `value`.
    #[inline(always)]
    pub fn replace(&self, count: usize, value: impl Into<Value>) {
        self.stack.drop(count);
        self.push(value);
    }

    /// Moves the last `count` values to another stack.
    pub fn move_to(&self, other: &State, count: usize) {
        if !std::ptr::eq(self, other) {
            (1..=count as c_int).rev().for_each(|depth| other.push(self.get(-depth)));
            self.stack.drop(count);
        }
    }

    /// Runs `action`, and if that lacks memory, collects and runs it once more.
    #[inline(always)]
    pub fn allocating<T, E: Into<Error>>(
        &self,
        mut action: impl FnMut(&mut Vm) -> std::result::Result<T, E>,
    ) -> T {
        match action(self.vm()) {
            Ok(result) => result,
            Err(error) => {
                self.recover(error.into());
                self.or_raise(action(self.vm()))
            }
        }
    }

    #[cold]
    fn recover(&self, error: Error) {
        if !error.is_out_of_memory() {
            self.raise(error);
        }
        drop(error);
        self.need_frames();
        let vm = self.vm();
        vm.collect(true, vm.stack.frame_end());
    }

    /// Pushes a string of bytes that a collection leaves in place.
    #[inline(always)]
    pub fn push_string(&self, bytes: &[u8]) -> Gc<moonwake_heap::Str> {
        let string = self.allocating(|vm| vm.heap.string(bytes));
        self.push(string);
        self.poll();
        string
    }

    /// Pushes a string of bytes that have to be dropped first.
    pub fn push_owned(&self, bytes: Vec<u8>) -> Gc<moonwake_heap::Str> {
        let string = self.vm().heap.string(&bytes);
        drop(bytes);
        let string = self.or_raise(string);
        self.push(string);
        self.poll();
        string
    }

    /// A native that has no upvalues, and lasts as long as the VM.
    pub fn native(&self, def: &'static NativeDef) -> Value {
        let key = Value::light(std::ptr::from_ref(def).addr());
        self.or_raise(keep(self, key, |vm| vm.new_native(def, &[]).into()))
    }

    /// A function of the library's, by its private name.
    pub fn routine(&self, name: &str) -> Value {
        let vm = self.vm();
        vm.field(vm.private, name)
    }

    /// Runs a native of the library's in the caller's frame, and gives its first two results.
    pub fn try_builtin(&self, name: &str, arguments: &[Value]) -> Result<[Value; 2]> {
        let mut call = [self.routine(name); 5];
        call[1..=arguments.len()].copy_from_slice(arguments);
        // SAFETY: the array holds a native and its arguments, and outlives the call.
        let args = unsafe { Args::new(call.as_ptr(), arguments.len()) };
        let vm = self.vm();
        Ok(match (args.callee().def().call)(vm, args)? {
            Ret::One(value) => [value, Value::NIL],
            Ret::Many => [0, 1].map(|n| vm.returns.get(n).copied().into()),
            Ret::None | Ret::Instead | Ret::Switched => [Value::NIL; 2],
        })
    }

    pub fn builtin(&self, name: &str, arguments: &[Value]) -> [Value; 2] {
        self.or_raise(self.try_builtin(name, arguments))
    }

    /// Shows `look` the frames of this state's coroutine.
    pub fn with_frames<T>(&self, look: impl FnOnce(&Stack) -> T) -> T {
        self.need_frames();
        let vm = self.vm();
        if self.thread == vm.thread { look(&vm.stack) } else { look(&self.thread.stack.borrow()) }
    }
}

/// The value that the VM keeps under `key`, which is made the first time.
pub fn keep(state: &State, key: Value, make: impl FnOnce(&mut Vm) -> Value) -> Result<Value> {
    let (vm, kept) = (state.vm(), state.shared.kept);
    let mut value = kept.raw_get(key);
    if value.is_nil() {
        value = make(vm);
        kept.raw_set(&mut vm.heap, key, value)?;
    }
    Ok(value)
}

/// Errors and collections.
impl State {
    /// The state of the running coroutine.
    pub fn running(&self) -> &State {
        let vm = self.vm();
        let state = State::of(vm, vm.thread);
        self.or_raise(state)
    }

    /// Whether it is the state of the C function that is running.
    #[inline(always)]
    fn has_caller(&self) -> bool {
        self.shared.running.get().is_some() && self.thread == self.vm().thread
    }

    #[inline(always)]
    fn ask(&self, request: Request) {
        let suspender = self.shared.running.get().expect("a C function is running");
        std::mem::forget(self.shared.request.replace(request));
        // SAFETY: it is there only while its job runs.
        unsafe { suspender.suspend() };
        self.shared.running.set(Some(suspender));
    }

    /// Makes compiled callers leave, so that the VM's frames and coroutines are what they seem.
    #[inline]
    pub fn need_frames(&self) {
        if self.shared.is_under_compiled_code.get() {
            keeping_errno(|| self.ask(Request::Frames));
        }
    }

    #[cold]
    #[inline(never)]
    pub fn raise(&self, error: Error) -> ! {
        if self.shared.running.get().is_none() {
            self.panic(error);
        }
        self.ask(Request::Raise(error));
        unreachable!("a fiber that has raised an error is given up")
    }

    #[inline(always)]
    pub fn or_raise<T, E: Into<Error>>(&self, outcome: std::result::Result<T, E>) -> T {
        outcome.unwrap_or_else(|error| self.raise(error.into()))
    }

    /// Nobody is there to catch `error`, so the process ends.
    fn panic(&self, Error(fault): Error) -> ! {
        let vm = self.vm();
        if let Fault::Halt(Halt::Exit { status, .. }) = *fault {
            vm.flush_files();
            std::process::exit(status);
        }
        let error = vm.error_value(*fault).unwrap_or(vm.memory_message.into());
        if let Some(panic) = self.shared.panic.get().filter(|_| self.make_room(1).is_ok()) {
            self.push(error);
            panic(self);
        } else {
            let text = error.as_str().map_or("error object is not a string".into(), Gc::to_text);
            writeln!(std::io::stderr(), "PANIC: unprotected error in call to Lua API ({text})")
                .ok();
        }
        std::process::abort()
    }

    /// Follows an allocation: collects and runs finalizers, if that is due.
    #[inline(always)]
    pub fn poll(&self) {
        if (self.vm().heap.requests() | self.shared.stress) & URGENT != 0 {
            self.serve_requests();
        }
    }

    /// The interpreter does that at the entry of any function.
    #[cold]
    #[inline(never)]
    fn serve_requests(&self) {
        self.vm().heap.request(self.shared.stress);
        keeping_errno(|| self.running().call_with(self.shared.poll, &[], 0));
    }
}

/// Calls.
impl State {
    /// Calls the function below the last `args` values, and leaves its results in their place.
    #[inline(always)]
    pub fn call(&self, args: usize, wanted: c_int, continuation: Option<Continuation>) {
        let sequel = Sequel::new(wanted, continuation);
        if self.get(-1 - args as c_int).as_closure().is_some() && self.has_caller() {
            self.ask(Request::Call { count: args + 1, sequel, keeps_fiber: true });
        } else {
            self.call_indirectly(args, sequel);
        }
    }

    /// The same for anything but a Lua function that the running C function calls.
    #[inline(never)]
    pub fn call_indirectly(&self, args: usize, sequel: Sequel) {
        if !self.has_caller() {
            if self.call_apart(args, sequel.wanted, Value::NIL) != status::OK {
                self.raise(Error::value(self.pop()));
            }
        } else if !self.call_plain_native(args, sequel) {
            self.insert(args + 1, self.shared.relay);
            let sequel = sequel.with_verdict();
            self.ask(Request::Call { count: args + 2, sequel, keeps_fiber: true });
        }
    }

    /// Makes the call here and now, if it is of a native that needs no frame. Tells whether it did.
    fn call_plain_native(&self, count: usize, sequel: Sequel) -> bool {
        let Some(native) = self.get(-1 - count as c_int).as_native() else { return false };
        let (def, vm) = (native.def(), self.vm());
        // SAFETY: they are a native and its arguments, and no native uses this stack.
        let args = unsafe { Args::new(self.stack.last(count + 1, |call| call.as_ptr()), count) };
        let needs_frame = def.access == Access::Frames || self.thread.has_hook();
        if needs_frame || def.body.is_some_and(|body| (body.when)(vm, args)) {
            return false;
        }
        match (def.call)(vm, args) {
            Ok(Ret::One(result)) if sequel.wanted == 1 || sequel.wanted == ALL_RESULTS => {
                self.replace(count + 1, result);
                self.poll();
                return true;
            }
            Ok(Ret::One(result)) => drop(vm.return_all([result])),
            Ok(Ret::Many) => {}
            Ok(_) => vm.returns.clear(),
            Err(error) if error.is_out_of_memory() && def.is_repeatable => return false,
            Err(error) => self.ask(Request::RaiseFor { count: count + 1, error }),
        }
        self.stack.drop(count + 1);
        self.or_raise(self.receive(|vm| &vm.returns, sequel));
        self.poll();
        true
    }

    /// Pushes what `function` gives for these arguments.
    pub fn call_with(&self, function: Value, arguments: &[Value], wanted: c_int) {
        self.push(function);
        arguments.iter().for_each(|&argument| self.push(argument));
        self.call(arguments.len(), wanted, None);
    }

    /// Like [`State::call`], but an error takes the place of the results. Gives the status.
    pub fn call_protected(
        &self,
        args: usize,
        wanted: c_int,
        handler: Value,
        continuation: Option<Continuation>,
    ) -> c_int {
        if !self.has_caller() {
            return self.call_apart(args, wanted, handler);
        }
        self.insert(args, handler);
        self.insert(args + 2, self.shared.protect);
        let sequel = Sequel::new(wanted, continuation).with_verdict();
        self.ask(Request::Call { count: args + 3, sequel, keeps_fiber: true });
        self.status.get()
    }

    /// A protected call in an interpreter of its own.
    #[inline(never)]
    fn call_apart(&self, args: usize, wanted: c_int, handler: Value) -> c_int {
        self.need_frames();
        if self.shared.fibers.busy() >= DEEPEST_CALLS {
            self.replace(args + 1, self.vm().word("C stack overflow"));
            return status::RUNTIME;
        }
        self.insert(args, handler);
        self.insert(args + 2, self.routine("c_protect"));
        let call = self.stack.last(args + 3, |values| values.to_vec());
        self.stack.drop(args + 3);
        let running = self.shared.running.take();
        let outcome = call_on(self.vm(), self.thread, &call);
        drop(call);
        self.shared.running.set(running);
        self.stay_fresh();
        self.or_raise(outcome);
        let sequel = Sequel::new(wanted, None).with_verdict();
        self.or_raise(self.receive(|vm| &vm.returns, sequel))
    }

    /// Pushes the results that `find` shows, and gives the status of their call.
    #[inline(always)]
    pub fn receive(&self, find: impl Fn(&Vm) -> &[Value], sequel: Sequel) -> Result<c_int> {
        let has_failed = sequel.has_verdict && !find(self.vm())[0].is_truthy();
        let first = usize::from(sequel.has_verdict);
        let given = find(self.vm()).len() - first;
        let wanted = usize::try_from(sequel.wanted).ok().filter(|_| !has_failed).unwrap_or(given);
        if !self.stack.has_room(wanted) {
            self.make_room(wanted)?;
        }
        self.stack.try_push_all(&find(self.vm())[first..first + wanted.min(given)]);
        (given..wanted).for_each(|_| _ = self.stack.try_push(Value::NIL));
        self.vm().heap.barrier(self.thread);
        Ok(if has_failed { status_of(self.vm(), self.get(-1)) } else { status::OK })
    }

    pub fn is_yieldable(&self) -> bool {
        let is_blocked = |frame: &Frame| frame.flags & Frame::NO_YIELD != 0;
        let is_blocked = self.with_frames(|stack| stack.frames.last().is_some_and(is_blocked));
        let is_closing = self.thread.status.get() == moonwake_heap::Status::Active
            && self.thread.resumed_by.get() == Resumer::Close;
        !self.is_main && !is_blocked && !is_closing
    }

    /// Yields the last `count` values. The values of the resume take their place.
    pub fn yield_values(&self, count: usize, continuation: Continuation) -> ! {
        if !self.has_caller() {
            self.raise(Error::runtime("attempt to yield from outside a coroutine"));
        }
        self.insert(count, self.native(&YIELD));
        self.insert(count + 1, self.shared.relay);
        let sequel = Sequel::new(ALL_RESULTS, Some(continuation)).with_verdict();
        self.ask(Request::Call { count: count + 2, sequel, keeps_fiber: false });
        unreachable!("a fiber that has yielded is given up")
    }
}

/// Slots that are to be closed.
impl State {
    pub fn add_closable(&self, offset: usize) {
        self.closables.borrow_mut().push(offset);
        self.last_closable.set(offset);
        self.publish_closables();
    }

    /// Tells the VM what to close if an error ends the running function.
    fn publish_closables(&self) {
        if self.has_caller() {
            self.need_frames();
            let outcome = {
                let closables = self.closables.borrow();
                let own = closables.iter().filter(|&&offset| offset >= self.stack.base());
                let pending: Vec<_> = own.map(|&offset| self.stack.at_offset(offset)).collect();
                self.vm().set_native_closables(&pending)
            };
            self.or_raise(outcome);
        }
    }

    /// Pushes the call that closes the last slot, if that is at this offset or above.
    pub fn push_closer(&self, first: usize, error: Value) -> bool {
        let offset = self.last_closable.get();
        let is_due = offset != 0 && offset >= first;
        if is_due {
            self.forget_closables(offset);
            self.publish_closables();
            let value = self.stack.at_offset(offset);
            let method = self.vm().metamethod(value, Event::Close);
            [method, value, error].into_iter().for_each(|value| self.push(value));
        }
        is_due
    }

    /// Closes the slots from this offset on, the last first.
    pub fn close_slots(&self, first: usize, continuation: Option<Continuation>) {
        while self.push_closer(first, Value::NIL) {
            self.call(2, 0, continuation);
        }
    }
}
