//! All that the tracer needs to know about a language.

use std::hash::Hash;
use std::io::Write;
use std::rc::Rc;

use moonwake_backend::{Context, Finisher, Runtime};
use moonwake_ir::{Descr, Descrs, FieldId, Op, Operand, Slot};
use moonwake_report::{Aspect, Cause};

use crate::word::add_unmanaged_word;
use crate::{
    Builder, JitCell, PositionId, Sequel, Sources, State, Tracer, Unit, Untraceable, Word,
};

/// An interpreter that the tracer can compile for.
///
/// The tracer sees the guest's stack as numbered *slots* of dynamic values. Slot 0 is the first of
/// the frame that a unit is entered with, and inlined frames follow. While a recording lasts, the
/// guest keeps a *shadow* of those frames, in which each slot holds an [`Operand`].
///
/// Only the items without a default are needed for a JIT that inlines every call that it compiles.
///
/// # Safety
///
/// Compiled code checks nothing but its guards, so the tracer must trust the guest:
///
/// 1. [`context`](Self::context) always gives the same address, which is valid until the tracer has
///    been dropped, and is what the [`Runtime`] and the described functions expect.
/// 2. The descriptors are true.
/// 3. The operations of an instruction are right for any values that pass their guards, for as long
///    as the unit's assumptions hold, and its constants stay alive as long as the unit.
/// 4. [`rebuild`](Self::rebuild) makes no call of the tracer.
pub unsafe trait Guest: Sized {
    /// Names a function, or whatever else holds instructions.
    type Function: Copy + Eq + Hash;
    /// All about one frame but its values: where it is in its function, and where on the stack.
    type Position: Copy + Eq + Hash;
    /// The slots that are live at a position, in ascending order, and whatever else the guest
    /// wants at hand to rebuild such a frame.
    type Layout: AsRef<[u32]>;
    /// An object that a trace names by its address.
    type Constant: Copy + Eq + Hash;
    /// What the guest remembers about one unit.
    type Notes: Default;
    /// What it carries from one frame to the next while it rebuilds them.
    type Rebuilding;

    /// How compiled code allocates.
    const RUNTIME: Runtime;
    /// The bit of the context's interrupt flag by which the tracer asks for [`Tracer::attend`].
    const INTERRUPT: u8 = 1;

    /// The tracer that the guest owns.
    fn tracer(&mut self) -> &mut Tracer<Self>;

    /// The state that compiled code works with.
    fn context(&mut self) -> *mut Context;

    /// The descriptors that each unit starts with. [`Builder::notes_and_descrs`] adds more.
    fn descriptors() -> Descrs;

    // Positions.

    /// Called once for each position of a unit.
    fn layout(&self, position: &Self::Position) -> Self::Layout;

    /// The instruction that a frame runs next or waits at, unless it is a frame without code.
    fn location(position: &Self::Position) -> Option<Location<Self::Function>>;

    /// Whether the unit at `anchor` is a loop that has ended once its own frame is at `pc`.
    fn is_past_loop(&self, anchor: &Self::Position, pc: u32) -> bool;

    // Recording.

