//! `virtuals`: keeps a new object as a list of values, and allocates it only where it escapes.
//!
//! Invariant: nothing that exists refers to a virtual object, so no call, store or other reference
//! can reach it. Once forced, it is an ordinary reference on that path.

use moonwake_ir::{Descr, Opcode};
use smallvec::SmallVec;

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::{Access, Contents, Facts, Val, VirtualType};
use crate::rules::operations::{Allocation, ArrayCopy, Store};
use crate::rules::{compute_with, load, store};

/// The longest virtual array.
const MAX_LENGTH: i64 = 64;

/// The longest copy from or to a real array that becomes single loads or stores.
const MAX_UNROLLED: usize = 8;

pub fn allocate(facts: &mut Facts, out: &mut Emitter, new: &Allocation) -> Option<Val> {
    let contents = match facts.as_int(new.length) {
        _ if new.length == Val::NONE => {
            Contents { ty: VirtualType::Object(new.ty), slots: SmallVec::new() }
        }
        Some(length @ 0..=MAX_LENGTH) => {
            let zero = facts.initial(Descr::Type(new.ty));
            let slots = (0..length as u32).map(|index| (index, zero)).collect();
            Contents { ty: VirtualType::Array(new.ty), slots }
        }
        _ => return None,
    };
    out.note_rule(Pass::Virtuals, "allocated only where it escapes");
    Some(facts.new_virtual(out.source(), contents))
}

pub fn length(facts: &mut Facts, out: &mut Emitter, access: &Access) -> Option<Val> {
    let array = facts
        .contents_of(access.object)
        .filter(|contents| matches!(contents.ty, VirtualType::Array(_)))?;
    out.note_rule(Pass::Virtuals, "length of a virtual array");
    Some(facts.int(array.slots.len() as i64))
}

/// The slot that an access means, if the object is virtual and has one for certain.
fn slot_key(facts: &Facts, Access { descr, object, index }: Access) -> Option<u32> {
    let contents = facts.contents_of(object)?;
    match (contents.ty, descr) {
        (VirtualType::Object(_), Descr::Field(field)) => Some(field.0),
        (VirtualType::Array(id), Descr::Type(accessed)) if id == accessed => {
            let index = u32::try_from(facts.as_int(index)?).ok()?;
            ((index as usize) < contents.slots.len()).then_some(index)
        }
        _ => None,
    }
}

pub fn read(facts: &mut Facts, out: &mut Emitter, access: &Access) -> Option<Val> {
    let key = slot_key(facts, *access)?;
    out.note_rule(Pass::Virtuals, "read from a virtual");
    facts.contents_of(access.object)?.get(key).or_else(|| Some(facts.initial(access.descr)))
}

pub fn write(facts: &mut Facts, out: &mut Emitter, store: &Store) -> Option<()> {
    let key = slot_key(facts, store.access)?;
    out.note_rule(Pass::Virtuals, "written to a virtual");
    facts.set_slot(store.access.object, key, store.content);
    Some(())
}

/// Copies item by item, which keeps the arrays virtual.
pub fn copy_items(facts: &mut Facts, out: &mut Emitter, copy: &ArrayCopy) -> Option<()> {
    let &ArrayCopy { descr, args: [source, target, source_start, target_start, count] } = copy;
    let count = facts.as_int(count).filter(|count| (0..=MAX_LENGTH).contains(count))?;
    let is_virtual = |object, index| slot_key(facts, Access { descr, object, index }).is_some();
    let is_worthwhile = match (is_virtual(source, source_start), is_virtual(target, target_start)) {
        (true, true) => true,
        (false, false) => count == 0,
        _ => count as usize <= MAX_UNROLLED,
    };
    if !is_worthwhile {
        return None;
    }
    out.note_rule(Pass::Virtuals, "copied item by item");
    let items: SmallVec<[Val; MAX_UNROLLED]> = (0..count)
        .map(|offset| {
            let index = sum_of(facts, out, source_start, offset);
            load(facts, out, Access { descr, object: source, index })
        })
        .collect();
    for (offset, item) in (0..).zip(items) {
        let index = sum_of(facts, out, target_start, offset);
        store(facts, out, Access { descr, object: target, index }, item, &|_| false);
    }
    Some(())
}

/// An index plus a constant, which is constant if the index is, whichever passes are on.
fn sum_of(facts: &mut Facts, out: &mut Emitter, start: Val, offset: i64) -> Val {
    match facts.as_int(start) {
        Some(start) => facts.int(start.wrapping_add(offset)),
        None => compute_with(facts, out, Opcode::IntAdd, start, offset),
    }
}
