//! Gives a unit's best code copies of the callees that it has not inlined, and keeps them up to date.
//!
//! A copy is compiled from its callee's traces and has that unit's exits, so nothing is recorded
//! twice. Only its one caller knows its signature.
//!
//! Invariant: only a unit whose own code cannot be bettered is copied, or gets copies.

use moonwake_ir::{Descrs, FieldId};
use moonwake_optimizer::Pass;
use rustc_hash::FxHashMap;

use super::{Tracer, is_running};
use crate::compile::Job;
use crate::descriptors::Renaming;
use crate::policy::MOST_OPS;
use crate::{Guest, Unit, UnitId, UnitKind};

/// How many calls may lie between a unit and one of its copies.
const DEEPEST: usize = 3;

/// A unit to copy, and those of its own callees.
struct Plan {
    unit: UnitId,
    callees: Vec<Plan>,
}

impl Plan {
    fn any(&self, holds: &impl Fn(UnitId) -> bool) -> bool {
        holds(self.unit) || self.callees.iter().any(|callee| callee.any(holds))
    }
}

/// The descriptors of a job's units so far.
struct Joined {
    descrs: Descrs,
    /// The units after the first.
    others: Vec<(UnitId, Renaming)>,
}

impl<G: Guest> Tracer<G> {
    fn is_settled(&self, unit: &Unit<G>) -> bool {
        unit.cell().unit() == Some(unit.id()) && self.policy.has_best_code(&unit.progress)
    }

    /// Whether the exits of a copy of `callee` can be served as those of `root` are.
    fn may_copy(&self, root: &Unit<G>, callee: &Unit<G>) -> bool {
        let finisher = |unit| G::finisher(unit).map(|function| function as usize);
        self.is_settled(callee)
            && callee.code.is_some()
            && finisher(root) == finisher(callee)
            && G::same_fields(root.notes(), callee.notes()).is_some()
    }

    /// The copies for the last unit of `path`, which may have so many recorded operations. A copy
    /// without those of its own callees could be slower than the original, so it has all or is left.
    fn plan(&self, path: &mut Vec<UnitId>, room: &mut usize) -> Option<Vec<Plan>> {
        let (root, mut plans) = (self.unit(path[0])?, Vec::new());
        for &word in self.links.words(*path.last()?) {
            let is_called = |unit: &&Unit<G>| {
                unit.kind() == UnitKind::Function && unit.cell().entry_word() == word
            };
            let mut units = self.units().filter(is_called);
            let Some(callee) = units.find(|it| !path.contains(&it.id()) && self.may_copy(root, it))
            else {
                continue;
            };
            let plan = room.checked_sub(callee.size()).filter(|_| path.len() <= DEEPEST);
            let plan = plan.and_then(|mut left| {
                path.push(callee.id());
                let callees = self.plan(path, &mut left);
                path.pop();
                Some((Plan { unit: callee.id(), callees: callees? }, left))
            });
            match plan {
                Some((plan, left)) => {
                    *room = left;
                    plans.push(plan);
                }
                None if path.len() > 1 => return None,
                None => {}
            }
        }
        Some(plans)
    }

    fn plans_for(&self, id: UnitId) -> Vec<Plan> {
        self.plan(&mut vec![id], &mut { MOST_OPS }).unwrap_or_default()
    }

    /// Completes a job that is about to be compiled.
    pub(super) fn add_callees(guest: &mut G, job: &mut Job) {
        let this = guest.tracer();
        let is_best = job.heat.is_none() && this.options.passes.has(Pass::Signatures);
        this.links.submit(job.unit, is_best.then_some(&job.graph));
        let plans = this.plans_for(job.unit);
        if !plans.is_empty() {
            let mut joined = Joined { descrs: job.graph.descrs.clone(), others: Vec::new() };
            job.callees = Self::copies(guest, job.unit, plans, &mut joined);
            share(job, &joined.descrs);
        }
    }

    fn copies(guest: &mut G, root: UnitId, plans: Vec<Plan>, joined: &mut Joined) -> Vec<Job> {
        let copy = |Plan { unit: id, callees }| {
            let describe = |guest: &mut G, unit: &mut Unit<G>| {
                let (job, _) = Self::describe(guest, unit, true)?;
                Some(Job { title: Self::title(guest, unit, &job), ..job })
            };
            let mut job = Self::with_unit(guest, id, describe)??;
            let this = guest.tracer();
            let known = this.known_fields(root, id, joined);
            let renaming =
                Renaming::add(&mut joined.descrs, &job.graph.descrs, |it| known.get(&it).copied());
            job.for_graphs(|graph| renaming.apply(graph));
            joined.others.push((id, renaming));
            this.links.offer(root, id);
            job.callees = Self::copies(guest, root, callees, joined);
            Some(job)
        };
        plans.into_iter().filter_map(copy).collect()
    }

    /// Where the fields of a unit are that have been joined already.
    fn known_fields(
        &self,
        root: UnitId,
        id: UnitId,
        joined: &Joined,
    ) -> FxHashMap<FieldId, FieldId> {
        let pairs = |other| {
            let notes = |id| self.units[&id].notes();
            G::same_fields(notes(id), notes(other)).into_iter().flatten()
        };
        let mut known: FxHashMap<_, _> = pairs(root).collect();
        for (other, renaming) in &joined.others {
            known.extend(pairs(*other).map(|(own, theirs)| (own, renaming.field(theirs))));
        }
        known
    }

    /// A unit has new code.
    pub(super) fn note_installed(guest: &mut G, id: UnitId) {
        let this = guest.tracer();
        let Some(code) = this.units.get(&id).and_then(|unit| unit.code.as_ref()) else { return };
        let copies = this.links.install(id, code.units());
        this.stats.copies += copies as u64;
        // The old code may count no polls, and its callees take the interrupts.
        if copies > 0 && is_running(guest) {
            guest.leave_compiled_frames();
        }
        Self::relink(guest);
    }

    /// Compiles those units again whose copies are stale, or which could have more.
    pub(super) fn relink(guest: &mut G) {
        if guest.tracer().is_recording() {
            return;
        }
        for id in guest.tracer().links.take_due() {
            if guest.tracer().needs_relinking(id) {
                guest.tracer().links.begin_relink(id);
                Self::submit(guest, id, true);
            }
        }
    }

    fn needs_relinking(&self, id: UnitId) -> bool {
        let Some(unit) = self.unit(id).filter(|it| it.cell().unit() == Some(id)) else {
            return false;
        };
        let is_outdated = |held| self.unit(held).is_none_or(|unit| !self.is_settled(unit));
        let is_new = |callee| !self.links.was_offered(id, callee);
        self.policy.may_relink(&unit.progress)
            && (self.links.is_stale(id, is_outdated)
                || self.policy.has_idle_compiler()
                    && self.plans_for(id).iter().any(|it| it.any(&is_new)))
    }
}

fn share(job: &mut Job, descrs: &Descrs) {
    job.for_graphs(|graph| graph.descrs.clone_from(descrs));
    job.callees.iter_mut().for_each(|callee| share(callee, descrs));
}
