//! Records numeric and generic `for` loops.

use moonwake_heap::{Event, Gc, Proto, Tag, Want};
use moonwake_ir::{Opcode, Operand};
use moonwake_syntax::{ArithOp, Instr, Pc, Reg, Src};

use super::emit::{Recorder, Symbol, Traced};
use super::{Recorded, Sequel, Untraceable};
use crate::jit::position::Link;
use crate::library::{IPAIRS_STEP, NEXT};
use crate::native::Defined;

/// The integer that one of the `count` instructions before `pc` puts in `reg`.
pub(super) fn literal_before(proto: Gc<Proto>, pc: Pc, reg: Reg, count: usize) -> Option<i64> {
    (0..pc).rev().take(count).find_map(|pc| match proto.instr(pc) {
        Instr::Move { dst, src: Src::Const(index) } if dst == reg => {
            proto.constants[index as usize].as_int()
        }
        _ => None,
    })
}

impl Recorder<'_, '_> {
    fn loop_state(&self, at: u32) -> Recorded<[Traced; 3]> {
        Ok([self.slot(at)?, self.slot(at + 1)?, self.slot(at + 2)?])
    }

    fn set_boxed(&mut self, slots: &[u32], tag: Tag, payload: Operand) {
        let symbol = self.boxed(tag, payload);
        slots.iter().for_each(|&slot| self.shadow.set(slot, symbol));
    }

    /// A float loop's step, and whether it is positive.
    fn float_step(&mut self, step: &mut Traced) -> Recorded<(Operand, bool)> {
        let now =
            step.value.number_as_float().filter(|step| step.abs() > 0.0).ok_or(Untraceable)?;
        let step = self.float(step)?;
        self.assume(
            true,
            if now > 0.0 { Opcode::FloatGt } else { Opcode::FloatLt },
            &[step, Operand::float(0.0)],
        );
        Ok((step, now > 0.0))
    }

    pub(super) fn prepare_loop(
        &mut self,
        at: u32,
        constant_step: i8,
        exit: Pc,
    ) -> Recorded<Sequel> {
        let [mut start, mut limit, mut step] = self.loop_state(at)?;
        let body = self.frame().pc + 1;
        if constant_step != 0 {
            step = self.constant(i64::from(constant_step));
        }
        let (Some(first), Some(stride)) = (start.value.as_int(), step.value.as_int()) else {
            let now = |number: &Traced| number.value.number_as_float().unwrap_or_default();
            let (from, to) = (self.float(&mut start)?, self.float(&mut limit)?);
            let (by, ascends) = self.float_step(&mut step)?;
            let is_empty =
                if ascends { now(&limit) < now(&start) } else { now(&start) < now(&limit) };
            let empty =
                self.compute(Opcode::FloatLt, &if ascends { [to, from] } else { [from, to] });
            self.set_boxed(&[at, at + 3], Tag::Float, from);
            self.set_boxed(&[at + 1], Tag::Float, to);
            self.set_boxed(&[at + 2], Tag::Float, by);
            self.branch(empty, is_empty, exit, body);
            return Ok(Sequel::Continue);
        };
        let ascends = (stride != 0).then_some(stride > 0).ok_or(Untraceable)?;
        let (from, by) = (self.payload(&mut start), self.payload(&mut step));
        self.assume(
            true,
            if ascends { Opcode::IntGt } else { Opcode::IntLt },
            &[by, Operand::int(0)],
        );
        let (to, last) = self.integer_limit(&mut limit, ascends)?;
        let (low, high) = if ascends { (from, to) } else { (to, from) };
        let runs = self.compute(Opcode::IntLe, &[low, high]);
        let to = if matches!(by.as_int(), Some(1 | -1)) {
            to
        } else {
            let distance = self.compute(Opcode::IntSub, &[high, low]);
            let size = if ascends { by } else { self.compute(Opcode::IntNeg, &[by]) };
            let steps = self.compute(Opcode::UintDiv, &[distance, size]);
            let travelled = self.compute(Opcode::IntMul, &[steps, by]);
            self.compute(Opcode::IntAdd, &[from, travelled])
        };
        self.shadow.set(at + 3, start.symbol);
        self.set_boxed(&[at + 1], Tag::Int, to);
        self.branch(runs, if ascends { first <= last } else { first >= last }, body, exit);
        Ok(Sequel::Continue)
    }

    fn integer_limit(&mut self, limit: &mut Traced, ascends: bool) -> Recorded<(Operand, i64)> {
        let Some(now) = limit.value.as_float() else { return self.int(limit) };
        if now.is_infinite() && (now > 0.0) == ascends {
            self.promote(limit);
            return Ok((Operand::int(now as i64), now as i64));
        }
        let float = self.payload(limit);
        let rounded =
            self.compute(if ascends { Opcode::FloatFloor } else { Opcode::FloatCeil }, &[float]);
        self.whole_float_to_int(rounded, if ascends { now.floor() } else { now.ceil() })
    }

    /// The first register and the constant step of the numeric loop whose header this is.
    fn numeric_loop_at(&self, header: Pc) -> Option<(u8, i8)> {
        match self.frame().proto.instr(header.checked_sub(1)?) {
            Instr::ForPrep { base, step, .. } => Some((base, step)),
            _ => None,
        }
    }

    /// At its header a loop's variable is its counter, which a trace that starts there cannot see.
    pub(super) fn unite_counter(&mut self) {
        if let Some((base, _)) = self.numeric_loop_at(self.frame().pc)
            && let Some(counter) = self.shadow.get(self.at(base))
        {
            self.shadow.set(self.at(base) + 3, counter);
        }
    }

