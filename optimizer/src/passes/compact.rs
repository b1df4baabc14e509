//! Turns the output of a run into the final graph: drops what is dead, removes
//! blocks that only pass control on, and numbers everything densely.
//!
//! Invariant: the inputs stay as they are, and blocks keep an order in which a definition comes
//! before its uses. Equal frames and snapshots become one.

use std::hash::Hasher;

use moonwake_ir::{
    Block, BlockId, Descrs, Edge, Exit, Frame, FrameId, Graph, Op, Opcode, Operand, PendingStore,
    Saved, Snapshot, SnapshotId, Var, VirtualId,
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::analysis::{Uses, map_parts};
use crate::passes::dce::Needed;

struct Compactor<'a> {
    descrs: &'a Descrs,
    old: &'a Graph,
    new: Graph,
    needed: Needed,
    vars: Vec<Option<Var>>,
    frames: Vec<Option<FrameId>>,
    frames_by_hash: FxHashMap<u64, FrameId>,
    snapshots: FxHashMap<Snapshot, SnapshotId>,
    virtuals: Vec<Option<VirtualId>>,
}

/// The result has no descriptors yet, and its origins are still the numbers of raw operations.
pub fn compact(old: &Graph, descrs: &Descrs, needed: Needed) -> Graph {
    let mut compactor = Compactor {
        descrs,
        old,
        new: Graph::default(),
        needed,
        vars: vec![None; old.kinds.len()],
        frames: vec![None; old.frames.len()],
        frames_by_hash: FxHashMap::with_capacity_and_hasher(old.frames.len(), FxBuildHasher),
        snapshots: FxHashMap::with_capacity_and_hasher(old.snapshots.len(), FxBuildHasher),
        virtuals: vec![None; old.virtuals.len()],
    };
    let layout = compactor.lay_out();
    compactor.copy(&layout);
    compactor.new
}

/// The final blocks.
struct Layout<'a> {
    /// For each, the old block that starts it, and its operations with the exit that each takes.
    blocks: Vec<(BlockId, Vec<(&'a Op, &'a Exit)>)>,
    /// By old block.
    numbers: Vec<BlockId>,
}

impl<'a> Compactor<'a> {
    #[inline]
    fn stays(&self, op: &Op) -> bool {
        self.needed.has_op(op, self.descrs)
    }

