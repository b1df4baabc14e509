//! Interpreters under compiled frames: they keep the callers compiled, and programs cannot tell.

use crate::observed::Run;

/// `chain(n, f)` calls `f` under `n` frames, of which every other one is new, and so has no code.
const CHAIN: &str = "local function call(f, ...) return (f(...)) + 1 end
    local function chain(n, f)
      if n == 0 then return f() end
      local cold = load('local call, chain, n, f = ... return (call(chain, n, f)) + 1', '=cold')
      return call(cold, call, chain, n - 1, f)
    end
    for _ = 1, 30 do chain(3, function() return 0 end) end ";

/// Checks that every way of compiling prints what the interpreter does.
#[track_caller]
fn check(code: &str) -> String {
    let code = [CHAIN, code].concat();
    let expected = Run::of(&["--jit=off", "-e", &code]).output;
    for stress in ["tiers", "tiers,guards", "tiers,collector"] {
        let run = Run::of(&["--jit=eager", &format!("--stress={stress}"), "-e", &code]);
        assert_eq!(run.output, expected, "{stress}");
        assert!(run.count("functions") > 0);
    }
    expected
}

#[test]
fn a_callee_without_code_does_not_unwind_its_caller() {
    let code = "local all, sum = {}, 0
        for k = 1, 3000 do all[k] = load('return function(x) return x + ' .. k .. ' end')() end
        for _ = 1, 2 do for k = 1, #all do sum = sum + all[k](1) end end
        print(sum)";
    let run = crate::run(code, "9009000");
    assert!(run.count("guard_failures") < 300, "{}", run.count("guard_failures"));
}

#[test]
fn a_traceback_sees_every_frame() {
    let printed = check(
        "chain(4, function() print(debug.traceback()) return 0 end)
         print(chain(40, function() return require('moonwake.stackless').depth() end))",
    );
    assert_eq!(printed.matches("cold:1:").count(), 4);
}

#[test]
fn an_error_crosses_them_and_closes_variables() {
    let printed = check(
        "local function guarded()
           local _ <close> = setmetatable({}, { __close = function() print('closed') end })
           return chain(3, function() error('deep', 3) end) + 1
         end
         for _ = 1, 8 do print(xpcall(chain, debug.traceback, 2, guarded)) end
         print(pcall(chain, 5, function() return nil + 1 end))",
    );
    assert_eq!(printed.matches("closed").count(), 8);
}

#[test]
fn a_coroutine_yields_across_them() {
    let printed = check(
        "local next = coroutine.wrap(function()
           for i = 1, 20 do print(chain(i % 5, function() return coroutine.yield(i) end)) end
         end)
         for i = 1, 20 do next(100 * i) end
         print(pcall(table.sort, { 3, 2, 1 }, function() return chain(3, coroutine.yield) end))",
    );
    assert!(printed.starts_with("203\n"), "{printed}");
}

#[test]
fn a_collection_keeps_what_only_they_hold() {
    check(
        "local function holding(n)
           local own = { n, tostring(n) .. 'x' }
           local below = chain(2, function() return n > 0 and holding(n - 1) or collectgarbage() end)
           return below + own[1] + #own[2]
         end
         for _ = 1, 10 do print(holding(6)) end",
    );
}

#[test]
fn a_callee_invalidates_its_waiting_callers() {
    check(
        "function scale() return 1 end
         local function user(i)
           local before = scale()
           chain(2, function() if i == 30 then scale = function() return 7 end end return 0 end)
           return before + scale()
         end
         for i = 1, 32 do print(user(i)) end",
    );
}

#[test]
fn a_hook_that_is_set_under_them_sees_them_return() {
    check(
        "local returns = 0
         chain(4, function() debug.sethook(function() returns = returns + 1 end, 'r') return 0 end)
         debug.sethook() print(returns)",
    );
}

#[test]
fn any_number_of_results_comes_back() {
    check(
        "local function count(f, n) return select('#', f(n)) end
         for n = 0, 600, 15 do
           print(count(load('return table.unpack({}, 1, ...)'), n), (call(load('return ..., 2, 3'), n)))
         end",
    );
}

#[test]
fn the_limits_hold_across_them() {
    let printed = check(
        "require('moonwake.stackless').limit(3000)
         print(pcall(chain, 600, function() return 0 end))
         print((select(2, pcall(chain, 3000, print)):match('stack overflow')))
         local depth = 0
         local function nest() depth = depth + 1 return select(2, pcall(chain, 1, nest)) end
         pcall(nest) print(depth)",
    );
    assert!(printed.starts_with("true\t1800\nstack overflow\n"), "{printed}");
}

#[test]
fn hot_code_is_promoted_and_then_refined() {
    let code = "local function sum(n) local s = 0 for i = 1, n do s = s + i end return s end
        local total = 0
        for i = 1, 3000 do total = total + sum(i % 3) end
        print(total)";
    let run = Run::of(&["--jit=eager", "--stress=tiers", "-e", code]);
    assert_eq!(run.output, "4000\n");
    assert!(run.count("promotions") > 0 && run.count("refinements") > 0);
    assert_eq!(run.count("invalidations"), 0);
}
