//! Calling Lua from Rust: functions and coroutines.
//!
//! Invariant: however a call ends, it leaves the VM with the frames and the running coroutine that
//! it found.

use std::panic::resume_unwind;

use moonwake_heap::{Gc, Status, Value as Raw, interrupt};
use smallvec::SmallVec;

use super::state::{Handle, Reach};
use super::{
    Bytes, Error, FromLuaMulti, IntoLuaMulti, Limit, Lua, Result, Value, Values, Variadic,
};
use crate::error::{Halt, clip};
use crate::exec::pending_closables;
use crate::jit::Engine;
use crate::vm::Vm;

/// Each call of Lua from a Rust function that Lua called takes native stack.
const DEEPEST_CALLS: u32 = 100;

/// A handle to a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Function(pub(super) Handle);

impl Function {
    /// Calls it. A Rust function may do so too, but a coroutine cannot yield across that call.
    ///
    /// # Panics
    /// If a Rust function that it calls does. The VM stays usable.
    pub fn call<R: FromLuaMulti>(&self, arguments: impl IntoLuaMulti) -> Result<R> {
        self.0.anchors.lua()?.call(|_| self.0.object, arguments)
    }
}

/// A handle to a coroutine.
#[derive(Clone, Debug, PartialEq)]
pub struct Thread(pub(super) Handle);

/// What `coroutine.status` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadStatus {
    /// It has not started, or has yielded.
    Suspended,
    /// It is the one that runs.
    Running,
    /// It waits for a coroutine that it resumed.
    Normal,
    /// It has returned or failed, or a limit ended it.
    Dead,
}

impl Thread {
    /// Runs it until it yields or returns, and gives those values.
    pub fn resume<R: FromLuaMulti>(&self, arguments: impl IntoLuaMulti) -> Result<R> {
        let lua = self.0.anchors.lua()?;
        let was_suspended = self.status()? == ThreadStatus::Suspended;
        let (succeeded, Variadic::<Value>(values)) =
            lua.call_routine("coroutine_resume", (self, arguments))?;
        if succeeded {
            return R::take_from(&mut Values::of(Variadic(values), &lua)?, &lua);
        }
        let error = values.into_iter().next().unwrap_or_default();
        let traceback = was_suspended.then(|| lua.call_routine("debug_traceback", self));
        Err(Error::Runtime { traceback: traceback.transpose()?, message: lua.to_text(error)? })
    }

    /// Whether it can be resumed.
    pub fn status(&self) -> Result<ThreadStatus> {
        let thread = self.0.object.as_thread().expect("it is a handle to a coroutine");
        self.0.anchors.lua()?.with_vm(Reach::Everything, |vm| {
            Ok(match thread.status.get() {
                Status::Fresh | Status::Suspended => ThreadStatus::Suspended,
                Status::Active if thread == vm.thread => ThreadStatus::Running,
                Status::Active => ThreadStatus::Normal,
                Status::Finished | Status::Failed => ThreadStatus::Dead,
            })
        })
    }
}

/// How a call ended, if not by returning.
enum Ending {
    Error(Error),
    /// With the values that were waiting to be closed.
    Exit(i32, Value),
    Panic,
}

/// Describes the error that has ended a call, as the message handler did if it saw that one.
fn describe(vm: &mut Vm, error: Raw) -> Error {
    let failure = vm.field(vm.private, "last_failure").as_table();
    // Clearing a key allocates nothing.
    let _ = vm.private.set_field(&mut vm.heap, "last_failure", Raw::NIL);
    let failure = failure.filter(|failure| failure.get_int(1) == error);
    let mut text = |value| {
        let text = vm.coerce_to_string(value)?;
        // The host's copies have no way to fail.
        let fits = vm.heap.can_spare(4 * text.len());
        Some(Bytes::from(if fits { text.bytes() } else { clip(text.bytes()) }))
    };
    let message = text(failure.map_or(error, |failure| failure.get_int(2)));
    let mention = || format!("(error object is a {} value)", error.type_name()).into();
    let traceback = failure.and_then(|failure| text(failure.get_int(3)));
    Error::Runtime { message: message.unwrap_or_else(mention), traceback }
}

