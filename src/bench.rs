//! `--bench`: times a script with and without the JIT, and counts what each pass saves.
//!
//! Invariant: each run is a process of its own, so none inherits code, a heap or open files. Passes
//! are compared by counts under `--jit=eager`, which are exact, since times could not tell them apart.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{IsTerminal, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use moonwake::Pass;
use moonwake_report::grouped;

use crate::arguments::Arguments;
use crate::complain;

const LEAST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 7;
/// No further round starts after this long.
const PATIENCE_SECONDS: f64 = 10.0;
/// The figures of `--stats` for the time in which the program waited for its code.
const WARM_UP: [&str; 5] =
    ["cold seconds", "callee seconds", "rationed seconds", "waiting seconds", "recording seconds"];

/// Why there is no table.
enum Failure {
    /// The script has ended with this status, and has said why.
    Script(i32),
    System(std::io::Error),
}

impl From<std::io::Error> for Failure {
    fn from(cause: std::io::Error) -> Failure {
        Failure::System(cause)
    }
}

struct Run {
    seconds: f64,
    /// The standard error, which ends with the statistics.
    errors: String,
}

impl Run {
    fn figure(&self, name: &str) -> f64 {
        let mut lines = self.errors.lines().rev();
        lines.find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0.0)
    }
}

/// What each run gets as its standard input.
enum Input {
    Nothing,
    /// The script itself.
    Text(Vec<u8>),
    /// A file, from this offset.
    File(File, u64),
}

impl Input {
    fn of(arguments: &Arguments) -> std::io::Result<Input> {
        if arguments.script_is_input {
            let mut text = Vec::new();
            return std::io::stdin().read_to_end(&mut text).and(Ok(Input::Text(text)));
        }
        let file = std::io::stdin().as_fd().try_clone_to_owned().ok().map(File::from);
        Ok(match file.filter(|file| file.metadata().is_ok_and(|it| it.is_file())) {
            Some(mut file) => {
                let offset = file.stream_position()?;
                Input::File(file, offset)
            }
            None => Input::Nothing,
        })
    }

    fn open(&mut self) -> std::io::Result<Stdio> {
        Ok(match self {
            Input::Nothing => Stdio::null(),
            Input::Text(_) => Stdio::piped(),
            Input::File(file, offset) => {
                file.seek(std::io::SeekFrom::Start(*offset))?;
                file.try_clone()?.into()
            }
        })
    }
}

struct Runner<'a> {
    /// The command line, without the options that the runs differ in.
    words: Vec<&'a OsStr>,
    input: Input,
    runs: usize,
}

impl Runner<'_> {
    /// Only the first run's output is shown, and the errors of one that fails.
    fn run(&mut self, options: &[&str]) -> Result<Run, Failure> {
        let is_first = self.runs == 0;
        self.runs += 1;
        if !is_first && std::io::stderr().is_terminal() {
            _ = write!(std::io::stderr(), "run {}\r", self.runs);
        }
        let shown =
            |otherwise: fn() -> Stdio| if is_first { Stdio::inherit() } else { otherwise() };
        let mut command = Command::new(std::env::current_exe()?);
        command.args(options).args(&self.words).stdin(self.input.open()?);
        let started = Instant::now();
        let mut child = command.stdout(shown(Stdio::null)).stderr(shown(Stdio::piped)).spawn()?;
        if let (Some(mut pipe), Input::Text(text)) = (child.stdin.take(), &self.input) {
            pipe.write_all(text)?;
        }
        let output = child.wait_with_output()?;
        let seconds = started.elapsed().as_secs_f64();
        if !output.status.success() {
            let ending = format!("--bench stops, since run {} has failed", self.runs);
            complain(&[&output.stderr, ending.as_bytes()]);
            return Err(Failure::Script(output.status.code().unwrap_or(1)));
        }
        Ok(Run { seconds, errors: String::from_utf8_lossy(&output.stderr).into() })
    }
}

/// The least, the median and the greatest.
fn summary(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut all: Vec<_> = figures.collect();
    all.sort_by(f64::total_cmp);
    [0, all.len() / 2, all.len() - 1].map(|at| all[at])
}

