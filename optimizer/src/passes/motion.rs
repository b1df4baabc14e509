//! The loops of the output, and the moving of operations to where one is entered.
//!
//! Invariant: until the output is compacted, a block comes after those that dominate it, so only a
//! back edge leads to a block that is not later. A loop is entered by one `jump`, from its *entry*.

use std::cell::OnceCell;

use moonwake_ir::{Block, BlockId, Const, Descrs, Edge, Exit, Graph, Op, Opcode, Operand, Var};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Pass;
use crate::passes::dce::Needed;

/// The place of an operation in the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    pub block: u32,
    pub index: u32,
}

/// The output, seen through what compacting will make of it.
pub struct Output<'a> {
    pub graph: &'a Graph,
    pub descrs: &'a Descrs,
    pub needed: &'a Needed,
    /// No block before this one is in a loop.
    pub first_header: u32,
    nest: OnceCell<Nest>,
}

impl<'a> Output<'a> {
    /// A view of the graph, if it has a loop.
    pub fn with_loops(graph: &'a Graph, descrs: &'a Descrs, needed: &'a Needed) -> Option<Self> {
        let headers = (0..).zip(&graph.blocks).flat_map(|(id, block)| {
            let targets = block.ops.iter().filter_map(Op::edge).map(|edge| edge.target.0);
            targets.filter(move |&target| target <= id)
        });
        Some(Output { graph, descrs, needed, first_header: headers.min()?, nest: OnceCell::new() })
    }

    /// The loops that repeat an operation, outermost first.
    pub fn loops_around(&self, at: Position) -> impl Iterator<Item = OutputLoop> {
        let loops = &self.nest.get_or_init(|| Nest::new(self)).0[at.block as usize];
        loops.iter().filter(move |(_, last)| at.index <= *last).map(|entry| entry.0)
    }

    pub fn op(&self, at: Position) -> &'a Op {
        &self.graph.blocks[at.block as usize].ops[at.index as usize]
    }

    /// The operations from the block `first` on.
    pub fn ops_from(&self, first: u32) -> impl Iterator<Item = (Position, &'a Op)> + use<'a> {
        (first..).zip(&self.graph.blocks[first as usize..]).flat_map(|(block, content)| {
            (0..).zip(&content.ops).map(move |(index, op)| (Position { block, index }, op))
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OutputLoop {
    pub header: u32,
    pub entry: u32,
}

/// By block: the loops that it is in, outermost first, each with its last operation in that loop.
struct Nest(Vec<SmallVec<[(OutputLoop, u32); 2]>>);

impl Nest {
    fn new(output: &Output) -> Nest {
        let mut incoming = vec![SmallVec::<[Position; 2]>::new(); output.graph.blocks.len()];
        for (at, op) in output.ops_from(0) {
            op.edge().inspect(|edge| incoming[edge.target.index()].push(at));
        }
        let mut nest = Nest(vec![SmallVec::new(); incoming.len()]);
        for (header, edges) in (0..).zip(&incoming).skip(output.first_header as usize) {
            let this = OutputLoop { header, entry: edges[0].block };
            let mut work: Vec<Position> =
                edges.iter().copied().filter(|at| at.block >= header).collect();
            while let Some(Position { block, index }) = work.pop() {
                match nest.0[block as usize].last_mut() {
                    Some((known, last)) if *known == this => *last = index.max(*last),
                    _ => {
                        nest.0[block as usize].push((this, index));
                        work.extend(incoming[block as usize].iter().filter(|_| block != header));
                    }
                }
            }
        }
        nest
    }
}

/// Changes to the output, which are collected first so that places stay valid.
#[derive(Default)]
pub struct Motion {
    /// By entry block: what runs just before its `jump`.
    hoisted: FxHashMap<u32, Vec<Op>>,
    replaced: FxHashMap<Position, Vec<Op>>,
    /// The payloads that the hoisted operations read out, which follow the output's variables.
    payloads: Vec<Var>,
    moved: Vec<(Op, Pass, &'static str)>,
}

impl Motion {
    /// The operations that left their loops, with the pass and the rule.
    pub fn moved(&self) -> &[(Op, Pass, &'static str)] {
        &self.moved
    }

    pub fn note(&mut self, op: &Op, pass: Pass, rule: &'static str) {
        self.moved.push((op.clone(), pass, rule));
    }
    /// Moves `op` from `at` to before a loop, and leaves `instead` in its place.
    pub fn hoist(&mut self, at: Position, op: Op, out_of: OutputLoop, instead: Vec<Op>) {
        self.hoisted.entry(out_of.entry).or_default().push(op);
        self.replaced.insert(at, instead);
    }

    /// Repeats the `unbox_` of a number before a loop. There, another tag gives zero.
    pub fn unbox_before(&mut self, output: &Output, unbox: &Op, ahead_of: OutputLoop) -> Var {
        let copy = Var((output.graph.kinds.len() + self.payloads.len()) as u32);
        self.payloads.extend(unbox.result);
        let args = [output.needed.leader(unbox.args[0])][..].into();
        let op = Op { result: Some(copy), args, ..unbox.clone() };
        self.hoisted.entry(ahead_of.entry).or_default().push(op);
        copy
    }

    pub fn apply(mut self, graph: &mut Graph) {
        self.payloads.iter().for_each(|&original| _ = graph.add_var(graph[original]));
        let is_unbox = |op: &&Op| op.opcode == Opcode::Unbox;
        let mut count = 0;
        let numbers: Vec<_> = (0..graph.blocks.len() as u32)
            .map(|block| {
                let hoisted = self.hoisted.get(&block).into_iter().flatten();
                let next = count + 1 + hoisted.filter(is_unbox).count() as u32;
                BlockId(std::mem::replace(&mut count, next))
            })
            .collect();
        for (block, Block { params, ops }) in (0..).zip(std::mem::take(&mut graph.blocks)) {
            let mut current = Block { params, ops: Vec::with_capacity(ops.len()) };
            let last = ops.len() as u32 - 1;
            for (index, mut op) in (0..).zip(ops) {
                if index == last {
                    for hoisted in self.hoisted.remove(&block).unwrap_or_default() {
                        append(graph, &mut current, hoisted);
                    }
                }
                if let Exit::Edge(edge) = &mut op.exit {
                    edge.target = numbers[edge.target.index()];
                }
                match self.replaced.remove(&Position { block, index }) {
                    Some(instead) => current.ops.extend(instead),
                    None => current.ops.push(op),
                }
            }
            graph.add_block(current);
        }
    }
}

/// Adds a hoisted operation. An `unbox_` gets a test of the tag, whose outcomes meet in a new
/// block.
fn append(graph: &mut Graph, current: &mut Block, op: Op) {
    let (Opcode::Unbox, Some(result)) = (op.opcode, op.result) else { return current.ops.push(op) };
    let (kind, target) = (graph[result], BlockId(graph.blocks.len() as u32 + 1));
    let payload = graph.add_var(kind);
    let passing = |arg: Operand| Exit::Edge(Box::new(Edge { target, args: vec![arg] }));
    let exit = passing(Const::zero(kind).into());
    current.ops.extend([
        Op { opcode: Opcode::GuardTag, result: None, exit, ..op.clone() },
        Op { result: Some(payload), ..op.clone() },
        Op { exit: passing(payload.into()), origin: op.origin, ..Op::new(Opcode::Jump, &[]) },
    ]);
    graph.add_block(std::mem::replace(current, Block { params: vec![result], ops: Vec::new() }));
}
