//! What a function's calls of itself may change, if those calls go to its worker.
//!
//! Invariant: a worker that gives a count has run nothing but the graph's own operations. One that
//! leaves gives -1, and then its caller leaves too.

use moonwake_ir::{Areas, Descr, Effects, Graph, Op, OpClass, Opcode, Operand, Var};
use rustc_hash::FxHashSet;

use crate::analysis::effects::effects_of;

pub struct Summary {
    /// The counts of the calls that it is about.
    calls: Vec<Var>,
    /// The fields and array types that it stores to, except in objects that it has made.
    pub stored: FxHashSet<Descr>,
    /// Those of its other calls.
    pub effects: Effects,
}

impl Summary {
    /// The summary of a graph that calls itself where these counts are defined, unless that says
    /// nothing.
    pub fn new(graph: &Graph, calls: Vec<Var>) -> Option<Summary> {
        let effects = Effects { writes: Areas::NONE, raises: false, ..Effects::ANY };
        let mut summary = Summary { calls, stored: FxHashSet::default(), effects };
        let allocations = graph.ops().filter(|op| op.opcode.class() == OpClass::Allocate);
        let made: FxHashSet<_> = allocations.filter_map(|op| op.result).map(Operand::Var).collect();
        for op in graph.ops() {
            let is_access = matches!(op.opcode, Opcode::SetField | Opcode::SetItem);
            if summary.covers(op) || is_access && made.contains(&op.args[0]) {
                continue;
            }
            let effects = effects_of(&graph.descrs, op);
            summary.effects.writes.0 |= effects.writes.0;
            summary.effects.raises |= effects.raises;
            summary.stored.extend((op.opcode.class() == OpClass::Store).then_some(op.descr));
        }
        (summary.effects.writes != Areas::ALL).then_some(summary)
    }

    /// Whether `op` is one of the calls.
    pub fn covers(&self, op: &Op) -> bool {
        op.opcode == Opcode::CallUnit && op.result.is_some_and(|count| self.calls.contains(&count))
    }
}
