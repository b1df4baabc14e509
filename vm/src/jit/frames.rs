//! Writes the frames that positions describe onto a stack.
//!
//! A failing guard does that here. A trace that suspends a coroutine does it with stores of its
//! own, from the same templates.

use moonwake_heap::{Frame, Lowered, Stack, Value};
use moonwake_ir::Slot;

use super::anchors::Anchor;
use super::position::{Activity, Link, Position};
use crate::exec::Call;

#[inline(always)]
pub fn value(slot: Slot) -> Value {
    // SAFETY: every value of a frame and every result is a dynamic value of this VM.
    unsafe { Value::from_slot(slot) }
}

/// What a position's frame looks like, with the unit's offsets for indexes.
#[derive(Clone)]
pub struct Template {
    /// The live slots.
    pub slots: Box<[u32]>,
    pub link: Link,
    pub pc: *const Lowered,
    pub base: u32,
    varargs: u32,
    top: u32,
    pub end: u32,
    pub flags: u8,
    pub nests: bool,
    /// Where it goes on if it is at a call.
    pub continuation: Option<Anchor>,
}

impl AsRef<[u32]> for Template {
    fn as_ref(&self) -> &[u32] {
        &self.slots
    }
}

impl Template {
    pub fn new(position: &Position, slots: Box<[u32]>) -> Template {
        let (&Position { link, varargs, .. }, base) = (position, position.base());
        let (proto, pc, top) = match position.activity {
            Activity::Running { proto, pc, top } => (Some(proto), pc, top),
            Activity::Calling { proto, pc, .. } => (Some(proto), pc + 1, None),
            Activity::Resuming(_) | Activity::Raising { .. } | Activity::Outside => (None, 0, None),
        };
        let continuation = match position.activity {
            Activity::Running { proto, pc, .. } | Activity::Calling { proto, pc, .. } => {
                Anchor::after_call(proto, pc, varargs)
            }
            _ => None,
        };
        let varargs =
            if let Activity::Raising { args } = position.activity { args } else { varargs };
        let role = proto.filter(|_| pc > 0).map(|proto| proto.role.get()).unwrap_or_default();
        let top = top.unwrap_or(base);
        let registers = base + proto.map_or(varargs.max(1), |proto| proto.frame_size);
        // Open values may lie beyond those, also while a variable is being closed.
        let end = slots.last().map_or(top, |&last| top.max(last + 1)).max(registers);
        let pc = proto.map_or(std::ptr::null(), |proto| proto.code_at(pc));
        Template {
            slots,
            link,
            pc,
            base,
            varargs,
            top,
            end,
            flags: role.frame_flags,
            nests: role.nests,
            continuation,
        }
    }

    /// The frame on a stack that begins at offset `start`, with nothing inherited.
    #[inline(always)]
    pub fn frame_from(&self, start: u32) -> Frame {
        Frame {
            pc: self.pc,
            base: self.base - start,
            // A call whose results are not wanted does not say where they go.
            results: self.link.results.saturating_sub(start),
            varargs: self.varargs,
            want: self.link.want,
            flags: self.flags | if self.link.is_tail { Frame::TAIL } else { 0 },
            nesting: self.nests.into(),
        }
    }
}

/// Where the frames of a unit go on one stack. Only the outermost knows how it was called.
#[derive(Clone, Copy)]
pub struct Placement {
    root: Call,
    /// The offset at which positions have the outermost frame start.
    root_start: u32,
}

impl Placement {
    pub fn new(root: Call, root_start: u32) -> Placement {
        Placement { root, root_start }
    }

    /// In place of the innermost frame, which this removes.
    #[inline]
    pub fn replacing(stack: &mut Stack, root_start: u32) -> Placement {
        let frame = stack.frames.pop().expect("a function is running");
        let call = Call::in_place(frame.start(), 0, frame.want);
        Placement::new(
            Call { results: frame.results as usize, flags: frame.flags, ..call },
            root_start,
        )
    }

    #[inline(always)]
    pub fn index(&self, offset: u32) -> usize {
        (self.root.function + offset as usize).wrapping_sub(self.root_start as usize)
    }

    /// The call that made the frame with this link.
    #[inline(always)]
    pub fn call(&self, link: Link) -> Call {
        let tail = if link.is_tail { Frame::TAIL } else { 0 };
        if link.start == self.root_start {
            return Call { flags: self.root.flags | tail, ..self.root };
        }
        let call = Call::in_place(self.index(link.start), 0, link.want);
        // A call whose results are not wanted does not say where they go.
        Call { results: self.index(link.results.max(self.root_start)), flags: tail, ..call }
    }

    /// Pushes a frame whose live slots have these `values`.
    #[inline(always)]
    pub fn push(&self, stack: &mut Stack, template: &Template, values: &[Slot]) {
        reserve(stack, self.index(template.end));
        for (&offset, &slot) in template.slots.iter().zip(values) {
            stack.values[self.index(offset)] = value(slot);
        }
        let (inherited, nesting) = stack.frames.last().map_or((0, 0), |f| (f.flags, f.nesting));
        let call = self.call(template.link);
        stack.top = self.index(template.top);
        stack.frames.push(Frame {
            pc: template.pc,
            base: self.index(template.base) as u32,
            results: call.results as u32,
            varargs: template.varargs,
            want: call.want,
            flags: call.flags | template.flags | inherited & Frame::INHERITED,
            nesting: nesting.saturating_add(template.nests.into()),
        });
    }
}

#[inline(always)]
fn reserve(stack: &mut Stack, len: usize) {
    if len > stack.values.len() {
        stack.values.resize(len.max(stack.values.len() * 3 / 2), Value::NIL);
    }
}
