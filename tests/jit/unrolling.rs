//! Tiny loops with constant bounds: which are unrolled, and that nothing can tell.

use crate::observed::Run;
use crate::{assert_stays_compiled, run};

/// The last graph of the unit that starts at this line.
fn graph_at(run: &Run, line: u32) -> &str {
    let place = format!(" at (command line):{line}");
    let starts_there = |graph: &&str| graph.lines().next().is_some_and(|it| it.contains(&place));
    run.dump.rsplit("# ==== ").find(starts_there).unwrap_or_else(|| panic!("{}", run.dump))
}

#[test]
fn vectors_that_tiny_loops_fill_are_virtual() {
    let code = "local function scaled(a, k) local r = {} for i = 1, 3 do r[i] = a[i] * k end return r end
        local function dot(a, b) local s = 0 for i = 3, 1, -1 do s = s + a[i] * b[i] end return s end
        local v, sum = { 1, 2, 3 }, 0
        for n = 1, 20000 do sum = sum + dot(scaled(v, n), v) end
        print(sum)";
    let run = run(code, "2800140000");
    assert_stays_compiled(&run);
    assert!(!graph_at(&run, 4).contains("new"), "{}", run.dump);
}

#[test]
fn a_loop_over_a_few_varargs_leaves_only_their_sum() {
    let code = "local function sum(...)
          local total = 0
          for i = 1, select('#', ...) do total = total + (select(i, ...)) end
          return total
        end
        local all = 0
        for n = 1, 20000 do all = all + sum(n, 100, 200, 300, 400, 500, 600) end
        print(all)";
    let run = run(code, "242010000");
    assert_stays_compiled(&run);
    let (_, steady_state) = graph_at(&run, 7).rsplit_once("\nL").unwrap();
    assert!(steady_state.contains(", 2100)"), "{}", run.dump);
}

#[test]
fn a_copy_of_the_counter_does_not_split_the_code_after_the_loop() {
    let code = "local v, sum = { 0, 0, 0, 0 }, 0
        local function step(n)
          v[n % 4 + 1] = n
          local best = 1
          for i = 2, 4 do if v[i] > v[best] then best = i end end
          return (sum + best) ~ 12345
        end
        for n = 1, 20000 do sum = step(n) end
        print(sum)";
    let run = run(code, "41872");
    assert_stays_compiled(&run);
    let (_, steady_state) = graph_at(&run, 8).split_once("\nL1:").unwrap();
    assert_eq!(steady_state.matches(", 12345)").count(), 1, "{}", run.dump);
}

#[test]
fn a_loop_is_left_alone_if_it_is_long_or_calls() {
    let multiplications = |header: &str, factor: &str| {
        let code = format!(
            "local x = 1
            for _ = 1, 2000 do
              for _ = {header} do x = x * {factor} ~ 5 end
            end
            print(x)"
        );
        let printed = Run::of(&["--jit=off", "-e", &code]).output;
        let run = run(&code, printed.trim_end());
        graph_at(&run, 3).matches(", 77777)").count()
    };
    assert!(multiplications("1, 8", "77777") >= 8);
    assert!(multiplications("1, 9", "77777") < 8);
    assert!(multiplications("1, 8", "math.abs(77777)") < 8);
}

#[test]
fn a_metamethod_may_change_the_variable_of_an_unrolled_loop() {
    let code = "local n = 0
        local function change()
          for i = 1, 20 do
            if debug.getlocal(3, i) == 'i' then debug.setlocal(3, i, n % 2 == 0 and '12' or 2.5) end
          end
        end
        local p = setmetatable({}, { __index = function()
          n = n + 1
          if n > 100 and n % 7 < 4 then change() end
          return 5
        end })
        local function f() local s = 0 for i = 1, 3 do s = s + p[1] + i * 2 end return s end
        local sum = 0
        for _ = 1, 2000 do sum = sum + f() end
        print(sum)";
    run(code, "89384.0");
}
