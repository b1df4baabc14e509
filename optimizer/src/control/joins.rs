//! `joins`: makes one path of several, keeping all that they agree on.
//!
//! Invariant: a *column* holds one value for each path. If they are all the same, that value is
//! kept; if they are virtuals of one type, each in no other column, the result is a virtual whose
//! slots are columns again; otherwise they are forced and become a block parameter.

use moonwake_ir::{Descr, FieldId, Kind, Operand, Tag};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::control::budget::Budget;
use crate::control::path::Path;
use crate::emitter::{Cursor, Emitter};
use crate::facts::{
    Access, Cached, Contents, Def, Entry, Fact, Facts, HeapCache, State, Val, VirtualType, prove,
    tags,
};
use crate::rules::force::{add_param, flush_all_stores, force_if_virtual, operand};
use crate::{Escape, Pass};

/// The most virtuals that stay so at a join or around a loop.
pub const MAX_VIRTUALS: usize = 256;

type Column = SmallVec<[Val; 6]>;

/// A type, and a column for each slot.
type MergedVirtual = (VirtualType, Vec<(u32, Column)>);
fn uniform<T: PartialEq + Copy>(items: &[T]) -> Option<T> {
    items.iter().all(|item| *item == items[0]).then(|| items[0])
}

/// Ends the paths with jumps to a new block, and gives the path that starts there.
pub fn join(
    facts: &mut Facts,
    out: &mut Emitter,
    budget: &mut Budget,
    mut paths: Vec<Path>,
) -> Path {
    if paths.len() == 1 {
        return paths.swap_remove(0);
    }
    out.set_escape(Escape::Joined);
    for path in &mut paths {
        path.extend(facts, out, |facts, out, _| flush_all_stores(facts, out));
    }
    let variables = out.graph().kinds.len();
    let mut join = Join {
        facts,
        out,
        passed: vec![Vec::new(); paths.len()],
        paths,
        params: Vec::new(),
        merged: FxHashMap::default(),
        varying: Vec::new(),
        unfinished: Vec::new(),
    };
    while join.force_mismatches() {}
    // Versions that meet again repeat allocations on each edge, which is growth like any other.
    budget.charge_versions(2 * (join.out.graph().kinds.len() - variables));
    join.finish()
}

struct Join<'j, 'f, 'e> {
    facts: &'j mut Facts<'f>,
    out: &'j mut Emitter<'e>,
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

