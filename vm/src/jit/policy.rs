//! What is recorded and compiled, and when.
//!
//! A hot anchor gets a unit, which is *explored*: the recorder follows the program through the
//! traces that it has, and adds one wherever the program goes another way. Recording an operation
//! costs a hundredth of compiling it, so most bridges are in the first compilation. Later, hot
//! exits are explored likewise, and the unit is compiled again once they have failed often enough
//! to pay for that. The price doubles, so the total stays near linear in the unit's size.
//!
//! Counters are per site, and with `--jit=eager` nothing depends on time or on addresses.

use moonwake_heap::{Gc, Proto, interrupt};
use moonwake_ir::{Graph, Opcode};
use moonwake_syntax::Pc;

use super::anchors::has_several_anchors;
use super::assemble::{Extras, assemble, source_line};
use super::catalog::Word;
use super::compile::{Job, Outcome, Pipeline, Worker};
use super::execute::Departure;
use super::observer::{Phase, add_to_perf_map};
use super::options::JitMode;
use super::record::Start;
use super::unit::{Anchor, ExitKind, Unit, UnitId};
use crate::error::Result;
use crate::exec::DEEPEST_NESTING;
use crate::exec::code_of;
use crate::vm::Vm;

/// A unit stops growing at this many recorded operations.
pub const MOST_OPS: usize = 16_000;
/// An anchor whose compiled code has been discarded this often stays in the interpreter.
const MOST_DISCARDS: u32 = 10;
/// Entering and leaving compiled code costs about as much as interpreting this many instructions.
const SHORTEST_RUN: usize = 30;
/// A loop that ends sooner is left to the unit around it, unless it has become hot this often.
const MOST_POSTPONEMENTS: u32 = 5;
/// How many megamorphic instructions make a unit start over before it is first compiled.
const MOST_RESTARTS: usize = 12;
/// Nothing more is compiled while installed code takes this many bytes, or a quarter of the heap's
/// limit.
const MOST_CODE: usize = 256 << 20;
/// Inlined builtins and coroutines are not counted, so only the interpreter runs near the limit on their nesting.
pub const DEEPEST_COMPILED_NESTING: u8 = DEEPEST_NESTING - 30;
/// The most varargs that a unit is specialized for.
pub const MOST_VARARGS: u32 = 24;
/// How many polls of compiled code pass between two counts of the garbage that was optimized away.
const POLLS_PER_TICK: i64 = 30_000;
/// The bytes of such garbage that one poll stands for.
const GARBAGE_PER_POLL: usize = 32;

pub struct Thresholds {
    /// Iterations before a loop is explored.
    hot_loop: i64,
    /// Calls before a function is.
    hot_function: i64,
    /// Failures before an exit is.
    hot_exit: u32,
    /// Unwindings at a call before the interpreter stops after it. The second time, it explores.
    pub hot_unwinding: u32,
    /// Instructions without news after which exploring ends, besides those of the unit's size.
    quiet_steps: usize,
}

impl Thresholds {
    pub fn of(mode: JitMode) -> Thresholds {
        match mode {
            JitMode::Eager => Thresholds {
                hot_loop: 3,
                hot_function: 4,
                hot_exit: 2,
                hot_unwinding: 3,
                quiet_steps: 0,
            },
            JitMode::On => Thresholds {
                hot_loop: 120,
                hot_function: 1500,
                hot_exit: 16,
                hot_unwinding: 10_000,
                quiet_steps: 300,
            },
            JitMode::Off => Thresholds {
                hot_loop: i64::MAX,
                hot_function: i64::MAX,
                hot_exit: 0,
                hot_unwinding: 0,
                quiet_steps: 0,
            },
        }
    }
}

/// How far a unit has come.
#[derive(Default)]
pub struct Progress {
    /// Instructions recorded, and instructions followed since the last of those.
    pub steps: usize,
    pub quiet_steps: usize,
    pub explorations: u32,
    /// How many of those began at the anchor, and the instructions that all have recorded or followed.
    pub entries: usize,
    pub seen: usize,
    is_compiling: bool,
    compilations: u32,
    /// How many instructions and bridges the latest compilation had.
    steps_compiled: usize,
    bridges_compiled: u64,
    /// The activations that failures of its exits have unwound since then.
    failures: usize,
    /// Entering it saves more than it costs.
    pays_to_enter: bool,
}

impl Unit {
    fn has_news(&self) -> bool {
        self.progress.steps > self.progress.steps_compiled
    }
}

impl Vm {
    /// The interpreter is at a loop's header or a function's entry, with nothing else to attend to.
    #[inline]
    pub fn reach_anchor(&mut self, proto: Gc<Proto>, pc: Pc) -> Result<()> {
        let counter = &code_of(&proto)[pc as usize].cache;
        if counter.get() > 0 && !self.stepping {
            counter.set(counter.get() - 1);
            return Ok(());
        }
        self.look_at_anchor(proto, pc)
    }

