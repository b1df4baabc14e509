//! Records `...`, and `select` of it.
//!
//! A unit is specialized for the number of its varargs, which are then slots like any others. But a
//! loop that only picks single values from them can leave them on the stack, however many they are.
//!
//! Invariant: such a loop's unit has no varargs in its frame, and gets each from a helper.

use moonwake_heap::{Gc, Proto, Tag};
use moonwake_ir::{Kind, Opcode, Operand};
use moonwake_syntax::{Count, Instr, Pc, Reg};

use super::emit::{Recorder, Symbol, Traced};
use super::{Recorded, Sequel, Untraceable};
use crate::builtin::{Base, Builtin};
use crate::jit::helpers;
use crate::native::Defined;

/// Whether the instruction at `pc` starts a loop that takes only fixed numbers of values from `...`,
/// or makes calls like `(select(n, ...))`.
pub fn only_picks_varargs(proto: Gc<Proto>, pc: Pc) -> bool {
    let Instr::Loop { end, .. } = proto.instr(pc) else { return false };
    (pc..end).all(|pc| match proto.instr(pc) {
        Instr::Vararg { count: Count::Open, .. } => picks_vararg(proto, pc + 1),
        _ => true,
    })
}

/// Whether the instruction at `pc` is a call like `(select(n, ...))`.
pub(super) fn picks_vararg(proto: Gc<Proto>, pc: Pc) -> bool {
    matches!(
        proto.function.code[..=pc as usize],
        [
            ..,
            Instr::Vararg { dst, count: Count::Open },
            Instr::Call { func, results: Count::Fixed(1), .. },
        ] if dst.checked_sub(2) == Some(func)
    )
}

fn is_select(function: Traced) -> bool {
    function
        .value
        .as_native()
        .is_some_and(|it| it.def().builtin == Some(Builtin::Base(Base::Select)))
}

impl Recorder<'_, '_> {
    pub(super) fn varargs(&mut self, dst: Reg, count: Count) -> Recorded<Sequel> {
        let (anchor, to) = (self.anchor(), self.at(dst));
        let are_on_stack = self.shadow.frames.len() == 1
            && anchor.varargs == 0
            && only_picks_varargs(anchor.proto, anchor.pc);
        match count {
            _ if !are_on_stack => self.copy_varargs(to, count),
            Count::Open if is_select(self.slot(to - 2)?) => return self.select_from_stack(to - 2),
            Count::Open => {
                (self.vm.frame().varargs == 0).then_some(()).ok_or(Untraceable)?;
                let actual = self.call_helper(Kind::Int, &helpers::VARARG_COUNT, &[]);
                self.guard_value(actual, Operand::int(0));
                self.copy_varargs(to, count);
            }
            Count::Fixed(count) => {
                for n in 0..count {
                    let value = self.vararg_on_stack(Operand::int(n.into()));
                    self.shadow.set(to + u32::from(n), value);
                }
                self.shadow.top = None;
            }
        }
        Ok(self.next_instruction())
    }

    fn copy_varargs(&mut self, to: u32, count: Count) {
        let (first, varargs) = (self.frame().link.start, self.frame().varargs);
        let wanted = if let Count::Fixed(count) = count { count.into() } else { varargs };
        for n in 0..wanted {
            let symbol = self.shadow.get(first + n).filter(|_| n < varargs);
            self.shadow.set(to + n, symbol.unwrap_or(Symbol::NIL));
        }
        self.shadow.top = (count == Count::Open).then_some(to + wanted);
    }

    fn vararg_on_stack(&mut self, index: Operand) -> Symbol {
        Symbol::unknown(self.call_helper(Kind::Dyn, &helpers::VARARG, &[index]))
    }

    /// Records the call that follows too, whose function is in the slot `at`. The interpreter is then
    /// a step behind, so this recording ends, and a later one goes on from here.
    fn select_from_stack(&mut self, at: u32) -> Recorded<Sequel> {
        let (mut function, mut selector) = (self.slot(at)?, self.slot(at + 1)?);
        self.promote(&mut function);
        let count = self.call_helper(Kind::Int, &helpers::VARARG_COUNT, &[]);
        let result = if selector.value.as_str().is_some_and(|text| text.bytes() == b"#") {
            self.promote(&mut selector);
            self.boxed(Tag::Int, count)
        } else {
            let int = self.expect(&mut selector, Tag::Int)?;
            let is_positive = selector.value.as_int() > Some(0);
            let index = match self.assume(is_positive, Opcode::IntGt, &[int, Operand::int(0)]) {
                true => self.compute(Opcode::IntSub, &[int, Operand::int(1)]),
                false => {
                    let index = self.compute(Opcode::IntAdd, &[count, int]);
                    self.assume(true, Opcode::UintLt, &[index, count]);
                    index
                }
            };
            self.vararg_on_stack(index)
        };
        self.shadow.top = None;
        self.next_instruction();
        self.produce(at, result)
    }
}
