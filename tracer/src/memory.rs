//! Counts the memory that the JIT holds for a program.
//!
//! Invariant: whatever outlives a call into the tracer owns a [`Charge`], so it is counted from when
//! it is made until it is dropped, whoever drops it.

use std::cell::Cell;
use std::rc::Rc;

use moonwake_ir::{Descrs, Edge, Graph, Op};

/// What an allocator adds to each block, roughly.
pub const OVERHEAD: usize = 16;

/// The sum of all charges.
#[derive(Clone, Default)]
pub struct Ledger {
    sum: Rc<Cell<usize>>,
    /// The sum of the ledger that this is a part of.
    whole: Option<Rc<Cell<usize>>>,
}

impl Ledger {
    #[inline]
    pub fn total(&self) -> usize {
        self.sum.get()
    }

    /// A ledger whose charges count in this one too.
    pub fn part(&self) -> Ledger {
        Ledger { sum: Rc::default(), whole: Some(Rc::clone(&self.sum)) }
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { ledger: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

/// Bytes that count as the JIT's until this is dropped.
pub struct Charge {
    ledger: Ledger,
    bytes: usize,
}

impl Charge {
    pub(crate) fn set(&mut self, bytes: usize) {
        for sum in self.ledger.whole.iter().chain([&self.ledger.sum]) {
            sum.set(sum.get() - self.bytes + bytes);
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

pub fn of_vec<T>(vec: &Vec<T>) -> usize {
    if vec.capacity() == 0 { 0 } else { vec.capacity() * size_of::<T>() + OVERHEAD }
}

/// The bytes of a hash table with room for `capacity` entries of type `T`.
pub fn of_table<T>(capacity: usize) -> usize {
    capacity * 8 / 7 * (size_of::<T>() + 1)
}

pub fn of_descrs(descrs: &Descrs) -> usize {
    const NAME: usize = 16 + OVERHEAD;
    let Descrs { types, fields, functions, tags, areas, ref_names, literals, .. } = descrs;
    let names = types.len()
        + fields.len()
        + functions.len()
        + tags.len()
        + areas.len()
        + ref_names.len()
        + literals.len();
    let tables = of_vec(types) + of_vec(fields) + of_vec(functions) + of_vec(tags) + of_vec(areas);
    tables + of_table::<(u64, String)>(ref_names.capacity()) + names * NAME
}

/// What an operation owns outside itself.
pub fn behind(op: &Op) -> usize {
    let args = if op.args.spilled() { size_of_val(&op.args[..]) + OVERHEAD } else { 0 };
    args + op.edge().map_or(0, |edge| size_of::<Edge>() + OVERHEAD + of_vec(&edge.args))
}

pub fn of_graph(graph: &Graph) -> usize {
    let Graph { descrs, blocks, kinds, snapshots, frames, virtuals, origins, .. } = graph;
    let blocks = blocks.iter().map(|block| of_vec(&block.params) + of_vec(&block.ops));
    let values = frames.iter().map(|frame| of_vec(&frame.values));
    let comments = origins.iter().map(|text| size_of::<String>() + text.len());
    let parts: usize = blocks.chain(graph.ops().map(behind)).chain(values).chain(comments).sum();
    let tables = of_vec(&graph.blocks) + of_vec(kinds) + of_vec(snapshots) + of_vec(frames);
    of_descrs(descrs) + tables + of_vec(virtuals) + parts
}
