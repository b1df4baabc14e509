//! `--explain` and `--perf-map`: each kind of finding, from a program that earns it.

mod support;

use support::{moonwake, text};

fn explain_with(mode: &str, program: &str) -> String {
    let chunk = "assert(load(..., '@t.lua'))()";
    let code = format!("(function(...) {chunk} end)[==[{program}]==]");
    let output = moonwake(&[mode, "--explain", "-e", &code]).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stderr)
}

#[track_caller]
fn check(program: &str, finding: &str) {
    let account = explain_with("--jit=eager", program);
    assert!(account.contains(finding), "no {finding:?} in\n{account}");
}

/// A program whose third line is the first of `body`, in a hot loop.
fn looping(setup: &str, body: &str) -> String {
    format!("{setup}\nfor i = 1, 20000 do\n{body}\nend")
}

#[test]
fn a_stored_table_names_both_lines() {
    let body = "local p = {x = i}\np.x = p.x + 1\nkeep.last = p";
    let finding = "t.lua:3: a table is allocated, because t.lua:5 stores it in a table";
    check(&looping("local keep = {last = false}", body), finding);
}

#[test]
fn a_table_that_stays_in_its_loop_is_no_finding() {
    let account = explain_with("--jit=eager", &looping("local n = 0", "n = n + ({x = i}).x"));
    assert!(account.contains("loop at t.lua:2 keeps"), "{account}");
    assert!(account.contains("0 of 1 allocations"), "{account}");
    assert!(account.ends_with("Found nothing to change.\n"), "{account}");
}

#[test]
fn a_table_that_is_made_once_and_refilled_is_no_finding() {
    let program = looping("local n = 0", "local p = {i, 2, 3}\nn = n + p[i % 3 + 1]");
    let account = explain_with("--jit=eager", &program);
    assert!(account.contains("0 of 2 allocations"), "{account}");
    assert!(account.ends_with("Found nothing to change.\n"), "{account}");
}

#[test]
fn other_ways_to_escape() {
    check(
        &looping("local keep = {last = false}", "local p = {x = i}\nkeep.last = {p = p}"),
        "t.lua:3: a table is allocated, because t.lua:4 stores what holds it in a table",
    );
    check(
        &looping("local keep = {last = false}", "keep.last = function() return i end"),
        "t.lua:3: a closure is allocated, because t.lua:3 stores it in a table",
    );
    check(
        &looping("local last local function set(p) last = p end", "set({x = i})"),
        "t.lua:3: a table is allocated, because t.lua:1 stores it in an upvalue",
    );
    check(
        &looping("local seen = {[print] = true}", "local p = {x = i}\nif seen[p] then break end"),
        "t.lua:3: a table is allocated, because t.lua:4 passes it to a hash lookup",
    );
    check(
        &looping(
            "local n, last = 0, {0}",
            "local p = {i, 2, 3}\nn = n + p[i % 3 + 1] + last[1]\nlast = p",
        ),
        "t.lua:3: a table is allocated, because t.lua:4 indexes it with a key that varies",
    );
    check(
        "local function tree(n) return {n > 0 and tree(n - 1), n > 0 and tree(n - 1)} end tree(14)",
        "is allocated, because t.lua:1 returns",
    );
    check(
        &looping("local list", "list = {next = list}"),
        "t.lua:3: a table is allocated, because t.lua:",
    );
}

#[test]
fn what_a_program_has_no_say_in_is_no_finding() {
    let lists =
        "local proxy = setmetatable({}, {__index = {'a', 'b'}, __len = function() return 2 end})";
    for (setup, body) in [
        ("local all = {} for i = 1, 20000 do all[i] = {} end", "local t = all[i] t[#t + 1] = i"),
        (lists, "table.concat(proxy)"),
    ] {
        let account = explain_with("--jit=eager", &looping(setup, body));
        assert!(account.contains(" keeps "), "{account}");
        assert!(!account.contains("t.lua:3: a table is allocated"), "{account}");
    }
}

