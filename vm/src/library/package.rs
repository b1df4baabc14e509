//! `require` and the `package` module.

use std::os::unix::ffi::OsStringExt;

use moonwake_heap::{Gc, Table, Value};

use super::arguments::before_zero;
use super::buffer::Buffer;
use super::io::{Stream, interruptibly, waiting};
use super::{Part, private};
use crate::error::{Error, Result, clip, compose};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::{Linked, Vm};

/// Where Lua's own installation puts libraries, and where Debian does.
const DEFAULT_PATH: &str = "/usr/local/share/lua/5.4/?.lua;/usr/local/share/lua/5.4/?/init.lua;\
    /usr/local/lib/lua/5.4/?.lua;/usr/local/lib/lua/5.4/?/init.lua;\
    /usr/share/lua/5.4/?.lua;/usr/share/lua/5.4/?/init.lua;./?.lua;./?/init.lua";
const NO_C_MODULES: &str = "the host has not enabled C modules";

fn default_c_path() -> String {
    let processor = std::env::consts::ARCH;
    format!(
        "/usr/local/lib/lua/5.4/?.so;/usr/lib/{processor}-linux-gnu/lua/5.4/?.so;\
         /usr/lib/lua/5.4/?.so;/usr/local/lib/lua/5.4/loadall.so;./?.so"
    )
}

pub(super) const PART: Part = Part {
    module: "package",
    natives: &[
        &NativeDef::new("require", Access::NoTables, check_name).with_body(|_, _| true),
        &waiting!("package.searchpath", searchpath),
        &NativeDef::new("package.loadlib", Access::WritesTables, loadlib),
        &NativeDef::new("search.preload", Access::NoTables, check_name).with_body(|_, _| true),
        &NativeDef::new("search.lua", Access::ReadsTables, |vm, args| {
            interruptibly(vm, args, search_lua)
        }),
        &NativeDef::new("search.c", Access::WritesTables, |vm, args| {
            let name = args.string(vm, 1)?;
            let name = name.bytes();
            search_c(vm, name, name)
        }),
        &NativeDef::new("search.c_root", Access::WritesTables, |vm, args| {
            let name = args.string(vm, 1)?;
            let name = name.bytes();
            memchr::memchr(b'.', name).map_or(Ok(Ret::None), |dot| search_c(vm, name, &name[..dot]))
        }),
        &NativeDef::helper("check_name", Access::NoTables, check_name),
    ],
    code: r#"
        function body_require(...)
          local name, loaded, notes = check_name(...), registry._LOADED, ""
          local module = loaded[name]
          if module then return module end
          local searchers = package.searchers
          if type(searchers) ~= "table" then fail("'package.searchers' must be a table") end
          for n = 1, 1 << 62 do
            local searcher = rawget(searchers, n)
            if searcher == nil then fail("module '" .. name .. "' not found:" .. notes) end
            local loader, origin = searcher(name)
            local kind = type(loader)
            if kind == "function" then
              module = loader(name, origin)
              if module ~= nil then loaded[name] = module end
              if loaded[name] == nil then loaded[name] = true end
              return loaded[name], origin
            elseif kind == "string" or kind == "number" then
              notes = notes .. "\n\t" .. loader
            end
          end
        end

        function body_search_preload(...)
          local name = check_name(...)
          local loader = registry._PRELOAD[name]
          if loader == nil then return "no field package.preload['" .. name .. "']" end
          return loader, ":preload:"
        end"#,
    finish,
};

fn finish(vm: &mut Vm, package: Gc<Table>) -> Result<()> {
    let searchers = ["search_preload", "search_lua", "search_c", "search_c_root"];
    let searchers = searchers.map(|name| private(vm, name));
    let preload = vm.heap.new_table();
    let stackless = vm.new_native(&super::stackless::LOADER, &[]);
    preload.set_field(&mut vm.heap, "moonwake.stackless", stackless)?;
    let hints = vm.new_native(&super::hints::LOADER, &[]);
    preload.set_field(&mut vm.heap, "moonwake.hints", hints)?;
    let fields = [
        ("searchers", vm.heap.new_list(&searchers)?.into()),
        ("preload", preload.into()),
        ("loaded", vm.field(vm.registry, "_LOADED")),
        ("config", vm.word("/\n;\n?\n!\n-\n")),
        ("path", initial_path(vm, "LUA_PATH", DEFAULT_PATH)?),
        ("cpath", initial_path(vm, "LUA_CPATH", &default_c_path())?),
    ];
    fields
        .into_iter()
        .try_for_each(|(name, value)| package.set_field(&mut vm.heap, name, value))?;
    vm.registry.set_field(&mut vm.heap, "_PRELOAD", preload)?;
    vm.private.set_field(&mut vm.heap, "registry", vm.registry)?;
    vm.private.set_field(&mut vm.heap, "package", package)?;
    let require = private(vm, "require");
    vm.globals.set_field(&mut vm.heap, "require", require)?;
    Ok(())
}

/// The value of an environment variable, in which `;;` stands for the default.
fn initial_path(vm: &mut Vm, variable: &str, default: &str) -> Result<Value> {
    let set = std::env::var_os(format!("{variable}_5_4")).or_else(|| std::env::var_os(variable));
    let Some(path) = set.filter(|_| !vm.library.ignores_environment).map(OsStringExt::into_vec)
    else {
        return Ok(vm.string(default)?);
    };
    let Some(gap) = memchr::memmem::find(&path, b";;") else { return Ok(vm.string(path)?) };
    let parts = [&path[..gap], default.as_bytes(), &path[gap + 2..]];
    Ok(vm.string(
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&b';'),
    )?)
}

