//! Loading and dumping chunks.

use std::ffi::{c_int, c_void};

use moonwake_heap::Value;
use moonwake_vm::foreign::{Loaded, Vm};

use super::buffer::Buffer;
use super::tables::globals;
use crate::abi::{Text, status};
use crate::activation::{HIDDEN_C_FUNCTION, light_function};
use crate::stack::Window;
use crate::state::State;

type Reader = extern "C" fn(&State, *mut c_void, &mut usize) -> Text;
type Writer = extern "C" fn(&State, *const u8, usize, *mut c_void) -> c_int;

fn mode_bytes(mode: &Text) -> &[u8] {
    mode.given().map_or(b"bt", |_| mode.bytes())
}

/// Pushes the function or the message that `load` gives, and gives the status.
fn push_loaded(l: &State, load: impl FnOnce(&mut Vm, Value) -> Loaded) -> c_int {
    let (environment, vm) = (globals(l), l.vm());
    let outcome = load(vm, environment).and_then(|loaded| match loaded {
        Ok(function) => Ok((function.into(), status::OK)),
        Err(message) => {
            let is_unread =
                [b"cannot open ", b"cannot read "].iter().any(|s| message.starts_with(*s));
            Ok((vm.string(message)?, if is_unread { status::FILE } else { status::SYNTAX }))
        }
    });
    let (value, status) = outcome.unwrap_or((vm.memory_message.into(), status::MEMORY));
    l.push(value);
    l.poll();
    status
}

fn load_bytes(l: &State, source: &[u8], name: Text, mode: Text) -> c_int {
    push_loaded(l, |vm, environment| {
        let source = vm.heap.string(source)?;
        let name = vm.heap.string(name.given().map_or(b"?", |_| name.bytes()))?;
        vm.load(source, name, mode_bytes(&mode), environment)
    })
}

#[unsafe(no_mangle)]
extern "C" fn luaL_loadbufferx(
    l: &State,
    source: Text,
    len: usize,
    name: Text,
    mode: Text,
) -> c_int {
    load_bytes(l, source.first(len), name, mode)
}

#[unsafe(no_mangle)]
extern "C" fn luaL_loadstring(l: &State, source: Text) -> c_int {
    load_bytes(l, source.bytes(), source, Text::NULL)
}

#[unsafe(no_mangle)]
extern "C" fn luaL_loadfilex(l: &State, path: Text, mode: Text) -> c_int {
    let path = path.given();
    push_loaded(l, |vm, environment| {
        vm.load_file(path.as_ref().map(Text::bytes), mode_bytes(&mode), environment)
    })
}

struct Reading {
    reader: Reader,
    data: *mut c_void,
    /// That of the function that called `lua_load`, whose indices the reader may use.
    window: Window,
}

/// Joins all the pieces of the reading that its argument points to.
extern "C" fn read_all(l: &State) -> c_int {
    // SAFETY: only `lua_load` calls this, and it waits meanwhile.
    let reading =
        unsafe { &*std::ptr::with_exposed_provenance::<Reading>(l.get(1).bits() as usize) };
    let mut buffer = Buffer::unused();
    buffer.begin(l);
    loop {
        let (own, mut len) = (l.stack.window(), 0);
        l.stack.restore(reading.window.up_to(own));
        let piece = (reading.reader)(l, reading.data, &mut len);
        l.stack.restore(own);
        if piece.given().is_none() || len == 0 {
            buffer.finish();
            return 1;
        }
        buffer.add(piece.first(len), -1);
    }
}

#[unsafe(no_mangle)]
extern "C" fn lua_load(
    l: &State,
    reader: Reader,
    data: *mut c_void,
    name: Text,
    mode: Text,
) -> c_int {
    let reading = Reading { reader, data, window: l.stack.window() };
    l.push(l.or_raise(light_function(l, &HIDDEN_C_FUNCTION, read_all)));
    l.push(Value::light(std::ptr::from_ref(&reading).expose_provenance()));
    let status = l.call_protected(1, 1, Value::NIL, None);
    let Some(source) = l.get(-1).as_str().filter(|_| status == status::OK) else { return status };
    let status = load_bytes(l, source.bytes(), name, mode);
    l.replace(2, l.get(-1));
    status
}

#[unsafe(no_mangle)]
extern "C" fn lua_dump(l: &State, writer: Writer, data: *mut c_void, strips: c_int) -> c_int {
    let (function, place) = (l.get(-1), l.stack.len() as c_int);
    if function.as_closure().is_none() {
        return 1;
    }
    let [dump, _] = l.builtin("string_dump", &[function, (strips != 0).into()]);
    // The writer may push and collect, so the function's slot keeps both alive.
    let both = l.vm().heap.new_list(&[function, dump]);
    l.set(place, l.or_raise(both).into());
    let dump = dump.as_str().expect("a dump is a string");
    let status = writer(l, dump.bytes().as_ptr(), dump.len(), data);
    l.set(place, function);
    status
}
