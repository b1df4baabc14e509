//! The debug interface, by way of the `debug` module's natives.

use std::ffi::{c_char, c_int, c_void};

use moonwake_heap::{Frame, Gc, Hook, Str, Table, Value, interrupt};
use moonwake_vm::foreign::Levels;

use super::calls::return_resumed;
use super::values::lua_pushstring;
use crate::abi::Text;
use crate::activation::{HIDDEN_C_FUNCTION, light_function};
use crate::control::keep;
use crate::state::{HookFunction, State};

/// C's `lua_Debug`.
#[repr(C)]
struct Record {
    event: c_int,
    name: Text,
    name_kind: Text,
    kind: Text,
    source: Text,
    source_len: usize,
    current_line: c_int,
    first_line: c_int,
    last_line: c_int,
    upvalues: u8,
    params: u8,
    is_vararg: c_char,
    is_tail_call: c_char,
    first_transferred: u16,
    transferred: u16,
    short_source: [u8; 60],
    /// The index of the frame. Modules do not look at it.
    frame: usize,
}

/// The events of hooks, in the order of their numbers. A mask has a bit for each of the first four.
const EVENTS: [&str; 5] = ["call", "return", "line", "count", "tail call"];

/// A name as C sees it. C may keep the pointer, so the VM keeps the string.
fn lasting(l: &State, name: Value) -> Text {
    let kept = name.as_str().and_then(|_| l.or_raise(keep(l, name, |_| name)).as_str());
    kept.map_or(Text::NULL, Text::from)
}

/// The coroutine and the level that a record is about.
fn place_of(l: &State, record: &Record) -> Option<[Value; 2]> {
    let level = l.with_frames(|stack| stack.levels().position(|frame| frame == record.frame))?;
    Some([l.thread.into(), (level as i64).into()])
}

#[unsafe(no_mangle)]
extern "C" fn lua_getstack(l: &State, level: c_int, record: &mut Record) -> c_int {
    let frame = l.with_frames(|stack| stack.levels().nth(usize::try_from(level).ok()?));
    frame.inspect(|&frame| record.frame = frame).is_some().into()
}

