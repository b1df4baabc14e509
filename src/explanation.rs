//! `--explain` and `--perf-map`.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use moonwake_report::Profile;
use moonwake_vm::Lua;

use crate::arguments::Arguments;
use crate::complain;

/// What has been asked for.
pub struct Explanation {
    prints_summary: bool,
}

fn create_perf_map() -> Result<File, String> {
    // Profilers look nowhere else, and anybody may have put a link there.
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let mut options = File::options();
    options.write(true).create(true).truncate(true).custom_flags(libc::O_NOFOLLOW);
    options.open(&path).map_err(|error| format!("cannot write {path}: {error}"))
}

impl Explanation {
    pub fn prepare(arguments: &Arguments) -> Result<Explanation, String> {
        Ok(Explanation { prints_summary: arguments.explains })
    }

    pub fn watch(&self, lua: &mut Lua, arguments: &Arguments) -> Result<(), String> {
        if arguments.writes_perf_map {
            lua.write_perf_map(create_perf_map()?);
        }
        if self.prints_summary {
            lua.observe(false).map_err(|error| format!("cannot start sampling: {error}"))?;
        }
        Ok(())
    }

    pub fn write(self, profile: &Profile) -> Result<(), String> {
        if self.prints_summary {
            complain(&[profile.explain().trim_end().as_bytes()]);
        }
        Ok(())
    }
}
