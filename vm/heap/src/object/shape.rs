//! Shapes: which named fields a table has, where they are, and what its metatable is.
//!
//! Invariant: a key never leaves a table's shape and never moves, even when its value is nil.
//!
//! A *shared* shape keeps its keys, and tables move from one to the next along weak transitions.
//! An *own* shape belongs to one table, such as the globals or a class, and changes in place.
//! Compiled code may assume what such a table holds, so every write to it passes its watches.
//!
//! A shape that extends another appends to that one's list of keys if it is the first to do so, and
//! otherwise *forks*, with a copy. Tables that would need too many shapes become dictionaries.

use std::cell::{Cell, RefCell};

use super::adoption::{Adoptions, Lineage};
use super::field_types::FieldTypes;
use super::location::Residents;
use super::watch::Watches;
use super::{Location, Naming, Str, Table};
use crate::collector::Marker;
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::{List, Map, Meter};
use crate::value::Value;

macro_rules! events {
    ($($event:ident $name:literal)*) => {
        /// A key of metatables that the VM itself looks up.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Event { $($event),* }

        impl Event {
            pub const NAMES: &[&str] = &[$($name),*];
        }
    };
}

events! {
    Index "__index" NewIndex "__newindex" Gc "__gc" Mode "__mode" Len "__len" Eq "__eq"
    Add "__add" Sub "__sub" Mul "__mul" Mod "__mod" Pow "__pow" Div "__div" FloorDiv "__idiv"
    And "__band" Or "__bor" Xor "__bxor" Shl "__shl" Shr "__shr" Neg "__unm" BitNot "__bnot"
    Lt "__lt" Le "__le" Concat "__concat" Call "__call" Close "__close" ToString "__tostring"
    Name "__name" Metatable "__metatable" Pairs "__pairs"
}

/// What a shape says of its tables' metatable.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Meta {
    None,
    /// It is this table, which has its own shape.
    Fixed(Gc<Table>),
    /// Each table has one like `{ __index = class }`, as long as [`Shape::forwarded_class`] says so.
    Forwarded(Gc<Table>),
    /// Each table has one, but the shape does not say which. An own shape says nothing at all.
    Varying,
}

