//! Decides which variables each exit saves.
//!
//! Invariant: if code stores each variable when the plan says, an exit finds all its variables in
//! their slots.

use std::ops::Range;

use moonwake_ir::{
    BlockId, Descr, Exit, FrameId, Graph, Opcode, Operand, Saved, SnapshotId, Tag, Var, VirtualId,
};
use rustc_hash::FxHashMap;

use crate::{Error, MAX_VALUES, Slots, slots};

/// What a code generator must know about a variable that exits save.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Save {
    /// Its place among the saved values.
    pub slot: u32,
    /// When code must store it there.
    pub filled: Filled,
}

/// When a variable is stored into its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filled {
    /// At each exit that saves it.
    AtExits,
    /// Once, where it is defined.
    AtDefinition,
    /// On the edges to the block that it is a parameter of, unless [`Plan::is_in_place`].
    OnEdges,
}

/// Where resuming finds a variable's value.
#[derive(Clone, Copy)]
pub(crate) enum Home {
    /// In its own slot.
    Slot,
    /// In an input, of which it may be the payload.
    Input(u32),
    /// It is a box around this.
    Boxed(Tag, Operand),
}

/// What the exits of one graph save, and where.
pub struct Plan {
    pub(crate) homes: Vec<Home>,
    saves: Vec<Option<Save>>,
    /// Each exit's snapshot, and the part of `lists` that holds its variables.
    pub(crate) exits: Vec<(SnapshotId, Range<usize>)>,
    exit_indexes: Vec<Option<u32>>,
    lists: Vec<Var>,
    slot_count: usize,
}

impl Plan {
    /// The number by which resume data knows a snapshot, if an operation names it.
    pub fn exit_index(&self, snapshot: SnapshotId) -> Option<usize> {
        self.exit_indexes.get(snapshot.index())?.map(|index| index as usize)
    }

    /// The variables that an exit saves.
    pub fn variables(&self, exit_index: usize) -> &[Var] {
        self.exits.get(exit_index).map_or(&[], |exit| &self.lists[exit.1.clone()])
    }

    /// How `var` is saved, if any exit saves it.
    pub fn save(&self, var: Var) -> Option<Save> {
        *self.saves.get(var.index())?
    }

    /// Whether an edge that passes `arg` for `param` finds it in that parameter's slot.
    pub fn is_in_place(&self, param: Save, arg: Operand) -> bool {
        slots::is_in_place(&self.saves, param, arg)
    }

    /// How many slots all the exits use.
    pub fn slot_count(&self) -> usize {
        self.slot_count
    }

    pub(crate) fn new(graph: &Graph, sharing: Slots, spares_loops: bool) -> Result<Plan, Error> {
        let order = graph.block_order();
        let homes = homes(graph, &order);
        let mut collector = Collector::new(graph, &homes);
        let mut exits = Vec::new();
        let mut exit_indexes = vec![None; graph.snapshots.len()];
        for op in graph.ops() {
            if let Exit::Resume(id) = op.exit
                && exit_indexes[id.index()].is_none()
            {
                exit_indexes[id.index()] = Some(exits.len() as u32);
                exits.push((id, collector.snapshot(id)?));
            }
        }
        let (lists, saves) = (collector.lists, Vec::new());
        let mut plan = Plan { homes, saves, exits, exit_indexes, lists, slot_count: 0 };
        plan.saves = slots::assign(graph, &plan, &order, sharing, spares_loops);
        let ends = plan.saves.iter().flatten().map(|save| save.slot as usize + 1);
        plan.slot_count = ends.max().unwrap_or(0);
        Ok(plan)
    }
}

fn homes(graph: &Graph, order: &[BlockId]) -> Vec<Home> {
    let mut homes = vec![Home::Slot; graph.kinds.len()];
    if graph.ops().all(|op| op.edge().is_none_or(|edge| edge.target != BlockId(0))) {
        for (index, param) in graph.blocks[0].params.iter().enumerate() {
            homes[param.index()] = Home::Input(index as u32);
        }
    }
    for op in order.iter().flat_map(|&block| &graph[block].ops) {
        let Some(result) = op.result else { continue };
        match (op.opcode, op.descr, op.args.first()) {
            (Opcode::Box, Descr::Tag(tag), Some(&payload)) => {
                homes[result.index()] = Home::Boxed(tag, payload);
            }
            (Opcode::Unbox, _, Some(Operand::Var(boxed))) => {
                if let input @ Home::Input(_) = homes[boxed.index()] {
                    homes[result.index()] = input;
                }
            }
            _ => {}
        }
    }
    homes
}

