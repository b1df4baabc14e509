//! A unit: a hot loop, function or continuation, and every trace that has been recorded from it.
//!
//! Invariant: a trace knows nothing but its position and its greens. Its inputs are all the live
//! slots there, as dynamic values, so any exit that has both may jump to it instead. Positions,
//! traces and exits are only ever added, so code that was compiled earlier still names them rightly.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use moonwake_ir::{self as ir, Const, Descrs, Kind, Op, Opcode, Operand, SnapshotId, Var};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::compile::Compiled;
use crate::greens::{Greens, GreensId, GreensTable};
use crate::heat::Heat;
use crate::memory::{self, Charge, Ledger, OVERHEAD, of_table, of_vec};
use crate::policy::{ExitCounts, Progress};
use crate::speculation::Speculations;
use crate::{Assumption, Frame, Guest, JitCell, Location, Tier, UnitKind, garbage};

/// The most results of a call that a trace can go on after, if the caller takes them all.
pub const MOST_OPEN_RESULTS: u32 = 16;

/// Names a unit. They are numbered from 1, as in dumps, and no number is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct UnitId(pub u64);

/// Names a position within one unit, together with those of the frames that it is inlined into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PositionId(pub(crate) u32);

/// Names a way out of a trace, within one unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExitId(pub(crate) u32);

pub type TraceId = u32;

impl ExitId {
    /// The exit of a stored guard, whose snapshot has that number.
    pub(crate) fn of(op: &Op) -> Option<ExitId> {
        match op.exit {
            ir::Exit::Resume(SnapshotId(exit)) => Some(ExitId(exit)),
            ir::Exit::None | ir::Exit::Edge(_) => None,
        }
    }
}

/// The operands in the live slots of a frame and of its callers. Clones share them.
#[derive(Clone)]
pub struct State(pub(crate) Rc<FrameState>);

pub struct FrameState {
    pub caller: Option<State>,
    pub position: PositionId,
    pub values: Box<[Operand]>,
}

/// What an exit means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExitKind {
    /// The instruction was specialized for other values, or could not be recorded. It starts over,
    /// and a bridge is another version of it.
    Retry,
    /// Control goes elsewhere, to whichever trace starts there.
    Jump,
    /// The interpreter is needed. No bridge can help.
    Poll,
    /// A call has left compiled code, or has given a number of results that no trace expects.
    Call,
}

pub struct Exit {
    pub kind: ExitKind,
    pub state: State,
    /// Those of the trace that it leads to.
    pub greens: GreensId,
    pub bridge: Option<TraceId>,
    /// How many other versions of the instruction lead here.
    pub version: u8,
    pub counts: ExitCounts,
    /// Its guard tests whether an effect has happened, so it must not be made to fail otherwise.
    pub follows_effect: bool,
}

impl Exit {
    #[inline]
    pub fn position(&self) -> PositionId {
        self.state.0.position
    }
}

/// How a trace ends.
#[derive(Clone, Copy)]
pub enum End {
    Exit(ExitId),
    /// In a call that gave this count. The exit's state has the frames that wait for it.
    Call(Var, ExitId),
    /// Its last operation returns from the unit.
    Finished,
}

/// One instruction of a trace.
pub struct Step<F> {
    pub first_op: u32,
    /// How many frames there are, its own included.
    pub depth: u16,
    pub has_fallback: bool,
    pub location: Location<F>,
}

/// A linear run of recorded instructions. Its variables are numbered from 0, inputs first.
pub struct Trace<F> {
    pub start: PositionId,
    /// It is part of a program that the guest's program interprets.
    pub has_context: bool,
    pub kinds: Vec<Kind>,
    pub ops: Vec<Op>,
    pub steps: Vec<Step<F>>,
    pub end: End,
    /// It starts where a guard fails.
    pub is_bridge: bool,
    /// How many recordings have come to its start.
    pub entries: u32,
}

