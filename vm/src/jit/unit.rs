//! A unit: a hot loop, function or continuation, and every trace that has been recorded from it.
//!
//! Invariant: a trace knows nothing but its position. Its inputs are all the live slots there, as
//! dynamic values, so any exit that resumes at that position may jump to it instead. Positions,
//! traces and exits are only ever added, so code that was compiled earlier still names them rightly.

use std::rc::Rc;

use moonwake_backend::Code;
use moonwake_heap::{Gc, Header, Proto, Resumer, Want};
use moonwake_ir::{Kind, Op, Operand, Var};
use moonwake_syntax::{Instr, Pc};
use rustc_hash::{FxHashMap, FxHashSet};

use super::anchors::flow_of;
use super::catalog::Catalog;
use super::frames::Template;
use crate::exec::code_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnitId(pub u64);

pub type PositionId = u32;
pub type TraceId = u32;
pub type ExitId = u32;

/// How a frame hangs on its caller. Offsets count from the start of the unit's outermost frame,
/// whose own results go wherever the unit was entered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    pub start: u32,
    pub results: u32,
    pub want: Want,
    pub is_tail: bool,
}

impl Link {
    pub const ROOT: Link = Link { start: 0, results: 0, want: Want::ALL, is_tail: false };
}

/// What a frame is doing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activity {
    /// It is about to run `pc`. Open values, if there are any, end at offset `top`.
    Running { proto: Gc<Proto>, pc: Pc, top: Option<u32> },
    /// Its instruction `pc` waits for the frame that starts at offset `callee`.
    Calling { proto: Gc<Proto>, pc: Pc, callee: u32 },
    /// It is a native that has resumed a coroutine, which is its one argument. The frames after it
    /// are that coroutine's, and only its stack knows where the first one's results go.
    Resuming(Resumer),
    /// It is `error` with so many arguments, and waits for the message handler.
    Raising { args: u32 },
    /// It is a call that was not inlined. Its one value is the count that the call gave.
    Outside,
}

/// A frame, and through its parent all the frames that it is inlined into.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    pub parent: Option<PositionId>,
    pub link: Link,
    pub varargs: u32,
    pub activity: Activity,
}

impl Position {
    pub fn base(&self) -> u32 {
        self.link.start + self.varargs + 1
    }

    /// The offsets of the slots that resuming here needs.
    fn live_slots(&self) -> Box<[u32]> {
        let base = self.base();
        let mut slots: Vec<u32> = (self.link.start..base).collect();
        let registers = |proto: Gc<Proto>, pc: Pc| {
            let live = flow_of(&proto).live[pc as usize];
            live.iter().map(|reg| base + u32::from(reg)).collect::<Vec<_>>()
        };
        match self.activity {
            Activity::Outside => slots.clear(),
            Activity::Resuming(_) => slots.push(base),
            Activity::Raising { args } => slots.extend(base..base + args),
            Activity::Running { proto, pc, top } => {
                slots.extend(registers(proto, pc));
                if let Some(top) = top {
                    slots.extend(base + first_open_register(proto, pc)..top);
                }
            }
            Activity::Calling { proto, pc, callee } => {
                slots.extend(registers(proto, pc).into_iter().filter(|&slot| slot < callee));
                if let Instr::Method { dst, .. } = proto.instr(pc) {
                    slots.push(base + u32::from(dst) + 1);
                }
            }
        }
        slots.sort_unstable();
        slots.dedup();
        slots.into()
    }
}

/// Where the open values start that wait at `pc`.
fn first_open_register(proto: Gc<Proto>, pc: Pc) -> u32 {
    let producer = (0..pc).rev().find_map(|pc| match proto.instr(pc) {
        Instr::Call { func, .. } | Instr::TailCall { func, .. } => Some(func),
        Instr::Vararg { dst, .. } => Some(dst),
        _ => None,
    });
    producer.map_or(0, u32::from)
}

/// The values of a position's live slots. Callers' frames are shared between neighbouring exits.
pub struct State {
    pub parent: Option<Rc<State>>,
    pub position: PositionId,
    pub values: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitKind {
    /// The instruction was specialized for other values, or could not be recorded. It starts over,
    /// and a bridge is another version of it.
    Retry,
    /// Control goes elsewhere, to whichever trace starts there.
    Jump,
    /// The VM wants attention. No bridge can help.
    Poll,
    /// A call has left compiled code, or has given a number of results that no trace expects.
    Call,
}

pub struct Exit {
    pub kind: ExitKind,
    pub state: Rc<State>,
    pub bridge: Option<TraceId>,
    /// How many other versions of the instruction lead here.
    pub version: u8,
    pub failures: u32,
    /// How many recordings have started here.
    pub explorations: u8,
    /// Its guard tests whether an effect has happened, so it must not be made to fail otherwise.
    pub follows_effect: bool,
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

/// The operations of one instruction.
#[derive(Clone, Copy)]
pub struct Step {
    pub first_op: u32,
    pub proto: Gc<Proto>,
    pub pc: Pc,
}

/// A linear run of recorded instructions. Its variables are numbered from 0, inputs first, and a
/// guard's snapshot number is its [`ExitId`].
pub struct Trace {
    pub inputs: usize,
    pub kinds: Vec<Kind>,
    pub ops: Vec<Op>,
    pub steps: Vec<Step>,
    pub end: End,
    /// It starts where a guard fails.
    pub is_bridge: bool,
}

/// Where a unit is entered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Anchor {
    pub proto: Gc<Proto>,
    pub pc: Pc,
    /// How many varargs the unit sees. A loop that does not use them sees none, and so serves
    /// frames with any number.
    pub varargs: u32,
}

impl Anchor {
    #[inline]
    pub fn new(proto: Gc<Proto>, pc: Pc, varargs: u32) -> Anchor {
        let is_blind = varargs > 0 && code_of(&proto)[pc as usize].is_loop_without_varargs();
        Anchor { proto, pc, varargs: if is_blind { 0 } else { varargs } }
    }

