//! Checks the arguments, result and descriptor of one operation.
//!
//! Invariant: a descriptor is known to be in range before anything is looked up through it.

use super::{Checked, Verifier, ensure, fault};
use crate::Kind::{Dyn, Int, Ref};
use crate::{Descr, Kind, Layout, MAX_RESULTS, Op, Opcode, Operand, Role};

pub(super) fn expect(who: &str, wanted: &[Kind], given: &[Kind]) -> Checked {
    let list = |kinds: &[Kind]| kinds.iter().map(Kind::to_string).collect::<Vec<_>>().join(", ");
    match wanted == given {
        true => Ok(()),
        false => Err(fault(format!("{who} takes ({}), not ({})", list(wanted), list(given)))),
    }
}

/// The kinds of the arguments and of the result, for a call with `count` arguments.
pub(super) fn role_signature(role: Role, count: usize) -> (Vec<Kind>, Kind) {
    match role {
        Role::Concat(_) => (vec![Ref; count], Ref),
        Role::Slice(_) => (vec![Ref, Int, Int], Ref),
        Role::Equal(_) => (vec![Ref, Ref], Int),
    }
}

impl Verifier<'_> {
    pub(super) fn descr(&self, descr: Descr) -> Checked {
        let descrs = &self.graph.descrs;
        let is_declared = match descr {
            Descr::None => true,
            Descr::Type(id) => id.index() < descrs.types.len(),
            Descr::Field(id) => id.index() < descrs.fields.len(),
            Descr::Function(id) => id.index() < descrs.functions.len(),
            Descr::Tag(tag) => usize::from(tag.0) < descrs.tags.len(),
        };
        ensure(is_declared, "a descriptor is not declared")
    }

    pub(super) fn signature(&self, op: &Op) -> Checked {
        self.descr(op.descr)?;
        let given = self.kinds(&op.args)?;
        let result = op.result.map(|var| self.graph[var]);
        let name = format!("`{}`", op.opcode.name().trim_end_matches('_'));
        let (wanted, wanted_result) = self.wanted(op, &given, result).ok_or_else(|| {
            fault(format!("{name} takes {} as its descriptor", wanted_descr(op.opcode)))
        })?;
        expect(&name, &wanted, &given)?;
        match wanted_result {
            _ if result == wanted_result => {}
            Some(kind) => return Err(fault(format!("{name} gives a result of kind {kind} here"))),
            None => return Err(fault(format!("{name} has no result"))),
        }
        match op.opcode {
            Opcode::Box => ensure(op.args[0] != Operand::NULL, "a null reference cannot be boxed"),
            Opcode::Finish => ensure(given.len() <= MAX_RESULTS, "there are more than 256 results"),
            Opcode::CallResult => {
                let fits = op.args[1].as_int().is_some_and(|n| (n as u64) < MAX_RESULTS as u64);
                ensure(fits, "the index of a result must be a constant from 0 to 255")
            }
            _ => Ok(()),
        }
    }

    /// The kinds that `op` should take and give, unless its descriptor is of the wrong sort.
    fn wanted(
        &self,
        op: &Op,
        given: &[Kind],
        result: Option<Kind>,
    ) -> Option<(Vec<Kind>, Option<Kind>)> {
        use Opcode::*;
        let descrs = &self.graph.descrs;
        Some(match (op.opcode, op.descr) {
            (Box, Descr::Tag(tag)) => (vec![descrs[tag].payload?], Some(Dyn)),
            (Unbox, Descr::Tag(tag)) => (vec![Dyn], Some(descrs[tag].payload?)),
            (GuardTag, Descr::Tag(_)) => (vec![Dyn], None),
            (GetField, Descr::Field(id)) => (vec![Ref], Some(descrs[id].place.storage.kind())),
            (SetField, Descr::Field(id)) => (vec![Ref, descrs[id].place.storage.kind()], None),
            (opcode, Descr::Type(id)) => match (opcode, descrs[id].layout) {
                (GuardClass | GuardNonnullClass, _) => (vec![Ref], None),
                (InstanceOf, _) => (vec![Ref], Some(Int)),
                (New, Layout::Struct { .. }) => (vec![], Some(Ref)),
                (NewWithVtable, Layout::Class { .. }) => (vec![], Some(Ref)),
                (NewArray, Layout::Array(_)) => (vec![Int], Some(Ref)),
                (ArrayLen, Layout::Array(_)) => (vec![Ref], Some(Int)),
                (GetItem, Layout::Array(items)) => (vec![Ref, Int], Some(items.storage.kind())),
                (SetItem, Layout::Array(items)) => (vec![Ref, Int, items.storage.kind()], None),
                (CopyItems, Layout::Array(_)) => (vec![Ref, Ref, Int, Int, Int], None),
                _ => return None,
            },
            (Call, Descr::Function(id)) => match descrs[id].role {
                None => (given.to_vec(), result),
                Some(role) => {
                    let (args, result) = role_signature(role, given.len());
                    (args, Some(result))
                }
            },
            (opcode, Descr::None) => match opcode {
                TagOf => (vec![Dyn], Some(Int)),
                CallUnit => ([&[Int], given.get(1..).unwrap_or_default()].concat(), Some(Int)),
                CallResult => (vec![Int, Int], result.or(Some(Dyn))),
                GuardTrue | GuardFalse | FinishCall => (vec![Int], None),
                GuardNonnull | GuardIsnull => (vec![Ref], None),
                GuardValue => (vec![given.first().copied().unwrap_or(Int); 2], None),
                GuardNoOverflow | GuardOverflow | GuardNoException | GuardNoInterrupt | Jump
                | Leave => (vec![], None),
                Finish => (given.to_vec(), None),
                _ => opcode.signature().map(|(args, result)| (args.to_vec(), Some(result)))?,
            },
            _ => return None,
        })
    }
}

fn wanted_descr(opcode: Opcode) -> &'static str {
    use Opcode::*;
    match opcode {
        Box | Unbox => "a tag with a payload",
        GuardTag => "a tag",
        GetField | SetField => "a field",
        GuardClass | GuardNonnullClass | InstanceOf => "a type",
        New => "a struct",
        NewWithVtable => "a class",
        NewArray | ArrayLen | GetItem | SetItem | CopyItems => "an array type",
        Call => "a function",
        _ => "nothing",
    }
}
