//! Raising and catching errors, and the VM's own routines in Lua.

use moonwake_heap::{Catch, Event, Frame, Gc, Role, Table};

use super::{Part, private};
use crate::error::{Error, Fault, Result, compose};
use crate::exec::assign_role;
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[
        &NativeDef::new("error", Access::Frames, error),
        &NativeDef::new("pcall", Access::NoTables, |_, args| args.any(1).and(Ok(Ret::None)))
            .with_yielding_body(|_, args| args.len() > 0, Catch::Plain),
        &NativeDef::new("xpcall", Access::NoTables, |_, args| args.function(2).and(Ok(Ret::None)))
            .with_yielding_body(|_, args| args.get(2).is_function(), Catch::WithHandler),
        &NativeDef::helper("throw", Access::NoTables, |_, args| {
            Err(Fault::Handled(args.get(1)).into())
        }),
        &NativeDef::helper("close_method", Access::ReadsTables, |vm, args| {
            Ret::one(vm.close_method(args.get(1), false)?)
        }),
        &NativeDef::helper("next_finalizer", Access::ReadsTables, next_finalizer),
        &NativeDef::helper("warn_of_finalizer", Access::Frames, warn_of_finalizer),
    ],
    code: include_str!("control.lua"),
    finish,
};

fn finish(vm: &mut Vm, _: Gc<Table>) -> Result<()> {
    let finalizing = Frame::NO_YIELD | Frame::UNHOOKED | Frame::FINALIZING;
    for (name, catch, frame_flags, nests) in [
        ("protect", Catch::WithHandler, 0, false),
        ("handle", Catch::No, Frame::NO_YIELD | Frame::HANDLING, true),
        ("run_finalizers", Catch::No, finalizing, false),
    ] {
        let closure = private(vm, name).as_closure().expect("the library defines it");
        assign_role(&closure.proto, Role { stands_for: None, catch, frame_flags, nests });
    }
    Ok(())
}

fn error(vm: &mut Vm, args: Args) -> Result<Ret> {
    let level = args.int_or(2, 1)?;
    Err(match args.get(1).as_str().filter(|_| level > 0) {
        Some(message) => Error::value(vm.with_position(level as usize, message)?),
        None => Error::value(args.get(1)),
    })
}

fn next_finalizer(vm: &mut Vm, _: Args) -> Result<Ret> {
    while let Some(value) = vm.heap.next_to_finalize() {
        let finalizer = vm.metamethod(value, Event::Gc);
        if !finalizer.is_nil() {
            return vm.return_all([finalizer, value]);
        }
    }
    Ok(Ret::None)
}

fn warn_of_finalizer(vm: &mut Vm, args: Args) -> Result<Ret> {
    let text = args.get(1).as_str();
    let message = text.as_ref().map_or(&b"error object is not a string"[..], Gc::bytes);
    let message = compose(&[b"error in __gc (", message, b")"]);
    if !vm.library.roots.warner.is_nil() {
        let message = vm.string(message)?;
        return vm.call_instead(vm.library.roots.warner, [message]);
    }
    super::warn(vm, &message);
    Ok(Ret::None)
}
