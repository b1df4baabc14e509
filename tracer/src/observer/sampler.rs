//! Finds where the time goes. The program's thread keeps a mark of what it is doing in one word,
//! and another thread looks at that every millisecond.

use std::mem::offset_of;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use moonwake_ir::{Const, Operand};
use rustc_hash::FxHashMap;

use super::Phase;
use crate::background;
use crate::interrupt::InterruptHandle;

const PERIOD: Duration = Duration::from_millis(1);

pub const MARK_OFFSET: usize = offset_of!(Shared, mark);

/// A phase, a spot of a unit's code, or an exit.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Mark(usize);

impl From<Mark> for Operand {
    fn from(Mark(number): Mark) -> Operand {
        Operand::int(number as i64)
    }
}

impl From<Phase> for Mark {
    fn from(phase: Phase) -> Mark {
        Mark(phase as usize)
    }
}

impl Mark {
    /// One that is no phase, and differs from all others.
    pub fn fresh() -> Mark {
        static NEXT: AtomicUsize = AtomicUsize::new(Phase::Compiler as usize + 1);
        Mark(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// To compiled code, this is an object with one field.
#[derive(Default)]
#[repr(C)]
struct Shared {
    header: u64,
    mark: AtomicUsize,
    /// The mark of the exit that has led to the interpreter, or 0. It gets that time too.
    exit: AtomicUsize,
    seconds: Mutex<FxHashMap<Mark, f64>>,
}

impl Shared {
    fn seconds(&self) -> MutexGuard<'_, FxHashMap<Mark, f64>> {
        self.seconds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Its thread ends by itself once this is dropped. The default has none, and measures nothing.
#[derive(Default)]
pub struct Sampler {
    shared: Arc<Shared>,
}

impl Sampler {
    pub fn start(interrupt: InterruptHandle) -> std::io::Result<Sampler> {
        let sampler = Sampler::default();
        let watched = Arc::downgrade(&sampler.shared);
        let mut last = Instant::now();
        let sample = move || {
            while let Some(shared) = watched.upgrade() {
                std::thread::sleep(PERIOD);
                // This thread is late if it had to wait for the compiler's, whose finishing sends the
                // program to the interpreter for a moment.
                if last.elapsed() > PERIOD * 3 / 2 {
                    std::thread::sleep(PERIOD / 4);
                }
                background::step(|| {
                    let mark = Mark(shared.mark.load(Ordering::Relaxed));
                    let since = std::mem::replace(&mut last, Instant::now());
                    let seconds = (last - since).as_secs_f64();
                    *shared.seconds().entry(mark).or_default() += seconds;
                    // The interpreter leaves no marks. It is asked where it is.
                    if mark == Phase::Interpreter.into() {
                        if let exit @ 1.. = shared.exit.load(Ordering::Relaxed) {
                            *shared.seconds().entry(Mark(exit)).or_default() += seconds;
                        }
                        interrupt.request();
                    }
                });
            }
        };
        background::spawn("moonwake-sampler", sample)?;
        Ok(sampler)
    }

    pub fn set(&self, mark: Mark) {
        self.shared.mark.store(mark.0, Ordering::Relaxed);
    }

    pub fn seconds(&self, mark: Mark) -> f64 {
        self.shared.seconds().get(&mark).copied().unwrap_or(0.0)
    }

    /// The interpreter's seconds since this was last called.
    pub fn take_interpreted(&self) -> f64 {
        self.shared.seconds().remove(&Phase::Interpreter.into()).unwrap_or(0.0)
    }

    pub fn set_exit(&self, exit: Option<Mark>) {
        self.shared.exit.store(exit.map_or(0, |mark| mark.0), Ordering::Relaxed);
    }

    /// The object that has the mark, at [`MARK_OFFSET`].
    pub fn operand(&self) -> Operand {
        Const::Ref(Arc::as_ptr(&self.shared) as u64).into()
    }
}
