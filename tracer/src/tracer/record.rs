//! Starts, advances and ends recordings.
//!
//! Invariant: there is at most one recording, and its unit exists.

use super::Tracer;
use crate::policy::AfterRecording;
use crate::recording::{Follower, Recording, Start, Stop};
use crate::{CallKey, ExitId, Guest, Phase, UnitId};

/// The most recordings that wait for calls.
const MOST_AWAITED: usize = 64;

/// A recording that waits for a call that it did not inline.
pub struct Awaited {
    unit: UnitId,
    key: CallKey,
    call: ExitId,
}

impl<G: Guest> Tracer<G> {
    pub(super) fn start_recording(guest: &mut G, id: UnitId, start: Start) {
        if guest.tracer().is_recording() || !guest.may_record() {
            return;
        }
        let draft = std::mem::take(&mut guest.tracer().spare_draft);
        let recording =
            Self::with_unit(guest, id, |guest, unit| Recording::start(guest, unit, start, draft));
        guest.tracer().recording = recording.map(Box::new);
        guest.recording_changed();
    }

    /// Lets `act` work on the recording, if there is one.
    fn follow<T>(guest: &mut G, act: impl FnOnce(&mut Follower<G>) -> T) -> Option<(UnitId, T)> {
        let has_memory = Self::has_memory(guest);
        let mut recording = guest.tracer().recording.take()?;
        let id = recording.unit();
        let result = Self::with_unit(guest, id, |guest, unit| {
            act(&mut Follower { guest, unit, recording: &mut recording, has_memory })
        });
        guest.tracer().recording = Some(recording);
        Some((id, result?))
    }

    /// The interpreter is about to run an instruction. If there is a recording, this has the guest
    /// [`record`](Guest::record) that instruction, or ends the recording.
    pub fn record(guest: &mut G) {
        if !guest.tracer().is_recording() {
            return;
        }
        Self::attend(guest);
        guest.tracer().set_phase(Phase::Recorder);
        let outcome = Self::follow(guest, |follower| {
            let is_skimming = follower.recording.is_skimming();
            follower.guest.tracer().policy.stepped(&mut follower.unit.progress, is_skimming);
            follower.advance(|guest| &guest.tracer().policy)
        });
        guest.tracer().set_phase(Phase::Interpreter);
        let Some((unit, Err(stop))) = outcome else { return };
        match stop {
            Stop::Done => {}
            Stop::Refused(exit) => Self::observe_exit(guest, unit, exit),
            Stop::Awaits(key, call) => {
                // Errors end calls without a return, and leave their entries behind.
                let awaited = &mut guest.tracer().awaited;
                awaited.drain(..awaited.len().saturating_sub(MOST_AWAITED));
                awaited.push(Awaited { unit, key, call });
            }
        }
        Self::stop_recording(guest);
    }

    /// Ends the recording, if there is one, before the instruction that it has come to. The guest
    /// calls this when the interpreter turns to something else.
    pub fn stop_recording(guest: &mut G) {
        let Some((id, _)) = Self::follow(guest, |follower| follower.end_trace()) else { return };
        let this = guest.tracer();
        this.spare_draft = this.recording.take().map(|it| it.into_draft()).unwrap_or_default();
        guest.recording_changed();
        let this = guest.tracer();
        let unit = this.units.get_mut(&id).expect("it was just recorded");
        unit.recount();
        let cell = unit.cell();
        let megamorphic = (cell.megamorphic.borrow().len(), unit.megamorphic.len());
        let action =
            this.policy.recorded(cell.kind(), &cell.history.borrow(), &unit.progress, megamorphic);
        match action {
            AfterRecording::Wait => {}
            AfterRecording::Compile => Self::submit(guest, id, false),
            AfterRecording::Discard(why) => Self::discard_unit(guest, id, why, None),
        }
        Self::relink(guest);
        Self::report_memory(guest);
    }

    /// A call that [`Guest::call_progress`] gave this key for has returned. A recording may start.
    pub fn call_returned(guest: &mut G, key: CallKey) {
        let awaited = &mut guest.tracer().awaited;
        if let Some(index) = awaited.iter().rposition(|awaited| awaited.key == key) {
            let Awaited { unit, call, .. } = awaited.remove(index);
            // One that has followed the callee to its end would only notice that at the next step.
            Self::stop_recording(guest);
            if guest.tracer().unit(unit).is_some() {
                Self::start_recording(guest, unit, Start::Return(call));
            }
        }
    }
}
