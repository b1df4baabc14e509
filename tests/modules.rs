//! C modules: the one in `tests/c`, which calls the whole C API, and Debian's if they are installed.
//! The `.expected` files are what Lua 5.4.8 prints.

mod support;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use moonwake::{Error, Limit, Lua, Options};
use support::{moonwake, text};

const PROGRAMS: [&str; 4] = ["values", "control", "inspection", "compiled"];

fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/c")
}

/// Compiles a library into a folder of its own, and gives the `cpath` that finds it.
fn compile(folder: &str, name: &str, source: &Path, options: &[&str]) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("modules").join(folder);
    std::fs::create_dir_all(&folder).unwrap();
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compiler.args(["-shared", "-fPIC", "-pthread", "-O1", "-Wall", "-Werror"]).args(options);
    if cfg!(target_vendor = "apple") {
        compiler.args(["-undefined", "dynamic_lookup"]);
    }
    let status = compiler.arg(source).arg("-o").arg(folder.join(format!("{name}.so"))).status();
    assert!(status.expect("there is a C compiler").success());
    format!("{}/?.so", folder.display())
}

fn probe() -> &'static str {
    static PATH: OnceLock<String> = OnceLock::new();
    PATH.get_or_init(|| compile("own", "probe", &sources().join("probe.c"), &[]))
}

fn check_programs(command: impl Fn() -> Command, c_path: &str) {
    for program in PROGRAMS {
        let mut command = command();
        command.arg(format!("{program}.lua")).current_dir(sources()).env("LUA_CPATH", c_path);
        let output = command.output().unwrap();
        let expected = text(&std::fs::read(sources().join(format!("{program}.expected"))).unwrap());
        let actual = text(&output.stdout);
        let difference = actual.lines().zip(expected.lines()).find(|(a, b)| a != b);
        assert_eq!(difference, None, "{program}");
        assert!(output.status.success(), "{program}: {}\n{}", output.status, text(&output.stderr));
        assert_eq!(actual, expected, "{program}");
    }
}

macro_rules! modes {
    ($($name:ident $options:expr;)*) => {$(
        #[test]
        fn $name() {
            check_programs(|| moonwake(&$options), probe());
        }
    )*};
}

modes! {
    interpreted ["--jit=off"];
    compiled ["--jit=on"];
    compiled_eagerly ["--jit=eager"];
    with_constant_collections ["--jit=eager", "--stress=collector"];
    with_failing_guards ["--jit=eager", "--stress=guards"];
    with_constant_unwinding ["--jit=eager", "--stress=unwinding"];
}

#[test]
fn the_reference_prints_the_same() {
    if Command::new("lua5.4").arg("-v").output().is_ok() {
        check_programs(|| Command::new("lua5.4"), probe());
    }
}

#[test]
fn the_layouts_are_those_of_luas_headers() {
    if Path::new("/usr/include/lua5.4/lua.h").exists() {
        let options = ["-DLUAS_HEADERS", "-I/usr/include/lua5.4"];
        let c_path = compile("headers", "probe", &sources().join("probe.c"), &options);
        check_programs(|| moonwake(&[]), &c_path);
    }
}

#[test]
fn the_module_calls_every_function() {
    let [header, module] =
        ["api.h", "probe.c"].map(|name| std::fs::read(sources().join(name)).unwrap());
    let (header, module) = (text(&header), text(&module));
    let declarations =
        header.lines().filter(|line| line.ends_with(");") && !line.starts_with("typedef"));
    let names: Vec<_> =
        declarations.filter_map(|line| line.split('(').next()?.rsplit([' ', '*']).next()).collect();
    assert_eq!(names.len(), 154);
    let is_outside = |c: char| !c.is_alphanumeric() && c != '_';
    for name in names {
        assert!(module.split(is_outside).any(|word| word == name), "{name} is not called");
    }
}

/// What a program prints, on either stream.
fn run(options: &[&str], c_path: &str, program: &str) -> String {
    let output = moonwake(options).args(["-e", program]).env("LUA_CPATH", c_path).output().unwrap();
    text(&[output.stdout, output.stderr].concat())
}

#[test]
fn compiled_code_stays_compiled_across_a_call() {
    let stats = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c_calls.json");
    let program = "local c, sum, t = require 'probe', 0, {}
        for n = 1, 100000 do sum = c.add(sum, n); c.rawseti(t, 1, n); c.getfield(c, 'add') end
        print(sum, t[1])";
    let printed = run(&["--jit=eager", &format!("--stats={}", stats.display())], probe(), program);
    assert_eq!(printed, "5000050000\t100000\n");
    let stats: serde_json::Value = serde_json::from_slice(&std::fs::read(stats).unwrap()).unwrap();
    assert!(stats["loops"] == 1 && stats["guard_failures"].as_u64().unwrap() < 20, "{stats}");
}

#[test]
fn limits_end_a_program_inside_c_functions() {
    let endless = "local c = require 'probe' c.pcall(false, function() while true do end end, 0)";
    assert!(run(&["--fuel=10000"], probe(), endless).contains("fuel limit exceeded"));
    let greedy =
        "local c, t = require 'probe', {} for n = 1, 1e9 do t[n] = c.userdata(9999, 0) end";
    assert!(run(&["--max-memory=8M"], probe(), greedy).contains("memory limit exceeded"));
    let wasteful = "print(require 'probe'.churn(3000, 100000))";
    assert!(run(&["--max-memory=8M"], probe(), wasteful).starts_with("kept through"));
}

