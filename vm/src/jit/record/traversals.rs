//! Records the steps of `next`.
//!
//! Invariant: cursors are those of the heap, so a traversal may pass between compiled code and the
//! interpreter at any step. A step that has to skip a nil, or that starts on the hash part, calls a helper.

use moonwake_heap::{Array, Gc, Location, Table, Tag, Value, flag};
use moonwake_ir::{Kind, Opcode, Operand};

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use super::entries::VALUES_PER_ENTRY;
use super::lookups::MEGAMORPHIC;
use crate::jit::catalog::{Field, Type};
use crate::jit::helpers;

/// A key, its value, and the cursor after them.
type Step = [Symbol; 3];

impl Recorder<'_, '_> {
    /// The results of `next(table)`.
    pub(super) fn first_entry(&mut self, traced: &mut Traced) -> Recorded<Vec<Symbol>> {
        let (reference, table) = self.table(traced)?;
        let [key, value, _] = self.step_by_helper(reference, Operand::int(0));
        let now = table.next_from(0).map(|(key, ..)| key);
        let is_empty = self.is_nil(&mut Traced::new(key, now.into()));
        Ok(if is_empty { vec![Symbol::NIL] } else { vec![key, value] })
    }

    /// The results of `next(table, key)`, unless that is an error.
    pub(super) fn entry_after(
        &mut self,
        traced: &mut Traced,
        key: &Traced,
    ) -> Recorded<Option<Vec<Symbol>>> {
        let (reference, table) = self.table(traced)?;
        let Some(cursor) = table.cursor_after(key.value) else { return Ok(None) };
        let count =
            self.call_helper(Kind::Int, &helpers::NEXT_AFTER, &[reference, key.symbol.boxed]);
        let results = [0, 1].map(|n| Symbol::unknown(self.trace.call_result(Kind::Dyn, count, n)));
        self.assume(true, Opcode::IntIsTrue, &[count]);
        let now = table.next_from(cursor).map(|(key, ..)| key);
        let is_last = self.is_nil(&mut Traced::new(results[0], now.into()));
        Ok(Some(if is_last { vec![Symbol::NIL] } else { results.into() }))
    }

    /// The step at or after a cursor.
    pub(super) fn next_entry(&mut self, table: &mut Traced, mut cursor: Traced) -> Recorded<Step> {
        let ((reference, table), cursor) = (self.table(table)?, self.int(&mut cursor)?);
        let step = self.step_inline(reference, table, cursor);
        Ok(step.unwrap_or_else(|| self.step_by_helper(reference, cursor.0)))
    }

    fn step_by_helper(&mut self, table: Operand, cursor: Operand) -> Step {
        let count = self.call_helper(Kind::Int, &helpers::NEXT, &[table, cursor]);
        let mut result = |kind, n| self.trace.call_result(kind, count, n);
        let (key, value, next) = (result(Kind::Dyn, 0), result(Kind::Dyn, 1), result(Kind::Int, 2));
        [Symbol::unknown(key), Symbol::unknown(value), self.boxed(Tag::Int, next)]
    }

    fn step_inline(
        &mut self,
        reference: Operand,
        table: Gc<Table>,
        (cursor, now): (Operand, i64),
    ) -> Option<Step> {
        let (run, concrete) = (self.run(reference, table), table.run());
        let skipped = self.place(run, Operand::int(0));
        let offset = self.compute(Opcode::IntSub, &[cursor, skipped]);
        if self.assume(
            concrete.places().contains(&(now as usize)),
            Opcode::UintLt,
            &[offset, run.count],
        ) {
            let key_now = concrete.keys().start + (now - concrete.places().start as i64);
            let mut item = self.load_item(run, offset, key_now);
            (!self.is_nil(&mut item)).then_some(())?;
            let key = self.compute(Opcode::IntAdd, &[offset, run.first]);
            let next = self.compute(Opcode::IntAdd, &[cursor, Operand::int(1)]);
            return Some([self.boxed(Tag::Int, key), item.symbol, self.boxed(Tag::Int, next)]);
        }
        let [slots, entries] = [Table::SLOT_CURSOR, Table::HASH_CURSOR].map(|start| start as i64);
        if self.assume(now >= entries, Opcode::IntGe, &[cursor, Operand::int(entries)]) {
            return self.hashed_entry(reference, table, (cursor, now));
        }
        if self.favours_speed() && self.version() < MEGAMORPHIC {
            return self.slot_entry(reference, table, (cursor, now));
        }
        // Otherwise a plain list is the one case in which it pays to see the end coming. The others
        // would add paths.
        let is_plain = table.shape().key_count() == 0 && table.hash().is_none();
        if is_plain && now < slots && !table.has_flags(flag::WINDOW) && self.version() < 2 {
            self.has_flags(reference, table, flag::WINDOW);
            let [shape, hash] =
                [Field::Shape, Field::Hash].map(|field| self.load(reference, field));
            let keys = self.load(shape, Field::KeyCount);
            self.assume(true, Opcode::IntIsZero, &[keys]);
            self.assume_null(true, hash);
            return Some(self.end());
        }
        None
    }

