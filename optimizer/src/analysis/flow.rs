//! What is known of the raw graph before it is run: its order, its loops and its live variables.
//!
//! Invariant: in `order` a loop is contiguous and starts with its head, and only an edge to the
//! head of an enclosing loop goes backwards. An irreducible loop is also entered in its middle.

use std::hash::BuildHasher;

use moonwake_ir::{
    Areas, BlockId, Const, Descr, Effects, Exit, Graph, Op, OpClass, Opcode, Operand, Var,
};
use rustc_hash::{FxBuildHasher, FxHashSet};
use smallvec::SmallVec;

use crate::analysis::effects::effects_of;
use crate::analysis::families::{Families, incoming_edges};
use crate::analysis::summary::Summary;
use crate::analysis::uses::Uses;
use crate::{Error, OpRef};

/// The deepest nest of loops. It bounds the optimizer's recursion.
const MAX_LOOP_DEPTH: usize = 64;
/// The most variables that may be live into blocks, summed over the blocks, per raw operation.
const MAX_LIVE_PER_OP: usize = 256;

/// The number of a raw operation, counted through all blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OpId(pub u32);

pub struct Loop {
    /// The position in the order just past its last block.
    pub end: usize,
    /// The number of its operations.
    pub size: usize,
    pub innermost: bool,
    /// The fields and array types that it stores to, except in objects that it has just made.
    pub stored: FxHashSet<Descr>,
    /// The areas that its calls may write.
    pub clobbered: Areas,
    /// Whether any of its calls may raise.
    pub raises: bool,
    /// The number of its operations that repeat whatever it writes: arithmetic, immutable loads and
    /// guards on values that it does not change. Boxing and unboxing are not counted.
    pub invariant_ops: usize,
    /// The head's parameters that a back edge changes.
    pub assigned: Vec<Assigned>,
}

pub struct Assigned {
    pub position: usize,
    /// A hash of what the back edges pass.
    pub hash: u64,
    /// The constant, if that is all that they pass besides the parameter.
    pub constant: Option<Const>,
}

pub struct Flow {
    /// The reachable blocks.
    pub order: Vec<BlockId>,
    /// By block: the loop that it is the head of.
    pub loops: Vec<Option<Loop>>,
    /// By block: the variables of other blocks that it or its successors use. Edges carry them
    /// like arguments, so that copies of a block need no repair of dominance.
    pub live_in: Vec<Vec<Var>>,
    pub predecessors: Vec<Blocks>,
    /// By block: the number of its first operation.
    first_op: Vec<u32>,
    /// The number of operations.
    pub size: usize,
    /// With it, the calls that it covers are taken to change no more than it says.
    pub summary: Option<Summary>,
}

fn successors(graph: &Graph, block: BlockId) -> impl DoubleEndedIterator<Item = BlockId> {
    graph[block].ops.iter().filter_map(Op::edge).map(|edge| edge.target)
}

type Blocks = SmallVec<[BlockId; 4]>;

impl Flow {
    pub fn new(graph: &Graph) -> Result<Flow, Error> {
        Flow::with_summary(graph, None)
    }

    pub fn with_summary(graph: &Graph, summary: Option<Summary>) -> Result<Flow, Error> {
        let count = graph.blocks.len();
        let blocks = || (0..count as u32).map(BlockId);
        let mut flow = Flow {
            order: Vec::with_capacity(count),
            loops: blocks().map(|_| None).collect(),
            live_in: vec![Vec::new(); count],
            predecessors: vec![Blocks::new(); count],
            first_op: Vec::with_capacity(count),
            size: 0,
            summary,
        };
        for block in &graph.blocks {
            flow.first_op.push(flow.size as u32);
            flow.size += block.ops.len();
        }
        let mut walk = Walk {
            successors: blocks().map(|block| successors(graph, block).collect()).collect(),
            mark: vec![0; count],
            last_mark: 0,
            families: None,
        };
        let reachable = walk.reverse_postorder(&[BlockId(0)], 0);
        for &block in &reachable {
            for target in &walk.successors[block.index()] {
                flow.predecessors[target.index()].push(block);
            }
        }
        flow.place_components(graph, &mut walk, &reachable, 0)?;
        if count > 1 {
            flow.find_live_variables(graph)?;
        }
        Ok(flow)
    }

