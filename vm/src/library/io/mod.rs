//! The `io` module. A file is a userdata that holds a stream until it is closed or collected.

mod descriptors;
mod file;
mod read;
mod stream;

use moonwake_heap::{Gc, Table, Value, copy_bytes};

use self::descriptors::{Descriptors, acquire, collect_and_repeat};
use self::file::{Borrowed, File, is_file, stream, take_foreign_closer, take_stream};
pub use self::file::{CStream, share_with_c};
use self::read::read;
use self::stream::Origin;
pub use self::stream::Stream;
pub(super) use self::stream::{c_string, checked, describe_error};
use super::arguments::{before_zero, ensure, name_in};
use super::{Part, table_of};
use crate::error::{Error, Fault, Result};
use crate::native::{Access, Args, NativeDef, NativeFn, Ret};
use crate::text::Digits;
use crate::vm::Vm;

/// Runs a native that may wait for the outside world. A request to stop that comes before or during
/// the wait is raised here, so the program never acts on a result that a signal cut short.
#[inline(always)]
pub(super) fn interruptibly(vm: &mut Vm, args: Args, native: NativeFn) -> Result<Ret> {
    check_interruption(vm)?;
    let outcome = native(vm, args);
    check_interruption(vm).and(outcome)
}

/// As in the reference, the message has the position of the native's caller.
#[inline(always)]
fn check_interruption(vm: &Vm) -> Result<()> {
    vm.check_interruption().map_err(|Error(fault)| match *fault {
        Fault::Runtime(message) => Error::library(message),
        halt => halt.into(),
    })
}

/// Defines a native that may wait.
macro_rules! waiting {
    ($name:literal, $native:expr) => {
        NativeDef::new($name, Access::NoTables, |vm, args| interruptibly(vm, args, $native))
    };
}
pub(super) use waiting;

/// Defines one that may also end by a call, such as an opener that asks to collect. Only that call
/// needs frames.
macro_rules! delegating {
    ($name:literal, $native:expr) => {
        NativeDef {
            access: Access::Frames,
            in_place: Some(|vm, args| {
                vm.run_for_compiled_code(|vm| interruptibly(vm, args, $native))
            }),
            ..$crate::library::io::waiting!($name, $native)
        }
    };
}
pub(super) use delegating;

pub(super) const PART: Part = Part {
    module: "io",
    natives: &[
        &delegating!("io.open", open),
        &delegating!("io.popen", popen),
        &delegating!("io.tmpfile", |vm, args| open_or_report(vm, args, None, Stream::temporary)),
        &delegating!("io.input", |vm, args| choose_default(vm, args, Direction::Input)),
        &delegating!("io.output", |vm, args| choose_default(vm, args, Direction::Output)),
        &delegating!("io.close", |vm, args| match args.len() {
            0 => close(vm, Direction::Output.file(vm)),
            _ => close(vm, open_file(args)?),
        }),
        &waiting!("io.read", |vm, args| {
            read_arguments(vm, Direction::Input.open_file(vm)?, args, 1)
        }),
        &waiting!("io.write", |vm, args| write(vm, Direction::Output.open_file(vm)?, args, 1)),
        &waiting!("io.flush", |vm, _| flush(vm, Direction::Output.open_file(vm)?)),
        &delegating!("io.lines", lines_of_path),
        &NativeDef::new("io.type", Access::NoTables, |vm, args| {
            let value = args.any(1)?;
            let is_open = is_file(&value).then(|| stream(&value).is_some());
            Ret::one(is_open.map(|is_open| vm.word(if is_open { "file" } else { "closed file" })))
        }),
        &waiting!("file.read", |vm, args| read_arguments(vm, open_file(args)?, args, 2)),
        &waiting!("file.write", |vm, args| write(vm, any_file(args)?, args, 2)),
        &NativeDef::new("file.lines", Access::NoTables, |vm, args| {
            Ret::one(lines(vm, open_file(args)?, false, args)?)
        }),
        &waiting!("file.flush", |vm, args| flush(vm, open_file(args)?)),
        &delegating!("file.close", |vm, args| close(vm, open_file(args)?)),
        &waiting!("file.seek", seek),
        &waiting!("file.setvbuf", setvbuf),
        // A finalizer's errors are dropped, so this leaves a request to stop standing.
        &NativeDef {
            in_place: Some(|vm, args| vm.run_for_compiled_code(|vm| release(vm, args))),
            ..NativeDef::new("files.__gc", Access::Frames, release)
        },
        &NativeDef {
            in_place: Some(|vm, args| vm.run_for_compiled_code(|vm| leave_scope(vm, args))),
            ..NativeDef::new("files.__close", Access::Frames, leave_scope)
        },
        &NativeDef::new("files.__tostring", Access::NoTables, |vm, args| {
            let address = stream(&any_file(args)?).map(|stream| stream.address());
            Ret::one(
                vm.string(address.map_or("file (closed)".into(), |at| format!("file ({at:#x})")))?,
            )
        }),
        &descriptors::REOPEN,
        &descriptors::COLLECT_FILES,
        &descriptors::END_COLLECTING_FILES,
    ],
    code: descriptors::CODE,
    finish,
};

