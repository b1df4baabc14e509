//! Compiles units, installs their code, and discards them.
//!
//! Invariant: a unit is in the table exactly while its cell names it, as its unit or as the
//! predecessor of that. A cell only publishes the code of one of those two.

use std::io::Write;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use moonwake_optimizer::Pass;
use moonwake_report::{Obstacle, Setback};

use super::{Tracer, flag};
use crate::assemble::{Extras, assemble};
use crate::compile::{Compiled, Job, Outcome, Pipeline, calls_of};
use crate::heat::UNCOUNTED;
use crate::nesting;
use crate::observer::Origins;
use crate::policy::{Discard, MOST_OPS, Tier, WhenCovering, WhenHeated};
use crate::thread::CompilerThread;
use crate::{
    Assumption, Dumps, Guest, JitCell, JitMode, Phase, Sources, Unit, UnitId, UnitKind, Word,
    speculation,
};

/// Quick code is judged by its polls, and only hot code repays a second copy of its loops, or of
/// itself. A large unit is sure to need more bridges, which must not wait for that either.
fn spared_passes(tier: Tier, size: usize, is_final: bool) -> &'static [Pass] {
    use Pass::{Hoist, Peel, Signatures, Strips, Vectorize};
    const LARGE: usize = 1200;
    match tier {
        _ if is_final => &[],
        Tier::Hot if size < LARGE => &[Strips, Vectorize, Signatures],
        _ => &[Strips, Vectorize, Signatures, Peel, Hoist],
    }
}

/// What the policy and the statistics want to know of a region.
pub(super) struct Outline {
    bridges: u64,
    repeats: bool,
}

/// Compiling.
impl<G: Guest> Tracer<G> {
    #[inline(never)]
    pub(super) fn submit(guest: &mut G, id: UnitId, is_refinement: bool) {
        let is_refinement = match guest.tracer().when_covering(id) {
            None | Some(WhenCovering::Compile) => is_refinement,
            Some(WhenCovering::Refine) => true,
            Some(WhenCovering::Restart) => {
                return Self::discard_unit(guest, id, Discard::Restart, None);
            }
            Some(WhenCovering::Promote) => return Self::promote(guest, id),
        };
        guest.tracer().set_phase(Phase::Recorder);
        match Self::with_unit(guest, id, |guest, unit| Self::prepare(guest, unit, is_refinement)) {
            None => {}
            Some(Some(mut job)) => {
                Self::add_callees(guest, &mut job);
                Self::compile(guest, job);
            }
            Some(None) => {
                // A continuation may start with a call that must leave, and then there is nothing
                // to do.
                let this = guest.tracer();
                let is_abort = this.units[&id].kind() != UnitKind::Continuation;
                this.stats.aborts += u64::from(is_abort);
                Self::discard_unit(
                    guest,
                    id,
                    Discard::Empty,
                    is_abort.then_some(Setback::Unrecorded),
                );
            }
        }
        Self::report_memory(guest);
        guest.tracer().set_phase(Phase::Interpreter);
    }

    /// What the policy says to a unit whose own frame runs a loop that has a refined unit.
    fn when_covering(&self, id: UnitId) -> Option<WhenCovering> {
        let unit = self.unit(id)?;
        let is_covered = |other: &&Unit<G>| {
            other.progress.is_refined()
                && other.anchor() != unit.anchor()
                && unit.join_at(None, *other.anchor(), unit.entry_greens).is_some()
        };
        let loops = self.refined_loops.iter().filter_map(|&id| self.unit(id));
        let inner = loops.filter(is_covered).map(Unit::tier).max_by_key(|&it| it == Tier::Hot)?;
        Some(self.policy.covers(&mut unit.cell().history.borrow_mut(), &unit.progress, inner))
    }

    /// The job for all that `unit` has recorded, unless that is nothing.
    fn prepare(guest: &mut G, unit: &mut Unit<G>, is_refinement: bool) -> Option<Job> {
        let (mut job, Outline { bridges, repeats }) = Self::describe(guest, unit, is_refinement)?;
        let this = guest.tracer();
        this.stats.bridges += bridges.saturating_sub(unit.bridges_compiled);
        unit.bridges_compiled = bridges;
        this.policy.submitted(&mut unit.progress, repeats, is_refinement);
        let may_improve = !is_refinement || unit.progress.may_be_promoted();
        let heat = this.policy.heat(&unit.progress).filter(|_| may_improve);
        job.heat = unit.heat.prepare(heat);
        // The interpreter has shown all that it had to.
        if unit.code.is_none() {
            Self::fall_back(guest, unit.cell());
        }
        job.title = Self::title(guest, unit, &job);
        Some(job)
    }

