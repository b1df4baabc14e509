//! Where the interpreter meets the JIT: loop headers, function entries and continuations.
//!
//! An anchor's counter is in its instruction, and its cell is kept with its function.
//!
//! Invariant: a cell lives as long as any unit, unless its function dies. A unit that calls a
//! function names it, and so goes with it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use moonwake_heap::{Gc, Proto, allocation_cost};
use moonwake_syntax::{Function, Instr, Pc, Reg, RegSet};
use moonwake_tracer::{Charge, Entry, JitCell, Tracer, UnitKind};

use super::Engine;
use super::callbacks::Callbacks;
use super::families::SharedFamilies;
use super::places::Site;
use super::position::{Activity, Link, Position};
use super::{Jit, JitMode};
use crate::error::Result;
use crate::exec::{Code, DEEPEST_COMPILED_NESTING, Op, code_of};
use crate::vm::Pending;

/// The most varargs that a unit is specialized for.
pub const MOST_VARARGS: u32 = 24;

/// Where a unit is entered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Anchor {
    pub proto: Gc<Proto>,
    pub pc: Pc,
    /// How many varargs the unit sees. A loop that does not use them sees none, and so serves
    /// frames with any number. Nor does one that picks from too many.
    pub varargs: u32,
}

/// Facts about a function's bytecode that only the recorder needs.
pub struct Flow {
    pub live: Vec<RegSet>,
    pub joins: Vec<bool>,
    /// By their headers, the loops whose units go on through others.
    tangles: Vec<(Pc, Range<Pc>)>,
}

impl Flow {
    fn of(function: &Function) -> Flow {
        // A unit that does not see the varargs must not come to their use.
        let is_blind = |range: &Range<Pc>| {
            let code = &function.code[range.start as usize..range.end as usize];
            !code.iter().any(|instr| matches!(instr, Instr::Vararg { .. }))
        };
        let mut tangles = function.tangles();
        tangles.retain(|(_, range)| !function.is_vararg || is_blind(range));
        tangles.sort_unstable_by_key(|tangle| tangle.0);
        Flow { live: function.liveness(), joins: function.joins(), tangles }
    }

    /// The instructions that the unit of the loop at `header` runs, if those are more than its own.
    pub fn tangle(&self, header: Pc) -> Option<&Range<Pc>> {
        Some(&self.tangles[self.tangles.binary_search_by_key(&header, |it| it.0).ok()?].1)
    }
}

/// What the JIT keeps with a function.
#[derive(Default)]
pub(super) struct ProtoProfile {
    flow: Option<Rc<Flow>>,
    /// By instruction and number of varargs.
    cells: Vec<(Pc, u32, Rc<JitCell<Engine>>)>,
    /// The instructions that continuations have diverted.
    pub(super) diverted: Vec<(Pc, Op)>,
    /// The position hints that have been called.
    pub(super) sites: Vec<Site>,
    pub(super) families: Option<SharedFamilies>,
    pub(super) callbacks: Callbacks,
    charge: Option<Charge>,
}

impl ProtoProfile {
    /// Whether a register is known to be live before an instruction.
    pub(super) fn is_live(&self, reg: Reg, pc: Pc) -> bool {
        self.flow.as_ref().is_some_and(|flow| flow.live[pc as usize].contains(reg))
    }

    pub(super) fn general_cells(&self) -> Vec<Rc<JitCell<Engine>>> {
        self.cells.iter().map(|(.., cell)| Rc::clone(cell)).collect()
    }

    pub(super) fn recount(&mut self, tracer: &Tracer<Engine>) {
        let flow = self.flow.as_deref().map(|Flow { live, joins, tangles }| {
            let lists = size_of_val(&joins[..]) + size_of_val(&tangles[..]);
            [size_of::<Flow>(), size_of_val(&live[..]), lists]
        });
        let cells = self.cells.capacity() * size_of::<[usize; 2]>();
        let own = [size_of::<RefCell<Self>>(), cells + 2 * size_of_val(self.callbacks.cells())];
        let blocks = own.into_iter().chain(flow.into_iter().flatten());
        self.charge = Some(tracer.charge(blocks.map(allocation_cost).sum()));
    }
}

