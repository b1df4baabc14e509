//! Calls, errors and coroutines.

use std::ffi::c_int;

use moonwake_heap::{Resumer, Status, Value};
use moonwake_vm::foreign::{Access, Defined, Error, NativeDef};

use crate::abi::{ALL_RESULTS, status};
use crate::control::status_of;
use crate::state::{KFunction, Sequel, State};

/// Like those of the `coroutine` module, but no level of the stack.
static RESUME: NativeDef = NativeDef::helper("c.resume", Access::Frames, |vm, args| {
    let thread = args.get(1).as_thread().ok_or_else(|| args.type_error(1, "thread"))?;
    vm.return_all(args.from(2))?;
    vm.resume(thread, Resumer::Resume).unwrap_or_else(|refusal| {
        let message = vm.word(refusal);
        vm.return_all([Value::FALSE, message])
    })
});

static CLOSE: NativeDef = NativeDef::helper("c.close", Access::Frames, |vm, args| {
    vm.close_coroutine(args.get(1).as_thread().ok_or_else(|| args.type_error(1, "thread"))?)
});

/// The number of arguments of a call, which has its function below them.
#[inline(always)]
fn arguments(l: &State, count: c_int) -> usize {
    let count = usize::try_from(count).ok().filter(|&count| count < l.stack.len());
    count.unwrap_or_else(|| l.raise(Error::runtime("not enough values on the stack for a call")))
}

#[unsafe(no_mangle)]
extern "C" fn lua_callk(
    l: &State,
    args: c_int,
    wanted: c_int,
    context: isize,
    k: Option<KFunction>,
) {
    l.call(arguments(l, args), wanted, k.map(|k| (k, context)));
}

#[unsafe(no_mangle)]
extern "C" fn lua_pcallk(
    l: &State,
    args: c_int,
    wanted: c_int,
    handler: c_int,
    context: isize,
    k: Option<KFunction>,
) -> c_int {
    l.call_protected(arguments(l, args), wanted, l.get(handler), k.map(|k| (k, context)))
}

#[unsafe(no_mangle)]
extern "C" fn lua_error(l: &State) -> c_int {
    l.raise(Error::value(l.pop()))
}

/// Returns the values above the first `kept`, which are those of the resume.
pub extern "C" fn return_resumed(l: &State, _: c_int, kept: isize) -> c_int {
    (l.stack.len() - kept as usize) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn lua_yieldk(l: &State, count: c_int, context: isize, k: Option<KFunction>) -> c_int {
    let is_hook = l.stack.function().as_native().is_some_and(|native| native.def().is_helper);
    if is_hook && l.is_yieldable() {
        l.hook_yields.set(true);
        return 0;
    }
    let count = (count.max(0) as usize).min(l.stack.len());
    let plainly = (return_resumed as KFunction, (l.stack.len() - count) as isize);
    l.yield_values(count, k.map_or(plainly, |k| (k, context)))
}

#[unsafe(no_mangle)]
extern "C" fn lua_isyieldable(l: &State) -> c_int {
    l.is_yieldable().into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_status(l: &State) -> c_int {
    match l.thread.status.get() {
        Status::Suspended => status::YIELD,
        Status::Failed => status_of(l.vm(), l.thread.error.get()),
        Status::Fresh | Status::Active | Status::Finished => status::OK,
    }
}

/// Calls a native with the coroutine of `l` and that one's last `args` values. Gives the running
/// state, whose stack has the results, how many they are after the first, and the truth of that.
fn operate<'a>(l: &'a State, native: &'static NativeDef, args: usize) -> (&'a State, usize, bool) {
    let caller = l.running();
    l.move_to(caller, args);
    let before = caller.stack.len() - args;
    caller.insert(args, l.thread.into());
    caller.insert(args + 1, l.native(native));
    caller
        .call_indirectly(args + 1, Sequel { shows_values: true, ..Sequel::new(ALL_RESULTS, None) });
    let count = caller.stack.len() - before - 1;
    let has_succeeded = caller.get(-1 - count as c_int).is_truthy();
    caller.stack.last(count + 1, |results| results.rotate_left(1));
    caller.stack.drop(1);
    (caller, count, has_succeeded)
}

#[unsafe(no_mangle)]
extern "C" fn lua_resume(
    l: &State,
    _: *const State,
    args: c_int,
    count: Option<&mut c_int>,
) -> c_int {
    l.need_frames();
    let args = (args.max(0) as usize).min(l.stack.len());
    match l.thread.status.get() {
        Status::Finished if l.stack.len() > args => l.revive(),
        Status::Fresh if l.stack.len() == args => l.thread.status.set(Status::Finished),
        _ => {}
    }
    // What the caller has left of the last yield's values goes.
    let stale = (l.stack.top() - args).saturating_sub(l.yielded_at.replace(usize::MAX));
    if l.thread.status.get() == Status::Suspended && stale <= l.stack.len() - args {
        l.stack.last(stale + args, |values| values.rotate_left(stale));
        l.stack.drop(stale);
    }
    let (caller, results, has_succeeded) = operate(l, &RESUME, args);
    let has_yielded = l.thread.status.get() == Status::Suspended;
    if has_yielded {
        l.yielded_at.set(l.stack.top());
    }
    l.stack.disarm();
    caller.move_to(l, results);
    l.lie_dormant();
    count.into_iter().for_each(|count| *count = results as c_int);
    match has_succeeded {
        true if has_yielded => status::YIELD,
        true => status::OK,
        false => status_of(l.vm(), l.get(-1)),
    }
}

/// Closes the slots that no C function owns. Each error replaces the one before.
pub fn close_all_slots(l: &State, mut has_failed: bool) -> bool {
    while l.push_closer(1, if has_failed { l.get(-1) } else { Value::NIL }) {
        has_failed |= l.call_protected(2, 0, Value::NIL, None) != status::OK;
    }
    has_failed
}

#[unsafe(no_mangle)]
extern "C" fn lua_closethread(l: &State, _: *const State) -> c_int {
    l.need_frames();
    let is_in_use = l.thread.status.get() == Status::Active;
    let mut has_failed = false;
    if !is_in_use {
        let (caller, results, has_succeeded) = operate(l, &CLOSE, 0);
        l.stack.disarm();
        caller.move_to(l, results);
        has_failed = !has_succeeded;
    } else if l.with_frames(|stack| !stack.frames.is_empty()) {
        l.push_string(b"cannot close a running coroutine");
        return status::RUNTIME;
    }
    let error = close_all_slots(l, has_failed).then(|| l.pop());
    l.stack.clear();
    error.inspect(|&error| l.push(error));
    l.lie_dormant();
    error.map_or(status::OK, |error| status_of(l.vm(), error))
}

#[unsafe(no_mangle)]
extern "C" fn lua_resetthread(l: &State) -> c_int {
    lua_closethread(l, std::ptr::null())
}
