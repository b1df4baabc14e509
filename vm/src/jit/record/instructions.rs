//! Sends each instruction to the part of the recorder that knows it, and records those about
//! registers, cells and closures.

use moonwake_heap::{Event, Gc, Naming, Proto, Tag, Value, VarCell, Want};
use moonwake_ir::{Opcode, Operand};
use moonwake_syntax::{Capture, Count, Instr, Pc, Reg};

use moonwake_tracer::{Check, ExitKind};

use super::emit::{Recorder, Symbol, Traced};
use super::{Recorded, Sequel, Untraceable};
use crate::jit::catalog::{Field, Type};
use crate::jit::position::Link;

/// Whether the variable whose cell is made at `pc` is never assigned. The first closure to capture
/// its register afterwards knows.
fn is_constant_variable(proto: Gc<Proto>, pc: Pc, reg: Reg) -> Option<bool> {
    proto.function.code[pc as usize..].iter().find_map(|instr| {
        let Instr::Closure { child, .. } = *instr else { return None };
        let upvalues = &proto.children[child as usize].function.upvalues;
        Some(upvalues.iter().find(|upvalue| upvalue.capture == Capture::Register(reg))?.constant)
    })
}

impl Recorder<'_, '_> {
    pub(super) fn record_instruction(&mut self) -> Recorded<Sequel> {
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        let name = |this: &mut Self, key: u32| this.constant(proto.constants[key as usize]);
        self.bound_counter()?;
        match proto.instr(pc) {
            // An inlined function needs no poll: any cycle passes a loop, a tail call or a unit.
            Instr::Enter
                if self.shadow.frames.len() > 1
                    && !self.frame().link.is_tail
                    && !self.shadow.is_at_coroutine_root() =>
            {
                self.burn_fuel(0);
            }
            Instr::Enter | Instr::Loop { .. } => {
                self.unite_counter();
                self.poll();
                self.burn_fuel(crate::vm::Fuel::RESERVE);
            }
            Instr::Move { dst, src } => {
                let value = self.read(src)?;
                self.write(dst, value.symbol);
            }
            Instr::LoadNil { first, count } => {
                (0..count).for_each(|n| self.write(first + n, Symbol::NIL))
            }
            Instr::NewCell { reg } => {
                let (value, constant) = (self.register(reg)?, is_constant_variable(proto, pc, reg));
                let (content, cell) =
                    (self.content(constant.ok_or(Untraceable)?), self.allocate(Type::Cell));
                if value.symbol.tag != Some(Tag::Nil) {
                    self.store(cell, content, value.symbol.boxed);
                }
                let cell = self.boxed(Tag::Cell, cell);
                self.write(reg, cell);
            }
            Instr::GetCell { dst, cell, constant } => {
                let cell = self.expect(&mut self.register(cell)?, Tag::Cell)?;
                let value = self.load(cell, self.content(constant));
                self.write(dst, Symbol::unknown(value));
            }
            Instr::SetCell { cell, src, constant } => {
                let (value, cell) =
                    (self.read(src)?, self.expect(&mut self.register(cell)?, Tag::Cell)?);
                self.store(cell, self.content(constant), value.symbol.boxed);
            }
            Instr::GetUpvalue { dst, upvalue } => {
                let value = self.upvalue(upvalue)?;
                self.write(dst, value.symbol);
            }
            Instr::SetUpvalue { upvalue, src } => {
                let (value, (cell, _)) = (self.read(src)?, self.upvalue_cell(upvalue)?);
                self.store(cell, self.content(false), value.symbol.boxed);
            }
            Instr::GetGlobal { dst, upvalue, key } => {
                let (table, key) = (self.upvalue(upvalue)?, name(self, key));
                return self.index(table, key, self.at(dst), None);
            }
            Instr::SetGlobal { upvalue, key, src } => {
                let (table, key, value) =
                    (self.upvalue(upvalue)?, name(self, key), self.read(src)?);
                return self.assign(table, key, value, Naming::Literal);
            }
            Instr::Get { dst, table, key } => {
                let (table, key) = (self.register(table)?, self.read(key)?);
                return self.index(table, key, self.at(dst), None);
            }
            Instr::Set { table, key, src } => {
                let naming = crate::exec::naming(&proto, pc);
                let (table, key, value) = (self.register(table)?, self.read(key)?, self.read(src)?);
                return self.assign(table, key, value, naming);
            }
            Instr::Method { dst, object, key } => {
                let (table, key) = (self.register(object)?, name(self, key));
                return self.index(table, key, self.at(dst), Some(self.at(object)));
            }
            Instr::NewTable { dst, template } => {
                let table = self.new_table(proto.sites[template as usize].shape());
                let table = self.boxed(Tag::Table, table);
                self.write(dst, table);
            }
            Instr::SetPacked { .. } => return Err(Untraceable),
            Instr::SetList { table, count, stored } => {
                let mut items = self.values(self.at(table) + 1, count)?;
                self.set_list(self.register(table)?, stored, &mut items)?;
                self.shadow.top = None;
            }
            Instr::Arith { op, dst, lhs, rhs } => {
                let (lhs, rhs) = (self.read(lhs)?, self.read(rhs)?);
                return self.arithmetic(op, lhs, rhs, self.at(dst));
            }
            Instr::Unary { op, dst, src } => {
                return self.unary(op, self.register(src)?, self.at(dst));
            }
            Instr::Concat { first, count } => return self.concat(self.at(first), count),
            Instr::Jump { target } => {
                self.go_to(target);
                return Ok(Sequel::Continue);
            }
            Instr::Compare { op, lhs, rhs, .. } => {
                let (lhs, rhs) = (self.read(lhs)?, self.read(rhs)?);
                return self.compare(op, lhs, rhs);
            }
            Instr::Test { src, .. } => return Ok(self.jump_on_truth(self.register(src)?, true)),
            Instr::ForPrep { base, step, exit } => {
                self.unroll_numeric_loop(base, step, pc + 1);
                return self.prepare_loop(self.at(base), step, exit);
            }
            Instr::ForLoop { base, step, header } => {
                self.unroll_numeric_loop(base, step, header);
                return self.advance_loop(self.at(base), step, header);
            }
            Instr::IterCall { base, results } => return self.iterate(self.at(base), results),
            Instr::IterNext { base, exit } => {
                let control = self.register(base + 5)?;
                let is_nil = self.compare_tag(&control, Opcode::IntEq, Tag::Nil);
                self.write(base + 2, control.symbol);
                self.branch(is_nil, control.value.is_nil(), exit, pc + 1);
                return Ok(Sequel::Continue);
            }
            Instr::Call { func, args, results } => {
                return self.call_register(func, args, results.into(), false);
            }
            Instr::TailCall { func, args } => {
                return self.call_register(func, args, Want::ALL, true);
            }
            Instr::Return { first, count } => {
                let values = self.values(self.at(first), count)?;
                return self.return_values(&values);
            }
            Instr::Vararg { dst, count } => return self.varargs(dst, count),
            Instr::Closure { dst, child } => {
                let closure = self.new_closure(proto.children[child as usize])?;
                self.write(dst, closure);
            }
            Instr::CheckClosable { reg } => {
                let mut value = self.register(reg)?;
                if self.is_truthy(&value) {
                    self.metamethod(&mut value, Event::Close)?.ok_or(Untraceable)?;
                }
            }
            Instr::Close { reg, open } => {
                let mut value = self.register(reg)?;
                if self.is_truthy(&value) {
                    let method = self.metamethod(&mut value, Event::Close)?.ok_or(Untraceable)?;
                    let cleared = Some((self.at(reg), Symbol::NIL));
                    let call = [method, value, Traced::NIL];
                    if !open {
                        return self.call_metamethod(&call, 0, Want::NONE, cleared);
                    }
                    let start = self.shadow.top.ok_or(Untraceable)?;
                    let link = Link { start, results: start, want: Want::KEEP_TOP, is_tail: false };
                    return self.call(call.into(), link, cleared);
                }
            }
        }
        Ok(self.next_instruction())
    }

