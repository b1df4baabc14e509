//! The whole meaning of each instruction.
//!
//! Invariant: on entry the frame's `pc` is the instruction to run. While that runs, and in a frame
//! that waits for a call, `pc` is the one after it.

use moonwake_heap::{Closure, Event, Gc, Heap, Naming, Proto, Value, VarCell, Want};
use moonwake_syntax::{Capture, Count, Instr, Number, Pc, Reg, Src};

use super::call::Call;
use super::operators::naming;
use crate::builtin::Builtin;
use crate::error::{Error, Result};
use crate::native::Defined;
use crate::vm::Vm;

/// The running frame.
#[derive(Clone, Copy)]
struct Here {
    proto: Gc<Proto>,
    base: usize,
    pc: Pc,
}

impl Here {
    fn at(self, reg: Reg) -> usize {
        self.base + usize::from(reg)
    }
}

/// What one step of `next` or `ipairs` gives: the two loop variables and the new cursor.
#[inline(always)]
pub fn iterate_directly([iterator, state, control, _, cursor]: [Value; 5]) -> Option<[Value; 3]> {
    let (def, table) = (iterator.as_native()?.def(), state.as_table()?);
    if def.builtin == Some(Builtin::Next) {
        let cursor = cursor.as_int().map(|at| at as u64).or_else(|| table.cursor_after(control))?;
        let Some((key, value, next)) = table.next_from(cursor) else {
            return Some([Value::NIL; 3]);
        };
        return Some([key, value, (next as i64).into()]);
    }
    let index =
        control.as_int().filter(|_| def.builtin == Some(Builtin::IpairsStep))?.wrapping_add(1);
    let item = table.get_int(index);
    if item.is_nil() {
        return table.lacks(Event::Index).then_some([Value::NIL; 3]);
    }
    Some([index.into(), item, cursor])
}

/// The last value of an integer loop's variable, unless the loop does not run.
#[inline(always)]
pub fn last_iteration(start: i64, limit: i64, step: i64) -> Option<i64> {
    if if step > 0 { start > limit } else { start < limit } {
        return None;
    }
    let stride = step.unsigned_abs();
    let short_by = if stride == 1 { 0 } else { (start.abs_diff(limit) % stride) as i64 };
    Some(if step > 0 { limit.wrapping_sub(short_by) } else { limit.wrapping_add(short_by) })
}

/// A closure of `proto`, unless a register of `frame` has lost its cell.
#[inline(never)]
pub fn make_closure(
    heap: &mut Heap,
    proto: Gc<Proto>,
    parent: Gc<Closure>,
    frame: &[Value],
) -> Option<Value> {
    let captured = |n: usize| match proto.function.upvalues[n].capture {
        Capture::Register(reg) => frame[usize::from(reg)].as_cell(),
        Capture::Upvalue(index) => Some(parent.cell(index.into())),
    };
    (0..proto.function.upvalues.len()).try_for_each(|n| captured(n).map(drop))?;
    Some(heap.new_closure(proto, |_, n| captured(n).expect("checked above")).into())
}

fn overwritten_cell() -> Error {
    Error::runtime("the debug library overwrote a captured variable's cell")
}

