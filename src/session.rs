//! One run of the VM: `LUA_INIT`, the options in order, the script, the prompt, and the end.

use std::ffi::OsStr;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use moonwake::{Bytes, Error, Function, Limit, Lua, Result, Value, Variadic};
use moonwake_vm::command::{background, load_input, take_profile, write_output};

use crate::arguments::{Arguments, Step};
use crate::explanation::{Explanation, check_selection};
use crate::signals::{self, interruptibly};
use crate::{complain, repl, statistics};

/// Gives the status to exit with, or what kept the command itself from working.
pub fn run(program: &[u8], words: &[&[u8]], arguments: &Arguments) -> Result<i32, String> {
    let report = arguments.stats.map(statistics::Report::prepare).transpose()?;
    let explanation = Explanation::prepare(arguments)?;
    let mut options = arguments.options.clone();
    options.jit.accounts_for_time = report.is_some();
    let lua = Lua::with_options(options);
    // SAFETY: whoever runs a program outside the sandbox lets it run any code. Where this fails,
    // `require` says that C modules are not enabled.
    unsafe { moonwake_capi::enable(&lua) }.ok();
    explanation.watch(&lua, arguments)?;
    signals::interrupt_with(lua.interrupter());
    if let Some(timeout) = arguments.timeout {
        exit_if_stuck(program, timeout)?;
    }
    let status_after = |error| match error {
        Error::Exit(status) => status,
        error => {
            complain(&[program, b": ", &message(error)]);
            1
        }
    };
    let status = match run_all(&lua, words, arguments) {
        Err(error @ (Error::Exit(_) | Error::Limit(_))) => status_after(error),
        outcome => {
            let status = outcome.map_or_else(status_after, |()| 0);
            lua.close().map_or_else(status_after, |()| status)
        }
    };
    report.zip(lua.stats().ok()).map(|(report, stats)| report.write(&stats)).transpose()?;
    let title = String::from_utf8_lossy(arguments.script.map_or(b"(no script)", |at| words[at]));
    if let Some(mut profile) = take_profile(&lua) {
        profile.time.processor = Some(background::processor_seconds());
        explanation.write(&title, &profile)?;
    }
    check_selection(arguments);
    abandon(lua);
    Ok(status)
}

/// The process is about to end, which frees the heap faster. Leak checkers can still reach it.
fn abandon(lua: Lua) {
    static ABANDONED: AtomicPtr<Lua> = AtomicPtr::new(std::ptr::null_mut());
    std::hint::black_box(&ABANDONED).store(Box::into_raw(Box::new(lua)), Ordering::Relaxed);
}

/// The VM cannot stop a program that waits for input or for a command, but the process can end.
fn exit_if_stuck(program: &[u8], timeout: Duration) -> Result<(), String> {
    const GRACE: Duration = Duration::from_millis(500);
    let program = program.to_vec();
    let wait = move || {
        std::thread::sleep(timeout.saturating_add(GRACE));
        complain(&[&program, b": ", &message(Error::Limit(Limit::Time))]);
        signals::exit_at_once(1);
    };
    let thread = background::spawn("moonwake-watchdog", wait);
    thread.map(drop).map_err(|cause| format!("cannot keep time: {cause}"))
}

pub fn message(error: Error) -> Vec<u8> {
    match error {
        Error::Load(message) | Error::Runtime { message, traceback: None, .. } => message.0,
        Error::Runtime { message, traceback: Some(calls), .. } => [message.0, calls.0].join(&b'\n'),
        Error::Limit(limit @ Limit::Fuel) => format!("{limit} (--fuel)").into(),
        Error::Limit(limit @ Limit::Time) => format!("{limit} (--timeout)").into(),
        Error::Limit(limit @ Limit::Memory) => format!("{limit} (--max-memory)").into(),
        other => other.to_string().into(),
    }
}

fn show_version() {
    write_output(concat!("Lua 5.4 (Moonwake ", env!("CARGO_PKG_VERSION"), ")\n").as_bytes());
}

fn run_init(lua: &Lua) -> Result<()> {
    let set = |name| Some((name, std::env::var_os(name)?));
    let Some((name, init)) = set("LUA_INIT_5_4").or_else(|| set("LUA_INIT")) else { return Ok(()) };
    match init.as_bytes() {
        [b'@', path @ ..] => lua.load_file(OsStr::from_bytes(path))?.call(()),
        code => lua.load(code).name(name).exec(),
    }
}

fn run_step(lua: &Lua, step: Step) -> Result<()> {
    match step {
        Step::Execute(code) => lua.load(code).name("(command line)").exec(),
        Step::Require { global, module } => {
            let require: Function = lua.globals().get("require")?;
            lua.globals().set(Bytes::from(global), require.call::<Value>(Bytes::from(module))?)
        }
        Step::ShowWarnings => lua.show_warnings(true),
    }
}

fn run_script(lua: &Lua, script: Function) -> Result<()> {
    let arguments: Vec<Value> = lua.globals().get("arg").map_err(|error| match error {
        Error::Conversion { .. } => Error::runtime("'arg' is not a table"),
        other => other,
    })?;
    interruptibly(lua, || script.call(Variadic(arguments)))
}

fn run_all(lua: &Lua, words: &[&[u8]], arguments: &Arguments) -> Result<()> {
    let first_index = -(arguments.script.unwrap_or(0) as i64);
    let numbered = (first_index..).zip(words.iter().map(|&word| Bytes::from(word)));
    lua.globals().set("arg", lua.create_table_from(numbered)?)?;
    lua.set_fuel(arguments.fuel)?;
    lua.set_memory_limit(arguments.max_memory)?;
    lua.set_timeout(arguments.timeout)?;
    if arguments.shows_version {
        show_version();
    }
    if !arguments.options.ignores_environment {
        interruptibly(lua, || run_init(lua))?;
    }
    arguments.steps.iter().try_for_each(|&step| interruptibly(lua, || run_step(lua, step)))?;
    match arguments.script {
        Some(_) if arguments.script_is_input => run_script(lua, load_input(lua)?)?,
        Some(index) => run_script(lua, lua.load_file(OsStr::from_bytes(words[index]))?)?,
        None => {}
    }
    let executes = arguments.steps.iter().any(|step| matches!(step, Step::Execute(_)));
    if arguments.is_interactive {
        repl::run(lua)
    } else if executes || arguments.script.is_some() || arguments.shows_version {
        Ok(())
    } else if std::io::stdin().is_terminal() {
        show_version();
        repl::run(lua)
    } else {
        let script = load_input(lua)?;
        interruptibly(lua, || script.call(()))
    }
}
