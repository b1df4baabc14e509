//! Looks names up through chains of `__index` tables, and remembers the results by shape and name.
//!
//! One cache serves all sites, so a site that sees many shapes costs no more than one that sees one.
//!
//! Invariant: an entry is what a lookup would give. An inherited value is only remembered if every
//! table on the way has its own shape, and is marked so that a change to it empties the cache. So
//! does every collection, since the cache keeps nothing alive.

use moonwake_ir::ResultCache;

use super::{Event, Location, Shape, Str, Table};
use crate::gc::Gc;
use crate::heap::Heap;
use crate::layout::TABLE_SHAPE;
use crate::memory::{List, Meter};
use crate::value::{Tag, Value};

const ENTRIES: usize = 1024;
/// A longer chain is left to the caller, who also knows what to say about a cycle.
const LONGEST_CHAIN: usize = 1000;

/// Compiled code reads it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    shape: Option<Gc<Shape>>,
    /// The name's address, plus [`HAS_SLOT`] if it has one.
    name: usize,
    /// The value, or for a name with a slot, [`Tag::Absent`] and the location.
    found: Value,
}

const HAS_SLOT: usize = 1;

pub(crate) struct Lookups {
    entries: List<Entry>,
    /// The entries in use.
    filled: List<u16>,
}

impl Lookups {
    pub fn new(meter: &Meter) -> Lookups {
        let empty = std::iter::repeat_n(Entry { shape: None, name: 0, found: Value::NIL }, ENTRIES);
        Lookups { entries: meter.list_of(empty), filled: meter.list() }
    }

    pub fn clear(&mut self) {
        self.filled.drain(..).for_each(|index| self.entries[usize::from(index)].shape = None);
    }

    #[inline(always)]
    fn index(shape: Gc<Shape>, name: Gc<Str>) -> usize {
        (shape.address() ^ name.address() << ResultCache::KEY_SHIFT) / ResultCache::ENTRY_SIZE
            % ENTRIES
    }

    fn remember(&mut self, shape: Gc<Shape>, name: Gc<Str>, found: Value) {
        let index = Lookups::index(shape, name);
        let name = name.address() + if found.tag() == Tag::Absent { HAS_SLOT } else { 0 };
        let entry = Entry { shape: Some(shape), name, found };
        if std::mem::replace(&mut self.entries[index], entry).shape.is_none() {
            self.filled.push(index as u16);
        }
    }
}

impl Gc<Table> {
    /// The value of a short string in this table or in those that it inherits from, unless a
    /// function must be called for it.
    #[inline]
    pub fn look_up(self, name: Gc<Str>) -> Option<Value> {
        self.first_in_chain(|table| table.get_short(name))
    }

    /// The same for any key.
    #[inline]
    pub fn look_up_key(self, key: Value) -> Option<Value> {
        self.first_in_chain(|table| table.raw_get(key))
    }

    #[inline(always)]
    fn first_in_chain(mut self, get: impl Fn(Gc<Table>) -> Value) -> Option<Value> {
        for _ in 0..LONGEST_CHAIN {
            let value = get(self);
            let handler = self.metatable().filter(|_| value.is_nil()).map(Gc::index_handler);
            match handler.filter(|handler| !handler.is_nil()) {
                Some(handler) => self = handler.as_table()?,
                None => return Some(value),
            }
        }
        None
    }
}

impl Heap {
    /// Where compiled code finds what [`look_up`](Self::look_up) has given for inherited names.
    pub fn lookup_cache(&self) -> ResultCache {
        const { assert!(size_of::<Entry>() == ResultCache::ENTRY_SIZE) };
        ResultCache::new(self.lookups.entries.as_ptr() as usize, ENTRIES as u32, TABLE_SHAPE as u32)
    }

    /// What `look_up` gives. With `adopts`, the classes that a method is inherited from may get
    /// shapes of their own, which compiled code that is running would not notice.
    #[inline(always)]
    pub fn look_up(&mut self, table: Gc<Table>, name: Gc<Str>, adopts: bool) -> Option<Value> {
        if table.metatable().is_none() {
            return Some(table.get_short(name));
        }
        let shape = table.shape();
        // SAFETY: the list has that many entries.
        let entry = unsafe { self.lookups.entries.get_unchecked(Lookups::index(shape, name)) };
        if entry.shape == Some(shape) && entry.name == name.address() {
            return Some(entry.found);
        } else if entry.shape == Some(shape) && entry.name == name.address() + HAS_SLOT {
            // SAFETY: it was found in this shape.
            let value = unsafe { table.load(Location::from_bits(entry.found.bits())) };
            return if value.is_nil() { table.look_up(name) } else { Some(value) };
        }
        self.look_up_and_remember(table, name, adopts)
    }

    #[inline(never)]
    fn look_up_and_remember(
        &mut self,
        table: Gc<Table>,
        name: Gc<Str>,
        adopts: bool,
    ) -> Option<Value> {
        let (shape, value) = (table.shape(), table.look_up(name));
        if let Some(location) = shape.find(name) {
            // SAFETY: an absent value has no payload that could be wrong.
            self.lookups
                .remember(shape, name, unsafe { Value::from_parts(Tag::Absent, location.bits()) });
        } else if let Some(value) = value
            && (shape.is_own || !shape.has_hashed_names() && shape.tells_metamethods())
            && self.rely_on_chain(table, name, adopts && value.is_function())
        {
            self.lookups.remember(shape, name, value);
        }
        value
    }

    /// Arranges to hear of any change to what `name` gives in tables of this one's shape, if it can.
    fn rely_on_chain(&mut self, mut table: Gc<Table>, name: Gc<Str>, adopts: bool) -> bool {
        let index = self.event_name(Event::Index);
        let mut rely_on = |table: Gc<Table>, key: Gc<Str>| {
            if adopts {
                table.adopt(self);
            }
            table.shape().is_own && table.shape().rely_on(key)
        };
        if table.shape().is_own && !rely_on(table, name) {
            return false;
        }
        // The lookup has just ended, so this does.
        while let Some(metatable) = table.metatable().filter(|_| table.get_short(name).is_nil()) {
            // A change to a forwarder counts as one to its class.
            if !metatable.shape().is_forwarder && !rely_on(metatable, index) {
                return false;
            }
            let Some(class) = metatable.index_handler().as_table() else { break };
            if !rely_on(class, name) {
                return false;
            }
            table = class;
        }
        true
    }
}
