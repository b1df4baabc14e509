//! Takes the guest's instructions into a unit's traces, one at a time.
//!
//! Where the unit already has a trace, the recording *follows* it: the guest records as always, and
//! this compares. The first difference shows which guard would have failed, and its bridge starts
//! there. That costs as much as recording, so a trace that has been followed often is mostly
//! *skimmed*: this only watches which way its branches go.
//!
//! Invariant: the operations for an instruction are right for any values that pass their guards,
//! whatever the interpreter then does. So a recording may stop between any two instructions.

use moonwake_ir::{Kind, Op, Operand, Var};
use smallvec::SmallVec;

use crate::builder::{Draft, Part};
use crate::greens::{Colouring, GreensId};
use crate::policy::{Policy, SystemClock};
use crate::unit::{End, Exit, MOST_OPEN_RESULTS, Step, Trace, TraceId};
use crate::{
    Builder, CallKey, CallProgress, Check, ExitId, ExitKind, Guest, PositionId, Sequel, Unit,
    UnitId, Untraceable, Upcoming,
};

/// An instruction gets no more versions than this.
const MOST_VERSIONS: u8 = 14;
/// A longer trace is continued by another.
const LONGEST_TRACE: usize = 2000;
/// Most traces have no more operations than this, so their lists need not grow.
const USUAL_OPS: usize = 48;

/// Where a recording starts.
#[derive(Clone, Copy)]
pub enum Start {
    Anchor,
    /// Compiled code has just left by this exit.
    Exit(ExitId),
    /// The call that has this exit has returned.
    Return(ExitId),
}

/// Why a recording is over.
pub enum Stop {
    /// There is nothing more that it could add, or that is worth adding.
    Done,
    /// The guest cannot record the instruction, which this exit leads to.
    Refused(ExitId),
    /// It may go on when the call that has this exit returns.
    Awaits(CallKey, ExitId),
}

/// What the next instruction is to the recording.
#[derive(Clone, Copy)]
enum Next {
    /// The next of the current trace.
    Step,
    /// The first of whichever trace starts there.
    Join(PositionId, GreensId),
    /// The first of this exit's bridge.
    Bridge(ExitId),
    /// The first after the call that has this exit, or the first of its callee.
    AfterCall(ExitId),
}

impl Next {
    fn through(exit: &Exit) -> Next {
        Next::Join(exit.position(), exit.greens)
    }
}

/// What a recording keeps from one instruction to the next.
pub struct Recording {
    unit: UnitId,
    next: Next,
    trace: TraceId,
    /// How many steps of the trace have been followed, unless it is being recorded.
    followed: Option<usize>,
    /// How many other versions the trace's first instruction has.
    version: u8,
    /// A branch has gone the other way, so the next new trace is a bridge.
    has_diverged: bool,
    /// The guest is not asked to record the trace, and its shadow is out of date.
    is_skimming: bool,
    draft: Draft,
}

impl Recording {
    /// It writes in the `draft` of an earlier one.
    pub fn start<G: Guest>(guest: &G, unit: &mut Unit<G>, start: Start, draft: Draft) -> Recording {
        unit.progress.count_recording();
        let next = match start {
            Start::Anchor => {
                Next::Join(unit.intern(guest, None, *unit.anchor()), unit.entry_greens)
            }
            Start::Return(call) => Next::AfterCall(call),
            Start::Exit(id) => match unit.exit(id).kind {
                ExitKind::Retry => Next::Bridge(id),
                ExitKind::Call => Next::AfterCall(id),
                ExitKind::Jump | ExitKind::Poll => Next::through(unit.exit(id)),
            },
        };
        Recording {
            unit: unit.id(),
            next,
            trace: 0,
            followed: Some(0),
            version: 0,
            has_diverged: matches!(start, Start::Exit(_)),
            is_skimming: false,
            draft,
        }
    }

    /// Ends it, and leaves only the room that its draft has grown.
    pub fn into_draft(self) -> Draft {
        Draft { before: None, colouring: Colouring::default(), ..self.draft }
    }

    pub fn is_skimming(&self) -> bool {
        self.is_skimming
    }

    pub fn unit(&self) -> UnitId {
        self.unit
    }
}

/// A recording at work on one instruction.
pub struct Follower<'a, G: Guest> {
    pub guest: &'a mut G,
    pub unit: &'a mut Unit<G>,
    pub recording: &'a mut Recording,
    /// Whether there is memory for another trace.
    pub has_memory: bool,
}

fn go_on_if(condition: bool) -> Result<(), Stop> {
    if condition { Ok(()) } else { Err(Stop::Done) }
}

