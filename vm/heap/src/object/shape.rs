//! Shapes: which named fields a table has, where they are, and what its metatable is.
//!
//! Invariant: a key never leaves a table's shape and never moves, even when its value is nil.
//!
//! A *shared* shape never changes, and tables move from one to the next along weak transitions.
//! An *own* shape belongs to one table, such as the globals or a class, and changes in place.
//! Compiled code may assume what such a table holds, so every write to it passes its watches.

use std::cell::{Cell, RefCell};

use super::watch::Watches;
use super::{Array, Str, Table};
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

/// Where a field is: its offset in the table, or with the top bit set, in the table's spill.
/// Only a shape makes one, so it is always the start of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location(u32);

impl Location {
    const SPILLED: u32 = 1 << 31;

    const PACKED_SPILLED: u16 = 1 << 15;

    /// The same in 16 bits, for an inline cache, if it fits.
    #[inline(always)]
    pub fn pack(self) -> Option<u16> {
        let offset = u16::try_from(self.offset()).ok().filter(|&n| n < Location::PACKED_SPILLED)?;
        Some(offset | if self.is_spilled() { Location::PACKED_SPILLED } else { 0 })
    }

    /// # Safety
    /// `packed` must come from [`Location::pack`].
    #[inline(always)]
    pub unsafe fn unpack(packed: u16) -> Location {
        let spilled = if packed & Location::PACKED_SPILLED != 0 { Location::SPILLED } else { 0 };
        Location(u32::from(packed & !Location::PACKED_SPILLED) | spilled)
    }

    #[inline(always)]
    pub fn is_spilled(self) -> bool {
        self.0 & Location::SPILLED != 0
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        (self.0 & !Location::SPILLED) as usize
    }
}

/// What a shape says of its tables' metatable.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Meta {
    None,
    /// It is this table, which has its own shape.
    Fixed(Gc<Table>),
    /// Each table has one, but the shape does not say which. An own shape says nothing at all.
    Varying,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Transition {
    Key(Gc<Str>),
    Meta(Meta),
    HashedNames,
}

type Addition = (Gc<Str>, Gc<Shape>, Location);
type Bucket = Cell<(Option<Gc<Str>>, Location)>;
const NO_KEY: (Option<Gc<Str>>, Location) = (None, Location(0));

#[repr(C)]
pub struct Shape {
    /// Its length is the number of slots inside the table.
    header: Header,
    /// Finds keys by linear probing. It is at most half full, and its size is a power of two.
    index: RefCell<List<Bucket>>,
    /// A bit for each [`Event`] that may be among the table's keys.
    events: Cell<u32>,
    /// Some short strings may be keys of the hash part, so a key that is not here may yet exist.
    hashed_names: Cell<bool>,
    pub is_own: bool,
    /// Its tables come from constructors like the one in `setmetatable(t, { … })`.
    pub is_one_off: bool,
    /// How many of its tables have left it for a shape of their own.
    pub(super) tables_promoted: Cell<u8>,
    pub meta: Meta,
    /// Where `__index` is.
    pub(super) index_event: Cell<Option<Location>>,
    /// The latest transition that added a key, with that key and its location.
    last_addition: Cell<Option<Addition>>,
    keys: RefCell<List<Gc<Str>>>,
    /// For a shape with a metatable, the one without. Otherwise, the one that this extends.
    parent: Option<Gc<Shape>>,
    transitions: RefCell<Map<Transition, Gc<Shape>>>,
    pub(super) watches: Watches,
}

/// The empty shapes, by number of inline slots and whether they are one-off.
pub(crate) struct Shapes {
    empty: Map<(usize, bool), Gc<Shape>>,
    /// How many shapes have been made for computed keys.
    computed: usize,
}

impl Shapes {
    pub fn new(meter: &Meter) -> Shapes {
        Shapes { empty: meter.map(), computed: 0 }
    }

    pub fn trace(&self, marker: &mut Marker) {
        self.empty.values().for_each(|&shape| marker.object(shape));
    }
}

impl Shape {
    /// Further keys go to the hash part.
    pub(super) const MOST_SHARED_KEYS: usize = 64;
    const MOST_OWN_KEYS: usize = 4096;

