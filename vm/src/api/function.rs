//! Calling Lua from Rust: functions and coroutines.
//!
//! Invariant: however a call ends, it leaves the VM with the frames and the running coroutine that
//! it found.

use std::panic::resume_unwind;

use moonwake_heap::{Gc, Status, Value as Raw, Want, interrupt};

use super::direct::Live;
use super::external::carried_by;
use super::state::{Handle, Reach};
use super::{
    Bytes, Error, FromLuaMulti, IntoLuaMulti, Limit, Lua, Result, Value, Values, Variadic,
};
use crate::error::{Halt, clip};
use crate::exec::{Call, pending_closables};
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
    #[inline]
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
        if let Some(external) = lua.external_error(&error) {
            return Err(Error::External(external));
        }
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

/// How a call ended, if not by results that convert the short way.
enum Ending {
    Returned(Values),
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
    if let Some(external) = carried_by(error) {
        return Error::External(external);
    }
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

    #[inline(always)]
    fn call<R: FromLuaMulti>(
        &self,
        function: impl FnOnce(&mut Vm) -> Raw,
        arguments: impl IntoLuaMulti,
    ) -> Result<R> {
        match arguments.view_all(&mut |_| true) {
            true => self.call_with_views(function, &arguments),
            false => self.call_with_views(function, &Values::of(arguments, self)?),
        }
    }

    #[inline(always)]
    fn call_with_views<R: FromLuaMulti>(
        &self,
        function: impl FnOnce(&mut Vm) -> Raw,
        arguments: &impl IntoLuaMulti,
    ) -> Result<R> {
        if self.0.depth.get() == DEEPEST_CALLS {
            return Err(Error::runtime("C stack overflow"));
        }
        let (anchors, mut unconverted) = (&self.0.anchors, None);
        let converted = self.with_vm(Reach::Everything, |vm| {
            let function = function(vm);
            let call = self.place_call(vm, function, arguments)?;
            if let Some(ending) = self.run(vm, call) {
                unconverted = Some(ending);
                return Ok(None);
            }
            let mut results = vm.returns.iter().map(Raw::copy_of);
            let mut next = || Live { raw: results.next().unwrap_or(Raw::NIL), anchors };
            let converted = R::from_live_arguments(&mut next);
            if converted.is_none() {
                unconverted = Some(self.export_results(vm));
            }
            Ok(converted)
        })?;
        match (converted, unconverted) {
            (Some(results), _) => Ok(results),
            (_, ending) => {
                R::take_from(&mut self.finish(*ending.expect("the call has ended"))?, self)
            }
        }
    }

    /// Puts a function and its arguments on the stack, above a slot for the host's frame.
    #[inline(always)]
    fn place_call(
        &self,
        vm: &mut Vm,
        function: Raw,
        arguments: &impl IntoLuaMulti,
    ) -> Result<Call> {
        let (mut call, mut failure) =
            (Call::in_place(vm.stack.frame_end() + 1, 0, Want::HOST), None);
        let place =
            |vm: &mut Vm, at, value| vm.place(at, &[value]).map_err(|_| Error::out_of_memory(vm));
        place(vm, call.function, function)?;
        arguments.view_all(&mut |view| {
            call.args += 1;
            let at = call.function + call.args;
            let placed = view.import(vm, &self.0.anchors).and_then(|value| place(vm, at, value));
            placed.map_err(|error| failure = Some(error)).is_ok()
        });
        match failure {
            None if call.args < Vm::MOST_VALUES => Ok(call),
            None => Err(Error::runtime("stack overflow (too many arguments)")),
            Some(error) => Err(error),
        }
    }

    fn export_results(&self, vm: &Vm) -> Box<Ending> {
        let mut values = Values::default();
        values.items.extend(vm.returns.iter().map(|&result| self.0.anchors.export(result)));
        Box::new(Ending::Returned(values))
    }

    /// Makes the call, and leaves its results in transit unless it ends otherwise.
    fn run(&self, vm: &mut Vm, call: Call) -> Option<Box<Ending>> {
        let (state, thread, frames) = (&self.0, vm.thread, vm.stack.frames.len());
        if vm.push_host_frame(call.function - 1).is_err() {
            return Some(Box::new(Ending::Error(Error::out_of_memory(vm))));
        }
        if vm.recorded.is_on {
            Engine::of(vm).stop_recording();
        }
        state.depth.update(|depth| depth + 1);
        let started = vm.call(call);
        let halt = Engine::of(vm).run_for_host(started);
        state.depth.update(|depth| depth - 1);
        // The host's frame has ended only if it has caught an error.
        if halt == Halt::Returned && vm.stack.frames.len() > frames {
            vm.stack.frames.pop();
            return None;
        }
        Some(Box::new(self.clean_up(vm, halt, thread, frames)))
    }

    #[cold]
    fn clean_up(
        &self,
        vm: &mut Vm,
        halt: Halt,
        thread: Gc<moonwake_heap::Thread>,
        frames: usize,
    ) -> Ending {
        let state = &self.0;
        let pending = vm.abandon_calls(thread, frames);
        match halt {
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
            Halt::Returned => Ending::Error(describe(vm, vm.returns[1])),
        }
    }

    fn finish(&self, ending: Ending) -> Result<Values> {
        let (status, pending) = match ending {
            Ending::Returned(results) => return Ok(results),
            Ending::Error(error) => return Err(error),
            Ending::Panic => resume_unwind(self.0.panic.take().expect("the function left it")),
            Ending::Exit(status, pending) => (status, pending),
        };
        let mut outcome = Ok(());
        if self.0.exit_closes.get() {
            outcome = self.call_routine("close_all", pending);
            if self.0.depth.get() == 0 && outcome.as_ref().err().is_none_or(Error::is_raised) {
                outcome = self.close();
            }
        }
        let failure = outcome.and(self.with_all(Vm::flush_files)).err();
        Err(failure.filter(|error| !error.is_raised()).unwrap_or(Error::Exit(status)))
    }
}
