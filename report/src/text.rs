//! Counts and operations as text.
//!
//! Invariant: an operation reads as it does in `--dump`, so names in the one can be looked for in
//! the other.

use moonwake_ir::{Exit, Graph};

/// A count as in `1,234,567`.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { grouped(count) + " times" }
}

/// Splits `text` at each `separator` that is not in a quoted name.
fn split_unquoted<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut is_quoted) = (Vec::new(), 0, false);
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '"' => is_quoted = !is_quoted,
            _ if !is_quoted && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

pub struct OpText {
    /// All but the snapshot.
    pub text: String,
    /// The sections of that.
    pub resume: Option<Vec<String>>,
}

pub struct BlockText {
    /// The label and the parameters.
    pub head: String,
    pub ops: Vec<OpText>,
}

pub fn blocks(graph: &Graph) -> Vec<BlockText> {
    // The printer indents the lines on which a long snapshot goes on.
    let text = graph.to_string_without_declarations().replace("\n        ", " ");
    let mut lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let blocks = graph.blocks.iter().map(|block| {
        let head = lines.next().unwrap_or_default().into();
        let ops = block.ops.iter().zip(&mut lines).map(|(op, line)| match op.exit {
            Exit::Resume(_) => {
                let text = split_unquoted(line, " [")[0];
                let snapshot = line.get(text.len() + 2..line.len() - 1).unwrap_or_default();
                let sections = split_unquoted(snapshot, "; ").into_iter().map(String::from);
                OpText { text: text.into(), resume: Some(sections.collect()) }
            }
            Exit::None | Exit::Edge(_) => OpText { text: line.into(), resume: None },
        });
        BlockText { head, ops: ops.collect() }
    });
    blocks.collect()
}

/// Replaces the words of `text` for which `replacement` has one, other than in constants' names
/// and in descriptors.
pub fn replace_words<'a>(text: &str, replacement: impl Fn(&str) -> Option<&'a str>) -> String {
    let (mut result, mut rest, mut is_quoted) = (String::new(), text, false);
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '@');
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        is_quoted ^= first == '"';
        let word = &rest[..length];
        result += replacement(word).filter(|_| !is_quoted).unwrap_or(word);
        rest = &rest[length..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::{replace_words, split_unquoted};

    #[test]
    fn a_separator_in_a_name_is_part_of_it() {
        assert_eq!(split_unquoted(r#"a; @"b\"; c"; d"#, "; "), ["a", r#"@"b\"; c""#, "d"]);
    }

    #[test]
    fn only_variables_are_replaced() {
        let text = r#"i1 = f(i1, i10, @i1, @"\" i1", descr=T.i1)"#;
        let replaced = replace_words(text, |word| (word == "i1").then_some("i_n"));
        assert_eq!(replaced, r#"i_n = f(i_n, i10, @i1, @"\" i1", descr=T.i1)"#);
    }
}
