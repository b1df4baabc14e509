//! Accesses that attempt their usual case and fall back on a helper, as in a large program's warm units.

use crate::observed::Run;

/// Runs `code`, whose first unit has fallbacks, and checks it against the interpreter. Gives that
/// unit's first raw graph, and the run.
#[track_caller]
fn check(code: &str) -> (String, Run) {
    let expected = Run::of(&["--jit=off", "-e", code]).output;
    for stress in ["--stress=tiers,guards", "--stress=tiers,collector"] {
        assert_eq!(Run::of(&["--jit=eager", stress, "-e", code]).output, expected, "{stress}");
    }
    let run = Run::of(&["--jit=eager", "--stress=tiers", "--dump=raw", "-e", code]);
    assert_eq!(run.output, expected);
    (run.dump.split("# ====").nth(1).expect("a unit was compiled").into(), run)
}

#[test]
fn a_field_of_many_shapes_is_read_without_a_bridge() {
    let (graph, run) = check(
        "local all = { { x = 1 }, { a = 0, x = 2 }, { x = 3, b = 0 }, {}, { a = 0, b = 0, x = false },
          setmetatable({}, { __index = { x = 5 } }), { x = 6, c = 0 }, { x = nil, d = 0 } }
        local last, i = {}, 0
        while i < 90 do last[0] = all[i * 2 % 8 + i // 40 % 2 + 1].x i = i + 1 end
        print(last[0])",
    );
    assert!(graph.contains("look_up"), "{graph}");
    assert!(run.count("bridges") <= 3, "{}", run.dump);
}

#[test]
fn a_list_grows_and_changes_its_items_without_a_bridge() {
    for append in ["t[#t + 1] = v", "table.insert(t, v)"] {
        let (graph, _) = check(&format!(
            "local t, values = {{ 0 }}, {{ 1, 2, 2.5, 'x', false }}
            for i = 1, 199 do local v = values[i // 40 + 1] {append} end
            print(#t, t[2], t[41], t[81], t[121], t[200])"
        ));
        assert!(graph.contains("set_index") && graph.contains("setarrayitem"), "{graph}");
    }
}

#[test]
fn computed_keys_may_be_present_missing_or_new() {
    let (graph, _) = check(
        "local seen, keys, hits = {}, { {}, {}, 'a', 'b', 2.5, print, true, ('long'):rep(20) }, 0
        for i = 1, 400 do
          local key = keys[i // 50 % 8 + 1]
          if seen[key] then hits = hits + seen[key] end
          seen[key] = i % 3 > 0 and i or nil
        end
        print(hits)",
    );
    assert!(graph.contains("look_up_key") && graph.contains("set_object"), "{graph}");
}

#[test]
fn a_fallback_leaves_metamethods_and_errors_to_the_interpreter() {
    let (graph, run) = check(
        "local log, hooks = {}, {}
        function hooks.__index(_, key) log[#log + 1] = 'get ' .. key return 7 end
        function hooks.__newindex(_, key, value) log[#log + 1] = 'set ' .. key .. value end
        local all = { { n = 1 }, { a = 0, n = 2 }, setmetatable({}, hooks), {} }
        print(pcall(function()
          for i = 1, 200 do
            local it = all[i == 150 and 3 or i == 180 and 4 or i % 2 + 1]
            it.n = it.n + 1
          end
        end))
        print(all[1].n, all[2].n, table.concat(log, ', '))",
    );
    assert!(graph.contains("look_up") && graph.contains("set"), "{graph}");
    assert!(run.output.ends_with("89\t92\tget n, set n8\n"), "{}", run.output);
}

#[test]
fn a_store_in_a_fallback_breaks_what_its_unit_assumes() {
    let (_, run) = check(
        "limit = 1
        local all, sum = { { limit = 1 }, { a = 0, limit = 1 }, _G }, 0
        for i = 1, 200 do
          all[i == 100 and 3 or i % 2 + 1].limit = i
          sum = sum + limit
        end
        print(sum)",
    );
    assert_eq!(run.output, "10199\n");
}
