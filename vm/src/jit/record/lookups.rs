//! Records reads of tables, and lookups of metamethods.
//!
//! A table with a shared shape is handled by a guard on the shape and a load of the slot.
//! One with its own shape is handled by a guard on the table itself, and then what it holds is a
//! constant until a write says otherwise.

use moonwake_heap::{Event, Gc, Location, Meta, Shape, Str, Table, Tag, Value, Want, Watcher};
use moonwake_ir::{Kind, Opcode, Operand};

use super::emit::{Recorder, Symbol, Traced};
use super::{Recorded, Sequel, Untraceable};
use crate::jit::catalog::Field;
use crate::jit::helpers::{self, Helper};
use crate::vm::metatable_index;

/// After this many versions an instruction stops specializing for shapes and identities.
pub const MEGAMORPHIC: u8 = 5;
/// How many `__index` or `__newindex` tables are followed.
pub const LONGEST_CHAIN: usize = 12;
/// How many of those the first versions of an instruction follow for a computed key.
const COMPUTED_CHAIN: [usize; 3] = [6, 2, 2];
/// A computed name is compared with each key of a table that has at most this many.
const FEW_NAMES: usize = 4;

pub fn name_of(key: &Traced) -> Option<Gc<Str>> {
    key.value.as_str().filter(|name| name.is_short() && key.is_constant())
}

