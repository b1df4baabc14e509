//! Text traces of every release keep opening. `corpus/` has a folder for each, which never changes.

use std::path::Path;

use moonwake_ir::parse;

/// The names of the operations in a text, read without the parser.
fn operations(text: &str) -> Vec<&str> {
    let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let calls =
        text.lines().filter(|line| !line.starts_with('#')).filter_map(|l| l.split_once('('));
    let heads = calls.map(|(head, _)| {
        head.split_once(" = ").filter(|_| !head.starts_with(' ')).map_or(head, |parts| parts.1)
    });
    heads.filter(is_name).collect()
}

#[test]
fn the_traces_of_every_release_open_with_all_their_operations() {
    let list = |folder: &Path| std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let files: Vec<_> = list(&corpus).flat_map(|release| list(&release)).collect();
    assert!(files.len() >= 12);
    for file in files {
        let (name, text) = (file.display(), std::fs::read_to_string(&file).unwrap());
        let graph = parse(&text).unwrap_or_else(|error| panic!("{name}:{error}"));
        let written = operations(&text);
        assert_eq!(graph.ops().count(), written.len(), "{name}");
        for (op, written) in graph.ops().zip(written) {
            assert!(written.starts_with(op.opcode.name()), "{name}: {written} is read as {op:?}");
        }
    }
}

#[test]
fn lines_that_end_with_carriage_returns_alone_are_named_as_the_cause() {
    let error = parse("# a comment\r[i0]\rfinish(i0)\r").unwrap_err();
    assert_eq!(error.to_string(), "1:12: lines must end with LF or CRLF, not CR alone");
}
