//! `binding`, for a worker's loads: what it would load alike at every depth becomes an input.
//!
//! The entry graph loads it once, and the worker passes it on. Otherwise each call would start by
//! following the same chain of pointers, one after the other.
//!
//! Invariant: a load is only lifted if the worker starts with it, ahead of any test of its inputs,
//! and if no call of the worker writes its place.

use moonwake_ir::{Areas, Exit, Graph, Op, OpClass, Opcode, Operand, Var};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Summary, Uses};
use crate::{Journal, Pass, Rewrite};

const MAX_LIFTED: usize = 48;

/// `entry` calls the worker by `address`. The journal is the worker's.
pub fn lift_loads(
    entry: &mut Graph,
    worker: &mut Graph,
    address: Operand,
    summary: &Summary,
    journal: &mut Journal,
) {
    let inputs = worker.blocks[0].params.clone();
    let mut lifted = Vec::new();
    for index in green_ops(worker, summary).into_iter().rev() {
        lifted.insert(0, worker.blocks[0].ops.remove(index));
        if let Some(sources) = journal.sources.first_mut() {
            let (op, rule) = (sources.remove(index), "the same at every depth");
            journal.rewrites.push(Rewrite { op, pass: Pass::Binding, rule, peeled: false });
        }
    }
    let used = used_variables(worker);
    let results = lifted.iter().filter_map(|op| op.result);
    let added: Vec<Var> = results.filter(|result| used.contains(result)).collect();

    worker.blocks[0].params.extend(&added);
    let ops = worker.blocks.iter_mut().flat_map(|block| &mut block.ops);
    for call in ops.filter(|op| is_call_of(op, inputs[0].into())) {
        call.args.extend(added.iter().copied().map(Operand::Var));
    }
    for block in 0..entry.blocks.len() {
        for mut op in std::mem::take(&mut entry.blocks[block].ops) {
            if is_call_of(&op, address) {
                let mut values: FxHashMap<Var, Operand> =
                    inputs.iter().copied().zip(op.args[1..].iter().copied()).collect();
                for load in &lifted {
                    let value = |arg: &Operand| arg.as_var().map_or(*arg, |var| values[&var]);
                    let args = load.args.iter().map(value).collect();
                    let result = load.result.map(|own| entry.add_var(worker[own]));
                    values.extend(load.result.zip(result.map(Operand::Var)));
                    entry.blocks[block].ops.push(Op { args, result, ..load.clone() });
                }
                op.args.extend(added.iter().map(|input| values[input]));
            }
            entry.blocks[block].ops.push(op);
        }
    }
}

fn is_call_of(op: &Op, address: Operand) -> bool {
    op.opcode == Opcode::CallUnit && op.args.starts_with(&[address; 2])
}

/// The positions in the first block of the operations to lift.
fn green_ops(worker: &Graph, summary: &Summary) -> Vec<usize> {
    let inputs = &worker.blocks[0].params;
    let mut green: FxHashSet<Var> = inputs.iter().copied().collect();
    for call in worker.ops().filter(|op| is_call_of(op, inputs[0].into())) {
        let changed = inputs.iter().zip(&call.args[1..]).filter(|&(&own, &arg)| arg != own.into());
        changed.for_each(|(input, _)| _ = green.remove(input));
    }
    let writes = summary.effects.writes;
    let is_stable = |op: &Op| {
        worker.descrs.place(op.descr).is_some_and(|place| {
            !summary.stored.contains(&op.descr)
                && writes != Areas::ALL
                && !place.area.overlaps(writes)
        })
    };
    let tests_nothing = |op: &&Op| {
        matches!(op.opcode.class(), OpClass::Pure | OpClass::Load)
            || op.opcode == Opcode::GuardStackRoom
    };
    let mut positions = Vec::new();
    for (position, op) in worker.blocks[0].ops.iter().take_while(tests_nothing).enumerate() {
        if (op.opcode == Opcode::Unbox || op.opcode == Opcode::GetField && is_stable(op))
            && op.args[0].as_var().is_none_or(|var| green.contains(&var))
            && positions.len() < MAX_LIFTED
        {
            green.extend(op.result);
            positions.push(position);
        }
    }
    positions
}

fn used_variables(graph: &Graph) -> FxHashSet<Var> {
    let (mut used, mut uses) = (FxHashSet::default(), Uses::new(graph));
    for op in graph.ops() {
        let passed = op.edge().into_iter().flat_map(|edge| &edge.args);
        used.extend(op.args.iter().chain(passed).filter_map(|arg| arg.as_var()));
        if let Exit::Resume(snapshot) = op.exit {
            uses.visit(graph, snapshot, |var| _ = used.insert(var));
        }
    }
    used
}
