//! The findings that depend on timing or on very large programs, from profiles made to order.

use moonwake_report::{Aspect, Cause, Exit, File, Place, Profile, Setback, Spot, Time, Unit, Work};

const fn line(line: u32) -> Option<Place> {
    Some(Place { file: 0, line })
}

/// A run that spends a second on line 2 of `unit`, besides what that has.
fn profile(mut unit: Unit) -> Profile {
    unit.samples.push((Spot { place: line(2), ..Spot::default() }, 1.0));
    let mut profile = Profile::default();
    profile.files.push(File::new(b"t.lua", b""));
    profile.units.push(Unit { kind: "loop".into(), place: line(2), ..unit });
    profile
}

fn exit(id: u32, cause: Cause, count: u64, seconds: f64) -> Exit {
    Exit { id, place: line(2), count, seconds, is_bridged: false, cause }
}

#[track_caller]
fn check(profile: &Profile, expected: &[&str]) {
    let account = profile.explain();
    let is_finding = |line: &&str| line.get(4..6) == Some(". ");
    let findings: Vec<_> = account.lines().filter(is_finding).collect();
    assert_eq!(findings.len(), expected.len(), "{account}");
    assert!(findings.iter().zip(expected).all(|(line, part)| line.contains(part)), "{account}");
}

#[test]
fn exits_are_ranked_by_their_time() {
    let exits = vec![
        exit(0, Cause::Branch, 900_000, 0.02),
        exit(1, Cause::LoopEnd, 9_000_000, 0.5),
        exit(2, Cause::Full, 300_000, 0.3),
        exit(3, Cause::Call, 400_000, 0.1),
        Exit { is_bridged: true, ..exit(5, Cause::Branch, 9000, 0.2) },
        exit(4, Cause::Unsupported("a call of error".into()), 3, 0.0001),
    ];
    check(
        &profile(Unit { exits, ..Unit::default() }),
        &["too large (300,000 times)", "10% t.lua:2: a call could", "compiled (900,000 times)"],
    );
}

#[test]
fn a_guard_costs_what_its_bridge_does() {
    let changing = |id, subject: &str| {
        let [subject, expected, saw] = [subject, "an integer", "a float"].map(String::from);
        exit(id, Cause::Guard { aspect: Aspect::Type, subject, expected, saw }, 50, 0.0)
    };
    let exits = vec![changing(0, "local 'in_setup'"), changing(1, "local 'in_loop'")];
    let samples = vec![(Spot { bridge_of: Some(1), ..Spot::default() }, 1.0)];
    let profile = profile(Unit { exits, samples, ..Unit::default() });
    check(&profile, &["50% t.lua:2: a guard expected local 'in_loop'"]);
}

#[test]
fn time_in_calls_is_found_if_the_program_makes_them() {
    let call = |number, name: &str, is_library, seconds| {
        let work = Work::Call(name.into());
        (Spot { place: line(number), is_library, work, bridge_of: None }, seconds)
    };
    let samples = vec![
        call(3, "string.find", false, 0.2),
        call(4, "set", false, 0.5),
        call(5, "set_index", true, 0.299),
        call(6, "get", false, 0.001),
    ];
    check(
        &profile(Unit { samples, ..Unit::default() }),
        &["25% t.lua:4: a store adds a key", "10% t.lua:3: the time goes into string.find"],
    );
}

#[test]
fn code_that_is_not_needed_again_is_no_loss() {
    let mut profile = profile(Unit { setback: Some(Setback::Collected), ..Unit::default() });
    profile.time.interpreter = vec![(line(2), 1.0)];
    check(&profile, &[]);
    profile.units.push(Unit { id: 1, kind: "loop".into(), place: line(2), ..Unit::default() });
    check(&profile, &["25% t.lua:2: this loop was discarded"]);
}

#[test]
fn a_unit_without_code_says_why() {
    for (setback, why) in [
        (Setback::Refused("too large".into()), "t.lua:2: this loop is not compiled: too large"),
        (Setback::Unrecorded, "none of it could be recorded"),
        (Setback::Futile, "leaving its code cost more than running it saved"),
        (Setback::Table, "was reorganized or is weak"),
        (Setback::Assigned("a\n\x1b[2J".into()), "it took 'a??[2J' for a constant"),
    ] {
        let mut profile = profile(Unit { setback: Some(setback), ..Unit::default() });
        profile.units[0].samples.clear();
        let account = profile.explain();
        assert!(account.contains(why), "{account}");
    }
}

#[test]
fn a_jit_that_costs_more_than_it_saves_did_not_pay() {
    let waiting = |recorder| {
        let mut profile = profile(Unit::default());
        profile.time = Time { interpreter: vec![(line(2), 9.0)], recorder, ..Time::default() };
        profile
    };
    check(&waiting(8.0), &["80% the JIT did not pay: the program waited 8.00 s for it"]);
    check(&waiting(3.0), &[]);
}

#[test]
fn lines_end_where_lua_ends_them() {
    let file = File::new(b"t.lua", b"\xef\xbb\xbfa\r\nb\n\rc\r\rd\n\ne");
    assert_eq!(file.lines, ["a", "b", "c", "", "d", "", "e"]);
}
