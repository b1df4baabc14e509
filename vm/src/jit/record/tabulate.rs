//! Records a call of a small pure function of a byte as a load from a table of its results.
//!
//! The byte is an integer from 0 to 255, or a string of one character. The interpreter still makes
//! the call while it is being recorded, and the recording waits for it.
//!
//! Invariant: the table is only used under guards of all that `evaluate` read for it. Any other
//! argument, and any for which the call has no proved result, is called as usual.

use std::rc::Rc;

use moonwake_heap::{Class, Closure, Gc, Proto, Str, Tag, Value, Want};
use moonwake_ir::{Const, Opcode, Operand};
use moonwake_optimizer::Pass;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use crate::jit::catalog::{Field, Type};
use crate::jit::evaluate::{Evaluator, Read, UNKNOWN, may_be_pure};
use crate::jit::position::Link;

const BYTES: usize = 256;
/// The most instructions of a function that is tried.
const LARGEST: usize = 120;
/// The table needs a guard or two itself, so a function with fewer branches is better inlined.
const FEWEST_BRANCHES: u32 = 3;
/// Each sort of result is a version of the call.
const MOST_SORTS: usize = 5;
const MOST_VERSIONS: u8 = 8;
/// A function may lack a result for so many arguments, as one that raises for a few does.
const MOST_UNPROVED: usize = 32;
/// A unit computes at most so many tables, since that takes the program's time.
const MOST_ATTEMPTS: u32 = 24;

/// What a guard tells of a result.
#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Unproved,
    Constant(Value),
    /// It is the string that was passed.
    Argument,
    Number(Tag),
}

/// The numbers among a function's results.
enum Numbers {
    Bytes(Gc<Str>),
    Wide(Box<[Const]>),
}

/// The results of a function for each value of one argument.
struct Tabulation {
    /// Which slot of the call that is, and its tag.
    slot: usize,
    tag: Tag,
    reads: Vec<(Read, Value)>,
    sorts: Vec<Sort>,
    /// For each byte, the index of its sort.
    sort_of: Gc<Str>,
    numbers: Numbers,
    /// Every call gives exactly one result. Otherwise the table only has the first.
    is_single: bool,
}

/// A function, and the constants among the slots of its call.
type Callee = (Gc<Proto>, SmallVec<[Option<Const>; 3]>);

/// What a unit has found out about its callees. It stands, so that recordings agree.
#[derive(Default)]
pub struct Tabulations {
    known: FxHashMap<Callee, Option<Rc<Tabulation>>>,
    attempts: u32,
}

impl Tabulations {
    pub fn size(&self) -> usize {
        let largest = size_of::<Tabulation>() + BYTES * size_of::<Const>();
        self.known.capacity() * size_of::<(Callee, [usize; 2])>() + self.attempts as usize * largest
    }
}

/// The byte that a value stands for.
fn byte_of(value: Value) -> Option<u8> {
    match value.as_str() {
        Some(text) => (text.len() == 1).then(|| text.bytes()[0]),
        None => value.as_int()?.try_into().ok(),
    }
}

