//! Turning strings, readers and files into functions.

use moonwake_heap::{Catch, Closure, Gc, OutOfMemory, Str, Value};
use moonwake_syntax::Nested;

use super::arguments::{before_zero, name_in};
use super::buffer::Buffer;
use super::io::{Stream, describe_error, interruptibly, waiting};
use super::{Part, dump};
use crate::error::{Error, Result, compose};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::spare_stack::on_spare_stack;
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        &NativeDef::new("load", Access::NoTables, load)
            .repeatable()
            .with_body(|_, args| args.get(1).is_function()),
        &waiting!("loadfile", loadfile),
        &NativeDef::new("dofile", Access::NoTables, load_or_raise)
            .with_yielding_body(|_, _| true, Catch::No),
        &NativeDef::helper("check_read", Access::NoTables, |vm, args| {
            // A reader that is no Lua function burns no fuel of its own.
            vm.spend(Vm::STEPS_PER_UNIT)?;
            let piece = vm.coerce_to_string(args.get(1));
            Ret::one(piece.ok_or_else(|| Error::library("reader function must return a string"))?)
        }),
        &NativeDef { is_helper: true, ..waiting!("load_or_raise", load_or_raise) },
        &NativeDef::helper("load_read", Access::NoTables, |vm, args| {
            load_named(vm, args, Some("=(load)"))
        })
        .repeatable(),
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
    finish: |_, _| Ok(()),
};

/// A function, or the message that says why there is none. Only a lack of memory is an error.
pub type Loaded = Result<std::result::Result<Gc<Closure>, Vec<u8>>>;

impl Vm {
    /// Loads text or a dumped function, if `mode` has a `t` or a `b` to allow it.
    pub fn load(
        &mut self,
        source: Gc<Str>,
        name: Gc<Str>,
        mode: &[u8],
        environment: Value,
    ) -> Loaded {
        // Compiling recurses once for each level of nesting, which a small thread has no room for.
        on_spare_stack(|| self.load_here(source, name, before_zero(mode), environment))
            .ok_or(OutOfMemory)?
    }

    fn load_here(
        &mut self,
        source: Gc<Str>,
        name: Gc<Str>,
        mode: &[u8],
        environment: Value,
    ) -> Loaded {
        let is_binary = source.bytes().first() == Some(&dump::ESCAPE);
        let kind = if is_binary { "binary" } else { "text" };
        if !mode.contains(&kind.as_bytes()[0]) {
            let refusal = format!("attempt to load a {kind} chunk (mode is '");
            return Ok(Err(compose(&[refusal.as_bytes(), mode, b"')"])));
        }
        if is_binary && self.library.is_sandboxed {
            return Ok(Err(b"attempt to load a binary chunk in a sandbox".into()));
        }
        if is_binary {
            return dump::load(self, source.bytes(), name.bytes(), environment);
        }
        let shown = before_zero(name.bytes());
        let name = if shown.len() < name.len() { self.heap.string(shown)? } else { name };
        let chunk = self.heap.new_chunk(name, source, false);
        match self.compile(source.bytes(), None, Nested::Stubs)? {
            Ok(function) => self.instantiate(function, chunk, environment).map(Ok),
            Err(error) => {
                let line = format!(":{}: ", error.line);
                Ok(Err(compose(&[&chunk.short_name(), line.as_bytes(), &error.message])))
            }
        }
    }

    /// Loads a file, or without a path the standard input.
    pub fn load_file(&mut self, path: Option<&[u8]>, mode: &[u8], environment: Value) -> Loaded {
        let shown = name_in(path.unwrap_or(b"stdin"));
        let failure = |action: &str, error| {
            let reason = describe_error(&error);
            Ok(Err(compose(&[
                b"cannot ",
                action.as_bytes(),
                b" ",
                shown,
                b": ",
                reason.as_bytes(),
            ])))
        };
        let mut stream =
            match path.map_or_else(|| Ok(Stream::input()), |path| Stream::open(path, b"r")) {
                Ok(stream) => stream,
                Err(error) => return failure("open", error),
            };
        let mut content = Buffer::take(self);
        stream.read_up_to(usize::MAX, &mut content)?;
        if let Err(error) = stream.take_error() {
            return failure("read", error);
        }
        let source = self.heap.string(without_preamble(content.bytes()))?;
        content.release(self);
        let name = self.heap.string(&[if path.is_some() { b"@" } else { b"=" }, shown].concat())?;
        self.load(source, name, mode, environment)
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
    loaded?.map(Ret::one).unwrap_or_else(|message| {
        let message = vm.string(message)?;
        vm.return_all([Value::NIL, message])
    })
}

fn load(vm: &mut Vm, args: Args) -> Result<Ret> {
    load_named(vm, args, None)
}

fn load_named(vm: &mut Vm, args: Args, default_name: Option<&'static str>) -> Result<Ret> {
    let mode = args.string_or(vm, 3, "bt")?;
    let source = args.string(vm, 1).map_err(|_| args.type_error(1, "function"))?;
    vm.spend(source.len() as u64)?;
    let name = match default_name {
        Some(default) => args.string_or(vm, 2, default)?,
        None => args.optional_string(vm, 2)?.unwrap_or(source),
    };
    let loaded = vm.load(source, name, mode.bytes(), environment(vm, args, 4));
    report(vm, loaded)
}

fn loadfile(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (path, mode) = (args.optional_string(vm, 1)?, args.string_or(vm, 2, "bt")?);
    let loaded = vm.load_file(path.as_ref().map(Gc::bytes), mode.bytes(), environment(vm, args, 3));
    report(vm, loaded)
}

fn load_or_raise(vm: &mut Vm, args: Args) -> Result<Ret> {
    let path = args.optional_string(vm, 1)?;
    match vm.load_file(path.as_ref().map(Gc::bytes), b"bt", vm.globals.into())? {
        Ok(closure) => Ret::one(closure),
        Err(message) => Err(Error::value(vm.string(message)?)),
    }
}
