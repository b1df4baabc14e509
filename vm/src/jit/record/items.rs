//! Records reads and writes of integer keys, which are mostly those of a table's run.
//!
//! Invariant: what is done here leaves the table as the heap would have left it. Whatever would
//! change a table's flags, or turn a list into a window, is left to a helper.

use std::cmp::Ordering;

use moonwake_heap::{ALWAYS_DENSE, Array, Class, Gc, LONGEST_STRIDE, Run, Table, Tag, flag};
use moonwake_ir::{Kind, Opcode, Operand};
use moonwake_tracer::Check;

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use crate::jit::catalog::{Field, Type};
use crate::jit::helpers;

/// An array up to this capacity grows inside the trace, and so can stay virtual.
const GROWS_INLINE: usize = 4;

/// A table's run, as the trace has it. Without a window it is taken for a list. A table that turns
/// out to be none then has a count of 0, and a flag that says so.
#[derive(Clone, Copy)]
pub struct TracedRun {
    table: Operand,
    window: Option<Operand>,
    pub first: Operand,
    pub count: Operand,
    /// Its first key is known to be at the array's first place.
    is_at_origin: bool,
    now: Run,
}

/// Runs.
impl Recorder<'_, '_> {
    /// Specializes for whether the table has any of these flags, and tells.
    pub(super) fn has_flags(&mut self, reference: Operand, table: Gc<Table>, flags: u8) -> bool {
        let all = self.load(reference, Field::Flags);
        let some = self.compute(Opcode::IntAnd, &[all, Operand::int(flags.into())]);
        self.assume(table.has_flags(flags), Opcode::IntIsTrue, &[some])
    }

    /// The first test is that of an append, which often follows and then needs none.
    pub(super) fn is_list(&mut self, reference: Operand, table: Gc<Table>) -> bool {
        !self.has_flags(reference, table, flag::NO_APPEND)
            || !self.has_flags(reference, table, flag::WINDOW)
    }

    pub(super) fn run(&mut self, reference: Operand, table: Gc<Table>) -> TracedRun {
        let (mut window, mut is_at_origin) = (None, true);
        let (first, count) = if table.has_flags(flag::WINDOW) {
            is_at_origin = table.has_flags(flag::FROM_ZERO);
            self.has_flags(
                reference,
                table,
                if is_at_origin { flag::FROM_ZERO } else { flag::WINDOW },
            );
            let object = *window.insert(self.load(reference, Field::Array));
            let first =
                if is_at_origin { Operand::int(0) } else { self.load(object, Field::First) };
            (first, self.load(object, Field::Count))
        } else {
            (Operand::int(1), self.load(reference, Field::Len))
        };
        TracedRun { table: reference, window, first, count, is_at_origin, now: table.run() }
    }

    fn set_count(&mut self, run: TracedRun, count: Operand) {
        match run.window {
            Some(window) => self.store(window, Field::Count, count),
            None => self.store(run.table, Field::Len, count),
        }
    }

    /// Specializes for the class of the run's array.
    fn array_of(&mut self, run: TracedRun) -> (Operand, Class) {
        let array = match run.window {
            Some(window) => self.load(window, Field::Items),
            None => self.load(run.table, Field::Array),
        };
        let class = run.now.items().class();
        let ty = self.catalog().type_id(Type::Array(class));
        self.guard(Check::Class(array, ty));
        (array, class)
    }

    /// The place in the array of the key that is `offset` after the run's first.
    pub(super) fn place(&mut self, run: TracedRun, offset: Operand) -> Operand {
        let Some(window) = run.window.filter(|_| !run.is_at_origin) else { return offset };
        let origin = self.load(window, Field::Origin);
        let skipped = self.compute(Opcode::IntSub, &[run.first, origin]);
        self.compute(Opcode::IntAdd, &[offset, skipped])
    }

    fn plus(&mut self, int: Operand, amount: i64) -> Operand {
        self.compute(Opcode::IntAdd, &[int, Operand::int(amount)])
    }

    pub(super) fn table_length(&mut self, traced: &mut Traced) -> Recorded<Operand> {
        let (reference, table) = self.table(traced)?;
        if self.is_list(reference, table) {
            return Ok(self.load(reference, Field::Len));
        } else if !self.has_flags(reference, table, flag::FROM_ZERO)
            || self.has_flags(reference, table, flag::HASHED_POSITIVE)
        {
            return Ok(self.call_helper(Kind::Int, &helpers::LENGTH, &[reference]));
        }
        let count = self.run(reference, table).count;
        let last = self.plus(count, -1);
        Ok(self.compute(Opcode::IntMax, &[last, Operand::int(0)]))
    }
}