impl Recorder<'_, '_> {
    /// The result of the call that starts with these slots, if a table has it.
    pub(super) fn look_up_call(
        &mut self,
        proto: Gc<Proto>,
        slots: &mut [Traced],
        link: Link,
    ) -> Recorded<Option<Symbol>> {
        let function = &proto.function;
        // Under fuel, a call burns as much as the path that it takes.
        let is_candidate = (link.want.0 > 0 || link.want == Want::ALL)
            && !link.is_tail
            && function.code.len() <= LARGEST
            && !function.is_vararg
            && !proto.chunk.is_library
            && !self.vm.fuel.is_metered()
            && self.version() < MOST_VERSIONS
            && self.vm.jit.options().passes.has(Pass::Memo)
            && !slots[1..].iter().all(Traced::is_constant)
            && function.code.iter().all(may_be_pure);
        let Some(table) = is_candidate.then(|| self.tabulation(proto, slots)).flatten() else {
            return Ok(None);
        };
        if !table.is_single && link.want != Want::ONE {
            return Ok(None);
        }
        let argument = &mut slots[table.slot];
        let Some((index, byte)) = self.guard_byte(argument, table.tag)? else { return Ok(None) };
        if !self.guard_reads(&table.reads)? {
            return Ok(None);
        }
        let number = table.sort_of.bytes()[usize::from(byte)];
        if table.sorts.len() > 1 {
            let found = self.byte_at(table.sort_of, index);
            match table.sorts.len() {
                2 => _ = self.assume(number != 0, Opcode::IntIsTrue, &[found]),
                _ => self.guard_value(found, Operand::int(number.into())),
            }
        }
        let result = match table.sorts[usize::from(number)] {
            Sort::Unproved => return Ok(None),
            Sort::Constant(value) => self.constant(value).symbol,
            Sort::Argument => argument.symbol,
            Sort::Number(tag) => {
                let payload = match &table.numbers {
                    Numbers::Bytes(bytes) => self.byte_at(*bytes, index),
                    Numbers::Wide(entries) => self.trace.look_up(index, entries),
                };
                self.boxed(tag, payload)
            }
        };
        self.shadow.skips_above = Some(self.vm.stack.frames.len());
        Ok(Some(result))
    }

    fn byte_at(&mut self, bytes: Gc<Str>, index: Operand) -> Operand {
        let bytes = self.reference(bytes);
        self.get_item(bytes, Type::Array(Class::Str), index)
    }

    /// Specializes for whether a value is a byte with this tag, and gives that.
    fn guard_byte(&mut self, value: &mut Traced, tag: Tag) -> Recorded<Option<(Operand, u8)>> {
        if self.tag(value) != tag {
            return Ok(None);
        }
        let (byte, payload) = (byte_of(value.value), self.payload(value));
        if tag == Tag::Int {
            self.assume(byte.is_some(), Opcode::UintLt, &[payload, Operand::int(BYTES as i64)]);
            return Ok(byte.map(|byte| (payload, byte)));
        }
        let length = self.string_length(value)?.0;
        self.assume(byte.is_some(), Opcode::IntEq, &[length, Operand::int(1)]);
        Ok(byte.map(|byte| (self.byte_of_string(payload, Operand::int(0)), byte)))
    }

