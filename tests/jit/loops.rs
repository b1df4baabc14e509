//! Hoisted guards, strips and vectors, on Lua loops: what they remove, and that nothing can tell.

use crate::observed::Run;
use crate::{assert_stays_compiled, last_unit, loop_body, run};

/// Runs `code` interpreted and compiled, and gives the second run if both print the same.
#[track_caller]
fn compare(flags: &[&str], code: &str) -> Run {
    let [interpreted, compiled] = ["--jit=off", "--jit=eager"]
        .map(|mode| Run::of(&[flags, &[mode, "--dump=opt", "-e", code]].concat()));
    assert!(!interpreted.output.is_empty());
    assert_eq!(compiled.output, interpreted.output);
    compiled
}

/// The operations from the first label on, in the last graph of a run.
fn after_entry(run: &Run) -> &str {
    run.dump.rsplit("# ==== ").next().unwrap().split_once("\nL1:").unwrap().1
}

#[test]
fn an_outer_loop_checks_its_invariants_once() {
    let code = "local function total(grid)
          local sum = 0
          for i = 1, 3000 do
            sum = sum + grid.bias
            for j = 1, i % 3 + 1 do sum = sum + j end
          end
          return sum
        end
        print(total({ bias = 2 }))";
    let run = run(code, "16000");
    assert!(run.dump.contains("descr=Table.bias"));
    assert!(!after_entry(&run).contains("descr=Table.bias"), "{}", run.dump);
}

#[test]
fn a_type_that_changes_between_entries_gets_its_bridge() {
    let code =
        "local function scaled(n, k) local s = 0 for i = 1, n do s = s + i * k end return s end
        local a, b = 0, 0
        for _ = 1, 300 do a = a + scaled(100, 2) end
        for _ = 1, 300 do b = b + scaled(100, 0.5) + scaled(100, 2) end
        print(a, b)";
    assert_stays_compiled(&run(code, "3030000\t3787500.0"));
}

#[test]
fn a_guard_that_fails_only_ahead_of_its_loop_is_soon_left_in_it() {
    let code = "local function count(marks, extra)
          local s = 0
          for i = 1, #marks do if marks[i] > 0 then s = s + extra.weight end end
          return s
        end
        local some, none, sum = {}, {}, 0
        for i = 1, 50 do some[i], none[i] = i % 2, 0 end
        for _ = 1, 20 do sum = sum + count(some, { weight = 2 }) end
        for _ = 1, 3000 do sum = sum + count(none, nil) end
        print(sum)";
    let run = run(code, "1000");
    assert_stays_compiled(&run);
    assert!(run.count("recompilations") < 20);
}

#[test]
fn a_rare_call_may_change_what_was_checked_ahead() {
    let code = "local state, sum = { step = 1, items = { 1, 2, 3 } }, 0
        local changes = { 2, 0.5, 3, '4' }
        for i = 1, 20000 do
          sum = sum + state.step + state.items[2]
          if i % 97 == 0 then
            rawset(state, 'step', changes[i % 4 + 1])
            table.move({ i, i + 0.25 }, 1 + i % 2, 1 + i % 2, 2, state.items)
          end
        end
        print(sum)";
    compare(&[], code);
}

