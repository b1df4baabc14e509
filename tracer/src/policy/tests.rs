//! Drives the policy with a fake clock and no language.

use std::cell::Cell;

use super::audit::{LOSSES, PERIOD};
use super::counts::{UNSEEN_LOOKS, WAKE};
use super::*;

#[derive(Default)]
struct FakeClock {
    seconds: Cell<f64>,
    has_one_core: bool,
    /// Reading it fails the test.
    is_forbidden: bool,
}

impl Clock for FakeClock {
    fn now(&self) -> f64 {
        assert!(!self.is_forbidden, "the clock was read");
        self.seconds.get()
    }

    fn has_spare_core(&self) -> bool {
        assert!(!self.is_forbidden, "the cores were counted");
        !self.has_one_core
    }
}

/// One anchor, as the tracer would drive it.
struct Spot {
    kind: UnitKind,
    history: History,
    unit: Option<Progress>,
}

fn usual() -> Policy<FakeClock> {
    without_proofs(FakeClock::default())
}

fn without_proofs(clock: FakeClock) -> Policy<FakeClock> {
    Policy { thresholds: Thresholds { proofs: 0, ..USUAL }, ..Policy::new(JitMode::On, clock) }
}

impl Policy<FakeClock> {
    fn wait(&self, seconds: f64) {
        self.clock.seconds.update(|now| now + seconds);
    }
}

impl Spot {
    fn new(kind: UnitKind) -> Spot {
        Spot { kind, history: History::default(), unit: None }
    }

    fn reach(&mut self, policy: &mut Policy<FakeClock>) -> AtAnchor {
        let action = policy.reached(self.kind, &mut self.history, self.unit.as_ref(), true);
        if action == AtAnchor::Explore {
            self.unit.get_or_insert_default().count_recording();
        }
        action
    }

    /// A recording that adds `new` instructions, and then follows `quiet` ones.
    fn record(
        &mut self,
        policy: &mut Policy<FakeClock>,
        new: usize,
        quiet: usize,
    ) -> AfterRecording {
        let unit = self.unit.as_mut().unwrap();
        for step in 0..new + quiet {
            policy.stepped(unit, false);
            if step < new { unit.count_new_step(3) } else { unit.count_quiet_step() }
        }
        unit.count_end();
        policy.recorded(self.kind, &self.history, unit, (0, 0))
    }

    fn submit(&mut self, policy: &mut Policy<FakeClock>) {
        policy.submitted(self.unit.as_mut().unwrap(), true, false);
    }

    /// Takes an anchor without a unit all the way to installed code.
    fn compile(&mut self, policy: &mut Policy<FakeClock>, seconds: f64) {
        assert!(matches!(self.reach(policy), AtAnchor::Snooze(_)));
        assert_eq!(self.reach(policy), AtAnchor::Explore);
        assert_eq!(self.record(policy, 50, 400), AfterRecording::Compile);
        self.submit(policy);
        policy.finished(seconds, self.unit.as_mut());
    }

    fn discard(&mut self, policy: &mut Policy<FakeClock>, why: Discard) {
        policy.discarded(&mut self.history, &self.unit.take().unwrap(), why);
    }

    /// Fails an exit until there is something to do. Gives the number of failures and that action.
    fn fail(
        &mut self,
        policy: &mut Policy<FakeClock>,
        exit: &mut ExitCounts,
        unwound: usize,
        may_record: bool,
    ) -> Option<(u32, AtExit)> {
        (1..100_000).find_map(|failures| {
            exit.count_failure();
            let action = policy.left(self.unit.as_mut().unwrap(), exit, unwound, may_record, true);
            (action != AtExit::Wait).then_some((failures, action))
        })
    }
}

#[test]
fn an_anchor_is_explored_when_it_has_been_counted_down() {
    let mut policy = usual();
    for (kind, passes) in [(UnitKind::Loop, 120), (UnitKind::Function, 800)] {
        let mut spot = Spot::new(kind);
        assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(passes));
        assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
    }
}

#[test]
fn a_function_that_compiled_code_calls_is_explored_sooner() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Function));
    assert_eq!([(); 2].map(|()| policy.called(&mut spot.history)), [Some(400), None]);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
    policy.wait(1.0);
    assert_eq!(policy.called(&mut History::default()), Some(50));
}

