//! The findings that depend on timing or on very large programs, from profiles made to order.

use moonwake_report::{Cause, Exit, File, Place, Profile, Setback, Time, Unit};

const LINE_2: Option<Place> = Some(Place { file: 0, line: 2 });

/// A run of one second, all of it in `unit`.
fn profile(unit: Unit) -> Profile {
    let unit = Unit { kind: "loop".into(), place: LINE_2, samples: vec![(LINE_2, 1.0)], ..unit };
    Profile { files: vec![File::new(b"t.lua", b"")], units: vec![unit], ..Profile::default() }
}

fn exit(cause: Cause, count: u64) -> Exit {
    Exit { id: 0, place: LINE_2, count, is_bridged: false, cause }
}

#[test]
fn frequent_exits_are_ranked_and_others_left_out() {
    let exits = vec![
        exit(Cause::Branch, 200_000),
        exit(Cause::LoopEnd, 9_000_000),
        exit(Cause::Full, 3_000_000),
        exit(Cause::Call, 400_000),
        exit(Cause::Unsupported("a call of error".into()), 0),
    ];
    let account = profile(Unit { exits, ..Unit::default() }).explain();
    let findings: Vec<_> = account.lines().filter(|line| line.contains(". t.lua:2: ")).collect();
    let ends = [
        "too large (3,000,000 times)",
        "in compiled code (400,000 times)",
        "path was compiled (200,000 times)",
    ];
    assert_eq!(findings.len(), ends.len(), "{account}");
    assert!(findings.iter().zip(ends).all(|(line, end)| line.ends_with(end)), "{account}");
}

#[test]
fn a_unit_without_code_says_why() {
    for (setback, why) in [
        (Setback::Refused("too large".into()), "t.lua:2: this loop is not compiled: too large"),
        (Setback::Unrecorded, "none of it could be recorded"),
        (Setback::Table, "was reorganized or is weak"),
        (Setback::Assigned("a\n\x1b[2J".into()), "it took 'a??[2J' for a constant"),
    ] {
        let account = profile(Unit { setback: Some(setback), ..Unit::default() }).explain();
        assert!(account.contains(why), "{account}");
    }
}

#[test]
fn a_compiler_that_is_behind_is_to_blame() {
    let time = Time { interpreter: vec![(LINE_2, 3.0)], ..Time::default() };
    let account =
        Profile { time, ..profile(Unit { compile_seconds: 2.0, ..Unit::default() }) }.explain();
    assert!(account.starts_with("4.00 s: 25% compiled code, 75% interpreter"), "{account}");
    assert!(account.contains("while the compiler was still at work"), "{account}");
}

#[test]
fn lines_end_where_lua_ends_them() {
    let file = File::new(b"t.lua", b"\xef\xbb\xbfa\r\nb\n\rc\r\rd\n\ne");
    assert_eq!(file.lines, ["a", "b", "c", "", "d", "", "e"]);
}