impl<G: Guest> Follower<'_, G> {
    /// Deals with the upcoming instruction.
    pub fn advance(&mut self, policy: impl Fn(&mut G) -> &Policy<SystemClock>) -> Result<(), Stop> {
        if self.recording.is_skimming {
            self.notice_branch();
        }
        loop {
            self.find_trace()?;
            if let (true, Some(followed)) = (self.recording.is_skimming, self.recording.followed) {
                go_on_if(
                    self.guest.next_location() == Some(self.trace().steps[followed].location),
                )?;
                self.unit.progress.count_quiet_step();
                self.recording.followed = Some(followed + 1);
                return go_on_if(!policy(self.guest).is_explored(&self.unit.progress));
            }
            go_on_if(self.guest.is_in_step(self.unit))?;
            let (upcoming, exits) = (self.guest.upcoming(), self.unit.exits.len());
            self.recording.draft.begin_instruction();
            let may_head_loop =
                self.trace().has_context && self.is_at_start() && self.recording.version == 0;
            let sequel = self.build(&upcoming, |guest, builder| {
                // A loop of the interpreted program may close here, and loops start with a poll.
                if may_head_loop {
                    let exit = builder.exit(ExitKind::Poll, |builder| guest.state(builder));
                    builder.guard(Check::NoInterrupt, exit);
                }
                guest.record(builder)
            });
            let Some(followed) = self.recording.followed else {
                return self.commit(&upcoming, sequel, exits);
            };
            self.unit.progress.count_quiet_step();
            let Some(blamed) = self.first_failing_guard(followed)? else {
                go_on_if(sequel.is_ok())?;
                self.note_wrong_hunches(followed, true);
                self.recording.followed = Some(followed + 1);
                return go_on_if(!policy(self.guest).is_explored(&self.unit.progress));
            };
            self.recording.has_diverged = true;
            self.unit.exits[blamed.0 as usize].counts.count_divergence();
            match self.unit.exit(blamed).kind {
                ExitKind::Retry => self.recording.next = Next::Bridge(blamed),
                ExitKind::Jump => {
                    self.recording.next = Next::through(self.unit.exit(blamed));
                    return Ok(());
                }
                ExitKind::Poll | ExitKind::Call => return Err(Stop::Done),
            }
        }
    }

    /// Leaves the trace that is being skimmed, if its latest instruction has gone another way.
    fn notice_branch(&mut self) {
        let (trace, here) = (self.trace(), self.guest.next_location());
        let Some(followed @ 1..) = self.recording.followed else { return };
        if trace.steps.get(followed).map(|step| step.location) == here {
            return;
        }
        let mut exits = trace.ops[trace.ops_of(followed - 1)].iter().filter_map(ExitId::of);
        let leads_here = |&id: &ExitId| {
            let exit = self.unit.exit(id);
            exit.kind == ExitKind::Jump && G::location(self.unit.position(exit.position())) == here
        };
        if let Some(id) = exits.find(leads_here) {
            let exit = &mut self.unit.exits[id.0 as usize];
            exit.counts.count_divergence();
            (self.recording.next, self.recording.has_diverged) = (Next::through(exit), true);
        }
    }

    fn trace(&self) -> &Trace<G::Function> {
        self.unit.trace(self.recording.trace)
    }

    fn is_at_start(&self) -> bool {
        self.recording.followed.unwrap_or(self.trace().steps.len()) == 0
    }

    fn build<T>(
        &mut self,
        upcoming: &Upcoming<G::Function>,
        write: impl FnOnce(&mut G, &mut Builder<G>) -> T,
    ) -> T {
        let version = if self.is_at_start() { self.recording.version } else { 0 };
        let Recording { trace, followed, draft, .. } = &mut *self.recording;
        let followed = followed.map(|step| (*trace, step));
        write(self.guest, &mut Builder::new(self.unit, draft, upcoming.location, version, followed))
    }

    /// Moves on to the trace that the upcoming instruction belongs to.
    fn find_trace(&mut self) -> Result<(), Stop> {
        loop {
            match self.recording.next {
                Next::Step => {
                    let end = match self.recording.followed {
                        Some(followed) if followed < self.trace().steps.len() => return Ok(()),
                        Some(_) => self.trace().end,
                        None if !self.is_at_join() => return Ok(()),
                        None => End::Exit(self.end_trace().ok_or(Stop::Done)?),
                    };
                    self.recording.next = self.after(end)?;
                }
                Next::AfterCall(exit) => {
                    let greens = self.unit.exit(exit).greens;
                    self.recording.next = Next::Join(self.after_call(exit)?, greens);
                }
                Next::Join(position, greens) => {
                    let known = self.unit.joins.get(&(position, greens)).copied();
                    let trace = self.enter_trace((position, greens), known, 0)?;
                    self.unit.joins.insert((position, greens), trace);
                    return Ok(());
                }
                Next::Bridge(id) => {
                    let exit = self.unit.exit(id);
                    go_on_if(exit.version < MOST_VERSIONS)?;
                    let trace = self.enter_trace(
                        (exit.position(), exit.greens),
                        exit.bridge,
                        exit.version + 1,
                    )?;
                    self.unit.exits[id.0 as usize].bridge = Some(trace);
                    return Ok(());
                }
            }
        }
    }

    fn after(&self, end: End) -> Result<Next, Stop> {
        Ok(match end {
            End::Finished => return Err(Stop::Done),
            End::Call(_, exit) => Next::AfterCall(exit),
            End::Exit(exit) if self.unit.exit(exit).kind == ExitKind::Retry => Next::Bridge(exit),
            End::Exit(exit) => Next::through(self.unit.exit(exit)),
        })
    }

    fn is_at_join(&self) -> bool {
        let (Upcoming { location, depth, is_join }, trace) = (self.guest.upcoming(), self.trace());
        let is_past_loop = depth == 1 && self.guest.is_past_loop(self.unit.anchor(), location.pc);
        let is_join = is_join || self.recording.draft.colouring.is_at_place();
        (is_join || is_past_loop || trace.ops.len() > LONGEST_TRACE) && !trace.steps.is_empty()
    }

    /// Where the recording goes on, if the call that has this exit has returned.
    fn after_call(&mut self, exit: ExitId) -> Result<PositionId, Stop> {
        let call = self.unit.exit(exit).position();
        let caller = self.unit.position(self.unit.caller(call).ok_or(Stop::Done)?);
        let count = match self.guest.call_progress(caller, self.unit.position(call)) {
            CallProgress::Started(key) => return Err(Stop::Awaits(key, exit)),
            _ if G::call_results(self.unit.position(call)).wanted.is_some() => 0,
            CallProgress::Returned(count) => count,
        };
        go_on_if(count <= MOST_OPEN_RESULTS as usize)?;
        let (caller, position) = self.unit.after_call(call, count as u32).ok_or(Stop::Done)?;
        Ok(self.unit.intern(self.guest, caller, position))
    }

    /// Starts on the `known` trace at `start`, or on a new one.
    fn enter_trace(
        &mut self,
        (start, greens): (PositionId, GreensId),
        known: Option<TraceId>,
        version: u8,
    ) -> Result<TraceId, Stop> {
        let (unit, recording) = (&mut *self.unit, &mut *self.recording);
        // Until there is a trace, there is none to end.
        recording.followed = Some(0);
        let has_room = known.is_some() || self.has_memory && !unit.progress.is_full();
        if unit.is_past_loop(start) {
            unit.progress.count_end();
            return Err(Stop::Done);
        }
        go_on_if(has_room)?;
        recording.is_skimming = known.is_some_and(|known| {
            let trace = &mut unit.traces[known as usize];
            let visits = trace.entries;
            trace.entries = visits.saturating_add(1);
            // Skimming would not see a promotion fail, and the next trace relies on its constant.
            unit.greens.is_empty()
                && !trace.steps.is_empty()
                && unit.progress.may_skim(visits as u8)
                && self.guest.next_location().is_some()
        });
        if let Some(known) = known.filter(|_| recording.is_skimming) {
            (recording.trace, recording.next, recording.has_diverged) = (known, Next::Step, false);
            return Ok(known);
        }
        let (greens, slots) =
            (unit.greens.get(greens), unit.chain(start).flat_map(|id| unit.slots(id)));
        let input = |(&slot, n)| greens.constant_in(slot).map_or(Var(n).into(), Operand::Const);
        let inputs: SmallVec<[Operand; 32]> = slots.zip(0..).map(input).collect();
        recording.draft.colouring.restart(greens);
        let mut rest = &inputs[..];
        self.guest.set_shadow(unit.chain(start).map(|id| {
            unit.frame(id, rest.split_off(..unit.slots(id).len()).expect("they were counted"))
        }));
        go_on_if(self.guest.is_in_step(unit))?;
        recording.draft.kinds.clear();
        recording.draft.kinds.resize(inputs.len(), Kind::Dyn);
        recording.trace = known.unwrap_or(unit.traces.len() as TraceId);
        (recording.next, recording.version) = (Next::Step, version);
        let is_bridge = std::mem::take(&mut recording.has_diverged);
        if known.is_none() {
            let (ops, steps) = (Vec::with_capacity(USUAL_OPS), Vec::with_capacity(USUAL_OPS / 4));
            let has_context = recording.draft.colouring.has_context();
            unit.traces.push(Trace {
                start,
                has_context,
                kinds: Vec::new(),
                ops,
                steps,
                end: End::Finished,
                is_bridge,
                entries: 1,
            });
        }
        // An instruction that could not be recorded before may depend on its values for that.
        if unit.trace(recording.trace).steps.is_empty() {
            recording.followed = None;
        }
        Ok(recording.trace)
    }

    /// Adds the instruction to the trace that is being recorded. The unit had `exits` before it.
    fn commit(
        &mut self,
        upcoming: &Upcoming<G::Function>,
        sequel: Result<Sequel, Untraceable>,
        exits: usize,
    ) -> Result<(), Stop> {
        let Ok(sequel) = sequel else {
            self.unit.exits.truncate(exits);
            self.recording.draft.part = Part::Common;
            let exit = self.build(upcoming, |guest, builder| {
                builder.exit_before(ExitKind::Retry, |builder| guest.state(builder))
            });
            self.close(End::Exit(exit));
            self.unit.progress.count_quiet_step();
            self.unit.progress.count_end();
            return Err(Stop::Refused(exit));
        };
        let draft = &mut self.recording.draft;
        self.unit.progress.count_new_step(draft.ops.len());
        let trace = &mut self.unit.traces[self.recording.trace as usize];
        let (first_op, depth) = (trace.ops.len() as u32, upcoming.depth as u16);
        let (location, has_fallback) = (upcoming.location, draft.has_fallback);
        trace.steps.push(Step { first_op, depth, location, has_fallback });
        trace.ops.append(&mut draft.ops);
        trace.kinds.reserve(USUAL_OPS.saturating_sub(trace.kinds.len()));
        trace.kinds.extend_from_slice(&draft.kinds[trace.kinds.len()..]);
        self.note_wrong_hunches(self.trace().steps.len() - 1, false);
        let end = match sequel {
            Sequel::Continue => return Ok(()),
            Sequel::Call(count, exit) => End::Call(count, exit),
            Sequel::Finished => End::Finished,
        };
        self.close(end);
        self.recording.next = self.after(end)?;
        Ok(())
    }

    /// The instruction that has just been drafted is this step of the trace.
    fn note_wrong_hunches(&mut self, step: usize, is_followed: bool) {
        for &index in &self.recording.draft.wrong_hunches {
            let trace = self.unit.trace(self.recording.trace);
            let exit = ExitId::of(&trace.ops[trace.ops_of(step)][index]).expect("it is a guard");
            let counts = &mut self.unit.exits[exit.0 as usize].counts;
            if is_followed {
                self.unit.progress.note_wrong_hunch(counts);
            }
            counts.count_failure();
        }
    }

    fn close(&mut self, end: End) {
        let trace = &mut self.unit.traces[self.recording.trace as usize];
        trace.end = end;
        // It is kept for as long as its unit.
        trace.ops.shrink_to_fit();
        trace.steps.shrink_to_fit();
        let size = trace.size();
        self.unit.add_owned(size);
        self.unit.recount();
        self.recording.followed = Some(usize::MAX);
    }

    /// Ends the trace that is being recorded, if there is one, before the upcoming instruction.
    pub fn end_trace(&mut self) -> Option<ExitId> {
        self.recording.followed.is_none().then_some(())?;
        // A trace without a step must not jump to itself.
        let kind = if self.trace().steps.is_empty() { ExitKind::Retry } else { ExitKind::Jump };
        let exit = self.build(&self.guest.upcoming(), |guest, builder| {
            builder.exit(kind, |builder| guest.state(builder))
        });
        self.close(End::Exit(exit));
        Some(exit)
    }

    /// Compares the instruction with the step that is being followed. If they differ, gives the
    /// exit of the guard that is to blame. Without such a guard, the recording cannot go on.
    fn first_failing_guard(&self, followed: usize) -> Result<Option<ExitId>, Stop> {
        let (old, new) =
            (&self.trace().ops[self.trace().ops_of(followed)], &self.recording.draft.ops);
        let same =
            |(a, b): &(&Op, &Op)| (a.opcode, a.descr, &a.args) == (b.opcode, b.descr, &b.args);
        let common = old.iter().zip(new).take_while(same).count();
        if common == old.len() && common == new.len() {
            return Ok(None);
        }
        let mut exits = old[common..].iter().filter_map(ExitId::of);
        exits.find(|&exit| !self.unit.exit(exit).counts.is_hunch()).map(Some).ok_or(Stop::Done)
    }
}
