//! Records loads and stores of a coroutine's own stack, by which a trace takes frames from it and
//! gives them back. The optimizer sees them, so a generator's state can stay in registers.
//!
//! Invariant: while a trace runs a coroutine, the innermost frame on that stack is its *root*, of
//! which only the place and the link are true. The trace holds the root's values and its callees.
//! No frame on the stack has flags that callees inherit, since those forbid yielding.

use moonwake_heap::{Frame, Gc, Proto, Want};
use moonwake_ir::{Const, Kind, Opcode, Operand};

use super::emit::{Recorder, Symbol};
use crate::exec::DEEPEST_COMPILED_NESTING;
use crate::jit::catalog::{Field, Type};
use crate::jit::frames::Template;
use crate::jit::helpers;

const WORDS: i64 = Frame::WORDS as i64;
/// The words of a frame, counted back from its end.
const PC: i64 = -3;
const PLACE: i64 = -2;
const DETAILS: i64 = -1;
/// Holds `base` in the place and `varargs` in the details.
const LOW_HALF: i64 = u32::MAX as i64;
const NESTING_SHIFT: u32 = 56;
/// How near to the limit on frames a trace may push them. Inlined ones are not counted.
const SPARE_FRAMES: i64 = 32;

/// A coroutine, and the end of its frames as a number of words.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub thread: Operand,
    end: Operand,
}

/// The frames that a trace gives back. The first is the root, and the last the call they wait for.
pub(super) struct Layout {
    pub frames: Vec<Template>,
    /// The values of all their live slots.
    pub values: Vec<Operand>,
}

fn word_type(from_end: i64) -> Type {
    if from_end % WORDS == 0 { Type::FramePcs } else { Type::FrameWords }
}

fn address(word: i64) -> Operand {
    Const::Ref(word as u64).into()
}

impl Recorder<'_, '_> {
    pub(super) fn view(&mut self, thread: Operand) -> View {
        View { thread, end: self.load(thread, Field::FramesEnd) }
    }

    fn offset(&mut self, index: Operand, by: i64) -> Operand {
        if by == 0 { index } else { self.compute(Opcode::IntAdd, &[index, Operand::int(by)]) }
    }

    fn mask(&mut self, word: Operand, bits: i64) -> Operand {
        self.compute(Opcode::IntAnd, &[word, Operand::int(bits)])
    }

    fn word(&mut self, view: View, from_end: i64) -> Operand {
        let (frames, index) =
            (self.load(view.thread, Field::Frames), self.offset(view.end, from_end));
        self.get_item(frames, word_type(from_end), index)
    }

    fn set_word(&mut self, view: View, from_end: i64, word: Operand) {
        let (frames, index) =
            (self.load(view.thread, Field::Frames), self.offset(view.end, from_end));
        self.set_item(frames, word_type(from_end), index, word);
    }

    /// Writes the frame that is `n` past the end.
    fn set_frame(&mut self, view: View, n: i64, words: [Operand; Frame::WORDS]) {
        (n * WORDS..).zip(words).for_each(|(at, word)| self.set_word(view, at, word));
    }

    fn move_end(&mut self, view: View, frames: i64) {
        let end = self.offset(view.end, frames * WORDS);
        self.store(view.thread, Field::FramesEnd, end);
    }

    pub(super) fn stack_value(&mut self, thread: Operand, start: Operand, slot: u32) -> Symbol {
        let (values, index) = (self.load(thread, Field::Values), self.offset(start, slot.into()));
        Symbol::unknown(self.get_item(values, Type::StackValues, index))
    }

    /// Guards whether the innermost frame has a caller, and passes that on.
    pub(super) fn assume_caller(&mut self, has_caller: bool, view: View) -> bool {
        self.assume(has_caller, Opcode::IntGt, &[view.end, Operand::int(WORDS)])
    }

    /// Guards that the innermost frame, plus `more`, is not near the limit on nested builtins.
    pub(super) fn guard_nesting(&mut self, view: View, more: u8) {
        let limit = i64::from(DEEPEST_COMPILED_NESTING.saturating_sub(more)) << NESTING_SHIFT;
        let details = self.word(view, DETAILS);
        self.assume(true, Opcode::UintLt, &[details, Operand::int(limit)]);
    }

    /// Guards that the innermost frame's caller waits at `pc`, with so many varargs.
    pub(super) fn guard_caller(&mut self, view: View, proto: Gc<Proto>, pc: u32, varargs: u32) {
        let actual = self.word(view, PC - WORDS);
        self.guard_value(actual, address(proto.code_at(pc + 1).expose_provenance() as i64));
        if proto.function.is_vararg {
            let details = self.word(view, DETAILS - WORDS);
            let actual = self.mask(details, LOW_HALF);
            self.guard_value(actual, Operand::int(varargs.into()));
        }
    }

