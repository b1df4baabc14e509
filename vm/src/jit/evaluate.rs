//! Computes what a small function would return, without running it.
//!
//! Invariant: a result is what the interpreter would give, for as long as the [`Read`]s hold, and
//! the call would have no other effect. Whatever might write, raise, make an object with an identity
//! or run a metamethod gives no result.

use moonwake_heap::{Closure, Event, Gc, Native, Str, Table, Tag, Value, VarCell};
use moonwake_syntax::{CompareOp, Count, Instr, Reg, Src, arith};
use smallvec::{SmallVec, smallvec};

use crate::builtin::{Base, Builtin, Math, Text};
use crate::exec::{compare_primitives, last_iteration, unary_primitive};
use crate::library::Search;
use crate::native::{Args, Defined, Ret};
use crate::vm::Vm;

/// One call runs at most so many instructions, in so many nested functions.
const MOST_STEPS: u32 = 120;
const DEEPEST: usize = 4;
/// Each place that may change costs compiled code a guard or an assumption.
const MOST_READS: usize = 12;

/// An argument that is not known. A function that looks at it gives no result.
pub const UNKNOWN: Value = Value::ABSENT;

type Values = SmallVec<[Value; 4]>;

/// A place that may change, and that a result depends on.
#[derive(Clone, Copy, PartialEq)]
pub enum Read {
    Cell(Gc<VarCell>),
    Field(Gc<Table>, Gc<Str>),
    /// That of a frozen table, or of any string.
    Metatable(Value),
}

pub struct Evaluator<'a> {
    vm: &'a mut Vm,
    /// What all calls so far have read, with the values.
    reads: Vec<(Read, Value)>,
    steps: u32,
    /// About how many branches the current call has cost, and the most that any call has.
    branches: u32,
    most_branches: u32,
    /// Some call has used an upvalue, so the results are those of one closure only.
    uses_upvalues: bool,
}

/// The registers of one call, and the end of its open values.
struct Registers {
    values: SmallVec<[Value; 16]>,
    top: usize,
}

impl Registers {
    fn get(&self, reg: Reg) -> Option<Value> {
        self.values.get(usize::from(reg)).copied().filter(|value| value.tag() != Tag::Absent)
    }

    fn set(&mut self, index: impl Into<usize>, value: Value) {
        let index = index.into();
        if self.values.len() <= index {
            self.values.resize(index + 1, UNKNOWN);
        }
        self.values[index] = value;
    }

    fn list(&self, first: usize, count: Count) -> Option<Values> {
        let end =
            if let Count::Fixed(count) = count { first + usize::from(count) } else { self.top };
        if end == first {
            Some(Values::new())
        } else {
            self.values.get(first..end).map(Values::from)
        }
    }
}

/// Whether it is worth trying a function that has this instruction.
pub fn may_be_pure(instr: &Instr) -> bool {
    use Instr::*;
    !matches!(instr, Set { .. } | SetGlobal { .. } | SetUpvalue { .. } | NewTable { .. })
        && !matches!(instr, Closure { .. } | NewCell { .. } | IterCall { .. } | Vararg { .. })
}

impl<'a> Evaluator<'a> {
    pub fn new(vm: &'a mut Vm) -> Self {
        let reads = Vec::new();
        Evaluator { vm, reads, steps: 0, branches: 0, most_branches: 0, uses_upvalues: false }
    }

    /// The results of a call, if they can be proved.
    pub fn results(&mut self, closure: Gc<Closure>, args: &[Value]) -> Option<Values> {
        (self.steps, self.branches) = (0, 0);
        let results = self.run(closure, args, 1)?;
        self.most_branches = self.most_branches.max(self.branches);
        results.iter().all(|value| value.tag() != Tag::Absent).then_some(results)
    }

    pub fn most_branches(&self) -> u32 {
        self.most_branches
    }

    pub fn uses_upvalues(&self) -> bool {
        self.uses_upvalues
    }

    pub fn into_reads(self) -> Vec<(Read, Value)> {
        self.reads
    }

    fn note(&mut self, read: Read, value: Value) -> Option<Value> {
        if !self.reads.iter().any(|known| known.0 == read) {
            (self.reads.len() < MOST_READS).then(|| self.reads.push((read, value)))?;
        }
        Some(value)
    }

    fn upvalue(&mut self, closure: Gc<Closure>, index: u8) -> Option<Value> {
        // Once the debug library has been at work, a closure may get another cell at any time.
        self.vm.assumptions.trusts_cells().then_some(())?;
        self.uses_upvalues = true;
        let cell = closure.cell(index.into());
        let value = cell.value.get();
        if closure.proto.function.upvalues[usize::from(index)].constant {
            return Some(value);
        }
        // A variable that holds a function was most likely only declared ahead.
        value.is_function().then(|| self.note(Read::Cell(cell), value))?
    }