    fn lay_out(&self) -> Layout<'a> {
        let old = self.old;
        let takes_nothing =
            |id: BlockId| !old[id].params.iter().any(|&param| self.needed.has_var(param));
        // By block: the exit that it takes at once. Later blocks come first, so chains collapse.
        let mut shortcuts: Vec<Option<&Op>> = vec![None; old.blocks.len()];
        let mut is_header = vec![false; old.blocks.len()];
        for (id, block) in old.blocks.iter().enumerate() {
            for edge in block.ops.iter().filter_map(Op::edge) {
                is_header[edge.target.index()] |= edge.target.index() <= id;
            }
        }
        for id in (1..old.blocks.len()).rev().filter(|&id| !is_header[id]) {
            let first = old.blocks[id].ops.iter().find(|op| self.stays(op));
            shortcuts[id] =
                first.filter(|_| takes_nothing(BlockId(id as u32))).and_then(|op| {
                    match (op.opcode, op.edge().map(|edge| edge.target.index())) {
                        (Opcode::Jump, Some(target)) => shortcuts[target].or(Some(op)),
                        (Opcode::Leave, _) => Some(op),
                        _ => None,
                    }
                });
        }
        let last_hop =
            |op: &'a Op| op.edge().and_then(|e| shortcuts[e.target.index()]).unwrap_or(op);
        let mut entries = vec![0; old.blocks.len()];
        for (block, shortcut) in old.blocks.iter().zip(&shortcuts) {
            if shortcut.is_none() {
                let edges = block.ops.iter().filter_map(|op| last_hop(op).edge());
                edges.for_each(|edge| entries[edge.target.index()] += 1);
            }
        }
        let mut layout = Layout { blocks: Vec::new(), numbers: vec![BlockId(0); old.blocks.len()] };
        let mut placed = vec![false; old.blocks.len()];
        for start in 0..old.blocks.len() {
            if placed[start] || shortcuts[start].is_some() {
                continue;
            }
            layout.numbers[start] = BlockId(layout.blocks.len() as u32);
            let (mut ops, mut next) = (Vec::new(), Some(start));
            while let Some(id) = next.take() {
                placed[id] = true;
                ops.reserve(old.blocks[id].ops.len());
                for op in old.blocks[id].ops.iter().filter(|op| self.stays(op)) {
                    let hop = last_hop(op);
                    match (op.opcode, hop.edge().map(|edge| edge.target)) {
                        (Opcode::Jump, Some(to))
                            if entries[to.index()] == 1 && takes_nothing(to) =>
                        {
                            next = Some(to.index());
                        }
                        (Opcode::Jump, _) => ops.push((hop, &hop.exit)),
                        _ => ops.push((op, &hop.exit)),
                    }
                }
            }
            layout.blocks.push((BlockId(start as u32), ops));
        }
        layout
    }

    fn copy(&mut self, layout: &Layout<'a>) {
        let old = self.old;
        for (start, ops) in &layout.blocks {
            let mut block = Block { params: Vec::new(), ops: Vec::with_capacity(ops.len()) };
            for &param in &old[*start].params {
                if start.0 == 0 || self.needed.has_var(param) {
                    block.params.push(self.var(param));
                }
            }
            for &(op, exit) in ops {
                let new = block.ops.push_mut(Op::new(op.opcode, &op.args));
                new.args.iter_mut().for_each(|arg| *arg = self.operand(*arg));
                new.result = op.result.map(|result| self.var(result));
                (new.descr, new.exit) = (op.descr, self.exit(exit, layout));
                new.origin = op.origin;
            }
            self.new.add_block(block);
        }
        // Translating one description may number further ones.
        let mut next = 0;
        while let Some(description) = self.new.virtuals.get(next) {
            let mut description = description.clone();
            map_parts(&mut description, |saved| self.saved(saved));
            self.new.virtuals[next] = description;
            next += 1;
        }
    }

    fn var(&mut self, old: Var) -> Var {
        *self.vars[old.index()].get_or_insert_with(|| self.new.add_var(self.old[old]))
    }

    #[inline(always)]
    fn operand(&mut self, old: Operand) -> Operand {
        match old {
            Operand::Var(var) => self.vars[var.index()].map_or_else(|| self.leader(old), Var::into),
            Operand::Const(_) => old,
        }
    }

    fn leader(&mut self, old: Operand) -> Operand {
        match self.needed.leader(old) {
            Operand::Var(var) => self.var(var).into(),
            constant => constant,
        }
    }

    fn exit(&mut self, exit: &Exit, layout: &Layout) -> Exit {
        match exit {
            Exit::None => Exit::None,
            Exit::Resume(snapshot) => Exit::Resume(self.snapshot(*snapshot)),
            Exit::Edge(edge) => {
                let mut args = Vec::with_capacity(edge.args.len());
                for (&param, &arg) in self.old[edge.target].params.iter().zip(&edge.args) {
                    if self.needed.has_var(param) {
                        args.push(self.operand(arg));
                    }
                }
                Exit::Edge(Box::new(Edge { target: layout.numbers[edge.target.index()], args }))
            }
        }
    }

    fn snapshot(&mut self, id: SnapshotId) -> SnapshotId {
        let old = &self.old[id];
        let pending = old.pending.iter().map(|store| PendingStore {
            object: self.operand(store.object),
            descr: store.descr,
            index: store.index.map(|index| self.operand(index)),
            value: self.saved(store.value),
        });
        let snapshot =
            Snapshot { exit: old.exit, pending: pending.collect(), frame: self.frame(old.frame) };
        *self.snapshots.entry(snapshot).or_insert_with_key(|new| self.new.add_snapshot(new.clone()))
    }

    fn frame(&mut self, innermost: FrameId) -> FrameId {
        let old = self.old;
        let chain = || std::iter::once(innermost).chain(old.callers(innermost));
        if let Some(known) = self.frames[innermost.index()] {
            return known;
        }
        let missing: SmallVec<[_; 8]> =
            chain().take_while(|id| self.frames[id.index()].is_none()).collect();
        let mut parent = chain().nth(missing.len()).and_then(|id| self.frames[id.index()]);
        for &id in missing.iter().rev() {
            let values = old[id].values.iter().map(|&saved| self.saved(saved)).collect();
            let frame = Frame { parent, position: old[id].position, values };
            let hash = digest(&frame);
            let equal = self.frames_by_hash.get(&hash).copied().filter(|&id| self.new[id] == frame);
            let new = equal.unwrap_or_else(|| self.new.add_frame(frame));
            self.frames_by_hash.insert(hash, new);
            parent = Some(new);
            self.frames[id.index()] = parent;
        }
        parent.expect("a snapshot has a frame")
    }

    #[inline(always)]
    fn saved(&mut self, saved: Saved) -> Saved {
        let mut number = |id: VirtualId| {
            *self.virtuals[id.index()]
                .get_or_insert_with(|| self.new.add_virtual(self.old[id].clone()))
        };
        match saved {
            Saved::Virtual(id) => Saved::Virtual(number(id)),
            Saved::BoxedVirtual(tag, id) => Saved::BoxedVirtual(tag, number(id)),
            Saved::Value(operand) => Saved::Value(self.operand(operand)),
            Saved::Boxed(tag, operand) => Saved::Boxed(tag, self.operand(operand)),
        }
    }
}

