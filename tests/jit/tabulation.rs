//! Pure functions of a byte that become tables without a hint, and those that must not.

use crate::observed::Run;
use crate::run;

/// Runs `body` for each of all bytes, twenty times over, with the byte `b` and its character `c`.
fn scan(definitions: &str, body: &str) -> String {
    format!(
        "{definitions}
        local text, sum = '', 0
        for i = 0, 255 do text = text .. string.char(i * 37 % 256) end
        for round = 1, 20 do for i = 1, #text do
          local b, c = text:byte(i), text:sub(i, i)
          {body}
        end end
        print(sum)"
    )
}

fn operations(code: &str, options: &[&str]) -> u64 {
    Run::of(&[&["--jit=eager", "--count", "-e", code], options].concat()).count("ops_run")
}

/// Checks the output in every mode, and gives the operations run with tables and without.
#[track_caller]
fn compare(code: &str, expected: &str) -> (u64, u64) {
    run(code, expected);
    for stress in ["--stress=tiers,guards", "--stress=collector"] {
        assert_eq!(Run::of(&["--jit=eager", stress, "-e", code]).output.trim_end(), expected);
    }
    (operations(code, &[]), operations(code, &["--opt=-memo"]))
}

#[track_caller]
fn assert_tabulated(code: &str, expected: &str) {
    let (with, without) = compare(code, expected);
    assert!(with < without, "{with} operations, and {without} without tables");
}

#[track_caller]
fn assert_not_tabulated(code: &str, expected: &str) {
    run(code, expected);
    assert_eq!(operations(code, &[]), operations(code, &["--opt=-memo"]));
}

const IS_WORD: &str =
    "local function is_word(c) return c >= 97 and c <= 122 or c >= 65 and c <= 90 or c == 95 end";

#[test]
fn a_character_class_is_one_load() {
    let code = scan(IS_WORD, "if is_word(b) then sum = sum + 1 end");
    assert_tabulated(&code, "1060");
    let dump = run(&code, "1060").dump;
    let mut loops = dump.split("# ==== ").filter(|unit| unit.starts_with("loop"));
    assert!(loops.all(|unit| !unit.contains(", 122)") && !unit.contains("(97, ")), "{dump}");
}

#[test]
fn so_is_a_class_of_strings() {
    for (class, expected) in [
        ("return c >= 'a' and c <= 'z' or c >= 'A' and c <= 'Z' or c == '_'", "1060"),
        ("return c:match '%x' or c:upper() == 'Z'", "480"),
    ] {
        let definition = format!("local function is(c) {class} end");
        assert_tabulated(&scan(&definition, "if is(c) then sum = sum + 1 end"), expected);
    }
}

#[test]
fn a_search_in_a_constant_needs_no_call() {
    let definition = "local function is(c) return string.find('+-*/', c, 1, true) end";
    let code = scan(definition, "if is(c) then sum = sum + 1 end");
    compare(&code, "80");
    let dump = run(&code, "80").dump;
    let mut loops = dump.split("# ==== ").filter(|unit| unit.starts_with("loop"));
    assert!(loops.all(|unit| !unit.contains("find_plainly")), "{dump}");
}

#[test]
fn results_may_be_numbers_and_come_from_other_functions() {
    let definitions = "local within
        function within(c, low, high) return c >= low and c <= high end
        local function hex(c)
          if within(c, 48, 57) then return c - 48 elseif within(c | 32, 97, 102) then return (c | 32) - 87 end
        end";
    assert_tabulated(&scan(definitions, "sum = sum + (hex(b) or 0)"), "3900");
    for (scale, expected) in [("1000", "20480000"), ("0.5", "10240.0")] {
        let definition = format!(
            "local function bits(c) local n = 0 for k = 0, 7 do n = n + (c >> k & 1) end return n * {scale} end"
        );
        assert_tabulated(&scan(&definition, "sum = sum + bits(b)"), expected);
    }
}

