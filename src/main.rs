//! The `moonwake` command, which stands in for `lua`.
//!
//! It starts as a C program does. Rust's own start would ignore `SIGPIPE`, and open `/dev/null` in
//! place of a closed standard file, where `lua` leaves both as its parent set them.

#![cfg_attr(not(test), no_main)]

mod arguments;
mod bench;
mod explanation;
mod repl;
mod session;
mod signals;
mod statistics;
mod traces;

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::Write;

use moonwake_vm::command::{on_spare_stack, write_output};

use crate::arguments::{Arguments, Task};

/// Writes a line to standard error. If even that fails, there is nobody left to tell.
fn complain(parts: &[&[u8]]) {
    std::io::stderr().write_all(&[&parts.concat()[..], b"\n"].concat()).ok();
}

/// Keeps a file of the command's own from taking the place of a closed standard one.
fn above_standard_files(file: File) -> std::io::Result<File> {
    // The copy's descriptor is at least 3.
    file.try_clone()
}

/// Whether `ulimit -s` leaves less than the optimizer and the VM may need.
fn stack_is_small() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes to the structure given.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    limit.rlim_cur < 2 << 20
}

fn run(program: &[u8], words: &[&[u8]]) -> Result<i32, String> {
    let usage = || arguments::usage(&String::from_utf8_lossy(program));
    let arguments = Arguments::parse(words).map_err(|problem| format!("{problem}\n{}", usage()))?;
    match arguments.task {
        Task::Run => session::run(program, words, &arguments),
        Task::Optimize(path) => traces::optimize(path, &arguments).and(Ok(0)),
        Task::Bench => bench::run(words, &arguments),
        Task::Help => {
            write_output(format!("{}\n", usage()).as_bytes());
            Ok(0)
        }
    }
}

/// # Safety
/// `words` points to `count` C strings, which last as long as the process.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let word = |n| unsafe { CStr::from_ptr(*words.add(n)) }.to_bytes();
    let words: Vec<&[u8]> = (0..count as usize).map(word).collect();
    let program = words.first().copied().filter(|name| !name.is_empty()).unwrap_or(b"moonwake");
    let outcome = match stack_is_small() {
        true => on_spare_stack(|| run(program, &words)).unwrap_or(Err("not enough memory".into())),
        false => run(program, &words),
    };
    outcome.unwrap_or_else(|problem| {
        complain(&[program, b": ", problem.as_bytes()]);
        1
    })
}
