//! Records the accesses to tables that would need many bridges, so that they need none.
//!
//! Most bridges of a large program are for one more shape, a key that is missing, or a table that
//! grows. Its warm units attempt the usual case of such an access, and fall back on a helper.
//!
//! Invariant: an attempt and its fallback work on copies of the operands, and teach the shadow
//! nothing. So nothing that their guards show is relied on after them.

use moonwake_heap::{Event, Gc, Naming, Table, Tag, flag};
use moonwake_tracer::{Attempt, Tier};

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use super::lookups::name_of;
use crate::exec::code_of;
use crate::jit::helpers;

/// A program with fewer units can afford their bridges, and those make faster code.
const MANY_UNITS: u64 = 24;

/// Whether the table is a list with an array, so that most appends to it will find room.
fn has_begun_list(table: Gc<Table>) -> bool {
    !table.has_flags(flag::NO_APPEND) && table.run().items().capacity() > 0
}

impl Recorder<'_, '_> {
    fn spares_bridges(&self) -> bool {
        let (unit, is_stressed) = (self.trace.unit(), self.vm.jit.options().stress_tiers);
        let is_crowded = if is_stressed { unit.id().0 % 3 > 0 } else { unit.id().0 >= MANY_UNITS };
        is_crowded && unit.tier() == Tier::Warm && !self.trace.has_context()
    }

    /// Whether the interpreter has seen several shapes here, or a key that was no item.
    fn is_varied(&self) -> bool {
        code_of(&self.frame().proto)[self.frame().pc as usize].is_varied()
    }

    /// Writes `usual` as an attempt if that is wanted, and tells whether a fallback must follow.
    fn attempt(
        &mut self,
        is_wanted: bool,
        usual: impl FnOnce(&mut Self) -> Option<Symbol>,
    ) -> bool {
        let attempt = self.trace.begin_attempt(is_wanted);
        if attempt == Some(Attempt::Wanted) {
            let value = usual(self);
            self.trace.end_attempt(value.map(|symbol| symbol.boxed));
        }
        attempt.is_some()
    }

    /// `object[key]`, if that would need many bridges and calls no function now.
    pub(super) fn index_with_fallback(
        &mut self,
        object: &mut Traced,
        key: &mut Traced,
    ) -> Option<Symbol> {
        let table = object.value.as_table().filter(|_| self.spares_bridges())?;
        let value = table.look_up_key(key.value)?;
        let reference = self.payload(object);
        let is_wanted = match self.tag(key) {
            Tag::Int => self.is_varied() || self.version() > 0,
            _ => !object.is_constant() && (name_of(key).is_none() || self.is_varied()),
        };
        self.attempt(is_wanted, |this| this.usual_value(*object, *key)).then_some(())?;
        let found = match name_of(key).map(|name| self.reference(name)) {
            Some(name) => self.look_up_by(&helpers::LOOK_UP, &[reference, name], value),
            None => self.look_up_by(&helpers::LOOK_UP_KEY, &[reference, key.symbol.boxed], value),
        };
        Some(Symbol::unknown(self.trace.end_fallback(found.boxed)))
    }

    /// `object[key]` for values like these, unless it is inherited. No one test finds a name missing
    /// from many shapes, so that is left to the fallback.
    fn usual_value(&mut self, mut object: Traced, mut key: Traced) -> Option<Symbol> {
        if name_of(&key).is_some() {
            return self.load_resident(&mut object, &key);
        }
        let mut found = self.raw_get(&mut object, &mut key).ok()?;
        if self.is_final(&mut object, &mut found).ok()? {
            return Some(found.symbol);
        }
        self.metamethod(&mut object, Event::Index).ok()?.is_none().then_some(Symbol::NIL)
    }

    /// Records a store that involves no `__newindex` now, if it would need many bridges. Tells
    /// whether it has.
    pub(super) fn store_with_fallback(
        &mut self,
        object: &mut Traced,
        key: &mut Traced,
        value: Traced,
        naming: Naming,
    ) -> Recorded<bool> {
        if !self.spares_bridges() {
            return Ok(false);
        }
        let (_, table) = self.table(object)?;
        let appends = key.value.as_int() == Some(table.run().keys().end)
            && !value.value.is_nil()
            && has_begun_list(table);
        let is_wanted = match self.tag(key) {
            Tag::Int => appends || self.version() > 0,
            _ => name_of(key).is_none() || !object.is_constant() && self.is_varied(),
        };
        let (mut target, mut own_key, mut item) = (*object, *key, value);
        let usual = |this: &mut Self| {
            let is_done = match appends {
                true => this.append_in_place(&mut target, &mut own_key, &mut item),
                false => this.try_store(&mut target, &mut own_key, &mut item, naming),
            };
            is_done.ok()?.then_some(Symbol::NIL)
        };
        if !self.attempt(is_wanted, usual) {
            return Ok(false);
        }
        let (mut target, mut own_key) = (*object, *key);
        self.store_by_helper(&mut target, &mut own_key, value, naming)?;
        self.trace.end_fallback(Symbol::NIL.boxed);
        Ok(true)
    }
}
