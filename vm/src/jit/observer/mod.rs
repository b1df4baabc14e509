//! Gathers what `--explain` and `--report` show: time by line, each unit's latest compilation, and
//! why compiled code was left or discarded.
//!
//! Invariant: it changes nothing about what is recorded or optimized, and keeps nothing on the heap
//! alive. Until somebody asks, there is no observer, and each hook is one test.

mod exits;
mod sampler;
mod sites;

use std::fs::File;
use std::io::Write;

use moonwake_backend::Code;
use moonwake_report::{self as report, Cause, Obstacle, Place, Profile, Setback};
use rustc_hash::FxHashMap;

pub use self::sampler::Probe;
use self::sampler::{Mark, Sampler};
use self::sites::Sources;
use super::compile::Outcome;
use super::execute::Departure;
use super::options::JitMode;
use super::unit::{ExitId, Unit, UnitId};
use crate::vm::Vm;

pub struct Observer {
    sampler: Sampler,
    sources: Sources,
    wants_machine_code: bool,
    units: FxHashMap<UnitId, report::Unit>,
    /// Why each exit was first taken.
    causes: FxHashMap<(UnitId, ExitId), Cause>,
    /// The marks that compiled code leaves.
    marks: FxHashMap<(UnitId, Option<Place>), Mark>,
    interpreted: FxHashMap<Option<Place>, f64>,
    obstacle: Option<Obstacle>,
}

impl Observer {
    fn record_of(&mut self, unit: &Unit) -> &mut report::Unit {
        self.units.entry(unit.id).or_insert_with(|| {
            let (kind, place) = self.sources.anchor(unit.anchor);
            report::Unit { id: unit.id.0, kind, place, ..report::Unit::default() }
        })
    }

    /// Copies the counts that go when `unit` does.
    fn copy_exits(&mut self, unit: &Unit) {
        let exits = (0..).zip(&unit.exits).filter_map(|(id, exit)| {
            let cause = self.causes.get(&(unit.id, id))?;
            let is_refusal = matches!(cause, Cause::Unsupported(_)) && exit.bridge.is_none();
            (exit.failures > 0 || is_refusal).then(|| report::Exit {
                id,
                cause: exits::revised(cause, unit, exit),
                place: self.sources.position(unit, exit.state.position).first().copied(),
                count: exit.failures.into(),
                is_bridged: unit.successor(exit).is_some(),
            })
        });
        self.record_of(unit).exits = exits.collect();
    }

    /// Prepares to watch a compilation of `unit`.
    pub fn probe(&mut self, unit: &Unit) -> Probe {
        self.record_of(unit);
        let origins = self.sources.origins(unit);
        let marks = origins.sites.iter().map(|site| {
            let next = Mark::of_code(self.marks.len());
            *self.marks.entry((unit.id, site.first().copied())).or_insert(next)
        });
        self.sampler.probe(marks.collect(), origins, self.wants_machine_code)
    }

    pub fn note_outcome(&mut self, outcome: &mut Outcome) {
        let Some(record) = self.units.get_mut(&outcome.unit) else { return };
        record.compilations += 1;
        record.compile_seconds += outcome.seconds;
        match &outcome.code {
            Ok(_) => record.compilation = outcome.compilation.take(),
            Err(why) => record.setback = Some(Setback::Refused(why.clone())),
        }
    }
}

/// What the program's thread does, when it runs no compiled code.
#[derive(Clone, Copy)]
pub enum Phase {
    Interpreter,
    Collector,
    Compiler,
}

impl super::Jit {
    /// The program's thread turns to `phase`.
    #[inline]
    pub fn observe_phase(&self, phase: Phase) {
        if let Some(observer) = &self.observer {
            observer.sampler.set(phase.into());
        }
    }
}

impl Vm {
    /// Starts observing. The VM must stay where it is from now on.
    pub fn observe(&mut self, wants_machine_code: bool) -> std::io::Result<()> {
        if self.jit.observer.is_none() {
            self.jit.observer = Some(Box::new(Observer {
                sampler: Sampler::start(&self.heap.context.interrupt)?,
                sources: Sources::default(),
                wants_machine_code,
                units: FxHashMap::default(),
                causes: FxHashMap::default(),
                marks: FxHashMap::default(),
                interpreted: FxHashMap::default(),
                obstacle: (self.jit.options.mode == JitMode::Off).then_some(Obstacle::Off),
            }));
        }
        Ok(())
    }

