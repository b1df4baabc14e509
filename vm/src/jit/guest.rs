//! Lua as a guest of the tracer. Each answer is short, or comes from the module that knows.

use std::rc::Rc;

use moonwake_backend::{Context, Finisher, Runtime};
use moonwake_heap::{Gc, Header, Proto, Want, interrupt};
use moonwake_ir::{Descrs, FieldId, Operand, Slot};
use moonwake_tracer::{
    Builder, CallProgress, CallResults, Cause, Failure, File, Frame, Guest, JitCell, Location,
    Sequel, Sources, State, Tracer, Unit, Untraceable, Upcoming, Word,
};
use rustc_hash::FxHashMap;

use super::Engine;
use super::anchors::{self, Anchor};
use super::catalog::{self, Catalog, Field, Known};
use super::execute::Rebuilding;
use super::frames::Template;
use super::position::{Activity, Position};
use super::record::{CallSite, GreenCalls, Tabulations};
use super::{explain, helpers, names, nested, phrases};

/// What the recorder remembers about a unit.
#[derive(Default)]
pub struct Notes {
    pub known: Known,
    /// Whether a call site inlines a function. A decision stands, so that recordings agree.
    pub inlining: FxHashMap<(CallSite, Gc<Proto>), bool>,
    /// Whether a call site goes to the unit that a split function has for its callback. So does this.
    pub split_calls: FxHashMap<(CallSite, Gc<Proto>), bool>,
    pub green_calls: GreenCalls,
    pub tabulations: Tabulations,
    /// Whether it takes shapes at their word on the types of fields. That stands too.
    pub trusts_field_types: Option<bool>,
}

// SAFETY: the context is the start of the VM, which is boxed and owns the tracer. `catalog` keeps
// the descriptors true, `record` the traces right, and a major collection marks a unit's constants
// or discards it.
unsafe impl Guest for Engine {
    type Function = Gc<Proto>;
    type Position = Position;
    type Layout = Template;
    type Constant = Gc<Header>;
    type Notes = Notes;
    type Rebuilding = Rebuilding;

    const RUNTIME: Runtime = helpers::RUNTIME;
    const INTERRUPT: u8 = interrupt::COMPILED;

    #[inline(always)]
    fn tracer(&mut self) -> &mut Tracer<Engine> {
        &mut self.jit.tracer
    }

    #[inline(always)]
    fn context(&mut self) -> *mut Context {
        std::ptr::from_mut(self).cast()
    }

    fn descriptors() -> Descrs {
        catalog::tags_and_areas()
    }

    fn layout(&self, position: &Position) -> Template {
        Template::new(position, position.live_slots(|proto| self.jit.flow(&proto)))
    }

    fn location(position: &Position) -> Option<Location<Gc<Proto>>> {
        match position.activity {
            Activity::Running { proto, pc, .. } | Activity::Calling { proto, pc, .. } => {
                Some(Location { function: proto, pc })
            }
            Activity::Resuming(_) | Activity::Raising { .. } | Activity::Outside => None,
        }
    }

    fn is_past_loop(&self, anchor: &Position, pc: u32) -> bool {
        let anchor = Anchor::at(anchor);
        anchor.loop_range().is_some_and(|own| !own.contains(&pc))
            && self.jit.flow(&anchor.proto).tangle(anchor.pc).is_none_or(|all| !all.contains(&pc))
    }

