//! Snapshots: the state that the guest resumes with when it leaves a trace.
//!
//! Invariant: frames and virtuals never change once a snapshot names them, so neighbouring guards
//! share them. Within one snapshot, one [`VirtualId`] is one object.

use crate::{Descr, FunctionId, Operand, Tag, TypeId, index_type};

index_type! {
    /// Names a [`Frame`].
    FrameId
}
index_type! {
    /// Names a [`Virtual`].
    VirtualId
}
index_type! {
    /// Names a [`Snapshot`].
    SnapshotId
}

/// How resuming obtains one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// It exists.
    Value(Operand),
    /// It is a dynamic value made of this tag and this payload.
    Boxed(Tag, Operand),
    /// It is a reference to an object that must be built first.
    Virtual(VirtualId),
    /// It is a dynamic value made of this tag and such a reference.
    BoxedVirtual(Tag, VirtualId),
}

/// One of the guest's frames.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The frame that this one was inlined into.
    pub parent: Option<FrameId>,
    /// Where the frame resumes. Only the guest knows what the number means.
    pub position: u32,
    /// Its live values, in an order of the guest's choosing.
    pub values: Vec<Saved>,
}

/// An object whose allocation the optimizer removed. Virtuals may form cycles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Virtual {
    /// An instance or a struct. Fields that are not listed are zero.
    Object(TypeId, Vec<(crate::FieldId, Saved)>),
    /// An array, with all its items.
    Array(TypeId, Vec<Saved>),
    /// The result of a pure call, such as a concatenation. Calls are not part of any cycle.
    Call(FunctionId, Vec<Saved>),
}

/// A store that the optimizer delayed past a guard, and that resuming performs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PendingStore {
    /// The object written to.
    pub object: Operand,
    /// The field, or the array type.
    pub descr: Descr,
    /// The index, for an array.
    pub index: Option<Operand>,
    /// What is stored.
    pub value: Saved,
}

/// Everything that leaving the trace at one guard needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Snapshot {
    /// The guest's name for this way out, by which it counts failures and attaches bridges.
    /// Copies of a guard keep it, and a guard never takes on the test of one with another name.
    pub exit: Option<u32>,
    /// The innermost frame.
    pub frame: FrameId,
    /// Stores to perform, in order.
    pub pending: Vec<PendingStore>,
}

impl Saved {
    /// The operand that it is or boxes, unless it is virtual.
    pub fn as_operand(self) -> Option<Operand> {
        match self {
            Saved::Value(operand) | Saved::Boxed(_, operand) => Some(operand),
            Saved::Virtual(_) | Saved::BoxedVirtual(..) => None,
        }
    }

    /// The virtual that it is or boxes.
    pub fn as_virtual(self) -> Option<VirtualId> {
        match self {
            Saved::Virtual(id) | Saved::BoxedVirtual(_, id) => Some(id),
            Saved::Value(_) | Saved::Boxed(..) => None,
        }
    }
}

impl Virtual {
    /// The values of its fields, items or arguments.
    pub fn parts(&self) -> impl Iterator<Item = Saved> {
        let (fields, values): (&[_], &[_]) = match self {
            Virtual::Object(_, fields) => (fields, &[]),
            Virtual::Array(_, values) | Virtual::Call(_, values) => (&[], values),
        };
        fields.iter().map(|&(_, value)| value).chain(values.iter().copied())
    }
}