#[test]
fn thresholds_grow_with_the_number_of_units() {
    let mut policy = usual();
    policy.wait(1.0);
    (0..16).for_each(|_| Spot::new(UnitKind::Loop).compile(&mut policy, 0.0));
    assert_eq!(Spot::new(UnitKind::Loop).reach(&mut policy), AtAnchor::Snooze(360));
}

#[test]
fn a_unit_is_compiled_once_exploring_adds_no_trace() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Function));
    spot.history.demand();
    spot.reach(&mut policy);
    assert_eq!(spot.record(&mut policy, 100, 160), AfterRecording::Wait);
    assert_eq!(spot.record(&mut policy, 1, 161), AfterRecording::Wait);
    assert_eq!(spot.record(&mut policy, 0, 1), AfterRecording::Compile);
}

#[test]
fn a_brief_loop_is_put_off_five_times() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    policy.wait(1.0);
    let mut waits = Vec::new();
    loop {
        waits.push(spot.reach(&mut policy));
        let mut outcomes = (0..).map(|round| {
            assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
            spot.record(&mut policy, if round == 0 { 10 } else { 0 }, 10)
        });
        match outcomes.find(|outcome| *outcome != AfterRecording::Wait).unwrap() {
            AfterRecording::Discard(why) => spot.discard(&mut policy, why),
            _ => break,
        }
    }
    assert_eq!(waits, [120, 480, 1920, 7680, 30720, 122880].map(AtAnchor::Snooze));
}

#[test]
fn a_loop_is_not_brief_for_recordings_that_were_cut_short() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    policy.wait(1.0);
    spot.reach(&mut policy);
    let mut outcomes = (0..).map(|_| {
        assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
        let unit = spot.unit.as_mut().unwrap();
        policy.stepped(unit, false);
        unit.count_quiet_step();
        policy.recorded(UnitKind::Loop, &spot.history, unit, (0, 0))
    });
    assert_eq!(outcomes.find(|it| *it != AfterRecording::Wait), Some(AfterRecording::Compile));
}

#[test]
fn a_megamorphic_instruction_restarts_a_unit_without_a_wait() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Function));
    spot.history.demand();
    spot.reach(&mut policy);
    let after = |counts| policy.recorded(spot.kind, &spot.history, &Progress::default(), counts);
    assert_eq!(after((0, 1)), AfterRecording::Discard(Discard::Restart));
    assert_eq!(after((MOST_RESTARTS, MOST_RESTARTS + 1)), AfterRecording::Wait);
    spot.discard(&mut policy, Discard::Restart);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
}

#[test]
fn an_exit_is_explored_less_and_less_often() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    let mut exit = ExitCounts::default();
    for failures in [12, 48 - 12, 192 - 48] {
        assert_eq!(spot.fail(&mut policy, &mut exit, 1, true), Some((failures, AtExit::Explore)));
    }
}

#[test]
fn failures_pay_for_compiling_again_at_a_rising_price() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    let mut exit = ExitCounts::default();
    let mut prices = Vec::new();
    for unwound in [1, 1, 1, 1, 1, 1, 1, 1, 1, 100] {
        spot.record(&mut policy, 1, 0);
        let (failures, action) = spot.fail(&mut policy, &mut exit, unwound, false).unwrap();
        assert_eq!(action, AtExit::Compile);
        prices.push(failures);
        spot.submit(&mut policy);
        policy.finished(0.0, spot.unit.as_mut());
    }
    assert_eq!(prices, [45, 46, 46, 47, 47, 48, 48, 98, 98, 1]);
    assert_eq!(spot.fail(&mut policy, &mut exit, 1, false), None, "there is no new trace");
}

#[test]
fn refined_code_stays_refined_unless_its_exits_fail_fast() {
    for (seconds, expected) in [(0.01, AtExit::Refine), (0.000_01, AtExit::Compile)] {
        let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
        spot.compile(&mut policy, 0.0);
        policy.submitted(spot.unit.as_mut().unwrap(), true, true);
        policy.finished(0.0, spot.unit.as_mut());
        policy.wait(5.0);
        spot.record(&mut policy, 1, 0);
        let (unit, mut exit) = (spot.unit.as_mut().unwrap(), ExitCounts::default());
        assert_eq!(policy.left(unit, &mut exit, 1, false, true), AtExit::Wait);
        policy.wait(seconds);
        assert_eq!(spot.fail(&mut policy, &mut exit, 1, false), Some((44, expected)));
    }
}

