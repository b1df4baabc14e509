//! Matches compiled patterns by backtracking, for `find`, `match` and `gmatch`.
//!
//! Invariant: the matcher recurses only where it may have to come back, and only so deep.

use std::ops::Range;
use std::rc::Rc;

use moonwake_heap::{Gc, Str, Value, interrupt};

use super::{start_offset, substring};
use crate::error::{Error, Result};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::pattern::{ByteSet, Flaw, Item, MOST_CAPTURES, Pattern, Start, is_hopeless, is_plain};
use crate::vm::Vm;

const DEEPEST: u32 = 200;
/// Work is paid for in batches of this many steps, so a small search is free.
const BATCH: usize = 1024;

/// Where a match and its captures lie. Offsets fit 32 bits, as the lengths of strings do.
#[derive(Default)]
pub struct Match {
    pub whole: Range<usize>,
    captures: [(u32, u32); MOST_CAPTURES],
    /// The steps taken that have not been paid for.
    work: usize,
    /// Compiled code can start over, so its search gives way to a request without answering it.
    is_tentative: bool,
}

/// What a capture holds.
pub enum Capture<'a> {
    Text(&'a [u8]),
    Position(i64),
}

/// The end of the match, if there is one.
type Outcome = Result<Option<usize>>;

#[inline(always)]
fn run_end(subject: &[u8], at: usize, set: &ByteSet) -> usize {
    if *set == ByteSet::ALL {
        return subject.len();
    }
    at + subject[at..].iter().take_while(|&&byte| set.has(byte)).count()
}

fn balanced_end(subject: &[u8], at: usize, open: u8, close: u8) -> Option<usize> {
    let inside = subject[at..].strip_prefix(&[open])?;
    let mut depth = 1;
    let closes = |&byte: &u8| {
        depth = if byte == close { depth - 1 } else { depth + usize::from(byte == open) };
        depth == 0
    };
    Some(at + inside.iter().position(closes)? + 2)
}

/// A quick test that spares most hopeless attempts at `items` their call.
#[inline(always)]
fn may_start(items: &[Item], byte: Option<&u8>) -> bool {
    match items {
        [Item::Expect(set), ..] => byte.is_none_or(|&byte| set.has(byte)),
        [Item::One(set), ..] | [Item::Open(_) | Item::Close(_), Item::One(set), ..] => {
            byte.is_some_and(|&byte| set.has(byte))
        }
        [Item::Literal(bytes, _), ..]
        | [Item::Open(_) | Item::Close(_), Item::Literal(bytes, _), ..] => byte == bytes.first(),
        _ => true,
    }
}

impl Match {
    #[cold]
    fn pay(&mut self, vm: &Vm) -> Result<()> {
        let work = std::mem::take(&mut self.work) as u64;
        match self.is_tentative {
            true if vm.heap.requests() & (interrupt::STOP | interrupt::HALT) != 0 => {
                Err(Error::runtime("interrupted!"))
            }
            true => Ok(()),
            false => vm.spend(work),
        }
    }

