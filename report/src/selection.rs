//! A file or a line that the user has named.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// `FILE` or `FILE:LINE`. The file's name may have more folders in front than the program gave it,
/// or fewer.
#[derive(Clone, Debug)]
pub struct Selection {
    file: String,
    line: Option<u32>,
    /// Clones share this, so that whoever made it can tell a misspelled name.
    has_matched: Arc<AtomicBool>,
}

impl FromStr for Selection {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Selection, Self::Err> {
        let numbered = text.rsplit_once(':').and_then(|(file, n)| Some((file, n.parse().ok()?)));
        let (file, line) = numbered.map_or((text, None), |(file, line)| (file, Some(line)));
        if file.is_empty() || line == Some(0) {
            return Err("a file, or a file and a line such as main.lua:12");
        }
        Ok(Selection { file: file.into(), line, has_matched: Arc::default() })
    }
}

impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl Selection {
    /// Whether it includes this line of the file that messages call `name`.
    pub fn includes(&self, name: &str, line: u32) -> bool {
        let agree = |(given, wanted): (&str, &str)| match given.strip_prefix("...") {
            // Messages cut a long name short.
            Some(end) => wanted.ends_with(end),
            None => given == wanted,
        };
        let [given, wanted] = [name, &self.file]
            .map(|path| path.rsplit('/').take_while(|part| !matches!(*part, "." | ".." | "")));
        let mut parts = given.zip(wanted).peekable();
        let includes =
            self.line.is_none_or(|own| own == line) && parts.peek().is_some() && parts.all(agree);
        self.has_matched.fetch_or(includes, Ordering::Relaxed);
        includes
    }

    /// Whether it has included any line that it was asked about.
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::Relaxed)
    }
}
