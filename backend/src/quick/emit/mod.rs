//! Writes the code of each instruction, for the places that its values have.
//!
//! Invariant: a narrow integer is zero-extended wherever it is. An instruction reads all its
//! arguments before it writes a result. Addresses are formed in `rax` and `rdx`, and the other
//! operand of an access in `rcx`.

mod control;
mod order;

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::types::{F64, I8, I32, I64};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Type, Value};

use super::allocate::{Allocation, Place};
use super::assembler::{Assembler, Condition, Label, Operand, RAX, RCX, RDX, Register, Width};
use super::survey::{Form, Survey};

/// The float registers that hold no value.
const SPARE: [Register; 2] = [14, 15];
const DOUBLE: Width = Width::Float(0xF2);
const PACKED: Width = Width::Float(0x66);

/// The numbers of the arithmetic instructions that share their encodings.
const ADD: u8 = 0;
const OR: u8 = 1;
const AND: u8 = 4;
const SUB: u8 = 5;
const XOR: u8 = 6;
const CMP: u8 = 7;

/// What the processor has beyond SSE 4.1.
#[derive(Clone, Copy)]
pub struct Extensions {
    pub has_avx: bool,
    pub has_bmi2: bool,
}

struct Emitter<'a> {
    function: &'a Function,
    survey: &'a Survey,
    allocation: &'a Allocation,
    out: Assembler,
    extensions: Extensions,
    start: Label,
    /// What the prologue takes from the stack pointer, once it has pushed the saved registers.
    frame_size: i32,
    /// By block: where it leads, if it has no code. It is empty for warm code.
    shortcuts: Vec<Option<Block>>,
    next_block: Option<Block>,
}

/// `frequencies` are those of the survey's blocks.
pub fn emit(
    function: &Function,
    survey: &Survey,
    allocation: &Allocation,
    frequencies: Option<&[f32]>,
    extensions: Extensions,
) -> Option<Vec<u8>> {
    let pushed = 8 * (allocation.saved.len() as i32 + 1);
    let frame_size = (allocation.frame_size + pushed + 15) / 16 * 16 - pushed;
    let mut out = Assembler::new(function.dfg.num_blocks(), 4 * function.dfg.num_insts());
    let (start, shortcuts) = (out.new_label(), Vec::new());
    let mut emitter = Emitter {
        function,
        survey,
        allocation,
        out,
        extensions,
        start,
        frame_size,
        shortcuts,
        next_block: None,
    };
    emitter.enter()?;
    let mut blocks = emitter.lay_out(frequencies).into_iter().peekable();
    while let Some((block, alignment)) = blocks.next() {
        if alignment > 1 {
            emitter.out.align(alignment);
        }
        emitter.out.bind(Label(block.as_u32()));
        emitter.next_block = blocks.peek().map(|next| next.0);
        emitter.store_early(function.dfg.block_params(block));
        let insts = function.layout.block_insts(block);
        insts.filter(|&i| survey.is_emitted(function, i)).try_for_each(|i| emitter.inst(i))?;
    }
    Some(emitter.out.finish())
}

fn width_of(ty: Type) -> Width {
    match ty {
        I8 => Width::Byte,
        I32 => Width::Half,
        _ => Width::Word,
    }
}

/// Operands.
impl<'a> Emitter<'a> {
    fn place(&self, value: Value) -> Place {
        self.allocation.place(self.survey, value)
    }

    fn type_of(&self, value: Value) -> Type {
        self.function.dfg.value_type(value)
    }

