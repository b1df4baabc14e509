//! The innermost loops of a compact graph, each as a copy of the operations that it repeats.
//!
//! Invariant: blocks are in reverse postorder from the header, and each is cut after its last edge
//! that stays in the loop. So a definition comes before its uses.

use moonwake_ir::{Block, BlockId, Edge, Graph, Op, OpClass, Opcode, Origin, Var};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub struct Body {
    blocks: Vec<(BlockId, Block)>,
    defined: FxHashSet<Var>,
}

/// An operation of a [`Body`], by the positions of its block and of itself.
pub type At = (usize, usize);

impl Body {
    /// The loops without a loop in them, of up to `most` operations.
    pub fn innermost(graph: &Graph, most: usize) -> Vec<Body> {
        let order = graph.block_order();
        let mut ranks = vec![0; graph.blocks.len()];
        order.iter().enumerate().for_each(|(rank, block)| ranks[block.index()] = rank);
        // By rank: the edges that lead there, each by the rank of its block and its position.
        let mut incoming = vec![SmallVec::<[At; 2]>::new(); order.len()];
        for (rank, &block) in order.iter().enumerate() {
            for (index, op) in graph[block].ops.iter().enumerate() {
                op.edge().inspect(|edge| incoming[ranks[edge.target.index()]].push((rank, index)));
            }
        }
        let incoming = &incoming;
        let back_edges = |to: usize| incoming[to].iter().copied().filter(move |from| from.0 >= to);
        let body_of = |header: usize| {
            let (mut ends, mut work) = (FxHashMap::default(), Vec::from_iter(back_edges(header)));
            while let Some((rank, index)) = work.pop() {
                if rank != header && (rank < header || back_edges(rank).next().is_some()) {
                    return None;
                }
                let end = ends.entry(rank).or_insert_with(|| {
                    work.extend(incoming[rank].iter().filter(|_| rank != header));
                    index
                });
                *end = index.max(*end);
            }
            let mut ends = Vec::from_iter(ends);
            ends.sort_unstable();
            let size: usize = ends.iter().map(|&(_, end)| end + 1).sum();
            (1..=most)
                .contains(&size)
                .then(|| Body::new(graph, ends.iter().map(|&(rank, end)| (order[rank], end))))
        };
        (0..order.len()).filter_map(body_of).collect()
    }

    fn new(graph: &Graph, ends: impl Iterator<Item = (BlockId, usize)>) -> Body {
        let cut = |(id, end): (BlockId, usize)| {
            (id, Block { params: graph[id].params.clone(), ops: graph[id].ops[..=end].to_vec() })
        };
        let blocks: Vec<_> = ends.map(cut).collect();
        let defined = blocks.iter().flat_map(|(_, block)| {
            block.params.iter().copied().chain(block.ops.iter().filter_map(|op| op.result))
        });
        Body { defined: defined.collect(), blocks }
    }

    pub fn header(&self) -> BlockId {
        self.blocks[0].0
    }

    /// The header's parameters.
    pub fn params(&self) -> &[Var] {
        &self.blocks[0].1.params
    }

    pub fn blocks(&self) -> &[(BlockId, Block)] {
        &self.blocks
    }

    pub fn ops(&self) -> impl DoubleEndedIterator<Item = &Op> {
        self.blocks.iter().flat_map(|(_, block)| &block.ops)
    }

    pub fn numbered_ops(&self) -> impl Iterator<Item = (At, &Op)> {
        self.blocks.iter().enumerate().flat_map(|(number, (_, block))| {
            block.ops.iter().enumerate().map(move |(index, op)| ((number, index), op))
        })
    }

    pub fn size(&self) -> usize {
        self.blocks.iter().map(|(_, block)| block.ops.len()).sum()
    }

    /// What stands for the loop as a whole.
    pub fn origin(&self) -> Option<Origin> {
        self.blocks[0].1.ops[0].origin
    }

    pub fn defines(&self, var: Var) -> bool {
        self.defined.contains(&var)
    }

    pub fn definition(&self, var: Var) -> Option<&Op> {
        self.defines(var).then(|| self.ops().find(|op| op.result == Some(var)))?
    }

    /// The position of a block in the loop.
    pub fn position(&self, block: BlockId) -> Option<usize> {
        self.blocks.iter().position(|(id, _)| *id == block)
    }

    /// The edges of the loop that lead to `block`.
    pub fn edges_to(&self, block: BlockId) -> impl Iterator<Item = &Edge> {
        self.ops().filter_map(Op::edge).filter(move |edge| edge.target == block)
    }

    /// For a guard with one way out of the loop: whether it stays by passing, or else by failing.
    pub fn stays_by_passing(&self, (block, index): At) -> Option<bool> {
        let ops = &self.blocks[block].1.ops;
        let stays = ops[index].edge().is_some_and(|edge| self.position(edge.target).is_some());
        let is_last = index + 1 == ops.len();
        (ops[index].opcode.class() == OpClass::Guard && stays == is_last).then_some(!is_last)
    }

    /// Whether this is a poll that leaves the loop when it fails.
    pub fn is_poll(&self, at: At) -> bool {
        self.blocks[at.0].1.ops[at.1].opcode == Opcode::GuardNoInterrupt
            && self.stays_by_passing(at) == Some(true)
    }
}
