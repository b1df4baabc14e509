//! `virtuals`: keeps a new object as a list of values, and allocates it only where it escapes.
//!
//! Invariant: nothing that exists refers to a virtual object, so no call, store or other reference
//! can reach it. Once forced, it is an ordinary reference on that path.

use moonwake_ir::{Const, Descr, FieldId, FunctionId, Kind, Op, Opcode, TypeId, Var};
use moonwake_ir::{Exit, Layout};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::engine::Optimizer;
use crate::flow::Site;
use crate::state::{Entry, Fact, RefFact};
use crate::values::{Def, Val};
use crate::{Escape, Pass};

/// The longest virtual array.
const MAX_LENGTH: i64 = 64;
/// The longest copy from or to a real array that becomes single loads or stores.
const MAX_UNROLLED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Object(TypeId),
    Array(TypeId),
    /// The result of a call that builds a string of this type.
    String(TypeId, FunctionId),
}

impl Shape {
    pub fn type_id(self) -> TypeId {
        match self {
            Shape::Object(id) | Shape::Array(id) | Shape::String(id, _) => id,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Contents {
    pub shape: Shape,
    /// The fields that were written, by number; or all items or arguments, by position.
    pub slots: SmallVec<[(u32, Val); 6]>,
}

impl Contents {
    pub fn is_string(&self) -> bool {
        matches!(self.shape, Shape::String(..))
    }

    pub fn get(&self, key: u32) -> Option<Val> {
        match self.shape {
            Shape::Object(_) => self.slots.iter().find(|slot| slot.0 == key),
            _ => self.slots.get(key as usize),
        }
        .map(|slot| slot.1)
    }
}

impl Optimizer<'_> {
    #[inline]
    pub fn contents_of(&self, value: Val) -> Option<&Contents> {
        let Def::Object(_) = self.values.def(value) else { return None };
        match self.entry(value).fact {
            Fact::Virtual(index) => Some(&self.contents[index as usize]),
            _ => None,
        }
    }

    /// The object that `value` is or boxes, if the graph makes it. It may have been forced.
    #[inline]
    pub fn made_object(&self, value: Val) -> Option<Val> {
        let inner = match self.values.def(value) {
            Def::Boxed(_, payload) => payload,
            _ => value,
        };
        matches!(self.values.def(inner), Def::Object(_)).then_some(inner)
    }

    /// The virtual object that `value` is or boxes.
    #[inline]
    pub fn virtual_in(&self, value: Val) -> Option<Val> {
        self.made_object(value).filter(|&object| self.contents_of(object).is_some())
    }

    pub fn allocation_site(&self, object: Val) -> Site {
        match self.values.def(object) {
            Def::Object(site) => site,
            _ => self.site,
        }
    }

    pub fn set_contents(&mut self, object: Val, contents: Contents) {
        let fact = Fact::Virtual(self.contents.len() as u32);
        self.contents.push(contents);
        self.set_entry(object, Entry { location: None, fact });
    }

    pub fn new_virtual(&mut self, contents: Contents) -> Val {
        let object = self.values.fresh(Def::Object(self.site), Kind::Ref);
        self.set_contents(object, contents);
        object
    }

    /// What a field holds before it is written.
    pub fn initial(&mut self, descr: Descr) -> Val {
        self.values.constant(Const::zero(self.place(descr).storage.kind()))
    }

    /// Whether two different fields lie in the same bytes, so that no object has both.
    pub fn collide(&self, a: u32, b: u32) -> bool {
        let [x, y] = [a, b].map(|field| self.raw.descrs[FieldId(field)].place);
        a != b && x.offset < y.offset + y.storage.size() && y.offset < x.offset + x.storage.size()
    }

    pub fn run_allocation(&mut self, op: &Op, length: Val) -> Val {
        let Descr::Type(id) = op.descr else { unreachable!("a verified allocation has a type") };
        let length = self.resolve(length);
        let contents = match self.values.as_int(length) {
            _ if !self.has(Pass::Virtuals) => None,
            _ if length == Val::NONE => {
                Some(Contents { shape: Shape::Object(id), slots: SmallVec::new() })
            }
            Some(length @ 0..=MAX_LENGTH) => {
                let zero = self.initial(op.descr);
                let slots = (0..length as u32).map(|index| (index, zero)).collect();
                Some(Contents { shape: Shape::Array(id), slots })
            }
            _ => None,
        };
        if let Some(contents) = contents {
            self.credit(Pass::Virtuals, "allocated only where it escapes");
            return self.new_virtual(contents);
        }
        let object = self.values.fresh(Def::Object(self.site), Kind::Ref);
        let var = self.allocate(object, id, length);
        if self.has(Pass::Virtuals) {
            self.note_forcing(var, self.site, self.site, Escape::Length);
        }
        object
    }

    fn allocate(&mut self, object: Val, id: TypeId, length: Val) -> Var {
        let opcode = match self.raw.descrs[id].layout {
            Layout::Class { .. } => Opcode::NewWithVtable,
            Layout::Struct { .. } => Opcode::New,
            Layout::Array(_) => Opcode::NewArray,
        };
        let args = self.operands(&[length]);
        let var = self.emit_var(opcode, Descr::Type(id), &args, Kind::Ref);
        let fact = RefFact { nonnull: true, class: Some(id), born: Some(self.values.next()) };
        self.set_entry(object, Entry { location: Some(var), fact: Fact::Ref(fact) });
        if length != Val::NONE {
            self.learn_length(object, length);
        }
        var
    }

    pub fn virtual_length(&mut self, array: Val) -> Option<Val> {
        let contents = self.contents_of(array)?;
        match contents.shape {
            Shape::Array(_) => {
                let length = self.values.int(contents.slots.len() as i64);
                self.credit(Pass::Virtuals, "length of a virtual array");
                Some(length)
            }
            Shape::String(..) => Some(self.string_length(array)),
            Shape::Object(_) => None,
        }
    }

    /// The slot that an access means, if the object is virtual and has one for certain.
    fn slot_key(&self, descr: Descr, object: Val, index: Val) -> Option<u32> {
        let contents = self.contents_of(object)?;
        match (contents.shape, descr) {
            (Shape::Object(_), Descr::Field(field)) => Some(field.0),
            (Shape::Array(id), Descr::Type(accessed)) if id == accessed => {
                let index = u32::try_from(self.values.as_int(index)?).ok()?;
                ((index as usize) < contents.slots.len()).then_some(index)
            }
            _ => None,
        }
    }

    pub fn load_virtual(&mut self, descr: Descr, object: Val, index: Val) -> Option<Val> {
        if self.contents_of(object)?.is_string() {
            return self.string_item(descr, object, index);
        }
        let key = self.slot_key(descr, object, index)?;
        self.credit(Pass::Virtuals, "read from a virtual");
        self.contents_of(object)?.get(key).or_else(|| Some(self.initial(descr)))
    }

    /// Tells whether the object is virtual and has taken the store.
    pub fn store_virtual(&mut self, descr: Descr, object: Val, index: Val, value: Val) -> bool {
        let (Some(key), Fact::Virtual(position)) =
            (self.slot_key(descr, object, index), self.entry(object).fact)
        else {
            return false;
        };
        self.credit(Pass::Virtuals, "written to a virtual");
        self.described.invalidate(object);
        let mut position = position as usize;
        if position < self.shared_contents {
            self.set_contents(object, self.contents[position].clone());
            position = self.contents.len() - 1;
        }
        let mut slots = std::mem::take(&mut self.contents[position].slots);
        match slots.iter_mut().find(|slot| slot.0 == key) {
            Some(slot) => slot.1 = value,
            None => {
                // A join may have added a field that the object has only on other paths.
                slots.retain(|slot| !self.collide(slot.0, key));
                slots.push((key, value));
            }
        }
        self.contents[position].slots = slots;
        true
    }

    /// Tells whether the copy was done item by item, which keeps its arrays virtual.
    pub fn copy_virtual_items(&mut self, descr: Descr, args: [Val; 5]) -> bool {
        let [source, target, source_start, target_start, count] = args;
        let Some(count @ 0..=MAX_LENGTH) = self.values.as_int(count) else { return false };
        let is_direct = |array, start| {
            let contents = self.contents_of(array).filter(|contents| !contents.is_string());
            contents.is_some() && self.slot_key(descr, array, start).is_some()
        };
        let worthwhile = match (is_direct(source, source_start), is_direct(target, target_start)) {
            _ if count == 0 => self.has(Pass::Virtuals),
            (true, true) => true,
            (false, false) => false,
            _ => count as usize <= MAX_UNROLLED,
        };
        if !worthwhile {
            return false;
        }
        self.credit(Pass::Virtuals, "copied item by item");
        let items: SmallVec<[Val; MAX_UNROLLED]> = (0..count)
            .map(|offset| {
                let index = self.sum_of(source_start, offset);
                self.load(descr, source, index)
            })
            .collect();
        for (offset, item) in (0..).zip(items) {
            let index = self.sum_of(target_start, offset);
            self.store(descr, target, index, item, &[]);
        }
        true
    }

    /// An index plus a constant, which is constant if the index is, whichever passes are on.
    fn sum_of(&mut self, start: Val, offset: i64) -> Val {
        match self.values.as_int(start) {
            Some(start) => self.values.int(start.wrapping_add(offset)),
            None => self.compute_with(Opcode::IntAdd, start, offset),
        }
    }

    pub fn force_if_virtual(&mut self, value: Val) {
        if let Some(object) = self.virtual_in(value) {
            self.force(object);
        }
    }

    /// Allocates a virtual object and all that it reaches, the innermost first.
    pub fn force(&mut self, root: Val) -> Var {
        let by = self.site;
        let mut open = FxHashSet::default();
        let mut stack = vec![(root, 0)];
        // Stores that close a cycle wait until both objects exist.
        let mut closing = Vec::new();
        loop {
            let (object, next) = stack.pop().expect("the root is finished last");
            let contents = self.contents_of(object).expect("only virtuals are stacked");
            if let Some(&(_, value)) = contents.slots.get(next) {
                stack.push((object, next + 1));
                let inner = self.virtual_in(value);
                if let Some(inner) = inner.filter(|&inner| inner != root && open.insert(inner)) {
                    stack.push((inner, 0));
                }
                continue;
            }
            let contents = contents.clone();
            self.site = self.allocation_site(object);
            let var = self.materialize(object, contents, &mut closing);
            let reason = if object == root { self.escape } else { Escape::Held };
            self.note_forcing(var, self.site, by, reason);
            if object == root {
                for (descr, object, index, value) in closing {
                    self.initialize(descr, object, index, value);
                }
                self.site = by;
                return var;
            }
        }
    }

    fn materialize(
        &mut self,
        object: Val,
        contents: Contents,
        closing: &mut Vec<(Descr, Val, Val, Val)>,
    ) -> Var {
        self.described.invalidate(object);
        let var = match contents.shape {
            Shape::String(id, function) => return self.build_string(object, id, function),
            Shape::Object(id) => self.allocate(object, id, Val::NONE),
            Shape::Array(id) => {
                let length = self.values.int(contents.slots.len() as i64);
                self.allocate(object, id, length)
            }
        };
        for (key, value) in contents.slots {
            let (descr, index) = match contents.shape {
                Shape::Array(id) => (Descr::Type(id), self.values.int(key.into())),
                _ => (Descr::Field(FieldId(key)), Val::NONE),
            };
            if self.virtual_in(value).is_some() {
                closing.push((descr, object, index, value));
            } else {
                self.initialize(descr, object, index, value);
            }
        }
        var
    }

    fn initialize(&mut self, descr: Descr, object: Val, index: Val, value: Val) {
        let is_zero = self.constant_of(value) == Some(Const::zero(self.values.kind(value)));
        if !is_zero {
            let opcode = if index == Val::NONE { Opcode::SetField } else { Opcode::SetItem };
            let args = self.operands(&[object, index, value]);
            self.emit(opcode, descr, &args, None, Exit::None);
        }
        // Long arrays would crowd out the rest of the cache.
        if self.values.as_int(index).is_none_or(|index| !is_zero && index < MAX_UNROLLED as i64) {
            self.remember_content(descr, object, index, value);
        }
    }
}
