//! Records `string.find` and `string.match`, where the result is one range of the subject.
//!
//! Invariant: what is recorded has no effect, so it is only done while no fuel is counted. The text
//! of a match is a slice, which is not made unless it escapes.

use moonwake_heap::{Class, Tag};
use moonwake_ir::{Kind, Opcode, Operand};

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use crate::builtin::Text;
use crate::jit::catalog::Type;
use crate::jit::helpers::{self, NO_MATCH, SMALL_STRING};
use crate::library::Search;
use crate::pattern::ByteSet;

/// The zero-based start of a range, and its end.
type Span = [Operand; 2];

impl Recorder<'_, '_> {
    pub(super) fn search_string(
        &mut self,
        function: Text,
        args: &mut [Traced],
    ) -> Recorded<Option<Vec<Symbol>>> {
        let [subject, pattern, rest @ ..] = args else { return Ok(None) };
        let mut init = rest.first().copied().unwrap_or_else(|| self.constant(1));
        let (Some(string), Some(text), Some(position)) =
            (subject.value.as_str(), pattern.value.as_str(), init.value.as_int())
        else {
            return Ok(None);
        };
        if self.vm.fuel.left().is_some() || self.version() > 3 {
            return Ok(None);
        }
        let (search, helper) = match (function, rest.get(1)) {
            (Text::Match, _) => (Search::Match, &helpers::MATCH),
            (_, Some(is_plain)) if self.is_truthy(is_plain) => {
                (Search::FindPlainly, &helpers::FIND_PLAINLY)
            }
            _ => (Search::Find, &helpers::FIND),
        };
        let mut class = None;
        if search != Search::FindPlainly {
            let vm = &mut self.vm.vm;
            let compiled = vm.library.patterns.get(&vm.heap, text, true).ok();
            let Some(compiled) = compiled.filter(|compiled| search.suits(compiled)) else {
                return Ok(None);
            };
            class = compiled
                .single_class()
                .filter(|_| pattern.is_constant())
                .map(|set| (set, compiled.is_anchored));
        }
        let Some(now) = search.span(self.vm, string, text, position) else { return Ok(None) };
        let operands = [self.payload(subject), self.payload(pattern), self.payload(&mut init)];
        let inline = match class {
            Some((set, is_anchored)) => {
                self.match_one(subject, (operands[2], position), set, is_anchored)?
            }
            None => None,
        };
        let span = inline.unwrap_or_else(|| {
            let packed = self.call_helper(Kind::Int, helper, &operands);
            self.unpack_span(packed, now.is_some())
        });
        let (Some([start, end]), Some(now)) = (span, now) else {
            return Ok(Some(vec![Symbol::NIL]));
        };
        if search != Search::Match {
            let first = self.compute(Opcode::IntAdd, &[start, Operand::int(1)]);
            return Ok(Some(vec![self.boxed(Tag::Int, first), self.boxed(Tag::Int, end)]));
        }
        if inline.is_some() {
            return Ok(Some(vec![self.character_at(operands[0], start)]));
        }
        let count = self.compute(Opcode::IntSub, &[end, start]);
        if !self.assume(
            now.len() as i64 <= SMALL_STRING,
            Opcode::UintLe,
            &[count, Operand::int(SMALL_STRING)],
        ) {
            return Ok(None);
        }
        let slice = self.call_helper(Kind::Ref, &helpers::SLICE, &[operands[0], start, count]);
        Ok(Some(vec![self.boxed(Tag::Str, slice)]))
    }

    fn unpack_span(&mut self, packed: Operand, is_found: bool) -> Option<Span> {
        let test = if is_found { Opcode::IntGt } else { Opcode::IntEq };
        self.assume(true, test, &[packed, Operand::int(NO_MATCH)]);
        is_found.then(|| {
            let start = self.compute(Opcode::UintRshift, &[packed, Operand::int(32)]);
            [start, self.compute(Opcode::IntAnd, &[packed, Operand::int(u32::MAX.into())])]
        })
    }

    /// The outcome of a pattern of one class, if one byte of the subject decides that.
    fn match_one(
        &mut self,
        subject: &mut Traced,
        (init, position): (Operand, i64),
        set: ByteSet,
        is_anchored: bool,
    ) -> Recorded<Option<Option<Span>>> {
        let ((len, len_now), string) = (self.string_length(subject)?, self.payload(subject));
        let at = self.compute(Opcode::IntSub, &[init, Operand::int(1)]);
        let byte_now = subject.value.as_str().and_then(|text| {
            text.bytes().get(usize::try_from(position).ok()?.checked_sub(1)?).copied()
        });
        let is_member = byte_now.is_some_and(|byte| set.has(byte));
        // A search such as that for the next byte that is no space mostly ends where it starts.
        let is_immediate = is_member && self.version() == 0;
        let is_last = position == len_now;
        if !is_anchored
            && !is_immediate
            && (!is_last || !self.assume(true, Opcode::IntEq, &[init, len]))
            || !self.assume((1..=len_now).contains(&position), Opcode::UintLt, &[at, len])
        {
            return Ok(None);
        }
        let bitmap = self.vm.heap.small_string(&set.bitmap());
        let (bitmap, bytes) = (self.reference(bitmap), Type::Array(Class::Str));
        let byte = self.byte_of_string(string, at);
        let index = self.compute(Opcode::UintRshift, &[byte, Operand::int(3)]);
        let shifted = [
            self.get_item(bitmap, bytes, index),
            self.compute(Opcode::IntAnd, &[byte, Operand::int(7)]),
        ];
        let bits = self.compute(Opcode::UintRshift, &shifted);
        let bit = self.compute(Opcode::IntAnd, &[bits, Operand::int(1)]);
        Ok(Some(self.assume(is_member, Opcode::IntIsTrue, &[bit]).then_some([at, init])))
    }
}
