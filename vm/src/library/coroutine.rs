//! The `coroutine` module.

use moonwake_heap::{Frame, Gc, Resumer, Status, Thread, Value};

use super::Part;
use crate::error::{Error, Result};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::Vm;

pub static WRAPPED: NativeDef = NativeDef::new("?", Access::Frames, |vm, args| {
    let thread = args.callee().upvalue(0).as_thread().expect("`wrap` put it there");
    vm.returns.clear();
    vm.returns.extend(args.from(1));
    vm.resume(thread, Resumer::Wrap).map_err(Error::library)?
});

pub(super) const PART: Part = Part {
    module: "coroutine",
    natives: &[
        &NativeDef::new("coroutine.create", Access::NoTables, |vm, args| {
            Ret::one(create(vm, args)?)
        }),
        &NativeDef::new("coroutine.wrap", Access::NoTables, |vm, args| {
            let thread = create(vm, args)?;
            Ret::one(vm.new_native(&WRAPPED, &[thread.into()]))
        }),
        &NativeDef::new("coroutine.resume", Access::Frames, resume),
        &NativeDef::new("coroutine.yield", Access::Frames, |vm, args| {
            vm.return_all(args.from(1))?;
            vm.yield_to_resumer()
        }),
        &NativeDef::new("coroutine.status", Access::NoTables, |vm, args| {
            Ret::one(vm.word(vm.status_name(thread(args)?)))
        }),
        &NativeDef::new("coroutine.running", Access::NoTables, |vm, _| {
            vm.return_all([vm.thread.into(), (vm.thread == vm.main_thread).into()])
        }),
        &NativeDef::new("coroutine.isyieldable", Access::Frames, is_yieldable),
        &NativeDef::new("coroutine.close", Access::Frames, close),
    ],
    code: "",
    finish: |_, _| Ok(()),
};

pub(super) fn thread(args: Args) -> Result<Gc<Thread>> {
    args.get(1).as_thread().ok_or_else(|| args.type_error(1, "thread"))
}

#[inline]
fn create(vm: &mut Vm, args: Args) -> Result<Gc<Thread>> {
    let thread = vm.heap.new_thread(args.function(1)?);
    vm.inherit_hook(vm.thread, thread);
    Ok(thread)
}

fn resume(vm: &mut Vm, args: Args) -> Result<Ret> {
    let thread = thread(args)?;
    vm.return_all(args.from(2))?;
    vm.resume(thread, Resumer::Resume).unwrap_or_else(|refusal| {
        let message = vm.string(refusal)?;
        vm.return_all([Value::FALSE, message])
    })
}

fn is_yieldable(vm: &mut Vm, args: Args) -> Result<Ret> {
    let thread = if args.len() == 0 { vm.thread } else { thread(args)? };
    let own = thread.stack.borrow();
    let frames = if thread == vm.thread { &vm.stack.frames } else { &own.frames };
    let is_blocked = frames.last().is_some_and(|frame| frame.flags & Frame::NO_YIELD != 0);
    let is_closing =
        thread.status.get() == Status::Active && thread.resumed_by.get() == Resumer::Close;
    Ret::one(thread != vm.main_thread && !is_blocked && !is_closing)
}

fn close(vm: &mut Vm, args: Args) -> Result<Ret> {
    let thread = thread(args)?;
    if thread.status.get() == Status::Active {
        return Err(Error::library(format!("cannot close a {} coroutine", vm.status_name(thread))));
    }
    vm.close_coroutine(thread)
}
