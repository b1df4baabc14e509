//! Generates Lua programs, and compares what they print when interpreted, when compiled in several
//! ways, and on the reference implementation where that is installed. A failure is shrunk.
//!
//! `MOONWAKE_PROGRAMS=COUNT` or `COUNT@FIRST_SEED` chooses the programs, and `LUA54` the reference.
//! With `MOONWAKE_STRESS=CHECKS`, each is compiled only eagerly under that `--stress`.

mod generate;
mod shrink;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use generate::{Node, generate};
use moonwake::{JitMode, Lua, Options};
use shrink::shrink;
use support::{moonwake, text};

const USUAL_COUNT: u64 = 36;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Besides plain `--jit=eager`, each program runs in one of these ways.
const VARIANTS: [&[&str]; 11] = [
    &["--jit=eager", "--stress=guards"],
    &["--jit=eager", "--stress=collector"],
    &["--jit=on"],
    &["--jit=eager", "--stress=guards,collector"],
    &["--jit=eager", "--opt=none"],
    &["--jit=eager", "--stress=tiers"],
    &["--jit=eager", "--stress=tiers,guards"],
    &["--jit=eager", "--stress=tiers,collector"],
    &["--jit=eager", "--stress=tiers,guards,collector"],
    &["--jit=eager", "--stress=unwinding"],
    &["--jit=on"],
];

/// Something to compare with the interpreter.
#[derive(Clone, Copy, Debug)]
enum Rival<'a> {
    Compiled(&'a [&'a str]),
    Reference(&'a str),
}

#[derive(PartialEq)]
struct Outcome {
    output: String,
    /// The status and the standard error, unless it succeeded quietly.
    failure: Option<String>,
}

impl Outcome {
    /// Lua 5.4.4 blames a division by zero on an earlier line.
    fn forget_lines_of_divisions(&mut self) {
        let mut parts: Vec<_> = self.output.split(": attempt to ").collect();
        for next in 1..parts.len() {
            if ["divide by zero", "perform 'n"].iter().any(|start| parts[next].starts_with(start)) {
                parts[next - 1] = parts[next - 1].trim_end_matches(|c: char| c.is_ascii_digit());
            }
        }
        self.output = parts.join(": attempt to ");
    }
}

/// A folder in which programs are run.
struct Bench(PathBuf);

impl Bench {
    fn new(name: &str) -> Bench {
        let name = format!("{name}-{}", std::process::id());
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        std::fs::create_dir_all(&folder).unwrap();
        Bench(folder)
    }

    fn write(&self, name: &str, program: &Node) -> PathBuf {
        let path = self.0.join(name);
        std::fs::write(&path, include_str!("prelude.lua").to_owned() + &body(program)).unwrap();
        path
    }

    fn run(&self, mut command: Command, arguments: &[&str]) -> Outcome {
        let [output, errors] = ["output", "errors"].map(|name| self.0.join(name));
        let create = |path| std::fs::File::create(path).unwrap();
        command.arg("program.lua").args(arguments).current_dir(&self.0);
        let mut child = command.stdout(create(&output)).stderr(create(&errors)).spawn().unwrap();
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() {
            std::thread::sleep((start.elapsed() / 8).max(Duration::from_millis(1)));
            if start.elapsed() > TIME_LIMIT {
                child.kill().unwrap();
            }
        }
        let (status, read) = (child.wait().unwrap(), |path| text(&std::fs::read(path).unwrap()));
        // A panic of the compiler's thread shows only on the standard error.
        let errors = read(&errors);
        let failure =
            (!status.success() || !errors.is_empty()).then(|| format!("{status}: {errors}"));
        Outcome { output: read(&output), failure }
    }

