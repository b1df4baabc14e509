//! Who relies on what a table with its own shape holds, or on the types of a shared shape's fields.
//!
//! Invariant: a write that changes a watched key puts its watchers on the heap's list of changes,
//! and asks for a poll.

use std::cell::RefCell;

use super::{Shape, Str};
use crate::collector::Marker;
use crate::gc::Gc;
use crate::heap::{Heap, interrupt};
use crate::memory::{List, Map, Meter};

/// Stands for someone who wants to hear of a change. The number means nothing to the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watcher(pub u64);

/// What has happened to a watched table.
#[derive(Clone, Copy)]
pub enum Change {
    Key(Gc<Str>),
    /// The type of this field has widened.
    Type(Gc<Str>),
    Metatable,
    /// Any of its values may change unannounced from now on.
    Anything,
}

impl Change {
    pub(crate) fn trace(self, marker: &mut Marker) {
        if let Change::Key(key) | Change::Type(key) = self {
            marker.object(key);
        }
    }
}

struct Watch {
    changes: u8,
    watchers: List<Watcher>,
}

/// A key that has changed this often is no longer assumed.
const VOLATILE: u8 = 2;

/// By the key's address, or 0 for the metatable.
pub(super) struct Watches(RefCell<Map<usize, Watch>>);

impl Watches {
    pub fn new(meter: &Meter) -> Watches {
        Watches(RefCell::new(meter.map()))
    }
}

fn address(key: Option<Gc<Str>>) -> usize {
    key.map_or(0, Gc::address)
}

fn watch_of(watches: &mut Map<usize, Watch>, key: Option<Gc<Str>>) -> &mut Watch {
    let watchers = watches.allocator().list();
    watches.entry(address(key)).or_insert(Watch { changes: 0, watchers })
}

impl Watch {
    fn report(&mut self, heap: &mut Heap, change: Change) {
        heap.changes.extend(self.watchers.drain(..).map(|watcher| (watcher, change)));
        heap.request(interrupt::INVALIDATED);
    }
}

impl Shape {
    /// Whether the value of `key`, or the metatable, may be taken for a constant.
    pub fn is_stable(&self, key: Option<Gc<Str>>) -> bool {
        self.watches.0.borrow().get(&address(key)).is_none_or(|watch| watch.changes < VOLATILE)
    }

    /// Whether anybody would be told of a change to `key`.
    pub fn is_watched(&self, key: Gc<Str>) -> bool {
        self.watches.0.borrow().get(&key.address()).is_some_and(|watch| !watch.watchers.is_empty())
    }

    /// Has `watcher` told when the value of `key`, or the metatable, next changes.
    pub fn watch(&self, key: Option<Gc<Str>>, watcher: Watcher) {
        let watches = &mut self.watches.0.borrow_mut();
        let watchers = &mut watch_of(watches, key).watchers;
        if !watchers.contains(&watcher) {
            watchers.push(watcher);
        }
    }

    /// Has the cache of lookups emptied at the table's next change, if one to `key` would be noticed.
    pub(super) fn rely_on(&self, key: Gc<Str>) -> bool {
        self.is_relied_on.set(true);
        self.is_stable(Some(key))
    }

    /// Reports a change to a key or the metatable of the table that owns this shape.
    /// `weight` says how much that counts towards its being volatile.
    pub fn note_change(&self, heap: &mut Heap, key: Option<Gc<Str>>, weight: u8) {
        if self.is_relied_on.replace(false) {
            heap.lookups.clear();
        }
        let mut watches = self.watches.0.borrow_mut();
        // Keys of the hash part come and go without bound, so only watched ones are counted.
        if weight > 0 && key.is_none_or(|key| self.find(key).is_some()) {
            watch_of(&mut watches, key);
        }
        if let Some(watch) = watches.get_mut(&address(key)) {
            let was_assumed = !watch.watchers.is_empty();
            watch.changes = watch.changes.saturating_add(weight.max(u8::from(was_assumed)));
            if was_assumed {
                watch.report(heap, key.map_or(Change::Metatable, Change::Key));
            }
        }
    }

    /// Tells those who watch `key` of a shared shape that its type has widened.
    pub(super) fn note_wider_type(&self, heap: &mut Heap, key: Gc<Str>) {
        if let Some(mut watch) = self.watches.0.borrow_mut().remove(&key.address()) {
            watch.report(heap, Change::Type(key));
        }
    }

    /// Stops `key` or the metatable from ever being assumed, so that it may change without a report.
    pub fn make_volatile(&self, heap: &mut Heap, key: Option<Gc<Str>>) {
        self.note_change(heap, key, VOLATILE);
    }

    /// Tells everyone who assumes a value of the table.
    pub fn break_watches(&self, heap: &mut Heap) {
        for watch in self.watches.0.borrow_mut().values_mut().filter(|w| !w.watchers.is_empty()) {
            watch.changes = VOLATILE;
            watch.report(heap, Change::Anything);
        }
    }
}

impl Heap {
    /// The changes that watchers have not heard of, in their order.
    pub fn changes(&self) -> &[(Watcher, Change)] {
        &self.changes
    }

    /// The same, which they have then heard of.
    pub fn take_changes(&mut self) -> List<(Watcher, Change)> {
        std::mem::replace(&mut self.changes, self.meter.list())
    }
}
