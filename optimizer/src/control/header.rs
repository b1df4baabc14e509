//! What the header of a loop assumes, and whether a back edge implies it.
//!
//! Invariant: facts about values from before the loop stay true in it, so only three things are
//! checked: the arguments, the virtuals that they reach, and the loads and results that the loop
//! may invalidate or that are about its parameters.

use moonwake_ir::{BlockId, Descr, FieldId, Kind, Opcode, Tag};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Escape;
use crate::analysis::{Invariants, Loop};
use crate::control::hints::{AccessPath, Hints, Weakening, assumed_fact};
use crate::control::joins::MAX_VIRTUALS;
use crate::control::path::Path;
use crate::control::peel::Preamble;
use crate::emitter::Emitter;
use crate::facts::{
    Access, Bound, Cached, Contents, Def, Expr, Fact, Facts, HeapCache, Range, Val, VirtualType,
    memory, prove, tags,
};
use crate::rules::force::{add_param, force, force_if_virtual, operand};

/// The most raw operations in a loop that finds out what changes by trying. A larger one starts
/// from what its text suggests, which saves attempts.
const MAX_PROBED_SIZE: usize = 150;
/// The most loads and results that one iteration hands to the next.
const MAX_HANDED_ON: usize = 8;

#[derive(Clone, Copy)]
enum Expected {
    /// The value that it had on entry.
    Same(Val),
    /// Any value with this fact, for the parameter at this position.
    Param(usize, Fact),
    /// A virtual like the header's object at this position.
    Object(usize),
}

/// What the header assumes of one argument, field, item or cached place.
#[derive(Clone, Copy)]
struct Assumption {
    /// The access path of the whole value.
    path: AccessPath,
    /// If there is a tag, the value must have it, and `expected` is about the payload.
    tag: Option<Tag>,
    expected: Expected,
}

/// A virtual that stays so around the loop.
struct CarriedVirtual {
    value: Val,
    path: AccessPath,
    ty: VirtualType,
    slots: Vec<(u32, Assumption)>,
}

/// A load or a result that every iteration starts with. It may name the header's parameters.
#[derive(Clone, Copy)]
enum Known {
    Place(Access),
    Result(Expr),
}

pub struct Header {
    block: BlockId,
    args: Vec<Assumption>,
    objects: Vec<CarriedVirtual>,
    known: Vec<(Known, Assumption)>,
    /// Each parameter, with its fact and its value on entry.
    params: Vec<(Val, Fact, Val)>,
    hints: Hints,
    /// A back edge has broken an assumption, so this attempt is void.
    failed: bool,
}

/// How a back edge compares with a header.
#[derive(Default)]
pub struct BackEdge {
    /// The values for the parameters.
    passed: Vec<Val>,
    /// The virtuals that are where the header has none.
    surplus: Vec<Val>,
    weakenings: Vec<(AccessPath, Weakening)>,
    /// An object exists where the header has a virtual.
    escaped: bool,
    /// A virtual has another type or sharing than the header's.
    reshaped: bool,
    /// Virtuals pile up or grow from one iteration to the next, so no version would fit for long.
    grows: bool,
}

impl BackEdge {
    pub fn has_virtual_state(&self) -> bool {
        self.surplus.is_empty() && !self.escaped && !self.reshaped && !self.grows
    }

    pub fn has_escaped(&self) -> bool {
        self.escaped
    }

    /// `is_kept` tells whether another back edge has the header's virtual state.
    pub fn deserves_version(&self, is_kept: bool) -> bool {
        !self.has_virtual_state() && !self.grows && (is_kept || !self.escaped)
    }
}

