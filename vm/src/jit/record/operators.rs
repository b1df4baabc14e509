//! Records arithmetic, comparisons, lengths and concatenation.

use moonwake_heap::{Class, Event, Str, Tag, Value, Want};
use moonwake_ir::{Kind, Opcode, Operand};
use moonwake_syntax::{
    ArithError, ArithOp, CompareOp, Count, Instr, Src, UnaryOp, arith, float_to_int,
};

use super::emit::{Recorder, Symbol, Traced};
use super::{Recorded, Sequel, Untraceable};
use crate::builtin::{Builtin, Math};
use crate::exec::{arith_event, compare_primitives};
use crate::jit::helpers::{self, SMALL_STRING};
use crate::native::Defined;

/// Every integer up to this size is a float too.
const EXACT: i64 = 1 << 53;

/// Whether it is a constant string that is short enough to be compared byte by byte.
fn is_literal(traced: &Traced) -> bool {
    const LONGEST: usize = 8;
    traced.is_constant() && traced.value.as_str().is_some_and(|string| string.len() <= LONGEST)
}

/// Numbers.
impl Recorder<'_, '_> {
    /// Either kind of number, as a float.
    pub(super) fn float(&mut self, number: &mut Traced) -> Recorded<Operand> {
        if number.tag() != Tag::Int {
            return self.expect(number, Tag::Float);
        }
        let int = self.payload(number);
        Ok(self.compute(Opcode::CastIntToFloat, &[int]))
    }

    /// Either kind of number, as the integer that it equals.
    pub(super) fn int(&mut self, number: &mut Traced) -> Recorded<(Operand, i64)> {
        if let Some(int) = number.value.as_int() {
            return Ok((self.payload(number), int));
        }
        let float = self.expect(number, Tag::Float)?;
        self.whole_float_to_int(float, number.value.as_float().unwrap_or_default())
    }

    /// The integer that a float equals. It is `value` now.
    pub(super) fn whole_float_to_int(
        &mut self,
        float: Operand,
        value: f64,
    ) -> Recorded<(Operand, i64)> {
        let exact = float_to_int(value).filter(|&int| int != i64::MAX).ok_or(Untraceable)?;
        let int = self.compute(Opcode::CastFloatToInt, &[float]);
        let back = self.compute(Opcode::CastIntToFloat, &[int]);
        self.assume(true, Opcode::FloatEq, &[back, float]);
        // 2^63 saturates to an integer that converts back to it.
        self.assume(true, Opcode::IntNe, &[int, Operand::int(i64::MAX)]);
        Ok((int, exact))
    }

    pub(super) fn arithmetic(
        &mut self,
        op: ArithOp,
        mut a: Traced,
        mut b: Traced,
        to: u32,
    ) -> Recorded<Sequel> {
        let (Some(x), Some(y)) = (a.value.as_number(), b.value.as_number()) else {
            return match self.binary_metamethod(&mut a, &mut b, arith_event(op))? {
                Some(handler) => self.call_metamethod(&[handler, a, b], to, Want::ONE, None),
                None => self.fail(&[a, b]),
            };
        };
        let tag = match arith(op, x, y) {
            Ok(result) => Value::from(result).tag(),
            Err(ArithError::NoIntegerRepresentation) => return Err(Untraceable),
            Err(ArithError::DivideByZero | ArithError::ModuloByZero) => {
                self.tag(&mut a);
                self.promote(&mut b);
                return self.fail(&[]);
            }
        };
        let result = if tag == Tag::Int {
            if matches!(op, ArithOp::Mod | ArithOp::FloorDiv) && self.is_steady_divisor(&b) {
                self.promote(&mut b);
            }
            let (a, b) = (self.int(&mut a)?, self.int(&mut b)?);
            self.expect_usual_dividend(op, a, b.0);
            self.int_arithmetic(op, a.0, b)
        } else {
            let now = |number: &Traced| number.value.number_as_float().unwrap_or_default();
            let (a, b) = ((self.float(&mut a)?, now(&a)), (self.float(&mut b)?, now(&b)));
            let rest = (op == ArithOp::Mod).then(|| self.modulo_by_whole(a, b)).flatten();
            rest.unwrap_or_else(|| self.float_arithmetic(op, a.0, b.0))
        };
        if op == ArithOp::Div && self.is_argument_of_floor(to) {
            self.note_quotient(result, a, b)?;
        }
        let result = self.boxed(tag, result);
        self.produce(to, result)
    }

