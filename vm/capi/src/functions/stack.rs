//! Rearranging the stack.

use std::ffi::c_int;

use moonwake_heap::{Event, Value};
use moonwake_vm::foreign::Error;

use crate::abi::{LARGEST_STACK, REGISTRY};
use crate::stack::{raise_first, sink_last};
use crate::state::State;

#[unsafe(no_mangle)]
pub extern "C" fn lua_absindex(l: &State, index: c_int) -> c_int {
    if index > 0 || index <= REGISTRY { index } else { lua_gettop(l) + 1 + index }
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_gettop(l: &State) -> c_int {
    l.stack.len() as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_settop(l: &State, index: c_int) {
    if index < 0 && l.last_closable.get() == 0 {
        l.stack.drop(!index as usize);
    } else {
        resize(l, index);
    }
}

#[inline(never)]
fn resize(l: &State, index: c_int) {
    let len = l.stack.len();
    let wanted = usize::try_from(index).unwrap_or_else(|_| len.saturating_sub(!index as usize));
    if l.last_closable.get() != 0 {
        l.close_slots(l.stack.base() + wanted, None);
    }
    l.stack.drop(len.saturating_sub(wanted));
    (len..wanted).for_each(|_| l.push(Value::NIL));
}

#[unsafe(no_mangle)]
extern "C" fn lua_pushvalue(l: &State, index: c_int) {
    l.push(l.get(index));
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_rotate(l: &State, index: c_int, steps: c_int) {
    let Some(first) = l.stack.offset(index) else { return };
    l.stack.last(l.stack.top() - first, |values| match steps {
        1 => sink_last(values),
        -1 => raise_first(values),
        _ => rotate(values, steps),
    });
}

#[inline(never)]
fn rotate(values: &mut [Value], steps: c_int) {
    values.rotate_right(steps.rem_euclid(values.len() as c_int) as usize);
}

#[unsafe(no_mangle)]
extern "C" fn lua_copy(l: &State, from: c_int, to: c_int) {
    l.set(to, l.get(from));
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_checkstack(l: &State, more: c_int) -> c_int {
    #[cold]
    fn grow(l: &State, more: usize) -> bool {
        l.stack.top() + more <= LARGEST_STACK && l.stack.reserve(&l.vm().heap, more).is_ok()
    }
    let more = more.max(0) as usize;
    (l.stack.has_room(more) || grow(l, more)).into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_xmove(from: &State, to: &State, count: c_int) {
    from.move_to(to, count.max(0) as usize);
}

#[unsafe(no_mangle)]
extern "C" fn lua_toclose(l: &State, index: c_int) {
    let value = l.get(index);
    let Some(offset) = l.stack.offset(index).filter(|_| value.is_truthy()) else { return };
    if l.vm().metamethod(value, Event::Close).is_nil() {
        l.raise(Error::runtime("variable '(C temporary)' got a non-closable value"));
    }
    l.add_closable(offset);
}

#[unsafe(no_mangle)]
extern "C" fn lua_closeslot(l: &State, index: c_int) {
    l.stack.offset(index).inspect(|&offset| l.close_slots(offset, None));
    l.set(index, Value::NIL);
}
