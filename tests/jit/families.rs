//! Green values in callees: walks that are inlined, loops that are unrolled, and call families.

use crate::hints::{HINTS, hinted};
use crate::observed::Run;

/// A tree-walking interpreter, and the makers of its frozen nodes.
const WALKER: &str = "local function node(op, t) t.op = op return hints.freeze(t) end
    local function num(v) return node('num', { value = v }) end
    local function var(s) return node('var', { slot = s }) end
    local function bin(op, l, r) return node(op, { l = l, r = r }) end
    local function set(s, e) return node('set', { slot = s, e = e }) end
    local functions = {}
    local function eval(n, env)
      local op = n.op
      if op == 'num' then return n.value
      elseif op == 'var' then return env[n.slot]
      elseif op == '+' then return eval(n.l, env) + eval(n.r, env)
      elseif op == '<' then return eval(n.l, env) < eval(n.r, env)
      elseif op == 'if' then return eval(eval(n.c, env) and n.t or n.e, env)
      elseif op == 'set' then env[n.slot] = eval(n.e, env)
      elseif op == 'do' then for i = 1, #n do eval(n[i], env) end
      elseif op == 'while' then while eval(n.c, env) do eval(n.body, env) end
      elseif op == 'call' then return eval(functions[n.name], { eval(n.a, env) })
      end
    end ";

/// How many times more operations a program runs when greens do not reach its callees.
#[track_caller]
fn gain(code: &str) -> u64 {
    let code = [HINTS, code].concat();
    let [without, with] = ["--opt=-binding", "--opt=all"]
        .map(|passes| Run::of(&["--jit=eager", "--count", passes, "-e", &code]));
    assert_eq!(without.output, with.output);
    without.count("ops_run") / with.count("ops_run")
}

fn families(run: &Run) -> usize {
    let titles = run.dump.lines().filter_map(|line| line.strip_prefix("# ==== family "));
    titles.filter(|title| title.contains(".1 at ") && title.contains("optimized, ")).count()
}

#[test]
fn a_walk_through_a_frozen_tree_is_inlined() {
    let program = "local body, env = { set(1, bin('+', var(1), num(1))) }, { 0, 0 }
        for k = 1, 9 do body[k + 1] = set(2, bin('+', var(2), bin('+', var(1), num(k)))) end
        eval(node('while', { c = bin('<', var(1), num(10000)), body = node('do', body) }), env)
        print(env[2])";
    let code = [WALKER, program].concat();
    hinted(&code, "450495000");
    assert!(gain(&code) >= 10);
}

