//! Describes a graph's resume data to people.
//!
//! Invariant: variables, frames and virtuals have the names that they have in the graph's text.

use std::fmt::Write;

use moonwake_ir::Graph;

use crate::{Error, Filled, ResumeData, Slots};

/// Lists each exit of a verified graph: its first guard, and the slots that it fills.
pub fn listing(graph: &Graph, slots: Slots) -> Result<String, Error> {
    let (data, plan) = ResumeData::new(graph, slots)?;
    let (names, guards) = (graph.variable_names(), graph.exit_texts());
    let mut text = format!(
        "# guards: {}, exits: {}, virtuals: {}, slots: {}, bytes: {}\n",
        guards.len(),
        data.exits.len(),
        data.virtuals.len(),
        plan.slot_count(),
        data.size(),
    );
    let mut next = 0;
    for (snapshot, guard) in guards {
        if plan.exit_index(snapshot) != Some(next) {
            continue;
        }
        let variables = plan.variables(next).iter();
        let mut saves: Vec<_> = variables.filter_map(|&v| Some((plan.save(v)?.slot, v))).collect();
        saves.sort_unstable();
        let saves: Vec<_> = saves
            .iter()
            .map(|(slot, var)| format!("{} in slot {slot}", names[var.index()]))
            .collect();
        let saves = if saves.is_empty() { "nothing".into() } else { saves.join(", ") };
        _ = writeln!(text, "{guard}\n    saves {saves}");
        next += 1;
    }
    for (filled, place) in [(Filled::AtDefinition, "where defined"), (Filled::OnEdges, "on edges")]
    {
        let vars = graph.blocks.iter().flat_map(|block| {
            block.params.iter().copied().chain(block.ops.iter().filter_map(|op| op.result))
        });
        let early = vars.filter(|&var| plan.save(var).is_some_and(|save| save.filled == filled));
        let early: Vec<_> = early.map(|var| &*names[var.index()]).collect();
        if !early.is_empty() {
            _ = writeln!(text, "# stored {place}: {}", early.join(", "));
        }
    }
    Ok(text)
}