fn finish(vm: &mut Vm, io: Gc<Table>) -> Result<()> {
    Descriptors::install(vm)?;
    let (methods, metatable) = (table_of(vm, &PART, "file")?, table_of(vm, &PART, "files")?);
    let name = vm.word("FILE*");
    metatable.set_field(&mut vm.heap, "__index", methods)?;
    metatable.set_field(&mut vm.heap, "__name", name)?;
    vm.registry.set_field(&mut vm.heap, "FILE*", metatable)?;
    vm.library.roots.file_metatable = metatable.into();
    let files = [Stream::input(), Stream::output(), Stream::errors()].map(|s| new_file(vm, s));
    vm.library.roots.default_files = [files[0], files[1]];
    for (name, file) in ["stdin", "stdout", "stderr"].into_iter().zip(files) {
        io.set_field(&mut vm.heap, name, file)?;
    }
    Ok(())
}

impl Vm {
    /// Writes out what this VM's files and the standard ones have buffered.
    pub fn flush_files(&mut self) {
        Descriptors::of(self).streams.flush();
        Stream::output().flush().ok();
        Stream::errors().flush().ok();
    }
}

fn new_file(vm: &mut Vm, stream: Stream) -> Value {
    let (origin, metatable) = (stream.origin(), vm.library.roots.file_metatable.as_table());
    let file = vm.heap.new_userdata(File::new(stream), metatable);
    if origin != Origin::Standard {
        file.set_external_size(&mut vm.heap, size_of::<File>() + Stream::C_SIZE);
    }
    // Dropping closes any file, but a process that exits without that must wait for its commands.
    if origin == Origin::Pipe {
        vm.heap.add_finalizer(file.into());
        vm.note_collections_are_observed();
    }
    file.into()
}

#[inline]
fn open_stream(value: &Value) -> Result<Borrowed<'_>> {
    stream(value).ok_or_else(|| Error::library("attempt to use a closed file"))
}

/// Argument 1, if it is a file.
#[inline]
fn any_file(args: Args) -> Result<Value> {
    Some(args.get(1)).filter(is_file).ok_or_else(|| args.type_error(1, "FILE*"))
}

/// Argument 1, if it is a file that is open.
#[inline]
fn open_file(args: Args) -> Result<Value> {
    open_stream(&any_file(args)?).map(|_| args.get(1))
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Input,
    Output,
}

impl Direction {
    fn file(self, vm: &Vm) -> Value {
        vm.library.roots.default_files[self as usize]
    }

    #[inline]
    fn open_file(self, vm: &Vm) -> Result<Value> {
        stream(&self.file(vm)).map(|_| self.file(vm)).ok_or_else(|| match self {
            Direction::Input => Error::library("default input file is closed"),
            Direction::Output => Error::library("default output file is closed"),
        })
    }
}

/// Returns the value, or else nil, a message and the error's number.
pub(super) fn report(
    vm: &mut Vm,
    outcome: std::io::Result<impl Into<Value>>,
    path: Option<&[u8]>,
) -> Result<Ret> {
    outcome.map(Ret::one).unwrap_or_else(|error| {
        let subject = path.map_or(Vec::new(), |path| [name_in(path), b": "].concat());
        let message = vm.string([subject, describe_error(&error).into()].concat())?;
        vm.return_all([Value::NIL, message, error.raw_os_error().map(i64::from).into()])
    })
}

