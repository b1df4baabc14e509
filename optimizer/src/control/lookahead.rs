//! Questions about the raw operations that follow the current one, which are called `rest`.
//!
//! Invariant: looking ahead emits nothing and learns nothing.

use moonwake_ir::{Const, Exit, Graph, Kind, Op, OpClass, Opcode, Operand, Var};
use rustc_hash::FxHashSet;

use crate::analysis::{Flow, Uses, may_touch};
use crate::control::bindings::Bindings;
use crate::facts::{Access, Facts};

/// How many raw operations ahead an overwriting store may be.
const STORE_REACH: usize = 64;

/// Whether a store like this one follows, before any join or any call that may touch its place.
pub fn may_be_overwritten(
    raw: &Graph,
    flow: &Flow,
    bindings: &Bindings,
    facts: &Facts,
    access: Access,
    rest: &[Op],
) -> bool {
    let continuation = |ops: &&[Op]| {
        let target = ops.last()?.edge()?.target;
        (flow.predecessors[target.index()].len() == 1).then(|| &raw[target].ops[..])
    };
    let index = facts.resolve(access.index);
    let same_index = |op: &Op| match (op.opcode, op.args[1]) {
        (Opcode::SetItem, Operand::Var(other)) => bindings.get(other) == index,
        (Opcode::SetItem, other) => other.as_int() == facts.as_int(index),
        (opcode, _) => opcode == Opcode::SetField,
    };
    std::iter::successors(Some(rest), continuation)
        .flatten()
        .take(STORE_REACH)
        .take_while(|op| {
            op.opcode.class() != OpClass::Call || !may_touch(&raw.descrs, op.descr, access.descr)
        })
        .any(|op| op.descr == access.descr && op.opcode.class() == OpClass::Store && same_index(op))
}

/// By variable: whether it may be the count of a call whose results are read later.
pub fn find_result_counts(graph: &Graph) -> Vec<bool> {
    let mut counts = vec![false; graph.kinds.len()];
    for op in graph.ops().filter(|op| op.opcode == Opcode::CallResult) {
        if let Operand::Var(count) = op.args[0] {
            counts[count.index()] = true;
        }
    }
    if graph.blocks.iter().flat_map(|block| &block.params).any(|param| counts[param.index()]) {
        return graph.kinds.iter().map(|&kind| kind == Kind::Int).collect();
    }
    counts
}

/// The variables that are defined before `call` and used after it.
pub fn live_across(raw: &Graph, flow: &Flow, call: &Op, rest: &[Op]) -> Vec<Var> {
    let later: FxHashSet<Var> = rest.iter().chain([call]).filter_map(|op| op.result).collect();
    let mut live = used_by(raw, flow, rest);
    live.retain(|var| !later.contains(var));
    live
}

/// The variables that the end of a block, or a later block, uses other than to read results.
fn used_by(raw: &Graph, flow: &Flow, rest: &[Op]) -> Vec<Var> {
    let (mut used, mut uses) = (Vec::new(), Uses::new(raw));
    for op in rest.iter().filter(|op| op.opcode != Opcode::CallResult) {
        used.extend(op.args.iter().filter_map(|arg| arg.as_var()));
        match &op.exit {
            Exit::Edge(edge) => {
                used.extend(edge.args.iter().filter_map(|arg| arg.as_var()));
                used.extend(&flow.live_in[edge.target.index()]);
            }
            Exit::Resume(snapshot) => uses.visit(raw, *snapshot, |var| used.push(var)),
            Exit::None => {}
        }
    }
    used
}

/// Whether the guest sees the call's count only when it is -1. With any other count in a
/// snapshot it could read the results itself, and would find the worker's.
///
/// A `finish_call` behind a guard against -1 does not show it, since that can become a `finish`.
pub fn hides_count(raw: &Graph, flow: &Flow, call: &Op, rest: &[Op], results: usize) -> bool {
    let Some(count) = call.result else { return true };
    let expected = Const::Int(results as i64);
    let (after, has_returned) = match rest {
        [guard, after @ ..]
            if guard.opcode == Opcode::GuardValue
                && guard.args[..] == [count.into(), expected.into()] =>
        {
            (after, true)
        }
        [test, guard, after @ ..]
            if guard.opcode == Opcode::GuardTrue && guard.args[0].as_var() == test.result =>
        {
            let holds = |count, limit| test.opcode.apply(&[count, limit]) == Some(Const::Int(1));
            match test.args[..] {
                [Operand::Var(tested), Operand::Const(limit)]
                    if tested == count && holds(expected, limit) =>
                {
                    (after, !holds(Const::Int(-1), limit))
                }
                _ => (rest, false),
            }
        }
        _ => (rest, false),
    };
    matches!(after, [end] if end.opcode == Opcode::FinishCall && has_returned)
        || !used_by(raw, flow, after).contains(&count)
}