impl Vm {
    /// Runs one instruction, but for its poll.
    pub fn step(&mut self) -> Result<()> {
        let closure = self.closure();
        let (proto, frame) = (closure.proto, self.frame_mut());
        let here = Here { proto, base: frame.base as usize, pc: proto.pc_of(frame.pc) };
        frame.pc = frame.pc.wrapping_add(1);
        let constant = |index: u32| proto.constants[index as usize];
        let upvalue = |index: u8| closure.cell(index.into());
        // Errors name the upvalue of a global access, whatever operand they are given.
        let environment = |index: u8| (upvalue(index).value.get(), Src::Reg(0));
        match proto.instr(here.pc) {
            Instr::Enter => return self.enter(here),
            Instr::Loop { .. } => {}
            Instr::Move { dst, src } => self.write(here, dst, self.read(here, src)),
            Instr::LoadNil { first, count } => {
                self.stack.values[here.at(first)..][..count.into()].fill(Value::NIL);
            }
            Instr::NewCell { reg } => {
                let cell = self.heap.new_cell(self.stack.values[here.at(reg)]);
                self.write(here, reg, cell.into());
            }
            Instr::GetCell { dst, cell, .. } => {
                self.write(here, dst, self.cell(here, cell)?.value.get());
            }
            Instr::SetCell { cell, src, .. } => {
                let value = self.read(here, src);
                self.cell(here, cell)?.set(&mut self.heap, value);
            }
            Instr::GetUpvalue { dst, upvalue: index } => {
                self.write(here, dst, upvalue(index).value.get());
            }
            Instr::SetUpvalue { upvalue: index, src } => {
                let value = self.read(here, src);
                upvalue(index).set(&mut self.heap, value);
            }
            Instr::GetGlobal { dst, upvalue, key } => {
                return self.index(environment(upvalue), constant(key), here.at(dst));
            }
            Instr::SetGlobal { upvalue, key, src } => {
                return self.assign(
                    environment(upvalue),
                    constant(key),
                    self.read(here, src),
                    Naming::Literal,
                );
            }
            Instr::Get { dst, table, key } => {
                let table = self.operand(here, Src::Reg(table));
                return self.index(table, self.read(here, key), here.at(dst));
            }
            Instr::Set { table, key, src } => {
                let (table, value) = (self.operand(here, Src::Reg(table)), self.read(here, src));
                self.presize(here, table.0, self.read(here, key), value);
                return self.assign(table, self.read(here, key), value, naming(&proto, here.pc));
            }
            Instr::Method { dst, object, key } => {
                let object = self.operand(here, Src::Reg(object));
                self.write(here, dst + 1, object.0);
                return self.index(object, constant(key), here.at(dst));
            }
            Instr::NewTable { dst, template } => {
                let table = self.heap.new_table_at(proto.sites[template as usize]);
                self.write(here, dst, table.into());
            }
            Instr::SetPacked { table, stored, start, end } => {
                let bytes = &proto.function.packed[start as usize..end as usize];
                if let Some(table) = self.stack.values[here.at(table)].as_table() {
                    self.retrying(0, |vm| {
                        Ok(super::packed::set_packed(&mut vm.heap, table, stored as usize, bytes)?)
                    })?;
                }
            }
            Instr::SetList { table, count, stored } => {
                let first = here.at(table) + 1;
                let end = first + self.count(first, count);
                if let Some(table) = self.stack.values[first - 1].as_table() {
                    self.retrying(end, |vm| {
                        Ok(table.set_list(
                            &mut vm.heap,
                            stored as usize,
                            &vm.stack.values[first..end],
                        )?)
                    })?;
                }
            }
            Instr::Arith { op, dst, lhs, rhs } => {
                let (lhs, rhs) = (self.operand(here, lhs), self.operand(here, rhs));
                return self.arithmetic(op, lhs, rhs, here.at(dst));
            }
            Instr::Unary { op, dst, src } => {
                return self.unary(op, self.operand(here, Src::Reg(src)), here.at(dst));
            }
            Instr::Concat { first, count } => return self.concat(here.base, first, count),
            Instr::Jump { target } => self.jump_if(true, here, target),
            Instr::Compare { op, lhs, rhs, jump_if, target } => {
                if let Some(truth) = self.compare(op, self.read(here, lhs), self.read(here, rhs))? {
                    self.jump_if(truth == jump_if, here, target);
                }
            }
            Instr::Test { src, jump_if, target } => {
                self.jump_if(self.read(here, Src::Reg(src)).is_truthy() == jump_if, here, target);
            }
            Instr::ForPrep { base, exit, .. } => {
                let runs = self.prepare_loop(here.at(base))?;
                self.jump_if(!runs, here, exit);
            }
            Instr::ForLoop { base, header, .. } => {
                let goes_on = self.advance_loop(here.at(base));
                self.jump_if(goes_on, here, header);
            }
            Instr::IterCall { base, results } => return self.iterate(here.at(base), results),
            Instr::IterNext { base, exit } => {
                let control = self.stack.values[here.at(base) + 5];
                self.stack.values[here.at(base) + 2] = control;
                self.jump_if(control.is_nil(), here, exit);
            }
            Instr::Call { func, args, results } => {
                let args = self.count(here.at(func) + 1, args);
                return self.call(Call::in_place(here.at(func), args, results.into()));
            }
            Instr::TailCall { func, args } => {
                return self.tail_call(here.at(func), self.count(here.at(func) + 1, args));
            }
            Instr::Return { first, count } => {
                return self.return_values(here.at(first), self.count(here.at(first), count));
            }
            Instr::Vararg { dst, count } => self.copy_varargs(here.at(dst), count)?,
            Instr::Closure { dst, child } => {
                let (child, frame) =
                    (proto.children[child as usize], &self.stack.values[here.base..]);
                let made = make_closure(&mut self.heap, child, closure, frame);
                self.write(here, dst, made.ok_or_else(overwritten_cell)?);
            }
            Instr::CheckClosable { reg } => return self.check_closable(here, reg),
            Instr::Close { reg, open } => return self.close(here.at(reg), open),
        }
        Ok(())
    }

