//! What a table's shape says of its metatable.
//!
//! A metatable that many tables share gets a shape of its own, and becomes part of theirs. But
//! programs often make one for each object, as in `setmetatable(t, { __index = Class })`. Such a
//! *forwarder* gets a special shape, and the object's shape names the class instead.
//!
//! Compiled code does not even make a forwarder that is written out in that call. All such objects of
//! a class share a *stand-in*, until the program asks one of them for its metatable.
//!
//! Invariants:
//! 1. Before a forwarder's names, values or metatable change, it gets an ordinary shape again, and
//!    its class's metatable stops being stable. Shapes that name the class then say nothing.
//! 2. A stand-in is never a value of the program, nor the metatable of a table with its own shape.

use super::table::flag;
use super::{Event, Meta, Shape, Table, TableSite};
use crate::gc::Gc;
use crate::heap::Heap;
use crate::value::{Tag, Value};

impl Shape {
    /// The class that all its tables forward to, and do nothing else by their metatables.
    #[inline]
    pub fn forwarded_class(&self) -> Option<Gc<Table>> {
        let Meta::Forwarded(class) = self.meta else { return None };
        class.shape().is_stable(None).then_some(class)
    }

    /// Whether all its tables have the same metamethods, as long as no watcher hears otherwise.
    pub fn tells_metamethods(&self) -> bool {
        matches!(self.meta, Meta::None | Meta::Fixed(_)) || self.forwarded_class().is_some()
    }
}

impl Gc<Table> {
    /// Whether this table, as a metatable, is likely to be shared by many. It then becomes part of
    /// their shape, which one that is made for a single table must not.
    pub fn deserves_own_shape(self, heap: &Heap) -> bool {
        const FIRST_USES_TRUSTED: u8 = 8;
        let shape = self.shape();
        let is_class = self.index_handler() == self.into();
        let is_trusted = !shape.is_one_off && shape.tables_promoted.get() < FIRST_USES_TRUSTED;
        let is_reused = self.has_flags(flag::WAS_METATABLE) && !shape.is_forwarder;
        // One without metamethods only marks its tables, and would split their shapes for nothing.
        let is_useful = shape.may_have_events() && (is_class || is_trusted || is_reused);
        shape.is_own || is_useful && self.may_be_adopted(heap)
    }

    /// The class that this metatable forwards to, if it does nothing else and that looks like a
    /// class. Scopes and defaults are inherited from too, but are too many for shapes of their own.
    pub fn class_to_forward_to(self, heap: &Heap) -> Option<Gc<Table>> {
        const MOST_ALIKE: u8 = 4;
        const FIELDS_EXAMINED: usize = 8;
        let shape = self.shape();
        let is_bare = shape.key_count() == 1 && shape.inline_slots() == 1;
        let class =
            self.index_handler().as_table().filter(|_| is_bare && shape.meta == Meta::None)?;
        let of_class = class.shape();
        let mut names = (0..FIELDS_EXAMINED).map_while(|slot| of_class.key(slot));
        let is_class = of_class.is_own
            || of_class.tables_promoted.get() < MOST_ALIKE
                && names.any(|name| class.get_short(name).is_function())
                && class.may_be_adopted(heap);
        (is_class && class != self).then_some(class)
    }

    /// What shapes are to say of this table as their metatable.
    fn as_meta(self, heap: &mut Heap) -> Meta {
        if self.deserves_own_shape(heap) {
            self.make_own(heap);
            return Meta::Fixed(self);
        }
        let Some(class) = self.class_to_forward_to(heap) else {
            self.header.set_flag(flag::WAS_METATABLE, true);
            return Meta::Varying;
        };
        class.make_own(heap);
        let shape = heap.forwarder_shape(false);
        self.set_shape(heap, shape);
        Meta::Forwarded(class)
    }

    /// Sets the metatable, without regard to finalizers.
    pub fn set_metatable(self, heap: &mut Heap, metatable: Option<Gc<Table>>) {
        let meta = metatable.map_or(Meta::None, |metatable| metatable.as_meta(heap));
        self.stop_forwarding(heap);
        if self.shape().is_own && self.metatable() != metatable {
            self.shape().note_change(heap, None, u8::from(self.metatable().is_some()));
        }
        let shape = heap.shape_with_meta(self.shape(), meta);
        self.set_shape(heap, shape);
        self.metatable.set(metatable);
        heap.barrier(self);
    }

    /// Its metatable, for the program to see.
    #[inline]
    pub fn shown_metatable(self, heap: &mut Heap) -> Option<Gc<Table>> {
        if let Some(stand_in) = self.metatable().filter(|table| table.shape().is_stand_in) {
            self.metatable.set(Some(heap.new_forwarder(stand_in.index_handler(), false)));
            heap.barrier(self);
        }
        self.metatable()
    }

    /// What stands in for the forwarders to this class.
    pub fn stand_in(self, heap: &mut Heap) -> Gc<Table> {
        self.make_own(heap);
        self.shape().stand_in.get().unwrap_or_else(|| {
            let stand_in = heap.new_forwarder(self.into(), true);
            self.shape().stand_in.set(Some(stand_in));
            heap.barrier(self.shape());
            stand_in
        })
    }

    /// Makes it an ordinary table, if it is a forwarder.
    #[inline]
    pub(super) fn stop_forwarding(self, heap: &mut Heap) {
        if self.shape().is_forwarder {
            let class = self.index_handler().as_table().expect("a forwarder has a class");
            class.shape().make_volatile(heap, None);
            let shape = heap.index_shape();
            shape.expect_stores(heap, shape.location(0), Tag::Table);
            self.set_shape(heap, shape);
        }
    }
}

impl Heap {
    #[cold]
    fn new_forwarder(&mut self, class: Value, is_stand_in: bool) -> Gc<Table> {
        let site = TableSite::new(self.forwarder_shape(is_stand_in));
        let forwarder = self.new_table_at(site);
        forwarder.inline_slots()[0].set(class);
        forwarder
    }

    /// The shape of `{ __index = … }` as a second argument.
    pub(super) fn index_shape(&mut self) -> Gc<Shape> {
        let name = self.event_name(Event::Index);
        self.new_site(std::iter::once(name), 0, true).shape()
    }
}
