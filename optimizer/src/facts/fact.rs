//! What can be known about one value. PyPy calls this its *info*.

use moonwake_ir::{FunctionId, TypeId, Var};
use smallvec::SmallVec;

use crate::facts::range::Range;
use crate::facts::values::Val;

/// Says that an integer is at most `limit + slack`, without wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    pub limit: Val,
    pub slack: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RefFact {
    pub nonnull: bool,
    pub class: Option<TypeId>,
    /// The object was allocated just before this value was made, so it equals no older value.
    pub allocated_before: Option<Val>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fact {
    #[default]
    Unknown,
    /// The range of an integer, or of a dynamic value's tag.
    Int(Range, Option<Bound>),
    Ref(RefFact),
    /// It equals a simpler value.
    Same(Val),
    /// It is not allocated, and this is the index of its contents.
    Virtual(u32),
}

impl Fact {
    /// What two summaries have in common, given a way to combine ranges.
    pub fn combine(self, other: Fact, ranges: fn(Range, Range) -> Range) -> Fact {
        match (self, other) {
            (Fact::Int(a, a_bound), Fact::Int(b, b_bound)) => {
                let shared = a_bound.zip(b_bound).filter(|(a, b)| a.limit == b.limit);
                let bound = shared.map(|(a, b)| Bound { slack: a.slack.max(b.slack), ..a });
                Fact::Int(ranges(a, b), bound)
            }
            (Fact::Ref(a), Fact::Ref(b)) => Fact::Ref(RefFact {
                nonnull: a.nonnull && b.nonnull,
                class: a.class.filter(|_| a.class == b.class),
                allocated_before: a.allocated_before.min(b.allocated_before),
            }),
            _ => Fact::Unknown,
        }
    }

    pub fn join(self, other: Fact) -> Fact {
        self.combine(other, Range::join)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// The variable of the output that holds the value.
    pub location: Option<Var>,
    pub fact: Fact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VirtualType {
    Object(TypeId),
    Array(TypeId),
    /// The result of a call that builds a string of this type.
    String(TypeId, FunctionId),
}

impl VirtualType {
    pub fn type_id(self) -> TypeId {
        match self {
            VirtualType::Object(id) | VirtualType::Array(id) | VirtualType::String(id, _) => id,
        }
    }
}

/// A virtual: an object or a string that has not been allocated.
#[derive(Clone, Debug)]
pub struct Contents {
    pub ty: VirtualType,
    /// The fields that were written, by number; or all items or arguments, by position.
    pub slots: SmallVec<[(u32, Val); 6]>,
}

impl Contents {
    pub fn is_string(&self) -> bool {
        matches!(self.ty, VirtualType::String(..))
    }

    pub fn get(&self, key: u32) -> Option<Val> {
        match self.ty {
            VirtualType::Object(_) => self.slots.iter().find(|slot| slot.0 == key),
            _ => self.slots.get(key as usize),
        }
        .map(|slot| slot.1)
    }
}
