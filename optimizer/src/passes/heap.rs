//! `heap`: remembers what fields and items hold, and tells which references may be one object.
//!
//! Invariant: a cached value is what a load would give. A store removes the entries that it may
//! touch, and a call those in the areas that it may write. Immutable places are expressions.

use std::rc::Rc;

use moonwake_ir::{Areas, Const, Descr, Exit, Kind, Op, Opcode, Place, Storage};
use smallvec::SmallVec;

use crate::engine::Optimizer;
use crate::flow::Site;
use crate::range::Range;
use crate::state::Fact;
use crate::values::{Def, Expr, Val};
use crate::{Escape, Pass};

/// The most entries that a path remembers. The oldest goes first.
const CAPACITY: usize = 96;

/// What one field or item holds, or what a call that reads the heap gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cached {
    pub descr: Descr,
    /// The object, or the value that stands for the call.
    pub object: Val,
    pub index: Val,
    pub value: Val,
    /// The raw operation that made the entry, and whether it was a store.
    pub site: Site,
    pub stored: bool,
}

fn load_opcode(descr: Descr) -> Opcode {
    if matches!(descr, Descr::Field(_)) { Opcode::GetField } else { Opcode::GetItem }
}

fn loaded_fact(storage: Storage) -> Fact {
    match storage {
        Storage::U8 => Fact::Int(Range::BYTE, None),
        Storage::U32 => Fact::Int(Range::U32, None),
        _ => Fact::Unknown,
    }
}

/// Stands for the length of an array, of whichever type.
fn length_of(array: Val) -> Expr {
    Expr::new(Opcode::ArrayLen, array, Val::NONE)
}

