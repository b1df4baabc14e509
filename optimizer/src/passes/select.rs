//! `select`: replaces a branch whose two sides only compute a few integers by `int_select`.
//!
//! Invariant: both sides then always run, so they hold nothing but cheap operations that are total.

use moonwake_ir::{BlockId, Edge, Exit, Graph, Kind, Op, OpClass, Opcode, Operand, Origin};
use smallvec::SmallVec;

use crate::passes::compact::reorder;

/// The most operations on one side.
const MAX_SIDE: usize = 2;
/// The most integers that one branch chooses.
const MAX_CHOICES: usize = 2;

fn is_cheap(op: &Op) -> bool {
    use Opcode::*;
    matches!(op.opcode, IntAdd | IntSub | IntNeg | IntInvert | IntAnd | IntOr | IntXor)
        || matches!(op.opcode, IntLshift | IntRshift | UintRshift)
}

/// The operations of a side, and the edge by which it ends.
fn side(ops: &[Op]) -> Option<(&[Op], &Edge)> {
    let (last, ops) = ops.split_last()?;
    (ops.len() <= MAX_SIDE && ops.iter().all(is_cheap)).then_some((ops, last.edge()?))
}

/// Works on a compact graph, and gives the origins of the guards that it has replaced. The blocks
/// where their sides met may then have one way in.
pub fn replace_branches(graph: &mut Graph) -> Vec<Option<Origin>> {
    let mut entries = vec![0; graph.blocks.len()];
    graph.ops().filter_map(Op::edge).for_each(|edge| entries[edge.target.index()] += 1);
    let mut replaced = Vec::new();
    // Later blocks first, so that a side has been dealt with before its branch.
    for block in (0..graph.blocks.len() as u32).rev().map(BlockId) {
        replaced.extend(replace_last_branch(graph, block, &mut entries));
    }
    if !replaced.is_empty() {
        let is_reached = |block: &BlockId| block.0 == 0 || entries[block.index()] > 0;
        let order: Vec<_> =
            (0..graph.blocks.len() as u32).map(BlockId).filter(is_reached).collect();
        reorder(graph, &order);
    }
    replaced
}

fn replace_last_branch(
    graph: &mut Graph,
    block: BlockId,
    entries: &mut [u32],
) -> Option<Option<Origin>> {
    let ops = &graph[block].ops;
    let at = ops.iter().rposition(|op| op.opcode.class() == OpClass::Guard)?;
    let (guard, (passing_ops, passing)) = (ops[at].clone(), side(&ops[at + 1..])?);
    let bridge = guard.edge()?;
    let is_own_block = bridge.target > block
        && entries[bridge.target.index()] == 1
        && graph[bridge.target].params.is_empty();
    let (failing_ops, failing) =
        if is_own_block { side(&graph[bridge.target].ops)? } else { (&[][..], bridge) };
    let is_on_integers = matches!(guard.opcode, Opcode::GuardTrue | Opcode::GuardFalse)
        || guard.opcode == Opcode::GuardValue && graph.kind(guard.args[0]) == Kind::Int;
    if !is_on_integers || passing.target != failing.target {
        return None;
    }
    let (mut both, mut others) = (passing_ops.to_vec(), failing.args.clone());
    let mut failing_ops = failing_ops.to_vec();
    // What both sides compute is computed once, and needs no choosing.
    while !failing_ops.is_empty() {
        let op = failing_ops.remove(0);
        let Some(twin) =
            both.iter().find(|twin| (twin.opcode, &twin.args) == (op.opcode, &op.args))
        else {
            both.push(op);
            continue;
        };
        let (old, new) = (Operand::Var(op.result?), Operand::Var(twin.result?));
        let uses = failing_ops.iter_mut().flat_map(|op| &mut op.args).chain(&mut others);
        uses.filter(|arg| **arg == old).for_each(|arg| *arg = new);
    }
    let mut joined = passing.clone();
    let choices: SmallVec<[usize; 4]> =
        (0..others.len()).filter(|&at| joined.args[at] != others[at]).collect();
    if choices.len() > MAX_CHOICES || choices.iter().any(|&at| graph.kind(others[at]) != Kind::Int)
    {
        return None;
    }
    entries[joined.target.index()] -= 1;
    entries[bridge.target.index()] -= u32::from(is_own_block);

    let origin = guard.origin;
    let mut compute = |opcode, args: &[Operand]| {
        let result = graph.add_var(Kind::Int);
        both.push(Op { result: Some(result), origin, ..Op::new(opcode, args) });
        Operand::Var(result)
    };
    let condition = match guard.opcode {
        Opcode::GuardValue => compute(Opcode::IntEq, &guard.args),
        _ => guard.args[0],
    };
    for at in choices {
        let mut sides = [joined.args[at], others[at]];
        sides.rotate_left(usize::from(guard.opcode == Opcode::GuardFalse));
        joined.args[at] = compute(Opcode::IntSelect, &[condition, sides[0], sides[1]]);
    }
    both.push(Op { exit: Exit::Edge(Box::new(joined)), origin, ..Op::new(Opcode::Jump, &[]) });
    graph[block].ops.splice(at.., both);
    Some(origin)
}