    /// Nor has a unit that starts at a header seen where the counter began. This guards that it is
    /// positive, if the loop may divide it or index a string, which then needs no test of its sign.
    ///
    /// The guard follows the header, since an exit to that would enter the code again.
    pub(super) fn bound_counter(&mut self) -> Recorded<()> {
        const LOOKED_BACK: usize = 12;
        let (anchor, proto) = (self.anchor(), self.frame().proto);
        if self.frame().pc != anchor.pc + 1 || self.shadow.frames.len() > 1 || self.version() > 0 {
            return Ok(());
        }
        let (Some((base, 1..)), Some(body)) =
            (self.numeric_loop_at(anchor.pc), anchor.loop_range())
        else {
            return Ok(());
        };
        let start = literal_before(proto, anchor.pc, base, LOOKED_BACK);
        let minds_sign = |pc| {
            use ArithOp::{FloorDiv, Mod};
            matches!(proto.instr(pc), Instr::Arith { op: Mod | FloorDiv, .. } | Instr::Call { .. })
        };
        let mut counter = self.register(base)?;
        if let (Some(least @ 0..=1), Some(now)) = (start, counter.value.as_int())
            && body.into_iter().any(minds_sign)
        {
            let counter = self.expect(&mut counter, Tag::Int)?;
            self.assume(now >= least, Opcode::IntGe, &[counter, Operand::int(least)]);
        }
        Ok(())
    }

    pub(super) fn advance_loop(
        &mut self,
        at: u32,
        constant_step: i8,
        header: Pc,
    ) -> Recorded<Sequel> {
        let [mut index, mut limit, mut step] = self.loop_state(at)?;
        let exit = self.frame().pc + 1;
        if let Some(now) = index.value.as_float() {
            let (index, to) = (self.payload(&mut index), self.expect(&mut limit, Tag::Float)?);
            self.expect(&mut step, Tag::Float)?;
            let (by, ascends) = self.float_step(&mut step)?;
            let [last, stride] =
                [limit, step].map(|number| number.value.as_float().unwrap_or_default());
            let next = self.compute(Opcode::FloatAdd, &[index, by]);
            let within =
                self.compute(Opcode::FloatLe, &if ascends { [next, to] } else { [to, next] });
            self.set_boxed(&[at, at + 3], Tag::Float, next);
            self.branch(
                within,
                if ascends { now + stride <= last } else { last <= now + stride },
                header,
                exit,
            );
            return Ok(Sequel::Continue);
        }
        let (current, last) =
            (self.expect(&mut index, Tag::Int)?, self.expect(&mut limit, Tag::Int)?);
        // An inequality tells the optimizer more than `~=` does.
        let (opcode, by) = match constant_step {
            0 => (Opcode::IntNe, self.expect(&mut step, Tag::Int)?),
            1.. => (Opcode::IntLt, Operand::int(constant_step.into())),
            _ => (Opcode::IntGt, Operand::int(constant_step.into())),
        };
        let goes_on = index.value != limit.value;
        let within = self.compute(opcode, &[current, last]);
        if goes_on {
            self.branch(within, true, header, exit);
        }
        let next = self.compute(Opcode::IntAdd, &[current, by]);
        self.set_boxed(&[at, at + 3], Tag::Int, next);
        if !goes_on {
            self.branch(within, false, header, exit);
        }
        Ok(Sequel::Continue)
    }

    pub(super) fn iterate(&mut self, at: u32, results: u8) -> Recorded<Sequel> {
        let [mut iterator, mut state, mut control] = self.loop_state(at)?;
        let mut cursor = self.slot(at + 4)?;
        let def = iterator
            .value
            .as_native()
            .filter(|_| state.tag() == Tag::Table)
            .map(|native| native.def());
        let is = |wanted| def.is_some_and(|def| std::ptr::eq(def, wanted));
        let [key, value] = if is(&NEXT) && (cursor.tag() == Tag::Int || control.value.is_nil()) {
            self.promote(&mut iterator);
            if self.tag(&mut cursor) != Tag::Int {
                self.tag(&mut control);
                cursor = self.constant(0);
            }
            let [key, value, cursor] = self.next_entry(&mut state, cursor)?;
            self.shadow.set(at + 4, cursor);
            [key, value]
        } else if let Some(now) = control.value.as_int().filter(|_| is(&IPAIRS_STEP)) {
            self.promote(&mut iterator);
            let previous = self.payload(&mut control);
            let index = self.compute(Opcode::IntAdd, &[previous, Operand::int(1)]);
            self.unroll_list(&state, index);
            let mut key = Traced::new(self.boxed(Tag::Int, index), now.wrapping_add(1).into());
            let mut item = self.raw_get(&mut state, &mut key)?;
            if !self.loaded_is_nil(&mut item) {
                [key.symbol, item.symbol]
            } else if self.metamethod(&mut state, Event::Index)?.is_none() {
                [Symbol::NIL; 2]
            } else {
                return self.call_iterator([iterator, state, control], at, results);
            }
        } else {
            return self.call_iterator([iterator, state, control], at, results);
        };
        let variables = [key, value].into_iter().chain(std::iter::repeat(Symbol::NIL));
        (at + 5..)
            .zip(variables)
            .take(results.into())
            .for_each(|(slot, symbol)| self.shadow.set(slot, symbol));
        Ok(self.next_instruction())
    }

    fn call_iterator(&mut self, call: [Traced; 3], at: u32, results: u8) -> Recorded<Sequel> {
        let link =
            Link { start: at + 5, results: at + 5, want: Want(results.into()), is_tail: false };
        self.call(call.into(), link, None)
    }
}