/// Lists the variables that snapshots save.
///
/// It remembers the lists of frames, and of the virtuals that they name directly, so that a guard
/// costs only what is new in it even when it sits on a long chain of either.
struct Collector<'a> {
    graph: &'a Graph,
    homes: &'a [Home],
    lists: Vec<Var>,
    frames: Vec<Option<Range<usize>>>,
    roots: FxHashMap<VirtualId, Range<usize>>,
    /// The number of the list being made, and of the last that took each variable or virtual.
    stamp: usize,
    var_stamps: Vec<usize>,
    virtual_stamps: Vec<usize>,
}

impl<'a> Collector<'a> {
    fn new(graph: &'a Graph, homes: &'a [Home]) -> Self {
        Collector {
            graph,
            homes,
            lists: Vec::new(),
            frames: vec![None; graph.frames.len()],
            roots: FxHashMap::default(),
            stamp: 0,
            var_stamps: vec![0; graph.kinds.len()],
            virtual_stamps: vec![0; graph.virtuals.len()],
        }
    }

    fn snapshot(&mut self, id: SnapshotId) -> Result<Range<usize>, Error> {
        let graph = self.graph;
        let snapshot = &graph[id];
        let chain = std::iter::once(snapshot.frame).chain(graph.callers(snapshot.frame));
        let known = |this: &Self, frame: FrameId| this.frames[frame.index()].clone();
        let new: Vec<_> = chain.take_while(|&frame| known(self, frame).is_none()).collect();
        for &frame in new.iter().rev() {
            let inherited = graph[frame].parent.and_then(|parent| known(self, parent));
            let list = self.extend(inherited.unwrap_or_default(), &graph[frame].values)?;
            self.frames[frame.index()] = Some(list);
        }
        let stored = snapshot.pending.iter().flat_map(|store| {
            let index = store.index.unwrap_or(Operand::int(0));
            [Saved::Value(store.object), Saved::Value(index), store.value]
        });
        self.extend(known(self, snapshot.frame).unwrap_or_default(), &stored.collect::<Vec<_>>())
    }

    fn extend(&mut self, base: Range<usize>, values: &[Saved]) -> Result<Range<usize>, Error> {
        if values.is_empty() {
            return Ok(base);
        }
        for root in values.iter().filter_map(|value| value.as_virtual()) {
            if !self.roots.contains_key(&root) {
                let list = self.list(0..0, &[Saved::Virtual(root)])?;
                self.roots.insert(root, list);
            }
        }
        self.list(base, values)
    }

    /// Makes a list of the variables in `base` and those that `values` lead to.
    fn list(&mut self, base: Range<usize>, values: &[Saved]) -> Result<Range<usize>, Error> {
        self.stamp += 1;
        let start = self.lists.len();
        let mut work = Vec::new();
        base.for_each(|index| self.add(self.lists[index]));
        values.iter().for_each(|&value| self.visit(value, &mut work));
        while let Some(id) = work.pop() {
            self.graph[id].parts().for_each(|part| self.visit(part, &mut work));
        }
        match self.lists.len() - start {
            ..=MAX_VALUES => Ok(start..self.lists.len()),
            _ => Err(Error::TooManyValues),
        }
    }

    fn visit(&mut self, value: Saved, work: &mut Vec<VirtualId>) {
        if let Some(Operand::Var(var)) = value.as_operand() {
            self.add(var);
        } else if let Some(id) = value.as_virtual()
            && std::mem::replace(&mut self.virtual_stamps[id.index()], self.stamp) != self.stamp
        {
            match self.roots.get(&id) {
                Some(list) => list.clone().for_each(|index| self.add(self.lists[index])),
                None => work.push(id),
            }
        }
    }

    fn add(&mut self, var: Var) {
        match self.homes[var.index()] {
            Home::Boxed(_, Operand::Var(payload)) => self.add(payload),
            Home::Slot if self.var_stamps[var.index()] != self.stamp => {
                self.var_stamps[var.index()] = self.stamp;
                self.lists.push(var);
            }
            _ => {}
        }
    }
}
