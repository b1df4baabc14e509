//! The optimizer's layers import one way.

use std::fs;
use std::path::{Path, PathBuf};

/// Each layer, with the others that it may name.
const LAYERS: &[(&str, &[&str])] = &[
    ("analysis", &[]),
    ("facts", &["analysis"]),
    ("emitter", &["analysis"]),
    ("rules", &["analysis", "facts", "emitter"]),
    ("control", &["analysis", "facts", "emitter", "rules"]),
    ("passes", &["analysis", "emitter"]),
];

fn sources(layer: &str) -> Vec<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer);
    files_in(&path)
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The words in the paths that start at the crate's root, or that could climb to it.
fn named_modules(code: &str) -> impl Iterator<Item = &str> {
    let paths = ["crate::", "super::"].into_iter().flat_map(|root| code.split(root).skip(1));
    paths.flat_map(|path| {
        let end = if path.starts_with('{') { ';' } else { ':' };
        let start = path.split([end, ';']).next().unwrap();
        start.split(|c: char| !c.is_alphanumeric() && c != '_')
    })
}

#[test]
fn no_layer_imports_one_above_it() {
    let mut imports = 0;
    for (layer, allowed) in LAYERS {
        for file in sources(layer) {
            let code = fs::read_to_string(&file).unwrap();
            let is_other_layer = |name: &&str| name != layer && LAYERS.iter().any(|l| l.0 == *name);
            for name in named_modules(&code).filter(is_other_layer) {
                assert!(allowed.contains(&name), "{} imports {name}", file.display());
                imports += 1;
            }
        }
    }
    assert!(imports > 0);
}