/// Reading.
impl Recorder<'_, '_> {
    /// The key as an integer, if it is one in all but its tag.
    pub(super) fn as_integer(&mut self, key: &mut Traced) -> Option<Traced> {
        if key.tag() == Tag::Int {
            self.payload(key);
            return Some(*key);
        }
        key.value.as_float().and(key.value.coerce_to_int()).filter(|&int| int != i64::MAX)?;
        let (int, now) = self.int(key).ok()?;
        Some(Traced::new(self.boxed(Tag::Int, int), now.into()))
    }

    /// The item that is `offset` after the run's first and within it. Its key is `key` now.
    pub(super) fn load_item(&mut self, run: TracedRun, offset: Operand, key: i64) -> Traced {
        let ((array, class), now) = (self.array_of(run), run.now.get(key).unwrap_or_default());
        let place = self.place(run, offset);
        let item = self.get_item(array, Type::Array(class), place);
        let symbol = match class {
            Class::Ints => self.boxed(Tag::Int, item),
            Class::Floats => self.boxed(Tag::Float, item),
            Class::Booleans => {
                self.assume(now.is_truthy(), Opcode::IntIsTrue, &[item]);
                return self.constant(now);
            }
            _ => Symbol::unknown(item),
        };
        Traced::new(symbol, now)
    }

    pub(super) fn get_int(&mut self, traced: &mut Traced, key: &mut Traced) -> Recorded<Traced> {
        let ((reference, table), (int, now)) = (self.table(traced)?, self.int(key)?);
        let run = self.run(reference, table);
        let offset = self.compute(Opcode::IntSub, &[int, run.first]);
        if self.assume(run.now.contains(now), Opcode::UintLt, &[offset, run.count]) {
            return Ok(self.load_item(run, offset, now));
        }
        match self.may_have_entry(run, table) {
            true => self.get_hashed(traced, key),
            false => Ok(Traced::NIL),
        }
    }

    /// Makes sure that `run` is all of the table's run, and tells whether there are other integers.
    fn may_have_entry(&mut self, run: TracedRun, table: Gc<Table>) -> bool {
        let unseen = if run.window.is_none() { flag::WINDOW } else { 0 };
        if !table.has_flags(flag::HASHED_INTS) {
            return self.has_flags(run.table, table, flag::HASHED_INTS | unseen);
        } else if unseen != 0 {
            self.has_flags(run.table, table, unseen);
        }
        true
    }
}

