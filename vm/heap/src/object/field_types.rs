//! What a shape knows of the values in its tables' slots.
//!
//! Invariants:
//! 1. Each slot of a table holds a value of the type that its shape gives. Only a table whose
//!    constructor is still running may have nil there instead, and nobody reads such a one.
//! 2. A type only widens, and is at least as wide in every shape that a table can move on to. So
//!    changing a table's shape needs no look at its values.

use std::cell::Cell;

use super::{Location, Shape, Table};
use crate::gc::Gc;
use crate::heap::Heap;
use crate::value::{Tag, Value};

/// Its low half is a tag, and its high half says which bits of a value's tag must agree with that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct FieldType(u8);

impl FieldType {
    pub const ANY: FieldType = FieldType(0);
    /// Nothing has been stored yet. No value has this tag, or the next.
    const UNSET: FieldType = FieldType(0xff);
    /// There has been one store, of a Lua function. So it is a method of the only such table.
    pub const CONSTANT: FieldType = FieldType(0xfe);
    /// How far to shift it for the bits that must agree.
    pub const MASK_SHIFT: u32 = 4;

    const fn of(tag: Tag) -> FieldType {
        FieldType(0xf0 | tag as u8)
    }

    /// The tag that all its values have.
    pub fn tag(self) -> Option<Tag> {
        let tag = Tag::ALL.get(usize::from(self.0 ^ 0xf0)).copied();
        tag.or((self == FieldType::CONSTANT).then_some(Tag::Closure))
    }

    /// Whether a store of such a value leaves it as it is.
    #[inline(always)]
    fn admits(self, tag: Tag) -> bool {
        (self.0 ^ tag as u8) & self.0 >> FieldType::MASK_SHIFT == 0
    }

    /// What it is after a store. Flags and nils are there to change, so they get no type.
    fn after(self, tag: Tag) -> FieldType {
        match self {
            FieldType::UNSET if tag == Tag::Closure => FieldType::CONSTANT,
            FieldType::UNSET if tag > Tag::True => FieldType::of(tag),
            _ if self.tag() == Some(tag) => FieldType::of(tag),
            _ => FieldType::ANY,
        }
    }
}

/// How many entries there are for the slots inside a table, and how many for those of its spill.
/// The last of each stands for all further slots, and admits anything.
const ENTRIES: usize = 32;

#[derive(Clone)]
#[repr(transparent)]
pub(crate) struct FieldTypes([Cell<FieldType>; 2 * ENTRIES]);

impl FieldTypes {
    pub(super) fn any() -> FieldTypes {
        FieldTypes([const { Cell::new(FieldType::ANY) }; 2 * ENTRIES])
    }

    /// Starts the type of a slot that is new.
    pub(super) fn unset(&self, location: Location) {
        if location.type_index() % ENTRIES < ENTRIES - 1 {
            self.0[location.type_index()].set(FieldType::UNSET);
        }
    }
}

impl Location {
    /// Where its type is among a shape's.
    #[inline(always)]
    pub fn type_index(self) -> usize {
        (self.offset() / size_of::<Value>()).min(ENTRIES - 1)
            + usize::from(self.is_spilled()) * ENTRIES
    }
}

impl Gc<Shape> {
    #[inline(always)]
    pub fn field_type(self, location: Location) -> FieldType {
        self.field_types.0[location.type_index()].get()
    }

    /// Whether a value with this tag may be put in a slot without anybody being told.
    #[inline(always)]
    pub fn admits(self, location: Location, tag: Tag) -> bool {
        self.field_type(location).admits(tag)
    }

    /// Widens a slot's type for one store, in this shape and in those that follow from it.
    pub(super) fn note_store(self, heap: &mut Heap, location: Location, tag: Tag) {
        let mut pending = heap.meter.list();
        let mut next = Some(self.plain());
        while let Some(shape) = next {
            if !shape.admits(location, tag) {
                shape.field_types.0[location.type_index()].update(|old| old.after(tag));
                let key = shape.key(shape.slot(location)).expect("the slot is the shape's");
                shape.note_wider_type(heap, key);
                shape.for_each_child(|child| pending.push(child));
            }
            next = pending.pop();
        }
    }

    /// Widens a slot's type for any number of stores, which then need not be noted.
    pub fn expect_stores(self, heap: &mut Heap, location: Location, tag: Tag) {
        assert!(!self.is_forwarder);
        while !self.admits(location, tag) {
            self.note_store(heap, location, tag);
        }
    }
}

impl Gc<Table> {
    /// Restores the invariants for a table that has lost values to the collector, or that is shown
    /// to the program before its constructor has ended.
    pub fn note_nil_slots(self, heap: &mut Heap) {
        let shape = self.shape();
        for location in (0..shape.key_count()).map(|slot| shape.location(slot)) {
            // SAFETY: it comes from the shape.
            if unsafe { self.load(location) }.is_nil() {
                shape.expect_stores(heap, location, Tag::Nil);
            }
        }
    }
}
