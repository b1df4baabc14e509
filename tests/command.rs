//! The command as its users meet it: options, input, messages, exit codes and signals.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use support::{moonwake, text};

/// The exit code, the output, and the errors without the program's path.
type Outcome = (i32, String, String);

fn feed(command: &mut Command, input: &[u8]) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let errors = text(&output.stderr).replace(env!("CARGO_BIN_EXE_moonwake"), "moonwake");
    (output.status.code().expect("no signal ends it"), text(&output.stdout), errors)
}

#[track_caller]
fn output_of(command: &mut Command, input: &[u8]) -> String {
    let (code, output, errors) = feed(command, input);
    assert_eq!((code, &*errors), (0, ""));
    output
}

#[track_caller]
fn prints(arguments: &[&str], expected: &str) {
    assert_eq!(output_of(&mut moonwake(arguments), b""), expected);
}

#[track_caller]
fn fails(arguments: &[&str], start: &str) {
    let (code, output, errors) = feed(&mut moonwake(arguments), b"");
    assert_eq!((code, &*output), (1, ""));
    assert!(errors.starts_with(&format!("moonwake: {start}")), "{errors}");
}

/// Writes a file that no other test uses, and gives its path.
fn file(name: &str, content: &[u8]) -> String {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, content).unwrap();
    path.to_str().unwrap().into()
}

#[test]
fn a_script_gets_its_arguments() {
    let script = file("arguments.lua", b"print(#arg, arg[-1], arg[-2], arg[1], ...)");
    prints(&["-e", "x=1", &script, "-v", "b c"], "2\tx=1\t-e\t-v\t-v\tb c\n");
    prints(&["-W", "--", &script], "0\t--\t-W\tnil\n");
    prints(&["-e", "arg[1] = 'new'", &script], "1\targ[1] = 'new'\t-e\tnew\tnew\n");
}

#[test]
fn options_act_in_order() {
    let arguments = ["-ex=1", "-l", "m=math", "-lstring", "-e", "print(x, m.pi > 3)"];
    prints(&arguments, "1\ttrue\n");
    let preload = "package.preload['mod-v2'] = function() return 'two' end";
    prints(&["-e", preload, "-l", "mod-v2", "-e", "print(mod)"], "two\n");
    let warnings = ["-e", "warn('unseen')", "-W", "-e", "warn('a', 'b') warn('@off') warn('c')"];
    assert_eq!(feed(&mut moonwake(&warnings), b""), (0, "".into(), "Lua warning: ab\n".into()));
    prints(&["-v"], concat!("Lua 5.4 (Moonwake ", env!("CARGO_PKG_VERSION"), ")\n"));
}

#[test]
fn the_standard_input_can_be_the_script() {
    assert_eq!(output_of(&mut moonwake(&[]), b"print(1 + 1)"), "2\n");
    assert_eq!(output_of(&mut moonwake(&["-", "a"]), b"print(arg[0], ...)"), "-\ta\n");
}

#[test]
fn sources_may_be_untidy() {
    let lines = [
        "#!/usr/bin/env lua",
        "print(#'\u{e9}', [[a",
        "b]])",
        "print(debug.getinfo(1).currentline)",
    ];
    for (mark, newline) in [("", "\n"), ("\u{feff}", "\n"), ("", "\r\n"), ("\u{feff}", "\r\n")] {
        let source = format!("{mark}{}", lines.join(newline));
        assert_eq!(output_of(&mut moonwake(&["-"]), source.as_bytes()), "2\ta\nb\n4\n");
    }
    prints(&[&file("latin1.lua", b"print(('\xe9'):byte()) -- \xff")], "233\n");
    prints(&[&file("empty.lua", b"")], "");
    prints(&[&file("only_comment.lua", b"# nothing")], "");
}

#[test]
fn a_dumped_function_is_a_script() {
    let dump = "io.write('#!/bin/lua\\n', string.dump(function(a) print(a) end))";
    let chunk = moonwake(&["-e", dump]).output().unwrap().stdout;
    // Its first upvalue is `_ENV`.
    prints(&[&file("dumped.luac", &chunk), "given"], "given\n");
}