#[test]
fn a_general_store_that_keeps_its_loop_from_vectors_is_a_finding() {
    let program = |index| {
        let setup = "local t = {} for i = 1, 99 do t[i] = 0.5 end";
        format!("{setup}\nfor _ = 1, 99 do for j = 1, 99 do\nt[{index}] = t[j] + 0.5\nend end")
    };
    let finding = "t.lua:3: a store makes a list grow, or changes the type of its items";
    check(&program("j * 1000"), finding);
    assert!(!explain_with("--jit=eager", &program("j")).contains(finding));
}

#[test]
fn a_builtin_has_its_own_name() {
    let program = looping("local keep = {last = false}", "keep.last = string.char(i % 256, 10)");
    check(&program, "calls out for string.char (t.lua:3)");
}

#[test]
fn a_string_built_from_numbers() {
    let program = looping("local keep = {last = false}", "keep.last = 'item ' .. i");
    check(&program, "t.lua:3: a string is allocated, because it is built from a number");
    check(&program, "calls out for concatenation (t.lua:3)");
}

#[test]
fn guards_say_what_they_expected_and_saw() {
    let changing = |first: &str, second: &str, body: &str| {
        let setup = format!("local n, x = 0, {first}\nlocal y = {second}");
        looping(&setup, &format!("{body}\nif i == 100 then x = y end"))
    };
    check(
        &changing("1", "0.5", "n = x * 2"),
        "t.lua:4: a guard expected local 'x' to be an integer, and saw a float (",
    );
    check(
        &changing("{a = 1}", "{b = 1, a = 2}", "n = x.a"),
        "t.lua:4: a guard expected local 'x' to be a table {a}, and saw a table {b, a} (",
    );
    let wide = |last| format!("{{a = 1, b = 1, c = 1, d = 1, e = 1, {last} = 1}}");
    check(
        &changing(&wide("f"), &wide("g"), "n = x.a"),
        "to be a table with the field 'f', and saw one without (",
    );
    check(
        &changing("{{1}}", "{{0.5}}", "n = x[1][i % 1 + 1]"),
        "expected an item of local 'x' to be a list of only integers, and saw a list of only floats",
    );
    check(
        &changing("{1, 'a'}", "{0.5, 'a'}", "n = x[i % 1 + 1] * 2"),
        "expected an item of local 'x' to be an integer, and saw a float (",
    );
    check(
        &changing("function() end", "function() end", "x()"),
        "expected local 'x' to be the function at t.lua:1, and saw the function y at t.lua:2 (",
    );
}

/// What the report says of each exit of a loop whose `x` changes.
fn exits(first: &str, second: &str, body: &str) -> String {
    let report =
        format!("{}/exits-{:?}.html", env!("CARGO_TARGET_TMPDIR"), std::thread::current().id());
    let setup = format!("local n, x, y = 0, {first}, {second}");
    let program = looping(&setup, &format!("{body}\nif i == 100 then x = y end"));
    let mut command = moonwake(&["--jit=eager", &format!("--report={report}"), "-e", &program]);
    assert!(command.output().unwrap().status.success());
    let page = std::fs::read_to_string(report).unwrap();
    let run = page.split_once("id=\"run\">").unwrap().1.split_once("</script>").unwrap().0;
    let run: serde_json::Value = serde_json::from_str(run).unwrap();
    let exits = run["exits"].as_array().unwrap().iter();
    exits.map(|exit| format!("{}\n", exit["text"].as_str().unwrap())).collect()
}

