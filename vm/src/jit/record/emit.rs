//! The recorder's vocabulary: symbolic values, operations, guards and their exits.
//!
//! Invariant: within an instruction, every guard that retries it comes before the first change to
//! a slot, a frame or the heap.

use std::rc::Rc;

use moonwake_heap::{Gc, Proto, Tag, Value};
use moonwake_ir::{self as ir, Const, Descr, Kind, Op, Opcode, Operand, SnapshotId, Var};
use moonwake_syntax::{Pc, Reg, Src};

use super::{Inlined, Recorded, Session, Untraceable};
use crate::jit::catalog::{Field, Type, ir_tag, payload_kind};
use crate::jit::helpers::Helper;
use crate::jit::unit::{Activity, Exit, ExitId, ExitKind, Position, PositionId, State, Unit};
use crate::vm::Vm;

/// What the trace knows of a value.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub boxed: Operand,
    pub tag: Option<Tag>,
    pub payload: Option<Operand>,
}

impl Symbol {
    pub const NIL: Symbol = Symbol {
        boxed: Operand::Const(Const::Dyn(ir::Tag(0), 0)),
        tag: Some(Tag::Nil),
        payload: None,
    };

    pub fn unknown(boxed: Operand) -> Symbol {
        Symbol { boxed, tag: None, payload: None }
    }
}

/// A symbol, with the value that it has while it is being recorded.
#[derive(Clone, Copy)]
pub struct Traced {
    pub symbol: Symbol,
    pub value: Value,
    /// The slot that it was read from, which learns what guards show of it.
    slot: Option<u32>,
    /// A guard of this instruction has shown the table's shape.
    pub has_known_shape: bool,
}

impl Traced {
    pub const NIL: Traced = Traced::new(Symbol::NIL, Value::NIL);

    pub const fn new(symbol: Symbol, value: Value) -> Traced {
        Traced { symbol, value, slot: None, has_known_shape: false }
    }

    pub fn tag(&self) -> Tag {
        self.value.tag()
    }

    pub fn is_constant(&self) -> bool {
        self.symbol.boxed.as_const().is_some()
    }
}

impl Session {
    pub(super) fn set(&mut self, slot: u32, symbol: Symbol) {
        if self.slots.len() <= slot as usize {
            self.slots.resize(slot as usize + 1, None);
        }
        self.slots[slot as usize] = Some(symbol);
    }

    pub(super) fn get(&self, slot: u32) -> Option<Symbol> {
        self.slots.get(slot as usize).copied().flatten()
    }
}

/// Records one instruction.
pub struct Recorder<'a> {
    pub(super) vm: &'a mut Vm,
    pub(super) unit: &'a mut Unit,
    pub(super) session: &'a mut Session,
    /// The state before the instruction, once a guard has needed it.
    before: Option<Rc<State>>,
}