impl Meta {
    /// The table that it names.
    pub fn table(self) -> Option<Gc<Table>> {
        match self {
            Meta::Fixed(table) | Meta::Forwarded(table) => Some(table),
            Meta::None | Meta::Varying => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Transition {
    Key(Gc<Str>),
    Meta(Meta),
    Dictionary,
    /// The name of an event becomes a key of a dictionary.
    HashedEvent(Gc<Str>),
}

type Addition = (Gc<Str>, Gc<Shape>, Location);
type Bucket = Cell<(Option<Gc<Str>>, Location)>;
const NO_KEY: (Option<Gc<Str>>, Location) = (None, Location::NOWHERE);

/// The keys of a chain of shapes, of which each has the first so many.
struct Keys {
    /// Finds keys by linear probing. It is at most half full, and its size is a power of two.
    index: List<Bucket>,
    list: List<Gc<Str>>,
    /// The indexes that it has outgrown, which the shapes from that time go on using.
    retired: List<List<Bucket>>,
}

#[repr(C)]
pub struct Shape {
    /// Its length is the number of slots inside the table.
    header: Header,
    /// An index of the holder's that has all of this shape's keys, and its size less one.
    index: Cell<*const Bucket>,
    mask: Cell<u32>,
    pub(crate) key_count: Cell<u32>,
    /// The location that the next key would get. Those of its own keys are lower.
    end: Cell<Location>,
    /// A bit for each [`Event`] that may be among the table's keys.
    events: Cell<u32>,
    /// Some short strings may be keys of the hash part, so a key that is not here may yet exist.
    hashed_names: Cell<bool>,
    pub is_own: bool,
    /// It is shared, and its tables have all their names in their hash part.
    pub is_dictionary: bool,
    /// Its tables come from constructors like the one in `setmetatable(t, { … })`.
    pub is_one_off: bool,
    /// Its tables are metatables that only forward to a class. It admits no store.
    pub is_forwarder: bool,
    /// Its tables are forwarders that many objects share, and that no program may see.
    pub is_stand_in: bool,
    /// How many of its tables have left it for a shape of their own.
    pub(super) tables_promoted: Cell<u8>,
    /// How often the way to it leaves the path that another table took first.
    forks: u8,
    /// The budget that it counts against.
    budget: Cell<Option<u8>>,
    /// The cache of lookups relies on what its table holds.
    pub(super) is_relied_on: Cell<bool>,
    pub meta: Meta,
    /// `__index`, if that is a key, and its slot if it has one.
    pub(super) index_event: Cell<Option<(Gc<Str>, Option<Location>)>>,
    /// The shape that has the keys, which is this one or one that it extends.
    holder: Cell<Option<Gc<Shape>>>,
    /// The latest transition that added a key, with that key and its location.
    last_addition: Cell<Option<Addition>>,
    pub(crate) field_types: FieldTypes,
    pub(crate) residents: Residents,
    keys: RefCell<Keys>,
    /// For a shape with a metatable, the one without. Otherwise, the one that this extends.
    parent: Option<Gc<Shape>>,
    pub(super) lineage: Cell<Lineage>,
    transitions: RefCell<Map<Transition, Gc<Shape>>>,
    /// How many of those were made for computed keys.
    computed_children: Cell<u8>,
    pub(super) watches: Watches,
    /// For the own shape of a class: what stands in for the forwarders to it.
    pub(super) stand_in: Cell<Option<Gc<Table>>>,
}

/// How many shapes stores may make. The first are for literal keys, by the number of forks: records
/// with optional fields fork without end, and must not use up what plain objects need. The last is
/// for computed keys.
const BUDGETS: [u32; 10] = [8192, 8192, 4096, 2048, 1024, 512, 256, 256, 256, 4096];
const COMPUTED: u8 = BUDGETS.len() as u8 - 1;

pub(crate) struct Shapes {
    /// The empty shapes, by number of inline slots and whether they are one-off.
    empty: Map<(usize, bool), Gc<Shape>>,
    /// Those of forwarders and of their stand-ins.
    forwarders: [Option<Gc<Shape>>; 2],
    /// How many shapes count against each budget.
    spent: [u32; BUDGETS.len()],
    pub(super) adoptions: Adoptions,
}

impl Shapes {
    pub fn new(meter: &Meter) -> Shapes {
        let adoptions = Adoptions::new(meter);
        Shapes { empty: meter.map(), forwarders: [None; 2], spent: [0; BUDGETS.len()], adoptions }
    }

    pub fn trace(&self, marker: &mut Marker) {
        self.empty.values().for_each(|&shape| marker.object(shape));
        self.forwarders.iter().for_each(|&shape| marker.optional(shape));
    }

    /// Gives back what a shape that is about to be freed has cost.
    pub fn refund(&mut self, shape: Gc<Shape>) {
        if shape.is_own {
            self.adoptions.note_death(shape.lineage.get());
        }
        let Some(budget) = shape.budget.get() else { return };
        self.spent[usize::from(budget)] -= 1;
        if let Some(parent) = shape.parent.filter(|&p| budget == COMPUTED && Marker::is_marked(p)) {
            parent.computed_children.update(|count| count - 1);
        }
    }
}

impl Shape {
    pub(super) const MOST_INLINE_SLOTS: usize = 64;
    const MOST_SHARED_KEYS: usize = 128;
    const MOST_OWN_KEYS: usize = 4096;

    fn empty(meter: &Meter, inline_slots: usize) -> Shape {
        let shape = Shape {
            header: Header::new(Class::Shape, inline_slots as u32),
            index: Cell::new(std::ptr::null()),
            mask: Cell::new(0),
            holder: Cell::new(None),
            key_count: Cell::new(0),
            end: Cell::new(Location::NOWHERE),
            events: Cell::new(0),
            hashed_names: Cell::new(false),
            is_own: false,
            is_dictionary: false,
            is_one_off: false,
            is_forwarder: false,
            is_stand_in: false,
            tables_promoted: Cell::new(0),
            forks: 0,
            budget: Cell::new(None),
            is_relied_on: Cell::new(false),
            meta: Meta::None,
            index_event: Cell::new(None),
            last_addition: Cell::new(None),
            keys: RefCell::new(Keys {
                index: meter.list(),
                list: meter.list(),
                retired: meter.list(),
            }),
            residents: Residents::new(true),
            field_types: FieldTypes::any(),
            parent: None,
            lineage: Cell::default(),
            transitions: RefCell::new(meter.map()),
            computed_children: Cell::new(0),
            watches: Watches::new(meter),
            stand_in: Cell::new(None),
        };
        shape.end.set(shape.location(0));
        shape
    }

    /// A shape that shares this one's keys, and has no other relation to it.
    fn copy(&self, meter: &Meter) -> Shape {
        Shape {
            index: self.index.clone(),
            mask: self.mask.clone(),
            holder: self.holder.clone(),
            key_count: self.key_count.clone(),
            end: self.end.clone(),
            events: self.events.clone(),
            hashed_names: self.hashed_names.clone(),
            is_dictionary: self.is_dictionary,
            is_one_off: self.is_one_off,
            forks: self.forks,
            lineage: self.lineage.clone(),
            residents: self.residents.clone(),
            field_types: self.field_types.clone(),
            index_event: self.index_event.clone(),
            ..Shape::empty(meter, self.inline_slots())
        }
    }

    #[inline(always)]
    fn shared_keys(&self) -> &Keys {
        // SAFETY: `new_shape` gives every shape a holder, which it keeps alive. Only `append_key`
        // borrows keys mutably, and nobody keeps this reference across that.
        unsafe { &*self.holder.get().unwrap_unchecked().keys.as_ptr() }
    }

    #[inline(always)]
    pub fn inline_slots(&self) -> usize {
        self.header.len.get() as usize
    }

    #[inline]
    pub fn key_count(&self) -> usize {
        self.key_count.get() as usize
    }

    #[inline(always)]
    pub fn key(&self, slot: usize) -> Option<Gc<Str>> {
        (slot < self.key_count()).then(|| self.shared_keys().list[slot])
    }

    #[inline(always)]
    pub fn location(&self, slot: usize) -> Location {
        match slot.checked_sub(self.inline_slots()) {
            None => Location::inline(slot),
            Some(spilled) => Location::spilled(spilled),
        }
    }

    #[inline]
    pub(super) fn slot(&self, location: Location) -> usize {
        match location.is_spilled() {
            true => self.inline_slots() + location.offset() / size_of::<Value>(),
            false => (location.offset() - size_of::<Table>()) / size_of::<Value>(),
        }
    }

    /// The least size of the spill that the shape's tables have.
    pub fn spill_capacity(&self) -> usize {
        match self.key_count().saturating_sub(self.inline_slots()) {
            0 => 0,
            spilled => spilled.next_power_of_two().max(4),
        }
    }

    #[inline(always)]
    pub fn find(&self, key: Gc<Str>) -> Option<Location> {
        Some(self.probe(key.short_hash(), |other| other == key)?.1)
    }

    /// The key that has this hash and these bytes.
    #[inline(always)]
    pub(super) fn find_key(&self, hash: u32, bytes: &[u8]) -> Option<Gc<Str>> {
        Some(
            self.probe(
                hash,
                #[inline(always)]
                |key| key.holds(bytes),
            )?
            .0,
        )
    }

    #[inline(always)]
    fn probe(&self, mut at: u32, is_it: impl Fn(Gc<Str>) -> bool) -> Option<(Gc<Str>, Location)> {
        loop {
            // SAFETY: the holder keeps the index, and the mask keeps probes in range.
            let (other, location) =
                unsafe { (*self.index.get().add((at & self.mask.get()) as usize)).get() };
            if is_it(other?) {
                return (location < self.end.get()).then_some((other?, location));
            }
            at = at.wrapping_add(1);
        }
    }

    #[inline(always)]
    pub fn may_have(&self, event: Event) -> bool {
        self.events.get() & 1 << event as u32 != 0
    }

    pub(super) fn may_have_events(&self) -> bool {
        self.events.get() != 0
    }

    #[inline(always)]
    pub fn has_hashed_names(&self) -> bool {
        self.hashed_names.get()
    }

    pub fn has_room_for_key(&self) -> bool {
        let most = if self.is_own { Shape::MOST_OWN_KEYS } else { Shape::MOST_SHARED_KEYS };
        self.key_count() < most && !self.has_hashed_names()
    }

    /// How many keys its tables are likely to end up with. Only copies of records are so regular.
    pub(super) fn expected_key_count(&self) -> usize {
        let is_computed = self.budget.get() == Some(COMPUTED);
        if is_computed { self.shared_keys().list.len() } else { self.key_count() }
    }

    /// The shape that adding `key` led to last time, and where that puts it.
    #[inline(always)]
    pub(super) fn recent_addition(&self, key: Gc<Str>) -> Option<(Gc<Shape>, Location)> {
        let (added, shape, location) = self.last_addition.get()?;
        (added == key).then_some((shape, location))
    }

    /// Appends to the keys that this shape holds. With `is_shared`, others may be using the index.
    fn append_key(&self, key: Gc<Str>, is_shared: bool) {
        let Keys { index, list, retired } = &mut *self.keys.borrow_mut();
        list.push(key);
        let mut first = list.len() - 1;
        if list.len() * 2 > index.len() {
            let buckets = (list.len() * 3).next_power_of_two();
            let larger = list.allocator().list_of(std::iter::repeat_n(Cell::new(NO_KEY), buckets));
            let old = std::mem::replace(index, larger);
            retired.extend(is_shared.then_some(old));
            first = 0;
        }
        for (slot, &key) in list.iter().enumerate().skip(first) {
            let probes = (key.short_hash() as usize..).map(|at| &index[at & (index.len() - 1)]);
            let free = probes.into_iter().find(|bucket| bucket.get().0.is_none());
            free.expect("half of it is free").set((Some(key), self.location(slot)));
        }
    }

    /// Notes that `key` is one of its tables' keys, in case it names an event.
    fn note_event(&self, key: Gc<Str>, location: Option<Location>) {
        if let Some(event) = key.header.flags.get().checked_sub(1) {
            self.events.set(self.events.get() | 1 << event);
            if event == Event::Index as u8 {
                self.index_event.set(Some((key, location)));
            }
        }
    }

    /// Lets an own shape's table have names in its hash part.
    pub(super) fn allow_hashed_names(&self) {
        self.hashed_names.set(true);
    }

    pub(crate) fn trace(&self, marker: &mut Marker) {
        marker.values(self.keys.borrow().list.iter().map(|&key| key.into()));
        marker.optional(self.parent);
        marker.optional(self.meta.table());
        marker.optional(self.stand_in.get());
    }

    pub(crate) fn forget_dead_transitions(&self) {
        self.transitions.borrow_mut().retain(|_, &mut shape| Marker::is_marked(shape));
        let last = self.last_addition.get();
        self.last_addition.set(last.filter(|&(_, shape, _)| Marker::is_marked(shape)));
    }
}

impl Gc<Shape> {
    /// Makes it the holder of its keys.
    fn unshare_keys(self) {
        let old = self.holder.get().filter(|_| self.key_count() > 0);
        self.keys.borrow_mut().index.push(Cell::new(NO_KEY));
        if let Some(old) = old {
            let keys = &old.shared_keys().list[..self.key_count()];
            keys.iter().for_each(|&key| self.append_key(key, false));
        }
        self.holder.set(Some(self));
        self.take_latest_index();
    }

    fn take_latest_index(self) {
        let index = &self.shared_keys().index;
        self.index.set(index.as_ptr());
        self.mask.set(index.len() as u32 - 1);
    }

    /// The same shape without a metatable.
    pub(super) fn plain(self) -> Gc<Shape> {
        self.parent.filter(|_| self.meta != Meta::None).unwrap_or(self)
    }

    /// Visits the shapes that have this one's slots, and a further key or a metatable.
    pub(super) fn for_each_child(self, visit: impl FnMut(Gc<Shape>)) {
        let transitions = self.transitions.borrow();
        transitions.values().copied().filter(|next| next.parent == Some(self)).for_each(visit);
    }
}

impl Heap {
    fn new_shape(&mut self, shape: Shape) -> Gc<Shape> {
        let shape = self.allocate_owner(shape);
        self.tenure(shape);
        if shape.parent.is_none() {
            shape.unshare_keys();
        }
        shape
    }

    pub(super) fn empty_shape(&mut self, inline_slots: usize, is_one_off: bool) -> Gc<Shape> {
        if let Some(&shape) = self.shapes.empty.get(&(inline_slots, is_one_off)) {
            return shape;
        }
        let shape = self.new_shape(Shape { is_one_off, ..Shape::empty(&self.meter, inline_slots) });
        self.shapes.empty.insert((inline_slots, is_one_off), shape);
        shape
    }

    pub(super) fn own_copy(&mut self, shape: Gc<Shape>) -> Gc<Shape> {
        let (residents, field_types) = (Residents::new(false), FieldTypes::any());
        let copy = Shape { residents, field_types, ..shape.copy(&self.meter) };
        self.new_shape(Shape { is_own: true, is_dictionary: false, meta: Meta::Varying, ..copy })
    }

    /// No transition leads to this shape or from it.
    pub fn forwarder_shape(&mut self, is_stand_in: bool) -> Gc<Shape> {
        if let Some(shape) = self.shapes.forwarders[usize::from(is_stand_in)] {
            return shape;
        }
        let ordinary = self.index_shape();
        let copy = ordinary.copy(&self.meter);
        copy.field_types.unset(copy.location(0));
        let shape = Shape { is_forwarder: true, is_stand_in, parent: Some(ordinary), ..copy };
        let shape = self.new_shape(shape);
        *self.shapes.forwarders[usize::from(is_stand_in)].insert(shape)
    }

    /// Gives an own shape, or one that no table has yet, a slot for `key`.
    pub(super) fn add_own_key(&mut self, shape: Gc<Shape>, key: Gc<Str>) {
        let slot = shape.key_count();
        let taken = shape.shared_keys().list.get(slot).copied();
        // An empty shape is never freed, so it would keep the keys of its first table for good.
        if taken.is_some_and(|taken| taken != key) || slot == 0 && !shape.is_own {
            shape.unshare_keys();
        }
        let holder = shape.holder.get().expect("every shape has one");
        if holder.shared_keys().list.len() == slot {
            holder.append_key(key, holder != shape);
            self.barrier(holder);
        }
        shape.take_latest_index();
        shape.note_event(key, Some(shape.location(slot)));
        if !shape.is_own {
            shape.residents.add(key, shape.location(slot));
            shape.lineage.update(|lineage| lineage.with(key));
        }
        shape.key_count.set(slot as u32 + 1);
        shape.end.set(shape.location(slot + 1));
    }

    /// Keys are added to the shape without a metatable, so that it does not matter whether a
    /// table gets its fields or its metatable first.
    fn follow(&mut self, shape: Gc<Shape>, transition: Transition) -> Gc<Shape> {
        if let Some(&next) = shape.transitions.borrow().get(&transition) {
            return next;
        }
        assert!(!shape.is_forwarder);
        let child = |heap: &Heap| Shape { parent: Some(shape), ..shape.copy(&heap.meter) };
        let next = match transition {
            Transition::Meta(meta) if shape.meta != Meta::None => {
                self.shape_with_meta(shape.plain(), meta)
            }
            _ if shape.meta != Meta::None => {
                let extended = self.follow(shape.plain(), transition);
                self.shape_with_meta(extended, shape.meta)
            }
            Transition::Meta(meta) => self.new_shape(Shape { meta, ..child(self) }),
            Transition::Key(key) => {
                let is_fork =
                    shape.shared_keys().list.get(shape.key_count()).is_some_and(|&k| k != key);
                let forks = shape.forks.saturating_add(is_fork.into());
                let next = self.new_shape(Shape { forks, ..child(self) });
                next.field_types.unset(shape.end.get());
                self.add_own_key(next, key);
                next
            }
            Transition::Dictionary => {
                let hashed_names = Cell::new(true);
                self.new_shape(Shape { hashed_names, is_dictionary: true, ..child(self) })
            }
            Transition::HashedEvent(key) => {
                let next = self.new_shape(child(self));
                next.note_event(key, None);
                next
            }
        };
        shape.transitions.borrow_mut().insert(transition, next);
        next
    }

    /// The shape that a table of the shared `shape` has once it has a slot for `key`, unless it
    /// should become a dictionary instead.
    ///
    /// Records that are copied or decoded have the same few computed keys again and again, so some
    /// shapes are spent on finding those. A table whose first name is probed for is no record.
    pub fn try_shape_with_key(
        &mut self,
        shape: Gc<Shape>,
        key: Gc<Str>,
        naming: Naming,
    ) -> Option<Gc<Shape>> {
        const MOST_COMPUTED_KEYS: usize = 24;
        const MOST_COMPUTED_CHILDREN: u8 = 16;
        if naming == Naming::Probed && shape.key_count() + shape.inline_slots() == 0 {
            return None;
        }
        let key_is_literal = naming == Naming::Literal;
        let known = shape.transitions.borrow().get(&Transition::Key(key)).copied();
        if let Some(next) = known {
            shape.last_addition.set(Some((key, next, shape.end.get())));
            return known;
        }
        let plain = shape.plain();
        if plain == shape || !plain.transitions.borrow().contains_key(&Transition::Key(key)) {
            let budget = if key_is_literal { plain.forks.min(COMPUTED - 1) } else { COMPUTED };
            let is_likely = key_is_literal
                || shape.key_count() < MOST_COMPUTED_KEYS
                    && plain.computed_children.get() < MOST_COMPUTED_CHILDREN;
            let spent = &mut self.shapes.spent[usize::from(budget)];
            if !is_likely || !shape.has_room_for_key() || *spent >= BUDGETS[usize::from(budget)] {
                return None;
            }
            *spent += 1;
            plain.computed_children.update(|count| count + u8::from(!key_is_literal));
            self.follow(plain, Transition::Key(key)).budget.set(Some(budget));
        }
        Some(self.shape_with_key(shape, key))
    }

    /// The same whatever the budgets say, for a shape that has room.
    pub fn shape_with_key(&mut self, shape: Gc<Shape>, key: Gc<Str>) -> Gc<Shape> {
        assert!(!shape.is_own && shape.has_room_for_key());
        let next = self.follow(shape, Transition::Key(key));
        shape.last_addition.set(Some((key, next, shape.end.get())));
        next
    }

    pub fn shape_with_meta(&mut self, shape: Gc<Shape>, meta: Meta) -> Gc<Shape> {
        if shape.is_own || shape.meta == meta {
            return shape;
        }
        self.follow(shape, Transition::Meta(meta))
    }

    /// All dictionaries with one metatable have one shape, whatever they were before.
    pub(super) fn dictionary_shape(&mut self, meta: Meta) -> Gc<Shape> {
        let empty = self.empty_shape(0, false);
        let plain = self.follow(empty, Transition::Dictionary);
        self.shape_with_meta(plain, meta)
    }

    /// The shape of a table once the name of an event is a key of its hash part.
    pub(super) fn shape_with_hashed_event(&mut self, shape: Gc<Shape>, key: Gc<Str>) -> Gc<Shape> {
        if shape.is_own {
            shape.note_event(key, None);
        }
        let is_known = shape.events.get() >> (key.header.flags.get() - 1) & 1 != 0;
        if is_known { shape } else { self.follow(shape, Transition::HashedEvent(key)) }
    }
}
