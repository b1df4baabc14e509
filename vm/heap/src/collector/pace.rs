//! When to collect, how much of a major collection to do at a time, and when the heap has passed
//! its limit.
//!
//! Invariant: the bytes allocated between two collections grow with the work that a collection
//! takes, so the collector's time stays in proportion to what a program allocates.

use std::cell::Cell;

use crate::heap::{Heap, interrupt};
use crate::memory::{LARGEST_CELL, system_can_spare};
use crate::value::Value;

/// What a pause is to do.
pub(super) enum Plan {
    Minor,
    /// A minor collection, and then this many units of a major one's work.
    Slice(usize),
    Full,
}

/// All sizes are bytes.
pub(crate) struct Pace {
    /// Handed out for objects since the last collection.
    allocated: usize,
    /// The part of that which went to large objects.
    bulk: usize,
    /// How much the footprint may grow before the next.
    allowance: usize,
    /// What the allowance is while no major collection is in progress, and while one is.
    nursery: usize,
    nursery_beside_major: usize,
    /// The largest that the program has run long enough for.
    earned_nursery: usize,
    /// What the meter said after the last collection.
    metered: usize,
    /// What the last minor collection made old.
    promoted: usize,
    /// What the last major collection found that the program can reach.
    live: usize,
    /// That was not much more than the one before had found.
    is_steady: bool,
    /// How much of that is compiled code and traces, which are no reason to allow more garbage.
    ballast: usize,
    /// What it had to keep besides, for finalizers and as the keys of dead weak values.
    doomed: usize,
    allocated_since_major: usize,
    /// How many times `live` may be allocated without a major collection.
    patience: usize,
    /// Garbage that was optimized away, and steps that were asked for, since the last slice.
    owed: usize,
    /// The next pause is one that the program has asked for.
    is_stepping: bool,
    /// How much steps may still spend on whole collections.
    step_credit: usize,
    /// The percentages that Lua's manual calls the pause and the step multiplier.
    pause: usize,
    multiplier: usize,
    /// The program has weak tables or finalizers, so it can tell whether collections happen.
    is_observed: bool,
    is_stopped: bool,
    /// Under stress: how much of the heap may be checked now.
    stress: Option<usize>,
    /// The most that the system has been found willing to give in all.
    granted: Cell<usize>,
    /// The most that may be live.
    limit: usize,
}

const MIN_NURSERY: usize = 1 << 20;
/// This bounds the survivors of one minor collection, and so its pause.
const MAX_NURSERY: usize = 8 << 20;
/// A heap up to this size has frequent major collections if many objects outlive the nursery and then
/// die. Unless it is growing, its nursery may be twice as large as its headroom, within a bound.
const MODEST_HEAP: usize = 48 << 20;
const LARGEST_STEADY_NURSERY: usize = 24 << 20;
/// What is allocated between two slices. A slice of a heap that no cache holds takes some 4 ms for
/// each megabyte of this.
const BETWEEN_SLICES: usize = 512 << 10;
/// Using a page for the first time costs more than a minor collection does. So a program's first
/// nursery is this small, and grows by a share of what it allocates.
const FIRST_NURSERY: usize = 256 << 10;
const NURSERY_SHARE: usize = 8;
/// The first slice follows a minor collection of any size, so it makes up for only this much.
const FIRST_SLICE: usize = 64 << 10;
/// A heap below this size is collected whole, and is not expected to exhaust the system.
const SMALL_HEAP: usize = 4 << 20;
/// What is left free for allocations that cannot fail, such as the compiler's.
const MARGIN: usize = 32 << 20;
/// Old objects can die while no new ones get old. Patience doubles while a look finds none.
const PATIENCE: std::ops::RangeInclusive<usize> = 4..=16;
/// A unit of work marks about 20 bytes, so a major collection is five times as fast as allocation.
const ALLOCATED_PER_WORK: usize = 4;
/// A new short string brings the next collection nearer by this much, for its entry in a table.
const STRING_COST: usize = 96;
/// A step does the work for this many times the bytes that it names, or for the smallest step.
const STEP_FACTOR: usize = 4;
const SMALLEST_STEP: usize = 8 << 10;
/// What a step earns towards whole collections, and the most that steps can save up.
const STEP_CREDIT: std::ops::RangeInclusive<usize> = 32 << 10..=64 << 20;
const STRESSED_SLICE: usize = 8;
const CHECKED_PER_STRESSED_SLICE: usize = 2 << 10;

