//! Traces through the natives that hot code calls most, so that the optimizer sees what they do.
//!
//! Each covers only the common uses. For any other it gives `None`, before it has changed anything,
//! and the native is called instead.

use moonwake_heap::{Class, Event, Naming, Tag};
use moonwake_ir::{Const, Kind, Opcode, Operand};
use moonwake_syntax::CompareOp;

use super::emit::{Recorder, Symbol, Traced};
use super::lookups::MEGAMORPHIC;
use super::{Recorded, Untraceable};
use crate::builtin::{Base, Builtin, List, Math, Text};
use crate::exec::compare_primitives;
use crate::jit::catalog::{Field, Type};
use crate::jit::helpers::{self, Helper, SMALL_STRING};

type Results = Recorded<Option<Vec<Symbol>>>;

/// The most results that are taken from a table or a string one by one.
const MOST_UNPACKED: i64 = 16;

fn one(symbol: Symbol) -> Results {
    Ok(Some(vec![symbol]))
}

fn is_number(traced: &Traced) -> bool {
    traced.value.as_number().is_some()
}

fn is_int(traced: &Traced) -> bool {
    is_number(traced) && traced.value.coerce_to_int().is_some_and(|int| int != i64::MAX)
}

fn is(traced: &Traced, tag: Tag) -> bool {
    traced.tag() == tag
}

impl Recorder<'_, '_> {
    pub(super) fn builtin(&mut self, builtin: Option<Builtin>, args: &mut [Traced]) -> Results {
        match builtin {
            Some(Builtin::Base(function)) => self.base_function(function, args),
            Some(Builtin::Math(function)) if args.iter().all(is_number) => {
                self.math_function(function, args)
            }
            Some(Builtin::Text(function @ (Text::Find | Text::Match))) => {
                self.search_string(function, args)
            }
            Some(Builtin::Text(Text::Format)) => Ok(self.format(args)?.map(|text| vec![text])),
            Some(Builtin::Text(function)) => self.string_function(function, args),
            Some(Builtin::List(function)) => self.table_function(function, args),
            Some(Builtin::Next) => match args {
                [table] if is(table, Tag::Table) => self.first_entry(table).map(Some),
                [table, key] if is(table, Tag::Table) => self.entry_after(table, key),
                _ => Ok(None),
            },
            Some(Builtin::Hint(hint)) => self.hint(hint, args),
            Some(Builtin::Status) if args.first().is_some_and(|a| is(a, Tag::Thread)) => {
                one(self.status_name(&mut args[0])?)
            }
            Some(Builtin::IsYieldable) if args.is_empty() => match self.is_yieldable() {
                Some(is_yieldable) => self.one_constant(is_yieldable),
                None => Ok(None),
            },
            _ => Ok(None),
        }
    }

    fn one_constant(&mut self, value: impl Into<moonwake_heap::Value>) -> Results {
        one(self.constant(value).symbol)
    }

    fn one_boxed(&mut self, tag: Tag, payload: Operand) -> Results {
        one(self.boxed(tag, payload))
    }

    fn private(&mut self, name: &str) -> Symbol {
        let function = self.vm.vm.field(self.vm.vm.private, name);
        self.constant(function).symbol
    }