#[test]
fn a_promoted_unit_gives_way_to_its_predecessor_while_its_exits_fail_fast() {
    for (tier, seconds, falls_back) in
        [(Tier::Hot, 1e-5, true), (Tier::Hot, 1.0, false), (Tier::Warm, 1e-5, false)]
    {
        let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
        spot.compile(&mut policy, 0.0);
        spot.submit(&mut policy);
        let (unit, mut exit) = (spot.unit.as_mut().unwrap(), ExitCounts::default());
        unit.tier = tier;
        assert_eq!(policy.left(unit, &mut exit, 1, false, true), AtExit::Wait);
        policy.wait(seconds);
        let expected = falls_back.then_some((FAILURES_PER_LOOK as u32 - 1, AtExit::FallBack));
        assert_eq!(spot.fail(&mut policy, &mut exit, 1, false), expected);
    }
}

#[test]
fn a_wrong_hunch_is_compiled_out_and_never_explored() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    let untried = ExitCounts::of_hunch();
    let keeps_others = [(); 3].map(|()| {
        let mut exit = ExitCounts::of_hunch();
        assert_eq!(spot.fail(&mut policy, &mut exit, 1, true), Some((45, AtExit::Compile)));
        assert!(!spot.unit.as_ref().unwrap().keeps_guard(&exit));
        spot.submit(&mut policy);
        policy.finished(0.0, spot.unit.as_mut());
        spot.unit.as_ref().unwrap().keeps_guard(&untried)
    });
    assert_eq!(keeps_others, [true, true, false]);
}

#[test]
fn the_price_does_not_double_while_compiling_is_a_trifle() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    policy.wait(1.0);
    spot.compile(&mut policy, 0.0021);
    let mut exit = ExitCounts::default();
    let prices = [(); 10].map(|()| {
        spot.record(&mut policy, 1, 0);
        let (failures, _) = spot.fail(&mut policy, &mut exit, 1, false).unwrap();
        spot.submit(&mut policy);
        policy.finished(0.0021, spot.unit.as_mut());
        failures
    });
    assert_eq!(prices, [45, 46, 46, 47, 47, 48, 48, 49, 49, 100]);
}

#[test]
fn the_price_stops_doubling_where_waiting_costs_more_than_compiling() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.001);
    let mut exit = ExitCounts::default();
    let prices = [(); 100].map(|()| {
        spot.record(&mut policy, 1, 0);
        let (failures, _) = spot.fail(&mut policy, &mut exit, 1, false).unwrap();
        spot.submit(&mut policy);
        policy.finished(0.001, spot.unit.as_mut());
        failures as usize
    });
    assert_eq!(prices[99], 4 * spot.unit.unwrap().ops());
}

#[test]
fn a_short_loop_is_left_to_its_function_once() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    assert!(!policy.prefers_function(&mut spot.history, 100), "it is still cold");
    spot.reach(&mut policy);
    assert!(!policy.prefers_function(&mut spot.history, 1), "it is a long loop");
    assert!(policy.prefers_function(&mut spot.history, 2));
    assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(120 << 4));
    assert!(!policy.prefers_function(&mut spot.history, 2));
    assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
}

#[test]
fn a_known_trace_is_compared_less_and_less_often() {
    let mut progress = usual().begin(&History::default());
    assert!(!progress.may_skim(3), "a new trace was just added");
    (0..WAKE).for_each(|_| progress.count_quiet_step());
    let compared: Vec<u8> = (1..20).filter(|&visits| !progress.may_skim(visits)).collect();
    assert_eq!(compared, [1, 2, 4, 8, 16]);
}

#[test]
fn a_unit_that_the_compiler_refuses_is_not_tried_again() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    spot.submit(&mut policy);
    policy.finished(0.0, None);
    spot.record(&mut policy, 1, 0);
    assert_eq!(spot.fail(&mut policy, &mut ExitCounts::default(), 1, false), None);
}

#[test]
fn recording_is_rationed_by_time() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.history.demand();
    spot.reach(&mut policy);
    spot.record(&mut policy, 0, 1500 + 28_000);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(120));
    policy.wait(0.14);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(120));
    policy.wait(0.02);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
}

#[test]
fn code_that_pays_earns_more_recording() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.history.demand();
    spot.reach(&mut policy);
    spot.record(&mut policy, 0, 2000);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(120));
    policy.heated(&mut History::default(), &mut Progress::default(), 0);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
}

