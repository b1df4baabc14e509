//! Running the command and reading what its JIT did.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::{moonwake, text};

/// A run that succeeded.
pub struct Run {
    pub output: String,
    /// The standard error.
    pub dump: String,
    stats: serde_json::Value,
}

impl Run {
    #[track_caller]
    pub fn of(arguments: &[&str]) -> Run {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let name = format!("{}-{}.json", std::process::id(), RUNS.fetch_add(1, Ordering::Relaxed));
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let mut command = moonwake(&[&format!("--stats={}", path.display())]);
        let done = command.args(arguments).output().expect("the command starts");
        let (output, dump) = (text(&done.stdout), text(&done.stderr));
        assert!(done.status.success(), "{arguments:?}: {}\n{dump}", done.status);
        let stats = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        std::fs::remove_file(path).unwrap();
        Run { output, dump, stats }
    }

    /// A figure of `--stats`.
    #[track_caller]
    pub fn count(&self, name: &str) -> u64 {
        self.stats[name].as_u64().unwrap_or_else(|| panic!("no {name} in {}", self.stats))
    }

    /// How many loops and functions were compiled.
    pub fn units(&self) -> u64 {
        self.count("loops") + self.count("functions")
    }
}

/// The Lua files in a folder of the repository.
pub fn programs_in(folder: &str) -> Vec<PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "lua"));
    paths.sort();
    assert!(!paths.is_empty());
    paths
}
