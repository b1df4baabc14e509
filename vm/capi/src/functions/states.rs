//! Making and closing states, and what belongs to a whole VM: its collector and its warnings.

use std::ffi::{c_int, c_void};

use moonwake_heap::{Status, Value};
use moonwake_vm::foreign::{Result, free_vm, new_vm};

use super::calls::close_all_slots;
use super::format::{Arguments, moonwake_next_int};
use super::libraries::put_aside;
use super::values::{lua_pushstring, to_string};
use crate::abi::{Text, VERSION};
use crate::activation::{HIDDEN_C_FUNCTION, address_value};
use crate::linker::{LINKER, inherited_jit_options, main_state};
use crate::state::{Allocator, CFunction, State};

type Warner = extern "C" fn(*mut c_void, Text, c_int);

#[unsafe(export_name = "lua_ident")]
static IDENTITY: [u8; 33] = *b"$LuaVersion: Lua 5.4 (Moonwake)$\0";

#[unsafe(no_mangle)]
extern "C" fn lua_version(_: *const State) -> f64 {
    VERSION
}

/// # Safety
/// `block` is null, or comes from this function.
unsafe extern "C" fn allocate(
    _: *mut c_void,
    block: *mut c_void,
    _: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe {
        if size == 0 {
            libc::free(block);
            return std::ptr::null_mut();
        }
        libc::realloc(block, size)
    }
}

#[unsafe(no_mangle)]
extern "C" fn lua_getallocf(l: &State, data: Option<&mut *mut c_void>) -> Allocator {
    let (allocator, own) = l.shared.allocator.get().unwrap_or((allocate, std::ptr::null_mut()));
    data.into_iter().for_each(|data| *data = own);
    allocator
}

/// The allocator only serves those who ask for it. The VM's objects are on its own heap.
#[unsafe(no_mangle)]
extern "C" fn lua_setallocf(l: &State, allocator: Allocator, data: *mut c_void) {
    l.shared.allocator.set(Some((allocator, data)));
}

#[unsafe(no_mangle)]
extern "C" fn lua_newstate(allocator: Allocator, data: *mut c_void) -> Option<&'static State> {
    let address = new_vm(inherited_jit_options());
    let prepare = || -> Result<_> {
        // SAFETY: it has just been made.
        let vm = unsafe { &mut *address };
        vm.library.linker = Some(LINKER);
        put_aside(vm)?;
        main_state(vm)
    };
    let Ok(l) = prepare() else {
        // SAFETY: nobody has seen it.
        unsafe { free_vm(address) };
        return None;
    };
    l.shared.owns_vm.set(true);
    lua_setallocf(l, allocator, data);
    Some(l)
}

#[unsafe(no_mangle)]
extern "C" fn luaL_newstate() -> Option<&'static State> {
    lua_newstate(allocate, std::ptr::null_mut())
}

