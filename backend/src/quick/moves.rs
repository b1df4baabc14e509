//! Moves values between places, one by one or all at once.
//!
//! Invariant: a move leaves the flags alone. It uses `rax` only if its target is no integer
//! register, and moves that form a cycle use `rcx`, or else the last float register.

use smallvec::SmallVec;

use super::allocate::Place;
use super::assembler::{Assembler, Operand, RAX, RCX, Width};

/// Targets and their sources.
pub type Moves = SmallVec<[(Place, Place); 8]>;

impl Assembler {
    pub fn copy(&mut self, to: Place, from: Place) {
        use Operand::Register;
        use Place::{Address, Constant, Float, Integer, Nowhere, Slot};
        match (to, from) {
            _ if to == from => {}
            (Nowhere | Constant(_) | Address(_), _) | (_, Nowhere) => {}
            (Integer(to), Integer(from)) => self.op(Width::Word, &[0x8B], to, Register(from)),
            (Integer(to), Slot(at)) => self.op(Width::Word, &[0x8B], to, Operand::stack(at)),
            (Integer(to), Address(at)) => self.op(Width::Word, &[0x8D], to, Operand::stack(at)),
            (Integer(to), Constant(bits)) => self.load_constant(to, bits),
            (Integer(to), Float(from)) => {
                self.op(Width::FloatAndWord(0x66), &[0x0F, 0x7E], from, Register(to));
            }
            (Float(to), Float(from)) => self.op(Width::Half, &[0x0F, 0x28], to, Register(from)),
            (Float(to), Slot(at)) => {
                self.op(Width::Float(0xF2), &[0x0F, 0x10], to, Operand::stack(at));
            }
            (Float(to), Integer(from)) => {
                self.op(Width::FloatAndWord(0x66), &[0x0F, 0x6E], to, Register(from));
            }
            (Slot(at), Integer(from)) => self.op(Width::Word, &[0x89], from, Operand::stack(at)),
            (Slot(at), Float(from)) => {
                self.op(Width::Float(0xF2), &[0x0F, 0x11], from, Operand::stack(at));
            }
            (Slot(at), Constant(bits)) if i32::try_from(bits as i64).is_ok() => {
                self.op(Width::Word, &[0xC7], 0, Operand::stack(at));
                self.bytes(&bits.to_le_bytes()[..4]);
            }
            (Float(to), Constant(bits)) => self.load_float(to, bits),
            (Float(_) | Slot(_), _) => {
                self.copy(Integer(RAX), from);
                self.copy(to, Integer(RAX));
            }
        }
    }

    /// Makes the moves as if each read its source before any wrote its target.
    pub fn copy_all(&mut self, mut moves: Moves) {
        moves.retain(|&mut (to, from)| to != from && to != Place::Nowhere);
        let is_taken = moves.iter().any(|&(to, from)| [to, from].contains(&Place::Integer(RCX)));
        let spare = if is_taken { Place::Float(15) } else { Place::Integer(RCX) };
        while let Some(&(first, _)) = moves.first() {
            let (count, mut index) = (moves.len(), 0);
            while let Some(&(to, from)) = moves.get(index) {
                if moves.iter().any(|&(_, source)| source == to) {
                    index += 1;
                } else {
                    self.copy(to, from);
                    moves.swap_remove(index);
                }
            }
            if moves.len() == count {
                // Only cycles are left. This opens one, which is done before the next is opened.
                self.copy(spare, first);
                moves.iter_mut().filter(|(_, from)| *from == first).for_each(|m| m.1 = spare);
            }
        }
    }
}