#[test]
fn exits_that_keep_failing_earn_their_recording() {
    let (mut policy, mut spot) = compiled_loop();
    spot.record(&mut policy, 0, 2000);
    let steps_owed = policy.steps() as u32 - 1500;
    let (failures, action) = spot.fail(&mut policy, &mut ExitCounts::default(), 0, true).unwrap();
    assert_eq!((failures / 12, action), (steps_owed * 4 / 12 + 1, AtExit::Explore));
}

#[test]
fn no_unit_is_begun_while_the_compiler_is_behind() {
    let mut policy = usual();
    let mut spots = [(); 9].map(|()| Spot::new(UnitKind::Loop));
    spots.iter_mut().for_each(|spot| _ = spot.history.demand());
    for spot in &mut spots[..8] {
        assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
        spot.submit(&mut policy);
    }
    assert_eq!(spots[8].reach(&mut policy), AtAnchor::Snooze(240));
    policy.finished(5.0, None);
    assert_eq!(spots[8].reach(&mut policy), AtAnchor::Explore);
}

#[test]
fn on_one_core_the_compiler_gets_a_share_of_the_time() {
    let mut policy = without_proofs(FakeClock { has_one_core: true, ..Default::default() });
    Spot::new(UnitKind::Loop).compile(&mut policy, 0.3);
    let mut next = Spot::new(UnitKind::Loop);
    next.history.demand();
    policy.wait(1.9);
    assert_eq!(next.reach(&mut policy), AtAnchor::Snooze(120));
    policy.wait(0.2);
    assert_eq!(next.reach(&mut policy), AtAnchor::Explore);
}

#[test]
fn discards_in_quick_succession_stop_an_anchor_until_they_are_forgotten() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    policy.wait(1.0);
    for _ in 0..MOST_DISCARDS {
        spot.compile(&mut policy, 0.01);
        spot.discard(&mut policy, Discard::Invalid);
    }
    for _ in 0..3 {
        assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(120 << LONGEST_WAIT));
    }
    policy.wait(0.07);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(120 << LONGEST_WAIT));
    policy.wait(0.02);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
}

#[test]
fn an_anchor_recovers_from_any_number_of_discards_that_are_far_apart() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    policy.wait(1.0);
    for _ in 0..1000 {
        spot.compile(&mut policy, 0.001);
        policy.wait(0.01);
        spot.discard(&mut policy, Discard::Invalid);
    }
    assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(120));
}

#[test]
fn code_that_never_lasts_takes_a_bounded_share_of_the_time() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    let mut compiling = 0.0;
    for _ in 0..10_000 {
        policy.wait(0.001);
        if spot.reach(&mut policy) == AtAnchor::Explore {
            spot.submit(&mut policy);
            policy.finished(0.01, spot.unit.as_mut());
            spot.discard(&mut policy, Discard::Invalid);
            compiling += 0.01;
        }
    }
    assert!((1.0..1.4).contains(&compiling), "{compiling} of 10 seconds");
}

#[test]
fn nothing_grows_without_memory() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.history.demand();
    assert_eq!(policy.reached(spot.kind, &mut spot.history, None, false), AtAnchor::Snooze(120));
    spot.history = History::default();
    spot.compile(&mut policy, 0.0);
    spot.record(&mut policy, 1, 0);
    let mut exit = ExitCounts::default();
    for _ in 0..1000 {
        exit.count_failure();
        let action = policy.left(spot.unit.as_mut().unwrap(), &mut exit, 1, true, false);
        assert_eq!(action, AtExit::Wait);
    }
}

#[test]
fn a_stopped_policy_never_looks_again() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    policy.stop();
    assert_eq!(spot.fail(&mut policy, &mut ExitCounts::default(), 1, true), None);
    for mut policy in [policy, Policy::new(JitMode::Off, FakeClock::default())] {
        assert_eq!(Spot::new(UnitKind::Loop).reach(&mut policy), AtAnchor::Snooze(i64::MAX));
    }
}

#[test]
fn eager_mode_never_reads_the_clock() {
    let clock = FakeClock { is_forbidden: true, ..Default::default() };
    let (mut policy, mut spot) = (Policy::new(JitMode::Eager, clock), Spot::new(UnitKind::Loop));
    for _ in 0..MOST_DISCARDS {
        spot.compile(&mut policy, 1.0);
        spot.record(&mut policy, 1, 60_000);
        assert!(spot.fail(&mut policy, &mut ExitCounts::default(), 1, true).is_some());
        spot.discard(&mut policy, Discard::Invalid);
    }
    assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(3 << 20));
}