/// A VM that the host has made is the host's to free, so that only has its finalizers run.
#[unsafe(no_mangle)]
extern "C" fn lua_close(state: *const State) {
    // SAFETY: it is a state, which is not used after the VM is freed.
    let l = unsafe { &*state };
    let vm = l.vm();
    let main = State::of(vm, vm.main_thread);
    let main = l.or_raise(main);
    main.need_frames();
    close_all_slots(main, false);
    main.vm().heap.finalize_all();
    main.push(main.routine("run_finalizers"));
    main.call_protected(0, 0, Value::NIL, None);
    main.vm().flush_files();
    if main.shared.owns_vm.get() && main.shared.running.get().is_none() {
        // SAFETY: `lua_newstate` has made it, and none of its code is running.
        unsafe { free_vm(main.vm_address()) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn lua_newthread(l: &State) -> &'static State {
    let vm = l.vm();
    let thread = vm.heap.new_thread(Value::NIL);
    thread.status.set(Status::Finished);
    vm.inherit_hook(l.thread, thread);
    l.push(thread);
    let state = l.or_raise(State::of(l.vm(), thread));
    state.lie_dormant();
    state.hook.set(l.hook.get());
    l.poll();
    state
}

#[unsafe(no_mangle)]
extern "C" fn lua_atpanic(l: &State, panic: Option<CFunction>) -> Option<CFunction> {
    l.shared.panic.replace(panic)
}

#[unsafe(no_mangle)]
extern "C" fn lua_setcstacklimit(_: &State, _: c_int) -> c_int {
    crate::control::DEEPEST_CALLS as c_int
}

/// `lua_gc`, by way of `collectgarbage`.
#[unsafe(no_mangle)]
extern "C" fn moonwake_control_collector(l: &State, request: c_int, arguments: Arguments) -> c_int {
    const GENERATIONAL: c_int = 10;
    const INCREMENTAL: c_int = 11;
    let bytes = l.vm().program_bytes();
    let (word, count) = match request {
        0 => ("stop", 0),
        1 => ("restart", 0),
        2 => ("collect", 0),
        3 => return (bytes >> 10) as c_int,
        4 => return (bytes & 1023) as c_int,
        5 => ("step", 1),
        6 => ("setpause", 1),
        7 => ("setstepmul", 1),
        9 => ("isrunning", 0),
        GENERATIONAL => ("generational", 2),
        INCREMENTAL => ("incremental", 3),
        _ => return -1,
    };
    let l = l.running();
    l.push(l.routine("collectgarbage"));
    l.push(l.vm().word(word));
    (0..count).for_each(|_| l.push(i64::from(moonwake_next_int(arguments))));
    l.call(1 + count, 1, None);
    let result = l.pop();
    match (result.as_int(), result.as_str()) {
        (Some(number), _) => number as c_int,
        (_, Some(mode)) if mode.holds(b"generational") => GENERATIONAL,
        (_, Some(_)) => INCREMENTAL,
        _ if result.is_nil() => -1,
        _ => result.is_truthy().into(),
    }
}

/// Gives C's function for warnings, and its data, from the upvalues of a `pass_warning`.
fn warner_of(function: Value) -> Option<(Option<Warner>, *mut c_void)> {
    let native = function.as_native()?;
    let [warner, data] = [1, 2].map(|n| native.upvalue(n).bits() as usize);
    // SAFETY: `lua_setwarnf` has put it there, in a function that programs never see.
    let warner = unsafe { std::mem::transmute::<usize, Option<Warner>>(warner) };
    Some((warner, std::ptr::with_exposed_provenance_mut(data)))
}

/// Passes on the pieces of a warning from Lua.
extern "C" fn pass_warning(l: &State) -> c_int {
    if let Some((Some(warner), data)) = warner_of(l.stack.function()) {
        let count = l.stack.len() as c_int;
        for index in 1..=count {
            to_string(l, index)
                .inspect(|&piece| warner(data, piece.into(), (index < count).into()));
        }
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn lua_setwarnf(l: &State, warner: Option<Warner>, data: *mut c_void) {
    let addresses = [warner.map_or(0, |warner| warner as usize), data.expose_provenance()];
    let [warner, data] = addresses.map(Value::light);
    let native =
        l.vm().new_native(&HIDDEN_C_FUNCTION, &[address_value(pass_warning), warner, data]);
    l.vm().library.roots.warner = native.into();
}

/// Among the private globals: the pieces of a warning that is to be continued, joined.
const UNFINISHED_WARNING: &str = "c_warning";

#[unsafe(no_mangle)]
extern "C" fn lua_warning(l: &State, piece: Text, is_continued: c_int) {
    if let Some((warner, data)) = warner_of(l.vm().library.roots.warner) {
        return warner.into_iter().for_each(|warner| warner(data, piece, is_continued));
    }
    lua_pushstring(l, piece);
    let (earlier, piece) = (l.routine(UNFINISHED_WARNING), l.pop());
    let pieces = &[earlier, piece][usize::from(earlier.is_nil())..];
    let vm = l.vm();
    let unfinished = (is_continued != 0).then(|| vm.join(pieces.iter().copied())).transpose();
    let outcome = unfinished
        .and_then(|joined| Ok(vm.private.set_field(&mut vm.heap, UNFINISHED_WARNING, joined)?));
    l.or_raise(outcome);
    if is_continued == 0 {
        l.builtin("warn", pieces);
    }
}
