//! The recorder's vocabulary: symbolic values, operations, guards and their exits.
//!
//! Invariant: within an instruction, every guard that retries it comes before the first change to
//! a slot, a frame or the heap.

use moonwake_heap::{Class, Gc, Proto, Tag, Value};
use moonwake_ir::{self as ir, Const, Kind, Opcode, Operand};
use moonwake_syntax::{Pc, Reg, Src};
use moonwake_tracer::{Builder, Check, ExitId, ExitKind};

use super::{CallSite, Inlined, Recorded, Shadow, Untraceable};
use crate::jit::Engine;
use crate::jit::anchors::Anchor;
use crate::jit::catalog::{Catalog, Field, Type, ir_tag, payload_kind};
use crate::jit::helpers::Helper;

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

    /// What a trace starts with in a slot, which is a constant if it is green.
    #[inline]
    pub fn of_input(boxed: Operand) -> Symbol {
        let Some(slot) = boxed.as_const().map(Const::to_slot) else {
            return Symbol::unknown(boxed);
        };
        let tag = Tag::ALL[usize::from(slot.tag)];
        let payload = payload_kind(tag).map(|kind| Const::from_slot(kind, slot).into());
        Symbol { boxed, tag: Some(tag), payload }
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
    /// This instruction stores into the table whatever its metatable says.
    pub is_raw_target: bool,
}

impl Traced {
    pub const NIL: Traced = Traced::new(Symbol::NIL, Value::NIL);

    pub const fn new(symbol: Symbol, value: Value) -> Traced {
        Traced { symbol, value, slot: None, has_known_shape: false, is_raw_target: false }
    }

    pub fn tag(&self) -> Tag {
        self.value.tag()
    }

    pub fn is_constant(&self) -> bool {
        self.symbol.boxed.as_const().is_some()
    }
}

/// Records one instruction.
pub struct Recorder<'a, 'b> {
    pub(super) vm: &'a mut Engine,
    pub(super) trace: &'a mut Builder<'b, Engine>,
    pub(super) shadow: &'a mut Shadow,
}

/// The unit, frames and exits.
impl Recorder<'_, '_> {
    pub(super) fn anchor(&self) -> Anchor {
        Anchor::at(self.trace.unit().anchor())
    }

    pub(super) fn catalog(&mut self) -> Catalog<'_> {
        let (notes, descrs) = self.trace.notes_and_descrs();
        Catalog::new(&mut notes.known, descrs)
    }

    /// How many versions of this instruction were tried before this one.
    pub(super) fn version(&self) -> u8 {
        self.trace.version()
    }

    /// Whether this instruction sees too many shapes or functions to be specialized for them.
    pub(super) fn is_megamorphic(&mut self) -> bool {
        self.trace.is_megamorphic()
    }

    pub(super) fn frame(&self) -> &Inlined {
        self.shadow.frame()
    }

    pub(super) fn go_to(&mut self, pc: Pc) {
        self.shadow.frames.last_mut().expect("a trace has a frame").pc = pc;
    }

    pub(super) fn base(&self) -> u32 {
        self.shadow.base()
    }

    /// The slot of a register.
    pub(super) fn at(&self, reg: Reg) -> u32 {
        self.base() + u32::from(reg)
    }

    /// The innermost frame as it waits for a callee that starts at `callee`.
    pub(super) fn call_site(&mut self, callee: u32) -> CallSite {
        self.shadow.call_site(self.vm, self.trace, self.shadow.frames.len() - 1, callee)
    }

    /// An exit with the slots and frames as they are now.
    pub(super) fn exit_here(&mut self, kind: ExitKind) -> ExitId {
        self.trace.exit(kind, |trace| self.shadow.state(self.vm, trace))
    }

    /// An exit to the start of the instruction.
    pub(super) fn exit_before(&mut self, kind: ExitKind) -> ExitId {
        self.trace.exit_before(kind, |trace| self.shadow.state(self.vm, trace))
    }
}

/// Operations.
impl Recorder<'_, '_> {
    pub(super) fn compute(&mut self, opcode: Opcode, args: &[Operand]) -> Operand {
        self.trace.compute(opcode, args)
    }

    pub(super) fn load(&mut self, object: Operand, field: Field) -> Operand {
        let field = self.catalog().field(field);
        self.trace.load(object, field)
    }

    pub(super) fn store(&mut self, object: Operand, field: Field, value: Operand) {
        let field = self.catalog().field(field);
        self.trace.store(object, field, value);
    }

    pub(super) fn get_item(&mut self, array: Operand, ty: Type, index: Operand) -> Operand {
        let ty = self.catalog().type_id(ty);
        self.trace.load_item(array, ty, index)
    }

    pub(super) fn set_item(&mut self, array: Operand, ty: Type, index: Operand, item: Operand) {
        let ty = self.catalog().type_id(ty);
        self.trace.store_item(array, ty, index, item);
    }

