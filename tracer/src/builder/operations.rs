//! The operations that compute, touch the heap, call and return.
//!
//! Invariant: a result's kind comes from the opcode or the descriptor. A debug build checks the
//! kinds of the arguments.

use moonwake_ir::{
    Const, Descr, FieldId, FunctionId, Kind, Layout, Op, OpClass, Opcode, Operand, Tag, TypeId, Var,
};
use smallvec::SmallVec;

use super::{Builder, Sequel};
use crate::{ExitId, Guest};

impl<G: Guest> Builder<'_, G> {
    pub(super) fn kind(&self, operand: Operand) -> Kind {
        match operand {
            Operand::Var(var) => self.draft.kinds[var.index()],
            Operand::Const(constant) => constant.kind(),
        }
    }

    #[track_caller]
    pub(super) fn expect(&self, args: &[Operand], kinds: &[Kind]) {
        let given = || args.iter().map(|&arg| self.kind(arg));
        debug_assert!(
            given().eq(kinds.iter().copied()),
            "expected {kinds:?}, not {:?}",
            given().collect::<Vec<_>>()
        );
    }

    #[track_caller]
    pub(super) fn expect_all(&self, args: &[Operand], kind: Kind) {
        for &arg in args {
            self.expect(&[arg], &[kind]);
        }
    }

    pub(super) fn effect(&mut self, opcode: Opcode, args: &[Operand], descr: Descr) {
        self.draft.ops.push(Op { descr, ..Op::new(opcode, args) });
    }

    pub(super) fn define(
        &mut self,
        kind: Kind,
        opcode: Opcode,
        args: &[Operand],
        descr: Descr,
    ) -> Var {
        let result = Var(self.draft.kinds.len() as u32);
        self.draft.kinds.push(kind);
        self.draft.ops.push(Op { result: Some(result), descr, ..Op::new(opcode, args) });
        result
    }

    /// The kind of what a field or an array type holds.
    fn content(&self, descr: Descr) -> Kind {
        self.unit.descrs.place(descr).map_or(Kind::Dyn, |place| place.storage.kind())
    }

    /// Arithmetic or a comparison: any opcode with a signature. One of constants is computed at
    /// once, so that the guest can go on specializing for it.
    #[track_caller]
    pub fn compute(&mut self, opcode: Opcode, args: &[Operand]) -> Operand {
        debug_assert!(opcode.signature().is_some() && opcode.class() == OpClass::Pure);
        let (kinds, result) = opcode.signature().unwrap_or((&[], Kind::Int));
        self.expect(args, kinds);
        let constants: SmallVec<[_; 2]> = args.iter().map_while(|arg| arg.as_const()).collect();
        let folded = opcode.apply(&constants).filter(|_| constants.len() == args.len());
        folded.map_or_else(|| self.define(result, opcode, args, Descr::None).into(), Operand::Const)
    }

    /// An `_ovf` operation with its guard, which takes `exit` unless it `overflows` as given.
    #[track_caller]
    pub fn compute_checked(
        &mut self,
        opcode: Opcode,
        args: [Operand; 2],
        overflows: bool,
        exit: ExitId,
    ) -> Operand {
        debug_assert_eq!(opcode.class(), OpClass::Overflow);
        self.expect_all(&args, Kind::Int);
        let result = self.define(Kind::Int, opcode, &args, Descr::None);
        let guard = if overflows { Opcode::GuardOverflow } else { Opcode::GuardNoOverflow };
        self.push_guard(Op::new(guard, &[]), exit);
        result.into()
    }

    /// The one of `entries` that `index` chooses. They are numbers of one kind, and a power of two
    /// of them.
    #[track_caller]
    pub fn look_up(&mut self, index: Operand, entries: &[Const]) -> Operand {
        self.expect(&[index], &[Kind::Int]);
        let args: Vec<_> = [index].into_iter().chain(entries.iter().map(|&it| it.into())).collect();
        self.define(entries[0].kind(), Opcode::Lookup, &args, Descr::None).into()
    }

    /// The dynamic value of `tag` and `payload`.
    #[track_caller]
    pub fn boxed(&mut self, tag: Tag, payload: Operand) -> Operand {
        if let Operand::Const(constant) = payload {
            return Const::Dyn(tag, constant.to_slot().bits).into();
        }
        self.expect(&[payload], self.unit.descrs[tag].payload.as_slice());
        self.define(Kind::Dyn, Opcode::Box, &[payload], Descr::Tag(tag)).into()
    }

    /// The payload of a value that is known to have `tag`, or 0 if that tag has none.
    #[track_caller]
    pub fn unbox(&mut self, tag: Tag, value: Operand) -> Operand {
        self.expect(&[value], &[Kind::Dyn]);
        let Some(kind) = self.unit.descrs[tag].payload else { return Operand::int(0) };
        if let Operand::Const(constant) = value {
            return Const::from_slot(kind, constant.to_slot()).into();
        }
        self.define(kind, Opcode::Unbox, &[value], Descr::Tag(tag)).into()
    }

    /// The number of a dynamic value's tag.
    #[track_caller]
    pub fn tag_of(&mut self, value: Operand) -> Operand {
        self.expect(&[value], &[Kind::Dyn]);
        self.define(Kind::Int, Opcode::TagOf, &[value], Descr::None).into()
    }

    /// A zeroed struct, or a zeroed instance of a class.
    pub fn allocate(&mut self, ty: TypeId) -> Operand {
        let is_class = matches!(self.unit.descrs[ty].layout, Layout::Class { .. });
        let opcode = if is_class { Opcode::NewWithVtable } else { Opcode::New };
        self.define(Kind::Ref, opcode, &[], Descr::Type(ty)).into()
    }

    /// A field of an object.
    #[track_caller]
    pub fn load(&mut self, object: Operand, field: FieldId) -> Operand {
        let descr = Descr::Field(field);
        self.expect(&[object], &[Kind::Ref]);
        self.define(self.content(descr), Opcode::GetField, &[object], descr).into()
    }

    /// Sets a field of an object.
    #[track_caller]
    pub fn store(&mut self, object: Operand, field: FieldId, value: Operand) {
        let descr = Descr::Field(field);
        self.expect(&[object, value], &[Kind::Ref, self.content(descr)]);
        self.effect(Opcode::SetField, &[object, value], descr);
    }

    /// A zeroed array.
    #[track_caller]
    pub fn allocate_array(&mut self, ty: TypeId, length: Operand) -> Operand {
        self.expect(&[length], &[Kind::Int]);
        self.define(Kind::Ref, Opcode::NewArray, &[length], Descr::Type(ty)).into()
    }

    /// The length of an array.
    #[track_caller]
    pub fn length(&mut self, array: Operand, ty: TypeId) -> Operand {
        self.expect(&[array], &[Kind::Ref]);
        self.define(Kind::Int, Opcode::ArrayLen, &[array], Descr::Type(ty)).into()
    }

    /// An item of an array, at an index that is known to be within bounds.
    #[track_caller]
    pub fn load_item(&mut self, array: Operand, ty: TypeId, index: Operand) -> Operand {
        let descr = Descr::Type(ty);
        self.expect(&[array, index], &[Kind::Ref, Kind::Int]);
        self.define(self.content(descr), Opcode::GetItem, &[array, index], descr).into()
    }

    /// Sets an item of an array, at an index that is known to be within bounds.
    #[track_caller]
    pub fn store_item(&mut self, array: Operand, ty: TypeId, index: Operand, item: Operand) {
        let descr = Descr::Type(ty);
        self.expect(&[array, index, item], &[Kind::Ref, Kind::Int, self.content(descr)]);
        self.effect(Opcode::SetItem, &[array, index, item], descr);
    }

    /// Copies `count` items. The source and the target are each an array and a first index.
    #[track_caller]
    pub fn copy_items(
        &mut self,
        ty: TypeId,
        source: (Operand, Operand),
        target: (Operand, Operand),
        count: Operand,
    ) {
        let args = [source.0, target.0, source.1, target.1, count];
        self.expect(&args, &[Kind::Ref, Kind::Ref, Kind::Int, Kind::Int, Kind::Int]);
        self.effect(Opcode::CopyItems, &args, Descr::Type(ty));
    }

    /// Calls a function of the guest's runtime, and reads its result as `kind`.
    pub fn call(&mut self, function: FunctionId, kind: Kind, args: &[Operand]) -> Var {
        self.define(kind, Opcode::Call, args, Descr::Function(function))
    }

    /// Runs the compiled code at `entry`, which is not 0, on the slots of a new frame. Gives the
    /// number of its results, or -1 if it left.
    #[track_caller]
    pub fn call_unit(&mut self, entry: Operand, inputs: impl Iterator<Item = Operand>) -> Var {
        let args: SmallVec<[_; 8]> = [entry].into_iter().chain(inputs).collect();
        self.expect(&args[..1], &[Kind::Int]);
        self.expect_all(&args[1..], Kind::Dyn);
        self.define(Kind::Int, Opcode::CallUnit, &args, Descr::None)
    }

    /// One of the results of the latest call, which gave `count`.
    #[track_caller]
    pub fn call_result(&mut self, kind: Kind, count: Operand, index: u8) -> Operand {
        self.expect(&[count], &[Kind::Int]);
        let args = [count, Operand::int(index.into())];
        self.define(kind, Opcode::CallResult, &args, Descr::None).into()
    }

    /// Ends the trace at a call that gave `count`. Its results reach the caller's slots, and the
    /// trace for as many results goes on. `exit` comes from [`call_exit`](Self::call_exit).
    pub fn await_call(&mut self, count: Var, exit: ExitId) -> Sequel {
        Sequel::Call(count, exit)
    }

    /// Returns these dynamic values from the unit's outermost frame.
    #[track_caller]
    pub fn finish(&mut self, values: &[Operand]) -> Sequel {
        self.expect_all(values, Kind::Dyn);
        self.unit.progress.note_return();
        self.effect(Opcode::Finish, values, Descr::None);
        Sequel::Finished
    }

    /// Returns the results of the latest call, which gave `count`, likewise.
    pub fn finish_call(&mut self, count: Var) -> Sequel {
        self.effect(Opcode::FinishCall, &[count.into()], Descr::None);
        Sequel::Finished
    }
}
