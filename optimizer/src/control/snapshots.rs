//! Restates a raw snapshot in terms of the output, with virtual objects and delayed stores.
//!
//! Invariant: a description is reused only while its object is unchanged, so neighbouring guards
//! share frames and virtuals, and within one snapshot an object has one description.

use moonwake_ir::{
    FieldId, Frame, FrameId, Graph, Operand, PendingStore, Saved, Snapshot, SnapshotId, Virtual,
    VirtualId,
};
use moonwake_resume::MAX_VALUES;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Escape;
use crate::analysis::map_parts;
use crate::control::bindings::Bindings;
use crate::emitter::Emitter;
use crate::facts::{Def, Facts, Val, VirtualType, tags};
use crate::rules::force;
use crate::rules::force::{flush_all_stores, force_if_virtual, operands};

/// A virtual that has a number and awaits its description.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Object(Val),
    /// One that the raw graph already had.
    Raw(VirtualId),
}

#[derive(Clone, Copy)]
struct DescribedFrame {
    generation: u32,
    frame: FrameId,
    /// The number of variables in it and its callers, with repeats.
    weight: usize,
}

/// The descriptions that the current path may reuse.
pub struct Snapshots<'a> {
    raw: &'a Graph,
    generation: u32,
    /// By raw frame.
    frames: Vec<DescribedFrame>,
    virtuals: FxHashMap<Source, VirtualId>,
    unfinished: Vec<(Source, VirtualId)>,
    /// The number of virtuals described and of variables in them, with repeats.
    weight: usize,
}

impl<'a> Snapshots<'a> {
    pub fn new(raw: &'a Graph) -> Snapshots<'a> {
        let never = DescribedFrame { generation: 0, frame: FrameId(0), weight: 0 };
        let (frames, virtuals) = (vec![never; raw.frames.len()], FxHashMap::default());
        Snapshots { raw, generation: 1, frames, virtuals, unfinished: Vec::new(), weight: 0 }
    }

    /// Call this when another path becomes the current one.
    pub fn forget(&mut self) {
        self.generation += 1;
        self.virtuals.clear();
        self.weight = 0;
    }

    pub fn restate(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        bindings: &Bindings,
        id: SnapshotId,
    ) -> SnapshotId {
        let raw = self.raw;
        Restatement { raw, facts, out, bindings, described: self }.snapshot(id)
    }
}

/// The work on one snapshot.
struct Restatement<'s, 'f, 'e, 'a> {
    raw: &'a Graph,
    facts: &'s mut Facts<'f>,
    out: &'s mut Emitter<'e>,
    bindings: &'s Bindings,
    described: &'s mut Snapshots<'a>,
}

impl Restatement<'_, '_, '_, '_> {
    fn snapshot(&mut self, raw: SnapshotId) -> SnapshotId {
        let raw = &self.raw[raw];
        let (mut snapshot, weight) = self.describe(raw);
        if weight > MAX_VALUES && !self.described.virtuals.is_empty() {
            // The weight may include objects that only earlier guards needed.
            self.described.forget();
            let weight;
            (snapshot, weight) = self.describe(raw);
            if weight > MAX_VALUES * 3 / 4 {
                self.force_described();
                snapshot = self.describe(raw).0;
            }
        }
        self.out.add_snapshot(snapshot)
    }

    fn force_described(&mut self) {
        let described = self.described.virtuals.iter();
        let mut sources: Vec<_> = described.map(|(&source, &id)| (id, source)).collect();
        sources.sort_unstable_by_key(|&(id, _)| id);
        self.out.set_escape(Escape::Snapshot);
        for (_, source) in sources {
            if let Source::Object(object) = source {
                force_if_virtual(self.facts, self.out, object);
            }
        }
        flush_all_stores(self.facts, self.out);
        self.described.forget();
    }

    /// The snapshot, and a bound on the number of its variables and virtuals.
    fn describe(&mut self, raw: &Snapshot) -> (Snapshot, usize) {
        let mut pending = Vec::new();
        for store in &raw.pending {
            let object = self.bindings.value(self.facts, store.object);
            force_if_virtual(self.facts, self.out, object);
        }
        if self
            .facts
            .drain_changed_virtuals()
            .any(|object| self.described.virtuals.contains_key(&Source::Object(object)))
        {
            self.described.forget();
        }
        for position in 0..self.facts.delayed_stores().len() {
            let store = self.facts.delayed_stores()[position];
            let place = operands(self.facts, self.out, &[store.access.object, store.access.index]);
            let (object, index, value) = (place[0], place.get(1).copied(), self.save(store.value));
            pending.push(PendingStore { object, descr: store.access.descr, index, value });
        }
        for store in &raw.pending {
            let object = self.raw_operand(store.object);
            let index = store.index.map(|index| self.raw_operand(index));
            pending.push(PendingStore {
                object,
                index,
                value: self.save_raw(store.value),
                ..*store
            });
        }
        let frame = self.describe_frames(raw.frame);
        while let Some((source, id)) = self.described.unfinished.pop() {
            let description = self.describe_virtual(source);
            self.described.weight += 1 + count_variables(description.parts());
            self.out.define_virtual(id, description);
        }
        let weight = frame.weight + self.described.weight + 3 * pending.len();
        (Snapshot { exit: raw.exit, frame: frame.frame, pending }, weight)
    }