    fn is_argument_of_floor(&self, slot: u32) -> bool {
        let callee = slot.checked_sub(1).and_then(|slot| self.slot(slot).ok()?.value.as_native());
        callee.is_some_and(|native| native.def().builtin == Some(Builtin::Math(Math::Floor)))
    }

    /// While an integer and a positive constant are floats too, rounding their quotient never takes
    /// it up to a whole number. This guards that now, since a later exit would need the float.
    fn note_quotient(&mut self, quotient: Operand, mut a: Traced, b: Traced) -> Recorded<()> {
        let divisor = b.value.as_int().filter(|int| b.is_constant() && (1..EXACT).contains(int));
        if let (Tag::Int, Some(divisor), 0) = (a.tag(), divisor, self.version()) {
            let (int, now) = self.int(&mut a)?;
            if self.assume((0..EXACT).contains(&now), Opcode::UintLt, &[int, Operand::int(EXACT)]) {
                self.shadow.quotient = Some((quotient, [int, Operand::int(divisor)]));
            }
        }
        Ok(())
    }

    /// `math.floor(float)` in integers, if `float` is the quotient that has been noted.
    pub(super) fn floor_of_quotient(&mut self, float: Operand) -> Option<Operand> {
        let (_, operands) = self.shadow.quotient.filter(|known| known.0 == float)?;
        Some(self.compute(Opcode::IntFloorDiv, &operands))
    }

    /// Whether this instruction divides by a local that still has the constant that it was declared
    /// with. A division takes several times as long as what the optimizer makes of one by a constant.
    fn is_steady_divisor(&self, divisor: &Traced) -> bool {
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        let Instr::Arith { rhs: Src::Reg(reg), .. } = proto.instr(pc) else { return false };
        let mut locals = proto.function.locals.iter();
        let Some(local) = locals.find(|local| local.reg == reg && local.scope.contains(&pc)) else {
            return false;
        };
        let is_set_to = |pc| match proto.instr(pc) {
            Instr::Move { dst, src: Src::Const(index) } if dst == reg => {
                Some(proto.constants[index as usize])
            }
            _ => None,
        };
        self.version() == 0
            && (0..local.scope.start).rev().take(4).find_map(is_set_to) == Some(divisor.value)
            && !proto.function.assigns(local)
    }

    /// Dividing by a constant takes a quarter less time if the dividend is not negative. The remainder
    /// of a sum that stays below twice the divisor, as in a checksum or a ring, takes two thirds less.
    /// Any other takes half the operations if dividend and divisor have only 64 bits together.
    fn expect_usual_dividend(&mut self, op: ArithOp, (int, now): (Operand, i64), by: Operand) {
        let divisor = by.as_int().filter(|&by| by > 0 && by.count_ones() > 1);
        let (ArithOp::Mod | ArithOp::FloorDiv, Some(divisor)) = (op, divisor) else { return };
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        let is_sum = match proto.function.code[..pc as usize] {
            [.., Instr::Arith { op: ArithOp::Mul, .. }, _] => false,
            [.., Instr::Arith { op: ArithOp::Add, .. }] => true,
            _ => false,
        };
        if let Some(twice) = divisor.checked_mul(2).filter(|_| op == ArithOp::Mod && is_sum) {
            let holds = (0..twice).contains(&now);
            self.expect_that(holds, Opcode::UintLt, &[int, Operand::int(twice)]);
        }
        let small = 1 << (63 - divisor.ilog2());
        if op == ArithOp::Mod && small / 2 > divisor {
            // Numbers that are anywhere near the limit are likely to pass it soon.
            let holds = (0..small / 4).contains(&now);
            self.expect_that(holds, Opcode::UintLt, &[int, Operand::int(small)]);
        }
        self.expect_that(now >= 0, Opcode::IntGe, &[int, Operand::int(0)]);
    }

