//! The collector: minor collections, and major ones that run whole or in slices.
//!
//! A minor collection marks [`Bitmap::Old`] from the roots and from what has been written to. It
//! stops at old objects, and treats every reference as strong. A major one marks
//! [`Bitmap::Reached`], and is the only kind that clears weak entries or frees old objects.
//!
//! Invariant: while a major collection marks in slices, a reached object that refers to one that is
//! not reached either waits to be scanned, or has passed the write barrier since the last slice.
//! Each slice follows a minor collection, whose barrier therefore serves both, and marks the roots
//! again. So a slice that runs out of work has reached all that the program can.

mod barrier;
mod finalizers;
mod marker;
mod owners;
mod pace;
mod survey;
mod verify;
mod weak;

use std::mem::replace;

use self::barrier::Written;
use self::finalizers::Finalizers;
pub use self::marker::{Marker, Object};
use self::owners::Owners;
pub(crate) use self::pace::Pace;
use self::pace::Plan;
use crate::gc::{Gc, Header};
use crate::heap::{Heap, interrupt};
use crate::memory::{Bitmap, List, Meter};
use crate::object::{Event, Proto};

/// Whoever uses a heap, and so knows its roots.
pub trait Mutator {
    fn heap(&mut self) -> &mut Heap;

    /// Marks the objects that it holds.
    fn trace_roots(&mut self, marker: &mut Marker);

    /// A major collection has marked all that the program can reach. Of what the mutator holds
    /// weakly, it must now mark or forget every object that is not [`Marker::is_marked`].
    fn settle_weak_references(&mut self, _marker: &mut Marker) {}

    /// Some shapes have died, and their addresses are about to be used again. This is called for
    /// each live prototype, whose instructions may compare shapes with those.
    fn forget_dead_shapes(_proto: &Proto) {}
}

/// How far a major collection has got. Dead objects stay intact until `SweepingBlocks`.
#[expect(clippy::large_enum_variant, reason = "a heap has only one")]
enum Phase {
    Idle,
    Marking(Marker),
    SweepingStrings,
    SweepingOwners,
    SweepingBlocks,
    ReleasingPages,
}

/// What the collector keeps between its pauses.
pub(crate) struct Collector {
    phase: Phase,
    written: Written,
    /// Objects that the next minor collection keeps, since only a major one may free them.
    tenured: List<Gc<Header>>,
    owners: Owners,
    finalizers: Finalizers,
    completed_majors: u64,
}

impl Collector {
    pub fn new(meter: &Meter) -> Collector {
        Collector {
            phase: Phase::Idle,
            written: Written::new(meter),
            tenured: meter.list(),
            owners: Owners::new(meter),
            finalizers: Finalizers::new(meter),
            completed_majors: 0,
        }
    }

    pub fn add_owner(&mut self, object: Gc<Header>) {
        self.owners.add(object);
    }

    /// The bytes of the lists that grow without a way to fail.
    fn list_bytes(&self) -> usize {
        self.finalizers.bytes() + self.owners.bytes()
    }

    fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }
}

/// Lets go of the room that a past peak needed.
fn shrink<T>(list: &mut List<T>) {
    list.shrink_to(2 * list.len().max(1024));
}

/// Collects as much as the pace calls for, or with `is_full` all garbage that there is.
///
/// # Safety
/// Every object that is used from now on must be reachable from the mutator's roots, and every
/// store of a reference must have passed [`Heap::barrier`].
pub unsafe fn collect(mutator: &mut impl Mutator, is_full: bool) {
    match mutator.heap().plan(is_full) {
        Plan::Minor => _ = collect_young(mutator),
        Plan::Slice(budget) => {
            let caused_work = collect_young(mutator);
            // Marking must outrun what the program has added to it since the last slice.
            let lead = if mutator.heap().collector.is_idle() { 0 } else { 2 * caused_work };
            advance(mutator, budget.saturating_add(lead));
        }
        Plan::Full => collect_all(mutator),
    }
    let heap = mutator.heap();
    heap.end_pause();
    if heap.has_due_finalizers() {
        heap.request(interrupt::FINALIZE);
    }
    heap.take_request(interrupt::COLLECT);
}

fn mark_roots(mutator: &mut impl Mutator, marker: &mut Marker) {
    mutator.trace_roots(marker);
    let heap = mutator.heap();
    marker.optional(heap.empty_array);
    heap.changes.iter().for_each(|(_, change)| change.trace(marker));
    heap.strings.trace(marker);
    heap.shapes.trace(marker);
}

/// A minor collection. It gives the work that it did beyond the roots.
fn collect_young(mutator: &mut impl Mutator) -> usize {
    let heap = mutator.heap();
    let mut marker = Marker::minor(&heap.meter).among(heap.space.old_bytes());
    mark_roots(mutator, &mut marker);
    let (heap, root_work) = (mutator.heap(), marker.work());
    let Collector { phase, written, tenured, owners, finalizers, .. } = &mut heap.collector;
    tenured.drain(..).for_each(|object| marker.object(object));
    written.rescan(&mut marker, |_| true);
    if let Phase::Marking(major) = phase {
        written.rescan(major, Marker::is_marked);
        written.report(&mut major.weak.surveys);
    }
    written.clear();
    marker.drain();
    // A larger nursery would not save what follows.
    let needed_work = marker.work();
    finalizers.trace(&mut marker);
    marker.drain();
    finalizers.queue_young(&mut marker);
    marker.drain();

    heap.lookups.clear();
    heap.appends.forget_dead(Bitmap::Old);
    heap.strings.promote(Bitmap::Old);
    // SAFETY: the promise that `collect` was given.
    unsafe { owners.sweep_young() };
    let old_before = heap.space.old_bytes();
    heap.space.sweep_young(&mut heap.context.bump);
    heap.pace_after_minor(needed_work, heap.space.old_bytes() - old_before);
    heap.verify_old_objects();
    marker.work() - root_work
}

