//! The way into compiled code, and out of it again.
//!
//! Invariant: the guest only ever works on its own frames. An activation that leaves takes its
//! compiled callers with it, unless the guest's [`finisher`](Guest::finisher) runs it to its end.

use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use moonwake_backend::{run, take_exit};
use moonwake_ir::Slot;

use super::{Tracer, flag};
use crate::policy::{AtExit, Discard, weight_of_frame};
use crate::recording::Start;
use crate::{ExitId, ExitKind, Guest, JitCell, JitMode, Phase, PositionId, Unit, UnitId};

/// Code that is ready to [`run`](Tracer::run), until the next call that takes the guest.
#[derive(Debug)]
pub struct Entry(NonZeroUsize);

/// How compiled code has left. [`Tracer::left`] wants it back.
#[derive(Debug)]
#[must_use]
pub struct Departure {
    /// The unit and the exit of the innermost activation.
    unit: UnitId,
    exit: ExitId,
    /// How many activations it took with it, itself included.
    unwound: usize,
}

impl<G: Guest> Tracer<G> {
    /// The code for the interpreter to enter at `cell`, once it has called [`attend`](Self::attend).
    #[inline(always)]
    pub fn entry(&mut self, cell: &JitCell<G>) -> Option<Entry> {
        let code = NonZeroUsize::new(cell.code())?;
        Some(Entry(if self.stress.is_some() { self.stressed_entry(cell, code) } else { code }))
    }

    #[cold]
    fn stressed_entry(&mut self, cell: &JitCell<G>, code: NonZeroUsize) -> NonZeroUsize {
        let is_twins_turn = self.stress.as_mut().is_some_and(|stress| stress.arm());
        let twin = || NonZeroUsize::new(self.unit(cell.unit()?)?.code.as_ref()?.twin()?.entry());
        is_twins_turn.then(twin).flatten().unwrap_or(code)
    }

    /// Runs compiled code in place of the innermost frame. If that frame returns, this gives the
    /// number of its results, which are in the context. Otherwise the code has left, and the guest
    /// must [`resume`](Self::resume).
    ///
    /// Compiled calls use at most `most_stack` bytes of the native stack, or less if it is short.
    ///
    /// # Safety
    ///
    /// 1. `entry` was given for the anchor that the frame stands at, and no call that takes the guest
    ///    has been made since.
    /// 2. `slots` points to the frame's slots, up to the last live one. They stay in place.
    /// 3. The functions that compiled code calls make no call of the tracer that takes the guest,
    ///    other than to [`invalidate`](Self::invalidate).
    /// 4. A guest that interprets under compiled frames does not collect meanwhile, and does not let
    ///    them go on once an assumption is broken.
    #[inline(always)]
    pub unsafe fn run(
        guest: &mut G,
        entry: Entry,
        slots: *const Slot,
        most_stack: usize,
    ) -> Option<usize> {
        let this = guest.tracer();
        this.set_phase(Phase::Compiled);
        let budget = if this.options.stress_unwinding { 0 } else { this.native_stack.budget() };
        // SAFETY: the code is installed and was recorded for this frame, nothing discards it or its
        // callees meanwhile, and the guest vouches for its context and its traces.
        let count = unsafe { run(guest.context(), entry.0.get(), slots, budget.min(most_stack)) };
        guest.tracer().set_phase(Phase::Interpreter);
        usize::try_from(count).ok()
    }

    /// Whether the native stack has room for the interpreter, below the compiled code that has
    /// called the guest. That may record and compile, so it needs more than a compiled frame.
    #[inline(always)]
    pub fn has_room_to_interpret(&mut self) -> bool {
        self.native_stack.has_room_to_interpret()
    }

    /// Compiled code calls a function without code. Tells whether the guest should unwind instead of
    /// interpreting it, which shows the tracer a unit that may be better off without its code.
    #[inline(always)]
    pub fn samples_call(&mut self) -> bool {
        self.policy.crossed()
    }

    /// Has the guest [`rebuild`](Guest::rebuild) the frames of every activation that has left. They
    /// replace the frame that was entered.
    ///
    /// # Safety
    ///
    /// [`run`](Self::run) has just given `None`, or a finisher has just been called. Since then the
    /// guest has not collected, and has made no other call of the tracer.
    #[inline(always)]
    pub unsafe fn resume(guest: &mut G, rebuilding: &mut G::Rebuilding) -> Departure {
        // SAFETY: the caller's promise.
        unsafe { Self::resume_outer(guest, rebuilding, 0) }
    }