    fn empty(meter: &Meter, inline_slots: usize) -> Shape {
        Shape {
            header: Header::new(Class::Shape, inline_slots as u32),
            index: RefCell::new(meter.list_of([Cell::new(NO_KEY)])),
            events: Cell::new(0),
            hashed_names: Cell::new(false),
            is_own: false,
            is_one_off: false,
            tables_promoted: Cell::new(0),
            meta: Meta::None,
            index_event: Cell::new(None),
            last_addition: Cell::new(None),
            keys: RefCell::new(meter.list()),
            parent: None,
            transitions: RefCell::new(meter.map()),
            watches: Watches::new(meter),
        }
    }

    /// A shape with the same keys, and no relation to this one.
    fn copy(&self) -> Shape {
        Shape {
            index: self.index.clone(),
            events: self.events.clone(),
            hashed_names: self.hashed_names.clone(),
            is_one_off: self.is_one_off,
            index_event: self.index_event.clone(),
            keys: self.keys.clone(),
            ..Shape::empty(self.keys.borrow().allocator(), self.inline_slots())
        }
    }

    #[inline(always)]
    pub fn inline_slots(&self) -> usize {
        self.header.len.get() as usize
    }

    #[inline]
    pub fn key_count(&self) -> usize {
        self.keys.borrow().len()
    }

    #[inline(always)]
    pub fn key(&self, slot: usize) -> Option<Gc<Str>> {
        self.keys.borrow().get(slot).copied()
    }

    #[inline(always)]
    pub fn location(&self, slot: usize) -> Location {
        let size = size_of::<Value>();
        Location(match slot.checked_sub(self.inline_slots()) {
            None => (size_of::<Table>() + slot * size) as u32,
            Some(spilled) => (Array::ITEMS_OFFSET + spilled * size) as u32 | Location::SPILLED,
        })
    }

    #[inline]
    pub(super) fn slot(&self, location: Location) -> usize {
        match location.is_spilled() {
            true => self.inline_slots() + location.offset() / size_of::<Value>(),
            false => (location.offset() - size_of::<Table>()) / size_of::<Value>(),
        }
    }

    /// The size of the spill that the shape's tables have.
    pub fn spill_capacity(&self) -> usize {
        match self.key_count().saturating_sub(self.inline_slots()) {
            0 => 0,
            spilled => spilled.next_power_of_two().max(4),
        }
    }

    #[inline(always)]
    pub fn find(&self, key: Gc<Str>) -> Option<Location> {
        // SAFETY: only `push_key` borrows the index mutably, and it calls nothing meanwhile. The
        // mask keeps probes in range.
        unsafe {
            let index = &*self.index.as_ptr();
            let mut at = key.short_hash() as usize;
            loop {
                let (other, location) = index.get_unchecked(at & (index.len() - 1)).get();
                if other? == key {
                    return Some(location);
                }
                at += 1;
            }
        }
    }

    #[inline(always)]
    pub fn may_have(&self, event: Event) -> bool {
        self.events.get() & 1 << event as u32 != 0
    }

    #[inline(always)]
    pub fn has_hashed_names(&self) -> bool {
        self.hashed_names.get()
    }

    pub fn has_room_for_key(&self) -> bool {
        self.key_count() < if self.is_own { Shape::MOST_OWN_KEYS } else { Shape::MOST_SHARED_KEYS }
    }

    /// The shape that adding `key` led to last time, and where that puts it.
    #[inline(always)]
    pub(super) fn recent_addition(&self, key: Gc<Str>) -> Option<(Gc<Shape>, Location)> {
        let (added, shape, location) = self.last_addition.get()?;
        (added == key).then_some((shape, location))
    }

    fn push_key(&self, key: Gc<Str>) {
        let mut keys = self.keys.borrow_mut();
        let mut index = self.index.borrow_mut();
        keys.push(key);
        let mut first = keys.len() - 1;
        if keys.len() * 2 > index.len() {
            let buckets = (keys.len() * 3).next_power_of_two();
            *index = keys.allocator().list_of(std::iter::repeat_n(Cell::new(NO_KEY), buckets));
            first = 0;
        }
        for (slot, &key) in keys.iter().enumerate().skip(first) {
            let probes = (key.short_hash() as usize..).map(|at| &index[at & (index.len() - 1)]);
            let free = probes.into_iter().find(|bucket| bucket.get().0.is_none());
            free.expect("half of it is free").set((Some(key), self.location(slot)));
        }
        if let Some(event) = key.header.flags.get().checked_sub(1) {
            self.events.set(self.events.get() | 1 << event);
            if event == Event::Index as u8 {
                self.index_event.set(Some(self.location(keys.len() - 1)));
            }
        }
    }