impl Join<'_, '_, '_> {
    /// Asks each path about its value in the column.
    fn each<R>(
        &mut self,
        column: &[Val],
        mut ask: impl FnMut(&mut Facts, Val) -> R,
    ) -> SmallVec<[R; 6]> {
        let mut answers = SmallVec::new();
        for (path, &value) in self.paths.iter_mut().zip(column) {
            answers.push(path.inspect(self.facts, |facts, _| ask(facts, value)));
        }
        answers
    }

    /// Lets each path emit what its value in the column needs.
    fn extend_each<R>(
        &mut self,
        column: &[Val],
        action: fn(&mut Facts, &mut Emitter, Val) -> R,
    ) -> SmallVec<[R; 6]> {
        let mut results = SmallVec::new();
        for (path, &value) in self.paths.iter_mut().zip(column) {
            results
                .push(path.extend(self.facts, self.out, |facts, out, _| action(facts, out, value)));
        }
        results
    }

    fn argument(&self, position: usize) -> Column {
        self.paths.iter().map(|path| path.args()[position]).collect()
    }

    fn everywhere(&self, value: Val) -> Column {
        SmallVec::from_elem(value, self.paths.len())
    }

    /// The payloads, if all values have one tag.
    fn payloads(&mut self, column: &[Val]) -> Option<(Tag, Column)> {
        if self.facts.kind(column[0]) != Kind::Dyn {
            return None;
        }
        let (mut shared, mut payloads) = (None, Column::new());
        for (path, &value) in self.paths.iter_mut().zip(column) {
            let (tag, payload) = path.inspect(self.facts, |facts, _| tags::split(facts, value))?;
            if *shared.get_or_insert(tag) != tag {
                return None;
            }
            payloads.push(payload);
        }
        shared.zip(Some(payloads))
    }

    /// The common layout, if all values are virtuals that have one.
    fn layout(&mut self, column: &[Val]) -> Option<MergedVirtual> {
        let contents = |(path, &value): (&Path, &Val)| self.facts.contents_in(path.state(), value);
        let all: SmallVec<[&Contents; 6]> =
            self.paths.iter().zip(column).map(contents).collect::<Option<_>>()?;
        let ty = all[0].ty;
        if uniform(column).is_some() && all.iter().all(|contents| std::ptr::eq(*contents, all[0])) {
            return Some((ty, all[0].slots.iter().map(|s| (s.0, self.everywhere(s.1))).collect()));
        }
        let mut keys: SmallVec<[u32; 8]> = all[0].slots.iter().map(|slot| slot.0).collect();
        for contents in &all[1..] {
            match ty {
                _ if contents.ty != ty => return None,
                VirtualType::Array(_) if contents.slots.len() == keys.len() => continue,
                VirtualType::String(..) if uniform(column).is_some() => continue,
                VirtualType::Object(_) => {}
                _ => return None,
            }
            for &(key, _) in &contents.slots {
                if !keys.contains(&key) {
                    if keys.iter().any(|&other| self.facts.fields_collide(key, other)) {
                        return None;
                    }
                    keys.push(key);
                }
            }
        }
        let written = |key| all.iter().map(|contents| contents.get(key)).collect();
        let written: Vec<(u32, SmallVec<[Option<Val>; 6]>)> =
            keys.iter().map(|&key| (key, written(key))).collect();
        drop(all);
        let slots = written.into_iter().map(|(key, values)| {
            let mut initial = || self.facts.initial(Descr::Field(FieldId(key)));
            (key, values.into_iter().map(|value| value.unwrap_or_else(&mut initial)).collect())
        });
        Some((ty, slots.collect()))
    }

    /// Forces the virtuals that cannot be merged, and tells whether there were any.
    fn force_mismatches(&mut self) -> bool {
        let count = self.paths[0].args().len();
        let mut work: Vec<Column> = (0..count)
            .filter(|&at| self.paths.iter().any(|p| self.facts.made_object(p.args()[at]).is_some()))
            .map(|position| self.argument(position))
            .collect();
        let (mut seen, mut claimed) = (FxHashSet::default(), FxHashSet::default());
        let mut forced = false;
        while let Some(column) = work.pop() {
            if column.iter().all(|&value| self.facts.made_object(value).is_none())
                || !self
                    .each(&column, |facts, value| facts.virtual_in(value).is_some())
                    .contains(&true)
            {
                continue;
            }
            let column = self.payloads(&column).map_or(column, |(_, payloads)| payloads);
            if !seen.insert(column.clone()) {
                continue;
            }
            let may_stay = self.facts.has(Pass::Joins)
                && seen.len() <= MAX_VIRTUALS
                && column.iter().enumerate().all(|(path, &object)| claimed.insert((path, object)));
            match may_stay.then(|| self.layout(&column)).flatten() {
                Some((_, slots)) => work.extend(slots.into_iter().map(|slot| slot.1)),
                None => {
                    self.extend_each(&column, force_if_virtual);
                    forced = true;
                }
            }
        }
        forced
    }

    fn merge(&mut self, column: Column) -> Val {
        let same = uniform(&column);
        if let Some(value) = same.filter(|&value| self.facts.made_object(value).is_none()) {
            return value;
        }
        if let Some(&value) = self.merged.get(&column) {
            return value;
        }
        let first = column[0];
        let value = if let Some((tag, payloads)) = self.payloads(&column) {
            let payload = self.merge(payloads);
            tags::boxed(self.facts, tag, payload)
        } else if self.paths[0].inspect(self.facts, |facts, _| facts.virtual_in(first).is_some()) {
            let def = self.facts.def(first);
            let object = same.unwrap_or_else(|| self.facts.fresh(def, Kind::Ref));
            self.unfinished.push((object, column.clone()));
            object
        } else if let Some(value) =
            same.or_else(|| uniform(&self.each(&column, |facts, value| facts.resolve(value))))
        {
            value
        } else {
            let known = self.each(&column, |facts, value| prove::summary(facts, value));
            let value = self.parameter(&column, known.into_iter().reduce(Fact::join));
            self.varying.push((column.clone(), value));
            value
        };
        self.merged.insert(column, value);
        value
    }

    fn parameter(&mut self, column: &[Val], fact: Option<Fact>) -> Val {
        let kind = self.facts.kind(column[0]);
        let value = self.facts.fresh(Def::Opaque, kind);
        let operands = self.extend_each(column, operand);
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
        let entries = self.each(&column, |facts, value| *facts.entry(value));
        let simplest = uniform(&self.each(&column, |facts, value| facts.resolve(value)));
        let fact = match simplest {
            _ if entries.iter().any(|entry| matches!(entry.fact, Fact::Virtual(_))) => {
                return Entry::default();
            }
            Some(simplest) if simplest != value => Fact::Same(simplest),
            _ => {
                let known = self.each(&column, |facts, value| match facts.entry(value).fact {
                    Fact::Ref(_) => Fact::Ref(facts.ref_fact(value)),
                    _ => prove::summary(facts, value),
                });
                known.into_iter().reduce(Fact::join).unwrap_or_default()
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
    fn merge_heap(&mut self) -> HeapCache {
        let first = self.paths[0].state().cache().clone();
        if self.paths.iter().all(|path| path.state().cache().is_shared_with(&first)) {
            return first;
        }
        let mut kept = Vec::with_capacity(first.entries().len());
        for (position, entry) in first.entries().iter().enumerate() {
            if self
                .paths
                .iter()
                .all(|path| path.state().cache().entries().get(position) == Some(entry))
            {
                kept.push(*entry);
                continue;
            }
            // The object may be the same everywhere, or one that a parameter stands for.
            let through_param =
                self.varying.iter().find(|(column, _)| column[0] == entry.access.object);
            let objects = [
                Some((self.everywhere(entry.access.object), entry.access.object)),
                through_param.cloned(),
            ];
            for (column, object) in objects.into_iter().flatten() {
                let found = self.each(&column, |facts, object| {
                    let access = Access { object, ..entry.access };
                    let held =
                        facts.cache().entries().iter().rev().find(|other| other.access == access);
                    held.map(|other| other.value)
                });
                if let Some(values) = found.into_iter().collect() {
                    let access = Access { object, ..entry.access };
                    kept.push(Cached { access, value: self.merge(values), ..*entry });
                }
            }
        }
        HeapCache::new(kept)
    }

    fn finish(mut self) -> Path {
        let keeps = self.facts.has(Pass::Joins);
        let args: Vec<Val> = (0..self.paths[0].args().len())
            .map(|position| {
                let first = self.paths[0].args()[position];
                let is_shared = self.paths.iter().all(|path| path.args()[position] == first);
                match keeps {
                    true if is_shared && self.facts.made_object(first).is_none() => first,
                    true => self.merge(self.argument(position)),
                    false => self.parameter(&self.argument(position), None),
                }
            })
            .collect();
        let cache = if keeps { self.merge_heap() } else { HeapCache::default() };
        let mut virtuals = Vec::new();
        while let Some((object, column)) = self.unfinished.pop() {
            let (ty, slots) = self.layout(&column).expect("mismatched virtuals were forced");
            let slots = slots.into_iter().map(|(key, column)| (key, self.merge(column))).collect();
            virtuals.push((object, Contents { ty, slots }));
        }

        let states: SmallVec<[&State; 6]> = self.paths.iter().map(Path::state).collect();
        let (mut state, conflicts) = self.facts.intersect(&states, cache);
        drop(states);
        let entries: Vec<_> =
            conflicts.into_iter().map(|value| (value, self.reconcile(value))).collect();

        let (facts, out) = (self.facts, self.out);
        let block = out.new_block();
        for (path, passed) in self.paths.iter_mut().zip(self.passed) {
            path.extend(facts, out, |_, out, _| out.emit_jump(block, passed));
        }
        facts.swap_state(&mut state);
        out.move_to(Cursor { block, ..self.paths[0].cursor() });
        entries.into_iter().for_each(|(value, entry)| facts.set_entry(value, entry));
        self.params.into_iter().for_each(|(value, fact)| add_param(facts, out, value, fact));
        virtuals.into_iter().for_each(|(object, contents)| facts.set_contents(object, contents));
        Path::suspend(facts, out, args)
    }
}