    /// Runs the code for the running frame's anchor at `pc`, or sees to it that there will be some.
    #[inline]
    pub fn look_at_anchor(&mut self, proto: Gc<Proto>, pc: Pc) -> Result<()> {
        let nesting = self.frame().nesting.max(self.thread.depth.get());
        if self.stepping || nesting >= DEEPEST_COMPILED_NESTING || self.fuel.is_low() {
            return Ok(());
        }
        let anchor = Anchor::new(proto, pc, self.frame().varargs);
        if self.jit.options.mode == JitMode::Off || anchor.varargs > MOST_VARARGS {
            self.snooze(anchor, self.jit.thresholds.hot_function);
            return Ok(());
        }
        self.attend_to_units();
        match anchor.with_site(|site| site.code) {
            0 => self.warm(anchor),
            entry => {
                self.jit.arm_countdown();
                let room = DEEPEST_COMPILED_NESTING - nesting;
                self.jit.nesting_left.value.set(room.into());
                if !anchor.is_continuation() {
                    self.fuel.refund(&proto);
                }
                return self.run_compiled(entry, anchor.varargs);
            }
        }
        Ok(())
    }

    fn snooze(&self, anchor: Anchor, passes: i64) {
        // A function's anchors for all numbers of varargs share one counter, so one that is settled
        // must not keep the interpreter from looking at the others.
        let has_siblings = anchor.proto.function.is_vararg && has_several_anchors(&anchor.proto);
        let passes = if has_siblings { passes.min(101) } else { passes };
        anchor.snooze(if self.jit.options.stress_collector { 0 } else { passes });
    }

    #[inline(never)]
    fn warm(&mut self, anchor: Anchor) {
        let thresholds = &self.jit.thresholds;
        let threshold = if anchor.pc == 0 { thresholds.hot_function } else { thresholds.hot_loop };
        // In a large program much is lukewarm, and only the hottest parts repay their compilation.
        // Code that is loaded, run and dropped counts as well.
        let units = (self.jit.units.len() + self.jit.units_collected) as i64;
        let crowding = if self.jit.options.mode == JitMode::On { units / 8 } else { 0 };
        let threshold = threshold.saturating_mul(1 + crowding.min(32));
        let (unit, was_warm, discards, postponements) = anchor.with_site(|site| {
            (
                site.unit,
                std::mem::replace(&mut site.is_warm, true),
                site.discards,
                site.postponements,
            )
        });
        let id = match unit {
            Some(id) => id,
            None if discards >= MOST_DISCARDS => return self.snooze(anchor, threshold << 20),
            None if !was_warm
                || !self.jit.can_afford_more(self.heap.limit().unwrap_or(usize::MAX))
                || !self.jit.can_afford_exploring() =>
            {
                return self.snooze(anchor, threshold << (2 * discards.max(postponements)));
            }
            None => {
                let id = self.jit.new_unit(anchor, &mut self.heap);
                let unit = self.jit.units.get_mut(&id).expect("just made");
                anchor.with_site(|site| {
                    site.unit = Some(id);
                    unit.megamorphic.clone_from(&site.megamorphic);
                });
                id
            }
        };
        let progress = &self.jit.units[&id].progress;
        if progress.compilations == 0 && !self.jit.can_afford_exploring() {
            return self.snooze(anchor, threshold);
        } else if progress.compilations > 0 {
            // Its code is on the way, or is only worth calling from other compiled code.
            return self.snooze(anchor, threshold << 10);
        }
        self.start_recording(id, Start::Anchor);
    }

    /// Whether exploring `unit` has stopped bringing news.
    pub(super) fn is_explored(&self, unit: &Unit) -> bool {
        let (progress, quiet_steps) = (&unit.progress, self.jit.thresholds.quiet_steps);
        let patience =
            if progress.compilations == 0 { quiet_steps + progress.steps } else { quiet_steps / 2 };
        progress.quiet_steps > patience.min(quiet_steps * 6)
    }

    /// The recorder has left `id`.
    pub(super) fn after_recording(&mut self, id: UnitId) {
        let Some(unit) = self.jit.units.get(&id) else { return };
        let known = unit.anchor.with_site(|site| site.megamorphic.len());
        if unit.megamorphic.len() > known
            && known < MOST_RESTARTS
            && unit.progress.compilations == 0
        {
            // Its traces have specialized that instruction wherever they inlined it, in vain.
            let anchor = unit.anchor;
            self.discard(id, false);
            return anchor.with_site(|site| site.is_warm = true);
        }
        let is_stuck = unit.progress.explorations > 400;
        if unit.progress.compilations == 0 && (self.is_explored(unit) || is_stuck) {
            let (anchor, Progress { entries, seen, .. }) = (unit.anchor, &unit.progress);
            let is_brief = self.jit.options.mode == JitMode::On
                && anchor.is_loop()
                && *seen < entries * SHORTEST_RUN;
            if is_brief && anchor.with_site(|site| site.postponements) < MOST_POSTPONEMENTS {
                anchor.with_site(|site| site.postponements += 1);
                self.discard(id, false);
            } else {
                self.submit(id);
            }
        }
    }

