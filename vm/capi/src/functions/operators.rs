//! Lua's operators. Whatever needs a metamethod or ends in an error is left to the interpreter.

use std::ffi::c_int;

use moonwake_heap::{Event, Value};
use moonwake_syntax::{ArithOp, CompareOp, arith};
use moonwake_vm::foreign::{compare_primitives, is_textual};

use crate::state::State;

/// In the order of their numbers. The unary operators follow.
const BINARY: [ArithOp; 12] = {
    use ArithOp::*;
    [Add, Sub, Mul, Mod, Pow, Div, FloorDiv, And, Or, Xor, Shl, Shr]
};

#[unsafe(no_mangle)]
extern "C" fn lua_arith(l: &State, number: c_int) {
    let op = BINARY.get(number as usize);
    let b = l.pop();
    let a = if op.is_some() { l.pop() } else { b };
    let direct = || arith(*op?, a.as_number()?, b.as_number()?).ok();
    match direct() {
        Some(result) => l.push(result),
        None => l.call_with(l.routine("c_arith"), &[i64::from(number).into(), a, b], 1),
    }
}

#[unsafe(no_mangle)]
extern "C" fn lua_rawequal(l: &State, a: c_int, b: c_int) -> c_int {
    l.find(a).zip(l.find(b)).is_some_and(|(a, b)| a.raw_equals(b)).into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_compare(l: &State, a: c_int, b: c_int, number: c_int) -> c_int {
    let op = [CompareOp::Eq, CompareOp::Lt, CompareOp::Le].get(number as usize).copied();
    let (Some(a), Some(b), Some(op)) = (l.find(a), l.find(b), op) else { return 0 };
    let truth = compare_primitives(op, a, b).unwrap_or_else(|| {
        if op == CompareOp::Eq && l.vm().binary_metamethod(a, b, Event::Eq).is_nil() {
            return false;
        }
        l.call_with(l.routine("c_compare"), &[i64::from(number).into(), a, b], 1);
        l.pop().is_truthy()
    });
    truth.into()
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_concat(l: &State, count: c_int) {
    let mut left = (count.max(0) as usize).min(l.stack.len());
    if left == 0 {
        l.push_string(b"");
    }
    while left > 1 {
        let textual =
            |values: &mut [Value]| values.iter().rev().take_while(|&&v| is_textual(v)).count();
        let run = l.stack.last(left, textual);
        if run < 2 {
            l.insert(2, l.routine("c_concat"));
            l.call(2, 1, None);
        } else {
            let joined =
                l.allocating(|vm| l.stack.last(run, |parts| vm.join(parts.iter().copied())));
            l.replace(run, joined);
        }
        left -= run.max(2) - 1;
    }
    l.poll();
}

#[unsafe(no_mangle)]
pub extern "C" fn lua_len(l: &State, index: c_int) {
    let value = l.get(index);
    let table = value.as_table().filter(|_| l.vm().metamethod(value, Event::Len).is_nil());
    match table.map(|table| table.len()).or(value.as_str().map(|string| string.len())) {
        Some(len) => l.push(len as i64),
        None => l.call_with(l.routine("c_length"), &[value], 1),
    }
}
