//! Checks the arguments, result and descriptor of one operation.
//!
//! Invariant: a descriptor is known to be in range before anything is looked up through it.

use super::{Checked, Fault, Kinds, Verifier, ensure, fault};
use crate::Kind::{Dyn, Int, Ref};
use crate::{Descr, Kind, LANES, Layout, MAX_RESULTS, Op, Opcode, Operand, Role, Storage};

#[inline]
pub(super) fn expect(who: &str, wanted: &[Kind], given: &[Kind]) -> Checked {
    if wanted.iter().eq(given) { Ok(()) } else { Err(mismatch(who, wanted, given)) }
}

#[cold]
fn mismatch(who: &str, wanted: &[Kind], given: &[Kind]) -> Fault {
    let list = |kinds: &[Kind]| kinds.iter().map(Kind::to_string).collect::<Vec<_>>().join(", ");
    fault(format!("{} takes ({}), not ({})", who.trim_end_matches('_'), list(wanted), list(given)))
}

/// The kinds of arguments that an operation takes.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    first: [Kind; 5],
    count: u8,
    /// If it takes any number of further ones, their kind, unless any will do.
    rest: Option<Option<Kind>>,
}

#[inline(always)]
fn few<const N: usize>(kinds: [Kind; N]) -> Wanted {
    let first = std::array::from_fn(|index| *kinds.get(index).unwrap_or(&Int));
    Wanted { first, count: N as u8, rest: None }
}

impl Wanted {
    fn then_any(self, kind: Option<Kind>) -> Wanted {
        Wanted { rest: Some(kind), ..self }
    }

    /// The list that comes closest to `given`.
    pub fn like(self, given: &[Kind]) -> Kinds {
        let first = &self.first[..self.count.into()];
        let rest = given.iter().skip(first.len()).filter_map(|&k| Some(self.rest?.unwrap_or(k)));
        first.iter().copied().chain(rest).collect()
    }

    #[inline]
    fn allows(&self, index: usize, kind: Kind) -> bool {
        match index < self.count.into() {
            true => self.first[index] == kind,
            false => self.rest.is_some_and(|rest| rest.is_none_or(|rest| rest == kind)),
        }
    }
}