    /// The instruction of a value that its use computes.
    fn folded(&self, value: Value) -> Option<&'a InstructionData> {
        (self.survey.life(value).form == Form::Folded).then_some(())?;
        Some(&self.function.dfg.insts[self.function.dfg.value_def(value).inst()?])
    }

    /// A constant that fits an instruction of its own width.
    fn immediate(&self, value: Value) -> Option<i32> {
        let Place::Constant(bits) = self.place(value) else { return None };
        if self.type_of(value).bits() < 64 {
            Some(bits as i32)
        } else {
            (bits as i64).try_into().ok()
        }
    }

    fn register(&mut self, value: Value, spare: Register) -> Register {
        match self.place(value) {
            Place::Integer(register) => register,
            other => {
                self.out.copy(Place::Integer(spare), other);
                spare
            }
        }
    }

    fn operand(&mut self, value: Value, spare: Register) -> Operand {
        match self.place(value) {
            Place::Slot(offset) => Operand::stack(offset),
            _ => Operand::Register(self.register(value, spare)),
        }
    }

    fn float(&mut self, value: Value, spare: Register) -> Register {
        match self.place(value) {
            Place::Float(register) => register,
            other => {
                self.out.copy(Place::Float(spare), other);
                spare
            }
        }
    }

    fn address(&mut self, address: Value, offset: i32) -> Operand {
        if let Place::Address(start) = self.place(address) {
            return Operand::stack(start + offset);
        }
        match self.folded(address) {
            Some(&InstructionData::Binary { args, .. }) => self.sum(args, offset),
            _ => Operand::Memory { base: self.register(address, RAX), index: None, offset },
        }
    }

    /// A sum as an address. The second term may be a folded shift.
    fn sum(&mut self, [base, index]: [Value; 2], offset: i32) -> Operand {
        if let Some(offset) = self.immediate(index).and_then(|step| step.checked_add(offset)) {
            return Operand::Memory { base: self.register(base, RAX), index: None, offset };
        }
        let (index, shift) = match self.folded(index) {
            Some(&InstructionData::Binary { args: [index, by], .. }) => (index, self.immediate(by)),
            _ => (index, None),
        };
        let mut index = (self.register(index, RDX), shift.unwrap_or(0) as u8);
        if let (single, 4) = index {
            let double = Operand::Memory { base: single, index: Some((single, 0)), offset: 0 };
            self.out.op(Width::Word, &[0x8D], RDX, double);
            index = (RDX, 3);
        }
        Operand::Memory { base: self.register(base, RAX), index: Some(index), offset }
    }

    /// Has `compute` fill a register, and makes that `result`. The register is none that one of the
    /// `later` arguments is in.
    fn produce(
        &mut self,
        result: Value,
        later: &[Value],
        compute: impl FnOnce(&mut Self, Register),
    ) {
        let place = self.place(result);
        let is_clear = later.iter().all(|&arg| self.place(arg) != place);
        let own = match place {
            Place::Integer(register) | Place::Float(register) if is_clear => Some(register),
            _ => None,
        };
        let is_float = self.type_of(result) == F64;
        let register = own.unwrap_or(if is_float { SPARE[0] } else { RAX });
        compute(self, register);
        self.out
            .copy(place, if is_float { Place::Float(register) } else { Place::Integer(register) });
    }

    /// Loads a value of type `ty`, and clears the rest of the register.
    fn extend(&mut self, ty: Type, to: Register, from: Operand) {
        match ty {
            F64 => self.out.op(DOUBLE, &[0x0F, 0x10], to, from),
            I8 => self.out.op(Width::Byte, &[0x0F, 0xB6], to, from),
            _ => self.out.op(width_of(ty), &[0x8B], to, from),
        }
    }
}

