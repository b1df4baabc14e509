//! The stacks of values and frames that coroutines run on.
//!
//! Invariant: a frame's function is at `base - 1`, with its varargs just below. The stack has room
//! for every Lua frame's registers. No value on it is dead, used or not: a collection that scans
//! a stack also clears the part that it skips.

use moonwake_syntax::{Count, Pc};

use super::{Closure, Lowered, Proto};
use crate::collector::Marker;
use crate::gc::Gc;
use crate::heap::Heap;
use crate::memory::{List, Meter, OutOfMemory};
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
    /// All of them, for the continuation of the native that made the call.
    pub const CONTINUATION: Want = Want(-11);
    /// All of them, for the compiled code that made the call.
    pub const COMPILED: Want = Want(-12);

    pub fn is_for_hook(self) -> bool {
        matches!(self, Want::HOOK | Want::NATIVE_CALL | Want::NATIVE_RETURN)
    }
}

impl From<Count> for Want {
    #[inline]
    fn from(count: Count) -> Want {
        match count {
            Count::Fixed(count) => Want(count.into()),
            Count::Open => Want::ALL,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    /// The instruction after the one in progress, or null in a native's frame.
    pub pc: *const Lowered,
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
    #[inline]
    pub fn start(&self) -> usize {
        self.base as usize - 1 - if self.pc.is_null() { 0 } else { self.varargs as usize }
    }
}

#[derive(Clone)]
pub struct Stack {
    pub values: List<Value>,
    pub frames: List<Frame>,
    /// Where the open values end, while there are any.
    pub top: usize,
}

impl Stack {
    #[inline]
    pub fn new(meter: &Meter) -> Stack {
        Stack { values: meter.list(), frames: meter.list(), top: 0 }
    }

    /// Drops its frames and its values, and frees their memory.
    pub fn release(&mut self) {
        *self = Stack::new(self.values.allocator());
    }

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

    /// The function of a Lua frame, and the instruction in progress there.
    #[inline]
    pub fn position(&self, frame: &Frame) -> Option<(Gc<Proto>, Pc)> {
        let proto = self.closure(frame)?.proto;
        Some((proto, proto.pc_of(frame.pc).saturating_sub(1)))
    }

    /// Where the innermost frame's registers or arguments end.
    #[inline]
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

    /// Makes the values at least `len` long.
    #[inline(always)]
    pub fn reserve(&mut self, heap: &Heap, len: usize) -> Result<(), OutOfMemory> {
        if len > self.values.len() { self.grow(heap, len) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, heap: &Heap, len: usize) -> Result<(), OutOfMemory> {
        // Frames count their offsets in 32 bits.
        let most = i32::MAX as usize;
        if len > most {
            return Err(OutOfMemory);
        }
        let extra = len.max(self.values.len() * 3 / 2).min(most) - self.values.len();
        heap.reserve(&mut self.values, extra)?;
        self.values.resize(self.values.len() + extra, Value::NIL);
        Ok(())
    }

    /// Makes room for this many `more` frames.
    #[inline(always)]
    pub fn reserve_frames(&mut self, heap: &Heap, more: usize) -> Result<(), OutOfMemory> {
        let len = self.frames.len();
        if more <= self.frames.capacity() - len {
            return Ok(());
        }
        heap.reserve(&mut self.frames, more.max(len).max(4))
    }

    #[inline(always)]
    pub fn push(&mut self, heap: &Heap, frame: Frame) -> Result<(), OutOfMemory> {
        self.reserve_frames(heap, 1)?;
        self.frames.push(frame);
        Ok(())
    }

    /// The memory that it has.
    pub fn bytes(&self) -> usize {
        self.values.capacity() * size_of::<Value>() + self.frames.capacity() * size_of::<Frame>()
    }
}