    fn int_arithmetic(&mut self, op: ArithOp, a: Operand, (b, now): (Operand, i64)) -> Operand {
        if matches!(op, ArithOp::Mod | ArithOp::FloorDiv) {
            self.assume(true, Opcode::IntNe, &[b, Operand::int(0)]);
        }
        let is_shift = matches!(op, ArithOp::Shl | ArithOp::Shr);
        if is_shift && !self.assume((0..64).contains(&now), Opcode::UintLt, &[b, Operand::int(64)])
        {
            let b = if op == ArithOp::Shr { self.compute(Opcode::IntNeg, &[b]) } else { b };
            return self.call_helper(Kind::Int, &helpers::SHIFT_LEFT, &[a, b]);
        }
        let opcode = match op {
            ArithOp::Add => Opcode::IntAdd,
            ArithOp::Sub => Opcode::IntSub,
            ArithOp::Mul => Opcode::IntMul,
            ArithOp::Mod => Opcode::IntFloorMod,
            ArithOp::FloorDiv => Opcode::IntFloorDiv,
            ArithOp::And => Opcode::IntAnd,
            ArithOp::Or => Opcode::IntOr,
            ArithOp::Xor => Opcode::IntXor,
            ArithOp::Shl => Opcode::IntLshift,
            ArithOp::Shr => Opcode::UintRshift,
            ArithOp::Pow | ArithOp::Div => unreachable!("they give floats"),
        };
        self.compute(opcode, &[a, b])
    }

    /// `a % b` without a call, where `floor(a / b) * b` is exact: `b` is a whole number, and either
    /// a power of two or `a` is small enough. A quotient that was rounded up shows in the sign.
    fn modulo_by_whole(&mut self, a: (Operand, f64), b: (Operand, f64)) -> Option<Operand> {
        let check = |this: &mut Self, truth, opcode, x, y| {
            this.assume(truth, opcode, &[x, y]).then_some(())
        };
        let [zero, one, limit] = [0.0, 1.0, EXACT as f64].map(Operand::float);
        (self.version() < 2).then_some(())?;
        let whole = self.compute(Opcode::FloatFloor, &[b.0]);
        check(self, b.1.floor() == b.1, Opcode::FloatEq, whole, b.0)?;
        check(self, b.1 >= 1.0, Opcode::FloatGe, b.0, one)?;
        check(self, a.1 > 0.0, Opcode::FloatGt, a.0, zero)?;
        if b.0.as_const().is_none() || b.1.to_bits() << 12 != 0 {
            check(self, a.1 < EXACT as f64, Opcode::FloatLt, a.0, limit)?;
        }
        let quotient = self.float_arithmetic(ArithOp::FloorDiv, a.0, b.0);
        let multiple = self.compute(Opcode::FloatMul, &[quotient, b.0]);
        let rest = self.compute(Opcode::FloatSub, &[a.0, multiple]);
        check(self, a.1 - (a.1 / b.1).floor() * b.1 >= 0.0, Opcode::FloatGe, rest, zero)?;
        Some(rest)
    }

