//! `dce`: finds the variables that an effect, a guard or a result depends on.
//!
//! Invariant: liveness starts from what must run, so a value that only feeds itself around a loop
//! is dead. An edge's argument is live only if its parameter is.

use moonwake_ir::{Descr, Descrs, Edge, Exit, Graph, Op, OpClass, Opcode, Operand, Var};

use crate::analysis::{Edges, Families, Uses, incoming_edges, is_removable};
use crate::{Options, Pass};

/// Which variables and operations of a graph stay.
pub struct Needed {
    families: Families,
    /// By variable, unless all stay.
    live: Option<Vec<bool>>,
}

impl Needed {
    pub fn find(graph: &Graph, descrs: &Descrs, options: &Options) -> Needed {
        let incoming = incoming_edges(graph);
        let families = match options.has(Pass::Families) {
            true => Families::find(graph, &incoming),
            false => Families::singletons(graph),
        };
        let live = options.has(Pass::Dce).then(|| find_live(graph, descrs, &incoming, &families));
        Needed { families, live }
    }

    /// What takes an operand's place.
    #[inline]
    pub fn leader(&self, operand: Operand) -> Operand {
        self.families.leader(operand)
    }

    pub fn has_var(&self, var: Var) -> bool {
        self.live.as_ref().map_or_else(|| !self.families.is_replaced(var), |live| live[var.index()])
    }

    #[inline]
    pub fn has_op(&self, op: &Op, descrs: &Descrs) -> bool {
        self.live.is_none()
            || op.result.is_some_and(|result| self.has_var(result))
            || is_essential(op, descrs)
    }
}

#[derive(Clone, Copy)]
enum Definition<'g> {
    None,
    Op(&'g Op),
    Param(&'g [&'g Edge], u32),
}

/// Whether the operation must run even if its result is unused.
#[inline]
fn is_essential(op: &Op, descrs: &Descrs) -> bool {
    match (op.opcode.class(), op.descr) {
        (OpClass::Pure | OpClass::Load | OpClass::Allocate, _) => false,
        (OpClass::Call, Descr::Function(function)) => !is_removable(descrs[function].effects),
        _ => op.opcode != Opcode::CallResult,
    }
}

/// By variable: whether it is live.
fn find_live(graph: &Graph, descrs: &Descrs, incoming: &[Edges], families: &Families) -> Vec<bool> {
    let mut definitions = vec![Definition::None; graph.kinds.len()];
    let mut marks = Marks { families, live: vec![false; graph.kinds.len()], fresh: Vec::new() };
    let mut uses = Uses::new(graph);
    for (block, edges) in graph.blocks.iter().zip(incoming) {
        for (position, param) in block.params.iter().enumerate() {
            definitions[param.index()] = Definition::Param(edges, position as u32);
        }
        for op in &block.ops {
            if is_essential(op, descrs) {
                op.args.iter().for_each(|&arg| marks.need(arg));
            } else if let Some(result) = op.result {
                definitions[result.index()] = Definition::Op(op);
            }
            if let Exit::Resume(snapshot) = op.exit {
                uses.visit(graph, snapshot, |var| marks.need(var.into()));
            }
        }
    }
    while let Some(var) = marks.fresh.pop() {
        match definitions[var.index()] {
            Definition::Op(op) => op.args.iter().for_each(|&arg| marks.need(arg)),
            Definition::Param(edges, position) => {
                edges.iter().for_each(|edge| marks.need(edge.args[position as usize]));
            }
            Definition::None => {}
        }
    }
    marks.live
}

struct Marks<'a> {
    families: &'a Families,
    live: Vec<bool>,
    /// The live variables whose definitions are still to be looked at.
    fresh: Vec<Var>,
}

impl Marks<'_> {
    #[inline]
    fn need(&mut self, operand: Operand) {
        if operand.as_var().is_some_and(|var| !self.live[var.index()])
            && let Operand::Var(var) = self.families.leader(operand)
            && !std::mem::replace(&mut self.live[var.index()], true)
        {
            self.fresh.push(var);
        }
    }
}
