//! Unrolls short loops, by keeping their counters green.
//!
//! That pays for a loop over green data, and for a tiny one with constant bounds, as in the
//! arithmetic of small vectors. Its indices are then constants, so its tables can be virtual.
//!
//! Invariant: this records no operation. It only chooses which constants later traces know.

use std::ops::Range;

use moonwake_heap::{Gc, Proto};
use moonwake_ir::Operand;
use moonwake_optimizer::Pass;
use moonwake_syntax::{Instr, Pc, Reg, Src};

use super::emit::{Recorder, Traced};
use super::greens::ROOM_FOR_LEAVES;
use super::loops::literal_before;
use super::varargs::picks_vararg;
use crate::jit::anchors::Anchor;

/// A loop over green data is unrolled if it has at most so many iterations, and instructions in all.
const MOST_ITERATIONS: u64 = 64;
const MOST_UNROLLED: u64 = 2000;
/// The same for a tiny loop, where a branch counts as so many, since each copy needs its bridges.
const TINY_ITERATIONS: u64 = 8;
const TINY_UNROLLED: u64 = 320;
const BRANCH_SIZE: u64 = 6;

fn loop_at(proto: Gc<Proto>, header: Pc) -> Option<Range<Pc>> {
    Anchor { proto, pc: header, varargs: 0 }.loop_range()
}

fn iterations(from: i64, to: i64, step: i8) -> Option<u64> {
    Some(from.abs_diff(to).checked_div(step.unsigned_abs().into())?.saturating_add(1))
}

/// The size of a loop once it and those inside it are unrolled, if it is tiny. There is no telling
/// what a call would add, unless it picks a vararg.
fn tiny_size(proto: Gc<Proto>, body: Range<Pc>, count: u64) -> Option<u64> {
    let fits = |size: u64| count <= TINY_ITERATIONS && count * size <= TINY_UNROLLED;
    let (mut pc, mut size) = (body.start + 1, 0);
    fits(body.len() as u64).then_some(())?;
    while pc < body.end {
        size += match proto.instr(pc) {
            Instr::Call { .. } if picks_vararg(proto, pc) => 1,
            Instr::Call { .. } | Instr::TailCall { .. } | Instr::Loop { .. } => return None,
            Instr::Compare { .. } | Instr::Test { .. } => BRANCH_SIZE,
            Instr::ForPrep { .. } => {
                let header = pc + 1;
                pc = loop_at(proto, header)?.end - 1;
                size_by_literals(proto, header)?
            }
            _ => 1,
        };
        pc += 1;
    }
    fits(size).then(|| count * size)
}

/// The same for the loop at `header`, if it is a numeric one and its text shows its bounds.
fn size_by_literals(proto: Gc<Proto>, header: Pc) -> Option<u64> {
    let (body, prepare) = (loop_at(proto, header)?, header.checked_sub(1)?);
    let Instr::ForPrep { base, step, .. } = proto.instr(prepare) else { return None };
    let [from, to] = [base, base + 1].map(|reg| literal_before(proto, prepare, reg, 3));
    tiny_size(proto, body, iterations(from?, to?, step)?)
}

impl Recorder<'_, '_> {
    /// The instructions of the loop at `header`, unless so many iterations of them are too many.
    fn short_loop(&self, header: Pc, count: u64) -> Option<Range<Pc>> {
        let body = loop_at(self.frame().proto, header)?;
        let is_short = count <= MOST_ITERATIONS && count * body.len() as u64 <= MOST_UNROLLED;
        (is_short && self.trace.unit().size() < ROOM_FOR_LEAVES).then_some(body)
    }

    fn promote_int(&mut self, int: i64) {
        self.constant(int).symbol.boxed.as_const().inspect(|&green| self.trace.promote(green));
    }

    /// Before a numeric `for` starts or steps: keeps its counter green, if the loop is tiny, or if
    /// its bounds are green and the counter serves as an index.
    pub(super) fn unroll_numeric_loop(&mut self, base: Reg, step: i8, header: Pc) -> Option<()> {
        self.vm.jit.options().passes.has(Pass::Binding).then_some(())?;
        let bound = |reg| {
            let traced = self.register(reg).ok().filter(Traced::is_constant)?;
            Some((traced.value.as_int()?, traced.symbol.boxed))
        };
        let (counter, limit) = (bound(base)?, bound(base + 1)?);
        let count = iterations(counter.0, limit.0, step)?;
        let (body, proto) = (self.short_loop(header, count)?, self.frame().proto);
        let indexes = |pc| matches!(proto.instr(pc), Instr::Get { key: Src::Reg(key), .. } if key == base + 3);
        let is_over_green_data = self.follows_greens()
            && self.trace.is_promoted(if step > 0 { limit.1 } else { counter.1 })
            && body.clone().any(indexes);
        let is_starting = self.frame().pc < header;
        let next = if is_starting { counter.0 } else { counter.0.wrapping_add(step.into()) };
        if is_over_green_data {
            self.promote_int(next);
            self.promote_int(limit.0);
        } else {
            tiny_size(proto, body, count)?;
            // A copy of the counter that outlives the loop must not split the code after it.
            for (reg, int) in [(base, next), (base + 1, limit.0), (base + 3, next)] {
                let (slot, constant) = (self.at(reg), self.constant(int).symbol.boxed.as_const()?);
                self.trace.pin(slot, constant);
            }
        }
        Some(())
    }

    /// Keeps an index of `ipairs` green, if it goes through a short list that is green and frozen.
    pub(super) fn unroll_list(&mut self, list: &Traced, index: Operand) -> Option<()> {
        (self.follows_greens() && self.trace.is_promoted(list.symbol.boxed)).then_some(())?;
        let table = list.value.as_table().filter(|table| table.is_frozen())?;
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        // A generic `for` has its header just before its step, and shortly after the call of `ipairs`.
        let is_header =
            |&at: &Pc| matches!(proto.function.code.get(at as usize), Some(Instr::Loop { .. }));
        self.short_loop((pc - 1..pc + 5).find(is_header)?, table.len() as u64)?;
        self.promote_int(index.as_int()?);
        Some(())
    }
}