impl Header {
    /// Ends the current path with a jump to a new header, and gives the path that starts there.
    pub fn open(
        facts: &mut Facts,
        out: &mut Emitter,
        args: Vec<Val>,
        mut hints: Hints,
        (found, invariants): (&Loop, &Invariants),
        preamble: Option<Preamble>,
    ) -> (Header, Path) {
        out.set_escape(Escape::Carried);
        while force_lost(facts, out, &args, &hints) {}
        facts.flags_mut().may_have_raised |= found.raises;
        facts.flags_mut().results_may_be_packed = true;
        facts.flags_mut().has_polled = false;
        if found.size > MAX_PROBED_SIZE && hints.is_empty() {
            hints.guess(facts, &args, found, |at| invariants.kept_params.contains(&at));
        }
        let header = Header {
            block: BlockId(out.graph().blocks.len() as u32),
            args: Vec::with_capacity(args.len()),
            objects: Vec::new(),
            known: Vec::new(),
            params: Vec::new(),
            hints,
            failed: false,
        };
        let mut opening = Opening {
            header,
            preamble,
            is_rechecked: invariants.are_rechecked(),
            positions: FxHashMap::default(),
            equal_params: FxHashMap::default(),
        };
        let mut inside = Vec::with_capacity(args.len());
        for (position, arg) in args.into_iter().enumerate() {
            let (slot, value) =
                opening.generalize(facts, arg, AccessPath::argument(position), true);
            opening.header.args.push(slot);
            inside.push(value);
        }
        let virtuals = opening.generalize_objects(facts);
        let mut cache = opening.generalize_heap(facts, found);
        let results = opening.hand_on(facts, &mut cache);

        let header = opening.header;
        let passed =
            header.params.iter().map(|&(_, _, entry)| operand(facts, out, entry)).collect();
        out.emit_jump(header.block, passed);
        let block = out.new_block();
        out.switch_to_block(block);
        facts.set_cache(HeapCache::new(cache));
        header.params.iter().for_each(|&(param, fact, _)| add_param(facts, out, param, fact));
        virtuals.into_iter().for_each(|(object, contents)| facts.set_contents(object, contents));
        results.into_iter().for_each(|(name, value)| facts.set_fact(name, Fact::Same(value)));
        (header, Path::suspend(facts, out, inside))
    }

    /// Compares the current path, as a back edge, with this header. It emits nothing.
    pub fn compare(&self, facts: &mut Facts, args: &[Val]) -> BackEdge {
        let header = self;
        let edge = BackEdge { passed: vec![Val::NONE; header.params.len()], ..BackEdge::default() };
        let partners = vec![None; header.objects.len()];
        let mut matching =
            Matching { header, edge, partners, taken: FxHashMap::default(), unchecked: Vec::new() };
        for (&slot, &arg) in header.args.iter().zip(args) {
            matching.match_slot(facts, slot, arg);
        }
        while let Some(position) = matching.unchecked.pop() {
            matching.match_object(facts, position);
        }
        for &(known, slot) in &header.known {
            matching.match_known(facts, known, slot);
        }
        matching.edge
    }