#[test]
fn an_interpreted_function_that_recurses_is_a_family() {
    let program = "local function fib(less) return node('call', { name = 'fib', a = bin('+', var(1), num(-less)) }) end
        functions.fib = node('if', { c = bin('<', var(1), num(2)), t = var(1), e = bin('+', fib(1), fib(2)) })
        hints.freeze(functions)
        print(eval(fib(0), { #tostring(10000) * 4 }))";
    let code = [WALKER, program].concat();
    assert!((1..6).contains(&families(&hinted(&code, "6765"))));
    assert!(gain(&code) >= 4);
}

#[test]
fn a_large_function_has_a_unit_for_each_green_argument() {
    let cases: String =
        (1..=200).map(|n| format!("if mode == {n} then x = x + {n} end ")).collect();
    let code = format!(
        "local function large(mode, x) {cases} return x end
        local sum = 0
        for i = 1, 10000 do sum = large(hints.promote(i % 3 + 1), sum) end
        print(sum, large(120, 0))"
    );
    let run = hinted(&code, "20000\t120");
    assert_eq!(families(&run), 3);
    for unit in run.dump.split("# ==== ").filter(|unit| unit.starts_with("family")) {
        assert!(!unit.contains("guard_value") && !unit.contains("int_eq"), "{unit}");
    }
    assert!(gain(&code) >= 2);
}

#[test]
fn callers_promote_what_a_function_begins_by_promoting() {
    let code = "local function eval(n, x)
          n = hints.promote(n)
          if n[1] == 'x' then return x elseif n[1] == 'k' then return n[2] end
          return eval(n[2], x) + eval(n[3], x)
        end
        local function tree(depth, k)
          if depth == 0 then return hints.freeze(k % 2 == 0 and { 'x' } or { 'k', k }) end
          return hints.freeze { '+', tree(depth - 1, 2 * k), tree(depth - 1, 2 * k + 1) }
        end
        local root, sum = tree(4, 1), 0
        for i = 1, 10000 do sum = sum + eval(root, i) end
        print(sum)";
    hinted(code, "401960000");
    assert!(gain(code) >= 8);
    let explained = Run::of(&["--jit=eager", "--explain", "-e", &[HINTS, code].concat()]);
    assert!(!explained.dump.contains("is ignored"), "{}", explained.dump);

    // The nodes of a tree that is not frozen are guarded, and may change.
    let changing = code.replace("hints.freeze", "(function(t) return t end)").replace(
        "do sum = sum",
        "do if i == 10000 // 2 + 1 then root[2][3] = { 'k', 0 } end sum = sum",
    );
    hinted(&changing, "326735000");
}

#[test]
fn a_template_and_a_tree_of_closures_are_compiled_away() {
    let template = "local function text(s) return hints.freeze { text = s } end
        local page = hints.freeze { text 'a', hints.freeze { text 'bb', hints.freeze { name = 'x' } },
          text 'c', text 'd', text 'e', text 'f', text 'g', hints.freeze { name = 'y' } }
        local function size(n, data)
          if n.text then return #n.text elseif n.name then return #data[n.name] end
          local sum = 0
          for _, child in ipairs(n) do sum = sum + size(child, data) end
          return sum
        end
        local sum = 0
        for _ = 1, 10000 do sum = sum + size(hints.promote(page), { x = 'one', y = 'three' }) end
        print(sum)";
    hinted(template, "160000");
    assert!(gain(template) >= 10);
    let closures = "local function build(depth)
          if depth == 0 then return function(x) return x end end
          local left, right = build(depth - 1), build(depth - 1)
          return function(x) return left(x) + right(x) end
        end
        local f, sum = build(4), 0
        for i = 1, 10000 do sum = sum + hints.promote(f)(i) end
        print(sum)";
    hinted(closures, "800080000");
    assert!(gain(closures) >= 5);
}

#[test]
fn an_error_in_a_family_has_all_its_frames() {
    let program = "local function down(less) return node('call', { name = 'down', a = bin('+', var(1), num(-less)) }) end
        functions.down = node('if', { c = bin('<', var(1), num(1)), t = var(2), e = bin('+', down(1), num(1)) })
        hints.freeze(functions)
        local root, deepest = down(0), 0
        local function depth() local n = 1 while debug.getinfo(n + 1, 'l') do n = n + 1 end return n end
        for _ = 1, 60 do deepest = deepest + select(2, xpcall(eval, depth, root, { 30 })) - depth() end
        print(deepest)";
    let code = [WALKER, program].concat();
    let expected = Run::of(&["--jit=off", "-e", &[HINTS, &code].concat()]).output;
    assert!(families(&hinted(&code, expected.trim_end())) > 0);
}

#[test]
fn ever_new_trees_and_numbers_fall_back() {
    let code = "local function tree(depth, k)
          return hints.freeze(depth == 0 and { k = k } or { l = tree(depth - 1, k), r = tree(depth - 1, 1) })
        end
        local function sum(n)
          n = hints.promote(n)
          return n.k or sum(n.l) + sum(n.r)
        end
        local total = 0
        for i = 1, 20000 do total = total + sum(tree(2, i)) end
        collectgarbage() print(total, collectgarbage 'count' < 4096)";
    let run = Run::of(&["--jit=eager", "--explain", "-e", &[HINTS, code].concat()]);
    assert_eq!(run.output, "200070000\ttrue\n");
    assert!(run.dump.contains(":5: the hint `promote` is ignored"), "{}", run.dump);
}
