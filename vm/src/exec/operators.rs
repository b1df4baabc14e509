//! Indexing and the operators, with their metamethods and their errors.

use moonwake_heap::{
    Event, Gc, Heap, Naming, Proto, Str, Table, Tag, Unstored, Value, Want, copy_bytes,
};
use moonwake_syntax::{
    ArithError, ArithOp, CompareOp, Instr, Number, Pc, Reg, Src, UnaryOp, arith, number_le,
    number_lt,
};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::text::{Digits, join_tiny};
use crate::vm::{Pending, Vm};

/// How many `__index` or `__newindex` values may lead to one another.
pub const LONGEST_CHAIN: usize = 2000;

pub fn arith_event(op: ArithOp) -> Event {
    match op {
        ArithOp::Add => Event::Add,
        ArithOp::Sub => Event::Sub,
        ArithOp::Mul => Event::Mul,
        ArithOp::Mod => Event::Mod,
        ArithOp::Pow => Event::Pow,
        ArithOp::Div => Event::Div,
        ArithOp::FloorDiv => Event::FloorDiv,
        ArithOp::And => Event::And,
        ArithOp::Or => Event::Or,
        ArithOp::Xor => Event::Xor,
        ArithOp::Shl => Event::Shl,
        ArithOp::Shr => Event::Shr,
    }
}

/// A value, and the operand that it came from.
pub type Operand = (Value, Src);

/// A part of a concatenation.
enum Text {
    Str(Gc<Str>),
    Digits(Digits),
}

impl Text {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match self {
            Text::Str(string) => string.bytes(),
            Text::Digits(digits) => digits.bytes(),
        }
    }
}

pub fn is_textual(value: Value) -> bool {
    matches!(value.tag(), Tag::Str | Tag::Int | Tag::Float)
}

/// How the store at `pc` has come by its key.
pub fn naming(proto: &Proto, pc: Pc) -> Naming {
    match proto.instr(pc) {
        Instr::Set { key: Src::Const(_), .. } => Naming::Literal,
        _ => super::code::code_of(proto)[pc as usize].naming(),
    }
}

/// Stores without a look at the metatable.
#[inline(always)]
pub fn store(
    heap: &mut Heap,
    table: Gc<Table>,
    key: Value,
    value: Value,
    naming: Naming,
) -> std::result::Result<(), Unstored> {
    match (key.as_int(), key.as_str().filter(|name| name.is_short())) {
        _ if table.is_frozen() => Err(Unstored::Frozen),
        (Some(index), _) => Ok(table.set_int(heap, index, value)?),
        (_, Some(name)) => Ok(table.set_short(heap, name, value, naming)?),
        _ => table.raw_set(heap, key, value),
    }
}

/// Adds the texts of the strings and numbers among `parts`.
#[inline(always)]
fn spell(parts: impl Iterator<Item = Value>, texts: &mut SmallVec<[Text; 8]>) {
    for part in parts {
        if let Some(string) = part.as_str() {
            texts.push(Text::Str(string));
            continue;
        }
        texts.push(Text::Digits(Digits::default()));
        if let Some(Text::Digits(digits)) = texts.last_mut() {
            digits.spell(part);
        }
    }
}

impl Vm {
    /// Runs `action`, and if that lacks memory, collects and runs it once more. All that it uses
    /// must be in the running frame or below `top`, and a failure must leave no trace.
    #[inline]
    pub(super) fn retrying<T>(
        &mut self,
        top: usize,
        mut action: impl FnMut(&mut Vm) -> Result<T>,
    ) -> Result<T> {
        match action(self) {
            Err(error) if error.is_out_of_memory() && self.segments.is_in_use() => {
                self.repeat_instruction();
                Err(self.unwind_segment(Pending::Step))
            }
            Err(error) if error.is_out_of_memory() => {
                self.collect(true, self.stack.frame_end().max(top));
                action(self)
            }
            outcome => outcome,
        }
    }

    pub(super) fn index(
        &mut self,
        (mut object, src): Operand,
        key: Value,
        to: usize,
    ) -> Result<()> {
        for depth in 0..LONGEST_CHAIN {
            let value = object.as_table().map(|table| table.raw_get(key));
            let handler = match value {
                Some(value) if !value.is_nil() => Value::NIL,
                _ => self.metatable(object).map_or(Value::NIL, Gc::index_handler),
            };
            if handler.is_nil() {
                let error = || self.operand_error("index", object, (depth == 0).then_some(src));
                self.stack.values[to] = value.ok_or_else(error)?;
                return Ok(());
            } else if handler.is_function() {
                return self.call_metamethod(&[handler, object, key], to, Want::ONE);
            }
            object = handler;
        }
        Err(Error::runtime("'__index' chain too long; possible loop"))
    }