    /// Ends the current path with a jump to this header, or notes why it cannot.
    pub fn jump_back(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        mut edge: BackEdge,
        args: &[Val],
    ) {
        out.set_escape(Escape::Carried);
        while !edge.surplus.is_empty() {
            edge.surplus.iter().for_each(|&object| force_if_virtual(facts, out, object));
            edge = self.compare(facts, args);
        }
        self.failed |= !edge.weakenings.is_empty();
        edge.weakenings.iter().for_each(|&(path, weakening)| self.hints.weaken(path, weakening));
        if !self.failed {
            let args = edge.passed.iter().map(|&value| operand(facts, out, value)).collect();
            out.emit_jump(self.block, args);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn has_virtuals(&self) -> bool {
        !self.objects.is_empty()
    }

    pub fn assumes_nothing(&self) -> bool {
        self.hints.assume_nothing()
    }

    pub fn into_hints(self) -> Hints {
        self.hints
    }
}

/// Forces the virtuals that cannot go around the loop, and tells whether there were any.
/// It finds each by the same access path as `generalize` does.
fn force_lost(facts: &mut Facts, out: &mut Emitter, args: &[Val], hints: &Hints) -> bool {
    let roots = args.iter().enumerate().filter(|(_, arg)| facts.virtual_in(**arg).is_some());
    let mut work: Vec<_> = roots.map(|(at, &arg)| (arg, AccessPath::argument(at))).collect();
    let (mut seen, mut next, mut forced) = (FxHashSet::default(), 0, false);
    while let Some(&(value, path)) = work.get(next) {
        next += 1;
        let Some(object) = facts.virtual_in(value).filter(|&object| seen.insert(object)) else {
            continue;
        };
        let is_lost = hints.is_lost(path);
        if is_lost || hints.assume_nothing() || seen.len() > MAX_VIRTUALS {
            force(facts, out, object);
            forced = true;
        } else if let Some(contents) = facts.contents_of(object) {
            work.extend(contents.slots.iter().map(|&(key, value)| (value, path.step(key))));
        }
    }
    forced
}

/// The working state of [`Header::open`].
struct Opening {
    header: Header,
    preamble: Option<Preamble>,
    /// The back edges load again what calls may have written.
    is_rechecked: bool,
    /// The positions of the header's objects.
    positions: FxHashMap<Val, usize>,
    /// The positions of its parameters, by their value on entry and their history.
    equal_params: FxHashMap<(Val, u64), usize>,
}

impl Opening {
    /// What the header assumes in the place of `entry`, and the value that stands for it there.
    /// With `guess`, a value that the peeled iteration computed is taken to change in each one.
    fn generalize(
        &mut self,
        facts: &mut Facts,
        entry: Val,
        path: AccessPath,
        guess: bool,
    ) -> (Assumption, Val) {
        let header = &mut self.header;
        if let Some(object) = facts.virtual_in(entry) {
            let position = *self.positions.entry(object).or_insert(header.objects.len());
            if let (true, Some(contents)) =
                (position == header.objects.len(), facts.contents_of(object))
            {
                let ty = contents.ty;
                header.objects.push(CarriedVirtual { value: object, path, ty, slots: Vec::new() });
            }
            let tag = (object != entry).then(|| tags::known_tag(facts, entry)).flatten();
            return (Assumption { path, tag, expected: Expected::Object(position) }, entry);
        }
        let is_young = |value: Val| {
            guess
                && self.preamble.is_some_and(|preamble| preamble.has_made(value))
                && tags::constant_of(facts, value).is_none()
        };
        let varies = |path| header.hints.get(path).is_some_and(|hint| hint.varies.is_some());
        let is_opaque = header.hints.assume_nothing() || varies(path);
        let is_dynamic = facts.kind(entry) == Kind::Dyn;
        if !(is_opaque || is_young(entry) || is_dynamic && varies(path.payload())) {
            return (Assumption { path, tag: None, expected: Expected::Same(entry) }, entry);
        }
        let parts = if is_opaque { None } else { tags::split(facts, entry) };
        let (tag, inner, inner_path) = match parts {
            Some((tag, payload)) => (Some(tag), payload, path.payload()),
            None => (None, entry, path),
        };
        let (hint, mut position) = (header.hints.get(inner_path), header.params.len());
        let mut fact = Fact::Unknown;
        if !header.hints.assume_nothing() {
            // Values that start equal are assumed to stay equal.
            let key = (facts.resolve(inner), hint.map_or(0, |hint| hint.history));
            position = *self.equal_params.entry(key).or_insert(position);
            fact = assumed_fact(facts, inner, hint);
        }
        if position == header.params.len() {
            let param = facts.fresh(Def::Opaque, facts.kind(inner));
            header.params.push((param, fact, inner));
        }
        let (param, fact, _) = header.params[position];
        let slot = Assumption { path, tag, expected: Expected::Param(position, fact) };
        (slot, tag.map_or(param, |tag| tags::boxed(facts, tag, param)))
    }

    fn generalize_objects(&mut self, facts: &mut Facts) -> Vec<(Val, Contents)> {
        let mut virtuals = Vec::new();
        while let Some(&CarriedVirtual { value, path, .. }) =
            self.header.objects.get(virtuals.len())
        {
            let mut contents = facts.contents_of(value).expect("only virtuals are listed").clone();
            let added = self.header.hints.get(path).map(|hint| hint.fields.clone());
            for key in added.into_iter().flatten() {
                let is_new =
                    |slot: &(u32, Val)| slot.0 != key && !facts.fields_collide(slot.0, key);
                if matches!(contents.ty, VirtualType::Object(_))
                    && contents.slots.iter().all(is_new)
                {
                    contents.slots.push((key, facts.initial(Descr::Field(FieldId(key)))));
                }
            }
            // A string never changes, so it is either the same one on the back edge or lost.
            let is_string = contents.is_string();
            for (key, value) in &mut contents.slots {
                let slot;
                (slot, *value) = match is_string && facts.virtual_in(*value).is_none() {
                    true => {
                        (Assumption { path, tag: None, expected: Expected::Same(*value) }, *value)
                    }
                    false => self.generalize(facts, *value, path.step(*key), true),
                };
                self.header.objects[virtuals.len()].slots.push((*key, slot));
            }
            virtuals.push((value, contents));
        }
        virtuals
    }

    fn generalize_heap(&mut self, facts: &mut Facts, found: &Loop) -> Vec<Cached> {
        let mut kept = Vec::new();
        if self.header.hints.assume_nothing() {
            return kept;
        }
        for entry in facts.cache().clone().entries() {
            // What has outlasted the calls of a preamble was read or written again after them.
            let is_clobbered = memory::is_clobbered(facts, entry.access.descr, found.clobbered);
            if is_clobbered && self.preamble.is_none() && !self.is_rechecked {
                continue;
            }
            let is_written = is_clobbered
                || match entry.access.descr {
                    Descr::Function(_) => found.stored.iter().any(|&stored| {
                        memory::areas_of(facts, stored)
                            .overlaps(memory::areas_of(facts, entry.access.descr))
                    }),
                    place => found.stored.contains(&place),
                };
            if !is_written {
                kept.push(*entry);
                continue;
            }
            let is_young = |value| self.preamble.is_some_and(|preamble| preamble.has_made(value));
            let is_transient = is_young(entry.access.index)
                && facts.as_const(entry.access.index).is_none()
                || is_young(entry.access.object)
                    && facts.made_object(entry.access.object).is_some();
            let is_doubtful = found.size > MAX_PROBED_SIZE
                && !self.is_rechecked
                && tags::constant_of(facts, entry.value).is_none();
            let path = AccessPath::cached(entry);
            if !is_transient && !is_doubtful && !self.header.hints.is_lost(path) {
                let (slot, value) = self.generalize(facts, entry.value, path, entry.stored);
                self.header.known.push((Known::Place(entry.access), slot));
                kept.push(Cached { value, ..*entry });
            }
        }
        kept
    }

    /// Assumes that what the preamble has loaded or computed from the values that it passes, each
    /// iteration will have for the values that it passes. Adds such places to the cache, and gives
    /// the names of such results with their values.
    fn hand_on(&mut self, facts: &mut Facts, cache: &mut Vec<Cached>) -> Vec<(Val, Val)> {
        let mut results = Vec::new();
        if self.header.assumes_nothing() || self.preamble.is_none() && !self.is_rechecked {
            return results;
        }
        let most = self.header.known.len() + MAX_HANDED_ON;
        for entry in facts.cache().clone().entries() {
            let Access { descr, object, index } = entry.access;
            let path = AccessPath::cached(entry).handed_on();
            if self.header.known.len() < most
                && !self.header.hints.is_lost(path)
                && let Some([object, index]) = self.in_terms_of_params(facts, [object, index])
            {
                let (access, (slot, value)) = (
                    Access { descr, object, index },
                    self.generalize(facts, entry.value, path, true),
                );
                self.header.known.push((Known::Place(access), slot));
                cache.push(Cached { access, value, ..*entry });
            }
        }
        for computed in self.preamble.into_iter().flat_map(Preamble::values) {
            let Some(expr) = facts.values().as_expr(computed).filter(is_worth_a_register) else {
                continue;
            };
            let path = AccessPath::result(computed);
            if self.header.known.len() < most
                && facts.entry(computed).location.is_some()
                && !self.header.hints.is_lost(path)
                && let Some(args) = self.in_terms_of_params(facts, expr.args)
            {
                let (slot, value) = self.generalize(facts, computed, path, true);
                let (expr, kind) =
                    (prove::ordered(facts, Expr { args, ..expr }), facts.kind(computed));
                self.header.known.push((Known::Result(expr), slot));
                results.push((facts.values_mut().expr(expr, kind), value));
            }
        }
        results
    }

    /// Replaces the values that parameters start with by those parameters, if there are any such.
    fn in_terms_of_params(&self, facts: &Facts, values: [Val; 2]) -> Option<[Val; 2]> {
        let values = values.map(|value| facts.resolve(value));
        let replaced = values.map(|value| {
            let mut params = self.header.params.iter().filter(|_| facts.as_const(value).is_none());
            params.find(|param| facts.resolve(param.2) == value).map_or(value, |param| param.0)
        });
        (replaced != values).then_some(replaced)
    }
}

/// Whether a result costs more to compute again than to keep.
fn is_worth_a_register(expr: &Expr) -> bool {
    use Opcode::*;
    matches!(
        expr.opcode,
        IntMul | IntFloorDiv | IntFloorMod | UintDiv | GetField | GetItem | ArrayLen
    ) || matches!(expr.opcode, FloatMul | FloatTrueDiv | FloatSqrt)
}

/// The working state of [`Header::compare`].
struct Matching<'h> {
    header: &'h Header,
    edge: BackEdge,
    /// For each of the header's objects, the virtual that takes its place.
    partners: Vec<Option<Val>>,
    taken: FxHashMap<Val, usize>,
    unchecked: Vec<usize>,
}

impl Matching<'_> {
    fn match_known(&mut self, facts: &mut Facts, known: Known, slot: Assumption) {
        // A parameter without a value means that the attempt has failed for another reason.
        let passed = |value: Val| match self.header.params.iter().position(|param| param.0 == value)
        {
            Some(position) => {
                Some(self.edge.passed[position]).filter(|&passed| passed != Val::NONE)
            }
            None => Some(facts.resolve(value)),
        };
        let value = match known {
            Known::Place(Access { descr, object, index }) => {
                let (Some(object), Some(index)) = (passed(object), passed(index)) else { return };
                memory::cached(facts, Access { descr, object, index })
            }
            Known::Result(expr) => {
                let [Some(a), Some(b)] = expr.args.map(passed) else { return };
                let name =
                    facts.values().find(prove::ordered(facts, Expr { args: [a, b], ..expr }));
                name.map(|name| facts.resolve(name)).filter(|&value| facts.is_available(value))
            }
        };
        match value {
            Some(value) => self.match_slot(facts, slot, value),
            None => self.edge.weakenings.push((slot.path, Weakening::Lost)),
        }
    }

