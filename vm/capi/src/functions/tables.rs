//! Tables and metatables. Stores go the VM's own way, so they invalidate compiled code as any does.

use std::ffi::{c_int, c_void};

use moonwake_heap::{Event, Gc, Naming, Table, Tag, Value};
use moonwake_vm::foreign::{Error, store};

use crate::abi::{GLOBALS, Text, type_number};
use crate::state::State;

/// A longer chain of `__index` tables is left to the interpreter.
const LONGEST_CHAIN: usize = 16;
/// A table that is made for more names than this is a dictionary, and needs no slots.
const MOST_SLOTS: c_int = 16;

#[inline(always)]
pub fn table_at(l: &State, index: c_int) -> Gc<Table> {
    l.get(index).as_table().unwrap_or_else(|| l.raise(Error::runtime("table expected")))
}

pub fn globals(l: &State) -> Value {
    l.vm().registry.get_int(GLOBALS)
}

#[inline(always)]
fn push_typed(l: &State, value: Value) -> c_int {
    l.push(value);
    type_number(value)
}

/// Pushes `object[key]`, given what a table has there itself.
#[inline(always)]
fn push_item(l: &State, object: Value, key: Value, own: impl FnOnce(Gc<Table>) -> Value) -> c_int {
    if let Some(table) = object.as_table() {
        let value = own(table);
        if !value.is_nil() || table.lacks(Event::Index) {
            return push_typed(l, value);
        }
    }
    push_inherited(l, object, key)
}

#[inline(never)]
fn push_inherited(l: &State, mut object: Value, key: Value) -> c_int {
    for _ in 0..LONGEST_CHAIN {
        let handler = l.vm().metamethod(object, Event::Index);
        if handler.is_nil() && object.tag() == Tag::Table {
            return push_typed(l, Value::NIL);
        }
        let Some(table) = handler.as_table() else { break };
        let value = table.raw_get(key);
        if !value.is_nil() {
            return push_typed(l, value);
        }
        object = handler;
    }
    l.call_with(l.routine("host_get"), &[object, key], 1);
    type_number(l.get(-1))
}

#[inline(always)]
fn push_field(l: &State, object: Value, name: Text) -> c_int {
    let key = l.or_raise(l.name(name)).0.into();
    push_item(l, object, key, |table| table.raw_get(key))
}

