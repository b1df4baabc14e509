//! Gathers a [`Profile`]: time by line, each unit's latest compilation, and why compiled code was
//! left or discarded.
//!
//! Invariant: it changes nothing about what is recorded or optimized, and keeps none of the guest's
//! objects alive. Until somebody asks, there is no observer, and each hook is one test.

mod account;
mod probe;
mod sampler;
mod sources;

use moonwake_report::{
    self as report, Cause, Compilation, Culprit, Obstacle, Place, Profile, Setback,
};
use rustc_hash::FxHashMap;

pub use self::account::{Account, Reason};
use self::probe::SharedGauges;
pub use self::probe::{Observed, Probe};
use self::sampler::{Mark, Sampler};
pub use self::sources::{Origins, Sources};
use crate::compile::Outcome;
use crate::interrupt::InterruptHandle;
use crate::memory::{self, Charge, Ledger, of_table, of_vec};
use crate::{ExitId, ExitKind, Failure, Guest, Location, PositionId, Unit, UnitId};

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

/// What a profile is to hold, besides each unit's graphs and exits.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Watch {
    /// The time of each line, which takes a thread.
    pub time: bool,
    /// How often each operation runs.
    pub counts: bool,
    /// What the source calls the values.
    pub names: bool,
}

/// What the interpreter does for longer after one exit is not the fault of that exit.
const MOST_SECONDS_PER_EXIT: f64 = 2e-5;

/// What is known of one unit, which may be gone.
struct Record {
    unit: report::Unit,
    gauges: SharedGauges,
    /// See [`Observed::graph`].
    graph: usize,
    /// For its compilation and its gauges.
    charge: Charge,
}

impl Record {
    fn recount(&mut self) {
        let compilation = self.unit.compilation.as_ref().map_or(0, size_of_compilation);
        self.charge.set(compilation + self.gauges.lock().size());
    }
}

pub struct Observer {
    watch: Watch,
    sampler: Sampler,
    sources: Sources,
    records: FxHashMap<UnitId, Record>,
    /// Why each exit was first taken, and its mark.
    causes: FxHashMap<(UnitId, ExitId), (Cause, Mark)>,
    interpreted: FxHashMap<Option<Place>, f64>,
    wasted_hints: Vec<(&'static str, Option<Place>)>,
    ledger: Ledger,
    /// For the tables.
    charge: Charge,
}

impl Observer {
    pub fn start(
        interrupt: InterruptHandle,
        watch: Watch,
        ledger: &Ledger,
    ) -> std::io::Result<Observer> {
        let ledger = ledger.part();
        Ok(Observer {
            watch,
            sampler: if watch.time { Sampler::start(interrupt)? } else { Sampler::default() },
            sources: Sources::default(),
            records: FxHashMap::default(),
            causes: FxHashMap::default(),
            interpreted: FxHashMap::default(),
            wasted_hints: Vec::new(),
            charge: ledger.charge(0),
            ledger,
        })
    }

    /// How much more the JIT may hold, so that being watched does not make it evict its units.
    pub fn extra_memory(&self) -> usize {
        const MOST: usize = 512 << 20;
        self.ledger.total().min(MOST)
    }

    #[inline]
    pub fn set_phase(&self, phase: Phase) {
        // Compiled code leaves finer marks, and recording counts for the line that it records.
        match phase {
            Phase::Compiled => self.sampler.set_exit(None),
            Phase::Recorder => self.sampler.set(Phase::Interpreter.into()),
            _ => self.sampler.set(phase.into()),
        }
    }

    fn recount(&mut self) {
        /// The texts of a cause, roughly, and its copy in the profile.
        const CAUSE: usize = 2 * 128 + size_of::<report::Exit>();
        let tables = of_table::<(UnitId, Record)>(self.records.capacity())
            + of_table::<((UnitId, ExitId), (Cause, Mark))>(self.causes.capacity())
            + of_table::<(Option<Place>, f64)>(self.interpreted.capacity());
        self.charge.set(tables + self.causes.len() * CAUSE + self.sources.size());
    }

