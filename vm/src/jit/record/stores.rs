//! Records writes to tables, and the making of them.
//!
//! A store that needs no new storage, or only a little, is made in the trace, so that the table can
//! stay virtual. Any other is left to a helper.

use std::cmp::Ordering;

use moonwake_heap::{Array, Class, Event, Gc, Location, Shape, Str, Table, Tag, Want};
use moonwake_ir::{Kind, Opcode, Operand};

use super::emit::{Recorder, Symbol, Traced};
use super::lookups::{LONGEST_CHAIN, name_of};
use super::{Recorded, Sequel, Untraceable};
use crate::jit::catalog::{Field, Type};
use crate::jit::helpers;

/// An array up to this capacity grows inside the trace, and so can stay virtual.
const GROWS_INLINE: usize = 4;

impl Recorder<'_, '_> {
    fn store_slot(&mut self, table: Operand, key: Gc<Str>, location: Location, value: Operand) {
        self.reference(key);
        let holder = self.slot_holder(table, location);
        self.store(holder, Field::Slot(key, location), value);
    }

    pub(super) fn new_table(&mut self, shape: Gc<Shape>) -> Operand {
        let table = self.allocate(Type::Table(shape.inline_slots()));
        let (shape, array) = (self.reference(shape), self.reference(self.vm.heap.empty_array()));
        self.store(table, Field::Shape, shape);
        self.store(table, Field::Array, array);
        table
    }

    pub(super) fn assign(
        &mut self,
        mut object: Traced,
        mut key: Traced,
        mut value: Traced,
        key_is_literal: bool,
    ) -> Recorded<Sequel> {
        for _ in 0..LONGEST_CHAIN {
            let has_handler = !self.vm.metamethod(object.value, Event::NewIndex).is_nil();
            if let Some(table) = object.value.as_table() {
                if !has_handler || !table.raw_get(key.value).is_nil() {
                    let is_inline =
                        self.try_store(&mut object, &mut key, &mut value, key_is_literal)?;
                    if !is_inline {
                        self.store_by_helper(&mut object, &mut key, value, key_is_literal)?;
                    }
                    let sequel = self.next_instruction();
                    if !is_inline && key.tag() == Tag::Str {
                        // The store may have broken an assumption of this very trace.
                        self.poll();
                    }
                    return Ok(sequel);
                }
                let mut old = self.raw_get(&mut object, &mut key)?;
                self.is_nil(&mut old);
            }
            let handler = self.metamethod(&mut object, Event::NewIndex)?.ok_or(Untraceable)?;
            if handler.value.is_function() {
                return self.call_metamethod(&[handler, object, key, value], 0, Want::NONE, None);
            }
            object = handler;
        }
        Err(Untraceable)
    }

    pub(super) fn store_by_helper(
        &mut self,
        table: &mut Traced,
        key: &mut Traced,
        value: Traced,
        key_is_literal: bool,
    ) -> Recorded<()> {
        if key.value.is_nil() || key.value.as_float().is_some_and(f64::is_nan) {
            return Err(Untraceable);
        }
        let (helper, operand, count) = match self.tag(key) {
            Tag::Str => (&helpers::SET, self.payload(key), 4),
            Tag::Int => (&helpers::SET_INDEX, self.payload(key), 3),
            _ => (&helpers::SET_UNNAMED, key.symbol.boxed, 3),
        };
        let args =
            [self.payload(table), operand, value.symbol.boxed, Operand::int(key_is_literal.into())];
        let stored = self.call_helper(Kind::Int, helper, &args[..count]);
        self.guard_done(stored);
        Ok(())
    }

    /// Records a store that involves no `__newindex` now, unless it needs the runtime's help.
    pub(super) fn try_store(
        &mut self,
        table: &mut Traced,
        key: &mut Traced,
        value: &mut Traced,
        key_is_literal: bool,
    ) -> Recorded<bool> {
        if let Some(name) = name_of(key) {
            return Ok(!self.is_megamorphic()
                && self.try_store_name(table, name, value, key_is_literal)?);
        }
        self.table(table)?;
        match self.index_of(key) {
            Some((index, now)) => self.try_store_item(table, index, now, value),
            None => Ok(false),
        }
    }

    fn lacks_newindex(&mut self, table: &mut Traced) -> Recorded<bool> {
        let lacks = self.vm.metamethod(table.value, Event::NewIndex).is_nil();
        Ok(lacks && self.metamethod(table, Event::NewIndex)?.is_none())
    }