/// Comparisons.
impl Emitter<'_> {
    /// Sets the flags, and gives the condition under which `value` is not zero.
    fn test(&mut self, value: Value) -> Option<Condition> {
        if let Some(comparison) = self.folded(value) {
            return self.compare(comparison);
        }
        let operand = self.operand(value, RAX);
        self.out.op_immediate(Width::Word, CMP, operand, 0);
        Some(Condition::EQUAL.inverse())
    }

    fn compare(&mut self, comparison: &InstructionData) -> Option<Condition> {
        match *comparison {
            InstructionData::IntCompare { cond, args, .. } => Some(self.compare_ints(cond, args)),
            InstructionData::FloatCompare { cond, args, .. } => self.compare_floats(cond, args),
            _ => None,
        }
    }

    fn compare_ints(&mut self, condition: IntCC, [a, b]: [Value; 2]) -> Condition {
        if self.immediate(a).is_some() && self.immediate(b).is_none() || self.folded(b).is_some() {
            return self.compare_ints(condition.swap_args(), [b, a]);
        }
        let mut width = width_of(self.type_of(a));
        let (left, mask) = match self.folded(a) {
            Some(&InstructionData::Load { opcode, arg, offset, .. }) => {
                width = if opcode == Opcode::Uload16 { Width::Short } else { width };
                (self.address(arg, offset.into()), None)
            }
            Some(&InstructionData::Binary { args: [a, mask], .. }) => {
                (self.operand(a, RAX), Some(mask))
            }
            _ => (self.operand(a, RAX), None),
        };
        // `test` leaves the flags as a comparison of its result with zero would.
        if let Some(bits) = mask.and_then(|mask| self.immediate(mask)) {
            self.out.op(Width::Word, &[0xF7], 0, left);
            self.out.bytes(&bits.to_le_bytes());
        } else if let Some(mask) = mask {
            let mask = self.register(mask, RCX);
            self.out.op(Width::Word, &[0x85], mask, left);
        } else if let (Operand::Register(own), Some(0)) = (left, self.immediate(b)) {
            self.out.op(width, &[if width == Width::Byte { 0x84 } else { 0x85 }], own, left);
        } else if let Some(immediate) = self.immediate(b) {
            self.out.op_immediate(width, CMP, left, immediate);
        } else if let (Operand::Register(left), Place::Slot(at), Width::Word) =
            (left, self.place(b), width)
        {
            self.out.op(width, &[0x3B], left, Operand::stack(at));
        } else {
            let right = self.register(b, RCX);
            self.out.op(width, &[if width == Width::Byte { 0x38 } else { 0x39 }], right, left);
        }
        match condition {
            IntCC::Equal => Condition::EQUAL,
            IntCC::NotEqual => Condition::EQUAL.inverse(),
            IntCC::SignedLessThan => Condition::LESS,
            IntCC::SignedGreaterThanOrEqual => Condition::LESS.inverse(),
            IntCC::SignedGreaterThan => Condition::GREATER,
            IntCC::SignedLessThanOrEqual => Condition::GREATER.inverse(),
            IntCC::UnsignedLessThan => Condition::BELOW,
            IntCC::UnsignedGreaterThanOrEqual => Condition::BELOW.inverse(),
            IntCC::UnsignedGreaterThan => Condition::ABOVE,
            IntCC::UnsignedLessThanOrEqual => Condition::ABOVE.inverse(),
        }
    }

    /// A NaN sets the flags as "below" and "equal" both do, so every order is tested as "above".
    fn compare_floats(&mut self, condition: FloatCC, [a, b]: [Value; 2]) -> Option<Condition> {
        let (a, b) = (self.float(a, SPARE[0]), self.float(b, SPARE[1]));
        let (above, not_below) = (Condition::ABOVE, Condition::BELOW.inverse());
        let (left, right, holds) = match condition {
            FloatCC::GreaterThan => (a, b, above),
            FloatCC::GreaterThanOrEqual => (a, b, not_below),
            FloatCC::LessThan => (b, a, above),
            FloatCC::LessThanOrEqual => (b, a, not_below),
            FloatCC::UnorderedOrLessThanOrEqual => (a, b, above.inverse()),
            FloatCC::UnorderedOrLessThan => (a, b, not_below.inverse()),
            FloatCC::UnorderedOrGreaterThanOrEqual => (b, a, above.inverse()),
            FloatCC::UnorderedOrGreaterThan => (b, a, not_below.inverse()),
            FloatCC::Equal => (a, b, Condition::EQUAL.inverse()),
            FloatCC::NotEqual => (a, b, Condition::EQUAL),
            _ => return None,
        };
        self.out.op(PACKED, &[0x0F, 0x2E], left, Operand::Register(right));
        if matches!(condition, FloatCC::Equal | FloatCC::NotEqual) {
            self.set(Condition::EQUAL, RAX);
            self.set(Condition::PARITY.inverse(), RCX);
            self.out.op(Width::Byte, &[0x84], RAX, Operand::Register(RCX));
        }
        Some(holds)
    }

    fn set(&mut self, Condition(code): Condition, register: Register) {
        self.out.op(Width::Byte, &[0x0F, 0x90 | code], 0, Operand::Register(register));
    }

    fn produce_truth(&mut self, result: Value, condition: Condition) {
        self.set(condition, RAX);
        self.produce(result, &[], |this, to| this.extend(I8, to, Operand::Register(RAX)));
    }

    fn choose(&mut self, Condition(code): Condition, to: Register, from: Operand) {
        self.out.op(Width::Word, &[0x0F, 0x40 | code], to, from);
    }
}