fn process() -> &'static str {
    static PATH: OnceLock<String> = OnceLock::new();
    PATH.get_or_init(|| compile("process", "process", &sources().join("process.c"), &[]))
}

/// Loads a new loop, and runs it until compiled code has removed its tables.
const UNTIL_COMPILED: &str = "local function until_compiled()
    local spin = load 'local n = 0 for i = 1, 20000 do n = n + ({i})[1] end return n'
    collectgarbage 'stop'
    for _ = 1, 20000 do
      local before = collectgarbage 'count'
      spin()
      if collectgarbage 'count' - before < 100 then return true end
      collectgarbage()
    end
  end ";

#[test]
fn a_blocked_signal_does_not_reach_the_vms_own_threads() {
    let program =
        format!("{UNTIL_COMPILED} print(until_compiled(), require 'process'.await_signal())");
    for options in [&[][..], &["--timeout=600", "--stats"]] {
        let printed = run(options, process(), &program);
        assert!(printed.starts_with("true\ttrue\n"), "{printed}");
    }
}

#[test]
fn a_forked_process_goes_on_compiling() {
    let program = format!(
        "{UNTIL_COMPILED} assert(until_compiled())
        local is_child, status = require 'process'.split()
        print(is_child, status, until_compiled())"
    );
    for options in [&[][..], &["--timeout=600"]] {
        assert_eq!(run(options, process(), &program), "true\t0\ttrue\nfalse\t0\ttrue\n");
    }
}

#[test]
fn a_test_for_leaks_does_not_see_the_jit() {
    let program = "local c = require 'probe'
        local function count() collectgarbage() collectgarbage() return collectgarbage 'count' end
        for _ = 1, 5000 do c.userdata(10, 0) end
        local before = count()
        for _ = 1, 5000 do c.userdata(10, 0) end
        print(math.abs(count() - before) < 2)";
    assert_eq!(run(&["--jit=eager"], probe(), program), "true\n");
}

#[test]
fn a_coroutine_that_waits_in_c_cannot_be_cloned() {
    let program = "local t = coroutine.create(require 'probe'.yield) coroutine.resume(t, 0)
        print(pcall(require 'moonwake.stackless'.clone, t))";
    assert!(
        run(&[], probe(), program).contains("coroutine waits in a function of the host or of C")
    );
}

#[test]
#[cfg(target_os = "linux")]
fn failures_to_load_name_their_cause() {
    let attempt = |name: &str, code: &str| {
        let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.c"));
        std::fs::write(&source, code).unwrap();
        run(&[], &compile(name, name, &source, &[]), &format!("require '{name}'"))
    };
    let calling = |name, function| {
        attempt(
            name,
            &format!(
                "int {function}(void *); int luaopen_{name}(void *L) {{ return {function}(L); }}"
            ),
        )
    };
    assert!(calling("unknown", "some_helper").contains("undefined symbol: some_helper\n"));
    assert!(calling("ancient", "luaL_register").contains("built for Lua 5.1 or LuaJIT, not 5.4"));
    assert!(calling("older", "lua_newuserdata").contains("built for Lua 5.3 or older, not 5.4"));
    assert!(attempt("nameless", "int other;").contains("undefined symbol: luaopen_nameless"));
    let checking = "require 'probe'.checkversion(503, 136)";
    assert!(run(&[], probe(), checking).contains("built for Lua 5.3, not 5.4"));
    let no_library = run(&[], &format!("{}/?.c", sources().display()), "require 'probe'");
    assert!(no_library.contains("error loading module 'probe'") && no_library.contains("ELF"));
}

#[test]
fn a_host_must_opt_in_and_a_sandbox_cannot() {
    let lua = Lua::new();
    lua.load("package.cpath = ...").call::<()>(probe()).unwrap();
    let refusal = lua.load("require 'probe'").exec().unwrap_err().to_string();
    assert!(refusal.contains("the host has not enabled C modules"), "{refusal}");

    // SAFETY: the programs and the module are the project's own.
    unsafe { moonwake_capi::enable(&lua) }.unwrap();
    let twice =
        lua.create_function(|lua, n: i64| lua.load("return c.add(..., ...)").call::<i64>(n));
    lua.globals().set("twice", twice.unwrap()).unwrap();
    assert_eq!(lua.load("c = require 'probe' return c.call(twice, 21, 1)").call::<i64>(()), Ok(42));
    for _ in 0..300 {
        lua.set_fuel(Some(1000)).unwrap();
        let endless =
            lua.load("c.call(coroutine.wrap(c.call), function() while true do end end, 0, 0)");
        assert_eq!(endless.exec(), Err(Error::Limit(Limit::Fuel)));
    }

    let mut options = Options::default();
    options.sandbox = true;
    // SAFETY: it is refused.
    let refusal = unsafe { moonwake_capi::enable(&Lua::with_options(options)) };
    assert_eq!(refusal, Err(Error::Misuse("a sandbox cannot load C modules")));
    assert!(run(&["--sandbox"], probe(), "require 'probe'").contains("module 'probe' not found"));
}

/// `.ci/run` installs them, and sets the variable.
#[test]
fn debians_lpeg_and_cjson_work() {
    if std::env::var_os("MOONWAKE_DEBIAN_MODULES").is_none() {
        return;
    }
    for mode in ["--jit=off", "--jit=on", "--jit=eager"] {
        let output = moonwake(&[mode, "debian.lua"]).current_dir(sources()).output().unwrap();
        assert_eq!(text(&[output.stdout, output.stderr].concat()), "both work\n");
    }
}
