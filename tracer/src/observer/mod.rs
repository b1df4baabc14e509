//! Gathers a [`Profile`]: time by line, each unit's latest compilation, and why compiled code was
//! left or discarded.
//!
//! Invariant: it changes nothing about what is recorded or optimized, and keeps none of the guest's
//! objects alive. Until somebody asks, there is no observer, and each hook is one test.

mod account;
mod sampler;
mod sources;

use moonwake_report::{self as report, Cause, Compilation, Obstacle, Place, Profile, Setback};
use rustc_hash::FxHashMap;

pub use self::account::{Account, Reason};
pub use self::sampler::Probe;
use self::sampler::{Mark, Sampler};
pub use self::sources::{Origins, Sources};
use crate::compile::Outcome;
use crate::interrupt::InterruptHandle;
use crate::memory::{self, Charge, Ledger, of_table, of_vec};
use crate::{ExitId, ExitKind, Failure, Guest, Location, Unit, UnitId};

/// What the program's thread does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Phase {
    /// It interprets, or runs the guest's library.
    Interpreter,
    /// It runs compiled code, or what that calls.
    Compiled,
    /// It records, or hands a unit to the compiler.
    Recorder,
    /// It collects garbage.
    Collector,
    /// It waits for the compiler.
    Compiler,
}

/// What is known of one unit, which may be gone.
struct Record {
    unit: report::Unit,
    /// For its compilation.
    charge: Charge,
}

pub struct Observer {
    sampler: Sampler,
    sources: Sources,
    wants_machine_code: bool,
    records: FxHashMap<UnitId, Record>,
    /// Why each exit was first taken.
    causes: FxHashMap<(UnitId, ExitId), Cause>,
    /// The marks that compiled code leaves.
    marks: FxHashMap<(UnitId, Option<Place>), Mark>,
    interpreted: FxHashMap<Option<Place>, f64>,
    wasted_hints: Vec<(&'static str, Option<Place>)>,
    ledger: Ledger,
    /// For the tables.
    charge: Charge,
}

impl Observer {
    pub fn start(
        interrupt: InterruptHandle,
        wants_machine_code: bool,
        ledger: &Ledger,
    ) -> std::io::Result<Observer> {
        Ok(Observer {
            sampler: Sampler::start(interrupt)?,
            sources: Sources::default(),
            wants_machine_code,
            records: FxHashMap::default(),
            causes: FxHashMap::default(),
            marks: FxHashMap::default(),
            interpreted: FxHashMap::default(),
            wasted_hints: Vec::new(),
            ledger: ledger.clone(),
            charge: ledger.charge(0),
        })
    }

    #[inline]
    pub fn set_phase(&self, phase: Phase) {
        // Compiled code leaves finer marks, and recording counts for the line that it records.
        match phase {
            Phase::Compiled => {}
            Phase::Recorder => self.sampler.set(Phase::Interpreter.into()),
            _ => self.sampler.set(phase.into()),
        }
    }

    fn recount(&mut self) {
        /// The texts of a cause, roughly, and its copy in the profile.
        const CAUSE: usize = 2 * 128 + size_of::<report::Exit>();
        let tables = of_table::<(UnitId, Record)>(self.records.capacity())
            + of_table::<((UnitId, ExitId), Cause)>(self.causes.capacity())
            + of_table::<((UnitId, Option<Place>), Mark)>(self.marks.capacity())
            + of_table::<(Option<Place>, f64)>(self.interpreted.capacity());
        self.charge.set(tables + self.causes.len() * CAUSE + self.sources.size());
    }

    fn record_of<G: Guest>(&mut self, guest: &G, unit: &Unit<G>) -> &mut report::Unit {
        let record = self.records.entry(unit.id()).or_insert_with(|| {
            let (kind, place) = self.sources.describe(guest, unit);
            let unit = report::Unit { id: unit.id().0, kind, place, ..report::Unit::default() };
            Record { unit, charge: self.ledger.charge(0) }
        });
        &mut record.unit
    }

    /// Whether the unit's code may leave marks.
    pub fn knows(&self, unit: UnitId) -> bool {
        self.records.contains_key(&unit)
    }

    /// Prepares to watch a compilation of `unit`.
    pub fn probe<G: Guest>(&mut self, guest: &G, unit: &Unit<G>) -> (Origins, Probe) {
        self.record_of(guest, unit);
        let (origins, chains) = self.sources.origins(guest, unit);
        let marks = chains.iter().map(|chain| {
            let next = Mark::of_code(self.marks.len());
            *self.marks.entry((unit.id(), chain.first().copied())).or_insert(next)
        });
        let probe = self.sampler.probe(marks.collect(), chains, self.wants_machine_code);
        self.recount();
        (origins, probe)
    }