/// Writing.
impl Recorder<'_, '_> {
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
            return class == Class::Values
                || class != Class::Mixed && class == Array::class_for(self.tag(value));
        }
        let byte = self.item_for(class, value);
        self.assume(value.tag().is_boolean(), Opcode::UintLe, &[byte, Operand::int(1)])
    }

    fn store_item(&mut self, array: Operand, class: Class, place: Operand, item: Operand) {
        self.set_item(array, Type::Array(class), place, item);
    }

    pub(super) fn try_store_int(
        &mut self,
        traced: &mut Traced,
        key: &mut Traced,
        value: &mut Traced,
    ) -> Recorded<bool> {
        let ((reference, table), (int, now)) = (self.table(traced)?, self.int(key)?);
        let run = self.run(reference, table);
        let offset = self.compute(Opcode::IntSub, &[int, run.first]);
        let keys = run.now.keys();
        let position = (now.wrapping_sub(keys.start) as u64).cmp(&((keys.end - keys.start) as u64));
        let test = match position {
            Ordering::Less => Opcode::UintLt,
            Ordering::Equal => Opcode::IntEq,
            Ordering::Greater => Opcode::UintGt,
        };
        self.assume(true, test, &[offset, run.count]);
        match position {
            Ordering::Less => {}
            Ordering::Equal => return self.try_append(traced, run, value),
            Ordering::Greater => {
                return Ok(
                    self.may_have_entry(run, table) && self.try_store_hashed(traced, key, value)?
                );
            }
        }
        let (array, class) = self.array_of(run);
        if class == Class::Mixed || class == Class::Values && !self.lacks_newindex(traced)? {
            return Ok(false);
        }
        let is_nil = match class {
            Class::Values | Class::Booleans => self.is_nil(value),
            _ => self.tag(value) == Tag::Nil,
        };
        if is_nil {
            return Ok(self.try_remove(run, offset, now));
        } else if !self.can_hold(class, value) {
            return Ok(false);
        }
        let item =
            if class == Class::Values { value.symbol.boxed } else { self.item_for(class, value) };
        let place = self.place(run, offset);
        self.store_item(array, class, place, item);
        Ok(true)
    }

    /// Specializes for whether a new integer key would just be added to the hash part, and tells. That
    /// is so if it lies well beyond a list, and the part has such keys already.
    pub(super) fn is_far_beyond_list(
        &mut self,
        traced: &mut Traced,
        key: &mut Traced,
    ) -> Recorded<bool> {
        let ((reference, table), (int, now)) = (self.table(traced)?, self.int(key)?);
        let mask = flag::WINDOW | flag::SKIPPED_HOLES | flag::HASHED_POSITIVE;
        let [flags, len, array] =
            [Field::Flags, Field::Len, Field::Array].map(|f| self.load(reference, f));
        let flags = self.compute(Opcode::IntAnd, &[flags, Operand::int(mask.into())]);
        let (reach, empty) = (self.plus(len, LONGEST_STRIDE), self.vm.heap.empty_array());
        let no_array = [array, self.reference(empty)];
        // An empty list that has kept its array would start again at this key.
        let stays =
            [self.compute(Opcode::IntIsTrue, &[len]), self.compute(Opcode::PtrEq, &no_array)];
        let tests = [
            self.compute(Opcode::IntEq, &[flags, Operand::int(flag::HASHED_POSITIVE.into())]),
            self.compute(Opcode::IntGt, &[int, reach]),
        ];
        let all = [self.compute(Opcode::IntAnd, &tests), self.compute(Opcode::IntOr, &stays)];
        let all = self.compute(Opcode::IntAnd, &all);
        let is_far = table.has_flags(flag::HASHED_POSITIVE)
            && !table.has_flags(flag::WINDOW | flag::SKIPPED_HOLES)
            && now > table.list_len() as i64 + LONGEST_STRIDE
            && (table.list_len() > 0 || table.run().items() == empty);
        Ok(self.assume(is_far, Opcode::IntIsTrue, &[all]))
    }

    /// Removes the item that is `offset` after the run's first. Its key is `key` now.
    fn try_remove(&mut self, run: TracedRun, offset: Operand, key: i64) -> bool {
        let (keys, last) = (run.now.keys(), self.plus(run.count, -1));
        if self.assume(key + 1 == keys.end, Opcode::IntEq, &[offset, last]) {
            return self.try_pop(run, last);
        }
        let (array, class) = self.array_of(run);
        if run.window.is_none() && class != Class::Values {
            return false;
        }
        let is_first = self.assume(key == keys.start, Opcode::IntIsZero, &[offset]);
        let shifted = run.window.filter(|_| is_first);
        let is_inline = match (shifted, class) {
            (Some(_), _) if self.is_at_zero(run, key) => false,
            (Some(_), Class::Values) => self.is_present(run, Operand::int(1), key + 1),
            (Some(_), _) => true,
            (None, Class::Values) if is_first => {
                let most = ALWAYS_DENSE as i64;
                self.assume(keys.end - 1 <= most, Opcode::IntLe, &[run.count, Operand::int(most)])
            }
            (None, _) => class == Class::Values,
        };
        if is_inline && class == Class::Values {
            let place = self.place(run, offset);
            self.store_item(array, class, place, Symbol::NIL.boxed);
        }
        if let Some(window) = shifted.filter(|_| is_inline) {
            let second = self.plus(run.first, 1);
            self.store(window, Field::First, second);
            self.set_count(run, last);
        }
        is_inline
    }

    /// Whether moving the first key, which is `key` now, could change the flag of a run from zero.
    fn is_at_zero(&mut self, run: TracedRun, key: i64) -> bool {
        self.assume(key == 0, Opcode::IntIsZero, &[run.first])
    }

    fn is_present(&mut self, run: TracedRun, offset: Operand, key: i64) -> bool {
        let mut item = self.load_item(run, offset, key);
        !self.is_nil(&mut item)
    }

    /// Removes the last item, at the offset `last`, unless that uncovers a hole.
    pub(super) fn try_pop(&mut self, run: TracedRun, last: Operand) -> bool {
        let ((array, class), keys) = (self.array_of(run), run.now.keys());
        if class == Class::Mixed {
            return false;
        } else if class == Class::Values {
            if self.assume(keys.end - keys.start > 1, Opcode::IntGt, &[last, Operand::int(0)]) {
                let before = self.plus(last, -1);
                if !self.is_present(run, before, keys.end - 2) {
                    return false;
                }
            }
            let place = self.place(run, last);
            self.store_item(array, class, place, Symbol::NIL.boxed);
        }
        self.set_count(run, last);
        true
    }

    /// Stores just after the run.
    pub(super) fn try_append(
        &mut self,
        traced: &mut Traced,
        run: TracedRun,
        value: &mut Traced,
    ) -> Recorded<bool> {
        let (reference, table) = self.table(traced)?;
        let obstacles = if run.window.is_some() { flag::NO_EXTENSION } else { flag::NO_APPEND };
        if self.has_flags(reference, table, obstacles) || !self.lacks_newindex(traced)? {
            return Ok(false);
        }
        if value.value.is_nil() {
            return Ok(self.is_nil(value));
        }
        let (capacity, mut place) = (run.now.items().capacity(), self.place(run, run.count));
        let (mut array, class, has_room);
        if capacity == 0 && run.window.is_none() {
            (array, class) = (self.load(reference, Field::Array), Array::class_for(value.tag()));
            let empty = self.reference(run.now.items());
            self.guard_value(array, empty);
            if class == Class::Values {
                // Numbers would be right in such an array too, but slower.
                self.rule_out(value, Tag::Int);
                self.rule_out(value, Tag::Float);
            }
            has_room = false;
        } else {
            (array, class) = self.array_of(run);
            let room = self.array_length(array, class);
            let fits = run.now.has_place_for(run.now.keys().end);
            has_room = self.assume(fits, Opcode::IntLt, &[place, room]);
            let grows_inline = |this: &mut Self| {
                let small = Operand::int(GROWS_INLINE as i64);
                run.window.is_none()
                    && this.assume(capacity == GROWS_INLINE, Opcode::IntEq, &[room, small])
            };
            if !self.can_hold(class, value) || !has_room && !grows_inline(self) {
                return Ok(false);
            }
        }
        let item = self.item_for(class, value);
        if !has_room {
            let (old, zero) = (array, Operand::int(0));
            (array, place) =
                (self.new_array(class, Array::grown(capacity)), Operand::int(capacity as i64));
            if capacity > 0 {
                let ty = self.catalog().type_id(Type::Array(class));
                self.trace.copy_items(ty, (old, zero), (array, zero), place);
            }
            self.store(reference, Field::Array, array);
        }
        self.store_item(array, class, place, item);
        let longer = self.plus(run.count, 1);
        self.set_count(run, longer);
        Ok(true)
    }

    /// Stores just after a list that has an array, as if that had room now.
    pub(super) fn append_in_place(
        &mut self,
        traced: &mut Traced,
        key: &mut Traced,
        value: &mut Traced,
    ) -> Recorded<bool> {
        let ((reference, table), (int, _)) = (self.table(traced)?, self.int(key)?);
        if self.may_be_frozen(traced)? {
            return Ok(false);
        }
        let run = self.run(reference, table);
        let offset = self.compute(Opcode::IntSub, &[int, run.first]);
        self.assume(true, Opcode::IntEq, &[offset, run.count]);
        self.has_flags(reference, table, flag::NO_APPEND);
        let (array, class) = self.array_of(run);
        let room = self.array_length(array, class);
        self.assume(true, Opcode::IntLt, &[run.count, room]);
        if !self.lacks_newindex(traced)? || !self.can_hold(class, value) {
            return Ok(false);
        }
        let (item, longer) = (self.item_for(class, value), self.plus(run.count, 1));
        self.store_item(array, class, run.count, item);
        self.set_count(run, longer);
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
        if stored == 0
            && table.list_len() == 0
            && !last.value.is_nil()
            && !self.has_flags(reference, table, flag::NO_APPEND)
        {
            let len = self.load(reference, Field::Len);
            self.guard_value(len, Operand::int(0));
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
