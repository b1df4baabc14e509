//! When to collect, and when the heap has passed its limit.
//!
//! Invariant: the bytes allocated between two collections grow with the work that a collection
//! takes, so the collector's time stays in proportion to what a program allocates.

use crate::heap::{Heap, interrupt};
use crate::memory::system_can_spare;
use crate::value::Value;

/// All sizes are bytes.
pub(crate) struct Pace {
    /// Handed out for objects since the last collection.
    allocated: usize,
    /// How much the footprint may grow before the next.
    nursery: usize,
    /// What the meter said after the last collection.
    metered: usize,
    /// What the last major collection found that the program can reach.
    live: usize,
    /// What it had to keep besides, for finalizers and as the keys of dead weak values.
    doomed: usize,
    allocated_since_major: usize,
    /// How many times `live` may be allocated without a major collection.
    patience: usize,
    /// The program has weak tables or finalizers, so it can tell whether collections happen.
    is_observed: bool,
    is_stopped: bool,
    /// The most that may be live.
    limit: usize,
}

const MIN_NURSERY: usize = 1 << 20;
/// A heap below this size is not expected to exhaust the system.
const SMALL_HEAP: usize = 4 << 20;
/// What is left free for allocations that cannot fail, such as the compiler's.
const MARGIN: usize = 32 << 20;
/// Old objects can die while no new ones get old. Patience doubles while a look finds none.
const PATIENCE: std::ops::RangeInclusive<usize> = 4..=16;

impl Default for Pace {
    fn default() -> Pace {
        Pace {
            allocated: 0,
            nursery: MIN_NURSERY,
            metered: 0,
            live: 0,
            doomed: 0,
            allocated_since_major: 0,
            patience: *PATIENCE.start(),
            is_observed: false,
            is_stopped: false,
            limit: usize::MAX,
        }
    }
}

impl Pace {
    pub(super) fn set_doomed(&mut self, bytes: usize) {
        self.doomed = bytes;
    }

    /// The size of the old objects at which a major collection is due.
    fn major_threshold(&self) -> usize {
        2 * self.live + self.doomed + MIN_NURSERY
    }

    /// Whether so much has been allocated that a major collection is due whatever survived.
    fn has_waited_long(&self) -> bool {
        let volume = match self.is_observed {
            true => PATIENCE.start() * self.live,
            false => self.patience * (self.live + MIN_NURSERY),
        };
        self.allocated_since_major >= volume
    }

    fn largest_nursery(&self) -> usize {
        self.live / 2 + 2 * MIN_NURSERY
    }

    /// Nothing can be collected before the next poll, so until then the heap may reach this.
    fn ceiling(&self) -> usize {
        self.limit.saturating_add(self.limit / 2)
    }
}

impl Heap {
    pub fn set_limit(&mut self, bytes: Option<usize>) {
        self.pace.limit = bytes.unwrap_or(usize::MAX);
        self.pace.nursery = self.pace.nursery.min(self.pace.limit / 8);
        self.space.set_frugal(bytes.is_some());
    }

    #[inline]
    pub fn limit(&self) -> Option<usize> {
        Some(self.pace.limit).filter(|&limit| limit != usize::MAX)
    }

    /// A stopped collector runs only when it is told to, or when the heap passes its limit.
    pub fn set_stopped(&mut self, is_stopped: bool) {
        self.pace.is_stopped = is_stopped;
    }

    pub fn is_stopped(&self) -> bool {
        self.pace.is_stopped
    }

    /// Notes that the program can tell whether collections happen, and says whether that is new.
    pub fn observe_collections(&mut self) -> bool {
        !std::mem::replace(&mut self.pace.is_observed, true)
    }

    pub fn are_collections_observed(&self) -> bool {
        self.pace.is_observed
    }

    /// What counts against the limit.
    #[inline]
    fn footprint(&self) -> usize {
        self.space.live_bytes() + self.pace.allocated + self.meter.bytes()
    }

    /// The size of the largest thing that may be made now.
    #[inline]
    pub fn room(&self) -> usize {
        self.pace.ceiling().saturating_sub(self.footprint()).min(self.pace.limit)
    }

    /// Whether the system would give `bytes` to code that has no way to fail.
    pub fn can_spare(&self, bytes: usize) -> bool {
        bytes < SMALL_HEAP || system_can_spare(bytes)
    }

    /// Counts bytes towards the next collection, as if objects had taken them.
    #[inline]
    pub fn count_towards_collection(&mut self, bytes: usize) {
        self.pace.allocated += bytes;
        self.notice_growth();
    }

