//! Prints a graph as text.
//!
//! Invariant: the text grows no faster than the graph. A snapshot, a caller's frame or a virtual
//! that several guards share is spelled out at the first of them, and named at the others.

use std::fmt::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use super::names::Names;
use super::{VECTOR_PREFIX, has_bare_descr, prefix, suffix};
use crate::{
    Descr, Exit, FrameId, Graph, Op, Opcode, Operand, PendingStore, Saved, SnapshotId, Tag, Var,
    Virtual, VirtualId,
};

/// Past this many columns, the sections of a snapshot with an exit go on lines of their own.
const WIDTH: usize = 120;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::new(self);
        let blocks = printer.blocks();
        let is_ordered = |op: &Op| {
            use Opcode::*;
            matches!(op.opcode, FloatAdd | FloatMul | VecFloatAdd | VecFloatMul)
        };
        if !self.descrs.ignores_nan_signs && self.ops().any(is_ordered) {
            writeln!(f, "signed_nans")?;
        }
        write!(f, "{}{blocks}", printer.names.declarations())
    }
}

impl Graph {
    /// The text of the blocks alone, without the declarations that reading it back needs.
    pub fn to_string_without_declarations(&self) -> String {
        Printer::new(self).blocks()
    }

    /// The text of each operation that leaves through a snapshot, with that snapshot.
    #[doc(hidden)]
    pub fn exit_texts(&self) -> Vec<(SnapshotId, String)> {
        let mut printer = Printer::new(self);
        let texts = self.ops().map(|op| (op, printer.op(op)));
        let with_snapshot = |(op, text): (&Op, String)| match op.exit {
            Exit::Resume(id) => Some((id, text)),
            Exit::None | Exit::Edge(_) => None,
        };
        texts.filter_map(with_snapshot).collect()
    }

    /// The name of each variable in the graph's text, indexed by [`Var`].
    #[doc(hidden)]
    pub fn variable_names(&self) -> Vec<String> {
        let printer = Printer::new(self);
        (0..self.kinds.len() as u32).map(|var| printer.var(Var(var))).collect()
    }
}

struct Printer<'a> {
    graph: &'a Graph,
    names: Names<'a>,
    has_labels: bool,
    /// Indexed by [`Var`].
    numbers: Vec<Option<usize>>,
    units: FxHashMap<i64, usize>,
    exits: FxHashMap<u32, SnapshotId>,
    /// The frames that a later guard will name.
    shared_frames: FxHashSet<FrameId>,
    frame_numbers: FxHashMap<FrameId, usize>,
    virtual_numbers: FxHashMap<VirtualId, usize>,
    /// Every virtual that has been named, by number.
    virtuals: Vec<VirtualId>,
}

