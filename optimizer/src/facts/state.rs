//! Stores the knowledge of every path, and gives access to that of the current one.
//!
//! Invariant: a value that a raw variable, a fact or the heap cache names is *usable* on the path.
//! It is a constant, a virtual object, a variable of the output that dominates this point, or a
//! box or payload of such a value. Facts only grow along a path, except for virtuals' contents.

use moonwake_ir::{Const, Descr, Descrs, FieldId, Kind, Opcode, Place, Tag, TypeId, Var};

use crate::analysis::OpId;
use crate::facts::cache::{Access, DelayedStore, HeapCache};
use crate::facts::fact::{Contents, Entry, Fact, RefFact};
use crate::facts::range::Range;
use crate::facts::tables::MemoTables;
use crate::facts::trie::{Trie, Tries};
use crate::facts::values::{Def, Val, Values};
use crate::{Options, Pass};

/// The knowledge of one path. It is persistent, so [`Facts::fork`] copies it in constant time.
#[derive(Default)]
pub struct State {
    /// No other state has this number, by which a value remembers its latest entry.
    id: u32,
    /// From a value to the index of its [`Entry`].
    entries: Trie,
    cache: HeapCache,
    delayed: Vec<DelayedStore>,
    flags: Flags,
}

impl State {
    pub fn cache(&self) -> &HeapCache {
        &self.cache
    }
}

/// What a path knows that is about no single value.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    /// A call may have raised an exception that no guard has ruled out.
    pub may_have_raised: bool,
    /// The latest call may be one of a worker: that was called, or a loop was begun, since any other.
    pub results_may_be_packed: bool,
    /// It has polled since its latest call, and since the header of any loop.
    pub has_polled: bool,
    /// The constant that was last tested to be below a value, and that value: a guess at the start
    /// and the limit of a counted loop.
    pub likely_count: Option<(i64, Val)>,
}

pub struct Facts<'a> {
    descrs: &'a Descrs,
    options: Options,
    values: Values,
    memo_tables: MemoTables,
    tries: Tries,
    entries: Vec<Entry>,
    contents: Vec<Contents>,
    /// Contents below this index may belong to several states.
    shared_contents: usize,
    /// The virtuals that were written or forced since anyone asked.
    changed_virtuals: Vec<Val>,
    state: State,
    last_state_id: u32,
}

impl<'a> Facts<'a> {
    /// No knowledge yet, with room for a graph of `size` operations.
    pub fn new(descrs: &'a Descrs, options: Options, size: usize) -> Facts<'a> {
        let mut entries = Vec::with_capacity(2 * size);
        entries.push(Entry::default());
        Facts {
            descrs,
            options,
            values: Values::with_capacity(size),
            memo_tables: MemoTables::default(),
            tries: Tries::new(),
            entries,
            contents: Vec::new(),
            shared_contents: 0,
            changed_virtuals: Vec::new(),
            state: State { id: 1, ..State::default() },
            last_state_id: 1,
        }
    }

    pub fn has(&self, pass: Pass) -> bool {
        self.options.has(pass)
    }

    pub fn has_plain_strings(&self) -> bool {
        self.options.has_plain_strings()
    }

    pub fn descrs(&self) -> &'a Descrs {
        self.descrs
    }

    pub fn place(&self, descr: Descr) -> Place {
        self.descrs.place(descr).expect("a verified access names a field or an array type")
    }
    pub fn payload_kind(&self, tag: Tag) -> Option<Kind> {
        self.descrs.tags.get(usize::from(tag.0))?.payload
    }
    /// Whether two different fields lie in the same bytes, so that no object has both.
    pub fn fields_collide(&self, a: u32, b: u32) -> bool {
        let [x, y] = [a, b].map(|field| self.descrs[FieldId(field)].place);
        a != b && x.offset < y.offset + y.storage.size() && y.offset < x.offset + x.storage.size()
    }