fn major_marker(heap: &Heap) -> Marker {
    Marker::major(&heap.meter, heap.event_name(Event::Mode)).among(heap.space.old_bytes())
}

/// A whole major collection, which needs no minor one before it.
fn collect_all(mutator: &mut impl Mutator) {
    let heap = mutator.heap();
    match heap.collector.phase {
        Phase::Idle => {}
        // What it has reached may have died since.
        Phase::Marking(_) => heap.space.forget_reached(),
        _ => advance(mutator, usize::MAX),
    }
    let heap = mutator.heap();
    heap.collector.written.clear();
    heap.collector.tenured.clear();
    let mut marker = major_marker(heap);
    mark_roots(mutator, &mut marker);
    finish_marking(mutator, marker, true);
}

/// Does about `budget` units of a major collection's work, and starts one if none is in progress.
/// A minor collection must have come just before, unless only sweeping is left.
fn advance<M: Mutator>(mutator: &mut M, mut budget: usize) {
    loop {
        let heap = mutator.heap();
        let Heap { collector, strings, space, pace, .. } = heap;
        let (next, is_done) = match replace(&mut collector.phase, Phase::Idle) {
            Phase::Idle => {
                let marker = major_marker(heap);
                heap.collector.phase = Phase::Marking(marker.sliced(heap.pace.is_stressed()));
                continue;
            }
            Phase::Marking(mut marker) => {
                mark_roots(mutator, &mut marker);
                if marker.advance(&mut budget) {
                    finish_marking(mutator, marker, false);
                    continue;
                }
                ([Phase::Marking(marker), Phase::Idle], false)
            }
            now @ Phase::SweepingStrings => {
                ([now, Phase::SweepingOwners], strings.sweep(&mut budget))
            }
            now @ Phase::SweepingOwners => {
                // SAFETY: the promise that `collect` was given.
                let is_done = unsafe { collector.owners.sweep(&mut budget, M::forget_dead_shapes) };
                ([now, Phase::SweepingBlocks], is_done)
            }
            now @ Phase::SweepingBlocks => {
                let is_done = space.sweep(&mut budget);
                if is_done {
                    heap.pace_after_major();
                }
                ([now, Phase::ReleasingPages], is_done)
            }
            now @ Phase::ReleasingPages => {
                ([now, Phase::Idle], space.shrink_to(pace.resident_goal(), &mut budget))
            }
        };
        let ([now, next], collector) = (next, &mut mutator.heap().collector);
        collector.phase = if is_done { next } else { now };
        collector.completed_majors += u64::from(collector.is_idle());
        if !is_done || collector.is_idle() {
            return;
        }
    }
}

/// The step that the program may not interrupt: it marks the rest, clears weak entries, finds the
/// finalizers that are due, and so decides what is dead. A whole collection then sweeps at once.
fn finish_marking(mutator: &mut impl Mutator, mut marker: Marker, is_whole: bool) {
    let heap = mutator.heap();
    marker.take_up_weak_tables();
    marker.converge();
    // What is marked from here on is garbage that must stay for now.
    marker.start_weighing();
    marker.mark_deferred_keys();
    marker.clear_weak_values();
    heap.collector.finalizers.trace(&mut marker);
    marker.mark_deferred_keys();
    heap.collector.finalizers.queue_all(&mut marker);
    marker.mark_deferred_keys();
    marker.clear_weak_values();
    marker.clear_weak_keys();
    heap.pace.set_doomed(marker.stop_weighing());
    // The collector changes weak tables without telling their watchers.
    for table in marker.weak_tables() {
        match table.shape().is_own {
            true => table.shape().break_watches(heap),
            false => table.note_nil_slots(heap),
        }
    }
    mutator.settle_weak_references(&mut marker);
    marker.drain();

    let heap = mutator.heap();
    if !is_whole {
        heap.verify_reached_objects();
    }
    heap.lookups.clear();
    heap.appends.forget_dead(Bitmap::Reached);
    heap.strings.promote(Bitmap::Reached);
    heap.strings.start_sweep();
    // SAFETY: the promise that `collect` was given.
    unsafe { heap.collector.owners.start_sweep(&mut heap.shapes) };
    heap.space.start_sweep(&mut heap.context.bump);
    heap.pace.forget_young();
    heap.collector.written.shrink();
    shrink(&mut heap.collector.tenured);
    heap.collector.phase = Phase::SweepingStrings;
    let oversized = marker.into_oversized_tables();
    if is_whole {
        advance(mutator, usize::MAX);
    }
    for table in oversized.into_iter().filter(|table| table.is_oversized()) {
        table.shrink(mutator.heap());
    }
}

impl Heap {
    /// Keeps `object` at least until a major collection, which is when weak caches are cleaned.
    pub fn tenure<T>(&mut self, object: Gc<T>) {
        self.collector.tenured.push(object.erase());
    }

    /// How many major collections have ended.
    pub fn completed_majors(&self) -> u64 {
        self.collector.completed_majors
    }
}