    fn set_shadow<'a>(&mut self, frames: impl Iterator<Item = Frame<'a, Engine, Operand>>) {
        self.with_shadow(|shadow, vm| shadow.restart(&vm.jit, frames));
    }

    fn upcoming(&self) -> Upcoming<Gc<Proto>> {
        self.jit.shadow.upcoming()
    }

    fn state(&mut self, trace: &mut Builder<Engine>) -> State {
        self.with_shadow(|shadow, vm| shadow.state(vm, trace))
    }

    fn record(&mut self, trace: &mut Builder<Engine>) -> Result<Sequel, Untraceable> {
        self.with_shadow(|shadow, vm| shadow.record(vm, trace))
    }

    fn is_in_step(&self, unit: &Unit<Engine>) -> bool {
        self.jit.shadow.is_in_step(self, Anchor::at(unit.anchor()))
    }

    #[inline]
    fn may_record(&self) -> bool {
        !self.stepping
    }

    fn next_location(&self) -> Option<Location<Gc<Proto>>> {
        let function = self.closure().proto;
        Some(Location { function, pc: function.pc_of(self.frame().pc) })
    }

    fn function_around(&self, anchor: &Position) -> Option<(Rc<JitCell<Engine>>, i64)> {
        Anchor::at(anchor).function_around()
    }

    fn recording_changed(&mut self) {
        if !self.jit.is_recording() {
            self.jit.shadow.clear();
        }
        self.recorded.is_on = self.jit.is_recording();
        self.update_stepping();
    }

    #[inline(always)]
    fn rebuild(&mut self, rebuilding: &mut Rebuilding, frame: Frame<Engine, Slot>) {
        rebuilding.push(self, frame);
    }

    fn call_results(call: &Position) -> CallResults {
        CallResults::new(call.link.results, u32::try_from(call.link.want.0).ok())
    }

    fn after_call(caller: &Position, call: &Position, count: u32) -> Option<Position> {
        let Activity::Calling { proto, pc, .. } = caller.activity else { return None };
        let top = (call.link.want == Want::ALL).then_some(call.link.results + count);
        Some(Position { activity: Activity::Running { proto, pc: pc + 1, top }, ..*caller })
    }

    fn call_progress(&mut self, caller: &Position, call: &Position) -> CallProgress {
        if self.frame().pc == self.closure().proto.code_at(0) {
            self.frame_mut().flags |= moonwake_heap::Frame::AWAITED;
            return CallProgress::Started((self.thread.address(), self.stack.frames.len() - 1));
        }
        let results = (self.frame().base + call.link.results).wrapping_sub(caller.base());
        CallProgress::Returned(self.stack.top.wrapping_sub(results as usize))
    }

    fn snooze(&mut self, anchor: &Position, passes: i64) {
        Anchor::at(anchor).snooze(if self.jit.collects_at_every_poll() { 0 } else { passes });
    }

    fn publish(&mut self, cell: &JitCell<Engine>, entry: usize) {
        let anchor = Anchor::at(cell.anchor());
        if anchor.pc == 0 && !anchor.proto.function.is_vararg {
            anchor.proto.entry.set(entry);
        }
        if !self.jit.collects_at_every_poll() {
            anchor.link(cell);
        }
    }

    fn entry_without_code(anchor: &Position) -> usize {
        nested::entry_without_code(anchor.varargs)
    }

    fn finisher(unit: &Unit<Engine>) -> Option<Finisher> {
        let resumes = |position: &Position| matches!(position.activity, Activity::Resuming(_));
        Some(if unit.positions().any(resumes) { nested::unwind_all } else { nested::finish })
    }

    fn owner(anchor: &Position) -> Option<Gc<Header>> {
        Some(Anchor::at(anchor).proto.erase())
    }

    fn keep_alive(&mut self, object: Gc<Header>) {
        // Only a major collection looks at units.
        self.heap.tenure(object);
    }

    /// A quarter of the limit, or half of what the program leaves of it.
    #[inline]
    fn memory_allowance(&self) -> usize {
        self.heap.limit().map_or(usize::MAX, |limit| {
            // The heap's room reaches beyond its limit by half.
            let spare = (self.heap.room() + self.jit.charge.bytes()).saturating_sub(limit / 2);
            (spare / 2).min(limit / 4)
        })
    }

    fn memory_changed(&mut self, bytes: usize) {
        self.jit.charge.set(bytes);
        self.vm.jit_bytes = bytes;
    }

    fn size_of_notes(notes: &Notes) -> usize {
        let decision = size_of::<((CallSite, Gc<Proto>), bool)>();
        let green_calls = notes.green_calls.capacity() * (decision + size_of::<[u64; 16]>());
        let sites = notes.inlining.capacity() + notes.split_calls.capacity();
        let decisions = (sites * decision + green_calls) * 8 / 7;
        notes.known.size() + decisions + notes.tabulations.size()
    }

    fn poll_countdown(&self) -> Option<&Word> {
        self.heap.are_collections_observed().then_some(&self.jit.garbage_clock)
    }

    fn word_field(notes: &mut Notes, descrs: &mut Descrs) -> FieldId {
        Catalog::new(&mut notes.known, descrs).field(Field::Word)
    }

    fn same_fields(ours: &Notes, theirs: &Notes) -> Option<Vec<(FieldId, FieldId)>> {
        Some(ours.known.same_fields(&theirs.known))
    }

    fn leave_compiled_frames(&mut self) {
        self.heap.request(interrupt::INVALIDATED);
    }

    fn line(&self, at: Location<Gc<Proto>>) -> u32 {
        at.function.function.lines.get(at.pc as usize).copied().unwrap_or(0)
    }

    fn file(&self, proto: Gc<Proto>, sources: &mut Sources) -> Option<usize> {
        let read = || File::new(&proto.chunk.short_name(), proto.chunk.source.bytes());
        proto.line(0).map(|_| sources.file(proto.chunk.number, read))
    }

    fn comment(&self, at: Location<Gc<Proto>>) -> String {
        names::source_line(at.function, at.pc)
    }

    fn first_line(&self, Location { function: proto, pc }: Location<Gc<Proto>>) -> u32 {
        let line = match (Anchor { proto, pc, varargs: 0 }).loop_range() {
            // A `for` has its own instructions at the end of its body.
            Some(range) => range.filter_map(|pc| proto.line(pc)).min(),
            None if pc > 0 => proto.line(pc - 1),
            None => proto.line(0).map(|line| line.min(proto.function.first_line)),
        };
        line.unwrap_or(0).max(1)
    }

    fn name(&self, object: Gc<Header>) -> Option<(u64, String)> {
        Some((object.address() as u64, names::of_object(object, self.globals)))
    }

    fn describe(&self, object: Gc<Header>) -> Option<String> {
        phrases::of_dead(object.classify())
    }

    fn function_name(&self, proto: Gc<Proto>) -> Option<String> {
        names::of_function(proto)
    }

    fn slot_name(&self, position: &Position, slot: u32) -> Option<String> {
        let Location { function, pc } = Self::location(position)?;
        names::of_local(function, pc, slot.checked_sub(position.base())?.try_into().ok()?)
    }

    fn interpreting(&self) -> Option<Location<Gc<Proto>>> {
        let mut positions = self.stack.frames.iter().rev().filter_map(|f| self.stack.position(f));
        // A function that is only being entered has taken no time yet.
        let found = positions.find(|&(proto, pc)| pc > 0 && proto.line(pc).is_some());
        found.map(|(function, pc)| Location { function, pc })
    }

    fn cells_around(&self) -> Vec<Rc<JitCell<Engine>>> {
        let mut positions = self.stack.frames.iter().rev().filter_map(|f| self.stack.position(f));
        let found = positions.find(|&(_, pc)| pc > 0);
        found.map(|(proto, pc)| anchors::cells_around(proto, pc)).unwrap_or_default()
    }

    fn explain(&self, failure: Failure<Engine>) -> Cause {
        explain::cause(self, &failure)
    }

    fn perf_map(&self) -> Option<&std::fs::File> {
        self.jit.perf_map.as_ref()
    }
}