/// Instructions.
impl Emitter<'_> {
    fn inst(&mut self, inst: Inst) -> Option<()> {
        let dfg = &self.function.dfg;
        let (args, results) = (dfg.inst_args(inst), dfg.inst_results(inst));
        match dfg.insts[inst] {
            InstructionData::Jump { destination, .. } => self.jump(self.edge(destination), true),
            InstructionData::Brif { arg, blocks, .. } => self.branch(arg, blocks)?,
            InstructionData::MultiAry { opcode: Opcode::Return, .. } => self.leave(args)?,
            InstructionData::CallIndirect { opcode: Opcode::CallIndirect, .. }
            | InstructionData::Call { opcode: Opcode::Call, .. } => self.call(inst)?,
            InstructionData::Load { opcode, arg, offset, .. } => {
                self.load(opcode, results[0], arg, offset.into())?;
            }
            InstructionData::Store { opcode, args: [value, to], offset, .. } => {
                let width = match opcode {
                    Opcode::Store => width_of(self.type_of(value)),
                    Opcode::Istore8 => Width::Byte,
                    Opcode::Istore32 => Width::Half,
                    _ => return None,
                };
                self.store(width, value, to, offset.into());
            }
            ref test @ (InstructionData::IntCompare { .. }
            | InstructionData::FloatCompare { .. }) => {
                let condition = self.compare(test)?;
                self.produce_truth(results[0], condition);
            }
            InstructionData::Ternary { opcode: Opcode::Select, args: [test, yes, no] } => {
                let condition = self.test(test)?;
                self.out.copy(Place::Integer(RAX), self.place(no));
                let yes = self.operand(yes, RCX);
                self.choose(condition, RAX, yes);
                self.out.copy(self.place(results[0]), Place::Integer(RAX));
            }
            InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. } => {
                self.out.copy(self.place(results[0]), self.place(arg));
            }
            InstructionData::Unary { opcode, arg } if self.type_of(arg) == F64 => {
                self.float_unary(opcode, results[0], arg)?;
            }
            InstructionData::Unary { opcode, arg } => self.unary(opcode, results[0], arg)?,
            InstructionData::Binary { opcode, args } if self.type_of(args[0]) == F64 => {
                self.float_binary(opcode, results[0], args)?;
            }
            InstructionData::Binary { opcode, args } => self.binary(opcode, results, args)?,
            _ => return None,
        }
        self.store_early(results);
        Some(())
    }

    fn load(&mut self, opcode: Opcode, result: Value, address: Value, offset: i32) -> Option<()> {
        let ty = match opcode {
            Opcode::Load => Some(self.type_of(result)),
            Opcode::Uload8 => Some(I8),
            Opcode::Uload32 => Some(I32),
            Opcode::Uload16 => None,
            _ => return None,
        };
        let from = self.address(address, offset);
        self.produce(result, &[], |this, to| match ty {
            Some(ty) => this.extend(ty, to, from),
            None => this.out.op(Width::Half, &[0x0F, 0xB7], to, from),
        });
        Some(())
    }

    fn store(&mut self, width: Width, value: Value, address: Value, offset: i32) {
        let to = self.address(address, offset);
        let is_wider = u8::from(width != Width::Byte);
        if let Some(immediate) = self.immediate(value) {
            self.out.op(width, &[0xC6 | is_wider], 0, to);
            self.out.bytes(&immediate.to_le_bytes()[..if width == Width::Byte { 1 } else { 4 }]);
        } else if let Place::Float(register) = self.place(value) {
            self.out.op(DOUBLE, &[0x0F, 0x11], register, to);
        } else {
            let register = self.register(value, RCX);
            self.out.op(width, &[0x88 | is_wider], register, to);
        }
    }

    fn unary(&mut self, opcode: Opcode, result: Value, arg: Value) -> Option<()> {
        let (ty, is_word) = (self.type_of(result), self.type_of(arg) == I64);
        let from = self.operand(arg, RCX);
        match opcode {
            Opcode::Ireduce => self.produce(result, &[], |this, to| this.extend(ty, to, from)),
            Opcode::Ineg | Opcode::Bnot if is_word => self.produce(result, &[], |this, to| {
                this.extend(I64, to, from);
                let number = if opcode == Opcode::Ineg { 3 } else { 2 };
                this.out.op(Width::Word, &[0xF7], number, Operand::Register(to));
            }),
            Opcode::FcvtFromSint if is_word => self.produce(result, &[], |this, to| {
                // The conversion keeps the register's upper half, and would wait for it.
                this.out.op(Width::Half, &[0x0F, 0x57], to, Operand::Register(to));
                this.out.op(Width::FloatAndWord(0xF2), &[0x0F, 0x2A], to, from);
            }),
            _ => return None,
        }
        Some(())
    }

    fn binary(&mut self, opcode: Opcode, results: &[Value], [a, b]: [Value; 2]) -> Option<()> {
        let (result, ty) = (results[0], self.type_of(a));
        let stays_narrow = matches!(
            opcode,
            Opcode::Band | Opcode::Bor | Opcode::Bxor | Opcode::Udiv | Opcode::Urem
        );
        (ty == I64 || stays_narrow).then_some(())?;
        let commutes = matches!(
            opcode,
            Opcode::Iadd | Opcode::Band | Opcode::Bor | Opcode::Bxor | Opcode::Imul
        );
        let is_second_in_place = self.folded(b).is_none() && self.place(b) == self.place(result);
        let [a, b] = if commutes && is_second_in_place { [b, a] } else { [a, b] };
        match opcode {
            Opcode::Iadd if self.folded(b).is_some() || self.is_worth_lea(result, [a, b]) => {
                let sum = self.sum([a, b], 0);
                self.produce(result, &[], |this, to| this.out.op(Width::Word, &[0x8D], to, sum));
            }
            Opcode::Imul if let Some(factor) = self.immediate(b) => {
                let from = self.operand(a, RCX);
                self.produce(result, &[], |this, to| {
                    this.out.op(Width::Word, &[0x69], to, from);
                    this.out.bytes(&factor.to_le_bytes());
                });
            }
            Opcode::Iadd | Opcode::SaddOverflow => self.combine(ADD, result, [a, b]),
            Opcode::Isub | Opcode::SsubOverflow => self.combine(SUB, result, [a, b]),
            Opcode::Band => self.combine(AND, result, [a, b]),
            Opcode::Bor => self.combine(OR, result, [a, b]),
            Opcode::Bxor => self.combine(XOR, result, [a, b]),
            Opcode::Ishl => self.shift(4, result, [a, b]),
            Opcode::Ushr => self.shift(5, result, [a, b]),
            Opcode::Sshr => self.shift(7, result, [a, b]),
            Opcode::Imul | Opcode::SmulOverflow => self.with_first(result, [a, b], |this, to| {
                let factor = this.operand(b, RCX);
                this.out.op(Width::Word, &[0x0F, 0xAF], to, factor);
            }),
            Opcode::Smin | Opcode::Smax | Opcode::Umin | Opcode::Umax => {
                self.with_first(result, [a, b], |this, to| {
                    let other = this.operand(b, RCX);
                    this.out.op(Width::Word, &[0x3B], to, other);
                    let is_wrong = match opcode {
                        Opcode::Smin => Condition::GREATER,
                        Opcode::Smax => Condition::LESS,
                        Opcode::Umin => Condition::ABOVE,
                        _ => Condition::BELOW,
                    };
                    this.choose(is_wrong, to, other);
                });
            }
            Opcode::Umulhi if self.extensions.has_bmi2 => {
                self.out.copy(Place::Integer(RDX), self.place(b));
                let other = self.register(a, RCX);
                self.produce(result, &[], |this, to| this.out.multiply_high(to, other));
            }
            Opcode::Umulhi | Opcode::Udiv | Opcode::Urem | Opcode::Sdiv => {
                self.out.copy(Place::Integer(RAX), self.place(a));
                let other = self.operand(b, RCX);
                // A division takes `rdx` for the upper half, which is the sign or zero.
                let (upper_half, number, part): (&[u8], _, _) = match opcode {
                    Opcode::Umulhi => (&[], 4, RDX),
                    Opcode::Sdiv => (&[0x48, 0x99], 7, RAX),
                    Opcode::Udiv => (&[0x31, 0xD2], 6, RAX),
                    _ => (&[0x31, 0xD2], 6, RDX),
                };
                self.out.bytes(upper_half);
                let width = if ty == I64 { Width::Word } else { Width::Half };
                self.out.op(width, &[0xF7], number, other);
                self.out.copy(self.place(result), Place::Integer(part));
            }
            _ => return None,
        }
        if let Some(&overflow) = results.get(1) {
            self.produce_truth(overflow, Condition::OVERFLOW);
        }
        Some(())
    }

    /// Whether `add` would need a move first, and `lea` needs no load.
    fn is_worth_lea(&self, result: Value, [a, b]: [Value; 2]) -> bool {
        matches!(self.place(a), first @ Place::Integer(_) if first != self.place(result))
            && !matches!(self.place(b), Place::Slot(_))
    }

    /// Has `apply` turn a register that holds the first argument into `result`.
    fn with_first(
        &mut self,
        result: Value,
        [a, b]: [Value; 2],
        apply: impl FnOnce(&mut Self, Register),
    ) {
        let later = if self.place(a) == self.place(b) { &[][..] } else { &[b] };
        self.produce(result, later, |this, to| {
            let is_float = this.type_of(result) == F64;
            let place = if is_float { Place::Float(to) } else { Place::Integer(to) };
            this.out.copy(place, this.place(a));
            apply(this, to);
        });
    }

    fn combine(&mut self, number: u8, result: Value, [a, b]: [Value; 2]) {
        let immediate = self.immediate(b).filter(|_| self.type_of(b) == I64);
        if let Place::Slot(at) = self.place(a)
            && self.place(result) == self.place(a)
        {
            let Some(value) = immediate else {
                let other = self.register(b, RCX);
                return self.out.op(Width::Word, &[number << 3 | 1], other, Operand::stack(at));
            };
            return self.out.op_immediate(Width::Word, number, Operand::stack(at), value);
        }
        self.with_first(result, [a, b], |this, to| match immediate {
            Some(value) => this.out.op_immediate(Width::Word, number, Operand::Register(to), value),
            None => {
                let other = this.operand(b, RCX);
                this.out.op(Width::Word, &[number << 3 | 3], to, other);
            }
        });
    }

    fn shift(&mut self, number: u8, result: Value, [a, by]: [Value; 2]) {
        self.with_first(result, [a, by], |this, to| match this.place(by) {
            Place::Constant(bits) => {
                this.out.op(Width::Word, &[0xC1], number, Operand::Register(to));
                this.out.bytes(&[bits as u8 & 63]);
            }
            place => {
                this.out.copy(Place::Integer(RCX), place);
                this.out.op(Width::Word, &[0xD3], number, Operand::Register(to));
            }
        });
    }

    fn float_binary(&mut self, opcode: Opcode, result: Value, [a, b]: [Value; 2]) -> Option<()> {
        let code = match opcode {
            Opcode::Fadd => 0x58,
            Opcode::Fmul => 0x59,
            Opcode::Fsub => 0x5C,
            Opcode::Fdiv => 0x5E,
            _ => return None,
        };
        if self.extensions.has_avx {
            let (first, second) = (self.float(a, SPARE[0]), self.float(b, SPARE[1]));
            self.produce(result, &[], |this, to| this.out.float_op(code, to, first, second));
            return Some(());
        }
        self.with_first(result, [a, b], |this, to| {
            let other = this.float(b, SPARE[1]);
            this.out.op(DOUBLE, &[0x0F, code], to, Operand::Register(other));
        });
        Some(())
    }

    fn float_unary(&mut self, opcode: Opcode, result: Value, arg: Value) -> Option<()> {
        const SIGN: u64 = 1 << 63;
        let (width, code, mask, mode): (_, &[u8], _, &[u8]) = match opcode {
            Opcode::Fneg => (PACKED, &[0x0F, 0x57], Some(SIGN), &[]),
            Opcode::Fabs => (PACKED, &[0x0F, 0x54], Some(!SIGN), &[]),
            Opcode::Sqrt => (DOUBLE, &[0x0F, 0x51], None, &[]),
            Opcode::Floor => (PACKED, &[0x0F, 0x3A, 0x0B], None, &[1]),
            Opcode::Ceil => (PACKED, &[0x0F, 0x3A, 0x0B], None, &[2]),
            Opcode::FcvtToSintSat if self.type_of(result) == I64 => {
                self.truncate(result, arg);
                return Some(());
            }
            _ => return None,
        };
        self.with_first(result, [arg; 2], |this, to| {
            mask.inspect(|&mask| this.out.copy(Place::Float(SPARE[1]), Place::Constant(mask)));
            this.out.op(width, code, to, Operand::Register(mask.map_or(to, |_| SPARE[1])));
            this.out.bytes(mode);
        });
        Some(())
    }

    /// The processor gives the least integer for a NaN, and for a float of any sign that is too large.
    fn truncate(&mut self, result: Value, arg: Value) {
        let (from, done) = (self.float(arg, SPARE[0]), self.out.new_label());
        self.out.op(Width::FloatAndWord(0xF2), &[0x0F, 0x2C], RAX, Operand::Register(from));
        self.out.op_immediate(Width::Word, CMP, Operand::Register(RAX), 1);
        self.out.jump(Some(Condition::OVERFLOW.inverse()), done);
        self.out.op(Width::Half, &[0x0F, 0x57], SPARE[1], Operand::Register(SPARE[1]));
        self.out.op(PACKED, &[0x0F, 0x2E], from, Operand::Register(SPARE[1]));
        for (condition, instead) in [(Condition::ABOVE, i64::MAX as u64), (Condition::PARITY, 0)] {
            self.out.load_constant(RCX, instead);
            self.choose(condition, RAX, Operand::Register(RCX));
        }
        self.out.bind(done);
        self.out.copy(self.place(result), Place::Integer(RAX));
    }
}
