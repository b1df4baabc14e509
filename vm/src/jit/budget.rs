//! How much time may go into recording and compiling.
//!
//! Invariant: whatever runs on the program's core gets a fixed allowance and a share of the time
//! that has passed, so a program that gains nothing from the JIT loses little.

use std::cell::OnceCell;
use std::time::Instant;

/// No new unit is begun while this many wait for the compiler.
const LONGEST_BACKLOG: usize = 2;

pub struct Budget {
    started: Instant,
    spent: f64,
    /// How many instructions the recorder has looked at, on the program's own thread.
    pub steps: u64,
    /// Whether the compiler has a core of its own. Asking takes too long for start-up.
    has_spare_core: OnceCell<bool>,
}

impl Budget {
    /// On one core the compiler takes its time from the program. It gets these seconds, and
    /// this share of the time that has passed.
    const ALLOWANCE: f64 = 0.02;
    const SHARE: f64 = 0.12;

    pub fn new() -> Budget {
        Budget { started: Instant::now(), spent: 0.0, steps: 0, has_spare_core: OnceCell::new() }
    }

    pub fn spend(&mut self, seconds: f64) {
        self.spent += seconds;
    }

    /// A recorded instruction takes some fifty times as long as an interpreted one.
    pub fn allows_exploring(&self) -> bool {
        const FREE_STEPS: u64 = 50_000;
        const STEPS_PER_MILLISECOND: u64 = 60;
        self.steps < FREE_STEPS
            || self.steps
                < FREE_STEPS + STEPS_PER_MILLISECOND * self.started.elapsed().as_millis() as u64
    }

    pub fn allows(&self, backlog: usize) -> bool {
        let has_spare_core =
            || std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        if backlog == 0 && self.spent < Budget::ALLOWANCE {
            true
        } else if *self.has_spare_core.get_or_init(has_spare_core) {
            backlog < LONGEST_BACKLOG
        } else {
            // The two threads share the core, so a job's time counts about twice.
            backlog == 0
                && self.spent
                    < Budget::ALLOWANCE + 2.0 * Budget::SHARE * self.started.elapsed().as_secs_f64()
        }
    }
}