    /// What dumps call a job for `unit`.
    pub(super) fn title(guest: &G, unit: &Unit<G>, job: &Job) -> String {
        if job.graph.origins.is_empty() {
            return String::new();
        }
        let place = G::location(unit.anchor()).map(|at| guest.comment(at)).unwrap_or_default();
        let (kind, compilation) = (unit.kind().name(), unit.progress.compilations());
        let kind = if unit.green_arguments().is_empty() { kind } else { "family" };
        format!("{kind} {}.{compilation} at {place}", unit.id().0)
    }

    /// The same job, without a title or a count of its polls. The policy does not hear of it.
    pub(super) fn describe(
        guest: &mut G,
        unit: &mut Unit<G>,
        is_refinement: bool,
    ) -> Option<(Job, Outline)> {
        let dumps = Self::dumps_for(guest, unit);
        let is_dumped = dumps.shows_traces();
        let (origins, mut probe) =
            Self::with_observer(guest, |observer, guest| observer.probe(guest, unit)).unzip();
        let origins = origins.or_else(|| is_dumped.then(|| Origins::by_line(guest, unit)));
        let is_by_step = origins.is_none() && guest.tracer().stress.is_some();
        let origins = origins.or_else(|| is_by_step.then(|| Origins::by_step(unit)));
        let is_final = is_refinement || guest.tracer().policy.heat(&unit.progress).is_none();
        let extras = Extras {
            word: G::word_field(&mut unit.notes, &mut unit.descrs),
            polls: guest.poll_countdown().map(Word::operand),
            forced_exits: None,
            origins: origins.as_ref().map(|origins| &origins.of_steps[..]),
            has_odds: is_final,
        };
        let mut region = assemble(unit, extras)?;

        let this = guest.tracer();
        let spared_passes = spared_passes(unit.tier(), unit.size(), is_final);
        if this.options.passes.has(Pass::Hoist) && !spared_passes.contains(&Pass::Hoist) {
            let recurses = !calls_of(&region.graph, unit.cell().entry_word()).is_empty();
            let often = this.policy.hot_exit();
            speculation::invite(unit, &mut region.graph, often, recurses && is_final);
        }
        if is_final && this.options.passes.has(Pass::Peel) {
            nesting::set_rare_paths_apart(&mut region.graph);
        }
        if let Some(probe) = &mut probe {
            probe.set_guards(&region);
        }
        let stress = this.stress.as_ref().and_then(|stress| {
            let extras = Extras { forced_exits: Some(stress.word()), origins: None, ..extras };
            let steps = origins.as_ref().filter(|_| is_by_step);
            Some(stress.plan(unit, steps, assemble(unit, extras)?.graph))
        });
        let tally = this.tally.as_ref().map(|words| words.map(Word::operand));
        let outline = Outline { bridges: region.bridges, repeats: region.repeats() };
        if let Some(origins) = origins {
            region.graph.origins = origins.comments;
            region.graph.descrs.ref_names =
                unit.constants().filter_map(|c| guest.name(c)).collect();
        }
        let job = Job {
            unit: unit.id(),
            title: String::new(),
            dumps,
            graph: region.graph,
            entry_word: unit.cell().entry_word(),
            heat: None,
            is_refinement,
            spared_passes,
            probe,
            tally,
            stress,
            callees: Vec::new(),
        };
        Some((job, outline))
    }

    /// Lets the code of the tier before serve an anchor, if that is still there.
    pub(super) fn fall_back(guest: &mut G, cell: &JitCell<G>) {
        if cell.predecessor.get().is_some() {
            Self::publish(guest, cell, cell.predecessor.get());
        }
    }

    /// Lets the code of this unit serve it, or else none.
    pub(super) fn publish(guest: &mut G, cell: &JitCell<G>, id: Option<UnitId>) {
        let unit = id.and_then(|id| guest.tracer().unit(id));
        let code = unit.and_then(|unit| unit.code.as_ref()).map(Compiled::entry);
        let pays = unit.is_some_and(|unit| unit.progress.pays_to_enter());
        cell.publish(guest, code, pays);
    }

