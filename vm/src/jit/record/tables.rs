//! Records reads and writes of tables, and lookups of metamethods.
//!
//! A table with a shared shape is handled by a guard on the shape and a load or store of the slot.
//! One with its own shape is handled by a guard on the table itself, and then what it holds is a
//! constant until a write says otherwise.

use moonwake_ir::{Kind, Opcode, Operand};

use super::emit::{Recorder, Symbol, Traced};
use super::{Recorded, Sequel, Untraceable};
use crate::exec::lookup_name;
use crate::heap::{Class, Gc};
use crate::jit::catalog::{Field, Type};
use crate::jit::helpers;
use crate::object::{Array, Event, Location, Meta, Shape, Str, Table, Want};
use crate::value::{Tag, Value};
use crate::vm::metatable_index;

/// After this many versions an instruction stops specializing for shapes and identities.
pub const MEGAMORPHIC: u8 = 5;
/// How many `__index` or `__newindex` tables are followed.
const LONGEST_CHAIN: usize = 12;
/// An array up to this capacity grows inside the trace, and so can stay virtual.
const GROWS_INLINE: usize = 4;

fn name_of(key: &Traced) -> Option<Gc<Str>> {
    key.value.as_str().filter(|name| name.is_short() && key.is_constant())
}

/// Reading.
impl Recorder<'_> {
    fn table(&mut self, table: &mut Traced) -> Recorded<(Operand, Gc<Table>)> {
        Ok((self.expect(table, Tag::Table)?, table.value.as_table().ok_or(Untraceable)?))
    }

    /// Specializes for the table's shape, or for the table if that is its own.
    pub(super) fn shape(&mut self, traced: &mut Traced) -> Recorded<(Operand, Gc<Table>)> {
        let (reference, table) = self.table(traced)?;
        if table.shape().is_own {
            self.promote(traced);
        } else if !traced.has_known_shape {
            let (shape, expected) =
                (self.load(reference, Field::Shape), self.reference(table.shape()));
            self.guard_value(shape, expected);
        }
        traced.has_known_shape = true;
        self.table(traced)
    }

    fn slot_holder(&mut self, table: Operand, location: Location) -> Operand {
        if location.is_spilled() { self.load(table, Field::Spill) } else { table }
    }

    fn load_slot(&mut self, table: Operand, key: Gc<Str>, location: Location) -> Operand {
        // The descriptor names the key, which must not be freed and its address reused.
        self.reference(key);
        let holder = self.slot_holder(table, location);
        self.load(holder, Field::Slot(key, location))
    }

    fn store_slot(&mut self, table: Operand, key: Gc<Str>, location: Location, value: Operand) {
        self.reference(key);
        let holder = self.slot_holder(table, location);
        self.store(holder, Field::Slot(key, location), value);
    }

    /// Assumes that a key or the metatable of a table with its own shape stays, if that is likely.
    fn assume_stable(&mut self, table: Gc<Table>, key: Option<Gc<Str>>) -> bool {
        let is_stable = table.shape().is_own && table.shape().is_stable(key);
        if is_stable && self.session.followed.is_none() {
            key.inspect(|&key| _ = self.reference(key));
            table.shape().watch(key, self.unit.id);
        }
        is_stable
    }

    fn raw_get_name(&mut self, traced: &mut Traced, key: Gc<Str>) -> Recorded<Traced> {
        let (reference, table) = self.shape(traced)?;
        let (shape, value) = (table.shape(), table.get_short(key));
        if self.assume_stable(table, Some(key)) {
            return Ok(self.constant(value));
        }
        let loaded = match shape.find(key) {
            Some(location) => self.load_slot(reference, key, location),
            None if shape.has_hashed_names() || shape.is_own => {
                let key = self.reference(key);
                self.call_helper(Kind::Dyn, &helpers::GET_NAME, &[reference, key])
            }
            None => return Ok(Traced::NIL),
        };
        Ok(Traced::new(Symbol::unknown(loaded), value))
    }

    fn array_of(&mut self, reference: Operand, table: Gc<Table>) -> (Operand, Class) {
        let (array, class) = (self.load(reference, Field::Array), table.array().class());
        let descr = self.unit.catalog.ty(Type::Array(class));
        self.guard(Opcode::GuardClass, &[array], descr);
        (array, class)
    }

    /// The item at a zero-based index that is within the array part, and is `now` at the moment.
    pub(super) fn load_item(
        &mut self,
        reference: Operand,
        table: Gc<Table>,
        index: Operand,
        now: usize,
    ) -> Traced {
        let (array, class) = self.array_of(reference, table);
        let mut load =
            |kind| self.on_type(kind, Opcode::GetItem, &[array, index], Type::Array(class));
        let (tag, item) = match class {
            Class::Ints => (Some(Tag::Int), load(Kind::Int)),
            Class::Floats => (Some(Tag::Float), load(Kind::Float)),
            _ => (None, load(Kind::Dyn)),
        };
        let symbol = tag.map_or(Symbol::unknown(item), |tag| self.boxed(tag, item));
        Traced::new(symbol, table.item(now).into())
    }

    /// The zero-based index that a key stands for, if it is an integer in all but its tag.
    fn index_of(&mut self, key: &mut Traced) -> Option<(Operand, usize)> {
        let is_whole =
            key.value.as_number().and(key.value.coerce_to_int()).is_some_and(|int| int != i64::MAX);
        let (int, now) = is_whole.then(|| self.int(key).ok())??;
        Some((self.compute(Opcode::IntSub, &[int, Operand::int(1)]), now.wrapping_sub(1) as usize))
    }

    pub(super) fn raw_get(&mut self, traced: &mut Traced, key: &mut Traced) -> Recorded<Traced> {
        if let Some(name) = name_of(key).filter(|_| self.version() < MEGAMORPHIC) {
            return self.raw_get_name(traced, name);
        }
        let (reference, table) = self.table(traced)?;
        if let Some((index, now)) = self.index_of(key) {
            let len = self.load(reference, Field::Len);
            if self.assume(now < table.len(), Opcode::UintLt, &[index, len]) {
                return Ok(self.load_item(reference, table, index, now));
            }
            let hash = self.load(reference, Field::Hash);
            if self.assume_null(table.hash().is_none(), hash) {
                return Ok(Traced::NIL);
            }
        }
        let (helper, operand) = match self.tag(key) {
            Tag::Str => (&helpers::GET, self.payload(key)),
            Tag::Int => (&helpers::GET_INDEX, self.payload(key)),
            _ => (&helpers::GET_UNNAMED, key.symbol.boxed),
        };
        let value = self.call_helper(Kind::Dyn, helper, &[reference, operand]);
        Ok(Traced::new(Symbol::unknown(value), table.raw_get(key.value)))
    }

    pub(super) fn metatable(&mut self, value: &mut Traced) -> Recorded<Option<Traced>> {
        let metatable = self.vm.metatable(value.value);
        let reference = self.payload(value);
        let is_known = match value.value.as_table() {
            None if value.tag() == Tag::Userdata => false,
            None => {
                let assumed =
                    1 << metatable_index(value.tag()) & !self.vm.jit.volatile_type_metatables;
                self.unit.assumed_type_metatables |= assumed;
                assumed != 0
            }
            Some(table) if table.shape().is_own => {
                value.is_constant() && self.assume_stable(table, None)
            }
            Some(table) => value.has_known_shape && table.shape().meta != Meta::Varying,
        };
        if is_known {
            metatable
                .filter(|_| value.tag() != Tag::Table)
                .inspect(|table| table.make_own(&mut self.vm.heap));
            return Ok(metatable.map(|metatable| self.constant(metatable)));
        }
        let loaded = match value.tag() {
            Tag::Table => self.load(reference, Field::Metatable),
            Tag::Userdata => self.load(reference, Field::UserdataMetatable),
            tag => self.load(self.vm.address(), Field::TypeMetatable(metatable_index(tag))),
        };
        let is_present =
            value.has_known_shape && value.value.as_table().is_some_and(|t| !t.shape().is_own);
        if !is_present && self.assume_null(metatable.is_none(), loaded) {
            return Ok(None);
        }
        Ok(Some(Traced::new(self.boxed(Tag::Table, loaded), metatable.into())))
    }

    /// A field of a metatable, unless it is nil.
    pub(super) fn metafield(
        &mut self,
        metatable: &mut Traced,
        event: Event,
    ) -> Recorded<Option<Traced>> {
        let mut name = self.constant(self.vm.events[event as usize]);
        let mut handler = self.raw_get(metatable, &mut name)?;
        Ok((!self.loaded_is_nil(&mut handler)).then_some(handler))
    }

    pub(super) fn metamethod(
        &mut self,
        value: &mut Traced,
        event: Event,
    ) -> Recorded<Option<Traced>> {
        match self.metatable(value)? {
            Some(mut metatable) => self.metafield(&mut metatable, event),
            None => Ok(None),
        }
    }

    /// Whether the trace can know without a guard that `table` has no metamethod for `event`.
    fn surely_lacks(&mut self, table: &mut Traced, event: Event) -> Recorded<bool> {
        let shape = table.value.as_table().ok_or(Untraceable)?.shape();
        let is_free = table.has_known_shape && (shape.is_own || shape.meta != Meta::Varying);
        let lacks = is_free && self.vm.metamethod(table.value, event).is_nil();
        Ok(lacks && self.metamethod(table, event)?.is_none())
    }

    /// Tables that functions are looked up in are modules and classes, which rarely change.
    fn adopt_if_class(&mut self, object: &Traced, key: &Traced, is_inherited: bool) {
        if let (Some(table), Some(name)) = (object.value.as_table(), name_of(key))
            && (is_inherited || object.is_constant())
            && self.version() < 2
            && lookup_name(table, name).is_some_and(Value::is_function)
            && (is_inherited || !table.get_short(name).is_nil())
        {
            table.make_own(&mut self.vm.heap);
        }
    }

    /// `to = object[key]`. A method's lookup also copies the slot `receiver` to the one after `to`.
    pub(super) fn index(
        &mut self,
        mut object: Traced,
        mut key: Traced,
        to: u32,
        receiver: Option<u32>,
    ) -> Recorded<Sequel> {
        let copy = |this: &Self| receiver.and_then(|slot| Some((to + 1, this.session.get(slot)?)));
        let mut found = self.look_up_anywhere(&mut object, &key);
        for depth in 0..LONGEST_CHAIN {
            if found.is_none() && object.tag() == Tag::Table {
                self.adopt_if_class(&object, &key, depth > 0);
                let mut value = self.raw_get(&mut object, &mut key)?;
                if self.is_final(&mut object, &mut value)? {
                    found = Some(value.symbol);
                }
            }
            if found.is_none() {
                match self.metamethod(&mut object, Event::Index)? {
                    None => {
                        found = Some(
                            (object.tag() == Tag::Table)
                                .then_some(Symbol::NIL)
                                .ok_or(Untraceable)?,
                        )
                    }
                    Some(handler) if handler.value.is_function() => {
                        return self.call_metamethod(
                            &[handler, object, key],
                            to,
                            Want::ONE,
                            copy(self),
                        );
                    }
                    Some(next) => object = next,
                }
            }
            if let Some(value) = found {
                copy(self).inspect(|&(slot, symbol)| self.session.set(slot, symbol));
                return self.produce(to, value);
            }
        }
        Err(Untraceable)
    }

    /// Whether a value that was read from `table` is the result, without a look at `__index`.
    fn is_final(&mut self, table: &mut Traced, value: &mut Traced) -> Recorded<bool> {
        if let Some(tag) = value.symbol.tag {
            return Ok(tag != Tag::Nil);
        }
        let is_plain = self.vm.metatable(table.value).is_none();
        let is_flag = value.tag() <= Tag::True || self.version() >= 2;
        if self.surely_lacks(table, Event::Index)?
            || is_plain && is_flag && self.metatable(table)?.is_none()
        {
            return Ok(true);
        }
        Ok(!self.loaded_is_nil(value))
    }

    /// The lookup of a name at a site that has seen too many shapes.
    fn look_up_anywhere(&mut self, object: &mut Traced, key: &Traced) -> Option<Symbol> {
        let (table, name) = (object.value.as_table()?, name_of(key)?);
        let value =
            lookup_name(table, name).filter(|_| !object.is_constant() && self.is_megamorphic())?;
        let args = [self.payload(object), self.reference(name)];
        let found = Traced::new(
            Symbol::unknown(self.call_helper(Kind::Dyn, &helpers::LOOK_UP, &args)),
            value,
        );
        self.rule_out(&found, Tag::Absent);
        Some(found.symbol)
    }
}