    fn float_arithmetic(&mut self, op: ArithOp, a: Operand, b: Operand) -> Operand {
        match op {
            ArithOp::Add => self.compute(Opcode::FloatAdd, &[a, b]),
            ArithOp::Sub => self.compute(Opcode::FloatSub, &[a, b]),
            ArithOp::Mul => self.compute(Opcode::FloatMul, &[a, b]),
            ArithOp::Div => self.compute(Opcode::FloatTrueDiv, &[a, b]),
            ArithOp::Mod => self.call_helper(Kind::Float, &helpers::FLOAT_MOD, &[a, b]),
            ArithOp::Pow if b == Operand::float(2.0) => self.compute(Opcode::FloatMul, &[a, a]),
            ArithOp::Pow => self.call_helper(Kind::Float, &helpers::FLOAT_POW, &[a, b]),
            _ => {
                let quotient = self.compute(Opcode::FloatTrueDiv, &[a, b]);
                self.compute(Opcode::FloatFloor, &[quotient])
            }
        }
    }

    pub(super) fn unary(&mut self, op: UnaryOp, mut a: Traced, to: u32) -> Recorded<Sequel> {
        let (tag, opcode, operand) = match (op, a.tag()) {
            (UnaryOp::Not, _) => {
                let truth = self.is_truthy(&a);
                let result = self.constant(!truth).symbol;
                return self.produce(to, result);
            }
            (UnaryOp::Neg, Tag::Int) => (Tag::Int, Opcode::IntNeg, self.payload(&mut a)),
            (UnaryOp::Neg, Tag::Float) => (Tag::Float, Opcode::FloatNeg, self.payload(&mut a)),
            (UnaryOp::BitNot, Tag::Int | Tag::Float) => {
                (Tag::Int, Opcode::IntInvert, self.int(&mut a)?.0)
            }
            (UnaryOp::Len, _) => return self.length(a, to),
            _ => {
                let event = if op == UnaryOp::Neg { Event::Neg } else { Event::BitNot };
                let Some(handler) = self.metamethod(&mut a, event)? else { return self.fail(&[a]) };
                return self.call_metamethod(&[handler, a, a], to, Want::ONE, None);
            }
        };
        let result = self.compute(opcode, &[operand]);
        let result = self.boxed(tag, result);
        self.produce(to, result)
    }

    /// The condition that two numbers compare so.
    pub(super) fn compare_numbers(
        &mut self,
        op: CompareOp,
        a: &mut Traced,
        b: &mut Traced,
    ) -> Recorded<Operand> {
        let (ints, floats) = match op {
            CompareOp::Eq => (Opcode::IntEq, Opcode::FloatEq),
            CompareOp::Lt => (Opcode::IntLt, Opcode::FloatLt),
            CompareOp::Le => (Opcode::IntLe, Opcode::FloatLe),
        };
        let (x, y) = (self.payload(a), self.payload(b));
        let (int, now) = match (a.value.as_int(), b.value.as_int()) {
            (Some(_), Some(_)) => return Ok(self.compute(ints, &[x, y])),
            (Some(now), None) => (x, now),
            (None, Some(now)) => (y, now),
            (None, None) => (Operand::int(0), 0),
        };
        let shifted = self.compute(Opcode::IntAdd, &[int, Operand::int(EXACT)]);
        if self.assume(
            (-EXACT..=EXACT).contains(&now),
            Opcode::UintLe,
            &[shifted, Operand::int(2 * EXACT)],
        ) {
            let (x, y) = (self.float(a)?, self.float(b)?);
            return Ok(self.compute(floats, &[x, y]));
        }
        let order = self.call_helper(
            Kind::Int,
            &helpers::COMPARE_NUMBERS,
            &[a.symbol.boxed, b.symbol.boxed],
        );
        Ok(self.compute(ints, &[order, Operand::int(0)]))
    }
}

/// Any values.
impl Recorder<'_, '_> {
    fn binary_metamethod(
        &mut self,
        a: &mut Traced,
        b: &mut Traced,
        event: Event,
    ) -> Recorded<Option<Traced>> {
        self.tag(a);
        self.tag(b);
        self.metamethod(a, event)?
            .map_or_else(|| self.metamethod(b, event), |found| Ok(Some(found)))
    }