    pub fn note_outcome(&mut self, outcome: &mut Outcome) {
        let Some(Record { unit, charge }) = self.records.get_mut(&outcome.unit) else { return };
        unit.compilations += 1;
        unit.compile_seconds += outcome.account.seconds;
        match &outcome.code {
            Ok(_) => unit.compilation = outcome.account.compilation.take(),
            Err(refusal) if refusal.obstacle.is_some() => {}
            Err(refusal) => unit.setback = Some(Setback::Refused(refusal.message.clone())),
        }
        charge.set(unit.compilation.as_ref().map_or(0, size_of_compilation));
    }

    /// Gives up the graphs and listings, which are most of its memory.
    pub fn drop_compilations(&mut self) {
        for Record { unit, charge } in self.records.values_mut() {
            unit.compilation = None;
            charge.set(0);
        }
    }

    /// Gives the time that was sampled since the last call to where the interpreter is.
    pub fn note_interpreted<G: Guest>(&mut self, guest: &G) {
        let seconds = self.sampler.take_interpreted();
        if seconds > 0.0 {
            let place = guest.interpreting().and_then(|at| self.sources.place(guest, at));
            *self.interpreted.entry(place).or_default() += seconds;
            self.recount();
        }
    }

    pub fn note_wasted_hint<G: Guest>(
        &mut self,
        guest: &G,
        name: &'static str,
        at: Location<G::Function>,
    ) {
        let hint = (name, self.sources.place(guest, at));
        if !self.wasted_hints.contains(&hint) {
            self.wasted_hints.push(hint);
        }
    }

    #[inline]
    pub fn knows_exit(&self, unit: UnitId, exit: ExitId) -> bool {
        self.causes.contains_key(&(unit, exit))
    }

    /// The interpreter stands at `id`: compiled code has left there, or a recording has.
    pub fn note_exit<G: Guest>(&mut self, guest: &G, unit: &Unit<G>, id: ExitId) {
        let exit = unit.exit(id);
        let cause = match exit.kind {
            _ if unit.is_past_loop(exit.position()) => Cause::LoopEnd,
            ExitKind::Call => Cause::Call,
            ExitKind::Jump | ExitKind::Poll => Cause::Branch,
            ExitKind::Retry => {
                let mut traces = unit.traces.iter().map(|trace| &trace.ops[..]);
                let found = traces
                    .find_map(|ops| Some((ops.iter().find(|op| ExitId::of(op) == Some(id))?, ops)));
                let (guard, ops) = found.unzip();
                let frame = unit.frame(exit.position(), &exit.state.0.values);
                guest.explain(Failure { unit, frame, guard, ops: ops.unwrap_or_default() })
            }
        };
        self.causes.insert((unit.id(), id), cause);
        self.recount();
    }

    /// Copies the counts that go when `unit` does, and why it goes.
    pub fn note_end<G: Guest>(&mut self, guest: &G, unit: &Unit<G>, why: Option<Setback>) {
        let exits = (0..).zip(&unit.exits).filter_map(|(id, exit)| {
            let cause = self.causes.get(&(unit.id(), ExitId(id)))?;
            let is_refusal = matches!(cause, Cause::Unsupported(_)) && exit.bridge.is_none();
            let is_bridged = unit.successor(exit).is_some();
            let is_stuck = *cause == Cause::Branch && unit.progress.is_full() && !is_bridged;
            (exit.counts.failures() > 0 || is_refusal).then(|| report::Exit {
                id,
                cause: if is_stuck { Cause::Full } else { cause.clone() },
                place: self.sources.position(guest, unit, exit.position()),
                count: exit.counts.failures().into(),
                is_bridged,
            })
        });
        let exits = exits.collect();
        let record = self.record_of(guest, unit);
        (record.exits, record.setback) = (exits, why.or(record.setback.take()));
    }

    pub fn into_profile(
        self,
        passes: moonwake_optimizer::Options,
        obstacle: Option<Obstacle>,
        reasons: Vec<(&'static str, f64)>,
    ) -> Profile {
        let Observer {
            sampler, sources, mut records, marks, mut interpreted, wasted_hints, ..
        } = self;
        *interpreted.entry(None).or_default() += sampler.take_interpreted();
        for ((id, place), mark) in marks {
            let sample = Some((place, sampler.seconds(mark))).filter(|sample| sample.1 > 0.0);
            records.entry(id).and_modify(|record| record.unit.samples.extend(sample));
        }
        let mut units: Vec<_> = records.into_values().map(|record| record.unit).collect();
        units.sort_by_key(|unit| unit.id);
        let time = report::Time {
            interpreter: interpreted.into_iter().collect(),
            collector: sampler.seconds(Phase::Collector.into()),
            compiler: sampler.seconds(Phase::Compiler.into()),
            reasons,
        };
        Profile { files: sources.into_files(), units, time, passes, obstacle, wasted_hints }
    }
}

fn size_of_compilation(compilation: &Compilation) -> usize {
    let Compilation { raw, optimized, journal, sites, machine_code } = compilation;
    let journal = of_vec(&journal.rewrites) + of_vec(&journal.forcings);
    let lines = of_vec(sites) + sites.iter().map(of_vec).sum::<usize>();
    memory::of_graph(raw) + memory::of_graph(optimized) + journal + lines + machine_code.len()
}