    fn allow_hashed_names(&self) {
        self.hashed_names.set(true);
        self.events.set(u32::MAX);
    }

    pub(crate) fn trace(&self, marker: &mut Marker) {
        marker.values(self.keys.borrow().iter().map(|&key| key.into()));
        marker.optional(self.parent);
        if let Meta::Fixed(metatable) = self.meta {
            marker.object(metatable);
        }
    }

    pub(crate) fn forget_dead_transitions(&self) {
        self.transitions.borrow_mut().retain(|_, &mut shape| Marker::is_marked(shape));
        let last = self.last_addition.get();
        self.last_addition.set(last.filter(|&(_, shape, _)| Marker::is_marked(shape)));
    }
}

impl Heap {
    fn new_shape(&mut self, shape: Shape) -> Gc<Shape> {
        let shape = self.allocate_owner(shape);
        self.tenure(shape);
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
        self.new_shape(Shape { is_own: true, meta: Meta::Varying, ..shape.copy() })
    }

    /// Keys are added to the shape without a metatable, so that it does not matter whether a
    /// table gets its fields or its metatable first.
    fn follow(&mut self, shape: Gc<Shape>, transition: Transition) -> Gc<Shape> {
        if let Some(&next) = shape.transitions.borrow().get(&transition) {
            return next;
        }
        let next = match (shape.parent.filter(|_| shape.meta != Meta::None), transition) {
            (Some(plain), Transition::Meta(meta)) => self.shape_with_meta(plain, meta),
            (Some(plain), _) => {
                let extended = self.follow(plain, transition);
                self.shape_with_meta(extended, shape.meta)
            }
            (None, _) => {
                let mut next = Shape { parent: Some(shape), ..shape.copy() };
                match transition {
                    Transition::Key(key) => next.push_key(key),
                    Transition::Meta(meta) => next.meta = meta,
                    Transition::HashedNames => next.allow_hashed_names(),
                }
                self.new_shape(next)
            }
        };
        shape.transitions.borrow_mut().insert(transition, next);
        next
    }

    /// Whether a computed key gets a slot. Records that are copied or decoded have the same few
    /// keys again and again, so a bounded number of shapes is spent on finding those.
    pub(super) fn admits_computed_key(&mut self, shape: Gc<Shape>, key: Gc<Str>) -> bool {
        const MOST_SHAPES: usize = 600;
        const MOST_KEYS: usize = 12;
        const MOST_SIBLINGS: usize = 12;
        let plain = shape.parent.filter(|_| shape.meta != Meta::None).unwrap_or(shape);
        let transitions = plain.transitions.borrow();
        if transitions.contains_key(&Transition::Key(key)) {
            return true;
        }
        let is_admitted = self.shapes.computed < MOST_SHAPES
            && shape.key_count() < MOST_KEYS
            && transitions.len() < MOST_SIBLINGS;
        self.shapes.computed += usize::from(is_admitted);
        is_admitted
    }

    /// Gives an own shape a slot for `key`. Its table must have room for that.
    pub(super) fn add_own_key(&mut self, shape: Gc<Shape>, key: Gc<Str>) {
        shape.push_key(key);
        self.barrier(shape);
    }

    /// The shape that a table of the shared `shape` has once it has a slot for `key`, and that slot.
    pub fn shape_with_key(&mut self, shape: Gc<Shape>, key: Gc<Str>) -> (Gc<Shape>, Location) {
        assert!(!shape.is_own);
        let location = shape.location(shape.key_count());
        let next = self.follow(shape, Transition::Key(key));
        if !shape.has_hashed_names() {
            shape.last_addition.set(Some((key, next, location)));
        }
        (next, location)
    }

    pub fn shape_with_meta(&mut self, shape: Gc<Shape>, meta: Meta) -> Gc<Shape> {
        if shape.is_own || shape.meta == meta {
            return shape;
        }
        self.follow(shape, Transition::Meta(meta))
    }

    pub(super) fn shape_with_hashed_names(&mut self, shape: Gc<Shape>) -> Gc<Shape> {
        if shape.is_own {
            shape.allow_hashed_names();
        }
        if shape.has_hashed_names() { shape } else { self.follow(shape, Transition::HashedNames) }
    }
}