    /// The step at a cursor that is past the run and before the hash part. It serves any shared shape.
    fn slot_entry(
        &mut self,
        reference: Operand,
        table: Gc<Table>,
        (cursor, now): (Operand, i64),
    ) -> Option<Step> {
        (!self.has_flags(reference, table, flag::WINDOW)).then_some(())?;
        let (start, concrete) = (Table::SLOT_CURSOR as i64, table.shape());
        let slot = self.compute(Opcode::IntSub, &[cursor, Operand::int(start)]);
        let slot = self.compute(Opcode::IntMax, &[slot, Operand::int(0)]);
        let (slot_now, shape) = ((now - start).max(0) as usize, self.load(reference, Field::Shape));
        let count = self.load(shape, Field::KeyCount);
        if !self.assume(slot_now < concrete.key_count(), Opcode::IntLt, &[slot, count]) {
            let hash = self.load(reference, Field::Hash);
            return self.assume_null(table.hash().is_none(), hash).then(|| self.end());
        }
        let (key, value) = self.slot_contents((reference, table), shape, (slot, slot_now))?;
        let next = self.compute(Opcode::IntAdd, &[slot, Operand::int(start + 1)]);
        Some([key, value, self.boxed(Tag::Int, next)])
    }

    /// The key and the value of a slot that the table has, if the key is a resident and the value not nil.
    fn slot_contents(
        &mut self,
        (reference, table): (Operand, Gc<Table>),
        shape: Operand,
        (slot, now): (Operand, usize),
    ) -> Option<(Symbol, Symbol)> {
        let (concrete, inline) = (table.shape(), self.load(shape, Field::InlineSlots));
        let location = concrete.location(now);
        let (index, numbers, first_offset) =
            match self.assume(location.is_spilled(), Opcode::IntGe, &[slot, inline]) {
                false => (slot, 0..Location::NUMBERED_INLINE, size_of::<Table>()),
                true => {
                    let index = self.compute(Opcode::IntSub, &[slot, inline]);
                    (index, Location::NUMBERED_INLINE..Location::NUMBERED, Array::ITEMS_OFFSET)
                }
            };
        let most = Operand::int(numbers.len() as i64);
        self.assume(location.number().is_some(), Opcode::UintLt, &[index, most]).then_some(())?;
        let number = self.compute(Opcode::IntAdd, &[index, Operand::int(numbers.start as i64)]);
        let key = self.get_item(shape, Type::Residents, number);
        (!self.assume_null(concrete.is_own, key)).then_some(())?;
        let holder = self.slot_holder(reference, location);
        let offset =
            self.compute(Opcode::IntMul, &[index, Operand::int(size_of::<Value>() as i64)]);
        let offset = self.compute(Opcode::IntAdd, &[offset, Operand::int(first_offset as i64)]);
        let value =
            Symbol::unknown(self.call_helper(Kind::Dyn, &helpers::SLOT_AT, &[holder, offset]));
        let is_nil = self.is_nil(&mut Traced::new(value, table.get_short(concrete.key(now)?)));
        (!is_nil).then(|| (self.boxed(Tag::Str, key), value))
    }

    fn end(&mut self) -> Step {
        [Symbol::NIL, Symbol::NIL, self.constant(0).symbol]
    }

    fn hashed_entry(
        &mut self,
        reference: Operand,
        table: Gc<Table>,
        (cursor, now): (Operand, i64),
    ) -> Option<Step> {
        let start = Table::HASH_CURSOR as i64;
        let hash = self.load(reference, Field::Hash);
        self.assume_null(table.hash().is_none(), hash);
        let part = table.hash()?;
        let entry = part.entries().get((now - start) as usize);
        let link = self.compute(Opcode::IntSub, &[cursor, Operand::int(start - 1)]);
        let count = self.load(hash, Field::EntryCount);
        self.assume(entry.is_some(), Opcode::IntLe, &[link, count]);
        let Some(entry) = entry else { return Some(self.end()) };
        let index = self.compute(Opcode::IntMul, &[link, Operand::int(VALUES_PER_ENTRY)]);
        let [key, value] = [Type::Keys, Type::HashedValues]
            .map(|ty| Symbol::unknown(self.get_item(hash, ty, index)));
        let is_nil = self.is_nil(&mut Traced::new(value, entry.value.get()));
        let next = self.compute(Opcode::IntAdd, &[cursor, Operand::int(1)]);
        (!is_nil).then(|| [key, value, self.boxed(Tag::Int, next)])
    }
}
