//! What the policy makes of a unit's end.
//!
//! Invariant: outside eager mode, every discard is forgotten in time.

use super::numbers::*;
use super::{Clock, Discard, History, Policy, Progress, Tier};

impl<C: Clock> Policy<C> {
    /// A unit is gone. Its anchor may get a new one, after a wait that grows with recent discards.
    pub fn discarded(&mut self, history: &mut History, progress: &Progress, why: Discard) {
        self.units -= 1;
        if why == Discard::Superseded {
            return;
        }
        (history.is_warm, history.is_called) = (why == Discard::Restart, false);
        history.postponements += u32::from(why == Discard::Brief);
        if why == Discard::Overgrown {
            (history.tier, history.is_warm, history.has_overgrown) = (Tier::Warm, true, true);
            return;
        } else if why == Discard::Futile {
            history.discards = MOST_DISCARDS;
            let [shortest, longest] = RETRY_FUTILE;
            history.forgets_every = (4.0 * history.forgets_every).clamp(shortest, longest);
            history.forgets_at = self.clock.now() + history.forgets_every;
            return;
        } else if why != Discard::Empty && progress.compilations == 0 {
            return;
        } else if progress.has_paid && !self.is_eager {
            (history.discards, history.postponements) = (history.discards / 2, 0);
            return;
        }
        if !self.is_eager {
            let now = self.clock.now();
            history.forget(now);
            let shortest = if why == Discard::Empty { RETRY_EMPTY } else { SHORTEST_FORGETTING };
            history.forgets_every = (FORGETTING * progress.compile_seconds).max(shortest);
            history.forgets_at = now + history.forgets_every;
        }
        history.discards += 1;
    }

    /// An object that a unit names has died. Tells whether its successors should stop specializing
    /// for that kind of object, since their code would not last either.
    pub fn distrusts_mortals(&self, history: &History, progress: &Progress) -> bool {
        !self.is_eager && !progress.has_paid && history.discards > 0
    }

    /// A unit went because its function died. Code that is loaded, run and dropped crowds the
    /// program as much as code that stays.
    pub fn count_dead_function(&mut self, progress: &Progress) {
        self.units += 1;
        self.wasted_functions += u32::from(!self.is_eager && !progress.has_paid);
    }
}
