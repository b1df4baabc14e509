//! Values on their way between C and the stack.

use std::ffi::{c_int, c_void};

use moonwake_heap::{Gc, Str, Tag, Value};
use moonwake_syntax::parse_number;
use moonwake_vm::foreign::{CStream, Defined, Digits, is_textual, share_with_c};

use crate::abi::{NO_TYPE, Text, type_name, type_number};
use crate::activation::{C_FUNCTION, address_value, light_function};
use crate::state::{CFunction, State};

#[unsafe(no_mangle)]
pub extern "C" fn lua_type(l: &State, index: c_int) -> c_int {
    l.find(index).map_or(NO_TYPE, type_number)
}

#[unsafe(no_mangle)]
extern "C" fn lua_typename(_: *const State, number: c_int) -> Text {
    type_name(number).into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_isnumber(l: &State, index: c_int) -> c_int {
    l.get(index).coerce_to_number().is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_isstring(l: &State, index: c_int) -> c_int {
    is_textual(l.get(index)).into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_iscfunction(l: &State, index: c_int) -> c_int {
    (l.get(index).tag() == Tag::Native).into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_isinteger(l: &State, index: c_int) -> c_int {
    (l.get(index).tag() == Tag::Int).into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_isuserdata(l: &State, index: c_int) -> c_int {
    matches!(l.get(index).tag(), Tag::Userdata | Tag::Light).into()
}

#[inline(always)]
pub fn to_float(value: Value) -> Option<f64> {
    value.number_as_float().or_else(|| Value::from(value.coerce_to_number()).number_as_float())
}

/// Gives `found`, or zero, and says in `flag` which.
#[inline(always)]
fn or_zero<T: Default>(found: Option<T>, flag: Option<&mut c_int>) -> T {
    flag.into_iter().for_each(|flag| *flag = found.is_some().into());
    found.unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn lua_tonumberx(l: &State, index: c_int, is_number: Option<&mut c_int>) -> f64 {
    or_zero(to_float(l.get(index)), is_number)
}

#[unsafe(no_mangle)]
extern "C" fn lua_tointegerx(l: &State, index: c_int, is_integer: Option<&mut c_int>) -> i64 {
    or_zero(l.get(index).coerce_to_int(), is_integer)
}

#[unsafe(no_mangle)]
extern "C" fn lua_toboolean(l: &State, index: c_int) -> c_int {
    l.get(index).is_truthy().into()
}

/// The string at an index. A number there is replaced by its text.
#[inline(always)]
pub fn to_string(l: &State, index: c_int) -> Option<Gc<Str>> {
    l.get(index).as_str().or_else(|| convert_in_place(l, index))
}

#[inline(never)]
fn convert_in_place(l: &State, index: c_int) -> Option<Gc<Str>> {
    let string = l.vm().heap.small_string(Digits::of(l.get(index))?.bytes());
    l.set(index, string.into());
    l.poll();
    Some(string)
}

/// Gives C a string or null, and its length if that is wanted.
#[inline(always)]
pub fn lend_string(string: Option<Gc<Str>>, len: Option<&mut usize>) -> Text {
    len.into_iter().for_each(|len| *len = string.map_or(0, Gc::<Str>::len));
    string.map_or(Text::NULL, Text::from)
}

#[unsafe(no_mangle)]
extern "C" fn lua_tolstring(l: &State, index: c_int, len: Option<&mut usize>) -> Text {
    lend_string(to_string(l, index), len)
}

#[unsafe(no_mangle)]
extern "C" fn lua_rawlen(l: &State, index: c_int) -> u64 {
    let value = l.get(index);
    let of_userdata = || match value.as_userdata()?.block() {
        Some(block) => Some(block.len()),
        None => stream_of(value).map(|_| size_of::<CStream>()),
    };
    let len = value.as_table().map(|table| table.len()).or(value.as_str().map(|text| text.len()));
    len.or_else(of_userdata).unwrap_or(0) as u64
}

#[unsafe(no_mangle)]
extern "C" fn lua_tocfunction(l: &State, index: c_int) -> usize {
    let function = l.get(index).as_native().filter(|native| native.def().is_foreign);
    function.map_or(0, |function| function.upvalue(0).bits() as usize)
}

/// The closer of the `io` library's own files. Its caller has marked the file as closed.
extern "C" fn close_file(l: &State) -> c_int {
    let file = l.get(1);
    // SAFETY: it lasts as long as the file, which is on the stack.
    stream_of(file)
        .inspect(|&stream| unsafe { (*stream).closer = close_file as CFunction as usize });
    let before = l.stack.len();
    l.call_with(l.routine("file_close"), &[file], crate::abi::ALL_RESULTS);
    (l.stack.len() - before) as c_int
}

#[cold]
#[inline(never)]
fn stream_of(value: Value) -> Option<*mut CStream> {
    share_with_c(value, close_file as CFunction as usize).map(|stream| stream.as_ptr())
}

/// What C sees of a userdata. One that holds a Rust value has an address, but no bytes there.
#[inline(always)]
pub fn userdata_address(value: Value) -> *mut c_void {
    #[inline(never)]
    fn of_rust_value(value: Value) -> *mut c_void {
        let own = std::ptr::with_exposed_provenance_mut(value.bits() as usize);
        stream_of(value).map_or(own, <*mut _>::cast)
    }
    match value.as_userdata().map(|userdata| userdata.block()) {
        Some(Some(block)) => block.as_ptr().cast(),
        Some(None) => of_rust_value(value),
        None if value.tag() == Tag::Light => {
            std::ptr::with_exposed_provenance_mut(value.bits() as usize)
        }
        None => std::ptr::null_mut(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn lua_touserdata(l: &State, index: c_int) -> *mut c_void {
    userdata_address(l.get(index))
}

#[unsafe(no_mangle)]
extern "C" fn lua_tothread(l: &State, index: c_int) -> Option<&'static State> {
    let thread = l.get(index).as_thread()?;
    if thread.extension.get().is_none() {
        l.need_frames();
    }
    Some(l.or_raise(State::of(l.vm(), thread)))
}

#[unsafe(no_mangle)]
extern "C" fn lua_topointer(l: &State, index: c_int) -> usize {
    let value = l.get(index);
    match value.tag() {
        Tag::Userdata | Tag::Light => userdata_address(value).addr(),
        _ if value.is_collectable() => value.bits() as usize,
        _ => 0,
    }
}

#[unsafe(no_mangle)]
extern "C" fn lua_pushnil(l: &State) {
    l.push(Value::NIL);
}

#[unsafe(no_mangle)]
extern "C" fn lua_pushnumber(l: &State, number: f64) {
    l.push(number);
}

#[unsafe(no_mangle)]
extern "C" fn lua_pushinteger(l: &State, integer: i64) {
    l.push(integer);
}

#[unsafe(no_mangle)]
extern "C" fn lua_pushboolean(l: &State, truth: c_int) {
    l.push(truth != 0);
}

#[unsafe(no_mangle)]
extern "C" fn lua_pushlightuserdata(l: &State, address: *mut c_void) {
    l.push(Value::light(address.expose_provenance()));
}

#[unsafe(no_mangle)]
extern "C" fn lua_pushlstring(l: &State, text: Text, len: usize) -> Text {
    l.push_string(text.first(len)).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_pushstring(l: &State, text: Text) -> Text {
    let string = text.given().map(|text| l.allocating(|_| l.name(text)).0);
    l.push(string);
    l.poll();
    lend_string(string, None)
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_pushcclosure(l: &State, function: CFunction, upvalues: c_int) {
    if upvalues <= 0 {
        return l.push(l.or_raise(light_function(l, &C_FUNCTION, function)));
    }
    let count = upvalues as usize + 1;
    l.insert(count - 1, address_value(function));
    l.replace(count, l.stack.last(count, |upvalues| l.vm().new_native(&C_FUNCTION, upvalues)));
    l.poll();
}

#[unsafe(no_mangle)]
extern "C" fn lua_pushthread(l: &State) -> c_int {
    l.push(l.thread);
    l.is_main.into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_stringtonumber(l: &State, text: Text) -> usize {
    parse_number(text.bytes())
        .inspect(|&number| l.push(number))
        .map_or(0, |_| text.bytes().len() + 1)
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_newuserdatauv(l: &State, len: usize, user_values: c_int) -> *mut c_void {
    let user_values = user_values.clamp(0, u16::MAX.into()) as u16;
    let userdata = l.allocating(|vm| vm.heap.new_block(len, user_values));
    l.push(userdata);
    l.poll();
    userdata_address(userdata.into())
}

#[unsafe(no_mangle)]
extern "C" fn lua_getiuservalue(l: &State, index: c_int, n: c_int) -> c_int {
    let userdata = l.get(index).as_userdata();
    let value = userdata.and_then(|userdata| userdata.user_value(n.wrapping_sub(1) as usize));
    l.push(value);
    value.map_or(NO_TYPE, type_number)
}

#[unsafe(no_mangle)]
extern "C" fn lua_setiuservalue(l: &State, index: c_int, n: c_int) -> c_int {
    let (userdata, value, place) =
        (l.get(index).as_userdata(), l.pop(), n.wrapping_sub(1) as usize);
    userdata.is_some_and(|userdata| userdata.set_user_value(&mut l.vm().heap, place, value)).into()
}