    fn try_store_name(
        &mut self,
        traced: &mut Traced,
        key: Gc<Str>,
        value: &mut Traced,
        key_is_literal: bool,
    ) -> Recorded<bool> {
        let (reference, table) = self.shape(traced)?;
        let shape = table.shape();
        if let Some(location) = shape.find(key) {
            if shape.is_own {
                shape.make_volatile(&mut self.vm.heap, key);
            }
            let old = table.get_short(key);
            if old.is_nil() {
                self.lacks_newindex(traced)?.then_some(()).ok_or(Untraceable)?;
            } else if !self.surely_lacks(traced, Event::NewIndex)? {
                let old =
                    Traced::new(Symbol::unknown(self.load_slot(reference, key, location)), old);
                self.rule_out(&old, Tag::Nil);
            }
            self.store_slot(reference, key, location, value.symbol.boxed);
            return Ok(true);
        }
        let can_extend = key_is_literal
            && !shape.is_own
            && !shape.has_hashed_names()
            && shape.has_room_for_key();
        if !can_extend || !self.lacks_newindex(traced)? {
            return Ok(false);
        }
        if !self.is_nil(value) {
            let (next, location) = self.vm.heap.shape_with_key(shape, key);
            if next.spill_capacity() > shape.spill_capacity() {
                self.grow_spill(reference, shape, next.spill_capacity());
            }
            let next = self.reference(next);
            self.store(reference, Field::Shape, next);
            self.store_slot(reference, key, location, value.symbol.boxed);
        }
        Ok(true)
    }

    fn grow_spill(&mut self, table: Operand, shape: Gc<Shape>, capacity: usize) {
        let spill = self.allocate(Type::Spill(capacity));
        self.store(spill, Field::SpillSize, Operand::int(capacity as i64));
        for slot in shape.inline_slots()..shape.key_count() {
            let (key, location) = (shape.key(slot).expect("below the count"), shape.location(slot));
            let value = self.load_slot(table, key, location);
            self.store(spill, Field::Slot(key, location), value);
        }
        self.store(table, Field::Spill, spill);
    }

    /// `value` as an item of an array of `class`, which can hold it. It is not nil.
    fn item_for(&mut self, class: Class, value: &mut Traced) -> Operand {
        match class {
            Class::Values => {
                self.rule_out(value, Tag::Nil);
                value.symbol.boxed
            }
            Class::Booleans => self.compare_tag(value, Opcode::IntSub, Tag::False),
            _ => self.payload(value),
        }
    }

    /// Specializes for whether an array of `class` can hold `value`, and tells.
    fn can_hold(&mut self, class: Class, value: &mut Traced) -> bool {
        if class != Class::Booleans {
            return class == Class::Values || class == Array::class_for(self.tag(value));
        }
        let byte = self.item_for(class, value);
        self.assume(value.tag().is_boolean(), Opcode::UintLe, &[byte, Operand::int(1)])
    }

    fn store_item(&mut self, array: Operand, class: Class, index: Operand, item: Operand) {
        self.set_item(array, Type::Array(class), index, item);
    }

    fn try_store_item(
        &mut self,
        traced: &mut Traced,
        index: Operand,
        now: usize,
        value: &mut Traced,
    ) -> Recorded<bool> {
        let (reference, table) = self.table(traced)?;
        let len = self.load(reference, Field::Len);
        let place = now.cmp(&table.len());
        let test = match place {
            Ordering::Less => Opcode::UintLt,
            Ordering::Equal => Opcode::IntEq,
            Ordering::Greater => Opcode::UintGt,
        };
        self.assume(true, test, &[index, len]);
        if place.is_ge() {
            return Ok(place.is_eq() && self.try_append(traced, len, value)?);
        }
        let (array, class) = self.array_of(reference, table);
        if class == Class::Values && !self.lacks_newindex(traced)? {
            return Ok(false);
        }
        if self.is_nil_unless_typed(class, value) {
            let last = self.compute(Opcode::IntSub, &[len, Operand::int(1)]);
            if self.assume(now + 1 == table.len(), Opcode::IntEq, &[index, last]) {
                return self.try_pop(traced, last);
            } else if class == Class::Values {
                self.store_item(array, class, index, value.symbol.boxed);
            }
            return Ok(class == Class::Values);
        }
        if !self.can_hold(class, value) {
            return Ok(false);
        }
        let item =
            if class == Class::Values { value.symbol.boxed } else { self.item_for(class, value) };
        self.store_item(array, class, index, item);
        Ok(true)
    }

    fn is_nil_unless_typed(&mut self, class: Class, value: &mut Traced) -> bool {
        match class {
            Class::Values | Class::Booleans => self.is_nil(value),
            _ => self.tag(value) == Tag::Nil,
        }
    }

    /// Removes the last item, at index `last`, unless that uncovers a hole.
    pub(super) fn try_pop(&mut self, traced: &mut Traced, last: Operand) -> Recorded<bool> {
        let (reference, table) = self.table(traced)?;
        let (array, class) = self.array_of(reference, table);
        if class == Class::Values {
            if self.assume(table.len() > 1, Opcode::IntGt, &[last, Operand::int(0)]) {
                let index = self.compute(Opcode::IntSub, &[last, Operand::int(1)]);
                let mut before = self.load_item(reference, table, index, table.len() - 2);
                if self.is_nil(&mut before) {
                    return Ok(false);
                }
            }
            self.store_item(array, class, last, Symbol::NIL.boxed);
        }
        self.store(reference, Field::Len, last);
        Ok(true)
    }

