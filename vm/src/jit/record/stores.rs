//! Records writes to tables, and the making of them. `items` and `entries` have the parts about
//! runs and hash parts.
//!
//! A store that needs no new storage, or only a little, is made in the trace, so that the table can
//! stay virtual. Any other is left to a helper.

use moonwake_heap::{Event, Gc, Location, Naming, Shape, Str, Tag, Want};
use moonwake_ir::{Kind, Operand};

use super::emit::{Recorder, Symbol, Traced};
use super::lookups::{LONGEST_CHAIN, name_of};
use super::{Recorded, Sequel, Untraceable};
use crate::jit::catalog::{Field, Type};
use crate::jit::helpers;

impl Recorder<'_, '_> {
    pub(super) fn store_slot(
        &mut self,
        table: Operand,
        key: Gc<Str>,
        location: Location,
        value: Operand,
    ) {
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
        naming: Naming,
    ) -> Recorded<Sequel> {
        for depth in 0..LONGEST_CHAIN {
            let has_handler = !self.vm.metamethod(object.value, Event::NewIndex).is_nil();
            if let Some(table) = object.value.as_table() {
                if !has_handler || !table.raw_get(key.value).is_nil() {
                    let falls_back =
                        self.store_with_fallback(&mut object, &mut key, value, naming)?;
                    let is_inline =
                        !falls_back && self.try_store(&mut object, &mut key, &mut value, naming)?;
                    if !is_inline && !falls_back {
                        self.store_by_helper(&mut object, &mut key, value, naming)?;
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
            let Some(handler) = self.metamethod(&mut object, Event::NewIndex)? else {
                return if depth == 0 { self.fail(&[object]) } else { Err(Untraceable) };
            };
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
        naming: Naming,
    ) -> Recorded<()> {
        if key.value.is_nil() || key.value.as_float().is_some_and(f64::is_nan) {
            return Err(Untraceable);
        }
        if let Some((mut last, is_sure)) = self.filling_loop(key) {
            let (table, key, last) =
                (self.payload(table), self.payload(key), self.payload(&mut last));
            let args = [table, key, value.symbol.boxed, last, Operand::int(is_sure.into())];
            let stored = self.call_helper(Kind::Int, &helpers::PUSH, &args);
            self.guard_done(stored);
            return Ok(());
        }
        let (helper, operand, count) = match self.tag(key) {
            // The helper declines if the key has yet to be made, and the next version makes it.
            Tag::Str if self.version() == 0 => {
                let reference = self.payload(table);
                let mut key = self.key_for_lookup(reference, key);
                (&helpers::SET, self.payload(&mut key), 4)
            }
            Tag::Str => (&helpers::SET, self.payload(key), 4),
            Tag::Int => (&helpers::SET_INDEX, self.payload(key), 3),
            Tag::Float => (&helpers::SET_UNNAMED, key.symbol.boxed, 3),
            _ => (&helpers::SET_OBJECT, key.symbol.boxed, 3),
        };
        let args = [self.payload(table), operand, value.symbol.boxed, Operand::int(naming as i64)];
        let stored = self.call_helper(Kind::Int, helper, &args[..count]);
        self.guard_done(stored);
        Ok(())
    }

    /// If this instruction stores under the variable of a loop that counts up by one: the last key,
    /// and whether the loop is sure to get there.
    fn filling_loop(&self, key: &Traced) -> Option<(Traced, bool)> {
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        let (base, is_sure) = proto.function.filling_loop(pc)?;
        let last =
            self.register(base + 1).ok().filter(|last| [last.tag(), key.tag()] == [Tag::Int; 2])?;
        Some((last, is_sure))
    }

    /// Records a store that involves no `__newindex` now, unless it needs the runtime's help.
    pub(super) fn try_store(
        &mut self,
        table: &mut Traced,
        key: &mut Traced,
        value: &mut Traced,
        naming: Naming,
    ) -> Recorded<bool> {
        if self.may_be_frozen(table)? {
            return Ok(false);
        } else if let Some(name) = name_of(key) {
            if let Some((reference, location)) = self.resident(table, name) {
                let old = Symbol::unknown(self.load_slot(reference, name, location));
                self.rule_out(&Traced::new(old, value.value), Tag::Nil);
                if !self.is_admitted_anywhere(table, location, value)? {
                    return Ok(false);
                }
                self.store_slot(reference, name, location, value.symbol.boxed);
                return Ok(true);
            }
            return Ok(!self.is_megamorphic() && self.try_store_name(table, name, value, naming)?);
        }
        let (reference, now) = self.table(table)?;
        if let Some(mut key) = self.as_integer(key) {
            return self.try_store_int(table, &mut key, value);
        } else if !now.raw_get(key.value).is_nil()
            && let Some(offset) = self.offset_among_few(table, key)
        {
            let args = [reference, offset, value.symbol.boxed];
            let stored = self.call_helper(Kind::Int, &helpers::OVERWRITE, &args);
            self.guard_done(stored);
            return Ok(true);
        }
        Ok(self.is_hashed(table, key)? && self.try_store_hashed(table, key, value)?)
    }

    pub(super) fn lacks_newindex(&mut self, table: &mut Traced) -> Recorded<bool> {
        let lacks = self.vm.metamethod(table.value, Event::NewIndex).is_nil();
        Ok(table.is_raw_target || lacks && self.metamethod(table, Event::NewIndex)?.is_none())
    }

    fn try_store_name(
        &mut self,
        traced: &mut Traced,
        key: Gc<Str>,
        value: &mut Traced,
        naming: Naming,
    ) -> Recorded<bool> {
        let (reference, table) = self.shape(traced)?;
        let shape = table.shape();
        if shape.is_forwarder {
            return Ok(false);
        } else if let Some(location) = shape.find(key) {
            let old = table.get_short(key);
            // Constructors repeat `self.__index = self`, which must not cost the class its constants.
            if old.tag() == Tag::Table && old == value.value && self.assume_stable(table, Some(key))
            {
                self.promote(value);
                return Ok(true);
            } else if shape.is_own {
                shape.make_volatile(&mut self.vm.heap, Some(key));
            }
            if old.is_nil() {
                self.lacks_newindex(traced)?.then_some(()).ok_or(Untraceable)?;
            } else if !traced.is_raw_target && !self.surely_lacks(traced, Event::NewIndex)? {
                let old =
                    Traced::new(Symbol::unknown(self.load_slot(reference, key, location)), old);
                self.rule_out(&old, Tag::Nil);
            }
            self.admit(shape, location, value);
            self.store_slot(reference, key, location, value.symbol.boxed);
            return Ok(true);
        }
        if shape.is_dictionary {
            let mut key = self.constant(key);
            return self.try_store_hashed(traced, &mut key, value);
        } else if shape.is_own || !self.lacks_newindex(traced)? {
            return Ok(false);
        } else if self.is_nil(value) {
            return Ok(true);
        }
        let Some(next) = self.vm.heap.try_shape_with_key(shape, key, naming) else {
            return Ok(false);
        };
        let location = shape.location(shape.key_count());
        self.admit(next, location, value);
        if next.spill_capacity() > shape.spill_capacity() {
            self.grow_spill(reference, shape, next.spill_capacity());
        }
        let next = self.reference(next);
        self.store(reference, Field::Shape, next);
        self.store_slot(reference, key, location, value.symbol.boxed);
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
}