    /// Replaces the shadow by these frames, outermost first. Their values are a trace's inputs.
    fn set_shadow<'a>(&mut self, frames: impl Iterator<Item = Frame<'a, Self, Operand>>)
    where
        Self: 'a;

    /// Where the shadow stands.
    fn upcoming(&self) -> Upcoming<Self::Function>;

    /// The shadow as it is now, made with [`Builder::state`].
    fn state(&mut self, trace: &mut Builder<Self>) -> State;

    /// Describes what the upcoming instruction is about to do with the values that it has, and
    /// moves the shadow past it. The interpreter then runs it as usual.
    ///
    /// It must give the same operations whenever the same guards hold. It may refuse, but only
    /// before it has changed the shadow in a way that [`Builder::exit_before`] has not seen.
    fn record(&mut self, trace: &mut Builder<Self>) -> Result<Sequel, Untraceable>;

    /// Whether the interpreter is where the shadow is. An error, say, may have taken it elsewhere.
    fn is_in_step(&self, _unit: &Unit<Self>) -> bool {
        true
    }

    /// Whether a recording may start now.
    fn may_record(&self) -> bool {
        true
    }

    /// [`Tracer::is_recording`] has changed.
    fn recording_changed(&mut self) {}

    /// Where the interpreter really stands, whatever the shadow says. A guest that tells has known
    /// traces followed more cheaply.
    fn next_location(&self) -> Option<Location<Self::Function>> {
        None
    }

    /// The cell of the function that a loop is in, and how many of the passes that it was last given
    /// to [`snooze`](Self::snooze) are left.
    fn function_around(&self, _anchor: &Self::Position) -> Option<(Rc<JitCell<Self>>, i64)> {
        None
    }

    // Leaving compiled code.

    /// Pushes a frame that compiled code has left behind. They come outermost first.
    fn rebuild(&mut self, rebuilding: &mut Self::Rebuilding, frame: Frame<Self, Slot>);

    // Calls that are not inlined. A guest that never ends a trace with `Builder::await_call`
    // needs none of these.

    /// Where the results of the call at this position go.
    fn call_results(_call: &Self::Position) -> CallResults {
        CallResults::new(0, Some(0))
    }

    /// Where `caller` goes on once `call` has given `count` results.
    fn after_call(
        _caller: &Self::Position,
        _call: &Self::Position,
        _count: u32,
    ) -> Option<Self::Position> {
        None
    }

    /// How far the interpreter has come with a call at which a recording stands.
    fn call_progress(&mut self, _caller: &Self::Position, _call: &Self::Position) -> CallProgress {
        CallProgress::Returned(0)
    }

    // Interpreting under compiled frames. Without these, a caller leaves whenever its callee does.

    /// Where compiled calls go while `anchor` has no code: a function with the signature of
    /// compiled code, or 0 if traces guard against that.
    fn entry_without_code(_anchor: &Self::Position) -> usize {
        0
    }

    /// What is called at the exits of `unit`'s code. Not so at those of a recursive body, which has
    /// results of its own, and leaves until it has come to the activation that first called it.
    fn finisher(_unit: &Unit<Self>) -> Option<Finisher> {
        None
    }

    // Counters and entries that the guest keeps in its own code.

    /// Lets the interpreter pass `anchor` so many times before it calls [`Tracer::warm`] again.
    fn snooze(&mut self, _anchor: &Self::Position, _passes: i64) {}

    /// Compiled calls of `cell`'s unit now go to `entry`.
    fn publish(&mut self, _cell: &JitCell<Self>, _entry: usize) {}

    // Memory.

    /// The object that an anchor's code belongs to, if that can die. Its unit names it.
    fn owner(_anchor: &Self::Position) -> Option<Self::Constant> {
        None
    }

    /// A unit has come to name `constant`. Until that unit is gone, it is among
    /// [`Unit::constants`], which a collector treats as roots or as reasons to discard.
    fn keep_alive(&mut self, _constant: Self::Constant) {}

    /// The most bytes that the JIT should hold now. It stops growing there.
    fn memory_allowance(&self) -> usize {
        usize::MAX
    }

    /// The JIT now holds this many bytes.
    fn memory_changed(&mut self, _bytes: usize) {}

    /// The bytes that `notes` owns.
    fn size_of_notes(_notes: &Self::Notes) -> usize {
        0
    }

    /// A word that loops and functions that allocate count down, and that makes their polls fail at 0.
    /// It keeps collections coming when the optimizer has removed all the garbage.
    fn poll_countdown(&self) -> Option<&Word> {
        None
    }

    /// The descriptor of a [`Word`]'s integer. A guest whose traces use words gives its own.
    fn word_field(_notes: &mut Self::Notes, descrs: &mut Descrs) -> FieldId {
        let known = descrs.fields.iter().position(|field| descrs[field.owner].name == "JitWord");
        known.map_or_else(
            || add_unmanaged_word(descrs, "JitWord", Word::OFFSET),
            |index| FieldId(index as u32),
        )
    }

    /// The pairs of fields that are the same in two units, if the guest can tell. A unit may then get
    /// copies of its callees. Types and functions must be the same exactly if their names are, and
    /// fields that are not paired must never be the same memory.
    fn same_fields(_ours: &Self::Notes, _theirs: &Self::Notes) -> Option<Vec<(FieldId, FieldId)>> {
        None
    }

    /// Asks that the compiled frames on the native stack leave soon, since there is better code.
    fn leave_compiled_frames(&mut self) {}

    // What people read.

    /// The number of an instruction's line.
    fn line(&self, at: Location<Self::Function>) -> u32;

    /// The source of a function, by [`Sources::file`]. Without one, what the function does counts
    /// for its caller.
    fn file(&self, function: Self::Function, sources: &mut Sources) -> Option<usize>;

    /// What dumps say about an instruction, such as its file, line and text.
    fn comment(&self, at: Location<Self::Function>) -> String {
        format!("line {}", self.line(at))
    }

    /// The line that stands for the unit at this location.
    fn first_line(&self, anchor: Location<Self::Function>) -> u32 {
        self.line(anchor)
    }

    /// A constant's address, and what dumps call it.
    fn name(&self, _constant: Self::Constant) -> Option<(u64, String)> {
        None
    }

    /// A constant in a few words, such as `the function at line 3`. A collector may have found it
    /// dead, but has freed nothing yet.
    fn describe(&self, constant: Self::Constant) -> Option<String> {
        self.name(constant).map(|(_, name)| name)
    }

    /// What the source calls a function.
    fn function_name(&self, _function: Self::Function) -> Option<String> {
        None
    }

    /// The variable of the source that a live slot holds.
    fn slot_name(&self, _position: &Self::Position, _slot: u32) -> Option<String> {
        None
    }

    /// The innermost instruction with a source that the interpreter is running.
    fn interpreting(&self) -> Option<Location<Self::Function>> {
        None
    }

    /// The cells of the loops and the function around that instruction.
    fn cells_around(&self) -> Vec<Rc<JitCell<Self>>> {
        Vec::new()
    }

    /// Says why an instruction was left to the interpreter, which stands before it.
    fn explain(&self, failure: Failure<Self>) -> Cause {
        let Some(guard) = failure.guard else {
            return Cause::Unsupported("this operation".into());
        };
        let (aspect, expected) = match guard.descr {
            Descr::Tag(tag) => (Aspect::Type, failure.unit.descrs()[tag].name.clone()),
            _ => (Aspect::Value, "as when it was recorded".into()),
        };
        Cause::Guard { aspect, subject: "a value".into(), expected, saw: "another".into() }
    }

    /// Shows the stages that [`Dumps`](crate::Dumps) asks for.
    fn dump(&mut self, text: &str) {
        // A closed standard error is no reason to stop the program.
        let _ = std::io::stderr().write_all(text.as_bytes());
    }

    /// Where to name compiled code for profilers, in the format of `perf`.
    fn perf_map(&self) -> Option<&std::fs::File> {
        None
    }
}

