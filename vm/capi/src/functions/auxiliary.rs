//! The rest of the auxiliary library: metatables, references, modules and results.

use std::ffi::{CStr, c_int};

use moonwake_heap::Value;
use moonwake_vm::foreign::{Error, Levels};

use super::checks::registered;
use super::operators::lua_len;
use super::stack::lua_absindex;
use super::tables::{
    assign_field, lua_createtable, lua_getfield, lua_rawseti, lua_setfield, lua_setglobal,
    lua_setmetatable, table_at,
};
use super::values::{lend_string, lua_pushcclosure, lua_pushstring, to_string};
use crate::abi::{REGISTRY, Text, type_number};
use crate::control::errno;
use crate::state::{CFunction, State};

/// The reference of nil.
const NIL_REFERENCE: c_int = -1;
/// Under this key a table has its first free reference. Each free one holds the next, or 0.
const FREE_LIST: i64 = 0;

#[unsafe(no_mangle)]
extern "C" fn luaL_newmetatable(l: &State, name: Text) -> c_int {
    let known = registered(l, name);
    if !known.is_nil() {
        l.push(known);
        return 0;
    }
    lua_createtable(l, 0, 0);
    // It is a class, so compiled code may assume what it holds.
    table_at(l, -1).make_own(&mut l.vm().heap);
    lua_pushstring(l, name);
    lua_setfield(l, -2, c"__name".into());
    l.push(l.get(-1));
    lua_setfield(l, REGISTRY, name);
    1
}

#[unsafe(no_mangle)]
extern "C" fn luaL_setmetatable(l: &State, name: Text) {
    l.push(registered(l, name));
    lua_setmetatable(l, -2);
}

#[unsafe(no_mangle)]
extern "C" fn luaL_getmetafield(l: &State, index: c_int, name: Text) -> c_int {
    let metatable = l.vm().metatable(l.get(index));
    let field =
        Value::from(metatable.map(|table| table.raw_get(l.or_raise(l.name(name)).0.into())));
    if !field.is_nil() {
        l.push(field);
    }
    type_number(field)
}

#[unsafe(no_mangle)]
extern "C" fn luaL_callmeta(l: &State, index: c_int, name: Text) -> c_int {
    let object = l.get(index);
    if luaL_getmetafield(l, index, name) == 0 {
        return 0;
    }
    l.push(object);
    l.call(1, 1, None);
    1
}

#[unsafe(no_mangle)]
extern "C" fn luaL_tolstring(l: &State, index: c_int, len: Option<&mut usize>) -> Text {
    if luaL_callmeta(l, index, c"__tostring".into()) == 0 {
        l.push(l.builtin("plain_text", &[l.get(index)])[0]);
        l.poll();
    }
    let text = to_string(l, -1);
    let text = text.unwrap_or_else(|| l.raise(Error::library("'__tostring' must return a string")));
    lend_string(Some(text), len)
}

#[unsafe(no_mangle)]
extern "C" fn luaL_len(l: &State, index: c_int) -> i64 {
    lua_len(l, index);
    let len = l.pop().coerce_to_int();
    len.unwrap_or_else(|| l.raise(Error::library("object length is not an integer")))
}

#[unsafe(no_mangle)]
extern "C" fn luaL_where(l: &State, level: c_int) {
    l.push_owned(l.with_frames(|stack| stack.position_of_level(level as usize)));
}

#[unsafe(no_mangle)]
extern "C" fn luaL_ref(l: &State, index: c_int) -> c_int {
    if l.get(-1).is_nil() {
        l.stack.drop(1);
        return NIL_REFERENCE;
    }
    let (index, table) = (lua_absindex(l, index), table_at(l, index));
    let free = table.get_int(FREE_LIST).as_int().filter(|&free| free != 0);
    if let Some(free) = free {
        l.push(table.get_int(free));
        lua_rawseti(l, index, FREE_LIST);
    }
    let reference = free.unwrap_or(table.len() as i64 + 1);
    lua_rawseti(l, index, reference);
    reference as c_int
}

#[unsafe(no_mangle)]
extern "C" fn luaL_unref(l: &State, index: c_int, reference: c_int) {
    if reference > 0 {
        let index = lua_absindex(l, index);
        l.push(table_at(l, index).get_int(FREE_LIST).as_int().unwrap_or(0));
        lua_rawseti(l, index, reference.into());
        l.push(i64::from(reference));
        lua_rawseti(l, index, FREE_LIST);
    }
}

/// C's `luaL_Reg`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Registration {
    name: Text,
    function: Option<CFunction>,
}

#[unsafe(no_mangle)]
extern "C" fn luaL_setfuncs(l: &State, list: *const Registration, upvalues: c_int) {
    // SAFETY: the list ends in an entry without a name.
    let entries = (0..).map(|n| unsafe { list.add(n).read() });
    for Registration { name, function } in entries.take_while(|entry| entry.name.given().is_some())
    {
        match function {
            Some(function) => {
                (0..upvalues).for_each(|_| l.push(l.get(-upvalues)));
                lua_pushcclosure(l, function, upvalues);
            }
            None => l.push(false),
        }
        assign_field(l, l.get(-2 - upvalues), name, true);
    }
    l.stack.drop(upvalues.max(0) as usize);
}

#[unsafe(no_mangle)]
extern "C" fn luaL_getsubtable(l: &State, index: c_int, name: Text) -> c_int {
    let index = lua_absindex(l, index);
    lua_getfield(l, index, name);
    if l.get(-1).as_table().is_some() {
        return 1;
    }
    l.stack.drop(1);
    lua_createtable(l, 0, 0);
    l.push(l.get(-1));
    lua_setfield(l, index, name);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn luaL_requiref(l: &State, name: Text, open: CFunction, is_global: c_int) {
    luaL_getsubtable(l, REGISTRY, c"_LOADED".into());
    lua_getfield(l, -1, name);
    if !l.get(-1).is_truthy() {
        l.stack.drop(1);
        lua_pushcclosure(l, open, 0);
        lua_pushstring(l, name);
        l.call(1, 1, None);
        l.push(l.get(-1));
        lua_setfield(l, -3, name);
    }
    l.replace(2, l.get(-1));
    if is_global != 0 {
        l.push(l.get(-1));
        lua_setglobal(l, name);
    }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_fileresult(l: &State, has_succeeded: c_int, path: Text) -> c_int {
    let number = errno();
    if has_succeeded != 0 {
        l.push(true);
        return 1;
    }
    // SAFETY: it gives a C string, which lasts until this thread's next call.
    let reason = unsafe { CStr::from_ptr(libc::strerror(number)) }.to_bytes();
    l.push(Value::NIL);
    l.push_owned([path.bytes(), path.given().map_or(b"", |_| b": "), reason].concat());
    l.push(i64::from(number));
    3
}

#[unsafe(no_mangle)]
extern "C" fn luaL_execresult(l: &State, status: c_int) -> c_int {
    if status != 0 && errno() != 0 {
        return luaL_fileresult(l, 0, Text::NULL);
    }
    let (how, code) = match status {
        _ if libc::WIFSIGNALED(status) => (c"signal", libc::WTERMSIG(status)),
        _ if libc::WIFEXITED(status) => (c"exit", libc::WEXITSTATUS(status)),
        _ => (c"exit", status),
    };
    l.push((status == 0).then_some(true));
    lua_pushstring(l, how.into());
    l.push(i64::from(code));
    3
}