    fn dumps_for(guest: &mut G, unit: &Unit<G>) -> Dumps {
        let options = &guest.tracer().options;
        let (dumps, at) = (options.dumps, options.dump_at.clone());
        let is_left_out = |at| dumps.shows_traces() && !Sources::selects(guest, unit, &at);
        if at.is_some_and(is_left_out) { Dumps::default() } else { dumps }
    }

    /// About how many operations a unit would gain in the hot tier: those of its callees, of theirs,
    /// and so on.
    fn growth_by_inlining(&self, id: UnitId) -> usize {
        const DEEPEST: u32 = 4;
        let callees = |id| {
            let cells = self.units.get(&id).into_iter().flat_map(|unit| &unit.postponed);
            cells.filter_map(|cell| self.units.get(&cell.unit()?))
        };
        let (mut waiting, mut growth) = (vec![(id, 0)], 0);
        while let Some((caller, depth)) = waiting.pop().filter(|_| growth < MOST_OPS) {
            for callee in callees(caller) {
                growth += callee.progress.ops() + 1;
                if ![id, caller].contains(&callee.id()) && depth < DEEPEST {
                    waiting.push((callee.id(), depth + 1));
                }
            }
        }
        growth.min(MOST_OPS)
    }

    /// A unit's code has used up its polls.
    #[cold]
    pub(super) fn heated(guest: &mut G, id: UnitId) {
        let this = guest.tracer();
        let growth = this.growth_by_inlining(id);
        let Some(unit) = this.units.get_mut(&id) else { return };
        let cell = Rc::clone(unit.cell());
        unit.heat.set(UNCOUNTED);
        if cell.unit() != Some(id) {
            return;
        }
        let action = this.policy.heated(&mut cell.history.borrow_mut(), &mut unit.progress, growth);
        match action {
            WhenHeated::Wait => unit.heat.set(this.policy.heat(&unit.progress).unwrap_or(0)),
            WhenHeated::Refine => Self::submit(guest, id, true),
            WhenHeated::Promote => Self::promote(guest, id),
        }
    }

    /// Has a unit's anchor recorded anew, in the hot tier.
    pub(super) fn promote(guest: &mut G, id: UnitId) {
        let Some(cell) = guest.tracer().unit(id).map(|unit| Rc::clone(unit.cell())) else { return };
        // The hot tier has more patience.
        cell.megamorphic.borrow_mut().clear();
        cell.set_unit(None);
        cell.predecessor.set(Some(id));
        cell.publish(guest, None, false);
    }

    fn compile(guest: &mut G, job: Job) {
        if guest.tracer().options.mode == JitMode::On && guest.tracer().thread.is_none() {
            let pipeline = Pipeline::new(guest.tracer().options.clone(), G::RUNTIME);
            guest.tracer().thread = CompilerThread::start(pipeline, Self::interrupt_handle(guest));
        }
        let this = guest.tracer();
        if let Some(thread) = &mut this.thread {
            let charge = this.ledger.charge(job.size());
            return thread.submit(job, charge);
        }
        this.set_phase(Phase::Compiler);
        let new = || Box::new(Pipeline::new(this.options.clone(), G::RUNTIME));
        let outcome = this.pipeline.get_or_insert_with(new).run(job);
        this.set_phase(Phase::Recorder);
        Self::install(guest, outcome);
    }

    pub(super) fn install(guest: &mut G, mut outcome: Outcome) {
        if !outcome.account.dump.is_empty() {
            guest.dump(&outcome.account.dump);
        }
        let this = guest.tracer();
        this.stats.add_compilation(&outcome.account);
        if let Some(observer) = &mut this.observer {
            observer.note_outcome(&mut outcome);
        }
        let unit = this.units.get_mut(&outcome.unit);
        let exists = unit.is_some();
        let installed = unit.filter(|_| outcome.code.is_ok()).map(|unit| &mut unit.progress);
        this.policy.finished(outcome.account.seconds, installed);
        match outcome.code {
            Ok(code) => {
                let adopt =
                    |g: &mut G, unit: &mut _| Self::adopt(g, unit, code, outcome.is_refinement);
                Self::with_unit(guest, outcome.unit, adopt);
                Self::note_installed(guest, outcome.unit);
            }
            // Older code stays.
            Err(refusal) => {
                this.stats.aborts += u64::from(exists);
                refusal.obstacle.inspect(|&obstacle| Self::give_up(guest, obstacle));
            }
        }
    }

