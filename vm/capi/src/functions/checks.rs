//! Checking the arguments of a C function.

use std::ffi::{c_int, c_void};

use moonwake_heap::{Event, Tag, Value};
use moonwake_vm::foreign::Error;

use super::stack::lua_checkstack;
use super::values::{lend_string, lua_type, to_float, to_string, userdata_address};
use crate::abi::{NO_TYPE, Text, VERSION, type_name};
use crate::state::State;

#[cold]
fn bad_argument(l: &State, index: c_int, problem: &[&[u8]]) -> ! {
    // The VM's own errors number arguments from 1.
    let n = usize::try_from(super::stack::lua_absindex(l, index)).unwrap_or(0).max(1);
    l.raise(Error::argument(n, problem.concat()))
}

#[cold]
fn wrong_type(l: &State, index: c_int, expected: &[u8]) -> ! {
    let value = l.get(index);
    let name = l.vm().metamethod(value, Event::Name).as_str();
    let actual = match &name {
        Some(name) => name.bytes(),
        None if value.tag() == Tag::Light => b"light userdata",
        None => type_name(lua_type(l, index)).to_bytes(),
    };
    bad_argument(l, index, &[expected, b" expected, got ", actual])
}

#[unsafe(no_mangle)]
extern "C" fn luaL_argerror(l: &State, index: c_int, problem: Text) -> c_int {
    bad_argument(l, index, &[problem.bytes()])
}

#[unsafe(no_mangle)]
extern "C" fn luaL_typeerror(l: &State, index: c_int, expected: Text) -> c_int {
    wrong_type(l, index, expected.bytes())
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checktype(l: &State, index: c_int, expected: c_int) {
    if lua_type(l, index) != expected {
        wrong_type(l, index, type_name(expected).to_bytes());
    }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checkany(l: &State, index: c_int) {
    if lua_type(l, index) == NO_TYPE {
        bad_argument(l, index, &[b"value expected"]);
    }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checklstring(l: &State, index: c_int, len: Option<&mut usize>) -> Text {
    let string = to_string(l, index).unwrap_or_else(|| wrong_type(l, index, b"string"));
    lend_string(Some(string), len)
}

#[unsafe(no_mangle)]
extern "C" fn luaL_optlstring(
    l: &State,
    index: c_int,
    default: Text,
    len: Option<&mut usize>,
) -> Text {
    if !l.get(index).is_nil() {
        return luaL_checklstring(l, index, len);
    }
    len.into_iter().for_each(|len| *len = default.bytes().len());
    default
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checknumber(l: &State, index: c_int) -> f64 {
    to_float(l.get(index)).unwrap_or_else(|| wrong_type(l, index, b"number"))
}

#[unsafe(no_mangle)]
extern "C" fn luaL_optnumber(l: &State, index: c_int, default: f64) -> f64 {
    if l.get(index).is_nil() { default } else { luaL_checknumber(l, index) }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checkinteger(l: &State, index: c_int) -> i64 {
    l.get(index).as_int().unwrap_or_else(|| coerce_to_integer(l, index))
}

#[inline(never)]
fn coerce_to_integer(l: &State, index: c_int) -> i64 {
    l.get(index).coerce_to_int().unwrap_or_else(|| match l.get(index).coerce_to_number() {
        Some(_) => bad_argument(l, index, &[b"number has no integer representation"]),
        None => wrong_type(l, index, b"number"),
    })
}

#[unsafe(no_mangle)]
extern "C" fn luaL_optinteger(l: &State, index: c_int, default: i64) -> i64 {
    if l.get(index).is_nil() { default } else { luaL_checkinteger(l, index) }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checkoption(
    l: &State,
    index: c_int,
    default: Text,
    options: *const Text,
) -> c_int {
    let word = match default.given() {
        Some(default) => luaL_optlstring(l, index, default, None),
        None => luaL_checklstring(l, index, None),
    };
    // SAFETY: the list ends in null.
    let mut options = (0..).map_while(|n| unsafe { options.add(n).read() }.given());
    let found = options.position(|option| option.bytes() == word.bytes());
    found.unwrap_or_else(|| bad_argument(l, index, &[b"invalid option '", word.bytes(), b"'"]))
        as c_int
}

/// What the registry has under the name of a type.
#[inline(always)]
pub fn registered(l: &State, name: Text) -> Value {
    let name = l.or_raise(l.name(name)).0;
    l.vm().registry.raw_get(name.into())
}

#[unsafe(no_mangle)]
extern "C" fn luaL_testudata(l: &State, index: c_int, name: Text) -> *mut c_void {
    let value = l.get(index);
    let is_userdata = matches!(value.tag(), Tag::Userdata | Tag::Light);
    let metatable = l.vm().metatable(value).filter(|_| is_userdata);
    match metatable.is_some_and(|metatable| Value::from(metatable) == registered(l, name)) {
        true => userdata_address(value),
        false => std::ptr::null_mut(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checkudata(l: &State, index: c_int, name: Text) -> *mut c_void {
    let address = luaL_testudata(l, index, name);
    if address.is_null() { wrong_type(l, index, name.bytes()) } else { address }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checkstack(l: &State, more: c_int, purpose: Text) {
    if !l.stack.has_room(more.max(0) as usize) {
        grow_or_raise(l, more, purpose);
    }
}

#[cold]
fn grow_or_raise(l: &State, more: c_int, purpose: Text) {
    if lua_checkstack(l, more) == 0 {
        l.raise(Error::library(match purpose.given() {
            Some(purpose) => [b"stack overflow (", purpose.bytes(), b")"].concat(),
            None => b"stack overflow".to_vec(),
        }));
    }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_checkversion_(l: &State, version: f64, sizes: usize) {
    let error = if version != VERSION {
        let (major, minor) = (version as i64 / 100, version as i64 % 100);
        Error::library(format!(
            "version mismatch: the module was built for Lua {major}.{minor}, not 5.4"
        ))
    } else if sizes != 16 * size_of::<i64>() + size_of::<f64>() {
        Error::library("the module was built for a Lua with other numeric types")
    } else {
        return;
    };
    l.raise(error)
}