/// The kinds of the arguments and of the result.
pub(super) fn role_signature(role: Role) -> (Wanted, Kind) {
    match role {
        Role::Concat(_) => (few([]).then_any(Some(Ref)), Ref),
        Role::Splice(_) => (few([]).then_any(None), Ref),
        Role::Slice(_) => (few([Ref, Int, Int]), Ref),
        Role::Equal(_) => (few([Ref, Ref]), Int),
        Role::Key(_) => (few([Ref, Ref]).then_any(None), Ref),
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
        let result = op.result.map(|var| self.graph[var]);
        let name = || op.opcode.name().trim_end_matches('_');
        let (wanted, wanted_result) = self.wanted(op, result).ok_or_else(|| {
            fault(format!("{} takes {} as its descriptor", name(), wanted_descr(op.opcode)))
        })?;
        let mut fits = op.args.len() >= wanted.count.into();
        let is_vector = op.opcode.is_vector();
        for (index, &arg) in op.args.iter().enumerate() {
            let kind = self.operand_as(arg, is_vector && op.opcode.takes_vector_at(index))?;
            fits &= wanted.allows(index, kind);
        }
        if !fits {
            let given = self.kinds(&op.args)?;
            return Err(mismatch(op.opcode.name(), &wanted.like(&given), &given));
        }
        match wanted_result {
            _ if result == wanted_result => {}
            Some(kind) => {
                return Err(fault(format!("{} gives a result of kind {kind} here", name())));
            }
            None => return Err(fault(format!("{} has no result", name()))),
        }
        if let Some(var) = op.result {
            let gives_vector = is_vector && op.opcode != Opcode::VecUnpack;
            let cause = if gives_vector { "this gives a vector" } else { "this gives no vector" };
            ensure(self.graph.is_vector(var.into()) == gives_vector, cause)?;
        }
        match op.opcode {
            Opcode::VecUnpack => {
                let fits = op.args[1].as_int().is_some_and(|lane| (lane as u64) < LANES as u64);
                ensure(fits, "the lane must be the constant 0 or 1")
            }
            Opcode::Box => ensure(op.args[0] != Operand::NULL, "a null reference cannot be boxed"),
            Opcode::Finish => {
                ensure(op.args.len() <= MAX_RESULTS, "there are more than 256 results")
            }
            Opcode::CallUnit => {
                ensure(op.args.len() <= 1 + MAX_RESULTS, "there are more than 256 inputs")
            }
            Opcode::Lookup => {
                let entries = &op.args[1..];
                ensure(
                    entries.iter().all(|entry| entry.as_const().is_some()),
                    "the entries must be constants",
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
    #[inline(always)]
    fn wanted(&self, op: &Op, result: Option<Kind>) -> Option<(Wanted, Option<Kind>)> {
        use Opcode::*;
        let descrs = &self.graph.descrs;
        let number = result.filter(|&kind| kind == Kind::Float).unwrap_or(Int);
        Some(match (op.opcode, op.descr) {
            (Box, Descr::Tag(tag)) => (few([descrs[tag].payload?]), Some(Dyn)),
            (Unbox, Descr::Tag(tag)) => (few([Dyn]), Some(descrs[tag].payload?)),
            (GuardTag, Descr::Tag(_)) => (few([Dyn]), None),
            (GetField, Descr::Field(id)) => (few([Ref]), Some(descrs[id].place.storage.kind())),
            (SetField, Descr::Field(id)) => (few([Ref, descrs[id].place.storage.kind()]), None),
            (opcode, Descr::Type(id)) => match (opcode, descrs[id].layout) {
                (GuardClass | GuardNonnullClass, _) => (few([Ref]), None),
                (InstanceOf, _) => (few([Ref]), Some(Int)),
                (New, Layout::Struct { .. }) => (few([]), Some(Ref)),
                (NewWithVtable, Layout::Class { .. }) => (few([]), Some(Ref)),
                (NewArray, Layout::Array(_)) => (few([Int]), Some(Ref)),
                (ArrayLen, Layout::Array(_)) => (few([Ref]), Some(Int)),
                (GetItem, Layout::Array(items)) => (few([Ref, Int]), Some(items.storage.kind())),
                (SetItem, Layout::Array(items)) => (few([Ref, Int, items.storage.kind()]), None),
                (CopyItems, Layout::Array(_)) => (few([Ref, Ref, Int, Int, Int]), None),
                (VecLoad | VecStore, Layout::Array(items))
                    if matches!(items.storage, Storage::Int | Storage::Float) =>
                {
                    let kind = items.storage.kind();
                    match opcode {
                        VecLoad => (few([Ref, Int]), Some(kind)),
                        _ => (few([Ref, Int, kind]), None),
                    }
                }
                _ => return None,
            },
            (Call, Descr::Function(id)) => match descrs[id].role {
                None => (few([]).then_any(None), result),
                Some(role) => {
                    let (args, result) = role_signature(role);
                    (args, Some(result))
                }
            },
            (opcode, Descr::None) => match opcode {
                TagOf => (few([Dyn]), Some(Int)),
                CallUnit => (few([Int]).then_any(None), Some(Int)),
                Lookup => (few([Int]).then_any(Some(number)), Some(number)),
                IntSelect => (few([Int; 3]), Some(Int)),
                VecPack => (few([number; LANES]), Some(number)),
                VecUnpack => (few([number, Int]), Some(number)),
                CallResult => (few([Int, Int]), result.or(Some(Dyn))),
                GuardTrue | GuardFalse | FinishCall => (few([Int]), None),
                GuardNonnull | GuardIsnull => (few([Ref]), None),
                GuardValue => (
                    few([op.args.first().and_then(|&a| self.operand(a).ok()).unwrap_or(Int); 2]),
                    None,
                ),
                GuardNoOverflow | GuardOverflow | GuardNoException | GuardNoInterrupt
                | GuardStackRoom | GuardFutureCondition | Jump | Leave => (few([]), None),
                Finish => (few([]).then_any(None), None),
                _ => match opcode.signature().or_else(|| opcode.of_each_lane()?.signature())? {
                    (&[a], result) => (few([a]), Some(result)),
                    (args, result) => (few([args[0], args[1]]), Some(result)),
                },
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
        VecLoad | VecStore => "an array of integers or floats",
        Call => "a function",
        _ => "nothing",
    }
}
