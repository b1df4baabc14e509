//! One run of the VM: `LUA_INIT`, the options in order, the script, the prompt, and the end.

use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;

use moonwake_vm::{Error, Lua, Source, write_output};

use crate::arguments::{Arguments, Step};
use crate::explanation::Explanation;
use crate::signals::{self, interruptibly};
use crate::{complain, repl, statistics};

/// Gives the status to exit with, or what kept the command itself from working.
pub fn run(program: &[u8], words: &[&[u8]], arguments: &Arguments) -> Result<i32, String> {
    let report = arguments.stats.map(statistics::Report::prepare).transpose()?;
    let explanation = Explanation::prepare(arguments)?;
    let mut lua = Lua::new(arguments.options.clone());
    explanation.watch(&mut lua, arguments)?;
    signals::interrupt_with(lua.interrupter());
    lua.set_arguments(words, arguments.script.unwrap_or(0));
    let status = match run_all(&mut lua, words, arguments) {
        Ok(()) => close(&mut lua, 0),
        Err(Error::Exit(status)) => status,
        Err(error) => {
            complain(&[program, b": ", &message(error)]);
            close(&mut lua, 1)
        }
    };
    report.map(|report| report.write(&lua.stats())).transpose()?;
    let title = String::from_utf8_lossy(arguments.script.map_or(b"(no script)", |at| words[at]));
    lua.take_profile().map(|profile| explanation.write(&title, &profile)).transpose()?;
    // The process is about to end, which frees the heap faster.
    std::mem::forget(lua);
    Ok(status)
}

fn close(lua: &mut Lua, status: i32) -> i32 {
    if let Err(Error::Exit(status)) = lua.close() { status } else { status }
}

pub fn message(error: Error) -> Vec<u8> {
    match error {
        Error::Load(text) | Error::Runtime(text) => text,
        other => other.to_string().into(),
    }
}

fn show_version() {
    write_output(concat!("Lua 5.4 (Moonwake ", env!("CARGO_PKG_VERSION"), ")\n").as_bytes());
}

fn run_init(lua: &mut Lua) -> Result<(), Error> {
    let set = |name: &'static str| Some((name, std::env::var_os(&name[1..])?));
    let Some((name, init)) = set("=LUA_INIT_5_4").or_else(|| set("=LUA_INIT")) else {
        return Ok(());
    };
    match init.as_bytes() {
        [b'@', path @ ..] => lua.run(Source::File(path), &[]),
        code => lua.run(Source::Bytes { code, name: name.as_bytes() }, &[]),
    }
}

fn run_step(lua: &mut Lua, step: Step) -> Result<(), Error> {
    match step {
        Step::Execute(code) => lua.run(Source::Bytes { code, name: b"=(command line)" }, &[])?,
        Step::Require { global, module } => lua.require(global, module)?,
        Step::ShowWarnings => lua.show_warnings(true),
    }
    Ok(())
}

fn run_all(lua: &mut Lua, words: &[&[u8]], arguments: &Arguments) -> Result<(), Error> {
    if arguments.shows_version {
        show_version();
    }
    if !arguments.options.ignores_environment {
        interruptibly(|| run_init(lua))?;
    }
    arguments.steps.iter().try_for_each(|&step| interruptibly(|| run_step(lua, step)))?;
    if let Some(index) = arguments.script {
        let script =
            if arguments.script_is_input { Source::Input } else { Source::File(words[index]) };
        interruptibly(|| lua.run_script(script))?;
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
        interruptibly(|| lua.run(Source::Input, &[]))
    }
}