    fn base_function(&mut self, function: Base, args: &mut [Traced]) -> Results {
        match (function, &mut *args) {
            (Base::Type, [value, ..]) => {
                let tag = self.tag(value);
                self.one_constant(self.vm.type_names[tag as usize])
            }
            (Base::Assert, [value, ..]) => {
                let holds = self.is_truthy(value);
                Ok(holds.then(|| args.iter().map(|arg| arg.symbol).collect()))
            }
            (Base::Select, [selector, rest @ ..]) => self.select(selector, rest),
            (Base::RawEqual, [a, b, ..]) => {
                let same = self.raw_equality(a, b)?;
                let is_same = self.assume(a.value.raw_equals(b.value), Opcode::IntIsTrue, &[same]);
                self.one_constant(is_same)
            }
            (Base::RawLen, [value, ..]) if is(value, Tag::Table) => one(self.raw_length(value)?),
            (Base::RawGet, [table, key, ..]) if is(table, Tag::Table) => {
                one(self.raw_get(table, key)?.symbol)
            }
            (Base::RawSet, [table, key, value]) if is(table, Tag::Table) => {
                table.is_raw_target = true;
                Ok(self.try_store(table, key, value, Naming::Computed)?.then(|| vec![table.symbol]))
            }
            (Base::GetMetatable | Base::GetRawMetatable, [value, ..]) => {
                one(self.get_metatable(value, function == Base::GetRawMetatable)?)
            }
            (Base::SetMetatable, [table, metatable]) => {
                Ok(self.try_set_metatable(table, metatable)?.then(|| vec![table.symbol]))
            }
            (Base::Ipairs, [value, ..]) => {
                self.unroll_list(value, Operand::int(0));
                Ok(Some(vec![self.private("for_iterator"), value.symbol, self.constant(0).symbol]))
            }
            (Base::Pairs, [table, ..]) if is(table, Tag::Table) => {
                let is_plain = self.metamethod(table, Event::Pairs)?.is_none();
                Ok(is_plain.then(|| vec![self.private("next"), table.symbol, Symbol::NIL]))
            }
            (Base::ToNumber, [number]) if is_number(number) => {
                self.tag(number);
                one(number.symbol)
            }
            (Base::ToNumber, [text]) if is(text, Tag::Str) => {
                let text = self.payload(text);
                one(Symbol::unknown(self.call_helper(Kind::Dyn, &helpers::TO_NUMBER, &[text])))
            }
            (Base::ToString, [value]) if value.tag() <= Tag::Float || is(value, Tag::Str) => {
                let word = match (self.metamethod(value, Event::ToString)?, self.tag(value)) {
                    (Some(_), _) => return Ok(None),
                    (_, Tag::Str) => return one(value.symbol),
                    (_, Tag::Nil) => self.vm.word("nil"),
                    (_, Tag::False) => self.vm.word("false"),
                    (_, Tag::True) => self.vm.word("true"),
                    _ => return one(self.join(args)?),
                };
                self.one_constant(word)
            }
            _ => Ok(None),
        }
    }

    fn select(&mut self, selector: &mut Traced, rest: &[Traced]) -> Results {
        let count = rest.len() as i64;
        if selector.value.as_str().is_some_and(|text| text.bytes() == b"#") {
            self.promote(selector);
            return self.one_constant(count);
        }
        let skipped = match selector.value.as_int().filter(|_| self.version() < 2 * MEGAMORPHIC) {
            Some(n @ 1..) => (n - 1).min(count),
            Some(n @ ..=-1) if n >= -count => count + n,
            _ => return Ok(None),
        };
        self.promote(selector);
        Ok(Some(rest[skipped as usize..].iter().map(|value| value.symbol).collect()))
    }

    fn math_function(&mut self, function: Math, args: &mut [Traced]) -> Results {
        let helper: &Helper = match (function, &mut *args) {
            (Math::Floor | Math::Ceil | Math::ToInteger, [x]) if is(x, Tag::Int) => {
                self.tag(x);
                return one(x.symbol);
            }
            (Math::Floor | Math::Ceil, [x]) => {
                let (now, float) = (x.value.as_float().unwrap_or_default(), self.payload(x));
                if function == Math::Floor
                    && let Some(int) = self.floor_of_quotient(float)
                {
                    return self.one_boxed(Tag::Int, int);
                }
                let (opcode, now) = if function == Math::Floor {
                    (Opcode::FloatFloor, now.floor())
                } else {
                    (Opcode::FloatCeil, now.ceil())
                };
                let rounded = self.compute(opcode, &[float]);
                let size = self.compute(Opcode::FloatAbs, &[rounded]);
                let limit = -(i64::MIN as f64);
                if !self.assume(now.abs() < limit, Opcode::FloatLt, &[size, Operand::float(limit)])
                {
                    return Ok(None);
                }
                let int = self.compute(Opcode::CastFloatToInt, &[rounded]);
                return self.one_boxed(Tag::Int, int);
            }
            (Math::Abs, [x]) => {
                let number = self.payload(x);
                let size = if is(x, Tag::Int) {
                    let negated = self.compute(Opcode::IntNeg, &[number]);
                    self.compute(Opcode::IntMax, &[number, negated])
                } else {
                    self.compute(Opcode::FloatAbs, &[number])
                };
                return self.one_boxed(x.tag(), size);
            }
            (Math::Sqrt, [x]) => {
                let float = self.float(x)?;
                let root = self.compute(Opcode::FloatSqrt, &[float]);
                return self.one_boxed(Tag::Float, root);
            }
            (Math::Type, [x]) => {
                let name = if self.tag(x) == Tag::Int { "integer" } else { "float" };
                let name = self.vm.word(name);
                return self.one_constant(name);
            }
            (Math::Min | Math::Max, [first, rest @ ..]) => {
                return self.extreme(function == Math::Max, *first, rest);
            }
            (Math::Random, []) => {
                let float = self.call_helper(Kind::Float, &helpers::RANDOM_FLOAT, &[]);
                return self.one_boxed(Tag::Float, float);
            }
            (Math::Random, bounds @ ([_] | [_, _])) if bounds.iter().all(is_int) => {
                return self.random_int(bounds);
            }
            (Math::Sin, [_]) => &helpers::SIN,
            (Math::Cos, [_]) => &helpers::COS,
            (Math::Tan, [_]) => &helpers::TAN,
            (Math::Exp, [_]) => &helpers::EXP,
            (Math::Log, [_]) => &helpers::LOG,
            _ => return Ok(None),
        };
        let float = self.float(&mut args[0])?;
        let result = self.call_helper(Kind::Float, helper, &[float]);
        self.one_boxed(Tag::Float, result)
    }