    fn match_slot(&mut self, facts: &mut Facts, slot: Assumption, value: Val) {
        if matches!(slot.expected, Expected::Same(entry) if entry == value) {
            return;
        }
        if let Expected::Object(position) = slot.expected {
            return self.match_partner(facts, position, slot.tag, value);
        }
        let edge = &mut self.edge;
        if let Some(object) = facts.virtual_in(value) {
            let is_string = facts.contents_of(object).is_some_and(Contents::is_string);
            edge.grows |= is_string || self.header.objects.iter().any(|o| o.value == object);
            edge.surplus.push(object);
        }
        let parts = tags::split(facts, value);
        let weaken = |facts: &Facts, edge: &mut BackEdge, path, assumed: Fact, value| {
            let fact = match assumed.combine(prove::summary(facts, value), Range::widen) {
                Fact::Int(range, _) => Fact::Int(range, None),
                other => other,
            };
            let passes = Weakening::Passes(facts.resolve(value));
            edge.weakenings.extend([(path, Weakening::Varies(fact)), (path, passes)]);
        };
        match slot.expected {
            Expected::Same(entry) if tags::is_same(facts, entry, value) => {}
            Expected::Same(entry) => match (tags::split(facts, entry), parts) {
                (Some((tag, old)), Some((new_tag, new))) if tag == new_tag => {
                    weaken(facts, edge, slot.path.payload(), prove::summary(facts, old), new);
                }
                _ => weaken(facts, edge, slot.path, prove::summary(facts, entry), value),
            },
            Expected::Param(position, assumed) => {
                let (path, inner) = match (slot.tag, parts) {
                    (None, _) => (slot.path, value),
                    (Some(tag), Some((found, payload))) if tag == found => {
                        (slot.path.payload(), payload)
                    }
                    (Some(tag), _) => {
                        let tags = Fact::Int(Range::constant(tag.0.into()), None);
                        return weaken(facts, edge, slot.path, tags, value);
                    }
                };
                let inner = facts.resolve(inner);
                let (holds, is_bounded) = match (assumed, prove::summary(facts, inner)) {
                    (Fact::Int(range, bound), Fact::Int(found, _)) => {
                        let keeps = |b: Bound| {
                            prove::is_at_most(facts, inner, facts.resolve(b.limit), b.slack.into())
                        };
                        (found.within(range), bound.is_none_or(keeps))
                    }
                    (_, found) => (assumed.join(found) == assumed, true),
                };
                let earlier = edge.passed[position];
                if !holds || earlier != Val::NONE && !tags::is_same(facts, earlier, inner) {
                    weaken(facts, edge, path, assumed, inner);
                }
                if !is_bounded {
                    edge.weakenings.push((path, Weakening::Unbounded));
                }
                if earlier == Val::NONE {
                    edge.passed[position] = inner;
                }
            }
            Expected::Object(_) => {}
        }
    }