/// Users have stored chunks like these, so the files must never be made again.
#[test]
fn chunks_of_every_format_still_run() {
    [1, 2].into_iter().for_each(run_stored_chunks);
}

fn run_stored_chunks(number: u8) {
    let folder = env!("CARGO_MANIFEST_DIR");
    let path = |name| format!("{folder}/tests/chunks/format{number}_{name}.luac");
    let printed = "moon -166666 166669 42 2\ttrue\t";
    for mode in ["--jit=off", "--jit=eager"] {
        prints(&[mode, &path("main"), "a", "b"], &format!("{printed}sample.lua:28: here\n"));
        prints(&[mode, &path("stripped"), "a", "b"], &format!("{printed}here\n"));
    }
    let by_position = format!(
        "local inner = assert(loadfile [[{}]])
         for n, value in pairs {{ [2] = 20, [3] = 10, [6] = _G }} do debug.setupvalue(inner, n, value) end
         print(inner(1))",
        path("inner")
    );
    prints(&["-e", &by_position], "moon 9 21 42 0\n");
}

#[test]
fn the_environment_sets_things_up_unless_it_is_ignored() {
    let show = "print(x, package.path:match('^[^;]*'), package.path:match('[^;]*$'))";
    let run = |options: &[&str], variables: &[(&str, &str)]| {
        output_of(moonwake(options).args(["-e", show]).envs(variables.iter().copied()), b"")
    };
    let first = "/usr/local/share/lua/5.4/?.lua";
    let both = [("LUA_INIT", "x = 1"), ("LUA_PATH", "a;;b")];
    assert_eq!(run(&[], &both), "1\ta\tb\n");
    assert_eq!(run(&["-E"], &both), format!("nil\t{first}\t./?/init.lua\n"));
    let init = format!("@{}", file("init.lua", b"x = #arg"));
    let versioned = [both[0], both[1], ("LUA_INIT_5_4", &init), ("LUA_PATH_5_4", ";;z")];
    assert_eq!(run(&[], &versioned), format!("2\t{first}\tz\n"));
}

#[test]
fn errors_are_reported_with_a_traceback() {
    let expected = "moonwake: (command line):1: boom\nstack traceback:\n\
        \t[C]: in function 'error'\n\t(command line):1: in local 'f'\n\
        \t(command line):1: in main chunk\n\t[C]: in ?\n";
    let outcome = feed(&mut moonwake(&["-e", "local function f() error('boom') end f()"]), b"");
    assert_eq!(outcome, (1, "".into(), expected.into()));
    fails(&["-e", "error({})"], "(error object is a table value)\nstack traceback:");
    fails(&["-e", "error(setmetatable({}, {__tostring = function() return 'own' end}))"], "own\n");
}

#[test]
fn bad_programs_get_clear_messages() {
    fails(&["-e", "x = = 1"], "(command line):1: unexpected symbol near '='\n");
    fails(&["missing.lua"], "cannot open missing.lua: No such file or directory\n");
    fails(&["."], "cannot read .: Is a directory\n");
    fails(&["-l", "missing"], "module 'missing' not found:");
    for mode in ["--jit=off", "--jit=on", "--jit=eager"] {
        let runaway = "local function f() return 1 + f() end f()";
        fails(&[mode, "-e", runaway], "(command line):1: stack overflow");
    }
}

#[test]
fn bad_options_get_clear_messages() {
    fails(&["-x"], "unrecognized option '-x'\nusage: moonwake [options]");
    fails(&["--jitter=on"], "unrecognized option '--jitter=on'");
    fails(&["-e"], "'-e' needs argument");
    fails(&["--jit"], "'--jit' needs a value after '='");
    fails(&["--jit=fast"], "'--jit' takes one of on, off, eager, not 'fast'");
    fails(&["--dump=raw,cooked"], "'--dump' takes one of bytecode, raw, opt,");
    fails(&["--opt=-magic"], "unknown pass 'magic'");
    fails(&["--stats=missing/stats.json", "-e", "print(1)"], "cannot write statistics to missing/");
    fails(&["--each-pass"], "'--each-pass' needs '--optimize'");
    assert!(output_of(&mut moonwake(&["--help"]), b"").contains("--optimize FILE"));
}