    fn index(&mut self, object: Value, key: Value) -> Option<Value> {
        let Some(table) = object.as_table() else {
            object.as_str()?;
            let (metatable, name) =
                (self.vm.metatable(object)?, self.vm.heap.event_name(Event::Index));
            self.note(Read::Metatable(name.into()), metatable.into())?;
            let methods = self.index(metatable.into(), name.into())?.as_table()?;
            return self.index(methods.into(), key);
        };
        let value = table.raw_get(key);
        // A metatable could give defaults, or make the entries weak.
        if table.is_frozen() && self.vm.metatable(object).is_none() {
            return self.note(Read::Metatable(object), Value::NIL).and(Some(value));
        }
        let name = key.as_str().filter(|name| name.is_short() && !value.is_nil())?;
        let is_likely_to_stay = value.is_function()
            || value.tag() == Tag::Table
            || table.shape().is_own && table.shape().is_stable(Some(name));
        is_likely_to_stay.then(|| self.note(Read::Field(table, name), value))?
    }

    fn run(&mut self, closure: Gc<Closure>, args: &[Value], depth: usize) -> Option<Values> {
        let proto = closure.proto;
        (depth <= DEEPEST && !proto.function.is_vararg && !proto.chunk.is_library).then_some(())?;
        let padded = args.iter().copied().chain(std::iter::repeat(Value::NIL));
        let mut frame =
            Registers { values: padded.take(proto.function.params.into()).collect(), top: 0 };
        let constant = |index: u32| proto.constants[index as usize];
        let read = |frame: &Registers, src| match src {
            Src::Reg(reg) => frame.get(reg),
            Src::Const(index) => Some(constant(index)),
        };
        let mut next = 0;
        loop {
            self.steps += 1;
            let instr =
                *proto.function.code.get(next as usize).filter(|_| self.steps <= MOST_STEPS)?;
            next += 1;
            match instr {
                Instr::Enter | Instr::Loop { .. } => {}
                Instr::Move { dst, src } => frame.set(dst, read(&frame, src).unwrap_or(UNKNOWN)),
                Instr::LoadNil { first, count } => {
                    (0..count).for_each(|n| frame.set(first + n, Value::NIL))
                }
                Instr::GetUpvalue { dst, upvalue } => {
                    frame.set(dst, self.upvalue(closure, upvalue)?)
                }
                Instr::GetGlobal { dst, upvalue, key } => {
                    let table = self.upvalue(closure, upvalue)?;
                    frame.set(dst, self.index(table, constant(key))?);
                }
                Instr::Get { dst, table, key } => {
                    frame.set(dst, self.index(frame.get(table)?, read(&frame, key)?)?)
                }
                Instr::Method { dst, object, key } => {
                    let object = frame.get(object)?;
                    frame.set(dst, self.index(object, constant(key))?);
                    frame.set(usize::from(dst) + 1, object);
                }
                Instr::Arith { op, dst, lhs, rhs } => {
                    let (a, b) = (read(&frame, lhs)?.as_number()?, read(&frame, rhs)?.as_number()?);
                    // The sign of a NaN is for the machine to decide.
                    let result = Value::from(arith(op, a, b).ok()?);
                    result
                        .as_float()
                        .is_none_or(|float| !float.is_nan())
                        .then(|| frame.set(dst, result))?;
                }
                Instr::Unary { op, dst, src } => {
                    frame.set(dst, unary_primitive(op, frame.get(src)?)?)
                }
                Instr::Jump { target } => next = target,
                Instr::Compare { op, lhs, rhs, jump_if, target } => {
                    let (a, b) = (read(&frame, lhs)?, read(&frame, rhs)?);
                    // Ordering strings is a call, and long ones take time.
                    [a, b].iter().all(is_small).then_some(())?;
                    self.branches += 1 + u32::from(op != CompareOp::Eq && a.tag() == Tag::Str);
                    next = if compare_primitives(op, a, b)? == jump_if { target } else { next };
                }
                Instr::Test { src, jump_if, target } => {
                    self.branches += 1;
                    next = if frame.get(src)?.is_truthy() == jump_if { target } else { next };
                }
                Instr::ForPrep { base, step, exit } if step != 0 => {
                    let (first, limit) =
                        (frame.get(base)?.as_int()?, frame.get(base + 1)?.as_int()?);
                    match last_iteration(first, limit, step.into()) {
                        Some(last) => {
                            frame.set(base + 1, last.into());
                            frame.set(base + 3, first.into());
                        }
                        None => next = exit,
                    }
                }
                Instr::ForLoop { base, step, header } => {
                    self.branches += 1;
                    let counter = frame.get(base)?.as_int()?;
                    if counter != frame.get(base + 1)?.as_int()? {
                        let counter = counter.wrapping_add(step.into());
                        [base, base + 3].into_iter().for_each(|reg| frame.set(reg, counter.into()));
                        next = header;
                    }
                }
                Instr::Call { func, args, results } => {
                    let given = self.call(&frame, func, args, depth)?;
                    let count =
                        if let Count::Fixed(count) = results { count.into() } else { given.len() };
                    let padded = given.into_iter().chain(std::iter::repeat(Value::NIL));
                    frame.top = usize::from(func) + count;
                    (usize::from(func)..frame.top)
                        .zip(padded)
                        .for_each(|(at, value)| frame.set(at, value));
                }
                Instr::TailCall { func, args } => return self.call(&frame, func, args, depth),
                Instr::Return { first, count } => return frame.list(first.into(), count),
                _ => return None,
            }
        }
    }