    pub fn values(&self) -> &Values {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut Values {
        &mut self.values
    }

    pub fn memo_tables(&mut self) -> &mut MemoTables {
        &mut self.memo_tables
    }

    pub fn def(&self, value: Val) -> Def {
        self.values.def(value)
    }

    pub fn kind(&self, value: Val) -> Kind {
        self.values.kind(value)
    }

    pub fn as_const(&self, value: Val) -> Option<Const> {
        self.values.as_const(value)
    }

    pub fn as_int(&self, value: Val) -> Option<i64> {
        self.values.as_int(value)
    }

    #[inline]
    pub fn constant(&mut self, constant: Const) -> Val {
        self.values.constant(constant)
    }

    pub fn int(&mut self, value: i64) -> Val {
        self.values.constant(Const::Int(value))
    }

    pub fn fresh(&mut self, def: Def, kind: Kind) -> Val {
        self.values.fresh(def, kind)
    }

    /// What a field holds before it is written.
    pub fn initial(&mut self, descr: Descr) -> Val {
        self.constant(Const::zero(self.place(descr).storage.kind()))
    }

    /// A copy of the current state, which may then go its own way.
    pub fn fork(&mut self) -> State {
        self.tries.freeze();
        self.shared_contents = self.contents.len();
        let State { id, entries, ref cache, ref delayed, flags } = self.state;
        let copy = State { id, entries, cache: cache.clone(), delayed: delayed.clone(), flags };
        self.state.id = self.new_state_id();
        copy
    }

    /// Makes `other` the current state, and leaves the current one in its place.
    pub fn swap_state(&mut self, other: &mut State) {
        std::mem::swap(&mut self.state, other);
    }

    /// The state with what all of these agree on, none of which may have delayed stores. Also gives
    /// the values whose entries differ between them, which the caller must set anew.
    pub fn intersect(&mut self, states: &[&State], cache: HeapCache) -> (State, Vec<Val>) {
        let (mut entries, mut flags, mut conflicts) =
            (states[0].entries, states[0].flags, Vec::new());
        for state in &states[1..] {
            entries = self.tries.intersect(entries, state.entries, &mut conflicts);
            flags.may_have_raised |= state.flags.may_have_raised;
            flags.results_may_be_packed |= state.flags.results_may_be_packed;
            flags.has_polled &= state.flags.has_polled;
        }
        conflicts.sort_unstable();
        conflicts.dedup();
        conflicts.retain(|&key| self.tries.get(entries, key) != 0);
        let state = State { id: self.new_state_id(), entries, cache, delayed: Vec::new(), flags };
        (state, conflicts.into_iter().map(Val).collect())
    }

    fn new_state_id(&mut self) -> u32 {
        self.last_state_id += 1;
        self.last_state_id
    }

    pub fn flags(&self) -> &Flags {
        &self.state.flags
    }

    pub fn flags_mut(&mut self) -> &mut Flags {
        &mut self.state.flags
    }

    pub fn cache(&self) -> &HeapCache {
        &self.state.cache
    }

    pub(super) fn cache_mut(&mut self) -> &mut HeapCache {
        &mut self.state.cache
    }

    pub fn set_cache(&mut self, cache: HeapCache) {
        self.state.cache = cache;
    }

    pub fn delayed_stores(&self) -> &[DelayedStore] {
        &self.state.delayed
    }

    pub fn delay_store(&mut self, store: DelayedStore) {
        self.state.delayed.push(store);
    }

    /// Removes the first of the chosen delayed stores.
    pub fn take_delayed_store(
        &mut self,
        is_chosen: impl Fn(&Self, Access) -> bool,
    ) -> Option<DelayedStore> {
        let position = self.state.delayed.iter().position(|store| is_chosen(self, store.access))?;
        Some(self.state.delayed.remove(position))
    }

    #[inline]
    pub fn entry(&self, value: Val) -> &Entry {
        let index = match self.values.latest(value).get() {
            (state, index) if state == self.state.id => index,
            _ => self.find_entry(value),
        };
        &self.entries[index as usize]
    }

    #[inline(never)]
    fn find_entry(&self, value: Val) -> u32 {
        let index = self.tries.get(self.state.entries, value.0);
        self.values.latest(value).set((self.state.id, index));
        index
    }

    pub fn set_entry(&mut self, value: Val, entry: Entry) {
        if matches!(entry.fact, Fact::Same(_)) && self.as_const(value).is_none() {
            self.values.mark_replaced(value);
        }
        self.tries.set(&mut self.state.entries, value.0, self.entries.len() as u32);
        self.values.latest(value).set((self.state.id, self.entries.len() as u32));
        self.entries.push(entry);
    }

    pub fn set_fact(&mut self, value: Val, fact: Fact) {
        self.set_entry(value, Entry { location: self.entry(value).location, fact });
    }

    /// Notes that a variable of the output now holds `value`.
    pub fn set_location(&mut self, value: Val, var: Var) {
        self.set_entry(value, Entry { location: Some(var), fact: self.entry(value).fact });
    }

    /// A new value, of which only this is known: that `var` holds it.
    pub fn opaque(&mut self, var: Var, kind: Kind) -> Val {
        let value = self.values.fresh(Def::Opaque, kind);
        self.set_entry(value, Entry { location: Some(var), fact: Fact::Unknown });
        value
    }

    /// The simplest value known to equal `value`.
    #[inline]
    pub fn resolve(&self, mut value: Val) -> Val {
        while self.values.may_be_replaced(value)
            && let Fact::Same(simpler) = self.entry(value).fact
        {
            value = simpler;
        }
        value
    }

    /// Whether the path has the resolved `value` at no cost.
    #[inline]
    pub fn is_available(&self, value: Val) -> bool {
        matches!(self.def(value), Def::Const(_) | Def::Boxed(..))
            || self.entry(value).location.is_some()
    }

    /// The range of an integer, or of a dynamic value's tag.
    pub fn range(&self, value: Val) -> Range {
        let otherwise = match self.def(value) {
            Def::Const(Const::Int(value)) => return Range::constant(value),
            Def::Const(Const::Dyn(tag, _)) | Def::Boxed(tag, _) => {
                return Range::constant(tag.0.into());
            }
            Def::Expr(expr) if expr.opcode == Opcode::TagOf => return self.range(expr.args[0]),
            Def::Expr(expr) if expr.opcode == Opcode::ArrayLen => Range::U32,
            _ if self.kind(value) == Kind::Dyn => Range::BYTE,
            _ => Range::ALL,
        };
        match self.entry(value).fact {
            Fact::Int(range, _) => range,
            Fact::Same(_) => self.range(self.resolve(value)),
            _ => otherwise,
        }
    }

    /// What is known of a resolved reference.
    pub fn ref_fact(&self, value: Val) -> RefFact {
        let mut fact = match self.entry(value).fact {
            Fact::Ref(fact) => fact,
            Fact::Virtual(index) => {
                let class = Some(self.contents[index as usize].ty.type_id());
                RefFact { nonnull: true, class, allocated_before: None }
            }
            _ => RefFact::default(),
        };
        fact.nonnull |= match self.def(value) {
            Def::Const(constant) => constant != Const::Ref(0),
            Def::Expr(expr) => expr.opcode == Opcode::Unbox,
            _ => false,
        };
        fact
    }
    #[inline]
    pub fn contents_of(&self, value: Val) -> Option<&Contents> {
        let Def::Object(_) = self.def(value) else { return None };
        match self.entry(value).fact {
            Fact::Virtual(index) => Some(&self.contents[index as usize]),
            _ => None,
        }
    }

    /// The object that `value` is or boxes, if the graph makes it. It may have been forced.
    #[inline]
    pub fn made_object(&self, value: Val) -> Option<Val> {
        let inner = match self.def(value) {
            Def::Boxed(_, payload) => payload,
            _ => value,
        };
        matches!(self.def(inner), Def::Object(_)).then_some(inner)
    }

    /// The virtual object that `value` is or boxes.
    #[inline]
    pub fn virtual_in(&self, value: Val) -> Option<Val> {
        self.made_object(value).filter(|&object| self.contents_of(object).is_some())
    }

    /// The contents of a virtual string of this type. That may be an array whose bytes have all been
    /// written, since they are written only once.
    pub fn virtual_string(&self, value: Val, ty: TypeId) -> Option<&Contents> {
        let contents = self.contents_of(value).filter(|contents| contents.ty.type_id() == ty)?;
        let is_complete = || contents.slots.iter().all(|slot| self.as_int(slot.1) != Some(0));
        (contents.is_string() || is_complete()).then_some(contents)
    }

    /// The contents of a virtual on a path that is not the current one.
    pub fn contents_in(&self, state: &State, value: Val) -> Option<&Contents> {
        match self.entries[self.tries.get(state.entries, value.0) as usize].fact {
            Fact::Virtual(index) => Some(&self.contents[index as usize]),
            _ => None,
        }
    }

    pub fn set_contents(&mut self, object: Val, contents: Contents) {
        let fact = Fact::Virtual(self.contents.len() as u32);
        self.contents.push(contents);
        self.set_entry(object, Entry { location: None, fact });
    }

    /// A virtual that the raw operation `source` makes.
    pub fn new_virtual(&mut self, source: OpId, contents: Contents) -> Val {
        let object = self.values.fresh(Def::Object(source), Kind::Ref);
        self.set_contents(object, contents);
        object
    }

    /// Writes a field or an item of a virtual.
    pub fn set_slot(&mut self, object: Val, key: u32, value: Val) {
        let Fact::Virtual(position) = self.entry(object).fact else {
            unreachable!("only a virtual has slots")
        };
        self.changed_virtuals.push(object);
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
                slots.retain(|slot| !self.fields_collide(slot.0, key));
                slots.push((key, value));
            }
        }
        self.contents[position].slots = slots;
    }

    /// Notes that `object` now exists, in `var`.
    pub fn set_allocated(&mut self, object: Val, var: Var, fact: RefFact) {
        self.changed_virtuals.push(object);
        self.set_entry(object, Entry { location: Some(var), fact: Fact::Ref(fact) });
    }

    /// The virtuals that were written or forced since the last call, on any path.
    pub fn drain_changed_virtuals(&mut self) -> impl Iterator<Item = Val> {
        self.changed_virtuals.drain(..)
    }
}
