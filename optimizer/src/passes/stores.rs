//! `stores`: delays a store that may soon be overwritten, and drops it if it is.
//!
//! Invariant: delayed stores touch different places, so their order is free. One is performed
//! before anything that may read or write its place, and before paths join. A guard in between
//! lists it in its snapshot.

use moonwake_ir::{Descr, Op, OpClass, Opcode};

use crate::Pass;
use crate::engine::Optimizer;
use crate::flow::Site;
use crate::values::Val;

/// The most stores that a path delays. Each makes the snapshots after it larger.
pub const MAX_DELAYED: usize = 8;
/// How many raw operations ahead the overwriting store may be.
const LOOKAHEAD: usize = 64;

#[derive(Clone, Copy)]
pub struct Delayed {
    pub descr: Descr,
    pub object: Val,
    pub index: Val,
    pub value: Val,
    site: Site,
}

impl Optimizer<'_> {
    /// Makes way for a store, and tells whether it is delayed too.
    pub fn delay_store(
        &mut self,
        descr: Descr,
        object: Val,
        index: Val,
        value: Val,
        rest: &[Op],
    ) -> bool {
        let overwritten = self.state.delayed.iter().position(|store| {
            store.descr == descr
                && self.resolve(store.object) == object
                && self.resolve(store.index) == index
        });
        if let Some(position) = overwritten {
            let dead = self.state.delayed.remove(position);
            self.note(dead.site, Pass::Stores, "overwritten");
        }
        let delays = self.has(Pass::Stores)
            && !self.place(descr).unmanaged
            && self.state.delayed.len() < MAX_DELAYED
            && self.may_be_overwritten(descr, index, rest);
        self.flush_stores(|this, store| {
            store.descr == descr
                && (!delays || this.may_overlap((store.object, store.index), (object, index)))
        });
        if delays {
            self.state.delayed.push(Delayed { descr, object, index, value, site: self.site });
        }
        delays
    }

    /// Whether a like store follows with no call and no join before it.
    fn may_be_overwritten(&self, descr: Descr, index: Val, rest: &[Op]) -> bool {
        let continuation = |ops: &&[Op]| {
            let target = ops.last()?.edge()?.target;
            (self.flow.predecessors[target.index()].len() == 1).then(|| &self.raw[target].ops[..])
        };
        let constant = self.values.as_int(index);
        let same_index = |op: &Op| match (op.opcode, op.args[1].as_int()) {
            (Opcode::SetItem, Some(other)) => constant == Some(other),
            (Opcode::SetItem, None) => self.is_raw_value(op.args[1], index),
            (opcode, _) => opcode == Opcode::SetField,
        };
        std::iter::successors(Some(rest), continuation)
            .flatten()
            .take(LOOKAHEAD)
            .take_while(|op| op.opcode.class() != OpClass::Call)
            .any(|op| op.descr == descr && op.opcode.class() == OpClass::Store && same_index(op))
    }

    /// Performs the chosen delayed stores.
    pub fn flush_stores(&mut self, is_due: impl Fn(&Self, &Delayed) -> bool) {
        while let Some(position) = self.state.delayed.iter().position(|store| is_due(self, store)) {
            let store = self.state.delayed.remove(position);
            let site = std::mem::replace(&mut self.site, store.site);
            self.emit_store(store.descr, store.object, store.index, store.value);
            self.site = site;
        }
    }
}
