//! Pebble: a tiny language with a tracing JIT, made of `ir`, `optimizer`, `resume` and `backend`.
//! `docs/guest.md` walks through it.

mod heap;
mod machine;
mod syntax;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::io::Write;

use moonwake_backend::Compiler;

/// Runs a program, and gives the optimized traces of its loops.
fn run(source: &str, uses_jit: bool, output: &mut dyn Write) -> Result<String, Box<dyn Error>> {
    let compiler = uses_jit.then(|| Compiler::new(heap::RUNTIME).ok()).flatten();
    let mut machine = machine::Machine::new(heap::Heap::new(output), compiler);
    machine.run(&syntax::Program::parse(source)?)?;
    let mut units: Vec<_> = machine.units.iter().collect();
    units.sort_by_key(|unit| unit.0);
    Ok(units.iter().map(|(at, unit)| format!("# the loop at {at}\n{}", unit.optimized)).collect())
}

fn command() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let (option, path) = match &args[..] {
        [path] => (None, path),
        [option, path] if option == "--interpret" || option == "--dump" => (option.to_str(), path),
        _ => return Err("usage: pebble [--interpret | --dump] FILE".into()),
    };
    let source = std::fs::read_to_string(path).map_err(|e| format!("{}: {e}", path.display()))?;
    let traces = run(&source, option != Some("--interpret"), &mut std::io::stdout())?;
    eprint!("{}", if option == Some("--dump") { &traces } else { "" });
    Ok(())
}

fn main() {
    if let Err(error) = command() {
        eprintln!("pebble: {error}");
        std::process::exit(1);
    }
}