    /// Specializes for whether these places hold what they did, and tells.
    fn guard_reads(&mut self, reads: &[(Read, Value)]) -> Recorded<bool> {
        for &(read, expected) in reads {
            let mut found = match read {
                Read::Cell(cell) => {
                    let reference = self.reference(cell);
                    let loaded = self.load(reference, Field::Content { immutable: false });
                    Traced::new(Symbol::unknown(loaded), cell.value.get())
                }
                Read::Field(table, name) => {
                    let (mut table, mut name) = (self.constant(table), self.constant(name));
                    self.raw_get(&mut table, &mut name)?
                }
                Read::Metatable(object) => {
                    let mut object = self.constant(object);
                    self.metatable(&mut object)?.unwrap_or(Traced::NIL)
                }
            };
            self.promote(&mut found);
            if found.value.to_slot() != expected.to_slot() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn tabulation(&mut self, proto: Gc<Proto>, slots: &[Traced]) -> Option<Rc<Tabulation>> {
        let key = (proto, slots.iter().map(|slot| slot.symbol.boxed.as_const()).collect());
        if let Some(known) = self.trace.unit().notes().tabulations.known.get(&key) {
            return known.clone();
        }
        let table = slots[0].value.as_closure().and_then(|closure| self.tabulate(closure, slots));
        // Until the unit goes, no other object may come to have one of these addresses.
        self.keep(proto);
        let mut objects: Vec<Value> = Vec::new();
        if let Some(table) = &table {
            objects.extend(slots.iter().filter(|slot| slot.is_constant()).map(|slot| slot.value));
            objects.push(table.sort_of.into());
            if let Numbers::Bytes(bytes) = table.numbers {
                objects.push(bytes.into());
            }
            objects.extend(table.sorts.iter().filter_map(|sort| match *sort {
                Sort::Constant(value) => Some(value),
                _ => None,
            }));
            for &(read, value) in &table.reads {
                objects.push(value);
                match read {
                    Read::Cell(cell) => self.trace.keep(self.vm, cell.erase()),
                    Read::Field(table, name) => objects.extend([Value::from(table), name.into()]),
                    Read::Metatable(object) => objects.push(object),
                }
            }
        }
        for object in objects.into_iter().filter_map(Value::as_object) {
            self.trace.keep(self.vm, object);
        }
        let table = table.map(Rc::new);
        self.trace.notes_and_descrs().0.tabulations.known.insert(key, table.clone());
        table
    }

    /// Computes the table for the first argument that varies and is a byte now, if that pays.
    fn tabulate(&mut self, closure: Gc<Closure>, slots: &[Traced]) -> Option<Tabulation> {
        let varies = |traced: &Traced| !traced.is_constant() && byte_of(traced.value).is_some();
        let slot = slots.iter().position(varies)?;
        let known = |traced: &Traced| if traced.is_constant() { traced.value } else { UNKNOWN };
        let (mut call, tag): (Vec<_>, _) = (slots.iter().map(known).collect(), slots[slot].tag());
        call[slot] = slots[slot].value;
        Evaluator::new(self.vm).results(closure, &call[1..])?;
        let attempts = &mut self.trace.notes_and_descrs().0.tabulations.attempts;
        (*attempts < MOST_ATTEMPTS).then(|| *attempts += 1)?;

        let argument = |byte: u8| match tag {
            Tag::Str => self.vm.heap.character(byte).into(),
            _ => Value::from(i64::from(byte)),
        };
        let arguments: Vec<Value> = (0..=u8::MAX).map(argument).collect();
        let mut evaluator = Evaluator::new(self.vm);
        let (mut sorts, mut sort_of, mut numbers) = (Vec::new(), [0; BYTES], [None; BYTES]);
        let (mut is_single, mut unproved) = (true, 0);
        for (byte, &argument) in arguments.iter().enumerate() {
            call[slot] = argument;
            let results = evaluator.results(closure, &call[1..]);
            is_single &= results.as_ref().is_none_or(|results| results.len() == 1);
            let sort = match results.map(|results| results.first().copied().unwrap_or_default()) {
                None => Sort::Unproved,
                Some(number) if number.as_number().is_some() => {
                    numbers[byte] = Some(number);
                    Sort::Number(number.tag())
                }
                Some(value) if value == argument => Sort::Argument,
                Some(value) => Sort::Constant(value),
            };
            unproved += usize::from(sort == Sort::Unproved);
            let number = sorts.iter().position(|&known| known == sort).unwrap_or(sorts.len());
            sorts.extend((number == sorts.len()).then_some(sort));
            (sorts.len() <= MOST_SORTS && unproved <= MOST_UNPROVED).then_some(())?;
            sort_of[byte] = number as u8;
        }
        let has = |tag| sorts.contains(&Sort::Number(tag));
        // A function that tells no two bytes apart is not meant for bytes.
        let tells_apart = sorts.len() > 1 || numbers.iter().any(|number| *number != numbers[0]);
        let pays = tells_apart && evaluator.most_branches() >= FEWEST_BRANCHES;
        let is_for_this_closure = slots[0].is_constant() || !evaluator.uses_upvalues();
        (pays && is_for_this_closure && !(has(Tag::Int) && has(Tag::Float))).then_some(())?;

        let reads = evaluator.into_reads();
        let as_byte = |number: &Option<Value>| number.map_or(Some(0), byte_of);
        let as_constant = |number: &Option<Value>| match has(Tag::Float) {
            true => Const::Float(number.map_or(0, Value::bits)),
            false => Const::Int(number.and_then(Value::as_int).unwrap_or(0)),
        };
        let numbers = match numbers.iter().map(as_byte).collect::<Option<Vec<u8>>>() {
            Some(bytes) => Numbers::Bytes(self.vm.heap.small_string(&bytes)),
            None => Numbers::Wide(numbers.iter().map(as_constant).collect()),
        };
        let sort_of = self.vm.heap.small_string(&sort_of);
        Some(Tabulation { slot, tag, reads, sorts, sort_of, numbers, is_single })
    }
}
