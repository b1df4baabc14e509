//! Finds where the time goes. The program's thread keeps a mark of what it is doing in one word,
//! and another thread looks at that every millisecond.
//!
//! Invariant: marks are added to a graph after the optimizer, so they change none of its decisions.

use std::mem::offset_of;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use moonwake_ir::{Const, Descr, Graph, Op, Opcode, Operand};
use moonwake_optimizer::{Error, OpRef, Options, Recursive, optimize_recursive_with_journal};
use moonwake_report::{Compilation, Place};
use rustc_hash::FxHashMap;

use super::Phase;
use crate::interrupt::InterruptHandle;
use crate::word::add_unmanaged_word;

const PERIOD: Duration = Duration::from_millis(1);

/// A phase, or a line of a unit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mark(usize);

impl From<Phase> for Mark {
    fn from(phase: Phase) -> Mark {
        Mark(phase as usize)
    }
}

impl Mark {
    pub fn of_code(number: usize) -> Mark {
        Mark(Phase::Compiler as usize + 1 + number)
    }
}

/// To compiled code, this is an object with one field.
#[derive(Default)]
#[repr(C)]
struct Shared {
    header: u64,
    mark: AtomicUsize,
    seconds: Mutex<FxHashMap<Mark, f64>>,
}

impl Shared {
    fn seconds(&self) -> MutexGuard<'_, FxHashMap<Mark, f64>> {
        self.seconds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Its thread ends by itself once this is dropped.
pub struct Sampler {
    shared: Arc<Shared>,
}

impl Sampler {
    pub fn start(interrupt: InterruptHandle) -> std::io::Result<Sampler> {
        let sampler = Sampler { shared: Arc::default() };
        let watched = Arc::downgrade(&sampler.shared);
        let mut last = Instant::now();
        let sample = move || {
            while let Some(shared) = watched.upgrade() {
                std::thread::sleep(PERIOD);
                let mark = Mark(shared.mark.load(Ordering::Relaxed));
                let since = std::mem::replace(&mut last, Instant::now());
                *shared.seconds().entry(mark).or_default() += (last - since).as_secs_f64();
                // The interpreter leaves no marks. It is asked where it is.
                if mark == Phase::Interpreter.into() {
                    interrupt.request();
                }
            }
        };
        std::thread::Builder::new().name("moonwake-sampler".into()).spawn(sample)?;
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

    pub fn probe(
        &self,
        marks: Vec<Mark>,
        lines: Vec<Vec<Place>>,
        wants_machine_code: bool,
    ) -> Probe {
        let shared = Const::Ref(Arc::as_ptr(&self.shared) as u64).into();
        Probe { shared, marks, lines, wants_machine_code }
    }
}

/// Goes with a job whose compilation is watched.
pub struct Probe {
    shared: Operand,
    /// By origin.
    marks: Vec<Mark>,
    /// By origin: its line, and then the calls that it is inlined into.
    lines: Vec<Vec<Place>>,
    wants_machine_code: bool,
}

impl Probe {
    pub fn wants_machine_code(&self) -> bool {
        self.wants_machine_code
    }

    /// Optimizes `raw`, and leaves a record of that whose machine code is still to come.
    pub fn optimize(
        &self,
        raw: &Graph,
        self_calls: &[OpRef],
        passes: &Options,
        record: &mut Option<Compilation>,
    ) -> Result<Recursive, Error> {
        let (graphs, journal) = optimize_recursive_with_journal(raw, self_calls, passes)?;
        let (raw, optimized, sites) = (raw.clone(), graphs.body().clone(), self.lines.clone());
        *record = Some(Compilation { raw, optimized, journal, sites, machine_code: String::new() });
        Ok(graphs)
    }

    /// Makes `graph` leave a mark wherever it comes to another line.
    pub fn add_marks(&self, graph: &mut Graph) {
        let field = add_unmanaged_word(&mut graph.descrs, "Sampler", offset_of!(Shared, mark));
        for block in &mut graph.blocks {
            let mut current = None;
            for op in std::mem::take(&mut block.ops) {
                let mark = op.origin.map(|origin| self.marks[origin.index()]);
                let must_follow = matches!(
                    op.opcode,
                    Opcode::GuardNoOverflow
                        | Opcode::GuardOverflow
                        | Opcode::CallResult
                        | Opcode::FinishCall
                );
                if let Some(Mark(number)) = mark.filter(|_| mark != current && !must_follow) {
                    let store =
                        Op::new(Opcode::SetField, &[self.shared, Operand::int(number as i64)]);
                    block.ops.push(Op { descr: Descr::Field(field), ..store });
                    current = mark;
                }
                // The callee leaves marks of its own.
                current = current.filter(|_| op.opcode != Opcode::CallUnit);
                block.ops.push(op);
            }
        }
    }
}
