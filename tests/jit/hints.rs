//! `moonwake.hints`: what true hints remove, and that wrong ones only cost speed.

use crate::observed::Run;
use crate::{assert_stays_compiled, run};

pub const HINTS: &str = "local hints = require 'moonwake.hints' ";

#[track_caller]
pub fn hinted(code: &str, expected: &str) -> Run {
    let code = [HINTS, code].concat();
    for stress in ["--stress=tiers,guards", "--stress=collector"] {
        let stressed = Run::of(&["--jit=eager", stress, "-e", &code.replace("0000", "00")]);
        assert_eq!(
            stressed.output,
            Run::of(&["--jit=off", "-e", &code.replace("0000", "00")]).output
        );
    }
    run(&code, expected)
}

fn printed(options: &[&str], code: &str) -> String {
    Run::of(&[options, &["-e", &[HINTS, code].concat()]].concat()).output
}

fn last_unit(run: &Run) -> &str {
    run.dump.rsplit_once("# ==== ").expect("something was compiled").1
}

#[test]
fn an_interpreter_is_compiled_away() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hinted_machine.lua");
    let [hinted, plain] = [&[][..], &["plain"]].map(|rest| {
        Run::of(&[&["--jit=eager", "--count", "--dump=opt", example, "1000"], rest].concat())
    });
    assert_eq!((&*hinted.output, &*plain.output), ("59542\n", "59542\n"));
    assert!(5 * hinted.count("ops_run") < plain.count("ops_run"));
    assert!(!last_unit(&hinted).contains("ptr_eq"), "{}", last_unit(&hinted));
    assert_stays_compiled(&hinted);
}

#[test]
fn a_program_may_be_a_string_and_jump_to_computed_places() {
    let code = "local function run(code, n)
          local pc, sum, back = 1, 0, 0
          while true do
            hints.position(code, pc)
            local op = code:sub(pc, pc)
            pc = pc + 1
            if op == 'c' then back, pc = pc, 6
            elseif op == 'r' then pc = back
            elseif op == '+' then for k = 1, n % 9 do sum = sum + k end
            elseif op == '-' then n = n - 1
            elseif op == 'l' then if n > 0 then pc = 1 end
            else return sum end
          end
        end
        print(run('cc-l.+r', 90000))";
    let run = hinted(code, "2400000");
    assert_stays_compiled(&run);
    assert!(!last_unit(&run).contains("descr=slice"));
}

#[test]
fn a_green_string_is_decoded_while_recording() {
    let code = "local function run(rom, n)
          local pc, sum = 1, 0
          while n > 0 do
            hints.position(rom, pc)
            local op, width = rom:byte(pc, pc + 1)
            if op == 1 then sum, pc = sum + string.unpack('<I2', rom, pc + 2), pc + width
            elseif op == 2 then
              local stop = rom:find(';', pc, true)
              sum, pc = sum + #rom:match('%a+', pc) + #rom:sub(pc, stop), stop + 1
            else pc, n = 1, n - 1 end
          end
          return sum
        end
        print(run('\\1\\4\\0\\1\\2abc;\\3\\3', 10000))";
    let run = hinted(code, "2640000");
    let unit = last_unit(&run);
    assert!(!unit.contains("call_") && !unit.contains("getarrayitem"), "{unit}");
}

#[test]
fn a_promoted_value_has_a_version_of_its_own() {
    let code = "local widths, sum = hints.freeze { 3, 5, 7 }, 0
        local function width(kind)
          kind = hints.promote(kind)
          if sum < 0 then sum = 0 end
          return widths[kind]
        end
        for i = 1, 30000 do sum = sum + i % width(i % 3 + 1) end
        print(sum)";
    let run = hinted(code, "50000");
    assert!(!last_unit(&run).contains("getarrayitem"), "{}", last_unit(&run));
}