impl<F> Trace<F> {
    /// The indexes of a step's operations.
    pub fn ops_of(&self, step: usize) -> Range<usize> {
        let end = self.steps.get(step + 1).map_or(self.ops.len(), |next| next.first_op as usize);
        self.steps[step].first_op as usize..end
    }

    pub fn size(&self) -> usize {
        let behind: usize = self.ops.iter().map(memory::behind).sum();
        of_vec(&self.kinds) + of_vec(&self.ops) + of_vec(&self.steps) + behind
    }
}

struct PositionEntry<G: Guest> {
    caller: Option<PositionId>,
    position: G::Position,
    layout: G::Layout,
    /// It lies after the loop that the unit is.
    is_past_loop: bool,
    unwindings: Cell<u32>,
}

/// An anchor's traces and their code.
pub struct Unit<G: Guest> {
    id: UnitId,
    cell: Rc<JitCell<G>>,
    positions: Vec<PositionEntry<G>>,
    position_ids: FxHashMap<(Option<PositionId>, G::Position), PositionId>,
    pub(crate) descrs: Descrs,
    pub(crate) notes: G::Notes,
    pub(crate) traces: Vec<Trace<G::Function>>,
    pub(crate) exits: Vec<Exit>,
    /// The trace that starts at a position.
    pub(crate) joins: FxHashMap<(PositionId, GreensId), TraceId>,
    pub(crate) greens: GreensTable,
    /// Those of the trace at its anchor.
    pub(crate) entry_greens: GreensId,
    /// The families that it calls.
    pub(crate) families: Vec<Rc<JitCell<G>>>,
    /// The callee of each call that the hot tier would inline.
    pub(crate) postponed: Vec<Rc<JitCell<G>>>,
    /// Instructions that see too many kinds of value, wherever the unit inlines them.
    pub(crate) megamorphic: Vec<Location<G::Function>>,
    pub(crate) constants: FxHashSet<G::Constant>,
    pub(crate) assumptions: FxHashSet<Assumption>,
    pub(crate) progress: Progress,
    pub(crate) speculations: Speculations,
    /// How many bridges the latest compilation had.
    pub(crate) bridges_compiled: u64,
    pub(crate) code: Option<Compiled>,
    pub(crate) heat: Heat,
    /// What the entries of its tables own.
    owned_bytes: usize,
    charge: Charge,
}

impl<G: Guest> Unit<G> {
    pub(crate) fn new(
        id: UnitId,
        cell: Rc<JitCell<G>>,
        progress: Progress,
        ledger: &Ledger,
    ) -> Self {
        let megamorphic = cell.megamorphic.borrow().clone();
        let mut greens = GreensTable::default();
        let arguments = cell.family().map_or(&[][..], |family| &family.arguments);
        let entry_greens = greens.intern(Greens::of_arguments(arguments));
        Unit {
            id,
            cell,
            positions: Vec::new(),
            position_ids: FxHashMap::default(),
            descrs: G::descriptors(),
            notes: G::Notes::default(),
            traces: Vec::new(),
            exits: Vec::new(),
            joins: FxHashMap::default(),
            greens,
            entry_greens,
            families: Vec::new(),
            postponed: Vec::new(),
            megamorphic,
            constants: FxHashSet::default(),
            assumptions: FxHashSet::default(),
            progress,
            speculations: Speculations::default(),
            bridges_compiled: 0,
            code: None,
            heat: Heat::new(),
            owned_bytes: 0,
            charge: ledger.charge(0),
        }
    }

    /// Its name.
    pub fn id(&self) -> UnitId {
        self.id
    }

    /// Where it is entered.
    pub fn anchor(&self) -> &G::Position {
        self.cell.anchor()
    }

    /// What it is.
    pub fn kind(&self) -> UnitKind {
        self.cell.kind()
    }

    /// The slots that it takes for constants, if it is the unit of a family.
    pub fn green_arguments(&self) -> &[(u32, Const)] {
        self.cell.family().map_or(&[], |family| &family.arguments)
    }

