//! Shows that the JIT does its job: what it compiles, what stays in compiled code, what it removes.
//! Everything runs with `--jit=eager`, so the figures do not depend on timing.

mod callbacks;
mod copies;
mod fallbacks;
mod families;
mod hints;
mod loops;
mod mixed_frames;
#[path = "../observed/mod.rs"]
mod observed;
mod recursion;
mod regions;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod tabulation;
mod unrolling;

use observed::{Run, programs_in};

/// Runs `code` compiled, after checking that the interpreter prints `expected` too.
#[track_caller]
fn run(code: &str, expected: &str) -> Run {
    let [interpreted, compiled] =
        ["--jit=off", "--jit=eager"].map(|mode| Run::of(&[mode, "--dump=opt", "-e", code]));
    assert_eq!(interpreted.output.trim_end(), expected, "interpreted");
    assert_eq!(compiled.output.trim_end(), expected, "compiled");
    assert!(compiled.units() > 0);
    assert_eq!(compiled.count("aborts"), 0);
    compiled
}

/// Each test's hot path runs tens of thousands of times, so few exits mean that it ran natively.
#[track_caller]
fn assert_stays_compiled(run: &Run) {
    let exits = run.count("guard_failures");
    assert!(exits < 300, "{exits} exits");
}

/// The dump of the latest compilation.
fn last_unit(run: &Run) -> &str {
    run.dump.rsplit("# ====").next().unwrap()
}

/// The operations of the last block of the last unit, which for a peeled loop is its body.
fn loop_body(run: &Run) -> Vec<&str> {
    let (_, block) = run.dump.rsplit_once("\nL").expect("a loop has a label");
    let lines = block.lines().skip(1).filter(|line| !line.starts_with(['#', ' ']));
    let calls = lines.filter_map(|line| line.split_once('('));
    calls.filter_map(|(head, _)| head.rsplit(' ').next()).collect()
}

#[test]
fn a_loop_keeps_only_its_arithmetic() {
    let code = "local config, sum = { scale = 3 }, 0
        for i = 1, 50000 do sum = sum + math.abs(config.scale) * i end
        print(sum)";
    let run = run(code, "3750075000");
    assert_stays_compiled(&run);
    let body = loop_body(&run);
    assert!(body.contains(&"int_mul"), "{body:?}");
    let is_hoistable = |op: &&str| ["get", "guard_tag", "call"].iter().any(|s| op.starts_with(s));
    assert!(!body.iter().any(is_hoistable), "{body:?}");
}

#[test]
fn a_branch_that_turns_hot_gets_a_bridge() {
    let code = "local sum = 0
        for i = 1, 50000 do
          if i > 40000 then sum = sum + 0.5 elseif i > 100 then sum = sum + 2 end
        end
        print(sum)";
    let run = run(code, "84800.0");
    assert!(run.count("bridges") >= 2 && run.count("recompilations") >= 2);
    assert_stays_compiled(&run);
}

#[test]
fn short_inner_loops_are_part_of_the_outer_one() {
    let code = "local function triangle(n) local s = 0 for k = 1, n do s = s + k end return s end
        local sum = 0
        for i = 1, 20000 do for j = 1, i % 4 do sum = sum + triangle(j) end end
        print(sum)";
    assert_stays_compiled(&run(code, "75000"));
}

#[test]
fn recursion_stays_native() {
    let code = "local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end
        print(fib(25))";
    let run = run(code, "75025");
    assert_eq!((run.count("functions"), run.count("loops")), (1, 0));
    assert_stays_compiled(&run);
}

#[test]
fn a_failure_under_a_deep_recursion_leaves_its_callers_compiled() {
    let code = "local down = load([[local function down(n, x)
          if n == 0 then return x end
          ]] .. ('x = (x * 3 + n) % 1001 '):rep(300) .. [[
          return 1 + down(n - 1, x)
        end return down]])()
        local sum = 0
        for i = 1, 200 do sum = sum + down(300, i) end
        print(sum)";
    let exits = run(code, "80100").count("guard_failures");
    // Each frame of the first descent finds the way back new.
    assert!(exits < 320, "{exits} exits");
}

#[test]
fn tail_calls_need_no_stack() {
    let code = "local odd
        local function even(n) if n == 0 then return true end return odd(n - 1) end
        function odd(n) if n == 0 then return false end return even(n - 1) end
        print(even(1000001))";
    assert_stays_compiled(&run(code, "false"));
}