    /// This must follow the instruction's other guards, since a retry would charge fuel twice.
    fn burn_fuel(&mut self, reserve: i64) {
        if self.vm.fuel.tank(&self.frame().proto).is_none() {
            return;
        }
        // A loaded address stays in a register, where a constant would be made anew each time.
        let tank = self.load(self.vm.address(), Field::Tank);
        let left = self.load(tank, Field::Fuel);
        let has_some = self.compute(Opcode::IntGt, &[left, Operand::int(reserve)]);
        let exit = self.exit_here(ExitKind::Poll);
        self.trace.guard(Check::Truth(has_some, true), exit);
        let rest = self.compute(Opcode::IntSub, &[left, Operand::int(1)]);
        self.store(tank, Field::Fuel, rest);
    }

    pub(super) fn next_instruction(&mut self) -> Sequel {
        self.go_to(self.frame().pc + 1);
        Sequel::Continue
    }

    /// Ends the instruction by giving a slot its value.
    pub(super) fn produce(&mut self, slot: u32, symbol: Symbol) -> Recorded<Sequel> {
        self.shadow.set(slot, symbol);
        Ok(self.next_instruction())
    }

    fn write(&mut self, reg: Reg, symbol: Symbol) {
        self.shadow.set(self.at(reg), symbol);
    }

