//! The stacks of the interpreters that run under compiled frames.
//!
//! Compiled frames have no heap frames. So an interpreter that compiled code calls gets a stack of
//! its own, a *segment*, whose first frame returns to that code. Whatever needs the whole stack
//! *unwinds*: each interpreter stops, each compiled frame leaves, and the outermost interpreter
//! pastes the segments between the frames that it rebuilds.
//!
//! Invariant: while a segment is in use, nothing collects, raises an error, switches coroutines or
//! looks past the innermost frame. A segment that is not in use has no frames.

use moonwake_heap::{Frame, Meter, Stack, Value, interrupt};

use super::Vm;
use super::outcome::Rest;
use crate::error::{Error, Fault};

/// How many segments, of how many values, outlast a collection.
const MOST_KEPT: usize = 32;
const LARGEST_KEPT: usize = 1024;

/// What an interpreter was about to do when it had to unwind.
pub enum Pending {
    /// Run the next instruction.
    Step,
    /// Raise this.
    Error(Error),
    /// Run the native whose frame is innermost.
    Native,
    /// Run the rest of that native, which has begun.
    Rest(Box<Rest>),
    /// Return the segment's values up to its top. It has no frames.
    Return,
    /// Rebuild what compiled code has left of the innermost frame, which has so many varargs.
    Rebuild { varargs: u32 },
}

/// A segment that waits to be pasted.
pub struct Cut {
    pub stack: Stack,
    pub pending: Pending,
    /// How many compiled activations had left inside it.
    pub inner_exits: usize,
}

#[derive(Default)]
pub struct Segments {
    /// Up to `depth`, the stacks that wait for compiled code. After that, spare ones.
    stacks: Vec<Stack>,
    depth: usize,
    /// At least as many builtins and coroutines as are nested outside the segment in use.
    pub outer_nesting: u8,
    /// No compiled frame may go on.
    pub is_unwinding: bool,
    /// What the interpreter that is stopping was about to do.
    pending: Option<Pending>,
    /// Innermost first.
    cuts: Vec<Cut>,
}

impl Segments {
    /// Whether the VM's stack is a segment.
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.depth > 0
    }

    /// Puts an empty segment in the place of `stack`.
    #[inline(always)]
    pub fn enter(&mut self, stack: &mut Stack, meter: &Meter) {
        if self.depth == self.stacks.len() {
            self.stacks.push(Stack::new(meter));
        }
        std::mem::swap(stack, &mut self.stacks[self.depth]);
        self.depth += 1;
    }

    /// Undoes that, once the segment has no frames.
    #[inline(always)]
    pub fn leave(&mut self, stack: &mut Stack) {
        self.depth -= 1;
        std::mem::swap(stack, &mut self.stacks[self.depth]);
    }

    /// The same for a segment whose interpreter has stopped with `error`.
    #[cold]
    pub fn cut(&mut self, stack: &mut Stack, error: Error, inner_exits: usize) {
        let pending = self.pending.take().unwrap_or(Pending::Error(error));
        let empty = Stack::new(stack.values.allocator());
        self.cuts.push(Cut { stack: std::mem::replace(stack, empty), pending, inner_exits });
        self.is_unwinding = true;
        self.leave(stack);
    }

    /// The outermost segment that waits to be pasted.
    #[inline]
    pub fn take_cut(&mut self) -> Option<Cut> {
        self.cuts.pop()
    }

    /// Makes a segment that has been pasted a spare one again, so that the next need not grow.
    pub fn recycle(&mut self, mut segment: Stack) {
        segment.frames.clear();
        if let Some(spare) = self.stacks.get_mut(self.depth).filter(|it| it.values.is_empty()) {
            *spare = segment;
        }
    }

    /// Spare segments are no roots, so they must not hold on to values across a collection.
    pub fn clear(&mut self) {
        self.stacks.truncate(MOST_KEPT);
        self.stacks.retain(|stack| stack.values.len() <= LARGEST_KEPT);
        self.stacks.iter_mut().for_each(|stack| stack.values.fill(Value::NIL));
    }
}

impl Vm {
    /// Stops the interpreter of a segment. It does what is `pending` once the stack is whole.
    #[cold]
    pub fn unwind_segment(&mut self, pending: Pending) -> Error {
        self.segments.pending = Some(pending);
        Fault::Unwind.into()
    }

    /// Has it stop at the next poll.
    #[cold]
    pub fn unwind_soon(&mut self) {
        self.segments.is_unwinding = true;
        self.heap.request(interrupt::COMPILED);
    }

    /// Whether something waits that cannot be done under compiled frames.
    #[inline(always)]
    pub fn needs_whole_stack(&self) -> bool {
        self.segments.is_unwinding
            || self.heap.requests() & !(interrupt::COMPILED | interrupt::METERED) != 0
    }

    /// Puts a segment on the stack from `at` up. Its first frame gets the link of `first`.
    pub fn paste(&mut self, segment: &Stack, at: usize, first: Frame) {
        let used = segment.frame_end().max(segment.top).min(segment.values.len());
        // Callers may reach further than their callees.
        let end = used + usize::from(u8::MAX) + 1;
        if at + end > self.stack.values.len() {
            self.stack.values.resize(at + end, Value::NIL);
        }
        self.stack.values[at..][..used].copy_from_slice(&segment.values[..used]);
        self.stack.top = at + segment.top;
        for (index, frame) in segment.frames.iter().enumerate() {
            let mut pasted = Frame {
                base: frame.base + at as u32,
                results: frame.results + at as u32,
                flags: frame.flags | first.flags & Frame::INHERITED,
                nesting: frame.nesting.saturating_add(first.nesting),
                ..*frame
            };
            if index == 0 {
                (pasted.results, pasted.want) = (first.results, first.want);
                pasted.flags |= first.flags;
            }
            self.stack.frames.push(pasted);
        }
    }
}
