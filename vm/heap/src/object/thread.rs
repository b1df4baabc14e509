//! Coroutines.

use std::any::Any;
use std::cell::{Cell, OnceCell};

use super::Parked;
use crate::collector::Marker;
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::value::Value;

/// The room that a coroutine starts with.
const FIRST_VALUES: usize = 16;
const FIRST_FRAMES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// It has not started. Its function is the first value on its stack.
    Fresh,
    Suspended,
    /// It is running, or waits for another that it has resumed.
    Active,
    Finished,
    /// An error ended it, and it has not been closed. Its frames are kept for tracebacks.
    Failed,
}

/// How a coroutine was resumed, which decides what its resumer gets back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resumer {
    Resume,
    Wrap,
    Close,
}

/// What `debug.sethook` asked for, and how far its events have got.
#[derive(Clone, Copy, Default)]
pub struct Hook {
    pub function: Value,
    pub on_call: bool,
    pub on_return: bool,
    pub on_line: bool,
    /// The number of instructions between count events, or 0 for none.
    pub count: u32,
    pub countdown: u32,
    /// The depth and position of the last instruction that ran outside the hook.
    pub last: (usize, u32),
    /// How many of the coming instruction's possible events have been dealt with.
    pub events_done: u8,
}

impl Hook {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.on_call || self.on_return || self.on_line || self.count > 0
    }
}

/// What one layer above keeps with a coroutine. A store of a reference into it needs the
/// coroutine's write barrier.
pub trait Extension: Any {
    /// Marks the objects that it holds.
    fn trace(&self, marker: &mut Marker);

    /// The coroutine has yielded or failed.
    fn suspend(&self);

    /// All but this many of the coroutine's frames have ended without returning.
    fn unwind(&self, survivors: usize);
}

#[repr(C)]
pub struct Thread {
    header: Header,
    pub status: Cell<Status>,
    /// Whether `hook` is active.
    pub has_hook: Cell<bool>,
    pub resumed_by: Cell<Resumer>,
    /// How many coroutines wait for it.
    pub depth: Cell<u8>,
    /// Only while it is active. Compiled code does not clear it.
    pub resumer: Cell<Option<Gc<Thread>>>,
    /// The error that ended it.
    pub error: Cell<Value>,
    /// Empty while it runs: the VM holds the running stack.
    pub stack: Parked,
    pub hook: Cell<Hook>,
    #[expect(clippy::disallowed_types, reason = "whoever extends it counts that")]
    pub extension: OnceCell<Box<dyn Extension>>,
}

impl Thread {
    #[inline]
    pub fn has_hook(&self) -> bool {
        self.has_hook.get()
    }

    /// Counts an instruction for the hook, and tells whether it has. It leaves the one that is due.
    #[inline(always)]
    pub fn count_unless_due(&self) -> bool {
        let hook = self.hook.get();
        hook.countdown > 1 && {
            self.hook.set(Hook { countdown: hook.countdown - 1, ..hook });
            true
        }
    }

    /// Tells the extension that all but this many frames have ended without returning.
    #[inline]
    pub fn note_unwinding(&self, survivors: usize) {
        self.extension.get().inspect(|extension| extension.unwind(survivors));
    }

    pub(crate) fn trace(&self, marker: &mut Marker) {
        marker.optional(self.resumer.get().filter(|_| self.status.get() == Status::Active));
        marker.value(self.error.get());
        marker.value(self.hook.get().function);
        self.extension.get().inspect(|extension| extension.trace(marker));
        let mut stack = self.stack.borrow();
        let top = stack.frame_end().max(usize::from(self.status.get() == Status::Fresh));
        stack.trace(marker, top);
    }
}

impl Heap {
    /// A coroutine that will run `function`.
    pub fn new_thread(&mut self, function: Value) -> Gc<Thread> {
        let stack = &mut self.spare_stack;
        if stack.values.is_empty() {
            stack.values = self.meter.list_of([Value::NIL; FIRST_VALUES]);
            stack.frames.reserve_exact(FIRST_FRAMES);
        } else {
            stack.values.fill(Value::NIL);
            stack.frames.clear();
        }
        (stack.values[0], stack.top) = (function, 0);
        let thread = Thread {
            header: Header::new(Class::Thread, 0),
            status: Cell::new(Status::Fresh),
            has_hook: Cell::new(false),
            resumed_by: Cell::new(Resumer::Resume),
            depth: Cell::new(0),
            resumer: Cell::new(None),
            error: Cell::new(Value::NIL),
            stack: Parked::empty(&self.meter),
            hook: Cell::default(),
            extension: OnceCell::new(),
        };
        let thread = self.allocate_owner(thread);
        thread.stack.swap(&mut self.spare_stack);
        thread
    }

    /// Takes the stack of a coroutine that has ended. One that has not grown serves the next, since
    /// generators come and go in great numbers.
    #[inline]
    pub fn release_stack(&mut self, thread: Gc<Thread>) {
        if self.spare_stack.values.is_empty() && thread.stack.has_room(FIRST_VALUES, FIRST_FRAMES) {
            thread.stack.swap(&mut self.spare_stack);
        } else {
            thread.stack.take();
        }
    }
}
