//! Pebble: a tiny language that gets a tracing JIT from `moonwake-tracer`.
//! `docs/guest.md` walks through it.

mod heap;
mod jit;
mod machine;
mod syntax;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::io::Write;

use moonwake_tracer::{JitMode, JitOptions, Tracer, Watch};

const USAGE: &str =
    "usage: pebble [--interpret | --eager] [--dump] [--stats] [--explain] [--report=FILE] FILE";

/// Runs the command. What the options ask for goes to `errors`.
fn command(
    args: &[String],
    output: &mut dyn Write,
    errors: &mut dyn Write,
) -> Result<(), Box<dyn Error>> {
    let (path, flags) =
        args.split_last().filter(|(path, _)| !path.starts_with("--")).ok_or(USAGE)?;
    let (mut options, mut prints_stats, mut explains, mut report) =
        (JitOptions::default(), false, false, None);
    for flag in flags {
        match flag.as_str() {
            "--interpret" => options.mode = JitMode::Off,
            "--eager" => options.mode = JitMode::Eager,
            "--dump" => options.dumps.opt = true,
            "--stats" => prints_stats = true,
            "--explain" => explains = true,
            flag => report = Some(flag.strip_prefix("--report=").ok_or(USAGE)?),
        }
    }
    let source = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    let program = syntax::Program::parse(path, &source)?;
    let mut machine = machine::Machine::new(program, options, output, errors);
    if explains || report.is_some() {
        let mut watch = Watch::default();
        (watch.time, watch.counts) = (true, report.is_some());
        Tracer::observe(&mut machine, watch)?;
    }
    machine.run()?;
    for (name, figure) in machine.tracer.stats().figures().into_iter().filter(|_| prints_stats) {
        writeln!(machine.dumps, "{name:24}{figure}")?;
    }
    let Some(profile) = Tracer::take_profile(&mut machine) else { return Ok(()) };
    if explains {
        write!(machine.dumps, "{}", profile.explain())?;
    }
    let Some(report) = report else { return Ok(()) };
    Ok(std::fs::write(report, profile.to_html(path))
        .map_err(|error| format!("{report}: {error}"))?)
}

fn main() {
    let args = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
    if let Err(error) =
        command(&Vec::from_iter(args), &mut std::io::stdout(), &mut std::io::stderr())
    {
        eprintln!("pebble: {error}");
        std::process::exit(1);
    }
}
