//! The `debug` module.

mod info;
mod traceback;
mod variables;

use moonwake_heap::{Gc, Hook, Stack, Thread, Value};

use super::arguments::before_zero;
use super::base::new_metatable;
use super::io::{interruptibly, waiting};
use super::{Part, Stream};
use crate::error::{Result, compose};
use crate::exec::{DEEPEST_NESTING, is_external};
use crate::native::{Access, Args, NativeDef, Ret, Unfinished};
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "debug",
    natives: &[
        &NativeDef::new("debug.traceback", Access::Frames, traceback::traceback),
        &NativeDef::new("debug.getinfo", Access::Frames, info::getinfo),
        &NativeDef::new("debug.getlocal", Access::Frames, variables::getlocal),
        &NativeDef::new("debug.setlocal", Access::Frames, variables::setlocal),
        &NativeDef::new("debug.getupvalue", Access::Frames, variables::getupvalue),
        &NativeDef::new("debug.setupvalue", Access::Frames, variables::setupvalue),
        &NativeDef::new("debug.upvalueid", Access::NoTables, variables::upvalueid),
        &NativeDef::new("debug.upvaluejoin", Access::Frames, variables::upvaluejoin),
        &NativeDef::new("debug.sethook", Access::Frames, sethook),
        &NativeDef::new("debug.gethook", Access::NoTables, gethook),
        &NativeDef::new("debug.getregistry", Access::NoTables, |vm, _| Ret::one(vm.registry)),
        &NativeDef::new("debug.getmetatable", Access::WritesTables, |vm, args| {
            Ret::one(vm.shown_metatable(args.any(1)?))
        }),
        &NativeDef {
            in_place: Some(|vm, args| match args.get(1).as_table() {
                Some(_) => vm.run_for_compiled_code(|vm| setmetatable(vm, args)),
                None => vm.leave_unfinished(Unfinished::Deferred),
            }),
            ..NativeDef::new("debug.setmetatable", Access::Frames, setmetatable)
        },
        &NativeDef::new("debug.getuservalue", Access::NoTables, variables::getuservalue),
        &NativeDef::new("debug.setuservalue", Access::NoTables, variables::setuservalue),
        &NativeDef::new("debug.setcstacklimit", Access::NoTables, |_, args| {
            args.int(1).and(Ret::one(i64::from(DEEPEST_NESTING)))
        }),
        &NativeDef::new("debug.debug", Access::NoTables, |_, _| Ok(Ret::None))
            .with_body(|_, _| true),
        &NativeDef { is_helper: true, ..waiting!("ask", ask) },
    ],
    code: r#"
        function body_debug_debug()
          local line = ask("")
          while line do
            local ok, err = load(line, "=(debug command)")
            if ok then ok, err = protect(ok, nil) end
            line = ask(ok and "" or text_of(err) .. "\n")
          end
        end"#,
    finish: |_, _| Ok(()),
};

/// The coroutine that an optional first argument names, and the number of the next argument.
fn thread_argument(vm: &Vm, args: Args) -> (Gc<Thread>, usize) {
    args.get(1).as_thread().map_or((vm.thread, 1), |thread| (thread, 2))
}

fn with_stack<T>(vm: &Vm, thread: Gc<Thread>, look: impl FnOnce(&Stack) -> T) -> T {
    if thread == vm.thread { look(&vm.stack) } else { look(&thread.stack.borrow()) }
}

fn setmetatable(vm: &mut Vm, args: Args) -> Result<Ret> {
    vm.set_metatable(args.get(1), new_metatable(args)?);
    Ret::one(args.get(1))
}

fn sethook(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (thread, n) = thread_argument(vm, args);
    let mut hook = Hook::default();
    if !args.get(n).is_nil() {
        let mask = args.string(vm, n + 1)?;
        let mask = before_zero(mask.bytes());
        hook.function = args.function(n)?;
        [hook.on_call, hook.on_return, hook.on_line] = b"crl".map(|event| mask.contains(&event));
        hook.count = args.int_or(n + 2, 0)?.clamp(0, i32::MAX.into()) as u32;
        hook.countdown = hook.count;
    }
    vm.set_hook(thread, hook);
    Ok(Ret::None)
}

fn gethook(vm: &mut Vm, args: Args) -> Result<Ret> {
    let hook = thread_argument(vm, args).0.hook.get();
    if !hook.is_active() {
        return Ret::one(Value::NIL);
    }
    let events = [('c', hook.on_call), ('r', hook.on_return), ('l', hook.on_line)];
    let mask: String = events.into_iter().filter_map(|(letter, on)| on.then_some(letter)).collect();
    let mask = vm.string(mask)?;
    let function = if is_external(hook) { vm.word("external hook") } else { hook.function };
    vm.return_all([function, mask, i64::from(hook.count).into()])
}

/// Shows a message and the debugger's prompt, and reads a command unless the session is over.
fn ask(vm: &mut Vm, args: Args) -> Result<Ret> {
    Stream::errors().show(&compose(&[args.string(vm, 1)?.bytes(), b"lua_debug> "]));
    let line = Stream::input().next_line().filter(|line| line != b"cont");
    Ret::one(line.map(|line| vm.string(line)).transpose()?)
}
