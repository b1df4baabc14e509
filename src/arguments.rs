//! The command line. As with `lua`, options end at the script, and some act in the order given.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use moonwake::{Dumps, JitMode, Options, Pass};
use moonwake_backend::Target;

pub fn usage(program: &str) -> String {
    let passes: Vec<_> = Pass::ALL.iter().map(|pass| pass.name()).collect();
    let passes = passes.join(", ");
    format!(
        "usage: {program} [options] [script [args]]
Options of Lua:
  -e CODE           run CODE
  -i                start the interactive prompt after the script
  -l MODULE         require MODULE into the global of that name
  -l NAME=MODULE    require MODULE into the global NAME
  -v                show the version
  -E                ignore LUA_INIT, LUA_PATH and LUA_CPATH
  -W                turn warnings on
  --                take the next word for the script, whatever it is
  -                 run the standard input
Limits:
  --fuel=N          stop after N calls and iterations, at the same point with or without the JIT
  --timeout=SECONDS stop after this long
  --max-memory=SIZE stop if the heap needs more bytes, or K, M or G of them
  --sandbox         allow no files, processes, environment, debug library or binary chunks
Options of the JIT:
  --jit=MODE        on (the default), off, or eager to compile early and reproducibly
  --opt=PASSES      none, or a list such as -virtuals,-heap to switch those off
  --dump=STAGES     print any of bytecode, raw, opt, resume, clif and asm to standard error,
                    or hot: at the end, only what the hottest loops do in each round
  --dump-at=PLACE   dump only the code that includes FILE or FILE:LINE
  --bench           time the script with and without the JIT, and count what each pass saves
  --stats[=FILE]    sum up what the JIT did, on standard error or as JSON in FILE
  --count           with --stats, count the operations that compiled code runs, slowly
  --explain         tell where the time went, and what in the source could be faster
  --report=FILE     write that, the traces and the machine code as one HTML page
  --perf-map        name compiled code for profilers, in /tmp/perf-PID.map
  --stress=CHECKS   to test the VM: guards (fail each in turn), collector (a slice at every poll),
                    unwinding (at every call between compiled functions), tiers (go through them
                    in eager mode)
  --optimize FILE   optimize the text trace or the dump in FILE, or - for the standard input
  --each-pass       with --optimize, print the trace after each pass
  --target=NAME     with --optimize and --dump=clif,asm, show the code for x86_64 or aarch64
  --help            show this text
Passes: {passes}"
    )
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Task<'a> {
    #[default]
    Run,
    Optimize(&'a Path),
    Bench,
    Help,
}

/// What is done before the script runs.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Execute(&'a [u8]),
    Require { global: &'a [u8], module: &'a [u8] },
    ShowWarnings,
}

#[derive(Clone, Copy)]
pub enum StatsOutput<'a> {
    Summary,
    Json(&'a Path),
}

#[derive(Default)]
pub struct Arguments<'a> {
    pub task: Task<'a>,
    pub options: Options,
    pub steps: Vec<Step<'a>>,
    /// Which word names the script.
    pub script: Option<usize>,
    pub script_is_input: bool,
    pub is_interactive: bool,
    pub shows_version: bool,
    pub shows_each_pass: bool,
    pub target: Target,
    pub explains: bool,
    pub dumps_hot: bool,
    pub report: Option<&'a Path>,
    pub writes_perf_map: bool,
    pub stats: Option<StatsOutput<'a>>,
    pub fuel: Option<u64>,
    pub timeout: Option<Duration>,
    pub max_memory: Option<usize>,
}

fn path(word: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(word))
}

fn split(word: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = word.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}

fn requirement(word: &[u8]) -> Step<'_> {
    match split(word, b'=') {
        (global, Some(module)) => Step::Require { global, module },
        (module, None) => Step::Require { global: split(module, b'-').0, module },
    }
}

const WITH_VALUES: [&str; 10] = [
    "--fuel",
    "--timeout",
    "--max-memory",
    "--jit",
    "--opt",
    "--dump",
    "--dump-at",
    "--report",
    "--stress",
    "--target",
];

fn bytes(size: &str) -> Option<usize> {
    let units = [(['k', 'K'], 1 << 10), (['m', 'M'], 1 << 20), (['g', 'G'], 1 << 30)];
    let suffixed =
        units.into_iter().find_map(|(letter, unit)| Some((size.strip_suffix(letter)?, unit)));
    let (number, unit) = suffixed.unwrap_or((size, 1));
    number.parse::<usize>().ok()?.checked_mul(unit)
}

fn choose<T>(option: &str, word: &str, choices: Vec<(&str, T)>) -> Result<T, String> {
    let names = choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
    let chosen = choices.into_iter().find(|&(name, _)| name == word).map(|(_, meaning)| meaning);
    chosen.ok_or_else(|| format!("'{option}' takes one of {names}, not '{word}'"))
}

