//! `--dump=hot`: the steady state of the units that ran the most operations.
//!
//! Invariant: it goes by counts and not by time, so an eager run always prints the same.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::steady::steady_blocks;
use crate::text::{self, grouped, replace_words, times};
use crate::{Compilation, Place, Profile, Selection, Unit, variables};

const WIDTH: usize = 120;
/// The hottest block is shown whole, and the others as far as they fit in this.
const MOST_LINES: usize = 280;
/// A unit with a smaller share of all operations, or a block with one of its unit's, is not hot.
const SMALLEST_SHARE: f64 = 0.03;

/// Cuts a comment short, and breaks anything else after commas.
fn fit(line: &str) -> Vec<String> {
    const INDENT: &str = "        ";
    let cut = |line: &str| match line.char_indices().nth(WIDTH) {
        Some(_) => line.chars().take(WIDTH - 3).chain("...".chars()).collect(),
        None => line.to_string(),
    };
    let line = line.replace(char::is_control, " ");
    if line.starts_with('#') {
        return vec![cut(&line)];
    }
    let mut lines = vec![String::new()];
    for part in line.split_inclusive(", ") {
        match lines.last_mut() {
            Some(last) if last.is_empty() || last.len() + part.len() <= WIDTH => *last += part,
            _ => lines.push(format!("{INDENT}{part}")),
        }
    }
    lines.iter().map(|line| cut(line.trim_end())).collect()
}

/// The lines of some blocks of a compilation, by block.
fn listing(profile: &Profile, compilation: &Compilation, blocks: &[usize]) -> Vec<Vec<String>> {
    let (texts, names) =
        (text::blocks(&compilation.optimized), variables::names(compilation, blocks));
    let rename = |text: &str| replace_words(text, |word| names.get(word).map(String::as_str));
    let of_block = |&block: &usize| {
        let entries = compilation.runs_in(block).map_or(0, |runs| runs[0]);
        let head = format!("{}  # ran {}", rename(&texts[block].head), times(entries));
        let mut lines = vec![String::new(), head];
        let (mut current, mut quoted) = (None, BTreeSet::new());
        for (op, text) in compilation.optimized.blocks[block].ops.iter().zip(&texts[block].ops) {
            let place = compilation.place_of(op);
            if let Some(Place { file, line }) = place.filter(|_| place != current) {
                let source = profile.files[file].lines.get((line as usize).wrapping_sub(1));
                let source = source.filter(|_| quoted.insert(place)).map_or("", |it| it.trim());
                lines.push(format!("# {}  {source}", profile.name_of(place)).trim_end().into());
                current = place;
            }
            lines.push(format!("  {}", rename(&text.text)));
        }
        lines.iter().flat_map(|line| fit(line)).collect()
    };
    blocks.iter().map(of_block).collect()
}

impl Profile {
    /// The steady state of the hottest units, or of the hottest among those that include `at`.
    pub fn hot_dump(&self, at: Option<&Selection>) -> String {
        let is_selected = |unit: &Unit, compilation: &Compilation| {
            let lines = compilation.sites.iter().flat_map(|site| &site.lines).chain(&unit.place);
            let includes = |at: &Selection| {
                lines.into_iter().any(|place| at.includes(&self.files[place.file].name, place.line))
            };
            at.is_none_or(includes)
        };
        let units = self.units.iter().filter_map(|unit| Some((unit, unit.compilation.as_ref()?)));
        let mut units: Vec<_> = units.filter(|(unit, it)| is_selected(unit, it)).collect();
        units.retain(|(unit, _)| unit.operations_run > 0);
        units.sort_by_key(|(unit, _)| Reverse(unit.operations_run));
        let selected: u64 = units.iter().map(|(unit, _)| unit.operations_run).sum();
        let (mut lines, mut shown) = (Vec::new(), 0);
        for &(unit, compilation) in &units {
            if shown > 0 && (unit.operations_run as f64) < selected as f64 * SMALLEST_SHARE {
                break;
            }
            let room = MOST_LINES.saturating_sub(lines.len());
            let Some(section) = self.section(unit, compilation, room, shown == 0) else { break };
            lines.extend(section);
            shown += 1;
        }
        lines.extend(match units.len() - shown {
            0 if shown == 0 => Some("# No compiled code has run.".into()),
            0 => None,
            more => Some(format!("# Units left out: {more}. --dump-at=FILE:LINE chooses others.")),
        });
        lines.iter().map(|line| format!("{line}\n")).collect()
    }

    /// The hottest blocks of a unit that fit in `room`.
    fn section(
        &self,
        unit: &Unit,
        compilation: &Compilation,
        room: usize,
        is_first: bool,
    ) -> Option<Vec<String>> {
        const HEADING_LINES: usize = 4;
        let graph = &compilation.optimized;
        let is_steady = steady_blocks(unit, graph);
        let weight = |block| compilation.runs_in(block).map_or(0, |runs| runs.iter().sum::<u64>());
        let mut blocks: Vec<_> = (0..is_steady.len()).filter(|&block| is_steady[block]).collect();
        let size = |blocks: &[usize]| blocks.iter().map(|&it| graph.blocks[it].ops.len()).sum();
        let (steady_size, all_weight): (usize, u64) =
            (size(&blocks), blocks.iter().map(|&block| weight(block)).sum());
        blocks.sort_by_cached_key(|&block| Reverse(weight(block)));
        let is_hot = |block: &usize| weight(*block) as f64 >= all_weight as f64 * SMALLEST_SHARE;
        // Small blocks on the hot path are needed to follow it.
        let entries = |block: usize| compilation.runs_in(block).map_or(0, |runs| runs[0]);
        let (hottest, most_entries) = (*blocks.first()?, entries(blocks[0]));
        blocks.retain(|it| *it == hottest || is_hot(it) || entries(*it) * 10 > most_entries);

        let (mut chosen, mut length) = (Vec::new(), HEADING_LINES);
        for (&block, lines) in blocks.iter().zip(listing(self, compilation, &blocks)) {
            length += lines.len();
            if length > room && !(is_first && chosen.is_empty()) {
                break;
            }
            chosen.push(block);
        }
        chosen.first()?;
        let order = graph.block_order();
        chosen.sort_by_key(|&block| order.iter().position(|id| id.index() == block));

        let all_run: u64 = self.units.iter().map(|unit| unit.operations_run).sum();
        let share = 100.0 * unit.operations_run as f64 / all_run as f64;
        let (title, run) = (self.title_of(unit), grouped(unit.operations_run));
        let (shown, outside) = (size(&chosen), graph.ops().count() - steady_size);
        let heading = [
            format!("# ==== {title}: hot"),
            format!("# Unit {} ran {run} operations, {share:.0}% of all.", unit.id),
            format!(
                "# Operations: {steady_size} in the steady state ({shown} shown), {outside} outside."
            ),
        ];
        let heading = heading.iter().flat_map(|line| fit(line));
        let body = listing(self, compilation, &chosen).into_iter().flatten();
        Some(heading.chain(body).chain([String::new()]).collect())
    }
}