impl Default for Pace {
    fn default() -> Pace {
        Pace {
            allocated: 0,
            bulk: 0,
            allowance: FIRST_NURSERY,
            earned_nursery: FIRST_NURSERY,
            nursery: MIN_NURSERY,
            nursery_beside_major: BETWEEN_SLICES,
            metered: 0,
            promoted: 0,
            live: 0,
            is_steady: false,
            ballast: 0,
            doomed: 0,
            allocated_since_major: 0,
            patience: *PATIENCE.start(),
            owed: 0,
            is_stepping: false,
            step_credit: *STEP_CREDIT.end(),
            pause: 200,
            multiplier: 100,
            is_observed: false,
            is_stopped: false,
            stress: None,
            granted: Cell::new(0),
            limit: usize::MAX,
        }
    }
}

impl Pace {
    pub(super) fn set_doomed(&mut self, bytes: usize) {
        self.doomed = bytes;
    }

    pub(super) fn is_stressed(&self) -> bool {
        self.stress.is_some()
    }

    /// All objects have just become old, or garbage.
    pub(super) fn forget_young(&mut self) {
        (self.allocated, self.bulk, self.promoted) = (0, 0, 0);
    }

    /// What a major collection has to look at. It takes a glance at the ballast.
    fn weight(&self) -> usize {
        self.live.saturating_sub(self.ballast / 8 * 7)
    }

    /// How much the old objects may grow between two major collections.
    fn headroom(&self) -> usize {
        self.weight() / 100 * self.pause.saturating_sub(100) + MIN_NURSERY
    }

    /// The size that the nursery may have past its usual bounds, if any.
    fn steady_nursery(&self) -> usize {
        // What weak tables and finalizers keep only a major collection can free.
        let is_roomy = self.is_steady && self.weight() <= MODEST_HEAP && !self.is_observed;
        if is_roomy { (2 * self.headroom()).min(LARGEST_STEADY_NURSERY) } else { 0 }
    }

    /// The size that the old objects should not pass before a major collection has ended.
    fn major_threshold(&self) -> usize {
        let growth = self.headroom();
        // Garbage that had to stay has used up part of that.
        self.live + self.doomed + growth - self.doomed.min(growth) / 2
    }

    /// Whether so much has been allocated that a major collection is due whatever survived.
    fn has_waited_long(&self) -> bool {
        let volume = match self.is_observed {
            true => PATIENCE.start() * self.live,
            false => self.patience * (self.live + MIN_NURSERY),
        };
        self.allocated_since_major >= volume
    }

    /// Pages that the next collections may well use again are kept, since faults are slow.
    pub(super) fn resident_goal(&self) -> usize {
        let wanted = self.major_threshold() / 2 * 3 + 2 * MAX_NURSERY;
        wanted.min(self.limit.saturating_sub(self.metered))
    }

    /// Nothing can be collected before the next poll, so until then the heap may reach this.
    fn ceiling(&self) -> usize {
        self.limit.saturating_add(self.limit / 2)
    }
}

impl Heap {
    pub fn set_limit(&mut self, bytes: Option<usize>) {
        self.pace.limit = bytes.unwrap_or(usize::MAX);
        self.pace.allowance = self.pace.allowance.min(self.pace.limit / 8);
        self.space.set_frugal(bytes.is_some());
    }

    #[inline]
    pub fn limit(&self) -> Option<usize> {
        Some(self.pace.limit).filter(|&limit| limit != usize::MAX)
    }

    /// Says how many of the metered bytes are held by the JIT.
    pub fn set_ballast(&mut self, bytes: usize) {
        self.pace.ballast = bytes;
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
        self.space.old_bytes() + self.pace.allocated + self.meter.bytes()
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
        self.pace.bulk += if bytes > LARGEST_CELL { bytes } else { 0 };
        self.notice_growth();
    }

    /// How much the footprint has grown since the last collection.
    #[inline]
    fn growth(&self) -> usize {
        self.pace.allocated + self.meter.bytes().saturating_sub(self.pace.metered)
    }

