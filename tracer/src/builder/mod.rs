//! What a guest writes an instruction's operations with.
//!
//! Invariant: what comes out is well formed if its arguments have the right kinds. The builder
//! numbers the variables, takes each result's kind and opcode from the descriptor, gives every
//! guard an exit, and fills a state from its position's own list of slots. Blocks, edges and
//! snapshots are never the guest's business. A debug build checks the kinds at the call.

mod attempts;
mod operations;

use std::rc::Rc;

use moonwake_ir::{
    self as ir, Const, Descr, Descrs, Kind, Op, Opcode, Operand, SnapshotId, Tag, TypeId, Var,
};

pub use self::attempts::{Attempt, Part, falls_back};
use crate::greens::{Colouring, Context, GreensId};
use crate::memory::OVERHEAD;
use crate::policy::ExitCounts;
use crate::unit::{Exit, FrameState, TraceId};
use crate::{
    Assumption, ExitId, ExitKind, Families, Guest, JitCell, Location, PositionId, State, Tier,
    Unit, UnitKind,
};

/// An instruction with this many versions is megamorphic.
const MOST_SPECIALIZATIONS: u8 = 5;
/// In a warm unit it is after this many, since each further one would cost a compilation.
const MOST_WARM_SPECIALIZATIONS: u8 = 2;

/// The instruction is left to the interpreter.
#[derive(Clone, Copy, Debug)]
pub struct Untraceable;

/// How a trace goes on after an instruction.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Sequel {
    /// With the instruction that the shadow has come to.
    Continue,
    /// It ends in a call: see [`Builder::await_call`].
    #[non_exhaustive]
    Call(Var, ExitId),
    /// It has returned from the unit: see [`Builder::finish`].
    #[non_exhaustive]
    Finished,
}

/// What a guard makes sure of.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Check {
    /// Whether this integer is other than 0.
    Truth(Operand, bool),
    /// Whether this reference is null.
    Null(Operand, bool),
    /// These two have the same bits.
    Value(Operand, Operand),
    /// This object has exactly this type.
    Class(Operand, TypeId),
    /// This dynamic value has this tag.
    Tag(Operand, Tag),
    /// A function that may decline has had its effect, and says so by this integer.
    Done(Operand),
    /// No call has raised an exception.
    NoException,
    /// The interrupt flag is clear. Every cycle needs this, with an exit of [`ExitKind::Poll`].
    NoInterrupt,
}

/// The part of a trace that is still being written.
#[derive(Default)]
pub struct Draft {
    /// The kinds of all the trace's variables.
    pub kinds: Vec<Kind>,
    /// The operations of the current instruction.
    pub ops: Vec<Op>,
    /// The indexes of those that are hunches, and do not hold now.
    pub wrong_hunches: Vec<usize>,
    /// The state before that instruction, once a guard has needed it.
    pub before: Option<State>,
    pub part: Part,
    pub has_fallback: bool,
    pub colouring: Colouring,
}

impl Draft {
    pub fn begin_instruction(&mut self) {
        self.ops.clear();
        self.wrong_hunches.clear();
        (self.before, self.part, self.has_fallback) = (None, Part::Common, false);
    }
}

/// Takes down one instruction.
pub struct Builder<'a, G: Guest> {
    unit: &'a mut Unit<G>,
    draft: &'a mut Draft,
    location: Location<G::Function>,
    version: u8,
    /// The trace and the step that the instruction is compared with, unless it is new.
    followed: Option<(TraceId, usize)>,
}

/// The unit.
impl<'a, G: Guest> Builder<'a, G> {
    pub(crate) fn new(
        unit: &'a mut Unit<G>,
        draft: &'a mut Draft,
        location: Location<G::Function>,
        mut version: u8,
        followed: Option<(TraceId, usize)>,
    ) -> Self {
        if unit.tier() == Tier::Warm && version >= MOST_WARM_SPECIALIZATIONS {
            unit.progress.note_spared_versions(followed.is_none());
            version = version.max(MOST_SPECIALIZATIONS);
        }
        Builder { unit, draft, location, version, followed }
    }

