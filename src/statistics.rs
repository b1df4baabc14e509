//! `--stats`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use moonwake::Stats;

use crate::arguments::StatsOutput;
use crate::{above_standard_files, complain};

pub enum Report<'a> {
    Summary,
    Json(&'a Path, File),
}

fn failure(path: &Path, error: &std::io::Error) -> String {
    format!("cannot write statistics to {}: {error}", path.display())
}

impl<'a> Report<'a> {
    /// Opens the file now, so that a bad path does not cost a whole run.
    pub fn prepare(output: StatsOutput<'a>) -> Result<Report<'a>, String> {
        Ok(match output {
            StatsOutput::Summary => Report::Summary,
            StatsOutput::Json(path) => {
                let file = File::create(path).and_then(above_standard_files);
                Report::Json(path, file.map_err(|error| failure(path, &error))?)
            }
        })
    }

    pub fn write(self, stats: &Stats) -> Result<(), String> {
        let figures = stats.figures().into_iter().map(|(name, figure)| {
            let decimals = if name.ends_with("seconds") { 6 } else { 0 };
            (name, format!("{figure:.decimals$}"))
        });
        match self {
            Report::Summary => {
                for (name, figure) in figures {
                    complain(&[format!("{:24}{figure:>12}", name.replace('_', " ")).as_bytes()]);
                }
                Ok(())
            }
            Report::Json(path, mut file) => {
                let fields: Vec<_> =
                    figures.map(|(name, x)| format!("  \"{name}\": {x}")).collect();
                let json = format!("{{\n{}\n}}\n", fields.join(",\n"));
                file.write_all(json.as_bytes()).map_err(|error| failure(path, &error))
            }
        }
    }
}
