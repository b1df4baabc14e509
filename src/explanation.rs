//! `--explain`, `--report` and `--perf-map`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use moonwake::Lua;
use moonwake_report::Profile;
use moonwake_vm::command::{observe, write_perf_map};

use crate::arguments::Arguments;
use crate::{above_standard_files, complain};

/// What has been asked for.
pub struct Explanation<'a> {
    prints_summary: bool,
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

impl<'a> Explanation<'a> {
    /// Opens the file now, so that a bad path does not cost a whole run.
    pub fn prepare(arguments: &Arguments<'a>) -> Result<Explanation<'a>, String> {
        let open = |path| {
            let file = File::create(path).and_then(above_standard_files);
            file.map(|file| (path, file)).map_err(|error| failure(path, &error))
        };
        let report = arguments.report.map(open).transpose()?;
        Ok(Explanation { prints_summary: arguments.explains, report })
    }

    pub fn is_wanted(&self) -> bool {
        self.prints_summary || self.report.is_some()
    }

    pub fn watch(&self, lua: &Lua, arguments: &Arguments) -> Result<(), String> {
        if arguments.writes_perf_map {
            write_perf_map(lua, create_perf_map()?).map_err(|error| error.to_string())?;
        }
        if self.is_wanted() {
            observe(lua, self.report.is_some()).map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    pub fn write(self, title: &str, profile: &Profile) -> Result<(), String> {
        if self.prints_summary {
            complain(&[profile.explain().trim_end().as_bytes()]);
        }
        let Some((path, mut file)) = self.report else { return Ok(()) };
        file.write_all(profile.to_html(title).as_bytes()).map_err(|error| failure(path, &error))
    }
}
