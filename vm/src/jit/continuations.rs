//! Lets frames that were unwound go on in compiled code once their call returns.
//!
//! A call at which frames are often unwound gets an anchor after it. Its unit is the rest of the
//! function, and serves for results, for the values of a resume, and for an error that a `pcall`
//! has caught. Such an anchor has no instruction of its own, so it diverts the one that is there.
//!
//! Invariant: a diverted instruction's own operation is in its function's profile.

use moonwake_heap::{Gc, Proto};
use moonwake_syntax::{Count, Instr, Pc};

use super::anchors::{Anchor, profile_of};
use crate::exec::code_of;

impl Anchor {
    /// The anchor after the instruction at `pc`, if that is a call of a known number of results
    /// and no loop's header follows.
    pub fn after_call(proto: Gc<Proto>, pc: Pc, varargs: u32) -> Option<Anchor> {
        let is_call = matches!(
            proto.instr(pc),
            Instr::Call { results: Count::Fixed(_), .. } | Instr::IterCall { .. }
        );
        Some(Anchor { proto, pc: pc + 1, varargs }).filter(|anchor| is_call && !anchor.is_loop())
    }

    pub fn is_continuation(self) -> bool {
        self.pc > 0 && !self.is_loop()
    }

    /// Decides whether the interpreter stops at this anchor.
    pub(super) fn divert(self, is_wanted: bool) {
        let code = &code_of(&self.proto)[self.pc as usize];
        let diverted = &mut profile_of(&self.proto).borrow_mut().diverted;
        match diverted.iter().position(|&(pc, _)| pc == self.pc) {
            None if is_wanted => diverted.push((self.pc, code.divert())),
            Some(index) if !is_wanted => code.op.set(diverted.swap_remove(index).1),
            _ => {}
        }
    }
}