    pub(super) fn string_length(&mut self, string: &mut Traced) -> Recorded<(Operand, i64)> {
        let len = string.value.as_str().ok_or(Untraceable)?.len() as i64;
        if string.is_constant() {
            return Ok((Operand::int(len), len));
        }
        let string = self.payload(string);
        if self.byte_of_character(string).is_some() {
            return Ok((Operand::int(1), 1));
        }
        Ok((self.array_length(string, Class::Str), len))
    }

    /// The length of a string or a table, without metamethods.
    pub(super) fn raw_length(&mut self, value: &mut Traced) -> Recorded<Symbol> {
        let length = if value.tag() == Tag::Table {
            self.table_length(value)?
        } else {
            self.string_length(value)?.0
        };
        Ok(self.boxed(Tag::Int, length))
    }

    fn length(&mut self, mut value: Traced, to: u32) -> Recorded<Sequel> {
        if value.tag() != Tag::Str
            && let Some(handler) = self.metamethod(&mut value, Event::Len)?
        {
            return self.call_metamethod(&[handler, value, value], to, Want::ONE, None);
        }
        if !matches!(value.tag(), Tag::Str | Tag::Table) {
            return self.fail(&[value]);
        }
        let frozen =
            value.value.as_table().filter(|table| table.is_frozen() && value.is_constant());
        let length = match frozen {
            Some(table) => self.constant_from((table.len() as i64).into(), &[value]),
            None => self.raw_length(&mut value)?,
        };
        self.produce(to, length)
    }

    /// The condition that two values are equal without metamethods.
    pub(super) fn raw_equality(&mut self, a: &mut Traced, b: &mut Traced) -> Recorded<Operand> {
        for (constant, other) in [(*a, *b), (*b, *a)] {
            if constant.is_constant() && constant.tag() <= Tag::True {
                return Ok(self.compare_tag(&other, Opcode::IntEq, constant.tag()));
            }
        }
        if a.value.as_number().is_some() && b.value.as_number().is_some() {
            return self.compare_numbers(CompareOp::Eq, a, b);
        }
        if self.tag(a) != self.tag(b) {
            return Ok(Operand::int(0));
        }
        let (x, y) = (self.payload(a), self.payload(b));
        if a.tag() == Tag::Str && !self.is_interned(if b.is_constant() { b } else { a })? {
            return Ok(self.call_helper(Kind::Int, &helpers::STRINGS_EQUAL, &[x, y]));
        }
        self.note_literal(a);
        self.note_literal(b);
        Ok(self
            .compute(if a.value.is_collectable() { Opcode::PtrEq } else { Opcode::IntEq }, &[x, y]))
    }

    /// Tells the optimizer the bytes of a constant string, if they are few. It can then compare
    /// another string with that one before making it.
    fn note_literal(&mut self, traced: &Traced) {
        if let Some(string) = traced.value.as_str().filter(|_| is_literal(traced)) {
            let literals = &mut self.trace.notes_and_descrs().1.literals;
            literals.entry(string.address() as u64).or_insert_with(|| string.bytes().into());
        }
    }

    pub(super) fn is_interned(&mut self, string: &mut Traced) -> Recorded<bool> {
        let ((len, now), longest) = (self.string_length(string)?, Str::LONGEST_SHORT as i64);
        Ok(self.assume(now <= longest, Opcode::IntLe, &[len, Operand::int(longest)]))
    }

    pub(super) fn compare(
        &mut self,
        op: CompareOp,
        mut a: Traced,
        mut b: Traced,
    ) -> Recorded<Sequel> {
        let truth = compare_primitives(op, a.value, b.value);
        if op == CompareOp::Eq {
            let same = match self.equality_of_unmade([&mut a, &mut b])? {
                Some(same) => same,
                None => self.raw_equality(&mut a, &mut b)?,
            };
            let is_same = truth == Some(true);
            if a.tag() == b.tag()
                && matches!(a.tag(), Tag::Table | Tag::Userdata)
                && let Some(handler) = self.binary_metamethod(&mut a, &mut b, Event::Eq)?
            {
                if self.assume(is_same, Opcode::IntIsTrue, &[same]) {
                    return Ok(self.jump_on(Operand::int(1), true, true));
                }
                return self.call_metamethod(&[handler, a, b], 0, Want::BRANCH, None);
            }
            return Ok(self.jump_on(same, is_same, true));
        }
        let Some(truth) = truth else { return self.compare_by_metamethod(op, a, b) };
        let condition = if a.tag() == Tag::Str {
            let ranks = self.ranks_of_strings(&mut a, &mut b)?;
            self.compute(if op == CompareOp::Lt { Opcode::IntLt } else { Opcode::IntLe }, &ranks)
        } else {
            self.compare_numbers(op, &mut a, &mut b)?
        };
        Ok(self.jump_on(condition, truth, true))
    }

