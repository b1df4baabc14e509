//! Counts operations: those that a graph holds, and for `--count` those that its code runs.
//!
//! Invariant: a stretch of operations is counted where it starts, and ends with the next guard, so
//! nothing is counted that does not run.

use moonwake_ir::{Descr, Graph, Kind, Op, OpClass, Opcode, Operand};

use crate::word::{Word, add_unmanaged_word};

/// Numbers of operations, or where they are kept.
#[derive(Clone, Copy, Default)]
pub struct Census<T = u64> {
    pub ops: T,
    pub guards: T,
    pub allocations: T,
}

impl Census {
    pub fn of<'a>(ops: impl Iterator<Item = &'a Op>) -> Census {
        ops.fold(Census::default(), |sum, op| Census {
            ops: sum.ops + 1,
            guards: sum.guards + u64::from(op.opcode.class() == OpClass::Guard),
            allocations: sum.allocations + u64::from(op.opcode.class() == OpClass::Allocate),
        })
    }
}

impl<T> Census<T> {
    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Census<U> {
        let [ops, guards, allocations] = [&self.ops, &self.guards, &self.allocations].map(convert);
        Census { ops, guards, allocations }
    }
}

impl Census<Operand> {
    /// Makes `graph` add what it runs to these words.
    pub fn instrument(&self, graph: &mut Graph) {
        let descr = Descr::Field(add_unmanaged_word(&mut graph.descrs, "Tally", Word::OFFSET));
        for block in 0..graph.blocks.len() {
            let original = std::mem::take(&mut graph.blocks[block].ops);
            let mut ops = Vec::new();
            for stretch in original.split_inclusive(|op| op.opcode.class() == OpClass::Guard) {
                let counts = Census::of(stretch.iter());
                let words = [self.ops, self.guards, self.allocations].into_iter();
                for (word, count) in words.zip([counts.ops, counts.guards, counts.allocations]) {
                    let [before, after] = [(); 2].map(|()| graph.add_var(Kind::Int));
                    let sum = Op::new(Opcode::IntAdd, &[before.into(), Operand::int(count as i64)]);
                    ops.extend([
                        Op { result: Some(before), descr, ..Op::new(Opcode::GetField, &[word]) },
                        Op { result: Some(after), ..sum },
                        Op { descr, ..Op::new(Opcode::SetField, &[word, after.into()]) },
                    ]);
                }
                ops.extend_from_slice(stretch);
            }
            graph.blocks[block].ops = ops;
        }
    }
}