    /// The summary, if it covers `op`.
    pub fn summary_of(&self, op: &Op) -> Option<&Summary> {
        self.summary.as_ref().filter(|summary| summary.covers(op))
    }

    /// What `op` may do besides the stores of a summary, if it is a call.
    pub fn effects_of(&self, graph: &Graph, op: &Op) -> Effects {
        self.summary_of(op).map_or_else(|| effects_of(&graph.descrs, op), |summary| summary.effects)
    }

    pub fn op_id(&self, block: BlockId, index: usize) -> OpId {
        OpId(self.first_op[block.index()] + index as u32)
    }

    pub fn op_ref(&self, op: OpId) -> OpRef {
        let block = self.first_op.partition_point(|&first| first <= op.0) - 1;
        OpRef { block: BlockId(block as u32), index: (op.0 - self.first_op[block]) as usize }
    }

    /// Appends the strongly connected components of `blocks` to the order. The blocks are in
    /// reverse postorder, and they alone bear the walk's last mark.
    fn place_components(
        &mut self,
        graph: &Graph,
        walk: &mut Walk,
        blocks: &[BlockId],
        depth: usize,
    ) -> Result<(), Error> {
        let unplaced = walk.last_mark;
        for &head in blocks {
            if walk.mark[head.index()] != unplaced {
                continue;
            }
            let member = walk.new_mark();
            walk.mark[head.index()] = member;
            let (mut stack, mut cyclic) = (vec![head], false);
            while let Some(block) = stack.pop() {
                for &source in &self.predecessors[block.index()] {
                    if walk.mark[source.index()] == unplaced {
                        walk.mark[source.index()] = member;
                        stack.push(source);
                    }
                    cyclic |= walk.mark[source.index()] == member;
                }
            }
            let start = self.order.len();
            self.order.push(head);
            if cyclic {
                if depth == MAX_LOOP_DEPTH {
                    return Err(Error::TooLarge);
                }
                walk.mark[head.index()] = walk.new_mark();
                let body = walk.reverse_postorder(&walk.successors[head.index()].clone(), member);
                self.place_components(graph, walk, &body, depth + 1)?;
                let families = walk
                    .families
                    .get_or_insert_with(|| Families::find(graph, &incoming_edges(graph)));
                self.loops[head.index()] = Some(self.describe_loop(graph, families, start));
            }
        }
        Ok(())
    }

    fn describe_loop(&self, graph: &Graph, families: &Families, start: usize) -> Loop {
        let blocks = &self.order[start..];
        let mut found = Loop {
            end: self.order.len(),
            size: 0,
            innermost: blocks.iter().all(|block| self.loops[block.index()].is_none()),
            stored: FxHashSet::default(),
            clobbered: Areas::NONE,
            raises: false,
            invariant_ops: 0,
            assigned: Vec::new(),
        };
        let (mut allocated, mut back_edges) = (FxHashSet::default(), Vec::new());
        for op in blocks.iter().flat_map(|&block| &graph[block].ops) {
            found.size += 1;
            back_edges.extend(op.edge().filter(|edge| edge.target == blocks[0]));
            let is_access = matches!(op.opcode, Opcode::SetField | Opcode::SetItem);
            if is_access && allocated.contains(&op.args[0]) {
                continue;
            }
            let effects = self.effects_of(graph, op);
            self.summary_of(op).inspect(|summary| found.stored.extend(&summary.stored));
            found.clobbered.0 |= effects.writes.0;
            found.raises |= effects.raises;
            match op.opcode.class() {
                OpClass::Store => _ = found.stored.insert(op.descr),
                OpClass::Allocate => allocated.extend(op.result.map(Operand::Var)),
                _ => {}
            }
        }
        for (position, &param) in graph[blocks[0]].params.iter().enumerate() {
            let passed = || back_edges.iter().map(|edge| families.leader(edge.args[position]));
            if passed().any(|arg| arg != families.leader(param.into())) {
                let hash = passed().fold(1, |hash, arg| FxBuildHasher.hash_one((hash, arg)));
                let mut others = passed().filter(|&arg| arg != families.leader(param.into()));
                let constant = others.next().filter(|&first| others.all(|arg| arg == first));
                found.assigned.push(Assigned {
                    position,
                    hash,
                    constant: constant.and_then(Operand::as_const),
                });
            }
        }
        if found.innermost && found.clobbered == Areas::ALL {
            found.invariant_ops = count_invariant_ops(graph, families, blocks, &found.assigned);
        }
        found
    }

