//! Opening the standard library.
//!
//! Every VM is made with the whole library. One that C code makes has it put aside at once, and
//! opening a module brings that one back.

use std::ffi::{CStr, c_int};

use moonwake_heap::{Gc, Table, Value};
use moonwake_vm::foreign::{Result, Vm};

use super::auxiliary::luaL_requiref;
use super::tables::{globals, lua_getfield, lua_setglobal};
use crate::abi::REGISTRY;
use crate::state::{CFunction, State};

/// Among the private globals: the globals that were put aside, and the metatable of strings.
const ASIDE: &str = "c_library";
const STRING_METATABLE: &str = "c_string_metatable";

pub fn put_aside(vm: &mut Vm) -> Result<()> {
    let (aside, any_string) = (vm.heap.new_table(), vm.word(""));
    let loaded = vm.field(vm.registry, "_LOADED").as_table().expect("the library has made it");
    for (name, value) in vm.globals.pairs().collect::<Vec<_>>() {
        aside.raw_set(&mut vm.heap, name, value)?;
        vm.globals.raw_set(&mut vm.heap, name, Value::NIL)?;
        loaded.raw_set(&mut vm.heap, name, Value::NIL)?;
    }
    let metatable = vm.metatable(any_string);
    vm.private.set_field(&mut vm.heap, ASIDE, aside)?;
    vm.private.set_field(&mut vm.heap, STRING_METATABLE, metatable)?;
    vm.set_metatable(any_string, None);
    Ok(())
}

fn aside(l: &State) -> Option<Gc<Table>> {
    l.routine(ASIDE).as_table()
}

/// Pushes the VM's own table for a module.
fn open(l: &State, name: &'static CStr) -> c_int {
    match aside(l) {
        Some(aside) => l.push(aside),
        None => _ = lua_getfield(l, REGISTRY, c"_LOADED".into()),
    }
    lua_getfield(l, -1, name.into());
    l.replace(2, l.get(-1));
    1
}

#[unsafe(no_mangle)]
extern "C" fn luaopen_base(l: &State) -> c_int {
    l.push(globals(l));
    for (name, value) in aside(l).into_iter().flat_map(Gc::<Table>::pairs) {
        let is_basic = value.as_table().is_none() && value != l.routine("require");
        if let Some(name) = name.as_str().filter(|_| is_basic) {
            l.push(value);
            lua_setglobal(l, name.into());
        }
    }
    l.push(globals(l));
    lua_setglobal(l, c"_G".into());
    1
}

#[unsafe(no_mangle)]
extern "C" fn luaopen_package(l: &State) -> c_int {
    l.push(l.routine("require"));
    lua_setglobal(l, c"require".into());
    open(l, c"package")
}

#[unsafe(no_mangle)]
extern "C" fn luaopen_string(l: &State) -> c_int {
    if let Some(metatable) = l.routine(STRING_METATABLE).as_table() {
        l.need_frames();
        let any_string = l.vm().word("");
        l.vm().set_metatable(any_string, Some(metatable));
    }
    open(l, c"string")
}

macro_rules! plain_modules {
    ($($function:ident $name:literal,)*) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $function(l: &State) -> c_int {
                open(l, $name)
            }
        )*

        const MODULES: &[(&CStr, CFunction)] = &[
            (c"_G", luaopen_base),
            (c"package", luaopen_package),
            (c"string", luaopen_string),
            $(($name, $function),)*
        ];
    };
}

plain_modules! {
    luaopen_coroutine c"coroutine",
    luaopen_table c"table",
    luaopen_io c"io",
    luaopen_os c"os",
    luaopen_math c"math",
    luaopen_utf8 c"utf8",
    luaopen_debug c"debug",
}

#[unsafe(no_mangle)]
extern "C" fn luaL_openlibs(l: &State) {
    for &(name, open) in MODULES {
        luaL_requiref(l, name.into(), open, 1);
        l.stack.drop(1);
    }
}
