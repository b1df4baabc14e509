//! The passes that work across blocks and calls, each on a program where it makes the difference.

use std::path::Path;

use crate::observed::Run;
use crate::{allocation, assert_stays_compiled, run};

/// The last graph that was compiled for `code`, with all passes and without `pass`.
fn with_and_without(pass: &str, code: &str, expected: &str) -> [String; 2] {
    let without = Run::of(&["--jit=eager", &format!("--opt=-{pass}"), "--dump=opt", "-e", code]);
    assert_eq!(without.output.trim_end(), expected);
    [run(code, expected), without].map(|run| run.dump.rsplit("# ==== ").next().unwrap().to_owned())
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
    let [with, without] = with_and_without("peel", code, "19400")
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
    let [with, without] = with_and_without("peel", code, "1000")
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
    let [with, without] = with_and_without("families", code, "144").map(|graph| {
        let (_, header) = graph.rsplit_once("\nL").unwrap();
        header.lines().next().unwrap().split(',').count()
    });
    assert_eq!(with + 1, without);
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