    #[inline(always)]
    fn read(&self, here: Here, src: Src) -> Value {
        match src {
            Src::Reg(reg) => self.stack.values[here.at(reg)],
            Src::Const(index) => here.proto.constants[index as usize],
        }
    }

    #[inline(always)]
    fn operand(&self, here: Here, src: Src) -> (Value, Src) {
        (self.read(here, src), src)
    }

    /// Lets an array grow to its final size at once, if a loop is filling it.
    fn presize(&mut self, here: Here, table: Value, key: Value, value: Value) {
        if let (Some(table), Some(key)) = (table.as_table(), key.as_int())
            && table.is_outgrown_by(key)
            && table.lacks(Event::NewIndex)
            && let Some((base, is_sure)) = here.proto.function.filling_loop(here.pc)
            && let Some(last) = self.read(here, Src::Reg(base + 1)).as_int()
        {
            table.expect_keys_up_to(&mut self.heap, last, is_sure, value);
        }
    }

    #[inline(always)]
    fn write(&mut self, here: Here, reg: Reg, value: Value) {
        self.stack.values[here.at(reg)] = value;
    }

    fn cell(&self, here: Here, reg: Reg) -> Result<Gc<VarCell>> {
        let cell = self.stack.values[here.at(reg)].as_cell();
        cell.ok_or_else(overwritten_cell)
    }

    /// How many values lie from `first` on.
    #[inline(always)]
    pub fn count(&self, first: usize, count: Count) -> usize {
        match count {
            Count::Fixed(count) => count.into(),
            Count::Open => self.stack.top - first,
        }
    }

    #[inline(always)]
    fn jump_if(&mut self, condition: bool, here: Here, target: Pc) {
        if condition {
            self.frame_mut().pc = here.proto.code_at(target);
        }
    }

    fn enter(&mut self, here: Here) -> Result<()> {
        let role = here.proto.role.get();
        let frame = self.frame_mut();
        frame.flags |= role.frame_flags;
        if role.nests {
            frame.nesting = frame.nesting.saturating_add(1);
            if let Err(overflow) = self.check_nesting() {
                // The frame has not begun, so it must not be the one to catch this.
                self.stack.frames.pop();
                return Err(overflow);
            }
        }
        Ok(())
    }

    /// Sets up the registers of a numeric loop, and tells whether it runs. In an integer loop the
    /// limit becomes the variable's last value, so that stepping never overflows.
    fn prepare_loop(&mut self, at: usize) -> Result<bool> {
        let [start, limit, step] = [0, 1, 2].map(|n| self.stack.values[at + n]);
        let number = |value: Value, role: &str| {
            let got =
                || format!("bad 'for' {role} (number expected, got {})", self.type_name(value));
            value.coerce_to_number().ok_or_else(|| Error::runtime(got()))
        };
        let zero_step = || Error::runtime("'for' step is zero");
        let state = if let (Some(start), Some(step)) = (start.as_int(), step.as_int()) {
            if step == 0 {
                return Err(zero_step());
            }
            let limit = integer_limit(number(limit, "limit")?, step);
            let last = limit.and_then(|limit| last_iteration(start, limit, step));
            last.map(|last| [start, last, step, start].map(Value::from))
        } else {
            let float = |value, role| {
                number(value, role).map(|n| Value::from(n).number_as_float().unwrap_or_default())
            };
            let (limit, step) = (float(limit, "limit")?, float(step, "step")?);
            let start = float(start, "initial value")?;
            if step == 0.0 {
                return Err(zero_step());
            }
            let is_empty = if step > 0.0 { limit < start } else { start < limit };
            (!is_empty).then(|| [start, limit, step, start].map(Value::from))
        };
        Ok(state.inspect(|state| self.stack.values[at..at + 4].copy_from_slice(state)).is_some())
    }