    fn raw_operand(&mut self, raw: Operand) -> Operand {
        let value = self.bindings.value(self.facts, raw);
        force::operand(self.facts, self.out, value)
    }

    fn describe_frames(&mut self, innermost: FrameId) -> DescribedFrame {
        let (raw, generation) = (self.raw, self.described.generation);
        let (mut missing, mut next) = (SmallVec::<[FrameId; 8]>::new(), Some(innermost));
        while let Some(id) =
            next.filter(|id| self.described.frames[id.index()].generation != generation)
        {
            missing.push(id);
            next = raw[id].parent;
        }
        for &id in missing.iter().rev() {
            let parent = raw[id].parent.map(|parent| self.described.frames[parent.index()]);
            let values: Vec<_> = raw[id].values.iter().map(|&saved| self.save_raw(saved)).collect();
            let weight = parent.map_or(0, |p| p.weight) + count_variables(values.iter().copied());
            let (parent, position) = (parent.map(|parent| parent.frame), raw[id].position);
            let frame = self.out.add_frame(Frame { parent, position, values });
            self.described.frames[id.index()] = DescribedFrame { generation, frame, weight };
        }
        self.described.frames[innermost.index()]
    }

    fn describe_virtual(&mut self, source: Source) -> Virtual {
        let object = match source {
            Source::Object(object) => object,
            Source::Raw(id) => {
                let mut description = self.raw[id].clone();
                map_parts(&mut description, |saved| self.save_raw(saved));
                return description;
            }
        };
        let contents = self.facts.contents_of(object).expect("only virtuals are numbered").clone();
        let slots = contents.slots.iter().map(|&(key, value)| (FieldId(key), self.save(value)));
        match contents.ty {
            VirtualType::Object(id) => {
                Virtual::Object(id, slots.filter(|slot| !is_zero(slot.1)).collect())
            }
            VirtualType::Array(id) => Virtual::Array(id, slots.map(|slot| slot.1).collect()),
            VirtualType::String(_, function) => {
                Virtual::Call(function, slots.map(|s| s.1).collect())
            }
        }
    }

    fn number(&mut self, source: Source) -> VirtualId {
        *self.described.virtuals.entry(source).or_insert_with(|| {
            let id = self.out.declare_virtual();
            self.described.unfinished.push((source, id));
            id
        })
    }

    #[inline]
    fn save_raw(&mut self, saved: Saved) -> Saved {
        match saved {
            Saved::Value(Operand::Const(_)) | Saved::Boxed(_, Operand::Const(_)) => saved,
            Saved::Value(operand) => {
                let value = self.bindings.value(self.facts, operand);
                self.save(value)
            }
            Saved::Boxed(tag, payload) => {
                let payload = self.bindings.value(self.facts, payload);
                let value = tags::boxed(self.facts, tag, payload);
                self.save(value)
            }
            Saved::Virtual(id) => Saved::Virtual(self.number(Source::Raw(id))),
            Saved::BoxedVirtual(tag, id) => Saved::BoxedVirtual(tag, self.number(Source::Raw(id))),
        }
    }

    fn save(&mut self, value: Val) -> Saved {
        match self.facts.def(value) {
            Def::Const(constant) => return Saved::Value(constant.into()),
            // An input is saved as itself, whatever is known of it: the guest still has it.
            Def::Input if let Some(input) = self.facts.entry(value).location => {
                return Saved::Value(input.into());
            }
            _ => {}
        }
        let value = self.facts.resolve(value);
        let (tag, inner) = match tags::split_if_available(self.facts, value) {
            Some((tag, payload)) => (Some(tag), self.facts.resolve(payload)),
            None => (None, value),
        };
        if let (Some(var), None) = (self.facts.entry(inner).location, self.facts.as_const(inner)) {
            return tag.map_or(Saved::Value(var.into()), |tag| Saved::Boxed(tag, var.into()));
        }
        match (tag, self.facts.contents_of(inner).is_some()) {
            (None, true) => Saved::Virtual(self.number(Source::Object(inner))),
            (Some(tag), true) => Saved::BoxedVirtual(tag, self.number(Source::Object(inner))),
            (Some(tag), false) if self.facts.as_const(inner).is_none() => {
                Saved::Boxed(tag, force::operand(self.facts, self.out, inner))
            }
            _ => Saved::Value(force::operand(self.facts, self.out, value)),
        }
    }
}

fn count_variables(values: impl Iterator<Item = Saved>) -> usize {
    values.filter(|saved| matches!(saved.as_operand(), Some(Operand::Var(_)))).count()
}

fn is_zero(saved: Saved) -> bool {
    matches!(saved, Saved::Value(Operand::Const(value)) if value.to_slot() == Default::default())
}