    fn random_int(&mut self, bounds: &mut [Traced]) -> Results {
        let (high, low) = bounds.split_last_mut().ok_or(Untraceable)?;
        let low = low.first_mut().map_or(Ok((Operand::int(1), 1)), |low| self.int(low))?;
        let high = self.int(high)?;
        if !self.assume(low.1 <= high.1, Opcode::IntLe, &[low.0, high.0]) {
            return Ok(None);
        }
        let int = self.call_helper(Kind::Int, &helpers::RANDOM_INT, &[low.0, high.0]);
        self.one_boxed(Tag::Int, int)
    }

    fn extreme(&mut self, is_max: bool, mut best: Traced, rest: &mut [Traced]) -> Results {
        self.tag(&mut best);
        for next in rest {
            if let (Some(a), Some(b)) = (best.value.as_int(), next.value.as_int()) {
                let ints = [self.payload(&mut best), self.payload(next)];
                let (opcode, now) =
                    if is_max { (Opcode::IntMax, a.max(b)) } else { (Opcode::IntMin, a.min(b)) };
                let chosen = self.compute(opcode, &ints);
                best = Traced::new(self.boxed(Tag::Int, chosen), now.into());
                continue;
            }
            let (low, high) =
                if is_max { (&mut best, &mut *next) } else { (&mut *next, &mut best) };
            let truth = compare_primitives(CompareOp::Lt, low.value, high.value) == Some(true);
            let is_better = self.compare_numbers(CompareOp::Lt, low, high)?;
            if self.assume(truth, Opcode::IntIsTrue, &[is_better]) {
                best = *next;
            }
        }
        one(best.symbol)
    }

    /// A position in a string of length `len`, with a negative one counted from the end.
    fn absolute(&mut self, position: &mut Traced, len: (Operand, i64)) -> Recorded<(Operand, i64)> {
        let (int, now) = self.int(position)?;
        if !self.assume(now < 0, Opcode::IntLt, &[int, Operand::int(0)]) {
            return Ok((int, now));
        }
        let after = self.compute(Opcode::IntAdd, &[len.0, Operand::int(1)]);
        Ok((self.compute(Opcode::IntAdd, &[after, int]), len.1 + 1 + now))
    }

    /// The zero-based start and the length of a range of a string, if that is not empty.
    fn range(
        &mut self,
        string: &mut Traced,
        first: &mut Traced,
        last: &mut Traced,
    ) -> Recorded<Option<[(Operand, i64); 2]>> {
        let len = self.string_length(string)?;
        let (first, last) = (self.absolute(first, len)?, self.absolute(last, len)?);
        if first.0 == last.0 {
            let start = self.compute(Opcode::IntSub, &[first.0, Operand::int(1)]);
            let is_within =
                self.assume((1..=len.1).contains(&first.1), Opcode::UintLt, &[start, len.0]);
            return Ok(is_within.then(|| [(start, first.1 - 1), (Operand::int(1), 1)]));
        }
        let start = self.compute(Opcode::IntMax, &[first.0, Operand::int(1)]);
        let start = (self.compute(Opcode::IntSub, &[start, Operand::int(1)]), first.1.max(1) - 1);
        let end = (self.compute(Opcode::IntMin, &[last.0, len.0]), last.1.min(len.1));
        let has_bytes = self.assume(start.1 < end.1, Opcode::IntLt, &[start.0, end.0]);
        Ok(has_bytes
            .then(|| [start, (self.compute(Opcode::IntSub, &[end.0, start.0]), end.1 - start.1)]))
    }