#[test]
fn guards_on_the_runtimes_own_data_are_put_into_words() {
    for (first, second, body, words) in [
        ("{}", "{}", "x[#x + 1] = i", "and saw a list with room for another item"),
        (
            "{1}",
            "{[5] = 1, [6] = 1, [7] = 1}",
            "x[i + 1] = 0",
            "the key to be just after the end of local 'x', and saw",
        ),
        ("{}", "{}", "table.insert(x, i)", "local 'x' to be a list with room for another item"),
        (
            "{1, 2}",
            "{1}",
            "n = x[2]",
            "the key to be within local 'x', and saw 2 where the length is 1",
        ),
        ("{1}", "{1, [-99] = 2}", "n = x[i + 9]", "local 'x' to be a plain list, and saw"),
        (
            "{[print] = 1}",
            "{[type] = 1}",
            "n = x[print]",
            "local 'x' to be a table with the key, and saw a table without",
        ),
        (
            "'a1'",
            "'ab'",
            "n = x:find('%d+')",
            "the outcome of string.find to be a match, and saw no match",
        ),
        ("'ab'", "'a'", "n = x:byte(2)", "the position to be within the string, and saw outside"),
        ("3", "70", "n = i << x", "local 'x' to be from 0 to below 64, and saw"),
        (
            "{1, 'a'}",
            "{0.5, 'a'}",
            "for _, v in ipairs(x) do n = v end",
            "the loop's next item to be a string, and saw a float",
        ),
        (
            "{}",
            "setmetatable({}, {})",
            "n = getmetatable(x)",
            "local 'x' to be one without a metatable",
        ),
    ] {
        let exits = exits(first, second, body);
        assert!(exits.contains(words), "no {words:?} for {body:?} in\n{exits}");
        assert!(!exits.contains("when this was recorded"), "{body}: {exits}");
    }
}

#[test]
fn a_field_of_many_shapes() {
    let table =
        |k| (0..k).map(|n| format!("k{n} = 1, ")).fold("{".to_owned(), |a, b| a + &b) + "x = 1}, ";
    let tables: String = (0..30).map(table).collect();
    let setup = format!("local all, n = {{{tables}}}, 0");
    check(&looping(&setup, "n = n + all[i % 30 + 1].x"), "t.lua:3: a field is looked up by name");
}

#[test]
fn what_the_recorder_leaves_out() {
    let program = "local n = 0\nfor i = 1, 200000 do\nn = n + select(2, debug.getlocal(1, 1))\nend";
    for mode in ["--jit=eager", "--jit=on"] {
        let account = explain_with(mode, program);
        assert!(account.contains("t.lua:3: a call of debug.getlocal is not compiled"), "{account}");
    }
}

#[test]
fn discarded_code_says_why() {
    let twice = |change: &str| {
        let run = "for i = 1, 200 do n = n + limit + (missing or 1) + ('x'):len() + #{} end";
        format!("limit = 1\nlocal function run() local n = 0\n{run} end\nrun() {change} run()")
    };
    let discarded = "t.lua:3: this loop was discarded, because";
    for (change, why) in [
        ("limit = 2", "it took 'limit' for a constant, and that was assigned at t.lua:4"),
        ("setmetatable(_G, {__index = {}})", "a table that it relies on got another metatable"),
        ("debug.setmetatable('', {__index = string})", "the metatable of a whole type was set"),
        ("debug.setupvalue(run, 1, _G)", "the debug library changed a variable"),
        ("setmetatable({}, {__mode = 'k'})", "finalizers or weak tables came into use"),
    ] {
        check(&twice(change), &format!("{discarded} {why}"));
    }
    check(
        &twice("local function set()\nlimit = 2\nend\nset()\nother = 1\n"),
        "'limit' for a constant, and that was assigned at t.lua:5",
    );
    check(&twice("local key = 'limit'\n_G[key] = 2\n"), "and that was assigned at t.lua:5");
    check(&twice("\nrawset(_G, 'limit', 2)"), "and that was assigned shortly before t.lua:5");
    check(
        "local function run(f)\nfor i = 1, 200 do\nf() end end
        run(load('\\nlocal function step() end return step', '@m.lua')()) collectgarbage()",
        "t.lua:2: this loop was discarded, because t.lua:3 was specialized for the function step at m.lua:2",
    );
}

#[test]
fn discards_with_one_cause_are_one_finding() {
    let program = "local function run(f)
        for i = 1, 200 do f() end
        for i = 1, 200 do f() end end
        run(load('return 1', '@m.lua')) collectgarbage()";
    let account = explain_with("--jit=eager", program);
    assert_eq!(account.matches("was discarded").count(), 1, "{account}");
    assert!(account.contains("it was specialized for the loaded chunk m.lua"), "{account}");
    assert!(account.contains("and that was collected (3 times)"), "{account}");
}