    fn has_hashed_indices(&mut self, reference: Operand, table: Gc<Table>) -> bool {
        let hash = self.load(reference, Field::Hash);
        !self.assume_null(table.hash().is_none(), hash) && {
            let indices = self.load(hash, Field::HashedIndices);
            self.assume(table.has_hashed_indices(), Opcode::IntIsTrue, &[indices])
        }
    }

    /// Stores just after the array part, whose length is `len`.
    pub(super) fn try_append(
        &mut self,
        traced: &mut Traced,
        len: Operand,
        value: &mut Traced,
    ) -> Recorded<bool> {
        let (reference, table) = self.table(traced)?;
        if self.has_hashed_indices(reference, table) || !self.lacks_newindex(traced)? {
            return Ok(false);
        }
        if value.value.is_nil() {
            return Ok(self.is_nil(value));
        }
        let (capacity, wanted) = (table.array().capacity(), Array::class_for(value.tag()));
        let (mut array, mut class) = (self.load(reference, Field::Array), wanted);
        let mut has_room = false;
        if capacity == 0 {
            let empty = self.reference(table.array());
            self.guard_value(array, empty);
            if wanted == Class::Values {
                // Numbers would be right in such an array too, but slower.
                self.rule_out(value, Tag::Int);
                self.rule_out(value, Tag::Float);
            }
        } else {
            (array, class) = self.array_of(reference, table);
            let room = self.array_length(array, class);
            has_room = self.assume(table.len() < capacity, Opcode::IntLt, &[len, room]);
            let grows_inline = |this: &mut Self| {
                this.assume(
                    capacity == GROWS_INLINE,
                    Opcode::IntEq,
                    &[room, Operand::int(GROWS_INLINE as i64)],
                )
            };
            if !self.can_hold(class, value) || !has_room && !grows_inline(self) {
                return Ok(false);
            }
        }
        let item = self.item_for(class, value);
        if !has_room {
            let (old, zero, count) = (array, Operand::int(0), Operand::int(capacity as i64));
            array = self.new_array(class, Array::grown(capacity));
            if capacity > 0 {
                let ty = self.catalog().type_id(Type::Array(class));
                self.trace.copy_items(ty, (old, zero), (array, zero), count);
            }
            self.store(reference, Field::Array, array);
        }
        self.store_item(
            array,
            class,
            if has_room { len } else { Operand::int(capacity as i64) },
            item,
        );
        let longer = self.compute(Opcode::IntAdd, &[len, Operand::int(1)]);
        self.store(reference, Field::Len, longer);
        Ok(true)
    }

    fn new_array(&mut self, class: Class, capacity: usize) -> Operand {
        let ty = self.catalog().type_id(Type::Array(class));
        self.trace.allocate_array(ty, Operand::int(capacity as i64))
    }

    /// Gives a table that has no items these, of which the last is not nil.
    pub(super) fn fill_array(&mut self, table: Operand, items: &mut [Traced]) {
        let Some(first) = items.first().map(Traced::tag) else { return };
        let is_uniform = self.version() < 3 && items.iter().all(|item| item.tag() == first);
        let class = if is_uniform { Array::class_for(first) } else { Class::Values };
        let count = items.len();
        let operand = |(n, item): (usize, &mut Traced)| match class {
            Class::Values if n + 1 < count => item.symbol.boxed,
            _ => self.item_for(class, item),
        };
        let operands: Vec<_> = items.iter_mut().enumerate().map(operand).collect();
        let array = self.new_array(class, count);
        (0..)
            .zip(operands)
            .for_each(|(n, item)| self.store_item(array, class, Operand::int(n), item));
        self.store(table, Field::Array, array);
        self.store(table, Field::Len, Operand::int(count as i64));
    }

    pub(super) fn set_list(
        &mut self,
        mut traced: Traced,
        stored: u32,
        items: &mut [Traced],
    ) -> Recorded<()> {
        let (reference, table) = self.table(&mut traced)?;
        let Some(last) = items.last() else { return Ok(()) };
        if stored == 0 && table.len() == 0 && table.hash().is_none() && !last.value.is_nil() {
            let (len, hash) = (self.load(reference, Field::Len), self.load(reference, Field::Hash));
            self.guard_value(len, Operand::int(0));
            self.assume_null(true, hash);
            self.fill_array(reference, items);
            return Ok(());
        }
        let mut args = vec![reference, Operand::int(stored.into())];
        args.extend(items.iter().map(|item| item.symbol.boxed));
        let is_stored = self.call_helper(Kind::Int, &helpers::SET_LIST, &args);
        self.guard_done(is_stored);
        Ok(())
    }
}
