//! The operations that rules are given, in terms of values.

use moonwake_ir::{Descr, FunctionId, Kind, Opcode, Operand, Role, TypeId};
use smallvec::SmallVec;

use crate::facts::names::{name_call, name_string};
use crate::facts::{Access, Facts, Val};

pub struct Allocation {
    pub ty: TypeId,
    /// Resolved, and [`Val::NONE`] except for an array.
    pub length: Val,
}

pub struct Store {
    pub access: Access,
    pub value: Val,
    /// What a load gives afterwards, since a narrow place truncates the value.
    pub content: Val,
}

/// A `copyarray_gc`, with its arguments resolved.
pub struct ArrayCopy {
    pub descr: Descr,
    pub args: [Val; 5],
}

/// A call that writes nothing and cannot raise.
pub struct Call {
    pub function: FunctionId,
    pub args: SmallVec<[Val; 8]>,
    /// The value that stands for every call of this function on these arguments.
    pub name: Val,
}

impl Call {
    pub fn new(
        facts: &mut Facts,
        function: FunctionId,
        args: SmallVec<[Val; 8]>,
        kind: Kind,
    ) -> Call {
        let descr = Descr::Function(function);
        let name = match (facts.descrs()[function].role, &args[..]) {
            (Some(Role::Equal(ty)), &[a, b]) => {
                let contents = [a, b].map(|string| name_string(facts, string, ty));
                name_call(facts, descr, &contents, kind)
            }
            _ => name_call(facts, descr, &args, kind),
        };
        Call { function, args, name }
    }

    /// The key of its result in the heap cache.
    pub fn as_access(&self) -> Access {
        Access { descr: Descr::Function(self.function), object: self.name, index: Val::NONE }
    }
}

/// A guard that is about to be emitted.
pub struct Guard {
    pub opcode: Opcode,
    pub descr: Descr,
    pub args: SmallVec<[Operand; 3]>,
    /// The guest's name for its way out.
    pub exit: Option<u32>,
}
