//! Weak tables and ephemerons, which only a major collection treats as weak.
//!
//! Invariant: the parts of a weak table are marked but not scanned. Whatever they hold is marked
//! from here, or is cleared before the collection ends. While the program can still change a weak
//! table, that is *postponed*: not even its parts are marked, so stores into them are ignored.

use std::cell::Cell;

use super::Marker;
use crate::gc::{Gc, Header};
use crate::memory::{List, Map, Meter};
use crate::object::Table;
use crate::value::Value;

#[derive(Clone, Copy)]
struct WeakTable {
    table: Gc<Table>,
    keys: bool,
    values: bool,
}

/// The weak tables that a collection has reached.
pub(super) struct WeakTables {
    tables: List<WeakTable>,
    /// The strong keys of the tables from here on have not been marked.
    first_deferred: usize,
    /// The values of ephemerons, by the address of a key that has not been reached.
    awaited: Map<usize, List<Value>>,
    postponed: Option<Postponed>,
}

/// The weak tables that marking in slices has found.
struct Postponed {
    tables: Map<Gc<Table>, ()>,
    /// The tables of ephemerons among them, each with the first entry that has had no preview.
    unseen: List<(Gc<Table>, usize)>,
}

impl WeakTables {
    pub fn new(meter: &Meter) -> WeakTables {
        WeakTables {
            tables: meter.list(),
            first_deferred: 0,
            awaited: meter.map(),
            postponed: None,
        }
    }

    pub fn postpone(&mut self) {
        let meter = self.tables.allocator();
        self.postponed = Some(Postponed { tables: meter.map(), unseen: meter.list() });
    }

    #[inline(always)]
    pub fn awaits_keys(&self) -> bool {
        !self.awaited.is_empty()
    }
}

/// A visit of every weak table.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forwards,
    Backwards,
    Indexing,
}

impl Marker {
    pub fn weak_tables(&self) -> impl Iterator<Item = Gc<Table>> {
        self.weak.tables.iter().map(|weak| weak.table)
    }

    pub(super) fn defer_if_weak(&mut self, table: Gc<Table>, mode: Value) -> bool {
        let has = |letter| {
            let is_in = |mode: &[u8]| mode.iter().take_while(|&&b| b != 0).any(|&b| b == letter);
            mode.as_str().is_some_and(|mode| is_in(mode.bytes()))
        };
        let weak = WeakTable { table, keys: has(b'k'), values: has(b'v') };
        if !weak.keys && !weak.values {
            return false;
        }
        if let Some(postponed) = &mut self.weak.postponed {
            if postponed.tables.insert(table, ()).is_none() && !weak.values {
                postponed.unseen.push((table, 0));
            }
            return true;
        }
        let (items, window) = (table.run().items().erase(), table.window().map(Gc::erase));
        let parts = [Some(items), window, table.spill().map(Gc::erase)];
        for part in parts.into_iter().chain([table.hash().map(Gc::erase)]).flatten() {
            self.mark(part);
            part.barrier.set(1);
        }
        if !weak.values {
            table.for_each_cell_outside_hash(|cell| self.value(cell.get()));
        }
        self.weak.tables.push(weak);
        true
    }

    /// Marks the values of a few postponed ephemerons whose keys have been reached, so that less is
    /// left for the last step. It tells whether there were any to look at.
    pub(super) fn preview_ephemerons(&mut self, count: usize) -> bool {
        let Some(Postponed { unseen, .. }) = &mut self.weak.postponed else { return false };
        let Some((table, first)) = unseen.pop() else { return false };
        let Some(hash) = table.hash() else { return true };
        let entries = hash.entries().get(first..).unwrap_or_default();
        if entries.len() > count {
            unseen.push((table, first + count));
        }
        for entry in entries.iter().take(count).filter(|entry| !entry.value.get().is_nil()) {
            self.count_work(2);
            if self.survives(entry.key()) {
                self.value(entry.value.get());
            }
        }
        true
    }

    /// The program will not run again before marking ends.
    pub(super) fn take_up_weak_tables(&mut self) {
        let postponed = self.weak.postponed.take();
        let tables = postponed.into_iter().flat_map(|postponed| postponed.tables.into_keys());
        tables.for_each(|table| self.rescan(table.erase()));
    }

    /// Marks until every ephemeron with a live key has a live value. On the way it marks the strong
    /// keys whose weak values it sees alive.
    pub(super) fn converge(&mut self) {
        self.drain();
        // Most chains of ephemerons run one way through a table. The others need an index, which
        // would cost every table with dead keys more than a pass does.
        for pass in [Pass::Forwards, Pass::Backwards, Pass::Indexing] {
            let before = self.work();
            let mut next = 0;
            while let Some(&WeakTable { table, keys, values }) = self.weak.tables.get(next) {
                next += 1;
                let Some(hash) = table.hash().filter(|_| keys != values) else { continue };
                let visit = |(key, value): (Value, &Cell<Value>)| {
                    let (weak, strong) = if keys { (key, value.get()) } else { (value.get(), key) };
                    if self.survives(weak) {
                        self.value(strong);
                        self.drain();
                    } else if keys && pass == Pass::Indexing && strong.is_collectable() {
                        let WeakTables { awaited, tables, .. } = &mut self.weak;
                        let waiting = awaited.entry(key.bits() as usize);
                        waiting.or_insert_with(|| tables.allocator().list()).push(strong);
                    }
                };
                if pass == Pass::Backwards {
                    hash.live_entries().rev().for_each(visit);
                } else {
                    hash.live_entries().for_each(visit);
                }
            }
            if self.work() == before {
                break;
            }
        }
        self.weak.awaited.clear();
    }

    /// Marks the values of the ephemerons that wait for `key`.
    pub(super) fn wake(&mut self, key: Gc<Header>) {
        if !self.weak.awaits_keys() {
            return;
        }
        for value in self.weak.awaited.remove(&key.address()).into_iter().flatten() {
            self.value(value);
        }
    }

    fn has_deferred_keys(&self) -> bool {
        self.weak.tables[self.weak.first_deferred..].iter().any(|weak| !weak.keys)
    }

    /// Marks the strong keys of weak values, and all else that is pending. The key of a dead value
    /// survives this collection, since it may lead to that value. It comes last so that the pace
    /// can tell it from what stays.
    pub(super) fn mark_deferred_keys(&mut self) {
        while self.has_unscanned() || self.has_deferred_keys() {
            while let Some(&weak) = self.weak.tables.get(self.weak.first_deferred) {
                self.weak.first_deferred += 1;
                if let Some(hash) = weak.table.hash().filter(|_| !weak.keys) {
                    hash.live_entries().for_each(|(key, _)| self.value(key));
                }
                self.drain();
            }
            self.converge();
        }
    }

    pub(super) fn clear_weak_values(&self) {
        let clear = |cell: &Cell<Value>| {
            if !self.survives(cell.get()) {
                cell.set(Value::NIL);
            }
        };
        for weak in self.weak.tables.iter().filter(|weak| weak.values) {
            weak.table.for_each_cell_outside_hash(clear);
            if let Some(hash) = weak.table.hash() {
                hash.live_entries().for_each(|(_, value)| clear(value));
            }
            weak.table.trim();
        }
    }

    pub(super) fn clear_weak_keys(&self) {
        for hash in self.weak.tables.iter().filter_map(|weak| weak.table.hash()) {
            let dead = hash.live_entries().filter(|&(key, _)| !self.survives(key));
            dead.for_each(|(_, value)| value.set(Value::NIL));
            // Visiting an entry without a value is what buries its key.
            hash.live_entries().for_each(drop);
        }
    }
}