/// Frames and exits.
impl<'a> Recorder<'a> {
    pub(super) fn new(
        vm: &'a mut Vm,
        unit: &'a mut Unit,
        session: &'a mut Session,
    ) -> Recorder<'a> {
        Recorder { vm, unit, session, before: None }
    }

    pub(super) fn begin_instruction(&mut self) {
        self.before = None;
        self.session.ops.clear();
        self.session.is_after_return = false;
    }

    pub(super) fn frame(&self) -> &Inlined {
        self.session.frames.last().expect("a trace has a frame")
    }

    pub(super) fn go_to(&mut self, pc: Pc) {
        self.session.frames.last_mut().expect("a trace has a frame").pc = pc;
    }

    pub(super) fn base(&self) -> u32 {
        self.frame().link.start + self.frame().varargs + 1
    }

    /// Where a slot of the innermost frame is on the interpreter's stack.
    pub(super) fn index_of_slot(&self, slot: u32) -> usize {
        (self.vm.frame().base + slot).wrapping_sub(self.base()) as usize
    }

    /// The slot of a register.
    pub(super) fn at(&self, reg: Reg) -> u32 {
        self.base() + u32::from(reg)
    }

    /// How many versions of this instruction were tried before this one.
    pub(super) fn version(&self) -> u8 {
        let trace = &self.unit.traces[self.session.trace as usize];
        if self.session.followed.unwrap_or(trace.steps.len()) == 0 {
            self.session.version
        } else {
            0
        }
    }

    /// Whether this instruction sees too many shapes or functions to be specialized for them.
    pub(super) fn is_megamorphic(&mut self) -> bool {
        const MOST_SPECIALIZATIONS: u8 = 5;
        let site = (self.frame().proto, self.frame().pc);
        let is_known = self.unit.megamorphic.contains(&site);
        if !is_known && self.version() >= MOST_SPECIALIZATIONS {
            self.unit.megamorphic.push(site);
            return true;
        }
        is_known
    }

    /// The position of the frame at `index`, which waits for a callee that starts at `callee`.
    pub(super) fn calling_position(&mut self, index: usize, callee: u32) -> Position {
        let Inlined { proto, pc, native, .. } = self.session.frames[index];
        self.position_of(index, native.unwrap_or(Activity::Calling { proto, pc, callee }))
    }

    fn position_of(&mut self, index: usize, activity: Activity) -> Position {
        let Inlined { link, varargs, .. } = self.session.frames[index];
        let parent = index.checked_sub(1).map(|parent| self.waiting_position(parent, link.start));
        Position { parent, link, varargs, activity }
    }

    fn waiting_position(&mut self, index: usize, callee: u32) -> PositionId {
        if let Some(position) = self.session.frames[index].calling {
            return position;
        }
        let position = self.calling_position(index, callee);
        *self.session.frames[index].calling.insert(self.unit.intern(position))
    }

    fn state_of(&mut self, index: usize, position: PositionId) -> Rc<State> {
        let start = self.session.frames[index].link.start;
        let parent = index.checked_sub(1).map(|parent| self.waiting_state(parent, start));
        let value = |&slot: &u32| self.session.get(slot).unwrap_or(Symbol::NIL).boxed;
        Rc::new(State {
            parent,
            position,
            values: self.unit.slots(position).iter().map(value).collect(),
        })
    }

    /// The state of the frame at `index` while it waits for a callee that starts at `callee`.
    pub(super) fn waiting_state(&mut self, index: usize, callee: u32) -> Rc<State> {
        if let Some(state) = &self.session.frames[index].state {
            return Rc::clone(state);
        }
        let position = self.waiting_position(index, callee);
        let state = self.state_of(index, position);
        Rc::clone(self.session.frames[index].state.insert(state))
    }

    /// The innermost frame has stopped waiting, so its values may change again.
    pub(super) fn wake_frame(&mut self) {
        if let Some(frame) = self.session.frames.last_mut() {
            (frame.calling, frame.state) = (None, None);
        }
    }

    fn current_state(&mut self) -> Rc<State> {
        let (index, &Inlined { proto, pc, .. }) = (self.session.frames.len() - 1, self.frame());
        let position =
            self.position_of(index, Activity::Running { proto, pc, top: self.session.top });
        let position = self.unit.intern(position);
        self.state_of(index, position)
    }

    /// Following a trace adds no exits.
    pub(super) fn add_exit(
        &mut self,
        kind: ExitKind,
        state: impl FnOnce(&mut Self) -> Rc<State>,
    ) -> ExitId {
        if self.session.followed.is_some() {
            return ExitId::MAX;
        }
        let (state, version) = (state(self), self.version());
        self.unit.exits.push(Exit {
            kind,
            state,
            bridge: None,
            version,
            failures: 0,
            explorations: 0,
            follows_effect: false,
        });
        self.unit.exits.len() as ExitId - 1
    }

    /// An exit with the slots and frames as they are now.
    pub(super) fn exit_here(&mut self, kind: ExitKind) -> ExitId {
        self.add_exit(kind, Self::current_state)
    }

    /// An exit to the start of the instruction.
    pub(super) fn exit_before(&mut self, kind: ExitKind) -> ExitId {
        self.add_exit(kind, |this| {
            let state = this.before.take().unwrap_or_else(|| this.current_state());
            Rc::clone(this.before.insert(state))
        })
    }

    /// Notes the state before the instruction, which may yet turn out to be untraceable.
    pub(super) fn save_state_before(&mut self) {
        if self.session.followed.is_none() && self.before.is_none() {
            self.before = Some(self.current_state());
        }
    }
}

