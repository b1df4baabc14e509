//! `heap`: removes loads and stores of values that are known to be in place, and emits the others.
//!
//! Invariant: after an access is emitted, the heap cache and the delayed stores are still true.

use moonwake_ir::{Descr, Exit, Kind, Opcode, Storage};

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::learn::{learn_access, learn_object};
use crate::facts::{Access, Def, Expr, Fact, Facts, Range, Val, memory, prove, tags};
use crate::rules::cse::{share, share_as};
use crate::rules::force::{emit_store, emit_value, flush_stores, force_if_virtual, operands};
use crate::rules::operations::{ArrayCopy, Store};
use crate::rules::{compute_with, stores};

fn loaded_fact(storage: Storage) -> Fact {
    match storage {
        Storage::U8 => Fact::Int(Range::BYTE, None),
        Storage::U32 => Fact::Int(Range::U32, None),
        _ => Fact::Unknown,
    }
}

/// What a place holds after `value` is stored into it.
pub fn truncate(facts: &mut Facts, out: &mut Emitter, descr: Descr, value: Val) -> Val {
    match loaded_fact(facts.place(descr).storage) {
        Fact::Int(fits, _) if !facts.range(value).within(fits) => {
            compute_with(facts, out, Opcode::IntAnd, value, fits.hi)
        }
        _ => value,
    }
}

pub fn known_content(facts: &mut Facts, out: &mut Emitter, access: &Access) -> Option<Val> {
    if facts.place(access.descr).immutable {
        return None;
    }
    let value = memory::cached(facts, *access)?;
    out.note_rule(Pass::Heap, "known content");
    Some(value)
}

pub fn redundant_store(facts: &mut Facts, out: &mut Emitter, store: &Store) -> Option<()> {
    let old = memory::cached(facts, store.access)?;
    tags::is_same(facts, old, store.content)
        .then(|| out.note_rule(Pass::Heap, "value is there already"))
}

pub fn keep_length(facts: &mut Facts, out: &mut Emitter, access: Access) -> Val {
    let length = share_as(
        facts,
        out,
        Expr::length_of(access.object),
        access.descr,
        Kind::Int,
        Fact::Unknown,
    );
    learn_object(facts, access.object, None);
    length
}

pub fn keep_load(facts: &mut Facts, out: &mut Emitter, access: Access) -> Val {
    force_if_virtual(facts, out, access.object);
    let (place, expr) = (facts.place(access.descr), access.as_load());
    let (kind, fact) = (place.storage.kind(), loaded_fact(place.storage));
    let value = if place.immutable {
        share(facts, out, expr, kind, fact)
    } else {
        flush_stores(facts, out, |facts, delayed| memory::may_alias(facts, delayed, access));
        let value = facts.fresh(Def::Opaque, kind);
        emit_value(facts, out, value, fact, expr.opcode, expr.descr, &expr.args);
        memory::remember_load(facts, access, value, out.source());
        value
    };
    learn_access(facts, access.object, access.index);
    value
}

pub fn keep_store(
    facts: &mut Facts,
    out: &mut Emitter,
    store: &Store,
    may_be_overwritten: &dyn Fn(&Facts) -> bool,
) {
    let &Store { access, value, content } = store;
    force_if_virtual(facts, out, access.object);
    if facts.place(access.descr).immutable || !stores::delay(facts, out, store, may_be_overwritten)
    {
        emit_store(facts, out, access, value);
    }
    memory::forget_stored(facts, access.descr, |facts, entry| {
        memory::may_alias(facts, entry.access, access)
            && !tags::is_same(facts, entry.value, content)
    });
    memory::remember_store(facts, access, content, out.source());
    learn_access(facts, access.object, access.index);
}

pub fn keep_copy(facts: &mut Facts, out: &mut Emitter, copy: &ArrayCopy) {
    flush_stores(facts, out, |_, delayed| delayed.descr == copy.descr);
    let args = operands(facts, out, &copy.args);
    out.emit(Opcode::CopyItems, copy.descr, &args, None, Exit::None);
    memory::forget_stored(facts, copy.descr, |facts, entry| {
        prove::same_object(facts, facts.resolve(entry.access.object), copy.args[1]) != Some(false)
    });
}