    /// Asks for a collection if the footprint has grown enough since the last.
    #[inline]
    pub fn notice_growth(&self) {
        if self.growth() >= self.pace.allowance && (!self.pace.is_stopped || self.is_over_limit()) {
            self.request(interrupt::COLLECT);
        }
    }

    /// Asks for a collection if there are so many young short strings that their table gets slow.
    #[inline]
    pub(crate) fn notice_young_strings(&self, count: usize) {
        if count * STRING_COST >= self.pace.allowance && !self.pace.is_stopped {
            self.request(interrupt::COLLECT);
        }
    }

    /// Counts garbage that was optimized away, for a program that may wait to see it collected.
    /// Only a major collection is sure to show, so this causes no pause unless one is due.
    pub fn charge_removed_garbage(&mut self, bytes: usize) {
        if !self.pace.is_stopped {
            self.pace.allocated_since_major = self.pace.allocated_since_major.saturating_add(bytes);
            if !self.collector.is_idle() || self.is_major_due() {
                self.pace.owed = self.pace.owed.saturating_add(bytes);
                self.request(interrupt::COLLECT);
            }
        }
    }

    /// Whether the system would refuse what the program may need before its next collection.
    /// Most of that could fail gracefully, but not the running `stack` or the VM's own lists.
    pub fn is_exhausted(&self, stack: usize) -> bool {
        let (lists, footprint) =
            (self.collector.list_bytes() + self.strings.bytes(), self.footprint());
        let needed = 4 * lists + 2 * stack + 3 * self.pace.allowance + self.space.old_bytes() / 16;
        let wanted = needed + footprint.min(MARGIN);
        self.space.is_on_reserve() || footprint > SMALL_HEAP && !self.is_granted(wanted)
    }

