//! A trace after each pass, and what has become of each recorded operation by then.
//!
//! Invariant: where there are steps, a fate names the pass at whose step it first shows. Passes
//! work together, so that need not be the one whose rule applies.

use moonwake_ir::Graph;
use moonwake_optimizer::{Journal, Pass, Rewrite, optimize_recursive_with_journal};
use serde_json::{Value, json};

use super::listing::{blocks, numbering};
use crate::Compilation;
use crate::steady::cyclic_blocks;

#[derive(Clone, Copy, PartialEq)]
struct Fate {
    verb: &'static str,
    pass: Option<Pass>,
    rule: &'static str,
}

/// The fate of each operation of `raw` that `optimized` did not simply keep.
fn fates(raw: &Graph, optimized: &Graph, journal: &Journal) -> Vec<Option<Fate>> {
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
            (None, None) => {
                return Some(Fate { verb: "removed", pass: None, rule: "never reached" });
            }
            (None, _) => "removed",
            (Some(true), Some(rewrite)) if !rewrite.peeled => "hoisted",
            _ => "changed",
        };
        rewrite.map(|rewrite| Fate { verb, pass: Some(rewrite.pass), rule: rewrite.rule })
    });
    fates.collect()
}

fn stage(raw: &Graph, optimized: &Graph, journal: &Journal, fates: &[Option<Fate>]) -> Value {
    let number = numbering(raw);
    let row = |fate: Fate| (fate.verb, fate.pass.map(Pass::name), fate.rule);
    json!({
        "blocks": blocks(optimized, |at| number(journal.sources[at.block.index()][at.index])),
        "fates": fates.iter().map(|fate| fate.map(row)).collect::<Vec<_>>(),
    })
}

/// The last stage alone, whose fates name the passes that the rules belong to.
pub fn last(Compilation { raw, optimized, journal, .. }: &Compilation) -> Value {
    stage(raw, optimized, journal, &fates(raw, optimized, journal))
}

/// Each pass, and the stage after it or null where that is the stage before.
pub fn steps(compilation: &Compilation) -> Value {
    let Compilation { raw, passes, self_calls, .. } = compilation;
    let (mut known, mut previous) = (vec![None::<Fate>; raw.ops().count()], None);
    let steps = passes.steps().map(|(pass, so_far)| {
        let made =
            (so_far != *passes).then(|| optimize_recursive_with_journal(raw, self_calls, &so_far));
        let (graph, journal) = match &made {
            None => (&compilation.optimized, &compilation.journal),
            Some(Ok((graphs, journal))) => (graphs.body(), journal),
            Some(Err(_)) => return json!([pass.name(), null]),
        };
        let before = known.clone();
        for (known, now) in known.iter_mut().zip(fates(raw, graph, journal)) {
            if known.map(|fate| fate.verb) != now.map(|fate| fate.verb) {
                *known = now.map(|fate| Fate { pass: Some(pass), ..fate });
            }
        }
        let is_same = known == before && graph.blocks == *previous.as_ref().unwrap_or(&raw.blocks);
        previous = Some(graph.blocks.clone());
        json!([
            pass.name(),
            (!is_same || made.is_none()).then(|| stage(raw, graph, journal, &known))
        ])
    });
    steps.collect()
}