    /// Compiled code has left, and the interpreter stands where it goes on.
    pub(super) fn count_exit(&mut self, departure: Departure, may_extend: bool) {
        let is_forced = self.jit.countdown.value.get() <= 0 && self.jit.options.stress_guards;
        let Some(unit) = self.jit.units.get_mut(&departure.unit) else { return };
        let exit = &mut unit.exits[departure.exit as usize];
        if exit.kind == ExitKind::Poll || is_forced {
            if self.jit.garbage_clock.value.get() <= 0 {
                self.jit.garbage_clock.value.set(POLLS_PER_TICK);
                self.heap.charge_removed_garbage(POLLS_PER_TICK as usize * GARBAGE_PER_POLL);
            }
            return;
        }
        exit.failures = exit.failures.saturating_add(1);
        let (failures, position) = (exit.failures, exit.state.position);
        if unit.is_beyond(unit.position(position)) {
            return;
        }
        // A rare failure at the bottom of a deep recursion costs as much as many shallow ones.
        unit.progress.failures += departure.unwound;
        let price = match self.jit.options.mode {
            JitMode::Eager => 1 + unit.ops / 64,
            _ => 50 + unit.ops / 2,
        } << (unit.progress.compilations / 2).min(20);
        let is_due =
            unit.has_news() && !unit.progress.is_compiling && unit.progress.failures >= price;
        let hot_exit = self.jit.thresholds.hot_exit;
        let is_hot = failures % hot_exit == 0
            && failures / hot_exit
                >= 1 << (2 * unit.exits[departure.exit as usize].explorations).min(30);
        let is_worth_exploring = unit.progress.steps < 2 * unit.progress.steps_compiled + 200;
        let is_affordable =
            || self.jit.options.mode == JitMode::Eager || self.jit.budget.allows_exploring();
        if is_hot && is_worth_exploring && may_extend && !self.stepping && is_affordable() {
            unit.exits[departure.exit as usize].explorations += 1;
            unit.progress.quiet_steps = 0;
            self.start_recording(departure.unit, Start::Exit(departure.exit));
        } else if is_due && self.jit.can_afford_more(self.heap.limit().unwrap_or(usize::MAX)) {
            self.submit(departure.unit);
        }
    }

    fn submit(&mut self, id: UnitId) {
        let jit = &mut self.jit;
        let Some(unit) = jit.units.get_mut(&id) else { return };
        let with_origins = jit.options.dumps.shows_traces();
        let countdown = jit.options.stress_guards.then_some(&*jit.countdown);
        let garbage_clock = self.heap.are_collections_observed().then_some(&*jit.garbage_clock);
        let probe = jit.observer.as_mut().map(|observer| observer.probe(unit));
        let origins = probe.as_ref().map(|probe| &probe.origins.of_ops[..]);
        let extras = Extras { garbage_clock, countdown, with_origins, origins };
        let Some((mut graph, bridges)) = assemble(unit, extras) else {
            // A continuation may start with a call that must leave, and then there is nothing to do.
            if !unit.anchor.is_continuation() {
                jit.stats.aborts += 1;
                self.observe_discard(id, moonwake_report::Setback::Unrecorded);
            }
            return self.discard(id, true);
        };
        let progress = &mut unit.progress;
        jit.stats.bridges += bridges.saturating_sub(progress.bridges_compiled);
        progress.pays_to_enter =
            jit.options.mode == JitMode::Eager || pays_to_enter(&graph, progress.steps);
        (progress.is_compiling, progress.failures) = (true, 0);
        (progress.steps_compiled, progress.bridges_compiled) = (progress.steps, bridges);
        progress.compilations += 1;
        let mut title = String::new();
        if with_origins {
            let Anchor { proto, pc, .. } = unit.anchor;
            let kind = unit.anchor.kind();
            let version = unit.progress.compilations;
            title = format!("{kind} {}.{version} at {}", id.0, source_line(proto, pc));
        }
        probe.as_ref().inspect(|probe| graph.origins.clone_from(&probe.origins.comments));
        if with_origins || probe.is_some() {
            graph.descrs.ref_names = super::names::of_constants(unit, self.globals);
        }

        let entry_word = unit.anchor.with_site(|site| site.entry.operand());
        let tally = jit.tally.as_ref().map(|words| words.map(Word::operand));
        let job = Job { unit: id, title, graph, entry_word, probe, tally };
        jit.backlog += 1;
        if jit.options.mode == JitMode::On && jit.worker.is_none() {
            jit.worker = Worker::start(jit.options.clone(), &self.heap.context.interrupt);
        }
        match &jit.worker {
            Some(worker) => worker.submit(job),
            None => {
                jit.observe_phase(Phase::Compiler);
                let pipeline = jit
                    .pipeline
                    .get_or_insert_with(|| Box::new(Pipeline::new(jit.options.clone())));
                let outcome = pipeline.run(job);
                jit.observe_phase(Phase::Interpreter);
                self.install(outcome);
            }
        }
    }