impl Recorder<'_, '_> {
    pub(super) fn table(&mut self, table: &mut Traced) -> Recorded<(Operand, Gc<Table>)> {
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

    /// At a site that has seen several shapes, specializes only for where `key` is, which has a
    /// value there now. Gives the table and that location.
    pub(super) fn resident(
        &mut self,
        traced: &mut Traced,
        key: Gc<Str>,
    ) -> Option<(Operand, Location)> {
        let table = traced.value.as_table().filter(|table| !table.shape().is_own)?;
        let location = table.shape().find(key).filter(|_| !table.get_short(key).is_nil())?;
        let number = location.number().filter(|_| !traced.has_known_shape)?;
        if !self.trace.is_conditional() {
            let versions = if self.is_megamorphic() { 0..2 } else { 1..MEGAMORPHIC };
            versions.contains(&self.version()).then_some(())?;
        }
        let reference = self.payload(traced);
        let shape = self.load(reference, Field::Shape);
        let (actual, expected) = (self.load(shape, Field::Resident(number)), self.reference(key));
        self.guard_value(actual, expected);
        Some((reference, location))
    }

    /// Finds a computed name in a table with few keys, without a call or a branch, whatever its shape.
    /// Gives the offset of its slot. The instruction's next version takes all other names and tables.
    pub(super) fn offset_among_few(
        &mut self,
        traced: &mut Traced,
        key: &mut Traced,
    ) -> Option<Operand> {
        let (table, name) = (traced.value.as_table()?, key.value.as_str()?);
        let (now, count) = (table.shape(), table.shape().key_count());
        let is_few = (1..=FEW_NAMES.min(now.inline_slots())).contains(&count) && !now.is_own;
        let is_guess = self.version() == 0 && !key.is_constant() && name.is_short();
        (is_few && is_guess && now.find(name).is_some()).then_some(())?;
        self.tag(key);
        let reference = self.payload(traced);
        let mut key = self.key_for_lookup(reference, key);
        let (name, shape) = (self.payload(&mut key), self.load(reference, Field::Shape));
        let mut offset = Operand::int(0);
        for slot in 0..count {
            let resident = self.load(shape, Field::Resident(slot));
            let factors = [
                self.compute(Opcode::PtrEq, &[resident, name]),
                Operand::int(now.location(slot).offset() as i64),
            ];
            let term = self.compute(Opcode::IntMul, &factors);
            offset = self.compute(Opcode::IntOr, &[offset, term]);
        }
        self.assume(true, Opcode::IntIsTrue, &[offset]);
        Some(offset)
    }

    pub(super) fn slot_holder(&mut self, table: Operand, location: Location) -> Operand {
        if location.is_spilled() { self.load(table, Field::Spill) } else { table }
    }

    pub(super) fn load_slot(
        &mut self,
        table: Operand,
        key: Gc<Str>,
        location: Location,
    ) -> Operand {
        // The descriptor names the key, which must not be freed and its address reused.
        self.reference(key);
        let holder = self.slot_holder(table, location);
        self.load(holder, Field::Slot(key, location))
    }

    /// Assumes that a key or the metatable of a table with its own shape stays, if that is likely.
    pub(super) fn assume_stable(&mut self, table: Gc<Table>, key: Option<Gc<Str>>) -> bool {
        let is_stable = table.shape().is_own && table.shape().is_stable(key);
        if is_stable {
            self.watch(table.shape(), key);
        }
        is_stable
    }

    /// Has the unit discarded when what `shape` says of a key or the metatable changes.
    pub(super) fn watch(&mut self, shape: Gc<Shape>, key: Option<Gc<Str>>) {
        if self.trace.is_new() {
            key.inspect(|&key| _ = self.reference(key));
            shape.watch(key, Watcher(self.trace.unit().id().0));
        }
    }

    fn raw_get_name(&mut self, traced: &mut Traced, key: Gc<Str>) -> Recorded<Traced> {
        let (reference, table) = self.shape(traced)?;
        let (shape, value) = (table.shape(), table.get_short(key));
        if self.assume_stable(table, Some(key)) {
            return Ok(self.constant(value));
        }
        let loaded = match shape.find(key) {
            Some(location) => return Ok(self.load_field(reference, table, key, location)),
            None if shape.has_hashed_names() => {
                let mut key = self.constant(key);
                return self.get_hashed(traced, &mut key);
            }
            None if shape.is_own => {
                let key = self.reference(key);
                self.call_helper(Kind::Dyn, &helpers::GET_NAME, &[reference, key])
            }
            None => return Ok(Traced::NIL),
        };
        Ok(Traced::new(Symbol::unknown(loaded), value))
    }

    pub(super) fn raw_get(&mut self, traced: &mut Traced, key: &mut Traced) -> Recorded<Traced> {
        if let Some(entry) = self.frozen_entry(traced, key) {
            return Ok(entry);
        } else if let Some(name) = name_of(key).filter(|_| self.version() < MEGAMORPHIC) {
            return self.raw_get_name(traced, name);
        }
        let (reference, table) = self.table(traced)?;
        if let Some(mut key) = self.as_integer(key) {
            return self.get_int(traced, &mut key);
        } else if let Some(offset) = self.offset_among_few(traced, key) {
            let value = self.call_helper(Kind::Dyn, &helpers::SLOT_AT, &[reference, offset]);
            return Ok(Traced::new(Symbol::unknown(value), table.raw_get(key.value)));
        } else if self.is_hashed(traced, key)? {
            return self.get_hashed(traced, key);
        }
        let (helper, operand) = match self.tag(key) {
            Tag::Str => {
                let mut key = self.key_for_lookup(reference, key);
                (&helpers::GET, self.payload(&mut key))
            }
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
                let index = metatable_index(value.tag());
                let is_stable = self.vm.assumptions.assume_type_metatable(index);
                if is_stable {
                    self.trace.assume(crate::jit::type_metatable_stays(index));
                }
                is_stable
            }
            Some(table) if table.shape().is_own => {
                value.is_constant() && self.assume_stable(table, None)
            }
            Some(table) => {
                value.has_known_shape && matches!(table.shape().meta, Meta::None | Meta::Fixed(_))
            }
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
        let forwarder = metatable.value.as_table().filter(|table| table.shape().is_forwarder);
        let class = forwarder.and_then(|table| table.index_handler().as_table());
        if let Some(class) = class.filter(|_| metatable.is_constant())
            && self.assume_stable(class, None)
        {
            return Ok((event == Event::Index).then(|| self.constant(class)));
        }
        let mut name = self.constant(self.vm.heap.event_name(event));
        let mut handler = self.raw_get(metatable, &mut name)?;
        Ok((!self.loaded_is_nil(&mut handler)).then_some(handler))
    }

    pub(super) fn metamethod(
        &mut self,
        value: &mut Traced,
        event: Event,
    ) -> Recorded<Option<Traced>> {
        let shape = value.value.as_table().filter(|_| value.has_known_shape).map(Gc::shape);
        if let Some(class) = shape.and_then(|shape| shape.forwarded_class())
            && self.assume_stable(class, None)
        {
            return Ok((event == Event::Index).then(|| self.constant(class)));
        }
        match self.metatable(value)? {
            Some(mut metatable) => self.metafield(&mut metatable, event),
            None => Ok(None),
        }
    }

    /// Whether the trace can know without a guard that `table` has no metamethod for `event`.
    pub(super) fn surely_lacks(&mut self, table: &mut Traced, event: Event) -> Recorded<bool> {
        let shape = table.value.as_table().ok_or(Untraceable)?.shape();
        let is_free = table.has_known_shape && (shape.is_own || shape.tells_metamethods());
        let lacks = is_free && self.vm.metamethod(table.value, event).is_nil();
        Ok(lacks && self.metamethod(table, event)?.is_none())
    }

    /// Tables that functions are looked up in are modules and classes, which rarely change.
    fn adopt_if_class(&mut self, object: &Traced, key: &Traced, is_inherited: bool) {
        if let (Some(table), Some(name)) = (object.value.as_table(), name_of(key))
            && (is_inherited || object.is_constant())
            && self.version() < 2
            && table.look_up(name).is_some_and(Value::is_function)
            && (is_inherited || !table.get_short(name).is_nil())
        {
            table.adopt(&mut self.vm.heap);
        }
    }

    /// A function that is looked up by a computed name is about to be called, and so specialized
    /// for. A guard on the name does that, and spares the lookup.
    fn promote_if_dispatching(&mut self, object: &Traced, key: &mut Traced) {
        if let (Some(table), Some(name)) = (object.value.as_table(), key.value.as_str())
            && !key.is_constant()
            && name.is_short()
            && table.look_up(name).is_some_and(Value::is_function)
            && !self.is_megamorphic()
        {
            self.promote(key);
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
        let copy = |this: &Self| receiver.and_then(|slot| Some((to + 1, this.shadow.get(slot)?)));
        self.promote_if_dispatching(&object, &mut key);
        // The shape that finds a method also tells which function is about to be called.
        let mut found =
            (receiver.is_none().then(|| self.index_with_fallback(&mut object, &mut key)))
                .flatten()
                .or_else(|| self.load_resident(&mut object, &key))
                .or_else(|| self.look_up_anywhere(&mut object, &key, receiver.is_some()));
        for depth in 0..LONGEST_CHAIN {
            found = found.or_else(|| self.follow_chain(&mut object, &key, depth));
            if found.is_none() && object.tag() == Tag::Table {
                self.adopt_if_class(&object, &key, depth > 0);
                let mut value = self.raw_get(&mut object, &mut key)?;
                if self.is_final(&mut object, &mut value)? {
                    found = Some(value.symbol);
                }
            }
            if found.is_none() {
                match self.metamethod(&mut object, Event::Index)? {
                    None if object.tag() == Tag::Table => found = Some(Symbol::NIL),
                    None if depth == 0 => return self.fail(&[object]),
                    None => return Err(Untraceable),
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
                copy(self).inspect(|&(slot, symbol)| self.shadow.set(slot, symbol));
                return self.produce(to, value);
            }
        }
        Err(Untraceable)
    }

    /// Whether a value that was read from `table` is the result, without a look at `__index`.
    pub(super) fn is_final(&mut self, table: &mut Traced, value: &mut Traced) -> Recorded<bool> {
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

    pub(super) fn load_resident(&mut self, object: &mut Traced, key: &Traced) -> Option<Symbol> {
        let name = name_of(key).filter(|_| !object.is_constant())?;
        let (table, location) = self.resident(object, name)?;
        let loaded = Symbol::unknown(self.load_slot(table, name, location));
        let found = Traced::new(loaded, object.value.as_table()?.get_short(name));
        self.rule_out(&found, Tag::Nil);
        Some(loaded)
    }

    /// The rest of a lookup that has come `depth` tables along a chain and must go further, unless
    /// that is worth specializing. Each table adds guards, and each guard may get its own version of
    /// the whole lookup. Computed keys in nested scopes would fill a unit that way.
    fn follow_chain(&mut self, object: &mut Traced, key: &Traced, depth: usize) -> Option<Symbol> {
        let is_varied = match name_of(key) {
            Some(_) => depth + 1 == LONGEST_CHAIN,
            None => depth >= COMPUTED_CHAIN.get(usize::from(self.version())).map_or(0, |&it| it),
        };
        let table = object.value.as_table().filter(|_| is_varied)?;
        table.metatable()?.index_handler().as_table()?;
        let value = table.look_up_key(key.value).filter(|_| table.raw_get(key.value).is_nil())?;
        let args = [self.payload(object), key.symbol.boxed];
        Some(self.look_up_by(&helpers::LOOK_UP_KEY, &args, value))
    }

    /// The lookup of a name at a site that has seen too many shapes.
    fn look_up_anywhere(
        &mut self,
        object: &mut Traced,
        key: &Traced,
        is_method: bool,
    ) -> Option<Symbol> {
        let (table, name) = (object.value.as_table()?, name_of(key)?);
        let value =
            table.look_up(name).filter(|_| !object.is_constant() && self.is_megamorphic())?;
        let args = [self.payload(object), self.reference(name)];
        let inherited = is_method.then(|| helpers::look_up_inherited(self.vm));
        Some(self.look_up_by(inherited.as_ref().unwrap_or(&helpers::LOOK_UP), &args, value))
    }

    /// Calls a helper that gives `value` now, and that declines if it meets a function.
    pub(super) fn look_up_by(&mut self, helper: &Helper, args: &[Operand], value: Value) -> Symbol {
        let found = Traced::new(Symbol::unknown(self.call_helper(Kind::Dyn, helper, args)), value);
        self.rule_out(&found, Tag::Absent);
        found.symbol
    }
}