impl Optimizer<'_> {
    pub fn place(&self, descr: Descr) -> Place {
        self.raw.descrs.place(descr).expect("a verified access names a field or an array type")
    }

    /// The areas whose change makes an entry stale.
    pub fn areas_of(&self, descr: Descr) -> Areas {
        match descr {
            Descr::Function(function) => self.raw.descrs[function].effects.reads,
            _ => self.place(descr).area,
        }
    }

    pub fn run_load(&mut self, op: &Op, kind: Kind, object: Val, index: Val) -> Val {
        let object = self.resolve(object);
        match (op.opcode, op.descr) {
            (Opcode::ArrayLen, _) => self.length(op.descr, object),
            (Opcode::InstanceOf, Descr::Type(ancestor)) => match self.ref_fact(object).class {
                Some(class) if self.has(Pass::Fold) => {
                    self.credit(Pass::Fold, "known class");
                    self.values.int(self.raw.descrs.is_subclass(class, ancestor).into())
                }
                _ => {
                    let expr = Expr::about(op.opcode, op.descr, object);
                    self.share(expr, kind, Fact::Int(Range::BOOL, None))
                }
            },
            _ => self.load(op.descr, object, index),
        }
    }

    pub fn length(&mut self, descr: Descr, array: Val) -> Val {
        let array = self.resolve(array);
        if let Some(length) = self.virtual_length(array) {
            return length;
        }
        let length = self.share_as(length_of(array), descr, Kind::Int, Fact::Unknown);
        self.learn_object(array, None);
        length
    }

    /// Notes the length of an array that was just made.
    pub fn learn_length(&mut self, array: Val, length: Val) {
        let value = self.values.expr(length_of(array), Kind::Int);
        self.set_fact(value, Fact::Same(length));
        self.narrow(length, Range::U32);
    }

    fn differ_in_length(&self, a: Val, b: Val) -> bool {
        let lengths = |array| Some(self.range(self.values.find(length_of(array))?));
        lengths(a).is_some_and(|a| lengths(b).is_some_and(|b| a.meet(b).is_none()))
    }

    /// An access is within bounds, so the array is an object and at least so long.
    fn learn_access(&mut self, object: Val, index: Val) {
        self.learn_object(object, None);
        if let Some(index @ 0..0xffff_ffff) = self.values.as_int(index) {
            let length = self.values.expr(length_of(object), Kind::Int);
            self.narrow(length, Range::between(index + 1, Range::U32.hi));
        }
    }

    pub fn load(&mut self, descr: Descr, object: Val, index: Val) -> Val {
        let (object, index) = (self.resolve(object), self.resolve(index));
        if let Some(value) = self.load_virtual(descr, object, index) {
            return value;
        }
        self.force_if_virtual(object);
        let (place, opcode) = (self.place(descr), load_opcode(descr));
        let (kind, fact) = (place.storage.kind(), loaded_fact(place.storage));
        let value = if place.immutable {
            self.share(Expr { opcode, descr, args: [object, index] }, kind, fact)
        } else if let Some(value) = self.cached(descr, object, index) {
            self.credit(Pass::Heap, "known content");
            return value;
        } else {
            self.flush_stores(|this, store| {
                store.descr == descr
                    && this.may_overlap((store.object, store.index), (object, index))
            });
            let value = self.values.fresh(Def::Opaque, kind);
            self.emit_value(value, fact, opcode, descr, &[object, index]);
            self.remember(descr, object, index, value, false);
            value
        };
        self.learn_access(object, index);
        value
    }

    /// `rest` is what follows the store in its raw block.
    pub fn store(&mut self, descr: Descr, object: Val, index: Val, value: Val, rest: &[Op]) {
        let (object, index) = (self.resolve(object), self.resolve(index));
        let place = self.place(descr);
        let content = match loaded_fact(place.storage) {
            Fact::Int(fits, _) if !self.range(value).within(fits) => {
                self.compute_with(Opcode::IntAnd, value, fits.hi)
            }
            _ => value,
        };
        if self.store_virtual(descr, object, index, content) {
            return;
        }
        self.force_if_virtual(object);
        if self.cached(descr, object, index).is_some_and(|old| self.is_same(old, content)) {
            return self.credit(Pass::Heap, "value is there already");
        }
        if place.immutable || !self.delay_store(descr, object, index, value, rest) {
            self.emit_store(descr, object, index, value);
        }
        self.forget_stored(descr, |this, entry| {
            this.may_overlap((entry.object, entry.index), (object, index))
                && !this.is_same(entry.value, content)
        });
        self.remember_content(descr, object, index, content);
        self.learn_access(object, index);
    }

    pub fn emit_store(&mut self, descr: Descr, object: Val, index: Val, value: Val) {
        let opcode = if index == Val::NONE { Opcode::SetField } else { Opcode::SetItem };
        let escape = std::mem::replace(&mut self.escape, Escape::Stored);
        let args = self.operands(&[object, index, value]);
        self.emit(opcode, descr, &args, None, Exit::None);
        self.escape = escape;
    }

    pub fn copy_items(&mut self, op: &Op) {
        let args = [0, 1, 2, 3, 4].map(|position| {
            let value = self.value(op.args[position]);
            self.resolve(value)
        });
        if self.copy_virtual_items(op.descr, args) {
            return;
        }
        self.flush_stores(|_, store| store.descr == op.descr);
        let operands = self.operands(&args);
        self.emit(op.opcode, op.descr, &operands, None, Exit::None);
        self.forget_stored(op.descr, |this, entry| {
            this.same_object(this.resolve(entry.object), args[1]) != Some(false)
        });
    }

    pub fn cached(&self, descr: Descr, object: Val, index: Val) -> Option<Val> {
        let (object, index) = (self.resolve(object), self.resolve(index));
        let found = self.state.heap.iter().rev().find(|entry| {
            entry.descr == descr
                && self.resolve(entry.object) == object
                && self.resolve(entry.index) == index
        });
        found.map(|entry| entry.value)
    }

    pub fn remember(&mut self, descr: Descr, object: Val, index: Val, value: Val, stored: bool) {
        if self.has(Pass::Heap) {
            let entry = Cached { descr, object, index, value, site: self.site, stored };
            let heap = self.own_heap();
            if heap.len() >= CAPACITY {
                heap.drain(..CAPACITY / 8);
            }
            heap.push(entry);
        }
    }

    /// Notes what has just been stored into a place.
    pub fn remember_content(&mut self, descr: Descr, object: Val, index: Val, value: Val) {
        let place = self.place(descr);
        if !place.immutable {
            return self.remember(descr, object, index, value, true);
        }
        let expr = Expr { opcode: load_opcode(descr), descr, args: [object, index] };
        let load = self.values.expr(expr, place.storage.kind());
        // A load before the store breaks the contract, and must not end up equal to itself.
        if self.entry(load).location.is_none() {
            self.set_fact(load, Fact::Same(value));
        }
    }

    /// Removes the chosen entries of `descr`, and the calls that read it.
    fn forget_stored(&mut self, descr: Descr, is_touched: impl Fn(&Self, &Cached) -> bool) {
        let area = self.place(descr).area;
        self.forget(|this, entry| match entry.descr {
            Descr::Function(_) => this.areas_of(entry.descr).overlaps(area),
            other => other == descr && is_touched(this, entry),
        });
    }

    pub fn forget_areas(&mut self, areas: Areas) {
        if areas != Areas::NONE {
            self.forget(|this, entry| this.is_clobbered(entry.descr, areas));
        }
    }

    pub fn is_clobbered(&self, descr: Descr, areas: Areas) -> bool {
        match descr {
            // A place may lie in several areas, so two calls can meet there with no area in common.
            Descr::Function(_) => areas != Areas::NONE,
            _ => areas == Areas::ALL || self.place(descr).area.overlaps(areas),
        }
    }

    fn forget(&mut self, is_stale: impl Fn(&Self, &Cached) -> bool) {
        let heap = &self.state.heap;
        let positions = (0..heap.len()).filter(|&position| is_stale(self, &heap[position]));
        let stale: SmallVec<[usize; 16]> = positions.collect();
        if !stale.is_empty() {
            let (mut stale, mut positions) = (stale.into_iter().peekable(), 0..);
            let is_kept = |_: &Cached| stale.next_if_eq(&positions.next().unwrap_or(0)).is_none();
            self.own_heap().retain(is_kept);
        }
    }

    /// The cache of this path alone, with room to grow.
    fn own_heap(&mut self) -> &mut Vec<Cached> {
        let heap = &mut self.state.heap;
        if Rc::strong_count(heap) > 1 {
            let mut copy = Vec::with_capacity(heap.len() + 12);
            copy.extend_from_slice(heap);
            *heap = Rc::new(copy);
        }
        Rc::make_mut(heap)
    }

    /// Whether two accesses through one descriptor, each an object and an index, may meet.
    pub fn may_overlap(&self, a: (Val, Val), b: (Val, Val)) -> bool {
        self.same_object(self.resolve(a.0), self.resolve(b.0)) != Some(false)
            && self.ints_equal(self.resolve(a.1), self.resolve(b.1)) != Some(false)
    }

    /// Whether two resolved references are equal, if the path knows.
    pub fn same_object(&self, a: Val, b: Val) -> Option<bool> {
        if a == b {
            return Some(true);
        }
        let (left, right) = (self.ref_fact(a), self.ref_fact(b));
        let is_apart = |a: Val, b: Val, fact: crate::state::RefFact| {
            self.values.as_const(b) == Some(Const::Ref(0)) && fact.nonnull
                || self.contents_of(a).is_some_and(|contents| !contents.is_string())
                || fact.born.is_some_and(|born| self.existed_before(b, born))
        };
        let differ = self.values.as_const(a).and(self.values.as_const(b)).is_some()
            || left.born.and(right.born).is_some()
            || left.class.zip(right.class).is_some_and(|(left, right)| left != right)
            || is_apart(a, b, left)
            || is_apart(b, a, right)
            || self.differ_in_length(a, b);
        if differ { Some(false) } else { self.noted(Expr::new(Opcode::PtrEq, a, b)) }
    }

    /// Whether `value` was settled before the value `moment` was made.
    fn existed_before(&self, value: Val, moment: Val) -> bool {
        let source = self.values.args_of(Opcode::Unbox, value).map_or(value, |[whole, _]| whole);
        match self.values.def(source) {
            Def::Const(_) | Def::Input => true,
            Def::Opaque => source < moment,
            _ => false,
        }
    }
}