impl Vm {
    /// Ends every call since `thread` had this many `frames`, without running any Lua. Gives the
    /// values that wait to be closed in that coroutine's.
    pub(super) fn abandon_calls(
        &mut self,
        thread: Gc<moonwake_heap::Thread>,
        frames: usize,
    ) -> Vec<Raw> {
        while self.thread != thread {
            self.abandon_coroutine();
        }
        let pending = pending_closables(&self.stack, frames);
        self.unwind(frames);
        pending
    }
}

impl Lua {
    /// A coroutine that will run `function`.
    pub fn create_thread(&self, function: &Function) -> Result<Thread> {
        let (anchors, function) = (&self.0.anchors, self.0.anchors.object(&function.0)?);
        self.with_vm(Reach::Tables, |vm| {
            Ok(Thread(anchors.hold(vm.heap.new_thread(function).into())))
        })
    }

    /// Calls a function of the library's by its private name.
    pub(super) fn call_routine<R: FromLuaMulti>(
        &self,
        name: &str,
        arguments: impl IntoLuaMulti,
    ) -> Result<R> {
        self.call(|vm| vm.field(vm.private, name), arguments)
    }

    fn call<R: FromLuaMulti>(
        &self,
        function: impl FnOnce(&mut Vm) -> Raw,
        arguments: impl IntoLuaMulti,
    ) -> Result<R> {
        let arguments = Values::of(arguments, self)?;
        if self.0.depth.get() == DEEPEST_CALLS {
            return Err(Error::runtime("C stack overflow"));
        } else if arguments.items.len() >= Vm::MOST_VALUES {
            return Err(Error::runtime("stack overflow (too many arguments)"));
        }
        let outcome = self.with_vm(Reach::Everything, |vm| {
            let mut call = SmallVec::<[Raw; 12]>::from_slice(&self.0.call_prefix);
            call.push(function(vm));
            for argument in &arguments.items {
                call.push(self.0.anchors.import(vm, argument)?);
            }
            Ok(self.run(vm, &call))
        });
        match outcome? {
            Ok(mut results) => R::take_from(&mut results, self),
            Err(ending) => Err(self.finish(ending)),
        }
    }

    fn run(&self, vm: &mut Vm, call: &[Raw]) -> Result<Values, Ending> {
        let (state, thread, frames) = (&self.0, vm.thread, vm.stack.frames.len());
        state.depth.update(|depth| depth + 1);
        let halt = Engine::of(vm).call_from_host(call);
        state.depth.update(|depth| depth - 1);
        if halt == Halt::Returned {
            if !vm.returns[0].is_truthy() {
                return Err(Ending::Error(describe(vm, vm.returns[1])));
            }
            let mut values = Values::default();
            for &result in &vm.returns[1..] {
                values.items.push(state.anchors.export(result));
            }
            return Ok(values);
        }
        let pending = vm.abandon_calls(thread, frames);
        Err(match halt {
            Halt::Exit { status, close } => {
                state.exit_closes.set(close);
                match vm.heap.new_list(&pending) {
                    Ok(pending) => Ending::Exit(status, state.anchors.export(pending.into())),
                    Err(_) => Ending::Error(Error::out_of_memory(vm)),
                }
            }
            Halt::Limit(Limit::Stopped) if state.alarm.is_late() => {
                Ending::Error(Error::Limit(Limit::Time))
            }
            Halt::Limit(limit) => {
                if limit == Limit::Stopped && state.depth.get() == 0 {
                    state.alarm.acknowledge();
                }
                // What the abandoned frames held must not count against the next call.
                vm.heap.request(interrupt::COLLECT);
                Ending::Error(Error::Limit(limit))
            }
            Halt::Panic => Ending::Panic,
            Halt::Returned => unreachable!("a protected call has results"),
        })
    }

    #[cold]
    fn finish(&self, ending: Ending) -> Error {
        let (status, pending) = match ending {
            Ending::Error(error) => return error,
            Ending::Panic => resume_unwind(self.0.panic.take().expect("the function left it")),
            Ending::Exit(status, pending) => (status, pending),
        };
        let mut outcome = Ok(());
        if self.0.exit_closes.get() {
            outcome = self.call_routine("close_all", pending);
            if self.0.depth.get() == 0 && matches!(outcome, Ok(()) | Err(Error::Runtime { .. })) {
                outcome = self.close();
            }
        }
        outcome
            .and(self.with_all(Vm::flush_files))
            .err()
            .filter(|error| !matches!(error, Error::Runtime { .. }))
            .unwrap_or(Error::Exit(status))
    }
}