/// Operations.
impl Recorder<'_> {
    pub(super) fn effect(&mut self, opcode: Opcode, args: &[Operand], descr: Descr) {
        self.session.ops.push(Op { descr, ..Op::new(opcode, args) });
    }

    pub(super) fn define(
        &mut self,
        kind: Kind,
        opcode: Opcode,
        args: &[Operand],
        descr: Descr,
    ) -> Var {
        let result = Var(self.session.kinds.len() as u32);
        self.session.kinds.push(kind);
        self.session.ops.push(Op { result: Some(result), descr, ..Op::new(opcode, args) });
        result
    }

    /// Arithmetic or a comparison. One of constants is computed at once, so that the recorder can
    /// go on specializing for it.
    pub(super) fn compute(&mut self, opcode: Opcode, args: &[Operand]) -> Operand {
        let constants: smallvec::SmallVec<[_; 2]> =
            args.iter().map_while(|arg| arg.as_const()).collect();
        let kind = opcode.signature().map_or(Kind::Int, |(_, result)| result);
        let folded = opcode.apply(&constants).filter(|_| constants.len() == args.len());
        folded.map_or_else(|| self.define(kind, opcode, args, Descr::None).into(), Operand::Const)
    }

    pub(super) fn load(&mut self, object: Operand, field: Field) -> Operand {
        let field = self.unit.catalog.field(field);
        let kind = self.unit.catalog.descrs[field].place.storage.kind();
        self.define(kind, Opcode::GetField, &[object], Descr::Field(field)).into()
    }

    pub(super) fn store(&mut self, object: Operand, field: Field, value: Operand) {
        let field = self.unit.catalog.field(field);
        self.effect(Opcode::SetField, &[object, value], Descr::Field(field));
    }

    pub(super) fn on_type(
        &mut self,
        kind: Kind,
        opcode: Opcode,
        args: &[Operand],
        ty: Type,
    ) -> Operand {
        let descr = self.unit.catalog.ty(ty);
        self.define(kind, opcode, args, descr).into()
    }

    pub(super) fn allocate(&mut self, ty: Type) -> Operand {
        let opcode = if ty == Type::Cell { Opcode::New } else { Opcode::NewWithVtable };
        self.on_type(Kind::Ref, opcode, &[], ty)
    }

    pub(super) fn call_helper(&mut self, kind: Kind, helper: &Helper, args: &[Operand]) -> Operand {
        let descr = self.unit.catalog.function(helper);
        self.define(kind, Opcode::Call, args, descr).into()
    }

    pub(super) fn guard_to(
        &mut self,
        exit: ExitId,
        opcode: Opcode,
        args: &[Operand],
        descr: Descr,
    ) {
        let exit = ir::Exit::Resume(SnapshotId(exit));
        self.session.ops.push(Op { descr, exit, ..Op::new(opcode, args) });
    }

    /// A guard that retries the instruction.
    pub(super) fn guard(&mut self, opcode: Opcode, args: &[Operand], descr: Descr) {
        let exit = self.exit_before(ExitKind::Retry);
        self.guard_to(exit, opcode, args, descr);
    }

    pub(super) fn guard_value(&mut self, value: Operand, expected: Operand) {
        if value != expected {
            self.guard(Opcode::GuardValue, &[value, expected], Descr::None);
        }
    }

    /// Guards that a comparison comes out as `truth`, and passes that on.
    pub(super) fn assume(&mut self, truth: bool, opcode: Opcode, args: &[Operand]) -> bool {
        let condition = self.compute(opcode, args);
        self.guard_truth(condition, truth);
        truth
    }

    fn guard_truth(&mut self, condition: Operand, truth: bool) {
        if condition.as_int() != Some(truth.into()) {
            self.guard(truth_guard(truth), &[condition], Descr::None);
        }
    }

    /// Guards that a helper has had its effect, and has not declined.
    pub(super) fn guard_done(&mut self, outcome: Operand) {
        let id = self.exit_before(ExitKind::Retry);
        if let Some(exit) = self.unit.exits.get_mut(id as usize) {
            exit.follows_effect = true;
        }
        self.guard_to(id, Opcode::GuardTrue, &[outcome], Descr::None);
    }

    /// Guards that a reference is null, or that it is not, and passes that on.
    pub(super) fn assume_null(&mut self, is_null: bool, reference: Operand) -> bool {
        let opcode = if is_null { Opcode::GuardIsnull } else { Opcode::GuardNonnull };
        self.guard(opcode, &[reference], Descr::None);
        is_null
    }

    /// Goes to `then` if `condition` holds and to `otherwise` if not. It is `truth` now.
    pub(super) fn branch(&mut self, condition: Operand, truth: bool, then: Pc, otherwise: Pc) {
        let (taken, other) = if truth { (then, otherwise) } else { (otherwise, then) };
        if condition.as_int() == Some(truth.into()) {
        } else if self.vm.jit.options.stress_guards
            && (self.before.is_some() || self.session.followed.is_some())
        {
            // Only a guard that retries can be made to fail when it holds.
            self.guard_truth(condition, truth);
        } else {
            self.go_to(other);
            let exit = self.exit_here(ExitKind::Jump);
            self.guard_to(exit, truth_guard(truth), &[condition], Descr::None);
        }
        self.go_to(taken);
    }

    pub(super) fn poll(&mut self) {
        let exit = self.exit_here(ExitKind::Poll);
        self.guard_to(exit, Opcode::GuardNoInterrupt, &[], Descr::None);
    }
}

