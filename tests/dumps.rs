//! `--dump=hot`, `--dump-at`, what `--dump=opt` says of the steady state, and `--bench`.

mod support;

use std::io::Write;
use std::process::Stdio;

use support::{moonwake, text};

const TWO_LOOPS: &str = "local sum = 0
local function add(step) sum = sum + step end
for i = 1, 5000 do add(i) end
for j = 1, 100 do sum = sum ~ j end";

/// The standard error of an eager run in the repository.
#[track_caller]
fn dump(arguments: &[&str]) -> String {
    let mut command = moonwake(&["--jit=eager"]);
    let output = command.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stderr)
}

fn headings(dump: &str) -> Vec<&str> {
    dump.lines().filter(|line| line.starts_with("# ==== ")).collect()
}

#[test]
fn the_hot_dump_is_short_narrow_and_in_the_programs_words() {
    let hot = dump(&["--dump=hot", "examples/nbody.lua", "2500"]);
    assert!(hot.lines().count() < 300, "{hot}");
    assert!(hot.lines().all(|line| line.chars().count() <= 120), "{hot}");
    for part in ["nbody.lua:35  local squared = ", "float_sqrt(f_squared)", "f_dx = float_sub("] {
        assert!(hot.contains(part), "no {part} in\n{hot}");
    }
    assert!(!hot.contains("[exit"), "{hot}");
}

#[test]
fn the_hot_dump_leaves_out_the_peeled_iteration_and_colder_loops() {
    let hot = dump(&["--dump=hot", "-e", TWO_LOOPS]);
    assert_eq!(headings(&hot), ["# ==== loop at (command line):3: hot"]);
    assert!(hot.contains("int_add(") && !hot.contains("closure_tag"), "{hot}");
    assert_eq!(dump(&["--dump=hot", "-e", "x = 1"]), "# No compiled code has run.\n");
}

#[test]
fn long_lines_are_broken() {
    let names: Vec<_> = (0..40).map(|n| format!("variable_{n}")).collect();
    let (list, rotated) = (names.join(", "), names[1..].join(", "));
    let zeros = ["0"; 40].join(", ");
    let code = format!(
        "local {list} = {zeros} for i = 1, 999 do {list} = {rotated}, i end x = {{{list}}}"
    );
    let hot = dump(&["--dump=hot", "-e", &code]);
    assert!(hot.contains("_variable_30") && hot.lines().all(|line| line.len() <= 120), "{hot}");
}

#[test]
fn a_place_chooses_the_units_that_include_it() {
    let at = |stage, place: &str| dump(&[stage, &format!("--dump-at={place}"), "-e", TWO_LOOPS]);
    let inlined = at("--dump=raw", "(command line):2");
    assert!(inlined.contains("for i = 1, 5000") && !inlined.contains("for j"), "{inlined}");
    let hot = at("--dump=hot", "(command line):4");
    assert_eq!(headings(&hot), ["# ==== loop at (command line):4: hot"]);
    assert_eq!(at("--dump=opt", "(command line)"), dump(&["--dump=opt", "-e", TWO_LOOPS]));
    assert_eq!(at("--dump=opt", "line):2"), "# No compiled code includes line):2.\n");
    let by_name = dump(&["--dump-at=nbody.lua:55", "examples/nbody.lua", "10"]);
    assert!(by_name.contains(": optimized") && !by_name.contains("nbody.lua:34"), "{by_name}");
    assert!(!moonwake(&["--dump-at=:3"]).output().unwrap().status.success());
}

#[test]
fn the_steady_state_is_marked_and_counted_by_itself() {
    let text = dump(&["--dump-at=(command line):4", "-e", TWO_LOOPS]);
    let is_operation = |line: &&str| line.contains('(') && !line.starts_with(['#', ' ']);
    let blocks = &text[text.find("L0: ").unwrap()..];
    let [outside, inside] = [false, true].map(|is_steady| {
        let chosen =
            blocks.split("\n\n").filter(|it| it.starts_with("# steady state") == is_steady);
        chosen.flat_map(str::lines).filter(is_operation).count()
    });
    let sizes = format!("-> {inside} in the steady state + {outside} outside");
    assert!(inside > 0 && text.contains(&sizes), "{text}");
}

#[test]
fn eager_dumps_are_the_same_in_every_run() {
    for name in ["fib", "generators", "binary_trees", "word_frequency", "json_parser"] {
        let path = format!("{}/examples/{name}.lua", env!("CARGO_MANIFEST_DIR"));
        let source = std::fs::read_to_string(&path).unwrap();
        let size = source.split_once("quick size: ").unwrap().1.lines().next().unwrap();
        let [first, second] = [(); 2].map(|()| dump(&["--dump=raw,opt,resume,hot", &path, size]));
        let difference = first.lines().zip(second.lines()).find(|(a, b)| a != b);
        assert!(first.contains("jump(") || first.contains("call_unit("), "{name}");
        assert_eq!((difference, first.len()), (None, second.len()), "{name}");
    }
}

#[test]
fn a_benchmark_shows_three_ways_and_what_each_pass_saves() {
    let script = "local n = 0 for i = 1, 1000 do n = n + ({x = i}).x end print(n, ...)";
    let mut child = moonwake(&["--bench", "-", "--bench"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let table = text(&output.stderr);
    assert!(output.status.success(), "{table}");
    assert_eq!(text(&output.stdout), "500500\t--bench\n");
    for part in
        ["spread", "warm-up", "\ninterpreted ", "\ncompiled without passes ", "\ncompiled  "]
    {
        assert!(table.contains(part), "no {part} in\n{table}");
    }
    let saved = |pass: &str| -> Vec<i64> {
        let row = table.lines().find_map(|line| line.strip_prefix(&format!("{pass}  "))).unwrap();
        row.split_whitespace().map(|figure| figure.replace(',', "").parse().unwrap()).collect()
    };
    assert!(moonwake::Pass::ALL.iter().all(|pass| saved(pass.name()).len() == 3), "{table}");
    assert!((900..=1000).contains(&saved("without passes")[2]), "{table}");
    assert_eq!(saved("with all passes")[2], 0);
    assert!(saved("virtuals")[0] > 900, "{table}");
    assert_eq!(saved("division"), [0; 3]);
}

#[test]
fn a_benchmark_stops_at_a_failure_and_refuses_what_it_cannot_mean() {
    let failed = moonwake(&["--bench", "-e", "io.stderr:write('oh') os.exit(3)"]).output().unwrap();
    assert_eq!(failed.status.code(), Some(3));
    assert_eq!(text(&failed.stderr).matches("oh").count(), 1);
    for (words, why) in [
        (&["--bench"][..], "'--bench' needs a script"),
        (&["--bench", "--explain", "-e", "x = 1"], "makes many runs"),
        (&["--bench", "--optimize", "-"], "need a program to run"),
    ] {
        let output = moonwake(words).output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains(why), "{words:?}");
    }
}