    fn find_live_variables(&mut self, graph: &Graph) -> Result<(), Error> {
        let mut home = vec![BlockId(0); graph.kinds.len()];
        for &block in &self.order {
            let results = graph[block].ops.iter().filter_map(|op| op.result);
            for var in graph[block].params.iter().copied().chain(results) {
                home[var.index()] = block;
            }
        }
        // By variable: the last block that was found to have it.
        let (mut wanted, mut holder) = (Vec::new(), home.clone());
        let mut uses = Uses::new(graph);
        for &block in &self.order {
            uses.forget();
            for op in &graph[block].ops {
                let mut note = |var: Var| {
                    let is_new = std::mem::replace(&mut holder[var.index()], block) != block;
                    if is_new && home[var.index()] != block {
                        wanted.push((block, var));
                    }
                };
                op.args.iter().filter_map(|arg| arg.as_var()).for_each(&mut note);
                match &op.exit {
                    Exit::Edge(edge) => edge.args.iter().filter_map(|a| a.as_var()).for_each(note),
                    Exit::Resume(snapshot) => uses.visit(graph, *snapshot, note),
                    Exit::None => {}
                }
            }
        }
        let mut live = FxHashSet::default();
        while let Some((block, var)) = wanted.pop() {
            if home[var.index()] != block && live.insert((block, var)) {
                self.live_in[block.index()].push(var);
                wanted.extend(self.predecessors[block.index()].iter().map(|&source| (source, var)));
            }
            if live.len() > MAX_LIVE_PER_OP * (self.size + 1000) {
                return Err(Error::TooLarge);
            }
        }
        self.live_in.iter_mut().for_each(|vars| vars.sort_unstable());
        Ok(())
    }
}

fn count_invariant_ops(
    graph: &Graph,
    families: &Families,
    blocks: &[BlockId],
    assigned: &[Assigned],
) -> usize {
    // A definition comes before its uses, so whatever has not been seen to vary is invariant.
    let changed = assigned.iter().map(|assigned| &graph[blocks[0]].params[assigned.position]);
    let params = changed.chain(blocks[1..].iter().flat_map(|&block| &graph[block].params));
    let (mut varying, mut count) =
        (params.map(|&param| Operand::Var(param)).collect::<FxHashSet<_>>(), 0);
    for op in blocks.iter().flat_map(|&block| &graph[block].ops) {
        let repeats = match op.opcode {
            Opcode::GetField | Opcode::GetItem => {
                graph.descrs.place(op.descr).is_some_and(|place| place.immutable)
            }
            opcode => {
                matches!(opcode.class(), OpClass::Pure | OpClass::Load | OpClass::Guard)
                    && !op.args.is_empty()
            }
        };
        if repeats && op.args.iter().all(|&arg| !varying.contains(&families.leader(arg))) {
            count += usize::from(!matches!(op.opcode, Opcode::Box | Opcode::Unbox));
        } else {
            varying.extend(op.result.map(Operand::Var));
        }
    }
    count
}

/// Depth-first search within the blocks that bear one mark.
struct Walk {
    successors: Vec<Blocks>,
    mark: Vec<u32>,
    last_mark: u32,
    /// Found when the first loop needs them.
    families: Option<Families>,
}

impl Walk {
    fn new_mark(&mut self) -> u32 {
        self.last_mark += 1;
        self.last_mark
    }

    /// Gives the blocks that it finds a new mark. A block's `jump` comes before its bridges.
    fn reverse_postorder(&mut self, roots: &[BlockId], within: u32) -> Vec<BlockId> {
        let seen = self.new_mark();
        let mut finished = Vec::new();
        let mut stack: Vec<_> = roots.iter().rev().map(|&root| (root, false)).collect();
        while let Some((block, expanded)) = stack.pop() {
            if expanded {
                finished.push(block);
            } else if self.mark[block.index()] == within {
                self.mark[block.index()] = seen;
                stack.push((block, true));
                stack.extend(self.successors[block.index()].iter().rev().map(|&to| (to, false)));
            }
        }
        finished.reverse();
        finished
    }
}