    /// Lets `value` take the place of the header's object at `position`.
    fn match_partner(&mut self, facts: &mut Facts, position: usize, tag: Option<Tag>, value: Val) {
        let path = self.header.objects[position].path;
        let object = facts.virtual_in(value);
        let Some(object) = object.filter(|_| tag.is_none() || tags::known_tag(facts, value) == tag)
        else {
            self.edge.escaped = true;
            return self.edge.weakenings.push((path, Weakening::Lost));
        };
        match (self.partners[position], *self.taken.entry(object).or_insert(position)) {
            (None, first) if first == position => {
                self.partners[position] = Some(object);
                self.unchecked.push(position);
            }
            (Some(partner), _) if partner == object => {}
            _ => {
                self.edge.reshaped = true;
                self.edge.weakenings.push((path, Weakening::Lost));
            }
        }
    }

    fn match_object(&mut self, facts: &mut Facts, position: usize) {
        let object = &self.header.objects[position];
        let partner = self.partners[position].expect("only objects with a partner are checked");
        let contents = facts.contents_of(partner).expect("a partner is virtual").clone();
        let has = |key| object.slots.iter().any(|slot| slot.0 == key);
        let added = || contents.slots.iter().map(|slot| slot.0).filter(|&key| !has(key));
        let is_alike = contents.ty == object.ty
            && match object.ty {
                VirtualType::Array(_) => contents.slots.len() == object.slots.len(),
                VirtualType::String(..) => partner == object.value,
                VirtualType::Object(_) => added()
                    .all(|key| object.slots.iter().all(|slot| !facts.fields_collide(slot.0, key))),
            };
        if !is_alike {
            let is_object = matches!(object.ty, VirtualType::Object(_));
            *(if is_object { &mut self.edge.reshaped } else { &mut self.edge.grows }) = true;
            return self.edge.weakenings.push((object.path, Weakening::Lost));
        }
        if matches!(object.ty, VirtualType::Object(_)) {
            self.edge.weakenings.extend(added().map(|key| (object.path, Weakening::Field(key))));
        }
        for &(key, slot) in &object.slots {
            let value =
                contents.get(key).unwrap_or_else(|| facts.initial(Descr::Field(FieldId(key))));
            self.match_slot(facts, slot, value);
        }
    }
}