    fn adopt(guest: &mut G, unit: &mut Unit<G>, mut code: Compiled, is_refinement: bool) {
        let stats = &mut guest.tracer().stats;
        *match (&unit.code, unit.kind()) {
            (Some(_), _) if is_refinement => &mut stats.refinements,
            (Some(_), _) => &mut stats.recompilations,
            _ if unit.cell().predecessor.get().is_some() => &mut stats.promotions,
            (None, UnitKind::Loop | UnitKind::Place) => &mut stats.loops,
            (None, UnitKind::Function) => &mut stats.functions,
            (None, UnitKind::Continuation) => &mut stats.continuations,
        } += 1;
        stats.code_bytes += code.pieces().map(|piece| piece.size() as u64).sum::<u64>();
        let mut sources = std::mem::take(&mut guest.tracer().mapped_sources);
        if let Some(mut map) = guest.perf_map() {
            let name = sources.symbol(guest, unit);
            for piece in code.pieces() {
                // A full disk is no reason to stop the program.
                let line = format!("{:x} {:x} {name}\n", piece.entry(), piece.size());
                let _ = map.write_all(line.as_bytes());
            }
        }
        guest.tracer().mapped_sources = sources;
        G::finisher(unit).inspect(|&finisher| code.set_finisher(finisher));
        unit.cell().publish(guest, Some(code.entry()), unit.progress.pays_to_enter());
        if let Some(old) = unit.code.replace(code) {
            let this = guest.tracer();
            let charge = this.ledger.charge(old.footprint());
            this.retired_code.push((old, charge));
        }
        unit.heat.replace();
        unit.recount();
        let this = guest.tracer();
        if is_refinement && unit.kind() == UnitKind::Loop {
            this.refined_loops.insert(unit.id());
        }
        if let Some(earlier) = unit.cell().predecessor.get() {
            this.unit(earlier).inspect(|earlier| earlier.heat.set(0));
            if is_refinement {
                Self::discard_unit(guest, earlier, Discard::Superseded, None);
            }
        }
    }

    /// The host will run no more new code, so whatever has none is of no use.
    fn give_up(guest: &mut G, obstacle: Obstacle) {
        let this = guest.tracer();
        this.obstacle = Some(obstacle);
        this.policy.stop();
        this.drop_compiler();
        for id in this.select(|unit| unit.code.is_none()) {
            Self::discard_unit(guest, id, Discard::Invalid, None);
        }
    }

    /// Forgets the jobs that are under way, and frees the compiler's working memory.
    fn drop_compiler(&mut self) {
        for _ in 0..self.thread.take().map_or(0, |thread| thread.backlog()) {
            self.policy.finished(0.0, None);
        }
        self.pipeline = None;
    }
}

/// Discarding.
impl<G: Guest> Tracer<G> {
    /// Declares an assumption broken, and tells whether any unit has made it. Those units go at the
    /// next [`attend`](Self::attend), and compiled code that is running stops at its next poll.
    pub fn invalidate(guest: &mut G, assumption: Assumption, why: Setback) -> bool {
        Self::invalidate_if(guest, |unit| unit.assumptions.contains(&assumption), why)
    }

    /// The same for the units that `is_broken`.
    pub fn invalidate_if(
        guest: &mut G,
        is_broken: impl FnMut(&Unit<G>) -> bool,
        why: Setback,
    ) -> bool {
        let this = guest.tracer();
        let broken = this.select(is_broken);
        this.invalidated.extend(broken.iter().map(|&id| (id, why.clone())));
        if !broken.is_empty() {
            flag(guest).fetch_or(G::INTERRUPT, Ordering::Relaxed);
        }
        !broken.is_empty()
    }

    /// Discards a unit now, if it still exists. A guest that keeps track of assumptions itself
    /// calls this.
    pub fn discard(guest: &mut G, id: UnitId, why: Setback) {
        Self::discard_unit(guest, id, Discard::Invalid, Some(why));
        Self::report_memory(guest);
    }