#[test]
fn the_end_of_a_program_flushes_and_finalizes() {
    let setup = "io.write('written ')
        kept = setmetatable({}, { __gc = function() io.write('finalized') end })
        local pending <close> = setmetatable({}, { __close = function() io.write('closed ') end })";
    for (ending, code, output) in [
        ("", 0, "written closed finalized"),
        ("error('failed')", 1, "written closed finalized"),
        ("os.exit(3)", 3, "written "),
        ("os.exit(false, true)", 1, "written closed finalized"),
        ("coroutine.wrap(pcall)(os.exit, 4, true)", 4, "written closed finalized"),
    ] {
        let outcome = feed(&mut moonwake(&["-e", &format!("{setup} {ending}")]), b"");
        assert_eq!((outcome.0, &*outcome.1), (code, output), "{ending}");
    }
    let path = file("unclosed.txt", b"");
    prints(&["-e", &format!("io.open([[{path}]], 'w'):write('kept')")], "");
    assert_eq!(std::fs::read(path).unwrap(), b"kept");
}

#[test]
fn the_prompt_takes_expressions_statements_and_continuations() {
    let input =
        b"1 + 1, nil\nx = [[a\nb]]\n=x\nerror('oops')\n_PROMPT = '$'\nio.read()\nread\nif x then";
    let (code, output, errors) = feed(&mut moonwake(&["-i"]), input);
    assert_eq!(code, 0);
    assert_eq!(output.split_once('\n').unwrap().1, "> 2\tnil\n> >> > a\nb\n> > $read\n$>> $\n");
    assert!(errors.starts_with("stdin:1: oops\nstack traceback:"), "{errors}");
    assert!(errors.ends_with("stdin:1: 'end' expected near <eof>\n"), "{errors}");
    assert_eq!(feed(&mut moonwake(&["-i"]), b"os.exit(5)\n").0, 5);
}

#[test]
fn the_debugger_runs_commands_until_told_to_continue() {
    let outcome =
        feed(&mut moonwake(&["-e", "debug.debug() print(x)"]), b"x = 1\nerror('e')\ncont\n");
    let prompts = "lua_debug> lua_debug> (debug command):1: e\nlua_debug> ";
    assert_eq!(outcome, (0, "1\n".into(), prompts.into()));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut child = moonwake(&["-e", "while true do print('more') end"]).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.signal(), &*text(&output.stderr)), (Some(libc::SIGPIPE), ""));
}

#[test]
fn ctrl_c_interrupts_a_hot_loop() {
    let program = "local n = 0 while true do n = n + 1 if n == 5000000 then print() end end";
    for mode in ["--jit=off", "--jit=on", "--jit=eager"] {
        let mut child = moonwake(&[mode, "-e", program]).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
        // SAFETY: it only sends a signal, to a child that has not been waited for.
        unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) };
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(text(&output.stderr).contains("interrupted!\nstack traceback:"));
    }
}

#[test]
fn a_limit_ends_the_program_and_is_named() {
    let stubborn = "kept = setmetatable({}, { __gc = function() while true do end end })
        while true do pcall(function() while true do end end) end";
    fails(&["--fuel=100000", "-e", stubborn], "fuel limit exceeded (--fuel)\n");
    fails(&["--timeout=0.05", "-e", stubborn], "time limit exceeded (--timeout)\n");
    let at_the_end = stubborn.lines().next().unwrap();
    fails(&["--fuel=1000", "-e", at_the_end], "fuel limit exceeded (--fuel)\n");
    let greedy = "local t while true do t = { t } end";
    fails(&["--max-memory=8M", "-e", greedy], "memory limit exceeded (--max-memory)\n");
    prints(&["--fuel=10", "--timeout=60", "--max-memory=1g", "-e", "print(1)"], "1\n");
    fails(&["--fuel=-1"], "'--fuel' takes a whole number, not '-1'");
    fails(&["--timeout=nan"], "'--timeout' takes a number of seconds, not 'nan'");
    fails(&["--max-memory=64MB"], "'--max-memory' takes a size such as 64M, not '64MB'");
}