    /// The same for all but the `inner` activations that left first.
    ///
    /// # Safety
    ///
    /// As for [`resume`](Self::resume), and more than `inner` are pending.
    #[inline(always)]
    pub unsafe fn resume_outer(
        guest: &mut G,
        rebuilding: &mut G::Rebuilding,
        inner: usize,
    ) -> Departure {
        // SAFETY: the guest vouches for its context.
        let is_out_of_stack = unsafe { (*guest.context()).refused.is_some() };
        let this = guest.tracer();
        if is_out_of_stack {
            this.native_stack.find_more();
        }
        let period = this.policy.hot_unwinding();
        let mut resumed = this.resumed.take().unwrap_or_default();
        let (mut last, mut unwound, mut frames) = (None, 0, 0);
        // SAFETY: the guest vouches for its context.
        while unsafe { (*guest.context()).pending_exits() } > inner {
            // SAFETY: nothing has collected or dropped code since the run.
            let Some(token) = (unsafe { take_exit(guest.context(), &mut resumed) }) else { break };
            let (this, id) = (guest.tracer(), UnitId(token));
            let unit = this.units.get(&id).unwrap_or_else(|| &this.retired_units[&id]);
            // SAFETY: the unit is boxed, and rebuilding makes no call of the tracer.
            let unit = unsafe { &*std::ptr::from_ref::<Unit<G>>(unit) };
            let mut weight = 0;
            for frame in resumed.frames() {
                let mut frame = unit.frame(PositionId(frame.position), frame.values);
                frame.is_often_unwound = unit.count_unwinding(frame.id, period);
                weight += weight_of_frame(frame.values.len());
                guest.rebuild(rebuilding, frame);
            }
            unit.progress.count_departure(weight);
            (unwound, frames) = (unwound + 1, frames + weight);
            last = Some((id, resumed.exit().expect("every exit has a name")));
        }
        guest.tracer().resumed = Some(resumed);
        Self::count_frames(guest, frames);
        let (unit, exit) = last.expect("compiled code left through a snapshot");
        Departure { unit, exit: ExitId(exit), unwound }
    }

    /// Takes the place of [`left`](Self::left) where compiled code has only left because a callee
    /// that was being interpreted needed the whole stack. So many of its frames have been moved.
    pub fn moved(guest: &mut G, departure: Departure, frames: usize) {
        guest.tracer().unit(departure.unit).inspect(|unit| unit.progress.count_frames(frames));
        Self::count_frames(guest, frames);
    }

    #[inline(always)]
    fn count_frames(guest: &mut G, frames: usize) {
        if guest.tracer().policy.rebuilt(frames) {
            flag(guest).fetch_or(G::INTERRUPT, Ordering::Relaxed);
        }
    }

    /// The interpreter stands where compiled code has left off. This counts the exit, and may
    /// compile. If `may_record`, it may start a recording with the instruction to come.
    #[inline]
    pub fn left(guest: &mut G, departure: Departure, may_record: bool) {
        let Departure { unit: id, exit: exit_id, unwound } = departure;
        let this = guest.tracer();
        this.stats.guard_failures += 1;
        if this.observer.as_ref().is_some_and(|observer| !observer.note_departure(id, exit_id)) {
            Self::observe_exit(guest, id, exit_id);
        }
        let (may_record, has_memory) = (may_record && guest.may_record(), Self::has_memory(guest));
        let this = guest.tracer();
        let Some(unit) = this.units.get_mut(&id) else { return };
        let exit = &mut unit.exits[exit_id.0 as usize];
        let is_forced = this.stress.as_mut().is_some_and(|stress| stress.count_exit(exit.kind));
        if exit.kind == ExitKind::Poll && unit.heat.left() <= 0 {
            return Self::heated(guest, id);
        } else if is_forced || exit.kind == ExitKind::Poll {
            return;
        }
        exit.counts.count_failure();
        let position = exit.position();
        // No instruction has run, so entering again at once would fail again.
        if exit.counts.is_speculative() && unit.position(position) == unit.anchor() {
            unit.cell().withhold_code();
        }
        if unit.is_past_loop(position) || unit.cell().unit() != Some(id) {
            return;
        }
        let cell = unit.cell();
        if unit.exit(exit_id).kind == ExitKind::Call
            && this.policy.left_at_call(&mut cell.history.borrow_mut(), &unit.progress)
        {
            return Rc::clone(cell).publish(guest, None, false);
        }
        // Only what compiling again would spare counts towards its price, unless that is eager.
        let exit = unit.exit(exit_id);
        let is_mended =
            exit.kind == ExitKind::Call || exit.counts.is_hunch() || unit.successor(exit).is_some();
        let unwound = if is_mended || this.options.mode == JitMode::Eager { unwound } else { 0 };
        let counts = &mut unit.exits[exit_id.0 as usize].counts;
        match this.policy.left(&mut unit.progress, counts, unwound, may_record, has_memory) {
            AtExit::Wait => {}
            AtExit::Explore => Self::start_recording(guest, id, Start::Exit(exit_id)),
            AtExit::Compile => Self::submit(guest, id, false),
            AtExit::Refine => Self::submit(guest, id, true),
            AtExit::Demote => Self::discard_unit(guest, id, Discard::Overgrown, None),
            AtExit::FallBack => {
                let cell = Rc::clone(unit.cell());
                Self::fall_back(guest, &cell);
            }
        }
    }

    #[cold]
    pub(super) fn observe_exit(guest: &mut G, id: UnitId, exit: ExitId) {
        Self::with_unit(guest, id, |guest, unit| {
            Self::with_observer(guest, |observer, guest| observer.note_exit(guest, unit, exit))
        });
    }
}
