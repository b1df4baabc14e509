//! Large native stacks, for code that must not depend on the size of its thread's.
//!
//! Invariant: a stack is either idle, in its thread's list, or owned by the one call that uses it.

pub use self::imp::*;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod imp {
    use std::cell::Cell;

    use corosensei::stack::DefaultStack;

    /// As much as a main thread has. Only the pages that are used take memory.
    const STACK_SIZE: usize = 8 << 20;

    /// A stack, and the next one that is idle. There are as many as calls have nested.
    pub struct SpareStack {
        pub memory: DefaultStack,
        next: Option<Box<SpareStack>>,
    }

    thread_local! {
        static IDLE: Cell<Option<Box<SpareStack>>> = const { Cell::new(None) };
    }

    impl SpareStack {
        /// An idle stack or a new one, unless the system refuses that.
        #[inline(always)]
        pub fn take() -> Option<Box<SpareStack>> {
            let pop = |idle: &Cell<Option<Box<SpareStack>>>| {
                let mut stack = idle.take()?;
                idle.set(stack.next.take());
                Some(stack)
            };
            let new = || {
                let memory = DefaultStack::new(STACK_SIZE).ok()?;
                Some(Box::new(SpareStack { memory, next: None }))
            };
            IDLE.try_with(pop).ok().flatten().or_else(new)
        }

        #[inline(always)]
        pub fn release(mut self: Box<Self>) {
            let _ = IDLE.try_with(|idle| {
                self.next = idle.take();
                idle.set(Some(self));
            });
        }
    }

    /// Runs `action` on a stack of 8 MB, unless the system refuses one.
    pub fn on_spare_stack<T>(action: impl FnOnce() -> T) -> Option<T> {
        let mut stack = SpareStack::take()?;
        let result = corosensei::on_stack(&mut stack.memory, action);
        stack.release();
        Some(result)
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod imp {
    /// Runs `action` on the thread's stack, since this processor has no way to switch.
    pub fn on_spare_stack<T>(action: impl FnOnce() -> T) -> Option<T> {
        Some(action())
    }
}