    /// Asks for a collection if the footprint has grown enough since the last.
    #[inline]
    pub fn notice_growth(&self) {
        let grown = self.pace.allocated + self.meter.bytes().saturating_sub(self.pace.metered);
        if grown >= self.pace.nursery && (!self.pace.is_stopped || self.is_over_limit()) {
            self.request(interrupt::COLLECT);
        }
    }

    /// Counts garbage that was optimized away, for a program that may wait to see it collected.
    /// Only a major collection is sure to show, so this causes no minor ones.
    pub fn charge_removed_garbage(&mut self, bytes: usize) {
        if !self.pace.is_stopped {
            self.pace.allocated_since_major = self.pace.allocated_since_major.saturating_add(bytes);
            if self.is_major_due() {
                self.request(interrupt::COLLECT);
            }
        }
    }

    /// Whether the system would refuse what the program may need before its next collection.
    /// Most of that could fail gracefully, but not the running `stack` or the VM's own lists.
    pub fn is_exhausted(&self, stack: usize) -> bool {
        let (lists, footprint) =
            (self.collector.list_bytes() + self.strings.bytes(), self.footprint());
        let needed = 4 * lists + 2 * stack + 3 * self.pace.nursery + self.space.live_bytes() / 16;
        self.space.is_on_reserve()
            || footprint > SMALL_HEAP && !system_can_spare(needed + footprint.min(MARGIN))
    }

    fn is_over_limit(&self) -> bool {
        self.footprint() > self.pace.limit || self.is_too_resident()
    }

    /// Objects never move, so a few can keep many blocks resident. This bounds that too.
    fn is_too_resident(&self) -> bool {
        let most = self.pace.ceiling().saturating_add(4 * MIN_NURSERY);
        self.space.resident_bytes() + self.meter.bytes() > most
    }

    /// Whether the collection that has just ended left more than the limit allows. What only waits
    /// for its finalizer may pass the limit, though not the ceiling.
    pub fn keeps_too_much(&self) -> bool {
        let footprint = self.footprint();
        footprint.saturating_sub(self.pace.doomed) > self.pace.limit
            || footprint > self.pace.ceiling()
            || self.is_too_resident()
    }

    /// The bytes in objects that have not been found dead, and in all else that is counted.
    pub fn bytes_in_use(&self) -> usize {
        self.footprint() - self.space.unused_bytes(&self.context.bump)
    }

    pub(super) fn is_major_due(&self) -> bool {
        let old = self.space.live_bytes() + self.pace.metered;
        old >= self.pace.major_threshold() || self.pace.has_waited_long() || self.is_over_limit()
    }

    /// Counts a requested step of `bytes` towards a major collection, and tells if that is due.
    pub fn step_completes_cycle(&mut self, bytes: usize) -> bool {
        let pace = &mut self.pace;
        let credit = bytes.max(8 << 10).saturating_mul(32);
        pace.allocated_since_major = pace.allocated_since_major.saturating_add(credit);
        pace.allocated_since_major >= 8 * pace.live
    }

    /// Ends a collection that looked at `work` values.
    pub(super) fn set_pace(&mut self, is_major: bool, work: usize) {
        let (metered, pace) = (self.meter.bytes(), &mut self.pace);
        let grown = pace.allocated + metered.saturating_sub(pace.metered);
        if is_major {
            let live = (self.space.live_bytes() + metered).saturating_sub(pace.doomed);
            if live < pace.live / 4 * 3 {
                pace.patience = *PATIENCE.start();
            } else if pace.has_waited_long() {
                pace.patience = (2 * pace.patience).min(*PATIENCE.end());
            }
            (pace.live, pace.allocated_since_major) = (live, 0);
        } else {
            pace.allocated_since_major = pace.allocated_since_major.saturating_add(grown);
            // Rescanning deep stacks and large remembered arrays must not dominate, and objects
            // that survive a small nursery often die in a larger one.
            let wanted = work * 8 * size_of::<Value>();
            pace.nursery = wanted.max(pace.nursery / 4 * 3).max(MIN_NURSERY);
        }
        (pace.allocated, pace.metered) = (0, metered);
        pace.nursery = pace.nursery.min(pace.largest_nursery()).min(pace.limit / 8);
        if is_major {
            // Pages that the next cycles may well use again are kept, since faults are slow.
            let wanted = 2 * pace.major_threshold() + MARGIN;
            self.space.shrink_to(wanted.min(pace.limit.saturating_sub(metered)));
        }
    }
}
