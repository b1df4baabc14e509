//! Checks the arguments, result and descriptor of one operation.
//!
//! Invariant: a descriptor is known to be in range before anything is looked up through it.

use smallvec::smallvec;

use super::{Checked, Kinds, Verifier, ensure, fault};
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
pub(super) fn role_signature(role: Role, count: usize) -> (Kinds, Kind) {
    match role {
        Role::Concat(_) => (smallvec![Ref; count], Ref),
        Role::Slice(_) => (smallvec![Ref, Int, Int], Ref),
        Role::Equal(_) => (smallvec![Ref, Ref], Int),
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
        let name = op.opcode.name().trim_end_matches('_');
        let (wanted, wanted_result) = self.wanted(op, &given, result).ok_or_else(|| {
            fault(format!("{name} takes {} as its descriptor", wanted_descr(op.opcode)))
        })?;
        expect(name, &wanted, &given)?;
        match wanted_result {
            _ if result == wanted_result => {}
            Some(kind) => return Err(fault(format!("{name} gives a result of kind {kind} here"))),
            None => return Err(fault(format!("{name} has no result"))),
        }
        match op.opcode {
            Opcode::Box => ensure(op.args[0] != Operand::NULL, "a null reference cannot be boxed"),
            Opcode::Finish => ensure(given.len() <= MAX_RESULTS, "there are more than 256 results"),
            Opcode::CallUnit => {
                ensure(given.len() <= 1 + MAX_RESULTS, "there are more than 256 inputs")
            }
            Opcode::Lookup => {
                let entries = &op.args[1..];
                ensure(
                    entries.iter().all(|entry| entry.as_const().is_some()),
                    "entries are constants",
                )?;
                ensure(
                    entries.len().is_power_of_two(),
                    "the number of entries must be a power of two",
                )
            }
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
    ) -> Option<(Kinds, Option<Kind>)> {
        use Opcode::*;
        let descrs = &self.graph.descrs;
        Some(match (op.opcode, op.descr) {
            (Box, Descr::Tag(tag)) => (smallvec![descrs[tag].payload?], Some(Dyn)),
            (Unbox, Descr::Tag(tag)) => (smallvec![Dyn], Some(descrs[tag].payload?)),
            (GuardTag, Descr::Tag(_)) => (smallvec![Dyn], None),
            (GetField, Descr::Field(id)) => (smallvec![Ref], Some(descrs[id].place.storage.kind())),
            (SetField, Descr::Field(id)) => (smallvec![Ref, descrs[id].place.storage.kind()], None),
            (opcode, Descr::Type(id)) => match (opcode, descrs[id].layout) {
                (GuardClass | GuardNonnullClass, _) => (smallvec![Ref], None),
                (InstanceOf, _) => (smallvec![Ref], Some(Int)),
                (New, Layout::Struct { .. }) => (smallvec![], Some(Ref)),
                (NewWithVtable, Layout::Class { .. }) => (smallvec![], Some(Ref)),
                (NewArray, Layout::Array(_)) => (smallvec![Int], Some(Ref)),
                (ArrayLen, Layout::Array(_)) => (smallvec![Ref], Some(Int)),
                (GetItem, Layout::Array(items)) => {
                    (smallvec![Ref, Int], Some(items.storage.kind()))
                }
                (SetItem, Layout::Array(items)) => {
                    (smallvec![Ref, Int, items.storage.kind()], None)
                }
                (CopyItems, Layout::Array(_)) => (smallvec![Ref, Ref, Int, Int, Int], None),
                _ => return None,
            },
            (Call, Descr::Function(id)) => match descrs[id].role {
                None => (given.into(), result),
                Some(role) => {
                    let (args, result) = role_signature(role, given.len());
                    (args, Some(result))
                }
            },
            (opcode, Descr::None) => match opcode {
                TagOf => (smallvec![Dyn], Some(Int)),
                CallUnit => {
                    ([&[Int], given.get(1..).unwrap_or_default()].concat().into(), Some(Int))
                }
                Lookup => {
                    let kind = result.filter(|&kind| kind == Kind::Float).unwrap_or(Int);
                    let entries = given.iter().skip(1).map(|_| kind);
                    (std::iter::once(Int).chain(entries).collect(), Some(kind))
                }
                CallResult => (smallvec![Int, Int], result.or(Some(Dyn))),
                GuardTrue | GuardFalse | FinishCall => (smallvec![Int], None),
                GuardNonnull | GuardIsnull => (smallvec![Ref], None),
                GuardValue => (smallvec![given.first().copied().unwrap_or(Int); 2], None),
                GuardNoOverflow | GuardOverflow | GuardNoException | GuardNoInterrupt
                | GuardStackRoom | Jump | Leave => (smallvec![], None),
                Finish => (given.into(), None),
                _ => opcode.signature().map(|(args, result)| (args.into(), Some(result)))?,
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