    fn call(&mut self, frame: &Registers, func: Reg, args: Count, depth: usize) -> Option<Values> {
        let (callee, args) = (frame.get(func)?, frame.list(usize::from(func) + 1, args)?);
        match callee.as_closure() {
            Some(closure) => self.run(closure, &args, depth + 1),
            None => self.call_native(callee.as_native()?, &args),
        }
    }

    fn call_native(&mut self, native: Gc<Native>, args: &[Value]) -> Option<Values> {
        let is_plain = |value: &Value| {
            is_small(value) && (value.tag() <= Tag::Float || value.tag() == Tag::Str)
        };
        args.iter().all(is_plain).then_some(())?;
        self.branches += 1;
        let def = Some(native.def()).filter(|def| !def.is_foreign)?;
        match def.builtin {
            Some(Builtin::Text(function @ (Text::Find | Text::Match))) => {
                // With subject or pattern this short, matching cannot backtrack for long.
                let is_tiny = |value: &Value| value.as_str().is_some_and(|text| text.len() <= 1);
                self.branches += 2;
                return args
                    .iter()
                    .take(2)
                    .any(is_tiny)
                    .then(|| search(self.vm, function, args))?;
            }
            Some(Builtin::Math(Math::Random)) => return None,
            Some(
                Builtin::Text(_) | Builtin::Math(_) | Builtin::Base(Base::Type | Base::ToNumber),
            ) => {}
            _ if matches!(def.name, "string.lower" | "string.upper") => {}
            _ => return None,
        }
        // Longer strings would have the native look for interrupts, and take them.
        let is_brief = |value: &Value| {
            value.as_str().is_none_or(|text| text.len() < Vm::STEPS_PER_UNIT as usize)
        };
        (args.len() <= 8 && args.iter().all(is_brief)).then(|| apply(self.vm, native, args))?
    }
}

/// The results of a native that has no effect, unless it fails.
pub fn apply(vm: &mut Vm, native: Gc<Native>, args: &[Value]) -> Option<Values> {
    let call: Values = [native.into()].into_iter().chain(args.iter().copied()).collect();
    // SAFETY: the list holds the native and its arguments, and outlives the call.
    match (native.def().call)(vm, unsafe { Args::new(call.as_ptr(), args.len()) }).ok()? {
        Ret::None => Some(Values::new()),
        Ret::One(value) => Some(smallvec![value]),
        Ret::Many => Some(vm.returns.iter().copied().collect()),
        _ => None,
    }
}

/// Those of `string.find` or `string.match`, if they are one range or one small string.
pub fn search(vm: &mut Vm, function: Text, args: &[Value]) -> Option<Values> {
    let (subject, pattern) = (args.first()?.as_str()?, args.get(1)?.as_str()?);
    let init = args.get(2).filter(|init| !init.is_nil()).map_or(Some(1), |init| init.as_int())?;
    let search = match function {
        Text::Match => Search::Match,
        _ if args.get(3).is_some_and(|is_plain| is_plain.is_truthy()) => Search::FindPlainly,
        _ => Search::Find,
    };
    Some(match search.span(vm, subject, pattern, init)? {
        None => smallvec![Value::NIL],
        // A longer one would be another object each time, and recordings would not agree.
        Some(span) if search == Search::Match => {
            let text = subject.bytes().get(span).filter(|text| text.len() <= Str::LONGEST_SHORT)?;
            smallvec![vm.heap.small_string(text).into()]
        }
        Some(span) => smallvec![(span.start as i64 + 1).into(), (span.end as i64).into()],
    })
}

fn is_small(value: &Value) -> bool {
    value.as_str().is_none_or(|text| text.len() <= 256)
}