    /// The string of one byte. Loading it costs less than to keep it virtual.
    fn character(&mut self, byte: Operand) -> Symbol {
        let all = Const::Ref(self.vm.heap.characters() as u64).into();
        let character = self.get_item(all, Type::Characters, byte);
        self.shadow.character = Some([character, byte]);
        self.boxed(Tag::Str, character)
    }

    /// The byte from which the trace has made this string, if it has.
    pub(super) fn byte_of_character(&self, string: Operand) -> Option<Operand> {
        self.shadow.character.filter(|known| known[0] == string).map(|known| known[1])
    }

    /// The index must be within the string.
    pub(super) fn byte_of_string(&mut self, string: Operand, index: Operand) -> Operand {
        let known = self.byte_of_character(string);
        known.unwrap_or_else(|| self.get_item(string, Type::Array(Class::Str), index))
    }

    pub(super) fn character_at(&mut self, string: Operand, index: Operand) -> Symbol {
        let byte = self.byte_of_string(string, index);
        self.character(byte)
    }

    /// `string.char`. Several bytes are packed into two integers for a helper.
    fn string_of_codes(&mut self, codes: &mut [Traced]) -> Results {
        let is_byte = |code: &Traced| code.value.as_int().is_some_and(|it| (0..256).contains(&it));
        if !(1..=helpers::MOST_PACKED).contains(&codes.len()) || !codes.iter().all(is_byte) {
            return Ok(None);
        }
        let (mut words, mut all) = ([Operand::int(0); 2], None);
        let codes: Vec<_> = codes.iter_mut().map(|code| self.payload(code)).collect();
        for &code in &codes {
            all = Some(all.map_or(code, |all| self.compute(Opcode::IntOr, &[all, code])));
        }
        self.assume(true, Opcode::UintLt, &[all.ok_or(Untraceable)?, Operand::int(256)]);
        if let [code] = codes[..] {
            return one(self.character(code));
        }
        for (index, &code) in codes.iter().enumerate() {
            let shift = Operand::int(index as i64 % 8 * 8);
            let byte = self.compute(Opcode::IntLshift, &[code, shift]);
            words[index / 8] = self.compute(Opcode::IntOr, &[words[index / 8], byte]);
        }
        let args = [words[0], words[1], Operand::int(codes.len() as i64)];
        let string = self.call_helper(Kind::Ref, &helpers::UNPACK_BYTES, &args);
        self.one_boxed(Tag::Str, string)
    }

    fn string_function(&mut self, function: Text, args: &mut [Traced]) -> Results {
        let (string, positions) = match args {
            codes if function == Text::Char => return self.string_of_codes(codes),
            [string, positions @ ..] if is(string, Tag::Str) && positions.iter().all(is_int) => {
                (string, positions)
            }
            _ => return Ok(None),
        };
        // The optimizer removes this guard once it has found the two to be one.
        if let [first, last] = &mut *positions
            && first.value == last.value
            && self.frame().proto.function.repeats_argument(self.frame().pc)
            && self.version() == 0
        {
            let both = [self.int(first)?.0, self.int(last)?.0];
            self.assume(true, Opcode::IntEq, &both);
            *last = *first;
        }
        let (mut first, mut last) = match (function, &mut *positions) {
            (Text::Len, []) => return one(self.raw_length(string)?),
            (Text::Byte, []) => (self.constant(1), self.constant(1)),
            (Text::Byte, [only]) => {
                self.int(only)?;
                (*only, *only)
            }
            (Text::Sub, [first]) => (*first, self.constant(-1)),
            (Text::Byte | Text::Sub, [first, last]) if first.symbol.boxed == last.symbol.boxed => {
                self.int(first)?;
                (*first, *first)
            }
            (Text::Byte | Text::Sub, [first, last]) => (*first, *last),
            _ => return Ok(None),
        };
        let (range, bytes) = (self.range(string, &mut first, &mut last)?, self.payload(string));
        match (function, range) {
            (Text::Byte, None) => Ok(Some(Vec::new())),
            (Text::Byte, Some([(start, _), (count, now)])) if now <= MOST_UNPACKED => {
                self.guard_value(count, Operand::int(now));
                let byte = |n| {
                    let index = self.compute(Opcode::IntAdd, &[start, Operand::int(n)]);
                    let byte = self.byte_of_string(bytes, index);
                    self.boxed(Tag::Int, byte)
                };
                Ok(Some((0..now).map(byte).collect()))
            }
            (Text::Sub, None) => {
                let empty = self.vm.word("");
                self.one_constant(empty)
            }
            (Text::Sub, Some([(start, _), (count, _)])) if count == Operand::int(1) => {
                one(self.character_at(bytes, start))
            }
            (Text::Sub, Some([(start, _), (count, now)]))
                if self.assume(
                    now <= SMALL_STRING,
                    Opcode::IntLe,
                    &[count, Operand::int(SMALL_STRING)],
                ) =>
            {
                let slice = self.call_helper(Kind::Ref, &helpers::SLICE, &[bytes, start, count]);
                self.one_boxed(Tag::Str, slice)
            }
            _ => Ok(None),
        }
    }

