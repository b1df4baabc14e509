//! Loading code.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::state::Reach;
use super::{Error, FromLuaMulti, Function, IntoLuaMulti, Lua, Result, Table};
use crate::library::Loaded;
use crate::vm::Vm;

/// Source or a dumped function, which has yet to be compiled.
#[must_use = "a chunk does nothing until it is run"]
pub struct Chunk<'a> {
    lua: &'a Lua,
    code: &'a [u8],
    name: Option<Vec<u8>>,
    environment: Option<&'a Table>,
}

impl Lua {
    /// Prepares to compile `code`.
    pub fn load<'a>(&'a self, code: &'a (impl AsRef<[u8]> + ?Sized)) -> Chunk<'a> {
        Chunk { lua: self, code: code.as_ref(), name: None, environment: None }
    }

    /// Compiles a file, which may start with a byte-order mark and a `#` line.
    pub fn load_file(&self, path: impl AsRef<Path>) -> Result<Function> {
        let path = path.as_ref().as_os_str().as_bytes();
        self.compile(|vm| vm.load_file(Some(path), b"bt", vm.globals.into()))
    }

    pub(super) fn compile(&self, load: impl FnOnce(&mut Vm) -> Loaded) -> Result<Function> {
        self.with_vm(Reach::Tables, |vm| {
            let loaded = load(vm).map_err(|_| Error::out_of_memory(vm))?;
            let closure = loaded.map_err(|message| Error::Load(message.into()))?;
            Ok(Function(self.0.anchors.hold(closure.into())))
        })
    }
}

impl<'a> Chunk<'a> {
    /// What messages call it. Otherwise they quote its first line.
    pub fn name(self, name: &str) -> Chunk<'a> {
        Chunk { name: Some(format!("={name}").into()), ..self }
    }

    /// The table that it uses instead of the globals.
    pub fn environment(self, environment: &'a Table) -> Chunk<'a> {
        Chunk { environment: Some(environment), ..self }
    }

    fn compile(&self, code: &[u8]) -> Result<Function> {
        let state = &self.lua.0;
        let environment =
            self.environment.map_or(Ok(state.globals), |t| state.anchors.object(&t.0))?;
        self.lua.compile(|vm| {
            let source = vm.heap.string(code)?;
            let name = self.name.as_deref().unwrap_or(self.code);
            let name = if name == code { source } else { vm.heap.string(name)? };
            vm.load(source, name, b"bt", environment)
        })
    }

    /// Compiles it.
    pub fn into_function(self) -> Result<Function> {
        self.compile(self.code)
    }

    /// Runs it.
    pub fn exec(self) -> Result<()> {
        self.call(())
    }

    /// Runs it with arguments for its `...`, and gives what it returns.
    pub fn call<R: FromLuaMulti>(self, arguments: impl IntoLuaMulti) -> Result<R> {
        self.into_function()?.call(arguments)
    }

    /// Gives its value if it is an expression, and otherwise runs it and gives what it returns.
    pub fn eval<R: FromLuaMulti>(self) -> Result<R> {
        match self.compile(&[b"return ", self.code, b"\n;"].concat()) {
            Err(Error::Load(_)) => self.call(()),
            expression => expression?.call(()),
        }
    }
}
