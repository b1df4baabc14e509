//! Turning strings, readers and files into functions.

use super::arguments::before_zero;
use super::buffer::Buffer;
use super::io::{Stream, describe_error};
use super::{Part, dump};
use crate::error::{Error, Result};
use crate::heap::{Gc, out_of_memory};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::object::{Catch, Chunk, Closure};
use crate::value::Value;
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        &NativeDef::new("load", Access::NoTables, load)
            .with_body(|_, args| args.get(1).is_function()),
        &NativeDef::new("loadfile", Access::NoTables, loadfile),
        &NativeDef::new("dofile", Access::NoTables, load_or_raise)
            .with_yielding_body(|_, _| true, Catch::No),
        &NativeDef::helper("check_read", Access::NoTables, |vm, args| {
            // A reader that is no Lua function burns no fuel of its own.
            vm.spend(Vm::STEPS_PER_UNIT)?;
            let piece = vm.heap.coerce_to_string(args.get(1));
            Ret::one(piece.ok_or_else(|| Error::library("reader function must return a string"))?)
        }),
        &NativeDef::helper("load_or_raise", Access::NoTables, load_or_raise),
        &NativeDef::helper("load_read", Access::NoTables, |vm, args| {
            load_named(vm, args, Some(b"=(load)"))
        }),
    ],
    // A variable to be closed keeps a body's last call from replacing its frame.
    code: r#"
        function read_all(reader, pieces)
          for n = 1, 1 << 62 do
            local piece = reader()
            if piece == nil or piece == "" then break end
            pieces[n] = check_read(piece)
          end
        end

        function body_load(reader, ...)
          local pieces = {}
          local ok, problem = protect(read_all, nil, reader, pieces)
          if not ok then return nil, problem end
          local chunk, message = load_read(join_pieces(pieces), ...)
          if chunk then return chunk end
          return nil, message
        end

        function body_dofile(path)
          local stay <close> = nil
          return load_or_raise(path)()
        end"#,
    finish: |_, _| {},
};

/// About the most memory that the compiler needs for a byte of source.
const COMPILER_BYTES_PER_BYTE: usize = 64;

/// A function, or the message that says why there is none.
pub type Loaded = std::result::Result<Gc<Closure>, Vec<u8>>;

impl Vm {
    /// Loads text or a dumped function, if `mode` has a `t` or a `b` to allow it.
    pub fn load(&mut self, source: &[u8], name: &[u8], mode: &[u8], environment: Value) -> Loaded {
        let is_binary = source.first() == Some(&dump::ESCAPE);
        let kind = if is_binary { "binary" } else { "text" };
        if !mode.contains(&kind.as_bytes()[0]) {
            let refusal = format!("attempt to load a {kind} chunk (mode is '");
            return Err([refusal.as_bytes(), mode, b"')"].concat());
        }
        if is_binary && self.library.is_sandboxed {
            return Err(b"attempt to load a binary chunk in a sandbox".into());
        }
        if source.len().saturating_mul(COMPILER_BYTES_PER_BYTE) > self.heap.room() {
            out_of_memory();
        }
        if is_binary {
            return dump::load(self, source, name, environment);
        }
        let (name, source) = (before_zero(name).into(), source.into());
        self.compile(Chunk { name, source, is_stripped: false, is_library: false }, environment)
    }

    /// Loads a file, or without a path the standard input.
    pub fn load_file(&mut self, path: Option<&[u8]>, mode: &[u8], environment: Value) -> Loaded {
        let shown = path.unwrap_or(b"stdin");
        let failure = |action: &str, error| {
            let reason = describe_error(&error);
            [b"cannot ", action.as_bytes(), b" ", shown, b": ", reason.as_bytes()].concat()
        };
        let stream = path.map_or_else(|| Ok(Stream::input()), |path| Stream::open(path, b"r"));
        let mut stream = stream.map_err(|error| failure("open", error))?;
        let mut content = Buffer::take(self);
        stream.read_up_to(usize::MAX, &mut content);
        stream.take_error().map_err(|error| failure("read", error))?;
        let name = [if path.is_some() { b"@" } else { b"=" }, shown].concat();
        self.load(without_preamble(content.bytes()), &name, mode, environment)
    }
}

/// Drops a byte-order mark and a `#` line, but keeps the line numbers of text.
fn without_preamble(file: &[u8]) -> &[u8] {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    if !file.starts_with(b"#") {
        return file;
    }
    match &file[memchr::memchr(b'\n', file).unwrap_or(file.len())..] {
        [_, binary @ ..] if binary.first() == Some(&dump::ESCAPE) => binary,
        text => text,
    }
}

fn environment(vm: &Vm, args: Args, n: usize) -> Value {
    if args.len() >= n { args.get(n) } else { vm.globals.into() }
}

fn report(vm: &mut Vm, loaded: Loaded) -> Result<Ret> {
    loaded.map(Ret::one).unwrap_or_else(|message| {
        let message = vm.string(message);
        vm.return_all([Value::NIL, message])
    })
}

fn load(vm: &mut Vm, args: Args) -> Result<Ret> {
    load_named(vm, args, None)
}

fn load_named(vm: &mut Vm, args: Args, default_name: Option<&[u8]>) -> Result<Ret> {
    let mode = args.bytes_or(vm, 3, b"bt")?;
    let source = args.string(vm, 1).map_err(|_| args.type_error(1, "function"))?.bytes();
    vm.spend(source.len() as u64)?;
    let name = args.bytes_or(vm, 2, default_name.unwrap_or(source))?;
    let loaded = vm.load(source, name, mode, environment(vm, args, 4));
    report(vm, loaded)
}

fn loadfile(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (path, mode) = (args.optional_string(vm, 1)?, args.bytes_or(vm, 2, b"bt")?);
    let loaded = vm.load_file(path.map(Gc::bytes), mode, environment(vm, args, 3));
    report(vm, loaded)
}

fn load_or_raise(vm: &mut Vm, args: Args) -> Result<Ret> {
    let path = args.optional_string(vm, 1)?;
    let loaded = vm.load_file(path.map(Gc::bytes), b"bt", vm.globals.into());
    Ret::one(loaded.map_err(|message| Error::value(vm.string(message)))?)
}
