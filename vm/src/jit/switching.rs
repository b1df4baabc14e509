//! What compiled code calls on to run a coroutine inside a trace.
//!
//! The trace takes the values of the coroutine's innermost frame, and runs that frame and its
//! callees as inlined ones. It gives them back when the coroutine yields, or to make room for a
//! recursive call. Frames further out stay on the coroutine's stack until they are returned to.
//!
//! Invariant: meanwhile `Vm::thread` is the coroutine, but its stack stays in its own object, and
//! that stack's innermost frame only says where the inlined frames go. An exit completes the switch.

use moonwake_ir::Slot;

use super::frames::{Template, reserve, value};
use super::policy::DEEPEST_COMPILED_NESTING;
use crate::exec::{Code, DEEPEST_NESTING};
use crate::heap::Gc;
use crate::object::{Frame, Proto, Resumer, Stack, Status, Thread, Want};
use crate::value::Value;
use crate::vm::Vm;

/// A frame that waits for a call, as a trace expects to find it.
pub struct Landing {
    pub pc: *const Code,
    pub varargs: u32,
    /// Its live slots, as offsets from its start.
    pub slots: Box<[u32]>,
}

/// The frames that a trace gives back, outermost first. The last is the
/// call that they wait for.
pub struct Layout {
    /// Where each value goes, and where the frames end, from the start of the first.
    slots: Box<[u32]>,
    end: usize,
    /// With indexes from that start, and only the flags and nesting that each adds.
    frames: Box<[Frame]>,
}

impl Layout {
    pub fn new(templates: &[Template]) -> Layout {
        let start = templates[0].link.start;
        Layout {
            slots: templates
                .iter()
                .flat_map(|template| &template.slots)
                .map(|slot| slot - start)
                .collect(),
            end: templates
                .iter()
                .map(|template| (template.end - start) as usize)
                .max()
                .unwrap_or(0),
            frames: templates.iter().map(|template| template.frame_from(start)).collect(),
        }
    }
}

impl Vm {
    #[inline(always)]
    fn may_enter(&self, thread: Gc<Thread>, status: Status) -> bool {
        thread.status.get() == status
            && self.thread.depth.get() < DEEPEST_NESTING
            && !thread.hook.get().is_active()
    }

    #[inline(always)]
    fn enter_inline(&mut self, thread: Gc<Thread>, by: Resumer) {
        self.become_resumer_of(thread, by);
        self.thread.status.set(Status::Normal);
        thread.status.set(Status::Running);
        self.thread = thread;
    }

    #[inline(always)]
    fn leave_inline(&mut self, status: Status) {
        self.thread.status.set(status);
        self.thread = self.thread.resumer.take().expect("a trace resumed it");
        self.thread.status.set(Status::Running);
    }

    /// Ends the innermost frame if its caller is as expected, and makes that one's values results.
    #[inline(always)]
    fn land(&mut self, stack: &mut Stack, landing: &Landing) -> bool {
        let [.., caller, _] = stack.frames[..] else { return false };
        let is_expected = caller.pc == landing.pc && caller.varargs == landing.varargs;
        if is_expected {
            stack.frames.pop();
            let values = &stack.values[caller.start()..];
            for (result, &slot) in self.heap.context.results.iter_mut().zip(&landing.slots) {
                *result = values[slot as usize].to_slot();
            }
        }
        is_expected
    }

    /// Resumes a coroutine that waits at `landing`.
    #[inline(always)]
    pub(super) fn resume_inline(
        &mut self,
        thread: Gc<Thread>,
        by: Resumer,
        landing: &Landing,
    ) -> bool {
        let is_there = self.may_enter(thread, Status::Suspended)
            && self.land(&mut thread.stack.borrow_mut(), landing);
        if is_there {
            self.enter_inline(thread, by);
        }
        is_there
    }

    /// Starts a coroutine whose function is a closure of `proto`, and gives that.
    pub(super) fn start_inline(
        &mut self,
        thread: Gc<Thread>,
        by: Resumer,
        proto: Gc<Proto>,
    ) -> Option<Value> {
        self.may_enter(thread, Status::Fresh).then_some(())?;
        let mut stack = thread.stack.borrow_mut();
        let closure = stack.values[0].as_closure().filter(|closure| closure.proto == proto)?;
        let (pc, want) = (std::ptr::null(), Want::RESUMER);
        stack.frames.push(Frame {
            pc,
            base: 1,
            results: 0,
            varargs: 0,
            want,
            flags: 0,
            nesting: 0,
        });
        self.enter_inline(thread, by);
        Some(closure.into())
    }

    /// Returns from the outermost inlined frame to a caller that waits at `landing`.
    #[inline(always)]
    pub(super) fn return_inline(&mut self, landing: &Landing) -> bool {
        self.land(&mut self.thread.get().stack.borrow_mut(), landing)
    }

    /// Returns from the outermost inlined frame, if that ends the coroutine.
    pub(super) fn finish_inline(&mut self) -> bool {
        let is_over = self.thread.stack.borrow().frames.len() == 1;
        if is_over {
            self.thread.stack.take();
            self.leave_inline(Status::Finished);
        }
        is_over
    }

    /// Gives the inlined frames back, if the coroutine has room for them.
    #[inline(always)]
    pub(super) fn store_inline(&mut self, layout: &Layout, values: &[Slot], yields: bool) -> bool {
        let stack = &mut *self.thread.get().stack.borrow_mut();
        let has_room = stack.frames.len() + 2 * layout.frames.len() + 32 <= self.frame_limit;
        let (true, [.., root], [first, others @ ..]) =
            (has_room, &mut stack.frames[..], &layout.frames[..])
        else {
            return false;
        };
        if yields && root.flags & Frame::NO_YIELD != 0 || root.nesting >= DEEPEST_COMPILED_NESTING {
            return false;
        }
        let start = root.start();
        let shift = |index: u32| index + start as u32;
        // The root's nesting counts it already, unless it has only just been called.
        let nesting = root.nesting.saturating_add(first.nesting * u8::from(root.pc.is_null()));
        (root.pc, root.base, root.varargs) = (first.pc, shift(first.base), first.varargs);
        (root.flags, root.nesting) = (root.flags | first.flags, nesting);
        let (mut inherited, mut nesting) = (root.flags & Frame::INHERITED, nesting);
        for frame in others {
            nesting = nesting.saturating_add(frame.nesting);
            let (base, results, flags) =
                (shift(frame.base), shift(frame.results), frame.flags | inherited);
            stack.frames.push(Frame { base, results, flags, nesting, ..*frame });
            inherited = flags & Frame::INHERITED;
        }
        reserve(stack, start + layout.end);
        let slots = &mut stack.values[start..];
        layout.slots.iter().zip(values).for_each(|(&slot, &new)| slots[slot as usize] = value(new));
        self.heap.barrier(self.thread);
        if yields {
            self.leave_inline(Status::Suspended);
        }
        true
    }
}
