//! Calling Lua from Rust: functions and coroutines.
//!
//! Invariant: however a call ends, it leaves the VM with the frames and the running coroutine that
//! it found.

use std::panic::resume_unwind;

use moonwake_heap::{Gc, Status, Value as Raw, Want, interrupt};

use super::direct::{Live, View};
use super::external::carried_by;
use super::state::{Handle, Reach};
use super::{
    Bytes, Error, FromLuaMulti, IntoLuaMulti, Limit, Lua, Result, Value, Values, Variadic,
};
use crate::error::{Halt, clip};
use crate::exec::{Call, pending_closables};
use crate::interpreter::Shortcut;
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

#[inline(always)]
fn view_each(values: &impl IntoLuaMulti, mut each: impl FnMut(View) -> bool) {
    values.view_all(&mut each);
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
            let results = match self.run(vm, call) {
                Ok(results) => results,
                Err(ending) => {
                    unconverted = Some(ending);
                    return Ok(None);
                }
            };
            let mut rest = results.iter();
            let mut next = || Live { raw: rest.next().map_or(Raw::NIL, Raw::copy_of), anchors };
            let converted = R::from_live_arguments(&mut next);
            if converted.is_none() {
                unconverted = Some(self.export_results(results));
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
        let mut call = Call::in_place(vm.stack.frame_end() + 1, 0, Want::HOST);
        arguments.view_all(&mut |_| {
            call.args += 1;
            true
        });
        if call.args >= Vm::MOST_VALUES {
            return Err(Error::runtime("stack overflow (too many arguments)"));
        } else if vm.reserve_stack(call.function + 1 + call.args).is_err() {
            return Err(Error::out_of_memory(vm));
        }
        vm.stack.values[call.function] = function;
        let (mut at, mut failure) = (call.function, None);
        view_each(
            arguments,
            #[inline(always)]
            |view| match view.import(vm, &self.0.anchors) {
                Ok(value) => {
                    at += 1;
                    vm.stack.values[at] = value;
                    true
                }
                Err(error) => {
                    failure = Some(Box::new(error));
                    false
                }
            },
        );
        failure.map_or(Ok(call), |error| Err(*error))
    }

    fn export_results(&self, results: &[Raw]) -> Box<Ending> {
        let mut values = Values::default();
        values.items.extend(results.iter().map(|&result| self.0.anchors.export(result)));
        Box::new(Ending::Returned(values))
    }

    /// Makes the call, and gives its results.
    fn run<'a>(&self, vm: &'a mut Vm, call: Call) -> Result<&'a [Raw], Box<Ending>> {
        let (state, thread, frames) = (&self.0, vm.thread, vm.stack.frames.len());
        if vm.push_host_frame(call.function - 1).is_err() {
            return Err(Box::new(Ending::Error(Error::out_of_memory(vm))));
        }
        let engine = Engine::of(vm);
        if engine.recorded.is_on {
            engine.stop_recording();
        }
        state.depth.update(|depth| depth + 1);
        let started = match engine.stack.values[call.function].as_closure() {
            None => engine.call(call),
            Some(closure) => match engine.push_frame(closure.proto, call) {
                Err(error) => Err(error),
                Ok(()) => match engine.take_shortcut(closure.proto) {
                    Shortcut::Untaken => Ok(()),
                    Shortcut::Left => engine.finish_compiled(None, 0),
                    Shortcut::Returned(count) => {
                        state.depth.update(|depth| depth - 1);
                        vm.stack.frames.pop();
                        return Ok(vm.compiled_results(count));
                    }
                },
            },
        };
        let halt = engine.run_for_host(started);
        state.depth.update(|depth| depth - 1);
        // The host's frame has ended only if it has caught an error.
        if halt == Halt::Returned && vm.stack.frames.len() > frames {
            vm.stack.frames.pop();
            return Ok(&vm.returns);
        }
        Err(Box::new(self.clean_up(vm, halt, thread, frames)))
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