/// A hash that takes one step for each value.
fn digest(frame: &Frame) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write_u64(
        u64::from(frame.position) << 32 | frame.parent.map_or(0, |id| u64::from(id.0) + 1),
    );
    for &saved in &frame.values {
        let (Saved::Boxed(tag, _) | Saved::BoxedVirtual(tag, _)) = saved else {
            hasher.write_u64(bits_of(saved));
            continue;
        };
        hasher.write_u64(bits_of(saved) ^ u64::from(tag.0) << 40);
    }
    hasher.finish()
}

fn bits_of(saved: Saved) -> u64 {
    match saved.as_operand() {
        Some(Operand::Var(var)) => u64::from(var.0) | 1 << 32,
        Some(Operand::Const(constant)) => {
            constant.to_slot().bits ^ u64::from(constant.to_slot().tag) << 56
        }
        None => saved.as_virtual().map_or(0, |id| u64::from(id.0) | 2 << 32),
    }
}

/// A trace that jumped to its own top does so again, if its loop needs no preamble.
pub fn loop_to_entry(graph: &mut Graph) {
    let [entry, header] = &graph.blocks[..] else { return };
    let Some(edge) = entry.ops[0].edge().filter(|_| entry.ops.len() == 1) else { return };
    let mut inputs = entry.params.clone();
    let mut positions = Vec::new();
    for (arg, &param) in edge.args.iter().zip(&header.params) {
        let position = inputs.iter().position(|&input| *arg == input.into());
        let Some(position) = position else { return };
        inputs[position] = param;
        positions.push(position);
    }
    // An input that a parameter replaces must have no use of its own in the loop.
    let is_replaced = |var: Var| entry.params.contains(&var) && !inputs.contains(&var);
    let mut is_used = false;
    let mut uses = Uses::new(graph);
    for op in &header.ops {
        let args = op.args.iter().chain(op.edge().into_iter().flat_map(|edge| &edge.args));
        is_used |= args.filter_map(|arg| arg.as_var()).any(is_replaced);
        if let Exit::Resume(snapshot) = op.exit {
            uses.visit(graph, snapshot, |var| is_used |= is_replaced(var));
        }
    }
    if is_used {
        return;
    }
    graph.blocks.remove(0);
    for op in &mut graph.blocks[0].ops {
        if let Exit::Edge(edge) = &mut op.exit {
            let mut args: Vec<Operand> = inputs.iter().map(|&input| input.into()).collect();
            positions.iter().zip(&edge.args).for_each(|(&position, &arg)| args[position] = arg);
            **edge = Edge { target: BlockId(0), args };
        }
    }
    graph.blocks[0].params = inputs;
}

/// Keeps the blocks in `order`, and numbers them so. No edge of theirs leads to another.
pub fn reorder(graph: &mut Graph, order: &[BlockId]) {
    let mut numbers = vec![BlockId(0); graph.blocks.len()];
    (0..).zip(order).for_each(|(number, id)| numbers[id.index()] = BlockId(number));
    graph.blocks = order.iter().map(|&id| std::mem::take(&mut graph[id])).collect();
    for op in graph.blocks.iter_mut().flat_map(|block| &mut block.ops) {
        if let Exit::Edge(edge) = &mut op.exit {
            edge.target = numbers[edge.target.index()];
        }
    }
}