    /// How many compilations the latest run gave up. Its output is right all the same.
    fn aborts(&self) -> u64 {
        let stats = std::fs::read(self.0.join("stats.json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&stats).unwrap()["aborts"].as_u64().unwrap()
    }

    /// How `rival` differs from the interpreter, or `Err` if the program is not valid.
    fn difference(&self, program: &Node, rival: Rival) -> Result<Option<String>, String> {
        self.write("program.lua", program);
        let counting = |options| moonwake(&[options, &["--stats=stats.json"][..]].concat());
        let (command, arguments): (_, &[&str]) = match rival {
            Rival::Compiled(options @ ["--jit=on"]) => (counting(options), &["40", "0.04"]),
            Rival::Compiled(options) => (counting(options), &["2"]),
            Rival::Reference(path) => (Command::new(path), &["2"]),
        };
        let mut expected = self.run(moonwake(&["--jit=off"]), &arguments[..1]);
        if let Some(failure) = expected.failure {
            return Err(failure);
        }
        let mut actual = self.run(command, arguments);
        if let Rival::Reference(_) = rival {
            [&mut expected, &mut actual].into_iter().for_each(Outcome::forget_lines_of_divisions);
        }
        if actual.failure.is_some() {
            return Ok(actual.failure);
        } else if actual == expected {
            let has_aborted = matches!(rival, Rival::Compiled(_)) && self.aborts() > 0;
            return Ok(has_aborted.then(|| "a compilation was given up".into()));
        }
        let pairs = expected.output.lines().zip(actual.output.lines());
        let same = pairs.take_while(|(expected, actual)| expected == actual).count();
        let [expected, actual] = [&expected, &actual].map(|run| run.output.lines().nth(same));
        Ok(Some(format!("line {} is {actual:?}, but {expected:?} with --jit=off", same + 1)))
    }

    /// Describes the least part of a program that fails, if it does.
    fn fault(&self, seed: u64, rival: Rival) -> Option<String> {
        let program = generate(seed);
        let difference = match self.difference(&program, rival) {
            Ok(difference) => difference?,
            Err(failure) => return Some(format!("seed {seed}: {failure}{}", body(&program))),
        };
        let least = shrink(program, |part| matches!(self.difference(part, rival), Ok(Some(_))));
        let difference = self.difference(&least, rival).ok().flatten().unwrap_or(difference);
        let path = self.write(&format!("{seed}.lua"), &least);
        Some(format!("seed {seed}, {rival:?}: {difference}\n{}:\n{}", path.display(), body(&least)))
    }
}

fn body(program: &Node) -> String {
    let source = program.source();
    source.lines().filter(|line| !line.trim().is_empty()).flat_map(|line| [line, "\n"]).collect()
}

fn seeds() -> std::ops::Range<u64> {
    let Ok(setting) = std::env::var("MOONWAKE_PROGRAMS") else { return 0..USUAL_COUNT };
    let (count, first) = setting.split_once('@').unwrap_or((&setting, "0"));
    let [count, first] = [count, first].map(|n| n.parse::<u64>().expect("COUNT or COUNT@SEED"));
    first..first + count
}

#[test]
fn generated_programs_agree() {
    let reference = std::env::var("LUA54").unwrap_or_else(|_| "lua5.4".into());
    let is_installed = Command::new(&reference).arg("-v").output().is_ok();
    let (bench, mut failures) = (Bench::new("programs"), 0);
    let stress = std::env::var("MOONWAKE_STRESS").ok().map(|checks| format!("--stress={checks}"));
    let stressed = stress.as_deref().map(|stress| ["--jit=eager", stress]);
    for seed in seeds() {
        let ways: Vec<&[&str]> = match &stressed {
            Some(way) => vec![way],
            None => vec![&["--jit=eager"], VARIANTS[seed as usize % VARIANTS.len()]],
        };
        let compiled = ways.into_iter().map(Rival::Compiled);
        let mut rivals = compiled.chain(is_installed.then_some(Rival::Reference(&reference)));
        if let Some(fault) = rivals.find_map(|rival| bench.fault(seed, rival)) {
            println!("{fault}");
            failures += 1;
        }
        if seed % 100 == 99 {
            println!("up to seed {seed}: {failures} failures");
        }
    }
    assert_eq!(failures, 0);
    std::fs::remove_dir_all(bench.0).unwrap();
}

#[test]
fn generated_programs_burn_the_same_fuel_when_compiled() {
    const PLENTY: u64 = 1 << 40;
    let mut units = 0;
    for seed in seeds() {
        let setting = "arg, io.write = { 2 }, type ";
        let probe = "function progress() return at .. ' ' .. logged end ";
        let program =
            [setting, include_str!("prelude.lua"), probe, &body(&generate(seed))].concat();
        let mut run = |mode, fuel| {
            let mut options = Options::default();
            options.jit.mode = mode;
            (options.jit.stress_tiers, options.jit.stress_guards) = (seed % 2 == 1, seed % 4 == 3);
            let lua = Lua::with_options(options);
            lua.set_fuel(Some(fuel)).unwrap();
            let outcome = lua.load(&program).name("program").exec().map_err(|it| it.to_string());
            units += lua.stats().map(|stats| stats.loops + stats.functions).unwrap();
            let left = lua.fuel().unwrap().unwrap();
            lua.set_fuel(None).unwrap();
            (
                outcome,
                left,
                lua.load("return progress and progress()").eval::<Option<String>>().unwrap(),
            )
        };
        let whole = run(JitMode::Off, PLENTY);
        assert_eq!(whole.0, Ok(()), "seed {seed}");
        assert_eq!(whole, run(JitMode::Eager, PLENTY), "seed {seed}");

        let too_little = (PLENTY - whole.1) * (seed % 7 + 1) / 10;
        let stopped = run(JitMode::Off, too_little);
        assert!(stopped.0.is_err(), "seed {seed}");
        assert_eq!(stopped, run(JitMode::Eager, too_little), "seed {seed}");
    }
    assert!(units > 0);
}

#[test]
fn shrinking_keeps_only_what_matters() {
    let has_call = |program: &Node| program.source().contains("table.remove");
    let program = (0..).map(generate).find(has_call).unwrap();
    let least = shrink(program.clone(), has_call);
    assert_eq!(least.source().matches("table.remove").count(), 1);
    assert!(least.source().len() < program.source().len());
}
