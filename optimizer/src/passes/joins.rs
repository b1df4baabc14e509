//! `joins`: makes one path of several, keeping all that they agree on.
//!
//! Invariant: a *column* holds one value for each path. If they are all the same, that value is
//! kept; if they are virtuals of one shape, each in no other column, the result is a virtual whose
//! slots are columns again; otherwise they are forced and become a block parameter.

use std::rc::Rc;

use moonwake_ir::{Descr, FieldId, Operand};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::engine::{Optimizer, Path};
use crate::passes::heap::Cached;
use crate::passes::virtuals::{Contents, Shape};
use crate::state::{Entry, Fact, State};
use crate::values::{Def, Val};
use crate::{Escape, Pass};

/// The most virtuals that stay so at a join or around a loop.
pub const MAX_VIRTUALS: usize = 256;

type Column = SmallVec<[Val; 6]>;
/// A shape, and a column for each slot.
type Layout = (Shape, Vec<(u32, Column)>);

fn uniform<T: PartialEq + Copy>(items: &[T]) -> Option<T> {
    items.iter().all(|item| *item == items[0]).then(|| items[0])
}

struct Join<'o, 'a> {
    optimizer: &'o mut Optimizer<'a>,
    paths: Vec<Path>,
    /// The values of the new block's parameters, with what is known of them.
    params: Vec<(Val, Fact)>,
    /// For each path, what it passes to them.
    passed: Vec<Vec<Operand>>,
    merged: FxHashMap<Column, Val>,
    /// The columns that became parameters.
    varying: Vec<(Column, Val)>,
    /// The merged virtuals whose slots are not merged yet.
    unfinished: Vec<(Val, Column)>,
}

impl Optimizer<'_> {
    pub fn join(&mut self, mut paths: Vec<Path>) -> Path {
        if paths.len() == 1 {
            return paths.swap_remove(0);
        }
        self.escape = Escape::Joined;
        for path in &mut paths {
            self.on(path, |this, _| this.flush_stores(|_, _| true));
        }
        let mut join = Join {
            optimizer: self,
            passed: vec![Vec::new(); paths.len()],
            paths,
            params: Vec::new(),
            merged: FxHashMap::default(),
            varying: Vec::new(),
            unfinished: Vec::new(),
        };
        let variables = join.optimizer.out.kinds.len();
        while join.force_mismatches() {}
        // Versions that meet again repeat allocations on each edge, which is growth like any other.
        let repeated = join.optimizer.out.kinds.len() - variables;
        join.optimizer.spare = join.optimizer.spare.saturating_sub(2 * repeated);
        join.finish()
    }
}