    fn attempt(
        &mut self,
        vm: &Vm,
        subject: &[u8],
        mut at: usize,
        items: &[Item],
        depth: u32,
    ) -> Outcome {
        if depth == DEEPEST {
            return Err(Error::library("pattern too complex"));
        }
        self.work += items.len() + 1;
        if self.work >= BATCH {
            self.pay(vm)?;
        }
        let has = |set: &ByteSet, at: usize| subject.get(at).is_some_and(|&byte| set.has(byte));
        let mut items = items.iter();
        while let Some(item) = items.next() {
            let rest = items.as_slice();
            let mut attempt_rest = |at: usize| {
                self.work += 1;
                match may_start(rest, subject.get(at)) {
                    true => self.attempt(vm, subject, at, rest, depth + 1),
                    false => Ok(None),
                }
            };
            let before = at;
            match item {
                Item::One(set) if has(set, at) => at += 1,
                Item::One(_) => return Ok(None),
                Item::Literal(bytes, len) => {
                    let (bytes, ahead) = (&bytes[..usize::from(*len)], &subject[at..]);
                    if ahead.len() < bytes.len() || bytes.iter().zip(ahead).any(|(a, b)| a != b) {
                        return Ok(None);
                    }
                    at += bytes.len();
                }
                Item::Possessive(set) => at = run_end(subject, at, set),
                Item::Until(byte) => {
                    at = memchr::memchr(*byte, &subject[at..]).map_or(subject.len(), |n| at + n);
                }
                Item::Optional(set) => {
                    if has(set, at)
                        && let Some(end) = attempt_rest(at + 1)?
                    {
                        return Ok(Some(end));
                    }
                }
                Item::Greedy(set) => {
                    for after in (at + 1..run_end(subject, at, set) + 1).rev() {
                        if let Some(end) = attempt_rest(after)? {
                            return Ok(Some(end));
                        }
                    }
                }
                Item::Lazy(set) => {
                    let next = match rest {
                        [Item::Expect(next) | Item::One(next), ..] => next,
                        _ => &ByteSet::ALL,
                    };
                    while has(set, at) {
                        if next.has(subject[at])
                            && let Some(end) = attempt_rest(at)?
                        {
                            return Ok(Some(end));
                        }
                        at += 1;
                    }
                }
                Item::Expect(_) => {}
                Item::Open(index) => self.captures[usize::from(*index)].0 = at as u32,
                Item::Close(index) => self.captures[usize::from(*index)].1 = at as u32,
                Item::Balanced(open, close) => match balanced_end(subject, at, *open, *close) {
                    Some(end) => at = end,
                    None => {
                        self.work +=
                            if subject.get(at) == Some(open) { subject.len() - at } else { 0 };
                        return Ok(None);
                    }
                },
                Item::Frontier(set) => {
                    let byte = |at: usize| subject.get(at).copied().unwrap_or(0);
                    if set.has(byte(at.wrapping_sub(1))) || !set.has(byte(at)) {
                        return Ok(None);
                    }
                }
                Item::Again(index) => {
                    let (start, end) = self.captures[usize::from(*index)];
                    self.work += (end - start) as usize;
                    if !subject[at..].starts_with(&subject[start as usize..end as usize]) {
                        return Ok(None);
                    }
                    at += (end - start) as usize;
                }
                Item::End => return Ok((at == subject.len()).then_some(at)),
                Item::Flaw(flaw) => return Err(error_for(*flaw)),
            }
            self.work += at - before;
        }
        Ok(Some(at))
    }

    /// Finds the first match from the offset `at` on that does not end at `previous_end`.
    #[inline]
    pub fn search(
        &mut self,
        vm: &Vm,
        pattern: &Pattern,
        subject: &[u8],
        mut at: usize,
        previous_end: Option<usize>,
    ) -> Result<bool> {
        while let Some(ahead) = subject.get(at..) {
            let skipped = match &pattern.start {
                _ if pattern.is_anchored => Some(0),
                Start::Anything => Some(0),
                Start::Byte(byte) => memchr::memchr(*byte, ahead),
                Start::Set(set) => ahead.iter().position(|&byte| set.has(byte)),
            };
            let Some(skipped) = skipped else { break };
            at += skipped;
            match self.attempt(vm, subject, at, &pattern.items, 0)? {
                Some(end) if Some(end) != previous_end => {
                    self.whole = at..end;
                    return Ok(true);
                }
                _ if pattern.is_anchored => break,
                _ => at += 1,
            }
        }
        Ok(false)
    }

    /// Capture `index`, counting from 0. The whole match stands in for a missing first one.
    #[inline]
    pub fn capture<'a>(
        &self,
        pattern: &Pattern,
        subject: &'a [u8],
        index: usize,
    ) -> Result<Capture<'a>> {
        let (start, end) = self.captures[index];
        if pattern.captures == 0 {
            Ok(Capture::Text(&subject[self.whole.clone()]))
        } else if pattern.unfinished >> index & 1 != 0 {
            Err(Error::library("unfinished capture"))
        } else if pattern.positions >> index & 1 != 0 {
            Ok(Capture::Position(i64::from(start) + 1))
        } else {
            Ok(Capture::Text(&subject[start as usize..end as usize]))
        }
    }

    #[inline]
    pub fn value(
        &self,
        vm: &mut Vm,
        pattern: &Pattern,
        subject: Gc<Str>,
        index: usize,
    ) -> Result<Value> {
        Ok(match self.capture(pattern, subject.bytes(), index)? {
            Capture::Text(text) => substring(vm, subject, text)?,
            Capture::Position(position) => position.into(),
        })
    }

    /// Adds the captures to a native's results.
    #[inline]
    fn append_captures(&self, vm: &mut Vm, pattern: &Pattern, subject: Gc<Str>) -> Result<Ret> {
        for index in 0..pattern.captures {
            let value = self.value(vm, pattern, subject, index)?;
            vm.returns.push(value);
        }
        Ok(Ret::Many)
    }

    /// Ends a native with the captures, or without any, the whole match.
    #[inline]
    pub fn return_captures(&self, vm: &mut Vm, pattern: &Pattern, subject: Gc<Str>) -> Result<Ret> {
        if pattern.captures <= 1 {
            return Ret::one(self.value(vm, pattern, subject, 0)?);
        }
        vm.returns.clear();
        self.append_captures(vm, pattern, subject)
    }
}

