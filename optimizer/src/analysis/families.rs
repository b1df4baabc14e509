//! `families`: finds the block parameters that only ever hold one value, by union-find.
//!
//! Invariant: a parameter joins a family when every edge passes it a member of that family or the
//! parameter itself. The family's first value then dominates it, and can take its place.

use moonwake_ir::{Edge, Graph, Merge, Op, Operand, UnionFind, Var};
use smallvec::SmallVec;

/// How often the blocks are gone through. Each round sees through one more level of loops.
const ROUNDS: usize = 8;

/// The first value of a family, unless that is its only member.
#[derive(Default)]
struct Leader(Option<Operand>);

impl Merge for Leader {
    fn merge(&mut self, other: Leader) {
        self.0 = self.0.or(other.0);
    }
}

/// The elements are the variables.
pub struct Families(UnionFind<Leader>);

impl Families {
    /// Every variable on its own.
    pub fn singletons(graph: &Graph) -> Families {
        Families(UnionFind::new(graph.kinds.len()))
    }

    pub fn find(graph: &Graph, incoming: &[Edges]) -> Families {
        let mut families = Families::singletons(graph);
        for _ in 0..ROUNDS {
            let mut changed = false;
            for (block, edges) in graph.blocks.iter().zip(incoming).skip(1) {
                for (position, &param) in block.params.iter().enumerate() {
                    changed |= families.unite(param, edges.iter().map(|edge| edge.args[position]));
                }
            }
            if !changed {
                break;
            }
        }
        families
    }

    fn unite(&mut self, param: Var, passed: impl Iterator<Item = Operand>) -> bool {
        if self.is_replaced(param) {
            return false;
        }
        let mut others = passed.map(|arg| self.leader(arg)).filter(|&arg| arg != param.into());
        // Null stays a variable, since a path that is never taken may box it.
        let first = others.next().filter(|&first| first != Operand::NULL);
        let Some(only) = first.filter(|&first| others.all(|other| other == first)) else {
            return false;
        };
        *self.0.union(only.as_var().unwrap_or(param).index(), param.index()) = Leader(Some(only));
        true
    }

    pub fn is_replaced(&self, var: Var) -> bool {
        self.leader(var.into()) != var.into()
    }

    #[inline]
    pub fn leader(&self, operand: Operand) -> Operand {
        operand.as_var().and_then(|var| self.0.info(var.index()).0).unwrap_or(operand)
    }
}
pub type Edges<'g> = SmallVec<[&'g Edge; 2]>;

/// By block: the edges that lead to it.
pub fn incoming_edges(graph: &Graph) -> Vec<Edges<'_>> {
    let mut incoming = vec![Edges::new(); graph.blocks.len()];
    for edge in graph.ops().filter_map(Op::edge) {
        incoming[edge.target.index()].push(edge);
    }
    incoming
}