pub(super) fn profile_of(proto: &Proto) -> &RefCell<ProtoProfile> {
    proto.attachment(RefCell::default)
}

#[inline(always)]
pub(super) fn existing_profile(proto: &Proto) -> Option<&RefCell<ProtoProfile>> {
    proto.attached()
}

/// Frees what can be made again. There must be no unit.
pub(super) fn release_profile(proto: &Proto) {
    if let Some(profile) = existing_profile(proto) {
        let profile = &mut *profile.borrow_mut();
        (profile.flow, profile.cells, profile.charge) = (None, Vec::new(), None);
        (profile.families, profile.callbacks) = (None, Callbacks::default());
        profile.sites.retain(|site| site.1.is_none());
    }
}

/// The cells of a function's entry, and of its loops around `pc`. A loop that is only being
/// entered has taken no time yet, so its header does not count.
pub(super) fn cells_around(proto: Gc<Proto>, pc: Pc) -> Vec<Rc<JitCell<Engine>>> {
    let Some(profile) = existing_profile(&proto).map(RefCell::borrow) else { return Vec::new() };
    let is_around = |start: Pc, cell: &JitCell<Engine>| match proto.instr(start) {
        Instr::Loop { end, .. } => start < pc && pc < end || start == pc && !cell.has_code(),
        _ => start == 0,
    };
    let general = profile.cells.iter().map(|(start, _, cell)| (*start, cell));
    let cells = general.chain(profile.callbacks.cells().iter().map(|it| (it.0, &it.2)));
    cells.filter(|&(start, cell)| is_around(start, cell)).map(|it| Rc::clone(it.1)).collect()
}

fn flow_of(proto: &Proto) -> Rc<Flow> {
    let analyze = || Rc::new(Flow::of(&proto.function));
    Rc::clone(profile_of(proto).borrow_mut().flow.get_or_insert_with(analyze))
}

impl Jit {
    /// A function's flow, which counts as the JIT's memory from now on.
    pub(super) fn flow(&self, proto: &Proto) -> Rc<Flow> {
        let known = profile_of(proto).borrow().flow.clone();
        known.unwrap_or_else(|| {
            let flow = flow_of(proto);
            profile_of(proto).borrow_mut().recount(&self.tracer);
            flow
        })
    }

    /// An anchor's cell, which is made if need be.
    pub(super) fn cell(&self, anchor: Anchor) -> Rc<JitCell<Engine>> {
        anchor.with_cell(Rc::clone).unwrap_or_else(|| {
            let cell = self.tracer.new_cell(anchor.position(), anchor.kind());
            let mut profile = profile_of(&anchor.proto).borrow_mut();
            profile.cells.push((anchor.pc, anchor.varargs, Rc::clone(&cell)));
            profile.recount(&self.tracer);
            cell
        })
    }
}

impl Anchor {
    #[inline]
    pub fn new(proto: Gc<Proto>, pc: Pc, varargs: u32) -> Anchor {
        let is_blind = varargs > 0 && code_of(&proto)[pc as usize].is_loop_without_varargs()
            || varargs > MOST_VARARGS && super::record::only_picks_varargs(proto, pc);
        Anchor { proto, pc, varargs: if is_blind { 0 } else { varargs } }
    }

    /// The anchor that has this position.
    pub fn at(position: &Position) -> Anchor {
        let Activity::Running { proto, pc, .. } = position.activity else {
            unreachable!("only an anchor's position is given");
        };
        Anchor { proto, pc, varargs: position.varargs }
    }

    pub fn position(self) -> Position {
        let activity = Activity::Running { proto: self.proto, pc: self.pc, top: None };
        Position { link: Link::ROOT, varargs: self.varargs, activity }
    }

    /// The loop's instructions, if the unit is a loop. Any other runs until its function returns.
    pub fn loop_range(self) -> Option<Range<Pc>> {
        match self.proto.instr(self.pc) {
            Instr::Loop { end, .. } => Some(self.pc..end),
            _ => None,
        }
    }

    pub fn is_loop(self) -> bool {
        self.loop_range().is_some()
    }