    /// Discards units whose assumptions are broken, and installs the code that has arrived.
    #[inline]
    pub fn attend_to_units(&mut self) {
        if self.heap.take_request(interrupt::INVALIDATED) {
            for (id, why) in self.take_invalidated() {
                self.observe_discard(id, why);
                self.discard(id, false);
            }
        }
        if self.heap.take_request(interrupt::COMPILED) {
            while let Some(outcome) = self.jit.worker.as_ref().and_then(Worker::finished) {
                self.install(outcome);
            }
        }
    }

    fn install(&mut self, mut outcome: Outcome) {
        let jit = &mut self.jit;
        jit.backlog -= 1;
        jit.stats.add_compilation(&outcome);
        jit.budget.spend(outcome.seconds);
        if let Some(observer) = &mut jit.observer {
            observer.note_outcome(&mut outcome);
        }
        super::print_dump(&outcome.dump);
        let Some(unit) = jit.units.get_mut(&outcome.unit) else { return };
        let Ok(code) = outcome.code else {
            // It stays marked as compiling, so it is not tried again, and older code stays.
            return jit.stats.aborts += 1;
        };
        match (&unit.code, unit.anchor.pc) {
            (Some(_), _) => jit.stats.recompilations += 1,
            (None, 0) => jit.stats.functions += 1,
            (None, _) if unit.anchor.is_loop() => jit.stats.loops += 1,
            (None, _) => jit.stats.continuations += 1,
        }
        for code in outcome.recursive_body.iter().chain([&code]) {
            jit.stats.code_bytes += code.size() as u64;
            jit.perf_map.as_ref().inspect(|map| add_to_perf_map(map, unit, code));
        }
        unit.anchor.publish(code.entry(), unit.progress.pays_to_enter);
        unit.progress.is_compiling = false;
        jit.code_bytes -= unit.footprint();
        (unit.code, unit.recursive_body) = (Some(code), outcome.recursive_body);
        jit.code_bytes += unit.footprint();
    }

    /// Forgets a unit. Its anchor may get a new one, each time after a longer wait.
    pub(super) fn discard(&mut self, id: UnitId, is_hopeless: bool) {
        let Some(unit) = self.jit.units.remove(&id) else { return };
        self.jit.code_bytes -= unit.footprint();
        self.jit.stats.invalidations += u64::from(unit.code.is_some());
        unit.anchor.publish(0, false);
        unit.anchor.with_site(|site| {
            site.unit = None;
            site.megamorphic.clone_from(&unit.megamorphic);
            site.is_warm = false;
            site.discards += u32::from(is_hopeless || unit.progress.compilations > 0);
        });
        self.forget_recording_of(id);
    }
}

fn pays_to_enter(graph: &Graph, steps: usize) -> bool {
    let jumps_back = |(index, block): (usize, &moonwake_ir::Block)| {
        block.ops.iter().filter_map(|op| op.edge()).any(|edge| edge.target.index() <= index)
    };
    steps > SHORTEST_RUN + 10
        || graph.blocks.iter().enumerate().any(jumps_back)
        || graph.ops().any(|op| op.opcode == Opcode::CallUnit)
}

impl super::Jit {
    /// Whether there is room for more code, and the compiler keeps up without taking too much of
    /// the program's time.
    fn can_afford_more(&self, heap_limit: usize) -> bool {
        self.code_bytes < MOST_CODE.min(heap_limit / 4)
            && (self.options.mode == JitMode::Eager || self.budget.allows(self.backlog))
    }

    fn can_afford_exploring(&self) -> bool {
        self.options.mode == JitMode::Eager || self.budget.allows_exploring()
    }

    /// When guards are being stressed, each entry gets one guard further than the last.
    #[inline]
    fn arm_countdown(&mut self) {
        if self.options.stress_guards {
            const LONGEST: u64 = 211;
            self.countdown.value.set((self.stats.guard_failures % LONGEST) as i64 + 2);
        }
    }
}
