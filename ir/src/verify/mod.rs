//! Checks that a graph is well formed, which means that:
//!
//! - its descriptors refer to each other properly, and every index that it uses is in range;
//! - every block can be reached, and ends with its only terminator;
//! - every operation has the arguments, result, descriptor and exit that its opcode asks for;
//! - every variable is defined once, and is defined on every path to each of its uses;
//! - in every snapshot, values fit where they go, and no virtual call depends on itself.
//!
//! Invariant: the verifier itself neither panics nor recurses, whatever the graph holds. Entries
//! of the snapshot, frame and virtual tables that no operation leads to are not examined.

mod signature;
mod snapshots;

use std::fmt;

use crate::{
    BlockId, Const, Descrs, Dominance, Exit, Graph, Kind, Layout, MAX_OFFSET, Op, OpClass, Opcode,
    Operand, Point, Tag, Var,
};

/// Why a graph is not well formed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerifyError {
    /// The block at fault. A fault of the descriptors is the first block's.
    pub block: BlockId,
    /// The position in that block of the operation at fault, if it is one.
    pub op: Option<usize>,
    /// The variable that `cause` speaks of, if any.
    pub var: Option<Var>,
    /// What is wrong.
    pub cause: String,
}

impl fmt::Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block L{}", self.block.0)?;
        if let Some(op) = self.op {
            write!(f, ", operation {op}")?;
        }
        match self.var {
            Some(var) => write!(f, ": variable {} {}", var.0, self.cause),
            None => write!(f, ": {}", self.cause),
        }
    }
}

impl std::error::Error for VerifyError {}

/// A [`VerifyError`] without its place.
struct Fault(Box<(Option<Var>, String)>);
type Checked<T = ()> = Result<T, Fault>;
type Kinds = smallvec::SmallVec<[Kind; 16]>;

impl Fault {
    fn at(self, block: usize, op: Option<usize>) -> VerifyError {
        let (var, cause) = *self.0;
        VerifyError { block: BlockId(block as u32), op, var, cause }
    }
}

#[cold]
fn fault(cause: impl Into<String>) -> Fault {
    Fault(Box::new((None, cause.into())))
}

#[cold]
fn fault_of(var: Var, cause: &str) -> Fault {
    Fault(Box::new((Some(var), cause.into())))
}

#[inline]
fn ensure(holds: bool, cause: &str) -> Checked {
    if holds { Ok(()) } else { Err(fault(cause)) }
}

/// Checks that `graph` is well formed, as the optimizer, the evaluator and the backend require.
pub fn verify(graph: &Graph) -> Result<(), VerifyError> {
    check_descrs(&graph.descrs).map_err(|fault| fault.at(0, None))?;
    check_flow(graph)?;
    let dominance = Dominance::new(graph);
    let mut verifier = Verifier {
        graph,
        here: dominance.start(BlockId(0)),
        dominance,
        definitions: vec![None; graph.kinds.len()],
        checked: snapshots::LastChecked::new(graph),
    };
    verifier.visit(|this, var| this.define(var), |_, _, _| Ok(()))?;
    verifier.visit(|_, _| Ok(()), Verifier::op)
}

fn check_descrs(descrs: &Descrs) -> Checked {
    for (index, descr) in descrs.types.iter().enumerate() {
        let extent = match descr.layout {
            Layout::Class { parent: Some(parent), size } => {
                let is_class =
                    parent.index() < index && matches!(descrs[parent].layout, Layout::Class { .. });
                ensure(is_class, "a class must extend an earlier class")?;
                size
            }
            Layout::Class { size, .. } | Layout::Struct { size } => size,
            Layout::Array(items) => items.offset,
        };
        ensure(extent <= MAX_OFFSET, "a type is too large")?;
    }
    for field in &descrs.fields {
        let owner = descrs.types.get(field.owner.index());
        let has_fields = owner.is_some_and(|owner| !matches!(owner.layout, Layout::Array(_)));
        ensure(has_fields, "a field must belong to a class or a struct")?;
        ensure(field.place.offset <= MAX_OFFSET, "a field's offset is too large")?;
    }
    for role in descrs.functions.iter().filter_map(|function| function.role) {
        let id = role.string_type();
        let is_string = id.index() < descrs.types.len() && descrs.is_string(id);
        ensure(is_string, "a role must name an immutable array of bytes")?;
    }
    ensure(descrs.tags.len() <= 256, "there are more than 256 tags")?;
    ensure(descrs.tags.first().is_none_or(|tag| tag.payload.is_none()), "tag 0 has no payload")?;
    let is_flat = descrs.tags.iter().all(|tag| tag.payload != Some(Kind::Dyn));
    ensure(is_flat, "a tag's payload cannot be dynamic")
}