    pub(super) fn assign(
        &mut self,
        (mut object, src): Operand,
        key: Value,
        value: Value,
        naming: Naming,
    ) -> Result<()> {
        for depth in 0..LONGEST_CHAIN {
            let handler = self.metamethod(object, Event::NewIndex);
            if let Some(table) = object.as_table()
                && (handler.is_nil() || !table.raw_get(key).is_nil())
            {
                return self.retrying(0, |vm| Ok(store(&mut vm.heap, table, key, value, naming)?));
            } else if handler.is_nil() {
                return Err(self.operand_error("index", object, (depth == 0).then_some(src)));
            } else if handler.is_function() {
                return self.call_metamethod(&[handler, object, key, value], 0, Want::NONE);
            }
            object = handler;
        }
        Err(Error::runtime("'__newindex' chain too long; possible loop"))
    }

    /// The metamethod of the first operand that has one, or nil.
    pub fn binary_metamethod(&self, a: Value, b: Value, event: Event) -> Value {
        let first = self.metamethod(a, event);
        if first.is_nil() { self.metamethod(b, event) } else { first }
    }

    pub(super) fn arithmetic(
        &mut self,
        op: ArithOp,
        a: Operand,
        b: Operand,
        to: usize,
    ) -> Result<()> {
        if let (Some(x), Some(y)) = (a.0.as_number(), b.0.as_number()) {
            match arith(op, x, y) {
                Ok(result) => {
                    self.stack.values[to] = result.into();
                    return Ok(());
                }
                Err(ArithError::DivideByZero) => {
                    return Err(Error::runtime("attempt to divide by zero"));
                }
                Err(ArithError::ModuloByZero) => {
                    return Err(Error::runtime("attempt to perform 'n%0'"));
                }
                Err(ArithError::NoIntegerRepresentation) => {}
            }
        }
        self.arithmetic_fallback(arith_event(op), a, b, to)
    }

    fn arithmetic_fallback(
        &mut self,
        event: Event,
        a: Operand,
        b: Operand,
        to: usize,
    ) -> Result<()> {
        let handler = self.binary_metamethod(a.0, b.0, event);
        if !handler.is_nil() {
            return self.call_metamethod(&[handler, a.0, b.0], to, Want::ONE);
        }
        if a.0.as_number().is_some() && b.0.as_number().is_some() {
            let (_, src) = if a.0.coerce_to_int().is_none() { a } else { b };
            let info = self.variable_info(Some(src));
            let message = [b"number", &info[..], b" has no integer representation"];
            return Err(Error::runtime(message.concat()));
        }
        let (culprit, src) = if a.0.as_number().is_none() { a } else { b };
        let action = match event {
            Event::And | Event::Or | Event::Xor | Event::Shl | Event::Shr | Event::BitNot => {
                "perform bitwise operation on"
            }
            _ => "perform arithmetic on",
        };
        Err(self.operand_error(action, culprit, Some(src)))
    }

    pub(super) fn unary(&mut self, op: UnaryOp, operand: Operand, to: usize) -> Result<()> {
        let (value, src) = operand;
        self.stack.values[to] = match (op, unary_primitive(op, value)) {
            (_, Some(result)) => result,
            (UnaryOp::Neg, _) => return self.arithmetic_fallback(Event::Neg, operand, operand, to),
            (UnaryOp::BitNot, _) => {
                return self.arithmetic_fallback(Event::BitNot, operand, operand, to);
            }
            _ => {
                let handler = self.metamethod(value, Event::Len);
                if !handler.is_nil() {
                    return self.call_metamethod(&[handler, value, value], to, Want::ONE);
                }
                let error = || self.operand_error("get length of", value, Some(src));
                (value.as_table().ok_or_else(error)?.len() as i64).into()
            }
        };
        Ok(())
    }

    /// The truth of a comparison, unless a metamethod has been called to decide the jump.
    pub(super) fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Result<Option<bool>> {
        if let Some(truth) = compare_primitives(op, a, b) {
            return Ok(Some(truth));
        }
        match self.comparison_metamethod(op, a, b) {
            Some((call, want)) => self.call_metamethod(&call, 0, want).and(Ok(None)),
            None if op == CompareOp::Eq => Ok(Some(false)),
            None => Err(Error::runtime(match (self.type_name(a), self.type_name(b)) {
                (a, b) if a == b => format!("attempt to compare two {a} values"),
                (a, b) => format!("attempt to compare {a} with {b}"),
            })),
        }
    }

    fn comparison_metamethod(
        &self,
        op: CompareOp,
        a: Value,
        b: Value,
    ) -> Option<([Value; 3], Want)> {
        let attempt = |event, a, b, want| {
            let handler = self.binary_metamethod(a, b, event);
            (!handler.is_nil()).then_some(([handler, a, b], want))
        };
        match op {
            CompareOp::Eq => attempt(Event::Eq, a, b, Want::BRANCH),
            CompareOp::Lt => attempt(Event::Lt, a, b, Want::BRANCH),
            CompareOp::Le => attempt(Event::Le, a, b, Want::BRANCH)
                .or_else(|| attempt(Event::Lt, b, a, Want::BRANCH_NOT)),
        }
    }

