//! The passes that work across blocks and calls, each on a program where it makes the difference.

use std::path::Path;

use crate::observed::Run;
use crate::{allocation, assert_stays_compiled, loop_body, run};

/// The last graph that was compiled for `code`, with all passes and without `pass`.
fn with_and_without(pass: &str, code: &str, expected: &str) -> [String; 2] {
    let without = Run::of(&["--jit=eager", &format!("--opt=-{pass}"), "--dump=opt", "-e", code]);
    assert_eq!(without.output.trim_end(), expected);
    [run(code, expected), without].map(|run| run.dump.rsplit("# ==== ").next().unwrap().to_owned())
}

/// The same for a pass whose work `hoist` and `strips` would otherwise do, or hide.
fn alone_and_without(pass: &str, code: &str, expected: &str) -> [String; 2] {
    [String::new(), format!(",-{pass}")].map(|off| {
        let passes = format!("--opt=-hoist,-strips,-vectorize{off}");
        let run = Run::of(&["--jit=eager", &passes, "--dump=opt", "-e", code]);
        assert_eq!(run.output.trim_end(), expected);
        run.dump.rsplit("# ==== ").next().unwrap().to_owned()
    })
}

fn allocates_only_without(pass: &str, program: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/jit/allocations");
    let program = folder.join(program).with_extension("lua");
    let (_, with) = allocation(&program, &["--jit=eager"]);
    let (_, without) = allocation(&program, &["--jit=eager", &format!("--opt=-{pass}")]);
    assert!(with < 1.0 && without > 8.0, "{without} bytes became {with}");
}

#[test]
fn joins_keep_a_record_virtual_across_branches() {
    allocates_only_without("joins", "across_branches");
}

#[test]
fn joins_keep_a_load_across_branches() {
    let code = "local function weigh(t, n)
          local sum = 0
          for i = 1, n do
            local p = t[i % 2 + 1]
            if p.x > 1 then sum = sum + 1 else sum = sum + 2 end
            sum = sum + p.x
          end
          return sum
        end
        print(weigh({ { x = 1 }, { x = 2 } }, 20000))";
    let graphs = with_and_without("joins", code, "60000");
    let [with, without] = graphs.map(|graph| {
        let body = graph.rsplit("guard_no_interrupt").next().unwrap();
        body.matches("descr=Table.x").count()
    });
    assert_eq!((with, without), (1, 2));
}

#[test]
fn versions_keep_a_rare_escape_off_the_hot_path() {
    allocates_only_without("versions", "rare_escape");
}

#[test]
fn versions_follow_classes_that_alternate() {
    allocates_only_without("versions", "alternating_classes");
}

#[test]
fn signatures_pass_and_return_fields() {
    allocates_only_without("signatures", "recursive_argument");
    allocates_only_without("signatures", "recursive_result");
}

#[test]
fn signatures_keep_identity_and_survive_deep_unwinding() {
    let code = "local function down(n, box)
          if n == 0 then return { low = box.low, high = 1 } end
          local mine = { low = n }
          local inner = down(n - 1, n % 64 == 0 and mine or { low = box.low + 1 })
          box.low = n == 70000 and 0.5 or 0
          return { low = inner.high + mine.low, high = inner.low % 101 }
        end
        local sum = 0
        for i = 1, 300 do sum = sum + down(100 + i % 7, { low = i }).low end
        print(sum, down(100000, { low = 0 }).low)";
    let expected = Run::of(&["--jit=off", "-e", code]).output;
    assert!(run(code, expected.trim_end()).dump.contains("its calls of itself"));
    assert_eq!(Run::of(&["--jit=eager", "--stress=guards", "-e", code]).output, expected);
}

#[test]
fn threading_removes_an_inlined_predicates_boolean() {
    let code = "local function is_small(n) if n % 8 < 3 then return true end return false end
        local count = 0
        for i = 1, 20000 do
          local small = is_small(i)
          if small then count = count + 1 end
        end
        print(count)";
    let [with, without] = with_and_without("thread", code, "7500");
    assert!(!with.contains("tag_of") && without.contains("tag_of"), "{with}{without}");
}

#[test]
fn peeling_takes_checks_out_of_a_loop() {
    let code = "local function total(t)
          local sum = 0
          for i = 1, #t do sum = sum + t[i] end
          return sum
        end
        print(total({ string.byte(('a'):rep(200), 1, -1) }))";
    let [with, without] = alone_and_without("peel", code, "19400")
        .map(|graph| graph.rsplit("guard_no_interrupt").next().unwrap().matches("guard_").count());
    assert!(with + 3 <= without, "{without} guards became {with}");
}

