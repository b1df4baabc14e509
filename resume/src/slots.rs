//! `slots`: gives each saved variable a slot of the frame, and says when that is filled.
//!
//! A *point* is an exit, or the definition of a variable that is stored there. Each variable has
//! the points at which it must own its slot, and two variables interfere if they have one in
//! common. A block parameter is coalesced with each argument that it does not interfere with, so
//! that the edge stores nothing. The sets are then coloured in the order of their definitions.
//!
//! Invariant: variables of one slot have no point in common. One that is stored early has every
//! point on the way from its definition to an exit that saves it, or an edge that hands it over.

use moonwake_ir::{BlockId, Edge, Exit, Graph, Merge, Operand, UnionFind, Var};

use crate::MAX_VALUES;
use crate::plan::{Filled, Plan, Save};

/// Exits may hold this many stores, and one more for every four operations of the graph.
const LATE_STORE_BUDGET: usize = 256;
/// A variable that no more exits than this save is left to them, whatever the budget.
const ALWAYS_LATE: u32 = 2;
/// A set with more points takes in no further variables, which keeps coalescing linear.
const MAX_COALESCED_POINTS: usize = 2048;

/// Whether variables share the slots of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Slots {
    /// They do wherever they can.
    #[default]
    Shared,
    /// Each has its own, unless there are more than [`MAX_VALUES`].
    Separate,
}

/// The points at which a variable needs its slot, in ascending order.
#[derive(Default)]
struct LiveRange(Vec<u32>);

impl LiveRange {
    fn overlaps(&self, other: &LiveRange) -> bool {
        let (few, many) = if self.0.len() < other.0.len() { (self, other) } else { (other, self) };
        few.0.iter().any(|point| many.0.binary_search(point).is_ok())
    }
}

impl Merge for LiveRange {
    fn merge(&mut self, other: LiveRange) {
        self.0.extend(other.0);
        self.0.sort();
    }
}

/// A block, and a position in it. Positions count block starts and operations through the order.
#[derive(Clone, Copy, Default)]
struct Position {
    block: usize,
    position: u32,
}

/// What one walk through the graph finds.
struct Liveness<'g> {
    /// The saved variables in the order of their definitions.
    saved: Vec<(Var, Position)>,
    /// The operations that leave, each with its exit.
    guards: Vec<(usize, Position)>,
    /// By block: its start, and the edges that lead to it.
    starts: Vec<u32>,
    incoming: Vec<Vec<(&'g Edge, Position)>>,
    /// By variable: how many exits save it, and whether it is stored before they are reached.
    exit_counts: Vec<u32>,
    is_early: Vec<bool>,
}

impl<'g> Liveness<'g> {
    fn new(graph: &'g Graph, plan: &Plan, order: &[BlockId], spares_loops: bool) -> Self {
        let mut liveness = Liveness {
            saved: Vec::new(),
            guards: Vec::new(),
            starts: vec![0; graph.blocks.len()],
            incoming: vec![Vec::new(); graph.blocks.len()],
            exit_counts: vec![0; graph.kinds.len()],
            is_early: vec![false; graph.kinds.len()],
        };
        for exit in 0..plan.exits.len() {
            plan.variables(exit).iter().for_each(|var| liveness.exit_counts[var.index()] += 1);
        }
        let is_saved = |var: &Var| liveness.exit_counts[var.index()] > 0;
        let (mut position, mut loop_starts) = (0, Vec::new());
        for &id in order {
            position += 1;
            let (block, params) = (id.index(), graph[id].params.iter().copied().filter(is_saved));
            liveness.starts[block] = position;
            liveness.saved.extend(params.map(|var| (var, Position { block, position })));
            for op in &graph[id].ops {
                position += 1;
                let at = Position { block, position };
                liveness.saved.extend(op.result.filter(is_saved).map(|var| (var, at)));
                match &op.exit {
                    Exit::None => {}
                    Exit::Resume(id) => liveness.guards.extend(plan.exit_index(*id).zip(Some(at))),
                    Exit::Edge(edge) => {
                        liveness.incoming[edge.target.index()].push((edge, at));
                        let start = liveness.starts[edge.target.index()];
                        loop_starts.extend((start > 0 && spares_loops).then_some(start));
                    }
                }
            }
        }
        loop_starts.sort_unstable();
        // Without loops to spare, the budget has to cover their variables too.
        let size = (position as usize - order.len()) * if spares_loops { 1 } else { 8 };
        liveness.choose_early(plan, &loop_starts, size);
        liveness
    }