#[test]
fn a_pure_call_is_folded_or_looked_up() {
    let code = "local calls, sum = 0, 0
        local slow = hints.pure(function(a, b) calls = calls + 1 return #tostring(a * b) end)
        for i = 1, 50000 do sum = sum + slow(1000, 1000) + slow(i % 4, 5) end
        print(sum, calls)";
    assert_stays_compiled(&hinted(code, "425000\t5"));
    let folded = hinted(&code.replace("slow(i % 4, 5)", "0"), "350000\t1");
    assert!(!last_unit(&folded).contains("call_"), "{}", last_unit(&folded));
}

#[test]
fn a_pure_function_of_few_values_costs_one_look_at_an_array() {
    let code = "local digits, sum = hints.pure(function(n) return #tostring(n * n) end), 0
        for i = 1, 50000 do sum = sum + digits(i % 100 + 1) end
        print(sum)";
    hinted(code, "179000");
    let counted = Run::of(&["--jit=eager", "--count", "-e", &[HINTS, code].concat()]);
    assert!(counted.count("ops_run") < 50000 * 40, "{}", counted.count("ops_run"));
}

#[test]
fn a_pure_function_has_scattered_bytes_in_an_array_too() {
    let code = "local calls, sum = 0, 0
        local f = hints.pure(function(a, b) calls = calls + 1 return a * 1000 + b end)
        local bytes = { 200, 3, 97, 0, 255, 41 }
        for i = 1, 60000 do sum = sum + f(bytes[i % 6 + 1], bytes[i // 6 % 6 + 1]) end
        print(sum, calls)";
    let hinted_run = hinted(code, "5965959471\t36");
    assert!(!last_unit(&hinted_run).contains("find_entry"), "{}", last_unit(&hinted_run));
    hinted(&code.replace("0, 255, 41", "-1, 256, 41"), "5965959466\t36");
}

#[test]
fn a_pure_function_keeps_the_count_of_its_results() {
    let code = "local calls, sum = 0, 0
        local results = { { n = 0 }, { n = 1 }, { n = 2 }, { false, n = 1 }, { 0, n = 1 }, { 1, 1, 1, n = 3 } }
        local f = hints.pure(function(k) calls = calls + 1 return table.unpack(results[k], 1, results[k].n) end)
        for i = 1, 60000 do
          local k = i % 6 + 1
          assert(f(k) == results[k][1])
          sum = sum + select('#', f(k))
        end
        local many = {} for n = 1, 50 do many[n] = n end
        print(sum, calls, hints.pure(math.max)(table.unpack(many)))";
    hinted(code, "80000\t6\t50");
}

#[test]
fn compiled_code_goes_on_caching_after_the_cache_was_full() {
    let code = "local calls, sum = 0, 0
        local f = hints.pure(function(a, b) calls = calls + 1 return a + b end)
        collectgarbage 'stop'
        for i = 1, 120000 do sum = sum + f(1, i // 3) end
        print(sum, calls < 40010)";
    assert_eq!(printed(&["--jit=eager"], code), "2400100000\ttrue\n");
}

#[test]
fn a_pure_function_tells_all_arguments_apart() {
    let code = "local echo = hints.pure(function(...) return select('#', ...), ... end)
        local long = ('x'):rep(50)
        for _ = 1, 30 do
          for _, args in ipairs { { n = 0 }, { n = 1 }, { 1, n = 1 }, { 1.0, n = 1 }, { 0.0, n = 1 }, { -0.0, n = 1 },
            { 0 / 0, n = 1 }, { false, n = 1 }, { 1, n = 2 }, { long .. 'y', n = 1 }, { 1, 2, 3, 4, nil, 6, n = 6 } } do
            local got = table.pack(echo(table.unpack(args, 1, args.n)))
            assert(got.n == args.n + 1 and got[1] == args.n)
            for i = 1, args.n do assert(tostring(got[i + 1]) == tostring(args[i])) end
          end
        end
        local waits = hints.pure(function(x) return coroutine.yield(x) end)
        print(coroutine.wrap(waits)(7), pcall(hints.pure(error), 'no', 0))";
    hinted(code, "7\tfalse\tno");
}

#[test]
fn a_pure_function_keeps_few_large_arguments_and_results() {
    let code = "local large = ('x'):rep(100000)
        local length, padded = hints.pure(string.len), hints.pure(function(n) return n, large .. n end)
        for i = 1, 500 do assert(length(large .. i) == #select(2, padded(i))) end
        collectgarbage() print(collectgarbage 'count' < 10240)";
    assert_eq!(printed(&[], code), "true\n");
}

#[test]
fn under_fuel_a_pure_function_skips_nothing() {
    let code = "local calls = 0
        local f = hints.pure(function() calls = calls + 1 end)
        for _ = 1, 500 do f() end print(calls)";
    assert_eq!(printed(&["--jit=eager", "--fuel=1000000"], code), "500\n");
    assert_eq!(printed(&["--jit=eager", "--sandbox"], code), "1\n");
}

#[test]
fn every_write_to_a_frozen_table_is_an_error() {
    let code = "local writes = {
          function(t) t[1] = 5 end, function(t) t[4] = 5 end, function(t) t.x = 5 end,
          function(t) t.new = 5 end, function(t) t[true] = 5 end, function(t) t[1.5] = 5 end,
          function(t) rawset(t, 2, 5) end, function(t) table.insert(t, 5) end,
          function(t) table.insert(t, 1, 5) end, function(t) table.remove(t) end,
          function(t) table.sort(t) end, function(t) table.sort(t, function(a, b) return a < b end) end,
          function(t) table.move({ 5 }, 1, 1, 1, t) end, function(t) setmetatable(t, {}) end,
        }
        local refused = 0
        for _, write in ipairs(writes) do
          for i = 1, 60 do
            local t = { 3, 2, 1, x = 0, [true] = 0 }
            if i > 40 then hints.freeze(t) end
            local ok, why = pcall(write, t)
            assert(ok == (i <= 40) and (ok or why:find('attempt to change a frozen table')))
            if not ok and table.concat(t) == '321' and t.x == 0 and t[true] == 0 then refused = refused + 1 end
          end
        end
        print(refused)";
    hinted(code, "280");
}

#[test]
fn hints_that_see_too_many_values_fall_back() {
    let code = "local sum, twice = 0, hints.pure(function(x) return 2 * x end)
        for i = 1, 300000 do
          hints.position(i)
          sum = sum + hints.promote(i) + twice(i)
        end
        collectgarbage() print(sum, collectgarbage('count') < 8192)";
    let run = run(&[HINTS, code].concat(), "135000450000\ttrue");
    assert!(run.count("held_bytes") < 4 << 20);
}

#[test]
fn bad_arguments_are_named() {
    let code = "for _, name in ipairs { 'promote', 'position', 'pure', 'freeze' } do
          print(select(2, pcall(function() hints[name]() end)):match('bad argument #1.*%((.*)%)'))
        end
        print(select(2, pcall(hints.position, 1, 2, 3, 4, 5, 6, 7, 8, 9)):match('%((.*)%)'))";
    let expected = "value expected\nvalue expected\nfunction expected, got no value\n\
        table expected, got no value\na position has at most 8 values\n";
    assert_eq!(printed(&[], code), expected);
}