impl Record {
    /// Copies what `debug.getinfo` has given for one option.
    fn fill(&mut self, l: &State, info: Gc<Table>, option: u8) {
        let field = |name| l.vm().field(info, name);
        let number = |name| field(name).as_int().unwrap_or(0);
        match option {
            b'S' => {
                self.kind = lasting(l, field("what"));
                (self.first_line, self.last_line) =
                    (number("linedefined") as c_int, number("lastlinedefined") as c_int);
                // A function in Lua keeps its source, which may be large.
                let source = field("source").as_str().filter(|_| self.first_line >= 0);
                self.source = source.map_or(c"=[C]".into(), Text::from);
                self.source_len = source.map_or(4, Gc::<Str>::len);
                let short = field("short_src").as_str();
                let short = short.as_ref().map_or(&[][..], Gc::bytes);
                let len = short.len().min(self.short_source.len() - 1);
                self.short_source[..len].copy_from_slice(&short[..len]);
                self.short_source[len] = 0;
            }
            b'l' => self.current_line = number("currentline") as c_int,
            b'u' => {
                (self.upvalues, self.params) = (number("nups") as u8, number("nparams") as u8);
                self.is_vararg = field("isvararg").is_truthy() as c_char;
            }
            b'n' => {
                (self.name, self.name_kind) =
                    (lasting(l, field("name")), lasting(l, field("namewhat")));
            }
            b't' => self.is_tail_call = field("istailcall").is_truthy() as c_char,
            b'r' => {
                self.first_transferred = number("ftransfer") as u16;
                self.transferred = number("ntransfer") as u16;
            }
            _ => {}
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn lua_getinfo(l: &State, options: Text, record: &mut Record) -> c_int {
    let (subject, options) = match options.bytes() {
        [b'>', options @ ..] => (Some([l.thread.into(), l.pop()]), options),
        options => (place_of(l, record), options),
    };
    let Some([thread, subject]) = subject else { return 0 };
    let is_known = |option: &u8| b"SlutnrLf".contains(option);
    let known = l.vm().string(options.iter().copied().filter(is_known).collect::<Vec<_>>());
    let [info, _] = l.builtin("debug_getinfo", &[thread, subject, l.or_raise(known)]);
    let Some(info) = info.as_table() else { return 0 };
    options.iter().for_each(|&option| record.fill(l, info, option));
    for (option, name) in [(b'f', "func"), (b'L', "activelines")] {
        if options.contains(&option) {
            l.push(l.vm().field(info, name));
        }
    }
    options.iter().all(is_known).into()
}

#[unsafe(no_mangle)]
extern "C" fn lua_getlocal(l: &State, record: Option<&Record>, n: c_int) -> Text {
    let n = i64::from(n).into();
    let Some(record) = record else {
        let function = Some(l.get(-1)).filter(|function| function.is_function());
        return function
            .map_or(Text::NULL, |f| lasting(l, l.builtin("debug_getlocal", &[f, n])[0]));
    };
    let Some([thread, level]) = place_of(l, record) else { return Text::NULL };
    push_named(l, l.builtin("debug_getlocal", &[thread, level, n]))
}

/// Pushes the value of a variable, if there is one, and gives its name.
fn push_named(l: &State, [name, value]: [Value; 2]) -> Text {
    if !name.is_nil() {
        l.push(value);
    }
    lasting(l, name)
}

/// Pops the value of a variable, if that has been set, and gives its name.
fn pop_named(l: &State, [name, _]: [Value; 2]) -> Text {
    l.stack.drop((!name.is_nil()).into());
    lasting(l, name)
}

#[unsafe(no_mangle)]
extern "C" fn lua_setlocal(l: &State, record: &Record, n: c_int) -> Text {
    let Some([thread, level]) = place_of(l, record) else { return Text::NULL };
    pop_named(l, l.builtin("debug_setlocal", &[thread, level, i64::from(n).into(), l.get(-1)]))
}

/// The arguments that name an upvalue, if there is a function at `index`.
fn upvalue(l: &State, index: c_int, n: c_int) -> Option<[Value; 2]> {
    l.need_frames();
    l.get(index).is_function().then(|| [l.get(index), i64::from(n).into()])
}

#[unsafe(no_mangle)]
extern "C" fn lua_getupvalue(l: &State, index: c_int, n: c_int) -> Text {
    let Some(upvalue) = upvalue(l, index, n) else { return Text::NULL };
    push_named(l, l.builtin("debug_getupvalue", &upvalue))
}

#[unsafe(no_mangle)]
extern "C" fn lua_setupvalue(l: &State, index: c_int, n: c_int) -> Text {
    let Some([function, n]) = upvalue(l, index, n) else { return Text::NULL };
    pop_named(l, l.builtin("debug_setupvalue", &[function, n, l.get(-1)]))
}

#[unsafe(no_mangle)]
extern "C" fn lua_upvalueid(l: &State, index: c_int, n: c_int) -> usize {
    upvalue(l, index, n)
        .map_or(0, |upvalue| l.builtin("debug_upvalueid", &upvalue)[0].bits() as usize)
}

#[unsafe(no_mangle)]
extern "C" fn lua_upvaluejoin(l: &State, index: c_int, n: c_int, other: c_int, other_n: c_int) {
    if let Some(([a, n], [b, other_n])) = upvalue(l, index, n).zip(upvalue(l, other, other_n)) {
        l.builtin("debug_upvaluejoin", &[a, n, b, other_n]);
    }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_traceback(l: &State, of: &State, message: Text, level: c_int) {
    l.need_frames();
    lua_pushstring(l, message);
    let arguments = [of.thread.into(), l.get(-1), i64::from(level).into()];
    l.replace(1, l.builtin("debug_traceback", &arguments)[0]);
    l.poll();
}

/// The VM's hook for all of C's. Its arguments are the event and the line.
extern "C" fn call_hook(l: &State) -> c_int {
    let Some(hook) = l.hook.get().or(l.shared.latest_hook.get()) else { return 0 };
    let (name, line) = (l.get(1).as_str(), l.get(2).as_int());
    let event =
        EVENTS.iter().position(|event| name.is_some_and(|name| name.holds(event.as_bytes())));
    l.stack.drop(2);
    // SAFETY: each of its fields may be zero.
    let mut record: Record = unsafe { std::mem::zeroed() };
    (record.event, record.current_line) =
        (event.unwrap_or(0) as c_int, line.unwrap_or(-1) as c_int);
    lua_getstack(l, 0, &mut record);
    // Unlike a hook in Lua, it may yield between two instructions.
    if let (Some(2 | 3), [.., hooked, own]) = (event, &mut l.vm().stack.frames[..]) {
        own.flags &= hooked.flags | !Frame::NO_YIELD;
    }
    hook(l, std::ptr::from_mut(&mut record).cast());
    if l.hook_yields.take() {
        l.yield_values(0, (return_resumed, 0));
    }
    0
}

/// Makes the native for [`call_hook`] in advance, since `lua_sethook` must not allocate.
pub fn prepare_hooks(l: &State) -> moonwake_vm::foreign::Result<()> {
    light_function(l, &HIDDEN_C_FUNCTION, call_hook).map(|native| l.shared.hook_caller.set(native))
}

/// What `lua_gethook` gives for a hook in Lua. Setting it puts that hook back.
extern "C" fn hook_in_lua(_: &State, _: *mut c_void) {}

/// A signal handler may call this, so it only writes fields and asks for a poll.
#[unsafe(no_mangle)]
extern "C" fn lua_sethook(l: &State, function: Option<HookFunction>, mask: c_int, count: c_int) {
    let (old, caller) = (l.thread.hook.get(), l.shared.hook_caller.get());
    if old.is_active() && old.function != caller {
        // The coroutine has held it before, so this needs no barrier.
        l.displaced_hook.set(old.function);
    }
    let is_in_lua = function.is_some_and(|f| std::ptr::fn_addr_eq(f, hook_in_lua as HookFunction));
    let has = |event: usize| function.is_some() && mask & 1 << event != 0;
    let count = if has(3) { count.max(0) as u32 } else { 0 };
    let mut hook = Hook {
        function: if is_in_lua { l.displaced_hook.get() } else { caller },
        on_call: has(0),
        on_return: has(1),
        on_line: has(2),
        count,
        countdown: count,
        ..Hook::default()
    };
    // An instruction whose events are being reported must not have them again.
    if old.events_done > 0 {
        (hook.last, hook.events_done) = (old.last, old.events_done);
    }
    l.hook.set(function);
    l.shared.latest_hook.set(function.filter(|_| !is_in_lua).or(l.shared.latest_hook.get()));
    l.thread.hook.set(hook);
    l.thread.has_hook.set(hook.is_active());
    l.vm().update_stepping();
    l.vm().heap.request(interrupt::INVALIDATED);
}

#[unsafe(no_mangle)]
extern "C" fn lua_gethook(l: &State) -> Option<HookFunction> {
    let hook = Some(l.thread.hook.get()).filter(Hook::is_active)?;
    match hook.function == l.shared.hook_caller.get() {
        true => l.hook.get().or(l.shared.latest_hook.get()),
        false => Some(hook_in_lua),
    }
}

#[unsafe(no_mangle)]
extern "C" fn lua_gethookmask(l: &State) -> c_int {
    let Hook { on_call, on_return, on_line, count, .. } = l.thread.hook.get();
    (0..)
        .zip([on_call, on_return, on_line, count > 0])
        .map(|(bit, on)| c_int::from(on) << bit)
        .sum()
}

#[unsafe(no_mangle)]
extern "C" fn lua_gethookcount(l: &State) -> c_int {
    l.thread.hook.get().count as c_int
}
