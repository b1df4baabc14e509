//! The `moonwake` command, which stands in for `lua`.

mod arguments;
mod explanation;
mod repl;
mod session;
mod signals;
mod statistics;
mod traces;

use std::io::Write;
use std::os::unix::ffi::OsStringExt;

use crate::arguments::{Arguments, Task};

/// Writes a line to standard error. If even that fails, there is nobody left to tell.
fn complain(parts: &[&[u8]]) {
    std::io::stderr().write_all(&[&parts.concat()[..], b"\n"].concat()).ok();
}

fn main() {
    signals::die_on_closed_pipe();
    let words: Vec<Vec<u8>> = std::env::args_os().map(OsStringExt::into_vec).collect();
    let words: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
    let program = words.first().copied().filter(|name| !name.is_empty()).unwrap_or(b"moonwake");
    let usage = || arguments::usage(&String::from_utf8_lossy(program));
    let outcome = Arguments::parse(&words).map_err(|problem| format!("{problem}\n{}", usage()));
    let outcome = outcome.and_then(|arguments| match arguments.task {
        Task::Run => session::run(program, &words, &arguments),
        Task::Optimize(path) => traces::optimize(path, &arguments).and(Ok(0)),
        Task::Help => {
            moonwake_vm::command::write_output(format!("{}\n", usage()).as_bytes());
            Ok(0)
        }
    });
    std::process::exit(outcome.unwrap_or_else(|problem| {
        complain(&[program, b": ", problem.as_bytes()]);
        1
    }));
}