/// Returns how a command ended, given its wait status.
pub(super) fn report_status(vm: &mut Vm, status: std::io::Result<i32>) -> Result<Ret> {
    let (how, code) = match status {
        Ok(status) if libc::WIFSIGNALED(status) => ("signal", libc::WTERMSIG(status)),
        Ok(status) => ("exit", libc::WEXITSTATUS(status)),
        Err(_) => return report(vm, status.and(Ok(true)), None),
    };
    let results = [(code == 0).then_some(true).into(), vm.string(how)?, i64::from(code).into()];
    vm.return_all(results)
}

fn open_or_report(
    vm: &mut Vm,
    args: Args,
    path: Option<&[u8]>,
    open: impl FnOnce() -> std::io::Result<Stream>,
) -> Result<Ret> {
    let Some(stream) = acquire(vm, open) else { return collect_and_repeat(vm, args) };
    let file = stream.map(|stream| new_file(vm, stream));
    report(vm, file, path)
}

fn open(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (path, mode) = (args.string(vm, 1)?, args.string_or(vm, 2, "r")?);
    let (path, mode) = (path.bytes(), before_zero(mode.bytes()));
    let is_valid = match mode {
        [b'r' | b'w' | b'a', b'+', rest @ ..] | [b'r' | b'w' | b'a', rest @ ..] => {
            rest.iter().all(|&letter| letter == b'b')
        }
        _ => false,
    };
    ensure(is_valid, 2, "invalid mode")?;
    open_or_report(vm, args, Some(path), || Stream::open(path, mode))
}

fn popen(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (command, mode) = (args.string(vm, 1)?, args.string_or(vm, 2, "r")?);
    let (command, mode) = (command.bytes(), before_zero(mode.bytes()));
    ensure(matches!(mode, b"r" | b"w"), 2, "invalid mode")?;
    vm.flush_files();
    open_or_report(vm, args, Some(command), || Stream::pipe(command, mode))
}

/// Gives `None` as [`acquire`] does.
fn open_or_raise(vm: &mut Vm, path: &[u8], mode: &[u8]) -> Result<Option<Value>> {
    let stream = acquire(vm, || Stream::open(path, mode)).transpose().map_err(|error| {
        let (path, reason) = (name_in(path), describe_error(&error));
        Error::library([b"cannot open file '", path, b"' (", reason.as_bytes(), b")"].concat())
    })?;
    Ok(stream.map(|stream| new_file(vm, stream)))
}

fn choose_default(vm: &mut Vm, args: Args, which: Direction) -> Result<Ret> {
    let mode = if which == Direction::Input { b"r" } else { b"w" };
    if !args.get(1).is_nil() {
        let file = match args.string(vm, 1) {
            Ok(path) => open_or_raise(vm, path.bytes(), mode)?,
            Err(_) => Some(open_file(args)?),
        };
        let Some(file) = file else { return collect_and_repeat(vm, args) };
        vm.library.roots.default_files[which as usize] = file;
    }
    Ret::one(which.file(vm))
}

fn close(vm: &mut Vm, value: Value) -> Result<Ret> {
    let origin = open_stream(&value)?.origin();
    if let Some(closer) = take_foreign_closer(vm, value)? {
        return vm.call_instead(closer, [value]);
    }
    if origin == Origin::Standard {
        let refusal = vm.word("cannot close standard file");
        return vm.return_all([Value::NIL, refusal]);
    }
    let status = take_stream(&value).map_or(Ok(0), Stream::close);
    match origin {
        Origin::Pipe => report_status(vm, status),
        _ => report(vm, status.and(Ok(true)), None),
    }
}

fn release(vm: &mut Vm, args: Args) -> Result<Ret> {
    let file = any_file(args)?;
    if let Some(closer) = take_foreign_closer(vm, file)? {
        return vm.call_instead(closer, [file]);
    }
    if stream(&file).is_some_and(|stream| stream.origin() != Origin::Standard) {
        take_stream(&file);
    }
    Ok(Ret::None)
}

fn leave_scope(vm: &mut Vm, args: Args) -> Result<Ret> {
    match release(vm, args) {
        // The call of a closer must not be lost.
        Ok(Ret::Instead) => Ok(Ret::Instead),
        outcome => check_interruption(vm).and(outcome),
    }
}