#[test]
fn heated_code_is_promoted_if_it_would_inline_and_then_refined() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Function));
    spot.compile(&mut policy, 0.0);
    let warm = spot.unit.as_mut().unwrap();
    assert_eq!(policy.heat(warm), Some(10_000 + 100 * 200));
    assert_eq!(policy.heated(&mut spot.history, warm, 0), WhenHeated::Refine);
    warm.note_would_inline();
    assert_eq!(policy.heated(&mut spot.history, warm, 0), WhenHeated::Promote);
    let mut hot = policy.begin(&spot.history);
    hot.note_would_inline();
    assert_eq!(hot.tier(), Tier::Hot);
    assert_eq!(policy.heated(&mut spot.history, &mut hot, 0), WhenHeated::Refine);
}

#[test]
fn a_unit_with_large_callees_is_refined_long_before_it_is_promoted() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Function));
    spot.compile(&mut policy, 0.0);
    let warm = spot.unit.as_mut().unwrap();
    warm.note_would_inline();
    assert_eq!(policy.heated(&mut spot.history, warm, 12_000), WhenHeated::Refine);
    policy.submitted(warm, true, true);
    policy.finished(0.0, Some(warm));
    let looks = std::iter::repeat_with(|| policy.heated(&mut spot.history, warm, 12_000));
    let waits = looks.take_while(|action| *action == WhenHeated::Wait).count();
    assert_eq!((waits + 2) * 30_000, 12_000 * 700);
    assert_eq!(policy.begin(&spot.history).tier(), Tier::Hot);
}

#[test]
fn a_unit_with_many_calls_is_promoted_sooner_and_one_with_fallbacks_later() {
    let looks_until_promoted = |calls, has_fallback, growth| {
        let (mut policy, mut spot) = compiled_loop();
        let warm = spot.unit.as_mut().unwrap();
        (0..calls).for_each(|_| warm.count_postponed_call());
        if has_fallback {
            warm.note_fallback();
        }
        (1..).find(|_| policy.heated(&mut spot.history, warm, growth) == WhenHeated::Promote)
    };
    assert_eq!(
        [1, 21].map(|calls| looks_until_promoted(calls, false, 12_000)),
        [280, 40].map(Some)
    );
    assert_eq!([false, true].map(|it| looks_until_promoted(1, it, 0)), [1, 3].map(Some));
}

#[test]
fn better_code_waits_for_an_idle_compiler() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    policy.submitted(&mut Progress::default(), true, false);
    assert_eq!(policy.heated(&mut spot.history, spot.unit.as_mut().unwrap(), 0), WhenHeated::Wait);
}

#[test]
fn a_unit_is_idle_once_its_heat_has_stood_still() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    let unit = spot.unit.as_mut().unwrap();
    assert_eq!([900, 800, 800].map(|heat| unit.look(heat)), [false, false, true]);
    assert_eq!((0..100).position(|_| unit.look(i64::MAX)), Some(UNSEEN_LOOKS as usize));
    assert_eq!([(); 2].map(|()| policy.is_time_to_evict()), [true, false]);
    policy.wait(EVICTION_PERIOD);
    assert!(policy.is_time_to_evict());
}

#[test]
fn a_discard_is_not_held_against_code_that_has_paid() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    policy.wait(1.0);
    for _ in 0..100 {
        spot.compile(&mut policy, 0.01);
        policy.heated(&mut spot.history, spot.unit.as_mut().unwrap(), 0);
        spot.discard(&mut policy, Discard::Invalid);
    }
    assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(120));
}

#[test]
fn a_short_run_starts_the_jit_only_for_very_hot_code() {
    let looks = |policy: &mut Policy<FakeClock>| {
        let mut spot = Spot::new(UnitKind::Loop);
        (1..100).find(|_| spot.reach(policy) == AtAnchor::Explore)
    };
    let mut policy = Policy::new(JitMode::On, FakeClock::default());
    assert_eq!([(); 4].map(|()| looks(&mut policy)), [17, 17, 17, 2].map(Some));
    let mut policy = Policy::new(JitMode::On, FakeClock::default());
    policy.wait(SHORT_RUN);
    assert_eq!(looks(&mut policy), Some(2));
}