    /// Whether the system would give `bytes` more. Asking takes system calls, so this asks for more
    /// than it needs, and the answer stands until the next major collection.
    fn is_granted(&self, bytes: usize) -> bool {
        let total = bytes + self.space.resident_bytes() + self.meter.bytes();
        if total > self.pace.granted.get() && system_can_spare(bytes + MARGIN) {
            self.pace.granted.set(total + MARGIN / 2);
        }
        total <= self.pace.granted.get() || system_can_spare(bytes)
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

    fn is_major_due(&self) -> bool {
        let pace = &self.pace;
        let old = self.space.old_bytes() + pace.metered + pace.promoted;
        // One that runs in slices starts early, since the heap grows meanwhile.
        let lead = if old < SMALL_HEAP { 0 } else { pace.weight() / 4 };
        old + lead >= pace.major_threshold() || pace.has_waited_long()
    }

    /// Sets the percentages that Lua's manual calls the pause and the step multiplier.
    pub fn set_pace(&mut self, pause: i64, multiplier: i64) {
        self.pace.pause = pause.clamp(0, 1000) as usize;
        self.pace.multiplier = multiplier.clamp(10, 1000) as usize;
    }

    /// Has the next collection do the work for `bytes` of allocation, or for 0 the least work. With
    /// `starts_major` it begins a major collection if none is in progress. Without, that only comes
    /// nearer. The result tells whether a full collection is cheap and should be run instead.
    pub fn request_step(&mut self, bytes: usize, starts_major: bool) -> bool {
        let (footprint, pace) = (self.footprint(), &mut self.pace);
        pace.step_credit = (pace.step_credit + STEP_CREDIT.start()).min(*STEP_CREDIT.end());
        // A program may expect a step of a generational collector to clear its young weak entries.
        if !starts_major && pace.is_observed && footprint < SMALL_HEAP.min(pace.step_credit) {
            pace.step_credit -= footprint;
            return true;
        }
        let bytes = if bytes == 0 { SMALLEST_STEP } else { bytes }.saturating_mul(STEP_FACTOR);
        let credit = if starts_major { usize::MAX } else { bytes.saturating_mul(2) };
        pace.allocated_since_major = pace.allocated_since_major.saturating_add(credit);
        (pace.owed, pace.is_stepping) = (pace.owed.saturating_add(bytes), true);
        false
    }

    /// For testing: from now on every collection does the smallest slice of a major one, and the
    /// collector checks its invariants.
    pub fn stress_collector(&mut self) {
        self.pace.stress = Some(0);
    }

    /// Whether stress has earned a check of the whole heap.
    pub(super) fn may_afford_check(&mut self) -> bool {
        let credit = self.pace.stress.unwrap_or(0) + CHECKED_PER_STRESSED_SLICE;
        let left = credit.checked_sub(self.space.old_bytes());
        self.pace.stress = Some(left.unwrap_or(credit));
        left.is_some()
    }

    pub(super) fn plan(&mut self, is_full: bool) -> Plan {
        // What was allocated before a major collection began is not its to make up for.
        let growth =
            self.growth().min(if self.collector.is_idle() { FIRST_SLICE } else { usize::MAX });
        let owed = std::mem::take(&mut self.pace.owed).saturating_add(growth);
        let is_stepping = std::mem::take(&mut self.pace.is_stepping);
        let is_small = self.footprint() < SMALL_HEAP + self.pace.allowance;
        if is_full || self.is_over_limit() {
            Plan::Full
        } else if self.pace.is_stressed() && !is_stepping {
            Plan::Slice(STRESSED_SLICE)
        } else if self.collector.is_idle() && !self.is_major_due() {
            Plan::Minor
        } else if self.collector.is_idle() && is_small && !is_stepping {
            Plan::Full
        } else {
            Plan::Slice((owed / ALLOCATED_PER_WORK).saturating_mul(self.pace.multiplier) / 100 + 1)
        }
    }

    /// A minor collection has done so much `work`, and has made so many bytes old.
    pub(super) fn pace_after_minor(&mut self, work: usize, promoted: usize) {
        let (growth, pace) = (self.growth(), &mut self.pace);
        // A program gets through large objects much faster than a collection gets through small ones.
        let discount = if pace.is_observed { 0 } else { pace.bulk / 8 * 7 };
        pace.allocated_since_major = pace.allocated_since_major.saturating_add(growth - discount);
        pace.earned_nursery = pace.earned_nursery.saturating_add(growth / NURSERY_SHARE);
        let is_bulky = pace.bulk > growth / 8 * 7;
        (pace.allocated, pace.bulk, pace.promoted) = (0, 0, promoted);
        // Objects that survive a small nursery often die in a larger one.
        let wanted = (work * 8 * size_of::<Value>()).max(pace.nursery / 4 * 3);
        // A long string that is being built takes no work, but each version that survives brings a
        // major collection nearer.
        let wanted = if is_bulky { wanted.max(promoted.saturating_mul(64)) } else { wanted };
        // Deep stacks and arrays that are written all over take their time whatever survives.
        let overhead = work.saturating_sub(promoted / size_of::<u64>());
        pace.nursery_beside_major = (overhead * 2 * size_of::<Value>()).max(BETWEEN_SLICES);
        let largest = pace.steady_nursery().max(MAX_NURSERY);
        pace.nursery = wanted.min(largest).max(pace.nursery_beside_major).max(MIN_NURSERY);
    }

    /// A major collection has swept its last block.
    pub(super) fn pace_after_major(&mut self) {
        let (metered, pace) = (self.meter.bytes(), &mut self.pace);
        let live = (self.space.old_bytes() + metered).saturating_sub(pace.doomed);
        if live < pace.live / 4 * 3 {
            pace.patience = *PATIENCE.start();
        } else if pace.has_waited_long() {
            pace.patience = (2 * pace.patience).min(*PATIENCE.end());
        }
        pace.granted.set(0);
        pace.is_steady = live <= pace.live / 4 * 5;
        (pace.live, pace.allocated_since_major, pace.metered) = (live, 0, metered);
    }

    /// The program is about to go on.
    pub(super) fn end_pause(&mut self) {
        let pace = &mut self.pace;
        pace.metered = self.meter.bytes();
        let largest = (pace.weight() / 2 + 2 * MIN_NURSERY).max(pace.steady_nursery());
        let largest = largest.min(pace.limit / 8).min(pace.earned_nursery);
        let is_idle = self.collector.is_idle();
        pace.allowance =
            largest.min(if is_idle { pace.nursery } else { pace.nursery_beside_major });
    }
}
