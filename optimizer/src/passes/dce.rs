//! `dce`: finds the variables that an effect, a guard or a result depends on.
//!
//! Invariant: liveness starts from what must run, so a value that only feeds itself around a loop
//! is dead. An edge's argument is live only if its parameter is.

use moonwake_ir::{Descr, Descrs, Edge, Exit, Graph, Op, OpClass, Opcode, Operand, Var};

use crate::calls::is_removable;
use crate::flow::Uses;
use crate::passes::families::Families;

#[derive(Clone, Copy)]
enum Definition<'g> {
    None,
    Op(&'g Op),
    Param(&'g [&'g Edge], usize),
}

/// Whether the operation must run even if its result is unused.
pub fn is_essential(op: &Op, descrs: &Descrs) -> bool {
    match (op.opcode.class(), op.descr) {
        (OpClass::Pure | OpClass::Load | OpClass::Allocate, _) => false,
        (OpClass::Call, Descr::Function(function)) => !is_removable(descrs[function].effects),
        _ => op.opcode != Opcode::CallResult,
    }
}

/// By variable: whether it is live.
pub fn find_live(
    graph: &Graph,
    descrs: &Descrs,
    incoming: &[Vec<&Edge>],
    families: &Families,
) -> Vec<bool> {
    let mut definitions = vec![Definition::None; graph.kinds.len()];
    let mut wanted: Vec<Var> = Vec::new();
    let mut uses = Uses::new(graph);
    let variables = |op: &'_ Op, wanted: &mut Vec<Var>| {
        wanted.extend(op.args.iter().filter_map(|arg| arg.as_var()));
    };
    for (block, edges) in graph.blocks.iter().zip(incoming) {
        for (position, param) in block.params.iter().enumerate() {
            definitions[param.index()] = Definition::Param(edges, position);
        }
        for op in &block.ops {
            if is_essential(op, descrs) {
                variables(op, &mut wanted);
            } else if let Some(result) = op.result {
                definitions[result.index()] = Definition::Op(op);
            }
            if let Exit::Resume(snapshot) = op.exit {
                uses.visit(graph, snapshot, |var| wanted.push(var));
            }
        }
    }
    let mut live = vec![false; graph.kinds.len()];
    while let Some(var) = wanted.pop() {
        let Operand::Var(var) = families.leader(var.into()) else { continue };
        if std::mem::replace(&mut live[var.index()], true) {
            continue;
        }
        match definitions[var.index()] {
            Definition::Op(op) => variables(op, &mut wanted),
            Definition::Param(edges, position) => {
                wanted.extend(edges.iter().filter_map(|edge| edge.args[position].as_var()));
            }
            Definition::None => {}
        }
    }
    live
}