    /// The unit that is being recorded.
    pub fn unit(&self) -> &Unit<G> {
        self.unit
    }

    /// The guest's notes on the unit, and the descriptors, to which it may add.
    pub fn notes_and_descrs(&mut self) -> (&mut G::Notes, &mut Descrs) {
        (&mut self.unit.notes, &mut self.unit.descrs)
    }

    /// Whether the operations will be stored. Otherwise they are only compared with a trace that
    /// the recording follows, and that has its constants and assumptions already.
    pub fn is_new(&self) -> bool {
        self.followed.is_none()
    }

    /// How many *versions* of this instruction were tried before this one. Each is the first of a
    /// bridge from a guard of the one before, so a later one should specialize less. A warm unit
    /// skips some numbers.
    pub fn version(&self) -> u8 {
        self.version
    }

    /// Whether this instruction sees too many kinds of value to be specialized for them, here or
    /// anywhere else in the unit.
    pub fn is_megamorphic(&mut self) -> bool {
        let is_known = self.unit.megamorphic.contains(&self.location);
        if !is_known && self.version >= MOST_SPECIALIZATIONS {
            self.unit.megamorphic.push(self.location);
            return true;
        } else if is_known && self.unit.kind() == UnitKind::Loop {
            // The hot tier has more patience. The functions that walk a tree would only grow by that.
            self.unit.progress.note_would_inline();
        }
        is_known
    }

    /// The unit is of [`Tier::Warm`](crate::Tier), and makes a call that the next tier would inline.
    /// The size of the callee's own unit tells what that would cost.
    pub fn note_would_inline(&mut self, callee: Rc<JitCell<G>>) {
        self.unit.postponed.push(callee);
        self.unit.progress.count_postponed_call();
    }

    /// A branch needs no guard. An earlier one may have decided it, so other paths are worth a look.
    pub fn note_decided_branch(&mut self) {
        self.unit.progress.note_branch();
    }

    /// Has the unit discarded when [`Tracer::invalidate`](crate::Tracer::invalidate) gets this key.
    pub fn assume(&mut self, assumption: Assumption) {
        self.unit.assumptions.insert(assumption);
    }

    /// Adds an object to the unit's constants.
    pub fn keep(&mut self, guest: &mut G, constant: G::Constant) {
        if self.unit.constants.insert(constant) {
            guest.keep_alive(constant);
        }
    }
}

/// Green values. The guest first guards that a value is a certain dynamic constant, and puts that
/// constant in the slots that hold it. Later traces get it in [`Guest::set_shadow`].
impl<G: Guest> Builder<'_, G> {
    /// Gives this constant traces of its own, for as long as a slot holds it.
    pub fn promote(&mut self, constant: Const) {
        self.draft.colouring.promote(constant);
    }

    /// The same for one slot. No other that holds the constant becomes green by this.
    pub fn pin(&mut self, slot: u32, constant: Const) {
        self.draft.colouring.pin(slot, constant);
    }

    /// Makes these constants, with so many frames, a place of its own, at which a loop can close.
    /// Every constant is green from here to the next such place, or until the frame returns. This
    /// must be the last thing that an instruction does.
    pub fn position(&mut self, greens: &[Const], depth: usize) {
        self.draft.colouring.enter(Context { values: greens.into(), depth });
    }

    /// Whether the trace has come from a [`position`](Self::position).
    pub fn has_context(&self) -> bool {
        self.draft.colouring.has_context()
    }

    /// Whether later traces will know this value.
    pub fn is_green(&self, value: Operand) -> bool {
        value.as_const().is_some_and(|constant| self.draft.colouring.is_green(constant))
    }

    /// Whether that is because it has been promoted, and not only because there is a context.
    pub fn is_promoted(&self, value: Operand) -> bool {
        value.as_const().is_some_and(|constant| self.draft.colouring.is_promoted(constant))
    }

    /// Like [`Tracer::demand`](crate::Tracer::demand), for a call that has these constants in these
    /// slots of the new frame. They name `objects`. Gives the word of the unit that is specialized
    /// for them, unless the function has too many `families`.
    pub fn family(
        &mut self,
        families: &mut Families<G>,
        anchor: G::Position,
        arguments: &[(u32, Const)],
        objects: &[G::Constant],
    ) -> Option<Operand> {
        let cell = families.cell(anchor, arguments, objects)?;
        Some(self.unit.families.push_mut(cell).entry_word())
    }
}