#[test]
fn many_classes_at_one_site_stay_compiled() {
    let code = "local objects, sum = {}, 0
        for n = 1, 20 do
          local class = { get = load('return ' .. n) }
          objects[n] = setmetatable({ ['k' .. n] = n }, { __index = class })
        end
        for i = 1, 40000 do sum = sum + objects[i % 20 + 1]:get() end
        print(sum)";
    assert!(run(code, "420000").count("guard_failures") < 1000);
}

/// The last optimized graph of a loop that `code` has hot.
fn final_loop(code: &str, expected: &str) -> String {
    let run = Run::of(&["--jit=eager", "--stress=tiers", "--dump=opt", "-e", code]);
    assert_eq!(run.output.trim_end(), expected);
    run.dump.rsplit("# ==== ").find(|part| part.starts_with("loop")).unwrap().into()
}

#[test]
fn a_loop_over_a_few_classes_is_promoted_to_inline_them() {
    let code = "local function class(k) return { __index = { get = load('return ' .. k) } } end
        local function new(k) return setmetatable({}, class(k)) end
        local objects, sum = { new(1), new(2), new(3), new(4) }, 0
        for i = 1, 40000 do sum = sum + objects[i % 4 + 1]:get() end
        print(sum)";
    let graph = final_loop(code, "100000");
    assert!(!graph.contains("call_unit"), "{graph}");
}

#[test]
fn a_dozen_small_callees_at_one_site_take_and_give_virtual_tables() {
    let code = "local function new(k) return load('return function(p) return { x = p.x + ' .. k .. ' } end')() end
        local all, sum = { new(1), new(2), new(3), new(4), new(5), new(6), new(7), new(8), new(9), new(10), new(11), new(12) }, 0
        for i = 1, 12000 do sum = sum + all[i % 12 + 1]({ x = 1 }).x end
        print(sum)";
    let graph = final_loop(code, "90000");
    assert!(!graph.contains("call_unit"), "{graph}");
}

#[test]
fn caught_errors_stay_compiled() {
    let code = "local function check(n) if n % 3 == 0 then error({ code = n }) end return n end
        local sum = 0
        for i = 1, 30000 do
          local ok, value = pcall(check, i)
          sum = sum + (ok and 1 or value.code % 2)
        end
        print(sum)";
    assert_stays_compiled(&run(code, "25000"));
}

#[test]
fn failing_instructions_and_assertions_stay_compiled() {
    let code = "local faults = { function(n) return n.x end, function(n) return n() end,
          function(n) return n // 0 end, function(n) return assert(n < 0, 'positive') end }
        local sum = 0
        for i = 1, 30000 do
          local fault = faults[i % 4 + 1]
          sum = sum + #select(2, pcall(fault, i)) + #select(2, xpcall(fault, type, i))
        end
        print(sum)";
    assert_stays_compiled(&run(code, "1605000"));
}

#[test]
fn a_builtin_that_only_sometimes_calls_back_stays_compiled() {
    let code = "local replacements, sum = { '--', function() return '' end }, 0
        for i = 1, 30000 do sum = sum + #('abc'):gsub('b', replacements[i % 2 + 1]) end
        print(sum)";
    assert_stays_compiled(&run(code, "90000"));
}

#[test]
fn a_builtin_that_decides_a_comparison_stays_compiled() {
    let code = "local class, sum = { __lt = rawget }, 0
        local a, others = setmetatable({}, class), { {}, {} }
        a[others[1]] = true
        for i = 1, 30000 do if a < others[i % 2 + 1] then sum = sum + 1 end end
        print(sum)";
    assert_stays_compiled(&run(code, "15000"));
}

#[test]
fn closing_before_a_return_of_open_values_stays_compiled() {
    let code = "local sum = 0
        local guard = setmetatable({}, { __close = function() sum = sum + 1 end })
        local function guarded(...) local _ <close> = guard return ... end
        for i = 1, 30000 do
          local two = select('#', guarded(i, coroutine.isyieldable()))
          sum = sum + two
        end
        print(sum)";
    assert_stays_compiled(&run(code, "90000"));
}