/// Checks what finding dominators relies on.
fn check_flow(graph: &Graph) -> Result<(), VerifyError> {
    ensure(!graph.blocks.is_empty(), "there is no block").map_err(|fault| fault.at(0, None))?;
    for (id, block) in graph.blocks.iter().enumerate() {
        let is_terminator = |op: &Op| op.opcode.class() == OpClass::Terminator;
        let is_astray = |op: &Op| op.edge().is_some_and(|e| e.target.index() >= graph.blocks.len());
        let last = block.ops.len().checked_sub(1);
        match block.ops.iter().position(|op| is_terminator(op) || is_astray(op)) {
            Some(index) if is_astray(&block.ops[index]) => {
                return Err(fault("this edge leads to no block").at(id, Some(index)));
            }
            None => {
                let cause = "a block must end with jump, finish, finish_call or leave";
                return Err(fault(cause).at(id, last));
            }
            Some(end) if Some(end) != last => {
                return Err(fault("this follows the end of its block").at(id, Some(end + 1)));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

struct Verifier<'a> {
    graph: &'a Graph,
    dominance: Dominance,
    /// From where on each variable has its value.
    definitions: Vec<Option<Point>>,
    here: Point,
    checked: snapshots::LastChecked,
}

impl Verifier<'_> {
    /// Shows every definition, and every operation with the one before it, keeping `here` true.
    fn visit(
        &mut self,
        on_definition: impl Fn(&mut Self, Var) -> Checked,
        on_op: impl Fn(&mut Self, &Op, Option<&Op>) -> Checked,
    ) -> Result<(), VerifyError> {
        for (index, block) in self.graph.blocks.iter().enumerate() {
            let id = BlockId(index as u32);
            self.here = self.dominance.start(id);
            ensure(self.dominance.is_reachable(id), "nothing leads to this block")
                .and_then(|()| block.params.iter().try_for_each(|&var| on_definition(self, var)))
                .map_err(|fault| fault.at(index, None))?;
            for (position, op) in block.ops.iter().enumerate() {
                let at = |fault: Fault| fault.at(index, Some(position));
                on_op(self, op, block.ops[..position].last()).map_err(at)?;
                self.here = self.here.after(op);
                // An operation with both an edge and a result is refused by its signature.
                if let (Some(var), None) = (op.result, op.edge()) {
                    on_definition(self, var).map_err(at)?;
                }
            }
        }
        Ok(())
    }

    fn define(&mut self, var: Var) -> Checked {
        let definition = self.definitions.get_mut(var.index());
        if definition.ok_or_else(|| fault("a variable has no kind"))?.replace(self.here).is_some() {
            return Err(fault_of(var, "is defined twice"));
        }
        if self.graph.is_vector(var.into()) {
            let holds_numbers = matches!(self.graph[var], Kind::Int | Kind::Float);
            ensure(holds_numbers, "a vector holds integers or floats")?;
            ensure(!self.graph.blocks[0].params.contains(&var), "an input cannot be a vector")?;
        }
        let has_tags = self.graph[var] != Kind::Dyn || !self.graph.descrs.tags.is_empty();
        ensure(has_tags, "dynamic values need tag 0 to be declared")
    }

    fn payload(&self, tag: Tag) -> Checked<Option<Kind>> {
        let descr = self.graph.descrs.tags.get(usize::from(tag.0));
        descr.map(|descr| descr.payload).ok_or_else(|| fault("a tag is not declared"))
    }

    /// Checks a use of `operand` here, and gives its kind.
    #[inline(always)]
    fn operand(&self, operand: Operand) -> Checked<Kind> {
        self.operand_as(operand, false)
    }

    /// The same where a vector is wanted, or is not.
    #[inline(always)]
    fn operand_as(&self, operand: Operand, is_vector: bool) -> Checked<Kind> {
        if self.graph.is_vector(operand) != is_vector {
            return Err(fault(if is_vector { "a vector is needed" } else { "a scalar is needed" }));
        }
        match operand {
            Operand::Var(var) => match self.definitions.get(var.index()) {
                Some(&Some(from)) if self.dominance.dominates(from, self.here) => {
                    Ok(self.graph[var])
                }
                None => Err(fault("a variable has no kind")),
                Some(_) => Err(fault_of(var, "is not defined on every path here")),
            },
            Operand::Const(Const::Dyn(tag, bits)) => {
                match self.payload(tag)? {
                    None => ensure(bits == 0, "a tag without a payload must have zero bits")?,
                    Some(Kind::Ref) => ensure(bits != 0, "a reference under a tag cannot be null")?,
                    Some(_) => {}
                }
                Ok(Kind::Dyn)
            }
            Operand::Const(constant) => Ok(constant.kind()),
        }
    }

    fn kinds(&self, operands: &[Operand]) -> Checked<Kinds> {
        let mut kinds = Kinds::new();
        for &operand in operands {
            kinds.push(self.operand_as(operand, self.graph.is_vector(operand))?);
        }
        Ok(kinds)
    }

    fn op(&mut self, op: &Op, previous: Option<&Op>) -> Checked {
        let graph = self.graph;
        let is_guard = op.opcode.class() == OpClass::Guard;
        let exit_fits = match op.exit {
            Exit::None => !is_guard && !matches!(op.opcode, Opcode::Jump | Opcode::Leave),
            Exit::Resume(_) => is_guard || op.opcode == Opcode::Leave,
            Exit::Edge(_) => is_guard || op.opcode == Opcode::Jump,
        };
        ensure(exit_fits, "this operation has the wrong sort of exit")?;
        ensure(op.result.is_none() || op.exit == Exit::None, "this operation has no result")?;
        self.signature(op)?;
        if matches!(op.opcode, Opcode::GuardNoOverflow | Opcode::GuardOverflow) {
            let follows = previous.is_some_and(|op| op.opcode.class() == OpClass::Overflow);
            ensure(follows, "this guard must directly follow an operation that can overflow")?;
        }
        let is_known = op.origin.is_none_or(|origin| origin.index() < graph.origins.len());
        ensure(is_known, "the origin is not in the table")?;
        match &op.exit {
            Exit::None => Ok(()),
            Exit::Resume(id) => self.snapshot(*id),
            Exit::Edge(edge) => {
                let params = graph[edge.target].params.iter().map(|&param| graph[param]);
                let mut fits = params.len() == edge.args.len();
                for (&param, &arg) in graph[edge.target].params.iter().zip(&edge.args) {
                    fits &= self.operand_as(arg, graph.is_vector(param.into()))? == graph[param];
                }
                match fits {
                    true => Ok(()),
                    false => signature::expect(
                        "the target",
                        &params.collect::<Kinds>(),
                        &self.kinds(&edge.args)?,
                    ),
                }
            }
        }
    }
}
