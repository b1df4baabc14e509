//! What only the C API needs: the VM as natives see it. The `moonwake` crate does not pass it on.
//!
//! Invariant: this shows no more of the JIT than its options, and the short ways of a call.

pub use moonwake_backend::Context;
use moonwake_heap::{Gc, Thread, Value};
pub use moonwake_ir::Slot;

use super::state::Reach;
use super::{JitOptions, Lua};
pub use crate::error::{Error, Fault, Halt, Result};
pub use crate::exec::{Levels, assign_role, compare_primitives, is_textual, store};
pub use crate::interpreter::Shortcut;
use crate::jit::Engine;
pub use crate::jit::enter_native;
pub use crate::library::{CStream, Loaded, define_routines, share_with_c};
pub use crate::native::{Access, Args, Defined, NativeDef, Ret, Unfinished};
pub use crate::text::Digits;
use crate::vm::LibraryOptions;
pub use crate::vm::{Linked, Linker, Vm};

/// Runs `action` on the VM of `lua`.
pub fn with_vm<T>(lua: &Lua, action: impl FnOnce(&mut Vm) -> T) -> super::Result<T> {
    lua.with_vm(Reach::Everything, |vm| Ok(action(vm)))
}

/// What a VM was made with.
pub fn jit_options(vm: &mut Vm) -> &JitOptions {
    Engine::of(vm).jit.options()
}

/// A VM with the standard library, which lasts until [`free_vm`].
pub fn new_vm(jit: JitOptions) -> *mut Vm {
    let library = LibraryOptions { ignores_environment: false, is_sandboxed: false };
    Box::into_raw(Engine::new(jit, library)).cast()
}

/// # Safety
/// `vm` must come from [`new_vm`], and must not be in use or be used again.
pub unsafe fn free_vm(vm: *mut Vm) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(vm.cast::<Engine>()) });
}

/// [`Vm::call_and_continue`], for a native that a trace takes for one that simply returns.
#[inline(always)]
pub fn call_and_continue(vm: &mut Vm, call: &[Value]) -> Result<Ret> {
    if vm.recorded.is_on {
        Engine::of(vm).stop_recording();
    }
    vm.call_and_continue(call)
}

/// Tries to end the call that [`call_and_continue`] has just started, without the interpreter.
#[inline(always)]
pub fn take_shortcut(vm: &mut Vm) -> Shortcut {
    let proto = vm.closure().proto;
    Engine::of(vm).take_shortcut(proto)
}

/// Must follow [`Shortcut::Left`]. It may run the continuation of the native.
pub fn leave_shortcut(vm: &mut Vm) -> Result<()> {
    Engine::of(vm).finish_compiled(None, 0)
}

/// Runs the first of `call` with the others on top of the frames of `thread`, and leaves its results
/// in transit. It must catch its own errors and must not yield, so this only fails with a halt.
/// No compiled frame may exist.
pub fn call_on(vm: &mut Vm, thread: Gc<Thread>, call: &[Value]) -> Result<()> {
    Engine::of(vm).stop_recording();
    let pin = vm.pins.borrow_mut().add(vm.thread.into());
    let outcome = vm.visit(thread, |vm| {
        let frames = vm.stack.frames.len();
        match Engine::of(vm).call_from_host(call) {
            Halt::Returned => Ok(()),
            halt => {
                vm.abandon_calls(thread, frames);
                Err(halt.into())
            }
        }
    });
    vm.pins.borrow_mut().remove(pin);
    outcome
}
