//! `--explain`, `--report`, `--dump=hot` and `--perf-map`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use moonwake::Lua;
use moonwake_report::{Profile, Selection};
use moonwake_vm::command::{Watch, observe, write_perf_map};

use crate::arguments::Arguments;
use crate::{above_standard_files, complain};

/// What has been asked for.
pub struct Explanation<'a> {
    prints_summary: bool,
    dumps_hot: bool,
    dump_at: Option<Selection>,
    report: Option<(&'a Path, File)>,
}

fn failure(path: &Path, error: &std::io::Error) -> String {
    format!("cannot write the report to {}: {error}", path.display())
}

fn create_perf_map() -> Result<File, String> {
    // Profilers look nowhere else, and anybody may have put a link there.
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let mut options = File::options();
    options.write(true).create(true).truncate(true).custom_flags(libc::O_NOFOLLOW);
    let file = options.open(&path).and_then(above_standard_files);
    file.map_err(|error| format!("cannot write {path}: {error}"))
}

/// Tells a misspelled `--dump-at` from a quiet one.
pub fn check_selection(arguments: &Arguments) {
    if let Some(place) = arguments.options.jit.dump_at.as_ref().filter(|it| !it.has_matched()) {
        complain(&[format!("# No compiled code includes {place}.").as_bytes()]);
    }
}

impl<'a> Explanation<'a> {
    /// Opens the file now, so that a bad path does not cost a whole run.
    pub fn prepare(arguments: &Arguments<'a>) -> Result<Explanation<'a>, String> {
        let open = |path| {
            let file = File::create(path).and_then(above_standard_files);
            file.map(|file| (path, file)).map_err(|error| failure(path, &error))
        };
        let report = arguments.report.map(open).transpose()?;
        let (dumps_hot, dump_at) = (arguments.dumps_hot, arguments.options.jit.dump_at.clone());
        Ok(Explanation { prints_summary: arguments.explains, dumps_hot, dump_at, report })
    }

    pub fn is_wanted(&self) -> bool {
        self.prints_summary || self.report.is_some()
    }

    pub fn watch(&self, lua: &Lua, arguments: &Arguments) -> Result<(), String> {
        if arguments.writes_perf_map {
            write_perf_map(lua, create_perf_map()?).map_err(|error| error.to_string())?;
        }
        if self.is_wanted() || self.dumps_hot {
            let mut watch = Watch::default();
            (watch.time, watch.names) = (self.is_wanted(), self.dumps_hot);
            watch.counts = self.dumps_hot || self.report.is_some();
            observe(lua, watch).map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    pub fn write(self, title: &str, profile: &Profile) -> Result<(), String> {
        if self.dumps_hot {
            complain(&[profile.hot_dump(self.dump_at.as_ref()).trim_end().as_bytes()]);
        }
        if self.prints_summary {
            complain(&[profile.explain().trim_end().as_bytes()]);
        }
        let Some((path, mut file)) = self.report else { return Ok(()) };
        file.write_all(profile.to_html(title).as_bytes()).map_err(|error| failure(path, &error))
    }
}