    /// The loop's instructions, if the unit is a loop. Any other runs until its function returns.
    pub fn loop_range(self) -> Option<std::ops::Range<Pc>> {
        match self.proto.instr(self.pc) {
            Instr::Loop { end, .. } => Some(self.pc..end),
            _ => None,
        }
    }

    pub fn is_loop(self) -> bool {
        self.loop_range().is_some()
    }

    /// What listings call its unit.
    pub fn kind(self) -> &'static str {
        match self.pc {
            0 => "function",
            _ if self.is_loop() => "loop",
            _ => "continuation",
        }
    }

    pub fn position(self) -> Position {
        let activity = Activity::Running { proto: self.proto, pc: self.pc, top: None };
        Position { parent: None, link: Link::ROOT, varargs: self.varargs, activity }
    }
}

pub struct Unit {
    pub id: UnitId,
    pub anchor: Anchor,
    pub catalog: Catalog,
    positions: Vec<(Position, Template)>,
    position_ids: FxHashMap<Position, PositionId>,
    pub traces: Vec<Trace>,
    pub exits: Vec<Exit>,
    /// The trace that starts at a position.
    pub joins: FxHashMap<PositionId, TraceId>,
    /// Whether a call site inlines a function. A decision stands, so that recordings agree.
    pub inlining: FxHashMap<(Position, Gc<Proto>), bool>,
    /// Instructions that see too many shapes or functions, wherever the unit inlines them.
    pub megamorphic: Vec<(Gc<Proto>, Pc)>,
    /// The objects that its traces name.
    pub constants: FxHashSet<Gc<Header>>,
    /// A bit for each type whose shared metatable they take for a constant.
    pub assumed_type_metatables: u16,
    pub ops: usize,
    pub progress: super::policy::Progress,
    pub code: Option<Code>,
    /// What `code` calls in place of itself, which must live as long.
    pub recursive_body: Option<Code>,
}

impl Unit {
    pub fn new(id: UnitId, anchor: Anchor) -> Unit {
        Unit {
            id,
            anchor,
            catalog: Catalog::default(),
            positions: Vec::new(),
            position_ids: FxHashMap::default(),
            traces: Vec::new(),
            exits: Vec::new(),
            joins: FxHashMap::default(),
            inlining: FxHashMap::default(),
            megamorphic: Vec::new(),
            constants: FxHashSet::default(),
            assumed_type_metatables: 0,
            ops: 0,
            progress: Default::default(),
            code: None,
            recursive_body: None,
        }
    }

    /// The bytes that its code takes.
    pub fn footprint(&self) -> usize {
        self.code.iter().chain(&self.recursive_body).map(Code::footprint).sum()
    }

    pub fn intern(&mut self, position: Position) -> PositionId {
        *self.position_ids.entry(position).or_insert_with(|| {
            self.positions.push((position, Template::new(&position, position.live_slots())));
            self.positions.len() as PositionId - 1
        })
    }

    #[inline]
    pub fn position(&self, id: PositionId) -> &Position {
        &self.positions[id as usize].0
    }

    #[inline]
    pub fn slots(&self, id: PositionId) -> &[u32] {
        &self.template(id).slots
    }

    #[inline]
    pub fn template(&self, id: PositionId) -> &Template {
        &self.positions[id as usize].1
    }

    /// A position and its callers, outermost first.
    pub fn chain(&self, id: PositionId) -> smallvec::SmallVec<[PositionId; 8]> {
        let inward = std::iter::successors(Some(id), |&id| self.position(id).parent);
        let mut chain: smallvec::SmallVec<_> = inward.collect();
        chain.reverse();
        chain
    }

    /// The position and trace at `position`, if one starts there.
    pub fn join_at(&self, position: &Position) -> Option<(PositionId, TraceId)> {
        let id = *self.position_ids.get(position)?;
        Some((id, self.unless_empty(*self.joins.get(&id)?)?))
    }

    fn unless_empty(&self, trace: TraceId) -> Option<TraceId> {
        (!self.traces[trace as usize].steps.is_empty()).then_some(trace)
    }

    /// The trace that an exit leads to.
    pub fn successor(&self, exit: &Exit) -> Option<TraceId> {
        match exit.kind {
            ExitKind::Retry => self.unless_empty(exit.bridge?),
            ExitKind::Jump => self.unless_empty(*self.joins.get(&exit.state.position)?),
            ExitKind::Poll | ExitKind::Call => None,
        }
    }

    /// Where the caller of an `outside` call goes on once that has given `count` results.
    pub fn continuation(&self, outside: PositionId, count: u32) -> Option<Position> {
        let Position { parent, link, .. } = *self.position(outside);
        let caller = *self.position(parent?);
        let Activity::Calling { proto, pc, .. } = caller.activity else { return None };
        let top = (link.want == Want::ALL).then_some(link.results + count);
        Some(Position { activity: Activity::Running { proto, pc: pc + 1, top }, ..caller })
    }

    /// Whether `position` lies beyond the loop that the unit is.
    pub fn is_beyond(&self, position: &Position) -> bool {
        match (position.parent, position.activity, self.anchor.loop_range()) {
            (None, Activity::Running { pc, .. }, Some(range)) => !range.contains(&pc),
            _ => false,
        }
    }
}
