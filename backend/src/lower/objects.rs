//! Lowers loads, stores with their write barriers, and allocation.
//!
//! Invariant: nothing collects while compiled code runs. So an object that this graph allocated
//! needs no barrier, and one barrier covers all later stores to its object. That of an item is the
//! exception: it tells the guest where it stored, and covers no more.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use moonwake_ir::{
    BARRIER_OFFSET, Descr, Kind, LENGTH_OFFSET, Layout, Op, OpClass, Opcode, Operand, Place,
    Storage, TypeId,
};

use super::calls::Callee;
use super::values::{Address, Held, Part, Test};
use super::{Lowering, TRUSTED};
use crate::heap::rounded_size;
use crate::{Bump, Context, MAX_INLINE_SIZE, PAYLOAD};

/// A copy of up to this many words is made inline.
const MAX_INLINE_COPY: i64 = 8;
/// A constant index up to this far from zero goes into the displacement.
const MAX_FOLDED_INDEX: u64 = 1 << 20;
/// How many places the tags are remembered of.
const MAX_TAGGED_PLACES: usize = 24;

/// A descriptor, an object, and for an item its index.
pub(super) type Location = (Descr, Operand, Option<Operand>);

impl<'a> Lowering<'a, '_> {
    fn definition(&self, operand: Operand) -> Option<&'a Op> {
        self.definitions[operand.as_var()?.index()]
    }

    pub(super) fn class_of(&mut self, object: Value) -> Value {
        self.ins().uload16(I64, TRUSTED, object, 0)
    }

    /// Splits an index into a variable part, if any, and a small constant.
    fn split_index(&self, index: Operand) -> (Option<Operand>, i64) {
        let small =
            |operand: Operand| operand.as_int().filter(|n| n.unsigned_abs() < MAX_FOLDED_INDEX);
        let split = match self.definition(index).map(|op| (op.opcode, &op.args[..])) {
            Some((Opcode::IntAdd, &[base, step])) => small(step).map(|step| (Some(base), step)),
            Some((Opcode::IntSub, &[base, step])) => small(step).map(|step| (Some(base), -step)),
            _ => small(index).map(|index| (None, index)),
        };
        split.unwrap_or((Some(index), 0))
    }

    /// The address of a field, or with an index that of an item.
    pub(super) fn address(
        &mut self,
        place: Place,
        object: Operand,
        index: Option<Operand>,
    ) -> Address {
        let size = place.storage.size();
        let (variable, constant) = index.map_or((None, 0), |index| self.split_index(index));
        let mut base = self.int(object);
        if let Some(variable) = variable {
            let index = self.int(variable);
            let distance = if size == 16 && self.is_x86 {
                // An address there scales its index by 8 at most.
                let words = self.ins().iadd(index, index);
                self.scale(words, 8)
            } else {
                self.scale(index, size)
            };
            base = self.ins().iadd(base, distance);
        }
        (base, place.offset as i32 + constant as i32 * size as i32)
    }

    fn scale(&mut self, count: Value, size: u32) -> Value {
        if size == 1 { count } else { self.ins().ishl_imm_u(count, i64::from(size.ilog2())) }
    }

    pub(super) fn load_op(&mut self, op: &Op) -> Held {
        match (op.opcode, op.descr, self.graph.descrs.place(op.descr), op.result) {
            (Opcode::InstanceOf, Descr::Type(id), ..) => self.instance_of(op.args[0], id),
            (Opcode::ArrayLen, _, _, Some(result)) => {
                let array = self.int(op.args[0]);
                self.load(result, Storage::U32, (array, LENGTH_OFFSET as i32))
            }
            (_, _, Some(place), Some(result)) => {
                let (object, index) = (op.args[0], op.args.get(1).copied());
                if place.storage == Storage::Dyn {
                    self.note_tag((op.descr, object, index), result.into());
                }
                let address = self.address(place, object, index);
                self.load(result, place.storage, address)
            }
            _ => unreachable!("a verified load has a place and a result"),
        }
    }

    pub(super) fn look_up(&mut self, op: &Op) -> Held {
        let entries = op.args[1..].iter().filter_map(|entry| entry.as_const());
        let entries: Vec<u64> = entries.map(|entry| entry.to_slot().bits).collect();
        let mask = entries.len() as i64 - 1;
        let address = self.tables.get(&entries).unwrap_or(&entries).as_ptr().expose_provenance();
        self.tables.insert(entries);
        let index = self.int(op.args[0]);
        let index = self.ins().band_imm_s(index, mask);
        let (table, distance) = (self.absolute(address), self.scale(index, 8));
        let entry = self.ins().iadd(table, distance);
        let wanted = op.result.map_or(I64, |result| self.register_type(result));
        self.read(wanted, (entry, 0)).into()
    }

    fn instance_of(&mut self, object: Operand, ancestor: TypeId) -> Held {
        let descrs = &self.graph.descrs;
        let object = self.int(object);
        let class = self.class_of(object).into();
        let is = |id: TypeId| Test::Int(IntCC::Equal, class, Part::Const(descrs[id].class.into()));
        let mut test = is(ancestor);
        for id in (ancestor.0 + 1..descrs.types.len() as u32).map(TypeId) {
            if descrs.is_subclass(id, ancestor) {
                let (so_far, this_one) = (self.condition(test), self.condition(is(id)));
                test = Test::nonzero(self.ins().bor(so_far, this_one).into());
            }
        }
        Held::Test(test)
    }

    pub(super) fn store_op(&mut self, op: &Op) {
        let Some(place) = self.graph.descrs.place(op.descr) else { return };
        let (object, index, value) = match op.args[..] {
            [object, value] => (object, None, value),
            [object, index, value] => (object, Some(index), value),
            _ => {
                self.tagged_places.clear();
                return self.copy_items(place, &op.args);
            }
        };
        let (address, held) = (self.address(place, object, index), self.held(value));
        match held {
            Held::Dyn { payload, .. } if self.keeps_tag((op.descr, object, index), value) => {
                self.write_part(payload, I64, (address.0, address.1 + PAYLOAD));
            }
            _ => self.store(held, place.storage, address),
        }
        let may_be_reference = match held {
            Held::Dyn { tag: Part::Const(tag), .. } => {
                self.graph.descrs.tags[tag as usize].payload == Some(Kind::Ref)
            }
            Held::Dyn { .. } => true,
            _ => place.storage == Storage::Ref && value != Operand::NULL,
        };
        if may_be_reference && !place.unmanaged {
            self.barrier(object, index.map(|index| (place, index)));
        }
    }

    fn note_tag(&mut self, location: Location, value: Operand) {
        if self.tagged_places.len() == MAX_TAGGED_PLACES {
            self.tagged_places.remove(0);
        }
        self.tagged_places.push((location, value));
    }

    /// Notes a store of a dynamic value, and tells whether its place has that tag already.
    fn keeps_tag(&mut self, location: Location, value: Operand) -> bool {
        let mut places = std::mem::take(&mut self.tagged_places);
        // A tag that was never loaded is held as 0.
        let has_same_tag = |other: Operand| match [self.tag(other), self.tag(value)] {
            [Part::Const(old @ 1..), Part::Const(new)] => old == new,
            _ => false,
        };
        // Any place with this descriptor may be the one that is written.
        places.retain(|&((descr, ..), other)| descr != location.0 || has_same_tag(other));
        let is_kept = places.iter().any(|place| place.0 == location);
        self.tagged_places = places;
        self.note_tag(location, value);
        is_kept
    }

    fn copy_items(&mut self, items: Place, args: &[Operand]) {
        let source = self.address(items, args[0], Some(args[2]));
        let target = self.address(items, args[1], Some(args[3]));
        let size = items.storage.size();
        match args[4].as_int().and_then(|count| count.checked_mul(size.into())) {
            Some(bytes) if size >= 8 && (0..=MAX_INLINE_COPY * 8).contains(&bytes) => {
                // A tag is read as the byte that it was written as, or the load would stall.
                let width = |at: i32| if size == 16 && at % 16 == 0 { I8 } else { I64 };
                let words = (0..bytes as i32).step_by(8);
                let words: Vec<_> =
                    words.map(|at| (at, self.read(width(at), (source.0, source.1 + at)))).collect();
                words
                    .into_iter()
                    .for_each(|(at, word)| self.write(word, (target.0, target.1 + at)));
            }
            _ => {
                let [target, source] = [target, source]
                    .map(|(base, offset)| self.ins().iadd_imm_s(base, i64::from(offset)));
                let count = self.int(args[4]);
                let bytes = self.scale(count, size);
                let function = self.absolute(libc::memmove as *const () as usize);
                self.call(Callee::MoveMemory, function, &[target, source, bytes]);
            }
        }
        if matches!(items.storage, Storage::Ref | Storage::Dyn) && !items.unmanaged {
            self.barrier(args[1], None);
        }
    }

    fn barrier(&mut self, object: Operand, item: Option<(Place, Operand)>) {
        let is_new =
            self.definition(object).is_some_and(|op| op.opcode.class() == OpClass::Allocate);
        if is_new || self.recall(self.remembered.get(&object)).is_some() {
            return;
        }
        if item.is_none() {
            self.remembered.insert(object, (self.here, ()));
        }
        let (address, join) = (self.int(object), self.new_block());
        let is_watched = self.read(I8, (address, BARRIER_OFFSET as i32));
        self.slow_path_if(Test::nonzero(is_watched.into()), |this| {
            if let Some((items, index)) = item {
                let (base, offset) = this.address(items, object, Some(index));
                let item = this.ins().iadd_imm_s(base, i64::from(offset));
                this.write(item, (this.context, offset_of!(Context, stored_item) as i32));
            }
            let remember = this.absolute(this.linkage.remember);
            this.call(Callee::Trampoline, remember, &[this.context, address]);
            this.ins().jump(join, &[]);
        });
        self.ins().jump(join, &[]);
        self.switch_to(join);
    }

    pub(super) fn allocate_op(&mut self, op: &Op) -> Held {
        let Descr::Type(id) = op.descr else { unreachable!("a verified allocation has a type") };
        let descr = &self.graph.descrs[id];
        let object = match descr.layout {
            Layout::Class { size, .. } | Layout::Struct { size } => self.allocate(size as usize),
            Layout::Array(items) => {
                let array = self.allocate_array(items, op.args[0]);
                let length = self.part(op.args[0]);
                self.write_part(length, I32, (array, LENGTH_OFFSET as i32));
                array
            }
        };
        // A 32-bit store is shorter and faster than a 16-bit one, and the other bytes stay zero.
        let [first, second] = descr.class.to_ne_bytes();
        let header = u32::from_ne_bytes([first, second, 0, 0]);
        self.write_part(Part::Const(header.into()), I32, (object, 0));
        object.into()
    }

    fn allocate(&mut self, bytes: usize) -> Value {
        let size = rounded_size(bytes);
        if size > MAX_INLINE_SIZE {
            return self.allocate_slowly(Part::Const(size as u64));
        }
        let bump = offset_of!(Context, bump) + size / 8 * size_of::<Bump>();
        self.allocate_inline(Part::Const(size as u64), |this, _| (this.context, bump as i32))
    }

    fn allocate_array(&mut self, items: Place, length: Operand) -> Value {
        let (start, item_size) = (items.offset, items.storage.size());
        if let Some(length) = length.as_int().and_then(|length| u32::try_from(length).ok()) {
            return self.allocate(start as usize + length as usize * item_size as usize);
        }
        let length = self.int(length);
        let bytes = self.scale(length, item_size);
        let mut size = self.ins().iadd_imm_s(bytes, i64::from(start) + 7);
        size = self.ins().band_imm_s(size, -8);
        if start <= 8 {
            let least = self.constant(rounded_size(0) as i64);
            size = self.ins().umax(size, least);
        }
        self.allocate_inline(size.into(), |this, slow| {
            let most = Part::Const(MAX_INLINE_SIZE as u64);
            this.branch_if(Test::Int(IntCC::UnsignedGreaterThan, size.into(), most), slow);
            let distance = this.scale(size, size_of::<Bump>() as u32 / 8);
            (this.builder.ins().iadd(this.context, distance), offset_of!(Context, bump) as i32)
        })
    }

    /// Allocates from the [`Bump`] that `find` gives, unless that branches to the slow path.
    fn allocate_inline(
        &mut self,
        size: Part,
        find: impl FnOnce(&mut Self, cranelift_codegen::ir::Block) -> Address,
    ) -> Value {
        let (slow, (join, object)) = (self.new_block(), self.new_join());
        let (base, bump) = find(self, slow);
        let cursor_place = (base, bump + offset_of!(Bump, cursor) as i32);
        let (cursor, step) = (self.read(I64, cursor_place), self.value(size, I64));
        let end = self.ins().iadd(cursor, step);
        let limit = self.read(I64, (base, bump + offset_of!(Bump, limit) as i32));
        self.branch_if(Test::Int(IntCC::UnsignedGreaterThan, end.into(), limit.into()), slow);
        self.write(end, cursor_place);
        self.jump_with(join, cursor);
        self.switch_to(join);
        self.aside(slow, true, |this| {
            let object = this.allocate_slowly(size);
            this.jump_with(join, object);
        });
        object
    }

    fn allocate_slowly(&mut self, size: Part) -> Value {
        let (size, allocate) = (self.value(size, I64), self.absolute(self.linkage.allocate));
        self.call(Callee::Trampoline, allocate, &[self.context, size]);
        self.read(I64, (self.context, offset_of!(Context, allocated) as i32))
    }
}
