//! The public face of the VM.
//!
//! Invariant: no reference to the heap crosses it, and no Lua code is running between its calls.

use std::fmt;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};
use std::sync::{Arc, RwLock};

use crate::error::Halt;
use crate::heap::interrupt;
pub use crate::jit::{Dumps, JitMode, JitOptions, Stats};
use crate::library::{LibraryState, Stream, flush_all};
use crate::object::{Stack, Status};
use crate::value::Value;
use crate::vm::Vm;

/// How to make a [`Lua`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// How it compiles.
    pub jit: JitOptions,
    /// `LUA_PATH` and `LUA_CPATH` have no effect.
    pub ignores_environment: bool,
}

/// Where a chunk of text, or a dumped function, comes from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Source<'a> {
    /// Bytes in memory.
    Bytes {
        /// The chunk itself.
        code: &'a [u8],
        /// Its name, as `load` takes it.
        name: &'a [u8],
    },
    /// The file at a path. It may start with a byte-order mark and a `#` line.
    File(&'a [u8]),
    /// The rest of the standard input, read like a file.
    Input,
}

/// Why Lua code did not run to its end. Messages may hold any bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The chunk could not be read or compiled, so none of it ran.
    Load(Vec<u8>),
    /// It raised an error. The message ends with a traceback.
    Runtime(Vec<u8>),
    /// It called `os.exit` with this status.
    Exit(i32),
}

impl Error {
    /// Whether more text could cure it.
    pub fn is_incomplete_input(&self) -> bool {
        matches!(self, Error::Load(message) if message.ends_with(b"<eof>"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Load(text) | Error::Runtime(text) => f.write_str(&String::from_utf8_lossy(text)),
            Error::Exit(status) => write!(f, "the program exited with status {status}"),
        }
    }
}

impl std::error::Error for Error {}

/// Stops a VM's running code from another thread or a signal handler.
#[derive(Clone, Debug)]
pub struct Interrupter(Arc<RwLock<AtomicPtr<AtomicU8>>>);

impl Interrupter {
    /// Makes the code raise "interrupted!" at its next call or loop. This never blocks or
    /// allocates, and does nothing once the VM is gone.
    pub fn interrupt(&self) {
        if let Ok(requests) = self.0.try_read()
            // SAFETY: the VM is boxed, and clears the pointer under the lock before it is freed.
            && let Some(requests) = unsafe { requests.load(Ordering::Relaxed).as_ref() }
        {
            requests.fetch_or(interrupt::STOP, Ordering::Relaxed);
        }
    }
}

/// A Lua 5.4 state with the standard library. Dropping it frees its memory and closes its files,
/// but only [`Lua::close`] runs finalizers.
///
/// ```
/// use moonwake_vm::{Error, Lua, Options, Source};
///
/// let mut lua = Lua::new(Options::default());
/// let chunk = |code| Source::Bytes { code, name: b"=example" };
/// lua.run(chunk(b"answer = 6 * ..."), &[b"7"])?;
/// assert_eq!(lua.global_text("answer")?.unwrap(), b"42");
/// assert_eq!(lua.run(chunk(b"os.exit(3)"), &[]), Err(Error::Exit(3)));
/// # Ok::<(), Error>(())
/// ```
pub struct Lua {
    vm: Box<Vm>,
    interrupter: Interrupter,
    is_closing: bool,
}

impl Lua {
    /// A fresh state.
    pub fn new(options: Options) -> Lua {
        let mut library = LibraryState::default();
        library.ignores_environment = options.ignores_environment;
        let vm = Vm::new(options.jit, library);
        let requests = AtomicPtr::new(std::ptr::from_ref(&vm.heap.context.interrupt).cast_mut());
        Lua { vm, interrupter: Interrupter(Arc::new(RwLock::new(requests))), is_closing: false }
    }

    /// Turns warnings on or off, as `warn("@on")` and `warn("@off")` do.
    pub fn show_warnings(&mut self, on: bool) {
        self.vm.library.shows_warnings = on;
    }

    /// Makes the global `arg` a table of `words`, with the one at index `script` under the key 0.
    pub fn set_arguments(&mut self, words: &[&[u8]], script: usize) {
        let vm = &mut *self.vm;
        let table = vm.heap.new_table();
        for (index, word) in (0..).zip(words) {
            let word = vm.string(word);
            table.set_int(&mut vm.heap, index - script as i64, word);
        }
        vm.globals.set_field(&mut vm.heap, "arg", table);
    }

    /// Runs a chunk with strings for its arguments.
    pub fn run(&mut self, source: Source, arguments: &[&[u8]]) -> Result<(), Error> {
        let mut call = vec![self.load(source)?];
        call.extend(arguments.iter().map(|argument| self.vm.string(argument)));
        self.call(&call).map(drop)
    }

    /// Runs a chunk with the items of the global `arg` for its arguments.
    pub fn run_script(&mut self, source: Source) -> Result<(), Error> {
        let mut call = vec![self.load(source)?];
        let arguments = self.vm.field(self.vm.globals, "arg").as_table();
        let arguments = arguments.ok_or_else(|| Error::Load(b"'arg' is not a table".into()))?;
        call.extend((0..arguments.len()).filter_map(|index| arguments.item(index)));
        self.call(&call).map(drop)
    }

    /// Runs a chunk, and passes its results, if it has any, to the global `print`.
    pub fn run_and_print(&mut self, source: Source) -> Result<(), Error> {
        let chunk = self.load(source)?;
        let results = self.call(&[chunk])?;
        if results.is_empty() {
            return Ok(());
        }
        let print = self.vm.field(self.vm.globals, "print");
        self.protect(print, Value::NIL, &results).map(drop).map_err(|error| match error {
            Error::Runtime(text) => {
                Error::Runtime([b"error calling 'print' (", &text[..], b")"].concat())
            }
            other => other,
        })
    }