    /// Joins strings and numbers.
    #[inline]
    pub fn join(&mut self, parts: impl Iterator<Item = Value> + Clone) -> Result<Gc<Str>> {
        if let Some((bytes, len)) = join_tiny(parts.clone()) {
            return Ok(self.heap.small_string(&bytes[..len]));
        }
        let longest: usize = parts.clone().map(|p| p.as_str().map_or(32, Gc::<Str>::len)).sum();
        if longest > Str::MAX_LEN {
            return Err(Error::runtime("string length overflow"));
        }
        if parts.clone().all(|part| part.tag() == Tag::Str) {
            return Ok(self.heap.concat(parts.filter_map(Value::as_str))?);
        }
        if let Some(room) = [0; 192].get_mut(..longest) {
            let (mut digits, mut len) = (Digits::default(), 0);
            for part in parts {
                let string = part.as_str();
                let text = string.as_ref().map(Gc::bytes).or_else(|| digits.spell(part));
                let text = text.unwrap_or_default();
                copy_bytes(text, &mut room[len..len + text.len()]);
                len += text.len();
            }
            return Ok(self.heap.small_string(&room[..len]));
        }
        let mut texts = SmallVec::new();
        spell(parts, &mut texts);
        Ok(self.heap.join(texts.iter().map(Text::bytes))?)
    }

    /// Joins strings and numbers to a long string, perhaps in place.
    ///
    /// # Safety
    /// As for [`Heap::append`].
    #[inline]
    pub unsafe fn append(
        &mut self,
        string: Gc<Str>,
        parts: impl Iterator<Item = Value>,
    ) -> Option<Gc<Str>> {
        let mut texts = SmallVec::new();
        spell(parts, &mut texts);
        // SAFETY: the caller's promise.
        unsafe { self.heap.append(string, texts.iter().map(Text::bytes)) }.ok()
    }

    /// Works from the right. After a metamethod the instruction runs again, and finds the operands
    /// that it has used up marked as absent.
    pub(super) fn concat(&mut self, base: usize, first: Reg, count: u8) -> Result<()> {
        let start = base + usize::from(first);
        let operands = &self.stack.values[start..start + usize::from(count)];
        let mut end = start + operands.iter().take_while(|v| v.tag() != Tag::Absent).count();
        while end - start > 1 {
            let operands = &self.stack.values[start..end];
            let run = operands.iter().rev().take_while(|&&value| is_textual(value)).count();
            if run < 2 {
                return self.concat_fallback(base, end - 2, end - start == 2);
            }
            let parts: SmallVec<[Value; 8]> = operands[operands.len() - run..].into();
            let joined = self.retrying(0, |vm| vm.join(parts.iter().copied()))?;
            end -= run - 1;
            self.stack.values[end - 1] = joined.into();
        }
        Ok(())
    }

    fn concat_fallback(&mut self, base: usize, left: usize, is_last: bool) -> Result<()> {
        let (a, b) = (self.stack.values[left], self.stack.values[left + 1]);
        let handler = self.binary_metamethod(a, b, Event::Concat);
        // It may keep its operand, or give a string that others have.
        self.heap.stop_appending_in_place();
        if handler.is_nil() {
            let culprit = left + usize::from(is_textual(a));
            let src = Src::Reg((culprit - base) as Reg);
            return Err(self.operand_error("concatenate", self.stack.values[culprit], Some(src)));
        }
        self.stack.values[left + 1] = Value::ABSENT;
        self.call_metamethod(&[handler, a, b], left, if is_last { Want::ONE } else { Want::RETRY })
    }
}

/// The result of a unary operator that needs no look at metatables.
#[inline]
pub fn unary_primitive(op: UnaryOp, value: Value) -> Option<Value> {
    Some(match op {
        UnaryOp::Not => (!value.is_truthy()).into(),
        UnaryOp::Len => (value.as_str()?.len() as i64).into(),
        UnaryOp::BitNot => (!value.as_number()?.to_int()?).into(),
        UnaryOp::Neg => match value.as_number()? {
            Number::Int(int) => int.wrapping_neg().into(),
            Number::Float(float) => (-float).into(),
        },
    })
}

/// The truth of a comparison that needs no look at metatables.
#[inline]
pub fn compare_primitives(op: CompareOp, a: Value, b: Value) -> Option<bool> {
    if op == CompareOp::Eq {
        let may_have_eq = a.tag() == b.tag() && matches!(a.tag(), Tag::Table | Tag::Userdata);
        let equal = a.raw_equals(b);
        return (equal || !may_have_eq).then_some(equal);
    }
    if let (Some(a), Some(b)) = (a.as_number(), b.as_number()) {
        return Some(if op == CompareOp::Lt { number_lt(a, b) } else { number_le(a, b) });
    }
    let order = a.as_str()?.bytes().cmp(b.as_str()?.bytes());
    Some(if op == CompareOp::Lt { order.is_lt() } else { order.is_le() })
}