impl<'a> Printer<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut numbers = vec![None; graph.kinds.len()];
        let definitions = graph.blocks.iter().flat_map(|block| {
            block.params.iter().copied().chain(block.ops.iter().filter_map(|op| op.result))
        });
        for (number, var) in definitions.enumerate() {
            numbers[var.index()] = Some(number);
        }
        let has_bridge = |op: &Op| op.edge().is_some() && op.opcode != Opcode::Jump;
        Printer {
            graph,
            names: Names::new(&graph.descrs),
            has_labels: graph.blocks.len() > 1 || graph.ops().any(has_bridge),
            numbers,
            units: FxHashMap::default(),
            exits: FxHashMap::default(),
            shared_frames: shared_frames(graph),
            frame_numbers: FxHashMap::default(),
            virtual_numbers: FxHashMap::default(),
            virtuals: Vec::new(),
        }
    }

    fn blocks(&mut self) -> String {
        let graph = self.graph;
        let mut text = String::new();
        for (index, block) in graph.blocks.iter().enumerate() {
            if self.has_labels {
                _ = write!(text, "{}L{index}: ", if index > 0 { "\n" } else { "" });
            }
            _ = writeln!(text, "[{}]", join(block.params.iter().map(|&var| self.var(var))));
            let mut comment = None;
            for op in &block.ops {
                let origin = op.origin.and_then(|origin| graph.origins.get(origin.index()));
                if let Some(origin) = origin.filter(|&origin| comment != Some(origin)) {
                    _ = writeln!(text, "# {}", origin.replace(char::is_control, " ").trim_end());
                    comment = Some(origin);
                }
                _ = writeln!(text, "{}", self.op(op));
            }
        }
        text
    }

    fn var(&self, var: Var) -> String {
        let vector = if self.graph.is_vector(var.into()) { VECTOR_PREFIX } else { "" };
        match self.numbers[var.index()] {
            Some(number) => format!("{vector}{}{number}", prefix(self.graph[var])),
            None => format!("{}_undefined_{}", prefix(self.graph[var]), var.0),
        }
    }

    fn operand(&mut self, operand: Operand) -> String {
        match operand {
            Operand::Var(var) => self.var(var),
            Operand::Const(constant) => self.names.constant(constant),
        }
    }

    fn operands(&mut self, operands: &[Operand]) -> Vec<String> {
        operands.iter().map(|&operand| self.operand(operand)).collect()
    }

    fn op(&mut self, op: &Op) -> String {
        let mut text = op.result.map(|var| self.var(var) + " = ").unwrap_or_default();
        text += op.opcode.name();
        if text.ends_with('_') {
            text.push(suffix(op.result.map(|var| self.graph[var])));
        }
        let jump = op.edge().filter(|_| op.opcode == Opcode::Jump);
        let mut args = self.operands(jump.map_or(&op.args, |edge| &edge.args));
        if op.opcode == Opcode::CallUnit
            && let Some(address) = op.args.first().and_then(|entry| entry.as_int())
        {
            let next = self.units.len() + 1;
            let name = format!("&{}", self.units.entry(address).or_insert(next));
            // A recursive body gets its own entry as its first input.
            let count = if op.args.get(1) == op.args.first() { 2 } else { 1 };
            args[..count].fill(name);
        }
        if op.opcode == Opcode::TagOf {
            // Any tag's number may be the result, so all of them are in use.
            for tag in (0..=u8::MAX).take(self.graph.descrs.tags.len()) {
                self.names.descr(Descr::Tag(Tag(tag)));
            }
        }
        if op.descr != Descr::None {
            let keyword = if has_bare_descr(op.opcode) { "" } else { "descr=" };
            args.push(format!("{keyword}{}", self.names.descr(op.descr)));
        }
        _ = write!(text, "({})", join(args));
        match &op.exit {
            Exit::None => {}
            Exit::Edge(_) if jump.is_some() && !self.has_labels => {}
            Exit::Edge(edge) if jump.is_some() => _ = write!(text, " -> L{}", edge.target.0),
            Exit::Edge(edge) => {
                _ = write!(text, " -> L{}({})", edge.target.0, join(self.operands(&edge.args)));
            }
            Exit::Resume(id) => {
                let sections = self.snapshot(*id);
                let width: usize = sections.iter().map(|section| section.len() + 2).sum();
                let wraps = self.graph[*id].exit.is_some() && text.len() + width >= WIDTH;
                _ = write!(text, " [{}]", sections.join(if wraps { ";\n        " } else { "; " }));
            }
        }
        text
    }

    fn snapshot(&mut self, id: SnapshotId) -> Vec<String> {
        let graph = self.graph;
        let snapshot = &graph[id];
        let mut sections = Vec::new();
        if let Some(exit) = snapshot.exit {
            if self.exits.insert(exit, id) == Some(id) {
                return vec![format!("exit {exit} again")];
            }
            sections.push(format!("exit {exit}"));
        }
        let mut defined = self.virtuals.len();
        let mut new_frames = vec![snapshot.frame];
        for caller in graph.callers(snapshot.frame) {
            if let Some(number) = self.frame_numbers.get(&caller) {
                sections.push(format!("F{number}"));
                break;
            }
            new_frames.push(caller);
        }
        let is_plain = sections.is_empty() && new_frames.len() == 1;
        for &frame in new_frames.iter().rev() {
            let values = self.saved_list(&graph[frame].values);
            let position = graph[frame].position;
            let mut head = String::new();
            if frame != snapshot.frame && self.shared_frames.contains(&frame) {
                head = format!("F{} ", self.frame_numbers.len());
                self.frame_numbers.insert(frame, self.frame_numbers.len());
            }
            sections.push(match is_plain && position == 0 {
                true if !values.is_empty() || snapshot.pending.is_empty() => values,
                _ => format!("{head}at {position}: {values}").trim_end().into(),
            });
        }
        sections.extend(snapshot.pending.iter().map(|store| self.pending_store(store)));
        while let Some(&id) = self.virtuals.get(defined) {
            sections.push(format!("v{defined} = {}", self.virtual_object(&graph[id])));
            defined += 1;
        }
        sections
    }

    fn virtual_name(&mut self, id: VirtualId) -> String {
        let number = self.virtual_numbers.entry(id).or_insert_with(|| {
            self.virtuals.push(id);
            self.virtuals.len() - 1
        });
        format!("v{number}")
    }

    fn saved(&mut self, saved: Saved) -> String {
        let (tag, payload) = match saved {
            Saved::Value(operand) => return self.operand(operand),
            Saved::Virtual(id) => return self.virtual_name(id),
            Saved::Boxed(tag, operand) => (tag, self.operand(operand)),
            Saved::BoxedVirtual(tag, id) => (tag, self.virtual_name(id)),
        };
        format!("{}({payload})", self.names.descr(Descr::Tag(tag)))
    }

    fn saved_list(&mut self, values: &[Saved]) -> String {
        join(values.iter().map(|&saved| self.saved(saved)))
    }

    fn virtual_object(&mut self, object: &Virtual) -> String {
        match object {
            Virtual::Array(id, items) => {
                format!("{}[{}]", self.names.descr(Descr::Type(*id)), self.saved_list(items))
            }
            Virtual::Call(id, args) => {
                format!("{}({})", self.names.descr(Descr::Function(*id)), self.saved_list(args))
            }
            Virtual::Object(id, fields) => {
                let name = self.names.descr(Descr::Type(*id));
                let fields = fields.iter().map(|&(field, value)| {
                    let name = match self.graph.descrs[field].owner == *id {
                        true => self.names.short(Descr::Field(field)),
                        false => self.names.descr(Descr::Field(field)),
                    };
                    format!("{name}: {}", self.saved(value))
                });
                format!("{name}{{{}}}", join(fields))
            }
        }
    }

    fn pending_store(&mut self, store: &PendingStore) -> String {
        let opcode = if store.index.is_some() { Opcode::SetItem } else { Opcode::SetField };
        let mut args = vec![self.operand(store.object)];
        args.extend(store.index.map(|index| self.operand(index)));
        args.push(self.saved(store.value));
        format!("{}({}, descr={})", opcode.name(), join(args), self.names.descr(store.descr))
    }
}

/// The callers' frames at which one snapshot's chain joins an earlier one's.
fn shared_frames(graph: &Graph) -> FxHashSet<FrameId> {
    let (mut seen, mut shared) = (FxHashSet::default(), FxHashSet::default());
    let mut exits = FxHashMap::default();
    for op in graph.ops() {
        let Exit::Resume(id) = op.exit else { continue };
        if graph[id].exit.is_none_or(|exit| exits.insert(exit, id) != Some(id)) {
            shared.extend(graph.callers(graph[id].frame).find(|&frame| !seen.insert(frame)));
        }
    }
    shared
}

fn join(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