    /// Two integers that compare as the strings do. Lexers test characters against constants.
    fn ranks_of_strings(&mut self, a: &mut Traced, b: &mut Traced) -> Recorded<[Operand; 2]> {
        let strings = [self.payload(a), self.payload(b)];
        let byte_of = |traced: &Traced| match traced.value.as_str()?.bytes() {
            &[byte] if traced.is_constant() => Some(Operand::int(byte.into())),
            _ => None,
        };
        let constant = byte_of(a).map(|byte| (byte, 1)).or(byte_of(b).map(|byte| (byte, 0)));
        if let Some((byte, other)) = constant {
            let (len, now) = self.string_length([a, b][other])?;
            if self.assume(now == 1, Opcode::IntEq, &[len, Operand::int(1)]) {
                let mut bytes = [byte; 2];
                bytes[other] = self.byte_of_string(strings[other], Operand::int(0));
                return Ok(bytes);
            }
        }
        Ok([self.call_helper(Kind::Int, &helpers::COMPARE_STRINGS, &strings), Operand::int(0)])
    }

    /// The condition that two strings are equal, if one is a temporary that may then stay in pieces, as
    /// in `s:sub(1, #prefix) == prefix`. One in a variable may be compared many times, and is best made.
    fn equality_of_unmade(&mut self, strings: [&mut Traced; 2]) -> Recorded<Option<Operand>> {
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        let Instr::Compare { lhs, rhs, .. } = proto.instr(pc) else { return Ok(None) };
        if strings.iter().any(|string| string.tag() != Tag::Str || is_literal(string)) {
            return Ok(None);
        }
        let is_temporary = |src| {
            let mut locals = proto.function.locals.iter().filter(|local| local.scope.contains(&pc));
            matches!(src, Src::Reg(reg) if locals.all(|local| local.reg != reg))
        };
        let [made, other] = match strings {
            [a, b] if is_temporary(lhs) && !a.is_constant() => [a, b],
            [a, b] if is_temporary(rhs) && !b.is_constant() => [b, a],
            _ => return Ok(None),
        };
        if !self.is_interned(other)? {
            return Ok(None);
        }
        let strings = [self.payload(other), self.payload(made)];
        let comparand = self.call_helper(Kind::Ref, &helpers::COMPARAND, &strings);
        Ok(Some(self.compute(Opcode::PtrEq, &[comparand, strings[0]])))
    }

    fn compare_by_metamethod(
        &mut self,
        op: CompareOp,
        mut a: Traced,
        mut b: Traced,
    ) -> Recorded<Sequel> {
        let event = if op == CompareOp::Lt { Event::Lt } else { Event::Le };
        if let Some(handler) = self.binary_metamethod(&mut a, &mut b, event)? {
            return self.call_metamethod(&[handler, a, b], 0, Want::BRANCH, None);
        }
        let reversed =
            self.binary_metamethod(&mut b, &mut a, Event::Lt)?.filter(|_| op == CompareOp::Le);
        let Some(reversed) = reversed else { return self.fail(&[a, b]) };
        self.call_metamethod(&[reversed, b, a], 0, Want::BRANCH_NOT, None)
    }

