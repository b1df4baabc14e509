//! What the header of a loop assumes, and whether a back edge implies it.
//!
//! Invariant: facts about values from before the loop stay true in it, so only three things are
//! checked: the arguments, the virtuals that they reach, and the cached places that the loop may
//! write. Each is named by its *route* from the arguments, which is the same in every attempt.

use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use moonwake_ir::{BlockId, Descr, FieldId, Kind, Tag};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::engine::Optimizer;
use crate::flow::Loop;
use crate::passes::heap::Cached;
use crate::passes::joins::MAX_VIRTUALS;
use crate::passes::virtuals::{Contents, Shape};
use crate::range::Range;
use crate::state::{Bound, Fact, RefFact};
use crate::values::{Def, Val};
use crate::{Escape, Pass};

/// The most raw operations in a loop that finds out what changes by trying. A larger one starts
/// from what its text suggests, which saves attempts.
const MAX_PROBED_SIZE: usize = 150;

/// A hash of the steps that lead to a value. A collision only weakens an assumption too many.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route(u64);

impl Route {
    fn argument(position: usize) -> Route {
        Route(0).step(position)
    }

    fn cached(entry: &Cached) -> Route {
        Route(1).step((entry.descr, entry.site))
    }

    fn payload(self) -> Route {
        self.step(u64::MAX)
    }

    fn step(self, step: impl Hash) -> Route {
        Route(FxBuildHasher.hash_one((self.0, step, 1)))
    }
}

/// One way in which a back edge broke an assumption.
#[derive(Clone, Copy)]
enum Weakening {
    /// The value changes, and no more than this is known of it.
    Varies(Fact),
    Unbounded,
    /// The back edge passes this value, so only routes with the same one may share a parameter.
    Passes(Val),
    /// The object cannot stay virtual, or the place cannot stay cached.
    Lost,
    /// The loop writes another field of the virtual.
    Field(u32),
}

#[derive(Default)]
struct Hint {
    varies: Option<Fact>,
    unbounded: bool,
    /// A hash of what back edges were seen to pass.
    history: u64,
    lost: bool,
    fields: SmallVec<[u32; 2]>,
}

/// What earlier attempts have shown that a loop cannot assume.
#[derive(Default)]
pub struct Hints {
    by_route: FxHashMap<Route, Hint>,
    pub assume_nothing: bool,
}

#[derive(Clone, Copy)]
enum Want {
    /// The value that it had on entry.
    Same(Val),
    /// Any value with this fact, for the parameter at this position.
    Param(usize, Fact),
    /// A virtual like the header's object at this position.
    Object(usize),
}

#[derive(Clone, Copy)]
struct Slot {
    /// The route of the whole value.
    route: Route,
    /// If there is a tag, the value must have it, and `want` is about the payload.
    tag: Option<Tag>,
    want: Want,
}

struct Object {
    value: Val,
    route: Route,
    shape: Shape,
    slots: Vec<(u32, Slot)>,
}

pub struct Header {
    pub block: BlockId,
    args: Vec<Slot>,
    objects: Vec<Object>,
    cached: Vec<(Cached, Slot)>,
    /// Each parameter, with its fact and its value on entry.
    params: Vec<(Val, Fact, Val)>,
    pub hints: Hints,
    /// A back edge has broken an assumption, so this attempt is void.
    pub failed: bool,
}

/// How a back edge compares with a header.
#[derive(Default)]
pub struct Fit {
    /// The values for the parameters.
    pub passed: Vec<Val>,
    /// The virtuals that are where the header has none.
    pub surplus: Vec<Val>,
    weakenings: Vec<(Route, Weakening)>,
    /// An object exists where the header has a virtual.
    escaped: bool,
    /// A virtual has another shape than the header's.
    reshaped: bool,
    /// Virtuals pile up or grow from one iteration to the next, so no version would fit for long.
    grows: bool,
}

impl Fit {
    pub fn has_shape(&self) -> bool {
        self.surplus.is_empty() && !self.escaped && !self.reshaped && !self.grows
    }

    /// `is_kept` tells whether another back edge has the header's shape.
    pub fn deserves_version(&self, is_kept: bool) -> bool {
        !self.has_shape() && !self.grows && (is_kept || !self.escaped)
    }
}