#[test]
fn a_timeout_also_ends_a_wait_for_input() {
    let mut command = moonwake(&["--timeout=0.05", "-e", "io.read()"]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let _still_open = child.stdin.take();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).ends_with("time limit exceeded (--timeout)\n"));
}

#[test]
fn the_sandbox_ignores_the_environment() {
    let mut command = moonwake(&["--sandbox", "-e", "print(x, io, debug, os.getenv)"]);
    assert_eq!(output_of(command.env("LUA_INIT", "x = 1"), b""), "nil\tnil\tnil\tnil\n");
}

#[test]
fn statistics_are_a_summary_or_json() {
    let (_, _, summary) = feed(&mut moonwake(&["--stats", "-e", "x = 1"]), b"");
    assert!(summary.starts_with("loops") && summary.contains("\nguard failures "), "{summary}");
    let path = file("stats.json", b"");
    prints(&[&format!("--stats={path}"), "--jit=off", "-e", "os.exit(0)"], "");
    let json: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let counts = "loops functions bridges aborts guard_failures ops_recorded ops_emitted";
    counts.split(' ').for_each(|name| assert_eq!(json[name], 0, "{name}"));
    assert_eq!(json["compile_seconds"], 0.0);
}

#[test]
fn a_builtin_has_its_own_share_of_the_interpreted_time() {
    let path = file("shares.json", b"");
    let script = "repeat _ = ('ab'):rep(1e5):gsub('a', 'xy') until os.clock() > 0.2";
    prints(&[&format!("--stats={path}"), "-e", script], "");
    let json: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let seconds = |name: &str| json[format!("{name}_seconds")].as_f64().unwrap();
    let reasons = "cold callee waiting rationed exit too_large given_up";
    let own: f64 = reasons.split(' ').map(seconds).sum();
    assert!(seconds("builtin") > own, "{json}");
    assert!((own + seconds("builtin") - seconds("interpreted")).abs() < 1e-4, "{json}");
}

#[test]
fn a_text_trace_is_optimized() {
    let trace = b"[i0]\ni1 = int_add(2, 3)\ni2 = int_mul(i0, i1)\nfinish(i2)\n";
    let path = file("constant.trace", trace);
    let optimized = output_of(&mut moonwake(&["--optimize", &path]), b"");
    assert!(optimized.contains("int_mul(i0, 5)") && !optimized.contains("int_add"), "{optimized}");
    assert_eq!(output_of(&mut moonwake(&["--optimize", "-"]), trace), optimized);
    prints(&["--opt=none", "--optimize", &path], &text(trace));
    let steps = output_of(&mut moonwake(&["--optimize", &path, "--each-pass"]), b"");
    assert!(steps.starts_with("# as given: ") && steps.contains("# after fold: "), "{steps}");
}

#[test]
fn a_bad_trace_gets_its_place_and_cause() {
    let path = file("bad.trace", b"[i0]\ni1 = int_add(i0, i7)\nfinish(i1)\n");
    fails(&["--optimize", &path], &format!("{path}:2:18: "));
    fails(&["--optimize", "missing.trace"], "cannot read missing.trace: ");
}