#[test]
fn other_arguments_and_errors_are_as_before() {
    let odd =
        "local odd = ({ -1, 353, 97.0, 97.5, 'a', false })[i % 64] if odd == nil then odd = b end
        local ok, is = pcall(is_word, odd) sum = sum + (not ok and 1000 or is and 1 or 0)";
    let raising = "local function check(c) if c == 0 or c == 1 then return 1 // (c - c) end return c > 64 and c < 91 end";
    let checks = "local ok, is = pcall(check, b) sum = sum + (not ok and #is or is and 1 or 0)";
    for code in [scan(IS_WORD, odd), scan(raising, checks)] {
        let (with, without) =
            compare(&code, Run::of(&["--jit=off", "-e", &code]).output.trim_end());
        assert_ne!(with, without, "no table was made");
    }
}

#[test]
fn a_table_goes_when_what_it_was_computed_from_changes() {
    let definitions = "local frozen = require 'moonwake.hints'.freeze { [200] = true }
        local inner = function(c) return c == 1 end
        function outer(c) return c == 2 end
        local module = { test = function(c) return c == 3 end }
        local limit = tonumber '5'
        local function is(c)
          return inner(c) or outer(c) or module.test(c) or c == limit or frozen[c] or string.char(c):match '%d' ~= nil
        end
        local function never() end";
    for (change, lost) in [
        ("inner = never", 1),
        ("outer = never", 1),
        ("module.test = never", 1),
        ("string.match = never", 10),
        ("getmetatable('').__index = { match = never, byte = string.byte, sub = string.sub }", 10),
        ("debug.setmetatable(frozen, { __index = { [201] = true } })", -1),
        (
            "for n = 1, 5 do if debug.getupvalue(is, n) == 'limit' then debug.setupvalue(is, n, 1) end end",
            1,
        ),
    ] {
        let body =
            format!("if round == 19 and i == 1 then {change} end if is(b) then sum = sum + 1 end");
        let code = scan(definitions, &body);
        assert_tabulated(&code, &(20 * 15 - 2 * lost).to_string());
    }
}

#[test]
fn a_closure_may_get_other_upvalues_again_and_again() {
    let definitions = "local function maker(n)
          local inner = function(c) return c == n end
          return function(c) return c == 1 or c == 2 or inner(c) or c == 4 end
        end
        local is = maker(3)";
    let body =
        "if i == 1 and round % 5 == 0 then debug.upvaluejoin(is, 1, maker(round % 2 + 2), 1) end
        if is(b) then sum = sum + 1 end";
    run(&scan(definitions, body), "74");
}

#[test]
fn tables_outlive_collections() {
    let body = "if i == 1 then collectgarbage() end if is_word(b) then sum = sum + 1 end";
    assert_eq!(run(&scan(IS_WORD, body), "1060").count("invalidations"), 0);
}

#[test]
fn an_impure_or_a_simple_function_is_left_alone() {
    let test = "if is(b) then sum = sum + 1 end";
    for (definition, expected) in [
        ("local function is(c) return c >= 48 and c <= 57 end", "200"),
        ("local n = 0 local function is(c) n = n + 1 return c == 1 or c == 2 or c == 3 end", "60"),
        ("local t = { 0 } local function is(c) return c == 1 or c == 2 or c == t[1] end", "60"),
        ("local function is(c) return math.random(1) == 2 or c == 1 or c == 2 or c == 3 end", "60"),
    ] {
        assert_not_tabulated(&scan(definition, test), expected);
    }
}

#[test]
fn fuel_and_hooks_see_every_call() {
    let test = "if is_word(b) then sum = sum + 1 end";
    let endless = scan(IS_WORD, &format!("{test} if i == 256 then print(sum) end"))
        .replace("20 do", "1e9 do");
    let [interpreted, compiled] = ["--jit=off", "--jit=eager"].map(|mode| {
        crate::support::moonwake(&[mode, "--fuel=20000", "-e", &endless]).output().unwrap().stdout
    });
    assert!(interpreted.len() > 100 && interpreted == compiled);
    let hook = "if round == 20 and i == 1 then sum = 0
          debug.sethook(function() if debug.getinfo(2, 'f').func == is_word then sum = sum + 1000 end end, 'c')
        end";
    run(&scan(IS_WORD, &format!("{hook} {test}")), "256053");
}
