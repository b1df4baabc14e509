//! Coroutines, and the stacks of values and frames that they run on.
//!
//! Invariant: a frame's function is at `base - 1`, with its varargs just below. The stack has room
//! for every Lua frame's registers. No value on it is dead, used or not: a collection that scans
//! a stack also clears the part that it skips.

use std::cell::Cell;

use super::{Closure, Parked};
use crate::exec::Code;
use crate::heap::{Class, Gc, Header, Heap, Marker};
use crate::value::Value;

/// What becomes of a call's results. A non-negative number asks for exactly that many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Want(pub i16);

impl Want {
    pub const NONE: Want = Want(0);
    pub const ONE: Want = Want(1);
    /// All of them, up to a new top.
    pub const ALL: Want = Want(-1);
    /// The truth of the first decides the caller's comparison.
    pub const BRANCH: Want = Want(-2);
    /// Its opposite does.
    pub const BRANCH_NOT: Want = Want(-3);
    /// The first, and then the caller repeats its instruction.
    pub const RETRY: Want = Want(-4);
    /// None, and the top goes back to where they would have gone.
    pub const KEEP_TOP: Want = Want(-5);
    /// None, and the instruction that the hook was called for runs.
    pub const HOOK: Want = Want(-6);
    /// All of them, for the Rust code that made the call.
    pub const HOST: Want = Want(-7);
    /// All of them, for whoever resumed this coroutine.
    pub const RESUMER: Want = Want(-8);
    /// None, and the native whose call the hook was told of runs.
    pub const NATIVE_CALL: Want = Want(-9);
    /// None, and the native whose return the hook was told of returns the values from there on.
    pub const NATIVE_RETURN: Want = Want(-10);
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    /// The instruction after the one in progress, or null in a native's frame.
    pub pc: *const Code,
    /// Where register 0 is.
    pub base: u32,
    /// Where the results go.
    pub results: u32,
    /// How many varargs it has. In a native's frame, how many arguments.
    pub varargs: u32,
    pub want: Want,
    pub flags: u8,
    /// How many frames that look native lie below, itself included.
    pub nesting: u8,
}

impl Frame {
    /// It replaced its caller's frame.
    pub const TAIL: u8 = 1;
    /// The recorder waits for it to return.
    pub const AWAITED: u8 = 2;
    /// It or a caller cannot be suspended.
    pub const NO_YIELD: u8 = 4;
    /// It or a caller handles an error, and so may go a little past the limits.
    pub const HANDLING: u8 = 8;
    /// It or a caller is a hook or a finalizer, and so calls no hook.
    pub const UNHOOKED: u8 = 16;
    /// It or a caller is a finalizer.
    pub const FINALIZING: u8 = 32;
    pub const INHERITED: u8 =
        Frame::NO_YIELD | Frame::HANDLING | Frame::UNHOOKED | Frame::FINALIZING;

    /// Compiled code reads and writes a frame as this many 64-bit words, if it lies in memory so.
    pub const WORDS: usize = 3;
    pub const IS_WORDS: bool =
        size_of::<Frame>() == 8 * Frame::WORDS && cfg!(target_endian = "little");

    pub fn words(&self) -> [i64; Frame::WORDS] {
        let halves = |low: u32, high: u32| i64::from(low) | i64::from(high) << 32;
        let [low, high] = self.want.0.to_le_bytes();
        let details = u32::from_le_bytes([low, high, self.flags, self.nesting]);
        let pc = self.pc.expose_provenance() as i64;
        [pc, halves(self.base, self.results), halves(self.varargs, details)]
    }

    /// Where the frame's varargs, function and registers start.
    pub fn start(&self) -> usize {
        self.base as usize - 1 - if self.pc.is_null() { 0 } else { self.varargs as usize }
    }
}

#[derive(Default)]
pub struct Stack {
    pub values: Vec<Value>,
    pub frames: Vec<Frame>,
    /// Where the open values end, while there are any.
    pub top: usize,
}

impl Stack {
    /// The function that a frame runs.
    #[inline(always)]
    pub fn function(&self, frame: &Frame) -> Value {
        self.values[frame.base as usize - 1]
    }

    /// The closure that a frame runs, unless it is a native's.
    #[inline(always)]
    pub fn closure(&self, frame: &Frame) -> Option<Gc<Closure>> {
        self.function(frame).as_closure()
    }

    /// Where the innermost frame's registers or arguments end.
    pub fn frame_end(&self) -> usize {
        self.frames.last().map_or(0, |frame| {
            let size = self.closure(frame).map_or(frame.varargs, |c| c.proto.frame_size);
            (frame.base + size) as usize
        })
    }

    /// Marks the values below `top`, and clears or releases the rest.
    pub fn trace(&mut self, marker: &mut Marker, top: usize) {
        let needed = top + usize::from(u8::MAX) + 1;
        if self.values.len() > needed * 4 {
            self.values.truncate(needed * 2);
            self.values.shrink_to_fit();
            self.frames.shrink_to(self.frames.len() * 2);
        }
        let (live, dead) = self.values.split_at_mut(top);
        marker.values(live.iter().copied());
        dead.fill(Value::NIL);
    }

    /// Makes the values at least `len` long, and room for more frames, as far as memory allows.
    pub fn try_grow(&mut self, len: usize, frames: usize) {
        let _ = self.frames.try_reserve(frames);
        if len > self.values.len() {
            let extra = len.max(self.values.len() * 3 / 2) - self.values.len();
            if len <= i32::MAX as usize && self.values.try_reserve_exact(extra).is_ok() {
                self.values.resize(self.values.len() + extra, Value::NIL);
            }
        }
    }

    pub fn external_size(&self) -> usize {
        self.values.capacity() * size_of::<Value>() + self.frames.capacity() * size_of::<Frame>()
    }
}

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
    pub hook: Cell<crate::exec::Hook>,
}

impl Thread {
    pub fn trace(&self, marker: &mut Marker) {
        marker.optional(self.resumer.get().filter(|_| self.status.get() == Status::Active));
        marker.value(self.error.get());
        marker.value(self.hook.get().function);
        let mut stack = self.stack.borrow();
        let top = stack.frame_end().max(usize::from(self.status.get() == Status::Fresh));
        stack.trace(marker, top);
    }
}

impl Heap {
    /// A coroutine that will run `function`.
    pub fn new_thread(&mut self, function: Value) -> Gc<Thread> {
        let mut values = vec![Value::NIL; 16];
        values[0] = function;
        let stack = Stack { values, frames: Vec::with_capacity(4), top: 0 };
        let external = stack.external_size();
        let thread = Thread {
            header: Header::new(Class::Thread, 0),
            status: Cell::new(Status::Fresh),
            has_hook: Cell::new(false),
            resumed_by: Cell::new(Resumer::Resume),
            depth: Cell::new(0),
            resumer: Cell::new(None),
            error: Cell::new(Value::NIL),
            stack: Parked::new(stack),
            hook: Cell::default(),
        };
        self.allocate_owner(thread, external)
    }
}
