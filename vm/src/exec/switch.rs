//! Switching between coroutines.
//!
//! Invariant: a coroutine that has started and is not running has a native's frame innermost, that
//! of the `resume` or `yield` that it waits in. Values cross a switch in `Vm::returns`.

use moonwake_heap::{Frame, Gc, Resumer, Status, Thread, Value, Want};

use super::call::{Call, DEEPEST_NESTING};
use super::raise::pending_closables;
use crate::error::{Error, Result};
use crate::native::Ret;
use crate::vm::Vm;

impl Vm {
    fn switch_to(&mut self, next: Gc<Thread>, status_left: Status) {
        let left = std::mem::replace(&mut self.thread, next);
        left.stack.swap(&mut self.stack);
        next.stack.swap(&mut self.stack);
        left.status.set(status_left);
        next.status.set(Status::Active);
        self.heap.barrier(left);
        self.update_stepping();
        match (left.extension.get(), status_left) {
            (None, _) | (_, Status::Active | Status::Fresh) => {}
            (Some(extension), Status::Finished) => extension.unwind(0),
            (Some(extension), Status::Suspended | Status::Failed) => extension.suspend(),
        }
    }

    /// Runs `action` on top of the frames of `thread`, whatever its status, and puts all back as it
    /// was. The action must not yield, and the caller must keep the running coroutine alive.
    pub fn visit<T>(&mut self, thread: Gc<Thread>, action: impl FnOnce(&mut Vm) -> T) -> T {
        let (visitor, status) = (self.thread, thread.status.get());
        if thread == visitor {
            return action(self);
        }
        if status != Status::Active {
            thread.resumer.set(None);
            thread.depth.set(visitor.depth.get());
        }
        self.switch_to(thread, Status::Active);
        let result = action(self);
        self.switch_to(visitor, Status::Active);
        thread.status.set(status);
        result
    }

    fn enter_coroutine(&mut self, thread: Gc<Thread>, by: Resumer) {
        thread.resumer.set(Some(self.thread));
        thread.resumed_by.set(by);
        thread.depth.set(self.thread.depth.get() + 1);
        self.heap.barrier(thread);
        self.switch_to(thread, Status::Active);
    }