fn check_name(vm: &mut Vm, args: Args) -> Result<Ret> {
    Ret::one(args.string(vm, 1)?)
}

fn replace(vm: &mut Vm, text: &[u8], old: &[u8], new: &[u8]) -> Result<Buffer> {
    let (mut result, mut copied) = (Buffer::take(vm), 0);
    for at in memchr::memmem::find_iter(text, old).take_while(|_| !old.is_empty()) {
        result.add(&text[copied..at])?;
        result.add(new)?;
        copied = at + old.len();
    }
    result.add(&text[copied..])?;
    Ok(result)
}

/// The first readable file that `path` gives for `name`, or the list of those that are not.
fn search(vm: &mut Vm, name: &[u8], path: &[u8]) -> Result<std::result::Result<Vec<u8>, Value>> {
    let files = replace(vm, path, b"?", name)?;
    let mut candidates = files.bytes().split(|&byte| byte == b';');
    if let Some(found) = candidates.find(|file| Stream::open(file, b"r").is_ok()) {
        return Ok(Ok(crate::error::clip(found).to_vec()));
    }
    let (list, mut tried) =
        (replace(vm, files.bytes(), b";", b"'\n\tno file '")?, Buffer::take(vm));
    [b"no file '", list.bytes(), b"'"].into_iter().try_for_each(|part| tried.add(part))?;
    Ok(Err(tried.finish(vm)?))
}

fn searchpath(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (name, path) = (args.string(vm, 1)?, args.string(vm, 2)?);
    let (dot, slash) = (args.string_or(vm, 3, ".")?, args.string_or(vm, 4, "/")?);
    let name = replace(vm, name.bytes(), dot.bytes(), slash.bytes())?;
    match search(vm, name.bytes(), path.bytes())? {
        Ok(file) => Ret::one(vm.string(file)?),
        Err(tried) => vm.return_all([Value::NIL, tried]),
    }
}

/// Gives `load` the file for `name` on one of `package`'s paths, or returns what was tried.
fn search_field(
    vm: &mut Vm,
    name: &[u8],
    field: &str,
    load: impl FnOnce(&mut Vm, &[u8]) -> Result<Ret>,
) -> Result<Ret> {
    let package = private(vm, "package").as_table().expect("`finish` put it there");
    let path = vm.field(package, field);
    let path = vm.coerce_to_string(path);
    let path = path.ok_or_else(|| Error::library(format!("'package.{field}' must be a string")))?;
    let name = replace(vm, name, b".", b"/")?;
    match search(vm, name.bytes(), path.bytes())? {
        Ok(file) => load(vm, &file),
        Err(tried) => Ret::one(tried),
    }
}

fn unloadable(name: &[u8], file: &[u8], reason: &[u8]) -> Error {
    let parts = [b"error loading module '", name, b"' from file '", file, b"':\n\t", reason];
    Error::library(compose(&parts))
}

fn search_lua(vm: &mut Vm, args: Args) -> Result<Ret> {
    let name = args.string(vm, 1)?;
    let name = name.bytes();
    search_field(vm, name, "path", |vm, file| {
        let loaded = vm.load_file(Some(file), b"bt", vm.globals.into())?;
        let loader = loaded.map_err(|reason| unloadable(name, file, &reason))?;
        let file = vm.string(file)?;
        vm.return_all([loader.into(), file])
    })
}

fn link(vm: &mut Vm, file: &[u8], symbol: &[u8]) -> Result<Linked> {
    match vm.library.linker {
        Some(linker) => (linker.load)(vm, before_zero(clip(file)), before_zero(clip(symbol))),
        None => Ok(Err(("absent", NO_C_MODULES.into()))),
    }
}

fn loadlib(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (file, symbol) = (args.string(vm, 1)?, args.string(vm, 2)?);
    link(vm, file.bytes(), symbol.bytes())?.map(Ret::one).unwrap_or_else(|(step, reason)| {
        let results = [Value::NIL, vm.string(reason)?, vm.word(step)];
        vm.return_all(results)
    })
}

/// The function that opens the module `name`. What follows a hyphen is no part of its name, though
/// in older modules it is what comes before.
fn link_opener(vm: &mut Vm, file: &[u8], name: &[u8]) -> Result<Linked> {
    let mut attempt = |name: &[u8]| {
        let letters = clip(name).iter().map(|&byte| if byte == b'.' { b'_' } else { byte });
        link(vm, file, &b"luaopen_".iter().copied().chain(letters).collect::<Vec<_>>())
    };
    let Some(hyphen) = memchr::memchr(b'-', name) else { return attempt(name) };
    match attempt(&name[..hyphen])? {
        Err(("init", _)) => attempt(&name[hyphen + 1..]),
        linked => Ok(linked),
    }
}

/// Looks for the module `name` in the file of `library`, which is that module or its root.
fn search_c(vm: &mut Vm, name: &[u8], library: &[u8]) -> Result<Ret> {
    search_field(vm, library, "cpath", |vm, file| match link_opener(vm, file, name)? {
        Ok(opener) => {
            let file = vm.string(file)?;
            vm.return_all([opener, file])
        }
        Err(("init", _)) if library != name => {
            Ret::one(vm.string(compose(&[b"no module '", name, b"' in file '", file, b"'"]))?)
        }
        Err((_, reason)) => Err(unloadable(name, file, &reason)),
    })
}