    /// For a collector: discards the units that name a constant that is not `alive`.
    pub fn discard_dead(guest: &mut G, alive: impl Fn(G::Constant) -> bool) {
        for id in guest.tracer().select(|unit| !unit.constants().all(&alive)) {
            let this = guest.tracer();
            // A unit goes together with the one that it is to supersede.
            let Some(unit) = this.units.get(&id) else { continue };
            let dead_owner = G::owner(unit.anchor()).filter(|&owner| !alive(owner));
            if dead_owner.is_some() {
                this.policy.count_dead_function(&unit.progress);
            }
            let dead: Vec<_> = unit.constants().filter(|&constant| !alive(constant)).collect();
            let distrusts =
                this.policy.distrusts_mortals(&unit.cell().history.borrow(), &unit.progress);
            if distrusts && dead_owner.is_none() {
                let addresses: Vec<_> =
                    dead.iter().filter_map(|&it| Some(guest.name(it)?.0)).collect();
                Self::with_unit(guest, id, |_, unit| unit.stop_specializing_for(&addresses));
            }
            let dead: Vec<_> = dead_owner.into_iter().chain(dead).collect();
            Self::with_unit(guest, id, |guest, unit| {
                Self::with_observer(guest, |observer, guest| {
                    observer.blame_death(guest, unit, &dead)
                })
            });
            Self::discard(guest, id, Setback::Collected);
        }
    }

    /// The JIT has no memory to grow. Makes room now and then, by discarding the idle units.
    #[cold]
    pub fn evict(guest: &mut G) {
        let this = guest.tracer();
        if !this.policy.is_time_to_evict() {
            return;
        }
        let is_idle = |unit: &mut Unit<G>| unit.progress.look(unit.heat.left()).then(|| unit.id());
        let idle: Vec<_> = this.units.values_mut().filter_map(|unit| is_idle(unit)).collect();
        this.stats.evictions += idle.len() as u64;
        for id in idle {
            Self::discard_unit(guest, id, Discard::Invalid, Some(Setback::Memory));
        }
        Self::report_memory(guest);
    }

    /// The program needs the JIT's memory. This discards every unit and job, and the graphs of a
    /// profile. Hot code is compiled again when [`Guest::memory_allowance`] permits.
    pub fn release_memory(guest: &mut G) {
        let this = guest.tracer();
        this.drop_compiler();
        if let Some(observer) = &mut this.observer {
            observer.drop_compilations();
        }
        for id in this.select(|_| true) {
            Self::discard_unit(guest, id, Discard::Invalid, Some(Setback::Memory));
        }
        Self::report_memory(guest);
    }

    pub(super) fn discard_unit(guest: &mut G, id: UnitId, why: Discard, setback: Option<Setback>) {
        let Some(unit) = guest.tracer().units.remove(&id) else { return };
        let (is_superseded, cause) = (why == Discard::Superseded, setback.clone());
        if unit.code.is_some() || setback.is_some() && why == Discard::Empty {
            Self::with_observer(guest, |observer, guest| {
                observer.note_end(guest, &unit, setback);
                if is_superseded {
                    observer.note_superseded(id);
                }
            });
        }
        let (this, cell) = (guest.tracer(), Rc::clone(unit.cell()));
        this.refined_loops.remove(&id);
        this.stats.invalidations += u64::from(unit.code.is_some() && !is_superseded);
        this.policy.discarded(&mut cell.history.borrow_mut(), &unit.progress, why);
        let was_recorded = this.recording.take_if(|recording| recording.unit() == id).is_some();
        if cell.unit() == Some(id) {
            cell.set_unit(None);
            cell.megamorphic.borrow_mut().clone_from(&unit.megamorphic);
        } else if cell.predecessor.get() == Some(id) {
            cell.predecessor.set(None);
        }
        this.retired_units.insert(id, unit);
        if !is_superseded {
            Self::publish(guest, &cell, cell.unit());
        }
        if let Some(earlier) = cell.predecessor.get().filter(|_| why != Discard::Restart) {
            Self::discard_unit(guest, earlier, Discard::Superseded, None);
        }
        if was_recorded {
            guest.recording_changed();
        }
        for caller in guest.tracer().links.forget(id) {
            Self::discard_unit(guest, caller, Discard::Invalid, cause.clone());
        }
    }
}
