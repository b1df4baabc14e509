//! The value of each raw variable in the block being run.
//!
//! Invariant: a value is not resolved here, so that an input is still seen as one.

use moonwake_ir::{BlockId, Graph, Op, Operand, Var};
use smallvec::SmallVec;

use crate::analysis::Flow;
use crate::facts::{Facts, Val};

pub struct Bindings(Vec<Val>);

impl Bindings {
    pub fn new(raw: &Graph) -> Bindings {
        Bindings(vec![Val::NONE; raw.kinds.len()])
    }

    /// Binds a block's parameters, and then its other live variables.
    pub fn enter(&mut self, raw: &Graph, flow: &Flow, block: BlockId, args: &[Val]) {
        let vars = raw[block].params.iter().chain(&flow.live_in[block.index()]);
        for (var, &value) in vars.zip(args) {
            self.0[var.index()] = value;
        }
    }

    pub fn define(&mut self, op: &Op, value: Val) {
        if let Some(result) = op.result {
            self.0[result.index()] = value;
        }
    }

    /// The value that a variable was last seen to hold.
    pub fn get(&self, var: Var) -> Val {
        self.0[var.index()]
    }

    #[inline]
    pub fn value(&self, facts: &mut Facts, operand: Operand) -> Val {
        match operand {
            Operand::Var(var) => self.get(var),
            Operand::Const(constant) => facts.constant(constant),
        }
    }

    pub fn args(&self, facts: &mut Facts, op: &Op) -> SmallVec<[Val; 8]> {
        op.args.iter().map(|&arg| self.value(facts, arg)).collect()
    }

    /// The first three arguments, filled up with [`Val::NONE`].
    #[inline(always)]
    pub fn first_args(&self, facts: &mut Facts, op: &Op) -> [Val; 3] {
        match op.args[..] {
            [] => [Val::NONE; 3],
            [a] => [self.value(facts, a), Val::NONE, Val::NONE],
            [a, b] => [self.value(facts, a), self.value(facts, b), Val::NONE],
            [a, b, c, ..] => [self.value(facts, a), self.value(facts, b), self.value(facts, c)],
        }
    }
}
