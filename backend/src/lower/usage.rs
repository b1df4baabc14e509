//! Finds out how each variable is used, so that it is loaded in the best form or not at all.
//!
//! Invariant: `tag` and `bits` are set whenever lowering reads that part. The rest are only hints.

use moonwake_ir::{BlockId, Exit, Graph, Kind, OpClass, Opcode, Operand, Var};
use moonwake_resume::Plan;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// The tag of a dynamic value is read.
    pub tag: bool,
    /// A scalar, or the payload of a dynamic value, is read.
    pub bits: bool,
    /// It is needed as a whole word, and not only compared with constants.
    pub widens: bool,
    /// An operation or an edge takes it, other than as an index.
    pub is_operand: bool,
    as_float: bool,
    as_int: bool,
}

impl Usage {
    const NONE: Usage = Usage {
        tag: false,
        bits: false,
        widens: false,
        is_operand: false,
        as_float: false,
        as_int: false,
    };
    const WHOLE: Usage = Usage { tag: true, bits: true, widens: true, ..Usage::NONE };

    pub fn is_unused(self) -> bool {
        !self.tag && !self.bits
    }

    pub fn prefers_float(self) -> bool {
        self.as_float && !self.as_int
    }

    fn add(&mut self, other: Usage) {
        self.tag |= other.tag;
        self.bits |= other.bits;
        self.widens |= other.widens;
        self.is_operand |= other.is_operand;
        self.as_float |= other.as_float;
        self.as_int |= other.as_int;
    }
}

/// Walks backwards through `order`, so that it meets all the uses of a result before its operation.
pub(super) fn analyze(graph: &Graph, plan: &Plan, order: &[BlockId]) -> Vec<Usage> {
    let saved = |var| if plan.save(Var(var)).is_some() { Usage::WHOLE } else { Usage::NONE };
    let mut usages: Vec<_> = (0..graph.kinds.len() as u32).map(saved).collect();
    let add = |usages: &mut [Usage], operand: Operand, usage| {
        operand.as_var().inspect(|var| usages[var.index()].add(usage));
    };
    for op in order.iter().rev().flat_map(|&block| graph[block].ops.iter().rev()) {
        if let Exit::Edge(edge) = &op.exit {
            for (&arg, param) in edge.args.iter().zip(&graph[edge.target].params) {
                let Usage { as_float, as_int, .. } = usages[param.index()];
                add(&mut usages, arg, Usage { as_float, as_int, is_operand: true, ..Usage::WHOLE });
            }
        }
        let is_unused = op.result.is_none_or(|var| usages[var.index()].is_unused());
        let has_constant = op.args.iter().any(|arg| arg.as_int().is_some());
        let usage = match op.opcode {
            _ if is_unused && matches!(op.opcode.class(), OpClass::Pure | OpClass::Load) => {
                continue;
            }
            Opcode::GuardTag | Opcode::TagOf => Usage { tag: true, ..Usage::NONE },
            Opcode::Unbox => {
                let as_float = op.result.is_some_and(|var| graph[var] == Kind::Float);
                Usage { bits: true, as_float, as_int: !as_float, ..Usage::NONE }
            }
            Opcode::GuardTrue | Opcode::GuardFalse | Opcode::IntIsTrue | Opcode::IntIsZero => {
                Usage { bits: true, ..Usage::NONE }
            }
            Opcode::GuardValue | Opcode::IntEq | Opcode::IntNe if has_constant => {
                Usage { bits: true, ..Usage::NONE }
            }
            Opcode::GuardValue => Usage { as_int: true, ..Usage::WHOLE },
            _ => Usage::WHOLE,
        };
        for (position, &arg) in op.args.iter().enumerate() {
            let is_index = position == 1
                && matches!(
                    op.opcode,
                    Opcode::GetItem | Opcode::SetItem | Opcode::VecLoad | Opcode::VecStore
                );
            add(&mut usages, arg, Usage { is_operand: !is_index, ..usage });
        }
    }
    usages
}
