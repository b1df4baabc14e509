//! What compiled code does with each representation of a table.

use super::{assert_stays_compiled, loop_body, run};

/// The operations of the last loop that start with `prefix`.
#[track_caller]
fn count(code: &str, expected: &str, prefix: &str) -> usize {
    let run = run(code, expected);
    assert_stays_compiled(&run);
    loop_body(&run).iter().filter(|op| op.starts_with(prefix)).count()
}

#[test]
fn a_read_and_a_write_of_one_key_share_their_search() {
    for key in ["'k' .. i", "i * 1000003", "{}"] {
        let code = format!(
            "local keys, t = {{}}, {{}}
             for i = 1, 64 do keys[i] = {key} t[keys[i]] = 0 end
             for i = 1, 64000 do local k = keys[i % 64 + 1] t[k] = (t[k] or 0) + 1 end
             print(t[keys[1]])"
        );
        assert_eq!(count(&code, "1000", "call"), 1, "{key}");
    }
}

#[test]
fn a_search_for_an_unchanging_key_leaves_the_loop() {
    let code = "local t, key, sum = {}, {}, 0
        t[key] = 3
        for i = 1, 50000 do sum = sum + t[key] end
        print(sum)";
    assert_eq!(count(code, "150000", "call"), 0);
}

#[test]
fn an_array_from_zero_has_one_bounds_check_per_access() {
    let code = "local t, sum = {}, 0
        for i = 0, 255 do t[i] = i end
        for i = 1, 51200 do sum = sum + t[i % 256] end
        print(sum)";
    assert_eq!(count(code, "6528000", "getfield"), 0);
    assert_eq!(count(code, "6528000", "call"), 0);
}

#[test]
fn one_guard_serves_all_shapes_that_have_a_field_in_one_place() {
    let code = "local all, sum = {}, 0
        for i = 1, 40 do all[i] = load('return { x = 1, other' .. i .. ' = 2 }')() end
        for i = 1, 50000 do local o = all[i % 40 + 1] o.x = o.x + 1 sum = sum + o.x end
        print(sum)";
    let run = run(code, "31325000");
    assert_stays_compiled(&run);
    assert!(!run.dump.contains("descr=look_up") && !run.dump.contains("descr=set"), "{}", run.dump);
}

#[test]
fn a_loop_that_fills_an_array_makes_it_no_larger_than_needed() {
    let code = "local function row(n) local t = {} for i = 1, n do t[i] = i end return t end
        for i = 1, 20 do row(600) end
        collectgarbage()
        local before, rows = collectgarbage('count'), {}
        for i = 1, 100 do rows[i] = row(520) end
        collectgarbage()
        print((collectgarbage('count') - before) / #rows < 7)";
    let compiled = super::Run::of(&["--jit=eager", "-e", code]);
    assert_eq!(compiled.output.trim_end(), "true");
}

#[test]
fn a_match_that_is_only_measured_is_never_made() {
    let code = |pattern: &str| {
        format!(
            "local text, sum = ('12 '):rep(20000), 0
             for i = 1, #text, 3 do sum = sum + #text:match('{pattern}', i) end
             print(sum)"
        )
    };
    assert_eq!(count(&code("^%d+"), "40000", "call"), 1);
    assert_eq!(count(&code("^%d"), "20000", "call"), 0);
}