    pub(super) fn kind(self) -> UnitKind {
        match self.pc {
            0 => UnitKind::Function,
            _ if self.is_loop() => UnitKind::Loop,
            _ => UnitKind::Continuation,
        }
    }

    #[inline(always)]
    fn with_cell<T>(self, action: impl FnOnce(&Rc<JitCell<Engine>>) -> T) -> Option<T> {
        let profile = existing_profile(&self.proto)?.borrow();
        let found = profile.cells.iter().find(|cell| (cell.0, cell.1) == (self.pc, self.varargs));
        found.map(|(.., cell)| action(cell))
    }

    /// What a compiled call enters here, once the anchor has a cell.
    #[inline(always)]
    pub(super) fn entry(self) -> Option<usize> {
        self.with_cell(|cell| cell.entry())
    }

    /// Whether a loop that this one is tangled with has a unit on its way, which will run this too.
    fn awaits_tangle(self) -> bool {
        let Some(profile) = existing_profile(&self.proto).map(RefCell::borrow) else {
            return false;
        };
        let tangle = |pc| profile.flow.as_ref()?.tangle(pc);
        let Some(own) = tangle(self.pc) else { return false };
        let is_coming = |cell: &JitCell<Engine>| cell.unit().is_some() && !cell.has_code();
        let mut coming = profile
            .cells
            .iter()
            .filter(|(pc, _, cell)| is_coming(cell) && tangle(*pc) == Some(own));
        coming.next().is_some_and(|&(first, ..)| first != self.pc)
    }

    /// The families of the function, if this is its entry and it has any.
    #[inline(always)]
    pub(super) fn families(self) -> Option<SharedFamilies> {
        existing_profile(&self.proto).filter(|_| self.pc == 0)?.borrow().families.clone()
    }

    /// Whether it has several cells, among which the interpreter must choose each time.
    fn is_divided(self) -> bool {
        self.families().is_some() || self.callback().is_some()
    }

    /// The cell of its function's entry, unless there may be several, and the passes left there.
    pub(super) fn function_around(self) -> Option<(Rc<JitCell<Engine>>, i64)> {
        let is_certain =
            (!self.proto.function.is_vararg || self.varargs > 0) && self.callback().is_none();
        let entry = is_certain.then_some(Anchor { pc: 0, ..self })?;
        Some((entry.with_cell(Rc::clone)?, code_of(&self.proto)[0].cache.get()))
    }

    /// Lets the interpreter pass this many times without a look. A continuation has no counter,
    /// and waits for more unwinding instead.
    pub(super) fn snooze(self, passes: i64) {
        let profile = || existing_profile(&self.proto).map(RefCell::borrow);
        if self.is_continuation() {
            let has_code =
                |(pc, _, cell): &(_, _, Rc<JitCell<_>>)| *pc == self.pc && cell.has_code();
            let is_wanted = passes == 0 || profile().is_some_and(|p| p.cells.iter().any(has_code));
            return self.divert(is_wanted);
        }
        // A function's anchors for all numbers of varargs share one counter, so one that is settled
        // must not keep the interpreter from looking at the others.
        let has_siblings =
            self.proto.function.is_vararg && profile().is_some_and(|p| p.cells.len() > 1);
        let passes = if has_siblings { passes.min(101) } else { passes };
        let passes = if self.is_divided() { 0 } else { passes };
        let code = &code_of(&self.proto)[self.pc as usize];
        if code.op.get() != Op::Enter {
            code.cache.set(passes);
        }
    }

    /// It may have been divided or made whole. `cell` is its general one.
    pub(super) fn relink(self, cell: &JitCell<Engine>) {
        if !self.is_continuation() {
            self.link(cell);
            self.snooze(0);
        }
    }

    /// Lets the fast loop go straight to the code of `cell`, while that has some and serves every
    /// frame that comes here.
    pub(super) fn link(self, cell: &JitCell<Engine>) {
        let code = &code_of(&self.proto)[self.pc as usize];
        let is_alone = !self.proto.function.is_vararg || code.is_loop_without_varargs();
        if is_alone && !self.is_continuation() && matches!(code.op.get(), Op::Poll | Op::Enter) {
            let address = std::ptr::from_ref(cell).expose_provenance() as i64;
            let is_direct = cell.has_code() && !self.is_divided();
            let (op, cache) = if is_direct { (Op::Enter, -address) } else { (Op::Poll, 0) };
            code.op.set(op);
            code.cache.set(cache);
        }
    }
}