/// Crosses, so many seconds apart, until one is sampled. Gives how many that took.
fn cross(policy: &mut Policy<FakeClock>, seconds: f64) -> Option<u32> {
    (1..1_000_000).find(|_| {
        policy.wait(seconds);
        policy.crossed()
    })
}

#[test]
fn a_small_unit_that_keeps_calling_the_interpreter_rests() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    for _ in 0..3 {
        assert!(!policy.left_at_call(&mut spot.history, spot.unit.as_ref().unwrap()));
        assert_eq!(cross(&mut policy, 50e-9), Some(8192));
        assert!(policy.left_at_call(&mut spot.history, spot.unit.as_ref().unwrap()));
        assert_eq!(spot.reach(&mut policy), AtAnchor::Snooze(800));
        policy.wait(1.1 * REST);
        assert_eq!(spot.reach(&mut policy), AtAnchor::Wake);
    }
    assert_eq!(cross(&mut policy, 1e-6), None, "it does other work too");
}

#[test]
fn a_large_unit_never_rests_and_is_sampled_less_and_less_often() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    spot.record(&mut policy, LARGEST_RESTING, 0);
    for crossings in [1 << 13, 1 << 15, 1 << 17] {
        assert_eq!(cross(&mut policy, 50e-9), Some(crossings));
        assert!(!policy.left_at_call(&mut spot.history, spot.unit.as_ref().unwrap()));
    }
}

#[test]
fn functions_must_be_hotter_while_compiled_ones_die_young() {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    (0..100).for_each(|_| policy.count_dead_function(&Progress::default()));
    assert_eq!(Spot::new(UnitKind::Function).reach(&mut policy), AtAnchor::Snooze(2400 << 3));
    policy.heated(&mut spot.history, spot.unit.as_mut().unwrap(), 0);
    assert_eq!(Spot::new(UnitKind::Function).reach(&mut policy), AtAnchor::Snooze(2400 << 1));
}

/// Ends a period in which a unit has left at each of its frames, so many seconds apart, and has
/// passed so many polls for each. A poll stands for 5 instructions.
fn audit(policy: &mut Policy<FakeClock>, spot: &mut Spot, seconds: f64, polls: i64) -> Verdict {
    let unit = spot.unit.as_mut().unwrap();
    while !policy.rebuilt(1) {
        unit.count_departure(1);
    }
    policy.wait(seconds * PERIOD as f64);
    unit.polls += if unit.is_refined { 0 } else { polls * PERIOD as i64 };
    let seen = (policy.ends_costly_period() && unit.has_left()).then_some(unit.seen / 5);
    policy.audited(&mut spot.history, unit, i64::MAX, seen)
}

/// The first of ten audits that has a verdict, and that verdict.
fn first_verdict(
    policy: &mut Policy<FakeClock>,
    spot: &mut Spot,
    seconds: f64,
    polls: i64,
) -> Option<(u32, Verdict)> {
    (1..=10).map(|nth| (nth, audit(policy, spot, seconds, polls))).find(|it| it.1 != Verdict::Keep)
}

fn compiled_loop() -> (Policy<FakeClock>, Spot) {
    let (mut policy, mut spot) = (usual(), Spot::new(UnitKind::Loop));
    spot.compile(&mut policy, 0.0);
    (policy, spot)
}

#[test]
fn a_unit_is_futile_if_its_exits_are_frequent_and_it_does_little_between_them() {
    for (seconds, polls, verdict) in
        [(100e-9, 1, Some((LOSSES, Verdict::Futile))), (100e-9, 10, None), (1e-6, 1, None)]
    {
        let (mut policy, mut spot) = compiled_loop();
        assert_eq!(first_verdict(&mut policy, &mut spot, seconds, polls), verdict);
    }
}

#[test]
fn a_unit_that_grows_or_could_inline_more_is_not_futile() {
    let (mut policy, mut spot) = compiled_loop();
    for _ in 0..3 * LOSSES {
        assert_eq!(audit(&mut policy, &mut spot, 100e-9, 1), Verdict::Keep);
        spot.record(&mut policy, 1, 0);
    }
    spot.unit.as_mut().unwrap().note_would_inline();
    assert_eq!(first_verdict(&mut policy, &mut spot, 100e-9, 1), Some((LOSSES, Verdict::Promote)));
    assert_eq!(policy.begin(&spot.history).tier(), Tier::Hot);
}