    fn record_of<G: Guest>(&mut self, guest: &G, unit: &Unit<G>) -> &mut Record {
        self.records.entry(unit.id()).or_insert_with(|| {
            let (kind, place) = self.sources.describe(guest, unit);
            let name = G::location(unit.anchor()).and_then(|at| guest.function_name(at.function));
            let unit = report::Unit { id: unit.id().0, kind, name, place, ..Default::default() };
            Record {
                unit,
                gauges: SharedGauges::default(),
                graph: 0,
                charge: self.ledger.charge(0),
            }
        })
    }

    /// Whether the unit's code may leave marks.
    pub fn knows(&self, unit: UnitId) -> bool {
        self.records.contains_key(&unit)
    }

    /// Prepares to watch a compilation of `unit`.
    pub fn probe<G: Guest>(&mut self, guest: &G, unit: &Unit<G>) -> (Origins, Probe) {
        let gauges = self.record_of(guest, unit).gauges.clone();
        let (origins, sites) = self.sources.origins(guest, unit);
        let of_position = |(id, position)| {
            let slots = unit.slots(PositionId(id)).iter();
            slots.map(|&slot| guest.slot_name(position, slot)).collect()
        };
        let positions = (0..).zip(unit.positions()).filter(|_| self.watch.names);
        let probe = Probe {
            known: Compilation {
                sites,
                names: positions.map(of_position).collect(),
                ..Default::default()
            },
            gauges,
            sampler: self.watch.time.then(|| self.sampler.operand()),
            counts: self.watch.counts,
        };
        self.recount();
        (origins, probe)
    }

    pub fn note_outcome(&mut self, outcome: &mut Outcome) {
        let Some(record) = self.records.get_mut(&outcome.unit) else { return };
        let unit = &mut record.unit;
        unit.compilations += 1;
        unit.compile_seconds += outcome.account.seconds;
        match (&outcome.code, outcome.account.observed.take()) {
            (Ok(_), Some(Observed { compilation, graph })) => {
                (unit.compilation, record.graph) = (Some(compilation), graph);
            }
            (Err(refusal), _) if refusal.obstacle.is_none() => {
                unit.setback = Some(Setback::Refused(refusal.message.clone()));
            }
            _ => {}
        }
        record.recount();
    }

    /// Gives up the graphs, which are most of its memory.
    pub fn drop_compilations(&mut self) {
        for record in self.records.values_mut() {
            record.unit.compilation = None;
            record.recount();
        }
    }

    /// The instruction at `write` has broken an assumption of a unit. Only the first counts.
    pub fn blame_write<G: Guest>(&mut self, guest: &G, id: UnitId, write: Location<G::Function>) {
        if let Some(Record { unit, .. }) = self.records.get_mut(&id) {
            let culprit = self.sources.place(guest, write).map(Culprit::Write);
            unit.culprit = unit.culprit.take().or(culprit);
        }
    }

    /// A unit must go, since these objects have died.
    pub fn blame_death<G: Guest>(&mut self, guest: &G, unit: &Unit<G>, dead: &[G::Constant]) {
        let Some(record) = self.records.get_mut(&unit.id()) else { return };
        let culprit = |&object| {
            let description = guest.describe(object)?;
            let user = guest.name(object).and_then(|it| self.sources.user(guest, unit, it.0));
            Some(Culprit::Dead(description, user))
        };
        let has_no_line = |culprit: &Culprit| matches!(culprit, Culprit::Dead(_, None));
        record.unit.culprit = dead.iter().filter_map(culprit).min_by_key(has_no_line);
    }