/// An instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location<F> {
    /// The function that has it.
    pub function: F,
    /// Its number there.
    pub pc: u32,
}

/// Something that a trace may take for granted, until the guest declares it broken. The guest
/// chooses the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Assumption(pub u64);

/// The instruction that a recording has come to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Upcoming<F> {
    /// Which it is.
    pub location: Location<F>,
    /// How many frames the shadow has.
    pub depth: usize,
    /// Other paths lead here too, so a trace ends here and the next is shared among them. This must
    /// hold at least once in every cycle, as at a loop's header.
    pub is_join: bool,
}

impl<F> Upcoming<F> {
    /// Takes the fields in their order.
    pub fn new(location: Location<F>, depth: usize, is_join: bool) -> Self {
        Upcoming { location, depth, is_join }
    }
}

/// One frame, with a value for each live slot of its layout.
#[non_exhaustive]
pub struct Frame<'a, G: Guest, V> {
    /// The unit's number for its position.
    pub id: PositionId,
    /// That position.
    pub position: &'a G::Position,
    /// Its live slots.
    pub layout: &'a G::Layout,
    /// Their values. A call that was not inlined has just one: the count that it gave.
    pub values: &'a [V],
    /// Compiled code has left a frame here so often that a continuation would pay.
    pub is_often_unwound: bool,
}

/// Where the results of a call go.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CallResults {
    /// The slot of the first.
    pub first_slot: u32,
    /// How many the caller takes, unless it takes all that there are.
    pub wanted: Option<u32>,
}

impl CallResults {
    /// Takes the fields in their order.
    pub fn new(first_slot: u32, wanted: Option<u32>) -> Self {
        CallResults { first_slot, wanted }
    }
}

/// Tells a running call from all others, such as by its stack and its depth there.
pub type CallKey = (usize, usize);

/// How far the interpreter has come with a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum CallProgress {
    /// It has only begun. The guest calls [`Tracer::call_returned`] with this key when it returns.
    Started(CallKey),
    /// It has given this many results.
    Returned(usize),
}

/// An instruction that compiled code has left to the interpreter.
#[non_exhaustive]
pub struct Failure<'a, G: Guest> {
    /// The unit that was left.
    pub unit: &'a Unit<G>,
    /// The innermost frame, with the trace's operands for its values.
    pub frame: Frame<'a, G, Operand>,
    /// The guard that failed, or none if the instruction could not be recorded.
    pub guard: Option<&'a Op>,
    /// The operations of that guard's trace.
    pub ops: &'a [Op],
}