#[test]
fn refined_code_is_tried_as_quick_code_once() {
    let (mut policy, mut spot) = compiled_loop();
    let compile = |policy: &mut Policy<FakeClock>, spot: &mut Spot, is_refinement| {
        policy.submitted(spot.unit.as_mut().unwrap(), true, is_refinement);
        policy.finished(0.0, spot.unit.as_mut());
    };
    let heated = |policy: &mut Policy<FakeClock>, spot: &mut Spot| {
        policy.heated(&mut spot.history, spot.unit.as_mut().unwrap(), 0)
    };
    compile(&mut policy, &mut spot, true);
    assert_eq!(first_verdict(&mut policy, &mut spot, 100e-9, 10), Some((LOSSES, Verdict::Count)));
    compile(&mut policy, &mut spot, false);
    assert_eq!(heated(&mut policy, &mut spot), WhenHeated::Wait);
    assert_eq!(audit(&mut policy, &mut spot, 100e-9, 10), Verdict::Keep);
    assert_eq!(heated(&mut policy, &mut spot), WhenHeated::Refine);
    compile(&mut policy, &mut spot, true);
    assert_eq!(first_verdict(&mut policy, &mut spot, 100e-9, 10), None);
}

#[test]
fn a_futile_anchor_is_tried_again_less_and_less_often() {
    let (mut policy, mut spot) = compiled_loop();
    for wait in [0.25, 1.0, 2.0, 2.0] {
        spot.discard(&mut policy, Discard::Futile);
        policy.wait(0.9 * wait);
        (0..3).for_each(|_| assert!(matches!(spot.reach(&mut policy), AtAnchor::Snooze(_))));
        policy.wait(0.2 * wait);
        assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
    }
}

/// Fails an exit without a bridge, so many seconds apart, until the unit has room or must go.
fn overflow(policy: &mut Policy<FakeClock>, unit: &mut Progress, seconds: f64) -> Option<AtExit> {
    let mut exit = ExitCounts::default();
    (0..200_000).find_map(|_| {
        policy.wait(seconds);
        exit.count_failure();
        let action = policy.left(unit, &mut exit, 0, false, true);
        (action != AtExit::Wait || !unit.is_full()).then_some(action)
    })
}

#[test]
fn a_full_warm_unit_whose_exits_keep_failing_gets_more_room_twice() {
    let (mut policy, mut spot) = compiled_loop();
    let unit = spot.unit.as_mut().unwrap();
    unit.count_new_step(MOST_OPS);
    assert_eq!(overflow(&mut policy, unit, 1e-2), None);
    for size in [MOST_OPS, 2 * MOST_OPS] {
        assert_eq!(overflow(&mut policy, unit, 1e-6), Some(AtExit::Wait));
        unit.count_new_step(size);
    }
    assert_eq!(overflow(&mut policy, unit, 1e-6), None);
}

#[test]
fn a_full_hot_unit_whose_exits_keep_failing_is_warm_for_good() {
    let (mut policy, mut spot) = compiled_loop();
    spot.history.promote();
    let unit = spot.unit.insert(policy.begin(&spot.history));
    unit.count_new_step(MOST_OPS);
    assert_eq!(overflow(&mut policy, unit, 1e-6), Some(AtExit::Demote));
    spot.discard(&mut policy, Discard::Overgrown);
    assert_eq!(spot.reach(&mut policy), AtAnchor::Explore);
    let mut unit = policy.begin(&spot.history);
    unit.note_would_inline();
    assert_eq!((unit.tier(), unit.may_be_promoted()), (Tier::Warm, false));
}

#[test]
fn a_unit_around_a_refined_loop_starts_as_good_while_the_compiler_is_idle() {
    let (mut policy, mut history) = (usual(), History::default());
    let mut progress = policy.begin(&history);
    assert_eq!(policy.covers(&mut history, &progress, Tier::Hot), WhenCovering::Refine);
    progress.note_would_inline();
    assert_eq!(policy.covers(&mut history, &progress, Tier::Warm), WhenCovering::Refine);
    assert_eq!(policy.covers(&mut history, &progress, Tier::Hot), WhenCovering::Restart);
    progress.compilations = 1;
    assert_eq!(policy.covers(&mut history, &progress, Tier::Hot), WhenCovering::Promote);

    let mut progress = policy.begin(&history);
    assert_eq!(progress.tier(), Tier::Hot);
    policy.submitted(&mut progress, true, true);
    assert_eq!(progress.compilations(), 1);
    assert_eq!(policy.covers(&mut history, &progress, Tier::Hot), WhenCovering::Compile);
}
