//! Estimates how often each block runs, from the odds of branches.
//!
//! This is Wu and Larus's method. Inner loops come first: one pass through a loop tells how likely it
//! is to go round again, and so by how much its header multiplies what enters it.
//!
//! Invariant: the entry runs once, and a block that only exits or slow paths lead to has 0.

use cranelift_codegen::ir::{Block, Function};
use smallvec::SmallVec;

use crate::blocks::{Odds, shares};

/// What is taken for the number of iterations of a loop. Few counts stand behind the odds.
const FEWEST_ITERATIONS: f32 = 3.0;
const MOST_ITERATIONS: f32 = 30.0;
/// Deep nests, and long rows of branches, stay within this factor of the entry.
const WIDEST: f32 = 1e9;

/// No side of a branch is rarer than the end of a long loop, so what enters a loop also leaves it.
fn tempered(share: f32) -> f32 {
    let least = 1.0 / MOST_ITERATIONS;
    if share == 0.0 || share == 1.0 { share } else { share.clamp(least, 1.0 - least) }
}

/// By position in `order`.
pub fn estimate(function: &Function, order: &[Block], odds: &Odds) -> Vec<f32> {
    let mut positions = vec![0; function.dfg.num_blocks()];
    order.iter().enumerate().for_each(|(at, block)| positions[block.as_u32() as usize] = at);
    let edges_of = |&block| {
        let edges = shares(function, block, odds).into_iter();
        edges.map(|(to, share)| (positions[to.as_u32() as usize], tempered(share))).collect()
    };
    let edges: Vec<SmallVec<[(usize, f32); 2]>> = order.iter().map(edges_of).collect();
    let mut last_latches = vec![None; order.len()];
    for (from, targets) in edges.iter().enumerate() {
        targets.iter().filter(|edge| edge.0 <= from).for_each(|e| last_latches[e.0] = Some(from));
    }

    let (mut iterations, mut frequencies) = (vec![1.0; order.len()], vec![0.0_f32; order.len()]);
    // Fills in `first..=last` for one arrival at the first, and gives how much comes back there.
    let mut flow = |iterations: &[f32], first: usize, last: usize| {
        frequencies[first..=last].fill(0.0);
        frequencies[first] = 1.0;
        let mut back = 0.0;
        for from in first..=last {
            if frequencies[from] > 0.0 {
                frequencies[from] =
                    (frequencies[from] * iterations[from]).clamp(1.0 / WIDEST, WIDEST);
            }
            for &(to, share) in &edges[from] {
                if to == first {
                    back += frequencies[from] * share;
                } else if (from + 1..=last).contains(&to) {
                    frequencies[to] += frequencies[from] * share;
                }
            }
        }
        back
    };
    for (header, latch) in last_latches.into_iter().enumerate().rev() {
        if let Some(latch) = latch {
            let leaving = (1.0 - flow(&iterations, header, latch)).max(1.0 / MOST_ITERATIONS);
            iterations[header] = (1.0 / leaving).max(FEWEST_ITERATIONS);
        }
    }
    flow(&iterations, 0, order.len() - 1);
    frequencies
}
