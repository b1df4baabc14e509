//! The embedding API.
//!
//! Invariant: no reference to the heap crosses it except inside a handle, which roots its object.

mod app_data;
mod callback;
mod chunk;
pub mod command;
mod convert;
mod direct;
mod error;
mod external;
#[doc(hidden)]
pub mod foreign;
mod function;
mod interrupt;
mod side_stack;
mod state;
mod string;
mod table;
mod userdata;
mod value;
mod yielding;

use std::rc::Rc;
use std::time::Duration;

pub use self::chunk::Chunk;
pub use self::convert::{FromLua, FromLuaMulti, IntoLua, IntoLuaMulti, Values, Variadic};
pub use self::error::{Error, Result};
pub use self::external::ExternalError;
pub use self::function::{Function, Thread, ThreadStatus};
pub use self::interrupt::Interrupter;
use self::state::{Reach, State};
pub use self::string::{Borrowed, LuaString};
pub use self::table::Table;
pub use self::userdata::{AnyUserData, Methods, UserData};
pub use self::value::{Bytes, Value};
pub use self::yielding::Step;
pub use crate::error::Limit;
use crate::jit::Engine;
pub use crate::jit::{Dumps, JitMode, JitOptions, Stats};
use crate::vm::{LibraryOptions, Vm};

/// How to make a [`Lua`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// How it compiles.
    pub jit: JitOptions,
    /// `LUA_PATH` and `LUA_CPATH` have no effect.
    pub ignores_environment: bool,
    /// Programs get no files, processes, environment, debug library or binary chunks.
    pub sandbox: bool,
}

/// A Lua 5.4 VM with its standard library.
///
/// It stays on the thread that made it, and any number of threads can each have their own. Dropping
/// it frees its heap and its code and closes its files, but only [`Lua::close`] runs finalizers.
pub struct Lua(Rc<State>);

impl Default for Lua {
    fn default() -> Lua {
        Lua::new()
    }
}

impl Lua {
    /// A VM with the JIT on, the whole library, and no limits.
    pub fn new() -> Lua {
        Lua::with_options(Options::default())
    }

    /// A VM with no limits yet.
    pub fn with_options(options: Options) -> Lua {
        let Options { ignores_environment, sandbox: is_sandboxed, .. } = options;
        let library = LibraryOptions { ignores_environment, is_sandboxed };
        Lua(State::new(Engine::new(options.jit, library)))
    }

    fn with_all<T>(&self, action: impl FnOnce(&mut Vm) -> T) -> Result<T> {
        self.with_vm(Reach::Everything, |vm| Ok(action(vm)))
    }

    /// The table of global variables.
    pub fn globals(&self) -> Table {
        Table(self.0.anchors.hold(self.0.globals))
    }

    /// What Lua's `tostring` gives for a value.
    pub fn to_text(&self, value: impl IntoLua) -> Result<Bytes> {
        self.call_routine("text_of", (value,))
    }

    /// Turns warnings on or off, as `warn("@on")` and `warn("@off")` do.
    pub fn show_warnings(&self, on: bool) -> Result<()> {
        self.with_all(|vm| vm.library.shows_warnings = on)
    }

    /// Gives programs this much fuel from now on, or with `None` stops counting.
    ///
    /// A Lua function burns one unit when it starts and one for each iteration of a loop, and the
    /// library burns more for large jobs. Running out is [`Limit::Fuel`], at the same point whether
    /// or not the JIT is on. Switching between some and none discards all compiled code.
    pub fn set_fuel(&self, fuel: Option<u64>) -> Result<()> {
        self.with_all(|vm| vm.set_fuel(fuel))
    }

    /// The fuel that is left, if it is being counted.
    pub fn fuel(&self) -> Result<Option<u64>> {
        self.with_vm(Reach::Tables, |vm| Ok(vm.fuel.left()))
    }

    /// Sets a deadline this long from now, or removes it. Once that has passed, all Lua code fails
    /// with [`Limit::Time`] until this is called again.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> Result<()> {
        self.0.alarm.set(timeout)
    }

    /// Caps what [`Lua::memory_in_use`] counts, or removes the cap. A program that needs more fails
    /// with [`Limit::Memory`].
    pub fn set_memory_limit(&self, bytes: Option<usize>) -> Result<()> {
        self.with_all(|vm| vm.heap.set_limit(bytes))
    }

    /// The bytes that the VM holds for its programs: objects that have not been collected, stacks,
    /// functions, caches, traces and machine code.
    pub fn memory_in_use(&self) -> Result<usize> {
        self.with_vm(Reach::Tables, |vm| Ok(vm.heap.bytes_in_use()))
    }

    /// Does a full collection, and runs the finalizers that become due.
    pub fn collect(&self) -> Result<()> {
        self.with_all(|vm| vm.collect(true, vm.stack.frame_end()))?;
        self.call_routine("run_finalizers", ())
    }

    /// A handle with which another thread, or a signal handler, stops this VM's code.
    pub fn interrupter(&self) -> Interrupter {
        self.0.alarm.interrupter.clone()
    }

    /// What the JIT has done so far.
    pub fn stats(&self) -> Result<Stats> {
        self.with_vm(Reach::Tables, |vm| Ok(Engine::of(vm).jit.stats()))
    }

    /// Runs the finalizers of all objects, as at the end of a program, and flushes its files.
    /// The limits hold meanwhile.
    pub fn close(&self) -> Result<()> {
        // A finalizer may close the VM again, but not to finalize the objects that it has made.
        if !self.0.is_closing.get() {
            self.with_all(|vm| vm.heap.finalize_all())?;
        }
        let was_closing = self.0.is_closing.replace(true);
        let outcome: Result<()> = self.call_routine("run_finalizers", ());
        self.0.is_closing.set(was_closing);
        outcome.and(self.with_all(Vm::flush_files))
    }
}
