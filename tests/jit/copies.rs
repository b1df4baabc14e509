//! Calls that are not inlined and go to a copy of their callee: what they spare, and that nothing can tell.

use crate::observed::Run;

/// Runs `code` interpreted and compiled, and gives the run that counted if all print the same.
#[track_caller]
fn check(code: &str) -> Run {
    let run = |flags: &[&str]| Run::of(&[flags, &["-e", code]].concat());
    let (expected, compiled) = (run(&["--jit=off"]).output, run(&["--jit=eager", "--count"]));
    assert!(!expected.is_empty());
    assert_eq!(compiled.output, expected);
    assert!(compiled.count("copies") > 0);
    assert_eq!(compiled.count("aborts"), 0);
    for stress in ["guards", "unwinding", "tiers", "tiers,collector"] {
        let stress = format!("--stress={stress}");
        assert_eq!(run(&["--jit=eager", &stress]).output, expected, "{stress}");
    }
    compiled
}

/// Defines `large(p, q)`, which is too long to inline, and ends with `last`.
fn large(last: &str) -> String {
    format!(
        "local large = load('local function large(p, q) local x, y = p.x, p.y if x < 0 then '
           .. ('y = y * 3 + x '):rep(1600) .. [[end {last} end return large]])()\n"
    )
}

#[track_caller]
fn assert_allocates_little(run: &Run) {
    let allocations = run.count("allocations_run");
    assert!(allocations < 500, "{allocations} allocations");
}

#[test]
fn a_large_callee_takes_and_gives_virtual_tables() {
    let code = large("return { x = x + y, y = y + 0.5 }")
        + "local sum = 0
        for i = 1, 20000 do local r = large({ x = i, y = 2 }) sum = sum + r.x + r.y end
        print(sum)";
    assert_allocates_little(&check(&code));
}

#[test]
fn one_recursion_passes_virtual_tables_to_another_and_returns_its_results() {
    assert_allocates_little(&check(
        "local function inner(n, p)
           if n < 2 then return { v = p.v + n } end
           local a, b = inner(n - 1, { v = p.v }), inner(n - 2, { v = 1 })
           return { v = a.v + b.v }
         end
         local function outer(n, p)
           if n == 0 then return inner(4, { v = p.v }) end
           local a, b = outer(n - 1, { v = p.v + 1 }), outer(n - 1, { v = 2 })
           return { v = (a.v + b.v) % 1000 }
         end
         local sum = 0
         for i = 1, 300 do sum = sum + outer(4, { v = i }).v end
         print(sum)",
    ));
}

#[test]
fn a_table_that_crosses_a_call_keeps_its_identity() {
    let uses = [
        "local t = { x = i, y = 1 } local r = large(t, {}) sum = sum + t.x + (r == t and 1 or 0)",
        "local t = { x = i, y = 1 } sum = sum + large(t, t).x",
        "local t = { x = i, y = 1 } sum = sum + large(t, { t }).x + t.y",
    ];
    for body in uses {
        check(&format!(
            "{} local sum = 0 for i = 1, 3000 do {body} end print(sum)",
            large("q.x = 7 if q[1] then q[1].y = x end p.x = p.x + 1 return p")
        ));
    }
}

#[test]
fn fields_of_one_name_are_told_apart_by_their_place() {
    check(
        &(large("return { y = x, z = q.x, x = y }")
            + "local other, sum = { a = 1, b = 2, x = 3 }, 0
            for i = 1, 3000 do
              sum = sum + other.x
              local r = large({ x = i, y = 2 }, { y = 0, x = 5 })
              sum = sum + r.x + 10 * r.y + 100 * r.z
            end
            print(sum)"),
    );
}

#[test]
fn a_copy_follows_its_callee_to_new_paths() {
    let code =
        large("if x > 4000 then x = x + 1 end if y == 3 then x = -x end return { x = x, y = y }")
            + "local sum = 0
        for i = 1, 30000 do sum = sum + large({ x = i, y = 2 + i // 20000 }).x end
        print(sum)";
    let exits = check(&code).count("guard_failures");
    assert!(exits < 1000, "{exits} exits");
}

#[test]
fn a_copy_goes_when_an_assumption_of_its_callee_breaks() {
    let run = check(
        &(large("return { x = x * SCALE }")
            + "SCALE = 2
            local function total(n) local s = 0 for i = 1, n do s = s + large({ x = i, y = 0 }).x end return s end
            print(total(3000))
            SCALE = 3
            print(total(3000))"),
    );
    assert!(run.count("invalidations") >= 2);
}

#[test]
fn an_error_in_a_copy_sees_both_frames_with_their_tables() {
    check(
        &(large("local r = { x = x + y } return r")
            + "local function run(ys)
              local sum = 0
              for i = 1, #ys do local own = { i } sum = sum + large({ x = i, y = ys[i] }, 1.5).x + own[1] end
            end
            local ys = {} for i = 1, 3000 do ys[i] = i end
            ys[2900] = false
            xpcall(run, function(message)
              local function get(level, n) return (select(2, debug.getlocal(level + 1, n))) end
              print(message:match('attempt.*'), get(2, 1).x, get(2, 1).y, get(2, 2), get(3, 2), get(3, 7)[1])
            end, ys)"),
    );
}

#[test]
fn a_recursion_through_copies_outgrows_the_native_stack() {
    check(
        "local sides = {}
         for side = 1, 2 do
           sides[side] = load('local sides, other = ... return function(p) if p.n == 0 then return { n = 0 } end if p.n < 0 then '
             .. ('p.n = p.n * 3 + 1 '):rep(900) .. 'end return { n = sides[other]({ n = p.n - 1 }).n + 1 } end')(sides, 3 - side)
         end
         for _ = 1, 50 do sides[1]({ n = 20 }) end
         print(sides[1]({ n = 60000 }).n)",
    );
}