    fn advance_loop(&mut self, at: usize) -> bool {
        let [index, limit, step] = [0, 1, 2].map(|n| self.stack.values[at + n]);
        let next = match [index, limit, step].map(Value::as_number) {
            [Some(Number::Int(index)), Some(Number::Int(last)), Some(Number::Int(step))] => {
                (index != last).then(|| Value::from(index.wrapping_add(step)))
            }
            [Some(Number::Float(index)), Some(Number::Float(limit)), Some(Number::Float(step))] => {
                let next = index + step;
                (if step > 0.0 { next <= limit } else { limit <= next }).then(|| next.into())
            }
            _ => None,
        };
        let Some(next) = next else { return false };
        self.stack.values[at] = next;
        self.stack.values[at + 3] = next;
        true
    }

    fn iterate(&mut self, at: usize, results: u8) -> Result<()> {
        let values = &mut self.stack.values[at..];
        if self.stepping && self.thread.has_hook() {
            // The hook must see the call, which leaves any cursor behind.
            values[4] = Value::NIL;
        } else if let Some([key, value, cursor]) =
            iterate_directly([0, 1, 2, 3, 4].map(|n| values[n]))
        {
            values[5..5 + usize::from(results)].fill(Value::NIL);
            values[4..7].copy_from_slice(&[cursor, key, value]);
            return Ok(());
        }
        values.copy_within(0..3, 5);
        self.call(Call::in_place(at + 5, 2, Want(results.into())))
    }

    #[inline]
    pub fn copy_varargs(&mut self, to: usize, count: Count) -> Result<()> {
        let (first, varargs) = (self.frame().start(), self.frame().varargs as usize);
        let wanted = if let Count::Fixed(count) = count { count.into() } else { varargs };
        self.reserve_stack(to + wanted)?;
        let values = &mut self.stack.values;
        for n in 0..wanted {
            values[to + n] = if n < varargs { values[first + n] } else { Value::NIL };
        }
        self.stack.top = to + wanted;
        Ok(())
    }

    fn check_closable(&mut self, here: Here, reg: Reg) -> Result<()> {
        let value = self.stack.values[here.at(reg)];
        if value.is_truthy() && self.metamethod(value, Event::Close).is_nil() {
            let name = here.proto.function.describe_register(here.pc, reg).unwrap_or_default().1;
            let name = String::from_utf8_lossy(&name);
            return Err(Error::runtime(format!("variable '{name}' got a non-closable value")));
        }
        Ok(())
    }

    fn close(&mut self, at: usize, open: bool) -> Result<()> {
        let value = self.stack.values[at];
        if !value.is_truthy() {
            return Ok(());
        }
        self.stack.values[at] = Value::NIL;
        let method = self.close_method(value, true)?;
        let call = [method, value, Value::NIL];
        match open {
            true => self.call_above(self.stack.top, &call, Want::KEEP_TOP),
            false => self.call_above(self.stack.frame_end(), &call, Want::NONE),
        }
    }
}

/// An integer loop's limit, rounded towards its start, unless no integer is within it.
pub fn integer_limit(limit: Number, step: i64) -> Option<i64> {
    const BEYOND: f64 = -(i64::MIN as f64);
    match limit {
        Number::Int(limit) => Some(limit),
        Number::Float(limit) if step > 0 => (limit >= -BEYOND).then(|| limit.floor() as i64),
        // The reference takes NaN for a limit below every integer.
        Number::Float(limit) if limit.is_nan() => Some(i64::MIN),
        Number::Float(limit) => (limit < BEYOND).then(|| limit.ceil() as i64),
    }
}
