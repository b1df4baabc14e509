//! Opens libraries and finds their functions. A library stays loaded until the process ends.

use std::ffi::{CStr, CString, c_void};
use std::sync::{Mutex, PoisonError};

use moonwake_heap::Value;
use moonwake_vm::JitOptions;
use moonwake_vm::foreign::{Linked, Linker, Result, Vm, jit_options};

use crate::activation::{C_FUNCTION, light_function};
use crate::functions::{lua_gettop, prepare_hooks};
use crate::state::{CFunction, State};

/// How the VMs that C code makes are to compile: like the last that was given C modules.
static JIT_OPTIONS: Mutex<Option<JitOptions>> = Mutex::new(None);

/// Functions that only other versions of Lua have.
const OTHER_VERSIONS: &[(&str, &str)] = &[
    (
        "5.1 or LuaJIT",
        "luaL_register luaL_openlib luaL_typerror luaL_prepbuffer luaL_findtable luaL_loadbuffer \
         luaL_loadfile lua_call lua_pcall lua_cpcall lua_yield lua_tonumber lua_tointeger lua_objlen \
         lua_equal lua_lessthan lua_getfenv lua_setfenv",
    ),
    ("5.2 or older", "lua_insert lua_remove lua_replace"),
    ("5.2", "lua_getctx lua_pushunsigned lua_tounsignedx luaL_checkunsigned luaL_optunsigned"),
    ("5.3 or older", "lua_newuserdata lua_getuservalue lua_setuservalue luaL_pushmodule"),
    (
        "5.5",
        "lua_pushexternalstring lua_numbertocstring luaL_alloc luaL_makeseed luaL_openselectedlibs",
    ),
];

pub fn install(vm: &mut Vm) -> std::result::Result<(), &'static str> {
    if vm.library.is_sandboxed {
        return Err("a sandbox cannot load C modules");
    }
    // SAFETY: the name is a C string.
    let exported = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"lua_gettop".as_ptr()) };
    if exported != lua_gettop as *mut c_void {
        return Err("the program does not export Lua's C API: link it with -rdynamic");
    }
    let mut options = jit_options(vm).clone();
    options.dumps = Default::default();
    *JIT_OPTIONS.lock().unwrap_or_else(PoisonError::into_inner) = Some(options);
    vm.library.linker = Some(LINKER);
    Ok(())
}

pub const LINKER: Linker = Linker { load, function_at };

pub fn inherited_jit_options() -> JitOptions {
    JIT_OPTIONS.lock().unwrap_or_else(PoisonError::into_inner).clone().unwrap_or_default()
}

/// Why the last call of the dynamic linker has failed.
fn last_failure() -> Vec<u8> {
    // SAFETY: it gives null, or a C string that lasts until this thread's next call.
    let message = unsafe { libc::dlerror().as_ref().map(|first| CStr::from_ptr(first)) };
    let message = message.map_or(&b"the symbol is null"[..], CStr::to_bytes);
    let text = String::from_utf8_lossy(message);
    let missing =
        text.split_once("undefined symbol: ").and_then(|(_, rest)| rest.split(',').next());
    let has_it = |(_, names): &&(_, &str)| names.split(' ').any(|name| Some(name) == missing);
    let hint = OTHER_VERSIONS.iter().find(has_it);
    let hint =
        hint.map(|(version, _)| format!(" (the module was built for Lua {version}, not 5.4)"));
    [message, hint.unwrap_or_default().as_bytes()].concat()
}

fn load(vm: &mut Vm, path: &[u8], symbol: &[u8]) -> Result<Linked> {
    let [path, symbol] = [path, symbol].map(|name| CString::new(name).unwrap_or_default());
    let only_links = symbol.as_bytes() == b"*";
    let scope = if only_links { libc::RTLD_GLOBAL } else { libc::RTLD_LOCAL };
    // SAFETY: the path is a C string, and the host has vouched for the libraries that programs name.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | scope) };
    if library.is_null() {
        return Ok(Err(("open", last_failure())));
    } else if only_links {
        return Ok(Ok(Value::TRUE));
    }
    // SAFETY: the library is open, and the name is a C string.
    let function: *mut c_void = unsafe { libc::dlsym(library, symbol.as_ptr()) };
    if function.is_null() {
        return Ok(Err(("init", last_failure())));
    }
    // SAFETY: the host has vouched for the functions that programs name.
    unsafe { function_at(vm, function.expose_provenance()) }.map(Ok)
}

/// The first state of a VM, ready for C code.
pub fn main_state(vm: &mut Vm) -> Result<&'static State> {
    let state = State::of(vm, vm.main_thread)?;
    state.shared.lend(vm);
    prepare_hooks(state).and(Ok(state))
}

/// # Safety
/// The address must be that of a `lua_CFunction`.
unsafe fn function_at(vm: &mut Vm, address: usize) -> Result<Value> {
    let state = main_state(vm)?;
    // SAFETY: the caller's promise.
    light_function(state, &C_FUNCTION, unsafe { std::mem::transmute::<usize, CFunction>(address) })
}