/// Writing.
impl Recorder<'_> {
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
        is_spelled: bool,
    ) -> Recorded<Sequel> {
        for _ in 0..LONGEST_CHAIN {
            let has_handler = !self.vm.metamethod(object.value, Event::NewIndex).is_nil();
            if let Some(table) = object.value.as_table() {
                if !has_handler || !table.raw_get(key.value).is_nil() {
                    let is_inline =
                        self.try_store(&mut object, &mut key, &mut value, is_spelled)?;
                    if !is_inline {
                        self.store_by_helper(&mut object, &mut key, value, is_spelled)?;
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
        is_spelled: bool,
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
            [self.payload(table), operand, value.symbol.boxed, Operand::int(is_spelled.into())];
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
        is_spelled: bool,
    ) -> Recorded<bool> {
        if let Some(name) = name_of(key) {
            return Ok(
                !self.is_megamorphic() && self.try_store_name(table, name, value, is_spelled)?
            );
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
        is_spelled: bool,
    ) -> Recorded<bool> {
        let (reference, table) = self.shape(traced)?;
        let shape = table.shape();
        if let Some(location) = shape.find(key) {
            if shape.is_own {
                shape.make_volatile(&mut self.vm.heap, key);
            }
            let old = table.load(location);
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
        let can_extend =
            is_spelled && !shape.is_own && !shape.has_hashed_names() && shape.has_room_for_key();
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
        if class != Class::Values {
            return self.payload(value);
        }
        self.rule_out(value, Tag::Nil);
        value.symbol.boxed
    }

    fn store_item(&mut self, array: Operand, class: Class, index: Operand, item: Operand) {
        let descr = self.unit.catalog.ty(Type::Array(class));
        self.effect(Opcode::SetItem, &[array, index, item], descr);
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
        if !self.assume(now < table.len(), Opcode::UintLt, &[index, len]) {
            let is_append = self.assume(now == table.len(), Opcode::IntEq, &[index, len]);
            return Ok(is_append && self.try_append(traced, len, value)?);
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
        if class != Class::Values && class != Array::class_for(self.tag(value)) {
            return Ok(false);
        }
        let item = if class == Class::Values { value.symbol.boxed } else { self.payload(value) };
        self.store_item(array, class, index, item);
        Ok(true)
    }

    fn is_nil_unless_typed(&mut self, class: Class, value: &mut Traced) -> bool {
        if class == Class::Values { self.is_nil(value) } else { self.tag(value) == Tag::Nil }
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
            let room = self.on_type(Kind::Int, Opcode::ArrayLen, &[array], Type::Array(class));
            has_room = self.assume(table.len() < capacity, Opcode::IntLt, &[len, room]);
            let grows_inline = |this: &mut Self| {
                this.assume(
                    capacity == GROWS_INLINE,
                    Opcode::IntEq,
                    &[room, Operand::int(GROWS_INLINE as i64)],
                )
            };
            if class != Class::Values && class != Array::class_for(self.tag(value))
                || !has_room && !grows_inline(self)
            {
                return Ok(false);
            }
        }
        let item = self.item_for(class, value);
        if !has_room {
            let (old, zero, count) = (array, Operand::int(0), Operand::int(capacity as i64));
            array = self.new_array(class, Array::grown(capacity));
            if capacity > 0 {
                let descr = self.unit.catalog.ty(Type::Array(class));
                self.effect(Opcode::CopyItems, &[old, array, zero, zero, count], descr);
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
        self.on_type(
            Kind::Ref,
            Opcode::NewArray,
            &[Operand::int(capacity as i64)],
            Type::Array(class),
        )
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
