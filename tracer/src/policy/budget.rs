//! How much time may go into recording and compiling.
//!
//! Invariant: whatever runs on the program's core gets a fixed allowance and a share of the time
//! that has passed, so a program that gains nothing from the JIT loses little.

use std::cell::OnceCell;
use std::time::Instant;

/// No new unit is begun while this many wait for the compiler.
const LONGEST_BACKLOG: usize = 8;
/// On one core the compiler takes its time from the program. It gets these seconds, and this share
/// of the time that has passed.
const ALLOWANCE: f64 = 0.005;
const SHARE: f64 = 0.15;
/// A recorded instruction takes some hundred times as long as an interpreted one.
const FREE_STEPS: u64 = 1500;
const STEPS_PER_SECOND: f64 = 30_000.0;
/// A program that goes on past these seconds gets more steps, on one core and with one to spare.
const FRUGAL: f64 = 0.1;
const MORE_STEPS_PER_SECOND: [f64; 2] = [60_000.0, 450_000.0];
/// Each unit whose code has paid earns these. So a small hot program is not held back, while a short
/// command that is lukewarm all over is.
const STEPS_PER_PAYMENT: u64 = 1500;
/// So many failures of exits take as long as a step, which may spare the next ones.
const FAILURES_PER_STEP: u64 = 4;
/// A command that ends sooner than this gains little from compiling.
pub const SHORT_RUN: f64 = 0.05;

/// All that the policy knows of the machine.
pub trait Clock {
    /// The seconds since the program began.
    fn now(&self) -> f64;

    /// Whether the compiler has a core of its own.
    fn has_spare_core(&self) -> bool;
}

pub struct SystemClock {
    started: Instant,
    /// Asking takes too long for start-up.
    has_spare_core: OnceCell<bool>,
}

impl SystemClock {
    pub fn start() -> SystemClock {
        SystemClock { started: Instant::now(), has_spare_core: OnceCell::new() }
    }
}

impl Clock for SystemClock {
    fn now(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    fn has_spare_core(&self) -> bool {
        let ask = || std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        *self.has_spare_core.get_or_init(ask)
    }
}

#[derive(Default)]
pub struct Budget {
    /// Of the processor, since the time that a job waits for one depends on the scheduler.
    compile_seconds: f64,
    /// How many instructions the recorder has looked at, on the program's own thread.
    steps: u64,
    /// Further steps, for code that has paid.
    earned_steps: u64,
    failures: u64,
    /// Jobs whose outcome has not come back.
    backlog: usize,
}

impl Budget {
    pub fn count_step(&mut self) {
        self.steps += 1;
    }

    pub fn count_payment(&mut self) {
        self.earned_steps += STEPS_PER_PAYMENT;
    }

    pub fn count_failure(&mut self) {
        self.failures += 1;
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub fn backlog(&self) -> usize {
        self.backlog
    }

    pub fn begin_job(&mut self) {
        self.backlog += 1;
    }

    pub fn end_job(&mut self, seconds: f64) {
        self.backlog -= 1;
        self.compile_seconds += seconds;
    }

    pub fn allows_recording(&self, clock: &impl Clock) -> bool {
        let free = FREE_STEPS + self.earned_steps + self.failures / FAILURES_PER_STEP;
        self.steps < free || {
            let now = clock.now();
            let late = (now - FRUGAL).max(0.0);
            let more = MORE_STEPS_PER_SECOND[usize::from(late > 0.0 && clock.has_spare_core())];
            self.steps < free + (STEPS_PER_SECOND * now + more * late) as u64
        }
    }

    pub fn is_idle(&self, clock: &impl Clock) -> bool {
        self.backlog == 0 && self.allows_compiling(clock)
    }

    pub fn allows_compiling(&self, clock: &impl Clock) -> bool {
        if self.backlog == 0 && self.compile_seconds < ALLOWANCE {
            true
        } else if clock.has_spare_core() {
            self.backlog < LONGEST_BACKLOG
        } else {
            self.backlog == 0 && self.compile_seconds < ALLOWANCE + SHARE * clock.now()
        }
    }
}