impl Header {
    pub fn weaken(&mut self, fit: &Fit) {
        self.failed |= !fit.weakenings.is_empty();
        for &(route, weakening) in &fit.weakenings {
            let hint = self.hints.by_route.entry(route).or_default();
            match weakening {
                Weakening::Varies(fact) => {
                    hint.varies = Some(hint.varies.map_or(fact, |old| old.join(fact)));
                }
                Weakening::Passes(value) => hint.history = Route(hint.history).step(value).0,
                Weakening::Unbounded => hint.unbounded = true,
                Weakening::Lost => hint.lost = true,
                Weakening::Field(key) => hint.fields.push(key),
            }
        }
    }

    pub fn has_virtuals(&self) -> bool {
        !self.objects.is_empty()
    }

    fn hint(&self, route: Route) -> Option<&Hint> {
        self.hints.by_route.get(&route)
    }
}

/// The working state of [`Optimizer::open_header`].
struct Opening {
    header: Header,
    peeled_from: Option<Val>,
    /// The positions of the header's objects.
    positions: FxHashMap<Val, usize>,
    /// The positions of its parameters, by their value on entry and their history.
    twins: FxHashMap<(Val, u64), usize>,
}

/// The working state of [`Optimizer::fit`].
struct Matching<'h> {
    header: &'h Header,
    fit: Fit,
    /// For each of the header's objects, the virtual that takes its place.
    partners: Vec<Option<Val>>,
    taken: FxHashMap<Val, usize>,
    unchecked: Vec<usize>,
}