    /// Stores in every exit make compile time grow with guards times live values, and hold
    /// registers for values that only exits need. So a variable that a loop leaves alone is stored
    /// once, where it is defined. In a large graph, so are the most often saved.
    fn choose_early(&mut self, plan: &Plan, loop_starts: &[u32], size: usize) {
        let mut last_use = vec![0; self.is_early.len()];
        for &(exit, at) in self.guards.iter().filter(|_| !loop_starts.is_empty()) {
            plan.variables(exit).iter().for_each(|var| last_use[var.index()] = at.position);
        }
        let mut counts = Vec::with_capacity(self.saved.len());
        for &(var, defined) in &self.saved {
            let next = loop_starts.partition_point(|&start| start <= defined.position);
            match loop_starts.get(next).is_some_and(|&start| start <= last_use[var.index()]) {
                true => self.is_early[var.index()] = true,
                false => counts.push(self.exit_counts[var.index()]),
            }
        }
        counts.sort_unstable();
        let mut stores = 0;
        let first_too_many = counts.into_iter().find(|&count| {
            stores += count as usize;
            stores > LATE_STORE_BUDGET + size / 4
        });
        let most = first_too_many.map_or(u32::MAX, |count| ALWAYS_LATE.max(count - 1));
        for (var, _) in &self.saved {
            self.is_early[var.index()] |= self.exit_counts[var.index()] > most;
        }
    }

    /// Each parameter and argument that are both stored early, with the place of their edge.
    fn copies(&self, graph: &Graph) -> Vec<(Var, Var, Position)> {
        let mut copies = Vec::new();
        for (block, edges) in graph.blocks.iter().zip(&self.incoming).skip(1) {
            let params = block.params.iter().enumerate();
            for (index, &param) in params.filter(|(_, param)| self.is_early[param.index()]) {
                let args = edges.iter().filter_map(|&(e, at)| Some((e.args[index].as_var()?, at)));
                let early = args.filter(|(arg, _)| self.is_early[arg.index()]);
                copies.extend(early.map(|(arg, at)| (param, arg, at)));
            }
        }
        copies
    }

    /// One set for each saved variable, by its `numbers`, and the count of points.
    fn points(
        &self,
        plan: &Plan,
        numbers: &[usize],
        copies: &[(Var, Var, Position)],
    ) -> (UnionFind<LiveRange>, usize) {
        let mut sets = UnionFind::default();
        for (var, _) in &self.saved {
            sets.add(LiveRange(Vec::with_capacity(self.exit_counts[var.index()] as usize)));
        }
        for exit in 0..plan.exits.len() {
            for var in plan.variables(exit) {
                sets.info_mut(numbers[var.index()]).0.push(exit as u32);
            }
        }
        let early = || self.saved.iter().enumerate().filter(|(_, s)| self.is_early[s.0.index()]);
        let mut stores: Vec<u32> = early().map(|(_, (_, at))| at.position).collect();
        stores.dedup();
        let mut uses = vec![Vec::<Position>::new(); self.saved.len()];
        for &(exit, at) in self.guards.iter().filter(|_| !stores.is_empty()) {
            for var in plan.variables(exit).iter().filter(|var| self.is_early[var.index()]) {
                let uses = &mut uses[numbers[var.index()]];
                uses.pop_if(|earlier| earlier.block == at.block);
                uses.push(at);
            }
        }
        copies.iter().for_each(|&(_, arg, at)| uses[numbers[arg.index()]].push(at));

        let first_stores: Vec<_> =
            self.starts.iter().map(|&start| stores.partition_point(|&at| at < start)).collect();
        // By block: up to where the current variable is live in it, or 0.
        let (mut ends, mut blocks) = (vec![0; self.starts.len()], Vec::new());
        for (number, &(_, defined)) in early() {
            let mut work = std::mem::take(&mut uses[number]);
            while let Some(Position { block, position }) = work.pop() {
                if ends[block] == 0 {
                    blocks.push(block);
                    let edges = self.incoming[block].iter().filter(|_| block != defined.block);
                    work.extend(edges.map(|edge| edge.1));
                }
                ends[block] = position.max(ends[block]);
            }
            let points = &mut sets.info_mut(number).0;
            for block in blocks.drain(..) {
                let end = std::mem::take(&mut ends[block]);
                let first = match block == defined.block {
                    true => stores.partition_point(|&at| at < defined.position),
                    false => first_stores[block],
                };
                let within = (first..stores.len()).take_while(|&store| stores[store] < end);
                points.extend(within.map(|store| (plan.exits.len() + store) as u32));
            }
            points.sort_unstable();
        }
        (sets, plan.exits.len() + stores.len())
    }
}

