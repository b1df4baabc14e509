//! Graphs as the page shows them: a row for each operation, and what became of each recorded one.
//!
//! Invariant: the text is that of `--dump`, so names in the one can be looked for in the other.

use moonwake_ir::{BlockId, Exit, Graph};
use moonwake_optimizer::{Journal, OpRef, Rewrite};
use serde_json::{Value, json};

use crate::steady::cyclic_blocks;

/// Counts operations through the whole graph.
pub fn numbering(graph: &Graph) -> impl Fn(OpRef) -> usize {
    let sizes = graph.blocks.iter().map(|block| block.ops.len());
    let starts: Vec<_> =
        sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size))).collect();
    move |at| starts[at.block.index()] + at.index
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

/// The blocks of `graph`. `source` gives the number of the recorded operation behind each row.
pub fn blocks(graph: &Graph, source: impl Fn(OpRef) -> usize) -> Value {
    // The printer indents the lines on which a long snapshot goes on.
    let text = graph.to_string_without_declarations().replace("\n        ", " ");
    let mut lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut ranks = vec![0; graph.blocks.len()];
    graph.block_order().iter().enumerate().for_each(|(rank, block)| ranks[block.index()] = rank);
    let blocks = (0..).map(BlockId).zip(&graph.blocks).zip(cyclic_blocks(graph));
    let blocks = blocks.map(|((block, content), is_cyclic)| {
        let head = lines.next();
        let rows = content.ops.iter().enumerate().zip(&mut lines).map(|((index, op), line)| {
            let (text, exit, resume) = match op.exit {
                Exit::Resume(id) => {
                    let text = split_unquoted(line, " [")[0];
                    let snapshot = line.get(text.len() + 2..line.len() - 1).unwrap_or_default();
                    (text, graph[id].exit, Some(split_unquoted(snapshot, "; ")))
                }
                Exit::None | Exit::Edge(_) => (line, None, None),
            };
            let (site, target) =
                (op.origin.map(|origin| origin.0), op.edge().map(|edge| edge.target.0));
            json!([text, site, source(OpRef { block, index }), target, exit, resume])
        });
        json!({
            "head": head,
            "isCyclic": is_cyclic,
            "rank": ranks[block.index()],
            "rows": rows.collect::<Value>(),
        })
    });
    blocks.collect()
}

/// An optimized graph, and the fate of each operation of `raw` that it did not simply keep.
pub fn stage(raw: &Graph, optimized: &Graph, journal: &Journal) -> Value {
    let (number, count) = (numbering(raw), raw.ops().count());
    let (was_cyclic, is_cyclic) = (cyclic_blocks(raw), cyclic_blocks(optimized));
    // For an operation that has a copy: whether it has left its loop.
    let mut is_hoisted = vec![None; count];
    for (sources, &stays) in journal.sources.iter().zip(&is_cyclic) {
        for &source in sources {
            let so_far = &mut is_hoisted[number(source)];
            *so_far = Some(so_far.unwrap_or(true) && was_cyclic[source.block.index()] && !stays);
        }
    }
    // What happened in the loop itself matters more than what happened in its first iteration.
    let mut rewrites: Vec<Option<&Rewrite>> = vec![None; count];
    for rewrite in &journal.rewrites {
        let known = &mut rewrites[number(rewrite.op)];
        if known.is_none_or(|known| known.peeled || !rewrite.peeled) {
            *known = Some(rewrite);
        }
    }
    let fates = is_hoisted.into_iter().zip(rewrites).map(|(is_hoisted, rewrite)| {
        let verb = match (is_hoisted, rewrite) {
            (None, None) => return json!(["removed", null, "never reached"]),
            (None, _) => "removed",
            (Some(true), Some(rewrite)) if !rewrite.peeled => "hoisted",
            _ => "changed",
        };
        json!(rewrite.map(|rewrite| [verb, rewrite.pass.name(), rewrite.rule]))
    });
    json!({
        "blocks": blocks(optimized, |at| number(journal.sources[at.block.index()][at.index])),
        "fates": fates.collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    use super::split_unquoted;

    #[test]
    fn a_separator_in_a_name_is_part_of_it() {
        assert_eq!(split_unquoted(r#"a; @"b\"; c"; d"#, "; "), ["a", r#"@"b\"; c""#, "d"]);
    }
}
