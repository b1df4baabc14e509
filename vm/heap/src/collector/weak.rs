//! Weak tables and ephemerons, which only a major collection treats as weak.
//!
//! Invariant: the parts that a table holds weakly are marked but not scanned. Whatever they hold is
//! marked from here, or is cleared before the collection ends. While the program can still change
//! a weak table, that is *postponed*: those parts are not even marked, and only get a survey.

use std::cell::Cell;

use super::Marker;
use super::survey::Surveys;
use crate::gc::{Gc, Header};
use crate::memory::{List, Map, Meter};
use crate::object::Table;
use crate::value::Value;

/// What a table holds weakly.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Weakness {
    pub keys: bool,
    pub values: bool,
}

/// The entries or items of a part that may die: all, or so many of `doubtful` from an index on.
#[derive(Clone, Copy)]
struct AtRisk {
    first_doubtful: Option<usize>,
    count: usize,
}

#[derive(Clone, Copy)]
struct WeakTable {
    table: Gc<Table>,
    weakness: Weakness,
    entries: AtRisk,
    items: AtRisk,
}

/// The weak tables that a collection has reached.
pub(super) struct WeakTables {
    tables: List<WeakTable>,
    /// The strong keys of the tables from here on have not been marked.
    first_deferred: usize,
    /// The values of ephemerons, by the address of a key that has not been reached.
    awaited: Map<usize, List<Value>>,
    /// The weak tables that marking in slices has found.
    postponed: Option<Map<Gc<Table>, ()>>,
    pub surveys: Surveys,
    doubtful: List<u32>,
}

impl WeakTables {
    pub fn new(meter: &Meter) -> WeakTables {
        WeakTables {
            tables: meter.list(),
            first_deferred: 0,
            awaited: meter.map(),
            postponed: None,
            surveys: Surveys::new(meter),
            doubtful: meter.list(),
        }
    }

    pub fn postpone(&mut self) {
        self.postponed = Some(self.tables.allocator().map());
    }

    fn at_risk(&mut self, part: Option<Gc<Header>>, len: usize, weakness: Weakness) -> AtRisk {
        let Some(doubtful) = part.and_then(|part| self.surveys.doubtful(part, weakness)) else {
            return AtRisk { first_doubtful: None, count: len };
        };
        let first = self.doubtful.len();
        self.doubtful.extend(doubtful.iter().filter(|&&index| (index as usize) < len));
        AtRisk { first_doubtful: Some(first), count: self.doubtful.len() - first }
    }

    #[inline(always)]
    fn index(&self, at_risk: AtRisk, nth: usize) -> usize {
        at_risk.first_doubtful.map_or(nth, |first| self.doubtful[first + nth] as usize)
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
        let weakness = Weakness { keys: has(b'k'), values: has(b'v') };
        if !weakness.keys && !weakness.values {
            return false;
        }
        let (items, hash) = (table.run().items(), table.hash().map(Gc::erase));
        let others =
            [Some(items.erase()), table.window().map(Gc::erase), table.spill().map(Gc::erase)];
        if !weakness.values {
            self.values(table.inline_slots().iter().map(Cell::get));
            others.into_iter().for_each(|part| self.optional(part));
        }
        let items_len = if weakness.values { items.values().len() } else { 0 };
        let items = (items_len > 0).then_some(items.erase());
        if let Some(postponed) = &mut self.weak.postponed {
            postponed.insert(table, ());
            hash.into_iter().chain(items).for_each(|part| self.weak.surveys.add(part, weakness));
            return true;
        }
        for part in others.into_iter().chain([hash]).flatten() {
            self.mark(part);
            part.barrier.set(1);
        }
        let entries_len = table.hash().map_or(0, |hash| hash.entries().len());
        let entries = self.weak.at_risk(hash, entries_len, weakness);
        let items = self.weak.at_risk(items, items_len, weakness);
        self.weak.tables.push(WeakTable { table, weakness, entries, items });
        true
    }

    /// Visits the keys and values in the hash part of `weak` that may die.
    #[inline(always)]
    fn for_each_at_risk(
        &mut self,
        weak: WeakTable,
        pass: Pass,
        mut visit: impl FnMut(&mut Marker, Value, &Cell<Value>),
    ) {
        let Some(hash) = weak.table.hash() else { return };
        for nth in 0..weak.entries.count {
            let nth = if pass == Pass::Backwards { weak.entries.count - 1 - nth } else { nth };
            let index = self.weak.index(weak.entries, nth);
            if let Some((key, value)) = hash.live_entries_in(index..index + 1).next() {
                visit(self, key, value);
            }
        }
    }

    /// The program will not run again before marking ends.
    pub(super) fn take_up_weak_tables(&mut self) {
        let postponed = self.weak.postponed.take();
        let tables = postponed.into_iter().flat_map(Map::into_keys);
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
            while let Some(&table) = self.weak.tables.get(next) {
                next += 1;
                let Weakness { keys, values } = table.weakness;
                if keys && values {
                    continue;
                }
                self.for_each_at_risk(table, pass, |this, key, value| {
                    let (weak, strong) = if keys { (key, value.get()) } else { (value.get(), key) };
                    if this.survives(weak) {
                        this.value(strong);
                        this.drain();
                    } else if keys && pass == Pass::Indexing && strong.is_collectable() {
                        let WeakTables { awaited, tables, .. } = &mut this.weak;
                        let waiting = awaited.entry(key.bits() as usize);
                        waiting.or_insert_with(|| tables.allocator().list()).push(strong);
                    }
                });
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
        self.weak.tables[self.weak.first_deferred..].iter().any(|weak| !weak.weakness.keys)
    }

    /// Marks the strong keys of weak values, and all else that is pending. The key of a dead value
    /// survives this collection, since it may lead to that value. It comes last so that the pace
    /// can tell it from what stays.
    pub(super) fn mark_deferred_keys(&mut self) {
        while self.has_unscanned() || self.has_deferred_keys() {
            while let Some(&weak) = self.weak.tables.get(self.weak.first_deferred) {
                self.weak.first_deferred += 1;
                if !weak.weakness.keys {
                    self.for_each_at_risk(weak, Pass::Forwards, |this, key, _| this.value(key));
                }
                self.drain();
            }
            self.converge();
        }
    }

    fn clear_if_dead(&self, cell: &Cell<Value>) {
        if !self.survives(cell.get()) {
            cell.set(Value::NIL);
        }
    }

    pub(super) fn clear_weak_values(&mut self) {
        for next in 0..self.weak.tables.len() {
            let weak = self.weak.tables[next];
            if !weak.weakness.values {
                continue;
            }
            let (items, spill) = (weak.table.run().items(), weak.table.spill());
            let slots = weak.table.inline_slots().iter().chain(spill.iter().flat_map(Gc::values));
            slots.for_each(|cell| self.clear_if_dead(cell));
            for nth in 0..weak.items.count {
                self.clear_if_dead(&items.values()[self.weak.index(weak.items, nth)]);
            }
            self.for_each_at_risk(weak, Pass::Forwards, |this, _, value| this.clear_if_dead(value));
            weak.table.trim();
        }
    }

    pub(super) fn clear_weak_keys(&mut self) {
        for next in 0..self.weak.tables.len() {
            let weak = self.weak.tables[next];
            self.for_each_at_risk(weak, Pass::Forwards, |this, key, value| {
                if !this.survives(key) {
                    value.set(Value::NIL);
                }
            });
            // Visiting an entry without a value is what buries its key.
            self.for_each_at_risk(weak, Pass::Forwards, |_, _, _| {});
        }
    }
}
