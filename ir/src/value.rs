//! Kinds, constants and operands.

use crate::index_type;

/// What a variable holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A 64-bit integer that wraps. Comparisons give 0 or 1.
    Int,
    /// An IEEE 754 double.
    Float,
    /// The address of an object, or null.
    Ref,
    /// A [`Tag`] and a payload of the kind that the tag declares.
    Dyn,
}

/// Says what the payload of a dynamic value is. Tag 0 has no payload: it is what new memory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag(pub u8);

/// A value of any kind, as it lies in memory. Only dynamic values have a meaningful `tag`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Slot {
    /// The number of the value's [`Tag`].
    pub tag: u8,
    /// The integer, the float's bits or the address. Zero under a tag without a payload.
    pub bits: u64,
}

index_type! {
    /// A block parameter, or the result of an operation.
    Var
}

/// A value known before the trace runs. Equality is by bits, so `0.0` differs from `-0.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Const {
    /// An integer.
    Int(i64),
    /// The bits of a float.
    Float(u64),
    /// An address, or 0 for null. Only the guest may follow it.
    Ref(u64),
    /// A tag and the bits of its payload.
    Dyn(Tag, u64),
}

impl Const {
    /// What a field or item of this kind holds in a new object.
    pub fn zero(kind: Kind) -> Const {
        Const::from_slot(kind, Slot::default())
    }

    /// Reads `slot` as a value of `kind`.
    pub fn from_slot(kind: Kind, slot: Slot) -> Const {
        match kind {
            Kind::Int => Const::Int(slot.bits as i64),
            Kind::Float => Const::Float(slot.bits),
            Kind::Ref => Const::Ref(slot.bits),
            Kind::Dyn => Const::Dyn(Tag(slot.tag), slot.bits),
        }
    }

    /// The constant as it lies in memory.
    pub fn to_slot(self) -> Slot {
        match self {
            Const::Int(value) => Slot { tag: 0, bits: value as u64 },
            Const::Float(bits) | Const::Ref(bits) => Slot { tag: 0, bits },
            Const::Dyn(tag, bits) => Slot { tag: tag.0, bits },
        }
    }

    /// The constant's kind.
    pub fn kind(self) -> Kind {
        match self {
            Const::Int(_) => Kind::Int,
            Const::Float(_) => Kind::Float,
            Const::Ref(_) => Kind::Ref,
            Const::Dyn(..) => Kind::Dyn,
        }
    }
}

/// An argument of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A variable.
    Var(Var),
    /// A constant.
    Const(Const),
}

impl Operand {
    /// The null reference.
    pub const NULL: Operand = Operand::Const(Const::Ref(0));

    /// An integer constant.
    pub fn int(value: i64) -> Operand {
        Operand::Const(Const::Int(value))
    }

    /// A float constant.
    pub fn float(value: f64) -> Operand {
        Operand::Const(Const::Float(value.to_bits()))
    }

    /// The variable, unless this is a constant.
    pub fn as_var(self) -> Option<Var> {
        match self {
            Operand::Var(var) => Some(var),
            Operand::Const(_) => None,
        }
    }

    /// The constant, unless this is a variable.
    pub fn as_const(self) -> Option<Const> {
        match self {
            Operand::Var(_) => None,
            Operand::Const(constant) => Some(constant),
        }
    }

    /// The value of an integer constant.
    pub fn as_int(self) -> Option<i64> {
        match self {
            Operand::Const(Const::Int(value)) => Some(value),
            _ => None,
        }
    }
}

impl From<Var> for Operand {
    fn from(var: Var) -> Operand {
        Operand::Var(var)
    }
}

impl From<Const> for Operand {
    fn from(constant: Const) -> Operand {
        Operand::Const(constant)
    }
}