    /// The concatenation of strings and numbers. A small one of strings alone can stay virtual.
    pub(super) fn join(&mut self, parts: &mut [Traced]) -> Recorded<Symbol> {
        parts.iter_mut().for_each(|part| _ = self.tag(part));
        if parts.iter().all(|part| part.tag() == Tag::Str) {
            let (mut total, mut now) = (Operand::int(0), 0);
            for part in &mut *parts {
                let (len, part_now) = self.string_length(part)?;
                (total, now) = (self.compute(Opcode::IntAdd, &[total, len]), now + part_now);
            }
            if self.assume(now <= SMALL_STRING, Opcode::IntLe, &[total, Operand::int(SMALL_STRING)])
            {
                let strings: Vec<_> = parts.iter_mut().map(|part| self.payload(part)).collect();
                let joined = self.call_helper(Kind::Ref, &helpers::CONCAT, &strings);
                return Ok(self.boxed(Tag::Str, joined));
            }
        }
        let parts: Vec<_> = parts.iter().map(|part| part.symbol.boxed).collect();
        let joined = Symbol::unknown(self.call_helper(Kind::Dyn, &helpers::JOIN, &parts));
        let mut joined = Traced::new(joined, self.vm.memory_message.into());
        self.tag(&mut joined);
        Ok(joined.symbol)
    }

    /// The concatenation of strings and numbers, if the first is a long string that may be changed.
    fn append(&mut self, parts: &mut [Traced]) -> Recorded<Option<Symbol>> {
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        if parts[0].tag() != Tag::Str || !proto.function.is_private_append(pc) {
            return Ok(None);
        }
        parts.iter_mut().for_each(|part| _ = self.tag(part));
        let ((len, now), least) =
            (self.string_length(&mut parts[0])?, Str::SHORTEST_GROWING as i64);
        if !self.assume(now >= least, Opcode::IntGe, &[len, Operand::int(least)]) {
            return Ok(None);
        }
        let mut args: Vec<_> = parts.iter().map(|part| part.symbol.boxed).collect();
        args[0] = self.payload(&mut parts[0]);
        let joined = Symbol::unknown(self.call_helper(Kind::Dyn, &helpers::APPEND, &args));
        let mut joined = Traced::new(joined, parts[0].value);
        let is_done = self.compare_tag(&joined, Opcode::IntEq, Tag::Str);
        self.guard_done(is_done);
        joined.symbol.tag = Some(Tag::Str);
        self.payload(&mut joined);
        Ok(Some(joined.symbol))
    }

    pub(super) fn concat(&mut self, first: u32, count: u8) -> Recorded<Sequel> {
        let mut parts = self.values(first, Count::Fixed(count))?;
        let is_textual = |part: &Traced| matches!(part.tag(), Tag::Str | Tag::Int | Tag::Float);
        if parts.iter().all(is_textual) {
            let joined = self.append(&mut parts)?.map_or_else(|| self.join(&mut parts), Ok)?;
            return self.produce(first, joined);
        }
        // As in the interpreter, operands that a metamethod has used up are marked absent.
        parts.iter_mut().for_each(|part| _ = self.tag(part));
        let left = parts.iter().take_while(|part| part.tag() != Tag::Absent).count();
        let run = parts[..left].iter().rev().take_while(|part| is_textual(part)).count();
        if run == left {
            let joined = self.join(&mut parts[..left])?;
            return self.produce(first, joined);
        }
        let [.., mut a, mut b] = parts[..left] else { return Err(Untraceable) };
        let handler = self.binary_metamethod(&mut a, &mut b, Event::Concat)?.filter(|_| run < 2);
        if handler.is_none() && run < 2 {
            return self.fail(&[a, b]);
        }
        let (to, want) = (first + left as u32 - 2, if left == 2 { Want::ONE } else { Want::RETRY });
        let used_up = Some((to + 1, self.constant(Value::ABSENT).symbol));
        self.call_metamethod(&[handler.ok_or(Untraceable)?, a, b], to, want, used_up)
    }
}