/// States and exits.
impl<G: Guest> Builder<'_, G> {
    /// The number of `position`, as a frame that is inlined into `caller`.
    pub fn intern(
        &mut self,
        guest: &G,
        caller: Option<PositionId>,
        position: G::Position,
    ) -> PositionId {
        self.unit.intern(guest, caller, position)
    }

    /// A frame at `position`, with the dynamic value that `value` gives for each live slot.
    #[track_caller]
    pub fn state(
        &mut self,
        caller: Option<State>,
        position: PositionId,
        value: impl FnMut(u32) -> Operand,
    ) -> State {
        let values: Box<[_]> = self.unit.slots(position).iter().copied().map(value).collect();
        self.expect_all(&values, Kind::Dyn);
        self.new_state(caller, position, values)
    }

    #[track_caller]
    fn new_state(
        &mut self,
        caller: Option<State>,
        position: PositionId,
        values: Box<[Operand]>,
    ) -> State {
        debug_assert_eq!(caller.as_ref().map(State::position), self.unit.caller(position));
        self.unit.add_owned(size_of::<FrameState>() + size_of_val(&*values) + 3 * OVERHEAD);
        State(Rc::new(FrameState { caller, position, values }))
    }

    /// An exit to `state`, which is only asked for if it will be stored.
    pub fn exit(&mut self, kind: ExitKind, state: impl FnOnce(&mut Self) -> State) -> ExitId {
        if !self.is_new() || self.is_attempting() {
            return ExitId(u32::MAX);
        }
        let (state, version, counts) = (state(self), self.version, ExitCounts::default());
        let has_greens = self.draft.colouring.is_in_use();
        let greens = if has_greens { self.greens_at(kind, &state) } else { GreensId::NONE };
        let exit =
            Exit { kind, state, greens, bridge: None, version, counts, follows_effect: false };
        self.unit.exits.push(exit);
        ExitId(self.unit.exits.len() as u32 - 1)
    }

    fn greens_at(&mut self, kind: ExitKind, State(state): &State) -> GreensId {
        let (unit, position) = (&*self.unit, state.position);
        let mut frames: Vec<_> =
            std::iter::successors(Some(state), |frame| Some(&frame.caller.as_ref()?.0)).collect();
        frames.reverse();
        let mut overwritten = 0..0;
        if kind == ExitKind::Call {
            let results = G::call_results(unit.position(position));
            let end = results.wanted.map_or(u32::MAX, |count| results.first_slot + count);
            overwritten = results.first_slot..end;
            frames.pop();
        }
        let constants = (1..).zip(&frames).flat_map(|(depth, frame)| {
            let slots = unit.slots(frame.position).iter().zip(&frame.values);
            slots.filter_map(move |(&slot, value)| Some((depth, slot, value.as_const()?)))
        });
        let kept = constants.filter(|green| !overwritten.contains(&green.1));
        let has_room = unit.size() < Unit::<G>::MOST_OPS / 4 * 3;
        let greens = self.draft.colouring.greens(frames.len(), kept);
        match kind {
            // A bridge has just one way in, and a poll leads to no trace.
            ExitKind::Retry | ExitKind::Poll => self.unit.greens.intern(greens),
            _ => self.unit.greens.intern_at(position, greens, has_room),
        }
    }

    /// An exit to the start of the instruction. `state` is asked for once in each instruction, so
    /// the first such exit must come before the shadow changes, and all before any effect.
    pub fn exit_before(
        &mut self,
        kind: ExitKind,
        state: impl FnOnce(&mut Self) -> State,
    ) -> ExitId {
        self.exit(kind, |this| {
            let state = this.draft.before.take().unwrap_or_else(|| state(this));
            this.draft.before.insert(state).clone()
        })
    }

    /// The exit of a call that is not inlined and that gave `count`. `frames` gives the state of
    /// the frames that wait for it, and a position for the call itself.
    pub fn call_exit(
        &mut self,
        count: Var,
        frames: impl FnOnce(&mut Self) -> (Option<State>, PositionId),
    ) -> ExitId {
        self.exit(ExitKind::Call, |this| {
            let (caller, call) = frames(this);
            this.new_state(caller, call, [count.into()].into())
        })
    }

    fn push_guard(&mut self, guard: Op, ExitId(exit): ExitId) {
        let exit =
            if self.is_attempting() { ir::Exit::None } else { ir::Exit::Resume(SnapshotId(exit)) };
        self.draft.ops.push(Op { exit, ..guard });
    }

    /// Takes `exit` unless `check` holds. In an attempt it takes the fallback instead.
    #[track_caller]
    pub fn guard(&mut self, check: Check, exit: ExitId) {
        use Kind::{Dyn, Int, Ref};
        if self.unit.exits.get(exit.0 as usize).is_some_and(|exit| exit.kind == ExitKind::Jump) {
            self.unit.progress.note_branch();
        }
        let mut guard = |opcode, args: &[Operand], kind, descr| {
            self.expect_all(args, kind);
            self.push_guard(Op { descr, ..Op::new(opcode, args) }, exit);
        };
        match check {
            Check::Truth(int, true) => guard(Opcode::GuardTrue, &[int], Int, Descr::None),
            Check::Truth(int, false) => guard(Opcode::GuardFalse, &[int], Int, Descr::None),
            Check::Null(object, true) => guard(Opcode::GuardIsnull, &[object], Ref, Descr::None),
            Check::Null(object, false) => guard(Opcode::GuardNonnull, &[object], Ref, Descr::None),
            Check::Class(object, ty) => guard(Opcode::GuardClass, &[object], Ref, Descr::Type(ty)),
            Check::Tag(value, tag) => guard(Opcode::GuardTag, &[value], Dyn, Descr::Tag(tag)),
            Check::NoException => guard(Opcode::GuardNoException, &[], Int, Descr::None),
            Check::NoInterrupt => guard(Opcode::GuardNoInterrupt, &[], Int, Descr::None),
            Check::Value(a, b) => {
                self.expect(&[b], &[self.kind(a)]);
                self.push_guard(Op::new(Opcode::GuardValue, &[a, b]), exit);
            }
            Check::Done(int) => {
                guard(Opcode::GuardTrue, &[int], Int, Descr::None);
                if let Some(exit) = self.unit.exits.get_mut(exit.0 as usize) {
                    exit.follows_effect = true;
                }
            }
        }
    }
}

/// Hunches.
impl<G: Guest> Builder<'_, G> {
    /// Tells the optimizer that an integer is probably other than 0, so the operations after it
    /// must be right either way. It is a guard with this `exit` of its own, and is left out of
    /// the unit's code once it has not held.
    #[track_caller]
    pub fn hunch(&mut self, condition: Operand, holds_now: bool, exit: ExitId) {
        if self.is_attempting() {
            return;
        }
        self.draft.wrong_hunches.extend((!holds_now).then_some(self.draft.ops.len()));
        self.guard(Check::Truth(condition, true), exit);
        if let Some(exit) = self.unit.exits.get_mut(exit.0 as usize) {
            exit.counts = ExitCounts::of_hunch();
        }
    }
}

impl State {
    /// The position of its innermost frame.
    pub fn position(&self) -> PositionId {
        self.0.position
    }
}
