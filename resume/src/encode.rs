//! Writes a graph's snapshots as bytes.
//!
//! Invariant: each frame, virtual and constant is written once, however many exits lead to it.

use moonwake_ir::{
    Const, Descr, FrameId, Graph, Kind, Layout, Operand, PendingStore, Saved, Slot, SnapshotId,
    Tag, Virtual, VirtualId,
};
use rustc_hash::FxHashMap;

use crate::format::{self, write_number, write_place};
use crate::plan::{Home, Plan};
use crate::{ExitEntry, ResumeData};

pub(crate) fn encode(graph: &Graph, plan: &Plan) -> ResumeData {
    let mut encoder = Encoder {
        graph,
        plan,
        data: ResumeData::default(),
        frames: vec![None; graph.frames.len()],
        numbers: vec![None; graph.virtuals.len()],
        virtuals: Vec::new(),
        constants: FxHashMap::default(),
    };
    for (index, &(snapshot, _)) in plan.exits.iter().enumerate() {
        let saves = plan.variables(index).iter().filter_map(|&var| plan.save(var));
        let slot_count = saves.map(|save| save.slot + 1).max().unwrap_or(0);
        let start = encoder.exit(snapshot);
        encoder.data.exits.push(ExitEntry { start, slot_count });
    }
    while let Some(&id) = encoder.virtuals.get(encoder.data.virtuals.len()) {
        encoder.data.virtuals.push(encoder.data.bytes.len());
        encoder.virtual_object(&graph[id]);
    }
    encoder.data.bytes.shrink_to_fit();
    encoder.data
}

struct Encoder<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    data: ResumeData,
    /// Where each frame that has been written starts.
    frames: Vec<Option<usize>>,
    /// The number of each virtual that has been named, and those virtuals by number.
    numbers: Vec<Option<usize>>,
    virtuals: Vec<VirtualId>,
    constants: FxHashMap<u64, usize>,
}

impl Encoder<'_> {
    fn numbers<const N: usize>(&mut self, numbers: [usize; N]) {
        numbers.into_iter().for_each(|number| write_number(&mut self.data.bytes, number));
    }

    fn place(&mut self, descr: Descr) {
        if let Some(place) = self.graph.descrs.place(descr) {
            write_place(&mut self.data.bytes, place.offset, place.storage);
        }
    }

    fn exit(&mut self, id: SnapshotId) -> usize {
        let snapshot = &self.graph[id];
        let frame = self.frames(snapshot.frame);
        let start = self.data.bytes.len();
        let name = snapshot.exit.map_or(0, |name| name as usize + 1);
        self.numbers([name, frame, snapshot.pending.len()]);
        for &PendingStore { object, descr, index, value } in &snapshot.pending {
            self.operand(object, None);
            self.operand(index.unwrap_or(Operand::int(0)), None);
            self.place(descr);
            self.value(value);
        }
        start
    }

    /// Writes `innermost` and those of its callers that are new, and gives its start.
    fn frames(&mut self, innermost: FrameId) -> usize {
        let graph = self.graph;
        let chain = std::iter::once(innermost).chain(graph.callers(innermost));
        let new: Vec<_> = chain.take_while(|frame| self.frames[frame.index()].is_none()).collect();
        for &id in new.iter().rev() {
            let frame = &graph[id];
            self.frames[id.index()] = Some(self.data.bytes.len());
            let parent = frame.parent.and_then(|parent| self.frames[parent.index()]);
            let parent = parent.map_or(0, |start| start + 1);
            self.numbers([parent, frame.position as usize, frame.values.len()]);
            frame.values.iter().for_each(|&value| self.value(value));
        }
        self.frames[innermost.index()].unwrap_or_default()
    }

    fn virtual_object(&mut self, object: &Virtual) {
        let descrs = &self.graph.descrs;
        match *object {
            Virtual::Object(id, ref fields) => {
                let size = match descrs[id].layout {
                    Layout::Class { size, .. } | Layout::Struct { size } => size,
                    Layout::Array(items) => items.offset,
                };
                self.data.bytes.push(format::OBJECT);
                self.numbers([fields.len(), descrs[id].class.into(), size as usize]);
                for &(field, value) in fields {
                    self.place(Descr::Field(field));
                    self.value(value);
                }
            }
            Virtual::Array(id, ref items) => {
                self.data.bytes.push(format::ARRAY);
                self.numbers([items.len(), descrs[id].class.into()]);
                self.place(Descr::Type(id));
                items.iter().for_each(|&item| self.value(item));
            }
            Virtual::Call(function, ref args) => {
                self.data.bytes.push(format::CALL);
                let address = self.constant(descrs[function].address as u64);
                self.numbers([args.len(), address]);
                args.iter().for_each(|&arg| self.value(arg));
            }
        }
    }

    fn constant(&mut self, bits: u64) -> usize {
        *self.constants.entry(bits).or_insert_with(|| {
            self.data.constants.push(Slot { tag: 0, bits });
            self.data.constants.len() - 1
        })
    }

    fn value(&mut self, value: Saved) {
        let (id, tag) = match value {
            Saved::Value(operand) => return self.operand(operand, None),
            Saved::Boxed(tag, operand) => return self.operand(operand, Some(tag)),
            Saved::Virtual(id) => (id, None),
            Saved::BoxedVirtual(tag, id) => (id, Some(tag)),
        };
        let number = *self.numbers[id.index()].get_or_insert_with(|| {
            self.virtuals.push(id);
            self.virtuals.len() - 1
        });
        self.reference(format::VIRTUAL, tag, number);
    }

    fn operand(&mut self, operand: Operand, tag: Option<Tag>) {
        let var = match operand {
            Operand::Var(var) => var,
            Operand::Const(constant) => {
                let own_tag = if let Const::Dyn(tag, _) = constant { Some(tag) } else { None };
                let index = self.constant(constant.to_slot().bits);
                return self.reference(format::CONSTANT, tag.or(own_tag), index);
            }
        };
        let (source, index) = match self.plan.homes[var.index()] {
            Home::Boxed(tag, payload) => return self.operand(payload, Some(tag)),
            Home::Slot => (format::SLOT, self.plan.save(var).map_or(0, |save| save.slot)),
            Home::Input(index) => {
                self.data.input_count = self.data.input_count.max(index as usize + 1);
                (format::INPUT, index)
            }
        };
        let keeps_tag = if self.graph[var] == Kind::Dyn { format::KEEPS_TAG } else { 0 };
        self.reference(source | keeps_tag, tag, index as usize);
    }

    fn reference(&mut self, form: u8, tag: Option<Tag>, index: usize) {
        match tag {
            None | Some(Tag(0)) => self.data.bytes.push(form),
            Some(Tag(tag)) => self.data.bytes.extend([form | format::HAS_TAG, tag]),
        }
        self.numbers([index]);
    }
}
