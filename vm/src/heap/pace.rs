//! When to collect, and when the heap has passed its limit.
//!
//! Invariant: the bytes allocated between two collections grow with the work that a collection
//! takes, so the collector's time stays in proportion to what a program allocates.

use super::{Heap, interrupt};
use crate::value::Value;

/// All sizes are bytes.
pub struct Pace {
    /// Handed out since the last collection.
    allocated: usize,
    /// How much may be handed out before the next.
    nursery: usize,
    /// Owned outside the heap by old objects.
    pub(super) external: usize,
    /// The running stack, at the last collection.
    stack: usize,
    live_after_major: usize,
    allocated_since_major: usize,
    /// The program has weak tables or finalizers, so it can tell whether collections happen.
    pub observed: bool,
    pub stopped: bool,
    /// The most that may be live.
    pub limit: usize,
}

const MIN_NURSERY: usize = 1 << 20;
/// A heap below this size is not expected to exhaust the system.
const LARGE_HEAP: usize = 32 << 20;

impl Default for Pace {
    fn default() -> Pace {
        Pace {
            allocated: 0,
            nursery: MIN_NURSERY,
            external: 0,
            stack: 0,
            live_after_major: 0,
            allocated_since_major: 0,
            observed: false,
            stopped: false,
            limit: usize::MAX,
        }
    }
}

impl Pace {
    /// The size of the old objects at which a major collection is due.
    fn major_threshold(&self) -> usize {
        2 * self.live_after_major + MIN_NURSERY
    }

    fn largest_nursery(&self) -> usize {
        self.live_after_major / 2 + 2 * MIN_NURSERY
    }

    /// Objects never move, so a few can keep many blocks resident. This bounds that too.
    fn most_resident(&self) -> usize {
        self.limit.saturating_add(self.limit / 2 + 4 * MIN_NURSERY)
    }
}

impl Heap {
    pub fn set_limit(&mut self, bytes: Option<usize>) {
        self.pace.limit = bytes.unwrap_or(usize::MAX);
        self.pace.nursery = self.pace.nursery.min(self.pace.limit / 8);
        self.space.set_frugal(bytes.is_some());
    }

    pub fn has_limit(&self) -> bool {
        self.pace.limit != usize::MAX
    }

    fn old_bytes(&self) -> usize {
        self.space.live_bytes() + self.pace.external + self.pace.stack
    }

    /// The bytes in the heap's own lists. A finalizer passes through three.
    fn bytes_in_lists(&self) -> usize {
        let finalizers =
            2 * size_of_val(&self.finalizable[..]) + size_of_val(&self.to_finalize[..]);
        self.strings.size() + finalizers + size_of_val(&self.owners[..])
    }

    fn bytes_outside(&self) -> usize {
        self.pace.external + self.pace.stack + self.bytes_in_lists()
    }

    /// What counts against the limit.
    fn footprint(&self) -> usize {
        self.space.live_bytes() + self.pace.allocated + self.bytes_outside()
    }

    /// The size of the largest object that may be made now. Nothing can be collected before the next
    /// poll, so until then the heap may pass its limit by half.
    pub fn room(&self) -> usize {
        let limit = self.pace.limit;
        limit.saturating_add(limit / 2).saturating_sub(self.footprint()).min(limit)
    }

    /// Counts bytes towards the next collection.
    pub fn charge(&mut self, bytes: usize) {
        self.pace.allocated += bytes;
        if self.pace.allocated >= self.pace.nursery && (!self.pace.stopped || self.is_over_limit())
        {
            self.request(interrupt::COLLECT);
        }
    }

    /// Counts garbage that was optimized away, for a program that may wait to see it collected.
    /// Only a major collection shows, so this causes no minor ones.
    pub fn charge_removed_garbage(&mut self, bytes: usize) {
        if !self.pace.stopped {
            self.pace.allocated_since_major = self.pace.allocated_since_major.saturating_add(bytes);
            if self.is_major_due() {
                self.request(interrupt::COLLECT);
            }
        }
    }

    /// Whether the system would refuse what the program may need before its next collection.
    /// Most of that could fail gracefully, but not the running `stack` or the VM's own lists.
    pub fn is_exhausted(&self, stack: usize) -> bool {
        let lists = self.bytes_in_lists();
        let needed = 4 * lists + 2 * stack + 3 * self.pace.nursery + self.space.live_bytes() / 16;
        let is_refused = || {
            std::hint::black_box(&mut Vec::<u8>::new())
                .try_reserve_exact(needed + LARGE_HEAP)
                .is_err()
        };
        self.space.is_on_reserve() || self.footprint() > LARGE_HEAP && is_refused()
    }

    pub fn is_over_limit(&self) -> bool {
        let resident = self.space.resident_bytes() + self.bytes_outside();
        self.footprint() > self.pace.limit || resident > self.pace.most_resident()
    }

    /// The bytes in objects that have not been found dead.
    pub fn bytes_in_use(&self) -> usize {
        self.old_bytes() + self.pace.allocated - self.space.unused_bytes(&self.context.bump)
    }

    pub(super) fn is_major_due(&self) -> bool {
        let pace = &self.pace;
        let awaited = pace.observed && pace.allocated_since_major >= 4 * pace.live_after_major;
        self.old_bytes() >= pace.major_threshold() || awaited || self.is_over_limit()
    }

    /// Counts a requested step of `bytes` towards a major collection, and tells if that is due.
    pub fn step_completes_cycle(&mut self, bytes: usize) -> bool {
        let pace = &mut self.pace;
        let credit = bytes.max(8 << 10).saturating_mul(32);
        pace.allocated_since_major = pace.allocated_since_major.saturating_add(credit);
        pace.allocated_since_major >= 8 * pace.live_after_major
    }

    /// Ends a collection that looked at `work` values, while the running stack took `stack` bytes.
    pub(super) fn set_pace(&mut self, major: bool, work: usize, stack: usize) {
        self.pace.stack = stack;
        let (live, outside) = (self.old_bytes(), self.bytes_outside());
        let pace = &mut self.pace;
        pace.allocated_since_major = pace.allocated_since_major.saturating_add(pace.allocated);
        pace.allocated = 0;
        if major {
            pace.live_after_major = live;
            pace.allocated_since_major = 0;
        } else {
            // Rescanning deep stacks and large remembered arrays must not dominate, and objects
            // that survive a small nursery often die in a larger one.
            let wanted = work * 8 * size_of::<Value>();
            pace.nursery = wanted.max(pace.nursery / 4 * 3).max(MIN_NURSERY);
        }
        pace.nursery = pace.nursery.min(pace.largest_nursery()).min(pace.limit / 8);
        if major {
            // Pages that the next cycles may well use again are kept, since faults are slow.
            let wanted = 2 * pace.major_threshold() + LARGE_HEAP;
            self.space.shrink_to(wanted.min(pace.limit.saturating_sub(outside)));
        }
    }
}
