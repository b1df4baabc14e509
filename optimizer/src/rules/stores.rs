//! `stores`: delays a store that may soon be overwritten, and drops it if it is.
//!
//! Invariant: delayed stores touch different places, so their order is free. One is performed
//! before anything that may read or write its place, and before paths join. A guard in between
//! lists it in its snapshot.

use crate::Pass;
use crate::rules::operations::Store;

use crate::emitter::Emitter;
use crate::facts::{DelayedStore, Facts, memory, tags};
use crate::rules::force::flush_stores;

/// The most stores that a path delays. Each makes the snapshots after it larger.
const MAX_DELAYED: usize = 8;

/// Drops the store that this one overwrites, performs those in its way, and tells whether it
/// need not be emitted now.
pub fn delay(
    facts: &mut Facts,
    out: &mut Emitter,
    store: &Store,
    may_be_overwritten: &dyn Fn(&Facts) -> bool,
) -> bool {
    let &Store { access, value, content } = store;
    let is_overwritten = |facts: &Facts, delayed| memory::is_same_place(facts, delayed, access);
    let dead = facts.take_delayed_store(is_overwritten);
    if let Some(dead) = dead {
        out.note_rewrite(dead.source, Pass::Stores, "overwritten");
        if dead.old_content.is_some_and(|old| tags::is_same(facts, old, content)) {
            out.note_rule(Pass::Stores, "puts the old value back");
            return true;
        }
    }
    let delays = facts.has(Pass::Stores)
        && !facts.place(access.descr).unmanaged
        && facts.delayed_stores().len() < MAX_DELAYED
        && may_be_overwritten(facts);
    flush_stores(facts, out, |facts, delayed| {
        delayed.descr == access.descr && (!delays || memory::may_alias(facts, delayed, access))
    });
    if delays {
        let old_content =
            dead.map_or_else(|| memory::cached(facts, access), |dead| dead.old_content);
        facts.delay_store(DelayedStore { access, value, old_content, source: out.source() });
    }
    delays
}
