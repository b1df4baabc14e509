//! The rules: what becomes of one operation, given the facts.
//!
//! A rule is a function of the [`Facts`], the [`Emitter`] and an operation. It gives the
//! operation's outcome, or declines with `None`. The lists below are tried in order, and an
//! operation that no rule takes is emitted. **To add a rule, write its function and name it in one
//! list.**
//!
//! Invariant: a rule's result is usable on the current path, and equals what the operation gives.
//! A rule may run further operations through this module, but only simpler ones, so that it ends.
//! It sees no raw graph, no other path, and no join or loop.

mod algebra;
pub mod boxes;
pub mod calls;
pub mod cse;
mod division;
pub mod fold;
pub mod force;
pub mod guards;
mod heap;
pub mod memo;
pub mod operations;
pub mod ranges;
mod stores;
mod strengthen;
pub mod strings;
mod virtuals;

use moonwake_ir::{Descr, Kind, Opcode, TypeId};

use crate::emitter::Emitter;
use crate::facts::learn::refine;
use crate::facts::{Access, Def, Expr, Facts, Val, memory, prove};
use crate::rules::cse::share;
use crate::rules::force::emit_allocation;
use crate::rules::operations::{Allocation, ArrayCopy, Call, Guard, Store};
use crate::{Escape, Pass};

/// A rule, with the pass that switches it.
type Rule<Op, Outcome = Val> = (Pass, fn(&mut Facts, &mut Emitter, &Op) -> Option<Outcome>);

/// For arithmetic and comparisons whose result is not a known constant.
const ARITHMETIC: &[Rule<Expr>] = &[
    (Pass::Algebra, algebra::simplify),
    (Pass::Division, division::divide),
    (Pass::Strings, strings::compare_with_literal),
];
const ALLOCATIONS: &[Rule<Allocation>] = &[(Pass::Virtuals, virtuals::allocate)];
/// For `arraylen_gc`, as an access without an index.
const LENGTHS: &[Rule<Access>] =
    &[(Pass::Virtuals, virtuals::length), (Pass::Strings, strings::length)];
const LOADS: &[Rule<Access>] = &[
    (Pass::Virtuals, virtuals::read),
    (Pass::Strings, strings::read),
    (Pass::Heap, heap::known_content),
];
const STORES: &[Rule<Store, ()>] =
    &[(Pass::Virtuals, virtuals::write), (Pass::Heap, heap::redundant_store)];
const COPIES: &[Rule<ArrayCopy, ()>] = &[(Pass::Virtuals, virtuals::copy_items)];
/// For calls that matter only for their result.
const CALLS: &[Rule<Call>] = &[
    (Pass::Fold, fold::constant_call),
    (Pass::Cse, cse::repeated_call),
    (Pass::Strings, strings::call),
    (Pass::Memo, memo::tabulate),
];
/// For guards that may fail, and resume the guest if they do.
const GUARDS: &[Rule<Guard, ()>] = &[(Pass::Strengthen, strengthen::merge_into_earlier)];

#[inline(always)]
fn apply<Op, Outcome>(
    rules: &[Rule<Op, Outcome>],
    facts: &mut Facts,
    out: &mut Emitter,
    op: &Op,
) -> Option<Outcome> {
    for &(pass, rule) in rules {
        if facts.has(pass)
            && let Some(outcome) = rule(facts, out, op)
        {
            return Some(outcome);
        }
    }
    None
}

/// The value of arithmetic or of a comparison.
pub fn compute(facts: &mut Facts, out: &mut Emitter, opcode: Opcode, a: Val, b: Val) -> Val {
    let (a, b) = (facts.resolve(a), facts.resolve(b));
    if matches!(opcode, Opcode::IntLt | Opcode::IntLe)
        && let Some(start) = facts.as_int(a)
    {
        facts.flags_mut().likely_count = Some((start, b));
    }
    if let Some(constant) = fold::constant_result(facts, opcode, a, b) {
        out.note_rule(Pass::Fold, "constant arguments");
        return facts.constant(constant);
    }
    let expr = prove::ordered(facts, Expr::new(opcode, a, b));
    let fact = match ranges::predict(facts, out, expr) {
        Ok(constant) => return constant,
        Err(fact) => fact,
    };
    if let Some(simpler) = apply(ARITHMETIC, facts, out, &expr) {
        refine(facts, simpler, fact);
        return simpler;
    }
    let kind = opcode.signature().map_or(Kind::Int, |(_, result)| result);
    share(facts, out, expr, kind, fact)
}

/// Computes `opcode` with a constant on the right.
pub fn compute_with(facts: &mut Facts, out: &mut Emitter, opcode: Opcode, a: Val, b: i64) -> Val {
    let b = facts.int(b);
    compute(facts, out, opcode, a, b)
}

pub fn allocate(facts: &mut Facts, out: &mut Emitter, ty: TypeId, length: Val) -> Val {
    let length = facts.resolve(length);
    apply(ALLOCATIONS, facts, out, &Allocation { ty, length }).unwrap_or_else(|| {
        let object = facts.fresh(Def::Object(out.source()), Kind::Ref);
        let var = emit_allocation(facts, out, object, ty, length);
        if facts.has(Pass::Virtuals) {
            out.note_forcing(var, out.source(), Escape::Length);
        }
        object
    })
}

pub fn array_length(facts: &mut Facts, out: &mut Emitter, descr: Descr, array: Val) -> Val {
    let access = Access { descr, object: facts.resolve(array), index: Val::NONE };
    apply(LENGTHS, facts, out, &access).unwrap_or_else(|| heap::keep_length(facts, out, access))
}

pub fn load(facts: &mut Facts, out: &mut Emitter, written: Access) -> Val {
    let access = memory::resolve(facts, written);
    // An earlier load may have been made before its object or index was known to equal another.
    if access != written
        && let Some(value) = cse::repeated_load(facts, out, written)
    {
        return value;
    }
    apply(LOADS, facts, out, &access).unwrap_or_else(|| heap::keep_load(facts, out, access))
}

/// `may_be_overwritten` tells whether a like store follows soon, which makes a delay worthwhile.
pub fn store(
    facts: &mut Facts,
    out: &mut Emitter,
    access: Access,
    value: Val,
    may_be_overwritten: &dyn Fn(&Facts) -> bool,
) {
    let access = memory::resolve(facts, access);
    let store = Store { access, value, content: heap::truncate(facts, out, access.descr, value) };
    if apply(STORES, facts, out, &store).is_none() {
        heap::keep_store(facts, out, &store, may_be_overwritten);
    }
}

pub fn copy_array(facts: &mut Facts, out: &mut Emitter, descr: Descr, args: [Val; 5]) {
    let copy = ArrayCopy { descr, args: args.map(|arg| facts.resolve(arg)) };
    if apply(COPIES, facts, out, &copy).is_none() {
        heap::keep_copy(facts, out, &copy);
    }
}

/// The result of a call, if it need not be made.
pub fn avoid_call(facts: &mut Facts, out: &mut Emitter, call: &Call) -> Option<Val> {
    apply(CALLS, facts, out, call)
}

/// Tells whether a guard need not be emitted.
pub fn avoid_guard(facts: &mut Facts, out: &mut Emitter, guard: &Guard) -> bool {
    apply(GUARDS, facts, out, guard).is_some()
}
