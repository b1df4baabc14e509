//! The VM's layers use each other one way: by imports, and by the methods that they give `Vm`.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: &[&str] = &[
    "text",
    "error",
    "builtin",
    "spare_stack",
    "pattern",
    "vm",
    "native",
    "exec",
    "library",
    "jit",
    "interpreter",
    "api",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each file's layer, its path, and its code without comments.
fn files() -> Vec<(usize, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let is_code = |path: &PathBuf| path.extension().is_some_and(|end| end == "rs");
    let paths = sources(&root).into_iter().filter(|p| is_code(p) && *p != root.join("lib.rs"));
    let read = |path: PathBuf| {
        let top = Path::new(path.strip_prefix(&root).unwrap().iter().next().unwrap());
        let layer = LAYERS.iter().position(|layer| top.file_stem().unwrap() == *layer);
        let text = fs::read_to_string(&path).unwrap();
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().starts_with("//")).collect();
        (layer.unwrap_or_else(|| panic!("{path:?} is in no layer")), path, lines.join("\n"))
    };
    paths.map(read).collect()
}

/// The word after each `prefix`.
fn words_after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let is_outside = |c: char| !c.is_alphanumeric() && c != '_';
    code.split(prefix).skip(1).map(move |rest| rest.split(is_outside).next().unwrap())
}

#[test]
fn no_layer_imports_one_above_it() {
    let mut imports = 0;
    for (layer, path, code) in files() {
        for name in words_after(&code, "crate::") {
            assert!(LAYERS[..=layer].contains(&name), "{path:?} imports `{name}`");
            imports += 1;
        }
    }
    assert!(imports > 100);
}

#[test]
fn no_layer_calls_a_method_from_above() {
    let (files, mut methods) = (files(), 0);
    for (layer, _, code) in &files {
        let blocks =
            code.split("\nimpl Vm {").skip(1).map(|rest| rest.split("\n}").next().unwrap());
        for method in blocks.flat_map(|block| words_after(block, " fn ")) {
            methods += 1;
            for (_, path, code) in files.iter().filter(|file| file.0 < *layer) {
                let own_blocks = code.split("\nimpl Vm {").skip(1);
                let mut own_code = own_blocks.map(|rest| rest.split("\n}").next().unwrap());
                let is_called = code.contains(&format!("vm.{method}("))
                    || own_code.any(|block| block.contains(&format!("self.{method}(")));
                assert!(!is_called, "{path:?} calls `{method}`, of `{}`", LAYERS[*layer]);
            }
        }
    }
    assert!(methods > 50);
}

#[test]
fn the_heap_depends_on_nothing_above_it() {
    let manifest = include_str!("../heap/Cargo.toml");
    for name in ["moonwake-vm", "moonwake-tracer", "moonwake-report", "moonwake-optimizer"] {
        assert!(!manifest.contains(name), "the heap depends on {name}");
    }
}