#[cold]
fn error_for(flaw: Flaw) -> Error {
    match flaw {
        Flaw::Malformed(message) => Error::library(message),
        Flaw::BadReference(digit) => {
            Error::library(format!("invalid capture index %{}", char::from(digit)))
        }
    }
}

/// The subject, the pattern, and the offset to start at.
#[inline]
fn search_arguments(vm: &mut Vm, args: Args) -> Result<(Gc<Str>, Gc<Str>, usize)> {
    let (subject, pattern) = (args.string(vm, 1)?, args.string(vm, 2)?);
    Ok((subject, pattern, start_offset(args.int_or(3, 1)?, subject.len())))
}

fn find_plainly(text: &[u8], wanted: &[u8]) -> Option<usize> {
    /// Below this length, preparing a vectorized search costs more than it saves.
    const SHORT: usize = 256;
    match wanted {
        [] => Some(0),
        &[byte] => memchr::memchr(byte, text),
        &[first, ..] if text.len() < SHORT => {
            memchr::memchr_iter(first, text).find(|&at| text[at..].starts_with(wanted))
        }
        _ => memchr::memmem::find(text, wanted),
    }
}

fn positions(range: Range<usize>) -> [Value; 2] {
    [range.start as i64 + 1, range.end as i64].map(Value::from)
}

/// What a search starts with, once the cheap answers have been tried.
enum Prospect {
    Hopeless,
    Plain,
    /// The match of a pattern without captures.
    Found(Range<usize>),
    Pattern(Rc<Pattern>),
}

/// With `is_find`, a pattern without special bytes is plain text.
#[inline(always)]
fn prospect(
    vm: &mut Vm,
    subject: &[u8],
    text: Gc<Str>,
    at: usize,
    is_find: bool,
) -> Result<Prospect> {
    let Some(ahead) = subject.get(at..) else { return Ok(Prospect::Hopeless) };
    let Some(pattern) = vm.library.patterns.recent(text, true) else {
        return Ok(match text.bytes() {
            text if is_find && is_plain(text) => Prospect::Plain,
            text if is_hopeless(text, ahead) => Prospect::Hopeless,
            _ => Prospect::Pattern(vm.library.patterns.get(&vm.heap, text, true)?),
        });
    };
    if let Some(token) = &pattern.token {
        let found = token.find(ahead, pattern.is_anchored);
        return Ok(found
            .map_or(Prospect::Hopeless, |span| Prospect::Found(at + span.start..at + span.end)));
    }
    let may_start = match &pattern.start {
        Start::Byte(byte) if pattern.is_anchored => ahead.first() == Some(byte),
        Start::Set(set) if pattern.is_anchored => ahead.first().is_some_and(|&byte| set.has(byte)),
        _ => true,
    };
    Ok(match may_start {
        false => Prospect::Hopeless,
        true if is_find && pattern.is_plain => Prospect::Plain,
        true => Prospect::Pattern(Rc::clone(pattern)),
    })
}

#[inline]
fn plain_span(subject: &[u8], text: Gc<Str>, at: usize) -> Option<Range<usize>> {
    let start = at + find_plainly(subject.get(at..)?, text.bytes())?;
    Some(start..start + text.len())
}

pub fn find(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (subject, text, at) = search_arguments(vm, args)?;
    let is_plain = args.get(4).is_truthy();
    let span = match if is_plain {
        Prospect::Plain
    } else {
        prospect(vm, subject.bytes(), text, at, true)?
    } {
        Prospect::Hopeless => None,
        Prospect::Plain => plain_span(subject.bytes(), text, at),
        Prospect::Found(span) => Some(span),
        Prospect::Pattern(pattern) => {
            let mut found = Match::default();
            if found.search(vm, &pattern, subject.bytes(), at, None)? {
                vm.return_all(positions(found.whole.clone()))?;
                return found.append_captures(vm, &pattern, subject);
            }
            None
        }
    };
    span.map_or(Ret::one(Value::NIL), |span| vm.return_all(positions(span)))
}