    /// How much it should inline.
    pub fn tier(&self) -> Tier {
        self.progress.tier()
    }

    /// How many operations and instructions it has recorded. See [`Self::MOST_OPS`].
    pub fn size(&self) -> usize {
        self.progress.ops()
    }

    /// The [`size`](Self::size) at which a unit gets no new traces. A warm one may reach four times
    /// as much if its exits keep failing.
    pub const MOST_OPS: usize = crate::policy::MOST_OPS;

    /// Whether it has recorded an allocation that the optimizer might remove. Only then does its
    /// code use the guest's [`poll_countdown`](Guest::poll_countdown).
    pub fn may_make_garbage(&self) -> bool {
        self.traces.iter().any(|trace| {
            let result = |op: &Op| op.result.map(|var| trace.kinds[var.index()]);
            trace.ops.iter().any(|op| garbage::may_make_garbage(&self.descrs, op, result(op)))
        })
    }

    /// The descriptors of its operations.
    pub fn descrs(&self) -> &Descrs {
        &self.descrs
    }

    /// What the guest has noted about it.
    pub fn notes(&self) -> &G::Notes {
        &self.notes
    }

    /// The objects that its traces name.
    pub fn constants(&self) -> impl Iterator<Item = G::Constant> {
        self.constants.iter().copied()
    }

    /// The layout of a position.
    #[inline]
    pub fn layout(&self, id: PositionId) -> &G::Layout {
        &self.positions[id.0 as usize].layout
    }

    /// Every position that its frames may have.
    pub fn positions(&self) -> impl Iterator<Item = &G::Position> {
        self.positions.iter().map(|entry| &entry.position)
    }

    /// A position and its callers, outermost first.
    pub fn chain(&self, id: PositionId) -> impl Iterator<Item = PositionId> + use<G> {
        let inward = std::iter::successors(Some(id), |&id| self.caller(id));
        inward.collect::<SmallVec<[_; 8]>>().into_iter().rev()
    }

    pub(crate) fn cell(&self) -> &Rc<JitCell<G>> {
        &self.cell
    }

    pub(crate) fn intern(
        &mut self,
        guest: &G,
        caller: Option<PositionId>,
        position: G::Position,
    ) -> PositionId {
        *self.position_ids.entry((caller, position)).or_insert_with(|| {
            let layout = guest.layout(&position);
            let is_past_loop = caller.is_none()
                && G::location(&position)
                    .is_some_and(|at| guest.is_past_loop(self.cell.anchor(), at.pc));
            self.owned_bytes += size_of_val(layout.as_ref()) + OVERHEAD;
            let unwindings = Cell::new(0);
            self.positions.push(PositionEntry {
                caller,
                position,
                layout,
                is_past_loop,
                unwindings,
            });
            PositionId(self.positions.len() as u32 - 1)
        })
    }

    #[inline]
    pub(crate) fn position(&self, id: PositionId) -> &G::Position {
        &self.positions[id.0 as usize].position
    }

    pub(crate) fn caller(&self, id: PositionId) -> Option<PositionId> {
        self.positions[id.0 as usize].caller
    }

    #[inline]
    pub(crate) fn slots(&self, id: PositionId) -> &[u32] {
        self.layout(id).as_ref()
    }

    #[inline]
    pub(crate) fn is_past_loop(&self, id: PositionId) -> bool {
        self.positions[id.0 as usize].is_past_loop
    }

    #[inline(always)]
    pub(crate) fn frame<'a, V>(&'a self, id: PositionId, values: &'a [V]) -> Frame<'a, G, V> {
        let PositionEntry { position, layout, .. } = &self.positions[id.0 as usize];
        Frame { id, position, layout, values, is_often_unwound: false }
    }

    /// Counts the unwinding of a frame, and tells each time that there have been `period` more.
    #[inline(always)]
    pub(crate) fn count_unwinding(&self, id: PositionId, period: u32) -> bool {
        let count = &self.positions[id.0 as usize].unwindings;
        let is_due = count.get() + 1 >= period;
        count.set(if is_due { 0 } else { count.get() + 1 });
        is_due
    }

