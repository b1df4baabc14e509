//! Finds exactly where each value is live, and gathers those that had best share a place.
//!
//! Invariant: a value is live from its definition up to, but not at, its last use. So a result may
//! take the place of an argument. The members of a *bundle* are never live together.

use std::ops::Range;

use cranelift_codegen::ir::{Block, Function, InstructionData, Value};
use smallvec::SmallVec;

use super::survey::{Form, Survey};
use crate::blocks::successors;

/// What a block counts for that only exits and slow paths lead to.
const RARE: f32 = 1e-4;

type Ranges = SmallVec<[Range<u32>; 2]>;

/// Block parameters, and the arguments that need no move to get there.
#[derive(Default)]
pub struct Bundle {
    pub members: SmallVec<[Value; 2]>,
    /// In ascending order.
    pub ranges: Ranges,
    /// How often its members are defined or used.
    pub weight: f32,
    /// The calls that one of them lives across, by their numbers in the survey.
    pub calls: Vec<usize>,
    /// Values whose place would save it a move.
    pub partners: SmallVec<[Value; 2]>,
}

/// The blocks of a function, by their positions in the survey's order.
pub struct Blocks<'a> {
    survey: &'a Survey,
    frequencies: &'a [f32],
    predecessors: Vec<SmallVec<[usize; 2]>>,
}

impl<'a> Blocks<'a> {
    pub fn new(function: &Function, survey: &'a Survey, frequencies: &'a [f32]) -> Self {
        let mut numbers = vec![0; function.dfg.num_blocks()];
        let numbered = || survey.order.iter().copied().enumerate();
        numbered().for_each(|(number, block)| numbers[block.as_u32() as usize] = number);
        let mut predecessors = vec![SmallVec::new(); survey.order.len()];
        for (number, block) in numbered() {
            for target in successors(function, block) {
                predecessors[numbers[target.as_u32() as usize]].push(number);
            }
        }
        Blocks { survey, frequencies, predecessors }
    }

    fn around(&self, position: u32) -> usize {
        self.survey.starts.partition_point(|&start| start <= position) - 1
    }

    pub fn frequency_at(&self, position: u32) -> f32 {
        self.frequencies[self.around(position)].max(RARE)
    }

    /// The bundle of one value, which has these uses. `seen` marks the blocks that it lives into.
    fn trace(&self, value: Value, uses: &[(Value, u32)], seen: &mut [Option<Value>]) -> Bundle {
        let (starts, defined) = (&self.survey.starts, self.survey.life(value).start);
        let (home, mut weight) = (self.around(defined), self.frequency_at(defined));
        let mut pieces = Ranges::new();
        let mut ends = SmallVec::<[(usize, u32); 8]>::new();
        for &(_, position) in uses {
            weight += self.frequency_at(position);
            ends.push((self.around(position), position));
        }
        while let Some((block, end)) = ends.pop() {
            pieces.push(if block == home { defined } else { starts[block] }..end);
            if block != home && seen[block].replace(value) != Some(value) {
                ends.extend(self.predecessors[block].iter().map(|&from| (from, starts[from + 1])));
            }
        }
        let ranges = united(pieces);
        let calls = &self.survey.calls;
        let crossed = |range: &Range<u32>| {
            calls.partition_point(|call| call.position <= range.start)
                ..calls.partition_point(|call| call.position < range.end)
        };
        let calls = ranges.iter().flat_map(crossed).collect();
        Bundle { members: [value][..].into(), ranges, weight, calls, partners: SmallVec::new() }
    }
}

fn united(mut pieces: Ranges) -> Ranges {
    pieces.sort_unstable_by_key(|piece| piece.start);
    pieces.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    pieces
}

fn overlap(a: &Ranges, b: &Ranges) -> bool {
    let (few, many) = if a.len() < b.len() { (a, b) } else { (b, a) };
    few.iter().any(|range| {
        let next = many.partition_point(|other| other.end <= range.start);
        many.get(next).is_some_and(|other| other.start < range.end)
    })
}

/// Each argument of a jump from `block`, with its parameter.
fn passed(function: &Function, block: Block) -> impl Iterator<Item = (Value, Value)> {
    let dfg = &function.dfg;
    let jump = function.layout.last_inst(block).and_then(|inst| match dfg.insts[inst] {
        InstructionData::Jump { destination, .. } => Some((inst, destination)),
        _ => None,
    });
    jump.into_iter().flat_map(|(inst, destination)| {
        let params = dfg.block_params(destination.block(&dfg.value_lists));
        dfg.inst_values(inst).zip(params.iter().copied())
    })
}

/// The bundles of all kept values.
pub fn bundles(function: &Function, blocks: &Blocks) -> Vec<Bundle> {
    let survey = blocks.survey;
    let mut uses = survey.uses.clone();
    uses.retain(|&(value, _)| survey.life(value).form == Form::Kept);
    uses.sort_unstable();
    let (mut bundles, mut seen) = (Vec::new(), vec![None; survey.order.len()]);
    let mut owners = vec![None; function.dfg.num_values()];
    for uses in uses.chunk_by(|a, b| a.0 == b.0) {
        owners[uses[0].0.as_u32() as usize] = Some(bundles.len());
        bundles.push(blocks.trace(uses[0].0, uses, &mut seen));
    }
    let owner = |owners: &[Option<usize>], value: Value| owners[value.as_u32() as usize];

    let mut copies = Vec::new();
    for (&block, &frequency) in survey.order.iter().zip(blocks.frequencies) {
        copies.extend(passed(function, block).map(|(arg, to)| (frequency, survey.source(arg), to)));
    }
    copies.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut pairs = Vec::new();
    for (frequency, arg, param) in copies {
        let (Some(from), Some(to)) = (owner(&owners, arg), owner(&owners, param)) else { continue };
        if from != to && overlap(&bundles[from].ranges, &bundles[to].ranges) {
            pairs.push((arg, param));
            continue;
        } else if from != to {
            let Bundle { members, ranges, weight, calls, .. } = std::mem::take(&mut bundles[from]);
            members.iter().for_each(|member| owners[member.as_u32() as usize] = Some(to));
            let bundle = &mut bundles[to];
            bundle.members.extend(members);
            bundle.ranges = united(bundle.ranges.drain(..).chain(ranges).collect());
            bundle.weight += weight;
            bundle.calls.extend(calls);
        }
        // This move is no more.
        bundles[to].weight = (bundles[to].weight - 2.0 * frequency).max(RARE);
    }
    pairs
        .extend(survey.kept.iter().filter_map(|&value| Some((value, survey.life(value).partner?))));
    for (a, b) in pairs {
        if let (Some(first), Some(second)) = (owner(&owners, a), owner(&owners, b)) {
            bundles[first].partners.push(b);
            bundles[second].partners.push(a);
        }
    }
    bundles.retain(|bundle| !bundle.members.is_empty());
    bundles
}