impl Optimizer<'_> {
    /// Ends the current path with a jump to a new header, and gives the arguments there.
    pub fn open_header(
        &mut self,
        args: Vec<Val>,
        mut hints: Hints,
        found: &Loop,
        peeled_from: Option<Val>,
    ) -> (Header, Vec<Val>) {
        self.escape = Escape::Carried;
        while self.force_lost(&args, &hints) {}
        self.state.may_have_raised |= found.raises;
        self.state.results_lost = true;
        if found.size > MAX_PROBED_SIZE && hints.by_route.is_empty() {
            self.guess_hints(&args, found, &mut hints);
        }
        let header = Header {
            block: BlockId(self.out.blocks.len() as u32),
            args: Vec::with_capacity(args.len()),
            objects: Vec::new(),
            cached: Vec::new(),
            params: Vec::new(),
            hints,
            failed: false,
        };
        let mut opening = Opening {
            header,
            peeled_from,
            positions: FxHashMap::default(),
            twins: FxHashMap::default(),
        };
        let mut inside = Vec::with_capacity(args.len());
        for (position, arg) in args.into_iter().enumerate() {
            let (slot, value) = self.generalize(&mut opening, arg, Route::argument(position), true);
            opening.header.args.push(slot);
            inside.push(value);
        }
        let virtuals = self.generalize_objects(&mut opening);
        let heap = self.generalize_heap(&mut opening, found);

        let header = opening.header;
        let passed = header.params.iter().map(|&(_, _, entry)| self.operand(entry)).collect();
        self.emit_jump(header.block, passed);
        self.block = self.new_block();
        self.state.heap = Rc::new(heap);
        header.params.iter().for_each(|&(param, fact, _)| self.add_param(param, fact));
        virtuals.into_iter().for_each(|(object, contents)| self.set_contents(object, contents));
        (header, inside)
    }

    /// Assumes of each argument that the loop assigns little more than its tag.
    fn guess_hints(&mut self, args: &[Val], found: &Loop, hints: &mut Hints) {
        for &(position, history) in &found.assigned {
            let (entry, route) = (args[position], Route::argument(position));
            if self.virtual_in(entry).is_some() {
                continue;
            }
            let (value, route, is_payload) = match self.parts(entry) {
                Some((_, payload)) => (payload, route.payload(), true),
                None => (entry, route, false),
            };
            let fact = match (self.values.kind(value), self.assumed_fact(value, None)) {
                (Kind::Int, Fact::Int(range, Some(Bound { slack: 0.., .. }))) => {
                    Fact::Int(Range::between(range.lo, i64::MAX), None)
                }
                (Kind::Int, _) => Fact::Int(Range::ALL, None),
                (Kind::Ref, _) => Fact::Ref(RefFact { nonnull: is_payload, ..RefFact::default() }),
                _ => Fact::Unknown,
            };
            hints.by_route.insert(route, Hint { varies: Some(fact), history, ..Hint::default() });
        }
    }

    /// Forces the virtuals that cannot go around the loop, and tells whether there were any.
    /// It finds each by the same route as `generalize` does.
    fn force_lost(&mut self, args: &[Val], hints: &Hints) -> bool {
        let roots = args.iter().enumerate().filter(|(_, arg)| self.virtual_in(**arg).is_some());
        let mut work: Vec<_> = roots.map(|(at, &arg)| (arg, Route::argument(at))).collect();
        let (mut seen, mut next, mut forced) = (FxHashSet::default(), 0, false);
        while let Some(&(value, route)) = work.get(next) {
            next += 1;
            let Some(object) = self.virtual_in(value).filter(|&object| seen.insert(object)) else {
                continue;
            };
            let is_lost = hints.by_route.get(&route).is_some_and(|hint| hint.lost);
            if is_lost || hints.assume_nothing || seen.len() > MAX_VIRTUALS {
                self.force(object);
                forced = true;
            } else if let Some(contents) = self.contents_of(object) {
                work.extend(contents.slots.iter().map(|&(key, value)| (value, route.step(key))));
            }
        }
        forced
    }

    /// What the header assumes in the place of `entry`, and the value that stands for it there.
    /// With `guess`, a value that the peeled iteration computed is taken to change in each one.
    fn generalize(
        &mut self,
        opening: &mut Opening,
        entry: Val,
        route: Route,
        guess: bool,
    ) -> (Slot, Val) {
        let header = &mut opening.header;
        if let Some(object) = self.virtual_in(entry) {
            let position = *opening.positions.entry(object).or_insert(header.objects.len());
            if let (true, Some(contents)) =
                (position == header.objects.len(), self.contents_of(object))
            {
                let shape = contents.shape;
                header.objects.push(Object { value: object, route, shape, slots: Vec::new() });
            }
            let tag = (object != entry).then(|| self.tag(entry)).flatten();
            return (Slot { route, tag, want: Want::Object(position) }, entry);
        }
        let is_young = |value: Val| {
            guess
                && opening.peeled_from.is_some_and(|first| value >= first)
                && self.constant_of(value).is_none()
        };
        let varies = |route| header.hint(route).is_some_and(|hint| hint.varies.is_some());
        let is_opaque = header.hints.assume_nothing || varies(route);
        let is_dynamic = self.values.kind(entry) == Kind::Dyn;
        if !(is_opaque || is_young(entry) || is_dynamic && varies(route.payload())) {
            return (Slot { route, tag: None, want: Want::Same(entry) }, entry);
        }
        let parts = if is_opaque { None } else { self.parts(entry) };
        let (tag, inner, inner_route) = match parts {
            Some((tag, payload)) => (Some(tag), payload, route.payload()),
            None => (None, entry, route),
        };
        let (hint, mut position) = (header.hint(inner_route), header.params.len());
        let mut fact = Fact::Unknown;
        if !header.hints.assume_nothing {
            // Values that start equal are assumed to stay equal.
            let key = (self.resolve(inner), hint.map_or(0, |hint| hint.history));
            position = *opening.twins.entry(key).or_insert(position);
            fact = self.assumed_fact(inner, hint);
        }
        if position == header.params.len() {
            let param = self.values.fresh(Def::Opaque, self.values.kind(inner));
            header.params.push((param, fact, inner));
        }
        let (param, fact, _) = header.params[position];
        let slot = Slot { route, tag, want: Want::Param(position, fact) };
        (slot, tag.map_or(param, |tag| self.boxed(tag, param)))
    }

    /// What to assume of a parameter that starts as `entry`.
    fn assumed_fact(&self, entry: Val, hint: Option<&Hint>) -> Fact {
        let on_entry = self.summary(entry);
        let fact = hint.and_then(|hint| hint.varies).map_or(on_entry, |seen| on_entry.join(seen));
        let (Fact::Int(range, _), Fact::Int(first, bound), Kind::Int) =
            (fact, on_entry, self.values.kind(entry))
        else {
            return fact;
        };
        if !self.has(Pass::Ranges) {
            return Fact::Unknown;
        }
        let likely = self.state.likely_count.and_then(|(start, limit)| {
            // After a peeled iteration, the counter is one further.
            let is_counter = matches!(first.as_constant()?.checked_sub(start)?, 0 | 1);
            Some(self.resolve(limit))
                .filter(|&limit| is_counter && first.hi <= self.range(limit).lo)
        });
        let bound = bound.or(likely.map(|limit| Bound { limit, slack: 0 }));
        let Some(bound) = bound.filter(|_| !hint.is_some_and(|hint| hint.unbounded)) else {
            return Fact::Int(range, None);
        };
        let highest = i128::from(self.range(bound.limit).hi) + i128::from(bound.slack);
        let below_limit = Range::clamped((i64::MIN.into(), highest));
        Fact::Int(range.meet(below_limit).unwrap_or(range), Some(bound))
    }

    fn generalize_objects(&mut self, opening: &mut Opening) -> Vec<(Val, Contents)> {
        let mut virtuals = Vec::new();
        while let Some(&Object { value, route, .. }) = opening.header.objects.get(virtuals.len()) {
            let mut contents = self.contents_of(value).expect("only virtuals are listed").clone();
            let added = opening.header.hint(route).map(|hint| hint.fields.clone());
            for key in added.into_iter().flatten() {
                let is_new = |slot: &(u32, Val)| slot.0 != key && !self.collide(slot.0, key);
                if matches!(contents.shape, Shape::Object(_)) && contents.slots.iter().all(is_new) {
                    contents.slots.push((key, self.initial(Descr::Field(FieldId(key)))));
                }
            }
            // A string never changes, so it is either the same one on the back edge or lost.
            let is_string = contents.is_string();
            for (key, value) in &mut contents.slots {
                let slot;
                (slot, *value) = match is_string && self.virtual_in(*value).is_none() {
                    true => (Slot { route, tag: None, want: Want::Same(*value) }, *value),
                    false => self.generalize(opening, *value, route.step(*key), true),
                };
                opening.header.objects[virtuals.len()].slots.push((*key, slot));
            }
            virtuals.push((value, contents));
        }
        virtuals
    }

    fn generalize_heap(&mut self, opening: &mut Opening, found: &Loop) -> Vec<Cached> {
        let mut kept = Vec::new();
        if opening.header.hints.assume_nothing {
            return kept;
        }
        for entry in self.state.heap.clone().iter() {
            if self.is_clobbered(entry.descr, found.clobbered) {
                continue;
            }
            let is_written = match entry.descr {
                Descr::Function(_) => found
                    .stored
                    .iter()
                    .any(|&stored| self.areas_of(stored).overlaps(self.areas_of(entry.descr))),
                place => found.stored.contains(&place),
            };
            if !is_written {
                kept.push(*entry);
                continue;
            }
            let is_young = |value| opening.peeled_from.is_some_and(|first| value >= first);
            let is_passing = is_young(entry.index) && self.values.as_const(entry.index).is_none()
                || is_young(entry.object) && self.made_object(entry.object).is_some();
            let is_doubtful =
                found.size > MAX_PROBED_SIZE && self.constant_of(entry.value).is_none();
            let route = Route::cached(entry);
            if !is_passing
                && !is_doubtful
                && !opening.header.hint(route).is_some_and(|hint| hint.lost)
            {
                let (slot, value) = self.generalize(opening, entry.value, route, entry.stored);
                opening.header.cached.push((*entry, slot));
                kept.push(Cached { value, ..*entry });
            }
        }
        kept
    }

    /// Compares the current path with a header. It emits nothing.
    pub fn fit(&mut self, header: &Header, args: &[Val]) -> Fit {
        let fit = Fit { passed: vec![Val::NONE; header.params.len()], ..Fit::default() };
        let partners = vec![None; header.objects.len()];
        let mut matching =
            Matching { header, fit, partners, taken: FxHashMap::default(), unchecked: Vec::new() };
        for (&slot, &arg) in header.args.iter().zip(args) {
            self.match_slot(&mut matching, slot, arg);
        }
        while let Some(position) = matching.unchecked.pop() {
            self.match_object(&mut matching, position);
        }
        for (entry, slot) in &header.cached {
            match self.cached(entry.descr, entry.object, entry.index) {
                Some(value) => self.match_slot(&mut matching, *slot, value),
                None => matching.fit.weakenings.push((slot.route, Weakening::Lost)),
            }
        }
        matching.fit
    }

    fn match_slot(&mut self, matching: &mut Matching, slot: Slot, value: Val) {
        if matches!(slot.want, Want::Same(entry) if entry == value) {
            return;
        }
        if let Want::Object(position) = slot.want {
            return self.match_partner(matching, position, slot.tag, value);
        }
        let fit = &mut matching.fit;
        if let Some(object) = self.virtual_in(value) {
            let is_string = self.contents_of(object).is_some_and(Contents::is_string);
            fit.grows |= is_string || matching.header.objects.iter().any(|o| o.value == object);
            fit.surplus.push(object);
        }
        let parts = self.parts(value);
        let weaken = |this: &Self, fit: &mut Fit, route, assumed: Fact, value| {
            let fact = match assumed.combine(this.summary(value), Range::widen) {
                Fact::Int(range, _) => Fact::Int(range, None),
                other => other,
            };
            let passes = Weakening::Passes(this.resolve(value));
            fit.weakenings.extend([(route, Weakening::Varies(fact)), (route, passes)]);
        };
        match slot.want {
            Want::Same(entry) if self.is_same(entry, value) => {}
            Want::Same(entry) => match (self.parts(entry), parts) {
                (Some((tag, old)), Some((new_tag, new))) if tag == new_tag => {
                    weaken(self, fit, slot.route.payload(), self.summary(old), new);
                }
                _ => weaken(self, fit, slot.route, self.summary(entry), value),
            },
            Want::Param(position, assumed) => {
                let (route, inner) = match (slot.tag, parts) {
                    (None, _) => (slot.route, value),
                    (Some(tag), Some((found, payload))) if tag == found => {
                        (slot.route.payload(), payload)
                    }
                    (Some(tag), _) => {
                        let tags = Fact::Int(Range::constant(tag.0.into()), None);
                        return weaken(self, fit, slot.route, tags, value);
                    }
                };
                let inner = self.resolve(inner);
                let (holds, is_bounded) = match (assumed, self.summary(inner)) {
                    (Fact::Int(range, bound), Fact::Int(found, _)) => {
                        let keeps = |b: Bound| {
                            self.is_at_most(inner, self.resolve(b.limit), b.slack.into())
                        };
                        (found.within(range), bound.is_none_or(keeps))
                    }
                    (_, found) => (assumed.join(found) == assumed, true),
                };
                let twin = fit.passed[position];
                if !holds || twin != Val::NONE && !self.is_same(twin, inner) {
                    weaken(self, fit, route, assumed, inner);
                }
                if !is_bounded {
                    fit.weakenings.push((route, Weakening::Unbounded));
                }
                if twin == Val::NONE {
                    fit.passed[position] = inner;
                }
            }
            Want::Object(_) => {}
        }
    }

    /// Lets `value` take the place of the header's object at `position`.
    fn match_partner(
        &mut self,
        matching: &mut Matching,
        position: usize,
        tag: Option<Tag>,
        value: Val,
    ) {
        let route = matching.header.objects[position].route;
        let object = self.virtual_in(value);
        let Some(object) = object.filter(|_| tag.is_none() || self.tag(value) == tag) else {
            matching.fit.escaped = true;
            return matching.fit.weakenings.push((route, Weakening::Lost));
        };
        match (matching.partners[position], *matching.taken.entry(object).or_insert(position)) {
            (None, first) if first == position => {
                matching.partners[position] = Some(object);
                matching.unchecked.push(position);
            }
            (Some(partner), _) if partner == object => {}
            _ => {
                matching.fit.reshaped = true;
                matching.fit.weakenings.push((route, Weakening::Lost));
            }
        }
    }

    fn match_object(&mut self, matching: &mut Matching, position: usize) {
        let object = &matching.header.objects[position];
        let partner = matching.partners[position].expect("only objects with a partner are checked");
        let contents = self.contents_of(partner).expect("a partner is virtual").clone();
        let has = |key| object.slots.iter().any(|slot| slot.0 == key);
        let added = || contents.slots.iter().map(|slot| slot.0).filter(|&key| !has(key));
        let is_alike = contents.shape == object.shape
            && match object.shape {
                Shape::Array(_) => contents.slots.len() == object.slots.len(),
                Shape::String(..) => partner == object.value,
                Shape::Object(_) => {
                    added().all(|key| object.slots.iter().all(|slot| !self.collide(slot.0, key)))
                }
            };
        if !is_alike {
            let is_object = matches!(object.shape, Shape::Object(_));
            *(if is_object { &mut matching.fit.reshaped } else { &mut matching.fit.grows }) = true;
            return matching.fit.weakenings.push((object.route, Weakening::Lost));
        }
        if matches!(object.shape, Shape::Object(_)) {
            matching
                .fit
                .weakenings
                .extend(added().map(|key| (object.route, Weakening::Field(key))));
        }
        for &(key, slot) in &object.slots {
            let value =
                contents.get(key).unwrap_or_else(|| self.initial(Descr::Field(FieldId(key))));
            self.match_slot(matching, slot, value);
        }
    }
}
