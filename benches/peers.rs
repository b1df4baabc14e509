//! Prints a table of the examples' running times beside those of `lua5.4` and `luajit`, where they
//! are installed. `LUA54` and `LUAJIT` name other binaries, and any argument selects examples.
//! One that is a folder, such as `benches/modules`, takes the place of `examples`.
//!
//! A time is the best of three runs of the whole process, compilation included. It counts only if
//! the output is the same as the interpreter's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

const RUNS: usize = 3;
const MOONWAKE: &str = env!("CARGO_BIN_EXE_moonwake");

struct Contender {
    name: &'static str,
    program: String,
    options: &'static [&'static str],
}

impl Contender {
    fn peer(name: &'static str, variable: &str) -> Option<Contender> {
        let program = std::env::var(variable).unwrap_or_else(|_| name.into());
        Command::new(&program).arg("-v").output().ok()?;
        Some(Contender { name, program, options: &[] })
    }

    /// Its best time in seconds and its output, unless it fails.
    fn run(&self, example: &Path) -> Option<(f64, Vec<u8>)> {
        let mut best = (f64::INFINITY, Vec::new());
        for _ in 0..RUNS {
            let start = Instant::now();
            let done = Command::new(&self.program).args(self.options).arg(example).output().ok()?;
            done.status.success().then_some(())?;
            best = (best.0.min(start.elapsed().as_secs_f64()), done.stdout);
        }
        Some(best)
    }
}

fn examples() -> Vec<PathBuf> {
    let words = std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    let (folders, wanted): (Vec<_>, Vec<_>) = words.partition(|word| Path::new(word).is_dir());
    let folder = folders.first().map_or("examples", String::as_str);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.ends_with(".lua") && (wanted.is_empty() || wanted.iter().any(|w| name.contains(w)))
    });
    paths.sort();
    paths
}

fn print_row(title: &str, cells: impl Iterator<Item = String>) {
    println!("| {title:<20} |{}", cells.map(|cell| format!(" {cell:>17} |")).collect::<String>());
}

fn main() {
    let own = |name, options| Contender { name, program: MOONWAKE.into(), options };
    let mut contenders = vec![own("moonwake", &[]), own("--jit=off", &["--jit=off"])];
    contenders.extend(Contender::peer("lua5.4", "LUA54"));
    contenders.extend(Contender::peer("luajit", "LUAJIT"));
    print_row("Example", contenders.iter().map(|contender| contender.name.into()));
    print_row("---", contenders.iter().map(|_| "---:".into()));
    let mut ratios = vec![Vec::new(); contenders.len()];
    for example in examples() {
        let runs: Vec<_> = contenders.iter().map(|contender| contender.run(&example)).collect();
        let [Some((own_time, compiled)), Some((_, expected)), ..] = &runs[..] else {
            panic!("{} fails", example.display());
        };
        assert!(compiled == expected, "{} prints something else when compiled", example.display());
        let cells = runs.iter().zip(&mut ratios).map(|(run, ratios)| match run {
            Some((time, output)) if output == expected => {
                ratios.push(time / own_time);
                format!("{:.0} ms {:5.1}×", time * 1000.0, time / own_time)
            }
            Some(_) => "other output".into(),
            None => "fails".into(),
        });
        print_row(&example.file_stem().unwrap().to_string_lossy(), cells);
    }
    let mean = |ratios: &Vec<f64>| match ratios.len() {
        0 => String::new(),
        count => format!("{:.2}×", ratios.iter().product::<f64>().powf(1.0 / count as f64)),
    };
    print_row("geometric mean", ratios.iter().map(mean));
}