#[test]
#[cfg(target_os = "linux")]
fn running_out_of_address_space_is_a_catchable_error() {
    for hoard in [
        "hoard['key' .. i] = i",
        "hoard[i] = coroutine.create(print)",
        "require('moonwake.stackless').limit(5e7) local function f() return 1 + f() end f()",
    ] {
        let program = format!(
            "print(pcall(function() local hoard = {{}} for i = 1, 1e9 do {hoard} end end))"
        );
        let output = std::process::Command::new("sh")
            .args([
                "-c",
                "ulimit -v 300000; exec \"$0\" -e \"$1\"",
                env!("CARGO_BIN_EXE_moonwake"),
                &program,
            ])
            .output()
            .unwrap();
        assert_eq!(text(&output.stdout), "false\tnot enough memory\n", "{hoard}: {output:?}");
    }
}

#[test]
fn a_trace_is_listed_for_either_processor() {
    let trace =
        b"[f0, i0]\nf1 = float_floor(f0)\ni1 = int_mul(i0, i0)\nguard_true(i1) [f1]\njump(f1, i1)";
    let list = |options: &[&str]| {
        let mut command = moonwake(&["--optimize", "-", "--dump=clif,asm"]);
        let (code, output, listing) = feed(command.args(options), trace);
        assert!(code == 0 && output.contains("float_floor"), "{listing}");
        assert!(
            listing.contains(": Cranelift IR\nfunction") && listing.contains(": machine code, ")
        );
        listing
    };
    for (option, own, foreign) in
        [("--target=x86_64", "roundsd", "frintm"), ("--target=aarch64", "frintm", "roundsd")]
    {
        let listing = list(&[option]);
        assert!(listing.contains(own) && !listing.contains(foreign), "{listing}");
        assert_eq!(list(&[option]), listing);
    }
    assert!(list(&[]).contains(if cfg!(target_arch = "aarch64") { "frintm" } else { "roundsd" }));
    fails(&["--target=vax"], "'--target' takes one of x86_64, aarch64, not 'vax'");
    fails(&["--target=riscv64"], "'--target' takes one of x86_64, aarch64, not 'riscv64'");
    fails(&["--target=aarch64", "-e", "x = 1"], "'--target' needs '--optimize'");
}

#[test]
fn a_whole_dump_is_optimized() {
    let program = "io.stderr:write('not a trace\\n')
        for _ = 1, 2 do local t = {} for i = 1, 99 do t[i] = i end for i = 1, 99 do t[i] = -t[i] end end";
    let dump = |stages: &str| feed(&mut moonwake(&["--jit=eager", stages, "-e", program]), b"").2;
    let optimize = |dump: &str| output_of(&mut moonwake(&["--optimize", "-"]), dump.as_bytes());
    let raw = dump("--dump=raw");
    let (count, optimized) = (raw.matches("# ==== ").count(), optimize(&raw));
    assert!(count > 1, "{raw}");
    let each = raw.split("# ==== ").skip(1).map(|section| optimize(&format!("# {section}")));
    let together = optimized.split("# ==== ").skip(1).map(|s| s.split_once('\n').unwrap().1);
    let together = together.collect::<String>().replace("# steady state\n", "");
    assert_eq!(together, each.map(|text| text + "\n").collect::<String>());
    assert_eq!(optimize(&optimized).matches("# ==== ").count(), count);

    assert_eq!(optimize(&dump("--dump=bytecode,raw,resume,clif,asm")), optimized);
    let from_first_heading = &raw[raw.find("# ==== ").unwrap()..];
    let untidy = format!("\u{feff}{}", from_first_heading.trim_end().replace('\n', "\r\n"));
    assert_eq!(optimize(&untidy), optimized);

    let at = |place: &str| feed(&mut moonwake(&["--optimize", "-", place]), raw.as_bytes()).1;
    assert_eq!(at("--dump-at=(command line):2"), optimized);
    assert_eq!(at("--dump-at=(command line):1"), "");

    let damaged = file("damaged.dump", format!("{raw}nonsense()\n").as_bytes());
    fails(&["--optimize", &damaged], &format!("{damaged}:{}:1: ", raw.lines().count() + 1));
    let path = file("whole.dump", raw.as_bytes());
    fails(&["--optimize", &path, "--explain"], "'--explain' and '--report' take one trace, and ");
}