#[unsafe(no_mangle)]
extern "C" fn lua_getglobal(l: &State, name: Text) -> c_int {
    push_field(l, globals(l), name)
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_getfield(l: &State, index: c_int, name: Text) -> c_int {
    push_field(l, l.get(index), name)
}

#[unsafe(no_mangle)]
extern "C" fn lua_gettable(l: &State, index: c_int) -> c_int {
    let (object, key) = (l.get(index), l.pop());
    push_item(l, object, key, |table| table.raw_get(key))
}

#[unsafe(no_mangle)]
extern "C" fn lua_geti(l: &State, index: c_int, key: i64) -> c_int {
    push_item(l, l.get(index), key.into(), |table| table.get_int(key))
}

#[unsafe(no_mangle)]
extern "C" fn lua_rawget(l: &State, index: c_int) -> c_int {
    let table = table_at(l, index);
    push_typed(l, table.raw_get(l.pop()))
}

#[unsafe(no_mangle)]
extern "C" fn lua_rawgeti(l: &State, index: c_int, key: i64) -> c_int {
    push_typed(l, table_at(l, index).get_int(key))
}

#[unsafe(no_mangle)]
extern "C" fn lua_rawgetp(l: &State, index: c_int, key: *const c_void) -> c_int {
    push_typed(l, table_at(l, index).raw_get(Value::light(key.expose_provenance())))
}

/// Stores the value on top of the stack, and leaves it there.
#[inline(always)]
fn store_top(l: &State, table: Gc<Table>, key: Value, naming: Naming) {
    let value = l.get(-1);
    l.allocating(|vm| store(&mut vm.heap, table, key, value, naming));
}

/// `object[key] = value`, for the value on top of the stack. It then drops `count` values.
#[inline(always)]
fn assign(l: &State, object: Value, key: Value, naming: Naming, count: usize) {
    let is_raw = |table: &Gc<Table>| {
        table.lacks(Event::NewIndex)
            || l.vm().metamethod(object, Event::NewIndex).is_nil()
            || !table.raw_get(key).is_nil()
    };
    match object.as_table().filter(is_raw) {
        Some(table) => store_top(l, table, key, naming),
        None => l.call_with(l.routine("host_set"), &[object, key, l.get(-1)], 0),
    }
    l.stack.drop(count);
}

/// A name that comes by the same pointer again is taken for a literal. Others may be data.
pub fn assign_field(l: &State, object: Value, name: Text, is_literal: bool) {
    let (key, is_known) = l.or_raise(l.name(name));
    let value = l.get(-1);
    l.push(key);
    l.push(value);
    let naming = if is_literal || is_known { Naming::Literal } else { Naming::Computed };
    assign(l, object, key.into(), naming, 3);
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_setglobal(l: &State, name: Text) {
    assign_field(l, globals(l), name, true);
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_setfield(l: &State, index: c_int, name: Text) {
    assign_field(l, l.get(index), name, false);
}

#[unsafe(no_mangle)]
extern "C" fn lua_settable(l: &State, index: c_int) {
    assign(l, l.get(index), l.get(-2), Naming::Computed, 2);
}

#[unsafe(no_mangle)]
extern "C" fn lua_seti(l: &State, index: c_int, key: i64) {
    assign(l, l.get(index), key.into(), Naming::Computed, 1);
}

#[unsafe(no_mangle)]
extern "C" fn lua_rawset(l: &State, index: c_int) {
    store_top(l, table_at(l, index), l.get(-2), Naming::Computed);
    l.stack.drop(2);
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_rawseti(l: &State, index: c_int, key: i64) {
    let (table, value) = (table_at(l, index), l.get(-1));
    l.allocating(|vm| store(&mut vm.heap, table, key.into(), value, Naming::Computed));
    l.stack.drop(1);
}

#[unsafe(no_mangle)]
extern "C" fn lua_rawsetp(l: &State, index: c_int, key: *const c_void) {
    store_top(l, table_at(l, index), Value::light(key.expose_provenance()), Naming::Computed);
    l.stack.drop(1);
}

/// The kind of an array part depends on its first item, so there is nothing to reserve for `_items`.
#[unsafe(no_mangle)]
pub extern "C" fn lua_createtable(l: &State, _items: c_int, names: c_int) {
    let heap = &mut l.vm().heap;
    let table = match names {
        1..=MOST_SLOTS => {
            let site = heap.new_site(std::iter::empty(), names as usize, false);
            heap.new_table_at(site)
        }
        _ => heap.new_table(),
    };
    l.push(table);
    l.poll();
}

#[unsafe(no_mangle)]
extern "C" fn lua_next(l: &State, index: c_int) -> c_int {
    let table = table_at(l, index);
    let cursor = table.cursor_after(l.pop());
    let cursor = cursor.unwrap_or_else(|| l.raise(Error::runtime("invalid key to 'next'")));
    let Some((key, value, _)) = table.next_from(cursor) else { return 0 };
    l.push(key);
    l.push(value);
    1
}

#[unsafe(no_mangle)]
extern "C" fn lua_getmetatable(l: &State, index: c_int) -> c_int {
    let value = l.get(index);
    l.vm().shown_metatable(value).inspect(|&metatable| l.push(metatable)).is_some().into()
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_setmetatable(l: &State, index: c_int) -> c_int {
    let value = l.get(index);
    match value.as_userdata() {
        Some(userdata) => userdata.set_stream(l.get(-1) == l.vm().library.roots.file_metatable),
        None if value.tag() != Tag::Table => l.need_frames(),
        None => {}
    }
    let metatable = l.pop().as_table();
    l.vm().set_metatable(value, metatable);
    1
}
