//! The order of a graph's blocks, and which operations every path to another must pass.
//!
//! A guard with a bridge leaves its block in the middle, so blocks are cut after each edge.
//! Invariant: control enters such a *segment* only at its start, and leaves only at its end.

use crate::{BlockId, Graph, Op};

const UNSEEN: usize = usize::MAX;

type Nodes = smallvec::SmallVec<[usize; 2]>;

/// A place between two operations of a block.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    segment: u32,
    op: u32,
}

impl Point {
    /// The place that control falls through to from here, where `op` comes next.
    #[inline]
    pub fn after(self, op: &Op) -> Point {
        Point { segment: self.segment + u32::from(op.edge().is_some()), op: self.op + 1 }
    }
}

/// Answers in constant time whether one [`Point`] dominates another.
#[derive(Clone, Debug)]
pub struct Dominance {
    /// The first segment of each block. Its others follow in order.
    first: Vec<usize>,
    /// When a walk of the dominator tree enters and leaves each segment.
    spans: Vec<(usize, usize)>,
}

impl Graph {
    /// The blocks in reverse postorder: only an edge that closes a cycle leads to an earlier one.
    /// The target of a block's `jump` comes before those of its guards.
    pub fn block_order(&self) -> Vec<BlockId> {
        let targets = |block: &crate::Block| {
            block.ops.iter().filter_map(Op::edge).map(|edge| edge.target.index()).collect()
        };
        let spans = walk(&self.blocks.iter().map(targets).collect::<Vec<_>>());
        reverse_postorder(&spans).into_iter().map(|block| BlockId(block as u32)).collect()
    }
}

impl Dominance {
    /// Analyzes a graph whose blocks end with their only terminator, and whose edges lead to
    /// blocks, as those of a verified graph do.
    pub fn new(graph: &Graph) -> Self {
        let mut first = Vec::new();
        let mut count = 0;
        for block in &graph.blocks {
            first.push(count);
            count += 1 + block.ops.iter().rev().skip(1).filter(|op| op.edge().is_some()).count();
        }
        let mut successors = vec![Nodes::new(); count];
        for (block, &start) in graph.blocks.iter().zip(&first) {
            let mut segment = start;
            for (index, op) in block.ops.iter().enumerate() {
                let Some(edge) = op.edge() else { continue };
                successors[segment].push(first[edge.target.index()]);
                if index + 1 < block.ops.len() {
                    successors[segment].push(segment + 1);
                    segment += 1;
                }
            }
        }
        let mut children = vec![Nodes::new(); count];
        for (segment, parent) in immediate_dominators(&successors).into_iter().enumerate().skip(1) {
            if parent != UNSEEN {
                children[parent].push(segment);
            }
        }
        Dominance { first, spans: walk(&children) }
    }

    /// The place before the first operation of `block`.
    pub fn start(&self, block: BlockId) -> Point {
        Point { segment: self.first[block.index()] as u32, op: 0 }
    }

    pub(crate) fn is_reachable(&self, block: BlockId) -> bool {
        self.spans[self.first[block.index()]].0 != UNSEEN
    }

    /// Whether control has always been at `earlier` when it is at `later`.
    #[inline]
    pub fn dominates(&self, earlier: Point, later: Point) -> bool {
        if earlier.segment == later.segment {
            return earlier.op <= later.op;
        }
        let (outer, inner) =
            (self.spans[earlier.segment as usize], self.spans[later.segment as usize]);
        outer.0 < inner.0 && inner.1 < outer.1
    }
}

/// Walks depth first from node 0, and counts the nodes entered and left before each.
fn walk(successors: &[Nodes]) -> Vec<(usize, usize)> {
    let mut spans = vec![(UNSEEN, UNSEEN); successors.len()];
    spans[0].0 = 0;
    let (mut entered, mut left) = (1, 0);
    let mut stack = vec![(0, successors[0].iter())];
    while let Some((node, rest)) = stack.last_mut() {
        if let Some(&next) = rest.find(|&&next| spans[next].0 == UNSEEN) {
            spans[next].0 = entered;
            entered += 1;
            stack.push((next, successors[next].iter()));
        } else {
            spans[*node].1 = left;
            left += 1;
            stack.pop();
        }
    }
    spans
}

fn reverse_postorder(spans: &[(usize, usize)]) -> Vec<usize> {
    let mut order: Vec<_> = (0..spans.len()).filter(|&node| spans[node].0 != UNSEEN).collect();
    order.sort_unstable_by_key(|&node| std::cmp::Reverse(spans[node].1));
    order
}

/// The iteration of Cooper, Harvey and Kennedy.
fn immediate_dominators(successors: &[Nodes]) -> Vec<usize> {
    let spans = walk(successors);
    let rank: Vec<_> = spans.iter().map(|span| span.1).collect();
    let order = reverse_postorder(&spans);
    let mut predecessors = vec![Nodes::new(); rank.len()];
    // Latest first, so that each search for a common dominator starts where the last one ended.
    for &node in order.iter().rev() {
        successors[node].iter().for_each(|&next| predecessors[next].push(node));
    }
    let mut parents = vec![UNSEEN; rank.len()];
    parents[0] = 0;
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &node in &order[1..] {
            let known = predecessors[node].iter().copied().filter(|&from| parents[from] != UNSEEN);
            let common = known.reduce(|mut a, mut b| {
                while a != b {
                    let deeper = if rank[a] < rank[b] { &mut a } else { &mut b };
                    *deeper = parents[*deeper];
                }
                a
            });
            let parent = common.unwrap_or(UNSEEN);
            changed |= std::mem::replace(&mut parents[node], parent) != parent;
        }
    }
    parents
}
