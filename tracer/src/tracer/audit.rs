//! Gives up the units that cost more to leave than they save.
//!
//! Invariant: there is no audit during a recording, whose open trace must not be compiled.

use std::rc::Rc;

use moonwake_ir::Opcode;
use moonwake_report::Setback;

use super::Tracer;
use crate::policy::{Discard, Verdict};
use crate::{Guest, Unit};

/// How many polls the recordings of a unit have passed.
fn polls_seen<G: Guest>(unit: &Unit<G>) -> usize {
    let polls = unit.traces.iter().map(|trace| {
        let polls = trace.ops.iter().filter(|op| op.opcode == Opcode::GuardNoInterrupt);
        polls.count() * trace.entries as usize
    });
    polls.sum()
}

impl<G: Guest> Tracer<G> {
    #[cold]
    pub(super) fn audit(guest: &mut G) {
        let Tracer { policy, units, .. } = guest.tracer();
        let (is_costly, mut verdicts) = (policy.ends_costly_period(), Vec::new());
        for (&id, unit) in &mut *units {
            let is_judged = is_costly && unit.cell().unit() == Some(id) && unit.progress.has_left();
            let seen = is_judged.then(|| polls_seen(unit));
            let (cell, heat) = (Rc::clone(unit.cell()), unit.heat.left());
            let verdict =
                policy.audited(&mut cell.history.borrow_mut(), &mut unit.progress, heat, seen);
            verdicts.extend((verdict != Verdict::Keep).then_some((id, verdict)));
        }
        // A promoted unit may inline the others, and spare their exits too.
        if verdicts.iter().any(|(_, verdict)| *verdict == Verdict::Promote) {
            verdicts.retain(|(_, verdict)| *verdict == Verdict::Promote);
            units.values_mut().for_each(|unit| unit.progress.forgive());
        }
        for (id, verdict) in verdicts {
            match verdict {
                Verdict::Keep => {}
                Verdict::Count => Self::submit(guest, id, false),
                Verdict::Promote => Self::promote(guest, id),
                Verdict::Futile => {
                    Self::discard_unit(guest, id, Discard::Futile, Some(Setback::Futile));
                }
            }
        }
    }
}
