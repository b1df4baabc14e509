//! Workers with summaries and premises, on Lua functions: what they skip, and that nothing can tell.

use crate::observed::Run;

/// Runs `code` interpreted and compiled, and gives the last worker if all runs print the same.
#[track_caller]
fn worker_of(code: &str) -> String {
    let run = |flags: &[&str]| Run::of(&[flags, &["--dump=opt", "-e", code]].concat());
    let (expected, compiled) = (run(&["--jit=off"]).output, run(&["--jit=eager"]));
    assert!(!expected.is_empty());
    assert_eq!(compiled.output, expected);
    for stress in ["--stress=guards", "--stress=unwinding", "--stress=tiers"] {
        assert_eq!(run(&["--jit=eager", stress]).output, expected, "{stress}");
    }
    let is_worker = |section: &&str| section.lines().next().unwrap_or("").contains("of itself");
    compiled.dump.rsplit("# ==== ").find(is_worker).expect("there is a worker").into()
}

#[test]
fn a_recursion_tests_the_objects_that_it_passes_on_once() {
    let worker = worker_of(
        "local function visit(state, depth)
           state.calls = state.calls + state.options.step
           if depth > 0 then visit(state, depth - 1) visit(state, depth - 1) end
         end
         local state = { calls = 0, options = { step = 2 } }
         for _ = 1, 20 do visit(state, 6) end
         print(state.calls)",
    );
    assert!(worker.contains("Table.calls") && !worker.contains("Table.options"), "{worker}");
}

#[test]
fn what_a_deep_call_changes_is_seen_by_those_above_it() {
    let changes = [
        "state.options.step = 0.5",
        "state.options = { other = 1, step = 3 }",
        "state.calls = 0.25",
        "setmetatable(state.options, { __index = { step = 7 } }).step = nil",
        "load('(...).options.step = 5')(state)",
        "coroutine.wrap(function() state.options.step = '4' end)()",
    ];
    for change in changes {
        worker_of(&format!(
            "local function visit(state, depth)
               if depth > 0 then visit(state, depth - 1) visit(state, depth - 1)
               elseif state.calls == 6000 then {change} end
               state.calls = state.calls + state.options.step
             end
             local state = {{ calls = 0, options = {{ step = 2 }} }}
             for _ = 1, 40 do visit(state, 6) end
             print(state.calls)"
        ));
    }
}

#[test]
fn an_error_at_the_bottom_sees_every_frame_with_its_arguments() {
    worker_of(
        "local function dive(depth, a, b, c, d, e, limit)
           if depth == 0 then return limit.most + a end
           return 1 + dive(depth - 1, b, c, d + 1, e * 1.5, a, limit)
         end
         local limit = { most = 1 }
         for i = 1, 200 do limit.most = dive(9, i, 2, 3, 4.5, 5, limit) % 1000 end
         print(limit.most)
         limit.most = nil
         xpcall(dive, function()
           for level = 2, 11 do
             for n = 1, 6 do print(debug.getlocal(level, n)) end
           end
         end, 9, 1, 2, 3, 4.5, 5, limit)",
    );
}