impl<'a> Join<'_, 'a> {
    /// Asks each path about its value in the column.
    fn each<R>(
        &mut self,
        column: &[Val],
        mut ask: impl FnMut(&mut Optimizer<'a>, Val) -> R,
    ) -> SmallVec<[R; 6]> {
        let mut answers = SmallVec::new();
        for (path, &value) in self.paths.iter_mut().zip(column) {
            answers.push(self.optimizer.on(path, |this, _| ask(this, value)));
        }
        answers
    }

    fn argument(&self, position: usize) -> Column {
        self.paths.iter().map(|path| path.args[position]).collect()
    }

    fn everywhere(&self, value: Val) -> Column {
        SmallVec::from_elem(value, self.paths.len())
    }

    /// The payloads, if all values have one tag.
    fn payloads(&mut self, column: &[Val]) -> Option<(moonwake_ir::Tag, Column)> {
        if self.optimizer.values.kind(column[0]) != moonwake_ir::Kind::Dyn {
            return None;
        }
        let (mut shared, mut payloads) = (None, Column::new());
        for (path, &value) in self.paths.iter_mut().zip(column) {
            let (tag, payload) = self.optimizer.on(path, |this, _| this.parts(value))?;
            if *shared.get_or_insert(tag) != tag {
                return None;
            }
            payloads.push(payload);
        }
        shared.zip(Some(payloads))
    }

    /// The common layout, if all values are virtuals that have one.
    fn layout(&mut self, column: &[Val]) -> Option<Layout> {
        let mut indexes = SmallVec::<[u32; 8]>::new();
        for (path, &value) in self.paths.iter().zip(column) {
            let Fact::Virtual(index) = self.optimizer.entry_in(&path.state, value).fact else {
                return None;
            };
            indexes.push(index);
        }
        if let Some(index) = uniform(&indexes).filter(|_| uniform(column).is_some()) {
            let Contents { shape, slots } = &self.optimizer.contents[index as usize];
            return Some((*shape, slots.iter().map(|s| (s.0, self.everywhere(s.1))).collect()));
        }
        let contents = |&index: &u32| self.optimizer.contents[index as usize].clone();
        let all: Vec<Contents> = indexes.iter().map(contents).collect();
        let (this, shape) = (&mut *self.optimizer, all[0].shape);
        let mut keys: SmallVec<[u32; 8]> = all[0].slots.iter().map(|slot| slot.0).collect();
        for contents in &all[1..] {
            match shape {
                _ if contents.shape != shape => return None,
                Shape::Array(_) if contents.slots.len() == keys.len() => continue,
                Shape::String(..) if uniform(column).is_some() => continue,
                Shape::Object(_) => {}
                _ => return None,
            }
            for &(key, _) in &contents.slots {
                if !keys.contains(&key) {
                    if keys.iter().any(|&other| this.collide(key, other)) {
                        return None;
                    }
                    keys.push(key);
                }
            }
        }
        let slots = keys.iter().map(|&key| {
            let initial = Descr::Field(FieldId(key));
            let values = all.iter().map(|c| c.get(key).unwrap_or_else(|| this.initial(initial)));
            (key, values.collect())
        });
        Some((shape, slots.collect()))
    }

    /// Forces the virtuals that cannot be merged, and tells whether there were any.
    fn force_mismatches(&mut self) -> bool {
        let count = self.paths[0].args.len();
        let mut work: Vec<Column> = (0..count)
            .filter(|&at| {
                self.paths.iter().any(|p| self.optimizer.made_object(p.args[at]).is_some())
            })
            .map(|position| self.argument(position))
            .collect();
        let (mut seen, mut claimed) = (FxHashSet::default(), FxHashSet::default());
        let mut forced = false;
        while let Some(column) = work.pop() {
            if column.iter().all(|&value| self.optimizer.made_object(value).is_none())
                || !self
                    .each(&column, |this, value| this.virtual_in(value).is_some())
                    .contains(&true)
            {
                continue;
            }
            let column = self.payloads(&column).map_or(column, |(_, payloads)| payloads);
            if !seen.insert(column.clone()) {
                continue;
            }
            let may_stay = self.optimizer.has(Pass::Joins)
                && seen.len() <= MAX_VIRTUALS
                && column.iter().enumerate().all(|(path, &object)| claimed.insert((path, object)));
            match may_stay.then(|| self.layout(&column)).flatten() {
                Some((_, slots)) => work.extend(slots.into_iter().map(|slot| slot.1)),
                None => {
                    self.each(&column, |this, value| this.force_if_virtual(value));
                    forced = true;
                }
            }
        }
        forced
    }

    fn merge(&mut self, column: Column) -> Val {
        let same = uniform(&column);
        if let Some(value) = same.filter(|&value| self.optimizer.made_object(value).is_none()) {
            return value;
        }
        if let Some(&value) = self.merged.get(&column) {
            return value;
        }
        let first = column[0];
        let value = if let Some((tag, payloads)) = self.payloads(&column) {
            let payload = self.merge(payloads);
            self.optimizer.boxed(tag, payload)
        } else if self.optimizer.on(&mut self.paths[0], |this, _| this.virtual_in(first).is_some())
        {
            let def = self.optimizer.values.def(first);
            let object =
                same.unwrap_or_else(|| self.optimizer.values.fresh(def, moonwake_ir::Kind::Ref));
            self.unfinished.push((object, column.clone()));
            object
        } else if let Some(value) =
            same.or_else(|| uniform(&self.each(&column, |o, v| o.resolve(v))))
        {
            value
        } else {
            let facts = self.each(&column, |this, value| this.summary(value));
            let value = self.parameter(&column, facts.into_iter().reduce(Fact::join));
            self.varying.push((column.clone(), value));
            value
        };
        self.merged.insert(column, value);
        value
    }

    fn parameter(&mut self, column: &[Val], fact: Option<Fact>) -> Val {
        let kind = self.optimizer.values.kind(column[0]);
        let value = self.optimizer.values.fresh(Def::Opaque, kind);
        let operands = self.each(column, |this, value| this.operand(value));
        self.pass(value, fact.unwrap_or_default(), &operands);
        value
    }

    fn pass(&mut self, value: Val, fact: Fact, operands: &[Operand]) {
        self.params.push((value, fact));
        self.passed.iter_mut().zip(operands).for_each(|(passed, &operand)| passed.push(operand));
    }

    /// The entry of a value that every path knows of, but not all in the same way.
    fn reconcile(&mut self, value: Val) -> Entry {
        let column = self.everywhere(value);
        let entries = self.each(&column, |this, value| *this.entry(value));
        let simplest = uniform(&self.each(&column, |this, value| this.resolve(value)));
        let fact = match simplest {
            _ if entries.iter().any(|entry| matches!(entry.fact, Fact::Virtual(_))) => {
                return Entry::default();
            }
            Some(simplest) if simplest != value => Fact::Same(simplest),
            _ => {
                let facts = self.each(&column, |this, value| match this.entry(value).fact {
                    Fact::Ref(_) => Fact::Ref(this.ref_fact(value)),
                    _ => this.summary(value),
                });
                facts.into_iter().reduce(Fact::join).unwrap_or_default()
            }
        };
        let locations: Option<SmallVec<[Operand; 4]>> =
            entries.iter().map(|entry| entry.location.map(Operand::Var)).collect();
        let location = locations.as_ref().and_then(|all| uniform(all)?.as_var());
        if let (Some(locations), None) = (locations, location) {
            self.pass(value, fact, &locations);
        }
        Entry { location, fact }
    }

    /// The entries of the first path's cache that all others have too.
    fn merge_heap(&mut self) -> Rc<Vec<Cached>> {
        let first = self.paths[0].state.heap.clone();
        let is_shared = self.paths.iter().all(|path| Rc::ptr_eq(&path.state.heap, &first));
        if is_shared {
            return first;
        }
        let mut kept = Vec::with_capacity(first.len());
        for (position, entry) in first.iter().enumerate() {
            if self.paths.iter().all(|path| path.state.heap.get(position) == Some(entry)) {
                kept.push(*entry);
                continue;
            }
            // The object may be the same everywhere, or one that a parameter stands for.
            let through_param = self.varying.iter().find(|(column, _)| column[0] == entry.object);
            let objects =
                [Some((self.everywhere(entry.object), entry.object)), through_param.cloned()];
            for (column, object) in objects.into_iter().flatten() {
                let found = self.each(&column, |this, object| {
                    let held = this.state.heap.iter().rev().find(|other| {
                        (other.descr, other.object, other.index)
                            == (entry.descr, object, entry.index)
                    });
                    held.map(|other| other.value)
                });
                if let Some(values) = found.into_iter().collect() {
                    kept.push(Cached { object, value: self.merge(values), ..*entry });
                }
            }
        }
        Rc::new(kept)
    }

    fn finish(mut self) -> Path {
        let keeps = self.optimizer.has(Pass::Joins);
        let args: Vec<Val> = (0..self.paths[0].args.len())
            .map(|position| {
                let first = self.paths[0].args[position];
                let is_shared = self.paths.iter().all(|path| path.args[position] == first);
                match keeps {
                    true if is_shared && self.optimizer.made_object(first).is_none() => first,
                    true => self.merge(self.argument(position)),
                    false => self.parameter(&self.argument(position), None),
                }
            })
            .collect();
        let heap = if keeps { self.merge_heap() } else { Rc::default() };
        let mut virtuals = Vec::new();
        while let Some((object, column)) = self.unfinished.pop() {
            let (shape, slots) = self.layout(&column).expect("mismatched virtuals were forced");
            let slots = slots.into_iter().map(|(key, column)| (key, self.merge(column))).collect();
            virtuals.push((object, Contents { shape, slots }));
        }

        let mut conflicts = Vec::new();
        let facts = self.paths[1..].iter().fold(self.paths[0].state.facts, |facts, path| {
            self.optimizer.tries.intersect(facts, path.state.facts, &mut conflicts)
        });
        conflicts.sort_unstable();
        conflicts.dedup();
        conflicts.retain(|&key| self.optimizer.tries.get(facts, key) != 0);
        let entries: Vec<_> = conflicts.iter().map(|&k| (Val(k), self.reconcile(Val(k)))).collect();

        let this = self.optimizer;
        let states = || self.paths.iter().map(|path| &path.state);
        let state = State {
            id: this.new_state_id(),
            facts,
            heap,
            delayed: Vec::new(),
            may_have_raised: states().any(|state| state.may_have_raised),
            results_lost: states().any(|state| state.results_lost),
            likely_count: self.paths[0].state.likely_count,
        };
        let block = this.new_block();
        for (path, passed) in self.paths.iter_mut().zip(self.passed) {
            this.on(path, |this, _| this.emit_jump(block, passed));
        }
        (this.state, this.block, this.site) = (state, block, self.paths[0].site);
        entries.into_iter().for_each(|(value, entry)| this.set_entry(value, entry));
        self.params.into_iter().for_each(|(value, fact)| this.add_param(value, fact));
        virtuals.into_iter().for_each(|(object, contents)| this.set_contents(object, contents));
        this.suspend(args)
    }
}