#[test]
fn peeling_unboxes_a_loop_of_float_arithmetic() {
    let code = "local function escape(cr, ci, limit)
          local zr, zi = 0.0, 0.0
          for count = 1, limit do
            local rr, ii = zr * zr, zi * zi
            if rr + ii > 4.0 then return count end
            zr, zi = rr - ii + cr, 2.0 * zr * zi + ci
          end
          return limit
        end
        print(escape(-0.5, 0.25, 1000))";
    let [with, without] = alone_and_without("peel", code, "1000")
        .map(|graph| graph.rsplit("guard_no_interrupt").next().unwrap().contains("box"));
    assert!(!with && without);
}

#[test]
fn families_remove_a_parameter_that_never_changes() {
    let code = "local function last(k, n)
          local square
          for _ = 1, n do square = k * k end
          return square
        end
        print(last(12, 1000))";
    let [with, without] = alone_and_without("families", code, "144").map(|graph| {
        let (_, header) = graph.rsplit_once("\nL").unwrap();
        header.lines().next().unwrap().split(',').count()
    });
    assert_eq!(with + 1, without);
}

/// What the interpreter prints for `code`.
fn interpreted(code: &str) -> String {
    Run::of(&["--jit=off", "-e", code]).output.trim_end().to_owned()
}

/// The part of a graph from the head of its last loop on.
fn last_loop(graph: &str) -> &str {
    graph.rsplit("guard_no_interrupt").next().unwrap()
}

#[test]
fn memo_tables_replace_the_sines_of_whole_degrees() {
    let code = "local sum = 0
        for i = 1, 20000 do sum = sum + math.sin(i % 360 * math.pi / 180) * 2 ^ (i & 7) end
        print(('%a'):format(sum))";
    let [with, without] = with_and_without("memo", code, &interpreted(code));
    let count = |graph: &str, text: &str| last_loop(graph).matches(text).count();
    assert_eq!([count(&with, "lookup_f"), count(&with, "call_f")], [2, 0], "{with}");
    assert_eq!([count(&without, "lookup_f"), count(&without, "call_f")], [0, 2]);
}

#[test]
fn binding_times_take_a_green_call_out_of_a_branch() {
    let code = "local function turn(angle, n)
          local sum = 0.0
          for i = 1, n do
            if i % 3 == 0 then sum = sum + math.cos(angle / 2) else sum = sum - 1 end
          end
          return sum
        end
        print(('%a'):format(turn(0.7, 20000)))";
    let graphs = with_and_without("binding", code, &interpreted(code));
    assert_eq!(graphs.map(|graph| last_loop(&graph).contains("descr=cos")), [false, true]);
}

#[test]
fn binding_times_specialize_a_recursion_on_a_green_argument() {
    let code = "local function branch(depth, angle)
          if depth == 0 then return 1.0 end
          return math.cos(angle) * branch(depth - 1, angle) + branch(depth - 1, angle)
        end
        print(('%a'):format(branch(14, 0.4)))";
    let without = Run::of(&["--jit=eager", "--opt=-binding", "--dump=opt", "-e", code]);
    let calls = [run(code, &interpreted(code)), without].map(|run| {
        let (_, worker) = run.dump.rsplit_once("its calls of itself").unwrap();
        worker.split("# ==== ").next().unwrap().contains("descr=cos")
    });
    assert_eq!(calls, [false, true]);
}

#[test]
fn lifetimes_let_a_loop_reuse_a_table_that_is_indexed_by_a_variable() {
    let code = "local function step(direction, speed)
          local dx = { speed, 0, -speed, 0 }
          return dx[direction]
        end
        local x = 0
        for i = 1, 20000 do x = x + step(i % 4 + 1, i) end
        print(x)";
    let graphs = with_and_without("lifetimes", code, &interpreted(code));
    assert_eq!(graphs.map(|graph| last_loop(&graph).contains("= new_")), [false, true]);
}

