//! Vectors: variables that hold two integers or two floats, and the resops that work on them.
//!
//! Invariant: a vector has the [`Kind`](crate::Kind) of its lanes. Only vector resops and edges take
//! one, so no constant, snapshot, call or input is ever a vector.

use crate::{Graph, Kind, Opcode, Operand, Var};

/// The number of values in a vector.
pub const LANES: usize = 2;

/// Each scalar resop, with the one that applies it to every lane.
const LANEWISE: [(Opcode, Opcode); 23] = {
    use Opcode::*;
    [
        (IntAdd, VecIntAdd),
        (IntSub, VecIntSub),
        (IntMul, VecIntMul),
        (IntAnd, VecIntAnd),
        (IntOr, VecIntOr),
        (IntXor, VecIntXor),
        (IntLshift, VecIntLshift),
        (IntRshift, VecIntRshift),
        (UintRshift, VecUintRshift),
        (IntNeg, VecIntNeg),
        (IntInvert, VecIntInvert),
        (IntMin, VecIntMin),
        (IntMax, VecIntMax),
        (FloatAdd, VecFloatAdd),
        (FloatSub, VecFloatSub),
        (FloatMul, VecFloatMul),
        (FloatTrueDiv, VecFloatTrueDiv),
        (FloatNeg, VecFloatNeg),
        (FloatAbs, VecFloatAbs),
        (FloatSqrt, VecFloatSqrt),
        (FloatFloor, VecFloatFloor),
        (FloatCeil, VecFloatCeil),
        (CastIntToFloat, VecCastIntToFloat),
    ]
};

impl Opcode {
    /// The vector resop that applies this one to every lane.
    pub fn lanewise(self) -> Option<Opcode> {
        LANEWISE.iter().find(|pair| pair.0 == self).map(|pair| pair.1)
    }

    /// The resop that this one applies to every lane.
    pub fn of_each_lane(self) -> Option<Opcode> {
        LANEWISE.iter().find(|pair| pair.1 == self).map(|pair| pair.0)
    }

    /// Whether it takes or gives a vector.
    #[inline]
    pub fn is_vector(self) -> bool {
        self as u8 >= Opcode::VecLoad as u8
    }

    /// Whether this vector resop takes a vector at `position`, and not a scalar.
    pub fn takes_vector_at(self, position: usize) -> bool {
        use Opcode::*;
        match self {
            VecLoad | VecPack => false,
            VecStore => position == 2,
            VecUnpack | VecIntLshift | VecIntRshift | VecUintRshift => position == 0,
            _ => self.is_vector(),
        }
    }
}

impl Graph {
    /// Makes a variable that holds a vector with lanes of this kind.
    pub fn add_vector(&mut self, lanes: Kind) -> Var {
        let var = self.add_var(lanes);
        self.vectors.insert(var);
        var
    }

    /// Whether `operand` is a variable that holds a vector.
    #[inline]
    pub fn is_vector(&self, operand: Operand) -> bool {
        !self.vectors.is_empty() && operand.as_var().is_some_and(|var| self.vectors.contains(&var))
    }
}