    #[inline]
    pub(crate) fn exit(&self, id: ExitId) -> &Exit {
        &self.exits[id.0 as usize]
    }

    pub(crate) fn trace(&self, id: TraceId) -> &Trace<G::Function> {
        &self.traces[id as usize]
    }

    /// The position and the trace that start at `position`, if there is such a trace.
    pub(crate) fn join_at(
        &self,
        caller: Option<PositionId>,
        position: G::Position,
        greens: GreensId,
    ) -> Option<(PositionId, TraceId)> {
        let id = *self.position_ids.get(&(caller, position))?;
        Some((id, self.unless_empty(*self.joins.get(&(id, greens))?)?))
    }

    fn unless_empty(&self, trace: TraceId) -> Option<TraceId> {
        (!self.trace(trace).steps.is_empty()).then_some(trace)
    }

    /// The trace that an exit leads to.
    pub(crate) fn successor(&self, exit: &Exit) -> Option<TraceId> {
        match exit.kind {
            ExitKind::Retry => self.unless_empty(exit.bridge?),
            ExitKind::Jump => self.unless_empty(*self.joins.get(&(exit.position(), exit.greens))?),
            ExitKind::Poll | ExitKind::Call => None,
        }
    }

    /// Where the caller of `call` goes on once that has given `count` results, and its own caller.
    pub(crate) fn after_call(
        &self,
        call: PositionId,
        count: u32,
    ) -> Option<(Option<PositionId>, G::Position)> {
        let caller = self.caller(call)?;
        let position = G::after_call(self.position(caller), self.position(call), count)?;
        Some((self.caller(caller), position))
    }

    /// Makes the instructions megamorphic that guard for one of these objects.
    pub(crate) fn stop_specializing_for(&mut self, addresses: &[u64]) {
        let is_named =
            |arg: &Operand| matches!(arg, Operand::Const(Const::Ref(at)) if addresses.contains(at));
        let is_guard_for =
            |op: &Op| op.opcode == Opcode::GuardValue && op.args.iter().any(is_named);
        for trace in &self.traces {
            for (index, Step { location, .. }) in trace.steps.iter().enumerate() {
                if trace.ops[trace.ops_of(index)].iter().any(is_guard_for)
                    && !self.megamorphic.contains(location)
                {
                    self.megamorphic.push(*location);
                }
            }
        }
    }

    /// Counts memory that an entry of its tables has come to own.
    pub(crate) fn add_owned(&mut self, bytes: usize) {
        self.owned_bytes += bytes;
    }

    /// Brings its charge up to date.
    pub(crate) fn recount(&mut self) {
        // No `..`, so that a new field cannot go uncounted.
        let Unit {
            id: _,
            cell: _,
            positions,
            position_ids,
            descrs,
            notes,
            traces,
            exits,
            joins,
            greens,
            entry_greens: _,
            families,
            postponed,
            megamorphic,
            constants,
            assumptions,
            progress: _,
            bridges_compiled: _,
            code,
            heat: _,
            owned_bytes,
            charge,
            speculations,
        } = self;
        let vectors = of_vec(positions) + of_vec(traces) + of_vec(exits) + of_vec(megamorphic);
        let tables =
            of_table::<((Option<PositionId>, G::Position), PositionId)>(position_ids.capacity())
                + of_table::<((PositionId, GreensId), TraceId)>(joins.capacity())
                + greens.size()
                + of_vec(families)
                + of_vec(postponed)
                + of_table::<G::Constant>(constants.capacity())
                + of_table::<Assumption>(assumptions.capacity())
                + speculations.size();
        let parts = memory::of_descrs(descrs) + G::size_of_notes(notes);
        let code = code.as_ref().map_or(0, Compiled::footprint);
        charge.set(size_of::<Self>() + vectors + tables + parts + code + *owned_bytes);
    }
}