    pub fn note_superseded(&mut self, id: UnitId) {
        self.records.entry(id).and_modify(|record| record.unit.is_superseded = true);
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

    /// Compiled code has left by this exit. Tells whether its cause is known.
    #[inline]
    pub fn note_departure(&self, unit: UnitId, exit: ExitId) -> bool {
        let mark = self.causes.get(&(unit, exit)).map(|&(_, mark)| mark);
        self.sampler.set_exit(mark);
        mark.is_some()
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
        let mark = self.causes.get(&(unit.id(), id)).map_or_else(Mark::fresh, |known| known.1);
        self.causes.insert((unit.id(), id), (cause, mark));
        self.recount();
    }

    /// Copies the counts that go when `unit` does, and why it goes.
    pub fn note_end<G: Guest>(&mut self, guest: &G, unit: &Unit<G>, why: Option<Setback>) {
        let exits = (0..).zip(&unit.exits).filter_map(|(id, exit)| {
            let (cause, mark) = self.causes.get(&(unit.id(), ExitId(id)))?;
            let most_seconds = f64::from(exit.counts.failures()) * MOST_SECONDS_PER_EXIT;
            let is_refusal = matches!(cause, Cause::Unsupported(_)) && exit.bridge.is_none();
            let is_bridged = unit.successor(exit).is_some();
            let is_stuck = *cause == Cause::Branch && unit.progress.is_full() && !is_bridged;
            (exit.counts.failures() > 0 || is_refusal).then(|| report::Exit {
                id,
                cause: if is_stuck { Cause::Full } else { cause.clone() },
                place: self.sources.position(guest, unit, exit.position()),
                count: exit.counts.failures().into(),
                seconds: self.sampler.seconds(*mark).min(most_seconds),
                is_bridged,
            })
        });
        let exits = exits.collect();
        let is_deed = matches!(
            why,
            Some(
                Setback::Assigned(_)
                    | Setback::Retyped(_)
                    | Setback::Metatable
                    | Setback::TypeMetatable
                    | Setback::DebugLibrary
                    | Setback::Finalizers
            )
        );
        let here = guest.interpreting().filter(|_| is_deed);
        let here = here.and_then(|at| self.sources.place(guest, at)).map(Culprit::Before);
        let record = &mut self.record_of(guest, unit).unit;
        record.culprit = record.culprit.take().or(here);
        (record.exits, record.setback) = (exits, why.or(record.setback.take()));
    }

    pub fn into_profile(
        self,
        passes: moonwake_optimizer::Options,
        obstacle: Option<Obstacle>,
        account: Option<&Account>,
    ) -> Profile {
        let Observer { sampler, sources, records, mut interpreted, wasted_hints, .. } = self;
        *interpreted.entry(None).or_default() += sampler.take_interpreted();
        let finish = |Record { mut unit, gauges, graph, .. }| {
            let gauges = gauges.lock();
            let timed = gauges.spots().into_iter().map(|(mark, it)| (it, sampler.seconds(mark)));
            unit.samples = timed.filter(|sample| sample.1 > 0.0).collect();
            unit.operations_run = gauges.operations_run();
            unit.compilation.iter_mut().for_each(|latest| latest.runs = gauges.runs(graph));
            unit
        };
        let mut units: Vec<_> = records.into_values().map(finish).collect();
        units.sort_by_key(|unit| unit.id);
        let mut profile = Profile::default();
        profile.time = report::Time {
            interpreter: interpreted.into_iter().collect(),
            collector: sampler.seconds(Phase::Collector.into()),
            compiler: sampler.seconds(Phase::Compiler.into()),
            reasons: account.map(Account::ranked).unwrap_or_default(),
            processor: None,
            recorder: account.map_or(0.0, Account::recording_seconds),
        };
        (profile.files, profile.units, profile.passes) = (sources.into_files(), units, passes);
        (profile.obstacle, profile.wasted_hints) = (obstacle, wasted_hints);
        profile
    }
}

fn size_of_compilation(compilation: &Compilation) -> usize {
    let Compilation { raw, optimized, journal, sites, guards, names, .. } = compilation;
    let journal = of_vec(&journal.rewrites) + of_vec(&journal.forcings);
    let lines = of_vec(sites) + sites.iter().map(|site| of_vec(&site.lines)).sum::<usize>();
    let texts = names.iter().flatten().flatten().map(|name| name.len() + memory::OVERHEAD);
    let names = of_vec(names) + names.iter().map(of_vec).chain(texts).sum::<usize>();
    memory::of_graph(raw) + memory::of_graph(optimized) + journal + lines + of_vec(guards) + names
}