    /// The interpreter serves requests, and takes the time that was sampled since it last did.
    pub fn observe_poll(&mut self) {
        let Some(observer) = &mut self.jit.observer else { return };
        let seconds = observer.sampler.take_interpreted();
        if seconds > 0.0 {
            let positions = self.stack.frames.iter().rev().filter_map(|f| self.stack.position(f));
            // A function that is only being entered has taken no time yet.
            let mut begun = positions.filter(|&(_, pc)| pc > 0);
            let place = begun.find_map(|(proto, pc)| observer.sources.place(proto, pc));
            *observer.interpreted.entry(place).or_default() += seconds;
            if self.thread.hook.get().is_active() {
                observer.obstacle.get_or_insert(Obstacle::Hook);
            }
        }
    }

    /// Compiled code has left, and the interpreter stands where it goes on.
    #[inline]
    pub(super) fn observe_exit(&mut self, &Departure { unit, exit, .. }: &Departure) {
        let is_new = |observer: &mut Box<Observer>| !observer.causes.contains_key(&(unit, exit));
        if let Some(mut observer) = self.jit.observer.take_if(is_new) {
            let cause = self.jit.units.get(&unit).map(|unit| exits::cause(self, unit, exit));
            observer.causes.extend(cause.map(|cause| ((unit, exit), cause)));
            self.jit.observer = Some(observer);
        }
    }

    /// The recorder leaves the coming instruction to the interpreter, by `exit`.
    pub(super) fn observe_refusal(&mut self, unit: &Unit, exit: ExitId) {
        if let Some(mut observer) = self.jit.observer.take() {
            observer.causes.insert((unit.id, exit), exits::cause(self, unit, exit));
            self.jit.observer = Some(observer);
        }
    }

    /// `id` is about to be discarded.
    pub(super) fn observe_discard(&mut self, id: UnitId, why: Setback) {
        if let (Some(observer), Some(unit)) = (&mut self.jit.observer, self.jit.units.get(&id))
            && (unit.code.is_some() || why == Setback::Unrecorded)
        {
            observer.copy_exits(unit);
            observer.record_of(unit).setback = Some(why);
        }
    }

    /// All that has been observed, which ends the observing.
    pub fn take_profile(&mut self) -> Option<Profile> {
        self.attend_to_units();
        let mut observer = self.jit.observer.take()?;
        // Compiled code writes its marks into the sampler, so it must never run again.
        for id in self.jit.units.keys().copied().collect::<Vec<_>>() {
            if observer.units.contains_key(&id) {
                observer.copy_exits(&self.jit.units[&id]);
                self.discard(id, false);
            }
        }
        let Observer { sampler, sources, mut units, marks, mut interpreted, obstacle, .. } =
            *observer;
        *interpreted.entry(None).or_default() += sampler.take_interpreted();
        for ((id, place), mark) in marks {
            let sample = Some((place, sampler.seconds(mark))).filter(|sample| sample.1 > 0.0);
            units.entry(id).and_modify(|unit| unit.samples.extend(sample));
        }
        let mut units: Vec<_> = units.into_values().collect();
        units.sort_by_key(|unit| unit.id);
        let time = report::Time {
            interpreter: interpreted.into_iter().collect(),
            collector: sampler.seconds(Phase::Collector.into()),
            compiler: sampler.seconds(Phase::Compiler.into()),
        };
        let passes = self.jit.options.passes.clone();
        Some(Profile { files: sources.into_files(), units, time, passes, obstacle })
    }
}

/// Tells profilers whose code this is, in the format of `perf`.
pub fn add_to_perf_map(mut map: &File, unit: &Unit, code: &Code) {
    let name = sites::name_for_profilers(unit.anchor);
    // A full disk is no reason to stop the program.
    let _ = map.write_all(format!("{:x} {:x} {name}\n", code.entry(), code.size()).as_bytes());
}