#[test]
fn message_handlers_stay_compiled() {
    let code = "local function check(n) if n % 3 == 0 then error('odd') end return n end
        local sum = 0
        for i = 1, 30000 do
          local ok, value = xpcall(check, function(message) return #message end, i)
          sum = sum + (ok and 1 or value)
        end
        print(sum)";
    assert_stays_compiled(&run(code, "230000"));
}

#[test]
fn unwound_frames_go_on_in_compiled_code() {
    // `switch` always leaves compiled code, so the rest of `step` can only run as a continuation.
    let code = "local stackless, sum, partner = require 'moonwake.stackless', 0, {}
        local function step()
          local ok, value = pcall(function()
            if stackless.switch(partner[coroutine.running()], sum) % 5 == 0 then error(2) end
            return 1
          end)
          sum = sum + value * 54321
        end
        local function task() for _ = 1, 5000 do step() end end
        local a, b = coroutine.create(task), coroutine.create(task)
        partner[a], partner[b] = b, a
        sum = 1
        print(coroutine.resume(a), sum > 5e8)";
    let run = run(code, "true\ttrue");
    let mut units = run.dump.split("# ==== ");
    assert!(units.any(|unit| unit.starts_with("continuation") && unit.contains("54321)")));
    assert!(run.count("continuations") >= 2);
}

#[test]
fn a_generator_stays_compiled() {
    let code = "local sum = 0
        for n in coroutine.wrap(function() for i = 1, 30000 do coroutine.yield(i) end end) do
          sum = sum + n
        end
        print(sum)";
    let run = run(code, "450015000");
    assert_stays_compiled(&run);
    let calls = run.dump.lines().filter(|line| line.contains("call_i("));
    assert!(calls.into_iter().all(|call| call.contains("_stack)")), "{}", run.dump);
}

#[test]
fn a_global_is_a_constant_until_it_is_replaced() {
    let code = "function step() return 1 end
        local sum = 0
        for i = 1, 50000 do
          if i == 30001 then step = function() return 10 end end
          sum = sum + step()
        end
        print(sum)";
    let run = run(code, "230000");
    assert!(run.count("invalidations") > 0);
    assert_stays_compiled(&run);
}

#[test]
fn a_global_that_keeps_changing_stops_being_assumed() {
    let code = "count = 0
        local function bump() rawset(_G, 'count', count + 1) end
        local sum = 0
        for i = 1, 50000 do
          if i % 100 == 0 then bump() end
          sum = sum + count
        end
        print(sum)";
    let run = run(code, "12475500");
    assert!(run.count("invalidations") < 10);
    assert!(run.count("guard_failures") < 1000);
}

#[test]
fn common_builtins_stay_compiled() {
    let calls = "assert(i) | type(i) | select('#', i) | tostring(i) | tonumber('1') | next(list)
        rawget(list, 1) | rawset(list, 1, i) | rawequal(i, 1) | rawlen(list) | pcall(type, i)
        getmetatable(setmetatable({}, list)) | ipairs(list) | pairs(list) | xpcall(type, print, i)
        math.floor(i / 3) | math.max(i, 9) | math.sqrt(i) | math.sin(i) | math.fmod(i, 3)
        math.random(i) | math.tointeger(i) | math.type(i) | os.clock() | io.write()
        string.byte('abc', i % 4) | string.char(i % 9) | string.sub('abc', i % 4) | utf8.char(i)
        string.find('a1', '%d') | string.format('%d', i) | string.gmatch('a b', '%a')()
        string.gsub('ab', '.', string.upper) | string.rep('a', 2) | string.pack('i4', i)
        table.concat(list) | table.insert({}, i) | table.remove({ i }) | table.unpack(list)
        table.pack(i) | table.move(list, 1, 2, 1, {}) | table.sort(list)
        table.sort({ i, 2, 1 }, function(a, b) return a < b end)";
    for call in calls.split(['|', '\n']).map(str::trim) {
        let code = format!("local list = {{ 1, 2, 3 }} for i = 1, 5000 do local _ = {call} end");
        let run = Run::of(&["--jit=eager", "-e", &code]);
        assert!(run.count("loops") > 0 && run.count("aborts") == 0, "{call}");
        assert!(run.count("guard_failures") < 300, "{call}");
    }
}

/// The result of a function in `allocations/`, and the bytes that it allocates per iteration.
fn allocation(program: &std::path::Path, options: &[&str]) -> (String, f64) {
    let code = format!(
        "local run = dofile([[{}]])
        for _ = 1, 5 do run(2000) end
        collectgarbage() collectgarbage('stop')
        local before = collectgarbage('count')
        local result = run(20000)
        print(result, (collectgarbage('count') - before) * 1024 / 20000)",
        program.display()
    );
    let output = Run::of(&[options, &["-e", &code]].concat()).output;
    let (result, bytes) = output.trim_end().split_once('\t').unwrap();
    (result.into(), bytes.parse().unwrap())
}

#[test]
fn objects_that_do_not_escape_are_not_allocated() {
    for program in programs_in("tests/jit/allocations") {
        let name = program.display();
        let (expected, unoptimized) = allocation(&program, &["--jit=eager", "--opt=none"]);
        let (result, optimized) = allocation(&program, &["--jit=eager"]);
        assert_eq!(result, expected, "{name}");
        assert!(unoptimized > 8.0 && optimized < 1.0, "{name}: {unoptimized} to {optimized}");
    }
}

#[test]
fn cyclic_garbage_from_compiled_code_is_collected() {
    // Over 400 MB of it. The ring makes every pair escape, and keeps some until they are old.
    let code = "local ring, most = {}, 0
        for i = 1, 3000000 do
          local a = { i, i }
          a.peer = { peer = a }
          ring[i % 20000 + 1] = a
          if i % 1000 == 0 then most = math.max(most, collectgarbage('count')) end
        end
        print(ring[1].peer.peer[1], most < 64 * 1024)";
    assert!(run(code, "3000000\ttrue").count("allocations_emitted") > 0);
}

#[test]
fn a_coroutine_inherits_nothing_with_the_stack_of_one_that_has_ended() {
    let code = "local weak, sum = setmetatable({}, { __mode = 'k' }), 0
        local function leave(n) local a, b = {}, {} weak[a], weak[b] = n, n coroutine.yield(n) end
        local function count(...) local a, b coroutine.yield(select('#', ...), a, b) end
        for i = 1, 3000 do
          for n in coroutine.wrap(function() leave(i) end) do sum = sum + n end
          if i % 500 == 0 then collectgarbage() end
          local fresh = coroutine.create(count)
          if i % 500 == 0 then collectgarbage() assert(next(weak) == nil) end
          local _, n, a, b = coroutine.resume(fresh)
          assert(n == 0 and a == nil and b == nil)
        end
        print(sum)";
    run(code, "4501500");
}

#[test]
fn removing_garbage_does_not_starve_the_collector() {
    let code = "local weak, is_finalized = setmetatable({ {} }, { __mode = 'v' }), false
        while weak[1] do local _ = {} end
        setmetatable({}, { __gc = function() is_finalized = true end })
        repeat local _ = {} until is_finalized
        print('ended')";
    run(code, "ended");
}

#[test]
fn garbage_is_counted_wherever_a_waiting_loop_makes_it() {
    for waiting in [
        "while weak[1] do for i = 1, 50 do n = n + i end local _ = {} end",
        "while weak[1] do for i = 1, 50 do local _ = function() return i end end end",
        "while weak[1] do n = n + 1 if n % 3 == 0 then local _ = {} end end",
        "while weak[1] do n = n + 1 local _ = 'x' .. n end",
        "local function f() local _ = {} end while weak[1] do f() debug.getlocal(1, 1) end",
        "local function f() local _ = {} if weak[1] then return f() end end f()",
        "::again:: do local _ = {} end if weak[1] then goto again end",
    ] {
        // The first collections come before there is any code.
        let code = format!(
            "local n, weak = 0, setmetatable({{}}, {{ __mode = 'v' }})
             local function wait() {waiting} end
             local function fill() weak[1] = {{}} end
             {}",
            "fill() wait() ".repeat(3)
        );
        let run = Run::of(&["--jit=eager", "--timeout=60", "-e", &code]);
        assert!(run.units() > 0, "{waiting}");
    }
}

#[test]
fn an_inner_loop_without_garbage_counts_none() {
    let code = "local weak, t, last = setmetatable({}, { __mode = 'k' }), {}
        for i = 1, 100 do t[i] = i end
        local function bump() for i = 1, 100 do t[i] = t[i] + 1 end return { t[100] } end
        for _ = 1, 1000 do last = bump() end
        print(last[1])";
    let run = run(code, "1100");
    let last_unit = last_unit(&run);
    let is_count = |line: &&str| line.starts_with("setfield") && line.contains("Word.word");
    // The outer loop is peeled.
    assert_eq!(last_unit.lines().filter(is_count).count(), 2, "{last_unit}");
}

#[test]
fn the_first_finalizer_discards_only_code_that_makes_garbage() {
    let code = "local state = { is_finalized = false }
        local function sum(n) local s = 0 for i = 1, n do s = s + i end return s end
        local function wait(n) repeat n = n - 1 local _ = {} until n == 0 or state.is_finalized end
        sum(1000) wait(1000)
        setmetatable({}, { __gc = function() state.is_finalized = true end })
        wait(-1)
        print(sum(1000))";
    assert_eq!(run(code, "500500").count("invalidations"), 1);
}

#[test]
fn removed_garbage_causes_few_collections_of_a_large_heap() {
    let code = "local ballast, items, cycles = ('x'):rep(64 << 20), {}, 0
        -- A weak table keeps the sentinel through minor collections.
        local weak = setmetatable({}, { __mode = 'v' })
        local function count() cycles = cycles + 1 weak[1] = setmetatable({}, { __gc = count }) end
        for i = 1, 300000 do items[i] = items end
        count()
        collectgarbage()
        cycles = 0
        for _ = 1, 10 do
          for i = 1, #items do items[i] = ({ items })[1] end
        end
        print(cycles <= 2 or cycles, #ballast)";
    run(code, "true\t67108864");
}

#[test]
fn failing_guards_on_purpose_repeats_no_store() {
    let code = "local calls = 0
        local watched = { __newindex = function() calls = calls + 1 end }
        for i = 1, 2000 do
          local t, key = setmetatable({ [0.5] = i }, watched), 0.5
          t[key] = nil
        end
        print(calls)";
    assert_eq!(Run::of(&["--jit=eager", "--stress=guards", "-e", code]).output, "0\n");
}

#[test]
fn assumptions_give_way() {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/jit/assumptions.lua");
    assert!(run(&format!("dofile([[{program}]])"), "ok").count("invalidations") > 0);
    for stress in ["--stress=guards", "--stress=collector", "--stress=unwinding"] {
        assert_eq!(Run::of(&["--jit=eager", stress, program]).output, "ok\n");
    }
}

#[test]
fn a_type_metatable_that_keeps_changing_is_loaded() {
    let code = "local usual, other, sum = getmetatable '', { __index = { len = function() return 5 end } }, 0
        local function measure() for i = 1, 1000 do sum = sum + ('ab'):len() end end
        for round = 1, 40 do debug.setmetatable('', round % 2 == 0 and usual or other) measure() end
        print(sum)";
    let run = run(code, "140000");
    assert_eq!(run.count("invalidations"), 1);
    assert_stays_compiled(&run);
}

#[test]
fn zero_based_arrays_and_walks_of_hash_parts_need_no_call_per_step() {
    let filling =
        "local t = { [0] = 0 } for i = 1, 50000 do t[#t + 1] = i t[#t] = nil end print(#t)";
    let walking = "local t, sum = {}, 0
        for i = 1, 50000 do t[-i] = 1 end
        for k, v in pairs(t) do sum = sum + v end
        print(sum)";
    for run in [run(filling, "0"), run(walking, "50000")] {
        assert_stays_compiled(&run);
        assert!(!loop_body(&run).iter().any(|op| op.starts_with("call")), "{}", run.dump);
    }
}

#[test]
fn compiled_code_counts_what_it_runs() {
    let code = "local n = 0 for i = 1, 10000 do local p = { x = i } n = n + p.x end";
    let [plain, optimized] = ["--opt=none", "--opt=all"]
        .map(|passes| Run::of(&["--jit=eager", "--count", passes, "-e", code]));
    assert!((9990..=10000).contains(&plain.count("allocations_run")));
    assert_eq!(optimized.count("allocations_run"), 0);
    // It ends the strip.
    assert_eq!((optimized.count("guards_run") + 5000) / 10000, 1);
    assert!(optimized.count("ops_run") * 4 < plain.count("ops_run"));
}

#[test]
fn a_loop_is_compiled_once_for_any_number_of_varargs() {
    let code = "local function sum(...)
          local values, total = { ... }, 0
          for i = 1, 20000 do total = total + #values end
          return total
        end
        print(sum(('x'):rep(1000):byte(1, -1)), sum(1, 2), sum(3))";
    let run = run(code, "20000000\t40000\t20000");
    assert_eq!(run.count("loops"), 1);
    assert_stays_compiled(&run);
}