fn truth_guard(truth: bool) -> Opcode {
    if truth { Opcode::GuardTrue } else { Opcode::GuardFalse }
}

/// Values.
impl Recorder<'_> {
    pub(super) fn reference<T>(&mut self, object: Gc<T>) -> Operand {
        if self.session.followed.is_none() && self.unit.constants.insert(object.erase()) {
            self.vm.heap.tenure(object);
        }
        Const::Ref(object.address() as u64).into()
    }

    /// Keeps a function that positions will name. Even following a trace can add those.
    pub(super) fn keep(&mut self, proto: Gc<Proto>) {
        if self.unit.constants.insert(proto.erase()) {
            self.vm.heap.tenure(proto);
        }
    }

    pub(super) fn constant(&mut self, value: impl Into<Value>) -> Traced {
        let value = value.into();
        value.as_object().inspect(|&object| _ = self.reference(object));
        let payload =
            payload_kind(value.tag()).map(|kind| Const::from_slot(kind, value.to_slot()).into());
        let boxed = Const::Dyn(ir_tag(value.tag()), value.bits()).into();
        Traced::new(Symbol { boxed, tag: Some(value.tag()), payload }, value)
    }

    pub(super) fn boxed(&mut self, tag: Tag, payload: Operand) -> Symbol {
        let boxed = match payload {
            Operand::Const(constant) => Const::Dyn(ir_tag(tag), constant.to_slot().bits).into(),
            Operand::Var(_) => {
                self.define(Kind::Dyn, Opcode::Box, &[payload], Descr::Tag(ir_tag(tag))).into()
            }
        };
        Symbol { boxed, tag: Some(tag), payload: Some(payload) }
    }

    /// The value in a slot. What the trace knows of it is checked, since code that was not
    /// recorded could have changed it.
    pub(super) fn slot(&self, slot: u32) -> Recorded<Traced> {
        let symbol = self.session.get(slot).ok_or(Untraceable)?;
        let value = *self.vm.stack.values.get(self.index_of_slot(slot)).ok_or(Untraceable)?;
        let is_same = |constant: Const| {
            constant.to_slot() == value.to_slot()
                || value.tag() == Tag::Float && constant.to_slot().tag == Tag::Float as u8
        };
        let agrees = symbol.tag.is_none_or(|tag| tag == value.tag())
            && symbol.boxed.as_const().is_none_or(is_same);
        agrees
            .then_some(Traced { slot: Some(slot), ..Traced::new(symbol, value) })
            .ok_or(Untraceable)
    }

    pub(super) fn register(&self, reg: Reg) -> Recorded<Traced> {
        self.slot(self.at(reg))
    }

    pub(super) fn read(&mut self, src: Src) -> Recorded<Traced> {
        match src {
            Src::Reg(reg) => self.register(reg),
            Src::Const(index) => Ok(self.constant(self.frame().proto.constants[index as usize])),
        }
    }

    fn learn(&mut self, traced: &mut Traced, symbol: Symbol) {
        traced.symbol = symbol;
        if let Some(slot) = traced.slot {
            self.session.set(slot, symbol);
        }
    }

    /// Specializes for the value's tag, and gives that.
    pub(super) fn tag(&mut self, traced: &mut Traced) -> Tag {
        let tag = traced.tag();
        if traced.symbol.tag.is_none() {
            self.guard(Opcode::GuardTag, &[traced.symbol.boxed], Descr::Tag(ir_tag(tag)));
            let symbol = match payload_kind(tag) {
                Some(_) => Symbol { tag: Some(tag), ..traced.symbol },
                None => self.constant(traced.value).symbol,
            };
            self.learn(traced, symbol);
        }
        tag
    }

    /// Specializes for the value's tag, and gives its payload.
    pub(super) fn payload(&mut self, traced: &mut Traced) -> Operand {
        let tag = self.tag(traced);
        let Some(kind) = payload_kind(tag) else { return Operand::int(0) };
        traced.symbol.payload.unwrap_or_else(|| {
            let payload =
                self.define(kind, Opcode::Unbox, &[traced.symbol.boxed], Descr::Tag(ir_tag(tag)));
            self.learn(traced, Symbol { payload: Some(payload.into()), ..traced.symbol });
            payload.into()
        })
    }

    /// The payload of a value that must have this tag for the instruction to be traceable.
    pub(super) fn expect(&mut self, traced: &mut Traced, tag: Tag) -> Recorded<Operand> {
        if traced.tag() == tag { Ok(self.payload(traced)) } else { Err(Untraceable) }
    }

    /// Specializes for the value itself.
    pub(super) fn promote(&mut self, traced: &mut Traced) {
        let payload = self.payload(traced);
        let constant = self.constant(traced.value).symbol;
        self.guard_value(payload, constant.payload.unwrap_or(payload));
        self.learn(traced, constant);
    }

    /// Compares the value's tag with `tag`, as a condition.
    pub(super) fn compare_tag(&mut self, traced: &Traced, opcode: Opcode, tag: Tag) -> Operand {
        let actual = match traced.symbol.tag {
            Some(known) => Operand::int(known as i64),
            None => {
                self.define(Kind::Int, Opcode::TagOf, &[traced.symbol.boxed], Descr::None).into()
            }
        };
        self.compute(opcode, &[actual, Operand::int(tag as i64)])
    }

    /// Specializes for whether the value is nil, and tells.
    pub(super) fn is_nil(&mut self, traced: &mut Traced) -> bool {
        if traced.value.is_nil() {
            self.tag(traced);
        } else {
            self.rule_out(traced, Tag::Nil);
        }
        traced.value.is_nil()
    }

    /// Guards that the value does not have this tag.
    pub(super) fn rule_out(&mut self, traced: &Traced, tag: Tag) {
        let differs = self.compare_tag(traced, Opcode::IntNe, tag);
        self.guard_truth(differs, true);
    }

    /// Like `is_nil`, for a value that has just been loaded. Its tag will most likely be needed
    /// next, and then one guard does for both.
    pub(super) fn loaded_is_nil(&mut self, traced: &mut Traced) -> bool {
        if self.version() < 3 && !traced.tag().is_boolean() {
            self.tag(traced);
        }
        self.is_nil(traced)
    }

    /// Specializes for the value's truth, and gives that.
    pub(super) fn is_truthy(&mut self, traced: &Traced) -> bool {
        let condition = self.compare_tag(traced, Opcode::IntGt, Tag::False);
        self.guard_truth(condition, traced.value.is_truthy());
        traced.value.is_truthy()
    }
}