fn write(vm: &mut Vm, file: Value, args: Args, first: usize) -> Result<Ret> {
    let mut stream = open_stream(&file)?;
    // Each call of the C library takes a lock, so short pieces go there together.
    let (mut gathered, mut len, mut outcome) = ([0; 256], 0, Ok(()));
    let mut digits = Digits::default();
    let mut put = |text: &[u8]| {
        // After a write that a signal ended, another would wait again.
        if outcome.is_ok() && !text.is_empty() {
            outcome = stream.write(text);
        }
    };
    for n in first..=args.len() {
        let value = args.get(n);
        let string = value.as_str();
        let text = match (&string, digits.spell(value)) {
            (Some(string), _) => string.bytes(),
            // Unlike `tostring`, the reference's `write` does not mark whole floats.
            (_, Some(digits)) => digits.strip_suffix(b".0").unwrap_or(digits),
            _ => {
                put(&gathered[..len]);
                return Err(args.type_error(n, "string"));
            }
        };
        match gathered[len..].get_mut(..text.len()) {
            Some(room) => {
                copy_bytes(text, room);
                len += text.len();
            }
            None => {
                put(&gathered[..std::mem::take(&mut len)]);
                put(text);
            }
        }
    }
    put(&gathered[..len]);
    report(vm, outcome.and(Ok(file)), None)
}

fn flush(vm: &mut Vm, file: Value) -> Result<Ret> {
    let outcome = open_stream(&file)?.flush();
    report(vm, outcome.and(Ok(true)), None)
}

fn seek(vm: &mut Vm, args: Args) -> Result<Ret> {
    let file = open_file(args)?;
    let mut stream = open_stream(&file)?;
    let places = [("set", libc::SEEK_SET), ("cur", libc::SEEK_CUR), ("end", libc::SEEK_END)];
    let whence = args.choice(vm, 2, Some("cur"), &places)?;
    report(vm, stream.seek(args.int_or(3, 0)?, whence), None)
}

fn setvbuf(vm: &mut Vm, args: Args) -> Result<Ret> {
    let file = open_file(args)?;
    let mut stream = open_stream(&file)?;
    let modes = [("no", libc::_IONBF), ("full", libc::_IOFBF), ("line", libc::_IOLBF)];
    let (mode, size) = (args.choice(vm, 2, None, &modes)?, args.int_or(3, 1024)?);
    report(vm, stream.set_buffering(mode, size as usize).and(Ok(true)), None)
}

fn read_arguments(vm: &mut Vm, file: Value, args: Args, first: usize) -> Result<Ret> {
    match read(vm, &mut *open_stream(&file)?, args.from(first), first)? {
        Ok(()) => Ok(Ret::Many),
        failure => report(vm, failure.and(Ok(true)), None),
    }
}

/// Its upvalues are the file, whether to close that at its end, and the formats.
static NEXT_LINE: NativeDef = waiting!("?", next_line);

/// An iterator that reads by the formats from argument 2 on.
fn lines(vm: &mut Vm, file: Value, closes: bool, args: Args) -> Result<Value> {
    const MOST_FORMATS: usize = 250;
    ensure(args.len() <= MOST_FORMATS + 1, MOST_FORMATS + 2, "too many arguments")?;
    let upvalues: Vec<_> = [file, closes.into()].into_iter().chain(args.from(2)).collect();
    Ok(vm.new_native(&NEXT_LINE, &upvalues).into())
}

fn lines_of_path(vm: &mut Vm, args: Args) -> Result<Ret> {
    let Some(path) = args.optional_string(vm, 1)? else {
        let file = Direction::Input.file(vm);
        open_stream(&file)?;
        return Ret::one(lines(vm, file, false, args)?);
    };
    let Some(file) = open_or_raise(vm, path.bytes(), b"r")? else {
        return collect_and_repeat(vm, args);
    };
    let iterator = lines(vm, file, true, args)?;
    vm.return_all([iterator, Value::NIL, Value::NIL, file])
}

fn next_line(vm: &mut Vm, args: Args) -> Result<Ret> {
    let iterator = args.callee();
    let formats = iterator.upvalues()[2..].iter().map(std::cell::Cell::get);
    let file = iterator.upvalue(0);
    let mut stream = stream(&file).ok_or_else(|| Error::library("file is already closed"))?;
    read(vm, &mut stream, formats, 2)?.map_err(|error| Error::library(describe_error(&error)))?;
    drop(stream);
    if !vm.returns[0].is_nil() {
        return Ok(Ret::Many);
    }
    if iterator.upvalue(1).is_truthy() {
        close(vm, file)?;
    }
    Ok(Ret::None)
}
