//! A function whose loop calls a parameter gets a unit for each callback.

use crate::observed::Run;
use crate::{assert_stays_compiled, run};

const EACH: &str = "local function each(list, f) for i = 1, #list do f(list[i]) end end
    local list, sum = {}, 0
    for i = 1, 3000 do list[i] = i end ";

#[test]
fn each_callback_has_a_loop_of_its_own() {
    let calls = (1..=8).map(|k| format!("each(list, function(x) sum = sum + x * {k} end) "));
    let run = run(&format!("{EACH}{} print(sum)", calls.collect::<String>()), "162054000");
    assert_stays_compiled(&run);
    // The sixth callback of one unit would be called, and not inlined.
    assert!(!run.dump.contains("call_unit"), "{}", run.dump);
    assert!(run.count("loops") >= 8, "{}", run.count("loops"));
}

#[test]
fn a_function_with_very_many_callbacks_is_made_whole_again() {
    let code = "for k = 1, 200 do
          local f = load('local add = ... return function(x) add(x + ' .. k .. ') end')
          each({ 1, 2, 3, 4, 5, 6, 7, 8 }, f(function(x) sum = sum + x end))
        end
        print(sum)";
    let run = run(&[EACH, code].concat(), "168000");
    assert!(run.count("loops") <= 64 + 4, "{}", run.count("loops"));
}

#[test]
fn the_parameter_may_hold_anything_and_may_change() {
    let code = "local function walk(n, f, g)
          local total = 0
          for i = 1, n do total = total + f(i) end
          f = g
          for i = 1, n do total = total + f(i) end
          return total
        end
        local callable = setmetatable({}, { __call = function(_, i) return 3 * i end })
        local all = { function(i) return i end, function(i) return -i end, callable, math.abs }
        local sum = 0
        for i = 1, 300 do sum = sum + walk(40, all[i % 4 + 1], all[i // 4 % 4 + 1]) end
        print(sum, pcall(walk, 40, all[1], 7))";
    let expected = Run::of(&["--jit=off", "-e", code]).output;
    for stress in ["tiers", "tiers,guards", "tiers,collector", "unwinding"] {
        let run = Run::of(&["--jit=eager", &format!("--stress={stress}"), "-e", code]);
        assert_eq!(run.output, expected, "{stress}");
        assert!(run.count("loops") > 2);
    }
}

#[test]
fn a_parameter_that_its_loop_changes_splits_nothing() {
    let code =
        "local function run(state, n) while n > 0 do state, n = state(), n - 1 end return n end
        local a, b, c
        function a() return b end function b() return c end function c() return a end
        print(run(a, 1000), run(b, 1000), run(c, 1000))";
    assert_eq!(run(code, "0\t0\t0").count("loops"), 1);
}