    fn table_function(&mut self, function: List, args: &mut [Traced]) -> Results {
        if function == List::Pack {
            return self.pack(args);
        }
        let [traced, rest @ ..] = args else { return Ok(None) };
        let is_covered = matches!(
            (function, rest.len()),
            (List::Insert, 1) | (List::Remove, 0) | (List::Unpack, 0..=2)
        );
        let Some(table) = traced.value.as_table().filter(|_| is_covered) else { return Ok(None) };
        if function != List::Unpack && self.may_be_frozen(traced)? {
            return Ok(None);
        }
        if let Some(mut metatable) = self.metatable(traced)? {
            let events = if function == List::Insert {
                [Event::Len, Event::NewIndex]
            } else {
                [Event::Len, Event::Index]
            };
            for event in events {
                if self.metafield(&mut metatable, event)?.is_some() {
                    return Ok(None);
                }
            }
        }
        let reference = self.payload(traced);
        if !self.is_list(reference, table) {
            return Ok(None);
        }
        let run = self.run(reference, table);
        let len = (run.count, table.len() as i64);
        match (function, rest) {
            (List::Insert, [value]) => {
                let key = self.compute(Opcode::IntAdd, &[len.0, Operand::int(1)]);
                let mut key = Traced::new(self.boxed(Tag::Int, key), (len.1 + 1).into());
                if !self.store_with_fallback(traced, &mut key, *value, Naming::Computed)?
                    && !self.try_append(traced, run, value)?
                {
                    self.store_by_helper(traced, &mut key, *value, Naming::Computed)?;
                }
                Ok(Some(Vec::new()))
            }
            (List::Remove, [])
                if self.assume(len.1 > 0, Opcode::IntGt, &[len.0, Operand::int(0)]) =>
            {
                let last = self.compute(Opcode::IntSub, &[len.0, Operand::int(1)]);
                let item = self.load_item(run, last, len.1);
                Ok(self.try_pop(run, last).then(|| vec![item.symbol]))
            }
            (List::Unpack, bounds) if bounds.iter().all(is_int) => self.unpack(traced, bounds, len),
            _ => Ok(None),
        }
    }

    fn unpack(
        &mut self,
        table: &mut Traced,
        bounds: &mut [Traced],
        len: (Operand, i64),
    ) -> Results {
        let first = bounds.first_mut().map_or(Ok((Operand::int(1), 1)), |first| self.int(first))?;
        let last = bounds.get_mut(1).map_or(Ok(len), |last| self.int(last))?;
        let is_short = (0..1 << 32).contains(&first.1)
            && (first.1 - 1..first.1 + MOST_UNPACKED).contains(&last.1);
        if !is_short || self.version() >= 2 * MEGAMORPHIC {
            return Ok(None);
        }
        self.guard_value(first.0, Operand::int(first.1));
        self.guard_value(last.0, Operand::int(last.1));
        let item = |index: i64| {
            let mut key = self.constant(index);
            Ok(self.raw_get(table, &mut key)?.symbol)
        };
        (first.1..=last.1).map(item).collect::<Recorded<_>>().map(Some)
    }

    fn pack(&mut self, items: &mut [Traced]) -> Results {
        if items.last().is_some_and(|last| last.value.is_nil()) {
            return Ok(None);
        }
        let (empty, key) = (
            self.vm.heap.new_site(std::iter::empty(), 1, false).shape(),
            self.vm.heap.small_string(b"n"),
        );
        let (shape, location) = (self.vm.heap.shape_with_key(empty, key), empty.location(0));
        let (table, count) = (self.new_table(shape), self.constant(items.len() as i64));
        shape.expect_stores(&mut self.vm.heap, location, Tag::Int);
        self.fill_array(table, items);
        self.store(table, Field::Slot(key, location), count.symbol.boxed);
        self.one_boxed(Tag::Table, table)
    }
}