    /// Sets a global to what `require` gives for `module`.
    pub fn require(&mut self, global: &[u8], module: &[u8]) -> Result<(), Error> {
        let (import, vm) = (self.private("import"), &mut self.vm);
        let call = [import, vm.globals.into(), vm.string(global), vm.string(module)];
        self.call(&call).map(drop)
    }

    /// What `tostring` gives for a global, unless that is nil.
    pub fn global_text(&mut self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let call = [self.private("text_of_global"), self.vm.globals.into(), self.vm.string(name)];
        Ok(self.call(&call)?.first().and_then(|text| Some(text.as_str()?.bytes().to_vec())))
    }

    /// A handle that stops this VM's code.
    pub fn interrupter(&self) -> Interrupter {
        self.interrupter.clone()
    }

    /// What the JIT has done so far.
    pub fn stats(&self) -> Stats {
        self.vm.jit.stats()
    }

    /// Starts gathering a profile, which slows compiled code a little and takes a thread.
    /// Code that has been compiled already is not covered.
    pub fn observe(&mut self, keeps_machine_code: bool) -> std::io::Result<()> {
        self.vm.observe(keeps_machine_code)
    }

    /// Ends what [`Lua::observe`] began, and discards the code that was compiled meanwhile.
    pub fn take_profile(&mut self) -> Option<moonwake_report::Profile> {
        self.vm.take_profile()
    }

    /// From now on, writes a line to `map` for each piece of compiled code, as `perf` reads them.
    pub fn write_perf_map(&mut self, map: std::fs::File) {
        self.vm.jit.perf_map = Some(map);
    }

    /// Runs the finalizers of all objects, as at the end of a program, and flushes all files.
    /// It fails only if a finalizer exits.
    pub fn close(&mut self) -> Result<(), Error> {
        // A finalizer may close the state again, but not to finalize the objects that it made.
        if !std::mem::replace(&mut self.is_closing, true) {
            self.vm.heap.finalize_all();
        }
        let run_finalizers = self.private("run_finalizers");
        let outcome = self.protect(run_finalizers, Value::NIL, &[]);
        self.is_closing = false;
        flush_all();
        match outcome {
            Err(exit @ Error::Exit(_)) => Err(exit),
            _ => Ok(()),
        }
    }

    fn private(&mut self, name: &str) -> Value {
        self.vm.field(self.vm.private, name)
    }

    fn load(&mut self, source: Source) -> Result<Value, Error> {
        let loaded = self.vm.catching_exhaustion(|vm| {
            let globals = vm.globals.into();
            Ok(match source {
                Source::Bytes { code, name } => vm.load(code, name, b"bt", globals),
                Source::File(path) => vm.load_file(Some(path), b"bt", globals),
                Source::Input => vm.load_file(None, b"bt", globals),
            })
        });
        loaded.unwrap_or(Err(b"not enough memory".into())).map(Value::from).map_err(Error::Load)
    }

    /// Calls the first of `call` with the others, and adds a traceback to any error.
    fn call(&mut self, call: &[Value]) -> Result<Vec<Value>, Error> {
        let (host, explain) = (self.private("host_call"), self.private("host_explain"));
        self.protect(host, explain, call)
    }

    fn protect(&mut self, f: Value, handler: Value, args: &[Value]) -> Result<Vec<Value>, Error> {
        let outcome = self.vm.protected_call(f, handler, args);
        // An interruption that came too late for this call is not meant for the next.
        self.vm.heap.take_request(interrupt::STOP);
        match outcome {
            Ok(results) => results.map_err(|error| {
                let text = self.vm.heap.coerce_to_string(error).map(|text| text.bytes().to_vec());
                let kind = error.type_name();
                Error::Runtime(text.unwrap_or(format!("(error object is a {kind} value)").into()))
            }),
            Err(Halt::Exit { status, close }) => Err(self.exit(status, close)),
            Err(Halt::Returned) => unreachable!("a protected call has results"),
        }
    }

    fn exit(&mut self, status: i32, close: bool) -> Error {
        let pending = self.abandon_calls().pending_closables(0);
        let close_all = self.private("close_all");
        let outcome = if close {
            let pending = self.vm.heap.new_list(&pending).into();
            match self.protect(close_all, Value::NIL, &[pending]) {
                Err(exit @ Error::Exit(_)) => Err(exit),
                _ => self.close(),
            }
        } else {
            Ok(())
        };
        flush_all();
        outcome.err().unwrap_or(Error::Exit(status))
    }

    /// Ends every call in progress, and gives the stack that the main coroutine had.
    fn abandon_calls(&mut self) -> Stack {
        let vm = &mut *self.vm;
        while let Some(resumer) = vm.thread.resumer.take() {
            vm.thread.status.set(Status::Finished);
            (vm.thread, vm.stack) = (resumer, resumer.stack.take());
        }
        vm.thread.status.set(Status::Running);
        vm.update_stepping();
        std::mem::take(&mut vm.stack)
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        let mut requests = self.interrupter.0.write().unwrap_or_else(|poison| poison.into_inner());
        *requests = AtomicPtr::default();
    }
}

/// Reads a line, without its newline, through the buffer that `io.read` uses.
pub fn read_input_line() -> Option<Vec<u8>> {
    Stream::input().next_line()
}

/// Writes to the standard output, after whatever `io.write` has left in its buffer.
pub fn write_output(bytes: &[u8]) {
    Stream::output().show(bytes);
}