/// The lowest slot for each of the first `count` elements that no set in its way has.
fn colour(sets: &UnionFind<LiveRange>, count: usize, point_count: usize) -> Vec<u32> {
    // For each 64 slots, by point: those that are taken.
    let mut banks: Vec<Vec<u64>> = Vec::new();
    let mut slots = vec![None; count];
    let mut choose = |LiveRange(points): &LiveRange| {
        let taken = |bank: &[u64]| points.iter().fold(0, |all, &at| all | bank[at as usize]);
        let open = banks.iter().map(|bank| taken(bank)).enumerate().find(|bank| bank.1 != u64::MAX);
        let (bank, taken) = open.unwrap_or_else(|| {
            banks.push(vec![0; point_count]);
            (banks.len() - 1, 0)
        });
        points.iter().for_each(|&at| banks[bank][at as usize] |= 1 << taken.trailing_ones());
        64 * bank as u32 + taken.trailing_ones()
    };
    (0..count).map(|n| *slots[sets.root(n)].get_or_insert_with(|| choose(sets.info(n)))).collect()
}

/// By variable: how it is saved, if it is.
pub(crate) fn assign(
    graph: &Graph,
    plan: &Plan,
    order: &[BlockId],
    sharing: Slots,
    spares_loops: bool,
) -> Vec<Option<Save>> {
    let liveness = Liveness::new(graph, plan, order, spares_loops);
    let count = liveness.saved.len();
    let slots = if sharing == Slots::Separate && count <= MAX_VALUES {
        (0..count as u32).collect()
    } else {
        let mut numbers = vec![0; graph.kinds.len()];
        (0..count).for_each(|number| numbers[liveness.saved[number].0.index()] = number);
        let copies = liveness.copies(graph);
        let (mut sets, point_count) = liveness.points(plan, &numbers, &copies);
        for (param, arg, _) in copies {
            let (a, b) = (numbers[param.index()], numbers[arg.index()]);
            let (ours, theirs) = (sets.info(a), sets.info(b));
            if ours.0.len() + theirs.0.len() <= MAX_COALESCED_POINTS && !ours.overlaps(theirs) {
                sets.union(a, b);
            }
        }
        colour(&sets, count, point_count)
    };
    let mut saves = vec![None; graph.kinds.len()];
    for ((var, _), slot) in liveness.saved.iter().zip(slots) {
        let is_early = liveness.is_early[var.index()];
        let filled = if is_early { Filled::AtDefinition } else { Filled::AtExits };
        saves[var.index()] = Some(Save { slot, filled });
    }
    // The store moves to the edges if at most one still needs it, so that no code is added.
    for (block, edges) in graph.blocks.iter().zip(&liveness.incoming).skip(1) {
        for (index, &param) in block.params.iter().enumerate() {
            let Some(save) = saves[param.index()].filter(|_| liveness.is_early[param.index()])
            else {
                continue;
            };
            let in_place = edges.iter().filter(|e| is_in_place(&saves, save, e.0.args[index]));
            if in_place.count() >= (edges.len() - 1).max(1) {
                saves[param.index()] = Some(Save { filled: Filled::OnEdges, ..save });
            }
        }
    }
    saves
}

/// Whether an edge finds `arg` in the slot of a parameter that is stored early.
pub(crate) fn is_in_place(saves: &[Option<Save>], param: Save, arg: Operand) -> bool {
    let arg = arg.as_var().and_then(|var| *saves.get(var.index())?);
    arg.is_some_and(|arg| arg.slot == param.slot && arg.filled != Filled::AtExits)
}