fn times(runner: &mut Runner, passes: &str) -> Result<String, Failure> {
    let ways = [
        ("interpreted", vec!["--jit=off"]),
        ("compiled without passes", vec!["--stats", "--opt=none"]),
        ("compiled", vec!["--stats", passes]),
    ];
    // This one shows the output, and fills the system's caches.
    runner.run(&[passes])?;
    let (started, mut rounds) = (Instant::now(), Vec::new());
    while rounds.len() < LEAST_ROUNDS
        || rounds.len() < MOST_ROUNDS && started.elapsed().as_secs_f64() < PATIENCE_SECONDS
    {
        // In turn, so that a busy moment of the machine hits them alike.
        let round = ways.iter().map(|(_, options)| runner.run(options));
        rounds.push(round.collect::<Result<Vec<_>, _>>()?);
    }
    let title = format!("Time of {} runs each", rounds.len());
    let mut text = format!(
        "{title:24}{:>10}{:>10}{:>9}{:>10}{:>9}\n",
        "median", "best", "spread", "warm-up", "speedup"
    );
    let of_way = |way: usize| summary(rounds.iter().map(|round| round[way].seconds));
    for (way, (name, _)) in ways.iter().enumerate() {
        let [least, median, most] = of_way(way);
        let waited = |run: &Run| WARM_UP.map(|name| run.figure(name)).iter().sum();
        let warm_up = summary(rounds.iter().map(|round| waited(&round[way])))[1];
        let warm_up = if way == 0 { "-".into() } else { format!("{warm_up:.3} s") };
        let (spread, speedup) = (100.0 * (most - least) / median, of_way(0)[1] / median);
        text += &format!(
            "{name:24}{median:8.3} s{least:8.3} s{spread:8.0}%{warm_up:>10}{speedup:8.2}x\n"
        );
    }
    Ok(text)
}

fn option_for(passes: impl Iterator<Item = Pass>) -> String {
    passes.fold("--opt=none".into(), |list, pass| format!("{list},{pass}"))
}

fn savings(runner: &mut Runner, passes: &[Pass]) -> Result<String, Failure> {
    let mut count = |keeps: &dyn Fn(Pass) -> bool| {
        let option = option_for(passes.iter().copied().filter(|&pass| keeps(pass)));
        let run = runner.run(&["--jit=eager", "--count", "--stats", &option])?;
        Ok::<_, Failure>(
            ["ops run", "guards run", "allocations run"].map(|it| run.figure(it) as i64),
        )
    };
    let with_all = count(&|_| true)?;
    if with_all[0] == 0 {
        return Ok("No compiled code ran, so the passes saved nothing.".into());
    }
    let row = |name: &str, counts: [i64; 3]| {
        let signed =
            |n: i64| format!("{}{}", if n < 0 { "-" } else { "" }, grouped(n.unsigned_abs()));
        let [ops, guards, allocations] = counts.map(signed);
        format!("{name:24}{ops:>16}{guards:>16}{allocations:>16}\n")
    };
    let mut text =
        format!("{:24}{:>16}{:>16}{:>16}\n", "Executed", "operations", "guards", "allocations");
    text += &(row("without passes", count(&|_| false)?) + &row("with all passes", with_all));
    let mut saved = Vec::new();
    for &pass in passes {
        let without = count(&|other| other != pass)?;
        saved.push((pass.name(), [0, 1, 2].map(|n| without[n] - with_all[n])));
    }
    saved.sort_by_key(|&(_, [ops, ..])| -ops);
    text += "\nSaved by each pass, when all others are on\n";
    text.extend(saved.into_iter().map(|(name, counts)| row(name, counts)));
    Ok(text)
}

/// Gives the status to exit with.
pub fn run(words: &[&[u8]], arguments: &Arguments) -> Result<i32, String> {
    let (options, rest) = words.split_at(arguments.script.unwrap_or(words.len()));
    let is_kept = |word: &&&[u8]| **word != b"--bench" && !word.starts_with(b"--opt=");
    let words = options[1..].iter().filter(is_kept).chain(rest).map(|it| OsStr::from_bytes(it));
    let passes: Vec<_> = arguments.options.jit.passes.steps().map(|(pass, _)| pass).collect();
    let measure = || {
        let mut runner = Runner { words: words.collect(), input: Input::of(arguments)?, runs: 0 };
        complain(&[times(&mut runner, &option_for(passes.iter().copied()))?.as_bytes()]);
        complain(&[savings(&mut runner, &passes)?.trim_end().as_bytes()]);
        Ok(())
    };
    match measure() {
        Ok(()) => Ok(0),
        Err(Failure::Script(status)) => Ok(status),
        Err(Failure::System(cause)) => Err(format!("cannot run the benchmark: {cause}")),
    }
}