    /// Ends the innermost frame, and gives the index at which its caller starts.
    pub(super) fn pop_frame(&mut self, view: View, caller_varargs: u32) -> Operand {
        let place = self.word(view, PLACE - WORDS);
        let base = self.mask(place, LOW_HALF);
        self.move_end(view, -1);
        self.offset(base, -1 - i64::from(caller_varargs))
    }

    /// Guards that the stack has room for more frames, and for values up to `end`. Only a later
    /// version of the instruction makes room, so the first has no call in it.
    fn guard_room(&mut self, view: View, frames: usize, end: Operand) {
        let words = self.offset(view.end, frames as i64 * WORDS);
        if self.version() > 0 {
            let args = [view.thread, Operand::int(frames as i64), end];
            self.call_helper(Kind::Int, &helpers::GROW_STACK, &args);
        }
        for (needed, field) in [(words, Field::FramesRoom), (end, Field::ValuesRoom)] {
            let room = self.load(view.thread, field);
            self.assume(true, Opcode::IntLe, &[needed, room]);
        }
    }

    /// Guards that so many more frames keep clear of the limit on their number.
    pub(super) fn guard_depth(&mut self, view: View, frames: usize) {
        let limit = self.load(self.vm.address(), Field::FrameLimit);
        let limit = self.compute(Opcode::IntMul, &[limit, Operand::int(WORDS)]);
        let needed = self.offset(view.end, (frames as i64 + SPARE_FRAMES) * WORDS);
        self.assume(true, Opcode::IntLe, &[needed, limit]);
    }

    /// Gives a stack without frames its first.
    pub(super) fn push_first_frame(&mut self, thread: Operand, frame: Frame) {
        let view = View { thread, end: Operand::int(0) };
        self.guard_room(view, 1, Operand::int(0));
        let [pc, place, details] = frame.words();
        self.set_frame(view, 0, [address(pc), Operand::int(place), Operand::int(details)]);
        self.move_end(view, 1);
    }

    /// Writes the frames back. This is the last part of an instruction that has guards.
    pub(super) fn store_frames(&mut self, view: View, Layout { frames, values }: Layout) {
        let first = frames[0].link.start;
        let root = frames[0].frame_from(first);
        let (place, details) = (self.word(view, PLACE), self.word(view, DETAILS));
        // After a tail call, the frame on the stack may have had other varargs.
        let is_replaced = frames[0].link.is_tail;
        let varargs = if is_replaced {
            self.mask(details, LOW_HALF)
        } else {
            Operand::int(root.varargs.into())
        };
        let base = self.mask(place, LOW_HALF);
        let function = self.offset(base, -1);
        let start = self.compute(Opcode::IntSub, &[function, varargs]);
        let size = frames.iter().map(|frame| frame.end - first).max().unwrap_or(0);
        let end = self.offset(start, size.into());
        self.guard_room(view, frames.len() - 1, end);

        self.set_word(view, PC, address(root.words()[0]));
        if is_replaced {
            let marks = Frame { want: Want::NONE, nesting: 0, ..root }.words()[2];
            let base = self.offset(start, root.base.into());
            for (at, old, new) in [(PLACE, place, base), (DETAILS, details, Operand::int(marks))] {
                let kept = self.mask(old, !LOW_HALF);
                let word = self.compute(Opcode::IntOr, &[kept, new]);
                self.set_word(view, at, word);
            }
        }
        // Both halves of a place count from the stack's bottom, and nesting from its first frame.
        let shift = self.compute(Opcode::IntMul, &[start, Operand::int((1 << 32) + 1)]);
        let outer_nesting = self.mask(details, -1 << NESTING_SHIFT);
        let mut nesting = 0;
        for (n, template) in (0..).zip(&frames[1..]) {
            let frame = template.frame_from(first);
            nesting += frame.nesting;
            let [pc, place, details] = Frame { nesting, ..frame }.words();
            let (place, details) = (self.offset(shift, place), self.offset(outer_nesting, details));
            self.set_frame(view, n, [address(pc), place, details]);
        }
        self.move_end(view, frames.len() as i64 - 1);
        let array = self.load(view.thread, Field::Values);

        for (slot, value) in frames.iter().flat_map(|frame| &frame.slots).zip(values) {
            let index = self.offset(start, (slot - first).into());
            self.set_item(array, Type::StackValues, index, value);
        }
    }
}