    pub fn status_name(&self, thread: Gc<Thread>) -> &'static str {
        match thread.status.get() {
            Status::Fresh | Status::Suspended => "suspended",
            Status::Active if thread == self.thread => "running",
            Status::Active => "normal",
            Status::Finished | Status::Failed => "dead",
        }
    }

    /// Ends the native's frame that the running coroutine waits in, with the values in transit.
    fn wake(&mut self) -> Result<()> {
        if self.stepping && self.hook_native_return(Ret::Many)? {
            return Ok(());
        }
        let first = self.frame().start();
        let count = self.place_returns(first)?;
        self.return_values(first, count)
    }

    /// Runs `thread` with the values in transit, or says why it cannot be run.
    pub fn resume(
        &mut self,
        thread: Gc<Thread>,
        by: Resumer,
    ) -> std::result::Result<Result<Ret>, &'static str> {
        let is_fresh = self.check_resumable(thread)?;
        self.enter_coroutine(thread, by);
        Ok(self.go_on(is_fresh))
    }

    /// Tells whether `thread` is fresh, or why it cannot be run.
    fn check_resumable(&self, thread: Gc<Thread>) -> std::result::Result<bool, &'static str> {
        match thread.status.get() {
            Status::Active => Err("cannot resume non-suspended coroutine"),
            Status::Finished | Status::Failed => Err("cannot resume dead coroutine"),
            _ if self.thread.depth.get() >= DEEPEST_NESTING => Err("C stack overflow"),
            status => Ok(status == Status::Fresh),
        }
    }

    /// Gives the values in transit to the coroutine that has just been entered.
    fn go_on(&mut self, is_fresh: bool) -> Result<Ret> {
        if is_fresh {
            let args = self.place_returns(1)?;
            self.call(Call::in_place(0, args, Want::RESUMER))?;
        } else {
            self.wake()?;
        }
        Ok(Ret::Switched)
    }

    /// Suspends the running coroutine, and runs `thread` in its place with the values in transit.
    pub fn hand_over_to(&mut self, thread: Gc<Thread>) -> Result<Ret> {
        self.check_yieldable()?;
        let is_fresh = self.check_resumable(thread).map_err(Error::library)?;
        thread.resumer.set(self.thread.resumer.take());
        thread.resumed_by.set(self.thread.resumed_by.get());
        thread.depth.set(self.thread.depth.get());
        self.heap.barrier(thread);
        self.switch_to(thread, Status::Suspended);
        self.go_on(is_fresh)
    }

    /// Resumes `thread` by raising `error` where it waits.
    pub fn throw_into(&mut self, thread: Gc<Thread>, error: Value) -> Result<Ret> {
        if let Err(refusal) = self.check_resumable(thread) {
            let message = self.word(refusal);
            return self.return_all([Value::FALSE, message]);
        }
        self.enter_coroutine(thread, Resumer::Resume);
        Err(Error::value(error))
    }

    /// Goes back to the resumer, and tells how that resumed the coroutine which is being left.
    fn leave_coroutine(&mut self, status: Status) -> Resumer {
        let (resumer, by) = (self.thread.resumer.take(), self.thread.resumed_by.get());
        self.switch_to(resumer.expect("a coroutine is running"), status);
        by
    }

    /// Ends the running coroutine where it is, without closing its variables or waking its resumer.
    pub fn abandon_coroutine(&mut self) {
        self.stack.release();
        self.leave_coroutine(Status::Finished);
    }

    /// Wakes a resumer that resumed `by` that means, with the values in transit.
    fn report_success(&mut self, by: Resumer) -> Result<()> {
        if by != Resumer::Wrap {
            self.returns.insert(0, Value::TRUE);
        }
        self.wake()
    }

    fn check_yieldable(&mut self) -> Result<()> {
        if self.thread == self.main_thread {
            return Err(Error::value(self.word("attempt to yield from outside a coroutine")));
        }
        if self.frame().flags & Frame::NO_YIELD != 0
            || self.thread.resumed_by.get() == Resumer::Close
        {
            return Err(Error::value(self.word("attempt to yield across a C-call boundary")));
        }
        Ok(())
    }

    /// Suspends the running coroutine, and passes on the values in transit.
    pub fn yield_to_resumer(&mut self) -> Result<Ret> {
        self.check_yieldable()?;
        let callers = self.stack.frames.iter().rev().skip(1).take(2);
        callers
            .filter_map(|frame| self.stack.closure(frame))
            .for_each(|f| f.proto.has_yielded.set(true));
        let by = self.leave_coroutine(Status::Suspended);
        self.report_success(by).and(Ok(Ret::Switched))
    }

    /// The running coroutine's function has returned the values in transit.
    pub fn finish_coroutine(&mut self) -> Result<()> {
        let thread = self.thread;
        let by = self.leave_coroutine(Status::Finished);
        self.heap.release_stack(thread);
        self.report_success(by)
    }

    /// An error has reached the bottom of the running coroutine.
    pub fn fail_coroutine(&mut self, mut error: Value) -> Result<()> {
        if self.thread.resumed_by.get() == Resumer::Resume {
            self.thread.error.set(error);
            self.leave_coroutine(Status::Failed);
        } else {
            self.stack.release();
            if self.leave_coroutine(Status::Finished) == Resumer::Wrap {
                if let Some(message) = error.as_str().filter(|&text| text != self.memory_message) {
                    error = self.with_position(1, message)?;
                }
                return Err(Error::value(error));
            }
        }
        self.return_all([Value::FALSE, error])?;
        self.wake()
    }

    /// Closes the pending variables of a coroutine that is suspended or dead.
    pub fn close_coroutine(&mut self, thread: Gc<Thread>) -> Result<Ret> {
        if self.thread.depth.get() >= DEEPEST_NESTING {
            return Err(Error::value(self.word("C stack overflow")));
        }
        let failed = thread.status.replace(Status::Finished) == Status::Failed;
        let error = thread.error.replace(Value::NIL);
        let pending = pending_closables(&thread.stack.take(), 0);
        thread.note_unwinding(0);
        if pending.is_empty() {
            return self.return_all([(!failed).into()].into_iter().chain(failed.then_some(error)));
        }
        self.enter_coroutine(thread, Resumer::Close);
        self.close_all(0, &pending, Value::NIL, failed.then_some(error), Want::RESUMER)?;
        Ok(Ret::Switched)
    }
}
