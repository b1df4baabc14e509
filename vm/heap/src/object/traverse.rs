//! Traversals of a table: first its run, then its slots, then its hash part.
//!
//! Invariant: a cursor stays good until a key is added. It counts places of the run's array, slots
//! or entries, none of which move before that.

use super::Table;
use super::table::{flag, normalize};
use crate::gc::Gc;
use crate::value::Value;

/// After a traversal has skipped this many holes in a row, the run is checked for sparseness.
const MANY_HOLES: usize = 8;

impl Table {
    /// A cursor from this on counts slots, and from twice this, entries of the hash part.
    pub const SLOT_CURSOR: u64 = 1 << 32;
    pub const HASH_CURSOR: u64 = 2 << 32;
}

impl Gc<Table> {
    /// The first key with a value at or after `cursor`, that value, and the cursor after it.
    /// A traversal starts at cursor 0.
    #[inline(always)]
    pub fn next_from(self, cursor: u64) -> Option<(Value, Value, u64)> {
        if let Some(value) = self.item(cursor as usize).filter(|value| !value.is_nil()) {
            return Some(((cursor as i64 + 1).into(), value, cursor + 1));
        }
        if cursor < Table::SLOT_CURSOR
            && (cursor < self.list_len() as u64 || self.has_flags(flag::WINDOW))
            && let Some(key) = self.next_in_run(cursor as usize)
        {
            let run = self.run();
            return Some((key.into(), run.get(key)?, run.place(key) as u64 + 1));
        }
        let shape = self.shape();
        let mut slot = cursor.saturating_sub(Table::SLOT_CURSOR) as usize;
        while slot < shape.key_count() {
            // SAFETY: the shape has a key for this slot.
            let value = unsafe { self.load(shape.location(slot)) };
            slot += 1;
            if !value.is_nil() {
                return Some((
                    shape.key(slot - 1)?.into(),
                    value,
                    Table::SLOT_CURSOR + slot as u64,
                ));
            }
        }
        let hash = self.hash()?;
        let (index, entry) = hash.next_live(cursor.saturating_sub(Table::HASH_CURSOR) as usize)?;
        Some((entry.key(), entry.value.get(), Table::HASH_CURSOR + index as u64 + 1))
    }

    /// It gives only the key, so that the results of the other cases can stay in registers.
    #[inline(never)]
    fn next_in_run(self, cursor: usize) -> Option<i64> {
        let run = self.run();
        let start = run.first.max(run.origin + cursor as i64);
        let key =
            (start..run.end()).find(|&key| run.get(key).is_some_and(|value| !value.is_nil()))?;
        if (key - start) as usize >= MANY_HOLES {
            self.header.set_flag(flag::SKIPPED_HOLES, true);
        }
        Some(key)
    }

    /// Its keys and values, in the order of a traversal.
    pub fn pairs(self) -> impl Iterator<Item = (Value, Value)> {
        let mut cursor = 0;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let (key, value, next) = self.next_from(cursor)?;
                cursor = next;
                Some((key, value))
            },
        )
    }

    /// The cursor after `key`, unless the table cannot have had that key.
    pub fn cursor_after(self, key: Value) -> Option<u64> {
        let key = normalize(key);
        if key.is_nil() {
            return Some(0);
        }
        let shape = self.shape();
        if let Some(location) = key.as_str().and_then(|name| shape.find(name)) {
            return Some(Table::SLOT_CURSOR + shape.slot(location) as u64 + 1);
        }
        let hashed = || Some(Table::HASH_CURSOR + self.hash()?.position(key)? as u64 + 1);
        let (Some(int), run) = (key.as_int(), self.run()) else { return hashed() };
        let placed = || run.has_place_for(int).then(|| run.place(int) as u64 + 1);
        if run.contains(int) {
            return placed();
        }
        // Clearing a key at an end shortens the run, and a collection may then take its place too.
        hashed().or_else(placed).or(self.has_flags(flag::SHRUNK).then_some(Table::SLOT_CURSOR))
    }
}