#[test]
fn a_reused_table_keeps_its_contents_and_identity_when_it_escapes_at_an_exit() {
    let code = "local kept = {}
        for i = 1, 3000 do
          local counts = { 0, 0, 0 }
          counts[i % 3 + 1] = i
          counts[1] = counts[1] + counts[i // 7 % 3 + 1]
          if i % 701 == 0 then kept[#kept + 1] = counts end
        end
        for _, counts in ipairs(kept) do print(table.unpack(counts)) end";
    let expected = interpreted(code);
    run(code, &expected);
    assert_eq!(
        Run::of(&["--jit=eager", "--stress=guards", "-e", code]).output.trim_end(),
        expected
    );
}

#[test]
fn slots_are_shared_and_handed_over_on_edges() {
    let code = "local best, sum = 0, 0
        for i = 1, 3000 do
          for j = 1, 9 do sum = sum + j end
          if sum % 7 == 0 then best = i * 2 end
          for j = 1, 10 do sum = sum ~ j end
        end
        print(best, sum)";
    let [with, without] = ["--opt=all", "--opt=-slots"].map(|passes| {
        let run = Run::of(&["--jit=eager", passes, "--dump=resume", "-e", code]);
        assert_eq!(run.output.trim_end(), interpreted(code));
        let listing = run.dump.rsplit("# ==== ").next().unwrap();
        let (_, slots) = listing.split_once("slots: ").unwrap();
        let slots: usize = slots.split(',').next().unwrap().parse().unwrap();
        (slots, listing.contains("# stored on edges"))
    });
    assert!(2 * with.0 <= without.0, "{} slots became {}", without.0, with.0);
    assert_eq!((with.1, without.1), (true, false));
}

#[test]
fn a_region_past_its_size_stops_growing_and_stays_right() {
    // Each arm is hot in turn, and all of them would be far more than a region may hold.
    let statements: String =
        (1..=150).map(|n| format!("t[{}] = t[{}] ~ i ", n % 7 + 1, n % 5 + 1)).collect();
    let arm = |n| format!("if i // 12 % 40 == {n} then {statements} t[1] = t[1] + {n} end\n");
    let code = format!(
        "local t = {{ 1, 2, 3, 4, 5, 6, 7 }}
        for i = 1, 1000 do {} end
        print(table.unpack(t))",
        (0..40).map(arm).collect::<String>()
    );
    let run = Run::of(&["--jit=eager", "--dump=opt", "-e", &code]);
    assert_eq!(run.output.trim_end(), interpreted(&code));
    let sizes = run.dump.split("optimized, operations ").skip(1);
    let largest = sizes.map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap()).max();
    assert!((12_000..17_000).contains(&largest.unwrap()), "{largest:?}");
}

#[test]
fn a_loop_with_more_classes_than_versions_stays_right() {
    let code = "local state, sum = { value = 0 }, 0
        for i = 1, 20000 do
          sum = sum + state.value
          local n = i * i % 7 + i % 2 * 3
          if n == 0 then state = { a = 1, value = i }
          elseif n == 1 then state = { b = 1, value = 1 }
          elseif n == 2 then state = { value = 2 } elseif n == 3 then state = { 1, value = 3 }
          elseif n == 4 then state = { 1, 2, value = 4 } else state = { c = {}, value = n } end
        end
        print(sum)";
    let run = run(code, &interpreted(code));
    assert_stays_compiled(&run);
    let graph = run.dump.rsplit("# ==== ").next().unwrap();
    assert!(graph.contains("= new_"), "{graph}");
}

#[test]
fn a_row_of_unpredictable_ifs_compiles_to_linear_code() {
    let [six, twelve, twenty_four] = [6, 12, 24].map(|count| {
        let test = |bit| format!("if seed >> {} & 1 == 1 then sum = sum + {bit} end ", bit + 30);
        let code = format!(
            "local seed, sum = 1, 0
            for _ = 1, 20000 do
              seed = seed * 6364136223846793005 + 1442695040888963407
              {}
            end
            print(sum)",
            (1..=count).map(test).collect::<String>()
        );
        let run = run(&code, Run::of(&["--jit=off", "-e", &code]).output.trim_end());
        assert_stays_compiled(&run);
        let graph = run.dump.rsplit("# ==== ").next().unwrap();
        graph.lines().filter(|line| !line.starts_with(['#', ' '])).count()
    });
    assert!(
        twelve <= 2 * six + 10 && twenty_four <= 2 * twelve + 10,
        "{six} {twelve} {twenty_four}"
    );
}

#[test]
fn a_long_function_that_mostly_runs_little_of_itself_takes_and_gives_virtual_objects() {
    let rare = "if p.x < 0 then p = { x = p.x * 2 + p.y, y = p.y - p.x } end ".repeat(60);
    let code = format!(
        "local function moved(p) {rare} return {{ x = p.x + 1, y = p.y }} end
         local function warm() moved({{ x = 1, y = 2 }}) end
         warm() warm() warm() warm() warm() warm() warm() warm()
         local sum = 0
         for i = 1, 30000 do sum = sum + moved({{ x = i, y = 2 }}).x end
         print(sum)"
    );
    let run = run(&code, "450045000");
    assert_stays_compiled(&run);
    let body = loop_body(&run);
    assert!(!body.iter().any(|op| op.starts_with("new") || op.starts_with("call")), "{body:?}");
}