impl Engine {
    /// The interpreter is at a loop's header or a function's entry, with nothing else to attend to.
    #[inline]
    pub fn reach_anchor(&mut self, proto: Gc<Proto>, pc: Pc) -> Result<()> {
        let counter = &code_of(&proto)[pc as usize].cache;
        if counter.get() > 0 && !self.stepping {
            counter.set(counter.get() - 1);
            return Ok(());
        }
        self.look_at_anchor(proto, pc)
    }

    /// Runs the code for the running frame's anchor at `pc`, or sees to it that there will be some.
    #[inline]
    pub fn look_at_anchor(&mut self, proto: Gc<Proto>, pc: Pc) -> Result<()> {
        if !self.prepare_to_enter()? {
            return Ok(());
        }
        let anchor = Anchor::new(proto, pc, self.frame().varargs);
        let entry = match (anchor.families(), anchor.callback()) {
            (Some(families), _) => self.reach_family(anchor, &families),
            (None, Some(parameter)) => self.reach_split(anchor, parameter),
            (None, None) => {
                anchor.with_cell(|cell| self.jit.tracer.entry(cell)).flatten().or_else(|| {
                    self.warm(anchor);
                    None
                })
            }
        };
        let Some(entry) = entry else {
            self.record_anchor(anchor);
            return Ok(());
        };
        if !anchor.is_continuation() {
            self.fuel.refund(&proto);
        }
        self.run_compiled(entry, anchor.varargs)
    }

    /// Tells whether compiled code may start now, and sees to it that all there is can be trusted.
    #[inline]
    pub(super) fn prepare_to_enter(&mut self) -> Result<bool> {
        if self.stepping || self.fuel.is_low() || !self.allows_nesting() {
            return Ok(false);
        } else if self.segments.is_in_use() && self.needs_whole_stack() {
            return Err(self.unwind_segment(Pending::Step));
        }
        self.attend_to_units();
        Ok(true)
    }

    /// The code that an [`Op::Enter`] leads to, while no request waits.
    #[inline(always)]
    pub fn entry_at(&mut self, code: &Code) -> Option<Entry> {
        let address = code.cache.get().wrapping_neg() as usize;
        // SAFETY: `link` stored the address, and a cell that has code lives.
        let cell = unsafe { &*std::ptr::with_exposed_provenance(address) };
        self.allows_nesting().then(|| self.jit.tracer.entry(cell))?
    }

    /// Tells compiled code how many more builtins it may nest, and whether that is any.
    #[inline(always)]
    fn allows_nesting(&self) -> bool {
        let own = self.frame().nesting.saturating_add(self.segments.outer_nesting);
        let left = DEEPEST_COMPILED_NESTING.saturating_sub(own.max(self.thread.depth.get()));
        self.jit.nesting_left.value.set(left.into());
        left > 0
    }

    #[inline(never)]
    fn warm(&mut self, anchor: Anchor) {
        let is_off = self.jit.tracer.options().mode == JitMode::Off;
        if !is_off && !Tracer::has_memory(self) {
            Tracer::evict(self);
        }
        let is_new = || anchor.with_cell(|_| ()).is_none();
        if is_off
            || anchor.varargs > MOST_VARARGS
            || is_new() && !Tracer::has_memory(self)
            || anchor.awaits_tangle()
        {
            return Tracer::ignore(self, &anchor.position());
        }
        let cell = self.jit.cell(anchor);
        Tracer::warm(self, &cell);
    }

    /// Shows an anchor's instruction to the recording that has just started there, if one has.
    fn record_anchor(&mut self, anchor: Anchor) {
        if self.jit.is_recording() && !anchor.is_continuation() {
            // The anchor's own instruction has no effect but on the frame's flags.
            self.repeat_instruction();
            self.record_step();
            let frame = self.frame_mut();
            frame.pc = frame.pc.wrapping_add(1);
        }
    }
}