impl<'a> Arguments<'a> {
    /// Reads the words of a command line, the first of which names the program.
    pub fn parse(words: &[&'a [u8]]) -> Result<Arguments<'a>, String> {
        let (mut arguments, mut benches) = (Arguments::default(), false);
        let mut rest = words.iter().copied().enumerate().skip(1);
        while let Some((index, word)) = rest.next() {
            let mut operand = |attached: Option<&'a [u8]>| {
                let is_operand = |next: &&[u8]| *next == b"-" || !next.starts_with(b"-");
                let operand = attached.filter(|text| !text.is_empty());
                let operand =
                    operand.or_else(|| rest.next().map(|(_, next)| next).filter(is_operand));
                operand.ok_or_else(|| format!("'{}' needs argument", path(word).display()))
            };
            match word {
                b"-i" => (arguments.is_interactive, arguments.shows_version) = (true, true),
                b"-v" | b"--version" => arguments.shows_version = true,
                b"-E" => arguments.options.ignores_environment = true,
                b"--sandbox" => {
                    (arguments.options.sandbox, arguments.options.ignores_environment) =
                        (true, true);
                }
                b"-W" => arguments.steps.push(Step::ShowWarnings),
                b"-h" | b"--help" => arguments.task = Task::Help,
                b"--bench" => benches = true,
                b"--explain" => arguments.explains = true,
                b"--perf-map" => arguments.writes_perf_map = true,
                b"--each-pass" => arguments.shows_each_pass = true,
                [b'-', b'e', code @ ..] => {
                    arguments.steps.push(Step::Execute(operand(Some(code))?))
                }
                [b'-', b'l', name @ ..] => arguments.steps.push(requirement(operand(Some(name))?)),
                b"--" => {
                    arguments.script = rest.next().map(|(index, _)| index);
                    break;
                }
                [b'-', _, ..] => match split(word, b'=') {
                    (b"--optimize", file) => arguments.task = Task::Optimize(path(operand(file)?)),
                    (b"--report", Some(file)) => arguments.report = Some(path(file)),
                    (b"--stats", None) => arguments.stats = Some(StatsOutput::Summary),
                    (b"--stats", Some(file)) => {
                        arguments.stats = Some(StatsOutput::Json(path(file)))
                    }
                    _ => arguments.set(&String::from_utf8_lossy(word))?,
                },
                _ => {
                    (arguments.script, arguments.script_is_input) = (Some(index), word == b"-");
                    break;
                }
            }
        }
        let runs_lua = arguments.script.is_some() || !arguments.steps.is_empty();
        let jit = &mut arguments.options.jit;
        if jit.dump_at.is_some() && jit.dumps == Dumps::default() && !arguments.dumps_hot {
            jit.dumps.opt = true;
        }
        match arguments.task {
            Task::Run if arguments.shows_each_pass => {
                Err("'--each-pass' needs '--optimize'".into())
            }
            Task::Run if arguments.target != Target::HOST => {
                Err("'--target' needs '--optimize'".into())
            }
            Task::Optimize(_) if runs_lua => Err("'--optimize' takes one trace and no Lua".into()),
            Task::Optimize(_) if arguments.dumps_hot || benches => {
                Err("'--dump=hot' and '--bench' need a program to run".into())
            }
            Task::Run if benches && !runs_lua => Err("'--bench' needs a script".into()),
            Task::Run if benches && arguments.looks_at_one_run() => {
                Err("'--bench' makes many runs, so it takes no option that is about one".into())
            }
            Task::Run if benches => Ok(Arguments { task: Task::Bench, ..arguments }),
            _ => Ok(arguments),
        }
    }

    fn looks_at_one_run(&self) -> bool {
        let jit = &self.options.jit;
        let dumps = self.dumps_hot || jit.dumps != Dumps::default();
        let tells = self.explains || self.report.is_some() || self.stats.is_some();
        dumps || tells || self.is_interactive || jit.counts_operations || jit.mode != JitMode::On
    }

    fn set(&mut self, word: &str) -> Result<(), String> {
        let jit = &mut self.options.jit;
        let refusal = |wanted| {
            let (option, given) = word.split_once('=').unwrap_or_default();
            format!("'{option}' takes {wanted}, not '{given}'")
        };
        match word.split_once('=') {
            Some(("--fuel", units)) => {
                self.fuel = Some(units.parse().map_err(|_| refusal("a whole number"))?);
            }
            Some(("--timeout", seconds)) => {
                let timeout =
                    seconds.parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
                self.timeout = Some(timeout.ok_or_else(|| refusal("a number of seconds"))?);
            }
            Some(("--max-memory", size)) => {
                self.max_memory = Some(bytes(size).ok_or_else(|| refusal("a size such as 64M"))?);
            }
            Some((option @ "--jit", mode)) => {
                let modes = [("on", JitMode::On), ("off", JitMode::Off), ("eager", JitMode::Eager)];
                jit.mode = choose(option, mode, modes.into())?;
            }
            Some(("--target", name)) => {
                self.target = name.parse().map_err(|_| refusal("one of x86_64, aarch64"))?;
            }
            Some(("--dump-at", place)) => jit.dump_at = Some(place.parse().map_err(refusal)?),
            Some(("--opt", passes)) => jit.passes = passes.parse().map_err(|e| format!("{e}"))?,
            Some((option @ "--dump", stages)) => {
                for stage in stages.split(',') {
                    let dumps = vec![
                        ("bytecode", &mut jit.dumps.bytecode),
                        ("raw", &mut jit.dumps.raw),
                        ("opt", &mut jit.dumps.opt),
                        ("resume", &mut jit.dumps.resume),
                        ("clif", &mut jit.dumps.clif),
                        ("asm", &mut jit.dumps.asm),
                        ("hot", &mut self.dumps_hot),
                    ];
                    *choose(option, stage, dumps)? = true;
                }
            }
            Some((option @ "--stress", checks)) => {
                for check in checks.split(',') {
                    let checks = vec![
                        ("guards", &mut jit.stress_guards),
                        ("collector", &mut jit.stress_collector),
                        ("unwinding", &mut jit.stress_unwinding),
                        ("tiers", &mut jit.stress_tiers),
                    ];
                    *choose(option, check, checks)? = true;
                }
            }
            None if word == "--count" => jit.counts_operations = true,
            None if WITH_VALUES.contains(&word) => {
                return Err(format!("'{word}' needs a value after '='"));
            }
            _ => return Err(format!("unrecognized option '{word}'")),
        }
        Ok(())
    }
}