#[test]
fn work_inside_the_library_has_the_name_that_the_program_calls() {
    let program =
        looping("local n = 0", "n = #('a b c'):gsub('%a', function(c) return c .. i end)");
    let account = explain_with("--jit=eager", &program);
    assert!(account.contains("string.gsub"), "{account}");
    for internal in ["gsub_", "[no source]", " of L"] {
        assert!(!account.contains(internal), "{account}");
    }
}

#[test]
fn interpreted_time_has_a_place_and_a_reason() {
    let spin = "local start = os.clock()\nwhile os.clock() - start < 0.1 do end";
    let account = explain_with("--jit=off", spin);
    for part in ["% interpreted, near t.lua:2", "0% compiled code", "because the JIT is off"] {
        assert!(account.contains(part), "{account}");
    }
    let hooked = format!("debug.sethook(function() end, '', 1000) {spin}");
    check(&hooked, "nothing is compiled while a debug hook is set");
}

#[test]
fn the_account_fits_one_screen() {
    let one = "for i = 1, 20000 do keep.last = {tostring(i) .. i} end\n";
    let account = explain_with("--jit=eager", &format!("local keep = {{}}\n{}", one.repeat(20)));
    assert!(account.lines().count() <= 24, "{account}");
    assert!(account.contains("--report=FILE shows"), "{account}");
}

#[test]
fn the_tutorial_holds() {
    let blocks = include_str!("../docs/explain.md").split("```lua\n").skip(1);
    let programs: Vec<_> = blocks.map(|rest| rest.split("```").next().unwrap()).collect();
    let [slow, fast] =
        [programs[0], programs[programs.len() - 1]].map(|p| p.replace("20000", "50"));
    check(&slow, "t.lua:13: a string is allocated");
    check(&slow, "t.lua:1: a table is allocated, because t.lua:12 stores it in a table");
    let account = explain_with("--jit=eager", &fast);
    assert!(!account.contains("t.lua:1: ") && !account.contains("a string"), "{account}");
    let [before, after] =
        [slow, fast].map(|code| moonwake(&["-e", &code]).output().unwrap().stdout);
    assert_eq!(before, after);
}

#[test]
fn the_perf_map_names_compiled_code() {
    let child =
        moonwake(&["--jit=eager", "--perf-map", "-e", "\nfor i = 1, 99 do end"]).spawn().unwrap();
    let path = format!("/tmp/perf-{}.map", child.id());
    assert!(child.wait_with_output().unwrap().status.success());
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let fields: Vec<_> = map.splitn(3, ' ').collect();
    assert!(fields[..2].iter().all(|hex| u64::from_str_radix(hex, 16).unwrap() > 0), "{map}");
    assert_eq!(fields[2], "loop at (command line):2\n");
}

#[test]
fn a_loop_over_numbers_is_vectorized_or_says_why_not() {
    let setup = "local t, sum = {}, 0.0 for i = 1, 20001 do t[i] = i / 2 end";
    for (body, line) in [
        ("t[i] = t[i] * 3", " vectorized (t.lua:3)"),
        ("sum = sum + t[i]", "because reordering floats would change the result (t.lua:3)"),
        ("t[i + 1] = t[i] * 0.5", "because an iteration needs a result of the one before"),
    ] {
        check(&format!("{setup}\nfor _ = 1, 100 do for i = 1, 20000 do\n{body}\nend end"), line);
    }
}

#[test]
fn a_hint_that_sees_too_many_values_is_named() {
    let setup = "local hints, n = require 'moonwake.hints', 0";
    let finding = "t.lua:3: the hint `promote` is ignored, because it sees too many values";
    check(&looping(setup, "n = n + hints.promote(i)"), finding);
    let body = "for j = 1, 20 do hints.position(i, j) end";
    check(&looping(setup, body), "t.lua:3: the hint `position` is ignored");
}
