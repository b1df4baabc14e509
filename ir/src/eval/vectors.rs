//! The meaning of vector resops: that of their scalar twins, lane by lane.

use super::heap::Heap;
use super::{Undefined, undefined};
use crate::{Const, Descrs, LANES, Op, Opcode};

/// The lanes of a vector. A scalar stands in every lane.
pub(super) type Lanes = [Const; LANES];

/// Performs a vector resop. One without a result gives what it stored.
pub(super) fn compute(
    heap: &mut Heap,
    descrs: &Descrs,
    op: &Op,
    args: &[Lanes],
) -> Result<Lanes, Undefined> {
    let number = |position: usize| args[position][0].to_slot().bits as usize;
    let mut result = args[0];
    for (lane, result) in result.iter_mut().enumerate() {
        let item = || (args[0][0], op.descr, number(1).saturating_add(lane));
        *result = match op.opcode {
            Opcode::VecLoad => heap.load(descrs, item())?,
            Opcode::VecStore => {
                heap.store(descrs, item(), args[2][lane]).map(|()| args[2][lane])?
            }
            Opcode::VecPack => args[lane][0],
            Opcode::VecUnpack => args[0][number(1)],
            opcode => {
                let args: Vec<Const> = args.iter().map(|arg| arg[lane]).collect();
                let value = opcode.of_each_lane().and_then(|scalar| scalar.apply(&args));
                value.map_or_else(|| undefined("ill-typed arguments"), Ok)?
            }
        };
    }
    Ok(result)
}