pub fn first_match(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (subject, text, at) = search_arguments(vm, args)?;
    match prospect(vm, subject.bytes(), text, at, false)? {
        Prospect::Found(span) => return Ret::one(substring(vm, subject, &subject.bytes()[span])?),
        Prospect::Pattern(pattern) => {
            let mut found = Match::default();
            if found.search(vm, &pattern, subject.bytes(), at, None)? {
                return found.return_captures(vm, &pattern, subject);
            }
        }
        Prospect::Hopeless | Prospect::Plain => {}
    }
    Ret::one(Value::NIL)
}

/// A search whose result is one range of the subject.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    /// `find` without captures.
    Find,
    FindPlainly,
    /// `match` with at most one capture, which is text.
    Match,
}

impl Search {
    /// The range, or that there is none, for compiled code that counts no fuel. It has no effect,
    /// and gives `None` where the native must be called instead.
    #[inline(always)]
    pub fn span(
        self,
        vm: &mut Vm,
        subject: Gc<Str>,
        text: Gc<Str>,
        init: i64,
    ) -> Option<Option<Range<usize>>> {
        let (subject, at) = (subject.bytes(), start_offset(init, subject.len()));
        let prospect = match self {
            Search::FindPlainly => Prospect::Plain,
            _ => prospect(vm, subject, text, at, self == Search::Find).ok()?,
        };
        let pattern = match prospect {
            Prospect::Hopeless => return Some(None),
            Prospect::Plain => return Some(plain_span(subject, text, at)),
            Prospect::Found(span) => return Some(Some(span)),
            Prospect::Pattern(pattern) => pattern,
        };
        self.backtrack(vm, &pattern, subject, at)
    }

    /// Out of line, so that the cheap answers need no large frame.
    #[inline(never)]
    fn backtrack(
        self,
        vm: &Vm,
        pattern: &Pattern,
        subject: &[u8],
        at: usize,
    ) -> Option<Option<Range<usize>>> {
        self.suits(pattern).then_some(())?;
        let mut found = Match { is_tentative: true, ..Match::default() };
        let is_found = found.search(vm, pattern, subject, at, None).ok()?;
        let (start, end) = found.captures[0];
        Some(is_found.then_some(if pattern.captures == 0 {
            found.whole
        } else {
            start as usize..end as usize
        }))
    }

    pub fn suits(self, pattern: &Pattern) -> bool {
        pattern.captures <= usize::from(self == Search::Match)
            && pattern.positions | pattern.unfinished == 0
    }
}

/// Its upvalues are the subject, the pattern, the offset to go on from, and whether a match ended
/// there.
static NEXT_MATCH: NativeDef = NativeDef::new("?", Access::NoTables, next_match);

pub fn gmatch(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (subject, text, at) = search_arguments(vm, args)?;
    let upvalues = [subject.into(), text.into(), (at as i64).into(), Value::FALSE];
    Ret::one(vm.new_native(&NEXT_MATCH, &upvalues))
}

fn next_match(vm: &mut Vm, args: Args) -> Result<Ret> {
    let iterator = args.callee();
    let [subject, text, offset, has_matched] = iterator.upvalues() else {
        unreachable!("`gmatch` gives it four upvalues")
    };
    let [subject, text] = [subject, text].map(|s| s.get().as_str().expect("`gmatch` put it there"));
    let at = offset.get().bits() as usize;
    let recent = vm.library.patterns.recent(text, false);
    if let Some(token) = recent.and_then(|pattern| pattern.token.as_ref()) {
        let ahead = subject.bytes().get(at..).unwrap_or_default();
        let Some(span) = token.find(ahead, false) else { return Ok(Ret::None) };
        offset.set(((at + span.end) as i64).into());
        has_matched.set(Value::TRUE);
        return Ret::one(substring(vm, subject, &ahead[span])?);
    }
    let (pattern, mut found) = (vm.library.patterns.get(&vm.heap, text, false)?, Match::default());
    if !found.search(
        vm,
        &pattern,
        subject.bytes(),
        at,
        has_matched.get().is_truthy().then_some(at),
    )? {
        return Ok(Ret::None);
    }
    offset.set((found.whole.end as i64).into());
    has_matched.set(Value::TRUE);
    found.return_captures(vm, &pattern, subject)
}
