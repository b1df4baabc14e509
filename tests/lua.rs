//! Runs each program in a folder of `tests/lua`, and compares its output with the `.expected` file
//! beside it. Except in `robustness`, those files are what Lua 5.4.8 prints.

mod support;

use std::path::Path;

use support::{moonwake, text};

fn fault(program: &Path, options: &[&str]) -> Option<String> {
    let mut command = moonwake(options);
    command.arg(program.file_name()?).current_dir(program.parent()?).env("TZ", "UTC");
    let output = command.output().expect("the command starts");
    let expected = std::fs::read(program.with_extension("expected")).expect("it has its output");
    if output.status.success() && output.stdout == expected {
        return None;
    }
    let (actual, expected) = (text(&output.stdout), text(&expected));
    let same = actual.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
    let [actual, expected] = [&actual, &expected].map(|all| all.lines().nth(same).unwrap_or(""));
    let (name, status, errors) = (program.display(), output.status, text(&output.stderr));
    Some(format!("{name} ({status})\n printed: {actual}\nexpected: {expected}\n{errors}"))
}

fn check(folder: &str, options: &[&str]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lua").join(folder);
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let programs: Vec<_> = files.filter(|path| path.extension().unwrap() == "lua").collect();
    assert!(!programs.is_empty());
    let faults: Vec<_> = programs.iter().filter_map(|program| fault(program, options)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

macro_rules! folders {
    ($($folder:ident)*) => {$(
        mod $folder {
            #[test]
            fn interpreted() {
                super::check(stringify!($folder), &["--jit=off"]);
            }

            #[test]
            fn compiled() {
                super::check(stringify!($folder), &["--jit=on"]);
            }

            #[test]
            fn compiled_eagerly() {
                super::check(stringify!($folder), &["--jit=eager"]);
            }
        }
    )*};
}

folders!(library limits robustness semantics);

#[test]
fn leaving_compiled_code_changes_nothing() {
    check("semantics", &["--jit=eager", "--stress=guards"]);
    check("semantics", &["--jit=eager", "--stress=unwinding"]);
}

#[test]
fn any_mix_of_compiled_and_interpreted_frames_changes_nothing() {
    for folder in ["semantics", "library"] {
        check(folder, &["--jit=eager", "--stress=tiers"]);
    }
    check("semantics", &["--jit=eager", "--stress=tiers,guards"]);
}

#[test]
fn no_builtin_aborts_a_trace() {
    let stats = Path::new(env!("CARGO_TARGET_TMPDIR")).join("builtins.json");
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lua/library/hot.lua");
    assert_eq!(fault(&program, &["--jit=eager", &format!("--stats={}", stats.display())]), None);
    let stats: serde_json::Value = serde_json::from_slice(&std::fs::read(stats).unwrap()).unwrap();
    assert_eq!(stats["aborts"], 0);
    assert!(stats["loops"].as_u64().unwrap() > 130, "{stats}");
}