    pub(super) fn array_length(&mut self, array: Operand, class: Class) -> Operand {
        let ty = self.catalog().type_id(Type::Array(class));
        self.trace.length(array, ty)
    }

    pub(super) fn allocate(&mut self, ty: Type) -> Operand {
        let ty = self.catalog().type_id(ty);
        self.trace.allocate(ty)
    }

    pub(super) fn call_helper(&mut self, kind: Kind, helper: &Helper, args: &[Operand]) -> Operand {
        let function = self.catalog().function(helper);
        self.trace.call(function, kind, args).into()
    }

    /// A guard that retries the instruction.
    pub(super) fn guard(&mut self, check: Check) {
        let exit = self.exit_before(ExitKind::Retry);
        self.trace.guard(check, exit);
    }

    pub(super) fn guard_value(&mut self, value: Operand, expected: Operand) {
        if value != expected {
            self.guard(Check::Value(value, expected));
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
            self.guard(Check::Truth(condition, truth));
        }
    }

    /// Lets the optimizer rely on a comparison for as long as that is true. It `holds` now, or not.
    pub(super) fn expect_that(&mut self, holds: bool, opcode: Opcode, args: &[Operand]) {
        let condition = self.compute(opcode, args);
        if condition.as_const().is_none() {
            let exit = self.exit_before(ExitKind::Retry);
            self.trace.hunch(condition, holds, exit);
        }
    }

    /// Guards that a helper has had its effect, and has not declined.
    pub(super) fn guard_done(&mut self, outcome: Operand) {
        self.guard(Check::Done(outcome));
    }

    /// Guards that a reference is null, or that it is not, and passes that on.
    pub(super) fn assume_null(&mut self, is_null: bool, reference: Operand) -> bool {
        self.guard(Check::Null(reference, is_null));
        is_null
    }

    /// Goes to `then` if `condition` holds and to `otherwise` if not. It is `truth` now.
    pub(super) fn branch(&mut self, condition: Operand, truth: bool, then: Pc, otherwise: Pc) {
        let (taken, other) = if truth { (then, otherwise) } else { (otherwise, then) };
        if condition.as_int() != Some(truth.into()) {
            self.go_to(other);
            let exit = self.exit_here(ExitKind::Jump);
            self.trace.guard(Check::Truth(condition, truth), exit);
        } else {
            self.trace.note_decided_branch();
        }
        self.go_to(taken);
    }

    pub(super) fn poll(&mut self) {
        let exit = self.exit_here(ExitKind::Poll);
        self.trace.guard(Check::NoInterrupt, exit);
    }
}

/// Values.
impl Recorder<'_, '_> {
    pub(super) fn reference<T>(&mut self, object: Gc<T>) -> Operand {
        if self.trace.is_new() {
            self.trace.keep(self.vm, object.erase());
        }
        Const::Ref(object.address() as u64).into()
    }

    /// Keeps a function that positions will name. Even following a trace can add those.
    pub(super) fn keep(&mut self, proto: Gc<Proto>) {
        self.trace.keep(self.vm, proto.erase());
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
        let boxed = self.trace.boxed(ir_tag(tag), payload);
        Symbol { boxed, tag: Some(tag), payload: Some(payload) }
    }

    /// The value in a slot. What the trace knows of it is checked, since code that was not
    /// recorded could have changed it.
    pub(super) fn slot(&self, slot: u32) -> Recorded<Traced> {
        let symbol = self.shadow.get(slot).ok_or(Untraceable)?;
        let value = *self
            .vm
            .stack
            .values
            .get(self.shadow.index_of_slot(self.vm, slot))
            .ok_or(Untraceable)?;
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
        if let Some(slot) = traced.slot.filter(|_| !self.trace.is_conditional()) {
            self.shadow.set(slot, symbol);
        }
    }

    /// Specializes for the value's tag, and gives that.
    pub(super) fn tag(&mut self, traced: &mut Traced) -> Tag {
        let tag = traced.tag();
        if traced.symbol.tag.is_none() {
            self.guard(Check::Tag(traced.symbol.boxed, ir_tag(tag)));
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
        if payload_kind(tag).is_none() {
            return Operand::int(0);
        }
        traced.symbol.payload.unwrap_or_else(|| {
            let payload = self.trace.unbox(ir_tag(tag), traced.symbol.boxed);
            self.learn(traced, Symbol { payload: Some(payload), ..traced.symbol });
            payload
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

    /// The number of the value's tag.
    pub(super) fn tag_of(&mut self, traced: &Traced) -> Operand {
        match traced.symbol.tag {
            Some(known) => Operand::int(known as i64),
            None => self.trace.tag_of(traced.symbol.boxed),
        }
    }

    /// Compares the value's tag with `tag`, as a condition.
    pub(super) fn compare_tag(&mut self, traced: &Traced, opcode: Opcode, tag: Tag) -> Operand {
        let actual = self.tag_of(traced);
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
