//! Runs the host's code on a native stack of its own, so that it can wait while the compiled code
//! that called it leaves.
//!
//! Invariant: between [`WayOut::leave`] and its return, the waiting code uses nothing of the VM's.

pub(super) use self::imp::{WayOut, run};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod imp {
    use std::mem::ManuallyDrop;
    use std::ptr::NonNull;

    use corosensei::{Coroutine, CoroutineResult, Yielder};

    use crate::error::Result;
    use crate::native::Unfinished;
    use crate::native::{Args, Ret};
    use crate::spare_stack::SpareStack;
    use crate::vm::Vm;

    /// One word, so that it passes in a register.
    type Inputs = *const (NonNull<Vm>, Args);

    /// Leads from a side stack back to the compiled code that is waiting.
    #[derive(Clone, Copy)]
    pub struct WayOut(NonNull<Yielder<Inputs, ()>>);

    impl WayOut {
        /// Returns once no compiled frame is left, and the running native has a frame.
        ///
        /// # Safety
        /// The action that was given this must still be running, on this thread.
        pub unsafe fn leave(self) {
            // SAFETY: the yielder lives as long as the action.
            unsafe { self.0.as_ref() }.suspend(());
        }
    }

    /// Starts `action` for compiled code, as [`Vm::run_for_compiled_code`] does.
    #[inline(always)]
    pub fn run(
        vm: &mut Vm,
        args: Args,
        action: impl FnOnce(&mut Vm, Args, WayOut) -> Result<Ret> + 'static,
    ) -> i64 {
        let Some(stack) = SpareStack::take() else {
            return vm.leave_unfinished(Unfinished::Deferred);
        };
        let stack = Box::into_raw(stack);
        let inputs = (NonNull::from(&mut *vm), args);
        let body = move |yielder: &Yielder<Inputs, ()>, inputs: Inputs| {
            // SAFETY: the inputs are there when this starts. It only runs during `run` and during
            // the closure below, which both have the VM and do not use it. The VM does not move.
            let (vm, args) = unsafe { (&mut *(*inputs).0.as_ptr(), (*inputs).1) };
            vm.run_for_compiled_code(|vm| action(vm, args, WayOut(yielder.into())))
        };
        // SAFETY: only this coroutine uses the stack, until it has returned and that is released.
        let mut call =
            ManuallyDrop::new(Coroutine::with_stack(unsafe { &mut (*stack).memory }, body));
        // SAFETY: as above.
        let finish = move || unsafe { Box::from_raw(stack) }.release();
        if let CoroutineResult::Return(count) = call.resume(&raw const inputs) {
            finish();
            return count;
        }
        // If memory runs out before it goes on, it is leaked: unwinding it would use the VM.
        vm.leave_unfinished(Unfinished::Waiting(Box::new(move |vm| {
            loop {
                if let CoroutineResult::Return(count) = call.resume(std::ptr::null()) {
                    finish();
                    return vm.outcome_of_count(count);
                }
            }
        })))
    }
}

/// Elsewhere the interpreter makes the call.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod imp {
    use crate::native::Args;
    use crate::native::Unfinished;
    use crate::vm::Vm;

    #[derive(Clone, Copy)]
    pub enum WayOut {}

    impl WayOut {
        pub unsafe fn leave(self) {}
    }

    pub fn run<T>(vm: &mut Vm, _: Args, _: impl FnOnce(&mut Vm, Args, WayOut) -> T) -> i64 {
        vm.leave_unfinished(Unfinished::Deferred)
    }
}