/// Calls `kernel(out, a, b, n, d)` for many lengths, offsets and ways to overlap, and prints a
/// checksum of every bit. Some calls read past the end, and so fail in mid-loop.
const DRIVER: &str = "
    local function fill(n, seed)
      local t = {}
      for i = 1, n do t[i] = item(i * 7 + seed) end
      return t
    end
    local hash, errors = 0, 0
    total, last = 0, 0
    for n = 0, 45 do
      for variant = 0, 19 do
        local x, y, z = fill(40, n), fill(43, 1), fill(44, 2)
        local arrays = ({ { x, y, z }, { x, x, z }, { y, z, y }, { z, z, z } })[variant % 4 + 1]
        local ok, result = pcall(kernel, arrays[1], arrays[2], arrays[3], n, variant // 4 - 2)
        if not ok then errors = errors + 1 end
        x[#x + 1] = ok and result or nil
        for _, t in ipairs({ x, y, z }) do
          for _, v in ipairs(t) do
            hash = hash * 31 + (math.tointeger(v) or string.unpack('i8', string.pack('d', v)))
          end
        end
      end
    end
    print(hash, errors, total, last)";

const INTEGERS: &str = "local function item(k) return k * 0x1234567890ABCDEF >> k % 50 end";
const FLOATS: &str = "local odd = { 1 / 0, -0.0, 0 / 0, -(0 / 0), 1e308 }
    local function item(k) return odd[k % 23] or k / 7 end";

#[test]
fn vectors_give_the_bits_of_the_interpreter() {
    for (items, body, resop) in [
        (FLOATS, "out[i] = out[i] + 0.1 * a[i]", "vec_float_mul"),
        (FLOATS, "out[i] = a[i + d] / b[i] - a[i]", "vec_float_truediv"),
        (FLOATS, "out[i] = (a[i - 1] + a[i + 1]) * b[5]", "vec_float_add"),
        (FLOATS, "out[i] = math.sqrt(a[i]) out[i - 1] = -b[i]", "vec_float_sqrt"),
        (FLOATS, "out[i] = 0.5", "vec_store"),
        (INTEGERS, "out[i] = i + d", "vec_store"),
        (INTEGERS, "out[i + d] = a[i] ~ b[i] << 3", "vec_int_xor"),
        (INTEGERS, "sum = sum + (a[i] & b[i + d])", "vec_int_add"),
        (INTEGERS, "sum = math.max(sum, a[i]) out[i] = ~b[i]", "vec_int_max"),
        (INTEGERS, "total = total - a[i] last = i", "vec_int_sub"),
    ] {
        let kernel = format!(
            "local function kernel(out, a, b, n, d)
               local sum = 0
               for i = 3, n do {body} end
               return sum
             end"
        );
        let run = compare(&[], &format!("{items}\n{kernel}\n{DRIVER}"));
        assert!(run.dump.contains(resop), "{body} has no {resop}");
    }
}

#[test]
fn floats_are_summed_in_order() {
    let code = "local t, sum = {}, 0.0
        for i = 1, 9000 do t[i] = 1 / i end
        for i = 1, #t do sum = sum + t[i] end
        print(('%a'):format(sum))";
    assert!(!compare(&[], code).dump.contains("vec_float_add"));
}

const LONG_LOOP: &str = "local t = {}
    for i = 1, 20000 do t[i] = i end
    local function bump() for i = 1, #t do t[i] = t[i] + 1 end end";

#[test]
fn a_loop_of_several_strips_does_each_iteration_once() {
    let code = format!(
        "{LONG_LOOP}
         for _ = 1, 5 do bump() end
         for i = #t - 1, 1, -1 do t[i] = t[i] + t[i + 1] end
         print(t[1], t[8192], t[20000])"
    );
    let run = compare(&[], &code);
    assert!(run.dump.contains("vec_store") && run.dump.contains("8192"));
}

#[test]
fn rare_paths_may_change_what_the_usual_one_relies_on() {
    let code = "local function fill(n, odd)
          local t, step = {}, 1
          for i = 1, n do
            t[i] = i * step
            if i % 97 == 0 then step = step + odd end
            if i == 700 then t = table.move(t, 1, i, 1, {}) end
          end
          return t
        end
        local function append(n, k) local t = {} for i = 1, n do t[i] = i * k end return t end
        for round = 1, 60 do
          local a, b = fill(900 + round, round % 20 == 0 and 0.5 or 1), append(round * 37, round > 50 and 1.5 or 3)
          local sum = 0
          for i = 1, #a do sum = sum + a[i] end
          for i = 1, #b do sum = sum + b[i] end
          print(#a, #b, sum)
        end";
    for stress in [&[][..], &["--stress=tiers"], &["--stress=guards"]] {
        assert!(compare(stress, code).count("bridges") > 0);
    }
}

#[test]
fn a_remainder_goes_by_the_dividends_that_it_has_seen() {
    let multiplies = |term: &str, expected: &str| {
        let code = format!(
            "local t, sum = {{ 5, {term} }}, 0
             for i = 1, 50000 do sum = (sum + t[i // 40000 + 1]) % 1000003 end
             print(sum)"
        );
        let run = run(&code, expected);
        assert_stays_compiled(&run);
        let body = loop_body(&run);
        ["int_mul", "int_xor"].map(|wanted| body.iter().filter(|op| **op == wanted).count())
    };
    let [small, large, negative] = [("7", "270002"), ("1 << 40", "39368"), ("-1 << 40", "360622")]
        .map(|(term, expected)| multiplies(term, expected));
    assert!(small[0] < large[0], "{small:?} {large:?}");
    assert_eq!([small[1], large[1], negative[1]], [0, 0, 2]);
}

#[test]
fn a_loop_that_tests_for_nil_may_start_with_nil() {
    let code = "local list, sum = { next = { next = {} } }, 0
        local starts = { list, false, list.next }
        for i = 1, 30000 do
          local node = starts[i % 3 + 1]
          while node do sum, node = sum + 1, node.next end
        end
        print(sum)";
    let run = run(code, "50000");
    assert_stays_compiled(&run);
    assert!(run.count("recompilations") <= 2, "{}", run.count("recompilations"));
}

#[test]
fn guards_that_fail_ahead_of_a_loop_cost_it_no_hunch() {
    let code = "local lists, sum = { { 1, 2 }, { 3 }, { 4, 5 }, {} }, 0
        for i = 1, 30000 do
          for _, item in ipairs(lists[i % 4 + 1]) do sum = (sum + item) % 1009 end
        end
        print(sum)";
    let run = run(code, "501");
    assert_stays_compiled(&run);
    assert!(!last_unit(&run).contains("int_xor"));
}

#[test]
fn a_wrong_hunch_costs_a_loop_no_other_guard_ahead_of_it() {
    let code = "local function add(t, bias)
          local sum = 0
          for i = 1, 9000 do sum = sum + t.step + bias % 7 + (i % 3 == 0 and 1 or 2) end
          return sum
        end
        print(add({ step = 2 }, 5), add({ step = 3 }, -5))";
    let run = run(code, "78000\t60000");
    assert_stays_compiled(&run);
    assert!(last_unit(&run).contains("int_xor") && last_unit(&run).contains("again]"));
}

#[test]
fn hunches_that_fail_one_after_another_cost_few_compilations() {
    let code = "local step = load('local x, n = ... ' .. ('x = (x + n) % 1009 n = n - 40 '):rep(100) .. 'return x')
        local x = 0
        for i = 1, 20000 do x = step(x, 5000 - i // 2) end
        print(x)";
    let run = run(code, "102");
    assert!(run.count("recompilations") <= 4, "{}", run.count("recompilations"));
    assert_stays_compiled(&run);
}

#[test]
fn loops_with_a_variable_step_run_in_strips() {
    let code = "local function column(a, first, step, last)
          local sum = 0
          for i = first, last, step do sum = sum + (a[i] or 1000) end
          for k = 0, 29 do sum = sum * 3 + (a[k * step + first] or 7) end
          return sum
        end
        local a = {}
        for i = 1, 900 do a[i] = i % 13 end
        for step = 1, 40 do print(column(a, step % 5, step, 890 + step)) end
        print(column(a, 900, -3, 1), column(a, 1, 1 << 21, 1 << 26), column(a, 1, math.maxinteger, 2))";
    let run = compare(&[], code);
    assert!(run.dump.contains("int_floor_div"), "{}", run.dump);
}

#[test]
fn loops_that_gotos_tangle_are_one_unit() {
    let code = "local i, sum = 0, 0
        ::even:: sum = sum + 1
        ::odd:: i = i + 1
        if i % 2 == 0 and i < 3000 then goto even end
        sum = sum + 2
        if i < 3000 then goto odd end
        print(sum)";
    assert_stays_compiled(&run(code, "4502"));
}

#[test]
fn booleans_are_filled_by_copying() {
    let run = compare(
        &[],
        "local function fill(t, first, last, value) for i = first, last do t[i] = value end end
         local t, sum = {}, 0
         fill(t, 1, 20000, false)
         for round = 1, 300 do
           local first = round * 7 % 50 + 1
           for i = first, first + (round % 3 == 0 and round * 60 or round % 70) do t[i] = true end
           for i = 1, #t do if t[i] then sum = sum + i t[i] = false end end
         end
         print(sum, #t)",
    );
    assert!(run.dump.contains("copyarray_gc"));
}
