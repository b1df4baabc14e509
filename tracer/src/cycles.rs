//! Finds the loops of a region, down to the operation at which a block leaves one.
//!
//! Invariant: blocks are named by their rank in reverse postorder. So every cycle has a back edge to
//! its block of the lowest rank, its header.

use moonwake_ir::{BlockId, Graph, Op};
use rustc_hash::FxHashMap;

/// An operation, by the rank of its block and its position there.
pub type At = (usize, usize);

pub struct Cycles {
    order: Vec<BlockId>,
    /// By block.
    ranks: Vec<usize>,
    /// By rank.
    incoming: Vec<Vec<At>>,
}

impl Cycles {
    pub fn of(graph: &Graph) -> Cycles {
        let order = graph.block_order();
        let mut ranks = vec![0; graph.blocks.len()];
        order.iter().enumerate().for_each(|(rank, block)| ranks[block.index()] = rank);
        let mut incoming = vec![Vec::new(); order.len()];
        for (rank, &block) in order.iter().enumerate() {
            for (index, op) in graph[block].ops.iter().enumerate() {
                op.edge().inspect(|edge| incoming[ranks[edge.target.index()]].push((rank, index)));
            }
        }
        Cycles { order, ranks, incoming }
    }

    /// By rank.
    pub fn blocks(&self) -> &[BlockId] {
        &self.order
    }

    pub fn block(&self, rank: usize) -> BlockId {
        self.order[rank]
    }

    pub fn rank(&self, block: BlockId) -> usize {
        self.ranks[block.index()]
    }

    pub fn headers(&self) -> impl Iterator<Item = usize> {
        (0..self.order.len()).filter(|&rank| self.back_edges(rank).next().is_some())
    }

    pub fn entries(&self, header: usize) -> impl Iterator<Item = At> {
        self.incoming[header].iter().copied().filter(move |from| from.0 < header)
    }

    pub fn back_edges(&self, header: usize) -> impl Iterator<Item = At> {
        self.incoming[header].iter().copied().filter(move |from| from.0 >= header)
    }

    /// The operations of a block, up to and with the one `at`.
    pub fn ops_until<'a>(&self, graph: &'a Graph, (rank, end): At) -> &'a [Op] {
        &graph[self.order[rank]].ops[..=end]
    }

    /// The blocks on the ways from `header` to these back edges, in order, each with the last of its
    /// operations that is.
    pub fn ways_to(&self, header: usize, mut edges: Vec<At>) -> Vec<At> {
        let mut ends = FxHashMap::<usize, usize>::default();
        while let Some((rank, index)) = edges.pop() {
            if rank != header && !ends.contains_key(&rank) {
                edges.extend(self.incoming[rank].iter().filter(|from| from.0 >= header));
            }
            ends.entry(rank).and_modify(|end| *end = index.max(*end)).or_insert(index);
        }
        let mut ends = Vec::from_iter(ends);
        ends.sort_unstable();
        ends
    }

    /// Whether such ways have no loop of their own, and no entry but `header`.
    pub fn are_plain(&self, header: usize, ways: &[At]) -> bool {
        let is_plain =
            |rank: usize| self.incoming[rank].iter().all(|from| (header..rank).contains(&from.0));
        ways.iter().all(|&(rank, _)| rank == header || is_plain(rank))
    }
}