    /// The values in the slots from `first` on.
    pub(super) fn values(&self, first: u32, count: Count) -> Recorded<Vec<Traced>> {
        let end = match count {
            Count::Fixed(count) => first + u32::from(count),
            Count::Open => self.shadow.top.ok_or(Untraceable)?,
        };
        (first..end).map(|slot| self.slot(slot)).collect()
    }

    /// Ends the test or comparison in progress, whose truth is `condition`, and is `truth` now.
    pub(super) fn jump_on(&mut self, condition: Operand, truth: bool, sense: bool) -> Sequel {
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        let (Instr::Compare { jump_if, target, .. } | Instr::Test { jump_if, target, .. }) =
            proto.instr(pc)
        else {
            unreachable!("only tests and comparisons jump on a truth");
        };
        let (then, otherwise) = if jump_if == sense { (target, pc + 1) } else { (pc + 1, target) };
        self.branch(condition, truth, then, otherwise);
        Sequel::Continue
    }

    /// The same for the truth of a value, or its opposite.
    pub(super) fn jump_on_truth(&mut self, value: Traced, sense: bool) -> Sequel {
        let condition = self.compare_tag(&value, Opcode::IntGt, Tag::False);
        self.jump_on(condition, value.value.is_truthy(), sense)
    }

    fn content(&self, is_constant: bool) -> Field {
        Field::Content { immutable: is_constant && self.vm.assumptions.trusts_cells() }
    }

    fn cell_field(&self, index: u8) -> Field {
        Field::Cell { index, immutable: self.vm.assumptions.trusts_cells() }
    }

    /// An upvalue's cell. A function that has only ever had one closure is specialized for it.
    fn upvalue_cell(&mut self, index: u8) -> Recorded<(Operand, Gc<VarCell>)> {
        let mut closure = self.slot(self.base() - 1)?;
        let cell = closure.value.as_closure().ok_or(Untraceable)?.cell(index.into());
        if self.frame().proto.closures_made.get() == 1 && self.version() < 2 {
            self.promote(&mut closure);
        }
        if closure.is_constant() && self.vm.assumptions.trusts_cells() {
            return Ok((self.reference(cell), cell));
        }
        let closure = self.payload(&mut closure);
        Ok((self.load(closure, self.cell_field(index)), cell))
    }

    fn upvalue(&mut self, index: u8) -> Recorded<Traced> {
        let is_constant = self.frame().proto.function.upvalues[usize::from(index)].constant;
        let (reference, cell) = self.upvalue_cell(index)?;
        let value: Value = cell.value.get();
        if is_constant && reference.as_const().is_some() {
            let closure = self.slot(self.base() - 1)?;
            return Ok(Traced::new(self.captured_constant(value, &closure), value));
        }
        Ok(Traced::new(Symbol::unknown(self.load(reference, self.content(is_constant))), value))
    }

    fn new_closure(&mut self, proto: Gc<Proto>) -> Recorded<Symbol> {
        let capture = |upvalue: &moonwake_syntax::Upvalue| match upvalue.capture {
            Capture::Register(reg) => self.expect(&mut self.register(reg)?, Tag::Cell),
            Capture::Upvalue(index) => Ok(self.upvalue_cell(index)?.0),
        };
        let cells = proto.function.upvalues.iter().map(capture).collect::<Recorded<Vec<_>>>()?;
        // Compiled code does not count the closures that it makes.
        proto.closures_made.set(proto.closures_made.get().max(2));
        let (closure, proto) = (self.allocate(Type::Closure(cells.len())), self.reference(proto));
        self.store(closure, Field::CellCount, Operand::int(cells.len() as i64));
        self.store(closure, Field::Proto, proto);
        for (index, cell) in (0..=u8::MAX).zip(cells) {
            self.store(closure, self.cell_field(index), cell);
        }
        Ok(self.boxed(Tag::Closure, closure))
    }
}
