//! `stores`: delays a store that may soon be overwritten, and drops it if it is.
//!
//! Invariant: delayed stores touch different places, so their order is free. One is performed
//! before anything that may read or write its place, and before paths join. A guard in between
//! lists it in its snapshot.

use crate::Pass;

use crate::emitter::Emitter;
use crate::facts::{Access, DelayedStore, Facts, Val, memory};
use crate::rules::force::flush_stores;

/// The most stores that a path delays. Each makes the snapshots after it larger.
const MAX_DELAYED: usize = 8;

/// Drops the store that this one overwrites, performs those in its way, and tells whether it is
/// delayed in turn.
pub fn delay(
    facts: &mut Facts,
    out: &mut Emitter,
    access: Access,
    value: Val,
    may_be_overwritten: &dyn Fn(&Facts) -> bool,
) -> bool {
    let is_overwritten = |facts: &Facts, delayed| memory::is_same_place(facts, delayed, access);
    if let Some(dead) = facts.take_delayed_store(is_overwritten) {
        out.note_rewrite(dead.source, Pass::Stores, "overwritten");
    }
    let delays = facts.has(Pass::Stores)
        && !facts.place(access.descr).unmanaged
        && facts.delayed_stores().len() < MAX_DELAYED
        && may_be_overwritten(facts);
    flush_stores(facts, out, |facts, delayed| {
        delayed.descr == access.descr && (!delays || memory::may_alias(facts, delayed, access))
    });
    if delays {
        facts.delay_store(DelayedStore { access, value, source: out.source() });
    }
    delays
}
